//! The seeded families as tests.

use libtest_mimic::Trial;
use tensorweft_runtime::DeviceHandle;

use crate::{FAMILIES, Family, check};

/// A [`trial`] for each of the families that all devices share.
pub fn trials(prefix: &str, device: Option<&DeviceHandle>) -> Vec<Trial> {
    FAMILIES.iter().map(|family| trial(prefix, family, device)).collect()
}

/// It is named `prefix::family`. Without a device it is reported as ignored.
pub fn trial(prefix: &str, family: &'static Family, device: Option<&DeviceHandle>) -> Trial {
    let handle = device.cloned();
    let run = move || {
        let device = handle.ok_or("the device is absent")?;
        Ok(family.cases().try_for_each(|case| check(&case, &device))?)
    };
    Trial::test(format!("{prefix}::{}", family.name), run).with_ignored_flag(device.is_none())
}
