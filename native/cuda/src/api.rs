//! The driver's entry points.
//!
//! Their types are cudarc's, and the build fails unless each has the signature that cudarc has from `cuda.h`. They
//! are called through a table, and not through cudarc's wrappers, for three reasons: those panic on a missing symbol,
//! prefer a toolkit's stub to the driver, and return an enum that a newer driver's error codes would not fit.

#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{self, *};
use libloading::Library;

use crate::diagnosis::{OLDEST_DRIVER, Symptom};

/// The name under which the driver installs itself. `libcuda.so` is for linking, and is often a stub.
pub(crate) const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// A `CUresult`.
pub(crate) type Code = u32;

/// A call that failed.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    /// Names the call and the code.
    pub(crate) text: String,
}

impl Fault {
    pub(crate) fn is(&self, result: CUresult) -> bool {
        self.code == result as Code
    }
}

macro_rules! entry_points {
    ($($name:ident($($parameter:ty),*);)* @optional $($newer:ident($($its:ty),*);)*) => {
        pub(crate) struct Api {
            /// 1000 × major + 10 × minor of the newest CUDA that the driver serves.
            pub(crate) version: i32,
            error_name: unsafe extern "C" fn(Code, *mut *const c_char) -> Code,
            $(pub(crate) $name: unsafe extern "C" fn($($parameter),*) -> Code,)*
            $(pub(crate) $newer: Option<unsafe extern "C" fn($($its),*) -> Code>,)*
        }

        $(const _: unsafe fn($($parameter),*) -> CUresult = sys::$name;)*
        $(const _: unsafe fn($($its),*) -> CUresult = sys::$newer;)*

        impl Api {
            fn resolve(library: &'static Library, version: i32) -> Result<Self, Symptom> {
                // SAFETY: the assertions above hold each type to the header's.
                unsafe {
                    let error_name = symbol(library, "cuGetErrorName")?;
                    Ok(Self {
                        version,
                        error_name,
                        $($name: symbol(library, stringify!($name))?,)*
                        $($newer: symbol(library, stringify!($newer)).ok(),)*
                    })
                }
            }
        }
    };
}

entry_points! {
    cuInit(c_uint);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut CUdeviceptr, usize);
    cuMemFree_v2(CUdeviceptr);
    cuMemAllocHost_v2(*mut *mut c_void, usize);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream);
    cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream);
    cuModuleLoadDataEx(*mut CUmodule, *const c_void, c_uint, *mut CUjit_option, *mut *mut c_void);
    cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char);
    cuModuleUnload(CUmodule);
    cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int);
    cuLaunchKernel(
        CUfunction, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, CUstream, *mut *mut c_void, *mut *mut c_void
    );
    cuStreamCreate(*mut CUstream, c_uint);
    cuStreamSynchronize(CUstream);
    cuCtxSynchronize();
    cuStreamDestroy_v2(CUstream);
    cuStreamBeginCapture_v2(CUstream, CUstreamCaptureMode);
    cuStreamEndCapture(CUstream, *mut CUgraph);
    cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, u64);
    cuGraphLaunch(CUgraphExec, CUstream);
    cuGraphDestroy(CUgraph);
    cuGraphExecDestroy(CUgraphExec);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventRecord(CUevent, CUstream);
    cuEventSynchronize(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventDestroy_v2(CUevent);

    @optional
    cuTensorMapEncodeTiled(
        *mut CUtensorMap, CUtensorMapDataType, u32, *mut c_void, *const u64, *const u64, *const u32, *const u32,
        CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill
    );
    cuTensorMapEncodeIm2col(
        *mut CUtensorMap, CUtensorMapDataType, u32, *mut c_void, *const u64, *const u64, *const c_int, *const c_int,
        u32, u32, *const u32, CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill
    );
}

/// Calls an entry point, for a `Result<(), Fault>`.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        $api.check(stringify!($name), ($api.$name)($($argument),*))
    };
}
pub(crate) use call;

/// # Safety
/// `F` is the function's type.
unsafe fn symbol<F: Copy>(library: &'static Library, name: &'static str) -> Result<F, Symptom> {
    // SAFETY: the caller vouches for the type, and the library is never closed.
    unsafe { library.get::<F>(name) }.map(|symbol| *symbol).map_err(|_| Symptom::MissingSymbol(name))
}

/// The driver's own name goes first. A stub claims that name too, so once loaded it would be given out in its place.
fn library() -> Result<&'static Library, Symptom> {
    // SAFETY: the driver's initialisers are sound to run on any thread.
    match unsafe { Library::new(LIBRARY) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        // SAFETY: as above. `culib` panics only where `is_culib_present` is false.
        Err(error) => unsafe { is_culib_present().then(|| culib()) }
            .ok_or_else(|| Symptom::NoLibrary(tensorweft_driver::machine::loader_message(&error))),
    }
}

impl Api {
    /// The driver, initialised. Like the driver itself, this makes one attempt in a process.
    pub(crate) fn get() -> Result<&'static Self, Symptom> {
        static API: OnceLock<Result<Api, Symptom>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(Symptom::clone)
    }

    fn load() -> Result<Self, Symptom> {
        let (library, mut version) = (library()?, 0);
        // SAFETY: this is the header's signature, and the call needs no `cuInit`.
        let code = unsafe {
            symbol::<unsafe extern "C" fn(*mut c_int) -> Code>(library, "cuDriverGetVersion")?(&raw mut version)
        };
        match code {
            0 if version < OLDEST_DRIVER => return Err(Symptom::OldDriver(version)),
            // Stubs from before there was a code for them answer every call with -1.
            _ if code == CUresult::CUDA_ERROR_STUB_LIBRARY as Code || code == Code::MAX => return Err(Symptom::Stub),
            _ => {}
        }
        let api = Self::resolve(library, version)?;
        // SAFETY: the flags must be zero.
        unsafe { call!(api, cuInit(0)) }?;
        Ok(api)
    }

    pub(crate) fn check(&self, call: &str, code: Code) -> Result<(), Fault> {
        if code == 0 {
            return Ok(());
        }
        let mut name = std::ptr::null();
        // SAFETY: the driver gives a static string, or null for a code that it does not know.
        let name = unsafe {
            (self.error_name)(code, &raw mut name);
            if name.is_null() { c"an unknown error" } else { CStr::from_ptr(name) }
        };
        Err(Fault { code, text: format!("{call} gave {} ({code})", name.to_string_lossy()) })
    }
}
