//! Reductions. A reduction group of up to 256 threads folds each result.
//!
//! Where the folded axes are contiguous, a group's threads read neighbouring vectors along them. Where the kept ones
//! are, neighbouring threads belong to neighbouring results, four to a thread. Few results of many elements each take
//! a two-pass reduction: 128 splits, which a second launch joins.

use tensorweft_compiler::{Access, Expr, Kernel, Term, View, Work};
use tensorweft_graph::{DType, Dim, ReduceOp, Result, Sizes};

use super::context::Context;
use super::index::{count, div_ceil, guess, lanes_for, last, leading, unravel};
use super::reduction_group::{Fold, ReductionGroup, lies_across};
use super::{Grid, SCRATCH};
use crate::ir::Type;

pub(super) const SPLITS: usize = 128;

pub(super) enum Stage<'a> {
    Partial,
    /// Gives the results of this kernel, by itself or after a partial stage.
    Final(&'a Kernel),
}

fn unpack(kernel: &Kernel) -> (ReduceOp, &Expr, &[Dim], &[Dim]) {
    let Work::Reduce { op, source, shape, kept } = &kernel.work else { unreachable!("the kernel is a reduction") };
    (*op, source, &shape[..*kept], &shape[*kept..])
}

pub(super) fn should_split(kernel: &Kernel, sizes: &Sizes) -> Result<bool> {
    let (_, _, kept, folded) = unpack(kernel);
    let (results, len) = (count(kept).size_at(sizes)?, count(folded).size_at(sizes)?);
    Ok(len >= 1 << 15 && results <= 1024 && len / 512 >= results)
}

/// The kernel that writes `[SPLITS, results]` partial results, and the one that joins them.
pub(super) fn split(kernel: &Kernel) -> (Kernel, Kernel) {
    let (op, source, kept, _) = unpack(kernel);
    in_two(kernel, op, source.dtype().accumulator(), &[SPLITS.into(), count(kept)])
}

/// The same for a split-K GEMM, with `[splits, rows, columns]` partial results.
pub(super) fn split_k(kernel: &Kernel, splits: usize) -> (Kernel, Kernel) {
    let shape = [splits.into(), count(leading(kernel.shape())), last(kernel.shape()).clone()];
    let dtype = if matches!(kernel.work, Work::Integer { .. }) { DType::I32 } else { DType::F32 };
    in_two(kernel, ReduceOp::Sum, dtype, &shape)
}

fn in_two(kernel: &Kernel, op: ReduceOp, dtype: DType, partials: &[Dim]) -> (Kernel, Kernel) {
    let scratch = Access { buffer: SCRATCH, view: View::dense(partials) };
    let view = View::dense(&[partials[0].clone(), count(&partials[1..])]).permute(&[1, 0]);
    let shape = view.shape.clone();
    let join =
        Work::Reduce { op, source: Expr::of(dtype, Term::Load(Access { buffer: SCRATCH, view })), shape, kept: 1 };
    let partial = Kernel { epilogue: Expr::of(dtype, Term::Result), output: scratch, ..kernel.clone() };
    (partial, Kernel { work: join, ..kernel.clone() })
}

pub(super) fn generate(cx: &Context<'_>, stage: Stage<'_>) -> Grid {
    let b = cx.b;
    let (op, source, kept, folded) = unpack(cx.kernel);
    let (fold, inner) = (Fold::Exact(op, source.dtype().accumulator()), kept.len() + folded.len() - 1);
    let across = lies_across(source, kept.len() - 1, inner);
    let (axis, result_lanes, load_lanes) = match across {
        true => (kept.len() - 1, lanes_for(last(kept)).min(lanes_for(last(cx.kernel.shape()))), 1),
        false => (inner, 1, lanes_for(last(folded))),
    };
    let (rows, loads) = (div_ceil(&count(kept), result_lanes), div_ceil(&count(folded), load_lanes));
    let (name, splits, expected) = match stage {
        Stage::Partial => ("reduce_part", SPLITS as u32, u64::MAX),
        Stage::Final(_) => ("reduce", 1, guess(&loads)),
    };
    let reduction_group = if across {
        ReductionGroup::across(expected, guess(&rows), 32 / result_lanes)
    } else {
        ReductionGroup::along(expected)
    };

    let split = b.group() % splits;
    let row = reduction_group.number(cx, b.group() / splits);
    let (active, first) = (row.below(&rows), row * result_lanes);
    let mut totals = reduction_group.accumulate(cx, (fold, result_lanes), (&loads, split, splits), active, |load| {
        let at = [unravel(first, kept), unravel(load * load_lanes, folded)].concat();
        let values = cx.evaluate(source, &at, axis, result_lanes * load_lanes, &[]);
        if across { values } else { values.into_iter().reduce(|x, y| fold.join(x, y)).into_iter().collect() }
    });
    b.when(active & reduction_group.member(cx).equals(0), || match stage {
        Stage::Partial => cx.finish(split, first, &totals),
        Stage::Final(whole) => {
            if op == ReduceOp::Mean {
                let len = b.dim(&count(unpack(whole).3)).to(Type::F32);
                totals.iter_mut().for_each(|total| *total = total.quotient(len));
            }
            cx.finish_at(&unravel(first, cx.kernel.shape()), result_lanes, &totals);
        }
    });
    Grid { name, threads: reduction_group.threads(), groups: reduction_group.workgroups(&rows) * splits as usize }
}
