//! Checks inputs that are used as indices, such as token ids. A kernel cannot report an error, and gives zero for an
//! index out of range; where the index comes straight from the user, that would hide a mistake.

use tensorweft_graph::{Array, DType, Dim, Error, Graph, MapOp, Op, Result, Sizes};

/// Every element of an input indexes an axis of `len` positions.
pub(crate) struct IndexBound {
    pub(crate) input: usize,
    len: Dim,
}

pub(crate) fn find(graph: &Graph) -> Vec<IndexBound> {
    let uses = graph.use_counts();
    let bounds = graph.nodes().filter(|(value, _)| uses[value.index()] > 0).filter_map(|(_, node)| {
        let Op::Gather { axis } = node.op else { return None };
        let mut source = graph.node(node.inputs[1]);
        loop {
            match source.op {
                Op::Input(input) => return Some(IndexBound { input, len: graph.shape(node.inputs[0])[axis].clone() }),
                Op::Reshape(_) | Op::Permute(_) | Op::Broadcast(_) | Op::Map(MapOp::Cast(DType::I64)) => {
                    source = graph.node(source.inputs[0]);
                }
                _ => return None,
            }
        }
    });
    bounds.collect()
}

impl IndexBound {
    pub(crate) fn check(&self, indices: &Array, sizes: &Sizes) -> Result<()> {
        let len = i128::from(self.len.value_at(sizes)?);
        match indices.scalars().enumerate().find(|(_, index)| !(-len..len).contains(&index.as_int())) {
            None => Ok(()),
            Some((position, index)) => {
                Err(Error::invalid(format!("element {position} is {index}, but it indexes an axis of size {len}"))
                    .with_help(format!("indices must be below {len}; token ids must come from the model's tokenizer")))
            }
        }
    }
}
