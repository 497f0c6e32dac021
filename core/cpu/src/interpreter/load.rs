//! Brings a tile of a buffer into a register.

use bytemuck::Pod;
use half::bf16;
use tensorweft_compiler::BufferId;
use tensorweft_graph::DType;

use super::{Register, Tile, Values};
use crate::SPECIALISES;
use crate::context::Context;
use crate::simd::{Simd, transpose};
use crate::strided::Strided;

/// Rows shorter than this are walked down their columns instead.
pub(super) const SHORT_ROW: usize = 8;
/// From here on the compiler's own loop, which takes a while to start, is the quickest.
pub(super) const LONG_ROW: usize = 128;

/// Where a tile starts, if its elements lie one after another.
pub fn contiguous(view: &Strided, tile: &Tile) -> Option<usize> {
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
            |simd, halves| {
                padded(
                    simd,
                    halves,
                    #[inline(always)]
                    |halves| simd.read_halves(halves),
                )
            },
        ),
        (DType::U8 | DType::I8, _, Register::Narrow(out)) if SPECIALISES && suits_transpose(view, tile) => {
            let flip = if dtype == DType::I8 { 0x80 } else { 0 };
            transpose_in(
                context.simd,
                context.read(buffer),
                view,
                tile,
                out,
                #[inline(always)]
                |simd, bytes| {
                    let words = padded(
                        simd,
                        bytes,
                        #[inline(always)]
                        |bytes| simd.read_bytes(bytes, flip),
                    );
                    simd.sub(simd.word_to_float(words), simd.splat(flip.into()))
                },
            )
        }
        (DType::F16, Some(start), Register::Narrow(out)) if SPECIALISES => {
            widen_halves(context.simd, &context.read(buffer)[start..][..out.len()], out)
        }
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
    view.is_transposed() && tile.rows.len().min(view.longest_run()).min(tile.columns.len()) >= SHORT_ROW
}

/// `read` takes a whole vector's worth.
#[inline(always)]
fn padded<S: Simd, T: Pod>(_: S, some: &[T], read: impl Fn(&[T]) -> S::Vector) -> S::Vector {
    if some.len() == S::LANES {
        return read(some);
    }
    let mut padded = [T::zeroed(); 16];
    padded[..some.len()].copy_from_slice(some);
    read(&padded)
}

fn widen_halves<S: Simd>(simd: S, halves: &[u16], out: &mut [f32]) {
    simd.run(
        #[inline(always)]
        || {
            let (whole, rest) = out.split_at_mut(halves.len() / S::LANES * S::LANES);
            for (out, halves) in whole.chunks_exact_mut(S::LANES).zip(halves.chunks_exact(S::LANES)) {
                simd.write(out, simd.read_halves(halves));
            }
            rest.iter_mut().zip(&halves[whole.len()..]).for_each(|(out, &x)| *out = crate::math::from_half(x));
        },
    );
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

/// Fills `out` with a tile of `from`, under any view.
pub fn copy_in<S: Simd, T: Pod, R: Copy>(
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
                // A pixel's few channels have loops of their own.
                let has_shuffles = const { SPECIALISES && size_of::<R>() <= 4 };
                if has_shuffles && stride == 1 && (2..=4).contains(&width) {
                    let column = |at: usize| &from[(start + at as isize * view.column_stride) as usize..];
                    match width {
                        2 => interleave::<2, _, _>(std::array::from_fn(column), out, &convert),
                        3 => interleave::<3, _, _>(std::array::from_fn(column), out, &convert),
                        _ => interleave::<4, _, _>(std::array::from_fn(column), out, &convert),
                    }
                    continue;
                }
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
                        2 => take_every::<2, _, _>(&from[start as usize..], out, &convert),
                        3 if has_shuffles => take_every::<3, _, _>(&from[start as usize..], out, &convert),
                        4 if has_shuffles => take_every::<4, _, _>(&from[start as usize..], out, &convert),
                        stride => {
                            out.iter_mut().enumerate().for_each(|(column, out)| *out = walk(start, stride, column))
                        }
                    }
                }
            }
        },
    );
}

#[inline(always)]
fn interleave<const N: usize, T: Copy, R>(mut columns: [&[T]; N], out: &mut [R], convert: impl Fn(T) -> R) {
    let rows = out.as_chunks_mut::<N>().0;
    let count = rows.len();
    for column in &mut columns {
        *column = &column[..count];
    }
    for row in 0..count {
        for column in 0..N {
            rows[row][column] = convert(columns[column][row]);
        }
    }
}

#[inline(always)]
fn take_every<const N: usize, T: Copy, R>(from: &[T], out: &mut [R], convert: impl Fn(T) -> R) {
    let (groups, last) = from[..N * (out.len() - 1) + 1].as_chunks::<N>();
    out.iter_mut().zip(groups).for_each(|(out, group)| *out = convert(group[0]));
    out[groups.len()] = convert(last[0]);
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
