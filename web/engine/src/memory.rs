//! Bytes on their way in from JavaScript, and the count of what is alive.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use js_sys::Uint8Array;
use tensorweft::{Error, ErrorKind};
use tensorweft_graph::Bytes;
use wasm_bindgen::prelude::*;

use crate::host::Throws;

/// Room for a file or a tensor. Unlike an argument that the bindings copy in, one that does not fit is an error.
#[wasm_bindgen]
pub struct Upload(Vec<u8>);

#[wasm_bindgen]
impl Upload {
    #[wasm_bindgen(constructor)]
    pub fn new(len: f64) -> Throws<Upload> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len as usize).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format!("there is no room for {} MiB", len as u64 >> 20)).with_help(
                "wasm holds under 2 GiB in one file or tensor, and 4 GiB in all; dispose of what is not used",
            )
        })?;
        Ok(Self(bytes))
    }

    pub fn append(&mut self, chunk: &Uint8Array) {
        let start = self.0.len();
        self.0.resize(start + chunk.length() as usize, 0);
        chunk.copy_to(&mut self.0[start..]);
    }
}

impl From<Upload> for Bytes {
    fn from(upload: Upload) -> Self {
        Self::new(upload.0)
    }
}

#[wasm_bindgen]
pub fn cpu_bytes() -> usize {
    HEAP.0.load(Relaxed)
}

#[wasm_bindgen]
pub fn gpu_bytes() -> f64 {
    tensorweft_wgpu::live_bytes() as f64
}

#[global_allocator]
static HEAP: Counted = Counted(AtomicUsize::new(0));

struct Counted(AtomicUsize);

impl Counted {
    fn count(&self, block: *mut u8, taken: usize, given_back: usize) -> *mut u8 {
        if !block.is_null() {
            self.0.fetch_add(taken.wrapping_sub(given_back), Relaxed);
        }
        block
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counted {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's duties are the same.
        self.count(unsafe { System.alloc(layout) }, layout.size(), 0)
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.count(unsafe { System.realloc(block, layout, size) }, size, layout.size())
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count(block, 0, layout.size());
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
