//! From HIP source to a code object, by hiprtc or from the cache.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use tensorweft_driver::machine::mapped_library;
use tensorweft_driver::text_in;

use crate::api::Api;
use crate::cache::Cache;
use crate::comgr;
use crate::diagnosis::Symptom;
use crate::library::entry_points;

pub(crate) const LIBRARY: &str = "libhiprtc.so";

type Program = *mut c_void;

entry_points! {
    Hiprtc {
        hiprtcVersion(*mut c_int, *mut c_int) -> c_int;
        hiprtcGetErrorString(c_int) -> *const c_char;
        hiprtcCreateProgram(
            *mut Program, *const c_char, *const c_char, c_int, *const *const c_char, *const *const c_char
        ) -> c_int;
        hiprtcCompileProgram(Program, c_int, *const *const c_char) -> c_int;
        hiprtcGetProgramLogSize(Program, *mut usize) -> c_int;
        hiprtcGetProgramLog(Program, *mut c_char) -> c_int;
        hiprtcGetCodeSize(Program, *mut usize) -> c_int;
        hiprtcGetCode(Program, *mut c_char) -> c_int;
        hiprtcDestroyProgram(*mut Program) -> c_int;
    }
}

pub(crate) struct Compiler {
    rtc: Hiprtc,
    options: Vec<CString>,
    cache: Cache,
    pub(crate) gfx: String,
}

impl Compiler {
    pub(crate) fn new(api: &Api, gfx: &str, wave: u32) -> Result<Self, Symptom> {
        let (rtc, mut major, mut minor) = (Hiprtc::resolve(&api.found.sibling(LIBRARY)?)?, 0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { (rtc.hiprtcVersion)(&raw mut major, &raw mut minor) };
        let mut options = vec![format!("--offload-arch={gfx}"), "-O3".into()];
        // The cards that have both sizes are compiled for 32 unless told.
        options.extend((wave == 64).then(|| "-mwavefrontsize64".into()));
        // hiprtc's own version stays the same over many releases, but its file's name has the build's.
        let compiler = format!("{major}.{minor} {:?} {:?} {options:?}", mapped_library(LIBRARY), api.version);
        let options = options.into_iter().map(|option| CString::new(option).expect("a C string ends at its NUL"));
        Ok(Self { rtc, options: options.collect(), cache: Cache::for_user(compiler), gfx: gfx.into() })
    }

    /// The error is the compiler's log.
    pub(crate) fn code_object(&self, source: &str) -> Result<Vec<u8>, String> {
        self.cache.get_or_build(source, || self.compile(source))
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let (rtc, source, mut program) = (&self.rtc, CString::new(source).expect("printed HIP has no NUL"), null_mut());
        let options: Vec<*const c_char> = self.options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the strings end in NUL and outlive the program, which is destroyed after its last use.
        unsafe {
            let name = c"kernel.hip".as_ptr();
            self.check((rtc.hiprtcCreateProgram)(&raw mut program, source.as_ptr(), name, 0, null(), null()))?;
            if comgr::knows(&self.gfx) == Some(false) {
                (rtc.hiprtcDestroyProgram)(&raw mut program);
                return Err("its compiler does not list that target".into());
            }
            let compiled = self.check((rtc.hiprtcCompileProgram)(program, options.len() as c_int, options.as_ptr()));
            let code = compiled.and_then(|()| self.fetch(program, rtc.hiprtcGetCodeSize, rtc.hiprtcGetCode));
            let code = code.map_err(|error| {
                let log = self.fetch(program, rtc.hiprtcGetProgramLogSize, rtc.hiprtcGetProgramLog).unwrap_or_default();
                [error, text_in(&log).lines().take(12).collect::<Vec<_>>().join("\n")].join(": ")
            });
            (rtc.hiprtcDestroyProgram)(&raw mut program);
            code
        }
    }

    /// # Safety
    /// `program` is live, and `contents` writes as many bytes as `size` says, and perhaps a NUL.
    unsafe fn fetch(
        &self,
        program: Program,
        size: unsafe extern "C" fn(Program, *mut usize) -> c_int,
        contents: unsafe extern "C" fn(Program, *mut c_char) -> c_int,
    ) -> Result<Vec<u8>, String> {
        let mut len = 0;
        // SAFETY: the pointer is to a local.
        self.check(unsafe { size(program, &raw mut len) })?;
        let mut bytes = vec![0u8; len + 1];
        // SAFETY: the buffer has the size that the caller vouches for.
        self.check(unsafe { contents(program, bytes.as_mut_ptr().cast()) })?;
        bytes.truncate(len);
        Ok(bytes)
    }

    fn check(&self, code: c_int) -> Result<(), String> {
        match code {
            0 => Ok(()),
            // SAFETY: hiprtc gives a static string for each of its codes.
            _ => Err(unsafe { CStr::from_ptr((self.rtc.hiprtcGetErrorString)(code)) }.to_string_lossy().into()),
        }
    }
}
