//! A card's primary context: what it owns, and the running of its queued work.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::Instant;

use super::Handle;
use super::memory::{Pinned, Transfer};
use crate::machine::{Faults, Heap, Launch};
use crate::ptx::Module;
use crate::settings::{Card, Fault, SETTINGS};
use crate::status::{Outcome, Status};

/// By ordinal.
static CONTEXTS: LazyLock<Vec<Mutex<Option<Context>>>> =
    LazyLock::new(|| SETTINGS.cards.iter().map(|_| Mutex::default()).collect());

thread_local! {
    /// The thread's contexts, the current one last.
    pub static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

pub struct Context {
    pub handle: Handle,
    pub card: Card,
    pub retains: usize,
    pub heap: Heap,
    pub pinned: Pinned,
    pub modules: Table<Module>,
    pub functions: Table<Function>,
    pub streams: Table<Stream>,
    pub events: Table<Event>,
    pub graphs: Table<Vec<Work>>,
    pub executables: Table<Arc<[Work]>>,
    kernels_run: u64,
    /// Once set, every call gives it.
    sticky: Option<Status>,
}

pub struct Function {
    pub module: Handle,
    /// Among the module's kernels.
    pub position: usize,
    /// Of dynamic shared memory, once that has been set.
    pub allowed_bytes: Option<usize>,
}

#[derive(Default)]
pub struct Stream {
    pub queue: VecDeque<Work>,
    /// How much work has left the queue.
    pub done: usize,
    pub capture: Option<Outcome<Vec<Work>>>,
}

#[derive(Default)]
pub struct Event {
    /// The stream of its latest record, and how much of that stream's work must be done to reach it.
    pub position: Option<(Handle, usize)>,
    pub reached: Option<Instant>,
}

#[derive(Clone)]
pub enum Work {
    Launch { module: Handle, launch: Launch },
    Transfer(Transfer),
    Record(Handle),
    Graph(Arc<[Work]>),
}

fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(0x10, Ordering::Relaxed)
}

pub struct Table<T> {
    noun: &'static str,
    items: HashMap<Handle, T>,
}

impl<T> Table<T> {
    fn new(noun: &'static str) -> Self {
        Self { noun, items: HashMap::new() }
    }

    pub fn add(&mut self, item: T) -> Handle {
        let handle = new_handle();
        self.items.insert(handle, item);
        handle
    }

    pub fn get(&mut self, handle: Handle) -> Outcome<&mut T> {
        let stale = || Status::InvalidHandle.because(format!("{handle:#x} is no {} of this context", self.noun));
        self.items.get_mut(&handle).ok_or_else(stale)
    }

    pub fn handles(&self) -> Vec<Handle> {
        self.items.keys().copied().collect()
    }

    pub fn remove(&mut self, handle: Handle) -> Outcome {
        self.get(handle)?;
        self.items.remove(&handle);
        Ok(())
    }

    fn count(&self) -> (usize, &'static str) {
        (self.items.len(), self.noun)
    }
}

/// A card's primary context, if it is retained.
pub fn primary(ordinal: usize) -> MutexGuard<'static, Option<Context>> {
    CONTEXTS[ordinal].lock().expect("a panic ends the process")
}

pub fn with_context<T>(handle: Handle, work: impl FnOnce(&mut Context) -> Outcome<T>) -> Outcome<T> {
    for ordinal in 0..CONTEXTS.len() {
        if let Some(context) = primary(ordinal).as_mut().filter(|context| context.handle == handle) {
            return work(context);
        }
    }
    Err(Status::InvalidContext.because("a call has no live context"))
}

pub fn with_current<T>(work: impl FnOnce(&mut Context) -> Outcome<T>) -> Outcome<T> {
    let current = STACK.with_borrow(|stack| stack.last().copied().unwrap_or_default());
    with_context(current, |context| context.sticky.map_or_else(|| work(context), Err))
}

impl Context {
    pub fn new(card: Card) -> Self {
        Self {
            handle: new_handle(),
            card,
            retains: 0,
            heap: Heap::default(),
            pinned: Pinned::default(),
            modules: Table::new("module"),
            functions: Table::new("function"),
            streams: Table::new("stream"),
            events: Table::new("event"),
            graphs: Table::new("graph"),
            executables: Table::new("executable graph"),
            kernels_run: 0,
            sticky: None,
        }
    }

    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Outcome {
        let stream = self.streams.get(stream)?;
        match (&mut stream.capture, work) {
            (None, work) => stream.queue.push_back(work),
            (Some(Ok(nodes)), work @ (Work::Launch { .. } | Work::Transfer(_))) => nodes.push(work),
            _ => return Err(stream.spoil_capture()),
        }
        Ok(())
    }

    /// Runs a stream's work until `count` items of it are done, or all.
    pub fn advance(&mut self, handle: Handle, count: usize) -> Outcome {
        loop {
            let stream = self.streams.get(handle)?;
            let Some(work) = stream.queue.pop_front_if(|_| stream.done < count) else { return Ok(()) };
            stream.done += 1;
            let position = (handle, stream.done);
            self.perform(&work, position).inspect_err(|&status| self.sticky = Some(status))?;
        }
    }

    fn perform(&mut self, work: &Work, position: (Handle, usize)) -> Outcome {
        match work {
            Work::Launch { .. } if SETTINGS.has(Fault::LostAfter(self.kernels_run)) => Err(Status::Unknown),
            Work::Launch { module, launch } => {
                self.modules.get(*module)?;
                self.kernels_run += 1;
                let faults = Faults {
                    wrong_matrices: SETTINGS.has(Fault::WrongMatrices),
                    silent_copies: matches!(SETTINGS.fault, Some(Fault::SilentAfter(n)) if self.kernels_run > n),
                };
                let outcome = launch.run(&mut self.heap, faults, SETTINGS.count);
                let traffic = outcome.map_err(|finding| finding.status.because(finding.detail))?;
                if SETTINGS.count {
                    eprintln!("count: {} blocks of {} threads, {traffic}", launch.blocks, launch.threads);
                }
                Ok(())
            }
            Work::Transfer(transfer) => transfer.perform(self),
            Work::Record(event) => {
                // It may have been destroyed, or recorded again, since.
                if let Some(event) = self.events.items.get_mut(event).filter(|event| event.position == Some(position)) {
                    event.reached = Some(Instant::now());
                }
                Ok(())
            }
            Work::Graph(nodes) => nodes.iter().try_for_each(|node| self.perform(node, position)),
        }
    }

    /// The primary context may be shared with other libraries, so its users must not count on its end to clean up.
    pub fn report_leaks(&self) {
        let tables = [self.modules.count(), self.streams.count(), self.events.count()];
        let others = [self.graphs.count(), self.executables.count(), (self.pinned.count(), "pinned block")];
        for (count, noun) in tables.into_iter().chain(others).chain([(self.heap.used, "byte")]) {
            if count > 0 && self.sticky.is_none() {
                Status::Success.because(format!("leak: a context ends with {count} {noun}(s)"));
            }
        }
    }
}

impl Stream {
    /// For a call that is not allowed while the stream is being captured.
    pub fn spoil_capture(&mut self) -> Status {
        self.capture = Some(Err(Status::StreamCaptureInvalidated));
        Status::StreamCaptureUnsupported.because("this call cannot be captured")
    }
}
