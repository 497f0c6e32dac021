//! Depthwise conv, directly: each filter sees one channel, so there is no K to tile.
//!
//! A thread takes four neighbouring filters at one position where their number divides, else one. Neighbouring
//! threads take neighbouring filters, so both the input and the weights are read as consecutive vectors.

use tensorweft_compiler::Access;
use tensorweft_graph::Window;

use super::Grid;
use super::context::Context;
use super::index::{advance, is_vector, lanes_for, last};
use super::map::for_each_result;
use super::window::Patches;
use crate::ir::Val;

pub(super) fn suits(w: &Access, groups: usize) -> bool {
    groups > 1 && *last(&w.view.shape) == 1
}

pub(super) fn generate(cx: &Context<'_>, x: &Access, w: &Access, window: &Window, groups: usize) -> Grid {
    let (b, patches, filters) = (cx.b, Patches { x, window }, &w.view.shape[0]);
    let (input, weights) = (cx.source(x.buffer), cx.source(w.buffer));
    let (lanes, per_channel) = (lanes_for(filters), filters.div_floor(&groups.into()));
    for_each_result(cx, "depthwise", lanes, |first| {
        let (position, filter) = (first / filters, first % filters);
        let sums: Vec<_> = (0..lanes).map(|_| b.var(b.f32(0.0))).collect();
        patches.for_each_tap(b, |tap| {
            let (inside, start) = patches.locate(position, tap);
            let seen: Vec<Val<'_>> = match per_channel == 1 {
                true => input.load_if(inside, start + filter, lanes),
                false => {
                    (0..lanes).flat_map(|at| input.load_if(inside, start + (filter + at) / &per_channel, 1)).collect()
                }
            };
            let weight = |at: u32| advance(b.dim(&w.view.offset), &[&[filter + at], tap].concat(), &w.view.strides);
            let width = if is_vector(&w.view, 0) { lanes } else { 1 };
            let factors = (0..lanes).step_by(width as usize).flat_map(|at| weights.load(weight(at), width));
            for ((sum, x), factor) in sums.iter().zip(seen).zip(factors) {
                sum.update(|sum| x.mul_add(factor, sum));
            }
        });
        cx.finish(position, filter, &sums.iter().map(|sum| sum.get()).collect::<Vec<_>>());
    })
}
