//! Reductions. A team of up to 256 threads folds each result.
//!
//! Where the folded axes are contiguous, a team's threads read neighbouring vectors along them. Where the kept ones
//! are, neighbouring threads belong to neighbouring results, four to a thread. Few results of many elements each are
//! cut into 128 parts, which a second launch joins.

use tensorweft_compiler::{Access, Expr, Kernel, Term, View, Work};
use tensorweft_graph::{DType, Dim, ReduceOp, Result, Sizes};

use super::context::Context;
use super::index::{count, div_ceil, guess, lanes_for, last, leading, unravel};
use super::team::{Fold, Team, lies_across};
use super::{Grid, SCRATCH};
use crate::ir::Type;

pub(super) const PARTS: usize = 128;

pub(super) enum Stage<'a> {
    Partial,
    /// Gives the results of this kernel, by itself or after a partial stage.
    Final(&'a Kernel),
}

fn parts(kernel: &Kernel) -> (ReduceOp, &Expr, &[Dim], &[Dim]) {
    let Work::Reduce { op, source, shape, kept } = &kernel.work else { unreachable!("the kernel is a reduction") };
    (*op, source, &shape[..*kept], &shape[*kept..])
}

pub(super) fn should_split(kernel: &Kernel, sizes: &Sizes) -> Result<bool> {
    let (_, _, kept, folded) = parts(kernel);
    let (results, len) = (count(kept).size_at(sizes)?, count(folded).size_at(sizes)?);
    Ok(len >= 1 << 15 && results <= 1024 && len / 512 >= results)
}

/// The kernel that writes `[PARTS, results]` partial results, and the one that joins them.
pub(super) fn split(kernel: &Kernel) -> (Kernel, Kernel) {
    let (op, source, kept, _) = parts(kernel);
    in_two(kernel, op, source.dtype().accumulator(), &[PARTS.into(), count(kept)])
}

/// The same for a product whose depth is cut, with `[parts, rows, columns]` partial results.
pub(super) fn split_product(kernel: &Kernel, parts: usize) -> (Kernel, Kernel) {
    let shape = [parts.into(), count(leading(kernel.shape())), last(kernel.shape()).clone()];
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
    let (b, (op, source, kept, folded)) = (cx.b, parts(cx.kernel));
    let (fold, inner) = (Fold::Exact(op, source.dtype().accumulator()), kept.len() + folded.len() - 1);
    let across = lies_across(source, kept.len() - 1, inner);
    let (axis, result_lanes, load_lanes) = match across {
        true => (kept.len() - 1, lanes_for(last(kept)).min(lanes_for(last(cx.kernel.shape()))), 1),
        false => (inner, 1, lanes_for(last(folded))),
    };
    let (rows, loads) = (div_ceil(&count(kept), result_lanes), div_ceil(&count(folded), load_lanes));
    let (name, parts, expected) = match stage {
        Stage::Partial => ("reduce_part", PARTS as u32, u64::MAX),
        Stage::Final(_) => ("reduce", 1, guess(&loads)),
    };
    let team = if across { Team::across(expected, guess(&rows), 32 / result_lanes) } else { Team::along(expected) };

    let (part, row) = (b.group() % parts, team.number(cx, b.group() / parts));
    let (active, first) = (row.below(&rows), row * result_lanes);
    let mut totals = team.accumulate(cx, (fold, result_lanes), (&loads, part, parts), active, |load| {
        let at = [unravel(first, kept), unravel(load * load_lanes, folded)].concat();
        let values = cx.evaluate(source, &at, axis, result_lanes * load_lanes, &[]);
        if across { values } else { values.into_iter().reduce(|x, y| fold.join(x, y)).into_iter().collect() }
    });
    b.when(active & team.member(cx).equals(0), || match stage {
        Stage::Partial => cx.finish(part, first, &totals),
        Stage::Final(whole) => {
            if op == ReduceOp::Mean {
                let len = b.dim(&count(self::parts(whole).3)).to(Type::F32);
                totals.iter_mut().for_each(|total| *total = total.quotient(len));
            }
            cx.finish_at(&unravel(first, cx.kernel.shape()), result_lanes, &totals);
        }
    });
    Grid { name, threads: team.threads(), groups: team.groups(&rows) * parts as usize }
}
