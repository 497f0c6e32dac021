//! The error bounds that the kernels' math library states, against f64, and conversions that must be exact.

use fastrand::Rng;
use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Bytes, DType, Graph, MapOp, Scalar, Value};
use tensorweft_runtime::{DeviceHandle, Program};
use tensorweft_tests::compare;

type Test = fn(&DeviceHandle);

pub const TESTS: [(&str, Test); 4] = [
    ("math_functions_keep_their_bounds", functions_keep_their_bounds),
    ("math_pow_keeps_its_bound", pow_keeps_its_bound),
    ("math_remainder_is_exact", remainder_is_exact),
    ("math_halves_convert_exactly", halves_convert_exactly),
];

const SAMPLES: usize = 40_000;

fn apply(device: &DeviceHandle, op: MapOp, operands: &[Array]) -> Array {
    let mut graph = Graph::new();
    let inputs: Vec<Value> = operands.iter().map(|operand| graph.input(operand.ty())).collect();
    graph.outputs = vec![graph.map(op, &inputs).unwrap()];
    let program = Program::compile(graph, device, true).unwrap();
    let outputs = block_on(program.run(operands.iter().cloned().map(Data::Host).collect())).unwrap();
    block_on(outputs[0].read()).unwrap()
}

/// Floats of every size but the subnormal, and floats spread evenly over a few ranges.
fn samples(seed: u64) -> Array {
    let mut rng = Rng::with_seed(seed);
    let draw = |at: usize| match [0.0, 1.0, 6.0, 100.0][at % 4] {
        0.0 => f32::from_bits(rng.u32(0x80_0000..0x7f80_0000) | rng.u32(..2) << 31),
        range => (rng.f32() * 2.0 - 1.0) * range,
    };
    Array::from_vec((0..SAMPLES).map(draw).collect(), &[SAMPLES]).unwrap()
}

/// `bound` gives the relative error allowed for the operands.
fn assert_within(device: &DeviceHandle, op: MapOp, operands: &[Array], bound: impl Fn(&[Scalar]) -> f64) {
    for (at, found) in apply(device, op, operands).scalars().map(Scalar::as_f64).enumerate() {
        let arguments: Vec<Scalar> = operands.iter().map(|operand| operand.get(at)).collect();
        let (exact, rounded) = (op.apply(DType::F64, &arguments).as_f64(), op.apply(DType::F32, &arguments).as_f64());
        // Near the least normal float, a factor of the result may have been flushed to zero.
        let close = (found - exact).abs() <= bound(&arguments) * exact.abs() + 2e-37;
        let same = found == rounded || (found.is_nan() && exact.is_nan());
        assert!(same || (exact.is_finite() && close), "{op:?} of {arguments:?} is {found:e} instead of {exact:e}");
    }
}

fn functions_keep_their_bounds(device: &DeviceHandle) {
    use MapOp::*;
    let x = [samples(1)];
    let bounds = [(Exp, 3e-7), (Log, 4e-7), (Tanh, 6e-7), (Sigmoid, 5e-7), (Erf, 5e-7), (Sin, 5e-7), (Cos, 5e-7)];
    for (op, bound) in bounds {
        assert_within(device, op, &x, |_| bound);
    }
    assert_within(device, Gelu, &x, |x| 1e-6 * (1.0 + x[0].as_f64().clamp(-20.0, 0.0).powi(2) / 4.0));
}

fn pow_keeps_its_bound(device: &DeviceHandle) {
    let mut rng = Rng::with_seed(2);
    let exponent = |at: usize| if at % 3 == 1 { rng.i32(-20..20) as f32 } else { rng.f32() * 8.0 - 4.0 };
    let y = Array::from_vec((0..SAMPLES).map(exponent).collect(), &[SAMPLES]).unwrap();
    let bound = |x: &[Scalar]| 4e-7 * (2.0 + (x[1].as_f64() * x[0].as_f64().abs().ln()).abs());
    assert_within(device, MapOp::Pow, &[samples(3), y], bound);

    let small = [[3.0f32, -3.0, 7.0, 10.0], [2.0, 3.0, 5.0, 7.0]].map(|x| Array::from_vec(x.to_vec(), &[4]).unwrap());
    assert_eq!(apply(device, MapOp::Pow, &small).to_vec::<f32>().unwrap(), [9.0, -27.0, 16_807.0, 1e7]);
}

fn remainder_is_exact(device: &DeviceHandle) {
    let mut y = samples(5).to_vec::<f32>().unwrap();
    Rng::with_seed(6).shuffle(&mut y);
    assert_within(device, MapOp::Rem, &[samples(4), Array::from_vec(y, &[SAMPLES]).unwrap()], |_| 0.0);
}

fn halves_convert_exactly(device: &DeviceHandle) {
    for dtype in [DType::F16, DType::BF16] {
        let cast = |x: &Array, to: DType| {
            let expected = Array::from_scalars(to, x.shape(), x.scalars()).unwrap();
            compare(&apply(device, MapOp::Cast(to), std::slice::from_ref(x)), &expected, 0.0, 0.0).unwrap();
            expected
        };
        let all = Array::from_bytes(dtype, vec![1 << 16], Bytes::new((0..=u16::MAX).collect::<Vec<_>>())).unwrap();
        let wide = cast(&all, DType::F32).to_vec::<f32>().unwrap();
        // Every value, every tie between two, and the floats beside each tie.
        let around = |pair: &[f32]| {
            let tie = pair[0] + (pair[1] - pair[0]) / 2.0;
            [pair[0], tie.next_down(), tie, tie.next_up()]
        };
        let values: Vec<f32> = wide.windows(2).flat_map(around).chain([65_519.996, 65_520.0, f32::MAX]).collect();
        cast(&Array::from_vec(values.clone(), &[values.len()]).unwrap(), dtype);
    }
}
