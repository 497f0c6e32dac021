//! Loading and launching kernels.

use std::ffi::{CStr, c_char};

use super::context::{Function, Work, with_current};
use super::{Handle, Out, entry_points, give, give_text};
use crate::machine::{Encoded, Launch, TensorMap};
use crate::ptx::{self, MAX_STATIC_SHARED_BYTES, Module};
use crate::settings::{Card, Fault, SETTINGS};
use crate::status::Status;

const JIT_ERROR_LOG_BUFFER: u32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;

/// What a block may ask for on compute capability 9.0.
const HOPPER_SHARED_BYTES: usize = 227 << 10;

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
        header if header.sm > sm || (header.is_exact && header.sm != sm) => {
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
            let position = position.ok_or(Status::NotFound)?;
            give(function, context.functions.add(Function { module, position, allowed_bytes: None }))
        })
    }

    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) {
        with_current(|context| {
            let (function, bytes) = (context.functions.get(function)?, value as usize);
            let declared = context.modules.get(function.module)?.kernels[function.position].shared.bytes();
            if attribute != MAX_DYNAMIC_SHARED_SIZE_BYTES || context.card.major != 9 {
                return Err(Status::NotSupported.because("only the shared memory of sm_90 is modelled"));
            }
            if bytes > HOPPER_SHARED_BYTES - declared {
                return Err(Status::InvalidValue.because(format!("no block has {value} bytes of shared memory")));
            }
            function.allowed_bytes = Some(bytes);
            Ok(())
        })
    }

    fn cuModuleUnload(module: Handle) {
        with_current(|context| context.modules.remove(module))
    }

    fn cuLaunchKernel(
        function: Handle, blocks: u32, grid_y: u32, grid_z: u32, threads: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, parameters: *const *const u8, extra: usize,
    ) {
        if [grid_y, grid_z, block_y, block_z] != [1; 4] || extra != 0 {
            return Err(Status::NotSupported.because("only flat grids are modelled"));
        }
        with_current(|context| {
            let &mut Function { module, position, allowed_bytes } = context.functions.get(function)?;
            let kernel = context.modules.get(module)?.kernels[position].clone();
            if !(1..1 << 31).contains(&blocks) || !kernel.threads.contains(&threads) || threads > 1024 {
                return Err(Status::InvalidValue.because(format!("a launch has {blocks} blocks of {threads} threads")));
            }
            if shared_bytes as usize > allowed_bytes.unwrap_or(MAX_STATIC_SHARED_BYTES - kernel.shared.bytes()) {
                return Err(Status::InvalidValue.because(format!("a launch may not ask for {shared_bytes} bytes")));
            }
            let mut maps = Vec::new();
            let arguments = kernel.parameters.iter().enumerate().map(|(at, parameter)| {
                if parameter.is_map {
                    // SAFETY: the caller gives a pointer to each of the kernel's parameters, and this one is a map.
                    let map = TensorMap::decode(&unsafe { (*parameters.add(at)).cast::<Encoded>().read_unaligned() });
                    maps.push(map.ok_or_else(|| Status::InvalidValue.because("a parameter is no tensor map"))?);
                    return Ok(maps.len() as u64 - 1);
                }
                let mut bytes = [0; 8];
                // SAFETY: the caller gives a pointer to each of the kernel's parameters, and none is wider than this.
                unsafe { (*parameters.add(at)).copy_to_nonoverlapping(bytes.as_mut_ptr(), parameter.bytes) };
                Ok(u64::from_le_bytes(bytes))
            });
            let arguments = arguments.collect::<Result<_, Status>>()?;
            let launch = Launch { kernel, blocks, threads, shared_bytes, arguments, maps };
            context.enqueue(stream, Work::Launch { module, launch })
        })
    }
}
