//! A loaded plan: binds it to each run's sizes and memory, and runs its kernels in turn.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lru::LruCache;
use tensorweft_compiler::memory::{Arena, Liveness};
use tensorweft_compiler::steps::{Slice, at_once};
use tensorweft_compiler::{
    CancelCheck, Counter, Data, Executable, Launch, LockGuard, Pending, Plan, Report, Role, UpperBounds, lock,
};
use tensorweft_graph::{Array, Bytes, Error, Result, Sizes, TensorType, element_count};
use web_time::Instant;

use crate::backend::Machine;
use crate::block::{Block, CACHE_LINE};
use crate::context::{Context, Shared};
use crate::cross_layer_tiling::{self, TiledRun};
use crate::fences::{self, fence};
use crate::kernels;
use crate::mutable::Mutable;
use crate::retained::Lease;
use crate::simd::Simd;
use crate::spare::Output;
use crate::varying::{self, BoundKernel, Dependence};
use crate::weights::{Weights, aligned, copied};

/// Sets of sizes whose bound kernels are kept. Binding again takes a small part of a run.
const KEPT_INSTANCES: NonZeroUsize = NonZeroUsize::new(32).unwrap();
/// wasm's kernels are too slow to wait for memory, and its download is better small.
const CROSS_LAYER_TILING: bool = !cfg!(target_family = "wasm");

pub struct Loaded<S> {
    simd: S,
    machine: Arc<Machine>,
    plan: Plan,
    weights: Weights,
    /// The positions of the inputs that kernels write.
    updated: Vec<usize>,
    liveness: Liveness,
    /// Set if one instance can serve all lengths of a KV cache.
    upper_bounds: Option<UpperBounds>,
    instances: Mutex<LruCache<Sizes, Arc<Instance<S>>>>,
    /// Last, so that the heap is trimmed after the weights are freed.
    lease: Lease,
}

/// The plan at one set of sizes.
struct Instance<S> {
    /// `None` where a kernel has nothing to store, or is in a tiled run.
    kernels: Vec<(BoundKernel<S>, Dependence)>,
    shifted: Vec<bool>,
    tiled_runs: Vec<TiledRun<S>>,
    buffer_bytes: Vec<usize>,
    output_shapes: Vec<Vec<usize>>,
    arena: Arena,
    workspace_bytes: usize,
}

/// An input, for the length of a run.
enum Held<'a> {
    Read(Array),
    Copied(Block),
    Unshared(&'a mut [u8]),
    Locked(LockGuard<'a, Block>),
}

impl<'a> Held<'a> {
    fn new(input: &'a Data, updated: bool) -> Result<Self> {
        match input {
            Data::Host(array) if updated => {
                let mut copy = Block::new(array.bytes().len())?;
                copy.bytes_mut().copy_from_slice(array.bytes());
                Ok(Self::Copied(copy))
            }
            Data::Host(array) => aligned(array).map(Self::Read),
            Data::Device(data) => Mutable::of(&**data)
                .map(|mutable| Self::Locked(mutable.lock()))
                .ok_or_else(|| Error::invalid("the CPU was given a tensor that is on another device")),
        }
    }

    /// An array that is updated is first copied, if anything else can see it.
    fn in_place(input: &'a mut Data, updated: bool) -> Result<Self> {
        match (input, updated) {
            (Data::Host(array), true) => {
                if array.unshared().is_none() {
                    *array = copied(array)?;
                }
                Ok(Self::Unshared(array.unshared().expect("the copy is new")))
            }
            (input, _) => Self::new(input, updated),
        }
    }

    fn bytes(&mut self) -> Shared<'_, u8> {
        match self {
            Self::Read(array) => Shared::read_only(array.bytes()),
            Self::Copied(block) => Shared::new(block.bytes_mut()),
            Self::Unshared(bytes) => Shared::new(bytes),
            Self::Locked(block) => Shared::new(block.bytes_mut()),
        }
    }
}

impl<S: Simd> Loaded<S> {
    pub async fn new(simd: S, machine: Arc<Machine>, mut plan: Plan) -> Result<Self> {
        let weights = Weights::load(simd, &machine, &mut plan).await?;
        let written = plan.kernels.iter().map(|kernel| &plan.buffer(kernel.output.buffer).role);
        let updated =
            written.filter_map(|role| if let Role::Input(position) = role { Some(*position) } else { None }).collect();
        Ok(Self {
            simd,
            lease: Lease::new(machine.retained.clone()),
            machine,
            weights,
            updated,
            liveness: Liveness::of(&plan),
            upper_bounds: UpperBounds::of(&plan),
            plan,
            instances: LruCache::sparse(KEPT_INSTANCES).into(),
        })
    }

    fn instance(&self, sizes: &Sizes) -> Result<Arc<Instance<S>>> {
        let bounds = self.upper_bounds.as_ref().and_then(|bounds| bounds.at(sizes));
        let sizes = bounds.as_ref().unwrap_or(sizes);
        let mut instances = lock(&self.instances);
        if let Some(instance) = instances.get(sizes) {
            return Ok(instance.clone());
        }
        self.machine.counters.add(Counter::Plans, 1);
        let instance = Arc::new(self.bind(sizes)?);
        instances.put(sizes.clone(), instance.clone());
        Ok(instance)
    }

    fn bind(&self, sizes: &Sizes) -> Result<Instance<S>> {
        let buffers = self.plan.buffers.iter().map(|buffer| match buffer.role {
            Role::Unused => Ok(0),
            _ => Ok(element_count(&[buffer.len.size_at(sizes)?])?.saturating_mul(buffer.dtype.size())),
        });
        let mut buffer_bytes: Vec<usize> = buffers.collect::<Result<_>>()?;
        let mut tiled_runs = match CROSS_LAYER_TILING && !self.simd.rounds_to_bf16() {
            true => cross_layer_tiling::find(&self.plan, &self.weights.packed, sizes, self.machine.pool.threads()),
            false => Vec::new(),
        };
        let varying = self.plan.varying.as_ref().filter(|_| self.upper_bounds.is_some());
        if let Some(varying) = varying {
            let varies = |position: usize| varying::affects(varying, &self.plan.kernels[position]);
            tiled_runs.retain(|run| !run.kernels.clone().any(varies));
        }
        let tiled_liveness = (CROSS_LAYER_TILING && !tiled_runs.is_empty())
            .then(|| cross_layer_tiling::liveness(&self.plan, &tiled_runs));
        let arena = tiled_liveness.as_ref().unwrap_or(&self.liveness).arena(sizes, CACHE_LINE)?;
        tiled_runs.iter().flat_map(|run| &run.private).for_each(|buffer| buffer_bytes[buffer.0] = 0);
        let shifted = kernels::s8_to_u8::shifted_buffers(&self.plan, sizes)?;
        let kernels = self.plan.kernels.iter().zip(&self.weights.packed).zip(0..);
        let next_run = |position: usize| tiled_runs.get(tiled_runs.partition_point(|run| run.kernels.end <= position));
        let kernels: Vec<_> = kernels
            .map(|((kernel, packed), position)| {
                match next_run(position).is_some_and(|run| run.kernels.start <= position) {
                    true => Ok((None, Dependence::None)),
                    false => varying::bind(varying, kernel, sizes, |sizes| {
                        kernels::bind(&self.plan, kernel, packed.as_ref(), &shifted, sizes)
                    }),
                }
            })
            .collect::<Result<_>>()?;
        let workspace = kernels.iter().flat_map(|(bound, _)| bound).map(|kernel| kernel.workspace()).max().unwrap_or(0);
        Ok(Instance {
            output_shapes: self.plan.outputs.iter().map(|ty| ty.shape_at(sizes)).collect::<Result<_>>()?,
            arena,
            workspace_bytes: workspace.saturating_mul(size_of::<f32>()),
            kernels,
            shifted,
            tiled_runs,
            buffer_bytes,
        })
    }

    /// The kernels that the length of a KV cache changes too much for the instance's to serve.
    fn bind_again(&self, instance: &Instance<S>, sizes: &Sizes) -> Result<Vec<BoundKernel<S>>> {
        let all = instance.kernels.iter().zip(self.plan.kernels.iter().zip(&self.weights.packed));
        let changed = all.filter(|((_, dependence), _)| matches!(dependence, Dependence::Other));
        changed
            .map(|(_, (kernel, packed))| kernels::bind(&self.plan, kernel, packed.as_ref(), &instance.shifted, sizes))
            .collect()
    }

    fn hold<'a>(&self, inputs: &'a [Data]) -> Result<Vec<Held<'a>>> {
        inputs.iter().enumerate().map(|(position, input)| Held::new(input, self.updated.contains(&position))).collect()
    }

    /// Lists the time of each kernel in `times`.
    async fn execute(
        &self,
        sizes: &Sizes,
        mut held: Vec<Held<'_>>,
        check_cancelled: CancelCheck<'_>,
        mut times: Option<&mut Vec<Duration>>,
    ) -> Result<Vec<Data>> {
        let instance = self.instance(sizes)?;
        let inputs: Vec<Shared<u8>> = held.iter_mut().map(Held::bytes).collect();
        let shapes = || self.plan.outputs.iter().zip(&instance.output_shapes);
        let len = |(ty, shape): (&TensorType, &Vec<usize>)| Ok(element_count(shape)? * ty.dtype.size());
        let lens = shapes().map(len).collect::<Result<Vec<_>>>()?;
        let mut outputs = self.lease.outputs(&lens)?;
        let written: Vec<Shared<u8>> = outputs.iter_mut().map(|output| Shared::new(output.bytes_mut())).collect();

        let apart = instance.buffer_bytes.iter().take_while(|_| fences::ON).map(|&len| Block::new(len));
        let mut apart = apart.collect::<Result<Vec<_>>>()?;
        let apart: Vec<Shared<u8>> = apart.iter_mut().map(|block| Shared::new(block.bytes_mut())).collect();

        let rebound = self.bind_again(&instance, sizes)?;
        let workspaces = rebound.iter().flatten().map(|kernel| kernel.workspace().saturating_mul(size_of::<f32>()));
        let workspace_bytes = workspaces.fold(instance.workspace_bytes, usize::max);
        let mut rebound = rebound.iter();
        let bytes = instance.arena.bytes.saturating_add(workspace_bytes);
        let mut slice = Slice::begin();
        let run_kernels = async |arena: &mut [u8]| {
            let (arena, workspace) = arena.split_at_mut(instance.arena.bytes);
            let (arena, workspace) = (Shared::new(arena), bytemuck::cast_slice_mut(&mut workspace[..workspace_bytes]));
            let locate = |index: usize| match &self.plan.buffers[index].role {
                Role::Input(position) => inputs[*position],
                Role::Constant(array) => Shared::read_only(array.bytes()),
                Role::Temporary if fences::ON => apart[index],
                Role::Temporary => arena.part(instance.arena.offsets[index], instance.buffer_bytes[index]),
                Role::Output(position) => written[*position],
                Role::Unused => Shared::read_only(&[]),
            };
            let mut buffers: Vec<Shared<u8>> = (0..self.plan.buffers.len()).map(locate).collect();
            let pool = &self.machine.pool;
            let mut tiled_runs = instance.tiled_runs.iter().peekable();
            let mut next = 0;
            while let Some((kernel, (bound, dependence))) = self.plan.kernels.get(next).zip(instance.kernels.get(next))
            {
                slice.pause_if_over().await;
                check_cancelled()?;
                if CROSS_LAYER_TILING && let Some(run) = tiled_runs.next_if(|run| run.kernels.start == next) {
                    // SAFETY: as below, where the memory plan has all these kernels as one step.
                    unsafe { run.run(self.simd, pool, &buffers, times.as_deref_mut()) };
                    next = run.kernels.end;
                    continue;
                }
                let timing = times.as_mut().map(|times| (times, Instant::now()));
                let output = kernel.output.buffer;
                let whole_output = buffers[output.0];
                let bound = match dependence {
                    Dependence::None => bound,
                    Dependence::OutputOffset(elements) => {
                        buffers[output.0] =
                            whole_output.after(elements.size_at(sizes)? * self.plan.buffer(output).dtype.size());
                        bound
                    }
                    Dependence::Other => rebound.next().expect("each has been bound again"),
                };
                // SAFETY: a kernel writes a temporary, an output or an updated input, which this run owns, and the memory
                // plan keeps it apart from every buffer that is alive.
                let mut context = unsafe { Context::new(self.simd, pool, &buffers, output) };
                context.sizes = self.upper_bounds.as_ref().map(|_| sizes);
                bound.iter().filter(|_| fences::ON).for_each(|bound| fence(workspace, 0..bound.workspace()));
                bound.iter().for_each(|bound| bound.run(&context, workspace));
                buffers[output.0] = whole_output;
                timing.into_iter().for_each(|(times, start)| times.push(start.elapsed()));
                next += 1;
            }
            Ok::<_, Error>(())
        };
        self.lease.with_arena(bytes, lens.iter().sum(), run_kernels).await??;
        let finish = |((ty, shape), block): ((&TensorType, &Vec<usize>), Output)| {
            Array::from_bytes(ty.dtype, shape.clone(), Bytes::new(block)).map(Data::Host)
        };
        shapes().zip(outputs).map(finish).collect()
    }
}

impl<S: Simd> Executable for Loaded<S> {
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        at_once(self.run_while(sizes, inputs, &|| Ok(())))
    }

    fn run_while<'a>(
        &'a self,
        sizes: &'a Sizes,
        inputs: &'a [Data],
        check_cancelled: CancelCheck<'a>,
    ) -> Pending<'a, Vec<Data>> {
        Box::pin(async move { self.execute(sizes, self.hold(inputs)?, check_cancelled, None).await })
    }

    fn run_in_place(&self, sizes: &Sizes, inputs: &mut [&mut Data]) -> Result<Vec<Data>> {
        let held = inputs.iter_mut().zip(0..).map(|(input, at)| Held::in_place(input, self.updated.contains(&at)));
        at_once(self.execute(sizes, held.collect::<Result<_>>()?, &|| Ok(()), None))
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        Box::pin(async move {
            let mut times = Vec::with_capacity(self.plan.kernels.len());
            self.execute(sizes, self.hold(inputs)?, &|| Ok(()), Some(&mut times)).await.map(|_| times)
        })
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        let instance = self.instance(sizes)?;
        let launches = self
            .plan
            .kernels
            .iter()
            .map(|kernel| Launch::of(&self.plan, kernel, kernel.work.name().into(), None, sizes));
        let held = self.plan.buffers.iter().zip(&instance.buffer_bytes);
        let held = held.filter(|(buffer, _)| matches!(buffer.role, Role::Constant(_) | Role::Output(_)));
        let held: usize = held.map(|(_, bytes)| bytes).sum();
        let thread_bytes = instance.tiled_runs.iter().map(TiledRun::thread_bytes).max().unwrap_or(0);
        let temporary_bytes =
            instance.arena.bytes + instance.workspace_bytes + thread_bytes * self.machine.pool.threads();
        Ok(Report {
            launches: launches.collect::<Result<_>>()?,
            temporary_bytes,
            peak_bytes: held + self.weights.byte_len + temporary_bytes,
        })
    }
}
