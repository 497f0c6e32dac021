//! Layers after Keras' own `quantize("int8")`. A weight is its codes divided by a scale.

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::entry::{class, name};
use crate::tensorflow::keras::layer::Layer;

const LARGEST_CODE: f64 = 127.0;
const USUAL_EPSILON: f64 = 1e-7;

pub fn is_int8(l: &Layer) -> bool {
    let policy = l.config.get("dtype");
    policy["config"]["mode"] == "int8" || policy.as_str().is_some_and(|name| name.starts_with("int8_from"))
}

/// The next weight.
pub fn codes<'a>(l: &Layer<'a>, role: &str) -> Result<Value<'a>> {
    let array = l.next_array(role)?;
    if array.dtype() != DType::I8 {
        return unsupported(format!("an int8 layer with weights of {}", array.dtype()));
    }
    Ok(l.translator.weight(&format!("{}/{role}", name(l.entry)), array, |_| {}))
}

/// The input times `kernel`. Unless only the weights are quantised, each row of the input is too.
pub fn project<'a>(l: &Layer<'a>, kernel: Value<'a>) -> Result<Value<'a>> {
    let (x, scale) = (l.x()?, l.weight("kernel_scale")?);
    let y = match input_epsilon(l.config.get("quantization_config"))? {
        None => x.with("MatMul", kernel.cast(x.dtype())),
        Some(epsilon) => {
            let gain = x.number(LARGEST_CODE) / (x.map("Abs").reduce("ReduceMax", &[-1], true) + epsilon);
            let rows = (x * gain).map("Round").clip(-LARGEST_CODE, LARGEST_CODE).cast(DType::I8);
            rows.with("MatMulInteger", kernel).cast(x.dtype()) / gain
        }
    };
    Ok((y / scale).refusing_training("a quantised layer"))
}

/// That of the input's quantiser, if it has one.
fn input_epsilon(stored: &Json) -> Result<Option<f64>> {
    let quantiser = &stored["config"]["activation_quantizer"];
    let is_usual =
        class(quantiser) == "AbsMaxQuantizer" && quantiser["config"]["value_range"] == serde_json::json!([-127, 127]);
    match () {
        () if stored.is_null() => Ok(Some(USUAL_EPSILON)),
        () if quantiser.is_null() => Ok(None),
        () if is_usual => Ok(Some(quantiser["config"]["epsilon"].as_f64().unwrap_or(USUAL_EPSILON))),
        () => unsupported("an own quantiser of activations"),
    }
}

pub fn look_up<'a>(l: &Layer<'a>, ids: Value<'a>) -> Result<Value<'a>> {
    l.config.ignore(&["quantization_config"]);
    let (table, scales) = (codes(l, "embeddings")?, l.weight("embeddings_scale")?);
    Ok((table.take(0, ids).cast(l.float()) / scales.take(0, ids).unsqueeze(&[-1]))
        .refusing_training("a quantised layer"))
}
