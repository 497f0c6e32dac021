//! int8 matmul and conv. `Σ (x - zero)(w - zeros)` is the plain product, less a term for each column and one for
//! each row. A scale and a bias that follow are applied in registers.

use std::ops::Range;
use std::sync::Arc;

use tensorweft_compiler::{Access, Kernel, View, Work};
use tensorweft_graph::{DType, Result, Sizes, Window};

use super::Bound;
use super::integer_ends::{ByteInput, IntegerEpilogue};
use super::windows::{Border, windows};
use crate::context::{Context, Scratch, Shared, chunks, share};
use crate::gemm::bytes::{ByteWeights, Finish, Left, STRIP, STRIP_RESULTS, Unit};
use crate::gemm::{MAX_COLUMNS, for_each_block};
use crate::interpreter::Tile;
use crate::simd::Simd;
use crate::strided::Strided;

/// The most bytes of weights that all the strips reuse.
const GROUP_BYTES: usize = 128 << 10;

pub struct Integer {
    weights: Arc<ByteWeights>,
    input: ByteInput,
    left: Strided,
    segments: Vec<usize>,
    /// How the input is copied, if it is signed or padded, or its rows end within a word.
    copy: Option<Border>,
    epilogue: IntegerEpilogue,
    /// The output's row stride, if nothing is left to do but store.
    direct: Option<usize>,
}

impl Integer {
    pub fn new(
        kernel: &Kernel,
        zero: &Access,
        dtype: DType,
        shifted: &[bool],
        weights: Arc<ByteWeights>,
        sizes: &Sizes,
    ) -> Result<Self> {
        let (input, (left, segments, border)) = match kernel.work.gemm() {
            Work::Conv { x, window, .. } => (x.buffer, windows(x, window, 1, sizes)?),
            gemm => {
                let x = gemm.operands()[0];
                let line =
                    Access { view: View::dense(&[x.view.shape[0].clone(), 1.into(), x.view.shape[1].clone()]), ..*x };
                (x.buffer, windows(&line, &Window::new(&[1]), 1, sizes)?)
            }
        };
        let input = ByteInput::new(input, dtype, zero, shifted, sizes)?;
        let copies = input.flip != 0 || !border.is_empty() || !left.columns.is_multiple_of(4);
        let epilogue = IntegerEpilogue::new(kernel, shifted, sizes)?;
        let direct = epilogue.rest.view.row_major_stride().filter(|_| epilogue.is_only_affine);
        Ok(Self { weights, input, left, segments, copy: copies.then_some(border), epilogue, direct })
    }

    fn block<S: Simd>(
        &self,
        context: &Context<S>,
        data: &[u8],
        zero: i32,
        rows: Range<usize>,
        panels: Range<usize>,
        scratch: &mut Scratch,
    ) {
        let (weights, first) = (&*self.weights, panels.start * S::PANEL);
        let (end, mut offsets) = (weights.columns.min(panels.end * S::PANEL), [0; MAX_COLUMNS]);
        let restored = if context.simd.has_fused_dot() { S::FUSED_DOT_LOWERS } else { 0 };
        offsets
            .iter_mut()
            .zip(&weights.totals[first..])
            .for_each(|(offset, total)| *offset = total.wrapping_mul(restored - zero));
        let unit = Unit::choose(context.simd, weights, self.left.row_count());
        let [factors, addends, results, room] =
            scratch.floats.take([MAX_COLUMNS, MAX_COLUMNS, STRIP_RESULTS, unit.scratch_len(rows.len())]);
        let mut task = unit.begin(room);
        let epilogue = &self.epilogue;
        let is_affine = epilogue.fill_affine(context, first..end, [factors, addends], &mut scratch.registers);
        let off_centre = weights.zeros[first..end].iter().any(|&zero| zero != 0);
        let mut starts = [0; STRIP];
        let mut deficits = [0; STRIP];
        for group in chunks(panels, (GROUP_BYTES / (4 * weights.rows * S::PANEL)).max(1)) {
            let columns = group.start * S::PANEL..end.min(group.end * S::PANEL);
            let prefetcher = &unit.prefetcher(group.end, rows.len());
            for (strip, rows) in chunks(rows.clone(), unit.strip(columns.len())).enumerate() {
                self.left.row_starts(rows.start, &mut starts[..rows.len()]);
                let left = Left::new(data, &starts[..rows.len()], &self.segments, prefetcher);
                if off_centre {
                    self.find_deficits(context.simd, data, &starts[..rows.len()], zero, &mut deficits);
                }
                // A lone group needs the rows once, and then they can share one place in the cache.
                let place = if columns == (first..end) { 0 } else { strip };
                let mut gemm = task.rows(&left, place, columns.start > first);
                for (panel, column) in group.clone().map(|panel| (panel, panel * S::PANEL)) {
                    let finish = Finish {
                        offsets: &offsets[column - first..],
                        outer: off_centre.then(|| [&deficits[..], &weights.zeros[column..]]),
                        affine: is_affine.then(|| [&factors[column - first..], &addends[column - first..]]),
                    };
                    let out = match self.direct {
                        Some(stride) => {
                            let len = (rows.len() - 1) * stride + S::PANEL.min(end - column);
                            (context.output().part(epilogue.rest.view.at(rows.start, column) as usize, len), stride)
                        }
                        None => (Shared::new(&mut results[column - columns.start..]), columns.len()),
                    };
                    let prefetch_rows = share(rows.len(), group.len(), panel - group.start);
                    let coming = Tile {
                        rows: rows.start + prefetch_rows.start..rows.start + prefetch_rows.end,
                        columns: columns.clone(),
                    };
                    epilogue.prefetch(context, &coming);
                    gemm.multiply(panel, &finish, out);
                }
                if self.direct.is_none() {
                    let tile = Tile { rows, columns: columns.clone() };
                    epilogue.store(context, &tile, results, &mut scratch.words, &mut scratch.registers);
                }
            }
        }
    }

    /// `Σ (zero - x)` for each row.
    fn find_deficits<S: Simd>(&self, simd: S, data: &[u8], rows: &[usize], zero: i32, deficits: &mut [i32]) {
        let (run, whole) = (self.left.columns, zero.wrapping_mul((self.left.columns * self.segments.len()) as i32));
        simd.run(
            #[inline(always)]
            || {
                for (deficit, row) in deficits.iter_mut().zip(rows) {
                    *deficit = whole;
                    for segment in &self.segments {
                        *deficit =
                            data[row + segment..][..run].iter().fold(*deficit, |rest, &x| rest.wrapping_sub(x.into()));
                    }
                }
            },
        );
    }
}

impl<S: Simd> Bound<S> for Integer {
    fn workspace(&self) -> usize {
        self.copy.as_ref().map_or(0, |border| border.padded_len() / 4 + 2)
    }

    fn run(&self, context: &Context<S>, workspace: &mut [f32]) {
        let (zero, flip) = (self.input.zero(context), self.input.flip);
        let mut data = context.read::<u8>(self.input.buffer);
        if let Some(border) = &self.copy {
            let copy = bytemuck::cast_slice_mut(workspace);
            border.surround(context, data, zero as u8, copy, |x| x ^ flip);
            data = copy;
        }
        let shape = [1, self.left.row_count(), self.weights.columns, self.weights.rows];
        let grain = Unit::choose(context.simd, &self.weights, shape[1]).grain();
        for_each_block(context, grain, shape, |_, rows, panels, scratch| {
            self.block(context, data, zero, rows, panels, scratch)
        });
    }
}
