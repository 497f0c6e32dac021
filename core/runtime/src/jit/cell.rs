//! A variable of a traced function: it is read as an argument, and updated in place.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tensorweft_compiler::fork::Process;
use tensorweft_graph::{Error, Result};

use crate::{Tensor, lock};

/// A tensor that was read from it keeps its values, since an update first copies what anything else holds.
pub struct Cell {
    content: Mutex<Content>,
    version: AtomicU64,
}

#[derive(Clone)]
enum Content {
    Value(Tensor),
    /// A run of this process has its array, and sets the flag as it ends.
    Lent(Process, Arc<OnceLock<()>>),
}

/// While it lives, readers of the cells that were lent to it wait.
#[derive(Default)]
pub(super) struct Loan(Arc<OnceLock<()>>);

impl Drop for Loan {
    fn drop(&mut self) {
        _ = self.0.set(());
    }
}

impl Cell {
    pub fn new(value: Tensor) -> Self {
        Self { content: Mutex::new(Content::Value(value)), version: AtomicU64::new(0) }
    }

    /// Waits for an update that another thread has begun.
    pub fn get(&self) -> Result<Tensor> {
        loop {
            let content = lock(&self.content).clone();
            match content {
                Content::Value(value) => return Ok(value),
                Content::Lent(process, ended) if process.is_current() && ended.get().is_none() => _ = ended.wait(),
                Content::Lent(_, ended) if self.is_lent_to(&ended) => {
                    let cause =
                        "a variable has no value, since the step that was updating it did not end in this process";
                    return Err(Error::invalid(cause).with_help("fork between steps, or start the child afresh"));
                }
                Content::Lent(..) => {}
            }
        }
    }

    fn is_lent_to(&self, loan: &Arc<OnceLock<()>>) -> bool {
        matches!(&*lock(&self.content), Content::Lent(_, ended) if Arc::ptr_eq(ended, loan))
    }

    /// `None` during an update.
    pub fn try_get(&self) -> Option<Tensor> {
        if let Content::Value(value) = &*lock(&self.content) { Some(value.clone()) } else { None }
    }

    pub fn set(&self, value: Tensor) {
        self.replace(Content::Value(value));
    }

    /// It differs after each change.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Relaxed)
    }

    /// Lets go of the value until the next [`Cell::set`].
    pub(super) fn lend(&self, loan: &Loan) {
        self.replace(Content::Lent(Process::current(), loan.0.clone()));
    }

    fn replace(&self, content: Content) {
        // Another library's memory is given back outside the lock.
        let _old = std::mem::replace(&mut *lock(&self.content), content);
        self.version.fetch_add(1, Ordering::Relaxed);
    }
}
