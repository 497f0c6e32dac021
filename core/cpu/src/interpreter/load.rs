//! Brings a tile of a buffer into a register.

use bytemuck::Pod;
use half::bf16;
use tensorweft_compiler::BufferId;
use tensorweft_graph::DType;

use super::{Register, Tile, Values};
use crate::context::Context;
use crate::simd::{Simd, transpose};
use crate::strided::Strided;

/// Rows shorter than this are walked down their columns instead.
pub(super) const SHORT_ROW: usize = 8;
/// From here on the compiler's own loop, which takes a while to start, is the quickest.
const LONG_ROW: usize = 128;

/// Where a tile starts, if its elements lie one after another.
pub(super) fn contiguous(view: &Strided, tile: &Tile) -> Option<usize> {
    let rows_adjoin = tile.rows.len() == 1 || view.row_major_stride() == Some(tile.columns.len());
    (view.column_stride == 1 && rows_adjoin).then(|| view.at(tile.rows.start, tile.columns.start) as usize)
}

/// Values that already lie as a register would hold them are not copied.
pub(super) fn load<'a, S: Simd>(
    context: &Context<'a, S>,
    buffer: BufferId,
    view: &Strided,
    dtype: DType,
    tile: &Tile,
    mut register: Register<'a>,
) -> Values<'a> {
    macro_rules! convert {
        ($out:ident, |$x:ident: $ty:ty| $body:expr) => {
            copy_in(context.simd, context.read::<$ty>(buffer), view, tile, $out, |$x| $body)
        };
    }
    match (dtype, contiguous(view, tile), &mut register) {
        (DType::F32, Some(start), _) => return Values::Narrow(&context.read(buffer)[start..][..tile.len()]),
        (_, Some(start), _) if dtype.size() == 8 => return Values::Wide(&context.read(buffer)[start..][..tile.len()]),
        (DType::F32, _, Register::Narrow(out)) if suits_transpose(view, tile) => transpose_in(
            context.simd,
            context.read(buffer),
            view,
            tile,
            out,
            #[inline(always)]
            |simd, floats| simd.read(floats),
        ),
        (DType::F16, _, Register::Narrow(out)) if suits_transpose(view, tile) => transpose_in(
            context.simd,
            context.read(buffer),
            view,
            tile,
            out,
            #[inline(always)]
            |simd, halves| read_some_halves(simd, halves),
        ),
        (DType::F32, _, Register::Narrow(out)) => convert!(out, |x: f32| x),
        (DType::F16, _, Register::Narrow(out)) => convert!(out, |x: u16| crate::math::from_half(x)),
        (DType::BF16, _, Register::Narrow(out)) => convert!(out, |x: bf16| x.to_f32()),
        (DType::U8, _, Register::Narrow(out)) => convert!(out, |x: u8| x.into()),
        (DType::I8, _, Register::Narrow(out)) => convert!(out, |x: i8| x.into()),
        (_, _, Register::Narrow(out)) => convert!(out, |x: u8| f32::from(x != 0)),
        (DType::I8, _, Register::Wide(out)) => convert!(out, |x: i8| x as u64),
        (_, _, Register::Wide(out)) if dtype.size() == 1 => convert!(out, |x: u8| x.into()),
        (DType::U16, _, Register::Wide(out)) => convert!(out, |x: u16| x.into()),
        (DType::I16, _, Register::Wide(out)) => convert!(out, |x: i16| x as u64),
        (DType::U32, _, Register::Wide(out)) => convert!(out, |x: u32| x.into()),
        (DType::I32, _, Register::Wide(out)) => convert!(out, |x: i32| x as u64),
        (_, _, Register::Wide(out)) => convert!(out, |x: u64| x),
    }
    register.filled()
}

pub(super) fn suits_transpose(view: &Strided, tile: &Tile) -> bool {
    view.is_transposed() && tile.rows.len().min(tile.columns.len()) >= SHORT_ROW
}

#[inline(always)]
fn read_some_halves<S: Simd>(simd: S, halves: &[u16]) -> S::Vector {
    if halves.len() == S::LANES {
        return simd.read_halves(halves);
    }
    let mut padded = [0; 16];
    padded[..halves.len()].copy_from_slice(halves);
    simd.read_halves(&padded)
}

fn transpose_in<S: Simd, T>(
    simd: S,
    from: &[T],
    view: &Strided,
    tile: &Tile,
    mut rest: &mut [f32],
    read: impl Fn(S, &[T]) -> S::Vector,
) {
    let width = tile.columns.len();
    simd.run(
        #[inline(always)]
        || {
            for (count, start, _) in view.runs(tile.rows.clone(), tile.columns.start) {
                let out = rest.split_off_mut(..count * width).expect("the register holds the tile");
                transpose(
                    simd,
                    [width, count],
                    #[inline(always)]
                    |column, rows| read(simd, &from[(start + column as isize * view.column_stride) as usize..][rows]),
                    #[inline(always)]
                    |row, columns, vector| simd.write(&mut out[row * width..][columns], vector),
                );
            }
        },
    );
}

fn copy_in<S: Simd, T: Pod, R: Copy>(
    simd: S,
    from: &[T],
    view: &Strided,
    tile: &Tile,
    out: &mut [R],
    convert: impl Fn(T) -> R,
) {
    let (width, mut rest) = (tile.columns.len(), out);
    let walk = |start: isize, stride: isize, steps: usize| convert(from[(start + stride * steps as isize) as usize]);
    simd.run(
        #[inline(always)]
        || {
            for (count, start, stride) in view.runs(tile.rows.clone(), tile.columns.start) {
                let out = rest.split_off_mut(..count * width).expect("the register holds the tile");
                // One long row is quicker than many short ones.
                let width = if stride == view.column_stride * width as isize { out.len() } else { width };
                if width < SHORT_ROW {
                    for column in 0..width {
                        let start = start + column as isize * view.column_stride;
                        out.chunks_exact_mut(width)
                            .enumerate()
                            .for_each(|(row, out)| out[column] = walk(start, stride, row));
                    }
                    continue;
                }
                for (out, row) in out.chunks_exact_mut(width).zip(0..) {
                    let start = start + row * stride;
                    match view.column_stride {
                        0 if width >= LONG_ROW => out.fill(walk(start, 0, 0)),
                        0 => in_eights(out, |_| [walk(start, 0, 0); SHORT_ROW]),
                        1 if width < LONG_ROW => {
                            let row = &from[start as usize..][..width];
                            in_eights(out, |at| row[at..].first_chunk().expect("it is as long").map(&convert))
                        }
                        1 => {
                            out.iter_mut().zip(&from[start as usize..][..width]).for_each(|(out, &x)| *out = convert(x))
                        }
                        2 => {
                            let (pairs, last) = from[start as usize..][..2 * width - 1].as_chunks::<2>();
                            out.iter_mut().zip(pairs).for_each(|(out, pair)| *out = convert(pair[0]));
                            out[width - 1] = convert(last[0]);
                        }
                        stride => {
                            out.iter_mut().enumerate().for_each(|(column, out)| *out = walk(start, stride, column))
                        }
                    }
                }
            }
        },
    );
}

/// Fills a row that is not short with the `eight` values from each position. The last of them may overlap those before.
#[inline(always)]
pub(super) fn in_eights<R>(out: &mut [R], eight: impl Fn(usize) -> [R; SHORT_ROW]) {
    let (mut at, last) = (0, out.len() - SHORT_ROW);
    loop {
        *out[at..].first_chunk_mut().expect("it is as long") = eight(at);
        if at == last {
            return;
        }
        at = last.min(at + SHORT_ROW);
    }
}

pub(super) fn index<'a, S: Simd>(simd: S, view: &Strided, tile: &Tile, register: Register<'a>) -> Values<'a> {
    let Register::Wide(out) = register else { unreachable!("an index is an i64") };
    simd.run(
        #[inline(always)]
        || {
            for (row, out) in tile.rows.clone().zip(out.chunks_exact_mut(tile.columns.len())) {
                let step = view.column_stride;
                let mut index = view.at(row, tile.columns.start);
                for out in out {
                    *out = index as u64;
                    index = index.wrapping_add(step);
                }
            }
        },
    );
    Values::Wide(out)
}
