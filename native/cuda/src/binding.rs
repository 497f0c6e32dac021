//! One card's primary context, as a [`Binding`].

#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as MOST_SHARED_BYTES;
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{CUdevice, CUjit_option, CUstream_flags, CUstreamCaptureMode};
use tensorweft_driver::{Binding, Call, Context, Direction, ENTRY, Failure, Handle, Kind, Request, text_in};
use tensorweft_graph::{Error, Result};

use crate::api::{Api, Fault, call};
use crate::diagnosis::{COMPILER_FAULTS, Symptom};
use crate::tensor_map::encode;

/// Loading it shows whether the driver can compile PTX.
const EMPTY_KERNEL: &str =
    ".version 6.0\n.target sm_61\n.address_size 64\n\n.visible .entry weft_main()\n{\n\tret;\n}\n";

/// After these the context still works. Any other error, known or not, is taken as its end.
const REFUSALS: [CUresult; 9] = [
    CUDA_ERROR_INVALID_VALUE,
    CUDA_ERROR_INVALID_IMAGE,
    CUDA_ERROR_NO_BINARY_FOR_GPU,
    CUDA_ERROR_INVALID_PTX,
    CUDA_ERROR_NOT_FOUND,
    CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES,
    CUDA_ERROR_NOT_SUPPORTED,
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
];

pub(crate) struct Cuda {
    api: &'static Api,
    device: CUdevice,
    context: Handle,
}

#[doc(hidden)]
impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            _ if COMPILER_FAULTS.iter().any(|&result| fault.is(result)) => Symptom::Failed(fault).into(),
            _ if fault.is(CUDA_ERROR_OUT_OF_MEMORY) => Failure::OutOfMemory.error(fault.text),
            _ if REFUSALS.iter().any(|&result| fault.is(result)) => Failure::Refused.error(fault.text),
            _ => Failure::Lost.error(fault.text),
        }
    }
}

pub(crate) fn open(ordinal: usize) -> Result<Context<Cuda>, Symptom> {
    let api = Api::get()?;
    let (mut device, mut context) = (0, null_mut());
    // SAFETY: the pointers are to locals.
    unsafe {
        call!(api, cuDeviceGet(&raw mut device, ordinal as i32))?;
        call!(api, cuDevicePrimaryCtxRetain(&raw mut context, device))?;
    }
    let context = Context::open(Cuda { api, device, context: Handle::of(context) })?;
    // SAFETY: it is PTX that ends in NUL.
    unsafe { context.try_to_load(terminated(EMPTY_KERNEL)) }?;
    Ok(context)
}

fn terminated(ptx: &str) -> Vec<u8> {
    CString::new(ptx).expect("printed PTX has no NUL").into_bytes_with_nul()
}

// SAFETY: each arm makes the call that its request names.
unsafe impl Binding for Cuda {
    type Fault = Fault;

    fn with_current<T>(&self, work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
        // SAFETY: the context is retained for as long as `self` lives.
        unsafe { call!(self.api, cuCtxPushCurrent_v2(self.context.pointer())) }?;
        let outcome = work();
        let mut popped = null_mut();
        // SAFETY: this pops what was pushed above.
        _ = unsafe { call!(self.api, cuCtxPopCurrent_v2(&raw mut popped)) };
        outcome
    }

    unsafe fn call(&self, request: Request<'_>) -> Result<Handle, Fault> {
        const NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let api = self.api;
        let mut made: *mut c_void = null_mut();
        let out = &raw mut made;
        // SAFETY: the caller vouches for the request, and `out` has room for any opaque pointer.
        unsafe {
            match request {
                Request::MemoryInfo { free, total } => call!(api, cuMemGetInfo_v2(free, total)),
                Request::Allocate { bytes } => {
                    let mut address = 0;
                    return call!(api, cuMemAlloc_v2(&raw mut address, bytes)).map(|()| Handle(address as usize));
                }
                Request::Pin { bytes } => call!(api, cuMemAllocHost_v2(out, bytes)),
                Request::Copy { direction: Direction::ToDevice, device, pinned, bytes, stream } => {
                    call!(api, cuMemcpyHtoDAsync_v2(device.0 as u64, pinned.pointer(), bytes, stream.pointer()))
                }
                Request::Copy { direction: Direction::ToHost, device, pinned, bytes, stream } => {
                    call!(api, cuMemcpyDtoHAsync_v2(pinned.pointer(), device.0 as u64, bytes, stream.pointer()))
                }
                Request::LoadModule { code } => return load(api, &code),
                Request::GetFunction { module } => {
                    call!(api, cuModuleGetFunction(out.cast(), module.pointer(), ENTRY.as_ptr()))
                }
                Request::Launch { call, stream } => launch(api, call, stream),
                Request::CreateStream => call!(api, cuStreamCreate(out.cast(), NON_BLOCKING)),
                Request::SynchronizeCard => call!(api, cuCtxSynchronize()),
                Request::Synchronize { stream } => call!(api, cuStreamSynchronize(stream.pointer())),
                Request::BeginCapture { stream } => call!(api, cuStreamBeginCapture_v2(stream.pointer(), RELAXED)),
                Request::EndCapture { stream } => call!(api, cuStreamEndCapture(stream.pointer(), out.cast())),
                Request::Instantiate { captured } => {
                    call!(api, cuGraphInstantiateWithFlags(out.cast(), captured.pointer(), 0))
                }
                Request::DestroyCaptured { captured } => call!(api, cuGraphDestroy(captured.pointer())),
                Request::LaunchGraph { graph, stream } => call!(api, cuGraphLaunch(graph.pointer(), stream.pointer())),
                Request::CreateEvent => call!(api, cuEventCreate(out.cast(), 0)),
                Request::RecordEvent { event, stream } => call!(api, cuEventRecord(event.pointer(), stream.pointer())),
                Request::WaitForEvent { event } => call!(api, cuEventSynchronize(event.pointer())),
                Request::Elapsed { start, end, milliseconds } => {
                    call!(api, cuEventElapsedTime(milliseconds, start.pointer(), end.pointer()))
                }
                Request::Release { kind, handle } => match kind {
                    Kind::Memory => call!(api, cuMemFree_v2(handle.0 as u64)),
                    Kind::Pinned => call!(api, cuMemFreeHost(handle.pointer())),
                    Kind::Module => call!(api, cuModuleUnload(handle.pointer())),
                    Kind::Event => call!(api, cuEventDestroy_v2(handle.pointer())),
                    Kind::Graph => call!(api, cuGraphExecDestroy(handle.pointer())),
                    Kind::Queue => call!(api, cuStreamDestroy_v2(handle.pointer())),
                },
            }
        }?;
        Ok(Handle::of(made))
    }

    fn code(&self, source: &str) -> Result<Vec<u8>> {
        Ok(terminated(source))
    }

    fn collectives(&self) -> (&'static str, PathBuf) {
        ("NCCL", "libnccl.so.2".into())
    }

    fn has_graphs(&self) -> bool {
        true
    }
}

/// A fault has the compiler's log.
///
/// # Safety
/// `ptx` ends in NUL, and a context is current.
unsafe fn load(api: &Api, ptx: &[u8]) -> Result<Handle, Fault> {
    let mut module = null_mut();
    let mut log = [0u8; 2048];
    let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(log.len())];
    let (ptx, options, values) = (ptx.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: there is a value for each option; the size is passed in its pointer's place.
    let loaded = unsafe { call!(api, cuModuleLoadDataEx(&raw mut module, ptx, 2, options, values)) };
    loaded.map(|()| Handle::of(module)).map_err(|fault| match text_in(&log) {
        log if log.is_empty() => fault,
        log => Fault { text: format!("{}: {log}", fault.text), ..fault },
    })
}

/// # Safety
/// As for [`Binding::call`].
unsafe fn launch(api: &Api, launch: &Call<'_>, stream: Handle) -> Result<(), Fault> {
    let Call { function, groups, threads, shared_bytes: shared, .. } = *launch;
    let mut parameters = launch.parameters();
    let mut maps = launch.maps().map(|(map, address)| encode(api, map, address)).collect::<Result<Vec<_>, _>>()?;
    parameters.extend(maps.iter_mut().map(|map| std::ptr::from_mut(map).cast()));
    let (function, stream, parameters) = (function.pointer(), stream.pointer(), parameters.as_mut_ptr());
    // SAFETY: the caller vouches for the call, and the driver copies the parameters before it returns.
    unsafe {
        if shared > 0 {
            call!(api, cuFuncSetAttribute(function, MOST_SHARED_BYTES, shared as i32))?;
        }
        call!(api, cuLaunchKernel(function, groups, 1, 1, threads, 1, 1, shared, stream, parameters, null_mut()))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: this balances the retain in `open`.
        _ = unsafe { call!(self.api, cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}
