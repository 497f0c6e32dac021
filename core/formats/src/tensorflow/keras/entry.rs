//! What the entry of a layer or a model in a configuration says it is, and what it reads.

use serde_json::Value as Json;
use tensorweft_graph::Result;

use crate::diagnose::damaged;
use crate::tensorflow::files::list;

pub fn class(layer: &Json) -> &str {
    match layer["class_name"].as_str().unwrap_or_default() {
        // Earlier archives have this alias, and the class's own name in the paths of its weights.
        "GroupQueryAttention" => "GroupedQueryAttention",
        class => class,
    }
}

pub fn name(layer: &Json) -> &str {
    layer["name"].as_str().or(layer["config"]["name"].as_str()).unwrap_or_default()
}

/// The oldest Sequential models have the list alone.
pub fn layers(model: &Json) -> &[Json] {
    list(model["config"].get("layers").unwrap_or(&model["config"]))
}

/// Whether the class is Keras' own. An `.h5` file names no module, and puts a package before a registered class.
pub fn is_standard(object: &Json) -> bool {
    let package = object.get("module").map(|module| module.as_str().and_then(|module| module.split('.').next()));
    matches!(package, None | Some(Some("keras" | "tf_keras" | "tensorflow"))) && !class(object).contains('>')
}

/// Whether each of its layers reads the one before.
pub fn is_chain(model: &Json) -> bool {
    matches!(class(model), "Pipeline" | "Sequential")
}

pub fn is_model(layer: &Json) -> bool {
    (is_chain(layer) || matches!(class(layer), "Functional" | "Model")) && is_standard(layer)
}

/// Keras 3 also lists plain operations, some of which have the names of layers, but which have no such settings.
pub fn is_layer(layer: &Json) -> bool {
    // These write only their own.
    layer["config"].get("trainable").is_some()
        || class(layer).starts_with("SpatialDropout")
        || class(layer) == "Discretization"
        || is_model(layer)
        || !list(&layer["inbound_nodes"]).iter().any(Json::is_object)
}

/// A layer's name, which of its uses, and which output of that.
pub type Reference<'j> = (&'j str, usize, usize);

pub fn reference(json: &Json) -> Option<Reference<'_>> {
    let [name, node, output, ..] = list(json) else { return None };
    Some((name.as_str()?, node.as_u64()? as usize, output.as_u64()? as usize))
}

/// Those in a nest of lists and dictionaries, in Keras' order, each with its key if it has one.
pub fn references<'j>(json: &'j Json, key: Option<&'j str>) -> Vec<(Option<&'j str>, Reference<'j>)> {
    match (reference(json), json) {
        (Some(only), _) => vec![(key, only)],
        (_, Json::Object(all)) => {
            let mut entries: Vec<_> = all.iter().collect();
            entries.sort_by_key(|(key, _)| *key);
            entries.into_iter().flat_map(|(key, inner)| references(inner, Some(key))).collect()
        }
        _ => list(json).iter().flat_map(|inner| references(inner, key)).collect(),
    }
}

/// The name of each input, and the layer that declares it.
pub fn inputs(model: &Json) -> Result<Vec<(String, &Json)>> {
    if class(model) == "Sequential" {
        let first = layers(model).first().ok_or_else(|| damaged("it has no layers"))?;
        let suffix = if class(first) == "InputLayer" { "" } else { "_input" };
        let shaped = if is_model(first) { inputs(first)?.pop().map(|(_, entry)| entry) } else { None };
        return Ok(vec![(format!("{}{suffix}", name(first)), shaped.unwrap_or(first))]);
    }
    let input = |(key, (layer_name, ..)): (Option<&str>, Reference)| {
        let layer = layers(model).iter().find(|layer| name(layer) == layer_name);
        Ok((
            key.unwrap_or(layer_name).to_owned(),
            layer.ok_or_else(|| damaged(format!("it has no input layer {layer_name:?}")))?,
        ))
    };
    references(&model["config"]["input_layers"], None).into_iter().map(input).collect()
}

/// A name that several share gets a number later.
pub fn output_names(model: &Json, count: usize) -> Vec<String> {
    if class(model) == "Sequential" {
        return vec![layers(model).last().map_or("", name).to_owned(); count];
    }
    references(&model["config"]["output_layers"], None)
        .into_iter()
        .map(|(key, (layer_name, ..))| key.unwrap_or(layer_name).to_owned())
        .collect()
}
