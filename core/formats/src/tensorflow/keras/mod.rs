//! Keras models, of Keras 2 and 3 and of TF.js: a configuration in JSON, and weights.
//!
//! `network` follows the connections between layers, `layers` says what each does, and `files` opens the containers.
//! A model is read as it predicts, with notes on how it trains, in f32 unless it asks for f64. A setting or an argument that no code reads is refused.
//!
//! Imports point down this list: `files`; this module; `network`; `layers`; `layer`; `translator`; the rest.

mod bounds;
mod call;
mod config;
mod constant;
mod dialect;
mod dtypes;
mod entry;
#[cfg(feature = "keras")]
pub mod files;
#[cfg(feature = "keras")]
mod hdf5;
mod inputs;
mod layer;
mod layers;
mod network;
mod translator;
mod weights;

use serde_json::Value as Json;
use tensorweft_graph::Result;

use self::call::{Args, Tensor};
pub use self::dialect::Dialect;
use self::translator::Translator;
pub use self::weights::Weights;
use super::Translation;
use super::call::unsupported;
use crate::diagnose::damaged;
use crate::onnx::builder::Builder;

pub fn translate(mut model: Json, weights: &Weights, dialect: Dialect) -> Result<Translation> {
    unwrap_lists(&mut model, false);
    let builder = &Builder::new();
    if !entry::is_model(&model) {
        let class = model["class_name"].as_str().ok_or_else(|| damaged("it describes no model"))?;
        return unsupported(format!("{class:?} is a subclassed model, whose code is not in the file"))
            .map_err(|error| error.with_help("save it with model.export, which writes a SavedModel"));
    }
    let translator = Translator::new(builder, dialect, weights.holders(&model));
    let mut inputs = Vec::new();
    for (name, entry) in entry::inputs(&model)? {
        let config = translator.config(entry);
        let declare = || {
            if config.flag("sparse", false)? || config.flag("ragged", false)? {
                return unsupported("a sparse or ragged tensor");
            }
            let (dtype, sizes) = inputs::declared(config)?;
            builder.input(&name, dtype, sizes.or_else(|| inputs::sizes(&model["build_config"]["input_shape"])))
        };
        inputs.push(Tensor::from(builder.within("input", &name, declare)?.unwrap_or(builder.lacking())));
    }
    let results = translator.inside(&model, &Args::of(Vec::new()), || translator.model(&model, weights, inputs))?;
    builder.within("model", entry::name(&model), || translator.finish_model(&model))?;
    let outputs = entry::output_names(&model, results.len()).into_iter().zip(results.iter().map(|result| result.value));
    let states = translator.next_states.take();
    let count = states.len();
    Ok(builder.finish(&outputs.chain(states).collect::<Vec<_>>())?.with_states(count))
}

/// Python's tuples, shapes and arrays are written as objects that hold a list. An array among the arguments of a call
/// stays so, for its dtype.
fn unwrap_lists(json: &mut Json, in_call: bool) {
    let is_list = matches!(entry::class(json), "__tuple__" | "TensorShape" | "__typespec__");
    if is_list || (constant::is_array(json) && !in_call) {
        let inner = ["/config/value", "/items", "/config"].into_iter().find(|path| json.pointer(path).is_some());
        *json = inner.and_then(|path| json.pointer_mut(path)).map(Json::take).unwrap_or_default();
    }
    match json {
        Json::Array(all) => all.iter_mut().for_each(|inner| unwrap_lists(inner, in_call)),
        Json::Object(all) => {
            all.iter_mut().for_each(|(key, inner)| unwrap_lists(inner, in_call || key == "inbound_nodes"))
        }
        _ => {}
    }
}
