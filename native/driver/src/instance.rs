//! A plan at one set of sizes, with its modules loaded and its temporaries laid out.
//!
//! A graph has its addresses baked in. The pool gives a repeated run the same ones, so a graph is recorded when a set
//! of addresses comes up for the second time, and no input or output is ever copied to suit one. It has its
//! arguments baked in too, so those that depend on a varying size are [loaded from memory](crate::tables).

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use lru::LruCache;
use tensorweft_compiler::{Counter, Data};
use tensorweft_graph::{DType, Error, Result, Sizes};
use tensorweft_kernels::{Dispatch, GpuPlan, Place, Schedule, TensorMap, byte_len, compile_side_by_side};

use crate::data::GpuArray;
use crate::gpu::{ArenaLock, Gpu, Module};
use crate::link::{Event, Owned};
use crate::pool::{Buffer, pack};
use crate::tables::Tables;
use crate::weights::Weights;
use crate::{Call, Handle, Kind, lock, note};

const CACHED_GRAPHS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

pub(crate) struct Instance {
    /// By the addresses of the arena, the inputs and the outputs. `None` after the first run with them.
    graphs: Mutex<LruCache<Vec<Handle>, Option<Owned>>>,
    launches: Vec<PreparedLaunch>,
    tables: Tables,
    gpu: Arc<Gpu>,
    weights: Weights,
    slots: Vec<usize>,
    arena_bytes: usize,
    inputs: Vec<(usize, usize)>,
    outputs: Vec<(DType, Vec<usize>)>,
}

struct PreparedLaunch {
    module: Arc<Module>,
    groups: u32,
    threads: u32,
    shared_bytes: u32,
    places: Vec<Place>,
    table: Option<Handle>,
    words: Vec<u32>,
    maps: Vec<TensorMap>,
}

/// The buffers that belong to one run.
struct Ends {
    /// By position.
    inputs: HashMap<usize, Handle>,
    outputs: Vec<GpuArray>,
    _uploads: Vec<Buffer>,
}

impl Instance {
    pub(crate) fn new(gpu: Arc<Gpu>, plan: &GpuPlan, sizes: &Sizes, weights: Weights) -> Result<Self> {
        let Schedule { dispatches, slots, inputs, outputs } = plan.schedule(sizes)?;
        compile_side_by_side(
            &dispatches,
            |dispatch| !gpu.has_module(&dispatch.shader.source),
            |dispatch| gpu.module(&dispatch.shader.source).is_ok(),
        );
        let tables = Tables::new(&gpu, &dispatches)?;
        let prepare = |dispatch: Dispatch| {
            let shader = &dispatch.shader;
            Ok(PreparedLaunch {
                module: gpu.module(&shader.source).map_err(|error| plan.locate(&dispatch, error))?,
                groups: dispatch.groups(),
                threads: shader.threads,
                shared_bytes: shader.shared_bytes,
                table: tables.address(&dispatch),
                words: dispatch.arguments.words(sizes)?,
                maps: dispatch.maps,
                places: dispatch.places,
            })
        };
        let launches = dispatches.into_iter().map(prepare).collect::<Result<_>>()?;
        let (slots, arena_bytes) = pack(slots);
        Ok(Self {
            graphs: LruCache::sparse(CACHED_GRAPHS).into(),
            launches,
            tables,
            gpu,
            weights,
            slots,
            arena_bytes,
            inputs,
            outputs,
        })
    }

    pub(crate) fn run(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<GpuArray>> {
        let ends = self.ends(inputs)?;
        let arena_lock = self.gpu.lock_arena(self.arena_bytes)?;
        self.tables.write(&self.gpu, sizes, &arena_lock)?;
        if !self.replay(&ends, &arena_lock)? {
            self.launch(&self.calls(&ends, &arena_lock))?;
        }
        Ok(ends.outputs)
    }

    pub(crate) fn profile(&self, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Duration>> {
        let ends = self.ends(inputs)?;
        let events = (0..=self.launches.len()).map(|_| Event::new(&self.gpu.link)).collect::<Result<Vec<_>>>()?;
        let arena_lock = self.gpu.lock_arena(self.arena_bytes)?;
        self.tables.write(&self.gpu, sizes, &arena_lock)?;
        let calls = self.calls(&ends, &arena_lock);
        events[0].mark()?;
        for (call, end) in calls.chunks(1).zip(&events[1..]) {
            self.launch(call)?;
            end.mark()?;
        }
        drop(arena_lock);
        events.windows(2).map(|pair| pair[1].since(&pair[0])).collect()
    }

    /// Brings the inputs to the card, and finds room for the outputs.
    fn ends(&self, given: &[Data]) -> Result<Ends> {
        let (mut inputs, mut uploads) = (HashMap::new(), Vec::new());
        for &(position, bytes) in &self.inputs {
            let misfit = |why: &str| Error::invalid(format!("input {position} {why}"));
            let input = given.get(position).filter(|input| byte_len(input.dtype(), input.shape()) == bytes);
            let buffer = match input.ok_or_else(|| misfit("does not have the size that the plan was given"))? {
                Data::Device(data) => {
                    &GpuArray::on(&self.gpu, &**data).ok_or_else(|| misfit("is on another device"))?.buffer
                }
                Data::Host(array) => {
                    uploads.push(self.gpu.upload(array.bytes())?);
                    &uploads[uploads.len() - 1]
                }
            };
            inputs.insert(position, buffer.address());
        }
        let output = |(dtype, shape): &(DType, Vec<usize>)| {
            Ok(GpuArray::new(&self.gpu, self.gpu.allocate(byte_len(*dtype, shape))?, *dtype, shape))
        };
        Ok(Ends { inputs, outputs: self.outputs.iter().map(output).collect::<Result<_>>()?, _uploads: uploads })
    }

    fn calls(&self, ends: &Ends, arena_lock: &ArenaLock<'_>) -> Vec<Call<'_>> {
        let address = |place: &Place| match *place {
            Place::Input(position) => ends.inputs[&position],
            Place::Output(position) => ends.outputs[position].buffer.address(),
            Place::Weight(position) => self.weights[position].address(),
            Place::Slot(position) => arena_lock.arena.offset(self.slots[position]),
        };
        let calls = self.launches.iter().map(|launch| Call {
            function: launch.module.function,
            groups: launch.groups,
            threads: launch.threads,
            shared_bytes: launch.shared_bytes,
            buffers: launch.places.iter().map(address).chain(launch.table).map(|address| address.0 as u64).collect(),
            words: &launch.words,
            maps: &launch.maps,
        });
        calls.collect()
    }

    fn launch(&self, calls: &[Call<'_>]) -> Result<()> {
        self.gpu.link.counters.add(Counter::Submits, 1);
        // SAFETY: the calls follow the schedule, over buffers of the sizes that it names. No module or memory is
        // released before the queue drains.
        self.gpu.link.call(|driver| unsafe { driver.launch(calls) })
    }

    /// Queues the run as a graph, if it is warm.
    fn replay(&self, ends: &Ends, arena_lock: &ArenaLock<'_>) -> Result<bool> {
        if self.launches.len() < 2 || !self.gpu.graphs.load(Ordering::Relaxed) {
            return Ok(false);
        }
        let inputs = self.inputs.iter().map(|(position, _)| ends.inputs[position]);
        let outputs = ends.outputs.iter().map(|output| output.buffer.address());
        let addresses: Vec<Handle> = [arena_lock.arena].into_iter().chain(inputs).chain(outputs).collect();
        let mut graphs = lock(&self.graphs);
        let Some(graph) = graphs.get_mut(&addresses) else {
            graphs.put(addresses, None);
            return Ok(false);
        };
        if graph.is_none() {
            *graph = self.record(ends, arena_lock)?;
        }
        let Some(graph) = graph else { return Ok(false) };
        self.gpu.link.counters.add(Counter::Submits, 1);
        self.gpu.link.counters.add(Counter::GraphReplays, 1);
        // SAFETY: the graph holds the very calls that `launch` would be given for these addresses.
        self.gpu.link.call(|driver| unsafe { driver.launch_graph(graph.handle()) }).map(|()| true)
    }

    fn record(&self, ends: &Ends, arena_lock: &ArenaLock<'_>) -> Result<Option<Owned>> {
        // SAFETY: the calls follow the schedule, and the arena lock keeps other threads from recording.
        let graph =
            self.gpu.link.own(Kind::Graph, |driver| unsafe { driver.record_graph(&self.calls(ends, arena_lock)) });
        self.gpu.link.healthy()?;
        if let Err(error) = &graph {
            self.gpu.graphs.store(false, Ordering::Relaxed);
            note(format_args!("kernels are launched one by one, since a graph failed: {}", error.message()));
        }
        Ok(graph.ok())
    }
}
