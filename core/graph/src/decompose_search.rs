//! Scatter and argmax as comparisons and reductions. For scatter that is quadratic, but needs no atomics and has no
//! order to depend on.

use crate::MapOp::{Add, Equal, IsNan, Less, Or, Select};
use crate::{DType, Graph, Op, ReduceOp, Result, Value};

impl Graph {
    /// The first position along the last axis that holds its greatest element, or NaN.
    pub(crate) fn arg_max_by_search(&mut self, x: Value) -> Result<Value> {
        let last = self.rank(x) - 1;
        let best = self.reduce(ReduceOp::Max, x, &[last])?;
        let mut hit = self.map(Equal, &[x, best])?;
        if self.dtype(x).is_float() {
            let nan = self.map(IsNan, &[x])?;
            hit = self.map(Or, &[hit, nan])?;
        }
        let positions = self.iota_along(x, last)?;
        let miss = self.scalar(DType::I64, i64::MAX);
        let candidates = self.map(Select, &[hit, positions, miss])?;
        self.reduce(ReduceOp::Min, candidates, &[last])
    }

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
        let update_order = self.iota_along(indices, 2)?;
        let miss = self.scalar(DType::I64, -1);
        let last = fold(self, ReduceOp::Max, update_order, miss)?;
        let (kept, put) = (self.map_scalar(Less, last, 0)?, self.push(Op::Gather { axis: 1 }, &[updates, last])?);
        self.map(Select, &[kept, data, put])
    }
}
