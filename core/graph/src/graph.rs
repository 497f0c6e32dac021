//! The graph: typed nodes in dependency order, each added once.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Array, DType, Dim, Error, Op, Result, Sizes, TensorType, ensure_room};

const MAX_NODES: usize = 1 << 22;
/// About what one takes, with its shape and its entry among those that exist.
const NODE_BYTES: usize = 400;
/// Of all the tables that ops compute for one graph.
const MAX_TABLE_ENTRIES: usize = 1 << 28;

/// The result of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

impl Value {
    /// The node's position in its graph.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub ty: TensorType,
    /// The name of the model's node that this one came from.
    pub label: Arc<str>,
}

/// Something about symbolic dims that the graph was built on, but that only a run can confirm.
/// When one fails, the session builds the graph again for the shapes at hand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Guard {
    Zero(Dim),
    NonNegative(Dim),
}

impl Guard {
    pub fn holds(&self, sizes: &Sizes) -> bool {
        match self {
            Self::Zero(dim) => dim.eval(sizes) == Some(0),
            Self::NonNegative(dim) => dim.eval(sizes).is_some_and(|value| value >= 0),
        }
    }
}

/// A computation. Every node is checked as it is added, and an identical node is shared instead of added again.
#[derive(Clone, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    /// By node: see [`Graph::under`].
    under: Vec<Value>,
    inputs: Vec<Value>,
    pub outputs: Vec<Value>,
    guards: Vec<Guard>,
    /// The same again, since an unrolled loop has a guard for each iteration.
    guarded: HashSet<Guard>,
    existing: HashMap<(Op, Vec<Value>), Value>,
    label: Arc<str>,
    table_entries: usize,
}

impl Graph {
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares the next input.
    pub fn input(&mut self, ty: TensorType) -> Value {
        let value = self.append(Op::Input(self.inputs.len()), Vec::new(), ty);
        self.inputs.push(value);
        value
    }

    /// Adds a node, after checking its operands. The methods in `compose.rs` add broadcasting and defaults.
    pub fn push(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let key = (op, inputs.to_vec());
        if let Some(&value) = self.existing.get(&key) {
            return Ok(value);
        }
        if self.nodes.len() >= MAX_NODES {
            return Err(Error::unsupported(format!("the graph is past the limit of {MAX_NODES} operations"))
                .with_help("export the model with its loops rolled up, or in several parts"));
        }
        ensure_room(NODE_BYTES)?;
        let ty = self.infer(&key.0, inputs)?;
        let value = self.append(key.0.clone(), key.1.clone(), ty);
        self.existing.insert(key, value);
        Ok(value)
    }

    /// Unlike [`Graph::push`], this cannot fail.
    pub fn constant(&mut self, array: Array) -> Value {
        let (ty, key) = (array.ty(), (Op::Constant(array), Vec::new()));
        self.existing.get(&key).copied().unwrap_or_else(|| {
            let value = self.append(key.0.clone(), Vec::new(), ty);
            self.existing.insert(key, value);
            value
        })
    }

    /// Comes before an op computes a constant table of `len` entries, each of which takes `bytes` meanwhile.
    pub fn reserve_table(&mut self, len: usize, bytes: usize) -> Result<()> {
        self.table_entries = self.table_entries.saturating_add(len);
        if self.table_entries > MAX_TABLE_ENTRIES {
            let message =
                format!("a model whose ops need tables of more than {MAX_TABLE_ENTRIES} entries is not supported");
            return Err(Error::unsupported(message).with_help("use fewer or smaller transforms and resizes"));
        }
        ensure_room(len.saturating_mul(bytes))
    }

    fn append(&mut self, op: Op, inputs: Vec<Value>, ty: TensorType) -> Value {
        let value = Value(self.nodes.len() as u32);
        self.under.push(if op.is_view() { self.under(inputs[0]) } else { value });
        self.nodes.push(Node { op, inputs, ty, label: self.label.clone() });
        value
    }

    /// Names the nodes that are added from now on.
    pub fn set_label(&mut self, label: impl Into<Arc<str>>) {
        self.label = label.into();
    }

    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index as u32), node))
    }

    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }

    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.node(value).ty
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn shape(&self, value: Value) -> &[Dim] {
        &self.ty(value).shape
    }

    pub fn rank(&self, value: Value) -> usize {
        self.shape(value).len()
    }

    pub fn as_constant(&self, value: Value) -> Option<&Array> {
        match &self.node(value).op {
            Op::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// Of all its constants together.
    pub fn constant_elements(&self) -> u64 {
        self.nodes().filter_map(|(value, _)| Some(self.as_constant(value)?.len() as u64)).sum()
    }

    /// What `value` is a view of, or else itself.
    pub fn under(&self, value: Value) -> Value {
        self.under[value.index()]
    }

    pub fn guards(&self) -> &[Guard] {
        &self.guards
    }

    /// Builds on `a == b`. Returns false if that is provably wrong; adds a guard if only a run can tell.
    #[must_use]
    pub fn assume_equal(&mut self, a: &Dim, b: &Dim) -> bool {
        let difference = a.max(b) - a.min(b);
        difference.known().map_or_else(|| self.guard(Guard::Zero(difference.clone())), |value| value == 0)
    }

    /// Builds on `a <= b`, in the manner of [`Graph::assume_equal`].
    #[must_use]
    pub fn assume_at_most(&mut self, a: &Dim, b: &Dim) -> bool {
        let room = b - a;
        room.is_non_negative() || (!(-&room - 1).is_non_negative() && self.guard(Guard::NonNegative(room)))
    }

    /// Builds on all that `other` does.
    pub fn assume_guards_of(&mut self, other: &Graph) {
        other.guards.iter().for_each(|guard| _ = self.guard(guard.clone()));
    }

    fn guard(&mut self, guard: Guard) -> bool {
        if self.guarded.insert(guard.clone()) {
            self.guards.push(guard);
        }
        true
    }

    /// How often each node is read by the nodes that the outputs need; an output counts as a read.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut uses = vec![0; self.nodes.len()];
        self.outputs.iter().for_each(|output| uses[output.index()] += 1);
        for (value, node) in self.nodes().rev() {
            if uses[value.index()] > 0 {
                node.inputs.iter().for_each(|input| uses[input.index()] += 1);
            }
        }
        uses
    }

    /// Builds a graph with the same inputs and outputs, leaving out dead nodes. `rule` gets the new graph, a node of
    /// this one, and where the earlier nodes went. It returns the node's replacement, or `None` to keep it.
    pub fn rewrite(&self, rule: impl FnMut(&mut Graph, Value, &Moved) -> Result<Option<Value>>) -> Result<Graph> {
        let mut new = Graph::new();
        let inputs: Vec<Value> = self.inputs.iter().map(|&input| new.input(self.ty(input).clone())).collect();
        new.outputs = self.replay(&mut new, &inputs, rule)?;
        Ok(new)
    }

    /// Copies `other` into this graph, reading `inputs`, and returns its outputs.
    pub fn inline(&mut self, other: &Graph, inputs: &[Value]) -> Result<Vec<Value>> {
        other.replay(self, inputs, |_, _, _| Ok(None))
    }

    /// Like [`Graph::rewrite`], into a graph with inputs of its own, of which `inputs` stand for this one's.
    pub fn replay(
        &self,
        into: &mut Graph,
        inputs: &[Value],
        mut rule: impl FnMut(&mut Graph, Value, &Moved) -> Result<Option<Value>>,
    ) -> Result<Vec<Value>> {
        let uses = self.use_counts();
        into.assume_guards_of(self);
        let mut moved = Moved(vec![None; self.nodes.len()]);
        for (value, node) in self.nodes().filter(|(value, _)| uses[value.index()] > 0) {
            into.label = node.label.clone();
            moved.0[value.index()] = Some(match node.op {
                Op::Input(position) => inputs[position],
                _ => rule(into, value, &moved)
                    .and_then(|new| new.map_or_else(|| into.push(node.op.clone(), &moved.all(&node.inputs)), Ok))
                    .map_err(|error| node.locate(error))?,
            });
        }
        Ok(moved.all(&self.outputs))
    }
}

/// Graphs are equal if their nodes and outputs are, whatever their labels.
impl PartialEq for Graph {
    fn eq(&self, other: &Self) -> bool {
        self.outputs == other.outputs
            && self.nodes.iter().map(Node::structure).eq(other.nodes.iter().map(Node::structure))
    }
}

impl Eq for Graph {}

impl Hash for Graph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.outputs.hash(state);
        self.nodes.iter().for_each(|node| node.structure().hash(state));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} nodes", self.nodes.len())
    }
}

/// Where the nodes of an old graph went in the new one.
pub struct Moved(Vec<Option<Value>>);

impl Moved {
    pub fn get(&self, old: Value) -> Value {
        self.0[old.index()].expect("a node's operands move before it does")
    }

    pub fn all(&self, old: &[Value]) -> Vec<Value> {
        old.iter().map(|&value| self.get(value)).collect()
    }
}

impl Node {
    fn structure(&self) -> (&Op, &[Value], &TensorType) {
        (&self.op, &self.inputs, &self.ty)
    }

    /// Says in an error which node of the model it belongs to.
    pub fn locate(&self, error: Error) -> Error {
        if self.label.is_empty() { error } else { error.at(format_args!("node {:?}", self.label)) }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}", self.0)
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = |values: &[Value]| values.iter().map(|value| format!(" {value}")).collect::<String>();
        for (value, node) in self.nodes() {
            writeln!(f, "{value}: {} = {}{}", node.ty, node.op, names(&node.inputs))?;
        }
        writeln!(f, "return{}", names(&self.outputs))
    }
}
