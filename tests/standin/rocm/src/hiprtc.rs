//! hiprtc, by g++. A code object is a shared library, after its length.

use std::ffi::{CStr, c_char, c_int};
use std::process::Command;

use crate::settings::{Fault, SETTINGS};

const COMPILATION_FAILED: c_int = 6;

/// Unoptimised code compiles fastest, and makes every access that the source does.
const FLAGS: &str = "-std=c++17 -O0 -w -pipe -shared -fPIC -fvisibility=hidden -fno-exceptions -ffp-contract=off \
                     -fsanitize=thread --param=tsan-instrument-func-entry-exit=0 -nostdlib";

#[derive(Default)]
pub struct Program {
    source: String,
    log: Vec<u8>,
    code: Vec<u8>,
}

fn sabotaged(source: &str) -> String {
    let shifted = |line: &str| match line.contains("*)m0)[") {
        true => line.replacen("] = ", " + 1] = ", 1) + "\n",
        false => format!("{line}\n"),
    };
    match SETTINGS.fault {
        Some(Fault::DroppedBarrier) => source.replacen("__syncthreads();", "", 1),
        Some(Fault::ShiftedIndex) => source.lines().map(shifted).collect(),
        _ => source.into(),
    }
}

fn compile(source: &str, options: &[&str]) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let gfx = options.iter().find_map(|option| option.strip_prefix("--offload-arch=")).ok_or("no target was given")?;
    let generation = ["gfx9", "gfx10", "gfx11", "gfx12"].into_iter().find(|prefix| gfx.starts_with(prefix));
    let generation = generation.ok_or(format!("invalid target ID '{gfx}'"))?;
    let wave = if generation == "gfx9" || options.contains(&"-mwavefrontsize64") { 64 } else { 32 };
    let matrices = match (gfx, generation, wave) {
        ("gfx90a" | "gfx942", ..) => "#define HAS_MFMA",
        (_, "gfx11", 32) => "#define HAS_WMMA",
        _ => "",
    };
    let dot = if matches!(generation, "gfx11" | "gfx12") { "#define HAS_MIXED_SIGN_DOT" } else { "" };
    let bound =
        source.split_once("__launch_bounds__(").and_then(|(_, rest)| rest.split([',', ')']).next()).unwrap_or("1024");
    let (shim, source) = (include_str!("shim.hpp"), sabotaged(source));
    let folder = tempfile::tempdir()?;
    let text = format!("{matrices}\n{dot}\n{shim}\n#line 1\n{source}\nLAUNCHER({gfx:?}, {wave}, {bound})\n");
    std::fs::write(folder.path().join("kernel.cpp"), text)?;
    let files = ["kernel.cpp", "-o", "kernel.so", "-lm", "-lc", "-lgcc"];
    let output = Command::new("g++").current_dir(&folder).args(FLAGS.split_whitespace()).args(files).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let library = std::fs::read(folder.path().join("kernel.so"))?;
    Ok([&library.len().to_ne_bytes()[..], &library].concat())
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcVersion(major: &mut c_int, minor: &mut c_int) -> c_int {
    (*major, *minor) = (9, 0);
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetErrorString(code: c_int) -> *const c_char {
    if code == COMPILATION_FAILED { c"HIPRTC_ERROR_COMPILATION" } else { c"Invalid HIPRTC error code" }.as_ptr()
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcCreateProgram(
    program: &mut *mut Program,
    source: *const c_char,
    _name: *const c_char,
    _header_count: c_int,
    _headers: *const *const c_char,
    _header_names: *const *const c_char,
) -> c_int {
    // SAFETY: the source is a C string.
    let source = unsafe { CStr::from_ptr(source) }.to_string_lossy().into();
    *program = Box::into_raw(Box::new(Program { source, ..Program::default() }));
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcCompileProgram(
    program: &mut Program,
    count: c_int,
    options: *const *const c_char,
) -> c_int {
    SETTINGS.trace("hiprtcCompileProgram");
    // SAFETY: there are `count` C strings.
    let option = |at| unsafe { CStr::from_ptr(*options.add(at)) }.to_str().unwrap_or_default();
    match compile(&program.source, &(0..count as usize).map(option).collect::<Vec<_>>()) {
        Ok(code) => program.code = code,
        Err(log) => program.log = log.to_string().into(),
    }
    if program.code.is_empty() { COMPILATION_FAILED } else { 0 }
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetProgramLogSize(program: &Program, size: &mut usize) -> c_int {
    *size = program.log.len();
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcGetProgramLog(program: &Program, log: *mut u8) -> c_int {
    // SAFETY: the caller has asked for the size.
    unsafe { log.copy_from(program.log.as_ptr(), program.log.len()) };
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcGetCodeSize(program: &Program, size: &mut usize) -> c_int {
    *size = program.code.len();
    0
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiprtcGetCode(program: &Program, code: *mut u8) -> c_int {
    // SAFETY: the caller has asked for the size.
    unsafe { code.copy_from(program.code.as_ptr(), program.code.len()) };
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn hiprtcDestroyProgram(program: &mut Option<Box<Program>>) -> c_int {
    *program = None;
    0
}
