//! Computes without the GIL, and so that Ctrl-C is heard.
//!
//! Python handles a signal only when it is asked to, and a kernel cannot stop to ask. So work that may be long runs on
//! a thread of its own while the caller listens. Work that is given up ends at its next pause, or runs out unseen.

use std::cell::RefCell;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use tensorweft::{Error, ErrorKind, Result};

use crate::errors::{OrRaise, carried};

const BETWEEN_CHECKS: Duration = Duration::from_millis(50);
/// What a main thread has.
const STACK_BYTES: usize = 8 << 20;

type HelperTask = Box<dyn FnOnce() + Send>;

thread_local! {
    /// This thread's idle helper, with the process that has it: a forked child has no threads but its own.
    static HELPER: RefCell<Option<(u32, mpsc::Sender<HelperTask>)>> = const { RefCell::new(None) };
}

/// Runs the handlers of the signals that have arrived.
pub fn check_signals() -> Result<()> {
    Python::attach(|py| py.check_signals().map_err(carried))
}

/// Does `work`, and calls `check` at its pauses.
fn drive<T>(work: impl Future<Output = Result<T>>, mut check: impl FnMut() -> Result<()>) -> Result<T> {
    let mut work = pin!(work);
    pollster::block_on(poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Pending => check().map_or_else(|error| Poll::Ready(Err(error)), |()| Poll::Pending),
        done => done,
    }))
}

/// On the caller's thread, which costs nothing. Signals are heard at the work's pauses.
pub fn here<T: Send, F: Future<Output = Result<T>>>(py: Python<'_>, work: impl FnOnce() -> F + Send) -> PyResult<T> {
    let listening = || {
        let mut checked = Instant::now();
        drive(work(), || {
            if checked.elapsed() < BETWEEN_CHECKS {
                return Ok(());
            }
            checked = Instant::now();
            check_signals()
        })
    };
    py.detach(listening).or_raise()
}

/// On a helper thread, so that signals are heard at any time.
pub fn aside<T: Send + 'static, F: Future<Output = Result<T>>>(
    py: Python<'_>,
    work: impl FnOnce() -> F + Send + 'static,
) -> PyResult<T> {
    let (process, given_up, (sender, receiver)) =
        (std::process::id(), Arc::new(AtomicBool::new(false)), mpsc::channel());
    let helper = match HELPER.take() {
        Some((owner, helper)) if owner == process => helper,
        inherited => {
            // The parent's helper may have held the channel's lock, which dropping takes.
            std::mem::forget(inherited);
            start_helper()?
        }
    };
    let unwanted = given_up.clone();
    let check = move || match unwanted.load(Ordering::Relaxed) {
        true => Err(Error::new(ErrorKind::Interrupted, "the caller has gone")),
        false => Ok(()),
    };
    let job = move || _ = sender.send(catch_unwind(AssertUnwindSafe(|| drive(work(), check))));
    let wait = move || {
        helper.send(Box::new(job)).expect("a helper lives as long as its sender");
        loop {
            if let Ok(outcome) = receiver.recv_timeout(BETWEEN_CHECKS) {
                HELPER.set(Some((process, helper)));
                return outcome.unwrap_or_else(|panic| resume_unwind(panic));
            }
            check_signals().inspect_err(|_| given_up.store(true, Ordering::Relaxed))?;
        }
    };
    py.detach(wait).or_raise()
}

fn start_helper() -> PyResult<mpsc::Sender<HelperTask>> {
    let (sender, jobs) = mpsc::channel::<HelperTask>();
    let thread = std::thread::Builder::new().name("weft-python".into()).stack_size(STACK_BYTES);
    thread.spawn(move || jobs.into_iter().for_each(|job| job()))?;
    Ok(sender)
}
