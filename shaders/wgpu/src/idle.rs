//! Frees the large buffers and instances that no run has used for a while.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};

use lru::LruCache;
use tensorweft_compiler::Counter;
use tensorweft_compiler::retention::{Ageing, MAX_AGE, Timer, is_large, start_timer, trim_heap};
use tensorweft_graph::Sizes;

use crate::gpu::Gpu;
use crate::instance::Instance;
use crate::lock;

/// Those of one plan.
pub(crate) type Instances = Mutex<LruCache<Sizes, Arc<Instance>>>;

#[derive(Default)]
pub(crate) struct IdleWatch {
    timer: Timer,
    /// The plans that have had a large instance.
    plans: Mutex<Vec<Weak<Instances>>>,
    /// The threads that are waiting for the device.
    pub(crate) waiters: AtomicUsize,
    submits_at_last_tick: AtomicU64,
}

impl Gpu {
    /// Frees the large ones among `instances` once they are idle.
    pub(crate) fn watch(self: &Arc<Self>, instances: &Arc<Instances>) {
        let mut plans = lock(&self.idle_watch.plans);
        plans.retain(|plan| plan.strong_count() > 0 && plan.as_ptr() != Arc::as_ptr(instances));
        plans.push(Arc::downgrade(instances));
        start_timer(self);
    }
}

impl Ageing for Gpu {
    fn timer(&self) -> &Timer {
        &self.idle_watch.timer
    }

    fn tick(&self) -> bool {
        let watch = &self.idle_watch;
        let submits = self.counters.read()[Counter::Submits];
        // The memory of a long run is not idle, though nothing new is submitted.
        if watch.submits_at_last_tick.swap(submits, Relaxed) == submits && watch.waiters.load(Relaxed) > 0 {
            return true;
        }
        let bytes_before = crate::live_bytes();
        self.pool.age();
        let mut holds_more = self.pool.holds_much();
        let plans: Vec<_> = lock(&watch.plans).iter().filter_map(Weak::upgrade).collect();
        for instances in plans {
            lock(&instances).retain(|_, instance| {
                let is_large = is_large(instance.bytes() as usize);
                let is_in_use = Arc::strong_count(instance) > 1;
                let is_kept = !is_large || is_in_use || instance.age.fetch_add(1, Relaxed) < MAX_AGE;
                holds_more |= is_large && is_kept;
                is_kept
            });
        }
        // The last tick also follows a model that was dropped.
        if crate::live_bytes() < bytes_before || !holds_more {
            self.collect();
            trim_heap();
        }
        holds_more
    }
}
