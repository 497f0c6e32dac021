//! Maps: every op on every dtype at its awkward values, and chains over broadcast shapes.

use tensorweft_graph::MapOp::{self, *};
use tensorweft_graph::{Array, DType, Dim, Result, Scalar, Value};

use tensorweft_graph::formula;

use crate::Builder;

pub const OPS: &[MapOp] = &[
    Neg, Abs, Sign, Floor, Ceil, Round, Sqrt, Exp, Log, Sin, Cos, Tanh, Erf, Sigmoid, Gelu, GeluTanh, IsNan, Not, Add,
    Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight, Equal, Less, LessEqual,
];

pub fn edges(dtype: DType) -> Array {
    let mut values = vec![Scalar::lowest(dtype), Scalar::highest(dtype)];
    if dtype.is_float() {
        values.extend(
            [f64::NAN, 0.0, 1.0, -1.0, 0.5, -1.5, 2.5, 2.0, -3.0, 0.013, 13.25, -13.25, 45.0, -45.0, 300.0, -1000.0]
                .map(Scalar::from),
        );
    } else {
        values.extend(
            [0i64, 1, -1, 2, -3, 7, 31, 32, 33, 63, 64, -100, 70_000, (1 << 40) + 1, -(1 << 53) - 1].map(Scalar::from),
        );
    }
    Array::from_scalars(dtype, &[values.len()], values).expect("the shape fits")
}

pub fn edge_values(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = DType::ALL[case.number % DType::ALL.len()];
    let x = case.input(edges(dtype));
    let column = case.graph.unsqueeze(x, 1)?;
    let ops = OPS.iter().filter(|op| op.result(dtype).is_some());
    let mut outputs = ops.map(|&op| case.graph.map(op, &[x, column][..op.arity()])).collect::<Result<Vec<_>>>()?;
    let shape = case.graph.shape(x).to_vec();
    let condition = case.dense(DType::Bool, &shape);
    outputs.push(case.graph.map(Select, &[condition, x, column])?);
    Ok(outputs)
}

pub fn casts(case: &mut Builder) -> Result<Vec<Value>> {
    let x = case.input(edges(DType::ALL[case.number % DType::ALL.len()]));
    // Every value is exact or rounded once, so nothing may be lost against a magnitude.
    case.magnitude = 0.0;
    DType::ALL.iter().map(|&dtype| case.graph.cast(x, dtype)).collect()
}

pub fn broadcast_maps(case: &mut Builder) -> Result<Vec<Value>> {
    let dtype = if case.one_in(3) { case.pick(&DType::ALL[1..]) } else { DType::F32 };
    let shape = if case.one_in(4) { case.shape(1..=2, 300) } else { case.shape(0..=4, 9) };
    let x = case.operand(dtype, &case.dims(&shape, 2))?;
    Ok(vec![maps(case, x, 5)?])
}

/// An operand that broadcasts to the shape of `x`.
pub fn partner(case: &mut Builder, dtype: DType, x: Value) -> Result<Value> {
    let whole = case.graph.shape(x).to_vec();
    let first = if case.rng.bool() { 0 } else { case.rng.usize(..=whole.len()) };
    let has_unit_axes = case.rng.bool();
    let mut operand_dim = |dim: &Dim| {
        let bindable = dim.known().is_some() || dim.as_symbol().is_some();
        if !bindable || (has_unit_axes && case.rng.bool()) { Dim::ONE } else { dim.clone() }
    };
    let shape: Vec<Dim> = whole[first..].iter().map(&mut operand_dim).collect();
    case.weights(dtype, &shape)
}

/// Up to `most` maps of `x` that keep its shape and dtype, and that do not amplify its errors.
pub fn maps(case: &mut Builder, mut x: Value, most: usize) -> Result<Value> {
    let dtype = case.graph.dtype(x);
    for _ in 0..case.rng.usize(..=most) {
        x = match case.rng.usize(..10) {
            _ if dtype == DType::Bool => case.graph.map(Not, &[x])?,
            0..=3 => {
                let (op, other) = (case.pick(&[Add, Add, Add, Sub, Mul, Min, Max]), partner(case, dtype, x)?);
                case.graph.map(op, &if case.rng.bool() { [x, other] } else { [other, x] })?
            }
            4 => case.graph.map_scalar(Max, x, 0)?,
            5 => case.graph.map_scalar(Min, x, 1)?,
            6 => {
                let (condition, other) = (partner(case, DType::Bool, x)?, partner(case, dtype, x)?);
                case.graph.map(Select, &[condition, x, other])?
            }
            7 if dtype.is_float() => {
                let gate = case.graph.map(Sigmoid, &[x])?;
                case.graph.map(Mul, &[x, gate])?
            }
            _ => {
                let op = case.pick(if dtype.is_float() { &[Tanh, Gelu, Erf, Abs, Neg] } else { &[Neg, Abs, Not] });
                case.graph.map(op, &[x])?
            }
        };
    }
    Ok(x)
}

/// What often follows a composite op: a bias, a residual and a clamp or a gate, other maps, and a change of layout.
pub fn epilogue(case: &mut Builder, mut x: Value) -> Result<Vec<Value>> {
    let (dtype, shape) = (case.graph.dtype(x), case.graph.shape(x).to_vec());
    let bindable = shape.iter().all(|dim| dim.known().is_some() || dim.as_symbol().is_some());
    if dtype != DType::Bool && bindable && case.rng.bool() {
        let bias = case.weights(dtype, &shape[shape.len().saturating_sub(1)..])?;
        x = case.graph.map(Add, &[x, bias])?;
        if case.rng.bool() {
            let residual = case.dense(dtype, &shape);
            x = case.graph.map(Add, &[residual, x])?;
        }
        if case.rng.bool() {
            x = case.graph.map_scalar(Max, x, 0)?;
        } else if case.one_in(3) {
            let gate = case.dense(dtype, &shape);
            x = case.graph.formula(formula::select(formula::less(0.0, gate), x, 0.0))?;
        } else if dtype.is_float() && case.rng.bool() {
            let ramp =
                case.graph.formula(formula::min(formula::max(formula::add(formula::mul(x, 0.75), 0.5), 0.0), 1.0))?;
            // A hard swish, or a near miss.
            let factor = if case.one_in(4) { bias } else { x };
            x = case.graph.map(Mul, &[factor, ramp])?;
        }
    }
    x = maps(case, x, 2)?;
    if case.one_in(4) {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        case.rng.shuffle(&mut order);
        x = case.graph.permute(x, &order)?;
    }
    Ok(vec![x])
}
