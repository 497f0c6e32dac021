//! The processor time of this thread. Unlike the wall clock, it leaves out the work of a software adapter's threads.

#![allow(unsafe_code)]

use std::time::Duration;

#[cfg(unix)]
pub fn of_this_thread() -> Option<Duration> {
    let mut time = std::mem::MaybeUninit::<libc::timespec>::uninit();
    // SAFETY: the pointer is to room for a `timespec`, which is read only if the call has filled it.
    let time = unsafe {
        (libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
    };
    Some(Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?))
}

#[cfg(not(unix))]
pub fn of_this_thread() -> Option<Duration> {
    None
}
