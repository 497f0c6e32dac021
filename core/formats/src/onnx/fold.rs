//! Shape arithmetic, worked out during the import.
//!
//! Ops are imported the same way whether they act on data or on shapes. The folder follows along and evaluates every
//! small integer or bool node over [`Dim`]s. The finished graph holds only those results that are read as data.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use tensorweft_graph::{
    Array, DType, Dim, Error, Graph, Guard, InputSpec, MapOp, Node, Op, ReduceOp, Result, Scalar, TensorType, Value,
    reference,
};

use super::sizes::{Mode, SizeRules};
use super::stop::{ImportResult, Stop};

/// Enough for any shape, or the pads of one.
const MAX_FOLDED_ELEMENTS: usize = 64;

/// The most elements in an operand that must be known, such as the sizes of a split.
const MAX_KNOWN_ELEMENTS: usize = 1 << 16;

pub struct Folder {
    pub sizes: SizeRules,
    /// The row-major elements of each node visited so far, where they are known.
    elements: Vec<Option<Rc<[Dim]>>>,
}

impl Folder {
    pub fn new(specs: &[InputSpec]) -> Self {
        Self { sizes: SizeRules::new(specs), elements: Vec::new() }
    }

    /// The elements of an integer tensor, if they are known without a guess or a long computation.
    pub fn peek(&mut self, graph: &mut Graph, value: Value) -> Option<Rc<[Dim]>> {
        self.catch_up(graph);
        self.elements[value.index()].clone()
    }

    /// The elements of an integer tensor that has to be known.
    pub fn dims(&mut self, graph: &mut Graph, value: Value) -> ImportResult<Vec<Dim>> {
        if graph.dtype(value).is_float() {
            return Err(
                Error::invalid(format!("an operand is {}, where integers are expected", graph.ty(value))).into()
            );
        }
        self.guess(graph, value);
        if let Some(elements) = &self.elements[value.index()] {
            return Ok(elements.to_vec());
        }
        let dim = |element: Scalar| Dim::from(i64::try_from(element.as_int()).unwrap_or(i64::MAX));
        Ok(self.array(graph, value)?.scalars().map(dim).collect())
    }

    /// The content of a tensor that has to be known.
    pub fn array(&mut self, graph: &mut Graph, value: Value) -> ImportResult<Array> {
        if graph.ty(value).count().as_usize().is_some_and(|count| count > MAX_KNOWN_ELEMENTS) {
            let message =
                format!("an operand is {}, past the limit of {MAX_KNOWN_ELEMENTS} parameters", graph.ty(value));
            return Err(Error::invalid(message).into());
        }
        self.guess(graph, value);
        let needed = self.needed(graph, &[value]);
        let inputs: Vec<usize> = (0..graph.inputs().len()).filter(|&at| needed.contains(&graph.inputs()[at])).collect();
        if !inputs.is_empty() {
            let small =
                |&value: &Value| graph.ty(value).count().as_usize().is_some_and(|count| count <= MAX_FOLDED_ELEMENTS);
            // A float is seldom the same twice, so what is made from one is computed, and only the result looked at.
            let direct =
                needed.len() == 1 || needed.iter().all(|value| small(value) && !graph.dtype(*value).is_float());
            return Err(Stop::NeedsValues { inputs, computed: !direct });
        }
        let part = self.copy(graph, Graph::new(), &[value])?;
        let is_symbolic = |node: &Node| match &node.op {
            Op::Size(dim) | Op::Slice { start: dim, .. } if dim.known().is_none() => true,
            _ => node.ty.known_shape().is_none(),
        };
        if part.nodes().any(|(_, node)| is_symbolic(node)) {
            return Err(Stop::NeedsShapes);
        }
        Ok(reference::fold(&part)?)
    }

    /// The graph that computes `outputs`, without the arithmetic that has been folded.
    pub fn finish(&mut self, graph: &mut Graph, outputs: &[Value]) -> Result<Graph> {
        self.catch_up(graph);
        let mut finished = Graph::new();
        for &input in graph.inputs() {
            finished.input(graph.ty(input).clone());
        }
        for guard in graph.guards() {
            let undecided = match guard {
                Guard::Zero(dim) => finished.assume_equal(dim, &Dim::ZERO),
                Guard::NonNegative(dim) => finished.assume_at_most(&Dim::ZERO, dim),
            };
            debug_assert!(undecided, "a guard is never provably false");
        }
        self.copy(graph, finished, outputs)
    }

    fn copy(&self, graph: &Graph, mut into: Graph, outputs: &[Value]) -> Result<Graph> {
        let mut moved = HashMap::new();
        for value in self.needed(graph, outputs) {
            let node = graph.node(value);
            into.set_label(node.label.clone());
            let copy = match (&node.op, &self.elements[value.index()]) {
                (Op::Input(position), _) => into.inputs()[*position],
                (_, Some(elements)) => as_data(&mut into, &node.ty, elements)?,
                (op, None) => {
                    into.push(op.clone(), &node.inputs.iter().map(|input| moved[input]).collect::<Vec<_>>())?
                }
            };
            moved.insert(value, copy);
        }
        into.outputs = outputs.iter().map(|output| moved[output]).collect();
        into.set_label("");
        Ok(into)
    }

    /// `roots` and all that they read, in dependency order. A folded node reads nothing.
    fn needed(&self, graph: &Graph, roots: &[Value]) -> BTreeSet<Value> {
        let (mut needed, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(value) = pending.pop() {
            if needed.insert(value) && self.elements[value.index()].is_none() {
                pending.extend(&graph.node(value).inputs);
            }
        }
        needed
    }

    fn catch_up(&mut self, graph: &mut Graph) {
        let unseen = graph.nodes().len() - self.elements.len();
        let values: Vec<Value> = graph.nodes().rev().take(unseen).map(|(value, _)| value).collect();
        for value in values.into_iter().rev() {
            let elements = self.fold(graph, value, Mode::Prove);
            self.elements.push(elements);
        }
    }

    /// Guesses add guards, so they are made only on the way to a value that has to be known.
    pub fn guess(&mut self, graph: &mut Graph, root: Value) {
        self.catch_up(graph);
        for value in self.needed(graph, &[root]) {
            if self.elements[value.index()].is_none() {
                self.elements[value.index()] = self.fold(graph, value, Mode::Guess);
            }
        }
    }

    /// The one number that every element is, as it is in the mask of a sequence that has no padding.
    fn fill(&self, graph: &Graph, mut value: Value) -> Option<Dim> {
        loop {
            match (self.elements[value.index()].as_deref(), graph.node(value)) {
                (Some([only]), _) => return Some(only.clone()),
                (_, node) if node.op.is_view() || node.op == Op::Map(MapOp::Cast(DType::I64)) => value = node.inputs[0],
                _ => return None,
            }
        }
    }

    fn fold(&mut self, graph: &mut Graph, value: Value, mode: Mode) -> Option<Rc<[Dim]>> {
        let dtype = graph.dtype(value);
        if dtype.is_float() || dtype.is_storage() || dtype == DType::U64 {
            return None;
        }
        let shape = graph.ty(value).known_shape()?;
        let count = graph.ty(value).count().as_usize().filter(|&count| count <= MAX_FOLDED_ELEMENTS)?;
        let Node { op, inputs, .. } = graph.node(value).clone();
        if let Op::Reduce { op: ReduceOp::Sum, axes } = &op
            && let Some(fill) = self.fill(graph, inputs[0]).filter(|_| dtype == DType::I64)
        {
            let total = fill * axes.iter().map(|&axis| &graph.shape(inputs[0])[axis]).product::<Dim>();
            return Some(vec![total; count].into());
        }
        let operands = inputs.iter().map(|input| self.elements[input.index()].clone()).collect::<Option<Vec<_>>>()?;
        let shapes = inputs.iter().map(|&input| graph.ty(input).known_shape()).collect::<Option<Vec<_>>>()?;
        let element = |operand: usize, at: &[usize]| operands[operand].get(offset(&shapes[operand], at)).cloned();

        let at_index = |index: usize| {
            let mut at = position(&shape, index);
            match &op {
                Op::Constant(array) => Some((array.get(index).as_int() as i64).into()),
                Op::Size(dim) => Some(dim.clone()),
                Op::Iota(_) => Some(index.into()),
                Op::Map(op) => {
                    let args: Vec<&Dim> = operands.iter().map(|operand| &operand[index]).collect();
                    self.sizes.apply(graph, mode, *op, dtype, &args)
                }
                Op::Reduce { op, .. } => {
                    let lands_here = |&from: &usize| offset(&shape, &position(&shapes[0], from)) == index;
                    let mut folded = (0..operands[0].len()).filter(lands_here).map(|from| &operands[0][from]);
                    let identity = Dim::from(op.identity(dtype).as_int() as i64);
                    folded.try_fold(identity, |total, next| {
                        self.sizes.apply(graph, mode, op.combiner(), dtype, &[&total, next])
                    })
                }
                Op::Reshape(_) | Op::StopGradient | Op::InRange { .. } => Some(operands[0][index].clone()),
                Op::Broadcast(_) => element(0, &at),
                Op::Permute(order) => element(
                    0,
                    &tensorweft_graph::inverse_permutation(order).iter().map(|&axis| at[axis]).collect::<Vec<_>>(),
                ),
                Op::Slice { axis, start, step, .. } => {
                    at[*axis] = (start + Dim::from(at[*axis]) * *step).as_usize()?;
                    element(0, &at)
                }
                Op::Concat { axis } => {
                    let mut part = 0;
                    while at[*axis] >= shapes[part][*axis] {
                        at[*axis] -= shapes[part][*axis];
                        part += 1;
                    }
                    element(part, &at)
                }
                Op::Gather { axis } => {
                    let len = shapes[0][*axis] as i64;
                    let chosen = operands[1][index].known().filter(|chosen| (-len..len).contains(chosen))?;
                    at[*axis] = chosen.rem_euclid(len) as usize;
                    element(0, &at)
                }
                Op::Input(_) | Op::Scan(_) | Op::Update { .. } | Op::Composite(_) | Op::Call { .. } => None,
            }
        };
        match op {
            Op::Input(_) => None,
            _ => (0..count).map(at_index).collect(),
        }
    }
}

fn position(shape: &[usize], mut index: usize) -> Vec<usize> {
    let mut at = vec![0; shape.len()];
    for (position, size) in at.iter_mut().zip(shape).rev() {
        (*position, index) = (index % size, index / size);
    }
    at
}

/// The row-major index of `at`, where an axis of size 1 stands for every position.
fn offset(shape: &[usize], at: &[usize]) -> usize {
    shape.iter().zip(at).fold(0, |offset, (size, position)| offset * size + position % size)
}

/// A node with these elements, or filled with the one: a constant where they are all known.
pub fn as_data(graph: &mut Graph, ty: &TensorType, elements: &[Dim]) -> Result<Value> {
    let known = elements.iter().map(|dim| dim.known().map(Scalar::from)).collect::<Option<Vec<_>>>();
    if let (Some(known), Some(shape)) = (known.filter(|known| ty.count() == known.len() as i64), ty.known_shape()) {
        return Ok(graph.constant(Array::from_scalars(ty.dtype, &shape, known)?));
    }
    let mut scalar = |dim: &Dim, shape: &[Dim]| {
        let size = match dim.known() {
            Some(size) => graph.scalar(DType::I64, size),
            None => graph.push(Op::Size(dim.clone()), &[])?,
        };
        graph.broadcast(size, shape)
    };
    let sizes = match elements {
        [first, others @ ..] if others.iter().all(|other| other == first) => scalar(first, &ty.shape)?,
        _ => {
            let parts = elements.iter().map(|dim| scalar(dim, &[Dim::ONE])).collect::<Result<Vec<_>>>()?;
            let joined = graph.concat(&parts, 0)?;
            graph.reshape(joined, &ty.shape)?
        }
    };
    graph.cast(sizes, ty.dtype)
}
