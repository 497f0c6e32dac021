//! Activation functions. Where two pieces meet, the one that is chosen has the slope that PyTorch gives.

use tensorweft_ops::math::{finite_log1p, magnitude};

use super::elementwise::map;
use super::prelude::*;

pub const SELU_ALPHA: f64 = 1.673_263_192_176_818_8;
pub const SELU_GAMMA: f64 = 1.050_701_022_148_132_3;

pub fn relu(cx: &mut Context) -> ImportResult<Value> {
    cx.build(max(cx.input(0)?, 0.0))
}

pub fn clip(cx: &mut Context) -> ImportResult<Value> {
    let mut x = cx.input(0)?;
    for (index, name, op) in [(1, "min", MapOp::Max), (2, "max", MapOp::Min)] {
        if let Some(bound) = cx.attribute::<f64>(name)? {
            x = cx.graph.map_scalar(op, x, bound)?;
        } else if let Some(bound) = cx.optional(index) {
            let bound = cx.graph.reshape(bound, &[])?;
            x = cx.graph.map(op, &[x, bound])?;
        }
    }
    Ok(x)
}

pub fn leaky_relu(cx: &mut Context) -> ImportResult<Value> {
    let alpha = cx.get("alpha", 0.01)?;
    cx.formula(|x| leaky(x, alpha))
}

pub fn prelu(cx: &mut Context) -> ImportResult<Value> {
    cx.since(7)?;
    let (x, slope) = (cx.input(0)?, cx.input(1)?);
    cx.build(leaky(x, slope))
}

pub fn leaky(x: Value, slope: impl Into<Formula>) -> Formula {
    select(less(0.0, x), x, mul(x, slope))
}

pub fn thresholded_relu(cx: &mut Context) -> ImportResult<Value> {
    let alpha = cx.get("alpha", 1.0)?;
    cx.formula(|x| select(less(alpha, x), x, 0.0))
}

pub fn elu(cx: &mut Context) -> ImportResult<Value> {
    let alpha = cx.get("alpha", 1.0)?;
    cx.formula(|x| exponential_below_zero(x, alpha))
}

pub fn selu(cx: &mut Context) -> ImportResult<Value> {
    let (alpha, gamma) = (cx.get("alpha", SELU_ALPHA)?, cx.get("gamma", SELU_GAMMA)?);
    cx.formula(|x| mul(exponential_below_zero(x, alpha), gamma))
}

pub fn exponential_below_zero(x: Value, alpha: f64) -> Formula {
    select(less(0.0, x), x, mul(sub(exp(x), 1.0), alpha))
}

pub fn celu(cx: &mut Context) -> ImportResult<Value> {
    let alpha = cx.get("alpha", 1.0)?;
    cx.formula(|x| select(less(0.0, x), x, mul(sub(exp(div(x, alpha)), 1.0), alpha)))
}

pub fn gelu(cx: &mut Context) -> ImportResult<Value> {
    match cx.get("approximate", "none")? {
        "none" => map(cx, MapOp::Gelu),
        "tanh" => map(cx, MapOp::GeluTanh),
        other => unsupported(format_args!("approximation {other:?}")),
    }
}

pub fn hard_sigmoid(cx: &mut Context) -> ImportResult<Value> {
    let (alpha, beta) = (cx.get("alpha", 0.2)?, cx.get("beta", 0.5)?);
    cx.formula(|x| ramp(x, alpha, beta))
}

pub fn hard_swish(cx: &mut Context) -> ImportResult<Value> {
    cx.formula(|x| mul(x, ramp(x, 1.0 / 6.0, 0.5)))
}

fn ramp(x: Value, slope: f64, offset: f64) -> Formula {
    min(max(add(mul(x, slope), offset), 0.0), 1.0)
}

pub fn swish(cx: &mut Context) -> ImportResult<Value> {
    let alpha = cx.get("alpha", 1.0)?;
    cx.formula(|x| mul(x, if alpha == 1.0 { sigmoid(x) } else { sigmoid(mul(x, alpha)) }))
}

pub fn swiglu(cx: &mut Context) -> ImportResult<Value> {
    let (alpha, value) = (cx.get("alpha", 1.0)?, cx.widen(cx.input(1)?)?);
    cx.formula(|gate| mul(mul(gate, sigmoid(mul(gate, alpha))), value))
}

pub fn softplus(cx: &mut Context) -> ImportResult<Value> {
    cx.formula(log_1p_exp)
}

/// PyTorch exports `logsigmoid` as the logarithm of a sigmoid, which underflows where that function does not.
pub fn logarithm(cx: &mut Context) -> ImportResult<Value> {
    let operand = cx.input(0)?;
    let node = cx.graph.node(operand);
    let (Op::Map(MapOp::Sigmoid), &[x]) = (&node.op, &node.inputs[..]) else {
        return super::elementwise::map(cx, MapOp::Log);
    };
    let wide = cx.widen(x)?;
    let negated = cx.build(neg(wide))?;
    cx.narrow(neg(log_1p_exp(negated)), x)
}

pub fn mish(cx: &mut Context) -> ImportResult<Value> {
    cx.formula(|x| mul(x, tanh(log_1p_exp(x))))
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
pub fn log_1p_exp(x: Value) -> Formula {
    add(select(less(x, 0.0), 0.0, x), finite_log1p(&exp(-magnitude(&x.into()))))
}

pub fn softsign(cx: &mut Context) -> ImportResult<Value> {
    cx.formula(|x| div(x, add(abs(x), 1.0)))
}

pub fn shrink(cx: &mut Context) -> ImportResult<Value> {
    let (x, bias, limit) = (cx.input(0)?, cx.get("bias", 0.0)?, cx.get("lambd", 0.5)?);
    let real = ops::as_float(cx.graph, x)?;
    cx.narrow(select(less(real, -limit), add(real, bias), select(less(limit, real), sub(real, bias), 0.0)), x)
}
