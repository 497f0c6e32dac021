//! Data-parallel training: a trainer's steps, taken together with those of other ranks.

use std::sync::Arc;

use lru::LruCache;
use pollster::block_on;
use tensorweft_compiler::Data;
use tensorweft_graph::{Array, Bytes, DType, Result};
use tensorweft_runtime::{BucketedProgram, DeviceHandle, DonatingProgram};

use super::{Fabric, Group, buckets, setting};
use crate::frozen::{self, Constants};
use crate::scope::Kind;
use crate::step::BatchTypes;
use crate::trainer::{KEPT_STEPS, latest, state_mut};
use crate::{Batch, Metrics, Trainer, stream};

const DEFAULT_BUCKET_BYTES: u64 = 25 << 20;

pub(crate) struct DataParallel {
    pub group: Arc<Group>,
    /// Without one, sums go through the host.
    fabric: Option<Box<dyn Fabric>>,
    bucket_bytes: usize,
    steps: LruCache<BatchTypes, Compiled>,
    /// The bytes in each bucket of the latest step.
    sent: Vec<usize>,
}

struct Compiled {
    filling: BucketedProgram,
    constants: Constants,
    update: DonatingProgram,
    output_shapes: Vec<Vec<usize>>,
}

impl Trainer {
    /// From now on `step` and `fit` are collective. Every rank takes rank 0's weights, optimiser state and progress.
    #[doc(hidden)]
    pub fn join(&mut self, group: Arc<Group>, fabric: Option<Box<dyn Fabric>>) -> Result<()> {
        let bucket_bytes = group.agree("joining", setting("WEFT_BUCKET_BYTES", DEFAULT_BUCKET_BYTES))? as usize;
        let learning = self.network.variables.iter().filter(|variable| variable.kind == Kind::Learning);
        let learning: Vec<_> = learning.map(|variable| (&variable.name, variable.data.shape())).collect();
        let mark = stream(0, format!("{learning:?} {} {:?}", self.network.precision, self.optimizer)).u32(..);
        group.insist(
            &format!("{} weights to train, with settings {mark:08x} and buckets of {bucket_bytes}", learning.len()),
            "give every rank the same network, frozen weights, precision, optimiser and WEFT_BUCKET_BYTES",
        )?;
        self.follow_rank_zero(&group)?;
        self.data_parallel =
            Some(DataParallel { group, fabric, bucket_bytes, steps: LruCache::sparse(KEPT_STEPS), sent: Vec::new() });
        Ok(())
    }

    #[doc(hidden)]
    pub fn device(&self) -> &DeviceHandle {
        &self.network.device
    }

    /// The bytes in each bucket that the latest step summed over the ranks.
    #[doc(hidden)]
    pub fn bucket_bytes(&self) -> &[usize] {
        self.data_parallel.as_ref().map_or(&[], |parallel| &parallel.sent)
    }

    pub(crate) fn follow_rank_zero(&mut self, group: &Group) -> Result<()> {
        if group.count == 1 {
            return Ok(());
        }
        let checkpoint = if group.rank == 0 { block_on(self.to_checkpoint()) } else { Ok(Vec::new()) };
        let state = Bytes::new(group.broadcast(group.agree("sending the weights", checkpoint)?, 0)?);
        group.agree(
            "taking the weights",
            if group.rank == 0 { Ok(()) } else { self.load_checkpoint(&state, &|_, _| Ok(())) },
        )
    }

    /// One step on the batches of all ranks. A rank that has no examples left gives any batch, which `counts` for
    /// nothing.
    pub(crate) fn step_with_others(&mut self, batch: &Batch, counts: bool) -> Result<Metrics> {
        let Some(mut parallel) = self.data_parallel.take() else { return block_on(self.step_async(batch)) };
        let results = parallel.step(self, batch, counts);
        let metrics = results.and_then(|results| block_on(self.count(&results[0])));
        self.data_parallel = Some(parallel);
        metrics
    }
}

impl DataParallel {
    pub fn forget_steps(&mut self) {
        self.steps.clear();
    }

    fn step(&mut self, trainer: &mut Trainer, batch: &Batch, counts: bool) -> Result<Vec<Data>> {
        let operands = self.prepare(trainer, batch);
        let local = operands.as_ref().map_err(Clone::clone).and_then(|_| {
            let examples =
                batch.targets[0].shape()?.first().filter(|_| counts).map_or(f64::from(counts), |&rows| rows as f64);
            Ok([examples, trainer.steps() as f64])
        });
        let all = self.group.share("a step", local)?;
        if all.iter().any(|[_, steps]| *steps != all[0][1]) {
            self.group.insist(&format!("taken {} steps", trainer.steps()), "restore a checkpoint on every rank")?;
        }
        let share = all[self.group.rank][0] / all.iter().map(|[examples, _]| examples).sum::<f64>();
        // From here on the others cannot be told of a failure.
        self.exchange(trainer, operands?, share).map_err(|error| {
            self.fabric.iter().for_each(|fabric| fabric.abort());
            self.group.break_off(error)
        })
    }

    /// Brings the step for this batch to the front, and gives its operands.
    fn prepare(&mut self, trainer: &Trainer, batch: &Batch) -> Result<Vec<Data>> {
        let types = BatchTypes::of(batch)?;
        let device = &trainer.network.device;
        let compiled = match self.steps.pop(&types).filter(|step| step.constants.are_current(&trainer.network)) {
            Some(compiled) => compiled,
            None => {
                let (filling, update) = buckets::trace(trainer, &types, self.bucket_bytes)?;
                let (filling, constants) = frozen::bind(filling, &trainer.network, &update.changed)?;
                Compiled {
                    constants,
                    filling: BucketedProgram::compile(filling, device)?,
                    update: block_on(DonatingProgram::compile(update.graph, update.changed, device))?,
                    output_shapes: update.output_shapes,
                }
            }
        };
        self.steps.iter_mut().for_each(|(_, other)| other.filling.rest());
        self.steps.put(types, compiled);
        trainer.loss.check(&latest(&mut self.steps).output_shapes, &block_on(batch.target_arrays())?)?;
        block_on(trainer.operands(batch, self.group.rank))
    }

    fn exchange(&mut self, trainer: &mut Trainer, mut operands: Vec<Data>, share: f64) -> Result<Vec<Data>> {
        let Self { group, fabric, steps, sent, .. } = self;
        let (mut in_place, mut staged) = (Vec::new(), Vec::new());
        sent.clear();
        let state = trainer.state().map(|(_, data)| data);
        let inputs = state.chain(&operands).cloned().chain([Data::Host(Array::scalar(DType::F32, share))]).collect();
        latest(steps).filling.run(inputs, |bucket| {
            sent.push(bucket.shape()[0] * DType::F32.size());
            match fabric {
                Some(fabric) => {
                    let sum = fabric.sum(bucket)?;
                    in_place.push((bucket.clone(), group.start(|_| sum())?));
                }
                None => staged.push(group.start_sum(block_on(bucket.read())?)?),
            }
            Ok(())
        })?;
        for (bucket, ticket) in in_place {
            group.wait(ticket).map(|()| operands.push(bucket))?;
        }
        for ticket in staged {
            let sums = group.wait(ticket)?;
            operands.push(trainer.device().upload(&Array::from_bytes(
                DType::F32,
                vec![sums.len()],
                Bytes::new(sums),
            )?)?);
        }
        let mut inputs = Vec::from_iter(state_mut(&mut trainer.network, &mut trainer.slots).chain(&mut operands));
        block_on(latest(steps).update.run(&mut inputs))
    }
}
