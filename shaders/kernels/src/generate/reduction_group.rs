//! Reduction groups: the threads of a workgroup that fold one row between them.

use tensorweft_compiler::Expr;
use tensorweft_graph::{DType, Dim, MapOp, ReduceOp};

use super::context::Context;
use super::index::div_ceil;
use crate::ir::{Op, Type, Val};
use crate::library::dtypes::{literal, register};
use crate::library::map::apply;

/// How values are joined.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fold {
    Exact(ReduceOp, DType),
    /// The greatest float, with no promise about NaN.
    Max,
}

impl Fold {
    pub(super) const SUM: Self = Self::Exact(ReduceOp::Sum, DType::F32);

    pub(super) fn identity<'b>(self, cx: &Context<'b>) -> Val<'b> {
        match self {
            Self::Exact(op, dtype) => literal(cx.b, dtype, op.identity(dtype)),
            Self::Max => cx.b.f32(f32::NEG_INFINITY),
        }
    }

    pub(super) fn join<'b>(self, x: Val<'b>, y: Val<'b>) -> Val<'b> {
        match self {
            Self::Exact(op, dtype) => apply(op.combiner(), dtype, &[x, y]),
            Self::Max => x.max(y),
        }
    }

    fn subgroup_op(self) -> Option<Op> {
        match self {
            Self::Exact(op, dtype)
                if op.combiner() == MapOp::Add && register(dtype).bits() == 32 && dtype.size() == 4 =>
            {
                Some(Op::SubgroupSum)
            }
            Self::Exact(..) => None,
            Self::Max => Some(Op::SubgroupMax),
        }
    }
}

/// A workgroup holds `per_workgroup` groups of `size` threads each. Both are powers of two.
#[derive(Clone, Copy)]
pub(super) struct ReductionGroup {
    pub(super) size: u32,
    pub(super) per_workgroup: u32,
    /// Neighbouring threads belong to neighbouring groups, rather than to the same one.
    pub(super) across: bool,
}

fn power_of_two(wanted: u64, most: u32) -> u32 {
    wanted.clamp(1, most.into()).next_power_of_two() as u32
}

impl ReductionGroup {
    /// For rows that are contiguous, of about `loads` loads each.
    pub(super) fn along(loads: u64) -> Self {
        let size = power_of_two(loads.div_ceil(2), 256);
        Self { size, per_workgroup: (64 / size).max(1), across: false }
    }

    /// For about `rows` rows that lie side by side in memory, at least `abreast` of which are read together.
    pub(super) fn across(loads: u64, rows: u64, abreast: u32) -> Self {
        let size = power_of_two(loads.div_ceil(4), 256 / power_of_two(rows, abreast));
        Self { size, per_workgroup: power_of_two(rows, 256 / size), across: true }
    }

    pub(super) fn threads(self) -> u32 {
        self.size * self.per_workgroup
    }

    pub(super) fn workgroups(self, rows: &Dim) -> Dim {
        div_ceil(rows, self.per_workgroup)
    }

    /// The thread's place in its group.
    pub(super) fn member<'b>(self, cx: &Context<'b>) -> Val<'b> {
        cx.b.thread() / self.spacing() % self.size
    }

    /// The group's number, counting from the first of workgroup 0. The last few may have no row.
    pub(super) fn number<'b>(self, cx: &Context<'b>, workgroup: Val<'b>) -> Val<'b> {
        workgroup * self.per_workgroup
            + if self.across { cx.b.thread() } else { cx.b.thread() / self.size } % self.per_workgroup
    }

    /// How far apart a group's threads are.
    pub(super) fn spacing(self) -> u32 {
        if self.across { self.per_workgroup } else { 1 }
    }

    /// Joins each of `values` over the group, and gives every member the results. It holds barriers, and may not be
    /// called in a loop.
    pub(super) fn fold<'b>(self, cx: &Context<'b>, fold: Fold, values: &[Val<'b>]) -> Vec<Val<'b>> {
        if self.size == 1 {
            return values.to_vec();
        }
        if let Some(warp) = cx.can.warp {
            return self.fold_by_warps(cx, fold, values, warp);
        }
        if cx.can.subgroups && self.per_workgroup > 1 && self.spacing() <= 8 && values[0].ty().bits() == 32 {
            return self.fold_by_shuffles(cx, fold, values);
        }
        let (b, lanes, thread) = (cx.b, values.len() as u32, cx.b.thread());
        let shared = cx.shared(self.threads() * lanes, values[0].ty());
        shared.store(thread, values);
        b.barrier();

        // WebGPU does not say which threads make up a subgroup, so each subgroup folds the whole array by itself.
        if let (Some(op), true, 1, [value]) = (fold.subgroup_op(), cx.can.subgroups, self.per_workgroup, values) {
            let [width, rank] = [Op::SubgroupSize, Op::SubgroupRank].map(|op| b.emit(op, Type::U32, &[]));
            let total = b.var(fold.identity(cx));
            b.repeat((width + (self.size - 1)) / width, |step| {
                let at = step * width + rank;
                b.when(at.below(self.size), || total.update(|total| fold.join(total, shared.get(at))));
            });
            return vec![b.emit(op, value.ty(), &[total.get()])];
        }

        let member = self.member(cx);
        b.repeat(self.size.ilog2(), |level| {
            let half = b.u32(self.size / 2) >> level;
            b.when(member.below(half), || {
                let pairs =
                    shared.load(thread, lanes).into_iter().zip(shared.load(thread + half * self.spacing(), lanes));
                shared.store(thread, &pairs.map(|(x, y)| fold.join(x, y)).collect::<Vec<_>>());
            });
            b.barrier();
        });
        shared.load(thread - member * self.spacing(), lanes)
    }

    /// Members that would share a subgroup of 32 exchange their values directly, and one barrier joins the rest. WebGPU
    /// does not say which threads make up a subgroup, so each also checks whom it hears from. Where that is not its
    /// neighbours, it leaves its own value instead.
    fn fold_by_shuffles<'b>(self, cx: &Context<'b>, fold: Fold, values: &[Val<'b>]) -> Vec<Val<'b>> {
        let (b, lanes, thread) = (cx.b, values.len() as u32, cx.b.thread());
        let together = (32 / self.spacing()).min(self.size);
        let mut joined = values.to_vec();
        let mut is_whole = b.emit(Op::SubgroupSize, Type::U32, &[]).at_least(self.spacing() * together);
        for flipped in (0..together.ilog2()).map(|level| self.spacing() << level) {
            joined.iter_mut().for_each(|x| *x = fold.join(*x, x.shuffle_xor(flipped)));
            is_whole = is_whole & is_whole.select(thread, u32::MAX).shuffle_xor(flipped).equals(thread ^ flipped);
        }
        let shared = cx.shared(self.threads() * lanes, values[0].ty());
        let wholes = cx.shared(self.threads(), Type::U32);
        let left: Vec<Val<'b>> =
            joined.iter().zip(values).map(|(&joined, &value)| is_whole.select(joined, value)).collect();
        shared.store(thread, &left);
        wholes.set(thread, is_whole.to(Type::U32));
        b.barrier();

        let totals: Vec<_> = values.iter().map(|_| b.var(fold.identity(cx))).collect();
        let add = |at: Val<'b>| {
            totals.iter().zip(shared.load(at, lanes)).for_each(|(total, x)| total.update(|total| fold.join(total, x)));
        };
        let first = thread - self.member(cx) * self.spacing();
        b.repeat(self.size / together, |part| {
            let leader = first + part * (together * self.spacing());
            add(leader);
            b.when(wholes.get(leader).equals(0), || {
                b.repeat(together - 1, |other| add(leader + (other + 1) * self.spacing()))
            });
        });
        totals.iter().map(|total| total.get()).collect()
    }

    /// Members that share a warp exchange their values directly. Only a group that spans warps needs memory.
    fn fold_by_warps<'b>(self, cx: &Context<'b>, fold: Fold, values: &[Val<'b>], warp: u32) -> Vec<Val<'b>> {
        let (b, lanes, together) = (cx.b, values.len() as u32, (warp / self.spacing()).clamp(1, self.size));
        let levels = 0..together.ilog2();
        let exchange =
            |&x: &Val<'b>| levels.clone().fold(x, |x, level| fold.join(x, x.shuffle_xor(self.spacing() << level)));
        let values: Vec<Val<'b>> = values.iter().map(exchange).collect();
        if together == self.size {
            return values;
        }
        let shared = cx.shared(self.threads() * lanes, values[0].ty());
        shared.store(b.thread(), &values);
        b.barrier();
        let first = b.thread() - self.member(cx) * self.spacing();
        let partials =
            (0..self.size).step_by(together as usize).map(|at| shared.load(first + at * self.spacing(), lanes));
        partials.reduce(|x, y| x.into_iter().zip(y).map(|(x, y)| fold.join(x, y)).collect()).unwrap_or_default()
    }

    /// The fold of `load(0)` to `load(count - 1)`, each of `lanes` values. Only `active` groups load. The work may be
    /// cut into `splits`, of which this is number `split`.
    pub(super) fn accumulate<'b>(
        self,
        cx: &Context<'b>,
        (fold, lanes): (Fold, u32),
        (count, split, splits): (&Dim, Val<'b>, u32),
        active: Val<'b>,
        load: impl FnOnce(Val<'b>) -> Vec<Val<'b>>,
    ) -> Vec<Val<'b>> {
        let totals: Vec<_> = (0..lanes).map(|_| cx.b.var(fold.identity(cx))).collect();
        cx.b.repeat(&div_ceil(count, self.size * splits), |step| {
            let at = step * (self.size * splits) + (split * self.size + self.member(cx));
            cx.b.when(active & at.below(count), || {
                totals.iter().zip(load(at)).for_each(|(total, x)| total.update(|total| fold.join(total, x)));
            });
        });
        self.fold(cx, fold, &totals.iter().map(|total| total.get()).collect::<Vec<_>>())
    }
}

/// Whether `source` is mostly contiguous along axis `beside` rather than along `along`.
pub(super) fn lies_across(source: &Expr, beside: usize, along: usize) -> bool {
    let contiguous = |axis: usize| source.accesses().filter(|access| access.view.strides[axis] == 1).count();
    contiguous(beside) > contiguous(along)
}
