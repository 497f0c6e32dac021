//! Locks that a `fork` never splits. Every lock and lazy value that threads share goes through here.

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::fork::ForkGuard;

pub struct LockGuard<'a, T> {
    // Fields drop in order, so the mutex is free before a fork may go on.
    value: MutexGuard<'a, T>,
    _fork: ForkGuard,
}

/// No lock of ours guards anything that a panic could leave half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> LockGuard<'_, T> {
    let fork = ForkGuard::enter();
    LockGuard { value: mutex.lock().unwrap_or_else(PoisonError::into_inner), _fork: fork }
}

/// [`OnceLock::get_or_init`], which a forked child never finds half done.
pub fn get_or_init<T>(cell: &OnceLock<T>, init: impl FnOnce() -> T) -> &T {
    cell.get().unwrap_or_else(|| {
        let _fork = ForkGuard::enter();
        cell.get_or_init(init)
    })
}

impl<T> Deref for LockGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for LockGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}
