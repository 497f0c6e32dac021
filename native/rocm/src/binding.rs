//! One card, as a [`Binding`].

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ops::Range;
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::Mutex;

use tensorweft_driver::{Binding, Call, Context, Direction, ENTRY, Failure, Handle, Kind, Request, lock};
use tensorweft_graph::{Error, Result};

use crate::api::*;
use crate::compiler::Compiler;
use crate::diagnosis::Symptom;

/// Loading it shows whether this ROCm can compile for the card.
const EMPTY_KERNEL: &str = "extern \"C\" __global__ void weft_main() {}\n";

/// Early versions mixed up the arguments of different graphs, and 7.2 is reported to corrupt some replays.
const SOUND_GRAPHS: Range<Version> = (6, 0, 0)..(7, 2, 0);

pub(crate) struct Rocm {
    api: &'static Api,
    ordinal: i32,
    compiler: Compiler,
    /// By module. The runtime does not promise to copy the code that it loads.
    images: Mutex<BTreeMap<Handle, Vec<u8>>>,
}

#[doc(hidden)]
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let failure = match fault.code {
            OUT_OF_MEMORY => Failure::OutOfMemory,
            INVALID_VALUE | INVALID_CONFIGURATION | LAUNCH_OUT_OF_RESOURCES | NOT_SUPPORTED => Failure::Refused,
            INVALID_IMAGE | NO_BINARY_FOR_GPU | SHARED_OBJECT_INIT_FAILED | NOT_FOUND => Failure::Refused,
            CAPTURE_UNSUPPORTED | CAPTURE_INVALIDATED => Failure::Refused,
            _ => Failure::Lost,
        };
        failure.error(fault.text)
    }
}

pub(crate) fn open(api: &'static Api, ordinal: i32, compiler: Compiler) -> Result<Context<Rocm>, Symptom> {
    let gfx = compiler.gfx.clone();
    let code = compiler.code_object(EMPTY_KERNEL).map_err(|log| Symptom::NoCode(gfx.clone(), log))?;
    let context = Context::open(Rocm { api, ordinal, compiler, images: Mutex::default() })?;
    // SAFETY: the code is whole, as it came from hiprtc.
    unsafe { context.try_to_load(code) }.map_err(|fault| Symptom::NoCode(gfx, fault.text))?;
    Ok(context)
}

// SAFETY: each arm makes the call that its request names.
unsafe impl Binding for Rocm {
    type Fault = Fault;

    fn with_current<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        let mut before = 0;
        // SAFETY: the pointer is to a local, and the runtime checks the ordinal.
        unsafe {
            call!(self.api, hipGetDevice(&raw mut before))?;
            call!(self.api, hipSetDevice(self.ordinal))?;
        }
        let outcome = work();
        // SAFETY: the runtime checks the ordinal.
        _ = unsafe { call!(self.api, hipSetDevice(before)) };
        outcome
    }

    unsafe fn call(&self, request: Request<'_>) -> Result<Handle, Fault> {
        let api = self.api;
        let mut made: *mut c_void = null_mut();
        let out = &raw mut made;
        // SAFETY: the caller vouches for the request, and a module's code is kept until it is unloaded.
        unsafe {
            match request {
                Request::MemoryInfo { free, total } => call!(api, hipMemGetInfo(free, total)),
                Request::Allocate { bytes } => call!(api, hipMalloc(out, bytes)),
                Request::Pin { bytes } => call!(api, hipHostMalloc(out, bytes, 0)),
                Request::Copy { direction: Direction::ToDevice, device, pinned, bytes, stream } => {
                    call!(api, hipMemcpyHtoDAsync(device.pointer(), pinned.pointer(), bytes, stream.pointer()))
                }
                Request::Copy { direction: Direction::ToHost, device, pinned, bytes, stream } => {
                    call!(api, hipMemcpyDtoHAsync(pinned.pointer(), device.pointer(), bytes, stream.pointer()))
                }
                Request::LoadModule { code } => {
                    call!(api, hipModuleLoadData(out, code.as_ptr().cast()))?;
                    lock(&self.images).insert(Handle::of(made), code);
                    Ok(())
                }
                Request::GetFunction { module } => {
                    call!(api, hipModuleGetFunction(out, module.pointer(), ENTRY.as_ptr()))
                }
                Request::Launch { call, stream } => launch(api, call, stream),
                Request::CreateStream => call!(api, hipStreamCreateWithFlags(out, STREAM_NON_BLOCKING)),
                Request::SynchronizeCard => call!(api, hipDeviceSynchronize()),
                Request::Synchronize { stream } => call!(api, hipStreamSynchronize(stream.pointer())),
                Request::BeginCapture { stream } => {
                    call!(api, hipStreamBeginCapture(stream.pointer(), CAPTURE_MODE_RELAXED))
                }
                Request::EndCapture { stream } => call!(api, hipStreamEndCapture(stream.pointer(), out)),
                Request::Instantiate { captured } => {
                    call!(api, hipGraphInstantiateWithFlags(out, captured.pointer(), 0))
                }
                Request::DestroyCaptured { captured } => call!(api, hipGraphDestroy(captured.pointer())),
                Request::LaunchGraph { graph, stream } => call!(api, hipGraphLaunch(graph.pointer(), stream.pointer())),
                Request::CreateEvent => call!(api, hipEventCreateWithFlags(out, 0)),
                Request::RecordEvent { event, stream } => call!(api, hipEventRecord(event.pointer(), stream.pointer())),
                Request::WaitForEvent { event } => call!(api, hipEventSynchronize(event.pointer())),
                Request::Elapsed { start, end, milliseconds } => {
                    call!(api, hipEventElapsedTime(milliseconds, start.pointer(), end.pointer()))
                }
                Request::Release { kind, handle } => match kind {
                    Kind::Memory => call!(api, hipFree(handle.pointer())),
                    Kind::Pinned => call!(api, hipHostFree(handle.pointer())),
                    Kind::Module => {
                        // Taken out first, since another thread's module may get the handle once it is free.
                        let _image = lock(&self.images).remove(&handle);
                        call!(api, hipModuleUnload(handle.pointer()))
                    }
                    Kind::Event => call!(api, hipEventDestroy(handle.pointer())),
                    Kind::Graph => call!(api, hipGraphExecDestroy(handle.pointer())),
                    Kind::Queue => call!(api, hipStreamDestroy(handle.pointer())),
                },
            }
        }?;
        Ok(Handle::of(made))
    }

    fn code(&self, source: &str) -> Result<Vec<u8>> {
        self.compiler.code_object(source).map_err(|log| Failure::Refused.error(log))
    }

    fn collectives(&self) -> (&'static str, PathBuf) {
        ("RCCL", self.api.found.beside("librccl.so.1"))
    }

    fn has_graphs(&self) -> bool {
        SOUND_GRAPHS.contains(&self.api.version)
    }
}

/// # Safety
/// As for [`Binding::call`].
unsafe fn launch(api: &Api, launch: &Call<'_>, stream: Handle) -> Result<(), Fault> {
    let Call { function, groups, threads, .. } = *launch;
    // The hardware counts a grid's threads in 32 bits.
    if groups.checked_mul(threads).is_none() {
        let text = format!("{groups} groups of {threads} threads are more than a grid holds");
        return Err(Fault { code: INVALID_CONFIGURATION, text });
    }
    let mut parameters = launch.parameters();
    let (function, stream, parameters) = (function.pointer(), stream.pointer(), parameters.as_mut_ptr());
    // SAFETY: the caller vouches for the call, and the runtime copies the parameters before it returns.
    unsafe {
        call!(api, hipModuleLaunchKernel(function, groups, 1, 1, threads, 1, 1, 0, stream, parameters, null_mut()))
    }
}
