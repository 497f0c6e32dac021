//! The entry points for memory, modules, streams, graphs and events.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::devices::current_card;
use crate::module::Module;
use crate::settings::{Fault, SETTINGS};
use crate::state::*;

const SHARED_BYTES: usize = 64 << 10;

/// Exports each function, with a body that has the state and may return early with a [`Status`].
macro_rules! exports {
    ($(fn $name:ident($state:ident $(, $parameter:ident: $ty:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($parameter: $ty),*) -> Status {
            call(stringify!($name), |$state| {
                $body;
                Ok(())
            })
        }
    )*};
}

fn require(condition: bool, otherwise: Status) -> Result<(), Status> {
    condition.then_some(()).ok_or(otherwise)
}

#[unsafe(no_mangle)]
pub extern "C" fn hipStreamSynchronize(stream: usize) -> Status {
    crate::rccl::drain(stream);
    call("hipStreamSynchronize", |state| {
        require(state.streams.get(&stream).ok_or(INVALID_HANDLE)?.is_none(), CAPTURE_UNSUPPORTED)?;
        state.advance(state.queue.len())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hipDeviceSynchronize() -> Status {
    call("hipDeviceSynchronize", |state| state.advance(state.queue.len()))
}

exports! {
    fn hipMemGetInfo(state, free: &mut usize, total: &mut usize) {
        (*free, *total) = (SETTINGS.memory_bytes - state.memory.used(), SETTINGS.memory_bytes);
    }

    fn hipMalloc(state, address: &mut usize, bytes: usize) {
        require(bytes <= SETTINGS.memory_bytes - state.memory.used(), OUT_OF_MEMORY)?;
        *address = state.memory.allocate(bytes);
    }

    fn hipFree(state, address: usize) {
        state.memory.free(address).ok_or(INVALID_VALUE)?;
    }

    fn hipHostMalloc(state, address: &mut usize, bytes: usize, _flags: c_uint) {
        *address = state.pinned.allocate(bytes);
    }

    fn hipHostFree(state, address: usize) {
        state.pinned.free(address).ok_or(INVALID_VALUE)?;
    }

    fn hipMemcpyHtoDAsync(state, device: usize, host: usize, bytes: usize, stream: usize) {
        state.submit(stream, Work::Copy { device, host, bytes, to_device: true })?;
    }

    fn hipMemcpyDtoHAsync(state, host: usize, device: usize, bytes: usize, stream: usize) {
        state.submit(stream, Work::Copy { device, host, bytes, to_device: false })?;
    }

    fn hipModuleLoadData(state, handle: &mut usize, image: *const u8) {
        // SAFETY: the caller has the image from the compiler.
        let (module, card) = (unsafe { Module::load(image) }.ok_or(INVALID_IMAGE)?, current_card()?);
        require(module.gfx == card.gfx && module.wave == card.wave, NO_BINARY_FOR_GPU)?;
        require(module.shared.len() <= SHARED_BYTES, INVALID_IMAGE)?;
        *handle = state.new_handle();
        state.modules.insert(*handle, module);
    }

    fn hipModuleGetFunction(state, function: &mut usize, module: usize, name: *const c_char) {
        // SAFETY: the name is a C string.
        require(state.modules.contains_key(&module) && unsafe { CStr::from_ptr(name) } == c"weft_main", NOT_FOUND)?;
        *function = module;
    }

    fn hipModuleUnload(state, module: usize) {
        state.modules.remove(&module).ok_or(INVALID_HANDLE)?;
    }

    fn hipModuleLaunchKernel(
        state, function: usize, blocks: c_uint, blocks_y: c_uint, blocks_z: c_uint, threads: c_uint, threads_y: c_uint,
        threads_z: c_uint, shared: c_uint, stream: usize, parameters: *const *const u64, extra: usize
    ) {
        let module = state.modules.get(&function).ok_or(INVALID_HANDLE)?;
        require([blocks_y, blocks_z, threads_y, threads_z] == [1; 4] && shared == 0 && extra == 0, INVALID_VALUE)?;
        require(blocks > 0 && (1..=module.max_threads).contains(&threads), INVALID_CONFIGURATION)?;
        require(module.gfx == current_card()?.gfx, INVALID_DEVICE)?;
        // SAFETY: the caller has a pointer to each of the kernel's parameters.
        let value = |(at, &size): (usize, &u8)| unsafe {
            let pointer = *parameters.add(at);
            if size == 8 { *pointer } else { u64::from(*pointer.cast::<u32>()) }
        };
        let values = module.parameter_sizes.iter().enumerate().map(value).collect();
        state.submit(stream, Work::Launch { module: function, grid: [blocks, threads], values })?;
    }

    fn hipStreamCreateWithFlags(state, stream: &mut usize, _flags: c_uint) {
        *stream = state.new_handle();
        state.streams.insert(*stream, None);
    }

    fn hipStreamDestroy(state, stream: usize) {
        state.streams.remove(&stream).ok_or(INVALID_HANDLE)?;
    }

    fn hipStreamBeginCapture(state, stream: usize, _mode: c_int) {
        let captured = state.streams.get_mut(&stream).ok_or(INVALID_HANDLE)?;
        require(captured.is_none() && SETTINGS.fault != Some(Fault::NoGraphs), CAPTURE_UNSUPPORTED)?;
        *captured = Some(Vec::new());
    }

    fn hipStreamEndCapture(state, stream: usize, graph: &mut usize) {
        let captured = state.streams.get_mut(&stream).and_then(Option::take).ok_or(INVALID_HANDLE)?;
        *graph = state.new_handle();
        state.graphs.insert(*graph, captured);
    }

    fn hipGraphInstantiateWithFlags(state, executable: &mut usize, graph: usize, _flags: u64) {
        let works = state.graphs.get(&graph).ok_or(INVALID_HANDLE)?.clone();
        *executable = state.new_handle();
        state.graphs.insert(*executable, works);
    }

    fn hipGraphLaunch(state, executable: usize, stream: usize) {
        let works = state.graphs.get(&executable).ok_or(INVALID_HANDLE)?.clone();
        works.into_iter().try_for_each(|work| state.submit(stream, work))?;
    }

    fn hipGraphDestroy(state, graph: usize) {
        state.graphs.remove(&graph).ok_or(INVALID_HANDLE)?;
    }

    fn hipGraphExecDestroy(state, executable: usize) {
        state.graphs.remove(&executable).ok_or(INVALID_HANDLE)?;
    }

    fn hipEventCreateWithFlags(state, event: &mut usize, _flags: c_uint) {
        *event = state.new_handle();
        state.events.insert(*event, None);
    }

    fn hipEventRecord(state, event: usize, stream: usize) {
        *state.events.get_mut(&event).ok_or(INVALID_HANDLE)? = None;
        state.submit(stream, Work::Mark(event))?;
    }

    fn hipEventSynchronize(state, event: usize) {
        let last = state.queue.iter().rposition(|work| matches!(work, Work::Mark(own) if *own == event));
        state.advance(last.map_or(0, |at| at + 1))?;
    }

    fn hipEventElapsedTime(state, ms: &mut f32, start: usize, end: usize) {
        let [start, end] = [start, end].map(|event| state.events.get(&event).copied().flatten().ok_or(NOT_READY));
        *ms = (end? - start?).as_secs_f32() * 1e3;
    }

    fn hipEventDestroy(state, event: usize) {
        state.events.remove(&event).ok_or(INVALID_HANDLE)?;
    }
}
