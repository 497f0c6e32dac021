//! A plan at one set of sizes, with its temporaries, arguments and bind groups ready. If one of those sizes is the bound
//! of a varying one, each run writes the few arguments that depend on it, and launches only the workgroups that it needs.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use lru::LruCache;
use tensorweft_compiler::{Counter, Data, StoredWeight};
use tensorweft_graph::{DType, Error, Result, Sizes};
use tensorweft_kernels::{GpuPlan, Place, Schedule, WgslTarget, byte_len};

use crate::buffer::Buffer;
use crate::data::GpuArray;
use crate::gpu::Gpu;
use crate::lock;
use crate::pipelines::Pipeline;
use crate::uniforms::{Blocks, Uniforms};

/// Roughly the instructions in one submit: a fraction of a second on a weak integrated GPU, where the operating
/// system's watchdog allows two. A larger kernel is launched in pieces.
pub const SUBMIT_BUDGET: u64 = 1 << 35;

/// A caller that never reads its results waits once it is this many runs ahead of the device.
pub(crate) const RUNS_IN_FLIGHT: usize = 4;

/// For each dispatch call. Runs that feed each other alternate between two or three sets of buffers.
const CACHED_BIND_GROUPS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// By their positions in the plan.
pub(crate) type Weights = Arc<[Arc<StoredWeight<Buffer>>]>;

pub(crate) struct Instance {
    gpu: Arc<Gpu>,
    weights: Weights,
    slots: Vec<Buffer>,
    fixed: Uniforms,
    fixed_grids: Vec<[u32; 2]>,
    varying: Uniforms,
    inputs: Vec<(usize, usize)>,
    outputs: Vec<(DType, Vec<usize>)>,
    pub(crate) calls: Vec<DispatchCall>,
    /// The ticks since its last run.
    pub(crate) age: AtomicUsize,
    /// Held while a run is submitted. The queue works in order, so the next run may then use the same temporaries.
    run_state: Mutex<RunState>,
}

#[derive(Default)]
pub(crate) struct RunState {
    /// Where inputs that come from the host go, by position.
    uploads: HashMap<usize, Buffer>,
    in_flight: VecDeque<wgpu::SubmissionIndex>,
    /// The device's count of them at the last run.
    bytes_read_back: u64,
}

pub(crate) struct DispatchCall {
    /// The position among the report's launches.
    pub(crate) launch: usize,
    pipeline: Pipeline,
    /// Each with the offset and size of its window.
    bindings: Vec<(Place, u64, u64)>,
    /// A position among the varying uniforms, or else the fixed ones.
    block: usize,
    varies: bool,
    instructions: u64,
    /// By the ids of the inputs and outputs that it binds, which may change from run to run.
    bind_groups: Mutex<LruCache<Vec<u64>, wgpu::BindGroup>>,
}

/// What belongs to one run.
#[derive(Clone)]
pub(crate) struct Ends {
    inputs: HashMap<usize, Buffer>,
    outputs: Vec<Buffer>,
    varying_grids: Vec<[u32; 2]>,
}

impl Instance {
    pub(crate) fn new(
        gpu: Arc<Gpu>,
        plan: &GpuPlan,
        sizes: &Sizes,
        target: WgslTarget,
        weights: Weights,
    ) -> Result<Self> {
        let Schedule { dispatches, slots, inputs, outputs } = plan.schedule(sizes)?;
        let slots = slots.iter().map(|&bytes| gpu.storage(bytes)).collect::<Result<_>>()?;
        #[cfg(not(target_family = "wasm"))]
        gpu.precompile(&dispatches);
        let mut calls = Vec::new();
        let mut fixed = Blocks::default();
        let mut varying = Blocks::default();
        for (launch, dispatch) in dispatches.iter().enumerate() {
            let locate = |error| plan.locate(dispatch, error);
            if dispatch.iterations > gpu.max_iterations {
                let (id, needed, limit) = (&gpu.id, dispatch.iterations, gpu.max_iterations);
                return Err(locate(Error::unsupported(format!(
                    "a thread may loop {needed} times, and {id} stops at {limit}"
                )))
                .with_help("this software adapter cannot run so long a kernel; use a GPU or the cpu device"));
            }
            let windows = gpu.windows(&dispatch.bytes).map_err(locate)?;
            let mut bindings = Vec::new();
            for ((&place, &bytes), &count) in dispatch.places.iter().zip(&dispatch.bytes).zip(&windows.counts) {
                let stride = if count == 1 { bytes } else { windows.bytes };
                bindings.extend(
                    (0..count as u64).map(|window| (place, window * stride, stride.min(bytes - window * stride))),
                );
            }
            let pipeline = gpu
                .pipeline(
                    &dispatch.shader_for(target, &windows),
                    bindings.len(),
                    windows.counts[..dispatch.shader.outputs].iter().sum(),
                )
                .map_err(locate)?;
            for piece in dispatch.pieces(SUBMIT_BUDGET) {
                let varies = dispatch.arguments.varies();
                calls.push(DispatchCall {
                    launch,
                    pipeline: pipeline.clone(),
                    bindings: bindings.clone(),
                    block: if varies { &mut varying } else { &mut fixed }.add(dispatch, piece.groups),
                    varies,
                    instructions: piece.instructions,
                    bind_groups: LruCache::sparse(CACHED_BIND_GROUPS).into(),
                });
            }
        }
        let fixed = Uniforms::new(&gpu, fixed)?;
        let fixed_grids = fixed.write(&gpu, sizes)?;
        let varying = Uniforms::new(&gpu, varying)?;
        Ok(Self {
            gpu,
            weights,
            slots,
            fixed,
            fixed_grids,
            varying,
            inputs,
            outputs,
            calls,
            age: AtomicUsize::new(0),
            run_state: Mutex::default(),
        })
    }

    /// The device memory that the instance may keep between runs.
    pub(crate) fn bytes(&self) -> u64 {
        self.slots.iter().map(|slot| slot.size()).chain(self.inputs.iter().map(|&(_, bytes)| bytes as u64)).sum()
    }

    pub(crate) fn run(self: &Arc<Self>, sizes: &Sizes, inputs: &[Data]) -> Result<Vec<Data>> {
        self.age.store(0, Ordering::Relaxed);
        let mut run_state = lock(&self.run_state);
        // A read waits for all that was submitted before it.
        let bytes_read_back = self.gpu.counters.read()[Counter::BytesReadBack];
        if std::mem::replace(&mut run_state.bytes_read_back, bytes_read_back) != bytes_read_back {
            run_state.in_flight.clear();
        }
        if run_state.in_flight.len() == RUNS_IN_FLIGHT {
            self.gpu.wait(run_state.in_flight.pop_front())?;
        }
        let ends = self.ends(sizes, inputs, &mut run_state)?;
        let mut left = &self.calls[..];
        let mut last = None;
        while !left.is_empty() {
            let mut total = 0u64;
            let over = left.iter().position(|call| {
                total = total.saturating_add(call.instructions);
                total > SUBMIT_BUDGET
            });
            let batch;
            (batch, left) = left.split_at(over.unwrap_or(left.len()).max(1));
            let instructions = batch.iter().map(|call| call.instructions).sum();
            let used = || Box::new((self.clone(), ends.clone())) as _;
            last = self.gpu.enqueue(instructions, used, |encoder| self.encode(encoder, batch, &ends, None))?;
        }
        run_state.in_flight.extend(last);
        let outputs = ends.outputs.into_iter().zip(&self.outputs);
        Ok(outputs.map(|(buffer, (dtype, shape))| GpuArray::data(&self.gpu, buffer, *dtype, shape)).collect())
    }

    /// Brings the inputs and the varying arguments to the device, and finds buffers for the outputs.
    pub(crate) fn ends(&self, sizes: &Sizes, inputs: &[Data], run_state: &mut RunState) -> Result<Ends> {
        let outputs = self.outputs.iter().map(|(dtype, shape)| self.gpu.storage(byte_len(*dtype, shape)));
        let mut ends = Ends {
            inputs: HashMap::new(),
            outputs: outputs.collect::<Result<_>>()?,
            varying_grids: self.varying.write(&self.gpu, sizes)?,
        };
        for &(position, bytes) in &self.inputs {
            let misfit = |why: &str| Error::invalid(format!("input {position} {why}"));
            let input = inputs.get(position).filter(|input| byte_len(input.dtype(), input.shape()) == bytes);
            let buffer = match input.ok_or_else(|| misfit("does not have the size that the plan was given"))? {
                Data::Device(data) => {
                    GpuArray::on(&self.gpu, &**data).ok_or_else(|| misfit("is on another device"))?.buffer.clone()
                }
                Data::Host(array) => {
                    let buffer =
                        run_state.uploads.get(&position).cloned().map_or_else(|| self.gpu.storage(bytes), Ok)?;
                    self.gpu.write(&buffer, array.bytes())?;
                    run_state.uploads.insert(position, buffer.clone());
                    buffer
                }
            };
            ends.inputs.insert(position, buffer);
        }
        Ok(ends)
    }

    /// Records `calls` as one pass.
    pub(crate) fn encode(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        calls: &[DispatchCall],
        ends: &Ends,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> Result<()> {
        let encoded = self.gpu.checked(|| {
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for call in calls {
                let [width, rows] = if call.varies { &ends.varying_grids } else { &self.fixed_grids }[call.block];
                if width > 0 {
                    pass.set_pipeline(&call.pipeline.compute);
                    self.bind(&mut pass, call, ends);
                    pass.dispatch_workgroups(width, rows, 1);
                }
            }
        });
        if encoded.is_err() {
            // It may be a new bind group that failed.
            calls.iter().for_each(|call| lock(&call.bind_groups).clear());
        }
        encoded
    }

    fn bind(&self, pass: &mut wgpu::ComputePass<'_>, call: &DispatchCall, ends: &Ends) {
        let per_run = call.bindings.iter().filter(|(place, ..)| matches!(place, Place::Input(_) | Place::Output(_)));
        let ids: Vec<u64> = per_run.map(|&(place, ..)| self.buffer(place, ends).id()).collect();
        let mut cache = lock(&call.bind_groups);
        if let Some(cached) = cache.get(&ids) {
            return pass.set_bind_group(0, cached, &[]);
        }
        let bind_group = self.bind_group(call, ends);
        pass.set_bind_group(0, &bind_group, &[]);
        cache.put(ids, bind_group);
    }

    fn buffer<'a>(&'a self, place: Place, ends: &'a Ends) -> &'a Buffer {
        match place {
            Place::Input(position) => &ends.inputs[&position],
            Place::Output(position) => &ends.outputs[position],
            Place::Weight(position) => &self.weights[position],
            Place::Slot(position) => &self.slots[position],
        }
    }

    fn bind_group(&self, call: &DispatchCall, ends: &Ends) -> wgpu::BindGroup {
        let arguments = if call.varies { &self.varying } else { &self.fixed }.binding(call.block);
        let bindings = [arguments].into_iter().chain(call.bindings.iter().map(|&(place, offset, size)| {
            wgpu::BufferBinding { buffer: self.buffer(place, ends), offset, size: wgpu::BufferSize::new(size) }
        }));
        let entry =
            |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) };
        let entries: Vec<_> = (0..).zip(bindings).map(entry).collect();
        let layout = &call.pipeline.layout;
        self.gpu.counters.add(Counter::BindGroups, 1);
        self.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }
}
