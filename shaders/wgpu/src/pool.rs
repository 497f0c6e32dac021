//! Buffers that nothing uses any more. A run that is repeated gets the same ones, and so keeps its bind groups.

use std::collections::VecDeque;
use std::sync::Mutex;

use wgpu::BufferUsages;

use crate::buffer::Buffer;
use crate::{IN_BROWSER, lock};

const IDLE_BUFFERS: usize = 1024;
const IDLE_BYTES: u64 = if IN_BROWSER { 64 << 20 } else { 256 << 20 };
/// A buffer that has been idle for this many submits is of a size that is no longer used.
const IDLE_SUBMITS: u64 = 64;
const LARGE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(crate) struct Pool(Mutex<Idle>);

#[derive(Default)]
struct Idle {
    /// The longest idle first, each with the number of submits at which it came back.
    buffers: VecDeque<(Buffer, u64)>,
    bytes: u64,
    submits: u64,
}

impl Idle {
    fn trim(&mut self) {
        while let Some((oldest, since)) = self.buffers.front() {
            if self.buffers.len() <= IDLE_BUFFERS && self.bytes <= IDLE_BYTES && self.submits - since <= IDLE_SUBMITS {
                break;
            }
            self.bytes -= oldest.size();
            self.buffers.pop_front();
        }
    }
}

impl Pool {
    /// Of those that fit, the one that was made first, whatever the order in which they came back.
    pub(crate) fn take(&self, size: u64, usage: BufferUsages) -> Option<Buffer> {
        let mut idle = lock(&self.0);
        let fitting = idle.buffers.iter().enumerate().filter(|(_, (buffer, _))| buffer.is(size, usage));
        let (at, _) = fitting.min_by_key(|(_, (buffer, _))| buffer.id())?;
        idle.bytes -= size;
        idle.buffers.remove(at).map(|(buffer, _)| buffer)
    }

    /// Work that has been submitted may still use `buffer`, since its next user submits later.
    pub(crate) fn give_back(&self, buffer: Buffer) {
        if buffer.size() > IDLE_BYTES {
            return;
        }
        let idle = &mut *lock(&self.0);
        idle.bytes += buffer.size();
        idle.buffers.push_back((buffer, idle.submits));
        idle.trim();
    }

    pub(crate) fn note_submit(&self) {
        let mut idle = lock(&self.0);
        idle.submits += 1;
        idle.trim();
    }

    pub(crate) fn free_large(&self) {
        let idle = &mut *lock(&self.0);
        idle.buffers.retain(|(buffer, _)| buffer.size() < LARGE_BYTES);
        idle.bytes = idle.buffers.iter().map(|(buffer, _)| buffer.size()).sum();
    }

    /// Frees all. Returns whether there were any.
    pub(crate) fn clear(&self) -> bool {
        !std::mem::take(&mut *lock(&self.0)).buffers.is_empty()
    }
}
