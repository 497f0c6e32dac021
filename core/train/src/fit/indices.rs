//! Finds tokens that no row of an embedding stands for. A lookup would give zeros for them, and say nothing.

use tensorweft_graph::{Error, Graph, MapOp, Op, Result};

use crate::Dataset;

/// `network` takes the inputs of `data` first.
pub(super) fn check(network: &Graph, data: &Dataset) -> Result<()> {
    for (_, node) in network.nodes() {
        let Op::Gather { axis } = node.op else { continue };
        let mut index = network.node(node.inputs[1]);
        while matches!(index.op, Op::Reshape(_) | Op::Broadcast(_) | Op::Permute(_) | Op::Map(MapOp::Cast(_))) {
            index = network.node(index.inputs[0]);
        }
        let (&Op::Input(position), Some(len)) = (&index.op, network.shape(node.inputs[0])[axis].known()) else {
            continue;
        };
        let Some(array) = data.array(position) else { continue };
        if let Some((at, value)) =
            array.scalars().enumerate().find(|(_, value)| !(-len..len).contains(&(value.as_f64() as i64)))
        {
            let example = at / (array.len() / data.len());
            let cause =
                format!("input {position} of example {example} holds {value}, but {:?} has {len} rows", node.label);
            return Err(Error::invalid(cause).with_help("number the tokens from 0, with the model's own tokenizer"));
        }
    }
    Ok(())
}
