//! Tensorweft for C and C++. cbindgen makes `include/tensorweft.h` from these files, so their comments are its
//! reference.
//!
//! Handles are opaque, numbers that name things are fixed for good, and options have setters. So a later version adds
//! functions and numbers, and changes none.

// The header's opening states the duties of every function's caller.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod arguments;
mod device;
mod dtype;
mod model;
mod pipeline;
mod run_options;
mod status;
mod tensor;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn weft_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
