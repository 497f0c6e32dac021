//! The results of a part that are arithmetic on a few integers: conditions, counters and trip counts.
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
    sources: Vec<Source>,
    /// By output of the part: its position among that graph's outputs, and the part's inputs that it depends on.
    outputs: Vec<Option<(usize, Vec<usize>)>>,
}

enum Source {
    Input(usize),
    Size(Dim),
}

fn is_small(node: &Node) -> bool {
    let is_plain = match &node.op {
        Op::Composite(_) | Op::Update { .. } => false,
        Op::Slice { start, .. } => start.known().is_some(),
        _ => true,
    };
    let is_exact = node.ty.dtype.is_integer() || node.ty.dtype == DType::Bool;
    is_plain && is_exact && node.ty.known_shape().is_some() && node.ty.count().as_usize() <= Some(MOST_ELEMENTS)
}

impl HostValues {
    pub(crate) fn of(part: &Graph) -> Result<Self> {
        let mut own = Self::default();
        // Each small value's copy, and the inputs that it depends on.
        let mut copies: HashMap<Value, (Value, Vec<usize>)> = HashMap::new();
        for (value, node) in part.nodes().filter(|(_, node)| is_small(node)) {
            let operands: Option<Vec<_>> = node.inputs.iter().map(|input| copies.get(input)).collect();
            let Some(operands) = operands else { continue };
            let mut needed: Vec<usize> = operands.iter().flat_map(|(_, inputs)| inputs).copied().collect();
            let copy = match &node.op {
                Op::Input(position) => {
                    needed.push(*position);
                    own.source(Source::Input(*position), &node.ty)
                }
                Op::Size(dim) => own.source(Source::Size(dim.clone()), &node.ty),
                op => own.graph.push(op.clone(), &operands.iter().map(|(copy, _)| *copy).collect::<Vec<_>>())?,
            };
            needed.sort_unstable();
            needed.dedup();
            if needed.len() <= MOST_ELEMENTS {
                copies.insert(value, (copy, needed));
            }
        }
        for output in &part.outputs {
            let found = copies.get(output);
            own.outputs.push(found.map(|(_, needed)| (own.graph.outputs.len(), needed.clone())));
            own.graph.outputs.extend(found.map(|(copy, _)| *copy));
        }
        Ok(if own.graph.outputs.is_empty() { Self { outputs: own.outputs, ..Self::default() } } else { own })
    }

    fn source(&mut self, source: Source, ty: &TensorType) -> Value {
        self.sources.push(source);
        self.graph.input(ty.clone())
    }

    /// Each output of the part, if the host can tell it from these inputs.
    pub(crate) fn evaluate(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Option<Data>>> {
        let mut given = Vec::new();
        for (source, &value) in self.sources.iter().zip(self.graph.inputs()) {
            given.push(match source {
                Source::Size(dim) => Array::scalar(DType::I64, dim.value_at(sizes)?),
                Source::Input(position) => match &inputs[*position] {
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
