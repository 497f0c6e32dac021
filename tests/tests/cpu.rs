//! Every kernel family on the CPU, once for each instruction set. One that this processor lacks is skipped.

use libtest_mimic::Arguments;
use tensorweft_cases::CHAINS;
use tensorweft_cpu::{Isa, Options, backend};
use tensorweft_runtime::DeviceHandle;

fn main() {
    let mut trials = Vec::new();
    // Different thread counts split the same work in different places.
    for (isa, threads) in [(Isa::Avx512, 2), (Isa::Avx2, 2), (Isa::Portable, 1), (Isa::PortableWide, 3)] {
        let open = || backend(&Options { isa: Some(isa), threads: Some(threads) }).unwrap();
        let device = isa.is_available().then(open).map(|cpu| DeviceHandle::new(cpu.clone(), cpu));
        trials.extend(tensorweft_tests::trials(&isa.to_string(), device.as_ref()));
        trials.push(tensorweft_tests::trial(&isa.to_string(), &CHAINS, device.as_ref()));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
