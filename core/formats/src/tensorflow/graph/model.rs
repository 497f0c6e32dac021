//! A graph's nodes and functions, with positions in place of names.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tensorweft_graph::Result;

use crate::diagnose::damaged;
use crate::tensorflow::call::{Attr, Attrs};
use crate::tensorflow::ops;

/// The op of the nodes that stand for a function's parameters, which are its first.
pub const PARAMETER: &str = "_Arg";

/// Past any op's results.
const UNKNOWN_OUTPUT: usize = usize::MAX;

/// A node as a file has it. An input is `node`, `node:1`, in a function `node:result:0`, or for order alone `^node`.
pub struct Written {
    pub name: String,
    pub op: String,
    pub inputs: Vec<String>,
    pub attrs: Attrs,
}

/// One result of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OutputRef {
    pub node: usize,
    pub output: usize,
}

pub struct Node {
    pub name: String,
    pub op: String,
    pub inputs: Vec<OutputRef>,
    /// The nodes that must run first, though it reads nothing of theirs.
    pub after: Vec<usize>,
    pub attrs: Attrs,
}

impl Node {
    /// The inputs that its results depend on. The others of an `Assert` are for its message.
    pub fn operands(&self) -> &[OutputRef] {
        if self.op == "Assert" { &self.inputs[..self.inputs.len().min(1)] } else { &self.inputs }
    }
}

pub struct Graph {
    pub nodes: Vec<Node>,
    positions: HashMap<String, usize>,
}

impl Graph {
    pub fn new(written: Vec<Written>) -> Result<Self> {
        let mut graph = Self { nodes: Vec::new(), positions: HashMap::new() };
        let mut inputs = Vec::new();
        for Written { name, op, inputs: input_names, attrs } in written {
            if graph.positions.insert(name.clone(), graph.nodes.len()).is_some() {
                return Err(damaged(format!("two nodes are named {name:?}")));
            }
            // These take a variable of TensorFlow 1, and are otherwise the same.
            let plain =
                op.strip_prefix("Ref").filter(|op| ["Enter", "Exit", "Identity", "Merge", "Switch"].contains(op));
            let op = plain.unwrap_or(&op).to_owned();
            graph.nodes.push(Node { name, op, inputs: Vec::new(), after: Vec::new(), attrs });
            inputs.push(input_names);
        }
        for (position, inputs) in inputs.into_iter().enumerate() {
            for input in inputs {
                if let Some(earlier) = input.strip_prefix('^') {
                    graph.nodes[position].after.extend(graph.positions.get(earlier));
                    continue;
                }
                let source = graph.source(&input).map_err(|error| error.at(graph.label(position)))?;
                graph.nodes[position].inputs.push(source);
            }
        }
        Ok(graph)
    }

    pub fn label(&self, node: usize) -> String {
        format!("node {:?}", self.nodes[node].name)
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    pub fn source(&self, tensor: &str) -> Result<OutputRef> {
        let unknown = || damaged(format!("no node gives {tensor:?}"));
        let (name, result, index) = match tensor.split(':').collect::<Vec<_>>()[..] {
            [name] => (name, None, "0"),
            [name, index] => (name, None, index),
            [name, result, index] => (name, Some(result), index),
            _ => return Err(unknown()),
        };
        let (node, index) = (self.find(name).ok_or_else(unknown)?, index.parse().map_err(|_| unknown())?);
        let names: &[&str] = match &self.nodes[node].op[..] {
            _ if result.is_none() => &[],
            "Switch" => &["output_false", "output_true"],
            "Merge" => &["output"][..],
            op => ops::result_names(op),
        };
        let named = names.iter().position(|&candidate| Some(candidate) == result);
        Ok(OutputRef { node, output: if names.is_empty() { index } else { named.unwrap_or(UNKNOWN_OUTPUT) } })
    }

    /// What `source` is a copy of, or else itself.
    pub fn original(&self, mut source: OutputRef) -> OutputRef {
        // Bounded, since a damaged file may have a cycle.
        for _ in 0..self.nodes.len() {
            match (&self.nodes[source.node].op[..], &self.nodes[source.node].inputs[..]) {
                ("Identity", &[input]) => source = input,
                _ => break,
            }
        }
        source
    }

    /// Whether each node is one of `roots`, or is reached from them through `edges`.
    pub fn reach(&self, roots: impl IntoIterator<Item = usize>, edges: impl Fn(usize) -> Vec<usize>) -> Vec<bool> {
        let (mut reached, mut pending) = (vec![false; self.nodes.len()], Vec::from_iter(roots));
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node], true) {
                pending.extend(edges(node));
            }
        }
        reached
    }

    /// Whether TensorFlow would run each node to compute `outputs`.
    pub fn runs(&self, outputs: &[OutputRef], is_given: impl Fn(OutputRef) -> bool) -> Vec<bool> {
        let computed = |sources: &[OutputRef]| {
            sources.iter().filter(|&&source| !is_given(source)).map(|source| source.node).collect::<Vec<_>>()
        };
        self.reach(computed(outputs), |node| {
            [computed(&self.nodes[node].inputs), self.nodes[node].after.clone()].concat()
        })
    }
}

pub struct Function {
    pub graph: Graph,
    pub parameters: usize,
    pub results: Vec<OutputRef>,
}

impl Function {
    /// `returned` has the tensor that each result, by its name, is.
    pub fn new(
        parameters: Vec<String>,
        nodes: Vec<Written>,
        results: &[String],
        returned: &[(String, String)],
    ) -> Result<Self> {
        let parameter = |name| Written { name, op: PARAMETER.to_owned(), inputs: Vec::new(), attrs: Attrs::default() };
        let count = parameters.len();
        let graph = Graph::new(parameters.into_iter().map(parameter).chain(nodes).collect())?;
        let returned: HashMap<&String, &String> = returned.iter().map(|(name, tensor)| (name, tensor)).collect();
        let result =
            |name| graph.source(returned.get(name).ok_or_else(|| damaged(format!("it does not return {name:?}")))?);
        Ok(Self { results: results.iter().map(result).collect::<Result<_>>()?, parameters: count, graph })
    }
}

type Unread<'f> = Box<dyn Fn() -> Result<Function> + 'f>;

/// A SavedModel may have thousands of functions, so each is read when it is first called.
#[derive(Default)]
pub struct Library<'f> {
    unread: HashMap<String, Unread<'f>>,
    read: RefCell<HashMap<String, Rc<Function>>>,
}

impl<'f> Library<'f> {
    pub fn add(&mut self, name: String, read: impl Fn() -> Result<Function> + 'f) {
        self.unread.insert(name, Box::new(read));
    }

    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    /// The functions that `node` names.
    pub fn called_by<'n>(&self, node: &'n Node) -> impl Iterator<Item = &'n str> {
        let attrs = node.attrs.values().flat_map(|attr| match attr {
            Attr::List(all) => &all[..],
            only => std::slice::from_ref(only),
        });
        attrs.filter_map(Attr::function).chain([&node.op[..]]).filter(|name| self.has(name))
    }

    pub fn get(&self, name: &str) -> Result<Rc<Function>> {
        if let Some(function) = self.read.borrow().get(name) {
            return Ok(function.clone());
        }
        let read = self.unread.get(name).ok_or_else(|| damaged(format!("it has no function {name:?}")))?;
        let function = Rc::new(read().map_err(|error| error.at(format_args!("function {name:?}")))?);
        self.read.borrow_mut().insert(name.to_owned(), function.clone());
        Ok(function)
    }
}
