//! Which tensors of a graph are the model's inputs and outputs.

use std::collections::HashMap;

use tensorweft_graph::{DType, Error, Result};

use super::assertions::Assertions;
use super::effects;
use super::lower::{Lowering, Variables};
use super::model::{Graph, Library, Node, OutputRef};
use crate::load_options::LoadOptions;
use crate::onnx::builder::{Builder, Sizes};
use crate::tensorflow::Translation;

/// Nothing reads these when they are left over from training or saving, or are not used.
const NO_OUTPUTS: &[&str] = &[
    "Assert",
    "Const",
    "ControlTrigger",
    "NoOp",
    "Placeholder",
    "PlaceholderWithDefault",
    "PrintV2",
    "SaveV2",
    "Switch",
];

pub struct Input {
    pub name: String,
    pub source: OutputRef,
    pub dtype: Result<DType>,
    pub sizes: Option<Sizes>,
}

#[derive(Default)]
pub struct Ports {
    pub inputs: Vec<Input>,
    pub outputs: Vec<(String, OutputRef)>,
}

/// TensorFlow's name for a tensor, without a last `:0`.
pub fn short(name: &str) -> String {
    name.strip_suffix(":0").unwrap_or(name).to_owned()
}

impl Input {
    /// With the type that its node declares.
    pub fn of(graph: &Graph, name: &str, source: OutputRef) -> Result<Self> {
        let Node { op, attrs, .. } = &graph.nodes[source.node];
        // A graph that decodes a file is given what the file holds.
        let decoded = match (&op[..], source.output) {
            ("DecodeBmp" | "DecodeJpeg", 0) => Some((DType::U8, 3)),
            ("DecodeWav", 0) => Some((DType::F32, 2)),
            ("DecodeWav", 1) => Some((DType::I32, 0)),
            _ => None,
        };
        if let Some((dtype, rank)) = decoded {
            return Ok(Self { name: short(name), source, dtype: Ok(dtype), sizes: Some(vec![None; rank]) });
        }
        let key = ["dtype", "DstT", "out_type", "output_type", "Tparams", "T"]
            .into_iter()
            .find(|key| attrs.get(key).is_some());
        let sizes = match &op[..] {
            "Placeholder" | "PlaceholderWithDefault" => attrs.shape("shape")?,
            _ => attrs.shapes("_output_shapes")?.into_iter().nth(source.output).flatten(),
        };
        Ok(Self { name: short(name), source, dtype: attrs.dtype(key.unwrap_or("dtype"), None), sizes })
    }
}

impl Ports {
    /// Puts the tensors that the user names in place of the file's, and finds the rest: outputs are what nothing reads,
    /// and inputs the placeholders that they need.
    pub fn complete(mut self, graph: &Graph, options: &LoadOptions) -> Result<Self> {
        let unread = || {
            let mut read = vec![false; graph.nodes.len()];
            let edges =
                graph.nodes.iter().flat_map(|node| node.inputs.iter().map(|input| &input.node).chain(&node.after));
            edges.for_each(|&node| read[node] = true);
            let gives = |node: &Node| !NO_OUTPUTS.contains(&&node.op[..]) && !effects::changes_state(&node.op);
            let ends = graph.nodes.iter().enumerate().filter(|&(position, node)| !read[position] && gives(node));
            ends.map(|(node, definition)| (definition.name.clone(), OutputRef { node, output: 0 })).collect::<Vec<_>>()
        };
        let named = |name: &String| {
            graph.source(name).map_err(|_| {
                let ends: Vec<String> = unread().into_iter().map(|(name, _)| name).take(8).collect();
                Error::invalid(format!("it has no tensor {name:?}"))
                    .with_help(format!("name a node, or one of its results as node:1; the graph ends in {ends:?}"))
            })
        };
        if !options.outputs.is_empty() {
            self.outputs = options.outputs.iter().map(|name| Ok((short(name), named(name)?))).collect::<Result<_>>()?;
        } else if self.outputs.is_empty() {
            self.outputs = unread();
        }
        let declared = std::mem::take(&mut self.inputs);
        for name in &options.inputs {
            self.inputs.push(Input::of(graph, name, named(name)?)?);
        }
        let is_given = |inputs: &[Input], source: OutputRef| inputs.iter().any(|input| input.source == source);
        let computed = |sources: &mut dyn Iterator<Item = OutputRef>| {
            sources.filter(|&source| !is_given(&self.inputs, source)).map(|source| source.node).collect::<Vec<_>>()
        };
        let roots = computed(&mut self.outputs.iter().map(|&(_, source)| source));
        let needed = graph.reach(roots, |node| computed(&mut graph.nodes[node].inputs.iter().copied()));
        self.inputs.extend(declared.into_iter().filter(|input| needed[input.source.node]));
        for (node, definition) in graph.nodes.iter().enumerate() {
            let source = OutputRef { node, output: 0 };
            if needed[node] && definition.op == "Placeholder" && !is_given(&self.inputs, source) {
                self.inputs.push(Input::of(graph, &definition.name, source)?);
            }
        }
        Ok(self)
    }

    pub fn translate(self, graph: &Graph, library: &Library, variables: Variables) -> Result<Translation> {
        let (builder, mut given) = (&Builder::new(), HashMap::new());
        for Input { name, source, dtype, sizes } in self.inputs {
            let input = builder.within("input", &name, || builder.input(&name, dtype?, sizes))?;
            given.insert(source, input.unwrap_or(builder.lacking()));
        }
        let (names, sources): (Vec<String>, Vec<OutputRef>) = self.outputs.into_iter().unzip();
        let runs = graph.runs(&sources, |source| given.contains_key(&source));
        for (node, what) in effects::changes(builder, graph, library, &runs)? {
            given.insert(OutputRef { node, output: 0 }, builder.withhold(&graph.nodes[node].name, &what));
        }
        let has_variables = graph.nodes.iter().any(|node| effects::is_variable(&node.op));
        let lowering = Lowering { builder, library, variables, has_variables, assertions: Assertions::new(library) };
        let results = lowering.graph(graph, given, &sources, &runs)?;
        builder.finish(&names.into_iter().zip(results).collect::<Vec<_>>())
    }
}
