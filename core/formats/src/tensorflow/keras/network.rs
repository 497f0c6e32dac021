//! Sequential and Functional models: which layer reads what.

use std::collections::HashMap;

use serde_json::Value as Json;
use tensorweft_graph::Result;

use super::call::{Arg, Args, Tensor};
use super::dialect::Dialect;
use super::entry::{Reference, class, is_chain, is_model, is_standard, layers, name, reference, references};
use super::layer::Layer;
use super::translator::Translator;
use super::weights::Weights;
use super::{inputs, layers};
use crate::diagnose::damaged;
use crate::onnx::builder::{Builder, NoteKind, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::files::list;

/// In Keras 2, an operand of an op that is not a tensor.
const CONSTANT: &str = "_CONSTANT_VALUE";

/// The outputs of each use of each layer, by its name. Those of a layer that is not supported are empty.
struct Made<'a> {
    builder: &'a Builder,
    uses: HashMap<&'a str, Vec<Vec<Tensor<'a>>>>,
}

impl<'a> Translator<'a> {
    /// Gives nothing for what is not supported.
    pub fn apply(&'a self, entry: &'a Json, weights: &Weights<'a>, args: Args<'a>) -> Result<Vec<Tensor<'a>>> {
        let results = self.call(entry, weights, args)?;
        self.note_activity(&results.iter().map(|result| result.value).collect::<Vec<_>>(), entry);
        Ok(results)
    }

    /// Keras 3's TimeDistributed goes straight to the `call` of what it wraps, past its activity regulariser.
    fn apply_wrapped(&'a self, entry: &'a Json, weights: &Weights<'a>, args: Args<'a>) -> Result<Vec<Tensor<'a>>> {
        if self.dialect == Dialect::Two { self.apply(entry, weights, args) } else { self.call(entry, weights, args) }
    }

    fn call(&'a self, entry: &'a Json, weights: &Weights<'a>, mut args: Args<'a>) -> Result<Vec<Tensor<'a>>> {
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
                _ => layers::apply(Layer::new(self, entry, weights, args, Self::apply_wrapped)),
            }
        });
        let results = results?.unwrap_or_default();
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
