//! The kernels of backward passes, and whole gradients as the compiler fuses them.

use tensorweft_graph::{Composite, DType, Dim, MapOp, NormKind, Op, PoolOp, ReduceOp, Result, Value, Window, dims};

use super::composites::{attention_alone, summed, window};
use super::elementwise::epilogue;
use crate::Builder;

/// Adds the gradients of `y`, under a random one of its own, for `inputs`.
pub(super) fn gradients(case: &mut Builder, y: Value, inputs: &[Value]) -> Result<Vec<Value>> {
    let ty = case.graph.ty(y).clone();
    let seed = case.dense(ty.dtype, &ty.shape);
    Ok(case.graph.gradients(y, seed, inputs)?.into_iter().flatten().collect())
}

fn float(case: &mut Builder) -> DType {
    case.pick(&[DType::F32, DType::F32, DType::F32, DType::F32, DType::F16, DType::BF16])
}

fn conv_of(
    case: &mut Builder,
    dtype: DType,
    (window, space): (Window, Vec<usize>),
    [batch, groups, group_channels, filters]: [usize; 4],
) -> Result<Vec<Value>> {
    let x = case.operand(dtype, &dims(&[&[batch], &space[..], &[groups * group_channels]].concat()))?;
    let w = case.operand(dtype, &dims(&[&[groups * filters], &window.size[..], &[group_channels]].concat()))?;
    let taps = window.taps().len();
    let y = case.graph.push(Op::Composite(Composite::Conv { window, groups }), &[x, w])?;
    summed(case, 4 * (batch * space.iter().product::<usize>()).max(filters * taps));
    // The gradient of a broadcast adds up equal sums, which then pass the case's magnitude, so it is taken before that.
    let is_broadcast = |operand: Value| matches!(case.graph.node(operand).op, Op::Broadcast(_));
    let operands = [x, w].into_iter().zip(case.graph.inputs());
    let inputs: Vec<Value> =
        operands.map(|(operand, &input)| if is_broadcast(operand) { operand } else { input }).collect();
    gradients(case, y, &inputs)
}

/// Of the data and of the filter, a third of them depthwise.
pub fn conv_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, window, batch) = (float(case), window(case), case.size(2));
    let sizes = if case.one_in(3) {
        [batch, case.rng.usize(2..10), 1, 1]
    } else {
        [batch, case.pick(&[1, 1, 2]), case.size(10).max(1), case.size(12).max(1)]
    };
    conv_of(case, dtype, window, sizes)
}

/// Split-K, filters of several blocks, and Winograd with weights that change.
pub fn large_conv_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let (size, stride, space, sizes) =
        [(3, 2, 24, [4, 1, 8, 8]), (1, 1, 3, [2, 1, 270, 264]), (3, 1, 14, [1, 1, 32, 40])][case.number % 3];
    let window = Window { strides: vec![stride; 2], pads: vec![(size / 2, size / 2); 2], ..Window::new(&[size; 2]) };
    conv_of(case, DType::F32, (window, vec![space; 2]), sizes)
}

/// Filters' gradients by each of the CPU's tiles: depthwise, of few filters, and of few channels. Half have split-K.
pub fn narrow_conv_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let size = case.pick(&[1, 3, 3, 5]);
    let sizes = match case.number % 3 {
        0 => [2, case.pick(&[16, 37]), 1, 1],
        1 => [2, 1, case.pick(&[16, 21]), case.rng.usize(1..5)],
        _ => [2, 1, case.pick(&[1, 3, 8, 13]), case.pick(&[9, 32, 70])],
    };
    let window = Window { pads: vec![(size / 2, size / 2); 2], ..Window::new(&[size; 2]) };
    conv_of(case, DType::F32, (window, vec![[16, 5][case.number / 3 % 2]; 2]), sizes)
}

/// The inputs are whole numbers, so that windows have ties.
pub fn pool_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, (window, space), op) = (float(case), window(case), case.pick(&[PoolOp::Max, PoolOp::Max, PoolOp::Sum]));
    let shape = [&[case.size(2)], &space[..], &[case.size(40)]].concat();
    let x = case.operand(DType::I32, &case.dims(&shape, 1)).and_then(|x| case.graph.cast(x, dtype))?;
    let pooled = case.graph.push(Op::Composite(Composite::Pool { op, window: window.clone() }), &[x])?;
    let gradient = case.dense(dtype, &Vec::from(case.graph.shape(pooled)));
    summed(case, 3 * window.taps().len());
    case.graph
        .push(Op::Composite(Composite::PoolGradient { op, window }), &[x, gradient])
        .and_then(|x| epilogue(case, x))
}

/// Of operands of any layout and size, under biases and masks.
pub fn attention_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let y = attention_alone(case)?;
    Ok(vec![gradients_of_attention(case, y)?])
}

/// The three gradients of the attention `y`, as one value.
pub(super) fn gradients_of_attention(case: &mut Builder, y: Value) -> Result<Value> {
    let node = case.graph.node(y).clone();
    let Op::Composite(Composite::Attention { scale, zero_nan, band }) = node.op else {
        unreachable!("it is attention")
    };
    let seed = case.dense(node.ty.dtype, &node.ty.shape);
    // A key's gradient is a sum over all the queries that attend to it.
    case.magnitude = 8.0;
    let operands = [&node.inputs[..3], &[y, seed], &node.inputs[3..]].concat();
    case.graph.push(Op::Composite(Composite::AttentionGradient { scale, zero_nan, band }), &operands)
}

/// Shared and batched matmuls, attention, norms, softmax, embeddings, and statistics by channel.
pub fn layer_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let [batch, rows, width] = [case.rng.usize(1..4), case.rng.usize(2..30), case.pick(&[8, 20, 33])];
    let x = case.operand(DType::F32, &dims(&[batch, rows, width]))?;
    summed(case, 9 * (batch * rows).max(width));
    let y = match case.number % 7 {
        kind @ (0 | 1) => {
            let w = case.operand(DType::F32, &dims(&[batch, width, 12][1 - kind..]))?;
            case.graph.matmul(x, w)?
        }
        2 => {
            let ([k, v], bias) = (
                [(); 2].map(|()| case.dense(DType::F32, &dims(&[batch, 9, width]))),
                case.dense(DType::F32, &dims(&[rows, 9])),
            );
            case.graph.attention([x, k, v], Some(bias), 0.4, false)?
        }
        3 => {
            let kind = case.pick(&[NormKind::Layer, NormKind::Rms]);
            case.graph.norm(kind, x, 2, 0.1)?
        }
        4 => case.graph.softmax(x, case.rng.usize(1..3))?,
        5 => {
            let indices = case.dense(DType::I64, &dims(&[5, 7]));
            case.graph.take(x, indices, 1)?
        }
        _ => {
            let mean = case.graph.reduce(ReduceOp::Mean, x, &[0, 1])?;
            let centred = case.graph.map(MapOp::Sub, &[x, mean])?;
            let squares = case.graph.map(MapOp::Mul, &[centred, centred])?;
            let variance = case.graph.reduce(ReduceOp::Mean, squares, &[0, 1])?;
            case.graph.map(MapOp::Mul, &[centred, variance])?
        }
    };
    let inputs = case.graph.inputs().to_vec();
    gradients(case, y, &inputs)
}

/// A filter's gradient on tensor cores, with split-K. As in `tensor_cores.rs`, the result is no more precise than TF32.
pub fn matrix_filter_gradients(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, (channels, filters)) =
        ([DType::F16, DType::BF16, DType::F32][case.number % 3], [(16, 40), (3, 20)][case.number / 3 % 2]);
    let [x, gradient] =
        [channels, filters].map(|last| case.dense(dtype, &[4.into(), 8.into(), 5.into(), Dim::from(last)]));
    let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    summed(case, 80);
    let sums =
        case.graph.push(Op::Composite(Composite::FilterGradient { window, groups: 1, split_k: 2 }), &[x, gradient])?;
    Ok(vec![if dtype == DType::F32 { case.graph.cast(sums, DType::F16)? } else { sums }])
}
