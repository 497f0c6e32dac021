//! The gradient of a tensor that is read an entry at a time, as an unrolled loop reads its sequence. Padding each
//! entry's gradient to the whole would take time and memory that grow with the square of the length.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use crate::infer::replaced;
use crate::{Dim, Graph, Node, Op, Result, Value};

/// For each tensor, by axis and then by position, the gradients of its entries.
#[derive(Default)]
pub(super) struct Entries(HashMap<Value, BTreeMap<usize, BTreeMap<usize, Value>>>);

impl Entries {
    /// Keeps the `gradient` of `node` for its first operand, if the node is one entry of that.
    pub fn keep(&mut self, graph: &Graph, node: &Node, gradient: Value) -> bool {
        let Some((axis, position)) = entry_read_by(graph, node) else { return false };
        let entries = self.0.entry(node.inputs[0]).or_default().entry(axis).or_default();
        let Entry::Vacant(place) = entries.entry(position) else { return false };
        place.insert(gradient);
        true
    }

    /// The gradients of `whole` that its entries make, one for each axis.
    pub fn join(&mut self, graph: &mut Graph, whole: Value) -> Result<Vec<Value>> {
        let mut gradients = Vec::new();
        for (axis, entries) in self.0.remove(&whole).unwrap_or_default() {
            let ty = graph.ty(whole).clone();
            let zeros = |graph: &mut Graph, len: Dim| {
                (len != 0).then(|| graph.full(ty.dtype, 0, &replaced(&ty.shape, axis, len))).transpose()
            };
            let mut parts = Vec::new();
            let mut end = 0;
            for (position, gradient) in entries {
                parts.extend(zeros(graph, (position - end).into())?);
                parts.push(gradient);
                end = position + 1;
            }
            parts.extend(zeros(graph, &ty.shape[axis] - end)?);
            gradients.push(graph.concat(&parts, axis)?);
        }
        Ok(gradients)
    }
}

/// The axis and the position.
fn entry_read_by(graph: &Graph, node: &Node) -> Option<(usize, usize)> {
    let (axis, position) = match &node.op {
        Op::Slice { axis, start, .. } => (*axis, start.as_usize()?),
        Op::Gather { axis } => {
            let mut indices = graph.as_constant(graph.under(node.inputs[1]))?.scalars().map(|index| index.as_int());
            let first = indices.next()?;
            (*axis, indices.all(|index| index == first).then_some(first)?.try_into().ok()?)
        }
        _ => return None,
    };
    let is_inside = position < graph.shape(node.inputs[0])[axis].as_usize()?;
    (is_inside && node.ty.shape[axis] == 1).then_some((axis, position))
}
