//! TF.js models: a `model.json` that holds a graph or Keras layers, and shards of weights beside it.

mod graph;
mod weights;

use tensorweft_graph::{Bytes, Result};

use super::Translation;
use super::keras::{self, Dialect, Weights};
use crate::load_options::LoadOptions;
use crate::tensorflow::files::{Open, json, only_weights};

pub fn translate(bytes: &Bytes, open: Open, options: &LoadOptions) -> Result<Translation> {
    let model = json(bytes)?;
    let topology = &model["modelTopology"];
    if !topology.is_object() {
        return Err(only_weights("a TF.js manifest"));
    }
    let weights = weights::read(&model["weightsManifest"], open)?;
    if topology["node"].is_array() {
        return graph::translate(&model, weights, options);
    }
    options.admit("a TF.js layers model", false, false)?;
    let named = weights.into_iter().map(|(name, array)| Ok((name, array?))).collect::<Result<Vec<_>>>()?;
    let config = topology.get("model_config").unwrap_or(topology).clone();
    keras::translate(config, &Weights::named(&named), Dialect::of(topology["keras_version"].as_str()))
}
