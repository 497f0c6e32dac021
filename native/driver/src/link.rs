//! The way to the driver: it remembers that the card was lost, and gives each of the driver's objects an owner.

#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tensorweft_compiler::fork::Process;
use tensorweft_compiler::{Counter, Counters};
use tensorweft_graph::{Error, ErrorKind, Result};

use crate::{Driver, Failure, Handle, Kind};

pub(crate) struct Link {
    pub(crate) id: String,
    pub(crate) counters: Counters,
    pub(crate) opener: Process,
    driver: Box<dyn Driver>,
    lost: OnceLock<Error>,
}

impl Link {
    pub(crate) fn new(id: String, driver: Box<dyn Driver>) -> Arc<Self> {
        Arc::new(Self { id, counters: Counters::default(), opener: Process::current(), driver, lost: OnceLock::new() })
    }

    pub(crate) fn healthy(&self) -> Result<()> {
        self.opener.check_gpu(&self.id)?;
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub(crate) fn call<T>(&self, work: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        self.healthy()?;
        work(&*self.driver).map_err(|error| match error.kind() {
            ErrorKind::DeviceUnavailable => self.lost.get_or_init(|| error.at(&self.id)).clone(),
            _ => error.at(&self.id),
        })
    }

    /// A wait that fails, whatever its code, leaves it unknown what has been computed. And a driver may report a
    /// fault only once, perhaps to another thread.
    pub(crate) fn await_with(&self, wait: impl FnOnce(&dyn Driver) -> Result<()>) -> Result<()> {
        let fatal = |error: Error| match error.kind() {
            ErrorKind::DeviceUnavailable => error,
            _ => Failure::Lost.error(error.message()),
        };
        self.counters.add(Counter::Waits, 1);
        self.call(|driver| wait(driver).map_err(fatal))?;
        self.healthy()
    }

    /// Takes charge of a handle that `make` has just had from the driver.
    pub(crate) fn own(self: &Arc<Self>, kind: Kind, make: impl FnOnce(&dyn Driver) -> Result<Handle>) -> Result<Owned> {
        self.counters.add(Counter::Buffers, matches!(kind, Kind::Memory | Kind::Pinned).into());
        Ok(Owned { handle: self.call(make)?, link: self.clone(), kind })
    }
}

/// Released on drop, once the work that may use it is done.
pub(crate) struct Owned {
    link: Arc<Link>,
    kind: Kind,
    handle: Handle,
}

impl Owned {
    pub(crate) fn handle(&self) -> Handle {
        self.handle
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.link.opener.is_current() {
            return;
        }
        _ = self.link.await_with(|driver| driver.synchronize());
        // SAFETY: this is the handle's one owner, and the queue has drained or will never run again.
        unsafe { self.link.driver.release(self.kind, self.handle) }
    }
}

/// A place in the queue.
pub(crate) struct Event(Owned);

impl Event {
    pub(crate) fn new(link: &Arc<Link>) -> Result<Self> {
        link.own(Kind::Event, |driver| driver.event()).map(Self)
    }

    pub(crate) fn mark(&self) -> Result<()> {
        // SAFETY: the event is owned here.
        self.0.link.call(|driver| unsafe { driver.mark(self.0.handle) })
    }

    pub(crate) fn wait(&self) -> Result<()> {
        // SAFETY: the event is owned here.
        self.0.link.await_with(|driver| unsafe { driver.wait(self.0.handle) })
    }

    pub(crate) fn since(&self, start: &Self) -> Result<Duration> {
        self.wait()?;
        // SAFETY: both events are borrowed from their owners.
        self.0.link.call(|driver| unsafe { driver.elapsed(start.0.handle, self.0.handle) })
    }
}
