//! Bytes on their way in from JavaScript, and the count of what is alive.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use js_sys::Uint8Array;
use tensorweft::bindings::memory::Bytes;
use tensorweft::{Error, ErrorKind};
use wasm_bindgen::prelude::*;

use crate::host::Throws;
use crate::outside::{self, OutsideFile};

/// Room for a file or a tensor. Unlike an argument that the bindings copy in, one that does not fit is an error.
#[wasm_bindgen]
pub struct Upload(Place);

enum Place {
    Inside(Vec<u8>),
    Outside(OutsideFile),
}

#[wasm_bindgen]
impl Upload {
    /// If it `stays_outside` the module's memory, it keeps the chunks that it is given, which must be copies.
    #[wasm_bindgen(constructor)]
    pub fn new(len: f64, stays_outside: bool) -> Throws<Upload> {
        let mut bytes = Vec::new();
        let fits = if stays_outside { len <= isize::MAX as f64 } else { bytes.try_reserve_exact(len as usize).is_ok() };
        if !fits {
            let help = "wasm holds under 2 GiB in one file or tensor, and 4 GiB in all; dispose of what is not used";
            let message = format!("there is no room for {} MiB", len as u64 >> 20);
            return Err(Error::new(ErrorKind::OutOfMemory, message).with_help(help).into());
        }
        Ok(Self(if stays_outside { Place::Outside(OutsideFile::new()) } else { Place::Inside(bytes) }))
    }

    pub fn append(&mut self, chunk: Uint8Array) {
        match &mut self.0 {
            Place::Inside(bytes) => outside::append(bytes, &chunk),
            Place::Outside(file) => file.append(chunk),
        }
    }
}

impl From<Upload> for Bytes {
    fn from(upload: Upload) -> Self {
        match upload.0 {
            Place::Inside(bytes) => Self::new(bytes),
            Place::Outside(file) => file.into_bytes(),
        }
    }
}

#[wasm_bindgen]
pub fn cpu_bytes() -> usize {
    HEAP.0.load(Relaxed)
}

#[wasm_bindgen]
pub fn gpu_bytes() -> f64 {
    tensorweft::bindings::devices::live_bytes() as f64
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
