//! A plan at one set of sizes, with its temporaries, arguments and bind groups ready.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use tensorweft_compiler::{Counter, Data};
use tensorweft_graph::{DType, Error, Result};
use tensorweft_kernels::{Place, Schedule, WgslTarget, byte_len};
use wgpu::BufferUsages;

use crate::buffer::Buffer;
use crate::data::GpuArray;
use crate::gpu::Gpu;
use crate::lock;
use crate::pipelines::Pipeline;

/// Roughly the instructions in one submit: a fraction of a second on a weak integrated GPU, where the operating
/// system's watchdog allows two. A larger kernel is launched in pieces.
pub const SUBMIT_BUDGET: u64 = 1 << 35;

/// A caller that never reads its results waits once it is this many runs ahead of the device.
const RUNS_IN_FLIGHT: usize = 4;

pub(crate) struct Instance {
    gpu: Arc<Gpu>,
    weights: Arc<[Buffer]>,
    slots: Vec<Buffer>,
    arguments: Buffer,
    inputs: Vec<(usize, usize)>,
    outputs: Vec<(DType, Vec<usize>)>,
    pub(crate) steps: Vec<Step>,
    /// Held while a run is submitted. The queue works in order, so the next run may then use the same temporaries.
    turn: Mutex<Turn>,
}

#[derive(Default)]
pub(crate) struct Turn {
    /// Where inputs that come from the host go, by position.
    uploads: HashMap<usize, Buffer>,
    in_flight: VecDeque<Option<wgpu::SubmissionIndex>>,
}

/// One dispatch call.
pub(crate) struct Step {
    /// The position among the report's launches.
    pub(crate) launch: usize,
    pipeline: Pipeline,
    /// Each with the offset and size of its window.
    bindings: Vec<(Place, u64, u64)>,
    /// Offset and size in the buffer of arguments.
    arguments: (u64, u64),
    grid: [u32; 2],
    instructions: u64,
    /// `None` for a step that binds an input or an output, whose buffers change from run to run.
    bind_group: Option<wgpu::BindGroup>,
}

/// The buffers that belong to one run.
#[derive(Default)]
pub(crate) struct Ends {
    inputs: HashMap<usize, Buffer>,
    outputs: Vec<Buffer>,
}

impl Instance {
    pub(crate) fn new(gpu: Arc<Gpu>, schedule: Schedule, target: WgslTarget, weights: Arc<[Buffer]>) -> Result<Self> {
        let slots = schedule.slots.iter().map(|&bytes| gpu.storage(bytes)).collect::<Result<_>>()?;
        let alignment = gpu.device.limits().min_uniform_buffer_offset_alignment as usize;
        #[cfg(not(target_family = "wasm"))]
        gpu.compile_ahead(&schedule.dispatches);
        let (mut steps, mut words) = (Vec::new(), Vec::<u8>::new());
        for (launch, dispatch) in schedule.dispatches.iter().enumerate() {
            let place = || format!("node {:?} ({})", dispatch.launch.node, dispatch.launch.summary);
            if dispatch.iterations > gpu.max_iterations {
                let (id, needed, limit) = (&gpu.id, dispatch.iterations, gpu.max_iterations);
                return Err(Error::unsupported(format!("a thread may loop {needed} times, and {id} stops at {limit}"))
                    .at(place())
                    .with_help("this software adapter cannot run so long a kernel; use a GPU or the cpu device"));
            }
            let (windows, mut bindings) =
                (gpu.windows(&dispatch.bytes).map_err(|error| error.at(place()))?, Vec::new());
            for ((&place, &bytes), &count) in dispatch.places.iter().zip(&dispatch.bytes).zip(&windows.counts) {
                let step = if count == 1 { bytes } else { windows.bytes };
                bindings
                    .extend((0..count as u64).map(|window| (place, window * step, step.min(bytes - window * step))));
            }
            let pipeline = gpu
                .pipeline(&dispatch.shader_for(target, &windows), bindings.len(), windows.counts[0])
                .map_err(|error| error.at(place()))?;
            for piece in dispatch.pieces(SUBMIT_BUDGET) {
                let bytes: &[u8] = bytemuck::cast_slice(&piece.arguments);
                steps.push(Step {
                    launch,
                    pipeline: pipeline.clone(),
                    bindings: bindings.clone(),
                    arguments: (words.len() as u64, bytes.len() as u64),
                    grid: piece.grid,
                    instructions: piece.instructions,
                    bind_group: None,
                });
                words.extend(bytes);
                words.resize(words.len().next_multiple_of(alignment), 0);
            }
        }
        let arguments = gpu.buffer(words.len() as u64, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        gpu.write(&arguments, &words)?;

        let Schedule { inputs, outputs, .. } = schedule;
        let mut instance =
            Self { gpu, weights, slots, arguments, inputs, outputs, steps: Vec::new(), turn: Mutex::default() };
        let is_fixed = |(place, ..): &(Place, u64, u64)| matches!(place, Place::Weight(_) | Place::Slot(_));
        instance.gpu.checked(|| {
            for step in steps.iter_mut().filter(|step| step.bindings.iter().all(is_fixed)) {
                step.bind_group = Some(instance.bind_group(step, &Ends::default()));
            }
        })?;
        instance.steps = steps;
        Ok(instance)
    }

    /// The device memory that the instance may keep between runs.
    pub(crate) fn bytes(&self) -> u64 {
        self.slots.iter().map(|slot| slot.size()).chain(self.inputs.iter().map(|&(_, bytes)| bytes as u64)).sum()
    }

    pub(crate) fn run(&self, inputs: &[Data]) -> Result<Vec<Data>> {
        let mut turn = lock(&self.turn);
        if turn.in_flight.len() == RUNS_IN_FLIGHT {
            self.gpu.wait(turn.in_flight.pop_front().flatten())?;
        }
        let ends = self.ends(inputs, &mut turn)?;
        let (mut left, mut last) = (&self.steps[..], None);
        while !left.is_empty() {
            let mut total = 0u64;
            let over = left.iter().position(|step| {
                total = total.saturating_add(step.instructions);
                total > SUBMIT_BUDGET
            });
            let batch;
            (batch, left) = left.split_at(over.unwrap_or(left.len()).max(1));
            last = self.gpu.submit(Some(self.encode(batch, &ends, None)?))?;
        }
        turn.in_flight.push_back(last);
        let outputs = ends.outputs.into_iter().zip(&self.outputs);
        Ok(outputs.map(|(buffer, (dtype, shape))| GpuArray::data(&self.gpu, buffer, *dtype, shape)).collect())
    }

    /// Brings the inputs to the device, and makes new buffers for the outputs.
    pub(crate) fn ends(&self, inputs: &[Data], turn: &mut Turn) -> Result<Ends> {
        let outputs = self.outputs.iter().map(|(dtype, shape)| self.gpu.storage(byte_len(*dtype, shape)));
        let mut ends = Ends { inputs: HashMap::new(), outputs: outputs.collect::<Result<_>>()? };
        for &(position, bytes) in &self.inputs {
            let misfit = |why: &str| Error::invalid(format!("input {position} {why}"));
            let input = inputs.get(position).filter(|input| byte_len(input.dtype(), input.shape()) == bytes);
            let buffer = match input.ok_or_else(|| misfit("does not have the size that the plan was given"))? {
                Data::Device(data) => {
                    GpuArray::on(&self.gpu, &**data).ok_or_else(|| misfit("is on another device"))?.buffer.clone()
                }
                Data::Host(array) => {
                    let buffer = turn.uploads.get(&position).cloned().map_or_else(|| self.gpu.storage(bytes), Ok)?;
                    self.gpu.write(&buffer, array.bytes())?;
                    turn.uploads.insert(position, buffer.clone());
                    buffer
                }
            };
            ends.inputs.insert(position, buffer);
        }
        Ok(ends)
    }

    /// Records `steps` as one pass.
    pub(crate) fn encode(
        &self,
        steps: &[Step],
        ends: &Ends,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) -> Result<wgpu::CommandEncoder> {
        self.gpu.checked(|| {
            let mut encoder = self.gpu.encoder();
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
            for step in steps {
                pass.set_pipeline(&step.pipeline.compute);
                pass.set_bind_group(0, &step.bind_group.clone().unwrap_or_else(|| self.bind_group(step, ends)), &[]);
                pass.dispatch_workgroups(step.grid[0], step.grid[1], 1);
            }
            drop(pass);
            encoder
        })
    }

    fn bind_group(&self, step: &Step, ends: &Ends) -> wgpu::BindGroup {
        let (offset, size) = step.arguments;
        let arguments = wgpu::BufferBinding { buffer: &self.arguments, offset, size: wgpu::BufferSize::new(size) };
        let bindings = [arguments].into_iter().chain(step.bindings.iter().map(|&(place, offset, size)| {
            let buffer = match place {
                Place::Input(position) => &ends.inputs[&position],
                Place::Output(position) => &ends.outputs[position],
                Place::Weight(position) => &self.weights[position],
                Place::Slot(position) => &self.slots[position],
            };
            wgpu::BufferBinding { buffer, offset, size: wgpu::BufferSize::new(size) }
        }));
        let entry =
            |(binding, buffer)| wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(buffer) };
        let entries: Vec<_> = (0..).zip(bindings).map(entry).collect();
        let layout = &step.pipeline.layout;
        self.gpu.counters.add(Counter::BindGroups, 1);
        self.gpu.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
    }
}
