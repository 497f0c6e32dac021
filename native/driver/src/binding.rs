//! What a vendor's crate must provide. CUDA and HIP have the same calls under other names, so a binding only names
//! them, and [`Context`](crate::Context) puts them in order.

#![allow(unsafe_code)]

use std::path::PathBuf;

use tensorweft_graph::{Error, Result};

use crate::driver::{Call, Direction, Handle, Kind};

/// One call of the vendor's library. Those that make something give its handle.
pub enum Request<'a> {
    MemoryInfo {
        free: &'a mut usize,
        total: &'a mut usize,
    },
    Allocate {
        bytes: usize,
    },
    /// Page-locked host memory.
    Pin {
        bytes: usize,
    },
    Copy {
        direction: Direction,
        device: Handle,
        pinned: Handle,
        bytes: usize,
        stream: Handle,
    },
    /// From what [`Binding::code`] gave.
    LoadModule {
        code: Vec<u8>,
    },
    /// The module's function [`ENTRY`](crate::ENTRY).
    GetFunction {
        module: Handle,
    },
    Launch {
        call: &'a Call<'a>,
        stream: Handle,
    },
    /// One that does not block on the default stream.
    CreateStream,
    Synchronize {
        stream: Handle,
    },
    /// All streams of all libraries.
    SynchronizeCard,
    /// In relaxed mode.
    BeginCapture {
        stream: Handle,
    },
    EndCapture {
        stream: Handle,
    },
    /// Makes a [`Kind::Graph`] of what was captured.
    Instantiate {
        captured: Handle,
    },
    DestroyCaptured {
        captured: Handle,
    },
    LaunchGraph {
        graph: Handle,
        stream: Handle,
    },
    CreateEvent,
    RecordEvent {
        event: Handle,
        stream: Handle,
    },
    WaitForEvent {
        event: Handle,
    },
    Elapsed {
        start: Handle,
        end: Handle,
        milliseconds: &'a mut f32,
    },
    Release {
        kind: Kind,
        handle: Handle,
    },
}

/// A vendor's library, on one card.
///
/// # Safety
/// Each request must make the call that it names, with the meaning that the call has in CUDA.
pub unsafe trait Binding: Send + Sync {
    /// A call that failed.
    type Fault: Into<Error>;

    /// Runs `work` with the card current, and then gives the thread back the one that it had.
    fn with_current<T>(&self, work: impl FnOnce() -> Result<T, Self::Fault>) -> Result<T, Self::Fault>;

    /// Gives the handle that was made, or else a null one.
    ///
    /// # Safety
    /// The card is current. The handles are live, are this card's and are of the right kinds, and the method of
    /// [`Driver`](crate::Driver) that needs the request has its own conditions met.
    unsafe fn call(&self, request: Request<'_>) -> Result<Handle, Self::Fault>;

    /// What the library loads for a kernel's printed source.
    fn code(&self, source: &str) -> Result<Vec<u8>>;

    /// The name of the vendor's library for all-reduce between cards, and what to ask the loader for.
    fn collectives(&self) -> (&'static str, PathBuf);

    /// Whether captured graphs replay soundly.
    fn has_graphs(&self) -> bool;
}
