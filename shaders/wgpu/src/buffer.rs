//! Device memory that is counted, and given back as soon as nothing uses it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use wgpu::BufferUsages;

static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);
static MADE: AtomicU64 = AtomicU64::new(0);

/// The size of all the buffers that this process holds, on all adapters.
pub fn live_bytes() -> u64 {
    LIVE_BYTES.load(Ordering::Relaxed)
}

#[derive(Clone)]
pub(crate) struct Buffer(Arc<Owned>);

struct Owned {
    buffer: wgpu::Buffer,
    id: u64,
}

impl Buffer {
    pub(crate) fn new(buffer: wgpu::Buffer) -> Self {
        LIVE_BYTES.fetch_add(buffer.size(), Ordering::Relaxed);
        Self(Arc::new(Owned { buffer, id: MADE.fetch_add(1, Ordering::Relaxed) }))
    }

    /// No other buffer of this process has had it, and later ones have greater.
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn is(&self, size: u64, usage: BufferUsages) -> bool {
        self.size() == size && self.usage() == usage
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.0.buffer
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(self.buffer.size(), Ordering::Relaxed);
        // A cached bind group would keep the memory, and so would a browser's garbage collector, which feels no pressure
        // from it. Work that has been submitted still completes.
        self.buffer.destroy();
    }
}
