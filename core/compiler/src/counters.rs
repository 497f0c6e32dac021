//! Counts of the work that a run costs the host, which need no clock and are the same on every GPU.

use std::ops::{Index, Sub};
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Times that a program was laid out for a new set of sizes.
    Plans,
    /// Allocations that the driver was asked for. One that a pool serves is not counted.
    Buffers,
    BindGroups,
    /// Batches of work handed to the queue. A graph replay is one.
    Submits,
    /// Times that the host waited for the device, whether or not that had finished.
    Waits,
    BytesReadBack,
    GraphReplays,
    /// Of weights that were not in the weight store, and so were packed or uploaded.
    BytesPacked,
}

impl Counter {
    /// Each with its name in reports.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Plans, "plans"),
        (Self::Buffers, "buffers"),
        (Self::BindGroups, "bind_groups"),
        (Self::Submits, "submits"),
        (Self::Waits, "waits"),
        (Self::BytesReadBack, "bytes_read_back"),
        (Self::GraphReplays, "graph_replays"),
        (Self::BytesPacked, "bytes_packed"),
    ];
}

/// What one device has done since it was opened, on all threads.
#[derive(Default)]
pub struct Counters([AtomicU64; Counter::ALL.len()]);

impl Counters {
    pub fn add(&self, counter: Counter, amount: usize) {
        self.0[counter as usize].fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn read(&self) -> Counts {
        Counts(self.0.each_ref().map(|count| count.load(Ordering::Relaxed)))
    }
}

/// A reading of [`Counters`]. A later one minus an earlier one is what happened between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts([u64; Counter::ALL.len()]);

impl Index<Counter> for Counts {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at] - earlier.0[at]))
    }
}
