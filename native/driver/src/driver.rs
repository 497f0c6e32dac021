//! What the executor asks of an open card.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use tensorweft_graph::{Error, ErrorKind, Result};
use tensorweft_kernels::TensorMap;

/// The name of every kernel's entry point.
pub const ENTRY: &CStr = c"weft_main";

/// An address, or one of the driver's opaque pointers. Both vendors allow any thread to use either.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Handle(pub usize);

impl Handle {
    pub fn of<T>(pointer: *const T) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }

    pub(crate) fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }
}

/// What a [`Handle`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Memory,
    Pinned,
    Module,
    Event,
    Graph,
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToDevice,
    ToHost,
}

/// One launch, over a grid of one dimension.
pub struct Call<'a> {
    pub function: Handle,
    pub groups: u32,
    pub threads: u32,
    /// This and the tensor maps are for sm_90a alone; elsewhere there are none.
    pub shared_bytes: u32,
    pub(crate) buffers: Vec<u64>,
    pub(crate) words: &'a [u32],
    pub(crate) maps: &'a [TensorMap],
}

impl Call<'_> {
    /// Each with the address of its tensor. Once encoded, they follow the other parameters.
    pub fn maps(&self) -> impl Iterator<Item = (&TensorMap, Handle)> {
        self.maps.iter().map(|map| (map, Handle((self.buffers[map.place] + map.offset_bytes) as usize)))
    }

    /// A pointer to each parameter, as both vendors take them. The driver only reads them.
    pub fn parameters(&self) -> Vec<*mut c_void> {
        let buffers = self.buffers.iter().map(|address| std::ptr::from_ref(address).cast_mut().cast());
        buffers.chain(self.words.iter().map(|word| std::ptr::from_ref(word).cast_mut().cast())).collect()
    }
}

/// How bad a driver's error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    OutOfMemory,
    /// The call did nothing, and the card still works.
    Refused,
    /// Nothing that the card holds can be trusted any more.
    Lost,
}

impl Failure {
    pub fn error(self, what: impl Display) -> Error {
        match self {
            Self::OutOfMemory => Error::new(ErrorKind::OutOfMemory, format!("out of memory: {what}"))
                .with_help("use a smaller batch or input, or close other programs that use the GPU"),
            Self::Refused => Error::unsupported(format!("the driver refused the work: {what}"))
                .with_help("run on another device; this is a fault in Tensorweft or in the driver"),
            Self::Lost => Error::new(ErrorKind::DeviceUnavailable, format!("the device was lost: {what}"))
                .with_help("start the program again; if the device is lost again, look for the cause in `dmesg`"),
        }
    }
}

/// One open card with one queue. Any thread may call any method, and is left with the current card that it had.
///
/// An error of the kind [`ErrorKind::DeviceUnavailable`] is final: only `release` is called after it.
///
/// # Safety
/// Queued work must happen in order, a wait may succeed only once that work is done, and `pin` must give memory that
/// the host can read and write.
pub unsafe trait Driver: Send + Sync {
    /// The bytes that are free, and the bytes in all.
    fn memory(&self) -> Result<(usize, usize)>;

    /// Device memory, aligned to 256 bytes.
    fn allocate(&self, bytes: usize) -> Result<Handle>;

    /// Host memory that the card can copy to and from on its own.
    fn pin(&self, bytes: usize) -> Result<Handle>;

    /// A module, and its function [`ENTRY`].
    fn compile(&self, source: &str) -> Result<(Handle, Handle)>;

    fn event(&self) -> Result<Handle>;

    /// Waits for all that has been queued.
    fn synchronize(&self) -> Result<()>;

    /// Waits for other libraries' queues too.
    fn synchronize_card(&self) -> Result<()>;

    /// The name of the vendor's library for all-reduce between cards, and what to ask the loader for.
    fn collectives(&self) -> (&'static str, PathBuf);

    /// Runs `work` with the card current, as that library needs.
    fn with_card(&self, work: &mut dyn FnMut()) -> Result<()>;

    /// A further queue, for that library. Nothing orders it against the main one.
    fn side_queue(&self) -> Result<Handle>;

    /// Waits for all that has been queued there.
    ///
    /// # Safety
    /// `queue` is a live side queue of this driver.
    unsafe fn drain(&self, queue: Handle) -> Result<()>;

    /// Whether `record_graph` may be called.
    fn has_graphs(&self) -> bool;

    /// # Safety
    /// `handle` is this driver's, of this kind, and nothing uses it now or later.
    unsafe fn release(&self, kind: Kind, handle: Handle);

    /// Queues a copy.
    ///
    /// # Safety
    /// Both ranges stay allocated, and the host leaves its range alone, until the copy is done.
    unsafe fn copy(&self, direction: Direction, device: Handle, pinned: Handle, bytes: usize) -> Result<()>;

    /// Queues launches.
    ///
    /// # Safety
    /// Each call fits its function, whose module and buffers last until it is done.
    unsafe fn launch(&self, calls: &[Call<'_>]) -> Result<()>;

    /// Makes a graph of launches, and runs nothing.
    ///
    /// # Safety
    /// Each call fits its function, and no other thread is recording on this driver.
    unsafe fn record_graph(&self, calls: &[Call<'_>]) -> Result<Handle>;

    /// Queues a graph.
    ///
    /// # Safety
    /// As for `launch` of the graph's calls.
    unsafe fn launch_graph(&self, graph: Handle) -> Result<()>;

    /// Queues an event.
    ///
    /// # Safety
    /// Here and in the two methods below, the handles are live events of this driver.
    unsafe fn mark(&self, event: Handle) -> Result<()>;

    /// # Safety
    /// As for `mark`.
    unsafe fn wait(&self, event: Handle) -> Result<()>;

    /// The time between two events that have happened.
    ///
    /// # Safety
    /// As for `mark`.
    unsafe fn elapsed(&self, start: Handle, end: Handle) -> Result<Duration>;
}
