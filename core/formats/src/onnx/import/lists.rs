//! Ops on lists of tensors, carried out during the import. Their positions must follow from shapes and constants.

use tensorweft_graph::{DType, Dim, ListOp, MAX_TRIP_COUNT, Value};

use super::{Held, Importer, untrainable};
use crate::onnx::context::{axis_of, invalid, known};
use crate::onnx::node::Node;
use crate::onnx::stop::ImportResult;

impl Importer<'_> {
    pub(super) fn list_op(&mut self, op: ListOp, node: &Node) -> ImportResult<Held> {
        Ok(match op {
            ListOp::Collect => {
                let elements = (0..node.inputs.len()).map(|index| self.operand(node, index));
                Held::List(elements.collect::<ImportResult<_>>()?)
            }
            ListOp::Insert => {
                let mut list = self.list(node)?;
                let position = match self.integer(node, 2)? {
                    Some(given) if given != list.len() as i64 => place(given, list.len())?,
                    _ => list.len(),
                };
                list.insert(position, self.operand(node, 1)?);
                Held::List(list)
            }
            ListOp::Erase | ListOp::At => {
                let mut list = self.list(node)?;
                let element = list.remove(place(self.integer(node, 1)?.unwrap_or(-1), list.len())?);
                if op == ListOp::At { Held::Tensor(element) } else { Held::List(list) }
            }
            ListOp::Length => {
                let len = self.list(node)?.len();
                Held::Tensor(self.graph.scalar(DType::I64, len as i64))
            }
            ListOp::Concat { axis, new_axis } => {
                let list = self.list(node)?;
                let Some(&first) = list.first() else { return invalid("the sequence is empty") };
                let axis = axis_of(self.graph.rank(first) + usize::from(new_axis), axis)?;
                Held::Tensor(if new_axis { self.graph.stack(&list, axis)? } else { self.graph.concat(&list, axis)? })
            }
            ListOp::Split { axis, keep_axis } if node.inputs.get(1).is_none_or(Option::is_none) => {
                Held::List(self.split(self.operand(node, 0)?, axis, keep_axis)?)
            }
            ListOp::Split { .. } | ListOp::Wrap | ListOp::IsPresent | ListOp::Unwrap => {
                let help = "export the model with plain tensors there";
                return Err(untrainable("this op has no gradient").with_help(help).into());
            }
        })
    }

    fn split(&mut self, whole: Value, axis: i64, keep_axis: bool) -> ImportResult<Vec<Value>> {
        let axis = self.graph.axis(whole, axis)?;
        let len = known(&self.graph.shape(whole)[axis])? as usize;
        if len > MAX_TRIP_COUNT {
            let help = "cut the sequence into shorter ones";
            return Err(untrainable(format!("it has more than {MAX_TRIP_COUNT} elements")).with_help(help).into());
        }
        let part = |position: usize| match keep_axis {
            true => Ok(self.graph.slice(whole, axis, position.into(), 1, Dim::ONE)?),
            false => Ok(self.graph.entry(whole, axis, position)?),
        };
        (0..len).map(part).collect()
    }

    fn list(&self, node: &Node) -> ImportResult<Vec<Value>> {
        let list = node.inputs.first().and_then(|&slot| self.lists.get(&slot?));
        list.map_or_else(|| invalid("its first input must be a sequence that the model makes"), |list| Ok(list.clone()))
    }

    fn operand(&self, node: &Node, index: usize) -> ImportResult<Value> {
        match node.inputs.get(index) {
            Some(&Some(slot)) => Ok(self.tensor(slot)?),
            _ => invalid(format!("input {index} is missing")),
        }
    }

    fn integer(&mut self, node: &Node, index: usize) -> ImportResult<Option<i64>> {
        self.size(node.inputs.get(index).copied().flatten(), "its position")?.as_ref().map(known).transpose()
    }
}

/// A position that may count from the end.
fn place(given: i64, len: usize) -> ImportResult<usize> {
    axis_of(len, given).or_else(|_| invalid(format!("there is no position {given} among {len}")))
}
