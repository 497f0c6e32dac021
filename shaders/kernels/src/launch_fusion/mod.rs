//! Which neighbouring kernels share a launch. When a token is decoded, a launch takes longer than the work of a small
//! kernel, so it pays to join kernels that [fusion](tensorweft_compiler) has to leave apart.
//!
//! - **Prologue.** A norm or a map of one row is computed again by each workgroup of the GEMV that reads it.
//! - **Side by side.** Updates in place, as of a KV cache, and the independent maps around them take different
//!   workgroups of one grid.
//! - **Clusters and batches.** A plan that writes many tensors, as a step of training does, has hundreds of small maps
//!   and reductions. It is reordered so that those share their passes over memory, and their launches.

mod batches;
mod clusters;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use tensorweft_compiler::{BufferId, Kernel, Plan, Role, RowOp, Work};
use tensorweft_graph::{DType, Result, Sizes};

pub(crate) use self::batches::Batch;
pub(crate) use self::clusters::{by_position, mean_for};
use crate::MAX_BUFFERS;
use crate::target::Abilities;

/// WebGPU's default limit on a binding. A larger tensor takes several, of which a fused launch may have none to spare.
const BINDING_BYTES: usize = 128 << 20;
/// Half of WebGPU's default workgroup memory, in f32.
const LONGEST_ROW: usize = 2048;
/// A workgroup takes some 32 columns. Beyond this, all their prologues together cost more than a launch.
const MOST_WEIGHTS: usize = 1 << 24;
/// A plan that writes fewer tensors than this has little to batch, and its layers can share their shaders.
const MANY_RESULTS: usize = 8;

pub(crate) struct LaunchFusion {
    /// By buffer, the kernels that read or write it.
    users: Vec<usize>,
    /// In a plan that was reordered, by their first kernels.
    batches: Option<HashMap<usize, Batch>>,
    binding_bytes: usize,
}

impl LaunchFusion {
    pub(crate) fn of(plan: &mut Plan, can: &Abilities) -> Self {
        let mut users = vec![0; plan.buffers.len()];
        plan.kernels.iter().flat_map(buffers).for_each(|buffer| users[buffer.0] += 1);
        let written = plan.kernels.iter().map(|kernel| kernel.output.buffer);
        let results: BTreeSet<BufferId> = written.filter(|&id| plan.buffer(id).role != Role::Temporary).collect();
        let is_batched = results.len() >= MANY_RESULTS && plan.varying.is_none();
        let batches = is_batched.then(|| batches::form(plan, can.launch_buffers()));
        Self { users, batches, binding_bytes: if can.warp.is_some() { usize::MAX } else { BINDING_BYTES } }
    }

    /// The batch that a group of several kernels is, unless it is a GEMV with its prologue.
    pub(crate) fn batch(&self, plan: &Plan, kernels: &Range<usize>) -> Option<Batch> {
        let side_by_side = || Batch { clusters: vec![1; kernels.len()], internal: Vec::new() };
        let is_batch = kernels.len() > 1 && clusters::is_light(&plan.kernels[kernels.end - 1]);
        is_batch.then(|| self.planned(kernels.start).cloned().unwrap_or_else(side_by_side))
    }

    fn planned(&self, first: usize) -> Option<&Batch> {
        self.batches.as_ref()?.get(&first)
    }

    /// The kernels from `first` on that could be one launch at these sizes. Mostly that is `first` alone.
    pub(crate) fn group(&self, plan: &Plan, first: usize, sizes: &Sizes) -> Result<Range<usize>> {
        let kernels = &plan.kernels[first..];
        let count = match (self.planned(first), kernels) {
            (Some(batch), _) => batch.clusters.iter().sum(),
            (_, [producer, consumer, ..]) if self.is_prologue(plan, producer, consumer, sizes)? => 2,
            _ if self.batches.is_some() => 1,
            _ => side_by_side(plan, kernels),
        };
        if count == 1 {
            return Ok(first..first + 1);
        }
        let mut fits = true;
        for kernel in &kernels[..count] {
            fits &= kernel.output.view.count().size_at(sizes)? > 0;
            for buffer in buffers(kernel).map(|id| plan.buffer(id)) {
                fits &= (&buffer.len * buffer.dtype.size()).size_at(sizes)? <= self.binding_bytes;
            }
        }
        Ok(first..first + if fits { count } else { 1 })
    }

    fn is_prologue(&self, plan: &Plan, producer: &Kernel, consumer: &Kernel, sizes: &Sizes) -> Result<bool> {
        let (Work::Map | Work::Rows { op: RowOp::Norm { .. }, .. }) = producer.work else { return Ok(false) };
        let Work::MatMul { a, b } = consumer.work.gemm() else { return Ok(false) };
        let Some(len) = producer.shape().last().and_then(|len| len.as_usize()) else { return Ok(false) };
        let id = producer.output.buffer;
        let row = plan.buffer(id);
        let is_private = a.buffer == id && row.role == Role::Temporary && self.users[id.0] == 2;
        // The weights have been taken out of the plan, and laid out so that a workgroup takes many columns.
        let has_weights = plan.buffer(b.buffer).role == Role::Unused;
        Ok(is_private
            && has_weights
            && matches!(row.dtype, DType::F32 | DType::F16)
            && len <= LONGEST_ROW
            && !producer.reads().contains(&consumer.output.buffer)
            && row.len.size_at(sizes)? == len
            && a.view.count().size_at(sizes)? == len
            && consumer.output.view.count().size_at(sizes)?.saturating_mul(len) <= MOST_WEIGHTS)
    }
}

fn buffers(kernel: &Kernel) -> impl Iterator<Item = BufferId> + use<> {
    kernel.reads().into_iter().chain([kernel.output.buffer])
}

/// How many of `kernels`, from the first, are independent maps with an update among them.
fn side_by_side(plan: &Plan, kernels: &[Kernel]) -> usize {
    let mut read: Vec<BufferId> = Vec::new();
    let mut written: Vec<BufferId> = Vec::new();
    for kernel in kernels.iter().take_while(|kernel| kernel.work == Work::Map) {
        let is_independent =
            buffers(kernel).all(|buffer| !written.contains(&buffer)) && !read.contains(&kernel.output.buffer);
        let unbound: Vec<BufferId> = kernel.reads().into_iter().filter(|buffer| !read.contains(buffer)).collect();
        if !is_independent || read.len() + written.len() + unbound.len() >= MAX_BUFFERS {
            break;
        }
        read.extend(unbound);
        written.push(kernel.output.buffer);
    }
    let has_update = written.iter().any(|&id| matches!(plan.buffer(id).role, Role::Input(_)));
    if has_update { written.len() } else { 1 }
}
