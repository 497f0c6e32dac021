//! Devices and their options.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use tensorweft::{Device, DeviceOptions};

use crate::arguments::{c_text, changeable, free, given, handle, result, text};
use crate::status::{WeftStatus, guarded};

/// How a device is opened, and what it must be. A requirement is never waived.
pub struct WeftDeviceOptions(DeviceOptions);

/// Somewhere to compute: the CPU or a GPU.
pub struct WeftDevice {
    pub(crate) device: Device,
    id: CString,
    name: CString,
    reason: CString,
}

/// Makes the default options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_new(options: *mut *mut WeftDeviceOptions) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointer.
        *unsafe { result("options", options, null_mut()) }? = handle(WeftDeviceOptions(DeviceOptions::default()));
        Ok(())
    })
}

unsafe fn change(options: *mut WeftDeviceOptions, setter: impl FnOnce(DeviceOptions) -> DeviceOptions) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    guarded(|| unsafe { changeable("options", options) }.map(|options| options.0 = setter(options.0.clone())))
}

/// The threads that work on the CPU. By default they are all that the machine and its scheduler allow.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_threads(options: *mut WeftDeviceOptions, threads: usize) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| options.threads(threads)) }
}

/// Whether f32 matmuls and convs may round their operands to TF32, on CUDA from compute capability 8.0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_tf32(options: *mut WeftDeviceOptions, tf32: bool) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| options.tf32(tf32)) }
}

/// Whether f32 matmuls and convs may round their operands to bf16, on a CPU that is faster so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_bf16(options: *mut WeftDeviceOptions, bf16: bool) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| options.bf16(bf16)) }
}

/// This process's number among those that share the node's GPUs. A name without a number then means the GPU at that
/// place.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_local_rank(
    options: *mut WeftDeviceOptions,
    local_rank: usize,
) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| options.local_rank(local_rank)) }
}

/// Requires CUDA, with at least this compute capability.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_min_compute_capability(
    options: *mut WeftDeviceOptions,
    major: u32,
    minor: u32,
) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| options.min_compute_capability(major, minor)) }
}

/// Requires a GPU with at least this much memory in all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_min_memory(options: *mut WeftDeviceOptions, bytes: u64) -> WeftStatus {
    // SAFETY: the caller vouches for the handle.
    unsafe { change(options, |options| options.min_memory(bytes)) }
}

/// Frees options. Devices that were opened with them stay as they are.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_options_free(options: *mut WeftDeviceOptions) {
    // SAFETY: the caller vouches for the handle.
    unsafe { free(options) }
}

/// Opens "cpu", "gpu", "cuda[:N]", "rocm[:N]" or "wgpu[:N]"; another is never used in its place. "auto" is what
/// WEFT_DEVICE names, or else the best hardware GPU, or else the CPU. `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_open(
    name: *const c_char,
    options: *const WeftDeviceOptions,
    device: *mut *mut WeftDevice,
) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, name, options) =
            unsafe { (result("device", device, null_mut())?, text("name", name)?, options.as_ref()) };
        let options = options.map(|options| options.0.clone()).unwrap_or_default();
        let device = Device::open_with(name, &options)?;
        let [id, name, reason] = [&device.info().id, &device.info().name, device.reason()].map(c_text);
        *place = handle(WeftDevice { device, id, name, reason });
        Ok(())
    })
}

unsafe fn tell(device: *const WeftDevice, place: *mut *const c_char, pick: fn(&WeftDevice) -> &CString) -> WeftStatus {
    guarded(|| {
        // SAFETY: the caller vouches for the pointers.
        let (place, device) = unsafe { (result("text", place, null())?, given("device", device)?) };
        *place = pick(device).as_ptr();
        Ok(())
    })
}

/// Which device this is, such as "cuda:0". Here and below, the text lasts as long as the handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_id(device: *const WeftDevice, text: *mut *const c_char) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { tell(device, text, |device| &device.id) }
}

/// What the hardware or its driver calls itself.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_name(device: *const WeftDevice, text: *mut *const c_char) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { tell(device, text, |device| &device.name) }
}

/// Why this device was chosen, and why any better one was passed over. It is for people.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_reason(device: *const WeftDevice, text: *mut *const c_char) -> WeftStatus {
    // SAFETY: the caller vouches for the pointers.
    unsafe { tell(device, text, |device| &device.reason) }
}

/// Frees the handle. The device stays open while a model or a tensor is on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn weft_device_free(device: *mut WeftDevice) {
    // SAFETY: the caller vouches for the handle.
    unsafe { free(device) }
}
