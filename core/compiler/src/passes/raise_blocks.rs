//! Keeps weights in their blocks where a matmul reads them.

use tensorweft_graph::{Activations, BlockFormat, Composite, DType, Dim, Graph, Op, Result, Value, WeightFormat};

use super::pattern::{is_weight, view_of};
use crate::View;

/// Takes the matmuls by the transpose of dequantised constant blocks. Expects a graph whose constants have not been folded.
pub fn raise_blocks(graph: Graph) -> Result<Graph> {
    if !graph.nodes().any(|(_, node)| matches!(node.op, Op::Composite(Composite::Dequantise(_)))) {
        return Ok(graph);
    }
    graph.rewrite(|new, value, moved| {
        let node = graph.node(value);
        if node.op != Op::Composite(Composite::MatMul) {
            return Ok(None);
        }
        let Some((blocks, format)) = blocks_under(new, moved.get(node.inputs[1])) else { return Ok(None) };
        let x = moved.get(node.inputs[0]);
        let (k, leading) = new.shape(x).split_last().expect("it is a matrix");
        let rows = new.reshape(x, &[leading.iter().product(), k.clone()])?;
        let columns = new.shape(blocks)[0].clone();
        let [zeros, ones] = [0, 1].map(|number| new.full(DType::F32, number, &[Dim::ONE, columns.clone()]));
        let operands = [rows, new.transpose(blocks)?, zeros?, ones?];
        let composite = Composite::Quantised {
            gemm: Box::new(Composite::MatMul),
            format: WeightFormat::Blocks(format),
            activations: Activations::Int8ByBlock,
        };
        let product = new.push(Op::Composite(composite), &operands)?;
        new.reshape(product, &node.ty.shape).map(Some)
    })
}

/// The constant that has a row of blocks for each column of `weights`.
fn blocks_under(graph: &Graph, weights: Value) -> Option<(Value, BlockFormat)> {
    let floats = graph.node(graph.under(weights));
    let Op::Composite(Composite::Dequantise(format)) = floats.op else { return None };
    let blocks = floats.inputs[0];
    let transposed = View::dense(&floats.ty.shape).permute(&[1, 0]);
    let View { shape, strides, offset } = view_of(graph, weights)?;
    let batch = shape.len() - 2;
    let is_repeated = (0..batch).all(|axis| shape[axis] == 1 || strides[axis] == 0);
    let matrix = View { shape: shape[batch..].to_vec(), strides: strides[batch..].to_vec(), offset };
    (is_repeated && matrix == transposed && is_weight(graph, blocks)).then_some((blocks, format))
}
