//! Fused maps. A thread takes one position, or four or eight along the last axis where that divides; neighbouring threads take
//! neighbouring positions.

use super::Grid;
use super::context::Context;
use super::index::{div_ceil, last, unravel};
use crate::ir::Val;

const THREADS: u32 = 256;

pub(super) fn generate(cx: &Context<'_>) -> Grid {
    let (shape, lanes) = (cx.kernel.shape(), cx.lanes_along(last(cx.kernel.shape())));
    for_each_result(cx, "map", lanes, |first| cx.finish_at(&unravel(first, shape), lanes, &[]))
}

/// Gives each thread `lanes` of the kernel's results; `body` gets the row-major position of the first.
pub(super) fn for_each_result<'b>(
    cx: &Context<'b>,
    name: &'static str,
    lanes: u32,
    body: impl FnOnce(Val<'b>),
) -> Grid {
    let (b, results) = (cx.b, cx.kernel.output.view.count());
    let first = (b.group() * THREADS + b.thread()) * lanes;
    b.when(first.below(&results), || body(first));
    Grid { name, threads: THREADS, groups: div_ceil(&results, THREADS * lanes) }
}
