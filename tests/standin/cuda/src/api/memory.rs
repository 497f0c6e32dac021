//! Allocations and copies. Only pinned host memory is copied to and from.

use std::collections::BTreeMap;

use super::context::{Context, Work, with_current};
use super::{Handle, Out, entry_points, give};
use crate::machine::POISON;
use crate::settings::SETTINGS;
use crate::status::{Outcome, Status};

/// By address. The blocks are reached only through raw pointers, since the caller holds some too.
#[derive(Default)]
pub struct Pinned(BTreeMap<usize, Vec<u8>>);

impl Pinned {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    fn pointer(&mut self, address: usize, len: usize) -> Option<*mut u8> {
        let (start, block) = self.0.range_mut(..=address).next_back()?;
        (address - start + len <= block.len()).then(|| block.as_mut_ptr().wrapping_add(address - start))
    }
}

#[derive(Clone, Copy)]
pub struct Transfer {
    to_device: bool,
    device: u64,
    host: usize,
    len: usize,
}

impl Transfer {
    /// Checked when it is queued, and again when it runs.
    fn ends(self, context: &mut Context) -> Outcome<(*mut u8, *mut u8)> {
        let outside =
            |what: &str| Status::InvalidValue.because(format!("a copy of {} bytes is not in {what}", self.len));
        let device = context.heap.slice(self.device, self.len).ok_or_else(|| outside("one live allocation"))?;
        let host = context.pinned.pointer(self.host, self.len).ok_or_else(|| outside("one live pinned block"))?;
        Ok(if self.to_device { (host, device.as_mut_ptr()) } else { (device.as_mut_ptr(), host) })
    }

    fn enqueue(self, stream: Handle) -> Outcome {
        with_current(|context| self.ends(context).and_then(|_| context.enqueue(stream, Work::Transfer(self))))
    }

    pub fn perform(self, context: &mut Context) -> Outcome {
        let (from, to) = self.ends(context)?;
        // SAFETY: each range was just found within a block, and the API's caller leaves its own alone until it waits.
        unsafe { to.copy_from_nonoverlapping(from, self.len) };
        Ok(())
    }
}

entry_points! {
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        give(free, with_current(|context| Ok(SETTINGS.memory_bytes - context.heap.used))?)?;
        give(total, SETTINGS.memory_bytes)
    }

    fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) {
        with_current(|context| match bytes {
            0 => Err(Status::InvalidValue.because("an allocation is empty")),
            _ if bytes > SETTINGS.memory_bytes - context.heap.used => Err(Status::OutOfMemory),
            _ => give(address, context.heap.allocate(bytes)),
        })
    }

    fn cuMemFree_v2(address: u64) {
        let stale = || Status::InvalidValue.because(format!("{address:#x} is no allocation"));
        with_current(|context| context.heap.free(address).then_some(()).ok_or_else(stale))
    }

    fn cuMemAllocHost_v2(address: Out<*mut u8>, bytes: usize) {
        with_current(|context| {
            let mut block = vec![POISON as u8; bytes.max(1)];
            give(address, block.as_mut_ptr())?;
            context.pinned.0.insert(block.as_ptr().addr(), block);
            Ok(())
        })
    }

    fn cuMemFreeHost(address: usize) {
        let stale = || Status::InvalidValue.because(format!("{address:#x} is no pinned block"));
        with_current(|context| context.pinned.0.remove(&address).map(drop).ok_or_else(stale))
    }

    fn cuMemcpyHtoDAsync_v2(device: u64, host: usize, len: usize, stream: Handle) {
        Transfer { to_device: true, device, host, len }.enqueue(stream)
    }

    fn cuMemcpyDtoHAsync_v2(host: usize, device: u64, len: usize, stream: Handle) {
        Transfer { to_device: false, device, host, len }.enqueue(stream)
    }
}
