//! Buffers that nothing uses any more. A run that is repeated gets the same ones, and so keeps its bind groups.

use std::collections::VecDeque;
use std::sync::Mutex;

use wgpu::BufferUsages;

use crate::buffer::Buffer;
use crate::{IN_BROWSER, lock};

const IDLE_BUFFERS: usize = 1024;
const IDLE_BYTES: u64 = if IN_BROWSER { 64 << 20 } else { 256 << 20 };

#[derive(Default)]
pub(crate) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// The longest idle first.
    buffers: VecDeque<Buffer>,
    bytes: u64,
}

impl Pool {
    /// Of those that fit, the one that was made first, whatever the order in which they came back.
    pub(crate) fn take(&self, size: u64, usage: BufferUsages) -> Option<Buffer> {
        let mut idle = lock(&self.0);
        let fitting = idle.buffers.iter().enumerate().filter(|(_, buffer)| buffer.is(size, usage));
        let (at, _) = fitting.min_by_key(|(_, buffer)| buffer.id())?;
        idle.bytes -= size;
        idle.buffers.remove(at)
    }

    /// Work that has been submitted may still use `buffer`, since its next user submits later.
    pub(crate) fn give_back(&self, buffer: Buffer) {
        if buffer.size() > IDLE_BYTES {
            return;
        }
        let mut idle = lock(&self.0);
        idle.bytes += buffer.size();
        idle.buffers.push_back(buffer);
        while idle.buffers.len() > IDLE_BUFFERS || idle.bytes > IDLE_BYTES {
            idle.bytes -= idle.buffers.pop_front().map_or(0, |oldest| oldest.size());
        }
    }

    /// Frees all. Returns whether there were any.
    pub(crate) fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.0)).buffers.is_empty()
    }
}
