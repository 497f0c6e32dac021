//! The layers that prepare numbers for a model.

use tensorweft_graph::{DType, Result};

use crate::diagnose::damaged;
use crate::onnx::builder::Value;
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::dtypes;
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::arithmetic::reached;

pub fn bins<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    l.config.ignore(&["epsilon", "num_bins"]);
    if !l.config.has("bin_boundaries") {
        return unsupported("a Discretization whose boundaries are not among its settings");
    }
    let boundaries: Vec<f32> = l.config.floats("bin_boundaries", 0.0)?.into_iter().map(|each| each as f32).collect();
    let count = boundaries.len() as i64 + 1;
    let numbers = reached(l.input()?.value, l.builder.vector(boundaries));
    match l.config.text("output_mode", "int")? {
        "int" => {
            l.config.without(&["sparse"]).map(|()| numbers.cast(if l.is_three() { DType::I32 } else { DType::I64 }))
        }
        mode => encoded(l, numbers, count, mode, DType::F32),
    }
}

pub fn categories<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let (count, mode) = (l.config.int("num_tokens", None)?, l.config.text("output_mode", "multi_hot")?);
    encoded(l, l.input()?.value, count, mode, dtypes::named(l.config.get("dtype"))?)
}

/// A number that is out of range sets nothing.
pub fn one_hot(numbers: Value, count: i64, dtype: DType) -> Value {
    numbers.i64().unsqueeze(&[-1]).equal(numbers.builder.int(count).range()).cast(dtype)
}

fn encoded<'a>(l: &Layer<'a>, numbers: Value<'a>, count: i64, mode: &str, dtype: DType) -> Result<Value<'a>> {
    l.config.without(&["sparse"])?;
    let has_rows = numbers.rank()? > 1;
    let pooled = |op| one_hot(numbers, count, DType::I32).reduce(op, &[has_rows.into()], false).cast(dtype);
    match mode {
        "one_hot" if has_rows && numbers.size(-1) == Some(1) => Ok(one_hot(numbers.squeeze(&[-1]), count, dtype)),
        "one_hot" => Ok(one_hot(numbers, count, dtype)),
        "multi_hot" => Ok(pooled("ReduceMax")),
        "count" => Ok(pooled("ReduceSum")),
        other => unsupported(format!("output mode {other:?}")),
    }
}

/// Stretches each channel over the whole range. One that is flat stays as it is.
pub fn auto_contrast<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    l.config.ignore(&["bounding_box_format", "data_format"]);
    let (x, &[bottom, top]) = (l.x()?, &l.config.floats("value_range", 0.0)?[..]) else {
        return Err(damaged("its value_range is not two numbers"));
    };
    let [low, high] = ["ReduceMin", "ReduceMax"].map(|op| x.reduce(op, &[1, 2], true));
    Ok(((x - low) / (high - low) * (top - bottom) + bottom).unless(high.equal(low), x))
}
