//! The targets that hiprtc's compiler library knows. Given any other, hiprtc 6.3 crashes instead of failing.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null;

use libloading::Library;
use tensorweft_driver::machine::mapped_library;

type Count = unsafe extern "C" fn(*mut usize) -> c_int;
type Name = unsafe extern "C" fn(usize, *mut *const c_char) -> c_int;

/// Whether the library lists `gfx`, or `None` if it cannot be asked. hiprtc loads it with its first program.
pub(crate) fn knows(gfx: &str) -> Option<bool> {
    // SAFETY: the library is loaded already and stays so. The types are those of `amd_comgr.h`, and a name is static.
    unsafe {
        let (library, mut count) = (Library::new(mapped_library("libamd_comgr.so")?).ok()?, 0);
        (library.get::<Count>("amd_comgr_get_isa_count").ok()?(&raw mut count) == 0).then_some(())?;
        let name_of = library.get::<Name>("amd_comgr_get_isa_name").ok()?;
        Some((0..count).any(|index| {
            let mut name = null();
            name_of(index, &raw mut name) == 0 && CStr::from_ptr(name).to_string_lossy().ends_with(&format!("--{gfx}"))
        }))
    }
}
