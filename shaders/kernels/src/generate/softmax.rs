//! Softmax. A reduction group takes a row (see `row.rs`) in three passes: the max, the sum of powers below it, the
//! results.
//!
//! A NaN or an infinite max makes the sum NaN and so the whole row, as in the definition.

use tensorweft_compiler::Expr;
use tensorweft_graph::Dim;

use super::Grid;
use super::context::Context;
use super::reduction_group::Fold;
use super::row::Row;
use crate::library::math::exp;

pub(super) fn generate(cx: &Context<'_>, source: &Expr, shape: &[Dim]) -> Grid {
    let row = Row::new(cx, source, shape);
    // Or a driver that sees the max to be the one element takes their difference for 0, even at infinity.
    let row_max = row.fold(Fold::Max, |x| x).opaque();
    let scale = cx.b.f32(1.0) / row.fold(Fold::SUM, |x| exp(x - row_max));
    row.finish(|x| exp(x - row_max) * scale);
    row.grid("softmax")
}
