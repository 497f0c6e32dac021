//! Every kernel family with NEON. This stands apart from the other devices' tests so that it builds for ARM without them.

use libtest_mimic::{Arguments, Trial};
use tensorweft_cases::{CPU_FAMILIES, FAMILIES, Family, check};
use tensorweft_cpu::{Isa, Options, backend};
use tensorweft_runtime::DeviceHandle;

fn main() {
    let trial = |family: &'static Family| {
        let run = move || {
            let cpu = backend(&Options { isa: Some(Isa::Neon), threads: Some(2), bf16: false })?;
            let device = DeviceHandle::new(cpu.clone(), cpu);
            Ok(family.cases().try_for_each(|case| check(&case, &device))?)
        };
        Trial::test(family.name, run).with_ignored_flag(!Isa::Neon.is_available())
    };
    libtest_mimic::run(&Arguments::from_args(), FAMILIES.iter().chain(CPU_FAMILIES).map(trial).collect()).exit();
}
