//! The nodes and initialisers of a graph that is being written.

use std::collections::{HashMap, HashSet};

use tensorweft_graph::{Array, Dim, Error, Result, Sizes};

use crate::onnx::resolve::field::{
    ATTRIBUTE_NAME, GRAPH_NODES, GRAPH_WEIGHTS, NODE_ATTRIBUTES, NODE_INPUTS, NODE_NAME, NODE_OP_TYPE, NODE_OUTPUTS,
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
}

pub struct Nodes {
    nodes: Vec<Node>,
    weights: Vec<(String, Array)>,
    taken: HashSet<String>,
    /// What each transposed value is a permutation of, so that those around convs cancel.
    transposed: HashMap<String, (String, Vec<usize>)>,
    first_input: String,
}

impl Nodes {
    pub fn new(inputs: &[String], outputs: &[String]) -> Self {
        let (taken, first_input) =
            (inputs.iter().chain(outputs).cloned().collect(), inputs.first().cloned().unwrap_or_default());
        Self { nodes: Vec::new(), weights: Vec::new(), taken, transposed: HashMap::new(), first_input }
    }

    fn fresh(&mut self, wanted: &str) -> String {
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
        self.nodes.push(Node {
            op: op.into(),
            inputs: inputs.iter().map(|&input| input.into()).collect(),
            outputs,
            attributes,
        });
        last
    }

    pub fn add(&mut self, op: &str, inputs: &[&str], attributes: Vec<Writer>) -> String {
        self.add_several(op, inputs, attributes, 1)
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
        let at = |size: i64| {
            dims.iter()
                .map(|dim| dim.value_at(&dim.symbols().into_iter().map(|name| (name, size)).collect::<Sizes>()))
                .collect::<Result<Vec<i64>>>()
        };
        let (base, one) = (at(0)?, at(1)?);
        let slope: Vec<i64> = one.iter().zip(&base).map(|(one, base)| one - base).collect();
        if at(1000)?.iter().zip(&base).zip(&slope).any(|((far, base), slope)| *far != base + 1000 * slope) {
            return Err(Error::unsupported("a size that is not linear in the batch cannot be exported"));
        }
        let fixed = self.numbers(&base);
        if base == one {
            return Ok(fixed);
        }
        let (slope, batch) =
            (self.numbers(&slope), self.add("Shape", &[&self.first_input.clone()], vec![int("end", 1)]));
        let open = self.add("Mul", &[&batch, &slope], Vec::new());
        Ok(self.add("Add", &[&open, &fixed], Vec::new()))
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
            self.nodes.push(Node {
                op: "Identity".into(),
                inputs: vec![value.clone()],
                outputs: vec![name.clone()],
                attributes: Vec::new(),
            });
            needed.insert(name);
        }
        let mut written = Vec::new();
        for Node { op, inputs, outputs, attributes } in self.nodes.iter().rev() {
            if outputs.iter().any(|output| needed.contains(output)) {
                needed.extend(inputs);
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
        let weights = self
            .weights
            .iter()
            .filter(|(name, _)| needed.contains(name))
            .map(|(name, array)| tensor::encode(name, array));
        message().each(GRAPH_NODES, written.iter().rev()).each(GRAPH_WEIGHTS, weights)
    }
}
