//! Compiles HIP to a code object, and holds that every kernel is in it and that none on matrix
//! instructions spills, except attention on RDNA 3.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::kernels::Kernel;

type Program = *mut c_void;
type Texts = *const *const c_char;
type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> c_int;
type Get<T> = unsafe extern "C" fn(Program, *mut T) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

const REPORT: &CStr = c"-Rpass-analysis=kernel-resource-usage";

pub fn compile(library: &Path, gfx: &str, kernels: &[Kernel]) -> Result<(), String> {
    let text = kernels.iter().map(|kernel| format!("namespace of_{} {{\n{}}}\n", kernel.name, kernel.renamed()));
    let code = match (code_object(library, gfx, text.collect()), kernels) {
        (Ok(code), _) => code,
        (Err(log), [kernel]) => return Err(format!("{} of {}: {log}", kernel.name, kernel.case)),
        // The back end's errors name no function.
        (Err(log), _) => return kernels.chunks(1).try_for_each(|one| compile(library, gfx, one)).and(Err(log)),
    };
    let code = String::from_utf8_lossy(&code);
    // Each kernel has a descriptor, under its name with this ending.
    match kernels.iter().find(|kernel| !code.contains(&format!("{}.kd", kernel.name))) {
        Some(kernel) => Err(format!("the code object lacks {} of {}", kernel.name, kernel.case)),
        None => Ok(()),
    }
}

fn code_object(library: &Path, gfx: &str, source: String) -> Result<Vec<u8>, String> {
    let [source, target] = [source, format!("--offload-arch={gfx}")].map(|text| CString::new(text).unwrap());
    let (options, mut program) = ([target.as_ptr(), c"-O3".as_ptr(), REPORT.as_ptr()], null_mut());
    // SAFETY: the types are those of `hiprtc.h`, and each buffer has the size that hiprtc asks for and a byte more. The
    // library is never unloaded, since LLVM does not survive that.
    unsafe {
        let rtc = ManuallyDrop::new(Library::new(library).map_err(|error| error.to_string())?);
        let create = rtc.get::<Create>(b"hiprtcCreateProgram").unwrap();
        assert_eq!(create(&raw mut program, source.as_ptr(), c"kernels.hip".as_ptr(), 0, null(), null()), 0);
        let status = rtc.get::<Compile>(b"hiprtcCompileProgram").unwrap()(program, 3, options.as_ptr());
        let fetch = |getter: &str| {
            let mut len = 0;
            assert_eq!(rtc.get::<Get<usize>>(format!("{getter}Size").as_bytes()).unwrap()(program, &raw mut len), 0);
            let mut bytes = vec![0; len + 1];
            assert_eq!(rtc.get::<Get<u8>>(getter.as_bytes()).unwrap()(program, bytes.as_mut_ptr()), 0);
            bytes
        };
        let log = String::from_utf8_lossy(&fetch("hiprtcGetProgramLog")).into_owned();
        let reports: Vec<&str> = log.split("Function Name: ").skip(1).collect();
        let may_spill = |report: &str| gfx.starts_with("gfx11") && report.starts_with("attention_");
        let spills =
            |report: &&str| report.contains("_mma_") && !report.contains("VGPRs Spill: 0 ") && !may_spill(report);
        let is_clean = status == 0 && !reports.is_empty() && !reports.iter().any(spills);
        let result = if is_clean { Ok(fetch("hiprtcGetCode")) } else { Err(log) };
        rtc.get::<Destroy>(b"hiprtcDestroyProgram").unwrap()(&raw mut program);
        result
    }
}
