//! Commands that wait for one submit, so that the iterations of a loop, or the reads of several outputs, share it.

use std::any::Any;
use std::collections::VecDeque;

use crate::buffer::{Buffer, live_bytes};
use crate::instance::{RUNS_IN_FLIGHT, SUBMIT_BUDGET};

/// Runs and copies. A longer loop is submitted in parts, so that the device has work while the host encodes.
const MOST_COMMANDS: usize = 4096;
/// Nothing that the commands use is freed before they are submitted.
const MOST_NEW_BYTES: u64 = 256 << 20;

/// What must outlive a command's wait: a buffer that nothing holds is destroyed, and cannot be submitted.
#[cfg(not(target_family = "wasm"))]
pub(crate) type Used = Box<dyn Any + Send>;
#[cfg(target_family = "wasm")]
pub(crate) type Used = Box<dyn Any>;

#[derive(Default)]
pub(crate) struct Batch {
    /// The callers that have asked for runs to wait.
    pub(crate) open: usize,
    waiting: Waiting,
    /// The latest batches that were submitted since a read.
    in_flight: VecDeque<Option<wgpu::SubmissionIndex>>,
}

#[derive(Default)]
pub(crate) struct Waiting {
    /// One for all of them, since each encoder takes a pool of the driver's memory.
    pub(crate) encoder: Option<wgpu::CommandEncoder>,
    /// The buffers that uploads among the commands copy from.
    pub(crate) staging: Vec<Buffer>,
    /// By command.
    used: Vec<Used>,
    instructions: u64,
    live_bytes_before: u64,
}

impl Batch {
    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.encoder.is_none()
    }

    pub(crate) fn has_room_for(&self, instructions: u64) -> bool {
        let waiting = &self.waiting;
        let fits = waiting.used.len() < MOST_COMMANDS
            && waiting.instructions.saturating_add(instructions) <= SUBMIT_BUDGET
            && live_bytes() <= waiting.live_bytes_before + MOST_NEW_BYTES;
        fits || self.is_empty()
    }

    /// The encoder in which to record one more command.
    pub(crate) fn add(&mut self, device: &wgpu::Device, instructions: u64, used: Used) -> &mut wgpu::CommandEncoder {
        let waiting = &mut self.waiting;
        waiting.used.push(used);
        waiting.instructions = waiting.instructions.saturating_add(instructions);
        waiting.encoder.get_or_insert_with(|| {
            waiting.live_bytes_before = live_bytes();
            device.create_command_encoder(&Default::default())
        })
    }

    pub(crate) fn add_upload(&mut self, device: &wgpu::Device, from: Buffer, to: &Buffer, size: u64) {
        self.add(device, 0, Box::new(to.clone())).copy_buffer_to_buffer(&from, 0, to, 0, size);
        self.waiting.staging.push(from);
    }

    pub(crate) fn take(&mut self) -> Waiting {
        std::mem::take(&mut self.waiting)
    }

    /// Notes a submit, and gives an earlier one to wait for if the host is too far ahead of the device.
    pub(crate) fn overdue(&mut self, submitted: Option<wgpu::SubmissionIndex>) -> Option<wgpu::SubmissionIndex> {
        self.in_flight.push_back(submitted);
        if self.in_flight.len() > RUNS_IN_FLIGHT { self.in_flight.pop_front().flatten() } else { None }
    }

    /// The host is about to wait for all that has been submitted.
    pub(crate) fn catch_up(&mut self) {
        self.in_flight.clear();
    }
}
