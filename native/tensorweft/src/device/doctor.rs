//! What `weft doctor` reports. It is internal, and outside the compatibility promise.

use super::choice::{eligible, proven};
use super::host::Host;
use super::machine::{Machine, Route};
use super::request::{Api, Request};
use super::{Device, DeviceInfo, DeviceOptions, vulkan};
use crate::{AsDevice, Error, Result};

/// The state of one back end.
pub struct Finding {
    /// `cuda`, `rocm`, `wgpu` or `cpu`.
    pub backend: String,
    /// Each device that it lists, and whether that is visible, opens, and gives a known answer.
    pub devices: Vec<(DeviceInfo, Result<()>)>,
    /// Why it reaches no hardware that works, with the remedy.
    pub problem: Option<Error>,
}

/// Tries every device of every back end, best first, and gives the device that `auto` takes.
pub fn examine() -> Result<(Vec<Finding>, Device)> {
    let options = DeviceOptions::default();
    let host = Host::new(&options)?;
    let try_out = |route: Route| {
        let outcome = eligible(&host, &route, &options).and_then(|()| proven(&host, &route)).map(drop);
        (route.info, outcome)
    };
    let finding = |api: Api| {
        let routes = host.routes(api);
        let devices: Vec<_> = routes.clone().unwrap_or_default().into_iter().map(try_out).collect();
        let hardware = || devices.iter().filter(|(info, _)| !info.software).map(|(_, outcome)| outcome.clone());
        let outcome =
            routes.and_then(|_| hardware().reduce(|a, b| b.or(a)).unwrap_or_else(|| Err(vulkan::why_no_gpu(true))));
        Finding { backend: api.to_string(), devices, problem: outcome.err() }
    };
    let findings = Api::GPUS.into_iter().chain([Api::Cpu]).map(finding).collect();
    Ok((findings, Device::choose(&host, Request::Auto, &options)?))
}

/// [`Device::open_with`], where a named device too must give a known answer.
pub fn require(name: &str, options: &DeviceOptions) -> Result<Device> {
    let device = Device::open_with(name, options)?;
    let failed = |error: Error| error.at(format_args!("{device} failed the known-answer kernel"));
    pollster::block_on(tensorweft_runtime::check_known_answer(device.handle())).map_err(failed)?;
    Ok(device)
}
