//! Scatter, in the order of the updates and without atomics. A thread owns every so many places of one line, looks
//! through all the line's indices, and applies the updates that are its own. Neighbouring threads take neighbouring
//! lines, so those of an embedding's gradient read one index together and then move whole rows.

use tensorweft_compiler::Access;
use tensorweft_graph::{DType, Dim, ReduceOp};

use super::Grid;
use super::context::Context;
use super::expr::position;
use super::index::{advance, div_ceil, guess};
use crate::library::map::apply;

const THREADS: u32 = 256;
/// Enough threads to occupy a GPU.
const FULL: u64 = 1 << 16;

pub(super) fn generate(cx: &Context<'_>, [indices, updates]: [&Access; 2], len: &Dim, join: Option<ReduceOp>) -> Grid {
    let [outer, count, inner] = &indices.view.shape[..] else { unreachable!("a scatter has three axes") };
    let (b, dtype) = (cx.b, cx.dtype(updates.buffer));
    let owners =
        (FULL / guess(outer).saturating_mul(guess(inner)).max(1)).min(guess(len)).min(guess(count)).clamp(1, 1024)
            as u32;
    let (thread, threads) = (b.group() * THREADS + b.thread(), outer * inner * owners as usize);
    b.when(thread.below(&threads), || {
        let (first, owner, column) = (thread / inner / owners, thread / inner % owners, thread % inner);
        b.repeat(count, |number| {
            let load = |from: &Access| {
                cx.source(from.buffer)
                    .load(advance(b.dim(&from.view.offset), &[first, number, column], &from.view.strides), 1)[0]
            };
            let (valid, place) = position(load(indices), DType::I64, b.dim(len));
            b.when(valid & (place % owners).equals(owner), || {
                let update = load(updates);
                cx.change((first * len + place) * inner + column, |old| {
                    join.map_or(update, |op| apply(op.combiner(), dtype, &[old, update]))
                });
            });
        });
    });
    Grid { name: "scatter", threads: THREADS, groups: div_ceil(&threads, THREADS) }
}
