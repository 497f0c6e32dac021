//! From a plan and the sizes of one run to all that an executor needs: shaders, buffers, arguments and grids.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tensorweft_compiler::memory::Liveness;
use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{
    BufferId, ComputeUnit, Kernel, Launch, LaunchGrid, Plan, Report, Role, Term, Tuning, Work, lock, stable_hash,
};
use tensorweft_graph::{DType, Dim, Error, Result, Sizes};

use crate::generate::{self, Form, Generated, SCRATCH};
use crate::ir::{Argument, Program};
use crate::target::Abilities;
use crate::tensor_map::Mapped;
use crate::{Target, TensorMap, Weight, WgslTarget, Windows, weights, wgsl};

/// The most elements in a tensor or along a sum. Indices are 32-bit, with room to overhang a tile.
const MAX_ELEMENTS: i64 = i32::MAX as i64;

/// WebGPU's default limit on workgroups along one dimension of a grid.
const MAX_GRID: u32 = 65_535;

/// Saturates, so that a tensor too large to count is too large to allocate.
pub fn byte_len(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size))
}

/// The size of the buffer for `bytes` of data: kernels load whole vectors, and may load the first of an empty tensor.
pub fn buffer_bytes(bytes: usize) -> u64 {
    (bytes as u64).max(1).next_multiple_of(32)
}

/// A plan whose kernels are text for one target. Each is generated when a run first needs it.
pub struct GpuPlan {
    plan: Plan,
    target: Target,
    liveness: Liveness,
    weights: HashMap<BufferId, usize>,
    weight_bytes: u64,
    can: Abilities,
    tuning: Arc<Tuning>,
    /// By kernel.
    compiled: Vec<Mutex<Forms>>,
}

/// The launches of each form that a kernel has been needed in.
type Forms = Vec<(Form, Arc<[Compiled]>)>;

struct Compiled {
    shader: Shader,
    program: Arc<Program>,
    buffers: Vec<BufferId>,
    maps: Vec<Mapped>,
    groups: Dim,
    tile: Option<[u32; 2]>,
    unit: ComputeUnit,
}

/// The text of one kernel.
///
/// In WGSL the entry point is `main`; binding 0 is a uniform of arguments, 1 the output, and the rest are inputs. In PTX
/// and HIP it is `weft_main`, which takes a pointer for each of [`Dispatch::places`], then [`Dispatch::words`], and
/// then [`Dispatch::maps`].
#[derive(Clone)]
pub struct Shader {
    /// The kind of kernel and a hash of the source.
    pub name: String,
    pub source: Arc<str>,
    /// In a workgroup.
    pub threads: u32,
    /// Whether it holds matrix instructions.
    pub uses_matrix: bool,
    /// The workgroup memory that a launch must ask for, beyond what the source declares.
    pub shared_bytes: u32,
}

/// Which buffer a binding takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Input(usize),
    Output(usize),
    /// A position among the weights that [`GpuPlan::new`] returned.
    Weight(usize),
    /// A position in [`Schedule::slots`].
    Slot(usize),
}

/// One run.
pub struct Schedule {
    /// In order. Kernels that would store nothing at these sizes are left out.
    pub dispatches: Vec<Dispatch>,
    /// The bytes of each temporary allocation.
    pub slots: Vec<usize>,
    /// The position and the bytes of each input that is read.
    pub inputs: Vec<(usize, usize)>,
    pub outputs: Vec<(DType, Vec<usize>)>,
}

#[derive(Clone)]
pub struct Dispatch {
    pub shader: Shader,
    /// The output, then the inputs.
    pub places: Vec<Place>,
    /// By place: the size of its tensor, which may be less than that of its slot.
    pub bytes: Vec<u64>,
    pub maps: Vec<TensorMap>,
    program: Arc<Program>,
    pub launch: Launch,
    /// A bound on the loop iterations of one thread.
    pub iterations: u64,
    groups: u32,
    instructions_per_group: u64,
    arguments: Vec<(Argument, u32)>,
}

/// A dispatch of some of a kernel's workgroups.
pub struct Piece {
    /// The uniform's contents.
    pub arguments: Vec<u32>,
    pub grid: [u32; 2],
    /// A rough count over all threads.
    pub instructions: u64,
}

impl Dispatch {
    /// The WGSL shader for buffers that are bound as these windows.
    pub fn shader_for(&self, target: WgslTarget, windows: &Windows) -> Shader {
        match windows.counts.iter().all(|&count| count == 1) {
            true => self.shader.clone(),
            false => Shader { source: wgsl::print(&self.program, target, windows).into(), ..self.shader.clone() },
        }
    }

    /// The launch of a recurrent kernel that takes these of its `time` steps.
    fn for_steps(&self, steps: Range<u32>, time: u32) -> Self {
        let mut own = self.clone();
        for (argument, word) in &mut own.arguments {
            match argument {
                Argument::FirstStep => *word = steps.start,
                Argument::Steps => *word = steps.len() as u32,
                _ => {}
            }
        }
        let cost = own.program.cost(&own.words());
        own.iterations = cost.iterations;
        own.instructions_per_group = cost.instructions.saturating_mul(own.program.threads.into());
        own.launch.flops = self.launch.flops / u64::from(time.max(1)) * steps.len() as u64;
        // Each launch reads all the weights, and its share of the rest.
        let streamed = (self.launch.bytes - self.launch.weight_bytes) as f64;
        own.launch.bytes = self.launch.weight_bytes + (streamed * steps.len() as f64 / f64::from(time.max(1))) as u64;
        own
    }

    /// The workgroups of the whole dispatch.
    pub fn groups(&self) -> u32 {
        self.groups
    }

    /// The arguments of a PTX or HIP kernel, which is launched whole.
    pub fn words(&self) -> Vec<u32> {
        self.arguments.iter().map(|&(_, word)| word).collect()
    }

    /// The dispatch in pieces of at most `budget` instructions each, as far as whole workgroups allow.
    pub fn pieces(&self, budget: u64) -> impl Iterator<Item = Piece> {
        /// Fewer would leave a GPU idle, and so finish no sooner.
        const FEWEST_GROUPS: u64 = 64;
        let most = (budget / self.instructions_per_group.max(1)).clamp(FEWEST_GROUPS, u32::MAX.into()) as u32;
        (0..self.groups).step_by(most as usize).map(move |first| {
            let count = most.min(self.groups - first);
            let rows = count.div_ceil(MAX_GRID);
            let width = count.div_ceil(rows);
            let word = |(argument, value): &(Argument, u32)| match argument {
                Argument::FirstGroup => first,
                Argument::EndGroup => first + count,
                Argument::GridWidth => width,
                _ => *value,
            };
            let mut arguments: Vec<u32> = self.arguments.iter().map(word).collect();
            arguments.resize(arguments.len().next_multiple_of(4), 0);
            Piece {
                arguments,
                grid: [width, rows],
                instructions: self.instructions_per_group.saturating_mul(count.into()),
            }
        })
    }
}

impl GpuPlan {
    /// Also returns the weights, which the plan does not keep.
    pub fn new(mut plan: Plan, target: Target, tuning: Arc<Tuning>) -> (Self, Vec<Weight>) {
        let (ids, weights): (Vec<BufferId>, Vec<Weight>) = weights::extract(&mut plan).into_iter().unzip();
        let plan = Self {
            can: target.abilities(),
            target,
            tuning,
            liveness: Liveness::of(&plan),
            weights: ids.into_iter().zip(0..).collect(),
            weight_bytes: weights.iter().map(|weight| buffer_bytes(weight.byte_len())).sum(),
            compiled: plan.kernels.iter().map(|_| Default::default()).collect(),
            plan,
        };
        (plan, weights)
    }

    /// Marks the plan as a known-answer check's.
    pub(crate) fn put_on_trial(&mut self) {
        self.can.on_trial = true;
    }

    pub fn schedule(&self, sizes: &Sizes) -> Result<Schedule> {
        let outputs = self.plan.outputs.iter().map(|ty| Ok((ty.dtype, ty.shape_at(sizes)?))).collect::<Result<_>>()?;
        let mut inputs = Vec::new();
        for buffer in &self.plan.buffers {
            if let Role::Input(position) = buffer.role {
                inputs.push((position, (&buffer.len * buffer.dtype.size()).size_at(sizes)?));
            }
        }
        let mut slots = self.liveness.slots(sizes)?;
        let scratch = slots.bytes.len();
        let place = |id: &BufferId| match (*id != SCRATCH).then(|| &self.plan.buffer(*id).role) {
            None => Place::Slot(scratch),
            Some(Role::Input(position)) => Place::Input(*position),
            Some(Role::Output(position)) => Place::Output(*position),
            Some(_) => slots.slot_of[id.0].map_or_else(|| Place::Weight(self.weights[id]), Place::Slot),
        };
        let (mut dispatches, mut scratch_bytes) = (Vec::new(), None);
        for (kernel, compiled) in self.plan.kernels.iter().zip(&self.compiled) {
            let Some(form) = self.form(kernel, sizes)? else { continue };
            let own_scratch = form.scratch_bytes(kernel, sizes)?;
            scratch_bytes = scratch_bytes.max(own_scratch);
            let bytes = |&id: &BufferId| match (id != SCRATCH).then(|| self.plan.buffer(id)) {
                Some(buffer) => Ok(buffer_bytes(buffer.len.size_at(sizes)?.saturating_mul(buffer.dtype.size()))),
                None => Ok(buffer_bytes(own_scratch.unwrap_or(0))),
            };
            let first = dispatches.len();
            for (position, compiled) in self.launches(kernel, form, compiled).iter().enumerate() {
                let (places, bytes) = (compiled.buffers.iter().map(place), compiled.buffers.iter().map(bytes));
                let mut dispatch =
                    compiled.dispatch(&self.plan, kernel, places.collect(), bytes.collect::<Result<_>>()?, sizes)?;
                if position > 0 {
                    // The work has been counted with the first launch.
                    let bytes = dispatch.bytes.iter().sum();
                    dispatch.launch = Launch { flops: 0, weight_bytes: 0, bytes, ..dispatch.launch };
                }
                dispatches.push(dispatch);
            }
            if let Some(ranges) = generate::launch_steps(kernel, sizes)? {
                let each = dispatches.split_off(first);
                let time = ranges[ranges.len() - 1].end;
                for steps in ranges {
                    dispatches.extend(each.iter().map(|dispatch| dispatch.for_steps(steps.clone(), time)));
                }
            }
        }
        slots.bytes.extend(scratch_bytes);
        Ok(Schedule { dispatches, slots: slots.bytes, inputs, outputs })
    }

    /// Generates the kernels that [`GpuPlan::schedule`] will need, with a pause before each.
    pub async fn generate_in_steps(&self, sizes: &Sizes) -> Result<()> {
        for (kernel, compiled) in self.plan.kernels.iter().zip(&self.compiled) {
            if let Some(form) = self.form(kernel, sizes)? {
                pause().await;
                self.launches(kernel, form, compiled);
            }
        }
        Ok(())
    }

    /// `None` for a kernel that stores nothing at these sizes.
    fn form(&self, kernel: &Kernel, sizes: &Sizes) -> Result<Option<Form>> {
        if kernel.output.view.count().size_at(sizes)? == 0 {
            return Ok(None);
        }
        self.check_extents(kernel, sizes)?;
        Form::of(&self.plan, kernel, sizes, &self.can, &self.tuning).map(Some)
    }

    pub fn report(&self, sizes: &Sizes) -> Result<Report> {
        let Schedule { dispatches, slots, outputs, .. } = self.schedule(sizes)?;
        let outputs = outputs.iter().map(|(dtype, shape)| shape.iter().product::<usize>() * dtype.size());
        let temporaries: u64 = slots.into_iter().map(buffer_bytes).sum();
        let bytes = self.weight_bytes + temporaries + outputs.map(buffer_bytes).sum::<u64>();
        Ok(Report {
            launches: dispatches.into_iter().map(|dispatch| dispatch.launch).collect(),
            temporary_bytes: temporaries.try_into().unwrap_or(usize::MAX),
            peak_bytes: bytes.try_into().unwrap_or(usize::MAX),
        })
    }

    fn launches(&self, kernel: &Kernel, form: Form, forms: &Mutex<Forms>) -> Arc<[Compiled]> {
        let mut forms = lock(forms);
        let known = forms.iter().find(|(own, _)| *own == form).map(|(_, launches)| launches.clone());
        known.unwrap_or_else(|| {
            let launches = self.compile(kernel, form);
            forms.push((form, launches.clone()));
            launches
        })
    }

    fn compile(&self, kernel: &Kernel, form: Form) -> Arc<[Compiled]> {
        let generated = generate::generate(kernel, form, &self.plan.buffers, &self.can);
        let compile = |Generated { name, program, buffers, maps, groups, tile }| {
            let program = self.target.legalise(&program);
            let source = self.target.print(&program);
            // A kernel keeps its name from one build to the next.
            let hash = stable_hash(source.bytes());
            let (uses_matrix, shared_bytes) = (program.uses_matrix(), program.hopper_bytes().unwrap_or(0));
            let unit = program.compute_unit();
            let suffix = match uses_matrix {
                true if unit == ComputeUnit::Wgmma => "_wgmma",
                true => "_mma",
                false => "",
            };
            let name = format!("{name}{suffix}_{:012x}", hash >> 16);
            let shader = Shader { name, source: source.into(), threads: program.threads, uses_matrix, shared_bytes };
            Compiled { shader, program: Arc::new(program), buffers, maps, groups, tile, unit }
        };
        generated.into_iter().map(compile).collect()
    }

    fn check_extents(&self, kernel: &Kernel, sizes: &Sizes) -> Result<()> {
        let buffers = kernel.reads().into_iter().chain([kernel.output.buffer]);
        let mut extents: Vec<Dim> = buffers.map(|id| self.plan.buffer(id).len.clone()).collect();
        extents.extend(kernel.work.operands().into_iter().flat_map(|access| access.view.shape.clone()));
        for step in kernel.exprs().flat_map(|expr| &expr.steps) {
            if let Term::Gather { len, .. } = &step.term {
                extents.push(len.clone());
            }
        }
        match kernel.work.product() {
            Work::Reduce { shape, kept, .. } => extents.push(shape[*kept..].iter().product()),
            Work::Conv { w, .. } => extents.push(w.view.count()),
            _ => {}
        }
        for extent in extents {
            let count = extent.value_at(sizes)?;
            if count > MAX_ELEMENTS {
                let message = format!("it spans {count} elements, and GPU kernels index at most {MAX_ELEMENTS}");
                return Err(Error::unsupported(message)
                    .at(format_args!("node {:?} ({})", kernel.label, kernel.summary()))
                    .with_help("use a smaller batch or input, or run on the cpu device"));
            }
        }
        Ok(())
    }
}

impl Compiled {
    fn dispatch(
        &self,
        plan: &Plan,
        kernel: &Kernel,
        places: Vec<Place>,
        bytes: Vec<u64>,
        sizes: &Sizes,
    ) -> Result<Dispatch> {
        let word = |argument: &Argument| match argument {
            Argument::Low(dim) => Ok(dim.value_at(sizes)? as u32),
            Argument::High(dim) => Ok((dim.value_at(sizes)? >> 32) as u32),
            _ => Ok(0),
        };
        let words = self.program.arguments.iter().map(word).collect::<Result<Vec<u32>>>()?;
        let cost = self.program.cost(&words);
        let groups = self.groups.size_at(sizes)? as u32;
        let mut launch = Launch::of(plan, kernel, self.shader.name.clone(), Some(self.shader.source.clone()), sizes)?;
        launch.grid = Some(LaunchGrid { workgroups: groups, tile: self.tile, unit: self.unit });
        Ok(Dispatch {
            shader: self.shader.clone(),
            places,
            bytes,
            maps: self.maps.iter().map(|map| map.at(&self.buffers, sizes)).collect::<Result<_>>()?,
            program: self.program.clone(),
            launch,
            iterations: cost.iterations,
            groups,
            instructions_per_group: cost.instructions.saturating_mul(self.program.threads.into()),
            arguments: self.program.arguments.iter().cloned().zip(words).collect(),
        })
    }
}
