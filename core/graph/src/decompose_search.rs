//! Scatter and rank as comparisons of every pair. That is quadratic, but needs no atomics and has no order to depend on.

use crate::MapOp::{Add, And, Equal, IsNan, Less, LessEqual, Not, Or, Select};
use crate::{DType, Dim, Graph, Op, ReduceOp, Result, Value};

impl Graph {
    /// Each place of the result looks through all the updates of its line.
    pub(crate) fn scatter_by_search(
        &mut self,
        [data, indices, updates]: [Value; 3],
        join: Option<ReduceOp>,
    ) -> Result<Value> {
        let len = self.push(Op::Size(self.shape(data)[1].clone()), &[])?;
        let (negative, wrapped) = (self.map_scalar(Less, indices, 0)?, self.map(Add, &[indices, len])?);
        let indices = self.map(Select, &[negative, wrapped, indices])?;
        let (indices, places) = (self.unsqueeze(indices, 1)?, self.iota_along(data, 1)?);
        let places = self.unsqueeze(places, 2)?;
        let hits = self.map(Equal, &[indices, places])?;
        let fold = |graph: &mut Self, op: ReduceOp, terms: Value, miss: Value| {
            let terms = graph.map(Select, &[hits, terms, miss])?;
            graph.reduce(op, terms, &[2]).and_then(|folded| graph.squeeze(folded, &[2]))
        };
        if let Some(op) = join {
            let (terms, miss) =
                (self.unsqueeze(updates, 1)?, self.scalar(self.dtype(data), op.identity(self.dtype(data))));
            let folded = fold(self, op, terms, miss)?;
            return self.map(op.combiner(), &[data, folded]);
        }
        let (turns, miss) = (self.iota_along(indices, 2)?, self.scalar(DType::I64, -1));
        let last = fold(self, ReduceOp::Max, turns, miss)?;
        let (kept, put) = (self.map_scalar(Less, last, 0)?, self.push(Op::Gather { axis: 1 }, &[updates, last])?);
        self.map(Select, &[kept, data, put])
    }

    /// An element's rank is the number that come before it.
    pub(crate) fn rank_by_counting(&mut self, x: Value, count: &Dim, descending: bool) -> Result<Value> {
        let axis = self.rank(x) - 1;
        let (own, other) = (self.unsqueeze(x, axis + 1)?, self.unsqueeze(x, axis)?);
        let (low, high) = if descending { (own, other) } else { (other, own) };
        let (mut less, mut at_most) = (self.map(Less, &[low, high])?, self.map(LessEqual, &[low, high])?);
        if self.dtype(x).is_float() {
            let (low_nan, high_nan) = (self.map(IsNan, &[low])?, self.map(IsNan, &[high])?);
            let low_number = self.map(Not, &[low_nan])?;
            let only_high = self.map(And, &[low_number, high_nan])?;
            (less, at_most) = (self.map(Or, &[less, only_high])?, self.map(Or, &[at_most, high_nan])?);
        }
        let (own_place, other_place) = (self.iota_along(own, axis)?, self.iota_along(other, axis + 1)?);
        let earlier = self.map(Less, &[other_place, own_place])?;
        let before = self.map(Select, &[earlier, at_most, less])?;
        let before = self.cast(before, DType::I32)?;
        let ranks = self.reduce(ReduceOp::Sum, before, &[axis + 1])?;

        let (ranks, wanted) = (self.cast(ranks, DType::I64)?, self.push(Op::Iota(count.clone()), &[])?);
        let (hits, miss) = (self.map(Equal, &[ranks, wanted])?, self.scalar(DType::I64, 0));
        let places = self.map(Select, &[hits, own_place, miss])?;
        let places = self.reduce(ReduceOp::Max, places, &[axis])?;
        self.squeeze(places, &[axis])
    }
}
