//! What back ends share to give memory back: when it counts as large, and a timer that ages it though no run follows.

#![cfg_attr(target_family = "wasm", allow(dead_code, unused_variables))]

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use crate::fork::Process;
use crate::lock;

/// Large memory that is idle ages by one in this time.
pub const TICK: Duration = Duration::from_millis(125);
/// It is freed at this age.
pub const MAX_AGE: usize = 16;

pub const LARGE_BYTES: usize = 16 << 20;

/// wasm's memory never shrinks, and it has no threads to spare.
#[inline]
pub fn is_large(bytes: usize) -> bool {
    !cfg!(target_family = "wasm") && bytes >= LARGE_BYTES
}

/// Whether a run that needs this much is a reason to keep what is `held`.
pub fn justifies(needed: usize, held: usize) -> bool {
    !is_large(held) || needed >= held / 4
}

/// The owner of memory that is kept for the next run.
pub trait Ageing: crate::Shareable + 'static {
    fn timer(&self) -> &Timer;

    /// Ages what is large, and frees what is old. Returns whether anything large is left.
    fn tick(&self) -> bool;
}

#[derive(Default)]
pub struct Timer(Mutex<TimerState>);

#[derive(Default)]
struct TimerState {
    ticking_in: Option<Process>,
    /// Whether it has been started since the last tick began.
    is_wanted: bool,
}

/// Has a thread tick for `owner`, until nothing large is left.
pub fn start_timer<T: Ageing>(owner: &Arc<T>) {
    #[cfg(not(target_family = "wasm"))]
    {
        let mut state = lock(&owner.timer().0);
        state.is_wanted = true;
        if !state.ticking_in.is_some_and(Process::is_current) {
            let owner = Arc::downgrade(owner);
            let thread = std::thread::Builder::new().name("weft-memory".into());
            state.ticking_in = thread.spawn(move || keep_ticking(&owner)).ok().map(|_| Process::current());
        }
    }
}

fn keep_ticking<T: Ageing>(owner: &Weak<T>) {
    loop {
        std::thread::sleep(TICK);
        let Some(owner) = owner.upgrade() else { return };
        let holds_more = owner.tick();
        let mut state = lock(&owner.timer().0);
        if !std::mem::take(&mut state.is_wanted) && !holds_more {
            state.ticking_in = None;
            return;
        }
    }
}

/// glibc keeps freed blocks of up to 32 MiB, such as the copies of inputs, until it is asked for them.
#[allow(unsafe_code)]
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
