//! Threads in wasm, where a module cannot start any: its host starts them and lends them, and the pool takes them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, Thread};

type Orders = Arc<OnceLock<Box<dyn Fn() + Send + Sync>>>;

/// A page's main thread may not wait for a lock, so all threads enlist before the pool first looks here.
static IDLE: Mutex<Vec<(Thread, Orders)>> = Mutex::new(Vec::new());
static ABANDONED: AtomicBool = AtomicBool::new(false);
thread_local!(static ORDERS: Orders = Orders::default());

fn idle() -> tensorweft_compiler::LockGuard<'static, Vec<(Thread, Orders)>> {
    tensorweft_compiler::lock(&IDLE)
}

/// Offers the calling thread, which must go on to [`serve`].
pub fn enlist() {
    idle().push((thread::current(), ORDERS.with(Arc::clone)));
}

/// Sleeps until a pool takes this thread, and then works for it.
pub fn serve() {
    let orders = ORDERS.with(Arc::clone);
    while orders.get().is_none() {
        thread::park();
    }
    orders.get().into_iter().for_each(|work| work());
}

/// Says that a lent thread has trapped, so that its task will never finish.
pub fn abandon() {
    ABANDONED.store(true, Relaxed);
}

pub(crate) fn abandoned() -> bool {
    ABANDONED.load(Relaxed)
}

pub(crate) fn available() -> usize {
    idle().len()
}

pub(crate) struct JoinHandle(Thread);

pub(crate) fn spawn(work: impl Fn() + Send + Sync + 'static) -> Option<JoinHandle> {
    let (thread, orders) = idle().pop()?;
    orders.set(Box::new(work)).ok()?;
    thread.unpark();
    Some(JoinHandle(thread))
}

impl JoinHandle {
    pub(crate) fn thread(&self) -> &Thread {
        &self.0
    }
}
