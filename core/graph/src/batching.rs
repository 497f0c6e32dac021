//! Applies a graph to a whole batch at once, as `vmap` does. A batched value has the batch as its first axis.

use std::collections::HashMap;

use crate::scan_loop::LoopBuilder;
use crate::{Callee, Composite, Dim, Graph, LoopInput, Node, Op, Result, ScanLoop, TensorType, Value};

#[derive(Clone, Copy)]
struct Mapped {
    value: Value,
    is_batched: bool,
}

impl Graph {
    /// Like [`Graph::inline`], where the `batched` ones of `inputs` have a further axis of `size`. So has each output.
    pub fn inline_batched(
        &mut self,
        other: &Graph,
        inputs: &[Value],
        batched: &[bool],
        size: &Dim,
    ) -> Result<Vec<Value>> {
        self.assume_guards_of(other);
        let uses = other.use_counts();
        let mut batcher = Batcher { graph: self, size };
        let mut moved: HashMap<Value, Mapped> = HashMap::new();
        for (value, node) in other.nodes().filter(|(value, _)| uses[value.index()] > 0) {
            let operands: Vec<Mapped> = node.inputs.iter().map(|input| moved[input]).collect();
            batcher.graph.set_label(node.label.clone());
            let mapped = match node.op {
                Op::Input(position) => Mapped { value: inputs[position], is_batched: batched[position] },
                _ if operands.iter().any(|operand| operand.is_batched) => Mapped {
                    value: batcher.node(node, &operands).map_err(|error| node.locate(error))?,
                    is_batched: true,
                },
                _ => {
                    let operands: Vec<Value> = operands.iter().map(|operand| operand.value).collect();
                    Mapped { value: batcher.graph.push(node.op.clone(), &operands)?, is_batched: false }
                }
            };
            moved.insert(value, mapped);
        }
        other.outputs.iter().map(|output| batcher.batched(moved[output])).collect()
    }

    /// The same computation, with a further axis on the `batched` inputs and on all outputs.
    fn batched(&self, batched: &[bool], size: &Dim) -> Result<Graph> {
        let mut new = Graph::new();
        let mut inputs = Vec::new();
        for (&input, &is_batched) in self.inputs().iter().zip(batched) {
            let shape = if is_batched { with_batch(size, self.shape(input)) } else { self.shape(input).to_vec() };
            inputs.push(new.input(TensorType::new(self.dtype(input), shape)));
        }
        new.outputs = new.inline_batched(self, &inputs, batched, size)?;
        Ok(new)
    }
}

fn with_batch(size: &Dim, shape: &[Dim]) -> Vec<Dim> {
    [std::slice::from_ref(size), shape].concat()
}

struct Batcher<'a> {
    graph: &'a mut Graph,
    size: &'a Dim,
}

impl Batcher<'_> {
    fn batched(&mut self, x: Mapped) -> Result<Value> {
        if x.is_batched {
            Ok(x.value)
        } else {
            self.graph.broadcast(x.value, &with_batch(self.size, self.graph.shape(x.value)))
        }
    }

    fn all_batched(&mut self, operands: &[Mapped]) -> Result<Vec<Value>> {
        operands.iter().map(|&operand| self.batched(operand)).collect()
    }

    fn node(&mut self, node: &Node, operands: &[Mapped]) -> Result<Value> {
        use Composite::*;
        let mut op = node.op.clone();
        let only_first_is_batched = operands[1..].iter().all(|operand| !operand.is_batched);
        match &mut op {
            Op::Reduce { axes, .. } => axes.iter_mut().for_each(|axis| *axis += 1),
            Op::Reshape(shape) | Op::Broadcast(shape) => shape.insert(0, self.size.clone()),
            Op::Permute(order) => *order = [0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect(),
            Op::Slice { axis, .. } | Op::Concat { axis } | Op::Gather { axis } => *axis += 1,
            Op::Map(_) | Op::Scan(_) | Op::StopGradient | Op::InRange { .. } => {}
            Op::Composite(MatMul | Attention { .. } | Softmax | Norm { .. } | TopK { .. } | Sort { .. }) => {}
            Op::Composite(Pool { .. } | PoolGradient { .. } | Scatter { .. }) => {
                return self.merged_with_first_axis(node, operands, operands.len());
            }
            Op::Composite(Conv { .. } | Quantised { .. } | Integer { .. }) if only_first_is_batched => {
                return self.merged_with_first_axis(node, operands, 1);
            }
            Op::Composite(Composite::ScanLoop { scan, result }) => return self.scan(scan, operands, *result),
            Op::Call { callee, .. } if !matches!(**callee, Callee::While { .. }) => {
                let inner = |graph: &Graph| graph.batched(&vec![true; graph.inputs().len()], self.size);
                *callee = callee.with_graphs(inner)?.into();
            }
            _ => return self.one_by_one(node, operands),
        }
        let operands = self.all_batched(operands)?;
        self.graph.push(op, &operands)
    }

    /// For an op whose first `count` operands have a batch axis of their own.
    fn merged_with_first_axis(&mut self, node: &Node, operands: &[Mapped], count: usize) -> Result<Value> {
        let mut merged = self.all_batched(&operands[..count])?;
        for x in &mut merged {
            let shape = self.graph.shape(*x);
            *x = self.graph.reshape(*x, &with_batch(&(&shape[0] * &shape[1]), &shape[2..]))?;
        }
        merged.extend(operands[count..].iter().map(|operand| operand.value));
        let result = self.graph.push(node.op.clone(), &merged)?;
        self.graph.reshape(result, &with_batch(self.size, &node.ty.shape))
    }

    /// What it scans and stacks has the batch as its second axis.
    fn scan(&mut self, scan: &ScanLoop, operands: &[Mapped], result: usize) -> Result<Value> {
        let mut values = Vec::new();
        let mut batched = Vec::new();
        for (&role, &operand) in scan.inputs.iter().zip(operands) {
            batched.push(role == LoopInput::Carried || operand.is_batched);
            values.push(match role {
                LoopInput::Carried => self.batched(operand)?,
                LoopInput::Scanned if operand.is_batched => self.graph.move_axis(operand.value, 0, 1)?,
                _ => operand.value,
            });
        }
        let body = scan.body.batched(&batched, self.size)?;
        let scan = ScanLoop { body, inputs: scan.inputs.clone(), trip_count: scan.trip_count.clone(), ..*scan };
        let value = self.graph.push_loop(&scan, &values)?[result];
        if result < scan.carried_count() { Ok(value) } else { self.graph.move_axis(value, 1, 0) }
    }

    fn one_by_one(&mut self, node: &Node, operands: &[Mapped]) -> Result<Value> {
        let mut builder = LoopBuilder::default();
        let mut inputs = Vec::new();
        for operand in operands {
            let role = if operand.is_batched { LoopInput::Scanned } else { LoopInput::Captured };
            inputs.push(builder.input(self.graph, role, operand.value));
        }
        let output = builder.body.push(node.op.clone(), &inputs)?;
        Ok(builder.finish(self.graph, vec![output], self.size.clone(), false)?[0])
    }
}
