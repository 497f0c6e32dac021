//! Brings the elements that a tile's indices choose into a register.

use std::hint::select_unpredictable;

use tensorweft_graph::DType;

use super::load::{LONG_ROW, SHORT_ROW, in_eights};
use super::{Register, Tile, Values, wrapper};
use crate::SPECIALISES;
use crate::simd::Simd;
use crate::strided::Strided;

/// What a gather reads from. It may be unaligned: a large table stays in its file.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub bytes: &'a [u8],
    pub dtype: DType,
    pub stride: isize,
    pub len: i64,
}

impl<'a> Table<'a> {
    /// There is an index for each position of the tile, or one for each row.
    pub(super) fn gather<S: Simd>(
        &self,
        simd: S,
        base: &Strided,
        indices: &[u64],
        tile: &Tile,
        mut register: Register<'a>,
    ) -> Values<'a> {
        if let (DType::F32, 1, &[index]) = (self.dtype, base.column_stride, indices)
            && let Some(further) = self.offset_of(index)
            && let start = (base.at(tile.rows.start, tile.columns.start) + further) as usize
            && let Ok(row) = bytemuck::try_cast_slice(&self.bytes[4 * start..][..4 * tile.len()])
        {
            return Values::Narrow(row);
        }
        macro_rules! convert {
            ($out:ident, $function:expr) => {
                self.copy_in(simd, base, indices, tile, $out, $function)
            };
        }
        let wrap = wrapper(self.dtype);
        match (self.dtype, &mut register) {
            (DType::F32, Register::Narrow(out)) => convert!(out, f32::from_le_bytes),
            (DType::F16, Register::Narrow(out)) => convert!(out, |x| crate::math::from_half(u16::from_le_bytes(x))),
            (DType::BF16, Register::Narrow(out)) => convert!(out, |[low, high]| f32::from_le_bytes([0, 0, low, high])),
            (DType::Bool, Register::Narrow(out)) => convert!(out, |[x]| f32::from(x != 0)),
            (_, Register::Narrow(out)) => convert!(out, |[x]| wrap(x.into()) as i32 as f32),
            (dtype, Register::Wide(out)) => match dtype.size() {
                1 => convert!(out, |[x]| wrap(x.into())),
                2 => convert!(out, |x| wrap(u16::from_le_bytes(x).into())),
                4 => convert!(out, |x| wrap(u32::from_le_bytes(x).into())),
                _ => convert!(out, u64::from_le_bytes),
            },
        }
        register.filled()
    }

    /// `None` if it is out of range.
    #[inline(always)]
    pub fn offset_of(&self, index: u64) -> Option<isize> {
        let index = self.counted_from_start(index);
        (index < self.len as u64).then(|| index as isize * self.stride)
    }

    #[inline(always)]
    fn counted_from_start(&self, index: u64) -> u64 {
        index.wrapping_add((index as i64 >> 63 & self.len) as u64)
    }

    /// Whether all are in range, and none counts from the end.
    #[inline(always)]
    fn holds_all(&self, indices: &[u64]) -> bool {
        let last = self.len as u64 - 1;
        indices.iter().fold(0, |signs, &index| signs | index | last.wrapping_sub(index)) >> 63 == 0
    }

    /// Fills `out` with a tile of elements of `N` bytes. Indices are as for [`Table::gather`].
    pub fn copy_in<S: Simd, const N: usize, R: Copy + Default>(
        &self,
        simd: S,
        base: &Strided,
        indices: &[u64],
        tile: &Tile,
        out: &mut [R],
        convert: impl Fn([u8; N]) -> R,
    ) {
        if self.len == 0 {
            return out.fill(R::default());
        }
        let table = self.bytes.as_chunks::<N>().0;
        let width = tile.columns.len();
        let step = base.column_stride;
        let indices = indices.chunks_exact(if indices.len() < tile.len() { 1 } else { width });
        let mut rows = out.chunks_exact_mut(width).zip(indices);
        simd.run(
            #[inline(always)]
            move || {
                // A copy, whose numbers stay in registers while elements are stored.
                let this = *self;
                for (count, start, stride) in base.runs(tile.rows.clone(), tile.columns.start) {
                    for (row, (out, indices)) in (0..count as isize).zip(&mut rows) {
                        let start = start + row * stride;
                        let is_row = indices.len() == 1 || (step == 1 && indices.iter().all(|&x| x == indices[0]));
                        match (is_row, this.offset_of(indices[0])) {
                            (true, None) => out.fill(R::default()),
                            (true, Some(further)) if SPECIALISES && step == 1 && width >= LONG_ROW => {
                                let row = &table[(start + further) as usize..][..width];
                                out.iter_mut().zip(row).for_each(|(out, &x)| *out = convert(x));
                            }
                            (true, Some(further)) if step == 1 && width >= SHORT_ROW => {
                                let row = &table[(start + further) as usize..][..width];
                                in_eights(out, |at| row[at..].first_chunk().expect("it is as long").map(&convert));
                            }
                            (true, Some(further)) => {
                                for (out, column) in out.iter_mut().zip(0..) {
                                    *out = convert(table[(start + further + column * step) as usize]);
                                }
                            }
                            (false, _) if SPECIALISES && (step, this.stride) == (0, 1) && this.holds_all(indices) => {
                                let line = &table[start as usize..];
                                out.iter_mut().zip(indices).for_each(|(out, &at)| *out = convert(line[at as usize]));
                            }
                            (false, _) => {
                                // Without a branch, since samples may fall outside an image at random.
                                for ((out, &index), column) in out.iter_mut().zip(indices).zip(0..) {
                                    let index = this.counted_from_start(index);
                                    let is_inside = index < this.len as u64;
                                    let further = select_unpredictable(is_inside, index, 0) as isize * this.stride;
                                    let element = convert(table[(start + further + column * step) as usize]);
                                    *out = select_unpredictable(is_inside, element, R::default());
                                }
                            }
                        }
                    }
                }
            },
        );
    }
}
