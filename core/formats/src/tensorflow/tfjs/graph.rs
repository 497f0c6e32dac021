//! A GraphDef in protobuf's JSON form, whose constants are in the manifest under their nodes' names.

use std::collections::HashMap;
use std::rc::Rc;

use serde_json::Value as Json;
use tensorweft_graph::{Array, DType, Result};

use super::weights::Named;
use crate::diagnose::damaged;
use crate::load_options::LoadOptions;
use crate::tensorflow::Translation;
use crate::tensorflow::call::Attr;
use crate::tensorflow::files::list;
use crate::tensorflow::graph::json::{attrs, dtype, entries, text};
use crate::tensorflow::graph::model::{Function, Graph, Library, Written};
use crate::tensorflow::graph::ports::{Input, Ports, short};

type Weights = HashMap<String, Result<Array>>;

pub fn translate(model: &Json, weights: Named, options: &LoadOptions) -> Result<Translation> {
    let (topology, weights) = (&model["modelTopology"], &Weights::from_iter(weights));
    let (graph, mut library) = (Graph::new(nodes(&topology["node"], weights)?)?, Library::default());
    for function in list(&topology["library"]["function"]) {
        let signature = &function["signature"];
        let names = |key| list(&signature[key]).iter().map(|argument| text(&argument["name"])).collect::<Vec<_>>();
        library.add(text(&signature["name"]), move || {
            let returned: Vec<_> =
                entries(&function["ret"]).map(|(name, tensor)| (name.clone(), text(tensor))).collect();
            Function::new(names("inputArg"), nodes(&function["nodeDef"], weights)?, &names("outputArg"), &returned)
        });
    }

    let signature =
        Some(&model["userDefinedMetadata"]["signature"]).filter(|json| json.is_object()).unwrap_or(&model["signature"]);
    let source = |name: &str, port: &Json| graph.source(port["name"].as_str().unwrap_or(name));
    let mut ports = Ports::default();
    for (name, port) in entries(&signature["inputs"]) {
        // The converter also lists what it has frozen since.
        if let Some(source) =
            source(name, port).ok().filter(|found| graph.nodes[found.node].op.starts_with("Placeholder"))
        {
            ports.inputs.push(Input::of(&graph, name, source)?);
        }
    }
    for (name, port) in entries(&signature["outputs"]) {
        ports.outputs.push((short(name), source(name, port)?));
    }
    ports.complete(&graph, options)?.translate(&graph, &library, &|_| Ok(None))
}

fn nodes(json: &Json, weights: &Weights) -> Result<Vec<Written>> {
    let node = |node: &Json| {
        let name = text(&node["name"]);
        let attrs = attrs(node, |tensor| Some(constant(weights.get(&name).cloned(), dtype(&tensor["dtype"]))))?;
        Ok(Written { name, op: text(&node["op"]), inputs: list(&node["input"]).iter().map(text).collect(), attrs })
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
