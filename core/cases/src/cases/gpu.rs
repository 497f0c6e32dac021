//! Cases for the paths of the GPU kernels that the shared families seldom or never reach.

use tensorweft_graph::{
    Array, Composite, DType, Dim, MapOp, NormKind, Op, Real, ReduceOp, Result, Scalar, Value, Window, dims,
};

use super::{backward, packed, split_k, tensor_cores};
use crate::{Builder, Family};

pub const GPU_FAMILIES: &[Family] = &[
    Family { name: "tiles", count: 10, build: tiles },
    Family { name: "thin_products", count: 12, build: gemvs },
    Family { name: "conv_filters", count: 6, build: conv_filters },
    Family { name: "wide_attention", count: 4, build: wide_attention },
    Family { name: "vectors", count: 12, build: vectors },
    Family { name: "wide_integers", count: 2, build: wide_integers },
    Family { name: "split_reductions", count: 6, build: split_reductions },
    Family { name: "deep_products", count: 8, build: split_k::large_k_gemms },
    Family { name: "decoding", count: 8, build: split_k::flash_decoding },
    Family { name: "team_rows", count: 6, build: reduction_group_rows },
    Family { name: "matrix_products", count: 12, build: tensor_cores::matmuls },
    Family { name: "matrix_convs", count: 15, build: tensor_cores::convs },
    Family { name: "matrix_filter_gradients", count: 6, build: backward::matrix_filter_gradients },
    Family { name: "matrix_attention", count: 9, build: tensor_cores::attention },
    Family { name: "matrix_band_attention", count: 15, build: tensor_cores::band_attention },
    Family { name: "matrix_attention_gradients", count: 12, build: tensor_cores::attention_gradients },
    Family { name: "matrix_dequantised", count: 12, build: packed::matrix_dequantised },
    Family { name: "matrix_bytes", count: 6, build: packed::matrix_bytes },
    Family { name: "deep_packed", count: 3, build: packed::large_k_packed },
];

/// A dense input whose last two axes are stored the other way round if `transposed`.
pub(super) fn matrix(case: &mut Builder, dtype: DType, shape: &[usize], transposed: bool) -> Result<Value> {
    let mut stored = dims(shape);
    if !transposed {
        return Ok(case.dense(dtype, &stored));
    }
    stored.swap(shape.len() - 2, shape.len() - 1);
    let x = case.dense(dtype, &stored);
    case.graph.transpose(x)
}

/// Each tile, largest first: with vector loads, then transposed and with ragged edges.
fn tiles(case: &mut Builder) -> Result<Vec<Value>> {
    let shapes = [[96, 98, 12, 100], [24, 116, 20, 104], [24, 56, 40, 60], [1, 40, 136, 40], [2, 100, 40, 12]];
    let ([batch, m, k, n], ragged) = (shapes[case.number / 2 % shapes.len()], case.number % 2 == 1);
    let [m, k, n] = [m, k, n].map(|size| size + usize::from(ragged));
    let a = matrix(case, DType::F32, &[batch, m, k], ragged)?;
    let b = matrix(case, DType::F32, &[batch, k, n], ragged)?;
    case.magnitude = 3.0;
    Ok(vec![case.graph.matmul(a, b)?])
}

/// Both forms of GEMV, with vectors and without.
fn gemvs(case: &mut Builder) -> Result<Vec<Value>> {
    let shapes = [[1, 1, 640, 64], [2, 3, 301, 37], [1, 70, 520, 1]];
    let ([batch, m, k, n], dtype) = (shapes[case.number / 2 % 3], [DType::F32, DType::F16][case.number / 6 % 2]);
    let a = case.dense(dtype, &[batch.into(), case.dim(m, true), k.into()]);
    let b = matrix(case, dtype, &[batch, k, n], case.number % 2 == 1)?;
    case.magnitude = 8.0;
    Ok(vec![case.graph.matmul(a, b)?])
}

/// Filters stored channels-first, as an input and as a constant, in groups that do and do not divide by four.
fn conv_filters(case: &mut Builder) -> Result<Vec<Value>> {
    let [groups, group_channels, filters] = [[2, 8, 12], [2, 6, 6], [8, 1, 1]][case.number / 2 % 3];
    let x = case.dense(DType::F32, &dims(&[2, groups * group_channels, 9, 7]));
    let w = case.array(DType::F32, &[groups * filters, group_channels, 3, 2]);
    let w = if case.number % 2 == 1 { case.input(w) } else { case.graph.constant(w) };
    case.magnitude = 3.0;
    let window = Window { pads: vec![(1, 1), (0, 1)], ..Window::new(&[3, 2]) };
    Ok(vec![case.graph.conv_channels_first(x, w, window, groups)?])
}

/// The widest value that the kernel takes, the first that it leaves to the decomposition, and a symbolic head_dim.
fn wide_attention(case: &mut Builder) -> Result<Vec<Value>> {
    let head_dim = case.dim(72, true);
    let width = Dim::from([256, 260][case.number / 2 % 2]);
    let shapes = [(35, &head_dim), (70, &head_dim), (70, &width)];
    let qkv = shapes.map(|(rows, columns)| case.dense(DType::F32, &[2.into(), rows.into(), columns.clone()]));
    Ok(vec![
        case.graph.push(Op::Composite(Composite::Attention { scale: Real(0.3), zero_nan: false, band: None }), &qkv)?,
    ])
}

/// Vector loads, gathers and stores of each dtype, beside stores that share words with them.
fn vectors(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = DType::ALL[case.number % 12];
    let [table, wide, odd] = [[9, 8], [3, 12], [3, 1]].map(|shape| case.dense(dtype, &dims(&shape)));
    let indices = case.dense(DType::I64, &dims(&[3]));
    let taken = case.graph.take(table, indices, 0)?;
    let joined = case.graph.concat(&[taken, odd, odd, odd, odd, wide], 1)?;
    let flipped = case.graph.slice(joined, 1, 23.into(), -1, 24.into())?;
    Ok(vec![joined, case.graph.map(MapOp::Max, &[joined, flipped])?, case.graph.reduce(ReduceOp::Min, joined, &[0])?])
}

/// 64-bit arithmetic on operands of every length.
fn wide_integers(case: &mut Builder) -> Result<Vec<Value>> {
    use MapOp::*;
    let dtype = [DType::I64, DType::U64][case.number % 2];
    let mut draw = || {
        let values: Vec<Scalar> = (0..999).map(|_| (case.rng.i64(..) >> case.rng.u32(..64)).into()).collect();
        Array::from_scalars(dtype, &[999], values).map(|array| case.input(array))
    };
    let (x, y) = (draw()?, draw()?);
    let count = case.graph.map_scalar(And, y, 63)?;
    let pairs = [(Mul, y), (Div, y), (Rem, y), (Sub, y), (Less, y), (Pow, y), (ShiftLeft, count), (ShiftRight, count)];
    let mut outputs = pairs.into_iter().map(|(op, y)| case.graph.map(op, &[x, y])).collect::<Result<Vec<_>>>()?;
    // Back in an integer, a float that was rounded wrongly cannot hide within the tolerance.
    outputs.push(case.graph.cast(x, DType::F32).and_then(|float| case.graph.cast(float, dtype))?);
    Ok(outputs)
}

/// Reductions in two launches, along rows and down columns.
fn split_reductions(case: &mut Builder) -> Result<Vec<Value>> {
    let kinds = [(ReduceOp::Mean, DType::F16), (ReduceOp::Sum, DType::I8), (ReduceOp::Mean, DType::F32)];
    let ((op, dtype), axis) = (kinds[case.number / 2 % 3], case.number % 2);
    let x = case.dense(dtype, &case.dims(&[[33_000, 8], [3, 33_000]][axis], 2));
    let folded = case.graph.map(MapOp::Abs, &[x]).and_then(|x| case.graph.reduce(op, x, &[axis]))?;
    Ok(vec![case.graph.map(MapOp::Neg, &[folded])?])
}

/// Rows too long for registers, rows that fill a workgroup, and rows that lie side by side.
fn reduction_group_rows(case: &mut Builder) -> Result<Vec<Value>> {
    let (shape, axis) = [([2, 9000], 1), ([3, 384], 1), ([150, 45], 0)][case.number / 2 % 3];
    let x = case.dense(DType::F32, &case.dims(&shape, 2));
    let rows = case.graph.move_axis(x, axis, 1)?;
    let weights = case.graph.softmax(rows, 1)?;
    Ok(vec![
        case.graph.map_scalar(MapOp::Mul, weights, shape[axis] as f64)?,
        case.graph.norm(NormKind::Layer, rows, 1, 1e-5)?,
        case.graph.scan(ReduceOp::Sum, weights, 1)?,
    ])
}
