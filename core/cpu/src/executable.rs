//! A loaded plan: binds it to each run's sizes and memory, and runs its kernels in turn.

#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tensorweft_compiler::memory::{Arena, Liveness};
use tensorweft_compiler::{Data, Executable, Launch, Pending, Plan, Report, Role};
use tensorweft_graph::{Array, Bytes, Error, Result, Sizes, TensorType, element_count};
use web_time::Instant;

use crate::backend::Machine;
use crate::block::{Block, CACHE_LINE};
use crate::context::{Context, Shared};
use crate::kernels::{self, Bound};
use crate::simd::Simd;
use crate::weights::{Weights, aligned};

/// Sets of sizes whose bound kernels are kept. Binding again takes well under a millisecond.
const KEPT_INSTANCES: usize = 32;

pub struct Loaded<S> {
    simd: S,
    machine: Arc<Machine>,
    plan: Plan,
    weights: Weights,
    liveness: Liveness,
    /// The most recently used is last.
    instances: Mutex<Vec<Arc<Instance<S>>>>,
}

/// The plan at one set of sizes.
struct Instance<S> {
    sizes: Sizes,
    /// `None` where a kernel has nothing to store.
    kernels: Vec<Option<Box<dyn Bound<S>>>>,
    buffer_bytes: Vec<usize>,
    output_shapes: Vec<Vec<usize>>,
    arena: Arena,
    workspace_bytes: usize,
}

impl<S: Simd> Loaded<S> {
    pub async fn new(simd: S, machine: Arc<Machine>, mut plan: Plan) -> Result<Self> {
        let weights = Weights::pack(simd, &machine.pool, &mut plan).await?;
        Ok(Self { simd, machine, weights, liveness: Liveness::of(&plan), plan, instances: Mutex::default() })
    }

    fn instance(&self, sizes: &Sizes) -> Result<Arc<Instance<S>>> {
        let mut instances = self.instances.lock().unwrap_or_else(PoisonError::into_inner);
        let instance = match instances.iter().rposition(|instance| instance.sizes == *sizes) {
            Some(position) => instances.remove(position),
            None => Arc::new(self.bind(sizes)?),
        };
        if instances.len() == KEPT_INSTANCES {
            instances.remove(0);
        }
        instances.push(instance.clone());
        Ok(instance)
    }

    fn bind(&self, sizes: &Sizes) -> Result<Instance<S>> {
        let buffers = self.plan.buffers.iter().map(|buffer| match buffer.role {
            Role::Unused => Ok(0),
            _ => Ok(element_count(&[buffer.len.size_at(sizes)?])?.saturating_mul(buffer.dtype.size())),
        });
        let buffer_bytes = buffers.collect::<Result<_>>()?;
        let kernels = self.plan.kernels.iter().zip(&self.weights.starts);
        let kernels: Vec<_> =
            kernels.map(|(kernel, &packed)| kernels::bind(kernel, packed, sizes)).collect::<Result<_>>()?;
        let workspace = kernels.iter().flatten().map(|kernel| kernel.workspace()).max().unwrap_or(0);
        Ok(Instance {
            sizes: sizes.clone(),
            output_shapes: self.plan.outputs.iter().map(|ty| ty.shape_at(sizes)).collect::<Result<_>>()?,
            arena: self.liveness.arena(sizes, CACHE_LINE)?,
            workspace_bytes: workspace.saturating_mul(size_of::<f32>()),
            kernels,
            buffer_bytes,
        })
    }

    /// `mark` is called before the first kernel and after each.
    fn execute(&self, sizes: &Sizes, inputs: &[Data], mut mark: impl FnMut()) -> Result<Vec<Data>> {
        let instance = self.instance(sizes)?;
        let on_host = |input: &Data| match input {
            Data::Host(array) => aligned(array),
            Data::Device(_) => Err(Error::invalid("the CPU was given a tensor that is on another device")),
        };
        let inputs = inputs.iter().map(on_host).collect::<Result<Vec<_>>>()?;
        let shapes = || self.plan.outputs.iter().zip(&instance.output_shapes);
        let allocate = |(ty, shape): (&TensorType, &Vec<usize>)| Block::new(element_count(shape)? * ty.dtype.size());
        let mut outputs = shapes().map(allocate).collect::<Result<Vec<_>>>()?;
        let written: Vec<Shared<u8>> = outputs.iter_mut().map(|output| Shared::new(output.bytes_mut())).collect();

        self.machine.with_arena(instance.arena.bytes.saturating_add(instance.workspace_bytes), |arena| {
            let (arena, workspace) = arena.split_at_mut(instance.arena.bytes);
            let (arena, workspace) =
                (Shared::new(arena), bytemuck::cast_slice_mut(&mut workspace[..instance.workspace_bytes]));
            let locate = |index: usize| match &self.plan.buffers[index].role {
                Role::Input(position) => Shared::read_only(inputs[*position].bytes()),
                Role::Constant(array) => Shared::read_only(array.bytes()),
                Role::Temporary => arena.part(instance.arena.offsets[index], instance.buffer_bytes[index]),
                Role::Output(position) => written[*position],
                Role::Unused => Shared::read_only(&[]),
            };
            let buffers: Vec<Shared<u8>> = (0..self.plan.buffers.len()).map(locate).collect();
            mark();
            for (kernel, bound) in self.plan.kernels.iter().zip(&instance.kernels) {
                let (pool, packed) = (&self.machine.pool, self.weights.packed());
                // SAFETY: a kernel writes a temporary or an output, which this run owns, and the memory plan keeps it
                // apart from every buffer that is alive.
                let context = unsafe { Context::new(self.simd, pool, packed, &buffers, kernel.output.buffer) };
                bound.iter().for_each(|bound| bound.run(&context, workspace));
                mark();
            }
        })?;
        let finish = |((ty, shape), block): ((&TensorType, &Vec<usize>), Block)| {
            Array::from_bytes(ty.dtype, shape.clone(), Bytes::new(block)).map(Data::Host)
        };
        shapes().zip(outputs).map(finish).collect()
    }
}

impl<S: Simd> Executable for Loaded<S> {
    fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        self.execute(sizes, inputs, || {})
    }

    fn profile<'a>(&'a self, sizes: &'a Sizes, inputs: &'a [Data]) -> Pending<'a, Vec<Duration>> {
        let mut marks = Vec::with_capacity(self.plan.kernels.len() + 1);
        let outputs = self.execute(sizes, inputs, || marks.push(Instant::now()));
        Box::pin(std::future::ready(outputs.map(|_| marks.windows(2).map(|pair| pair[1] - pair[0]).collect())))
    }

    fn report(&self, sizes: &Sizes) -> Result<Report> {
        let instance = self.instance(sizes)?;
        let launches =
            self.plan.kernels.iter().map(|kernel| Launch::of(kernel, kernel.work.name().into(), None, sizes));
        let held = self.plan.buffers.iter().zip(&instance.buffer_bytes);
        let held = held.filter(|(buffer, _)| matches!(buffer.role, Role::Constant(_) | Role::Output(_)));
        let held: usize = held.map(|(_, bytes)| bytes).sum();
        Ok(Report {
            launches: launches.collect::<Result<_>>()?,
            peak_bytes: held + size_of_val(self.weights.packed()) + instance.arena.bytes + instance.workspace_bytes,
        })
    }
}
