//! Nodes with several results. Such a node's value is a vector in which its results lie one after another, and each
//! result is a view of that. So passes, memory plans and kernels see one value and one buffer, and nothing is copied.

use crate::{Composite, Dim, Graph, Op, Result, Value};

impl Graph {
    /// Adds a composite op, and gives each of its results.
    pub fn push_with_results(&mut self, composite: Composite, operands: &[Value]) -> Result<Vec<Value>> {
        let packed = self.push(Op::Composite(composite.clone()), operands)?;
        let first = self.shape(operands[0]);
        let shapes = match composite {
            Composite::Recurrent(recurrence) => recurrence.result_shapes(first),
            Composite::RecurrentGradient(recurrence) => recurrence.gradient_shapes(first),
            Composite::AttentionGradient { .. } => operands[..3].iter().map(|&x| self.shape(x).to_vec()).collect(),
            _ => return Ok(vec![packed]),
        };
        self.unpack_results(packed, &shapes)
    }

    pub(crate) fn unpack_results(&mut self, packed: Value, shapes: &[Vec<Dim>]) -> Result<Vec<Value>> {
        let mut start = Dim::ZERO;
        let mut results = Vec::new();
        for shape in shapes {
            let len: Dim = shape.iter().product();
            let part = self.slice(packed, 0, start.clone(), 1, len.clone())?;
            results.push(self.reshape(part, shape)?);
            start = start + len;
        }
        Ok(results)
    }

    /// The value of a node that has these results, for its decomposition.
    pub(crate) fn pack_results(&mut self, results: &[Value]) -> Result<Value> {
        let mut vectors = Vec::new();
        for &result in results {
            vectors.push(self.reshape(result, &[self.ty(result).count()])?);
        }
        self.concat(&vectors, 0)
    }
}

/// The shape of the value that holds results of these shapes.
pub(crate) fn packed_shape(shapes: &[Vec<Dim>]) -> Vec<Dim> {
    vec![shapes.iter().map(|shape| shape.iter().product::<Dim>()).sum()]
}
