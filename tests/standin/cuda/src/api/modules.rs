//! Loading and launching kernels.

use std::ffi::{CStr, c_char};

use super::context::{Work, with_current};
use super::{Handle, Out, entry_points, give, give_text};
use crate::machine::Launch;
use crate::ptx::{self, Module};
use crate::settings::{Card, Fault, SETTINGS};
use crate::status::Status;

const JIT_ERROR_LOG_BUFFER: u32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;

/// The error comes with the compiler's log.
fn compile(source: &CStr, card: Card) -> Result<Module, (Status, String)> {
    let invalid = |log: String| (Status::InvalidPtx.because(&log), log);
    if SETTINGS.has(Fault::NoCompiler) {
        return Err((Status::JitCompilerNotFound, String::new()));
    }
    let source = source.to_str().ok().filter(|text| text.is_ascii()).ok_or_else(|| invalid("PTX is ASCII".into()))?;
    let (module, sm) = (ptx::parse(&SETTINGS.edited(source)).map_err(invalid)?, card.major * 10 + card.minor);
    match module.header {
        header if header.version > SETTINGS.newest_ptx() => Err((Status::UnsupportedPtxVersion, String::new())),
        header if header.sm > sm => {
            Err(invalid(format!("the module is for sm_{}, and the card is sm_{sm}", header.sm)))
        }
        _ => Ok(module),
    }
}

entry_points! {
    fn cuModuleLoadDataEx(
        module: Out<Handle>, image: *const c_char, count: u32, options: *const u32, values: *const *mut u8,
    ) {
        // SAFETY: the caller gives `count` options with their values.
        let option = |wanted| (0..count as usize).find_map(|at| unsafe {
            (*options.add(at) == wanted).then(|| *values.add(at))
        });
        // SAFETY: a PTX image is a string.
        match compile(unsafe { CStr::from_ptr(image) }, with_current(|context| Ok(context.card))?) {
            Ok(compiled) => with_current(|context| give(module, context.modules.add(compiled))),
            Err((status, log)) => {
                if let Some((buffer, len)) = option(JIT_ERROR_LOG_BUFFER).zip(option(JIT_ERROR_LOG_BUFFER_SIZE_BYTES)) {
                    // SAFETY: the second option's value is the size of the first's.
                    unsafe { give_text(buffer, len.addr(), &log) }?;
                }
                Err(status)
            }
        }
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the name is a string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        with_current(|context| {
            let position = context.modules.get(module)?.kernels.iter().position(|kernel| kernel.name.as_bytes() == name);
            give(function, context.functions.add((module, position.ok_or(Status::NotFound)?)))
        })
    }

    fn cuModuleUnload(module: Handle) {
        with_current(|context| context.modules.remove(module))
    }

    fn cuLaunchKernel(
        function: Handle, blocks: u32, grid_y: u32, grid_z: u32, threads: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, parameters: *const *const u8, extra: usize,
    ) {
        if [grid_y, grid_z, block_y, block_z] != [1; 4] || shared_bytes != 0 || extra != 0 {
            return Err(Status::NotSupported.because("only flat grids with static shared memory are modelled"));
        }
        with_current(|context| {
            let &mut (module, position) = context.functions.get(function)?;
            let kernel = context.modules.get(module)?.kernels[position].clone();
            if !(1..1 << 31).contains(&blocks) || !kernel.threads.contains(&threads) || threads > 1024 {
                return Err(Status::InvalidValue.because(format!("a launch has {blocks} blocks of {threads} threads")));
            }
            let arguments = kernel.parameters.iter().enumerate().map(|(at, parameter)| {
                let mut bytes = [0; 8];
                // SAFETY: the caller gives a pointer to each of the kernel's parameters, and none is wider than this.
                unsafe { (*parameters.add(at)).copy_to_nonoverlapping(bytes.as_mut_ptr(), parameter.bytes) };
                u64::from_le_bytes(bytes)
            });
            let arguments = arguments.collect();
            context.enqueue(stream, Work::Launch { module, launch: Launch { kernel, blocks, threads, arguments } })
        })
    }
}
