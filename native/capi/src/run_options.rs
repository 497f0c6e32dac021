//! What can end a run early.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::time::Duration;

use tensorweft::{Error, Result, RunOptions};

use crate::arguments::{changeable, free, handle, result};
use crate::status::{WeftStatus, guarded};

/// What can end a run early. Both are checked at each iteration of a loop, and on the CPU before each kernel.
pub struct WeftRunOptions(pub(crate) RunOptions);

/// Makes options under which a run goes on to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_run_options_new(options: *mut *mut WeftRunOptions) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointer.
        *unsafe { result("options", options, null_mut()) }? = handle(WeftRunOptions(RunOptions::default()));
        Ok(())
    })
}

unsafe fn change(options: *mut WeftRunOptions, setter: impl FnOnce(RunOptions) -> Result<RunOptions>) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the handle.
        let options = unsafe { changeable("options", options) }?;
        setter(options.0.clone()).map(|changed| options.0 = changed)
    })
}

/// A run that has taken this long ends with `WEFT_TIMED_OUT`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_run_options_timeout(options: *mut WeftRunOptions, seconds: f64) -> WeftStatus {
    let refusal = |_| Error::invalid(format!("`seconds` is {seconds}")).with_help("give a finite time of 0 or more");
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| Ok(options.timeout(Duration::try_from_secs_f64(seconds).map_err(refusal)?))) }
}

/// A run ends with `WEFT_INTERRUPTED` once `cancelled(context)` gives true. It is called often, on the thread of the
/// run, so it should only read a flag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_run_options_cancel_if(
    options: *mut WeftRunOptions,
    cancelled: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    context: *mut c_void,
) -> WeftStatus {
    // As a number, since a pointer may not pass between threads.
    let context = context.expose_provenance();
    let setter = |options: RunOptions| {
        let cancelled = cancelled.ok_or_else(|| Error::invalid("`cancelled` is null").with_help("give a function"))?;
        // SAFETY: the caller vouches for the function and its context, on any thread that runs with these options.
        Ok(options.cancel_if(move || unsafe { cancelled(std::ptr::with_exposed_provenance_mut(context)) }))
    };
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, setter) }
}

/// Frees options, which no run may still be using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_run_options_free(options: *mut WeftRunOptions) {
    // SAFETY: the caller vouches for the handle.
    unsafe { free(options) }
}
