//! GEMMs whose weights a GPU packs, by what happens to their activations, and at the sizes of its large tiles.

use tensorweft_graph::formula::{cast, mul};
use tensorweft_graph::{
    Activations, Array, Composite, DType, Dim, MapOp, Op, Result, Scalar, Value, WeightFormat, Window, dims,
};

use super::quantised::{floats, quants};
use crate::Builder;

/// The operands after the first of a quantised matmul. Scales are powers of two, so that weights are exact in any dtype.
pub(super) fn weights(
    case: &mut Builder,
    format: WeightFormat,
    [k, n]: [usize; 2],
    is_symmetric: bool,
) -> Result<[Value; 3]> {
    let stored = quants(case, DType::U8, &[n, k / format.per_element()]).map(|array| case.graph.constant(array))?;
    let (shape, range) = ([k.div_ceil(format.block()), n], 1u16 << format.bits());
    let zeros = floats(case, &shape, |case| if is_symmetric { range / 2 } else { case.rng.u16(..range) }.into())?;
    let scales = floats(case, &shape, |case| case.pick(&[0.25, 0.5, 1.0]) / f32::from(range))?;
    case.magnitude = (k as f64).sqrt() / 3.0;
    Ok([case.graph.transpose(stored)?, zeros, scales])
}

/// Activations that lose nothing when they are rounded to 8 bits by block: each block is a power of two times whole
/// numbers, one of which is ±127.
pub(super) fn lossless_activations(case: &mut Builder, dtype: DType, [m, k]: [usize; 2]) -> Result<Value> {
    let mut values = Vec::new();
    for first in (0..m).flat_map(|_| (0..k).step_by(Activations::BLOCK)) {
        let (len, unit) = (Activations::BLOCK.min(k - first), case.pick(&[0.0, 1.0, 1.0, 0.5, 0.125]) / 128.0);
        let peak = case.rng.usize(..len);
        let whole = |at| if at == peak { case.pick(&[-127, 127]) } else { case.rng.i8(-127..=127) };
        values.extend((0..len).map(whole).map(|whole| Scalar::from(f64::from(whole) * unit)));
    }
    Ok(case.input_as(&case.dims(&[m, k], 1), Array::from_scalars(dtype, &[m, k], values)?))
}

/// Activations that may be rounded to 8 bits by block.
pub fn block_activations(case: &mut Builder) -> Result<Vec<Value>> {
    let m = [1, 3, 37, 70][case.number % 4];
    let (k, n) = (case.pick(&[32, 72, 160, 1088]), case.size(70).max(1));
    let dtype = if case.one_in(4) { DType::F16 } else { DType::F32 };
    let x = lossless_activations(case, dtype, [m, k])?;
    let format = WeightFormat::integers(case.pick(&[2, 4, 4, 8]), case.pick(&[16, 32, 32, 128, usize::MAX]));
    let (format, is_symmetric) = (format.expect("each width has a format"), case.rng.bool());
    let [quants, zeros, scales] = weights(case, format, [k, n], is_symmetric)?;
    let composite =
        Composite::Quantised { gemm: Box::new(Composite::MatMul), format, activations: Activations::Int8ByBlock };
    Ok(vec![case.graph.push(Op::Composite(composite), &[x, quants, zeros, scales])?])
}

/// Dynamic quantisation as it is exported. Every third case is a near miss: it multiplies some of the rows, has another
/// zero point, or scales by row.
pub fn dynamic_products(case: &mut Builder) -> Result<Vec<Value>> {
    let miss = (case.number % 3 == 2).then_some(case.number / 3 % 3);
    let (m, k) = (case.pick(&[2, 4, 20, 45]), case.pick(&[7, 64, 100, 1040]));
    let n = if miss == Some(2) { m } else { case.size(70).max(1) };
    let x = case.operand(DType::F32, &case.dims(&[m, k], usize::from(miss.is_none())))?;
    let shift = case.pick(&[0.0, 0.9, -2.0]);
    let x = case.graph.map_scalar(MapOp::Add, x, shift)?;
    let [mut bytes, scale, zero] = case.graph.dynamic_quantise(x)?;
    if miss == Some(0) {
        bytes = case.graph.slice(bytes, 0, Dim::ZERO, 1, (m / 2).into())?;
    }
    let zero = if miss == Some(1) { case.graph.scalar(DType::F32, 77) } else { case.graph.cast(zero, DType::F32)? };

    let dtype = case.pick(&[DType::I8, DType::U8]);
    let weights = quants(case, dtype, &[k, n]).map(|array| case.graph.constant(array))?;
    let zeros = floats(case, &[1, n], |case| if dtype == DType::I8 { 0.0 } else { case.rng.u8(100..150).into() })?;
    let shape = if miss == Some(2) { vec![m, 1] } else { case.pick(&[vec![], vec![n]]) };
    let scales = floats(case, &shape, |case| case.rng.f32() / 128.0)?;
    let integer = Composite::Integer { gemm: Box::new(Composite::MatMul) };
    let acc = case.graph.push(Op::Composite(integer), &[bytes, weights, zeros, zero])?;
    case.magnitude = (k as f64).sqrt();
    Ok(vec![case.graph.formula(mul(cast(acc, DType::F32), mul(scale, scales)))?])
}

/// Weights that become tiles of f16, bf16 and f32 in turn: each width, and blocks that do and do not hold whole runs.
pub fn matrix_dequantised(case: &mut Builder) -> Result<Vec<Value>> {
    let kinds = [
        (WeightFormat::Uint4 { block: 32 }, [104, 160, 112], true),
        (WeightFormat::Int8 { block: usize::MAX }, [100, 72, 56], false),
        (WeightFormat::Uint2 { block: 16 }, [50, 208, 61], false),
        (WeightFormat::Int8 { block: 6 }, [20, 44, 24], true),
    ];
    let dtype = [DType::F16, DType::BF16, DType::F32][case.number % 3];
    let (format, [m, k, n], is_symmetric) = kinds[case.number / 3 % kinds.len()];
    let x = case.dense(dtype, &dims(&[1, m, k]));
    let x = case.graph.squeeze(x, &[0])?;
    let [quants, zeros, scales] = weights(case, format, [k, n], is_symmetric)?;
    let y = case.graph.push(Op::Composite(Composite::MatMul.quantised(format)), &[x, quants, zeros, scales])?;
    // That is as precise as TF32, so the case holds with it on too.
    Ok(vec![if dtype == DType::F32 { case.graph.cast(y, DType::F16)? } else { y }])
}

/// Padded convs of bytes on each tile, with zero points for the weights and without, and with channels in vectors, in
/// words and in neither.
pub fn matrix_bytes(case: &mut Builder) -> Result<Vec<Value>> {
    let kinds = [(32, 104, false), (16, 56, true), (48, 112, true), (12, 200, false), (3, 60, true), (64, 24, false)];
    let (channels, filters, has_zeros) = kinds[case.number % kinds.len()];
    let dtype = if case.number % 3 == 2 { DType::I8 } else { DType::U8 };
    let x = quants(case, dtype, &[3, 6, 7, channels]).map(|array| case.input(array))?;
    let weights = quants(case, DType::I8, &[filters, 3, 3, channels]).map(|array| case.graph.constant(array))?;
    let zeros = floats(case, &[1, filters], |case| if has_zeros { case.rng.i8(..).into() } else { 0.0 })?;
    let zero = case.graph.scalar(DType::F32, if dtype == DType::U8 { 201 } else { -77 });
    let window = Window { pads: vec![(1, 1); 2], ..Window::new(&[3, 3]) };
    let composite = Composite::Integer { gemm: Box::new(Composite::Conv { window, groups: 1 }) };
    Ok(vec![case.graph.push(Op::Composite(composite), &[x, weights, zeros, zero])?])
}

/// K is large enough for split-K: GEMVs of floats and of bytes, and tiles of bytes.
pub fn large_k_packed(case: &mut Builder) -> Result<Vec<Value>> {
    let (m, k, n) = ([1, 2, 9][case.number % 3], 4200, 20);
    if case.number.is_multiple_of(3) {
        let (x, format) = (case.dense(DType::F32, &dims(&[m, k])), WeightFormat::Uint4 { block: 32 });
        let [quants, zeros, scales] = weights(case, format, [k, n], false)?;
        return Ok(vec![
            case.graph.push(Op::Composite(Composite::MatMul.quantised(format)), &[x, quants, zeros, scales])?,
        ]);
    }
    let x = quants(case, DType::U8, &[m, k]).map(|array| case.input(array))?;
    let [quants, zeros, _] = weights(case, WeightFormat::PER_COLUMN, [k, n], false)?;
    let zero = case.graph.scalar(DType::F32, 9);
    let composite = Composite::Integer { gemm: Box::new(Composite::MatMul) };
    Ok(vec![case.graph.push(Op::Composite(composite), &[x, quants, zeros, zero])?])
}
