//! One run of a host program.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{Backend, CancelCheck, Data, Launch};
use tensorweft_graph::{
    Action, Array, Block, DType, Error, HostOp, HostStep, Loop, RNG_KEY, Result, Sizes, Slot, Subgraph,
};

use crate::indices::{self, Unread};
use crate::lists::{self, Held, MOST_ELEMENTS};
use crate::rearrange::join;
use crate::subgraphs::{Resolved, SubgraphPrograms};
use crate::{Overview, Program, Session};

/// How many checks of indices may wait, so that a loop that a bad index keeps going does end.
const MOST_UNREAD: usize = 256;

/// What a run is for, beside its results.
pub(crate) enum Purpose<'a> {
    Results,
    Timings(&'a mut Vec<(Launch, Duration)>),
    /// Steps are run only for what later steps need, and by `stand_in` if the device cannot run.
    Overview {
        overview: &'a mut Overview,
        stand_in: Option<&'a SubgraphPrograms>,
        seen: HashSet<usize>,
    },
    /// The last program is only made ready to run.
    WarmUp,
}

/// While it lives, the device may submit the runs of a host program together. It ends even if the run is cancelled.
pub(crate) struct OpenBatch<'a>(Option<&'a dyn Backend>);

impl<'a> OpenBatch<'a> {
    pub(crate) fn begin(backend: &'a dyn Backend) -> Self {
        backend.begin_batch();
        Self(Some(backend))
    }

    pub(crate) fn end(mut self) -> Result<()> {
        self.0.take().map_or(Ok(()), Backend::end_batch)
    }
}

impl Drop for OpenBatch<'_> {
    fn drop(&mut self) {
        // A submit that fails loses the device, which its next user is told.
        _ = self.0.take().map(Backend::end_batch);
    }
}

pub(crate) struct Runner<'a> {
    pub(crate) session: &'a Session,
    pub(crate) subgraphs: &'a SubgraphPrograms,
    pub(crate) slots: &'a mut [Held],
    pub(crate) purpose: Purpose<'a>,
    pub(crate) check_cancelled: CancelCheck<'a>,
    /// `None` if indices are not checked.
    pub(crate) unread: Option<Vec<Unread>>,
}

impl Runner<'_> {
    /// `last` says that no step follows these.
    pub(crate) async fn steps(&mut self, steps: &[HostStep], last: bool) -> Result<()> {
        for (position, step) in steps.iter().enumerate() {
            let last = last && position + 1 == steps.len();
            // A subgraph can be cut thousands of times, each time in its last piece, so this does not recurse.
            let mut pending: Vec<(Arc<[HostStep]>, usize)> = Vec::new();
            let mut piece: Option<(Arc<[HostStep]>, usize)> = None;
            loop {
                let step = piece.as_ref().map_or(step, |(steps, position)| &steps[*position]);
                let instead = self.step(step, last && pending.is_empty()).await?;
                pending.extend(instead.filter(|steps| !steps.is_empty()).map(|steps| (steps, 0)));
                piece = pending.pop();
                let Some((steps, position)) = &piece else { break };
                pending.extend((position + 1 < steps.len()).then(|| (steps.clone(), position + 1)));
            }
        }
        Ok(())
    }

    fn read(&self, slot: Option<Slot>) -> Held {
        match slot {
            Some(RNG_KEY) => Held::Tensor(Data::Host(self.session.next_rng_key())),
            Some(slot) => self.slots[slot].clone(),
            None => Held::Absent,
        }
    }

    /// Runs `step`, or else returns those to run in its place.
    async fn step(&mut self, step: &HostStep, last: bool) -> Result<Option<Arc<[HostStep]>>> {
        (self.check_cancelled)()?;
        let (inputs, located): (Vec<Held>, _) =
            (step.inputs.iter().map(|&slot| self.read(slot)).collect(), |error: Error| error.at(&step.label));
        let results = match &step.action {
            Action::Subgraph(subgraph) => {
                let inputs =
                    inputs.iter().map(|input| input.tensor().cloned()).collect::<Result<_>>().map_err(located)?;
                return self.subgraph(step, subgraph, inputs, last).await;
            }

            Action::HostOp(host_op) => self.host_op(step, host_op, &inputs).await,
            Action::List(op) => {
                // Without its slot, a list that is read for the last time changes in place.
                self.finish(step, Vec::new());
                lists::apply(*op, inputs, &self.subgraphs.device).await.map(|result| vec![result])
            }
            Action::If(branches) => self.branch(branches, &inputs[0]).await,
            Action::Loop(loop_op) => {
                let on_host = self.upload_invariants(&loop_op.body).map_err(located)?;
                let results = self.repeat(loop_op, inputs).await;
                on_host.into_iter().for_each(|(slot, held)| self.slots[slot] = held);
                results
            }
        };
        self.finish(step, results.map_err(located)?);
        Ok(None)
    }

    fn finish(&mut self, step: &HostStep, results: Vec<Held>) {
        step.outputs
            .iter()
            .zip(results)
            .filter_map(|(&slot, held)| Some((slot?, held)))
            .for_each(|(slot, held)| self.slots[slot] = held);
        step.frees.iter().for_each(|&slot| self.slots[slot] = Held::Absent);
    }

    async fn subgraph(
        &mut self,
        step: &HostStep,
        subgraph: &Arc<dyn Subgraph>,
        inputs: Vec<Data>,
        last: bool,
    ) -> Result<Option<Arc<[HostStep]>>> {
        let (program, sizes) =
            match self.subgraphs.resolve(subgraph, &inputs, |error| self.session.explain(error, self.slots)).await? {
                Resolved::Program(program, sizes) => (program, sizes),
                Resolved::Steps(steps) => return Ok(Some(steps)),
            };
        if let Some(unread) = &mut self.unread {
            let name = |input: usize| self.session.input_at(step.inputs[input]).map(|port| port.name.as_str());
            program.index_checks.check_inputs(&inputs, &sizes, name, unread)?;
        }
        // Nothing waits for the results of the last step.
        let mut known = match &program.host_values {
            Some(values) if !last => values.evaluate(&sizes, &inputs)?,
            _ => Vec::new(),
        };
        if !known.is_empty() && known.iter().all(Option::is_some) {
            return self.finish_subgraph(step, &program, &sizes, known.into_iter().flatten().collect()).await;
        }
        let timings = match &mut self.purpose {
            Purpose::WarmUp if last => return program.prepare(&sizes).await.map(|()| None),
            Purpose::Results | Purpose::WarmUp => None,
            Purpose::Timings(timings) => Some(&mut **timings),

            Purpose::Overview { overview, stand_in, seen } => {
                let added = program.overview(&sizes)?;
                overview.launches.extend(added.launches);
                if seen.insert(Arc::as_ptr(&program).addr()) {
                    overview.host_ops.extend(added.host_ops);
                    overview.peak_bytes += added.peak_bytes;
                    overview.temporary_bytes += added.temporary_bytes;
                }
                if last {
                    return Ok(None);
                }
                if let &mut Some(subgraphs) = stand_in {
                    let mut runner =
                        Runner { subgraphs, slots: self.slots, purpose: Purpose::Results, unread: None, ..*self };
                    return Box::pin(runner.steps(std::slice::from_ref(step), false)).await.map(|()| None);
                }
                None
            }
        };
        let outputs = program.run_while(&sizes, inputs, self.check_cancelled, timings).await?;
        known.resize(outputs.len(), None);
        let results = known.into_iter().zip(outputs).map(|(known, computed)| known.unwrap_or(computed));
        self.finish_subgraph(step, &program, &sizes, results.collect()).await
    }

    async fn finish_subgraph(
        &mut self,
        step: &HostStep,
        program: &Program,
        sizes: &Sizes,
        mut results: Vec<Data>,
    ) -> Result<Option<Arc<[HostStep]>>> {
        let findings = program.index_checks.take_findings(&mut results, sizes);
        self.finish(step, results.into_iter().map(Held::Tensor).collect());
        if let Some(unread) = &mut self.unread {
            unread.extend(findings);
            if unread.len() >= MOST_UNREAD {
                indices::verify(std::mem::take(unread)).await?;
            }
        }
        Ok(None)
    }

    async fn host_op(&mut self, step: &HostStep, host_op: &HostOp, inputs: &[Held]) -> Result<Vec<Held>> {
        if !self.subgraphs.device.is_cpu() {
            match &mut self.purpose {
                Purpose::Overview { overview, seen, .. } => {
                    overview.host_ops.extend(seen.insert(Arc::as_ptr(host_op).addr()).then(|| step.label.clone()))
                }
                _ => self.session.announce_on_host(&step.label),
            }
        }
        let mut arrays: Vec<Option<Array>> = Vec::new();
        for input in inputs {
            arrays.push(if let Held::Absent = input { None } else { Some(input.tensor()?.read().await?) });
        }
        Ok(host_op(&arrays)?.into_iter().map(|array| Held::Tensor(Data::Host(array))).collect())
    }

    async fn block(&mut self, block: &Block) -> Result<Vec<Held>> {
        Box::pin(self.steps(&block.steps, false)).await?;
        let results = block.results.iter().map(|&slot| self.slots[slot].clone()).collect();
        let made = block.steps.iter().flat_map(|step| step.outputs.iter().flatten());
        made.for_each(|&slot| self.slots[slot] = Held::Absent);
        Ok(results)
    }

    async fn branch(&mut self, [yes, no]: &[Block; 2], condition: &Held) -> Result<Vec<Held>> {
        condition.tensor()?;
        self.block(if condition.number().await? == Some(0) { no } else { yes }).await
    }

    /// Moves to the device the float tensors that a loop's subgraphs would upload at each iteration, such as the input
    /// that it scans. Returns what their slots held.
    fn upload_invariants(&mut self, body: &Block) -> Result<Vec<(Slot, Held)>> {
        /// A smaller one may be a setting, whose value the host needs.
        const LEAST_ELEMENTS: usize = 65;
        let device = &self.subgraphs.device;
        let mut replaced = Vec::new();
        if device.is_cpu() || matches!(self.purpose, Purpose::Overview { .. }) {
            return Ok(replaced);
        }
        let reads = |by_subgraphs: bool| {
            let steps =
                body.steps.iter().filter(move |step| matches!(step.action, Action::Subgraph(_)) == by_subgraphs);
            steps.flat_map(|step| step.inputs.iter().flatten().copied())
        };
        for slot in reads(true) {
            if let Held::Tensor(Data::Host(array)) = &self.slots[slot]
                && matches!(array.dtype(), DType::F32 | DType::F16 | DType::BF16)
                && array.len() >= LEAST_ELEMENTS
                && !reads(false).any(|other| other == slot)
            {
                let uploaded = Held::Tensor(device.backend.upload(array)?);
                replaced.push((slot, std::mem::replace(&mut self.slots[slot], uploaded)));
            }
        }
        Ok(replaced)
    }

    async fn repeat(&mut self, loop_op: &Loop, mut inputs: Vec<Held>) -> Result<Vec<Held>> {
        inputs.resize(inputs.len().max(2), Held::Absent);
        let (mut carried, mut stacks) = (inputs.split_off(2), vec![Vec::new(); loop_op.empty_stacks.len()]);
        let trip_count = inputs[0].number().await?.unwrap_or(i64::MAX);
        let mut going = inputs[1].number().await?;
        let mut condition = Held::scalar(DType::Bool, 1);
        for iteration in 0..trip_count {
            if going == Some(0) {
                break;
            }
            pause().await;
            (self.check_cancelled)()?;
            let given = [Held::scalar(DType::I64, iteration), condition].into_iter().chain(carried);
            loop_op.inputs.iter().zip(given).for_each(|(&slot, held)| self.slots[slot] = held);
            carried = self.block(&loop_op.body).await?;
            let stacked = carried.split_off(loop_op.inputs.len() - 1);
            condition = carried.remove(0);
            if going.is_some() {
                going = condition.number().await?;
            }
            for (stack, element) in stacks.iter_mut().zip(stacked) {
                if stack.len() == MOST_ELEMENTS {
                    return Err(lists::too_many());
                }
                stack.push(element.tensor()?.clone());
            }
        }
        loop_op.inputs.iter().for_each(|&slot| self.slots[slot] = Held::Absent);
        for (stack, empty) in stacks.iter().zip(&loop_op.empty_stacks) {
            let unknown = || {
                Error::invalid("the loop ran zero iterations, and its body does not declare the type of what it stacks")
            };
            carried.push(Held::Tensor(match &stack[..] {
                [] => Data::Host(empty.clone().ok_or_else(unknown)?),
                _ => join(stack, 0, true, &self.subgraphs.device).await?,
            }));
        }
        Ok(carried)
    }
}
