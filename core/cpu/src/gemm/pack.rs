//! Lays right-hand matrices out as panels: `PANEL` columns wide, row after row, so that a micro-kernel streams them.

use std::ops::Range;

use tensorweft_compiler::View;
use tensorweft_graph::{Result, Sizes, ensure_room};

use crate::context::chunks;
use crate::simd::{Simd, transposed};
use crate::strided::{Strided, sizes_of};

/// Rows that are transposed at a time: their share of a panel stays in the first-level cache.
const TRANSPOSED_ROWS: usize = 64;

/// A batch of `k` by `columns` matrices. Panels are numbered through the batch, and padded with zeros.
pub struct Panels {
    view: Strided,
    pub batches: usize,
    pub k: usize,
    width: usize,
}

impl Panels {
    /// The first `batch_axes` of `view` number the matrices, its last axis is the columns, and the rest are K.
    pub fn new<S: Simd>(view: &View, batch_axes: usize, sizes: &Sizes) -> Result<Self> {
        let shape = sizes_of(&view.shape, sizes)?;
        let (batch, k) = shape[..shape.len() - 1].split_at(batch_axes);
        let batches = batch.iter().product();
        let k = k.iter().product();
        let panels = Self { view: Strided::new(view, sizes)?, batches, k, width: S::PANEL };
        // A broadcast operand can be far larger than its buffer, and a task that packs it cannot report an error.
        ensure_room(k.saturating_mul(panels.per_matrix()).saturating_mul(S::PANEL * size_of::<f32>()))?;
        Ok(panels)
    }

    pub fn columns(&self) -> usize {
        self.view.columns
    }

    pub fn per_matrix(&self) -> usize {
        self.columns().div_ceil(self.width)
    }

    pub fn count(&self) -> usize {
        self.batches * self.per_matrix()
    }

    pub fn panel_len(&self) -> usize {
        self.k * self.width
    }

    pub fn len(&self) -> usize {
        self.count().saturating_mul(self.panel_len())
    }

    /// Writes `panels` to `out`. `source` is the buffer's bytes, which need not be aligned.
    pub fn pack<S: Simd>(&self, simd: S, source: &[u8], panels: Range<usize>, out: &mut [f32]) {
        let (source, stride) = (source.as_chunks::<4>().0, self.view.column_stride);
        simd.run(
            #[inline(always)]
            || {
                // K is the outer loop, so that a row-major source is read along its rows.
                for rows in chunks(0..self.k, TRANSPOSED_ROWS) {
                    for (panel, out) in panels.clone().zip(out.chunks_exact_mut(self.panel_len())) {
                        let (batch, first) = (panel / self.per_matrix(), panel % self.per_matrix() * S::PANEL);
                        let width = S::PANEL.min(self.columns() - first);
                        let out = &mut out[rows.start * S::PANEL..rows.end * S::PANEL];
                        let mut starts = [0; TRANSPOSED_ROWS];
                        for (start, row) in starts.iter_mut().zip(rows.clone()) {
                            *start = self.view.at(batch * self.k + row, first);
                        }
                        if width < S::PANEL {
                            out.fill(0.0);
                        }
                        if stride == 1 {
                            for (out, start) in out.chunks_exact_mut(S::PANEL).zip(starts) {
                                let row = &source[start as usize..];
                                // A copy of a known length is no call.
                                match width == S::PANEL {
                                    true => bytemuck::cast_slice_mut(out).copy_from_slice(&row[..S::PANEL]),
                                    false => bytemuck::cast_slice_mut(&mut out[..width]).copy_from_slice(&row[..width]),
                                }
                            }
                            continue;
                        }
                        for (out, starts) in
                            out.chunks_mut(S::LANES * S::PANEL).zip(starts[..rows.len()].chunks(S::LANES))
                        {
                            let adjoin =
                                starts.len() == S::LANES && starts.windows(2).all(|pair| pair[1] == pair[0] + 1);
                            let transposed = if adjoin { width / S::LANES * S::LANES } else { 0 };
                            for column in (0..transposed).step_by(S::LANES) {
                                transpose(
                                    simd,
                                    source,
                                    starts[0] + column as isize * stride,
                                    stride,
                                    &mut out[column..],
                                );
                            }
                            for column in transposed..width {
                                for (out, start) in out.chunks_exact_mut(S::PANEL).zip(starts) {
                                    out[column] =
                                        f32::from_le_bytes(source[(start + column as isize * stride) as usize]);
                                }
                            }
                        }
                    }
                }
            },
        );
    }
}

/// Transposes a square of `LANES` runs, which are `stride` apart from `start` on, into the columns of a panel.
#[inline(always)]
fn transpose<S: Simd>(simd: S, source: &[[u8; 4]], start: isize, stride: isize, out: &mut [f32]) {
    let mut square = [simd.splat(0.0); 16];
    for (run, vector) in square[..S::LANES].iter_mut().enumerate() {
        let mut floats = [0.0; 16];
        bytemuck::cast_slice_mut(&mut floats[..S::LANES])
            .copy_from_slice(&source[(start + run as isize * stride) as usize..][..S::LANES]);
        *vector = simd.read(&floats);
    }
    for (row, &vector) in transposed(simd, square)[..S::LANES].iter().enumerate() {
        simd.write(&mut out[row * S::PANEL..][..S::LANES], vector);
    }
}
