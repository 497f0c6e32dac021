//! Softmax. A team takes a row (see `row.rs`) in three passes: the peak, the sum of powers below it, the results.
//!
//! A NaN or an infinite peak makes the sum NaN and so the whole row, as in the definition.

use tensorweft_compiler::Expr;
use tensorweft_graph::Dim;

use super::Grid;
use super::context::Context;
use super::row::Row;
use super::team::Fold;
use crate::library::math::exp;

pub(super) fn generate(cx: &Context<'_>, source: &Expr, shape: &[Dim]) -> Grid {
    let row = Row::new(cx, source, shape);
    // Or a driver that sees the peak to be the one element takes their difference for 0, even at infinity.
    let peak = row.fold(Fold::Peak, |x| x).opaque();
    let scale = cx.b.f32(1.0) / row.fold(Fold::SUM, |x| exp(x - peak));
    row.finish(|x| exp(x - peak) * scale);
    row.grid("softmax")
}
