//! Makes `fork` wait until no other thread is in a critical section.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay locked for good.

use std::marker::PhantomData;

use tensorweft_graph::{Error, ErrorKind, Result};

/// While one lives, no other thread can fork. They may nest. Its holder must not wait for a thread that may fork, and
/// so not for Python's GIL.
pub struct ForkGuard(PhantomData<*const ()>);

impl ForkGuard {
    pub fn enter() -> Self {
        #[cfg(unix)]
        gate::enter();
        Self(PhantomData)
    }
}

#[cfg(unix)]
impl Drop for ForkGuard {
    fn drop(&mut self) {
        gate::leave();
    }
}

/// A number that differs in a forked child. Threads that were started under another are gone.
pub fn generation() -> usize {
    #[cfg(unix)]
    return gate::generation();
    #[cfg(not(unix))]
    0
}

/// The process that something was made in, as against its forked children.
#[derive(Clone, Copy)]
pub struct Process(usize);

impl Process {
    pub fn current() -> Self {
        Self(generation())
    }

    #[inline]
    pub fn is_current(self) -> bool {
        !cfg!(unix) || self.0 == generation()
    }

    /// Refuses a child the GPU that this process opened: the driver's threads are gone there, and a call may never return.
    #[inline]
    pub fn check_gpu(self, device: &str) -> Result<()> {
        if self.is_current() {
            return Ok(());
        }
        let message = format!("{device} cannot be used in a process that was forked after its driver was opened");
        Err(Error::new(ErrorKind::DeviceUnavailable, message).with_help(
            "fork before the GPU is first used, start the child afresh (in Python, with multiprocessing's \"spawn\"), \
             or use the cpu device there",
        ))
    }

    /// In a child, keeps `shared` from ever being dropped, as that would call the parent's driver.
    pub fn leak_in_child<T: Clone>(self, shared: &T) {
        if !self.is_current() {
            std::mem::forget(shared.clone());
        }
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod gate {
    use std::cell::Cell;
    use std::sync::atomic::Ordering::{Relaxed, SeqCst};
    use std::sync::atomic::{AtomicBool, AtomicUsize};
    use std::thread::sleep;
    use std::time::Duration;

    const POLL: Duration = Duration::from_micros(200);
    /// How long a thread gives way to a waiting fork. Not for ever, as a thread inside may be waiting for this one.
    const POLLS_TO_GIVE_WAY: usize = 5000;
    const FORKING: usize = usize::MAX;

    /// How many threads hold a guard, or `FORKING`.
    static INSIDE: AtomicUsize = AtomicUsize::new(0);
    static WAITING_FORKS: AtomicUsize = AtomicUsize::new(0);
    static GENERATION: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

    pub fn enter() {
        if DEPTH.replace(DEPTH.get() + 1) > 0 {
            return;
        }
        register();
        for _ in (0..POLLS_TO_GIVE_WAY).take_while(|_| WAITING_FORKS.load(Relaxed) > 0) {
            sleep(POLL);
        }
        while INSIDE.fetch_update(SeqCst, SeqCst, |inside| (inside != FORKING).then(|| inside + 1)).is_err() {
            sleep(POLL);
        }
    }

    pub fn leave() {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            INSIDE.fetch_sub(1, SeqCst);
        }
    }

    pub fn generation() -> usize {
        register();
        GENERATION.load(Relaxed)
    }

    fn register() {
        static REGISTERED: AtomicBool = AtomicBool::new(false);
        if !REGISTERED.load(Relaxed) && !REGISTERED.swap(true, SeqCst) {
            // SAFETY: the handlers only use atomics and a thread-local without a destructor, and sleep.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        }
    }

    /// A driver that is called under one of our locks may fork to start a program. That cannot wait for itself.
    fn may_wait() -> bool {
        DEPTH.get() == 0
    }

    extern "C" fn before_fork() {
        if may_wait() {
            WAITING_FORKS.fetch_add(1, SeqCst);
            while INSIDE.compare_exchange(0, FORKING, SeqCst, SeqCst).is_err() {
                sleep(POLL);
            }
            WAITING_FORKS.fetch_sub(1, SeqCst);
        }
    }

    extern "C" fn in_parent() {
        if may_wait() {
            INSIDE.store(0, SeqCst);
        }
    }

    extern "C" fn in_child() {
        INSIDE.store(DEPTH.get().min(1), SeqCst);
        WAITING_FORKS.store(0, SeqCst);
        GENERATION.fetch_add(1, SeqCst);
    }
}

#[cfg(all(test, unix))]
#[allow(unsafe_code)]
mod tests {
    use std::sync::{Mutex, OnceLock, mpsc};
    use std::time::Duration;

    use crate::{get_or_init, lock};

    /// Forks while another thread is in the section that `hold` opens around its argument.
    fn child_succeeds(hold: impl FnOnce(&dyn Fn()) + Send, child: impl FnOnce() -> bool) -> bool {
        let (entered, has_entered) = mpsc::channel();
        let linger = move || {
            entered.send(()).unwrap();
            std::thread::sleep(Duration::from_millis(100));
        };
        std::thread::scope(|scope| {
            scope.spawn(move || hold(&linger));
            has_entered.recv().unwrap();
            let mut status = -1;
            // SAFETY: the child only takes the lock under test, and exits at once.
            unsafe {
                let process = libc::fork();
                if process == 0 {
                    libc::alarm(10);
                    libc::_exit(i32::from(!child()));
                }
                libc::waitpid(process, &raw mut status, 0);
            }
            status == 0
        })
    }

    #[test]
    fn a_child_finds_locks_free_and_their_values_whole() {
        let count = Mutex::new(0);
        let change = |linger: &dyn Fn()| {
            let mut count = lock(&count);
            linger();
            *count = 1;
        };
        assert!(child_succeeds(change, || *lock(&count) == 1));

        let cell = OnceLock::new();
        let fill = |linger: &dyn Fn()| _ = get_or_init(&cell, linger);
        assert!(child_succeeds(fill, || cell.get().is_some()));
    }
}
