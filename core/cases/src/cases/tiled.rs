//! Cases with which `weft selftest` reaches the tiles that real models get, and that small cases never do.

use tensorweft_graph::DType::{self, BF16, F16, F32};
use tensorweft_graph::{BandMask, Composite, Dim, MapOp, Op, Result, Value, WeightFormat, Window, dims};

use super::gpu::matrix;
use super::packed::weights;
use super::quantised::quants;
use crate::{Builder, Family};

/// GEMMs that the largest tile overhangs, each to be run with every tile in turn.
pub const EVERY_TILE: Family = Family { name: "every_tile", count: 8, build: every_tile };

/// Work that fills the largest cards more than once, and so gets their largest tiles untuned. It is too much for the
/// reference evaluator.
pub const PRODUCTION_SIZES: Family = Family { name: "production_sizes", count: 10, build: production_sizes };

fn every_tile(case: &mut Builder) -> Result<Vec<Value>> {
    match case.number % EVERY_TILE.count {
        0 => matmul(case, F16, [136, 328, 264], false),
        1 => matmul(case, F32, [131, 75, 133], true),
        2 => conv(case, F16, [2, 9, 16, 136], 3),
        3 => conv(case, F32, [2, 9, 8, 136], 3),
        4 => matmul(case, BF16, [136, 328, 136], true),
        5 => conv(case, F16, [2, 9, 72, 136], 1),
        6 => four_bit_matmul(case, [136, 160, 136]),
        _ => int8_matmul(case, [136, 336, 136]),
    }
}

/// No size is a multiple of a tile's, and each K wraps the pipeline stages.
fn production_sizes(case: &mut Builder) -> Result<Vec<Value>> {
    match case.number % PRODUCTION_SIZES.count {
        0 => matmul(case, F16, [1500, 328, 3000], false),
        1 => matmul(case, BF16, [20_000, 264, 120], true),
        2 => matmul(case, F16, [4000, 1032, 4040], true),
        3 => conv(case, F16, [32, 28, 264, 504], 1),
        4 => conv(case, F16, [16, 55, 64, 120], 3),
        5 => attention(case, F16, [48, 1000, 64], None),
        6 => matmul(case, F32, [2000, 516, 3004], false),
        // Not 3×3, for which the CPU takes Winograd's method and is the less exact of the two.
        7 => conv(case, F32, [8, 57, 24, 120], 5),
        8 => attention(case, BF16, [24, 1500, 64], Some(BandMask::causal(Dim::ZERO))),
        _ => matmul(case, BF16, [3000, 776, 2296], false),
    }
}

fn matmul(case: &mut Builder, dtype: DType, [m, k, n]: [usize; 3], b_is_transposed: bool) -> Result<Vec<Value>> {
    let a = case.dense(dtype, &[case.dim(m, true), k.into()]);
    let b = matrix(case, dtype, &[k, n], b_is_transposed)?;
    let gemm = case.graph.matmul(a, b)?;
    with_epilogue(case, gemm, k)
}

fn conv(case: &mut Builder, dtype: DType, shape: [usize; 4], window_side: usize) -> Result<Vec<Value>> {
    let [batch, side, channels, filters] = shape;
    let x = case.dense(dtype, &case.dims(&[batch, side, side, channels], 1));
    let filter = case.array(dtype, &[filters, window_side, window_side, channels]);
    let filter = case.graph.constant(filter);
    let pads = if window_side > 1 { vec![(1, 1); 2] } else { vec![(0, 0); 2] };
    let window = Window { pads, ..Window::new(&[window_side; 2]) };
    let gemm = case.graph.push(Op::Composite(Composite::Conv { window, groups: 1 }), &[x, filter])?;
    with_epilogue(case, gemm, window_side * window_side * channels)
}

fn four_bit_matmul(case: &mut Builder, [m, k, n]: [usize; 3]) -> Result<Vec<Value>> {
    let format = WeightFormat::Uint4 { block: 32 };
    let x = case.dense(F16, &dims(&[m, k]));
    let [values, zeros, scales] = weights(case, format, [k, n], false)?;
    let gemm = case.graph.push(Op::Composite(Composite::MatMul.quantised(format)), &[x, values, zeros, scales])?;
    with_epilogue(case, gemm, k)
}

fn int8_matmul(case: &mut Builder, [m, k, n]: [usize; 3]) -> Result<Vec<Value>> {
    let x = quants(case, DType::U8, &[m, k]).map(|array| case.input(array))?;
    let [values, zeros, _] = weights(case, WeightFormat::PER_COLUMN, [k, n], false)?;
    let input_zero = case.graph.scalar(F32, 9);
    let composite = Composite::Integer { gemm: Box::new(Composite::MatMul) };
    let gemm = case.graph.push(Op::Composite(composite), &[x, values, zeros, input_zero])?;
    with_epilogue(case, gemm, k)
}

/// A bias, a residual and ReLU.
fn with_epilogue(case: &mut Builder, gemm: Value, k: usize) -> Result<Vec<Value>> {
    case.magnitude = ((k as f64).sqrt() / 3.0).max(1.0);
    let dtype = case.graph.dtype(gemm);
    let shape = case.graph.shape(gemm).to_vec();
    let bias = case.dense(dtype, &shape[shape.len() - 1..]);
    let residual = case.dense(dtype, &shape);
    let biased = case.graph.map(MapOp::Add, &[gemm, bias])?;
    let sum = case.graph.map(MapOp::Add, &[biased, residual])?;
    Ok(vec![case.graph.map_scalar(MapOp::Max, sum, 0)?])
}

/// The scale makes a few keys count for each query, so that a misplaced one shows.
fn attention(case: &mut Builder, dtype: DType, shape: [usize; 3], band: Option<BandMask>) -> Result<Vec<Value>> {
    let qkv = [(); 3].map(|()| case.dense(dtype, &dims(&shape)));
    Ok(vec![case.graph.banded_attention(qkv, None, band, 9.0 / (shape[2] as f32).sqrt(), false)?])
}
