//! Softmax and norms of short rows. Along one, most time would go to joining the lanes of a vector. So rows are
//! transposed, and each has a lane to itself.

use tensorweft_compiler::RowOp;
use tensorweft_graph::NormKind;

use crate::math;
use crate::simd::{Quad, Simd, transpose};

/// Longer rows are quicker as they lie.
const MAX_WIDTH: usize = 112;

pub fn suit(op: RowOp, width: usize) -> bool {
    crate::SPECIALISES && width <= MAX_WIDTH && matches!(op, RowOp::Softmax | RowOp::Norm { .. })
}

/// The floats of working memory that [`transform`] needs.
pub const ROOM: usize = MAX_WIDTH * 16;

pub fn transform<S: Simd>(simd: S, op: RowOp, values: &mut [f32], width: usize, room: &mut [f32]) {
    let columns = &mut room[..width * S::LANES];
    simd.run(
        #[inline(always)]
        || {
            for rows in values.chunks_mut(width * S::LANES) {
                let height = rows.len() / width;
                transpose(
                    simd,
                    [height, width],
                    #[inline(always)]
                    |row, span| simd.read(&rows[row * width..][span]),
                    #[inline(always)]
                    |column, _, vector| simd.write(&mut columns[column * S::LANES..][..S::LANES], vector),
                );
                let scales = match op {
                    RowOp::Norm { kind, epsilon } => centre(simd, kind, epsilon.0, columns),
                    _ => exponentiate(simd, columns),
                };
                transpose(
                    simd,
                    [width, height],
                    #[inline(always)]
                    |column, _| simd.mul(simd.read(&columns[column * S::LANES..][..S::LANES]), scales),
                    #[inline(always)]
                    |row, span, vector| simd.write(&mut rows[row * width..][span], vector),
                );
            }
        },
    );
}

/// Joins the `term` of each column, which may also change it. Four chains hide the latency.
#[inline(always)]
fn fold<S: Simd>(
    simd: S,
    columns: &mut [f32],
    identity: f32,
    term: impl Fn(&mut [f32]) -> S::Vector,
    join: impl Fn(S::Vector, S::Vector) -> S::Vector,
) -> S::Vector {
    let mut partials = [simd.splat(identity); 4];
    let mut quads = columns.chunks_exact_mut(Quad::<S>::LEN);
    for quad in &mut quads {
        for (at, partial) in partials.iter_mut().enumerate() {
            *partial = join(*partial, term(&mut quad[at * S::LANES..][..S::LANES]));
        }
    }
    for column in quads.into_remainder().chunks_exact_mut(S::LANES) {
        partials[0] = join(partials[0], term(column));
    }
    join(join(partials[0], partials[1]), join(partials[2], partials[3]))
}

#[inline(always)]
fn sum<S: Simd>(simd: S, columns: &mut [f32], term: impl Fn(&mut [f32]) -> S::Vector) -> S::Vector {
    fold(
        simd,
        columns,
        0.0,
        term,
        #[inline(always)]
        |a, b| simd.add(a, b),
    )
}

/// Leaves `e^(x - max)`, and gives what to multiply each row by.
#[inline(always)]
pub fn exponentiate<S: Simd>(simd: S, columns: &mut [f32]) -> S::Vector {
    // A NaN that this maximum misses still reaches the sum.
    let peaks = fold(
        simd,
        columns,
        f32::NEG_INFINITY,
        #[inline(always)]
        |column| simd.read(column),
        #[inline(always)]
        |a, b| simd.max(a, b),
    );
    let peaks = Quad { simd, vectors: [peaks; 4] };
    Quad::map(
        simd,
        None,
        columns,
        #[inline(always)]
        |x| math::exp(x - peaks),
    );
    simd.div(
        simd.splat(1.0),
        sum(
            simd,
            columns,
            #[inline(always)]
            |column| simd.read(column),
        ),
    )
}

/// Takes out the mean, and gives what to multiply each row by. The first element is taken out before the mean is
/// found, so a large offset costs no accuracy.
#[inline(always)]
fn centre<S: Simd>(simd: S, kind: NormKind, epsilon: f32, columns: &mut [f32]) -> S::Vector {
    let width = (columns.len() / S::LANES) as f32;
    let mut origins = simd.splat(0.0);
    let mut means = simd.splat(0.0);
    if kind == NormKind::Layer {
        origins = simd.read(columns);
        let sums = sum(
            simd,
            columns,
            #[inline(always)]
            |column| simd.sub(simd.read(column), origins),
        );
        means = simd.div(sums, simd.splat(width));
    }
    let squares = sum(
        simd,
        columns,
        #[inline(always)]
        |column| {
            let centred = simd.sub(simd.sub(simd.read(column), origins), means);
            simd.write(column, centred);
            simd.mul(centred, centred)
        },
    );
    let mut scales = [0.0; 16];
    simd.write(&mut scales, squares);
    for scale in &mut scales[..S::LANES] {
        *scale = (f64::from(*scale) / f64::from(width) + f64::from(epsilon)).sqrt().recip() as f32;
    }
    simd.read(&scales)
}
