//! The seeded families as tests.

use libtest_mimic::Trial;
use tensorweft_runtime::DeviceHandle;

use crate::{FAMILIES, Family, check};

/// One trial a family, named `prefix::family`. Without a device they are reported as ignored.
pub fn trials(prefix: &str, device: Option<&DeviceHandle>) -> Vec<Trial> {
    let trial = |family: &'static Family| {
        let own = device.cloned();
        let run = move || {
            let device = own.ok_or("the device is absent")?;
            Ok(family.cases().try_for_each(|case| check(&case, &device))?)
        };
        Trial::test(format!("{prefix}::{}", family.name), run).with_ignored_flag(device.is_none())
    };
    FAMILIES.iter().map(trial).collect()
}
