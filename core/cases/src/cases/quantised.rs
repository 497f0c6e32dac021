//! GEMMs with quantised weights, and the storage types.

use tensorweft_graph::formula::{add, cast, dequantised, max, min, quantised};
use tensorweft_graph::{Array, Composite, DType, MapOp, Op, Result, Scalar, Value, WeightFormat, Window, dims};

use super::elementwise::epilogue;
use crate::Builder;

/// Bytes over their whole range.
pub(super) fn quants(case: &mut Builder, dtype: DType, shape: &[usize]) -> Result<Array> {
    let low = if dtype.is_signed() { -128 } else { 0 };
    Array::from_scalars(
        dtype,
        shape,
        (0..shape.iter().product()).map(|_: usize| Scalar::from(low + case.rng.i64(0..256))),
    )
}

pub(super) fn floats(case: &mut Builder, shape: &[usize], draw: impl Fn(&mut Builder) -> f32) -> Result<Value> {
    let values = (0..shape.iter().product()).map(|_: usize| draw(case)).collect();
    Ok(case.graph.constant(Array::from_vec(values, shape)?))
}

/// A GEMM, the shapes of its input and its weights, and its K and N.
fn gemm(case: &mut Builder) -> (Composite, [Vec<usize>; 2], [usize; 2]) {
    let n = case.size(70).max(1);
    if case.one_in(3) {
        let (size, stride, channels) = (case.pick(&[1, 3, 3]), case.pick(&[1, 1, 2]), case.size(40).max(1));
        let window =
            Window { strides: vec![stride; 2], pads: vec![(size / 2, size / 2); 2], ..Window::new(&[size; 2]) };
        let x = vec![case.size(2), case.rng.usize(1..7), case.rng.usize(1..7), channels];
        return (
            Composite::Conv { window, groups: 1 },
            [x, vec![n, size, size, channels]],
            [size * size * channels, n],
        );
    }
    let (m, k) = (if case.one_in(3) { 1 } else { case.size(30) }, 4 * case.size(80).max(1));
    (Composite::MatMul, [vec![m, k], vec![k, n]], [k, n])
}

pub fn quantised_weights(case: &mut Builder) -> Result<Vec<Value>> {
    let (gemm, [x, mut stored], [k, n]) = gemm(case);
    let (bits, block) = match gemm {
        Composite::MatMul => (case.pick(&[2, 4, 4, 8]), case.pick(&[12, 16, 32, 128, usize::MAX])),
        _ => (8, usize::MAX),
    };
    stored[0] /= 8 / bits;
    let dtype = if bits == 8 && case.rng.bool() { DType::I8 } else { DType::U8 };
    let float = if case.one_in(4) { case.pick(&[DType::F16, DType::BF16]) } else { DType::F32 };
    let x = case.operand(float, &case.dims(&x, 1))?;
    let weights = quants(case, dtype, &stored)?;
    let parameters = [k.div_ceil(block), n];
    let range = 1u16 << bits;
    let fraction = if case.one_in(4) { 0.37 } else { 0.0 };
    let zeros = floats(case, &parameters, |case| f32::from(case.rng.u16(..range / 2)) + fraction)?;
    let scales = floats(case, &parameters, |case| case.rng.f32() / f32::from(range))?;
    case.magnitude = (k as f64).sqrt();
    let operands = [x, case.graph.constant(weights), zeros, scales];
    let format = WeightFormat::integers(bits, block).expect("each width has a format");
    case.graph.push(Op::Composite(gemm.quantised(format)), &operands).and_then(|y| epilogue(case, y))
}

/// Bytes that pass from one GEMM to the next, and to the sum after it.
pub fn integer_regions(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, width) = ([DType::I8, DType::U8][case.number % 2], case.rng.usize(1..100));
    let shape = [case.rng.usize(1..30), width];
    let mut bytes = quants(case, dtype, &shape).map(|array| case.input(array))?;
    let (zeros, zero) = (floats(case, &[1, width], |_| 0.0)?, case.graph.scalar(DType::F32, 5));
    for layer in 0..3 {
        let weights = quants(case, DType::I8, &[width, width]).map(|array| case.graph.constant(array))?;
        let acc = case.graph.push(
            Op::Composite(Composite::Integer { gemm: Box::new(Composite::MatMul) }),
            &[bytes, weights, zeros, zero],
        )?;
        let mut next = cast(quantised(cast(acc, DType::F32), 1024.0, 5.0), dtype);
        if layer > 0 && case.rng.bool() {
            let sum =
                add(dequantised(cast(next, DType::F32), 1024.0, 5.0), dequantised(cast(bytes, DType::F32), 512.0, 5.0));
            next = cast(quantised(sum, 2048.0, 5.0), dtype);
        }
        bytes = case.graph.formula(next)?;
    }
    Ok(vec![bytes])
}

pub fn integer_products(case: &mut Builder) -> Result<Vec<Value>> {
    let (gemm, shapes, [_, n]) = gemm(case);
    integer_product(case, gemm, shapes, n)
}

pub fn integer_depthwise(case: &mut Builder) -> Result<Vec<Value>> {
    let size = case.pick(&[3, 3, 5]);
    let channels = case.rng.usize(2..90);
    let window = Window {
        strides: vec![case.pick(&[1, 1, 2]); 2],
        dilations: vec![case.pick(&[1, 1, 2]); 2],
        pads: vec![(size - 1, size / 2); 2],
        ..Window::new(&[size; 2])
    };
    let x = vec![case.rng.usize(1..3), case.rng.usize(4..9), case.rng.usize(4..18), channels];
    let gemm = Composite::Conv { window, groups: channels };
    integer_product(case, gemm, [x, vec![channels, size, size, 1]], channels)
}

fn integer_product(
    case: &mut Builder,
    gemm: Composite,
    [shape, stored]: [Vec<usize>; 2],
    n: usize,
) -> Result<Vec<Value>> {
    let [x_dtype, weight_dtype] = [(); 2].map(|()| case.pick(&[DType::U8, DType::I8]));
    let x = quants(case, x_dtype, &shape)?;
    let weights = quants(case, weight_dtype, &stored)?;
    let symmetric = case.rng.bool();
    let zeros = floats(case, &[1, n], |case| if symmetric { 0.0 } else { case.rng.u8(..128).into() })?;
    let zero = Array::scalar(DType::F32, case.rng.i64(0..128));
    let operands = [case.input_as(&case.dims(&shape, 1), x), case.graph.constant(weights), zeros, case.input(zero)];
    let acc = case.graph.push(Op::Composite(Composite::Integer { gemm: Box::new(gemm) }), &operands)?;
    if case.rng.bool() {
        return Ok(vec![acc]);
    }
    let real = case.graph.cast(acc, DType::F32)?;
    let first = cast(quantised(real, 4096.0, 100.0), x_dtype);
    if case.one_in(3) {
        return Ok(vec![case.graph.formula(first)?]);
    }
    // The end of a residual block. Scales are powers of two, so that every device rounds alike.
    let shape = case.graph.shape(acc).to_vec();
    let other = if shape.iter().all(|dim| dim.known().is_some() || dim.as_symbol().is_some()) {
        case.dense(weight_dtype, &shape)
    } else {
        case.graph.cast(real, weight_dtype)?
    };
    let sum =
        add(dequantised(cast(first, DType::F32), 4096.0, 100.0), dequantised(cast(other, DType::F32), 2048.0, 3.0));
    let sum = if case.rng.bool() { min(max(sum, 0.0), 300_000.0) } else { sum };
    let last = case.pick(&[x_dtype, weight_dtype]);
    Ok(vec![case.graph.formula(cast(quantised(sum, 8192.0, 20.0), last))?])
}

/// Floats at and beside every half step of a scale, and past both ends of the bytes.
pub fn requantised_ties(case: &mut Builder) -> Result<Vec<Value>> {
    let (dtype, zero) = [(DType::U8, 131.0), (DType::I8, -6.0)][case.number % 2];
    // Dividing by a power of two is exact on any device. Other scales stay clear of the ties.
    let (scale, nudge) = if case.number % 4 < 2 { (0.125, 0) } else { (case.rng.f32() + 0.01, 8) };
    let ties = (-280..280).map(|halves| (halves as f32 / 2.0 + 0.5) * scale).filter(|tie| *tie != 0.0);
    let beside =
        |tie: f32| [-nudge - 1, nudge, nudge + 1].map(|ulps| f32::from_bits(tie.to_bits().wrapping_add_signed(ulps)));
    let values: Vec<f32> =
        ties.flat_map(beside).chain([0.0, 3e38, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]).collect();
    let x = case.input(Array::from_vec(values.clone(), &[values.len()])?);
    Ok(vec![case.graph.formula(cast(quantised(x, f64::from(scale), zero), dtype))?])
}

/// Every code of a type is widened, and floats are narrowed to it.
pub fn storage_types(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = DType::STORAGE[case.number % DType::STORAGE.len()];
    let codes: Vec<u8> = (0..=u8::MAX >> (8 - dtype.bits())).collect();
    let codes = case.input(Array::from_vec(codes.clone(), &[codes.len()])?);
    let stored = case.graph.bitcast(codes, dtype)?;
    let x = case.dense(DType::F32, &dims(&[99]));
    let x = case.graph.map_scalar(MapOp::Mul, x, 8)?;
    let narrowed = case.graph.cast(x, dtype)?;
    Ok(vec![case.graph.cast(stored, DType::F32)?, case.graph.bitcast(narrowed, DType::U8)?])
}
