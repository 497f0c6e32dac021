//! What a model declares of its inputs, and what a nested one does with those that it is given.

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use super::call::{Arg, Args, NAMED, Tensor};
use super::config::Config;
use super::dtypes;
use super::entry::{self, name};
use crate::diagnose::damaged;
use crate::onnx::builder::{Builder, Sizes};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::files::list;

pub fn sizes(shape: &Json) -> Option<Sizes> {
    Some(shape.as_array()?.iter().map(|size| size.as_u64()?.try_into().ok()).collect())
}

/// By an InputLayer, or by the first layer of a Sequential model.
pub fn declared(config: Config) -> Result<(DType, Option<Sizes>)> {
    let spec = config.get("type_spec");
    let (shape, dtype) = match list(spec.get("serialized").unwrap_or(spec)) {
        [] if config.has("batch_shape") => (config.get("batch_shape"), config.get("dtype")),
        [] => (config.get("batch_input_shape"), config.get("dtype")),
        [shape, dtype, _name] => (shape, dtype),
        _ => return unsupported("a sparse or ragged tensor"),
    };
    Ok((dtypes::named(dtype)?, sizes(shape)))
}

/// Keras casts a model's input to the dtype of its InputLayer, and adds or removes a last axis of size 1.
pub fn conformed<'a>(config: Config, given: Tensor<'a>) -> Result<Tensor<'a>> {
    let (dtype, declared) = declared(config)?;
    // A tensor that is dense stays so.
    config.ignore(&["ragged", "sparse"]);
    config.finish("InputLayer")?;
    let mut value = match (dtype.is_float(), given.value.dtype().is_float()) {
        (true, true) => dtypes::autocast(given.value, dtype),
        (true, false) => given.value.cast(dtypes::real(dtype)),
        (false, _) => given.value.cast(dtype),
    };
    let mask = given.mask.filter(|_| value == given.value);
    if let Some((actual, declared)) = value.sizes().zip(declared) {
        if actual.len() == declared.len() + 1 && actual.last() == Some(&Some(1)) {
            value = value.squeeze(&[-1]);
        } else if actual.len() + 1 == declared.len() && declared.last() == Some(&Some(1)) {
            value = value.unsqueeze(&[-1]);
        }
    }
    Ok(Tensor { value, mask })
}

/// The inputs of a call of `model` in its own order, with any masks that the call gives.
pub fn given<'a>(builder: &'a Builder, model: &Json, args: &Args<'a>) -> Result<Vec<Tensor<'a>>> {
    let given = args.get(NAMED, "inputs").ok_or_else(|| damaged("it is given nothing"))?;
    let mut tensors = given.tensors(builder)?;
    let masks = args.masks(builder, tensors.len())?.unwrap_or_default();
    for (tensor, mask) in tensors.iter_mut().zip(masks) {
        tensor.mask = mask.or(tensor.mask);
    }
    let Arg::Map(keys, _) = given else { return Ok(tensors) };
    // A model whose inputs are a list finds them in a dictionary by their names.
    let by_name = |(key, entry): &(String, &Json)| {
        let position =
            keys.iter().position(|other| other == key).or(keys.iter().position(|other| *other == name(entry)));
        position.filter(|_| keys.len() == tensors.len()).map(|position| tensors[position])
    };
    Ok(entry::inputs(model)?.iter().map(by_name).collect::<Option<_>>().unwrap_or(tensors))
}
