//! Device memory that is counted, and given back as soon as nothing uses it.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::IN_BROWSER;

static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);

/// The size of all the buffers that this process holds, on all adapters.
pub fn live_bytes() -> u64 {
    LIVE_BYTES.load(Ordering::Relaxed)
}

#[derive(Clone)]
pub(crate) struct Buffer(Arc<Owned>);

struct Owned(wgpu::Buffer);

impl Buffer {
    pub(crate) fn new(buffer: wgpu::Buffer) -> Self {
        LIVE_BYTES.fetch_add(buffer.size(), Ordering::Relaxed);
        Self(Arc::new(Owned(buffer)))
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.0.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        LIVE_BYTES.fetch_sub(self.0.size(), Ordering::Relaxed);
        // There wgpu leaves it to the garbage collector, which feels no pressure from GPU memory. Work that has been
        // submitted still completes.
        if IN_BROWSER {
            self.0.destroy();
        }
    }
}
