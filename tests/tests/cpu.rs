//! Every kernel family on the CPU, once for each instruction set. One that this processor lacks is skipped.

#[path = "cpu/cross_layer_tiling.rs"]
mod cross_layer_tiling;
#[path = "cpu/gemm.rs"]
mod gemm;
#[path = "cpu/random.rs"]
mod random;
#[path = "cpu/winograd.rs"]
mod winograd;

use libtest_mimic::{Arguments, Failed, Trial};
use tensorweft_cases::CPU_FAMILIES;
use tensorweft_cpu::{Isa, Options, backend};
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::trial;

fn main() {
    let mut trials = Vec::new();
    // Different thread counts split the same work in different places.
    let sets = [(Isa::Amx, 2), (Isa::Avx512, 2), (Isa::Avx2, 2), (Isa::Portable, 1), (Isa::PortableWide, 3)];
    for (isa, threads) in sets {
        let open = |bf16: bool| {
            let cpu = backend(&Options { isa: Some(isa), threads: Some(threads), bf16 }).ok()?;
            Some(DeviceHandle::new(cpu.clone(), cpu))
        };
        let (name, device) = (isa.to_string(), isa.is_available().then(|| open(false).unwrap()));
        trials.extend(tensorweft_tests::trials(&name, device.as_ref()));
        trials.extend(
            CPU_FAMILIES.iter().chain([&gemm::LARGE_BYTES]).map(|family| trial(&name, family, device.as_ref())),
        );
        trials.push(on(
            device.clone(),
            format!("{isa}::cross_layer_tiling"),
            cross_layer_tiling::tiling_changes_no_bit,
        ));
        trials.push(on(
            device.clone(),
            format!("{isa}::cross_layer_tiling_memory"),
            cross_layer_tiling::an_inverted_bottleneck_is_never_stored,
        ));
        for (name, test) in winograd::TESTS {
            trials.push(on(device.clone(), format!("{isa}::winograd::{name}"), test));
        }
        trials.push(on(device, format!("{isa}::packed_by_two_threads"), gemm::threads_may_pack_the_same_weights));
        if matches!(isa, Isa::Amx | Isa::Avx512) {
            let device = open(true).filter(|_| isa.has_bf16());
            trials.push(on(device, format!("{isa}::bf16"), gemm::operands_are_rounded_to_bf16));
        }
    }
    trials.extend(random::trials(&sets));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

fn on(device: Option<DeviceHandle>, name: String, test: fn(&DeviceHandle) -> Result<(), Failed>) -> Trial {
    let absent = device.is_none();
    Trial::test(name, move || test(&device.ok_or("the device is absent")?)).with_ignored_flag(absent)
}
