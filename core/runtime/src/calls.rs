//! Runs a graph that has [calls](Op::Call): programs for what lies between them, and the host for each call.

use std::collections::HashMap;
use std::sync::Arc;

use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{CancelCheck, Data, extract};
use tensorweft_graph::{Callee, Factorisation, Graph, Op, Result, Sizes, TensorType, Value};

use crate::factorise::factorise;
use crate::{DeviceHandle, Program};

/// Values travel in numbered slots: the inputs come first, and each step appends its results. The last step's are the
/// outputs.
pub(crate) struct CallSequence(Vec<(CallStep, Vec<usize>)>);

enum CallStep {
    Run(Program),
    Factorise { method: Factorisation, is_complex: bool, results: Vec<TensorType> },
    While { condition: Program, body: Program },
    AllReduce(Arc<Summation>),
}

/// Sums a vector over the ranks. It may overwrite what it is given.
pub struct Summation(pub Box<dyn Fn(Data) -> Result<Data> + Send + Sync>);

pub(crate) fn is_call(op: &Op) -> bool {
    matches!(op, Op::Call { .. }) && !op.is_mark()
}

struct Cutter<'a> {
    graph: &'a Graph,
    device: &'a DeviceHandle,
    fuse: bool,
    /// By node: its readers that are in no step yet.
    waiting_readers: Vec<usize>,
    slots: HashMap<Value, usize>,
    slot_count: usize,
    steps: Vec<(CallStep, Vec<usize>)>,
}

impl CallSequence {
    pub(crate) async fn compile(graph: &Graph, device: &DeviceHandle, fuse: bool) -> Result<Self> {
        let uses = graph.use_counts();
        let slots: HashMap<Value, usize> = graph.inputs().iter().copied().zip(0..).collect();
        let slot_count = slots.len();
        let mut cutter =
            Cutter { graph, device, fuse, waiting_readers: uses.clone(), slots, slot_count, steps: Vec::new() };
        let mut first_slots = HashMap::new();
        for (value, node) in graph.nodes().filter(|(value, node)| uses[value.index()] > 0 && is_call(&node.op)) {
            let Op::Call { callee, result } = &node.op else { continue };
            let first = match first_slots.get(&(callee, &node.inputs)) {
                Some(&first) => first,
                None => cutter.call(callee, &node.inputs).await?,
            };
            first_slots.insert((callee, &node.inputs), first);
            cutter.slots.insert(value, first + result);
        }
        cutter.compute(&graph.outputs, false).await?;
        Ok(Self(cutter.steps))
    }

    /// The programs that a run starts with no call.
    pub(crate) fn programs(&self) -> impl Iterator<Item = &Program> {
        self.0.iter().filter_map(|(step, _)| if let CallStep::Run(program) = step { Some(program) } else { None })
    }

    pub(crate) fn factorisations(&self) -> impl Iterator<Item = String> {
        let name =
            |step: &CallStep| if let CallStep::Factorise { method, .. } = step { Some(method.name()) } else { None };
        self.0.iter().filter_map(move |(step, _)| name(step).map(String::from))
    }

    pub(crate) async fn run(
        &self,
        sizes: &Sizes,
        mut slots: Vec<Data>,
        check_cancelled: CancelCheck<'_>,
    ) -> Result<Vec<Data>> {
        let mut first_output = 0;
        for (step, inputs) in &self.0 {
            let mut inputs: Vec<Data> = inputs.iter().map(|&slot| slots[slot].clone()).collect();
            first_output = slots.len();
            slots.extend(match step {
                CallStep::Run(program) => program.run_checked(sizes, inputs, check_cancelled).await?,
                CallStep::Factorise { method, is_complex, results } => {
                    let shapes = results.iter().map(|ty| ty.shape_at(sizes)).collect::<Result<Vec<_>>>()?;
                    factorise(*method, *is_complex, &inputs, &shapes).await?
                }
                CallStep::AllReduce(summation) => vec![summation.0(inputs.remove(0))?],
                CallStep::While { condition, body } => {
                    while condition.run_checked(sizes, inputs.clone(), check_cancelled).await?[0]
                        .read()
                        .await?
                        .get(0)
                        .is_true()
                    {
                        check_cancelled()?;
                        pause().await;
                        let next = body.run_checked(sizes, inputs.clone(), check_cancelled).await?;
                        inputs.iter_mut().zip(next).for_each(|(carried, next)| *carried = next);
                    }
                    inputs
                }
            });
        }
        Ok(slots.split_off(first_output))
    }
}

impl Cutter<'_> {
    /// Gives the slot of the first result.
    async fn call(&mut self, callee: &Arc<Callee>, operands: &[Value]) -> Result<usize> {
        let missing: Vec<Value> =
            operands.iter().copied().filter(|operand| !self.slots.contains_key(operand)).collect();
        if !missing.is_empty() {
            self.compute(&missing, true).await?;
        }
        let (step, count) = match &**callee {
            Callee::Factorise { method, is_complex } => {
                let mut alone = Graph::new();
                let inputs: Vec<Value> = operands.iter().map(|&x| alone.input(self.graph.ty(x).clone())).collect();
                let results = alone.push_call((**callee).clone(), &inputs)?;
                let results = results.iter().map(|&result| alone.ty(result).clone()).collect();
                (CallStep::Factorise { method: *method, is_complex: *is_complex, results }, callee.result_count())
            }
            Callee::While { condition, body } => {
                let condition = self.program(Graph::clone(condition)).await?;
                (CallStep::While { condition, body: self.program(Graph::clone(body)).await? }, operands.len())
            }
            Callee::AllReduce(communicator) => {
                (CallStep::AllReduce(communicator.0.clone().downcast().expect("only `all_reduce` makes one")), 1)
            }
            Callee::CustomGradient { .. } => unreachable!("it runs nothing"),
        };
        self.steps.push((step, operands.iter().map(|operand| self.slots[operand]).collect()));
        self.slot_count += count;
        Ok(self.slot_count - count)
    }

    async fn program(&self, graph: Graph) -> Result<Program> {
        Box::pin(Program::compile_in_steps(graph, self.device, self.fuse)).await
    }

    /// Adds a step that gives `wanted`, and if `more_follows`, whatever else it computes that later steps read.
    async fn compute(&mut self, wanted: &[Value], more_follows: bool) -> Result<()> {
        let Self { graph, slots, waiting_readers, .. } = self;
        let mut part = Graph::new();
        let mut moved = HashMap::new();
        let mut inputs = Vec::new();
        for &value in wanted {
            extract(graph, value, &mut part, &mut moved, &mut |part, value| {
                inputs.push(*slots.get(&value)?);
                Some(part.input(graph.ty(value).clone()))
            })?;
        }
        let mut computed: Vec<Value> = moved.keys().copied().filter(|value| !slots.contains_key(value)).collect();
        computed.sort_unstable();
        for &value in computed.iter().flat_map(|&value| &graph.node(value).inputs).chain(wanted) {
            waiting_readers[value.index()] = waiting_readers[value.index()].saturating_sub(1);
        }
        let mut results = wanted.to_vec();
        for read_later in computed.into_iter().filter(|value| more_follows && waiting_readers[value.index()] > 0) {
            // Views and constants cost nothing to make again.
            let stored = graph.under(read_later);
            if !graph.node(stored).inputs.is_empty() && !slots.contains_key(&stored) && !results.contains(&stored) {
                results.push(stored);
            }
        }
        part.outputs = results.iter().map(|result| moved[result]).collect();
        slots.extend(results.iter().copied().zip(self.slot_count..));
        self.slot_count += results.len();
        let program = self.program(part).await?;
        self.steps.push((CallStep::Run(program), inputs));
        Ok(())
    }
}
