//! Layer and RMS norms. A reduction group takes a row (see `row.rs`) in three passes: the mean, the squares about it,
//! the results.
//!
//! The mean is taken of the distances from the row's first value, so a large common offset costs no precision and a
//! constant row comes out as exact zeros.

use tensorweft_compiler::Expr;
use tensorweft_graph::{Dim, NormKind};

use super::Grid;
use super::context::Context;
use super::index::last;
use super::reduction_group::Fold;
use super::row::Row;
use crate::ir::{Type, Val};

pub(super) fn generate(cx: &Context<'_>, source: &Expr, shape: &[Dim], kind: NormKind, epsilon: f32) -> Grid {
    let row = Row::new(cx, source, shape);
    normalise(cx, &row, shape, kind, epsilon);
    row.grid("norm")
}

pub(super) fn normalise<'b>(cx: &Context<'b>, row: &Row<'_, 'b>, shape: &[Dim], kind: NormKind, epsilon: f32) {
    let len = cx.b.dim(last(shape)).to(Type::F32);
    let centre = (kind == NormKind::Layer).then(|| {
        let first = row.first();
        (first, row.fold(Fold::SUM, |x| (x - first).opaque()) / len)
    });
    let centred = |x: Val<'b>| centre.map_or(x, |(first, mean)| (x - first).opaque() - mean);
    let variance = row.fold(Fold::SUM, |x| centred(x) * centred(x)) / len;
    let scale = cx.b.f32(1.0) / (variance + epsilon).sqrt();
    row.finish(|x| centred(x) * scale);
}
