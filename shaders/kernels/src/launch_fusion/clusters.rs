//! Multi-output fusion. A *cluster* is maps and reductions with equally many results, of which one thread computes
//! those at the same position. They pass from kernel to kernel in registers, and what several read is loaded once.
//!
//! So an optimiser's update of a weight and of its moments is one pass, and so are a batch norm's statistics with all
//! that is worked out from them, or its backward sums.

use std::collections::BTreeSet;

use tensorweft_compiler::{Access, BufferId, Expr, Kernel, Plan, Role, Term, View, Work};
use tensorweft_graph::{DType, Dim, MapOp, ReduceOp};

use super::buffers;

/// A longer one would cost registers and compile time.
const MOST_KERNELS: usize = 16;
/// A cluster that touches more temporaries than this does not wait across a GEMM, which would keep them alive.
const WAITING_BYTES: i64 = 1 << 20;

/// By kernel, the earlier ones that it must follow.
pub(super) fn dependencies(plan: &Plan) -> Vec<Vec<usize>> {
    let mut writers = vec![Vec::new(); plan.buffers.len()];
    let mut readers = vec![Vec::new(); plan.buffers.len()];
    let mut all = Vec::new();
    for (position, kernel) in plan.kernels.iter().enumerate() {
        let output = kernel.output.buffer;
        let mut earlier: Vec<usize> = readers[output.0].clone();
        // The parts of a concatenation are disjoint, and so independent.
        if matches!(kernel.work, Work::Scatter { .. }) || matches!(plan.buffer(output).role, Role::Input(_)) {
            earlier.extend(&writers[output.0]);
        }
        for buffer in kernel.reads() {
            earlier.extend(&writers[buffer.0]);
            readers[buffer.0].push(position);
        }
        writers[output.0].push(position);
        all.push(earlier);
    }
    all
}

/// Whether it may share a launch with others.
pub(super) fn is_light(kernel: &Kernel) -> bool {
    match &kernel.work {
        Work::Map => true,
        Work::Reduce { source, .. } => source.dtype().size() <= 4,
        _ => false,
    }
}

/// What tells two accesses to the same elements at the same row-major positions.
pub(crate) fn by_position(access: &Access) -> Access {
    let view = access.view.reshape(&[access.view.count()]).unwrap_or_else(|| access.view.clone());
    Access { view, ..*access }
}

fn folded_shape(kernel: &Kernel) -> Option<(&[Dim], usize)> {
    let Work::Reduce { shape, kept, .. } = &kernel.work else { return None };
    Some((shape, *kept))
}

/// Whether `kernel` folds the squared deviations of what `mean` averages. One pass can then give both.
fn is_variance(kernel: &Kernel, mean: &Kernel) -> bool {
    let Work::Reduce { op: ReduceOp::Sum | ReduceOp::Mean, source, shape, kept } = &kernel.work else { return false };
    let Work::Reduce { op: ReduceOp::Mean, source: terms, .. } = &mean.work else { return false };
    let spread: Vec<Dim> = shape[..*kept].iter().cloned().chain(vec![Dim::ONE; shape.len() - kept]).collect();
    let mut squares = terms.clone();
    let x = squares.nodes.len() - 1;
    let view = View::dense(&spread).broadcast(shape);
    let centre = squares.add(DType::F32, Term::Load(Access { buffer: mean.output.buffer, view }));
    let deviation = squares.add(DType::F32, Term::Map(MapOp::Sub, vec![x, centre]));
    squares.add(DType::F32, Term::Map(MapOp::Mul, vec![deviation, deviation]));
    *source == squares
        && folded_shape(mean) == folded_shape(kernel)
        && mean.epilogue == Expr::of(DType::F32, Term::Result)
        && mean.output.view.is_dense()
}

/// The kernel of a cluster whose results a variance is centred on.
pub(crate) fn mean_for<'a>(kernel: &Kernel, cluster: &'a [Kernel]) -> Option<&'a Kernel> {
    cluster.iter().find(|mean| is_variance(kernel, mean))
}

/// Who reads and writes each buffer.
pub(super) struct Uses<'a> {
    pub(super) plan: &'a Plan,
    readers: Vec<Vec<usize>>,
    writer_counts: Vec<usize>,
}

impl<'a> Uses<'a> {
    pub(super) fn of(plan: &'a Plan) -> Self {
        let mut readers = vec![Vec::new(); plan.buffers.len()];
        let mut writer_counts = vec![0; plan.buffers.len()];
        for (position, kernel) in plan.kernels.iter().enumerate() {
            kernel.reads().into_iter().for_each(|buffer| readers[buffer.0].push(position));
            writer_counts[kernel.output.buffer.0] += 1;
        }
        Self { plan, readers, writer_counts }
    }

    /// Whether a temporary never leaves the registers of a cluster.
    pub(super) fn is_internal(&self, buffer: BufferId, cluster: &[usize]) -> bool {
        self.plan.buffer(buffer).role == Role::Temporary
            && self.writer_counts[buffer.0] == 1
            && cluster.iter().any(|&kernel| self.plan.kernels[kernel].output.buffer == buffer)
            && self.readers[buffer.0].iter().all(|reader| cluster.contains(reader))
    }

    /// The buffers that a cluster needs bound.
    pub(super) fn bindings(&self, cluster: &[usize]) -> BTreeSet<BufferId> {
        let touched = cluster.iter().flat_map(|&kernel| buffers(&self.plan.kernels[kernel]));
        touched.filter(|&buffer| !self.is_internal(buffer, cluster)).collect()
    }

    pub(super) fn temporary_bytes(&self, cluster: &[usize]) -> i64 {
        let bound = self.bindings(cluster).into_iter().map(|id| self.plan.buffer(id));
        let temporaries = bound.filter(|buffer| buffer.role == Role::Temporary);
        temporaries.fold(0, |sum, buffer| sum.saturating_add((&buffer.len * buffer.dtype.size()).estimate()))
    }

    /// Whether the kernels, in order, can be one cluster.
    fn can_share(&self, cluster: &[usize], max_buffers: usize) -> bool {
        let kernels: Vec<&Kernel> = cluster.iter().map(|&kernel| &self.plan.kernels[kernel]).collect();
        let folded = kernels.iter().find_map(|kernel| folded_shape(kernel));
        let fits = |kernel: &Kernel| {
            kernel.output.view.count() == kernels[0].output.view.count()
                && folded_shape(kernel).is_none_or(|shape| Some(shape) == folded)
        };
        let follows = |(place, reader): (usize, &&Kernel)| {
            let reads_from = |(earlier, writer): (usize, &&Kernel)| {
                !reader.reads().contains(&writer.output.buffer) || (earlier <= place && self.is_passed(writer, reader))
            };
            kernels.iter().enumerate().all(reads_from)
        };
        let outputs: BTreeSet<BufferId> = kernels.iter().map(|kernel| kernel.output.buffer).collect();
        kernels.len() <= MOST_KERNELS
            && outputs.len() == kernels.len()
            && kernels.iter().all(|kernel| fits(kernel))
            && kernels.iter().enumerate().all(follows)
            // A reduction may need the scratch too.
            && self.bindings(cluster).len() + usize::from(folded.is_some()) <= max_buffers
    }

    /// Whether `reader` needs only the result that `writer` has at the same position.
    fn is_passed(&self, writer: &Kernel, reader: &Kernel) -> bool {
        let buffer = writer.output.buffer;
        let is_aligned = |term: &Term| match term {
            Term::Load(access) if access.buffer == buffer => by_position(access) == by_position(&writer.output),
            other => other.access().is_none_or(|access| access.buffer != buffer),
        };
        let folds_it = reader.work.source().is_some_and(|source| source.accesses().any(|read| read.buffer == buffer));
        self.writer_counts[buffer.0] == 1
            && reader.epilogue.nodes.iter().all(|node| is_aligned(&node.term))
            && (!folds_it || is_variance(reader, writer))
    }
}

/// A cluster that is being formed.
#[derive(Default)]
struct Forming {
    kernels: Vec<usize>,
    /// Whether nothing outside depends on it yet, so that it can still grow without making a cycle.
    is_open: bool,
    /// How many kernels that are not light came before its last.
    stage: usize,
}

/// All the plan's kernels as clusters, in an order in which they can run. Any other work is a cluster by itself.
pub(super) fn form(uses: &Uses, dependencies: &[Vec<usize>], max_buffers: usize) -> Vec<Vec<usize>> {
    let kernels = &uses.plan.kernels;
    // A cluster stands at the position of its last kernel.
    let mut clusters: Vec<Forming> = Vec::new();
    let mut cluster_of: Vec<usize> = Vec::new();
    let mut stage = 0;
    for (position, kernel) in kernels.iter().enumerate() {
        let mut members = vec![position];
        // Reductions of one tensor are siblings.
        let folded = kernel.work.source().into_iter().flat_map(Expr::accesses).filter(|read| !is_repeated(read));
        let siblings = folded.flat_map(|read| &uses.readers[read.buffer.0]).copied();
        let siblings = siblings.filter(|&other| other < position && kernels[other].work.source().is_some());
        for other in dependencies[position].iter().copied().chain(siblings).filter(|_| is_light(kernel)) {
            let cluster = &mut clusters[cluster_of[other]];
            if !cluster.is_open || (cluster.stage < stage && uses.temporary_bytes(&cluster.kernels) > WAITING_BYTES) {
                continue;
            }
            let mut joined = [&cluster.kernels[..], &members].concat();
            joined.sort_unstable();
            if uses.can_share(&joined, max_buffers) {
                members = joined;
                *cluster = Forming::default();
            }
        }
        dependencies[position].iter().for_each(|&other| clusters[cluster_of[other]].is_open = false);
        stage += usize::from(!is_light(kernel));
        cluster_of.push(position);
        members.iter().for_each(|&member| cluster_of[member] = position);
        clusters.push(Forming { kernels: members, is_open: is_light(kernel), stage });
    }
    clusters.into_iter().map(|cluster| cluster.kernels).filter(|kernels| !kernels.is_empty()).collect()
}

fn is_repeated(access: &Access) -> bool {
    access.view.shape.iter().zip(&access.view.strides).any(|(size, stride)| *size != 1 && *stride == 0)
}
