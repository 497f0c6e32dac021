//! A GraphDef in protobuf's JSON form, whose constants are in the manifest under their nodes' names.

use std::collections::HashMap;
use std::rc::Rc;

use base64::Engine;
use serde_json::Value as Json;
use tensorweft_graph::{Array, DType, Result};

use super::list;
use super::weights::Named;
use crate::LoadOptions;
use crate::diagnose::damaged;
use crate::onnx::builder::Sizes;
use crate::tensorflow::Translation;
use crate::tensorflow::call::{Attr, Attrs, unsupported};
use crate::tensorflow::graph::model::{Function, Graph, Library, Written};
use crate::tensorflow::graph::ports::{Input, Ports, short};
use crate::tensorflow::graph::proto;

type Weights = HashMap<String, Result<Array>>;

pub fn translate(model: &Json, weights: Named, options: &LoadOptions) -> Result<Translation> {
    let (topology, weights) = (&model["modelTopology"], &Weights::from_iter(weights));
    let (graph, mut library) = (Graph::new(nodes(&topology["node"], weights)?)?, Library::default());
    for function in list(&topology["library"]["function"]) {
        let signature = &function["signature"];
        let names = |key| list(&signature[key]).iter().map(|own| text(&own["name"])).collect::<Vec<_>>();
        library.add(text(&signature["name"]), move || {
            let returned: Vec<_> =
                entries(&function["ret"]).map(|(name, tensor)| (name.clone(), text(tensor))).collect();
            Function::new(names("inputArg"), nodes(&function["nodeDef"], weights)?, &names("outputArg"), &returned)
        });
    }

    let signature =
        Some(&model["userDefinedMetadata"]["signature"]).filter(|own| own.is_object()).unwrap_or(&model["signature"]);
    let source = |name: &str, port: &Json| graph.source(port["name"].as_str().unwrap_or(name));
    let mut ports = Ports::default();
    for (name, port) in entries(&signature["inputs"]) {
        // The converter also lists what it has frozen since.
        if let Some(source) = source(name, port).ok().filter(|own| graph.nodes[own.node].op.starts_with("Placeholder"))
        {
            ports.inputs.push(Input::of(&graph, name, source)?);
        }
    }
    for (name, port) in entries(&signature["outputs"]) {
        ports.outputs.push((short(name), source(name, port)?));
    }
    ports.complete(&graph, options)?.translate(&graph, &library, &|_| Ok(None))
}

fn text(json: &Json) -> String {
    json.as_str().unwrap_or_default().to_owned()
}

fn entries(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

/// A 64-bit integer is written as a string.
fn int(json: &Json) -> Option<i64> {
    json.as_i64().or_else(|| json.as_str()?.parse().ok())
}

/// TF.js has no 64-bit integers, and the converter writes such weights as i32.
fn dtype(json: &Json) -> Result<DType> {
    let row = proto::DTYPES.iter().find(|row| Some(row.1) == json.as_str());
    match row.map(|row| Ok(row.2)).or_else(|| json.as_i64().map(proto::dtype)) {
        Some(dtype) => dtype,
        None => unsupported(format!("dtype {}", text(json).trim_start_matches("DT_").to_lowercase().escape_debug())),
    }
}

fn shape(json: &Json) -> Option<Sizes> {
    let size = |axis: &Json| int(&axis["size"]).unwrap_or(0).try_into().ok();
    (json["unknownRank"] != true).then(|| list(&json["dim"]).iter().map(size).collect())
}

/// `kind` is the key that `value` has in an attribute, or in its list.
fn attr(kind: &str, value: &Json) -> Option<Attr> {
    Some(match kind {
        "s" => {
            let bytes = match value.as_str() {
                Some(encoded) => base64::engine::general_purpose::STANDARD.decode(encoded).ok()?,
                None => {
                    value.as_array()?.iter().map(|code| u8::try_from(code.as_u64()?).ok()).collect::<Option<_>>()?
                }
            };
            Attr::Text(String::from_utf8_lossy(&bytes).into_owned())
        }
        "i" => Attr::Int(int(value)?),
        "f" => Attr::Float(value.as_f64().or_else(|| value.as_str()?.parse().ok())? as f32),
        "b" => Attr::Int(value.as_bool()?.into()),
        "type" => Attr::Type(dtype(value)),
        "shape" => Attr::Shape(shape(value)),
        "func" => Attr::Function(text(&value["name"])),
        "list" => {
            let all = entries(value).flat_map(|(kind, values)| list(values).iter().map(|value| attr(kind, value)));
            Attr::List(all.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

fn nodes(json: &Json, weights: &Weights) -> Result<Vec<Written>> {
    let node = |node: &Json| {
        let (name, op, mut attrs) = (text(&node["name"]), text(&node["op"]), Vec::new());
        for (key, value) in entries(&node["attr"]) {
            let own = match entries(value).next() {
                None => continue,
                Some((kind, tensor)) if kind == "tensor" => {
                    Some(constant(weights.get(&name).cloned(), dtype(&tensor["dtype"])))
                }
                Some((kind, value)) => attr(kind, value),
            };
            attrs.push((
                key.clone(),
                own.ok_or_else(|| damaged(format!("node {name:?}: attribute {key:?} is not valid")))?,
            ));
        }
        Ok(Written { name, op, inputs: list(&node["input"]).iter().map(text).collect(), attrs: Attrs(attrs.into()) })
    };
    list(json).iter().map(node).collect()
}

/// The weight, in the dtype that the graph has for it.
fn constant(weight: Option<Result<Array>>, dtype: Result<DType>) -> Attr {
    Attr::Tensor(Rc::new(move || {
        let (dtype, array) =
            (dtype.clone()?, weight.clone().ok_or_else(|| damaged("the manifest has no weight for it"))??);
        if array.dtype() == dtype { Ok(array) } else { Array::from_scalars(dtype, array.shape(), array.scalars()) }
    }))
}
