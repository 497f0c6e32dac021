//! A persistent thread pool for short parallel loops.
//!
//! A kernel lasts tens of microseconds, about as long as waking a thread does, so workers spin between loops and sleep
//! only when a run is over. Each thread starts on its own stretch of the tasks, which keeps the same rows on the same
//! core from one kernel to the next, and then helps with the others'.

#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, TryLockError};
use std::thread;

use tensorweft_compiler::fork;

#[cfg(target_family = "wasm")]
use crate::lent::{self, JoinHandle};

#[cfg(not(target_family = "wasm"))]
type JoinHandle = thread::JoinHandle<()>;

/// Spins before a waiting thread starts to offer its core, in case the machine has more threads than cores.
const SPINS: usize = 2000;
/// Offers before a worker sleeps: about a millisecond. In wasm an offer does nothing, and takes no time.
const YIELDS: usize = if cfg!(target_family = "wasm") { 500_000 } else { 2000 };

// The state is one word: the loop's number, whether workers may still join it, and how many are inside.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 16;
const NEXT_LOOP: u64 = OPEN << 1;

pub struct Pool {
    shared: Arc<Shared>,
    /// Started by the first loop that needs them. Whoever holds the lock has the workers. It is only ever tried, so a
    /// child that is forked while it is held works alone.
    workers: Mutex<Option<Workers>>,
}

struct Workers {
    threads: Vec<JoinHandle>,
    fork_generation: usize,
}

/// In a forked child the parent's threads are gone, and their handles must not be used, even to detach them.
fn forget_if_forked(workers: &mut Option<Workers>) {
    std::mem::forget(workers.take_if(|workers| workers.fork_generation != fork::generation()));
}

struct Shared {
    state: CachePadded<AtomicU64>,
    parallel_for: AtomicPtr<ParallelFor<'static>>,
    /// By thread: the next task of its stretch.
    cursors: Vec<CachePadded<AtomicUsize>>,
    panicked: AtomicBool,
    closing: AtomicBool,
}

#[repr(align(128))]
#[derive(Default)]
struct CachePadded<T>(T);

struct ParallelFor<'a> {
    tasks: usize,
    body: &'a (dyn Fn(usize) + Sync),
}

impl Pool {
    /// `threads` counts the caller's.
    pub fn new(threads: usize) -> Self {
        let shared = Shared {
            state: CachePadded::default(),
            parallel_for: AtomicPtr::default(),
            cursors: (0..threads).map(|_| CachePadded::default()).collect(),
            panicked: false.into(),
            closing: false.into(),
        };
        Self { shared: Arc::new(shared), workers: Mutex::new(None) }
    }

    pub fn threads(&self) -> usize {
        self.shared.cursors.len()
    }

    /// Calls `body` once for each of `0..tasks`. While another caller has the workers, this one works alone.
    pub fn for_each(&self, tasks: usize, body: &(dyn Fn(usize) + Sync)) {
        let mut workers = match (tasks > 1 && self.threads() > 1).then(|| self.workers.try_lock()) {
            Some(Ok(workers)) => workers,
            Some(Err(TryLockError::Poisoned(workers))) => workers.into_inner(),
            Some(Err(TryLockError::WouldBlock)) | None => return (0..tasks).for_each(body),
        };
        forget_if_forked(&mut workers);
        let workers = &workers.get_or_insert_with(|| self.start_workers()).threads;
        let shared = &*self.shared;
        let parallel_for = ParallelFor { tasks, body };
        for (thread, cursor) in shared.cursors.iter().enumerate() {
            cursor.0.store(shared.stretch_start(thread, tasks), Relaxed);
        }
        shared.parallel_for.store(std::ptr::from_ref(&parallel_for).cast_mut().cast(), Relaxed);
        shared.state.0.fetch_add(NEXT_LOOP + OPEN, Release);
        workers.iter().take(tasks - 1).for_each(|worker| worker.thread().unpark());

        let outcome = catch_unwind(AssertUnwindSafe(|| shared.work(&parallel_for, 0)));
        shared.state.0.fetch_and(!OPEN, AcqRel);
        for waited in 0.. {
            if shared.state.0.load(Acquire) & INSIDE == 0 {
                break;
            }
            #[cfg(target_family = "wasm")]
            assert!(!lent::abandoned(), "a worker thread trapped");
            pause(waited);
        }
        let worker_panicked = shared.panicked.swap(false, Relaxed);
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
        assert!(!worker_panicked, "a worker thread panicked");
    }

    /// A thread that the system refuses is done without: the others take over its stretch.
    fn start_workers(&self) -> Workers {
        let start = |thread| {
            let shared = self.shared.clone();
            #[cfg(target_family = "wasm")]
            return lent::spawn(move || shared.serve(thread));
            #[cfg(not(target_family = "wasm"))]
            thread::Builder::new().name(format!("weft-{thread}")).spawn(move || shared.serve(thread)).ok()
        };
        Workers { threads: (1..self.threads()).map_while(start).collect(), fork_generation: fork::generation() }
    }
}

/// How many threads this process may use, the caller's included.
pub fn available_threads() -> usize {
    #[cfg(target_family = "wasm")]
    return 1 + lent::available();
    #[cfg(not(target_family = "wasm"))]
    thread::available_parallelism().map_or(1, usize::from)
}

fn pause(waited: usize) {
    if waited < SPINS { std::hint::spin_loop() } else { thread::yield_now() }
}

impl Shared {
    fn stretch_start(&self, thread: usize, tasks: usize) -> usize {
        (tasks * thread).div_ceil(self.cursors.len())
    }

    fn work(&self, parallel_for: &ParallelFor, this_thread: usize) {
        for thread in (this_thread..self.cursors.len()).chain(0..this_thread) {
            let cursor = &self.cursors[thread].0;
            let end = self.stretch_start(thread + 1, parallel_for.tasks);
            while let Ok(task) = cursor.fetch_update(Relaxed, Relaxed, |task| (task < end).then_some(task + 1)) {
                (parallel_for.body)(task);
            }
        }
    }

    fn serve(&self, thread: usize) {
        let (mut served, mut waited) = (0, 0);
        while !self.closing.load(Acquire) {
            let state = self.state.0.load(Relaxed);
            if state & OPEN == 0 || state / NEXT_LOOP == served {
                waited += 1;
                if waited > SPINS + YIELDS {
                    thread::park();
                    waited = 0;
                }
                pause(waited);
            } else if self.state.0.compare_exchange_weak(state, state + 1, Acquire, Relaxed).is_ok() {
                // SAFETY: this thread joined while the loop was open, and its caller keeps the loop alive until no
                // worker is inside.
                let parallel_for = unsafe { &*self.parallel_for.load(Relaxed) };
                if catch_unwind(AssertUnwindSafe(|| self.work(parallel_for, thread))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                self.state.0.fetch_sub(1, Release);
                (served, waited) = (state / NEXT_LOOP, 0);
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, Release);
        let workers = self.workers.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        forget_if_forked(workers);
        for worker in workers.take().map_or(Vec::new(), |workers| workers.threads) {
            worker.thread().unpark();
            #[cfg(not(target_family = "wasm"))]
            let _ = worker.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_even_when_callers_collide() {
        let pool = Pool::new(3);
        let loops = || {
            for tasks in (0..40).cycle().take(400) {
                let runs: Vec<AtomicUsize> = (0..tasks).map(|_| 0.into()).collect();
                pool.for_each(tasks, &|task| _ = runs[task].fetch_add(1, Relaxed));
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| _ = [scope.spawn(loops), scope.spawn(loops)]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_usable() {
        let pool = Pool::new(2);
        assert!(catch_unwind(AssertUnwindSafe(|| pool.for_each(64, &|task| assert_ne!(task, 63)))).is_err());
        let total = AtomicUsize::new(0);
        pool.for_each(10, &|task| _ = total.fetch_add(task, Relaxed));
        assert_eq!(total.into_inner(), 45);
    }
}
