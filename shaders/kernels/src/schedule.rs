//! From a plan and the sizes of one run to all that an executor needs: shaders, buffers, arguments and grids.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tensorweft_compiler::memory::Liveness;
use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{
    BufferId, ComputeUnit, Kernel, Launch, LaunchGrid, Plan, Report, Role, Term, Tuning, UpperBounds, Work, lock,
    stable_hash,
};
use tensorweft_graph::{DType, Dim, Error, Result, Sizes};

use crate::generate::{self, Form, Generated, SCRATCH_BUFFERS};
use crate::ir::{Argument, Program, Space};
use crate::launch_fusion::LaunchFusion;
use crate::target::Abilities;
use crate::tensor_map::Mapped;
use crate::{Arguments, Target, TensorMap, Weight, WgslTarget, Windows, weights, wgsl};

/// The most elements in a tensor or along a sum. Indices are 32-bit, with room to overhang a tile.
const MAX_ELEMENTS: i64 = i32::MAX as i64;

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
    fusion: LaunchFusion,
    bounds: Option<UpperBounds>,
    weights: HashMap<BufferId, usize>,
    weight_bytes: u64,
    can: Abilities,
    tuning: Arc<Tuning>,
    /// By kernel.
    compiled: Vec<Mutex<Forms>>,
}

/// The launches of a kernel and of those that are fused with it, by their number and the form of the last. There are
/// none if they did not fit in one.
type Forms = Vec<((usize, Form), Arc<[Compiled]>)>;

/// One kernel, or several that share a launch.
struct Group {
    kernels: Range<usize>,
    /// Of the last. `None` for a kernel that stores nothing.
    form: Option<Form>,
    launches: Arc<[Compiled]>,
}

struct Compiled {
    shader: Shader,
    program: Arc<Program>,
    buffers: Vec<BufferId>,
    maps: Vec<Mapped>,
    arguments: Arc<Arguments>,
    tile: Option<[u32; 2]>,
    unit: ComputeUnit,
    is_main: bool,
}

/// The text of one kernel.
///
/// In WGSL the entry point is `main`; binding 0 is a uniform of arguments, then come the outputs, and then the inputs. In PTX
/// and HIP it is `weft_main`, which takes a pointer for each of [`Dispatch::places`], one to [`Arguments::table`] if
/// the arguments vary, then [`Arguments::words`], and then [`Dispatch::maps`].
#[derive(Clone)]
pub struct Shader {
    /// The kind of kernel and a hash of the source.
    pub name: String,
    pub source: Arc<str>,
    /// How many buffers it writes.
    pub outputs: usize,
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

/// One run, or all that differ from it only by a smaller [varying](tensorweft_compiler::Varying) size.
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
    /// The outputs, then the inputs.
    pub places: Vec<Place>,
    /// By place: the size of its tensor, which may be less than that of its slot.
    pub bytes: Vec<u64>,
    pub maps: Vec<TensorMap>,
    pub arguments: Arc<Arguments>,
    program: Arc<Program>,
    /// Positions in the plan, and whether this launch does their work, rather than prepare or finish it.
    kernels: Range<usize>,
    is_main: bool,
    /// The part of that kernel's time steps that it takes, as a fraction.
    share: [u64; 2],
    tile: Option<[u32; 2]>,
    unit: ComputeUnit,
    /// A bound on the loop iterations of one thread.
    pub iterations: u64,
    groups: u32,
    instructions_per_group: u64,
}

/// A dispatch of some of a kernel's workgroups.
pub struct Piece {
    pub groups: Range<u32>,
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
    fn for_steps(&self, steps: Range<u32>, time: u32, sizes: &Sizes) -> Result<Self> {
        let arguments = self.arguments.for_steps(&steps);
        let cost = self.program.cost(&arguments.words(sizes)?);
        Ok(Self {
            arguments: Arc::new(arguments),
            share: [steps.len() as u64, time.max(1).into()],
            iterations: cost.iterations,
            instructions_per_group: cost.instructions.saturating_mul(self.program.threads.into()),
            ..self.clone()
        })
    }

    /// The workgroups of the whole dispatch.
    pub fn groups(&self) -> u32 {
        self.groups
    }

    /// The dispatch in pieces of at most `budget` instructions each, as far as whole workgroups allow.
    pub fn pieces(&self, budget: u64) -> impl Iterator<Item = Piece> {
        /// Fewer would leave a GPU idle, and so finish no sooner.
        const FEWEST_GROUPS: u64 = 64;
        let most = (budget / self.instructions_per_group.max(1)).clamp(FEWEST_GROUPS, u32::MAX.into()) as u32;
        (0..self.groups).step_by(most as usize).map(move |first| {
            let count = most.min(self.groups - first);
            Piece {
                groups: first..first + count,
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
            fusion: LaunchFusion::of(&plan),
            bounds: UpperBounds::of(&plan),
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

    /// The sizes whose schedule serves a run at `sizes`.
    pub fn schedule_sizes<'a>(&self, sizes: &'a Sizes) -> Cow<'a, Sizes> {
        self.bounds.as_ref().and_then(|bounds| bounds.at(sizes)).map_or(Cow::Borrowed(sizes), Cow::Owned)
    }

    /// Says in an error which node of the model a dispatch belongs to.
    pub fn locate(&self, dispatch: &Dispatch, error: Error) -> Error {
        locate(&self.plan.kernels[dispatch.kernels.end - 1], error)
    }

    pub fn schedule(&self, sizes: &Sizes) -> Result<Schedule> {
        let outputs = self.plan.outputs.iter().map(|ty| Ok((ty.dtype, ty.shape_at(sizes)?))).collect::<Result<_>>()?;
        let mut inputs = Vec::new();
        for buffer in &self.plan.buffers {
            if let Role::Input(position) = buffer.role {
                inputs.push((position, (&buffer.len * buffer.dtype.size()).size_at(sizes)?));
            }
        }
        let groups: Vec<Group> = self.groups(sizes).collect::<Result<_>>()?;
        let steps = groups.iter().map(|group| group.kernels.clone());
        let mut slots = Liveness::in_steps(&self.plan, steps, |_| true).slots(sizes)?;
        let scratch = slots.bytes.len();
        let as_scratch = |id: &BufferId| SCRATCH_BUFFERS.iter().position(|own| own == id);
        let place = |id: &BufferId| match as_scratch(id).ok_or_else(|| &self.plan.buffer(*id).role) {
            Ok(number) => Place::Slot(scratch + number),
            Err(Role::Input(position)) => Place::Input(*position),
            Err(Role::Output(position)) => Place::Output(*position),
            Err(_) => slots.slot_of[id.0].map_or_else(|| Place::Weight(self.weights[id]), Place::Slot),
        };
        let (mut dispatches, mut scratch_bytes) = (Vec::new(), [None; 2]);
        for Group { kernels, form, launches } in groups {
            let Some(form) = form else { continue };
            let kernel = &self.plan.kernels[kernels.end - 1];
            let own_scratch = form.scratch_bytes(kernel, sizes)?;
            scratch_bytes = [0, 1].map(|number| scratch_bytes[number].max(own_scratch[number]));
            let bytes = |id: &BufferId| match as_scratch(id).ok_or_else(|| self.plan.buffer(*id)) {
                Ok(number) => Ok(buffer_bytes(own_scratch[number].unwrap_or(0))),
                Err(buffer) => Ok(buffer_bytes(buffer.len.size_at(sizes)?.saturating_mul(buffer.dtype.size()))),
            };
            let first = dispatches.len();
            for compiled in launches.iter() {
                let cost = compiled.program.cost(&compiled.arguments.words(sizes)?);
                dispatches.push(Dispatch {
                    shader: compiled.shader.clone(),
                    places: compiled.buffers.iter().map(place).collect(),
                    bytes: compiled.buffers.iter().map(bytes).collect::<Result<_>>()?,
                    maps: compiled.maps.iter().map(|map| map.at(&compiled.buffers, sizes)).collect::<Result<_>>()?,
                    arguments: compiled.arguments.clone(),
                    program: compiled.program.clone(),
                    kernels: kernels.clone(),
                    is_main: compiled.is_main,
                    share: [1, 1],
                    tile: compiled.tile,
                    unit: compiled.unit,
                    iterations: cost.iterations,
                    groups: compiled.arguments.groups(sizes)?,
                    instructions_per_group: cost.instructions.saturating_mul(compiled.program.threads.into()),
                });
            }
            if let Some(ranges) = generate::launch_steps(kernel, sizes)? {
                let each = dispatches.split_off(first);
                let time = ranges[ranges.len() - 1].end;
                for steps in ranges {
                    for dispatch in &each {
                        dispatches.push(dispatch.for_steps(steps.clone(), time, sizes)?);
                    }
                }
            }
        }
        let used = scratch_bytes.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        slots.bytes.extend(scratch_bytes[..used].iter().map(|bytes| bytes.unwrap_or(0)));
        Ok(Schedule { dispatches, slots: slots.bytes, inputs, outputs })
    }

    /// Generates the kernels that [`GpuPlan::schedule`] will need, with a pause after each.
    pub async fn generate_in_steps(&self, sizes: &Sizes) -> Result<()> {
        for group in self.groups(sizes) {
            group?;
            pause().await;
        }
        Ok(())
    }

    /// All the plan's kernels in order. Each group is generated as the iterator reaches it.
    fn groups(&self, sizes: &Sizes) -> impl Iterator<Item = Result<Group>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let group = (next < self.plan.kernels.len()).then(|| self.group_from(next, sizes))?;
            next = group.as_ref().map_or(usize::MAX, |group| group.kernels.end);
            Some(group)
        })
    }

    fn group_from(&self, first: usize, sizes: &Sizes) -> Result<Group> {
        let group = |kernels: Range<usize>| -> Result<Group> {
            let mut form = None;
            for kernel in &self.plan.kernels[kernels.clone()] {
                form = self.form(kernel, sizes)?;
            }
            let launches = form.map(|form| self.launches(kernels.clone(), form)).unwrap_or_default();
            Ok(Group { kernels, form, launches })
        };
        match group(self.fusion.group(&self.plan, first, sizes)?)? {
            fused if fused.kernels.len() > 1 && fused.launches.is_empty() => group(first..first + 1),
            found => Ok(found),
        }
    }

    /// `None` for a kernel that stores nothing at these sizes.
    fn form(&self, kernel: &Kernel, sizes: &Sizes) -> Result<Option<Form>> {
        if kernel.output.view.count().size_at(sizes)? == 0 {
            return Ok(None);
        }
        self.check_extents(kernel, sizes)?;
        // A tensor map has its sizes baked in.
        let varies = self.plan.varying.as_ref().is_some_and(|varying| varying.affects_operands(kernel));
        let can = if varies { &self.can.without_wgmma() } else { &self.can };
        Form::of(&self.plan, kernel, sizes, can, &self.tuning).map(Some)
    }

    pub fn report(&self, sizes: &Sizes) -> Result<Report> {
        let Schedule { dispatches, slots, outputs, .. } = self.schedule(&self.schedule_sizes(sizes))?;
        let outputs = outputs.iter().map(|(dtype, shape)| shape.iter().product::<usize>() * dtype.size());
        let temporaries: u64 = slots.into_iter().map(buffer_bytes).sum();
        let bytes = self.weight_bytes + temporaries + outputs.map(buffer_bytes).sum::<u64>();
        Ok(Report {
            launches: dispatches.iter().map(|dispatch| self.describe(dispatch, sizes)).collect::<Result<_>>()?,
            temporary_bytes: temporaries.try_into().unwrap_or(usize::MAX),
            peak_bytes: bytes.try_into().unwrap_or(usize::MAX),
        })
    }

    fn describe(&self, dispatch: &Dispatch, sizes: &Sizes) -> Result<Launch> {
        let Shader { name, source, .. } = dispatch.shader.clone();
        let (last, fused) = self.plan.kernels[dispatch.kernels.clone()].split_last().expect("a launch has a kernel");
        let mut launch = Launch::of(&self.plan, last, name, Some(source), sizes)?;
        for kernel in fused.iter().rev() {
            let own = Launch::of(&self.plan, kernel, String::new(), None, sizes)?;
            launch.summary = format!("{}; {}", own.summary, launch.summary);
            launch.bytes += own.bytes;
            launch.weight_bytes += own.weight_bytes;
        }
        let workgroups = dispatch.arguments.groups(sizes)?;
        launch.grid = Some(LaunchGrid { workgroups, tile: dispatch.tile, unit: dispatch.unit });
        if !dispatch.is_main {
            launch = Launch { flops: 0, weight_bytes: 0, bytes: dispatch.bytes.iter().sum(), ..launch };
        }
        if let [steps, time @ (2..)] = dispatch.share {
            launch.flops = launch.flops / time * steps;
            // Each launch reads all the weights, and its share of the rest.
            let streamed = (launch.bytes - launch.weight_bytes) as f64;
            launch.bytes = launch.weight_bytes + (streamed * steps as f64 / time as f64) as u64;
        }
        Ok(launch)
    }

    fn launches(&self, kernels: Range<usize>, form: Form) -> Arc<[Compiled]> {
        let mut forms = lock(&self.compiled[kernels.start]);
        let key = (kernels.len(), form);
        let known = forms.iter().find(|(own, _)| *own == key).map(|(_, launches)| launches.clone());
        known.unwrap_or_else(|| {
            let launches = self.compile(&self.plan.kernels[kernels], form);
            forms.push((key, launches.clone()));
            launches
        })
    }

    fn compile(&self, kernels: &[Kernel], form: Form) -> Arc<[Compiled]> {
        let generated = match kernels {
            [kernel] => generate::generate(kernel, form, &self.plan.buffers, &self.can),
            _ => generate::generate_fused(kernels, form, &self.plan.buffers, &self.can).into_iter().collect(),
        };
        let compile = |Generated { name, program, buffers, maps, groups, tile, is_main }| {
            let results = kernels.iter().map(|kernel| kernel.output.view.count()).sum();
            let (program, arguments) = self.legalise(&program, groups, results);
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
            let outputs = program.memories.iter().filter(|memory| memory.space == Space::Output).count();
            let shader =
                Shader { name, source: source.into(), outputs, threads: program.threads, uses_matrix, shared_bytes };
            Compiled {
                shader,
                program: Arc::new(program),
                buffers,
                maps,
                arguments: Arc::new(arguments),
                tile,
                unit,
                is_main,
            }
        };
        generated.into_iter().map(compile).collect()
    }

    fn legalise(&self, program: &Program, groups: Dim, results: Dim) -> (Program, Arguments) {
        let varying = self.plan.varying.as_ref().filter(|_| self.bounds.is_some());
        let is_varying = |argument: &&Argument| varying.is_some_and(|varying| argument.varies_with(varying));
        let mut loaded: Vec<Argument> = program.arguments.iter().filter(is_varying).cloned().collect();
        let varies =
            !loaded.is_empty() || varying.is_some_and(|varying| varying.affects(&groups) || varying.affects(&results));
        let loads = varies && self.target.bakes_arguments();
        loaded.retain(|_| loads);
        let program = self.target.legalise(program, loads.then_some(&loaded));
        let arguments = Arguments { passed: program.arguments.clone(), loaded, groups, results, varies };
        (program, arguments)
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
                return Err(locate(kernel, Error::unsupported(message))
                    .with_help("use a smaller batch or input, or run on the cpu device"));
            }
        }
        Ok(())
    }
}

fn locate(kernel: &Kernel, error: Error) -> Error {
    error.at(format_args!("node {:?} ({})", kernel.label, kernel.summary()))
}
