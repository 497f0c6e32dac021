//! From a graph to an unfused plan: views become strides, and every other op becomes a kernel.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tensorweft_graph::{Array, Composite, DType, Dim, Graph, Node, Op, Scalar, Value, inverse_permutation};

use crate::concats::GrowingConcats;
use crate::layout::{channels_last_order, leads_to_outputs, memory_order};
use crate::{Access, Buffer, BufferId, Expr, Kernel, Plan, Role, RowOp, Term, View, Work};

/// Where a value's elements come from.
#[derive(Clone)]
struct Placed {
    origin: Origin,
    dtype: DType,
    view: View,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Buffer(BufferId),
    Literal(u64),
    Index,
}

impl Placed {
    fn with(&self, view: View) -> Self {
        Self { view, ..*self }
    }

    fn term(&self) -> Term {
        match self.origin {
            Origin::Buffer(buffer) => Term::Load(Access { buffer, view: self.view.clone() }),
            Origin::Literal(bits) => Term::Literal(bits),
            Origin::Index => Term::Index(self.view.clone()),
        }
    }

    /// The value as an expression over `shape`, with its axes in `order`.
    fn expr(&self, shape: &[Dim], order: &[usize]) -> Expr {
        Expr::of(self.dtype, self.with(self.view.broadcast(shape).permute(order)).term())
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    plan: Plan,
    placed: HashMap<Value, Placed>,
    dense_copies: HashMap<Value, Access>,
    /// What a GEMM makes, with its epilogue.
    follows_gemm: HashSet<Value>,
    growing_concats: GrowingConcats,
    /// By the longest of each: their buffer, and the order of its axes.
    concat_buffers: HashMap<Value, (Access, Vec<usize>)>,
    label: Arc<str>,
}

pub(crate) fn lower(graph: &Graph) -> Plan {
    let mut lowering = Lowering {
        graph,
        plan: Plan::default(),
        placed: HashMap::new(),
        dense_copies: HashMap::new(),
        follows_gemm: HashSet::new(),
        growing_concats: GrowingConcats::of(graph),
        concat_buffers: HashMap::new(),
        label: "".into(),
    };
    let uses = graph.use_counts();
    let leads_to_outputs = leads_to_outputs(graph);
    for (value, node) in graph.nodes().filter(|(value, _)| uses[value.index()] > 0) {
        lowering.label = node.label.clone();
        let placed = lowering.node(value, node, leads_to_outputs[value.index()]);
        lowering.placed.insert(value, placed);
        let follows_gemm = match node.op {
            Op::Composite(Composite::MatMul | Composite::Conv { .. } | Composite::Quantised { .. }) => true,
            Op::Map(_) | Op::Reshape(_) | Op::Permute(_) => {
                node.inputs.iter().any(|input| lowering.follows_gemm.contains(input))
            }
            _ => false,
        };
        // Only a result with one reader is an epilogue's.
        if follows_gemm && uses[value.index()] == 1 {
            lowering.follows_gemm.insert(value);
        }
    }
    for (position, &output) in graph.outputs.iter().enumerate() {
        lowering.label = graph.node(output).label.clone();
        lowering.output(position, output);
    }
    lowering.plan
}

fn permuted(shape: &[Dim], order: &[usize]) -> Vec<Dim> {
    order.iter().map(|&axis| shape[axis].clone()).collect()
}

impl Lowering<'_> {
    fn node(&mut self, value: Value, node: &Node, leads_to_outputs: bool) -> Placed {
        let (dtype, shape) = (node.ty.dtype, &node.ty.shape[..]);
        let operands: Vec<Placed> = node.inputs.iter().map(|input| self.placed[input].clone()).collect();
        let whole = |origin| Placed { origin, dtype, view: View::dense(shape) };
        match &node.op {
            Op::Input(position) => whole(Origin::Buffer(self.buffer(dtype, shape, Role::Input(*position)))),
            Op::Constant(array) if array.len() == 1 => whole(Origin::Literal(array.get(0).to_bits(dtype))),
            Op::Constant(array) => whole(Origin::Buffer(self.buffer(dtype, shape, Role::Constant(array.clone())))),
            Op::Iota(_) => whole(Origin::Index),
            Op::Size(dim) => whole(Origin::Index).with(View { offset: dim.clone(), ..View::dense(shape) }),
            Op::StopGradient | Op::InRange { .. } => operands[0].clone(),
            Op::Call { .. } => unreachable!("the runtime cuts a graph at its calls"),
            Op::Permute(order) => operands[0].with(operands[0].view.permute(order)),
            Op::Broadcast(_) => operands[0].with(operands[0].view.broadcast(shape)),
            Op::Slice { axis, start, step, len } => operands[0].with(operands[0].view.slice(*axis, start, *step, len)),
            Op::Reshape(_) => match operands[0].view.reshape(shape) {
                Some(view) => operands[0].with(view),
                None => match channels_last_order(&operands[0].view, shape).filter(|_| !leads_to_outputs) {
                    Some(order) => {
                        let from = &operands[0].view.shape;
                        let copy = self.emit(Work::Map, operands[0].expr(from, &order), from, &order);
                        copy.with(copy.view.reshape(shape).expect("the order was chosen for this"))
                    }
                    None => whole(Origin::Buffer(self.dense(node.inputs[0]).buffer)),
                },
            },
            Op::Map(op) => {
                // A GEMM stores its own layout far faster than any other, and a residual stream then keeps that.
                let (of_gemms, others): (Vec<_>, Vec<_>) =
                    node.inputs.iter().zip(&operands).partition(|(x, _)| self.follows_gemm.contains(x));
                let order = memory_order(shape.len(), of_gemms.iter().chain(&others).map(|(_, operand)| &operand.view));
                let mut expr = Expr::default();
                let nodes = operands.iter().map(|x| expr.add(x.dtype, x.expr(shape, &order).nodes.remove(0).term));
                let term = Term::Map(*op, nodes.collect());
                expr.add(dtype, term);
                self.emit(Work::Map, expr, shape, &order)
            }
            Op::Gather { axis } => {
                let data = self.stored(node.inputs[0]);
                let (stride, len) = (data.view.strides[*axis].clone(), data.view.shape[*axis].clone());
                // The result lies as the data does, unless that is a table whose rows the indices arrange.
                let is_alike = (0..shape.len()).all(|other| other == *axis || data.view.shape[other] == shape[other]);
                // An image that is enlarged for an output is transposed while it is still small.
                let enlarges_output = leads_to_outputs && shape[*axis].estimate() > len.estimate();
                let follows_data = is_alike && !enlarges_output && self.plan.constant(data.buffer).is_none();
                let order = memory_order(shape.len(), Some(&data.view).filter(|_| follows_data));
                let view = data.view.slice(*axis, &Dim::ZERO, 1, &Dim::ONE).broadcast(shape).permute(&order);
                let mut expr = operands[1].expr(shape, &order);
                expr.add(dtype, Term::Gather { base: Access { view, ..data }, index: 0, stride, len });
                self.emit(Work::Map, expr, shape, &order)
            }
            Op::Reduce { op, axes } => {
                let x = &operands[0];
                let (folded, kept): (Vec<usize>, Vec<usize>) =
                    memory_order(shape.len(), [&x.view]).into_iter().partition(|axis| axes.contains(axis));
                let order = [&kept[..], &folded].concat();
                let (source, over) = (x.expr(&x.view.shape, &order), permuted(&x.view.shape, &order));
                let work = Work::Reduce { op: *op, source, shape: over, kept: kept.len() };
                self.emit(work, Expr::of(dtype, Term::Result), shape, &order)
            }
            Op::Concat { axis } => self.concat(value, &operands, *axis),
            Op::Update { axis, start } => {
                let (whole, part) = (self.stored(node.inputs[0]), &operands[1]);
                let view = whole.view.slice(*axis, start, 1, &part.view.shape[*axis]);
                self.store(Work::Map, Expr::of(dtype, part.term()), Access { view, ..whole });
                operands[0].clone()
            }
            Op::Scan(op) => self.rows(RowOp::Scan(*op), &operands[0]),
            Op::Composite(composite) => self.composite(composite, node),
        }
    }

    fn composite(&mut self, composite: &Composite, node: &Node) -> Placed {
        let inputs = &node.inputs;
        let work = match composite.clone() {
            Composite::Sort { descending } => {
                return self.rows(RowOp::Sort { descending }, &self.placed[&inputs[0]].clone());
            }
            Composite::Softmax => return self.rows(RowOp::Softmax, &self.placed[&inputs[0]].clone()),
            Composite::Norm { kind, epsilon } => {
                return self.rows(RowOp::Norm { kind, epsilon }, &self.placed[&inputs[0]].clone());
            }
            Composite::MatMul | Composite::Conv { .. } => {
                let mut weights = self.stored(inputs[1]);
                // A constant filter is laid out at load. Any other is made a matrix here, once rather than by each tile.
                let (filters, k) = weights.view.shape.split_at(1);
                let is_matrix = weights.view.reshape(&[filters[0].clone(), k.iter().product()]).is_some();
                if *composite != Composite::MatMul && !is_matrix && self.plan.constant(weights.buffer).is_none() {
                    weights = self.dense(inputs[1]);
                }
                self.gemm(composite, inputs[0], weights)
            }
            Composite::Quantised { gemm, format, activations } => {
                let [quants, zeros, scales] = [1, 2, 3].map(|operand| self.weight(inputs[operand]));
                Work::Quantised {
                    gemm: Box::new(self.gemm(&gemm, inputs[0], quants)),
                    zeros,
                    scales,
                    format,
                    activations,
                }
            }
            Composite::Integer { gemm } => {
                let [quants, zeros, zero] = [1, 2, 3].map(|operand| self.weight(inputs[operand]));
                let gemm = match *gemm {
                    Composite::MatMul => Work::MatMul { a: self.dense(inputs[0]), b: quants },
                    _ => self.gemm(&gemm, inputs[0], quants),
                };
                Work::Integer { gemm: Box::new(gemm), zeros, zero }
            }
            Composite::Scatter { join } => {
                let [indices, updates] = [1, 2].map(|operand| self.stored(inputs[operand]));
                let (output, dtype) = (self.copy(inputs[0]), node.ty.dtype);
                let work = Work::Scatter { indices, updates, len: node.ty.shape[1].clone(), join };
                self.store(work, Expr::of(dtype, Term::Result), output.clone());
                return Placed { origin: Origin::Buffer(output.buffer), dtype, view: output.view };
            }
            Composite::TopK { descending, .. } => {
                let x = &self.placed[&inputs[0]];
                Work::TopK { source: Expr::of(x.dtype, x.term()), shape: x.view.shape.clone(), descending }
            }
            Composite::Recurrent(recurrence) => {
                let mut operands = vec![self.dense(inputs[0])];
                operands.extend(inputs[1..].iter().map(|&operand| self.weight(operand)));
                Work::Recurrent { recurrence, operands }
            }
            Composite::RecurrentGradient(recurrence) => {
                let mut operands = vec![self.contiguous(inputs[0]), self.weight(inputs[1])];
                // Each step reads all the weights, and a GPU needs their rows whole for that.
                if self.plan.constant(operands[1].buffer).is_none() {
                    operands[1] = self.dense(inputs[1]);
                }
                operands.extend(inputs[2..].iter().map(|&operand| self.weight(operand)));
                Work::RecurrentGradient { recurrence, operands }
            }
            Composite::ScanLoop { .. } => unreachable!("loops are unrolled first"),
            Composite::Dequantise(format) => Work::Dequantise { blocks: self.dense(inputs[0]), format },
            Composite::Sample => Work::Sample { logits: self.dense(inputs[0]), settings: self.dense(inputs[1]) },
            Composite::Pool { op, window } => Work::Pool { x: self.dense(inputs[0]), op, window },
            Composite::FilterGradient { window, groups, split_k } => {
                let work = Work::FilterGradient {
                    x: self.dense(inputs[0]),
                    gradient: self.dense(inputs[1]),
                    window,
                    groups,
                    split_k,
                };
                let (filters, rest) = node.ty.shape.split_at(2);
                let rows = self.emit(
                    work,
                    Expr::of(node.ty.dtype, Term::Result),
                    &[filters, &[rest.iter().product()]].concat(),
                    &[0, 1, 2],
                );
                return rows.with(View::dense(&node.ty.shape));
            }
            Composite::PoolGradient { op, window } => {
                Work::PoolGradient { x: self.dense(inputs[0]), gradient: self.dense(inputs[1]), op, window }
            }
            Composite::AttentionGradient { scale, zero_nan, band } => {
                let operands = Box::new([0, 1, 2, 3, 4].map(|operand| self.stored(inputs[operand])));
                let bias = inputs.get(5).map(|&bias| self.stored(bias));
                Work::AttentionGradient { operands, bias, scale, zero_nan, band }
            }
            Composite::Attention { scale, zero_nan, band } => {
                let [q, k, v] = [0, 1, 2].map(|operand| self.stored(inputs[operand]));
                Work::Attention { q, k, v, bias: inputs.get(3).map(|&bias| self.stored(bias)), scale, zero_nan, band }
            }
        };
        let order: Vec<usize> = (0..node.ty.shape.len()).collect();
        self.emit(work, Expr::of(node.ty.dtype, Term::Result), &node.ty.shape, &order)
    }

    fn gemm(&mut self, gemm: &Composite, x: Value, weights: Access) -> Work {
        if let Composite::Conv { window, groups } = gemm.clone() {
            return Work::Conv { x: self.dense(x), w: weights, window, groups };
        }
        let a = self.stored(x);
        let (a, b) = as_one_matmul(&a, &weights).unwrap_or((a, weights));
        Work::MatMul { a, b }
    }

    fn rows(&mut self, op: RowOp, x: &Placed) -> Placed {
        let (shape, last) = (&x.view.shape, x.view.shape.len() - 1);
        let mut order = memory_order(shape.len(), [&x.view]);
        order.sort_by_key(|&axis| axis == last);
        let work = Work::Rows { op, source: x.expr(shape, &order), shape: permuted(shape, &order) };
        self.emit(work, Expr::of(x.dtype, Term::Result), shape, &order)
    }

    /// One copy a part, each of which fusion can fold into the kernel that makes the part.
    fn concat(&mut self, value: Value, parts: &[Placed], axis: usize) -> Placed {
        let graph = self.graph;
        let dtype = graph.dtype(value);
        let longest = self.growing_concats.longest(value);
        let (mut start, stored) = match self.growing_concats.start_of(value) {
            Some((shorter, covered)) => (graph.shape(shorter)[axis].clone(), covered),
            None => {
                let shape = graph.shape(longest);
                let order = memory_order(shape.len(), parts.iter().map(|part| &part.view));
                let buffer = self.buffer(dtype, shape, Role::Temporary);
                let view = View::dense(&permuted(shape, &order)).permute(&inverse_permutation(&order));
                self.concat_buffers.insert(longest, (Access { buffer, view }, order));
                (Dim::ZERO, 0)
            }
        };
        let (Access { buffer, view }, order) = self.concat_buffers[&longest].clone();
        for part in &parts[stored..] {
            let place = view.slice(axis, &start, 1, &part.view.shape[axis]);
            self.store(Work::Map, part.expr(&place.shape, &order), Access { buffer, view: place.permute(&order) });
            start = start + &part.view.shape[axis];
        }
        let view = view.slice(axis, &Dim::ZERO, 1, &graph.shape(value)[axis]);
        Placed { origin: Origin::Buffer(buffer), dtype, view }
    }

    fn output(&mut self, position: usize, value: Value) {
        let (ty, mut access) = (self.graph.ty(value), self.dense(value));
        let buffer = self.plan.buffer(access.buffer);
        if buffer.role != Role::Temporary || buffer.len != ty.count() {
            access = self.copy(value);
        }
        self.plan.buffers[access.buffer.0].role = Role::Output(position);
        self.plan.outputs.push(ty.clone());
    }

    /// The value in a buffer, under any view.
    fn stored(&mut self, value: Value) -> Access {
        match self.placed[&value].term() {
            Term::Load(access) => access,
            _ => self.dense(value),
        }
    }

    /// Like [`Lowering::stored`], but a repeated number stays a constant.
    fn weight(&mut self, value: Value) -> Access {
        let Placed { origin: Origin::Literal(bits), dtype, view } = self.placed[&value].clone() else {
            return self.stored(value);
        };
        let number = Array::scalar(dtype, Scalar::from_bits(dtype, bits));
        Access { buffer: self.buffer(dtype, &[], Role::Constant(number)), view }
    }

    /// The value in row-major order, from the start of a buffer.
    fn dense(&mut self, value: Value) -> Access {
        match (self.placed[&value].term(), self.dense_copies.get(&value)) {
            (Term::Load(access), _) if access.view.is_dense() => access,
            (_, Some(copy)) => copy.clone(),
            (_, None) => {
                let copy = self.copy(value);
                self.dense_copies.insert(value, copy.clone());
                copy
            }
        }
    }

    /// The value in row-major order, from anywhere in a buffer.
    fn contiguous(&mut self, value: Value) -> Access {
        match self.placed[&value].term() {
            Term::Load(access) if (View { offset: Dim::ZERO, ..access.view.clone() }).is_dense() => access,
            _ => self.dense(value),
        }
    }

    fn copy(&mut self, value: Value) -> Access {
        let x = self.placed[&value].clone();
        let buffer = self.buffer(x.dtype, &x.view.shape, Role::Temporary);
        let output = Access { buffer, view: View::dense(&x.view.shape) };
        self.store(Work::Map, Expr::of(x.dtype, x.term()), output.clone());
        output
    }

    /// Adds a kernel whose result has `shape` and lies in a new buffer with its axes in `order`.
    fn emit(&mut self, work: Work, epilogue: Expr, shape: &[Dim], order: &[usize]) -> Placed {
        let (dtype, view) = (epilogue.dtype(), View::dense(&permuted(shape, order)));
        let buffer = self.buffer(dtype, shape, Role::Temporary);
        self.store(work, epilogue, Access { buffer, view: view.clone() });
        Placed { origin: Origin::Buffer(buffer), dtype, view: view.permute(&inverse_permutation(order)) }
    }

    fn store(&mut self, work: Work, epilogue: Expr, output: Access) {
        self.plan.kernels.push(Kernel { work, epilogue, output, label: self.label.clone() });
    }

    fn buffer(&mut self, dtype: DType, shape: &[Dim], role: Role) -> BufferId {
        self.plan.buffers.push(Buffer { dtype, len: shape.iter().product(), role });
        BufferId(self.plan.buffers.len() - 1)
    }
}

/// A batch of matmuls with one right-hand matrix, as a single tall matmul.
fn as_one_matmul(a: &Access, b: &Access) -> Option<(Access, Access)> {
    let batch = a.view.shape.len() - 2;
    if b.view.strides[..batch].iter().any(|stride| *stride != 0) {
        return None;
    }
    let tall = a.view.reshape(&[a.view.shape[..=batch].iter().product(), a.view.shape[batch + 1].clone()])?;
    Some((Access { view: tall, ..*a }, Access { view: b.view.permute(&[batch, batch + 1]), ..*b }))
}
