//! A matmul of activations that are quantised over their own range, as ONNX Runtime's dynamic quantisation writes it:
//! DynamicQuantizeLinear, MatMulInteger, a cast, and a product with both scales. In pieces it takes a GPU ten launches.

use tensorweft_graph::{Activations, Composite, DType, Dim, Graph, MapOp, Op, Result, Value, WeightFormat};

use super::pattern::{either_way, map_of, same_view_of, view_of};
use crate::partition::placement;
use crate::{Backend, Placement};

/// Expects a graph that has not been simplified. It changes nothing on a device that has no kernel for the whole.
pub fn raise_dynamic(graph: Graph, device: &dyn Backend) -> Result<Graph> {
    if !graph.nodes().any(|(_, node)| matches!(node.op, Op::Composite(Composite::Integer { .. }))) {
        return Ok(graph);
    }
    graph.rewrite(|new, value, moved| {
        if graph.node(value).op != Op::Map(MapOp::Mul) {
            return Ok(None);
        }
        let value = new.push(Op::Map(MapOp::Mul), &moved.all(&graph.node(value).inputs))?;
        let Some(found) = either_way(new, value, MapOp::Mul).find_map(|[acc, factors]| find(new, acc, factors)) else {
            return Ok(Some(value));
        };
        let raised = found.build(new)?.filter(|&raised| placement(new, new.node(raised), device) == Placement::Native);
        let shape = new.shape(value).to_vec();
        raised.map_or(Ok(value), |raised| new.reshape(raised, &shape)).map(Some)
    })
}

/// An integer matmul whose accumulators are multiplied by a scalar, and by a number for each column.
struct Scaled {
    /// The operands of the matmul.
    operands: [Value; 4],
    /// What the bytes were quantised from.
    x: Value,
    /// Either may be the scalar.
    factors: [Value; 2],
}

fn find(graph: &Graph, acc: Value, factors: Value) -> Option<Scaled> {
    let [acc] = map_of(graph, acc, MapOp::Cast(DType::F32))?;
    let gemm = graph.node(graph.under(acc));
    let is_matmul = matches!(&gemm.op, Op::Composite(Composite::Integer { gemm }) if **gemm == Composite::MatMul);
    let operands: [Value; 4] = gemm.inputs[..].try_into().ok().filter(|_| is_matmul)?;
    let columns = gemm.ty.shape.last()?;
    let is_whole = |value: Value| {
        let len = graph.ty(graph.under(value)).count();
        view_of(graph, value).is_some_and(|view| view.dense_order(&len).is_some())
    };
    let is_in_order = view_of(graph, acc)?.is_dense() && graph.shape(acc).last() == Some(columns);

    let [whole] = map_of(graph, graph.under(operands[0]), MapOp::Cast(DType::U8))?;
    let [x, _, _] = map_of(graph, whole, MapOp::Quantise)?;
    let (view, distinct) = (view_of(graph, factors)?, graph.ty(graph.under(factors)).count());
    let (last, others) = view.strides.split_last()?;
    let is_by_column =
        others.iter().all(|stride| *stride == 0) && (distinct == 1 || (*last == 1 && distinct == *columns));
    let factors = map_of(graph, graph.under(factors), MapOp::Mul)?;
    (is_whole(acc) && is_in_order && is_whole(operands[0]) && is_by_column).then_some(Scaled { operands, x, factors })
}

impl Scaled {
    /// `None` unless the bytes, the zero point and the scalar are those that dynamic quantisation gives.
    fn build(&self, graph: &mut Graph) -> Result<Option<Value>> {
        let [rows, quants, zeros, zero] = self.operands;
        // A graph shares identical nodes, so the same formula gives the same values.
        let [bytes, scale, dynamic_zero] = graph.dynamic_quantise(self.x)?;
        let is_dynamic = bytes == graph.under(rows) && graph.cast(dynamic_zero, DType::F32)? == zero;
        let Some(scalar) = self.factors.iter().position(|&each| is_dynamic && graph.under(each) == graph.under(scale))
        else {
            return Ok(None);
        };
        let scales = self.factors[1 - scalar];
        let scales = graph.reshape(scales, &[Dim::ONE, graph.ty(scales).count()])?;
        let scales = graph.broadcast(scales, &Vec::from(graph.shape(zeros)))?;
        let composite = Composite::Quantised {
            gemm: Box::new(Composite::MatMul),
            format: WeightFormat::PER_COLUMN,
            activations: Activations::Uint8ByTensor,
        };
        let x = same_view_of(graph, rows, self.x)?;
        graph.push(Op::Composite(composite), &[x, quants, zeros, scales]).map(Some)
    }
}
