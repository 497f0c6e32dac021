//! Cross-layer tiling. A thread takes a tile of rows through a run of kernels, such as a depthwise conv and
//! the pointwise one after it, before it starts on the next tile. What passes between them stays in its own cache and
//! takes no room in the arena, and no thread waits for another until the run is over.
//!
//! The lines that a window shares with the tile before are kept, so only the first of a task are computed twice.

#![allow(unsafe_code)]

mod member;
mod schedule;

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrayvec::ArrayVec;
use tensorweft_compiler::memory::Liveness;
use tensorweft_compiler::{BufferId, MAX_EXPR_NODES, Plan, Role};
use tensorweft_graph::Sizes;
use web_time::Instant;

use self::member::{Cut, INPUT, Member, OUTPUT};
use self::schedule::{Place, Run, Schedule};
use crate::context::{Context, Floats, Shared};
use crate::kernels::{self, Bound};
use crate::pool::Pool;
use crate::simd::Simd;
use crate::weights::Packed;

/// Longer runs have shorter tiles, and were slower.
const MOST_KERNELS: usize = 8;
/// A thread keeps its memory, so it must be modest.
const MOST_THREAD_BYTES: usize = 16 << 20;
/// An output, an operand, and the loads of a source and an epilogue.
const MOST_SLOTS: usize = 2 + 2 * MAX_EXPR_NODES;

pub struct TiledRun<S> {
    /// Their positions in the plan.
    pub kernels: Range<usize>,
    /// The temporaries that never exist whole.
    pub private: Vec<BufferId>,
    schedule: Schedule,
    bound: HashMap<(usize, Cut), Box<dyn Bound<S>>>,
    workspace: usize,
    /// Has no workers, so that a kernel stays on the thread of its tile.
    alone: Pool,
}

/// The runs of `plan` that are tiled at these sizes, in order. Each is as long as it can be.
pub fn find<S: Simd>(plan: &Plan, packed: &[Option<Packed>], sizes: &Sizes, threads: usize) -> Vec<TiledRun<S>> {
    let members = plan.kernels.iter().zip(packed);
    let members: Vec<_> = members.map(|(kernel, packed)| Member::of(plan, kernel, packed.as_ref(), sizes)).collect();
    if members.iter().all(Option::is_none) {
        return Vec::new();
    }
    let (mut writers, mut last_read) = (vec![0; plan.buffers.len()], vec![0; plan.buffers.len()]);
    for (position, kernel) in plan.kernels.iter().enumerate() {
        writers[kernel.output.buffer.0] += 1;
        kernel.reads().into_iter().for_each(|buffer| last_read[buffer.0] = position);
    }
    let attempt = |kernels: Range<usize>| {
        let outputs = || plan.kernels[kernels.clone()].iter().map(|kernel| kernel.output.buffer);
        let is_private = |buffer: BufferId| {
            plan.buffer(buffer).role == Role::Temporary
                && writers[buffer.0] == 1
                && kernels.contains(&last_read[buffer.0])
        };
        let run_members: Vec<&Member> = members[kernels.clone()].iter().flatten().collect();
        let schedule =
            Run::new(run_members.clone(), &outputs().map(is_private).collect::<Vec<_>>())?.schedule(threads)?;
        let mut bound = HashMap::new();
        for call in schedule.tasks.iter().flatten() {
            if let Entry::Vacant(entry) = bound.entry((call.member, call.cut)) {
                let kernel = run_members[call.member].kernel(call.cut)?;
                let packed = &packed[kernels.start + call.member];
                entry.insert(kernels::bind(plan, &kernel, packed.as_ref(), &[], sizes).ok()??);
            }
        }
        let run = TiledRun {
            private: outputs().filter(|&buffer| is_private(buffer)).collect(),
            workspace: bound.values().map(|kernel| kernel.workspace()).max()?,
            alone: Pool::new(1),
            kernels,
            schedule,
            bound,
        };
        (run.thread_bytes() <= MOST_THREAD_BYTES).then_some(run)
    };
    let (mut found, mut start) = (Vec::new(), 0);
    while start < members.len() {
        let most = members[start..].iter().take(MOST_KERNELS).take_while(|member| member.is_some()).count();
        let longest = (2..=most).rev().find_map(|len| attempt(start..start + len));
        start += longest.as_ref().map_or(1, |run| run.kernels.len());
        found.extend(longest);
    }
    found
}

/// Each of `runs` is one step, which stores none of its private buffers.
pub fn liveness<S>(plan: &Plan, runs: &[TiledRun<S>]) -> Liveness {
    let (mut ends, mut stored): (Vec<_>, _) = ((1..=plan.kernels.len()).collect(), vec![true; plan.buffers.len()]);
    for run in runs {
        ends[run.kernels.start] = run.kernels.end;
        run.private.iter().for_each(|buffer| stored[buffer.0] = false);
    }
    let from = |start: usize| Some(start..*ends.get(start)?);
    Liveness::in_steps(plan, std::iter::successors(from(0), |step| from(step.end)), |buffer| stored[buffer.0])
}

impl<S: Simd> TiledRun<S> {
    /// The memory that each thread needs.
    pub fn thread_bytes(&self) -> usize {
        self.schedule.private_bytes + self.workspace * size_of::<f32>()
    }

    /// Appends to `times` each kernel's share of the time, by how long the threads spent in it.
    ///
    /// # Safety
    /// The buffers that the kernels write are writable and overlap no other that they touch, and nothing else writes
    /// any of those meanwhile.
    pub unsafe fn run(&self, simd: S, pool: &Pool, buffers: &[Shared<u8>], times: Option<&mut Vec<Duration>>) {
        thread_local!(static ROOM: RefCell<Floats> = RefCell::default());
        let Schedule { images, tasks, private_bytes } = &self.schedule;
        let start = times.is_some().then(Instant::now);
        let busy: Vec<AtomicU64> = self.kernels.clone().filter(|_| start.is_some()).map(|_| 0.into()).collect();
        pool.for_each(images * tasks.len(), &|task| {
            ROOM.with_borrow_mut(|room| {
                let [private, workspace] = room.take([private_bytes / size_of::<f32>(), self.workspace]);
                let (private, image) = (Shared::new(private).cast::<u8>(), task / tasks.len());
                for call in &tasks[task % tasks.len()] {
                    let start = busy.get(call.member).map(|total| (total, Instant::now()));
                    if let Some((kept, to)) = &call.carry {
                        // SAFETY: the memory is this thread's, and no kernel is using it.
                        unsafe { private.as_mut_slice() }.copy_within(kept.clone(), *to);
                    }
                    let locate = |place: &Place| match place {
                        Place::Private(bytes) => private.part(bytes.start, bytes.len()),
                        Place::Shared { buffer, bytes, step } => {
                            buffers[buffer.0].part(bytes.start + image * step, bytes.len())
                        }
                    };
                    let slots: ArrayVec<_, MOST_SLOTS> = call.places.iter().map(locate).collect();
                    // SAFETY: private buffers lie apart. Of a shared one that the run writes, a task touches only its
                    // own rows, and the caller vouches for the rest.
                    let mut context = unsafe { Context::new(simd, &self.alone, &slots, BufferId(OUTPUT)) };
                    context.cached =
                        [OUTPUT, INPUT].map(|slot| matches!(call.places.get(slot), Some(Place::Private(_))));
                    self.bound[&(call.member, call.cut)].run(&context, workspace);
                    start.inspect(|(total, start)| _ = total.fetch_add(start.elapsed().as_nanos() as u64, Relaxed));
                }
            })
        });
        if let Some((times, start)) = times.zip(start) {
            let (whole, parts) = (start.elapsed(), busy.iter().map(|part| part.load(Relaxed) as f64));
            let total = parts.clone().sum::<f64>().max(1.0);
            times.extend(parts.map(|part| whole.mul_f64(part / total)));
        }
    }
}
