//! All that the runtime holds. Every stream of every card feeds one queue, which is as good an order as any.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use crate::block::Stacks;
use crate::memory::Heap;
use crate::module::Module;
use crate::settings::{Fault, SETTINGS};

/// A `hipError_t`.
pub type Status = c_int;

pub const INVALID_VALUE: Status = 1;
pub const OUT_OF_MEMORY: Status = 2;
pub const INVALID_CONFIGURATION: Status = 9;
pub const NO_DEVICE: Status = 100;
pub const INVALID_DEVICE: Status = 101;
pub const INVALID_IMAGE: Status = 200;
pub const NO_BINARY_FOR_GPU: Status = 209;
pub const INVALID_HANDLE: Status = 400;
pub const NOT_FOUND: Status = 500;
pub const NOT_READY: Status = 600;
pub const LAUNCH_FAILURE: Status = 719;
pub const CAPTURE_UNSUPPORTED: Status = 900;

#[derive(Clone)]
pub enum Work {
    Copy { device: usize, host: usize, bytes: usize, to_device: bool },
    Launch { module: usize, grid: [u32; 2], values: Vec<u64> },
    Mark(usize),
}

/// Objects by their handles, none of which is used twice.
#[derive(Default)]
pub struct State {
    pub memory: Heap,
    pub pinned: Heap,
    pub modules: HashMap<usize, Module>,
    /// With what it has captured, while it does.
    pub streams: HashMap<usize, Option<Vec<Work>>>,
    pub graphs: HashMap<usize, Vec<Work>>,
    pub events: HashMap<usize, Option<Instant>>,
    pub queue: VecDeque<Work>,
    handles: usize,
    kernels_run: usize,
    lost: bool,
    stacks: Stacks,
}

/// The body of the entry point `name`.
pub fn call(name: &str, body: impl FnOnce(&mut State) -> Result<(), Status>) -> Status {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    SETTINGS.trace(name);
    body(&mut STATE.lock().expect("a panic here aborts")).err().unwrap_or(0)
}

impl State {
    pub fn new_handle(&mut self) -> usize {
        self.handles += 1;
        self.handles
    }

    pub fn submit(&mut self, stream: usize, work: Work) -> Result<(), Status> {
        match self.streams.get_mut(&stream).ok_or(INVALID_HANDLE)? {
            Some(captured) => captured.push(work),
            None => self.queue.push_back(work),
        }
        Ok(())
    }

    /// Runs the first `count` works of the queue. Only a wait tells that the card is lost.
    pub fn advance(&mut self, count: usize) -> Result<(), Status> {
        for work in self.queue.drain(..count).collect::<Vec<_>>() {
            if !self.lost {
                self.lost = self.perform(work).inspect_err(|fault| eprintln!("stand-in: {fault}")).is_err();
            }
        }
        if self.lost { Err(LAUNCH_FAILURE) } else { Ok(()) }
    }

    fn perform(&mut self, work: Work) -> Result<(), String> {
        match work {
            Work::Copy { device, host, bytes, to_device } => {
                if !self.memory.holds(device, bytes) || !self.pinned.holds(host, bytes) {
                    return Err("a copy is not between device memory and pinned memory".into());
                }
                let (to, from) = if to_device { (device, host) } else { (host, device) };
                // SAFETY: both ranges were just found in allocations.
                unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) };
            }
            Work::Launch { module, grid, values } => {
                if SETTINGS.fault == Some(Fault::LostAfter(self.kernels_run)) {
                    return Err("the card has fallen off the bus".into());
                }
                if SETTINGS.fault == Some(Fault::AbortAfter(self.kernels_run)) {
                    eprintln!("Memory access fault by GPU node-1");
                    std::process::abort();
                }
                self.kernels_run += 1;
                let module = self.modules.get(&module).ok_or("a module was unloaded before its kernel ran")?;
                self.stacks.run(module, &self.memory, grid, &values)?;
            }
            Work::Mark(event) => self.events.get_mut(&event).into_iter().for_each(|time| *time = Some(Instant::now())),
        }
        Ok(())
    }
}
