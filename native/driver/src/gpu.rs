//! An open card, with what all its plans share: weights, memory, staging and modules.

use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use lru::LruCache;
use tensorweft_compiler::retention::{Ageing, MAX_AGE, Timer, is_large, justifies, start_timer};
use tensorweft_compiler::{Counter, LockGuard, Tuning, WeightStore};
use tensorweft_graph::Result;

use crate::link::{Link, Owned};
use crate::pool::{Buffer, Pool, after_out_of_memory};
use crate::staging::Staging;
use crate::weights::Uploaded;
use crate::{Driver, Handle, Kind, lock};

/// Beside those that a cached instance uses.
const CACHED_MODULES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

pub(crate) struct Gpu {
    pub(crate) link: Arc<Link>,
    /// Cleared if the driver fails to make one.
    pub(crate) graphs: AtomicBool,
    pub(crate) tuning: Arc<Tuning>,
    pub(crate) weights: WeightStore<Uploaded>,
    pub(crate) pool: Arc<Pool>,
    arena: Mutex<Option<Buffer>>,
    /// The ticks since a run needed an arena of its size.
    arena_age: AtomicUsize,
    timer: Timer,
    /// Apart, so that a thread that waits for a result does not hold up another's inputs.
    uploads: Mutex<Staging>,
    downloads: Mutex<Staging>,
    modules: Mutex<LruCache<Arc<str>, Arc<Module>>>,
}

pub(crate) struct Module {
    pub(crate) function: Handle,
    _code: Owned,
}

/// The right to queue launches, which one run has at a time, since all use the same temporaries.
pub(crate) struct ArenaLock<'a> {
    pub(crate) arena: Handle,
    _guard: LockGuard<'a, Option<Buffer>>,
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.link.opener.leak_in_child(&self.link);
    }
}

impl Ageing for Gpu {
    fn timer(&self) -> &Timer {
        &self.timer
    }

    fn tick(&self) -> bool {
        let mut arena = lock(&self.arena);
        let is_old = self.arena_age.fetch_add(1, Relaxed) >= MAX_AGE;
        if !is_old {
            return arena.as_ref().is_some_and(|arena| is_large(arena.len()));
        }
        let stale = arena.take_if(|arena| is_large(arena.len()));
        drop(arena);
        stale.into_iter().for_each(Buffer::free);
        false
    }
}

impl Gpu {
    pub(crate) fn new(id: String, driver: Box<dyn Driver>) -> Result<Self> {
        let graphs = driver.has_graphs().into();
        let link = Link::new(id, driver);
        Ok(Self {
            graphs,
            tuning: Arc::default(),
            weights: WeightStore::default(),
            pool: Pool::new(link.clone())?,
            arena: Mutex::default(),
            arena_age: AtomicUsize::new(0),
            timer: Timer::default(),
            uploads: Staging::new(link.clone()).into(),
            downloads: Staging::new(link.clone()).into(),
            modules: LruCache::sparse(CACHED_MODULES).into(),
            link,
        })
    }

    /// Not to be called under an [`ArenaLock`].
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.link.healthy()?;
        after_out_of_memory(self.pool.allocate(bytes), || {
            *lock(&self.arena) = None;
            self.pool.allocate(bytes)
        })
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate(bytes.len())?;
        self.write(&buffer, 0, bytes).map(|()| buffer)
    }

    pub(crate) fn write(&self, buffer: &Buffer, offset: usize, bytes: &[u8]) -> Result<()> {
        lock(&self.uploads).write(buffer, offset, bytes)
    }

    pub(crate) fn read(&self, buffer: &Buffer) -> Result<Vec<u8>> {
        self.link.counters.add(Counter::BytesReadBack, buffer.len());
        lock(&self.downloads).read(buffer)
    }

    /// Waits for other runs to be queued, and grows the arena to at least `bytes`.
    pub(crate) fn lock_arena(self: &Arc<Self>, bytes: usize) -> Result<ArenaLock<'_>> {
        let mut guard = lock(&self.arena);
        let arena = guard.take().filter(|arena| arena.len() >= bytes).map_or_else(|| self.pool.allocate(bytes), Ok)?;
        if is_large(arena.len()) && justifies(bytes, arena.len()) {
            self.arena_age.store(0, Relaxed);
            start_timer(self);
        }
        Ok(ArenaLock { arena: guard.insert(arena).address(), _guard: guard })
    }

    pub(crate) fn has_module(&self, source: &Arc<str>) -> bool {
        lock(&self.modules).get(source).is_some()
    }

    pub(crate) fn module(&self, source: &Arc<str>) -> Result<Arc<Module>> {
        if let Some(module) = lock(&self.modules).get(source) {
            return Ok(module.clone());
        }
        let mut function = Handle::default();
        let code = self.link.own(Kind::Module, |driver| {
            let module;
            (module, function) = driver.compile(source)?;
            Ok(module)
        })?;
        let module = Arc::new(Module { function, _code: code });
        lock(&self.modules).put(source.clone(), module.clone());
        Ok(module)
    }
}
