//! A row that a reduction group passes over several times, as softmax and the norms do.
//!
//! A group's threads read neighbouring vectors of the row; where it is the rows that lie side by side, neighbouring
//! threads take neighbouring rows. A row of known and modest length is read once and kept in registers.

use tensorweft_compiler::Expr;
use tensorweft_graph::Dim;

use super::Grid;
use super::context::Context;
use super::index::{count, div_ceil, guess, last, leading, unravel};
use super::reduction_group::{Fold, ReductionGroup, lies_across};
use crate::ir::{Mem, Space, Type, Val};

/// The most values of a row that one thread keeps.
const KEPT_VALUES: u32 = 32;

pub(super) struct Row<'a, 'b> {
    cx: &'a Context<'b>,
    source: &'a Expr,
    shape: &'a [Dim],
    reduction_group: ReductionGroup,
    lanes: u32,
    /// The row's number. A group that has none repeats the last, and stores nothing.
    number: Val<'b>,
    active: Val<'b>,
    kept: Option<Mem<'b>>,
}

/// The reduction group for rows of `shape` that are read `lanes` at a time.
pub(super) fn reduction_group_for(source: &Expr, shape: &[Dim], lanes: u32) -> ReductionGroup {
    let loads = guess(last(shape)).div_ceil(lanes.into());
    match lies_across(source, shape.len() - 2, shape.len() - 1) {
        true => ReductionGroup::across(loads, guess(&count(leading(shape))), 32),
        false => ReductionGroup::along(loads),
    }
}

impl<'a, 'b> Row<'a, 'b> {
    pub(super) fn new(cx: &'a Context<'b>, source: &'a Expr, shape: &'a [Dim]) -> Self {
        Self::in_reduction_group(
            cx,
            source,
            shape,
            reduction_group_for(source, shape, cx.lanes_along(last(shape))),
            cx.b.group(),
        )
    }

    /// The row that this thread's group has in `workgroup`.
    pub(super) fn in_reduction_group(
        cx: &'a Context<'b>,
        source: &'a Expr,
        shape: &'a [Dim],
        reduction_group: ReductionGroup,
        workgroup: Val<'b>,
    ) -> Self {
        let (b, lanes, rows) = (cx.b, cx.lanes_along(last(shape)), count(leading(shape)));
        let number = reduction_group.number(cx, workgroup);
        let (number, active) = (number.min(&(&rows - 1)), number.below(&rows));
        let mut row = Self { cx, source, shape, reduction_group, lanes, number, active, kept: None };
        if let Some(values) = b.dim(&(row.steps() * lanes as usize)).constant().filter(|&n| n <= KEPT_VALUES.into()) {
            let kept = b.memory(Space::Private(values as u32), Type::F32);
            row.for_each(|step, _, values| kept.store(step, values));
            row.kept = Some(kept);
        }
        row
    }

    pub(super) fn grid(&self, name: &'static str) -> Grid {
        Grid {
            name,
            threads: self.reduction_group.threads(),
            groups: self.reduction_group.workgroups(&count(leading(self.shape))),
        }
    }

    fn steps(&self) -> Dim {
        div_ceil(last(self.shape), self.reduction_group.size * self.lanes)
    }

    fn read(&self, column: Val<'b>) -> Vec<Val<'b>> {
        let at = [unravel(self.number, leading(self.shape)), vec![column]].concat();
        self.cx.evaluate(self.source, &at, at.len() - 1, self.lanes, &[])
    }

    pub(super) fn first(&self) -> Val<'b> {
        self.read(self.cx.b.u32(0))[0]
    }

    /// Visits the thread's share of the row: the step, its first column, and its values.
    fn for_each(&self, visit: impl FnOnce(Val<'b>, Val<'b>, &[Val<'b>])) {
        self.cx.b.repeat(&self.steps(), |step| {
            let column = (step * self.reduction_group.size + self.reduction_group.member(self.cx)) * self.lanes;
            self.cx.b.when(column.below(last(self.shape)), || {
                visit(step, column, &self.kept.map_or_else(|| self.read(column), |kept| kept.load(step, self.lanes)));
            });
        });
    }

    /// The fold of `term` over the whole row.
    pub(super) fn fold(&self, fold: Fold, term: impl Fn(Val<'b>) -> Val<'b>) -> Val<'b> {
        let total = self.cx.b.var(fold.identity(self.cx));
        self.for_each(|_, _, values| total.set(values.iter().fold(total.get(), |total, &x| fold.join(total, term(x)))));
        self.reduction_group.fold(self.cx, fold, &[total.get()])[0]
    }

    /// Hands `result` of each value to the epilogue.
    pub(super) fn finish(&self, result: impl Fn(Val<'b>) -> Val<'b>) {
        self.cx.b.when(self.active, || {
            self.for_each(|_, column, values| {
                self.cx.finish(self.number, column, &values.iter().map(|&x| result(x)).collect::<Vec<_>>());
            });
        });
    }
}
