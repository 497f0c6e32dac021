//! Lists devices, and opens the one that a name asks for.

use std::fmt;
use std::sync::Arc;

use tensorweft_compiler::Backend;
use tensorweft_runtime::DeviceHandle;
use tensorweft_wgpu::Adapter;

use crate::{Error, ErrorKind, Result};

/// Somewhere to compute: the CPU or a GPU. Cloning is cheap, and clones are the same device.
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
}

/// A device that this machine has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that [`Device::open`] takes, such as `cpu` or `wgpu:0`.
    pub id: String,
    /// What the hardware or its driver calls itself.
    pub name: String,
    /// Whether this is a GPU that the CPU imitates. It gives right answers, slowly.
    pub software: bool,
    /// For people: the instruction set and threads, or the API, driver and optional features.
    pub details: String,
}

/// How a device is opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    threads: Option<usize>,
}

impl DeviceOptions {
    /// The threads that work on the CPU, the caller's included. The default is `WEFT_THREADS`, or else all that the
    /// process may use.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }
}

const NAMES: &str = "a device is auto, cpu, gpu, wgpu[:N], cuda[:N] or rocm[:N]";

impl Device {
    /// The device that `WEFT_DEVICE` names; without it, the best hardware GPU, or else the CPU.
    /// [`Device::reason`] says why.
    ///
    /// # Errors
    /// If `WEFT_DEVICE` names a device that is absent.
    pub fn auto() -> Result<Self> {
        match std::env::var("WEFT_DEVICE") {
            Ok(name) if !name.is_empty() => Self::open(&name).map_err(|error| error.at("WEFT_DEVICE")),
            _ => Self::open("auto"),
        }
    }

    /// The CPU. No GPU library is opened.
    ///
    /// # Errors
    /// If `WEFT_THREADS` or `WEFT_CPU_ISA` has a value that cannot be used.
    pub fn cpu() -> Result<Self> {
        Self::open("cpu")
    }

    /// Opens `auto`, `cpu`, `gpu` (any hardware GPU) or `wgpu[:N]`, which alone can reach a software adapter.
    ///
    /// # Errors
    /// [`ErrorKind::DeviceUnavailable`] if the device is absent. Another is never used in its place.
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, &DeviceOptions::default())
    }

    /// [`Device::open`] with options.
    ///
    /// # Errors
    /// As for [`Device::open`].
    pub fn open_with(name: &str, options: &DeviceOptions) -> Result<Self> {
        let unknown = || Error::invalid(format!("{name:?} is not the name of a device")).with_help(NAMES);
        let (family, index) = match name.split_once(':') {
            Some((family, index)) => (family, Some(index.parse::<usize>().map_err(|_| unknown())?)),
            None => (name, None),
        };
        let settings = tensorweft_cpu::Options { threads: options.threads, isa: None };
        let host = tensorweft_cpu::backend(&settings)?;
        let asked = || "it was asked for".to_owned();
        let cpu = |reason| {
            Ok(Self { handle: DeviceHandle::new(host.clone(), host.clone()), info: cpu_info(&settings)?, reason })
        };
        match (family, index) {
            ("cpu", None) => cpu(asked()),
            ("auto", None) => best_gpu(&host).or_else(cpu),
            ("gpu", None) => best_gpu(&host).map_err(|why_not| absent(name, &why_not)),
            ("wgpu", _) => {
                let adapters = adapters();
                let found = || format!("wgpu finds {} adapter(s)", adapters.len());
                let adapter = adapters.get(index.unwrap_or(0)).ok_or_else(|| absent(name, &found()))?;
                open_adapter(adapter, &host, asked())
            }
            ("cuda" | "rocm", _) => Err(absent(name, &format!("this version has no {family} back end"))
                .with_help("use the device gpu, which reaches the same card through its Vulkan or DX12 driver")),
            _ => Err(unknown()),
        }
    }

    /// Every device: the CPU, then the GPUs, best first.
    ///
    /// # Errors
    /// As for [`Device::cpu`].
    pub fn list() -> Result<Vec<DeviceInfo>> {
        Ok([cpu_info(&Default::default())?].into_iter().chain(adapters().iter().map(adapter_info)).collect())
    }

    /// Which device this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// Why this device was chosen.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

fn adapters() -> Vec<Adapter> {
    pollster::block_on(tensorweft_wgpu::adapters())
}

/// The first hardware GPU that opens, or why there is none.
fn best_gpu(host: &Arc<dyn Backend>) -> Result<Device, String> {
    let mut passed_over = Vec::new();
    for adapter in adapters() {
        if adapter.software {
            passed_over.push(format!("; wgpu:{} is a software adapter", adapter.index));
            continue;
        }
        match open_adapter(&adapter, host, format!("it is the best GPU{}", passed_over.concat())) {
            Ok(device) => return Ok(device),
            Err(error) => passed_over.push(format!("; wgpu:{} failed: {}", adapter.index, error.message())),
        }
    }
    Err(format!("no usable hardware GPU was found{}", passed_over.concat()))
}

fn open_adapter(adapter: &Adapter, host: &Arc<dyn Backend>, reason: String) -> Result<Device> {
    let backend = pollster::block_on(adapter.open(adapter.features))?;
    Ok(Device { handle: DeviceHandle::new(backend, host.clone()), info: adapter_info(adapter), reason })
}

fn absent(name: &str, why: &str) -> Error {
    Error::new(ErrorKind::DeviceUnavailable, format!("device {name} is not available: {why}"))
        .with_help("install the GPU's driver, with Vulkan on Linux, or choose a device that `weft devices` lists")
}

fn cpu_info(settings: &tensorweft_cpu::Options) -> Result<DeviceInfo> {
    let (isa, threads) = settings.resolve()?;
    let details = format!("{isa}, {threads} thread{}", if threads == 1 { "" } else { "s" });
    Ok(DeviceInfo { id: "cpu".into(), name: tensorweft_cpu::processor_name(), software: false, details })
}

fn adapter_info(adapter: &Adapter) -> DeviceInfo {
    let features = [(", f16", adapter.features.f16), (", subgroups", adapter.features.subgroups)];
    let features: String = features.into_iter().filter_map(|(name, has)| has.then_some(name)).collect();
    DeviceInfo {
        id: format!("wgpu:{}", adapter.index),
        name: adapter.name.clone(),
        software: adapter.software,
        details: format!("{}, {}{features}", adapter.api, adapter.driver),
    }
}

#[doc(hidden)]
impl AsRef<DeviceHandle> for Device {
    fn as_ref(&self) -> &DeviceHandle {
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
