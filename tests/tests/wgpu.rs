//! Every kernel family on the best wgpu adapter, with all of its optional features and with none, and the executor's
//! own tests. Without an adapter they are all skipped, unless set-up has installed one.

#[path = "wgpu/cooperative.rs"]
mod cooperative;
#[path = "wgpu/executor.rs"]
mod executor;
#[path = "wgpu/math.rs"]
mod math;

use libtest_mimic::{Arguments, Trial};
use pollster::block_on;
use tensorweft_runtime::DeviceHandle;
use tensorweft_tests::{FAMILIES, check, every_tiling_is_right, expect_if_installed, random};
use tensorweft_wgpu::{Adapter, WgslTarget, adapters};

fn open((adapter, features): &(Adapter, WgslTarget)) -> DeviceHandle {
    DeviceHandle::new(block_on(adapter.open(*features)).unwrap(), tensorweft_cpu::backend(&Default::default()).unwrap())
}

fn trial<T: Send + 'static>(name: String, needed: Option<T>, run: impl FnOnce(&T) + Send + 'static) -> Trial {
    let absent = needed.is_none();
    Trial::test(name, move || needed.as_ref().map(run).ok_or("the device is absent".into())).with_ignored_flag(absent)
}

fn main() {
    let adapter = expect_if_installed("lavapipe", block_on(adapters()).into_iter().next());
    let mut trials = Vec::new();
    for &(name, test) in executor::TESTS {
        trials.push(trial(format!("executor::{name}"), adapter.clone(), test));
    }

    let plain = adapter.clone().map(|adapter| (adapter, WgslTarget { software: true, ..WgslTarget::default() }));
    trials.push(trial("every_tiling_is_right".into(), plain.clone(), |plain| every_tiling_is_right(&open(plain))));

    let cooperating = adapter.clone().filter(|adapter| adapter.features.cooperative.is_some());
    if std::env::var("VK_DRIVER_FILES").is_ok_and(|driver| driver.contains(".cache/lavapipe/")) {
        expect_if_installed("new-lavapipe", cooperating.as_ref());
    }
    for (name, test) in cooperative::TESTS {
        // With one core, small cases take large tiles.
        let choice =
            cooperating.clone().map(|adapter| (adapter.clone(), WgslTarget { cores: Some(1), ..adapter.features }));
        trials.push(trial(format!("cooperative::{name}"), choice, move |choice| test(&open(choice))));
    }

    let featured = adapter.clone().filter(|adapter| adapter.features.f16 || adapter.features.subgroups);
    let featured = featured.map(|adapter| (adapter.clone(), adapter.features));
    let both: Vec<_> = plain.iter().chain(&featured).cloned().collect();
    trials.push(trial("random::graphs".into(), Some(both).filter(|both| !both.is_empty()), |both| {
        random::assert_right(&both.iter().map(open).collect::<Vec<_>>(), random::seeds(12));
    }));
    trials.push(trial("random::mended".into(), plain.clone(), |plain| random::assert_mended(&open(plain))));
    let mut choices = vec![("plain", plain), ("featured", featured)];
    if std::env::var("WEFT_TEST_TIER").is_ok_and(|tier| tier == "full") {
        // The very text that hardware gets, which a software adapter is slow to compile.
        choices.push(("as_on_hardware", adapter.map(|it| (it.clone(), WgslTarget { software: false, ..it.features }))));
    }
    for (prefix, choice) in choices {
        // Each trial opens a device of its own, because lavapipe compiles a device's shaders on one thread.
        for family in FAMILIES.iter().chain(tensorweft_tests::GPU_FAMILIES) {
            trials.push(trial(format!("{prefix}::{}", family.name), choice.clone(), |(adapter, features)| {
                let device = open(&(
                    adapter.clone(),
                    WgslTarget { cores: Some(tensorweft_tests::cores_for(family)), ..*features },
                ));
                family.cases().for_each(|case| check(&case, &device).unwrap_or_else(|problem| panic!("{problem}")));
            }));
        }
        for (name, test) in math::TESTS {
            trials.push(trial(format!("{prefix}::{name}"), choice.clone(), move |choice| test(&open(choice))));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
