//! ROCm's runtime reports a queue error or a memory fault by calling `abort()`. Scripts expect a lost device's status.

#![allow(unsafe_code)]

use libc::{SIG_DFL, SIGABRT, STDERR_FILENO, c_int, sighandler_t};

const MESSAGE: &str = "\
error: the process was aborted while it used ROCm, which usually means that the device was lost
  help: see the runtime's message above, and look for amdgpu lines in `dmesg`
";

pub fn report_as_a_lost_device() {
    // SAFETY: the handler reads an atomic, and calls only functions that are async-signal-safe.
    unsafe { libc::signal(SIGABRT, handle as extern "C" fn(c_int) as sighandler_t) };
}

extern "C" fn handle(_: c_int) {
    // SAFETY: the pointer and the length are the message's.
    unsafe {
        if tensorweft::internal::devices::is_rocm_in_use() {
            libc::write(STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
            libc::_exit(crate::NO_DEVICE.into());
        }
        libc::signal(SIGABRT, SIG_DFL);
        libc::raise(SIGABRT);
    }
}
