//! The three transforms of F(4, 3): polynomials are evaluated at 0, ±A, ±B and infinity, multiplied there, and
//! interpolated. Each works along one axis, on vectors of channels.

use crate::simd::Simd;

/// Points either side of 1 keep all coefficients near 1, and so give a smaller error than the usual 1 and 2.
const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;

/// `scale · x + y`.
#[inline(always)]
fn axpy<S: Simd>(simd: S, scale: f32, x: S::Vector, y: S::Vector) -> S::Vector {
    simd.mul_add(simd.splat(scale), x, y)
}

#[inline(always)]
pub fn input<S: Simd>(simd: S, d: [S::Vector; 6]) -> [S::Vector; 6] {
    let (even_a, odd_a) = (axpy(simd, -B2, d[2], d[4]), axpy(simd, -B2, d[1], d[3]));
    let (even_b, odd_b) = (axpy(simd, -A2, d[2], d[4]), axpy(simd, -A2, d[1], d[3]));
    [
        axpy(simd, A2 * B2, d[0], axpy(simd, -A2 - B2, d[2], d[4])),
        axpy(simd, A, odd_a, even_a),
        axpy(simd, -A, odd_a, even_a),
        axpy(simd, B, odd_b, even_b),
        axpy(simd, -B, odd_b, even_b),
        axpy(simd, A2 * B2, d[1], axpy(simd, -A2 - B2, d[3], d[5])),
    ]
}

#[inline(always)]
pub fn filter<S: Simd>(simd: S, g: [S::Vector; 3]) -> [S::Vector; 6] {
    // Each value is divided by the product of its point's distances to the others.
    let (at_a, at_b) = (2.0 * A2 * (A2 - B2), 2.0 * B2 * (B2 - A2));
    let mut values = [g[2]; 6];
    for (value, (point, distances)) in
        values.iter_mut().zip([(0.0, A2 * B2), (A, at_a), (-A, at_a), (B, at_b), (-B, at_b)])
    {
        *value = axpy(simd, distances.recip(), axpy(simd, point, axpy(simd, point, g[2], g[1]), g[0]), simd.splat(0.0));
    }
    values
}

#[inline(always)]
pub fn output<S: Simd>(simd: S, m: [S::Vector; 6]) -> [S::Vector; 4] {
    let (even_a, odd_a) = (simd.add(m[1], m[2]), axpy(simd, -1.0, m[2], m[1]));
    let (even_b, odd_b) = (simd.add(m[3], m[4]), axpy(simd, -1.0, m[4], m[3]));
    let zero = simd.splat(0.0);
    [
        simd.add(simd.add(m[0], even_a), even_b),
        axpy(simd, A, odd_a, axpy(simd, B, odd_b, zero)),
        axpy(simd, A2, even_a, axpy(simd, B2, even_b, zero)),
        axpy(simd, A2 * A, odd_a, axpy(simd, B2 * B, odd_b, m[5])),
    ]
}

/// Applies a transform down the columns and then along the rows of a square, whose places are numbered row by row.
#[inline(always)]
pub fn both_axes<S: Simd, const FROM: usize, const TO: usize>(
    simd: S,
    transform: impl Fn([S::Vector; FROM]) -> [S::Vector; TO],
    read: impl Fn(usize) -> S::Vector,
    mut write: impl FnMut(usize, S::Vector),
) {
    let mut halfway = [[simd.splat(0.0); FROM]; TO];
    for column in 0..FROM {
        let mut values = [simd.splat(0.0); FROM];
        for (row, value) in values.iter_mut().enumerate() {
            *value = read(row * FROM + column);
        }
        for (row, value) in halfway.iter_mut().zip(transform(values)) {
            row[column] = value;
        }
    }
    for (row, values) in halfway.into_iter().enumerate() {
        for (column, value) in transform(values).into_iter().enumerate() {
            write(row * TO + column, value);
        }
    }
}
