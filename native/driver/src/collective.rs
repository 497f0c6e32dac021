//! All-reduce between cards, through NCCL or through RCCL, which has the same entry points. Either is opened at run
//! time.
//!
//! All-reduces have a queue of their own, so the card's main one goes on with the backward pass. The host orders the
//! two: it queues one once the main queue has reached an event, and uses the result once its queue has drained.

#![allow(unsafe_code)]

use std::any::Any;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use libloading::Library;
use tensorweft_compiler::Data;
use tensorweft_graph::{DType, Error, ErrorKind, Result};

use crate::data::GpuArray;
use crate::gpu::Gpu;
use crate::link::{Event, Owned};
use crate::machine::loader_message;
use crate::{Handle, Kind, lock};

const FLOAT32: c_int = 7;
const SUM: c_int = 0;

/// An `ncclResult_t`.
type Code = c_int;
type Opaque = *mut c_void;

/// An `ncclUniqueId`.
#[repr(C)]
struct Id([u8; 128]);

/// As `nccl.h` has them from 2.4 on.
struct Api {
    version: unsafe extern "C" fn(*mut c_int) -> Code,
    error_string: unsafe extern "C" fn(Code) -> *const c_char,
    unique_id: unsafe extern "C" fn(*mut Id) -> Code,
    init_rank: unsafe extern "C" fn(*mut Opaque, c_int, Id, c_int) -> Code,
    all_reduce: unsafe extern "C" fn(*const c_void, *mut c_void, usize, c_int, c_int, Opaque, Opaque) -> Code,
    destroy: unsafe extern "C" fn(Opaque) -> Code,
    abort: unsafe extern "C" fn(Opaque) -> Code,
}

impl Api {
    fn open(path: &PathBuf) -> Result<Self, libloading::Error> {
        // SAFETY: the library's initialisers may run on any thread, the types follow its header, and it is never
        // closed.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path)?));
            Ok(Self {
                version: *library.get("ncclGetVersion")?,
                error_string: *library.get("ncclGetErrorString")?,
                unique_id: *library.get("ncclGetUniqueId")?,
                init_rank: *library.get("ncclCommInitRank")?,
                all_reduce: *library.get("ncclAllReduce")?,
                destroy: *library.get("ncclCommDestroy")?,
                abort: *library.get("ncclCommAbort")?,
            })
        }
    }
}

/// The library for one card.
pub struct Collectives {
    /// With its version, as `NCCL 2.21.5`.
    pub name: String,
    api: Api,
    gpu: Arc<Gpu>,
}

fn unusable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::DeviceUnavailable, message)
}

fn on_card(data: &Data) -> Option<&GpuArray> {
    if let Data::Device(data) = data { (&**data as &dyn Any).downcast_ref() } else { None }
}

impl Collectives {
    /// For the card that holds `data`; `None` if that is not on a CUDA or ROCm card.
    pub fn for_card_of(data: &Data) -> Option<Result<Self>> {
        on_card(data).map(|array| Self::find(array.gpu.clone()))
    }

    fn find(gpu: Arc<Gpu>) -> Result<Self> {
        let (name, usual) = gpu.link.call(|driver| Ok(driver.collectives()))?;
        let path = match std::env::var_os("WEFT_NCCL").filter(|chosen| !chosen.is_empty()) {
            Some(chosen) if chosen == "off" => return Err(unusable("WEFT_NCCL is off")),
            Some(chosen) => chosen.into(),
            None => usual,
        };
        let api = Api::open(&path).map_err(|error| {
            unusable(format!("{name} cannot be loaded ({}); load its module, or set WEFT_NCCL", loader_message(&error)))
        })?;
        let (mut this, mut code) = (Self { name: name.into(), api, gpu }, 0);
        // SAFETY: the pointer is to a local.
        this.call("ncclGetVersion", |api| unsafe { (api.version)(&raw mut code) })?;
        // Until 2.8 the minor version had one digit.
        let major = if code < 10_000 { 1000 } else { 10_000 };
        this.name = format!("{name} {}.{}.{}", code / major, code % major / 100, code % 100);
        Ok(this)
    }

    /// Calls an entry point with the card current.
    fn call(&self, name: &str, mut entry: impl FnMut(&Api) -> Code) -> Result<()> {
        let mut code = 0;
        self.gpu.link.call(|driver| driver.with_card(&mut || code = entry(&self.api)))?;
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the library gives a static string for any code.
        let text = unsafe { CStr::from_ptr((self.api.error_string)(code)) }.to_string_lossy();
        Err(unusable(format!("{}: {name} gave {text} ({code})", self.name))
            .with_help("NCCL_DEBUG=WARN shows the cause, and WEFT_NCCL=off sums through the host"))
    }

    /// What one rank makes, and all give to [`Collectives::connect`].
    pub fn invitation(&self) -> Result<Vec<u8>> {
        let mut id = Id([0; _]);
        // SAFETY: the pointer is to a local.
        self.call("ncclGetUniqueId", |api| unsafe { (api.unique_id)(&raw mut id) }).map(|()| id.0.into())
    }

    /// Waits until every rank has called it.
    pub fn connect(self, invitation: &[u8], rank: usize, ranks: usize) -> Result<Arc<Ring>> {
        let id: [u8; _] = invitation.try_into().map_err(|_| unusable("rank 0 sent no id to connect with"))?;
        let (queue, mut made) = (self.gpu.link.own(Kind::Queue, |driver| driver.side_queue())?, std::ptr::null_mut());
        // SAFETY: the pointer is to a local, and the library checks the rest.
        self.call("ncclCommInitRank", |api| unsafe {
            (api.init_rank)(&raw mut made, ranks as c_int, Id(id), rank as c_int)
        })?;
        let (aborted, idle_events) = Default::default();
        Ok(Arc::new(Ring { library: self, communicator: Some(Handle::of(made)).into(), queue, aborted, idle_events }))
    }
}

/// This card's place among the connected ones.
pub struct Ring {
    library: Collectives,
    /// Locked while the library uses it.
    communicator: Mutex<Option<Handle>>,
    queue: Owned,
    aborted: AtomicBool,
    /// Releasing an event would wait for the main queue.
    idle_events: Mutex<Vec<Event>>,
}

impl Ring {
    /// Gives a job for any thread, which sums `bucket` in place once the work that is queued by now is done.
    pub fn sum(self: &Arc<Self>, bucket: &Data) -> Result<Box<dyn FnOnce() -> Result<()> + Send>> {
        let gpu = &self.library.gpu;
        let array = on_card(bucket).filter(|array| Arc::ptr_eq(&array.gpu, gpu) && bucket.dtype() == DType::F32);
        let buffer = &array.ok_or_else(|| Error::invalid("only f32 on the connected card can be summed"))?.buffer;
        let (address, count) = (buffer.address(), buffer.len() / DType::F32.size());
        let filled = lock(&self.idle_events).pop().map_or_else(|| Event::new(&gpu.link), Ok)?;
        filled.mark()?;
        let (ring, bucket) = (self.clone(), bucket.clone());
        Ok(Box::new(move || {
            filled.wait()?;
            lock(&ring.idle_events).push(filled);
            // SAFETY: the range is the bucket's, which is kept until the sum is done.
            let summed = unsafe { ring.all_reduce(address, count) };
            drop(bucket);
            summed
        }))
    }

    /// # Safety
    /// `count` floats at `address` are allocated on this card until the call returns.
    unsafe fn all_reduce(&self, address: Handle, count: usize) -> Result<()> {
        let (communicator, queue) = (lock(&self.communicator), self.queue.handle());
        let live = communicator.ok_or_else(|| unusable("the connection between the cards was ended"))?;
        // SAFETY: the caller vouches for the range, and the lock keeps the communicator alive.
        self.library.call("ncclAllReduce", |api| unsafe {
            (api.all_reduce)(address.pointer(), address.pointer(), count, FLOAT32, SUM, live.pointer(), queue.pointer())
        })?;
        drop(communicator);
        if self.aborted.load(Ordering::SeqCst) {
            self.abort();
        }
        // SAFETY: the queue is owned here.
        self.library.gpu.link.await_with(|driver| unsafe { driver.drain(queue) })
    }

    /// Ends the all-reduces that wait on the card, behind which freeing its memory would wait for ever. If one is just
    /// being queued, its own thread does this afterwards.
    pub fn abort(&self) {
        self.aborted.store(true, Ordering::SeqCst);
        if let Some(communicator) = self.communicator.try_lock().ok().and_then(|mut live| live.take()) {
            // SAFETY: it has been taken out, so nothing uses it again.
            _ = self.library.call("ncclCommAbort", |api| unsafe { (api.abort)(communicator.pointer()) });
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if let Some(communicator) = lock(&self.communicator).take() {
            // SAFETY: nothing else can reach it now, and each sum has been waited for.
            _ = self.library.call("ncclCommDestroy", |api| unsafe { (api.destroy)(communicator.pointer()) });
        }
    }
}
