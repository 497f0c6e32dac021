//! The entry points that describe and choose cards.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint};

use crate::settings::{Card, SETTINGS};
use crate::state::*;

const ATTRIBUTE_INTEGRATED: c_int = 16;
const ATTRIBUTE_MULTIPROCESSOR_COUNT: c_int = 63;
const ATTRIBUTE_WARP_SIZE: c_int = 87;

thread_local!(static CURRENT: Cell<c_int> = const { Cell::new(0) });

fn card(ordinal: c_int) -> Result<&'static Card, Status> {
    SETTINGS.cards.get(ordinal as usize).ok_or(INVALID_DEVICE)
}

pub fn current_card() -> Result<&'static Card, Status> {
    card(CURRENT.get())
}

unsafe fn write_text(to: *mut u8, room: c_int, text: String) -> Result<(), Status> {
    let text = Some(text + "\0").filter(|text| text.len() <= room as usize).ok_or(INVALID_VALUE)?;
    // SAFETY: there is room.
    unsafe { to.copy_from(text.as_ptr(), text.len()) };
    Ok(())
}

/// Fills a `hipDeviceProp_t` of `size` bytes, whose `gcnArchName` is at `offset`.
unsafe fn properties(to: *mut u8, size: usize, offset: usize, ordinal: c_int) -> Status {
    // SAFETY: the caller has room for the structure.
    call("hipGetDeviceProperties", |_| unsafe {
        to.write_bytes(b'?', size);
        write_text(to.add(offset), 256, format!("{}:sramecc+:xnack-", card(ordinal)?.gfx))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipGetDeviceProperties(to: *mut u8, ordinal: c_int) -> Status {
    // SAFETY: this is ROCm 5's structure.
    unsafe { properties(to, 792, 396, ordinal) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipGetDevicePropertiesR0600(to: *mut u8, ordinal: c_int) -> Status {
    // SAFETY: this is ROCm 6's structure.
    unsafe { properties(to, 1472, 1160, ordinal) }
}

#[unsafe(no_mangle)]
pub extern "C" fn hipRuntimeGetVersion(version: &mut c_int) -> Status {
    *version = SETTINGS.version;
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn hipInit(flags: c_uint) -> Status {
    call("hipInit", |_| if flags == 0 { card(0).map(drop).or(Err(NO_DEVICE)) } else { Err(INVALID_VALUE) })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorName(status: Status) -> *const c_char {
    let name = match status {
        INVALID_VALUE => c"hipErrorInvalidValue",
        OUT_OF_MEMORY => c"hipErrorOutOfMemory",
        NO_DEVICE => c"hipErrorNoDevice",
        LAUNCH_FAILURE => c"hipErrorLaunchFailure",
        CAPTURE_UNSUPPORTED => c"hipErrorStreamCaptureUnsupported",
        _ => c"hipErrorUnknown",
    };
    name.as_ptr()
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDeviceCount(count: &mut c_int) -> Status {
    *count = SETTINGS.cards.len() as c_int;
    if *count == 0 { NO_DEVICE } else { 0 }
}

#[unsafe(no_mangle)]
pub extern "C" fn hipGetDevice(ordinal: &mut c_int) -> Status {
    *ordinal = CURRENT.get();
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn hipSetDevice(ordinal: c_int) -> Status {
    card(ordinal).map(|_| CURRENT.set(ordinal)).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipDeviceGetName(name: *mut u8, room: c_int, ordinal: c_int) -> Status {
    // SAFETY: the caller has that much room.
    call("hipDeviceGetName", |_| unsafe { write_text(name, room, format!("Stand-in {}", card(ordinal)?.gfx)) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hipDeviceGetPCIBusId(id: *mut u8, room: c_int, ordinal: c_int) -> Status {
    // SAFETY: the caller has that much room.
    call("hipDeviceGetPCIBusId", |_| unsafe { write_text(id, room, format!("0000:c{}:00.0", card(ordinal)?.slot)) })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceTotalMem(bytes: &mut usize, ordinal: c_int) -> Status {
    call("hipDeviceTotalMem", |_| card(ordinal).map(|_| *bytes = SETTINGS.memory_bytes))
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceGetAttribute(value: &mut c_uint, attribute: c_int, ordinal: c_int) -> Status {
    call("hipDeviceGetAttribute", |_| match attribute {
        ATTRIBUTE_INTEGRATED => card(ordinal).map(|card| *value = card.integrated.into()),
        ATTRIBUTE_MULTIPROCESSOR_COUNT => card(ordinal).map(|_| *value = SETTINGS.cores),
        ATTRIBUTE_WARP_SIZE => card(ordinal).map(|card| *value = card.wave),
        _ => Err(INVALID_VALUE),
    })
}
