//! The results of a subgraph that are arithmetic on a few integers: conditions, counters and trip counts.
//!
//! The host needs them to choose its next step. Where it has what they are made from, it works them out itself, and so
//! does not wait for the device. Integer arithmetic is exact, so the answer is the device's own.

use std::collections::HashMap;

use tensorweft_compiler::Data;
use tensorweft_graph::{Array, DType, Dim, Graph, Node, Op, Result, Sizes, TensorType, Value, reference};

/// Enough for any shape.
const MOST_ELEMENTS: usize = 64;

#[derive(Default)]
pub(crate) struct HostValues {
    graph: Graph,
    /// By input of that graph.
    leaves: Vec<Leaf>,
    /// By output of the subgraph: its position among that graph's outputs, and the subgraph's inputs that it depends
    /// on.
    outputs: Vec<Option<(usize, Vec<usize>)>>,
}

enum Leaf {
    Input(usize),
    Size(Dim),
}

fn is_small(node: &Node) -> bool {
    let is_plain = match &node.op {
        Op::Composite(_) | Op::Update { .. } | Op::Call { .. } => false,
        Op::Slice { start, .. } => start.known().is_some(),
        _ => true,
    };
    let is_exact = node.ty.dtype.is_integer() || node.ty.dtype == DType::Bool;
    is_plain && is_exact && node.ty.known_shape().is_some() && node.ty.count().as_usize() <= Some(MOST_ELEMENTS)
}

impl HostValues {
    pub(crate) fn of(subgraph: &Graph) -> Result<Self> {
        let mut host = Self::default();
        // Each small value's copy, and the inputs that it depends on.
        let mut copies: HashMap<Value, (Value, Vec<usize>)> = HashMap::new();
        for (value, node) in subgraph.nodes().filter(|(_, node)| is_small(node)) {
            let operands: Option<Vec<_>> = node.inputs.iter().map(|input| copies.get(input)).collect();
            let Some(operands) = operands else { continue };
            let mut needed: Vec<usize> = operands.iter().flat_map(|(_, inputs)| inputs).copied().collect();
            let copy = match &node.op {
                Op::Input(position) => {
                    needed.push(*position);
                    host.leaf(Leaf::Input(*position), &node.ty)
                }
                Op::Size(dim) => host.leaf(Leaf::Size(dim.clone()), &node.ty),
                op => host.graph.push(op.clone(), &operands.iter().map(|(copy, _)| *copy).collect::<Vec<_>>())?,
            };
            needed.sort_unstable();
            needed.dedup();
            if needed.len() <= MOST_ELEMENTS {
                copies.insert(value, (copy, needed));
            }
        }
        for output in &subgraph.outputs {
            let found = copies.get(output);
            host.outputs.push(found.map(|(_, needed)| (host.graph.outputs.len(), needed.clone())));
            host.graph.outputs.extend(found.map(|(copy, _)| *copy));
        }
        Ok(if host.graph.outputs.is_empty() { Self { outputs: host.outputs, ..Self::default() } } else { host })
    }

    fn leaf(&mut self, leaf: Leaf, ty: &TensorType) -> Value {
        self.leaves.push(leaf);
        self.graph.input(ty.clone())
    }

    /// Each output of the subgraph, if the host can tell it from these inputs.
    pub(crate) fn evaluate(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Option<Data>>> {
        let mut given = Vec::new();
        for (leaf, &value) in self.leaves.iter().zip(self.graph.inputs()) {
            given.push(match leaf {
                Leaf::Size(dim) => Array::scalar(DType::I64, dim.value_at(sizes)?),
                Leaf::Input(position) => match &inputs[*position] {
                    Data::Host(array) => array.clone(),
                    // What is made from these zeros is not used.
                    Data::Device(data) => {
                        let zeros = vec![0.into(); data.shape().iter().product()];
                        Array::from_scalars(self.graph.dtype(value), data.shape(), zeros)?
                    }
                },
            });
        }
        let values = reference::evaluate(&self.graph, &given)?;
        let known = |output: &Option<(usize, Vec<usize>)>| {
            let (position, needed) = output.as_ref()?;
            let is_known = needed.iter().all(|&input| matches!(inputs[input], Data::Host(_)));
            is_known.then(|| Data::Host(values[*position].clone()))
        };
        Ok(self.outputs.iter().map(known).collect())
    }
}
