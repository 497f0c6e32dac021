//! Activation functions, by name and as layers.

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::config::Config;
use crate::tensorflow::keras::dtypes;
use crate::tensorflow::keras::entry::{class, is_standard};
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::arithmetic::{gelu, leaky_relu};

/// What takes the place of a masked score.
const FAR_BELOW: f64 = -1e9;

pub fn real(x: Value) -> Value {
    x.cast(dtypes::real(x.dtype()))
}

/// For functions that keep integers as they are.
pub fn operand(x: Value) -> Value {
    if x.dtype().is_float() { real(x) } else { x }
}

/// Applies the function that `config` has under `key`.
pub fn of<'a>(l: &Layer<'a>, config: Config<'a>, key: &str, x: Value<'a>) -> Result<Value<'a>> {
    let stored = config.get(key);
    match stored {
        Json::Null => Ok(operand(x)),
        Json::String(name) => named(l, name, x),
        _ if is_standard(stored) && class(stored) == "function" => {
            named(l, stored["config"].as_str().unwrap_or_default(), x)
        }
        _ if is_standard(stored) && matches!(class(stored), "ELU" | "LeakyReLU" | "ReLU") => {
            rectifier(class(stored), l.config_of(stored), x)
        }
        _ => unsupported(format!(
            "custom activation {}",
            stored["config"].as_str().unwrap_or(class(stored)).escape_debug()
        )),
    }
}

pub fn named<'a>(l: &Layer<'a>, name: &str, x: Value<'a>) -> Result<Value<'a>> {
    let x = if matches!(name, "linear" | "relu" | "relu6") { operand(x) } else { real(x) };
    Ok(match name {
        "linear" => x,
        "relu" if !x.dtype().is_float() => x.max(0.0),
        "celu" => x.map("Celu"),
        "elu" => x.map("Elu"),
        "exponential" => x.map("Exp"),
        "gelu" => gelu(x, false),
        "gelu_new" => gelu(x, true),
        "hard_sigmoid" => x.node("HardSigmoid", &[]).float("alpha", hard_sigmoid_slope(l)).one(),
        "hard_silu" | "hard_swish" => x.map("HardSwish"),
        "hard_tanh" => x.clip(-1.0, 1.0),
        "leaky_relu" => leaky_relu(x, 0.2),
        "log_softmax" => x.map("LogSoftmax"),
        "mish" => x.map("Mish"),
        "relu" => x.map("Relu"),
        "relu6" => x.clip(0.0, 6.0),
        "selu" => x.map("Selu"),
        "sigmoid" => x.map("Sigmoid"),
        "silu" | "swish" => x * x.map("Sigmoid"),
        "softmax" => x.map("Softmax"),
        "softplus" => x.map("Softplus"),
        "softsign" => x.map("Softsign"),
        "tanh" => x.map("Tanh"),
        "glu" => gated(x, -1),
        "hard_shrink" => shrunk(x, 0.5, 0.0),
        "log_sigmoid" => -(-x).map("Softplus"),
        "soft_shrink" => shrunk(x, 0.5, 0.5),
        "sparse_plus" => x.only_if(x.greater(1.0), ((x + 1.0).max(0.0) * 0.5).with("Pow", 2.0)),
        "sparse_sigmoid" => ((x + 1.0) * 0.5).clip(0.0, 1.0),
        "sparsemax" => sparsemax(x),
        "squareplus" => squareplus(x, 4.0),
        "tanh_shrink" => x - x.map("Tanh"),
        _ => return unsupported(format!("activation {}", name.escape_debug())),
    })
}

pub fn gated(x: Value, axis: i64) -> Value {
    let halves = x.split(axis, 2);
    halves[0] * halves[1].map("Sigmoid")
}

pub fn shrunk(x: Value, limit: f64, by: f64) -> Value {
    x.node("Shrink", &[]).float("lambd", limit).float("bias", by).one()
}

pub fn squareplus(x: Value, b: f64) -> Value {
    (x + (x * x + b).map("Sqrt")) * 0.5
}

/// The nearest point of the simplex, along the last axis.
pub fn sparsemax(x: Value) -> Value {
    let sorted = x.node("TopK", &[x.len(-1).list()]).many(2)[0];
    let excess = sorted.with("CumSum", x.builder.int(-1)) - 1.0;
    let level = (excess / (x.len(-1).range() + 1.0).cast(x.dtype())).reduce("ReduceMax", &[-1], true);
    (x - level).max(0.0)
}

pub fn hard_sigmoid_slope(l: &Layer) -> f64 {
    if l.is_three() { 1.0 / 6.0 } else { 0.2 }
}

pub fn layer<'a>(l: &Layer<'a>, class: &str) -> Result<Value<'a>> {
    match class {
        "PReLU" => Ok(l.x()?.with("PRelu", l.weight("alpha")?)),
        "Softmax" => masked_softmax(l),
        _ => rectifier(class, l.config, l.input()?.value),
    }
}

pub fn rectifier<'a>(class: &str, config: Config, x: Value<'a>) -> Result<Value<'a>> {
    let is_whole = x.dtype().is_integer() && class == "ReLU" && config.float("negative_slope", 0.0)? == 0.0;
    let x = if is_whole { x } else { real(x) };
    Ok(match class {
        "ELU" => x.node("Elu", &[]).float("alpha", config.float("alpha", 1.0)?).one(),
        "LeakyReLU" => leaky_relu(x, config.float("negative_slope", config.float("alpha", 0.3)?)?),
        "ThresholdedReLU" => x.only_if(x.greater(config.float("theta", 1.0)?), 0.0),
        _ => {
            let (threshold, slope) = (config.float("threshold", 0.0)?, config.float("negative_slope", 0.0)?);
            let above =
                if threshold == 0.0 && !is_whole { x.map("Relu") } else { x.only_if(x.greater(threshold), 0.0) };
            let above = if config.has("max_value") { above.clip(0.0, config.float("max_value", 0.0)?) } else { above };
            if slope == 0.0 { above } else { above + (x - threshold).min(0.0) * slope }
        }
    })
}

/// Those of a softmax. A setting of `None` means all.
pub fn softmax_axes(l: &Layer, x: Value, given: Option<Vec<i64>>) -> Result<Vec<i64>> {
    if l.config.is_none("axis") { Ok((0..x.rank()?).collect()) } else { Ok(given.unwrap_or(vec![-1])) }
}

/// `op` is Softmax or LogSoftmax, which treats the `axes` as one.
pub fn softmax<'a>(op: &'static str, x: Value<'a>, axes: &[i64]) -> Value<'a> {
    if let [axis] = *axes {
        return x.node(op, &[]).int("axis", axis).one();
    }
    let shifted = x - x.reduce("ReduceMax", axes, true);
    let total = shifted.map("Exp").reduce("ReduceSum", axes, true);
    if op == "Softmax" { shifted.map("Exp") / total } else { shifted - total.map("Log") }
}

/// A row that is all masked is spread evenly in Keras 2, and is zeros in Keras 3.
fn masked_softmax<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let x = l.x()?;
    let axes = softmax_axes(l, x, Some(l.config.ints("axis", -1)?))?;
    let selects = l.config.flag("robust_masking", false)? || l.is_since(13);
    let Some(mask) = l.tensor("mask")?.map(|mask| mask.value).or(l.input()?.mask) else {
        return Ok(softmax("Softmax", x, &axes));
    };
    let weights = mask.cast(x.dtype());
    if mask.dtype() != DType::Bool && !selects {
        let shares = softmax("Softmax", x + (-weights + 1.0) * FAR_BELOW, &axes);
        return Ok(if l.is_three() { shares * weights } else { shares });
    }
    let mask = if mask.dtype() == DType::Bool { mask } else { weights.greater(0.5) };
    let shares = softmax("Softmax", x.only_if(mask, FAR_BELOW), &axes);
    Ok(if l.is_three() { shares.only_if(mask, 0.0) } else { shares })
}
