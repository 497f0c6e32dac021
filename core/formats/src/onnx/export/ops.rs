//! Each op as ONNX nodes.

use tensorweft_graph::{
    Array, Composite, DType, Dim, Error, Graph, MapOp, NormKind, Op, PoolOp, ReduceOp, Result, Value, Window,
    inverse_permutation,
};

use super::nodes::{Nodes, float, int, ints, text};
use crate::onnx::tensor::code;
use crate::protobuf::Writer;

/// Any other composite op is written as its decomposition.
pub fn has_op(composite: &Composite, dtype: DType) -> bool {
    match composite {
        Composite::Conv { .. } | Composite::Pool { .. } if !dtype.is_float() => false,
        // ONNX Runtime refuses a pool whose padding is as large as its window.
        Composite::Pool { window, .. } => {
            window.pads.iter().zip(&window.size).all(|(pads, &size)| pads.0.max(pads.1) < size)
        }
        // A stack of no entries would have no shape.
        Composite::ScanLoop { scan, .. } => scan.trip_count != 0,
        Composite::Norm { kind, .. } => *kind == NormKind::Layer,
        _ => matches!(
            composite,
            Composite::MatMul
                | Composite::Conv { .. }
                | Composite::Softmax
                | Composite::Scatter { .. }
                | Composite::TopK { .. }
        ),
    }
}

/// Returns the name of `value`, given those of the values before it.
pub fn write(out: &mut Nodes, graph: &Graph, value: Value, name_of: &dyn Fn(Value) -> String) -> Result<String> {
    let node = graph.node(value);
    let names: Vec<String> = without_broadcasts(graph, value).into_iter().map(name_of).collect();
    let (x, shape, dtype): (Vec<&str>, _, _) =
        (names.iter().map(String::as_str).collect(), &node.ty.shape[..], node.ty.dtype);
    let lacking = || Error::unsupported(format!("ONNX has no {}", node.op));
    let scalar = |out: &mut Nodes, dim: &Dim| {
        out.sizes(std::slice::from_ref(dim)).map(|one| out.add("Squeeze", &[&one], Vec::new()))
    };
    Ok(match &node.op {
        Op::Constant(array) => out.constant(&node.label, array.clone()),
        Op::Size(dim) => scalar(out, dim)?,
        Op::Iota(len) => {
            let [start, end, step] = [&Dim::ZERO, len, &Dim::ONE].map(|dim| scalar(out, dim));
            out.add("Range", &[&start?, &end?, &step?], Vec::new())
        }
        Op::Map(MapOp::Max)
            if graph
                .as_constant(graph.under(node.inputs[1]))
                .is_some_and(|array| dtype.is_float() && array.len() == 1 && array.get(0).as_f64() == 0.0) =>
        {
            out.add("Relu", &[&name_of(node.inputs[0])], Vec::new())
        }
        Op::Map(op) => map(out, *op, dtype, &x).ok_or_else(lacking)?,
        Op::Reduce { op, axes } => {
            let axes = out.numbers(&axes.iter().map(|&axis| axis as i64).collect::<Vec<_>>());
            let name = if *op == ReduceOp::Product { "ReduceProd".into() } else { format!("Reduce{op:?}") };
            out.add(&name, &[x[0], &axes], Vec::new())
        }
        Op::Scan(ReduceOp::Sum) => {
            scalar(out, &(-1).into()).map(|last| out.add("CumSum", &[x[0], &last], Vec::new()))?
        }
        Op::Reshape(_) => {
            out.sizes(shape).map(|shape| out.add("Reshape", &[x[0], &shape], vec![int("allowzero", 1)]))?
        }
        Op::Permute(order) => out.transpose(x[0], order),
        Op::Broadcast(_) => out.sizes(shape).map(|shape| out.add("Expand", &[x[0], &shape], Vec::new()))?,
        Op::Slice { axis, start, step, len } => {
            // Going down, the end is counted from the far side, where -1 would mean the last element.
            let end = if *step > 0 {
                start + len * *step
            } else {
                start + (len - 1) * *step - 1 - &graph.shape(node.inputs[0])[*axis]
            };
            let [start, end, axis, step] =
                [start.clone(), end, (*axis).into(), (*step).into()].map(|dim| out.sizes(&[dim]));
            out.add("Slice", &[x[0], &start?, &end?, &axis?, &step?], Vec::new())
        }
        Op::Concat { axis } => out.add("Concat", &x, vec![int("axis", *axis as i64)]),
        Op::Gather { axis } => match &graph.node(node.inputs[1]) {
            spread
                if matches!(spread.op, Op::Broadcast(_))
                    && graph.ty(spread.inputs[0]).count() == shape[*axis]
                    && graph.shape(spread.inputs[0])[*axis] == shape[*axis] =>
            {
                let flat = out.numbers(&[-1]);
                let indices = out.add("Reshape", &[&name_of(spread.inputs[0]), &flat], Vec::new());
                out.add("Gather", &[x[0], &indices], vec![int("axis", *axis as i64)])
            }
            _ => out.add("GatherElements", &x, vec![int("axis", *axis as i64)]),
        },
        Op::StopGradient | Op::InRange { .. } => x[0].into(),
        Op::Composite(kind) => composite(out, kind, dtype, shape, &x)?,
        Op::Call { .. } if node.op.is_mark() => x[0].into(),
        Op::Input(_) | Op::Scan(_) | Op::Update { .. } | Op::Call { .. } => return Err(lacking()),
    })
}

/// The node's operands, less the broadcasts that ONNX makes by itself.
fn without_broadcasts(graph: &Graph, value: Value) -> Vec<Value> {
    let node = graph.node(value);
    let is_broadcast = |x: Value| matches!(graph.node(x).op, Op::Broadcast(_));
    let inner = if node.op == Op::Composite(Composite::MatMul) { 2 } else { 0 };
    let implicit = (inner > 0 || matches!(node.op, Op::Map(_))) && !node.inputs.iter().all(|&x| is_broadcast(x));
    let plain = |&x: &Value| {
        let small = Some(x).filter(|&x| implicit && is_broadcast(x)).map(|x| graph.node(x).inputs[0]);
        small.filter(|&small| graph.shape(small).ends_with(&graph.shape(x)[graph.rank(x) - inner..])).unwrap_or(x)
    };
    node.inputs.iter().map(plain).collect()
}

fn map(out: &mut Nodes, op: MapOp, dtype: DType, x: &[&str]) -> Option<String> {
    use MapOp::*;
    let (name, attribute) = match op {
        GeluTanh => ("Gelu".into(), Some(text("approximate", "tanh"))),
        IsNan => ("IsNaN".into(), None),
        Cast(to) => ("Cast".into(), Some(int("to", code(to)))),
        Rem => ("Mod".into(), Some(int("fmod", 1))),
        Not | And | Or | Xor if dtype != DType::Bool => (format!("Bitwise{op:?}"), None),
        // ONNX shifts only unsigned integers.
        ShiftLeft | ShiftRight if dtype.is_signed() => return Some(signed_shift(out, op, dtype, x)),
        ShiftLeft => ("BitShift".into(), Some(text("direction", "LEFT"))),
        ShiftRight => ("BitShift".into(), Some(text("direction", "RIGHT"))),
        LessEqual => ("LessOrEqual".into(), None),
        Select => ("Where".into(), None),
        Quantise => {
            let steps = out.add("Div", &x[..2], Vec::new());
            let whole = out.add("Round", &[&steps], Vec::new());
            return Some(out.add("Add", &[&whole, x[2]], Vec::new()));
        }
        Dequantise => {
            let centred = out.add("Sub", &[x[0], x[2]], Vec::new());
            return Some(out.add("Mul", &[&centred, x[1]], Vec::new()));
        }
        Bitcast { .. } => return None,
        _ => (format!("{op:?}"), None),
    };
    Some(out.add(&name, x, attribute.into_iter().collect()))
}

/// A negative number is complemented around its shift to the right, which fills it with ones.
fn signed_shift(out: &mut Nodes, op: MapOp, dtype: DType, x: &[&str]) -> String {
    let cast = |out: &mut Nodes, x: &str, to: DType| out.add("Cast", &[x], vec![int("to", code(to))]);
    let zero = out.add("BitwiseXor", &[x[0], x[0]], Vec::new());
    let is_negative = out.add("Less", &[x[0], &zero], Vec::new());
    let one = cast(out, &is_negative, dtype);
    let fill = if op == MapOp::ShiftRight { out.add("Sub", &[&zero, &one], Vec::new()) } else { zero };
    let flipped = out.add("BitwiseXor", &[x[0], &fill], Vec::new());
    let operands = [&flipped[..], x[1]].map(|x| cast(out, x, DType::U64));
    let shifted = map(out, op, DType::U64, &[&operands[0], &operands[1]]).expect("ONNX has that");
    let shifted = cast(out, &shifted, dtype);
    out.add("BitwiseXor", &[&shifted, &fill], Vec::new())
}

fn composite(out: &mut Nodes, composite: &Composite, dtype: DType, shape: &[Dim], x: &[&str]) -> Result<String> {
    let windowed = |out: &mut Nodes, op: &str, window: &Window, more: Option<Writer>| {
        let order: Vec<usize> = [0, shape.len() - 1].into_iter().chain(1..shape.len() - 1).collect();
        let transposed: Vec<String> = x.iter().map(|x| out.transpose(x, &order)).collect();
        let (before, after): (Vec<usize>, Vec<usize>) = window.pads.iter().copied().unzip();
        let attributes = [
            ints("kernel_shape", &window.size),
            ints("strides", &window.strides),
            ints("dilations", &window.dilations),
            ints("pads", &[before, after].concat()),
        ];
        let y = out.add(
            op,
            &transposed.iter().map(String::as_str).collect::<Vec<_>>(),
            attributes.into_iter().chain(more).collect(),
        );
        out.transpose(&y, &inverse_permutation(&order))
    };
    Ok(match composite {
        Composite::Conv { window, groups } => windowed(out, "Conv", window, Some(int("group", *groups as i64))),
        Composite::Pool { op: PoolOp::Max, window } => windowed(out, "MaxPool", window, None),
        Composite::Pool { op: PoolOp::Sum, window } => {
            let means = windowed(out, "AveragePool", window, Some(int("count_include_pad", 1)));
            let taps = out.constant("taps", Array::scalar(dtype, window.size.iter().product::<usize>() as i64));
            out.add("Mul", &[&means, &taps], Vec::new())
        }
        Composite::Norm { epsilon, .. } => {
            let (one, width) = (out.constant("one", Array::scalar(dtype, 1)), out.sizes(&shape[shape.len() - 1..])?);
            let scale = out.add("Expand", &[&one, &width], Vec::new());
            out.add("LayerNormalization", &[x[0], &scale], vec![float("epsilon", epsilon.0)])
        }
        Composite::Scatter { join } => {
            let reduction = join.map_or("none".into(), |op| Op::Map(op.combiner()).name());
            out.add("ScatterElements", x, vec![int("axis", 1), text("reduction", &reduction)])
        }
        Composite::TopK { count, descending } => {
            let count = out.sizes(std::slice::from_ref(count))?;
            out.add_several("TopK", &[x[0], &count], vec![int("largest", (*descending).into())], 2)
        }
        Composite::Softmax => out.add("Softmax", x, Vec::new()),
        Composite::MatMul => out.add("MatMul", x, Vec::new()),
        _ => unreachable!("{composite:?} was decomposed"),
    })
}
