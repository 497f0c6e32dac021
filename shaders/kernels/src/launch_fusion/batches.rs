//! Horizontal fusion. Small [clusters](super::clusters) wait until something needs them, and then all that are ready
//! share that launch, as a *batch*. So the casts, norms and updates of all weights take a few launches between them.

use std::collections::{BTreeSet, HashMap};

use tensorweft_compiler::{BufferId, Kernel, Plan};
use tensorweft_graph::Sizes;

use super::buffers;
use super::clusters::{self, Uses, is_light};
use crate::generate::splits_cluster;

/// A cluster that touches more temporaries than this runs by itself, and where it stands.
const SMALL_BYTES: i64 = 24 << 20;
/// The temporaries that clusters may keep alive by waiting, and that those of one batch may touch.
const HELD_BYTES: i64 = 96 << 20;
/// How many of the ready clusters are tried for a batch.
const CANDIDATES: usize = 256;

/// Neighbouring kernels that share a launch, or two if a reduction is split.
#[derive(Clone)]
pub(crate) struct Batch {
    /// The number of kernels in each of its clusters. Where there are several, all sizes are known.
    pub(crate) clusters: Vec<usize>,
    /// The temporaries that are not stored.
    pub(crate) internal: Vec<BufferId>,
}

struct Cluster {
    kernels: Vec<usize>,
    bindings: BTreeSet<BufferId>,
    bytes: i64,
    /// Whether it may wait, or run early.
    is_small: bool,
    is_split: bool,
    earlier: Vec<usize>,
    later: Vec<usize>,
    /// How many of the earlier ones are still to run.
    awaited: usize,
    is_done: bool,
}

struct Scheduler {
    clusters: Vec<Cluster>,
    /// The small ones that could run now.
    ready: BTreeSet<usize>,
    /// The small ones that have been passed over, and their bytes.
    waiting: BTreeSet<usize>,
    held_bytes: i64,
    max_buffers: usize,
    batches: Vec<Vec<usize>>,
}

/// Reorders the plan's kernels. Gives the batches of several, by the position of the first.
pub(super) fn form(plan: &mut Plan, max_buffers: usize) -> HashMap<usize, Batch> {
    let uses = Uses::of(plan);
    let mut scheduler = Scheduler::new(&uses, max_buffers);
    scheduler.run();
    let mut order = Vec::new();
    let mut batches = HashMap::new();
    for numbers in &scheduler.batches {
        let first = order.len();
        let mut batch = Batch { clusters: Vec::new(), internal: Vec::new() };
        for kernels in numbers.iter().map(|&number| &scheduler.clusters[number].kernels) {
            let outputs = kernels.iter().map(|&kernel| plan.kernels[kernel].output.buffer);
            batch.internal.extend(outputs.filter(|&buffer| uses.is_internal(buffer, kernels)));
            batch.clusters.push(kernels.len());
            order.extend_from_slice(kernels);
        }
        if order.len() > first + 1 {
            batches.insert(first, batch);
        }
    }
    let mut kernels: Vec<Option<Kernel>> = plan.kernels.drain(..).map(Some).collect();
    plan.kernels = order.into_iter().filter_map(|position| kernels[position].take()).collect();
    batches
}

impl Scheduler {
    fn new(uses: &Uses, max_buffers: usize) -> Self {
        let plan = uses.plan;
        let dependencies = clusters::dependencies(plan);
        let mut cluster_of = vec![0; plan.kernels.len()];
        let mut all: Vec<Cluster> = Vec::new();
        for (number, kernels) in clusters::form(uses, &dependencies, max_buffers).into_iter().enumerate() {
            kernels.iter().for_each(|&kernel| cluster_of[kernel] = number);
            let needed = kernels.iter().flat_map(|&kernel| &dependencies[kernel]).map(|&other| cluster_of[other]);
            let earlier = Vec::from_iter(needed.filter(|&other| other != number).collect::<BTreeSet<_>>());
            earlier.iter().for_each(|&other| all[other].later.push(number));
            let members = || kernels.iter().map(|&kernel| &plan.kernels[kernel]);
            let is_known = |kernel: &Kernel| {
                let mut shape = kernel.shape().iter().chain(kernel.work.source_shape().unwrap_or_default());
                shape.all(|dim| dim.known().is_some())
                    && buffers(kernel).all(|id| plan.buffer(id).len.known().is_some())
            };
            let bytes = uses.temporary_bytes(&kernels);
            all.push(Cluster {
                bindings: uses.bindings(&kernels),
                is_small: bytes <= SMALL_BYTES && members().all(|kernel| is_light(kernel) && is_known(kernel)),
                is_split: members().any(|kernel| splits_cluster(kernel, &Sizes::new()).unwrap_or(false)),
                awaited: earlier.len(),
                later: Vec::new(),
                is_done: false,
                bytes,
                earlier,
                kernels,
            });
        }
        let ready = (0..all.len()).filter(|&number| all[number].is_small && all[number].awaited == 0).collect();
        Self { clusters: all, ready, waiting: BTreeSet::new(), held_bytes: 0, max_buffers, batches: Vec::new() }
    }

    fn run(&mut self) {
        for number in 0..self.clusters.len() {
            let cluster = &self.clusters[number];
            if !cluster.is_small {
                self.needed_by(number).into_iter().for_each(|needed| self.launch(needed));
            } else if !cluster.is_done {
                self.held_bytes += cluster.bytes;
                self.waiting.insert(number);
            }
            let is_last = number + 1 == self.clusters.len();
            while let Some(&oldest) = self.waiting.first().filter(|_| is_last || self.held_bytes > HELD_BYTES) {
                self.launch(oldest);
            }
        }
    }

    /// A cluster, and those that are still to run before it.
    fn needed_by(&self, number: usize) -> BTreeSet<usize> {
        let mut needed = BTreeSet::new();
        let mut unvisited = vec![number];
        while let Some(next) = unvisited.pop() {
            if !self.clusters[next].is_done && needed.insert(next) {
                unvisited.extend(&self.clusters[next].earlier);
            }
        }
        needed
    }

    /// Runs a cluster that is ready, unless it has run, with as many others as fit.
    fn launch(&mut self, number: usize) {
        let first = &self.clusters[number];
        if first.is_done {
            return;
        }
        let mut batch = vec![number];
        let (mut bindings, mut bytes) = (first.bindings.clone(), first.bytes);
        // One that is split would add a launch to a batch that is not.
        let others = self.ready.iter().filter(|&&other| other != number && first.is_small).take(CANDIDATES);
        for &other in others.filter(|&&other| first.is_split || !self.clusters[other].is_split) {
            let cluster = &self.clusters[other];
            let more = cluster.bindings.difference(&bindings).count() + usize::from(first.is_split);
            if bindings.len() + more <= self.max_buffers && bytes + cluster.bytes <= HELD_BYTES {
                bindings.extend(&cluster.bindings);
                bytes += cluster.bytes;
                batch.push(other);
            }
        }
        for &member in &batch {
            self.ready.remove(&member);
            self.clusters[member].is_done = true;
            if self.waiting.remove(&member) {
                self.held_bytes -= self.clusters[member].bytes;
            }
            for later in std::mem::take(&mut self.clusters[member].later) {
                let cluster = &mut self.clusters[later];
                cluster.awaited -= 1;
                if cluster.awaited == 0 && cluster.is_small {
                    self.ready.insert(later);
                }
            }
        }
        self.batches.push(batch);
    }
}
