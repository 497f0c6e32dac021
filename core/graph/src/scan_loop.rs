//! A structured scan, as JAX's `scan`: a body graph that runs a counted number of times.
//!
//! A loop has one node for each result, so results may differ in dtype, and an unread one is dead code. Those nodes
//! share the [`ScanLoop`] and the operands.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::{Composite, DType, Dim, Error, Graph, MapOp, Node, Op, Result, TensorType, Value};

/// What an input of a loop's body gets from the operand at its position.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopInput {
    /// The operand at first, and then the body's output at the same position. These come before all others.
    Carried,
    /// One entry of the operand's first axis for each iteration.
    Scanned,
    /// The operand itself.
    Captured,
}

/// Its results are the last carried values, and then each further output of the body, stacked along a new first axis.
#[derive(PartialEq, Eq, Hash)]
pub struct ScanLoop {
    pub body: Graph,
    /// One for each input of the body.
    pub inputs: Vec<LoopInput>,
    pub trip_count: Dim,
    /// Whether it goes from the last entry to the first. Stacks are in the order of the entries either way.
    pub reverse: bool,
}

impl ScanLoop {
    pub fn carried_count(&self) -> usize {
        self.inputs.iter().take_while(|&&input| input == LoopInput::Carried).count()
    }

    fn stacked(&self, entry: &TensorType) -> TensorType {
        TensorType::new(entry.dtype, [std::slice::from_ref(&self.trip_count), &entry.shape].concat())
    }

    /// The type of one result, or why the operands do not fit.
    pub(crate) fn result_type(
        &self,
        graph: &mut Graph,
        operands: &[TensorType],
        result: usize,
    ) -> Result<TensorType, String> {
        let Self { body, inputs, .. } = self;
        if operands.len() != inputs.len() {
            return Err(format!("its body takes {} values", inputs.len()));
        }
        graph.assume_guards_of(body);
        for (position, (operand, &input)) in operands.iter().zip(body.inputs()).enumerate() {
            let taken = body.ty(input);
            let expected = if inputs[position] == LoopInput::Scanned { self.stacked(taken) } else { taken.clone() };
            if !graph.assume_same_type(operand, &expected) {
                return Err(format!("{operand} must be {expected}"));
            }
            if inputs[position] == LoopInput::Carried {
                let next = body.ty(body.outputs[position]);
                if !graph.assume_same_type(taken, next) {
                    return Err(format!("carried value {position} is {taken} before a step, and {next} after it"));
                }
            }
        }
        Ok(match result < self.carried_count() {
            true => operands[result].clone(),
            false => self.stacked(body.ty(body.outputs[result])),
        })
    }
}

impl fmt::Debug for ScanLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} iterations of {} nodes", self.trip_count, self.body.nodes().len())
    }
}

impl Node {
    /// The loop that it is a result of, and which result.
    pub fn as_loop(&self) -> Option<(&Arc<ScanLoop>, usize)> {
        match &self.op {
            Op::Composite(Composite::ScanLoop { scan, result }) => Some((scan, *result)),
            _ => None,
        }
    }
}

impl Graph {
    /// Adds a loop, and gives its results. What is the same in each iteration is computed before it.
    pub fn push_loop(&mut self, scan: &ScanLoop, operands: &[Value]) -> Result<Vec<Value>> {
        if scan.inputs.len() != scan.body.inputs().len()
            || scan.inputs.len() != operands.len()
            || scan.inputs[scan.carried_count()..].contains(&LoopInput::Carried)
            || scan.body.outputs.len() < scan.carried_count()
        {
            return Err(Error::invalid("the body of a loop does not fit its operands"));
        }
        let Hoister { scan, operands, .. } = Hoister::run(self, scan, operands)?;
        let scan = Arc::new(scan);
        let result = |result| Op::Composite(Composite::ScanLoop { scan: scan.clone(), result });
        (0..scan.body.outputs.len()).map(|position| self.push(result(position), &operands)).collect()
    }
}

/// A loop that is being put together.
#[derive(Default)]
pub(crate) struct LoopBuilder {
    pub body: Graph,
    inputs: Vec<LoopInput>,
    operands: Vec<Value>,
}

impl LoopBuilder {
    /// The input of the body for an operand in the `outer` graph. A scanned one has a first axis.
    pub fn input(&mut self, outer: &Graph, role: LoopInput, operand: Value) -> Value {
        let mut ty = outer.ty(operand).clone();
        if role == LoopInput::Scanned {
            ty.shape.remove(0);
        }
        self.inputs.push(role);
        self.operands.push(operand);
        self.body.input(ty)
    }

    pub fn finish(self, outer: &mut Graph, outputs: Vec<Value>, trip_count: Dim, reverse: bool) -> Result<Vec<Value>> {
        let Self { mut body, inputs, operands } = self;
        body.outputs = outputs;
        outer.push_loop(&ScanLoop { body, inputs, trip_count, reverse }, &operands)
    }
}

/// Loop-invariant code motion, from the body of `old` to the `outer` graph.
struct Hoister<'a> {
    outer: &'a mut Graph,
    old: &'a ScanLoop,
    scan: ScanLoop,
    operands: Vec<Value>,
    /// Where the nodes of the old body are in the outer graph, and in the new body.
    outside: HashMap<Value, Value>,
    inside: HashMap<Value, Value>,
}

impl<'a> Hoister<'a> {
    fn run(outer: &'a mut Graph, old: &'a ScanLoop, operands: &[Value]) -> Result<Self> {
        let mut body = Graph::new();
        body.assume_guards_of(&old.body);
        let scan = ScanLoop { body, inputs: Vec::new(), trip_count: old.trip_count.clone(), reverse: old.reverse };
        let mut hoister =
            Self { outer, old, scan, operands: Vec::new(), outside: HashMap::new(), inside: HashMap::new() };
        for ((&input, &role), &operand) in old.body.inputs().iter().zip(&old.inputs).zip(operands) {
            if role == LoopInput::Captured {
                hoister.outside.insert(input, operand);
            } else {
                let new = hoister.input(role, old.body.ty(input), operand);
                hoister.inside.insert(input, new);
            }
        }
        let uses = old.body.use_counts();
        for (value, node) in old.body.nodes() {
            if uses[value.index()] > 0 && !matches!(node.op, Op::Input(_)) {
                hoister.place(value, node, operands).map_err(|error| node.locate(error))?;
            }
        }
        hoister.scan.body.outputs = hoister.all_inside(&old.body.outputs)?;
        Ok(hoister)
    }

    fn input(&mut self, role: LoopInput, ty: &TensorType, operand: Value) -> Value {
        self.scan.inputs.push(role);
        self.operands.push(operand);
        self.scan.body.input(ty.clone())
    }

    fn place(&mut self, value: Value, node: &Node, operands: &[Value]) -> Result<()> {
        let invariant: Option<Vec<Value>> = node.inputs.iter().map(|input| self.outside.get(input).copied()).collect();
        if let Some(inputs) = invariant {
            self.outside.insert(value, self.outer.push(node.op.clone(), &inputs)?);
            return Ok(());
        }
        self.scan.body.set_label(node.label.clone());
        let new = match self.entries_gathered(node, operands)? {
            Some(entries) => self.input(LoopInput::Scanned, &node.ty, entries),
            None => {
                let inputs = self.all_inside(&node.inputs)?;
                self.scan.body.push(node.op.clone(), &inputs)?
            }
        };
        self.inside.insert(value, new);
        Ok(())
    }

    fn all_inside(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        values.iter().map(|&value| self.inside(value)).collect()
    }

    /// An invariant value is captured, but from under its broadcast, so that its gradient is no larger than it is.
    fn inside(&mut self, value: Value) -> Result<Value> {
        if let Some(&new) = self.inside.get(&value) {
            return Ok(new);
        }
        let node = self.old.body.node(value);
        let new = if let Op::Broadcast(_) = node.op {
            let operand = self.inside(node.inputs[0])?;
            self.scan.body.push(node.op.clone(), &[operand])?
        } else {
            self.input(LoopInput::Captured, &node.ty, self.outside[&value])
        };
        self.inside.insert(value, new);
        Ok(new)
    }

    /// What to scan in place of `node`, if that gathers from an invariant tensor at the iteration's number. A gather
    /// would add a gradient as large as that whole tensor in each iteration.
    fn entries_gathered(&mut self, node: &Node, operands: &[Value]) -> Result<Option<Value>> {
        let ScanLoop { body, inputs, trip_count, .. } = self.old;
        let Op::Gather { axis } = node.op else { return Ok(None) };
        let Some(&data) = self.outside.get(&node.inputs[0]) else { return Ok(None) };
        let covers_all = |len: &Dim| (len - trip_count).is_non_negative();
        let mut index = body.node(node.inputs[1]);
        loop {
            match &index.op {
                Op::InRange { len, .. } if covers_all(len) => {}
                Op::Map(MapOp::Cast(DType::I32 | DType::I64)) => {}
                op if op.is_view() => {}
                _ => break,
            }
            index = body.node(index.inputs[0]);
        }
        let is_iteration = matches!(index.op, Op::Input(position) if inputs[position] == LoopInput::Scanned
            && matches!(self.outer.node(operands[position]).op, Op::Iota(_)));
        if !is_iteration || node.ty.shape[axis] != 1 || !covers_all(&self.outer.shape(data)[axis]) {
            return Ok(None);
        }
        let entries = self.outer.slice(data, axis, Dim::ZERO, 1, trip_count.clone())?;
        let entries = self.outer.move_axis(entries, axis, 0)?;
        self.outer.unsqueeze(entries, axis + 1).map(Some)
    }
}
