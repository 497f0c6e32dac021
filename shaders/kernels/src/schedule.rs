//! From a plan and the sizes of one run to all that an executor needs: shaders, buffers, arguments and grids.

mod compile;
mod dispatch;
mod report;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use tensorweft_compiler::memory::Liveness;
use tensorweft_compiler::steps::pause;
use tensorweft_compiler::{BufferId, Kernel, Plan, Role, Term, Tuning, UpperBounds, Work};
use tensorweft_graph::{DType, Dim, Error, Result, Sizes};

use self::compile::{Compiled, Forms};
pub use self::dispatch::{Dispatch, Piece, Place, Schedule, Shader};
use crate::generate::{self, Cluster, Form, SCRATCH_BUFFERS};
use crate::launch_fusion::{Batch, LaunchFusion};
use crate::target::Abilities;
use crate::{Target, Weight, weights};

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

/// One kernel, or several that share a launch.
struct Group {
    kernels: Range<usize>,
    /// The size of each of the scratch buffers that it uses.
    scratch: [Option<usize>; 2],
    /// There are none for a kernel that stores nothing.
    launches: Arc<[Compiled]>,
}

impl GpuPlan {
    /// Also returns the weights, which the plan does not keep.
    pub fn new(mut plan: Plan, target: Target, tuning: Arc<Tuning>) -> (Self, Vec<Weight>) {
        let (ids, weights): (Vec<BufferId>, Vec<Weight>) = weights::extract(&mut plan).into_iter().unzip();
        let can = target.abilities();
        let fusion = LaunchFusion::of(&mut plan, &can);
        let plan = Self {
            can,
            target,
            tuning,
            fusion,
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
        let as_scratch = |id: &BufferId| SCRATCH_BUFFERS.iter().position(|buffer| buffer == id);
        let place = |id: &BufferId| match as_scratch(id).ok_or_else(|| &self.plan.buffer(*id).role) {
            Ok(number) => Place::Slot(scratch + number),
            Err(Role::Input(position)) => Place::Input(*position),
            Err(Role::Output(position)) => Place::Output(*position),
            Err(_) => slots.slot_of[id.0].map_or_else(|| Place::Weight(self.weights[id]), Place::Slot),
        };
        let (mut dispatches, mut scratch_bytes) = (Vec::new(), [None; 2]);
        for Group { kernels, scratch: kernel_scratch, launches } in groups {
            let kernel = &self.plan.kernels[kernels.end - 1];
            scratch_bytes = [0, 1].map(|number| scratch_bytes[number].max(kernel_scratch[number]));
            let bytes = |id: &BufferId| match as_scratch(id).ok_or_else(|| self.plan.buffer(*id)) {
                Ok(number) => Ok(buffer_bytes(kernel_scratch[number].unwrap_or(0))),
                Err(buffer) => Ok(buffer_bytes(buffer.len.size_at(sizes)?.saturating_mul(buffer.dtype.size()))),
            };
            let first = dispatches.len();
            for compiled in launches.iter() {
                // Of a kernel with several results, one launch may have none.
                if compiled.arguments.groups(sizes)? == 0 {
                    continue;
                }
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
            let Some(form) = form else { return Ok(Group { kernels, scratch: [None; 2], launches: Arc::default() }) };
            if let Some(batch) = self.fusion.batch(&self.plan, &kernels) {
                return self.batch_group(kernels, &batch, sizes);
            }
            let (buffers, all) = (&self.plan.buffers, &self.plan.kernels[kernels.clone()]);
            let launches = self.launches(&kernels, form, &|| match all {
                [producer, gemv] => {
                    Vec::from_iter(generate::generate_with_prologue([producer, gemv], form, buffers, &self.can))
                }
                _ => generate::generate(&all[0], form, buffers, &self.can),
            });
            Ok(Group { scratch: form.scratch_bytes(&all[all.len() - 1], sizes)?, kernels, launches })
        };
        match group(self.fusion.group(&self.plan, first, sizes)?)? {
            fused if fused.kernels.len() > 1 && fused.launches.is_empty() => group(first..first + 1),
            found => Ok(found),
        }
    }

    fn batch_group(&self, kernels: Range<usize>, batch: &Batch, sizes: &Sizes) -> Result<Group> {
        let mut rest = &self.plan.kernels[kernels.clone()];
        let mut clusters = Vec::new();
        for &len in &batch.clusters {
            let mut cluster =
                Cluster { kernels: rest.split_off(..len).expect("they are the batch's"), is_split: false };
            for kernel in cluster.kernels {
                cluster.is_split |= generate::splits_cluster(kernel, sizes)?;
            }
            clusters.push(cluster);
        }
        let scratch_bytes = (clusters.iter().map(Cluster::scratch_words).sum::<Dim>() * 4).size_at(sizes)?;
        let generate = || generate::generate_batch(&clusters, &batch.internal, &self.plan.buffers, &self.can);
        let launches = self.launches(&kernels, Form::of_batch(scratch_bytes > 0), &generate);
        Ok(Group { kernels, scratch: [Some(scratch_bytes).filter(|&bytes| bytes > 0), None], launches })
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

    fn check_extents(&self, kernel: &Kernel, sizes: &Sizes) -> Result<()> {
        let buffers = kernel.reads().into_iter().chain([kernel.output.buffer]);
        let mut extents: Vec<Dim> = buffers.map(|id| self.plan.buffer(id).len.clone()).collect();
        extents.extend(kernel.work.operands().into_iter().flat_map(|access| access.view.shape.clone()));
        for step in kernel.exprs().flat_map(|expr| &expr.nodes) {
            if let Term::Gather { len, .. } = &step.term {
                extents.push(len.clone());
            }
        }
        match kernel.work.gemm() {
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
