//! The graph of one op, which all its uses on operands of the same types may share.

use std::sync::OnceLock;

use tensorweft_graph::{Composite, DType, Dim, Graph, Identity, Node, Op, Result, Value};

use super::Shape;
use crate::calls::is_call;

pub(super) struct Fragment {
    pub graph: Graph,
    pub results: Vec<(DType, Shape)>,
    /// Whether it computes nothing, so that its result is not worth storing.
    pub is_view: bool,
    /// Whether it has work for the host, which is too costly to repeat.
    pub has_call: bool,
    /// Whether its kernels depend on its sizes, so that none of them should become a symbol.
    pub is_rigid: bool,
    /// Roughly, in operations on elements.
    pub work: u64,
    digest: OnceLock<Digest>,
}

/// Fragments of one structure differ only in the sizes that their ops name.
pub(super) struct Digest {
    pub structure: Identity,
    pub sizes: Vec<i64>,
}

impl Fragment {
    pub fn new(graph: Graph) -> Result<Self> {
        let results = graph.outputs.iter().map(|&output| Ok((graph.dtype(output), Shape::of(graph.ty(output))?)));
        let results = results.collect::<Result<_>>()?;
        let has = |holds: &dyn Fn(&Op) -> bool| graph.nodes().any(|(_, node)| holds(&node.op));
        let is_view = !has(&|op| !op.is_view() && !matches!(op, Op::Input(_) | Op::StopGradient));
        let has_call = has(&is_call);
        let is_rigid = has(&|op| !takes_any_sizes(op));
        let work = graph.nodes().fold(0, |work: u64, (_, node)| work.saturating_add(work_of(&graph, node)));
        Ok(Self { graph, results, is_view, has_call, is_rigid, work, digest: OnceLock::new() })
    }

    /// For a fragment that has no symbols.
    pub fn digest(&self) -> &Digest {
        tensorweft_compiler::get_or_init(&self.digest, || {
            let uses = self.graph.use_counts();
            let mut sizes = Vec::new();
            let mut nodes = Vec::new();
            for (value, node) in self.graph.nodes().filter(|(value, _)| uses[value.index()] > 0) {
                let mut op = node.op.clone();
                sizes.extend(
                    op.dims_mut().into_iter().map(|dim| std::mem::replace(dim, Dim::ZERO).known().unwrap_or(0)),
                );
                nodes.push((value, op, &node.inputs));
            }
            Digest { structure: Identity::of(&("fragment", nodes, &self.graph.outputs)), sizes }
        })
    }

    /// Adds it to `graph`, with the next of `sizes` in place of each of its digest's.
    pub fn inline_with(
        &self,
        graph: &mut Graph,
        inputs: &[Value],
        sizes: &mut dyn Iterator<Item = Dim>,
    ) -> Result<Vec<Value>> {
        self.graph.replay(graph, inputs, |graph, value, moved| {
            let node = self.graph.node(value);
            let mut op = node.op.clone();
            op.dims_mut().into_iter().zip(&mut *sizes).for_each(|(dim, size)| *dim = size);
            graph.push(op, &moved.all(&node.inputs)).map(Some)
        })
    }
}

fn takes_any_sizes(op: &Op) -> bool {
    use Composite::{MatMul, Norm, Softmax, Sort, TopK};
    match op {
        Op::Composite(composite) => matches!(composite, MatMul | Softmax | Norm { .. } | TopK { .. } | Sort { .. }),
        other => !matches!(other, Op::Call { .. }),
    }
}

fn work_of(graph: &Graph, node: &Node) -> u64 {
    let count =
        |shape: &[Dim]| shape.iter().fold(1u64, |count, dim| count.saturating_mul(dim.known().unwrap_or(1) as u64));
    let each = match &node.op {
        Op::Call { .. } | Op::Composite(Composite::ScanLoop { .. }) => return u64::MAX,
        Op::Composite(Composite::MatMul) => count(&graph.shape(node.inputs[0])[node.ty.shape.len() - 1..]).div_ceil(8),
        Op::Composite(_) => {
            return node
                .inputs
                .iter()
                .fold(0, |work: u64, &x| work.saturating_add(count(graph.shape(x)).saturating_mul(256)));
        }
        _ => 1,
    };
    count(&node.ty.shape).saturating_mul(each)
}
