//! Inclusive scans. A reduction group walks a row in blocks, with one or four neighbouring values to a thread.
//!
//! Each thread scans its own values; the threads' totals are scanned in workgroup memory by doubling steps; and the
//! block's total is carried into the next.

use tensorweft_compiler::Expr;
use tensorweft_graph::{Dim, ReduceOp};

use super::Grid;
use super::context::Context;
use super::index::{count, div_ceil, lanes_for, last, leading, unravel};
use super::reduction_group::Fold;
use super::row::reduction_group_for;
use crate::ir::Space;

pub(super) fn generate(cx: &Context<'_>, source: &Expr, shape: &[Dim], op: ReduceOp) -> Grid {
    let (b, len, rows) = (cx.b, last(shape), count(leading(shape)));
    let (fold, lanes) = (Fold::Exact(op, source.dtype().accumulator()), lanes_for(len));
    let reduction_group = reduction_group_for(source, shape, lanes);
    let identity = fold.identity(cx);
    let row = reduction_group.number(cx, b.group());
    let member = reduction_group.member(cx);
    let spacing = reduction_group.spacing();
    let shared = b.memory(Space::Workgroup(reduction_group.threads()), identity.ty());
    // What the thread that is `back` places earlier in the group holds.
    let earlier = |back| member.at_least(back).select(shared.get(b.thread() - member.min(back) * spacing), identity);

    let carry = b.var(identity);
    b.repeat(&div_ceil(len, reduction_group.size * lanes), |block| {
        let column = (block * reduction_group.size + member) * lanes;
        let inside = row.below(&rows) & column.below(len);
        let at = [unravel(inside.select(row, 0), leading(shape)), vec![inside.select(column, 0)]].concat();
        // Values past the end come after every value that is stored, so they need no masking.
        let mut prefixes = cx.evaluate(source, &at, at.len() - 1, lanes, &[]);
        (1..prefixes.len()).for_each(|lane| prefixes[lane] = fold.join(prefixes[lane - 1], prefixes[lane]));

        shared.set(b.thread(), prefixes[prefixes.len() - 1]);
        b.barrier();
        for level in 0..reduction_group.size.ilog2() {
            let joined = fold.join(earlier(b.u32(1 << level)), shared.get(b.thread()));
            b.barrier();
            shared.set(b.thread(), joined);
            b.barrier();
        }
        let before = fold.join(carry.get(), earlier(b.u32(1)));
        carry.update(|carry| {
            fold.join(carry, shared.get(b.thread() + (b.u32(reduction_group.size - 1) - member) * spacing))
        });
        b.barrier();
        b.when(inside, || cx.finish(row, column, &prefixes.iter().map(|&x| fold.join(before, x)).collect::<Vec<_>>()));
    });
    Grid { name: "scan", threads: reduction_group.threads(), groups: reduction_group.workgroups(&rows) }
}
