//! The memory that is kept from one run for the next, and when it goes back to the system.
//!
//! Fresh pages cost time to fault in, so idle arenas and dropped outputs are reused. Large ones are freed when a
//! program that needed them is dropped, and once no run has needed them for a while.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use tensorweft_compiler::lock;
use tensorweft_compiler::retention::{Ageing, MAX_AGE, Timer, is_large, justifies, start_timer, trim_heap};
use tensorweft_graph::{Result, Storage, ensure_room};

use crate::block::Block;
use crate::spare::{Output, Spares};

/// Idle arenas that are kept. More runs than this at once allocate their own.
const KEPT_ARENAS: usize = 8;

#[derive(Default)]
pub struct Retained {
    arenas: Mutex<Vec<Arena>>,
    spares: Spares,
    /// Counts runs and ticks.
    clock: AtomicUsize,
    timer: Timer,
}

struct Arena {
    block: Block,
    needed_at: usize,
}

impl Arena {
    fn len(&self) -> usize {
        self.block.bytes().len()
    }
}

impl Retained {
    /// The smallest idle arena that has `bytes`. If none has, one is freed to make room for its successor.
    fn take_arena(&self, bytes: usize) -> Option<Arena> {
        let mut idle = lock(&self.arenas);
        let fitting = (0..idle.len()).rev().filter(|&at| idle[at].len() >= bytes);
        let best = fitting.min_by_key(|&at| idle[at].len());
        if best.is_none() {
            idle.pop();
        }
        best.map(|at| idle.remove(at))
    }

    /// Frees what is large and at least this old. Returns whether anything large is left.
    fn release(&self, age: usize) -> bool {
        let mut arenas = lock(&self.arenas);
        let now = self.clock.load(Relaxed);
        let is_stale = |bytes, needed_at| is_large(bytes) && now.saturating_sub(needed_at) >= age;
        let count = arenas.len();
        arenas.retain(|arena| !is_stale(arena.len(), arena.needed_at));
        let freed_arenas = arenas.len() < count;
        let holds_large_arena = arenas.iter().any(|arena| is_large(arena.len()));
        drop(arenas);

        let freed_spares = self.spares.clear_if(is_stale);
        if freed_arenas || freed_spares {
            trim_heap();
        }
        holds_large_arena || is_large(self.spares.capacity())
    }
}

/// Memory also ages by one with each run.
impl Ageing for Retained {
    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn tick(&self) -> bool {
        self.clock.fetch_add(1, Relaxed);
        self.release(MAX_AGE)
    }
}

/// One program's use of the retained memory.
pub struct Lease {
    retained: Arc<Retained>,
    used_much: AtomicBool,
}

impl Lease {
    pub fn new(retained: Arc<Retained>) -> Self {
        Self { retained, used_much: false.into() }
    }

    /// A run's outputs, with arbitrary contents.
    pub fn outputs(&self, lens: &[usize]) -> Result<Vec<Output>> {
        self.retained.spares.outputs(lens, self.retained.clock.load(Relaxed))
    }

    /// Lends at least `bytes` with arbitrary contents, for one run. The host must also have room for
    /// the `output_bytes` that `work` is yet to touch.
    pub async fn with_arena<T>(
        &self,
        bytes: usize,
        output_bytes: usize,
        work: impl AsyncFnOnce(&mut [u8]) -> T,
    ) -> Result<T> {
        let retained = &self.retained;
        let total = bytes.saturating_add(output_bytes);
        if is_large(total) {
            self.used_much.store(true, Relaxed);
        }
        let mut arena = match retained.take_arena(bytes) {
            Some(arena) => arena,
            None => Arena { block: ensure_room(total).and_then(|()| Block::new(bytes))?, needed_at: 0 },
        };
        let result = work(arena.block.bytes_mut()).await;

        let now = retained.clock.fetch_add(1, Relaxed) + 1;
        if justifies(bytes, arena.len()) {
            arena.needed_at = now;
        }
        retained.spares.note_need(output_bytes, now);
        let mut idle = lock(&retained.arenas);
        if idle.len() < KEPT_ARENAS {
            idle.push(arena);
        }
        drop(idle);
        if !cfg!(target_family = "wasm") && retained.release(MAX_AGE) {
            start_timer(retained);
        }
        Ok(result)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !cfg!(target_family = "wasm") && *self.used_much.get_mut() {
            self.retained.release(0);
            trim_heap();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use tensorweft_compiler::retention::TICK;

    use super::*;

    const LARGE: usize = 64 << 20;

    fn run(lease: &Lease, bytes: usize) {
        let outputs = lease.outputs(&[bytes]).unwrap();
        tensorweft_compiler::steps::at_once(lease.with_arena(bytes, bytes, async |_| ())).unwrap();
        drop(outputs);
    }

    fn held(retained: &Retained) -> usize {
        lock(&retained.arenas).iter().map(Arena::len).sum::<usize>() + retained.spares.capacity()
    }

    #[test]
    fn large_memory_stays_only_while_runs_need_it() {
        let retained = Arc::new(Retained::default());
        let lease = Lease::new(retained.clone());
        for _ in 0..2 * MAX_AGE {
            run(&lease, LARGE);
            run(&lease, 100);
            assert_eq!(held(&retained), 2 * LARGE);
        }
        (0..MAX_AGE).for_each(|_| run(&lease, 100));
        assert!(held(&retained) <= 100);

        run(&lease, LARGE);
        drop(Lease::new(retained.clone()));
        assert_eq!(held(&retained), 2 * LARGE);
        drop(lease);
        assert_eq!(held(&retained), 0);
    }

    #[test]
    fn it_goes_back_even_if_no_run_follows() {
        let retained = Arc::new(Retained::default());
        let lease = Lease::new(retained.clone());
        run(&lease, LARGE);
        let start = Instant::now();
        while held(&retained) > 0 {
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(TICK);
        }
    }
}
