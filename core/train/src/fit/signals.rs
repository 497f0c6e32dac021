//! Turns SIGTERM and SIGINT into requests to stop, for as long as a loop listens. What the process did with them before
//! is put back afterwards, which the crates for signals cannot do.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

static ARRIVED: AtomicUsize = AtomicUsize::new(0);

pub struct StopRequests {
    before: usize,
}

impl StopRequests {
    pub fn listen() -> Self {
        let before = ARRIVED.load(Ordering::Relaxed);
        #[cfg(unix)]
        unix::count_listeners(1);
        Self { before }
    }

    pub fn arrived(&self) -> bool {
        ARRIVED.load(Ordering::Relaxed) != self.before
    }
}

#[cfg(unix)]
mod unix {
    use std::sync::Mutex;

    use libc::{SA_RESTART, SIGINT, SIGTERM, c_int, sigaction, sighandler_t};

    use super::{ARRIVED, Ordering, StopRequests};

    extern "C" fn note(_: c_int) {
        ARRIVED.fetch_add(1, Ordering::Relaxed);
    }

    /// The first listener swaps the handler in, and the last swaps it out.
    pub fn count_listeners(change: isize) {
        static LISTENERS: Mutex<(isize, Vec<sigaction>)> = Mutex::new((0, Vec::new()));
        let (count, replaced) = &mut *tensorweft_compiler::lock(&LISTENERS);
        *count += change;
        // SAFETY: all zeros is a valid `sigaction`, the pointers are to live values, and the handler only adds to an atomic.
        unsafe {
            if replaced.is_empty() {
                let mut action: sigaction = std::mem::zeroed();
                action.sa_sigaction = note as extern "C" fn(c_int) as sighandler_t;
                action.sa_flags = SA_RESTART;
                *replaced = vec![action; 2];
                [SIGTERM, SIGINT]
                    .into_iter()
                    .zip(replaced)
                    .for_each(|(signal, old)| _ = sigaction(signal, &action, old));
            } else if *count == 0 {
                [SIGTERM, SIGINT]
                    .into_iter()
                    .zip(replaced.drain(..))
                    .for_each(|(signal, old)| _ = sigaction(signal, &old, std::ptr::null_mut()));
            }
        }
    }

    impl Drop for StopRequests {
        fn drop(&mut self) {
            count_listeners(-1);
        }
    }
}
