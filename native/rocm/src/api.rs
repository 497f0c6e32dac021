//! The HIP runtime's entry points and constants. They are the same in `hip_runtime_api.h` of ROCm 5.7, 6.3 and 7.1,
//! but for the device properties.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use crate::diagnosis::{OLDEST_RUNTIME, Symptom};
use crate::library::{Found, entry_points};

pub(crate) const LIBRARY: &str = "libamdhip64.so";

/// A `hipError_t`.
pub(crate) type Code = c_int;

pub(crate) const INVALID_VALUE: Code = 1;
pub(crate) const OUT_OF_MEMORY: Code = 2;
pub(crate) const INVALID_CONFIGURATION: Code = 9;
pub(crate) const INSUFFICIENT_DRIVER: Code = 35;
pub(crate) const NO_DEVICE: Code = 100;
pub(crate) const INVALID_DEVICE: Code = 101;
pub(crate) const INVALID_IMAGE: Code = 200;
pub(crate) const NO_BINARY_FOR_GPU: Code = 209;
pub(crate) const SHARED_OBJECT_INIT_FAILED: Code = 303;
pub(crate) const NOT_FOUND: Code = 500;
pub(crate) const LAUNCH_OUT_OF_RESOURCES: Code = 701;
pub(crate) const NOT_SUPPORTED: Code = 801;
pub(crate) const CAPTURE_UNSUPPORTED: Code = 900;
pub(crate) const CAPTURE_INVALIDATED: Code = 901;

pub(crate) const ATTRIBUTE_INTEGRATED: c_int = 16;
pub(crate) const ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 63;
pub(crate) const ATTRIBUTE_WARP_SIZE: c_int = 87;
pub(crate) const STREAM_NON_BLOCKING: c_uint = 1;
pub(crate) const CAPTURE_MODE_RELAXED: c_int = 2;

/// Device memory, or a stream, event, module, function or graph.
type Opaque = *mut c_void;

entry_points! {
    Hip {
        hipInit(c_uint) -> Code;
        hipGetErrorName(Code) -> *const c_char;
        hipGetDeviceCount(*mut c_int) -> Code;
        hipGetDevice(*mut c_int) -> Code;
        hipSetDevice(c_int) -> Code;
        hipDeviceGetName(*mut c_char, c_int, c_int) -> Code;
        hipDeviceGetPCIBusId(*mut c_char, c_int, c_int) -> Code;
        hipDeviceTotalMem(*mut usize, c_int) -> Code;
        hipDeviceGetAttribute(*mut c_int, c_int, c_int) -> Code;
        hipMemGetInfo(*mut usize, *mut usize) -> Code;
        hipMalloc(*mut Opaque, usize) -> Code;
        hipFree(Opaque) -> Code;
        hipHostMalloc(*mut *mut c_void, usize, c_uint) -> Code;
        hipHostFree(*mut c_void) -> Code;
        hipMemcpyHtoDAsync(Opaque, *mut c_void, usize, Opaque) -> Code;
        hipMemcpyDtoHAsync(*mut c_void, Opaque, usize, Opaque) -> Code;
        hipModuleLoadData(*mut Opaque, *const c_void) -> Code;
        hipModuleGetFunction(*mut Opaque, Opaque, *const c_char) -> Code;
        hipModuleUnload(Opaque) -> Code;
        hipModuleLaunchKernel(
            Opaque, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Opaque, *mut *mut c_void, *mut *mut c_void
        ) -> Code;
        hipStreamCreateWithFlags(*mut Opaque, c_uint) -> Code;
        hipStreamSynchronize(Opaque) -> Code;
        hipDeviceSynchronize() -> Code;
        hipStreamDestroy(Opaque) -> Code;
        hipStreamBeginCapture(Opaque, c_int) -> Code;
        hipStreamEndCapture(Opaque, *mut Opaque) -> Code;
        hipGraphInstantiateWithFlags(*mut Opaque, Opaque, u64) -> Code;
        hipGraphLaunch(Opaque, Opaque) -> Code;
        hipGraphDestroy(Opaque) -> Code;
        hipGraphExecDestroy(Opaque) -> Code;
        hipEventCreateWithFlags(*mut Opaque, c_uint) -> Code;
        hipEventRecord(Opaque, Opaque) -> Code;
        hipEventSynchronize(Opaque) -> Code;
        hipEventElapsedTime(*mut f32, Opaque, Opaque) -> Code;
        hipEventDestroy(Opaque) -> Code;
    }
}

/// ROCm 6 rearranged `hipDeviceProp_t`, and gave the function that fills it a new name. The old name has meant either
/// layout since, so it is used only where the new one is absent. With each is the offset of `gcnArchName`.
const PROPERTIES: [(&str, usize); 2] = [("hipGetDevicePropertiesR0600", 1160), ("hipGetDeviceProperties", 396)];

/// Room for either layout.
#[repr(C, align(16))]
struct Properties([u8; 4096]);

/// A call that failed.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    /// Names the call and the code.
    pub(crate) text: String,
}

/// Major, minor and patch.
pub(crate) type Version = (i32, i32, i32);

pub(crate) struct Api {
    pub(crate) hip: Hip,
    pub(crate) found: Found,
    pub(crate) version: Version,
    properties: (unsafe extern "C" fn(*mut Properties, c_int) -> Code, usize),
}

/// Calls an entry point, for a `Result<(), Fault>`.
macro_rules! call {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        $api.check(stringify!($name), ($api.hip.$name)($($argument),*))
    };
}
pub(crate) use call;

impl Api {
    /// The runtime, initialised. Like the runtime itself, this makes one attempt in a process.
    pub(crate) fn get() -> Result<&'static Self, Symptom> {
        static API: OnceLock<Result<Api, Symptom>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(Symptom::clone)
    }

    fn load() -> Result<Self, Symptom> {
        let (found, mut number) = (Found::search(LIBRARY)?, 0);
        // SAFETY: this is the header's signature.
        let code = unsafe {
            found.symbol::<unsafe extern "C" fn(*mut c_int) -> Code>("hipRuntimeGetVersion")?(&raw mut number)
        };
        let version = (number / 10_000_000, number / 100_000 % 100, number % 100_000);
        if code == 0 && version < OLDEST_RUNTIME {
            return Err(Symptom::OldRuntime(version));
        }
        // SAFETY: both functions take a pointer to the properties, and a device.
        let [new, old] = PROPERTIES.map(|(name, offset)| unsafe { found.symbol(name) }.map(|get| (get, offset)));
        let api = Self { hip: Hip::resolve(&found)?, found, version, properties: new.or(old)? };
        // SAFETY: the flags must be zero.
        unsafe { call!(api, hipInit(0)) }?;
        api.check("hipRuntimeGetVersion", code)?;
        Ok(api)
    }

    /// The card's target with its features, such as `gfx90a:sramecc+:xnack-`.
    pub(crate) fn target_id(&self, ordinal: i32) -> Result<String, Fault> {
        let ((get, offset), mut properties) = (self.properties, Properties([0; _]));
        // SAFETY: the buffer is larger than the structure, and aligned as strictly.
        self.check("hipGetDeviceProperties", unsafe { get(&raw mut properties, ordinal) })?;
        Ok(tensorweft_driver::text_in(&properties.0[offset..]))
    }

    pub(crate) fn check(&self, call: &str, code: Code) -> Result<(), Fault> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the runtime gives a static string for every code, known or not.
        let name = unsafe { CStr::from_ptr((self.hip.hipGetErrorName)(code)) };
        Err(Fault { code, text: format!("{call} gave {} ({code})", name.to_string_lossy()) })
    }
}
