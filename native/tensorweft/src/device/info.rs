//! What is known of a device.

use tensorweft_kernels::WgslTarget;
use tensorweft_wgpu::Adapter;

/// A device that this machine has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that [`Device::open`](crate::Device::open) takes, such as `cpu`, `cuda:0` or `wgpu:0`.
    pub id: String,
    /// In [`Device::list`](crate::Device::list), the names of the same card under other APIs.
    pub other_ids: Vec<String>,
    /// What the hardware or its driver calls itself.
    pub name: String,
    /// Whether this is a GPU that the CPU imitates. It gives right answers, slowly.
    pub software: bool,
    /// A GPU's whole memory, where CUDA, ROCm or Vulkan reports it.
    pub memory_bytes: Option<u64>,
    /// The card's place on the PCI bus, such as `0000:01:00.0`.
    pub pci_id: Option<String>,
    /// What kernels are compiled for, such as `sm_90`, `gfx90a` or the CPU's `avx2`. Under wgpu it is not known.
    pub architecture: Option<String>,
    /// CUDA's compute capability, as major and minor.
    pub compute_capability: Option<(u32, u32)>,
    /// For people: the API and a GPU's driver version.
    pub driver: Option<String>,
    /// For people: the optional features that kernels use.
    pub features: Vec<String>,
    /// For people: these facts in one line, with the threads of the CPU.
    pub details: String,
}

impl DeviceInfo {
    pub(super) fn new(id: String, name: String) -> Self {
        Self {
            id,
            other_ids: Vec::new(),
            name,
            software: false,
            memory_bytes: None,
            pci_id: None,
            architecture: None,
            compute_capability: None,
            driver: None,
            features: Vec::new(),
            details: String::new(),
        }
    }

    /// With the features that kernels may use.
    pub(super) fn of_adapter(adapter: &Adapter, supported: WgslTarget) -> Self {
        let features = [
            ("f16", supported.f16),
            ("subgroups", supported.subgroups),
            ("cooperative matrices", supported.cooperative.is_some()),
        ];
        let info = Self {
            software: adapter.software,
            memory_bytes: adapter.memory_bytes,
            pci_id: adapter.pci_id.clone(),
            driver: Some(format!("{} {}", adapter.api, adapter.driver).trim_end().into()),
            features: features.into_iter().filter(|(_, has)| *has).map(|(name, _)| name.into()).collect(),
            ..Self::new(format!("wgpu:{}", adapter.index), adapter.name.clone())
        };
        info.described()
    }

    /// With `details` made from the other fields.
    pub(super) fn described(self) -> Self {
        let capability = self.compute_capability.map(|(major, minor)| format!("compute capability {major}.{minor}"));
        let details = [
            self.memory_bytes.map(mebibytes),
            capability.or(self.architecture.clone()),
            self.pci_id.as_ref().map(|id| format!("PCI {id}")),
            self.driver.clone(),
        ];
        let details: Vec<String> = details.into_iter().flatten().chain(self.features.clone()).collect();
        Self { details: details.join(", "), ..self }
    }

    /// Whether both are known to be one card.
    #[cfg(not(target_family = "wasm"))]
    pub(super) fn is_same_card(&self, other: &Self) -> bool {
        self.pci_id.as_ref().zip(other.pci_id.as_ref()).is_some_and(|(id, other)| id.eq_ignore_ascii_case(other))
    }
}

pub(super) fn mebibytes(bytes: u64) -> String {
    format!("{} MiB", bytes >> 20)
}
