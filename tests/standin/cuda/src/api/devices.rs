//! Start-up, cards and their primary contexts.

use std::ffi::c_char;
use std::sync::atomic::{AtomicBool, Ordering};

use super::context::{Context, STACK, primary, with_context};
use super::{Handle, Out, entry_points, give, give_text};
use crate::settings::{Card, Fault, SETTINGS};
use crate::status::{self, Outcome, Status};

const MULTIPROCESSOR_COUNT: u32 = 16;
const INTEGRATED: u32 = 18;
const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
const COMPUTE_CAPABILITY_MINOR: u32 = 76;

static INITIALISED: AtomicBool = AtomicBool::new(false);

fn cards() -> Outcome<&'static [Card]> {
    if INITIALISED.load(Ordering::Relaxed) { Ok(&SETTINGS.cards) } else { Err(Status::NotInitialized) }
}

fn card(device: i32) -> Outcome<Card> {
    cards()?.get(device as usize).copied().ok_or(Status::InvalidDevice)
}

entry_points! {
    fn cuGetErrorName(code: u32, name: Out<*const c_char>) {
        let known = status::name_of(code);
        give(name, known.map_or(std::ptr::null(), |name| name.as_ptr()))?;
        known.map(drop).ok_or(Status::InvalidValue)
    }

    fn cuDriverGetVersion(version: Out<i32>) {
        give(version, SETTINGS.version)
    }

    fn cuInit(flags: u32) {
        match flags {
            1.. => return Err(Status::InvalidValue),
            _ if SETTINGS.has(Fault::Mismatch) => return Err(Status::SystemDriverMismatch),
            _ if SETTINGS.cards.is_empty() => return Err(Status::NoDevice),
            _ => INITIALISED.store(true, Ordering::Relaxed),
        }
        Ok(())
    }

    fn cuDeviceGetCount(count: Out<i32>) {
        give(count, cards()?.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        card(ordinal).and_then(|_| give(device, ordinal))
    }

    fn cuDeviceGetName(name: *mut u8, len: i32, device: i32) {
        let Card { major, minor, .. } = card(device)?;
        let model = SETTINGS.name.clone().unwrap_or_else(|| format!("sm_{major}{minor}"));
        // SAFETY: the caller gives the buffer's length.
        unsafe { give_text(name, len.max(0) as usize, &format!("Stand-in {model}")) }
    }

    fn cuDeviceGetPCIBusId(id: *mut u8, len: i32, device: i32) {
        // SAFETY: the caller gives the buffer's length.
        unsafe { give_text(id, len.max(0) as usize, &format!("0000:{:02X}:00.0", 0xa1 + card(device)?.slot)) }
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: i32) {
        card(device).and_then(|_| give(bytes, SETTINGS.memory_bytes))
    }

    fn cuDeviceGetAttribute(value: Out<i32>, attribute: u32, device: i32) {
        match attribute {
            MULTIPROCESSOR_COUNT => card(device).and_then(|_| give(value, SETTINGS.cores)),
            INTEGRATED => card(device).and_then(|_| give(value, SETTINGS.integrated.into())),
            COMPUTE_CAPABILITY_MAJOR => give(value, card(device)?.major as i32),
            COMPUTE_CAPABILITY_MINOR => give(value, card(device)?.minor as i32),
            _ => Err(Status::InvalidValue.because(format!("the attribute {attribute} is not modelled"))),
        }
    }

    fn cuDevicePrimaryCtxRetain(handle: Out<Handle>, device: i32) {
        let card = card(device)?;
        let mut primary = primary(device as usize);
        let context = primary.get_or_insert_with(|| Context::new(card));
        context.retains += 1;
        give(handle, context.handle)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        card(device)?;
        let mut primary = primary(device as usize);
        let context = primary.as_mut().ok_or_else(|| Status::InvalidContext.because("a release has no retain"))?;
        context.retains -= 1;
        if context.retains == 0 {
            context.report_leaks();
            *primary = None;
        }
        Ok(())
    }

    fn cuCtxPushCurrent_v2(handle: Handle) {
        with_context(handle, |_| Ok(())).map(|()| STACK.with_borrow_mut(|stack| stack.push(handle)))
    }

    fn cuCtxPopCurrent_v2(handle: Out<Handle>) {
        let popped = STACK.with_borrow_mut(Vec::pop).ok_or_else(|| Status::InvalidContext.because("a pop has no push"))?;
        give(handle, popped).or(Ok(()))
    }
}
