//! The gradient of a depthwise filter, or of very few filters. Vectors lie across the input's channels, and nothing is
//! copied: each is multiplied by the same channels of the gradient, or by one filter's, broadcast.

use super::{FilterGradient, Prefetch};
use crate::context::{Context, Scratch, chunks, share};
use crate::interpreter::Tile;
use crate::simd::Simd;

const SLICE: usize = 32;
/// The sums that are in registers together.
const HEIGHT: usize = 9;
/// The channels of a depthwise task.
const BLOCK: usize = 256;

fn is_depthwise(kernel: &FilterGradient) -> bool {
    kernel.groups > 1 && kernel.filters == 1 && kernel.channels == 1
}

pub fn suits<S: Simd>(kernel: &FilterGradient) -> bool {
    is_depthwise(kernel) || (kernel.groups == 1 && kernel.filters * 4 <= S::LANES && kernel.windows.columns >= S::LANES)
}

pub fn run<S: Simd>(kernel: &FilterGradient, context: &Context<S>, input: &[f32]) {
    if is_depthwise(kernel) {
        // Without split-K, the channels are all that threads can share.
        let block = if kernel.split_k == 1 { S::LANES } else { BLOCK };
        let blocks = kernel.groups.div_ceil(block);
        context.for_each(kernel.split_k * blocks, |task, scratch| {
            depthwise(kernel, context, input, task / blocks, task % blocks * block, block, scratch);
        });
    } else {
        context
            .for_each(kernel.split_k * kernel.filters, |row, scratch| one_filter(kernel, context, input, row, scratch));
    }
}

fn depthwise<S: Simd>(
    kernel: &FilterGradient,
    context: &Context<S>,
    input: &[f32],
    split: usize,
    first: usize,
    block: usize,
    scratch: &mut Scratch,
) {
    let simd = context.simd;
    let gradient = context.read::<f32>(kernel.gradient);
    let channels = first..kernel.groups.min(first + block);
    let taps = kernel.segments.len();
    let [acc, results] = scratch.floats.take([taps * channels.len().next_multiple_of(S::LANES), taps * channels.len()]);
    acc.fill(0.0);
    for_each_slice(kernel, split, |position, starts| {
        simd.run(
            #[inline(always)]
            || {
                let len = SLICE * channels.len();
                let steps = channels.len().div_ceil(S::LANES);
                let mut next_gradient = Prefetch::new(gradient, (position + SLICE) * kernel.groups, len, steps);
                let mut next_input =
                    Prefetch::new(input, starts[starts.len() - 1] + kernel.segments[taps - 1], len, steps);
                for (lanes, acc) in chunks(channels.clone(), S::LANES).zip(acc.chunks_exact_mut(taps * S::LANES)) {
                    if channels.len() == kernel.groups {
                        next_gradient.step(simd);
                        next_input.step(simd);
                    }
                    let shares = &gradient[position * kernel.groups + lanes.start..];
                    let input = &input[lanes.start..];
                    for (offsets, acc) in kernel.segments.chunks(HEIGHT).zip(acc.chunks_mut(HEIGHT * S::LANES)) {
                        // Two calls, so that the usual one has a constant length.
                        match lanes.len() == S::LANES {
                            true => accumulate(
                                simd,
                                input,
                                starts,
                                offsets,
                                S::LANES,
                                Factors::Lanes(shares),
                                kernel.groups,
                                acc,
                            ),
                            false => accumulate(
                                simd,
                                input,
                                starts,
                                offsets,
                                lanes.len(),
                                Factors::Lanes(shares),
                                kernel.groups,
                                acc,
                            ),
                        }
                    }
                }
            },
        );
    });
    for (channel, out) in results.chunks_exact_mut(taps).enumerate() {
        let sums = acc[channel / S::LANES * taps * S::LANES + channel % S::LANES..].iter().step_by(S::LANES);
        out.iter_mut().zip(sums).for_each(|(out, &sum)| *out = sum);
    }
    let rows = split * kernel.groups + channels.start..split * kernel.groups + channels.end;
    kernel.sink.store(context, &Tile { rows, columns: 0..taps }, results, &mut scratch.registers);
}

/// `row` is of the result: a split and a filter.
fn one_filter<S: Simd>(
    kernel: &FilterGradient,
    context: &Context<S>,
    input: &[f32],
    row: usize,
    scratch: &mut Scratch,
) {
    let simd = context.simd;
    let gradient = context.read::<f32>(kernel.gradient);
    let run = kernel.windows.columns;
    // The last vector of a segment overlaps the one before.
    let along_segment = || (0..run).step_by(S::LANES).map(|at| at.min(run - S::LANES));
    let offsets: Vec<usize> =
        kernel.segments.iter().flat_map(|segment| along_segment().map(move |at| segment + at)).collect();
    let [acc, results] = scratch.floats.take([offsets.len() * S::LANES, kernel.width()]);
    acc.fill(0.0);
    for_each_slice(kernel, row / kernel.filters, |position, starts| {
        simd.run(
            #[inline(always)]
            || {
                let shares = Factors::Broadcast(&gradient[position * kernel.filters + row % kernel.filters..]);
                for (offsets, acc) in offsets.chunks(HEIGHT).zip(acc.chunks_mut(HEIGHT * S::LANES)) {
                    accumulate(simd, input, starts, offsets, S::LANES, shares, kernel.filters, acc);
                }
            },
        );
    });
    let columns = (0..kernel.segments.len()).flat_map(|segment| along_segment().map(move |at| segment * run + at));
    for (column, sums) in columns.zip(acc.chunks_exact(S::LANES)) {
        results[column..][..S::LANES].copy_from_slice(sums);
    }
    let tile = Tile { rows: row..row + 1, columns: 0..kernel.width() };
    kernel.sink.store(context, &tile, results, &mut scratch.registers);
}

/// Gives the first position of each slice of a split, and where its windows start.
fn for_each_slice(kernel: &FilterGradient, split: usize, mut visit: impl FnMut(usize, &[usize])) {
    let mut starts = [0; SLICE];
    for slice in chunks(share(kernel.positions, kernel.split_k, split), SLICE) {
        let starts = &mut starts[..slice.len()];
        kernel.windows.row_starts(slice.start, starts);
        visit(slice.start, starts);
    }
}

/// The gradient, from the first position on.
#[derive(Clone, Copy)]
enum Factors<'a> {
    Lanes(&'a [f32]),
    Broadcast(&'a [f32]),
}

/// Adds to a vector of `acc` for each of `offsets`. The factors of neighbouring positions are `stride` apart.
#[inline(always)]
#[expect(clippy::too_many_arguments, reason = "each is a register of the loop")]
fn accumulate<S: Simd>(
    simd: S,
    input: &[f32],
    starts: &[usize],
    offsets: &[usize],
    lanes: usize,
    factors: Factors,
    stride: usize,
    acc: &mut [f32],
) {
    // Spare rows repeat the last.
    let offsets: [usize; HEIGHT] = std::array::from_fn(|row| offsets[row.min(offsets.len() - 1)]);
    let reach = offsets.iter().max().map_or(0, |offset| offset + lanes);
    let mut tile = [simd.splat(0.0); HEIGHT];
    for (position, &start) in starts.iter().enumerate() {
        let factor = match factors {
            Factors::Lanes(shares) => simd.read(&shares[position * stride..][..lanes]),
            Factors::Broadcast(shares) => simd.splat(shares[position * stride]),
        };
        let window = &input[start..][..reach];
        for (sum, &offset) in tile.iter_mut().zip(&offsets) {
            // SAFETY: `reach` is the furthest of these.
            *sum = simd.mul_add(simd.read(unsafe { window.get_unchecked(offset..offset + lanes) }), factor, *sum);
        }
    }
    for (out, sum) in acc.chunks_exact_mut(S::LANES).zip(tile) {
        simd.write(out, simd.add(simd.read(out), sum));
    }
}
