//! Sorts the values of a row by a bitonic network, a vector at a time. Each comparator puts the lesser value first, so
//! the padding up to a power of two would never move, and is not stored.

use std::array::from_fn;

use crate::simd::Simd;

const LANES: usize = 16;
/// So many vectors stay in the first-level cache.
const TILE: usize = 256;

type Vector = [f32; LANES];

/// The floats that sorting a row of `width` needs beside it.
pub fn room(width: usize) -> usize {
    width.next_multiple_of(LANES)
}

/// In the order of [`tensorweft_graph::Scalar::order`], or its reverse. Equal values keep their order.
pub fn sort_row<S: Simd>(simd: S, row: &mut [f32], descending: bool, room: &mut [f32]) {
    // The network loses NaN, and the order of the two zeros.
    let is_special = |x: f32| x.is_nan() | (x.to_bits() == (-0.0f32).to_bits());
    if simd.run(
        #[inline(always)]
        || row.iter().fold(false, |any, &x| any | is_special(x)),
    ) {
        let order = |a: &f32, b: &f32| a.partial_cmp(b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()));
        return row.sort_by(|a, b| if descending { order(b, a) } else { order(a, b) });
    }
    let (values, padding) = room.split_at_mut(row.len());
    values.copy_from_slice(row);
    padding.fill(f32::INFINITY);
    sort(simd, room.as_chunks_mut().0);
    row.copy_from_slice(&room[..row.len()]);
    if descending {
        row.reverse();
    }
}

fn sort<S: Simd>(simd: S, vectors: &mut [Vector]) {
    if vectors.len() <= TILE {
        return simd.run(
            #[inline(always)]
            || sort_tile(simd, vectors),
        );
    }
    let (low, high) = vectors.split_at_mut(half_of(vectors.len()));
    sort(simd, low);
    sort(simd, high);
    simd.run(
        #[inline(always)]
        || compare_mirrored(simd, low, high),
    );
    merge(simd, low);
    merge(simd, high);
}

/// Sorts a bitonic sequence.
fn merge<S: Simd>(simd: S, vectors: &mut [Vector]) {
    let half = half_of(vectors.len());
    if vectors.len() <= TILE {
        return simd.run(
            #[inline(always)]
            || merge_tile(simd, vectors, half),
        );
    }
    let (low, high) = vectors.split_at_mut(half);
    simd.run(
        #[inline(always)]
        || compare(simd, low, high),
    );
    merge(simd, low);
    merge(simd, high);
}

fn half_of(len: usize) -> usize {
    len.next_power_of_two() / 2
}

#[inline(always)]
fn sort_tile<S: Simd>(simd: S, vectors: &mut [Vector]) {
    for vector in &mut *vectors {
        let pairs = exchange::<1, 1>(*vector);
        let fours = exchange::<1, 1>(exchange::<3, 2>(pairs));
        let eights = exchange::<1, 1>(exchange::<2, 2>(exchange::<7, 4>(fours)));
        *vector = exchange::<1, 1>(exchange::<2, 2>(exchange::<4, 4>(exchange::<15, 8>(eights))));
    }
    let mut sorted = 1;
    while sorted < vectors.len() {
        for pair in vectors.chunks_mut(2 * sorted) {
            let (low, high) = pair.split_at_mut(sorted.min(pair.len()));
            compare_mirrored(simd, low, high);
        }
        merge_tile(simd, vectors, sorted / 2);
        sorted *= 2;
    }
}

/// Sorts each bitonic run of twice `stride` vectors, or of one if that is zero.
#[inline(always)]
fn merge_tile<S: Simd>(simd: S, vectors: &mut [Vector], mut stride: usize) {
    while stride > 0 {
        for pair in vectors.chunks_mut(2 * stride) {
            let (low, high) = pair.split_at_mut(stride.min(pair.len()));
            compare(simd, low, high);
        }
        stride /= 2;
    }
    // Four perfect shuffles of two vectors bring each lane back to its place, past each of its partners.
    for pair in vectors.chunks_mut(2) {
        let mut both = [pair[0], pair[pair.len() - 1]];
        for _ in 0..LANES.ilog2() {
            both = shuffled(simd, both);
            let [low, high] = &mut both;
            order(simd, low, high);
        }
        pair.copy_from_slice(&shuffled(simd, both)[..pair.len()]);
    }
}

#[inline(always)]
fn compare<S: Simd>(simd: S, low: &mut [Vector], high: &mut [Vector]) {
    for (low, high) in low.iter_mut().zip(high) {
        order(simd, low, high);
    }
}

/// Makes two bitonic sequences of two sorted ones.
#[inline(always)]
fn compare_mirrored<S: Simd>(simd: S, low: &mut [Vector], high: &mut [Vector]) {
    for (low, high) in low.iter_mut().rev().zip(high) {
        let mut mirrored = from_fn(|lane| high[LANES - 1 - lane]);
        order(simd, low, &mut mirrored);
        *high = from_fn(|lane| mirrored[LANES - 1 - lane]);
    }
}

#[inline(always)]
fn order<S: Simd>(simd: S, low: &mut Vector, high: &mut Vector) {
    for (low, high) in low.chunks_exact_mut(S::LANES).zip(high.chunks_exact_mut(S::LANES)) {
        let [a, b] = [simd.read(low), simd.read(high)];
        simd.write(low, simd.min(a, b));
        simd.write(high, simd.max(a, b));
    }
}

/// The lanes of both in turn.
#[inline(always)]
fn shuffled<S: Simd>(simd: S, [a, b]: [Vector; 2]) -> [Vector; 2] {
    let mut both = [[0.0; LANES]; 2];
    let parts = a.chunks_exact(S::LANES).zip(b.chunks_exact(S::LANES));
    for ((a, b), out) in parts.zip(both.as_flattened_mut().chunks_exact_mut(2 * S::LANES)) {
        let [first, second] = simd.interleave(simd.read(a), simd.read(b));
        simd.write(out, first);
        simd.write(&mut out[S::LANES..], second);
    }
    both
}

/// Compares each lane with `lane ^ PARTNER`. Those that have the bit `UPPER` take the greater.
#[inline(always)]
fn exchange<const PARTNER: usize, const UPPER: usize>(vector: Vector) -> Vector {
    let partners: Vector = from_fn(|lane| vector[lane ^ PARTNER]);
    let lesser: Vector = from_fn(|lane| if vector[lane] < partners[lane] { vector[lane] } else { partners[lane] });
    let greater: Vector = from_fn(|lane| if vector[lane] > partners[lane] { vector[lane] } else { partners[lane] });
    from_fn(|lane| if lane & UPPER == 0 { lesser[lane] } else { greater[lane] })
}
