//! Sequential and Functional models: which layer reads what.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use serde_json::Value as Json;
use tensorweft_graph::{Array, Result};

use super::call::{Arg, Args, NAMED, Tensor};
use super::config::{Config, Reads};
use super::layer::Layer;
use super::weights::Holders;
use super::{Dialect, Weights, bounds, inputs, layers, list};
use crate::diagnose::damaged;
use crate::onnx::builder::{Builder, NoteKind, Value};
use crate::tensorflow::call::unsupported;

/// In Keras 2, an operand of an op that is not a tensor.
const CONSTANT: &str = "_CONSTANT_VALUE";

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
fn is_chain(model: &Json) -> bool {
    matches!(class(model), "Pipeline" | "Sequential")
}

pub fn is_model(layer: &Json) -> bool {
    (is_chain(layer) || matches!(class(layer), "Functional" | "Model")) && is_standard(layer)
}

/// Keras 3 also lists plain operations, some of which have the names of layers, but which have no such settings.
pub fn is_layer(layer: &Json) -> bool {
    // A spatial dropout writes only its own.
    layer["config"].get("trainable").is_some()
        || class(layer).starts_with("SpatialDropout")
        || is_model(layer)
        || !list(&layer["inbound_nodes"]).iter().any(Json::is_object)
}

/// A layer's name, which of its uses, and which output of that.
type Reference<'j> = (&'j str, usize, usize);

fn reference(json: &Json) -> Option<Reference<'_>> {
    let [name, node, output, ..] = list(json) else { return None };
    Some((name.as_str()?, node.as_u64()? as usize, output.as_u64()? as usize))
}

/// Those in a nest of lists and dictionaries, in Keras' order, each with its key if it has one.
fn references<'j>(json: &'j Json, key: Option<&'j str>) -> Vec<(Option<&'j str>, Reference<'j>)> {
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

pub struct Translator<'a> {
    pub builder: &'a Builder,
    pub dialect: Dialect,
    pub holders: Holders<'a>,
    /// By the address of its array, so that a layer that is used twice has its weights once.
    weights: RefCell<HashMap<*const Array, Value<'a>>>,
    /// Each state, and its value after the uses of its layer so far.
    latest_values: RefCell<Vec<[Value<'a>; 2]>>,
    reads: Reads,
    pub mode: Cell<Mode>,
}

/// What the layers and models around a layer decide of its training.
#[derive(Clone, Copy, Default)]
pub struct Mode {
    pub is_frozen: bool,
    /// Whether one is called with `training=False`.
    pub always_predicts: bool,
}

/// The outputs of each use of each layer, by its name. Those of a layer that is not supported are empty.
struct Made<'a> {
    builder: &'a Builder,
    uses: HashMap<&'a str, Vec<Vec<Tensor<'a>>>>,
}

impl<'a> Translator<'a> {
    pub fn new(builder: &'a Builder, dialect: Dialect, holders: Holders<'a>) -> Self {
        Self {
            builder,
            dialect,
            holders,
            weights: RefCell::default(),
            latest_values: RefCell::default(),
            reads: Reads::default(),
            mode: Cell::default(),
        }
    }

    pub fn config(&'a self, entry: &'a Json) -> Config<'a> {
        Config::of(entry, &self.reads)
    }

    /// `describe` gets it the first time.
    pub fn weight(&self, name: &str, array: &Array, describe: impl FnOnce(Value<'a>)) -> Value<'a> {
        *self.weights.borrow_mut().entry(array).or_insert_with(|| {
            let weight = self.builder.weight(name, array.clone());
            describe(weight);
            weight
        })
    }

    pub fn latest_value(&self, state: Value<'a>) -> Value<'a> {
        self.latest_values.borrow().iter().rfind(|[known, _]| *known == state).map_or(state, |&[_, value]| value)
    }

    pub fn set_latest_value(&self, state: Value<'a>, value: Value<'a>) {
        self.latest_values.borrow_mut().push([state, value]);
    }

    /// Does `work` in the mode that the layer or model `entry` has when it is called with the bound `args`.
    pub fn inside<T>(&self, entry: &Json, args: &Args, work: impl FnOnce() -> T) -> T {
        let outer = self.mode.get();
        // In Keras 3, a layer that is unfrozen learns inside a model that is frozen.
        let freezes = entry["config"]["trainable"] == false && (self.dialect == Dialect::Two || !is_model(entry));
        // Before 3.16, Keras 3 writes `training=False` for the layers whose default that is, and `fit` overrides it.
        let is_deliberate = !(Dialect::Three { minor: 0 }..Dialect::Three { minor: 16 }).contains(&self.dialect)
            || is_model(entry)
            || class(entry) == "BatchNormalization";
        let predicts =
            is_deliberate && args.get(NAMED, "training").is_some() && matches!(args.flag("training"), Ok(false));
        self.mode
            .set(Mode { is_frozen: outer.is_frozen || freezes, always_predicts: outer.always_predicts || predicts });
        let result = work();
        self.mode.set(outer);
        result
    }

    /// Gives nothing for what is not supported.
    pub fn apply(&'a self, entry: &'a Json, weights: &Weights<'a>, mut args: Args<'a>) -> Result<Vec<Tensor<'a>>> {
        let results = self.builder.within("layer", name(entry), || {
            if is_model(entry) {
                layers::bind(entry, &mut args)?;
                let given = inputs::given(self.builder, entry, &args)?;
                args.finish(class(entry), |_| false)?;
                self.finish_model(entry)?;
                return self.inside(entry, &args, || self.model(entry, weights, given));
            }
            self.builder.count(class(entry));
            match class(entry) {
                "Lambda" => unsupported("a Lambda layer, whose Python code is never run"),
                class if !is_standard(entry) => unsupported(format!("custom layer {}", class.escape_debug())),
                _ => layers::apply(Layer::new(self, entry, weights, args)),
            }
        });
        let results = results?.unwrap_or_default();
        results.iter().for_each(|result| bounds::note_activity(result.value, entry));
        if let Some(first) = results.first() {
            self.builder.note(NoteKind::Layer, name(entry), &[first.value]);
        }
        Ok(results)
    }

    /// Refuses any setting of a model but its structure, and a dtype, which each of its layers has for itself.
    pub fn finish_model(&'a self, model: &'a Json) -> Result<()> {
        let config = self.config(model);
        config.ignore(&["layers", "input_layers", "output_layers", "dtype"]);
        config.finish(class(model))
    }

    fn input(&'a self, entry: &'a Json, given: Tensor<'a>) -> Result<Tensor<'a>> {
        let conformed = self.builder.within("layer", name(entry), || inputs::conformed(self.config(entry), given))?;
        Ok(conformed.unwrap_or(self.builder.lacking().into()))
    }

    pub fn model(
        &'a self,
        model: &'a Json,
        weights: &Weights<'a>,
        mut tensors: Vec<Tensor<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        let shares = weights.share(model);
        if !is_chain(model) {
            return self.functional(model, &shares, tensors);
        }
        for (entry, weights) in layers(model).iter().zip(&shares) {
            tensors = match class(entry) {
                "InputLayer" => tensors.into_iter().map(|given| self.input(entry, given)).collect::<Result<_>>()?,
                _ => self.apply(entry, weights, Args::of(tensors))?,
            };
            tensors.extend(tensors.is_empty().then(|| Tensor::from(self.builder.lacking())));
        }
        Ok(tensors)
    }

    fn functional(
        &'a self,
        model: &'a Json,
        shares: &[Weights<'a>],
        given: Vec<Tensor<'a>>,
    ) -> Result<Vec<Tensor<'a>>> {
        let (all, config) = (layers(model), &model["config"]);
        let (inputs, outputs) = (references(&config["input_layers"], None), references(&config["output_layers"], None));
        if inputs.len() != given.len() {
            return Err(damaged(format!("it takes {} inputs, and is given {}", inputs.len(), given.len())));
        }
        let mut made =
            Made { builder: self.builder, uses: all.iter().map(|entry| (name(entry), Vec::new())).collect() };
        for (&(_, (layer_name, ..)), tensor) in inputs.iter().zip(given) {
            let entry = all.iter().find(|entry| name(entry) == layer_name);
            made.uses.insert(layer_name, vec![vec![entry.map_or(Ok(tensor), |entry| self.input(entry, tensor))?]]);
        }
        // Keras 2 counts the making of a model as its first use, if it began with an input.
        let starts_late =
            |entry: &Json| self.dialect == Dialect::Two && is_model(entry) && !reads_first_use(config, name(entry));
        let late: Vec<bool> = all.iter().map(starts_late).collect();
        all.iter()
            .zip(&late)
            .filter(|(_, late)| **late)
            .for_each(|(entry, _)| _ = made.uses.insert(name(entry), vec![Vec::new()]));

        // A layer that is used twice may have to wait for later ones.
        let mut waiting: Vec<&[Json]> = all.iter().map(|entry| list(&entry["inbound_nodes"])).collect();
        while let Some(stuck) = waiting.iter().position(|nodes| !nodes.is_empty()) {
            let mut progressed = false;
            for (position, entry) in all.iter().enumerate() {
                while let Some(args) = waiting[position].first().and_then(|node| made.args(node)) {
                    let results = self.apply(entry, &shares[position], args.clone())?;
                    if self.dialect >= (Dialect::Three { minor: 8 }) && class(entry) == "MultiHeadAttention" {
                        made.unmask(&args);
                    }
                    made.uses.entry(name(entry)).or_default().push(results);
                    (waiting[position], progressed) = (&waiting[position][1..], true);
                }
            }
            if !progressed {
                return Err(damaged(format!("layer {:?} reads what no layer makes", name(&all[stuck]))));
            }
        }
        let output = |(_, (layer_name, node, output)): (_, Reference)| {
            // Keras 3 does so too, but only here, and only for a Functional model.
            let is_late = self.dialect != Dialect::Two
                && all.iter().any(|entry| name(entry) == layer_name && class(entry) == "Functional");
            let found = made.tensor((layer_name, node.saturating_sub(is_late.into()), output));
            found.ok_or_else(|| damaged(format!("its output reads {layer_name:?}, which makes no such tensor")))
        };
        outputs.into_iter().map(output).collect()
    }
}

fn reads_first_use(config: &Json, layer: &str) -> bool {
    let nodes = list(&config["layers"]).iter().map(|entry| &entry["inbound_nodes"]);
    let mut pending: Vec<&Json> = nodes.chain([&config["output_layers"]]).collect();
    while let Some(json) = pending.pop() {
        if reference(json).is_some_and(|(layer_name, node, _)| layer_name == layer && node == 0) {
            return true;
        }
        pending.extend(list(json).iter().chain(json.as_object().into_iter().flat_map(|all| all.values())));
    }
    false
}

impl<'a> Made<'a> {
    /// Since Keras 3.8, attention takes the masks off its operands, so layers that read them later see none.
    fn unmask(&mut self, args: &Args<'a>) {
        let operands = ["query", "value", "key"].into_iter().enumerate().filter_map(|(at, name)| args.get(at, name));
        let operands: Vec<Value> = operands.filter_map(|arg| Some(arg.tensor(self.builder).ok()?.value)).collect();
        let made = self.uses.values_mut().flatten().flatten();
        made.filter(|tensor| operands.contains(&tensor.value)).for_each(|tensor| tensor.mask = None);
    }

    /// `None` until it has been made, here and below.
    fn tensor(&self, (layer, node, output): Reference) -> Option<Tensor<'a>> {
        match &self.uses.get(layer)?.get(node)?[..] {
            [] => Some(self.builder.lacking().into()),
            outputs => outputs.get(output).copied(),
        }
    }

    fn arg(&self, json: &'a Json) -> Option<Arg<'a>> {
        let history = if class(json) == "__keras_tensor__" { &json["config"]["keras_history"] } else { json };
        Some(match (reference(history), json) {
            (Some(target), _) if self.uses.contains_key(target.0) || class(json) == "__keras_tensor__" => {
                Arg::Tensor(self.tensor(target)?)
            }
            (_, Json::Array(all)) if all.len() > 2 && all[0] == CONSTANT => Arg::Plain(&all[2]),
            (_, Json::Array(all)) => Arg::List(all.iter().map(|inner| self.arg(inner)).collect::<Option<_>>()?),
            // A dictionary of tensors is the input of a model.
            (_, Json::Object(all)) if json.get("class_name").is_none() && !references(json, None).is_empty() => {
                let mut entries: Vec<_> = all.iter().collect();
                entries.sort_by_key(|(key, _)| *key);
                let keys = entries.iter().map(|(key, _)| key.as_str()).collect();
                Arg::Map(keys, entries.into_iter().map(|(_, inner)| self.arg(inner)).collect::<Option<_>>()?)
            }
            _ => Arg::Plain(json),
        })
    }

    /// Keras 3 writes a call as Python has it. Keras 2 writes the first argument, with the others after each tensor.
    fn args(&self, node: &'a Json) -> Option<Args<'a>> {
        let (positional, named) = match node.get("args") {
            Some(args) => (list(args).iter().map(|arg| self.arg(arg)).collect::<Option<_>>()?, &node["kwargs"]),
            None => {
                let mut first = node;
                while let Some(inner) = list(first).first().filter(|inner| inner.is_array()) {
                    first = inner;
                }
                (vec![self.arg(node)?], &first[3])
            }
        };
        let named = named.as_object().into_iter().flatten().map(|(key, arg)| Some((&key[..], self.arg(arg)?)));
        let mut args = Args::new(positional, named.collect::<Option<_>>()?);
        args.first_dtype = node["args"][0]["config"].get("dtype");
        Some(args)
    }
}
