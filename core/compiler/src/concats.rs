//! Finds concatenations that each add parts to the one before, as a DenseNet's do. They share the buffer of the last,
//! so each part is stored once.

use std::collections::HashMap;

use tensorweft_graph::{Graph, Op, Value};

#[derive(Default)]
pub(crate) struct GrowingConcats {
    /// The one that each starts with, and how many of its operands that stands for.
    starts: HashMap<Value, (Value, usize)>,
    /// The last of those that grow from each.
    longest: HashMap<Value, Value>,
}

impl GrowingConcats {
    pub fn of(graph: &Graph) -> Self {
        let uses = graph.use_counts();
        let mut found = Self::default();
        let mut longer: Vec<(Value, Value)> = Vec::new();
        // Those that nothing has grown from yet.
        let mut open: HashMap<(usize, &[Value]), Value> = HashMap::new();
        for (value, node) in graph.nodes().filter(|(value, _)| uses[value.index()] > 0) {
            let (Op::Concat { axis }, [first, ..]) = (&node.op, &node.inputs[..]) else { continue };
            let nested = graph.node(*first);
            let (key, covered) = match nested.op == node.op {
                true => (&nested.inputs[..], 1),
                false => (&node.inputs[..node.inputs.len() - 1], node.inputs.len() - 1),
            };
            // A kernel may not read the buffer that it writes.
            let is_new = |&part: &Value| {
                !matches!(graph.node(graph.under(part)).op, Op::Concat { .. } | Op::StopGradient | Op::InRange { .. })
            };
            if node.inputs[covered..].iter().all(is_new)
                && let Some(shorter) = open.remove(&(*axis, key))
            {
                found.starts.insert(value, (shorter, covered));
                longer.push((shorter, value));
            }
            open.insert((*axis, &node.inputs), value);
        }
        for &(shorter, value) in longer.iter().rev() {
            found.longest.insert(shorter, found.longest(value));
        }
        found
    }

    pub fn start_of(&self, concat: Value) -> Option<(Value, usize)> {
        self.starts.get(&concat).copied()
    }

    pub fn longest(&self, concat: Value) -> Value {
        self.longest.get(&concat).copied().unwrap_or(concat)
    }
}
