//! A loaded code object.

use std::ffi::{CStr, c_char};
use std::io::Write;
use std::ops::Range;

use libloading::Library;

use crate::block::Thread;

pub type Entry = unsafe extern "C" fn(*const Thread<'_>, *const u64);

/// Mirrors the shim's.
#[repr(C)]
struct Description {
    run: Entry,
    parameter_sizes: *const c_char,
    gfx: *const c_char,
    shared_start: usize,
    shared_end: usize,
    wave: u32,
    max_threads: u32,
}

pub struct Module {
    pub run: Entry,
    pub parameter_sizes: Vec<u8>,
    pub gfx: String,
    pub shared: Range<usize>,
    pub wave: u32,
    pub max_threads: u32,
    _library: Library,
}

impl Module {
    /// Like the real runtime, this trusts the image to be whole. `None` for a code object of AMD's own.
    pub unsafe fn load(image: *const u8) -> Option<Self> {
        let mut file = tempfile::NamedTempFile::new().ok()?;
        // SAFETY: the image is a length and then a library that was built with the shim.
        unsafe {
            if image.cast::<[u8; 4]>().read() == *b"\x7fELF" {
                return None;
            }
            let len = image.cast::<usize>().read_unaligned();
            file.write_all(std::slice::from_raw_parts(image.add(size_of::<usize>()), len)).ok()?;
            let library = Library::new(file.path()).inspect_err(|error| eprintln!("stand-in: {error:?}")).ok()?;
            let description = library.get::<extern "C" fn() -> Description>("describe").ok()?();
            Some(Self {
                run: description.run,
                parameter_sizes: CStr::from_ptr(description.parameter_sizes).to_bytes().into(),
                gfx: CStr::from_ptr(description.gfx).to_string_lossy().into(),
                shared: description.shared_start..description.shared_end,
                wave: description.wave,
                max_threads: description.max_threads,
                _library: library,
            })
        }
    }
}
