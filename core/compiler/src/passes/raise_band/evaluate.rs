//! Partial evaluation of attention's bias over a range of diagonals.

use tensorweft_graph::{DType, Dim, Graph, MapOp, Op, Result, Scalar, Value};

use super::diagonals::{Diagonals, Tables};
use super::position::{self, Affine, Position, affine, under_view};
use crate::passes::pattern::splat;

/// The most nodes that one question visits. A mask has a few dozen, and what lies beyond counts as unknown.
const STEPS: usize = 256;

/// The most edges that are tried.
const EDGES: usize = 8;

pub(super) struct Evaluator<'a> {
    graph: &'a mut Graph,
    tables: &'a mut Tables,
    bias: Value,
    steps: usize,
}

/// A comparison that is true on the diagonals up to `edge` and false beyond, or the other way round.
struct Comparison {
    edge: Dim,
    holds_below: bool,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(graph: &'a mut Graph, tables: &'a mut Tables, bias: Value) -> Self {
        Self { graph, tables, bias, steps: 0 }
    }

    /// The diagonals after which the bias may change.
    pub(super) fn edges(&mut self) -> Vec<Dim> {
        let (at, mut edges) = (self.start(), Vec::new());
        self.collect_edges(self.bias, &at, &mut edges);
        edges.truncate(EDGES);
        edges
    }

    /// The one number that the bias provably is on all of `diagonals`.
    pub(super) fn constant_on(&mut self, diagonals: &Diagonals) -> Option<Scalar> {
        let at = self.start();
        self.constant(self.bias, &at, diagonals)
    }

    /// A value that equals the bias on `diagonals`.
    pub(super) fn simplified_for(&mut self, diagonals: &Diagonals) -> Result<Value> {
        let at = self.start();
        self.simplified(self.bias, &at, diagonals)
    }

    fn start(&mut self) -> Position {
        self.steps = STEPS;
        position::of_scores(self.graph.shape(self.bias))
    }

    /// Uses up a step, if one is left.
    fn step(&mut self) -> Option<()> {
        self.steps = self.steps.checked_sub(1)?;
        Some(())
    }

    /// The operands through which the scores read `value`, each with its position.
    fn operands(&self, value: Value, at: &Position) -> Vec<(Value, Position)> {
        let node = self.graph.node(value);
        match node.op {
            Op::Map(_) => node.inputs.iter().map(|&operand| (operand, at.clone())).collect(),
            Op::Concat { axis } => {
                let mut within_part = at.clone();
                let mut parts = Vec::new();
                for &part in &node.inputs {
                    parts.push((part, within_part.clone()));
                    let len = Affine::fixed(self.graph.shape(part)[axis].clone());
                    within_part[axis] = within_part[axis].as_ref().and_then(|coordinate| coordinate.plus(-1, &len));
                }
                parts
            }
            _ if node.op.is_view() => vec![(node.inputs[0], under_view(self.graph, value, at))],
            _ => Vec::new(),
        }
    }

    fn comparison(&mut self, value: Value, at: &Position) -> Option<Comparison> {
        let node = self.graph.node(value);
        let Op::Map(op @ (MapOp::Less | MapOp::LessEqual)) = node.op else { return None };
        let mut side = |number: usize| affine(self.graph, node.inputs[number], at, &mut self.steps);
        // The comparison is `difference <= 0`.
        let difference = side(0)?.plus(-1, &side(1)?)?;
        let offset = difference.offset + i64::from(op == MapOp::Less);
        match (difference.row, difference.column) {
            (-1, 1) => Some(Comparison { edge: -&offset, holds_below: true }),
            (1, -1) => Some(Comparison { edge: offset - 1, holds_below: false }),
            _ => None,
        }
    }

    fn collect_edges(&mut self, value: Value, at: &Position, edges: &mut Vec<Dim>) {
        if self.step().is_none() {
            return;
        }
        let mut node_edges = Vec::new();
        if let Some(comparison) = self.comparison(value, at) {
            node_edges.push(comparison.edge);
        } else if let Some(array) = self.graph.as_constant(value) {
            node_edges.extend(self.tables.of(value, array, at).iter().flat_map(|table| table.edges()));
        } else {
            self.operands(value, at).into_iter().for_each(|(operand, at)| self.collect_edges(operand, &at, edges));
        }
        for edge in node_edges {
            if !edges.contains(&edge) {
                edges.push(edge);
            }
        }
    }

    fn constant(&mut self, value: Value, at: &Position, diagonals: &Diagonals) -> Option<Scalar> {
        self.step()?;
        if let Some(Comparison { edge, holds_below }) = self.comparison(value, at) {
            return diagonals.are_at_most(&edge).map(|is_below| (is_below == holds_below).into());
        }
        if let Some(array) = self.graph.as_constant(value) {
            return match array.len() {
                1 => Some(array.get(0)),
                _ => self.tables.of(value, array, at)?.constant_on(diagonals),
            };
        }
        let (op, mut operands) = (self.graph.node(value).op.clone(), self.operands(value, at));
        if let Op::Concat { axis } = op {
            operands.retain(|(part, at)| !ends_before(&at[axis], &self.graph.shape(*part)[axis], diagonals));
        }
        let dtype = self.graph.dtype(value);
        let numbers: Vec<_> = operands.iter().map(|(operand, at)| self.constant(*operand, at, diagonals)).collect();
        match op {
            Op::Map(op) => apply(op, dtype, &numbers),
            _ => numbers.first()?.filter(|_| numbers.iter().all(|number| *number == numbers[0])),
        }
    }

    fn simplified(&mut self, value: Value, at: &Position, diagonals: &Diagonals) -> Result<Value> {
        let node = self.graph.node(value).clone();
        if self.step().is_none()
            || !(node.op.is_view() || matches!(node.op, Op::Map(_) | Op::Concat { .. } | Op::Constant(_)))
        {
            return Ok(value);
        }
        // Each node is asked afresh, with steps that the others do not miss.
        let left = std::mem::replace(&mut self.steps, STEPS);
        let number = self.constant(value, at, diagonals);
        let is_comparison = self.comparison(value, at).is_some();
        self.steps = left;
        if let Some(number) = number {
            return self.graph.full(node.ty.dtype, number, &node.ty.shape);
        }
        if is_comparison || node.inputs.is_empty() {
            return Ok(value);
        }
        let mut operands = Vec::new();
        for (operand, at) in self.operands(value, at) {
            operands.push(self.simplified(operand, &at, diagonals)?);
        }
        match without_identity(self.graph, &node.op, &operands) {
            Some(operand) => Ok(operand),
            None => self.graph.push(node.op, &operands),
        }
    }
}

/// Whether a part of a concatenation along the keys has no score on `diagonals`, since even its last key is too early.
fn ends_before(coordinate: &Option<Affine>, len: &Dim, diagonals: &Diagonals) -> bool {
    let Some(Affine { row: 0, column: 1, offset }) = coordinate else { return false };
    diagonals.are_at_most(&(len - offset - 1)) == Some(false)
}

/// A map whose result is a `dtype`, of operands that are not all known.
fn apply(op: MapOp, dtype: DType, numbers: &[Option<Scalar>]) -> Option<Scalar> {
    if let Some(all) = numbers.iter().copied().collect::<Option<Vec<_>>>() {
        return Some(op.apply(dtype, &all));
    }
    let deciding = |decides: fn(Scalar) -> bool| numbers.iter().flatten().copied().find(|&number| decides(number));
    match (op, numbers) {
        (MapOp::Select, &[Some(condition), yes, no]) => {
            if condition.is_true() {
                yes
            } else {
                no
            }
        }
        (MapOp::Select, &[None, yes, no]) => yes.filter(|_| yes == no),
        (MapOp::And | MapOp::Min, _) if dtype == DType::Bool => deciding(|number| !number.is_true()),
        (MapOp::Or | MapOp::Max, _) if dtype == DType::Bool => deciding(Scalar::is_true),
        (MapOp::And | MapOp::Mul, _) if dtype.is_integer() => deciding(|number| !number.is_true()),
        // As in raised attention, a NaN behind a mask does not count.
        (MapOp::Add | MapOp::Min, _) => deciding(|number| number.as_f64() == f64::NEG_INFINITY),
        _ => None,
    }
}

/// The operand that a map passes on, because another is a number that changes nothing.
fn without_identity(graph: &Graph, op: &Op, operands: &[Value]) -> Option<Value> {
    let number = |operand: usize| splat(graph, operands[operand]);
    let is_bool = graph.dtype(operands[0]) == DType::Bool;
    let identity = match op {
        Op::Map(MapOp::Select) => return Some(operands[if number(0)? != 0.0 { 1 } else { 2 }]),
        Op::Map(MapOp::And | MapOp::Min) if is_bool => 1.0,
        Op::Map(MapOp::Or | MapOp::Max) if is_bool => 0.0,
        Op::Map(MapOp::Add) => 0.0,
        Op::Map(MapOp::Mul) => 1.0,
        _ => return None,
    };
    (0..2).find(|&operand| number(operand) == Some(identity)).map(|operand| operands[1 - operand])
}
