//! The nodes and initialisers of a graph that is being written.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorweft_graph::{Array, Dim, DimPart, Error, Graph, Result};

use crate::onnx::resolve::field::{
    ATTRIBUTE_GRAPH, ATTRIBUTE_NAME, GRAPH_NODES, GRAPH_WEIGHTS, NODE_ATTRIBUTES, NODE_INPUTS, NODE_NAME, NODE_OP_TYPE,
    NODE_OUTPUTS,
};
use crate::onnx::tensor;
use crate::protobuf::{Writer, message};

const ATTRIBUTE_TYPE: u64 = 20;

pub fn float(name: &str, value: f32) -> Writer {
    message().bytes(ATTRIBUTE_NAME, name).float(2, value).int(ATTRIBUTE_TYPE, 1)
}

pub fn int(name: &str, value: i64) -> Writer {
    message().bytes(ATTRIBUTE_NAME, name).int(3, value).int(ATTRIBUTE_TYPE, 2)
}

pub fn text(name: &str, value: &str) -> Writer {
    message().bytes(ATTRIBUTE_NAME, name).bytes(4, value).int(ATTRIBUTE_TYPE, 3)
}

pub fn ints(name: &str, values: &[usize]) -> Writer {
    message().bytes(ATTRIBUTE_NAME, name).ints(8, values.iter().map(|&value| value as i64)).int(ATTRIBUTE_TYPE, 7)
}

struct Node {
    op: String,
    inputs: Vec<String>,
    outputs: Vec<String>,
    attributes: Vec<Writer>,
    /// What its body reads.
    captured: Vec<String>,
}

/// The state of an enclosing graph, while a body is written. Initialisers all belong to the outermost.
pub struct Scope {
    nodes: Vec<Node>,
    transposed: HashMap<String, (String, Vec<usize>)>,
    dims: HashMap<Dim, String>,
}

pub struct Nodes {
    nodes: Vec<Node>,
    weights: Vec<(String, Array)>,
    taken: HashSet<String>,
    /// What each transposed value is a permutation of, so that those around convs cancel.
    transposed: HashMap<String, (String, Vec<usize>)>,
    /// The input and the axis that has each symbol as its size.
    axes: HashMap<Arc<str>, (String, i64)>,
    /// The vector of one element that holds each dim.
    dims: HashMap<Dim, String>,
}

impl Nodes {
    /// `inputs` are the names of the first of `graph`'s.
    pub fn new(graph: &Graph, inputs: &[String], outputs: &[String]) -> Self {
        let mut axes = HashMap::new();
        for (name, &input) in inputs.iter().zip(graph.inputs()) {
            for (axis, symbol) in (0..).zip(graph.shape(input)).filter_map(|(axis, dim)| Some((axis, dim.as_symbol()?)))
            {
                axes.entry(symbol.clone()).or_insert((name.clone(), axis));
            }
        }
        let taken = inputs.iter().chain(outputs).cloned().collect();
        Self { nodes: Vec::new(), weights: Vec::new(), taken, transposed: HashMap::new(), axes, dims: HashMap::new() }
    }

    pub fn fresh(&mut self, wanted: &str) -> String {
        let numbered = (self.taken.len()..).map(|number| format!("{wanted}_{number}"));
        [wanted.to_owned()]
            .into_iter()
            .chain(numbered)
            .find(|name| !name.is_empty() && self.taken.insert(name.clone()))
            .expect("numbers do not run out")
    }

    /// Returns the last of the node's `count` outputs.
    pub fn add_several(&mut self, op: &str, inputs: &[&str], attributes: Vec<Writer>, count: usize) -> String {
        let outputs: Vec<String> = (0..count).map(|_| self.fresh(op)).collect();
        let last = outputs[count - 1].clone();
        self.push(op, inputs, outputs, attributes);
        last
    }

    pub fn add(&mut self, op: &str, inputs: &[&str], attributes: Vec<Writer>) -> String {
        self.add_several(op, inputs, attributes, 1)
    }

    /// A node whose name a runtime shows if it fails.
    pub fn add_named(&mut self, name: &str, op: &str, inputs: &[&str]) -> String {
        let output = self.fresh(name);
        self.push(op, inputs, vec![output.clone()], Vec::new());
        output
    }

    fn push(&mut self, op: &str, inputs: &[&str], outputs: Vec<String>, attributes: Vec<Writer>) {
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        self.nodes.push(Node { op: op.into(), inputs, outputs, attributes, captured: Vec::new() });
    }

    pub fn open_scope(&mut self) -> Scope {
        Scope { nodes: std::mem::take(&mut self.nodes), transposed: self.transposed.clone(), dims: self.dims.clone() }
    }

    /// The nodes since `open_scope` that `results` need, and the names that those read.
    pub fn close_scope(&mut self, outer: Scope, results: &[String]) -> (Writer, Vec<String>) {
        let body = std::mem::replace(&mut self.nodes, outer.nodes);
        self.transposed = outer.transposed;
        self.dims = outer.dims;
        let mut needed = results.iter().collect();
        (live(&body, &mut needed), needed.into_iter().cloned().collect())
    }

    pub fn add_loop(&mut self, inputs: Vec<String>, body: Writer, captured: Vec<String>, count: usize) -> Vec<String> {
        let outputs: Vec<String> = (0..count).map(|_| self.fresh("Loop")).collect();
        let attributes =
            vec![message().bytes(ATTRIBUTE_NAME, "body").bytes(ATTRIBUTE_GRAPH, body).int(ATTRIBUTE_TYPE, 5)];
        self.nodes.push(Node { op: "Loop".into(), inputs, outputs: outputs.clone(), attributes, captured });
        outputs
    }

    pub fn constant(&mut self, name: &str, array: Array) -> String {
        let name = self.fresh(name);
        self.weights.push((name.clone(), array));
        name
    }

    pub fn numbers(&mut self, values: &[i64]) -> String {
        self.constant("numbers", Array::from_vec(values.to_vec(), &[values.len()]).expect("they fill a vector"))
    }

    /// An i64 vector of `dims`.
    pub fn sizes(&mut self, dims: &[Dim]) -> Result<String> {
        if let Some(numbers) = dims.iter().map(Dim::known).collect::<Option<Vec<i64>>>() {
            return Ok(self.numbers(&numbers));
        }
        let parts = dims.iter().map(|dim| self.size(dim)).collect::<Result<Vec<_>>>()?;
        Ok(match &parts[..] {
            [only] => only.clone(),
            _ => self.add("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), vec![int("axis", 0)]),
        })
    }

    fn size(&mut self, dim: &Dim) -> Result<String> {
        if let Some(name) = self.dims.get(dim) {
            return Ok(name.clone());
        }
        let name = dim.fold(&mut |part: DimPart<Result<String>>| {
            Ok(match part {
                DimPart::Number(number) => self.numbers(&[number]),
                DimPart::Symbol(symbol) => {
                    let unknown = || Error::unsupported(format!("the size {symbol} is that of no input's axis"));
                    let (input, axis) = self.axes.get(symbol).ok_or_else(unknown)?.clone();
                    self.add("Shape", &[&input], vec![int("start", axis), int("end", axis + 1)])
                }
                DimPart::Sum(a, b) => self.add("Add", &[&a?, &b?], Vec::new()),
                DimPart::Product(a, b) => self.add("Mul", &[&a?, &b?], Vec::new()),
                DimPart::Quotient { dividend, divisor, is_natural } => {
                    let (mut dividend, divisor) = (dividend?, divisor?);
                    // ONNX's Div rounds toward zero, and its Mod has the divisor's sign.
                    if !is_natural {
                        let remainder = self.add("Mod", &[&dividend, &divisor], Vec::new());
                        dividend = self.add("Sub", &[&dividend, &remainder], Vec::new());
                    }
                    self.add("Div", &[&dividend, &divisor], Vec::new())
                }
            })
        })?;
        self.dims.insert(dim.clone(), name.clone());
        Ok(name)
    }

    pub fn transpose(&mut self, x: &str, order: &[usize]) -> String {
        let (source, order) = match self.transposed.get(x) {
            Some((source, first)) => (source.clone(), order.iter().map(|&axis| first[axis]).collect()),
            None => (x.to_owned(), order.to_vec()),
        };
        if order.is_sorted() {
            return source;
        }
        let name = self.add("Transpose", &[&source], vec![ints("perm", &order)]);
        self.transposed.insert(name.clone(), (source, order));
        name
    }

    /// The nodes and initialisers that `results` need. Each result is given the name beside it.
    pub fn finish<'a>(mut self, results: impl Iterator<Item = (&'a String, &'a String)>) -> Writer {
        let mut needed = HashSet::new();
        for (value, name) in results {
            if value != name {
                self.push("Identity", &[value], vec![name.clone()], Vec::new());
            }
            needed.insert(name);
        }
        let nodes = live(&self.nodes, &mut needed);
        let weights = self
            .weights
            .iter()
            .filter(|(name, _)| needed.contains(name))
            .map(|(name, array)| tensor::encode(name, array));
        nodes.each(GRAPH_WEIGHTS, weights)
    }
}

/// A graph of those `nodes` that make what is `needed`, to which it adds what they read.
fn live<'a>(nodes: &'a [Node], needed: &mut HashSet<&'a String>) -> Writer {
    let mut written = Vec::new();
    for Node { op, inputs, outputs, attributes, captured } in nodes.iter().rev() {
        if outputs.iter().any(|output| needed.contains(output)) {
            needed.extend(inputs.iter().chain(captured));
            written.push(
                message()
                    .each(NODE_INPUTS, inputs)
                    .each(NODE_OUTPUTS, outputs)
                    .bytes(NODE_NAME, &outputs[0])
                    .bytes(NODE_OP_TYPE, op)
                    .each(NODE_ATTRIBUTES, attributes),
            );
        }
    }
    message().each(GRAPH_NODES, written.iter().rev())
}
