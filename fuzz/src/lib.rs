//! What the fuzz targets share. Any error is a right outcome; a panic, an abort, a hang or a stack overflow is not.

mod budget;
mod folder;
mod gguf;
mod model;
mod mutate;
mod tensors;

pub use gguf::gguf;
pub use model::model;
pub use mutate::mutate;
use rustix::process::{Resource, Rlimit, setrlimit};
pub use tensors::tensors;

/// Makes the machine a small one, on which an allocation that nothing has checked soon aborts.
pub fn cap_memory() {
    setrlimit(Resource::As, Rlimit { current: Some(1 << 30), maximum: Some(1 << 30) }).expect("a limit can be lowered");
}

/// Defines a target that gives each input to `$read`.
#[macro_export]
macro_rules! target {
    ($read:path) => {
        libfuzzer_sys::fuzz_target!(init: $crate::cap_memory(), |input: &[u8]| $read(input));
        libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], len: usize, most: usize, seed: u32| {
            $crate::mutate(&input[..len].to_vec(), None, &mut input[..most], seed)
        });
        libfuzzer_sys::fuzz_crossover!(|input: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
            $crate::mutate(input, Some(donor), out, seed)
        });
    };
}
