//! Whole graphs, which put the compiler's passes to work.

use tensorweft_graph::MapOp::{Add, Div, Erf, IsNan, Mul, Pow, Select, Sqrt, Sub, Tanh};
use tensorweft_graph::{Array, Composite, DType, Dim, NormKind, Op, ReduceOp, Result, Value, Window, dims, formula};

use super::composites::summed;
use super::elementwise::{maps, partner};
use super::movement::view;
use crate::Builder;

/// The ops that exporters deliver in pieces, and near misses that must not be taken for them.
pub fn exported_patterns(case: &mut Builder) -> Result<Vec<Value>> {
    [gelu, norm, attention, conv_batch_norm][case.number / 2 % 4](case)
}

/// Matmuls of the same rows, such as Q, K and V, in the layouts that allow QKV fusion and those that do not.
pub fn sibling_products(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = case.float();
    let k = case.rng.usize(15..30);
    let transposed = case.rng.bool();
    let x = case.dense(dtype, &case.dims(&[2, 5, k], 2));
    summed(case, k);
    let matmul = |_| {
        let columns = case.rng.usize(2..20);
        let weights = match case.one_in(6) {
            true => case.weights(dtype, &dims(&[k, columns]))?,
            false if transposed => {
                let stored = constant(case, dtype, &[columns, k]);
                case.graph.transpose(stored)?
            }
            false => constant(case, dtype, &[k, columns]),
        };
        let y = case.graph.matmul(x, weights)?;
        if case.one_in(4) {
            return Ok(y);
        }
        let bias = constant(case, dtype, &[columns]);
        case.graph.map(Add, &[bias, y])
    };
    (0..4).map(matmul).collect()
}

/// What follows the convs of mobile nets: a scale, a leaky ReLU or a near miss, and an enlarged copy of an earlier layer.
pub fn mobile_layers(case: &mut Builder) -> Result<Vec<Value>> {
    let (channels, width) = (case.pick(&[8, 13, 16, 40, 64]), case.rng.usize(7..20));
    let (size, groups, group_channels) = case.pick(&[(1, 1, channels), (3, channels, 1)]);
    let window =
        Window { strides: vec![case.pick(&[1, 2]); 2], pads: vec![(size / 2, size / 2); 2], ..Window::new(&[size; 2]) };
    let x = case.dense(DType::F32, &dims(&[1, 4, 2 * width, channels]));
    let filter = constant(case, DType::F32, &[channels, size, size, group_channels]);
    summed(case, group_channels * size * size);
    let y = case.graph.push(Op::Composite(Composite::Conv { window, groups }), &[x, filter])?;
    let [scale, by_channel] = [(); 2].map(|()| case.dense(DType::F32, &dims(&[channels])));
    let (y, number) = (case.graph.map(Mul, &[y, scale])?, case.graph.scalar(DType::F32, -0.3));
    let (slope, edge, other) =
        (case.pick(&[by_channel, number]), case.pick(&[0.0, 0.0, 0.0, -9.0]), case.pick(&[y, y, y, scale]));
    let y = case.graph.formula(match case.number % 2 {
        0 => formula::select(formula::less(other, edge), formula::mul(slope, y), y),
        _ => formula::select(formula::less(edge, other), y, formula::mul(slope, y)),
    })?;
    let (mut shape, axis) = (case.graph.shape(y).to_vec(), case.rng.usize(1..3));
    let len = Builder::size_of(&shape[axis]);
    let positions = Array::from_vec((0..len).map(|_| case.rng.i64(-4..4)).collect(), &[len])?;
    let mut earlier = case.dense(DType::F32, &shape);
    if case.rng.bool() {
        shape[axis] = 3.into();
        let (small, positions) = (case.operand(DType::F32, &shape)?, case.graph.constant(positions));
        earlier = case.graph.take(small, positions, axis)?;
    }
    Ok(vec![case.graph.map(Add, &[y, earlier])?])
}

fn constant(case: &mut Builder, dtype: DType, shape: &[usize]) -> Value {
    let array = case.array(dtype, shape);
    case.graph.constant(array)
}

fn gelu(case: &mut Builder) -> Result<Vec<Value>> {
    let x = case.dense(DType::F32, &case.dims(&[5, 40], 1));
    let (off, uses_tanh, half_first) = (case.pick(&[1.0, 1.0, 1.001]), case.rng.bool(), case.rng.bool());
    let graph = &mut case.graph;
    let x = graph.map_scalar(Mul, x, 3.0)?;
    let curve = if uses_tanh {
        let cubic = graph.map_scalar(Pow, x, 3.0).and_then(|cube| graph.map_scalar(Mul, cube, 0.044715))?;
        let sum = graph.map(Add, &[x, cubic])?;
        graph.map_scalar(Mul, sum, 0.7978845608 * off).and_then(|inner| graph.map(Tanh, &[inner]))?
    } else {
        graph.map_scalar(Div, x, std::f64::consts::SQRT_2 * off).and_then(|inner| graph.map(Erf, &[inner]))?
    };
    let gate = graph.map_scalar(Add, curve, 1.0)?;
    Ok(vec![match half_first {
        true => graph.map_scalar(Mul, x, 0.5).and_then(|half| graph.map(Mul, &[half, gate]))?,
        false => graph.map(Mul, &[x, gate]).and_then(|whole| graph.map_scalar(Mul, whole, 0.5))?,
    }])
}

fn norm(case: &mut Builder) -> Result<Vec<Value>> {
    let x = case.dense(DType::F32, &case.dims(&[3, 7, 33], 1));
    let axes = case.pick(&[&[2][..], &[1], &[1, 2]]);
    let (centre, by_reciprocal) = (case.pick(&[Some(axes), Some(axes), Some(&[0]), None]), case.rng.bool());
    let graph = &mut case.graph;
    let d = centre
        .map_or(Ok(x), |axes| graph.reduce(ReduceOp::Mean, x, axes).and_then(|mean| graph.map(Sub, &[x, mean])))?;
    let variance = graph.map_scalar(Pow, d, 2.0).and_then(|squares| graph.reduce(ReduceOp::Mean, squares, axes))?;
    let deviation = graph.map_scalar(Add, variance, 1e-3).and_then(|sum| graph.map(Sqrt, &[sum]))?;
    let one = graph.scalar(DType::F32, 1);
    Ok(vec![match by_reciprocal {
        true => graph.map(Div, &[one, deviation]).and_then(|reciprocal| graph.map(Mul, &[reciprocal, d]))?,
        false => graph.map(Div, &[d, deviation])?,
    }])
}

fn attention(case: &mut Builder) -> Result<Vec<Value>> {
    let shape = case.dims(&[2, 9, 3, 8], 2);
    let mut heads = |order: &[usize]| {
        let x = case.dense(DType::F32, &shape);
        case.graph.permute(x, order)
    };
    let (q, k, v) = (heads(&[0, 2, 1, 3])?, heads(&[0, 2, 3, 1])?, heads(&[0, 2, 1, 3])?);
    let q = case.graph.map_scalar(Mul, q, 1.5)?;
    let mut scores = case.graph.matmul(q, k)?;
    for _ in 0..3 {
        scores = match case.rng.usize(..3) {
            0 => case.graph.map_scalar(Div, scores, 1.7)?,
            1 => partner(case, DType::F32, scores).and_then(|bias| case.graph.map(Add, &[bias, scores]))?,
            _ => {
                let (keep, fill) = (partner(case, DType::Bool, scores)?, case.pick(&[f64::NEG_INFINITY, -3e38, -5.0]));
                let fill = case.graph.scalar(DType::F32, fill);
                case.graph.map(Select, &[keep, scores, fill])?
            }
        };
    }
    let mut weights = case.graph.softmax(scores, 3)?;
    if case.rng.bool() {
        let (nan, zero) = (case.graph.map(IsNan, &[weights])?, case.graph.scalar(DType::F32, 0));
        weights = case.graph.map(Select, &[nan, zero, weights])?;
    }
    let mixed = case.graph.matmul(weights, v).and_then(|x| case.graph.permute(x, &[0, 2, 1, 3]))?;
    Ok(vec![case.graph.reshape(mixed, &[shape[0].clone(), shape[1].clone(), 24.into()])?])
}

/// Keys that were never written, as in a KV cache of fixed length, behind a mask that selects.
pub fn masked_garbage(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, shape, garbage) = (case.float(), case.dims(&[5, 8], 1), case.pick(&[f64::NAN, f64::INFINITY]));
    let [q, k, v] = [(); 3].map(|()| case.dense(dtype, &shape));
    let written = Array::from_vec(vec![true, true, false, true, false], &[5])?;
    let written = case.input_as(&shape[..1], written);
    let graph = &mut case.graph;
    let (k, [garbage, fill]) = (graph.transpose(k)?, [garbage, f64::NEG_INFINITY].map(|x| graph.scalar(dtype, x)));
    let scores = graph.map(Select, &[written, k, garbage]).and_then(|k| graph.matmul(q, k))?;
    let weights = graph.map(Select, &[written, scores, fill]).and_then(|scores| graph.softmax(scores, 1))?;
    Ok(vec![graph.matmul(weights, v)?])
}

fn conv_batch_norm(case: &mut Builder) -> Result<Vec<Value>> {
    let x = case.dense(DType::F32, &case.dims(&[2, 4, 8, 8], 1));
    let constant = |case: &mut Builder, shape: &[usize]| constant(case, DType::F32, shape);
    let w = constant(case, &[6, 4, 3, 3]);
    let mut x = case.graph.conv_channels_first(x, w, Window::new(&[3, 3]), 1)?;
    let mut outputs = Vec::new();
    for op in [Add, Mul, Sub, Mul, Add] {
        // There are as many columns as channels, so only the axis tells them apart.
        let shape = case.pick(&[&[6, 1, 1][..], &[6, 1, 1], &[6, 1, 1], &[], &[6]]);
        let (other, swap) = (constant(case, shape), case.one_in(4));
        x = case.graph.map(op, &if swap { [other, x] } else { [x, other] })?;
        outputs.extend(case.one_in(8).then_some(x));
    }
    case.magnitude = 2.0;
    Ok([outputs, vec![x]].concat())
}

/// A dozen ops of any kind, over values that are often used more than once.
pub fn random_graphs(case: &mut Builder) -> Result<Vec<Value>> {
    let shape = case.shape(2..=3, 8);
    let mut values = vec![case.dense(DType::F32, &case.dims(&shape, 1))];
    for _ in 0..case.rng.usize(4..14) {
        let x = if case.one_in(4) { case.pick(&values) } else { values[values.len() - 1] };
        let (shape, last) = (case.graph.shape(x).to_vec(), case.graph.rank(x) - 1);
        let alike: Vec<Value> = values.iter().copied().filter(|&other| case.graph.shape(other) == shape).collect();
        let (axis, twin) = (case.rng.usize(..=last), case.pick(&alike));
        values.push(match case.rng.usize(..12) {
            0..=2 => view(case, x)?,
            3 => case.graph.map(Add, &[x, twin]).and_then(|sum| case.graph.map(Tanh, &[sum]))?,
            4 => case.graph.concat(&[x, twin], axis)?,
            5 => case.graph.softmax(x, axis)?,
            6 => case.graph.norm(NormKind::Layer, x, axis, 1.0)?,
            7 => {
                let mean = case.graph.reduce(ReduceOp::Mean, x, &[axis])?;
                case.graph.map(Sub, &[x, mean])?
            }
            8 | 9 if last > 0 && shape[last].known().is_some() => {
                let columns = case.size(9);
                let w = case.weights(DType::F32, &[shape[last].clone(), Dim::from(columns)])?;
                case.graph.matmul(x, w)?
            }
            10 => {
                let indices = case.dense(DType::I64, &dims(&[3]));
                case.graph.take(x, indices, axis)?
            }
            _ => maps(case, x, 2)?,
        });
    }
    case.magnitude = 2.0;
    Ok(vec![values[values.len() - 1], case.pick(&values)])
}
