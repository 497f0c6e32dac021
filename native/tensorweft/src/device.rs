//! The probe: lists devices, and opens the one that a name and its requirements ask for.
//!
//! `host` alone touches drivers. `machine` and `choice` are pure functions of what it lists. On wasm32, `browser` takes
//! the place of all three.

#[cfg(target_family = "wasm")]
pub(crate) mod browser;
#[cfg(not(target_family = "wasm"))]
mod choice;
mod counts;
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub mod doctor;
#[cfg(not(target_family = "wasm"))]
mod features;
#[cfg(not(target_family = "wasm"))]
mod host;
mod info;
#[cfg(not(target_family = "wasm"))]
mod machine;
mod options;
#[cfg(not(target_family = "wasm"))]
mod race;
mod request;
#[cfg(all(test, not(target_family = "wasm")))]
mod tests;
#[cfg(not(target_family = "wasm"))]
#[doc(hidden)]
pub mod tuned;
#[cfg(not(target_family = "wasm"))]
mod vulkan;

use std::fmt;

use tensorweft_runtime::DeviceHandle;
use tensorweft_runtime::demand::{Capacity, Demand};

pub use self::counts::Counts;
#[cfg(not(target_family = "wasm"))]
use self::host::Host;
pub use self::info::DeviceInfo;
pub use self::options::DeviceOptions;
use self::request::Request;
use crate::Result;

/// Somewhere to compute: the CPU or a GPU. Cloning is cheap, and clones are the same device. Open a GPU once and
/// clone it: the tensors of two openings do not mix.
///
/// ```
/// use tensorweft::{Device, ErrorKind};
///
/// let device = Device::auto()?;
/// println!("running on {device}: {}", device.reason());
/// assert_eq!(Device::open("wgpu:99").unwrap_err().kind(), ErrorKind::DeviceUnavailable);
/// # Ok::<(), tensorweft::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    handle: DeviceHandle,
    info: DeviceInfo,
    reason: String,
    /// Of a GPU that `auto` took where it could have taken the CPU.
    optional_capacity: Option<Capacity>,
}

impl Device {
    /// The device that `WEFT_DEVICE` names; without it, the best hardware GPU that gives a known answer, or else the
    /// CPU. An integrated GPU is taken only if a short, cached measurement finds it faster than the CPU.
    /// [`Device::reason`] says why, and [`DeviceOptions::for_model`] lets a model's size count too.
    ///
    /// # Errors
    /// If `WEFT_DEVICE` names a device that is absent.
    #[cfg(not(target_family = "wasm"))]
    pub fn auto() -> Result<Self> {
        Self::auto_with(&DeviceOptions::default())
    }

    /// [`Device::auto`] with options.
    ///
    /// # Errors
    /// As for [`Device::auto`], or if no device meets the requirements.
    #[cfg(not(target_family = "wasm"))]
    pub fn auto_with(options: &DeviceOptions) -> Result<Self> {
        Self::open_with("auto", options)
    }

    /// The CPU. No GPU library is opened.
    ///
    /// # Errors
    /// If `WEFT_THREADS` or `WEFT_CPU_ISA` has a value that cannot be used.
    pub fn cpu() -> Result<Self> {
        #[cfg(target_family = "wasm")]
        return browser::cpu(&DeviceOptions::default());
        #[cfg(not(target_family = "wasm"))]
        Self::open("cpu")
    }

    /// Opens `cpu`, `gpu` (any hardware GPU), `cuda[:N]`, `rocm[:N]` or `wgpu[:N]`, which alone can reach a software
    /// adapter. `auto` is [`Device::auto`].
    ///
    /// # Errors
    /// [`DeviceUnavailable`](crate::ErrorKind::DeviceUnavailable), with the reason and the remedy, if the device is
    /// absent. Another is never used in its place.
    #[cfg(not(target_family = "wasm"))]
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &DeviceOptions::default())
    }

    /// [`Device::open`] with options.
    ///
    /// # Errors
    /// As for [`Device::open`], or if the device does not meet the requirements.
    #[cfg(not(target_family = "wasm"))]
    pub fn open_with(name: &str, options: &DeviceOptions) -> Result<Self> {
        let open =
            |name: &str| Request::parse(name).and_then(|request| Self::choose(&Host::new(options)?, request, options));
        match std::env::var("WEFT_DEVICE") {
            Ok(set) if name == "auto" && !set.is_empty() => open(&set).map_err(|error| error.at("WEFT_DEVICE")),
            _ => open(name),
        }
    }

    /// [`Device::auto`] for async code. In a browser it takes WebGPU if that is a hardware GPU, and else the CPU.
    ///
    /// # Errors
    /// As for [`Device::auto`].
    pub async fn auto_async() -> Result<Self> {
        Self::open_async("auto").await
    }

    /// [`Device::open`] for async code. A browser has `cpu` and `wgpu`, which is WebGPU.
    ///
    /// # Errors
    /// As for [`Device::open`].
    pub async fn open_async(name: &str) -> Result<Self> {
        Self::open_with_async(name, &DeviceOptions::default()).await
    }

    /// [`Device::open_async`] with options. Native drivers have only blocking calls, so there it ends in its first poll.
    ///
    /// # Errors
    /// As for [`Device::open_with`].
    pub async fn open_with_async(name: &str, options: &DeviceOptions) -> Result<Self> {
        #[cfg(target_family = "wasm")]
        return browser::open(Request::parse(name)?, options).await;
        #[cfg(not(target_family = "wasm"))]
        Self::open_with(name, options)
    }

    /// Every device: the CPU, then the GPUs, best first. A card that two APIs reach is listed once, and one that
    /// `CUDA_VISIBLE_DEVICES` or its AMD equivalents hide is left out.
    ///
    /// # Errors
    /// As for [`Device::cpu`].
    #[cfg(not(target_family = "wasm"))]
    pub fn list() -> Result<Vec<DeviceInfo>> {
        Ok(machine::list(&Host::new(&DeviceOptions::default())?))
    }

    /// Which device this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Why this device was chosen, and why any better one was passed over. It is for people.
    pub fn reason(&self) -> &str {
        &self.reason
    }

    /// What the device has done since it was opened, on all threads.
    pub fn counts(&self) -> Counts {
        Counts(self.handle.counts())
    }

    /// Whether `auto` chose this GPU, and would have chosen otherwise had it known of the model.
    #[doc(hidden)]
    pub fn is_unsuited_to(&self, demand: &Demand) -> bool {
        self.optional_capacity.is_some_and(|capacity| demand.objection(capacity).is_some())
    }

    #[cfg(not(target_family = "wasm"))]
    fn choose(host: &Host, request: Request, options: &DeviceOptions) -> Result<Self> {
        let choice::Choice { opened, info, reason, optional_capacity } = choice::choose(host, request, options)?;
        if let Some(tuning) = opened.tuning()
            && let Ok(path) = tuned::path(&info, options.tf32)
        {
            tuned::load(&path, tuning);
        }
        Ok(Self { handle: opened, info, reason, optional_capacity })
    }
}

impl tensorweft_runtime::AsDevice for Device {
    fn handle(&self) -> &DeviceHandle {
        &self.handle
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let software = if self.info.software { ", software" } else { "" };
        write!(f, "{} ({}{software})", self.info.id, self.info.name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
