//! A filter's gradient for an input of few channels. Vectors lie across the filters, and each element of a window is
//! broadcast from where it lies, so only the gradient is copied.

use std::ops::Range;

use super::{FilterGradient, Prefetch, copy};
use crate::context::{Context, Scratch, chunks, share};
use crate::interpreter::Tile;
use crate::simd::Simd;

/// Its gradients, and the lines of its windows that one tile reads, stay in the first cache.
const SLICE: usize = 64;
/// Wider pixels fall into too few of the cache's sets.
const MAX_CHANNELS: usize = 128;
const FEWEST_TASKS: usize = 8;

pub fn suits<S: Simd>(kernel: &FilterGradient) -> bool {
    // Without a window, no copy is made more than once, and the other kernel's longer slices are the faster.
    let is_plain_gemm = kernel.width() == kernel.channels && kernel.channels >= S::PANEL && kernel.filters >= S::PANEL;
    kernel.channels * kernel.groups <= MAX_CHANNELS && !is_plain_gemm
}

pub fn run<S: Simd>(kernel: &FilterGradient, context: &Context<S>, input: &[f32]) {
    let run = kernel.windows.columns;
    let vectors = kernel.filters.div_ceil(S::LANES).next_power_of_two().min(S::TILE_VECTORS);
    // The last tile of a segment overlaps the one before. A short tile is bound by the latency of its sums.
    let cost = |height: usize| run.div_ceil(height) * (height * vectors).max(10);
    let fits = |&height: &usize| height <= run && height * vectors <= S::TILE_ROWS * S::TILE_VECTORS;
    let height = [12, 9, 6, 3, 1].into_iter().filter(fits).min_by_key(|&height| cost(height)).unwrap_or(1);
    macro_rules! with_tile {
        ($($height:literal by $vectors:literal),*) => {
            match (height, vectors) {
                $(($height, $vectors) if const { $vectors <= S::TILE_VECTORS } => {
                    tasks::<S, $height, $vectors>(kernel, context, input)
                })*
                _ => unreachable!("{height} rows of {vectors} vectors fill more than the registers"),
            }
        };
    }
    with_tile!(
        12 by 1, 9 by 1, 6 by 1, 3 by 1, 1 by 1, 12 by 2, 9 by 2, 6 by 2, 3 by 2, 1 by 2, 6 by 4, 3 by 4, 1 by 4
    )
}

/// One task's share.
struct Block {
    split: usize,
    group: usize,
    filters: Range<usize>,
    /// Numbered along each segment in turn.
    tiles: Range<usize>,
}

fn tasks<S: Simd, const HEIGHT: usize, const VECTORS: usize>(
    kernel: &FilterGradient,
    context: &Context<S>,
    input: &[f32],
) {
    let panel = VECTORS * S::LANES;
    let panels = kernel.filters.div_ceil(panel);
    let tiles = kernel.segments.len() * kernel.windows.columns.div_ceil(HEIGHT);
    let gemms = kernel.split_k * kernel.groups * panels;
    let parts = FEWEST_TASKS.div_ceil(gemms.max(1)).min(tiles);
    context.for_each(gemms * parts, |task, scratch| {
        let gemm = task / parts;
        let first = gemm % panels * panel;
        let block = Block {
            split: gemm / panels / kernel.groups,
            group: gemm / panels % kernel.groups,
            filters: first..kernel.filters.min(first + panel),
            tiles: share(tiles, parts, task % parts),
        };
        block.compute::<S, HEIGHT, VECTORS>(kernel, context, input, scratch);
    });
}

impl Block {
    fn compute<S: Simd, const HEIGHT: usize, const VECTORS: usize>(
        self,
        kernel: &FilterGradient,
        context: &Context<S>,
        input: &[f32],
        scratch: &mut Scratch,
    ) {
        let simd = context.simd;
        let gradient = context.read::<f32>(kernel.gradient);
        let run = kernel.windows.columns;
        let panel = VECTORS * S::LANES;
        let pitch = kernel.groups * kernel.filters;
        let per_segment = run.div_ceil(HEIGHT);
        let along_segment = |tile: usize| (tile % per_segment * HEIGHT).min(run - HEIGHT);
        let first_column = |tile: usize| tile / per_segment * run + tile % per_segment * HEIGHT;
        let columns = first_column(self.tiles.start)..first_column(self.tiles.end);
        let [acc, packed, results] =
            scratch.floats.take([self.tiles.len() * HEIGHT * panel, SLICE * panel, self.filters.len() * columns.len()]);
        acc.fill(0.0);
        packed.fill(0.0);
        let offsets: Vec<usize> =
            self.tiles.clone().map(|tile| kernel.segments[tile / per_segment] + along_segment(tile)).collect();
        let mut starts = [0; SLICE];
        for slice in chunks(share(kernel.positions, kernel.split_k, self.split), SLICE) {
            let last_offset = offsets[offsets.len() - 1];
            let starts = &mut starts[..slice.len()];
            kernel.windows.row_starts(self.group * kernel.positions + slice.start, starts);
            simd.run(
                #[inline(always)]
                || {
                    for (position, out) in slice.clone().zip(packed.chunks_exact_mut(panel)) {
                        let first = (position * kernel.groups + self.group) * kernel.filters + self.filters.start;
                        copy(simd, &gradient[first..][..self.filters.len()], &mut out[..self.filters.len()]);
                    }
                    let furthest = starts.iter().max().map_or(0, |start| start + HEIGHT);
                    let mut next_gradient = Prefetch::new(gradient, slice.end * pitch, SLICE * pitch, offsets.len());
                    let mut next_input =
                        Prefetch::new(input, furthest + last_offset, furthest - starts[0], offsets.len());
                    for (&offset, acc) in offsets.iter().zip(acc.chunks_exact_mut(HEIGHT * panel)) {
                        next_gradient.step(simd);
                        next_input.step(simd);
                        // SAFETY: the slice reaches `HEIGHT` past every start.
                        unsafe {
                            accumulate::<S, HEIGHT, VECTORS>(simd, &input[offset..][..furthest], starts, packed, acc)
                        };
                    }
                },
            );
        }
        for (tile, sums) in self.tiles.clone().zip(acc.chunks_exact(HEIGHT * panel)) {
            let overlap = tile % per_segment * HEIGHT - along_segment(tile);
            for (column, sums) in (first_column(tile) - columns.start..).zip(sums.chunks_exact(panel).skip(overlap)) {
                results[column..].iter_mut().step_by(columns.len()).zip(sums).for_each(|(out, &sum)| *out = sum);
            }
        }
        let first = (self.split * kernel.groups + self.group) * kernel.filters;
        let rows = first + self.filters.start..first + self.filters.end;
        kernel.sink.store(context, &Tile { rows, columns }, results, &mut scratch.registers);
    }
}

/// Adds to `acc` the outer product of `HEIGHT` elements from each start with its row of `packed`.
///
/// # Safety
/// `input` has that many from each of `starts`.
#[inline(always)]
unsafe fn accumulate<S: Simd, const HEIGHT: usize, const VECTORS: usize>(
    simd: S,
    input: &[f32],
    starts: &[usize],
    packed: &[f32],
    acc: &mut [f32],
) {
    let mut tile = [[simd.splat(0.0); VECTORS]; HEIGHT];
    for (&start, row) in starts.iter().zip(packed.chunks_exact(VECTORS * S::LANES)) {
        let mut vectors = [simd.splat(0.0); VECTORS];
        for (at, vector) in vectors.iter_mut().enumerate() {
            *vector = simd.read(&row[at * S::LANES..][..S::LANES]);
        }
        for (at, sums) in tile.iter_mut().enumerate() {
            // SAFETY: the caller's promise.
            let x = simd.splat(unsafe { *input.get_unchecked(start + at) });
            for (sum, &vector) in sums.iter_mut().zip(&vectors) {
                *sum = simd.mul_add(x, vector, *sum);
            }
        }
    }
    for (row, sums) in tile.iter().enumerate() {
        for (at, &sum) in sums.iter().enumerate() {
            let lanes = &mut acc[(row * VECTORS + at) * S::LANES..][..S::LANES];
            simd.write(lanes, simd.add(simd.read(lanes), sum));
        }
    }
}
