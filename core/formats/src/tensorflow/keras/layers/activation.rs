//! Activation functions, by name and as layers.

use serde_json::Value as Json;
use tensorweft_graph::Result;

use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::layer::{Config, Layer};
use crate::tensorflow::keras::network::{class, is_standard};
use crate::tensorflow::ops::arithmetic::{gelu, leaky_relu};

/// What takes the place of a masked score.
const FAR_BELOW: f64 = -1e9;

/// Applies the function that `config` has under `key`.
pub fn of<'a>(l: &Layer<'a>, config: Config, key: &str, x: Value<'a>) -> Result<Value<'a>> {
    let stored = &config.0[key];
    match stored {
        Json::Null => Ok(x),
        Json::String(name) => named(l, name, x),
        _ if is_standard(stored) && class(stored) == "function" => {
            named(l, stored["config"].as_str().unwrap_or_default(), x)
        }
        _ if is_standard(stored) && matches!(class(stored), "ELU" | "LeakyReLU" | "ReLU") => {
            rectifier(class(stored), Config(&stored["config"]), x)
        }
        _ => unsupported(format!(
            "custom activation {}",
            stored["config"].as_str().unwrap_or(class(stored)).escape_debug()
        )),
    }
}

pub fn named<'a>(l: &Layer<'a>, name: &str, x: Value<'a>) -> Result<Value<'a>> {
    Ok(match name {
        "linear" => x,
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
        _ => return unsupported(format!("activation {}", name.escape_debug())),
    })
}

pub fn hard_sigmoid_slope(l: &Layer) -> f64 {
    if l.is_three() { 1.0 / 6.0 } else { 0.2 }
}

pub fn layer<'a>(l: &Layer<'a>, class: &str) -> Result<Value<'a>> {
    match class {
        "PReLU" => Ok(l.x()?.with("PRelu", l.weight("alpha")?)),
        "Softmax" => Ok(softmax(l.x()?, &l.config.ints("axis", -1)?, l.input()?.mask, l.is_three())),
        _ => rectifier(class, l.config, l.x()?),
    }
}

fn rectifier<'a>(class: &str, config: Config, x: Value<'a>) -> Result<Value<'a>> {
    Ok(match class {
        "ELU" => x.node("Elu", &[]).float("alpha", config.float("alpha", 1.0)?).one(),
        "LeakyReLU" => leaky_relu(x, config.float("negative_slope", config.float("alpha", 0.3)?)?),
        "ThresholdedReLU" => x.only_if(x.greater(config.float("theta", 1.0)?), 0.0),
        _ => {
            let (threshold, slope) = (config.float("threshold", 0.0)?, config.float("negative_slope", 0.0)?);
            let above = if threshold == 0.0 { x } else { x.only_if(x.greater(threshold), 0.0) };
            let above = if config.has("max_value") {
                above.clip(0.0, config.float("max_value", 0.0)?)
            } else {
                above.map("Relu")
            };
            if slope == 0.0 { above } else { above + (x - threshold).min(0.0) * slope }
        }
    })
}

/// A row that is all masked is spread evenly, or with `zero_masked` is zeros.
pub fn softmax<'a>(x: Value<'a>, axes: &[i64], mask: Option<Value<'a>>, zero_masked: bool) -> Value<'a> {
    let x = mask.map_or(x, |mask| x.only_if(mask, FAR_BELOW));
    let shares = match *axes {
        [axis] => x.node("Softmax", &[]).int("axis", axis).one(),
        _ => (x - x.reduce("ReduceLogSumExp", axes, true)).map("Exp"),
    };
    mask.filter(|_| zero_masked).map_or(shares, |mask| shares.only_if(mask, 0.0))
}
