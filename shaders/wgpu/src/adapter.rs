//! Finding adapters and opening them.

use std::sync::Arc;

use tensorweft_compiler::Backend;
use tensorweft_graph::{DType, Error, ErrorKind, Result};
use tensorweft_kernels::{Checks, Target, WgslTarget};
use wgpu::{DeviceType, Features};

use crate::backend::WgpuBackend;
use crate::gpu::Gpu;
use crate::{IN_BROWSER, cooperative, vulkan};

/// A GPU, or a program that stands in for one, as one graphics API sees it.
#[derive(Clone, Debug)]
pub struct Adapter {
    /// The position in [`adapters`].
    pub index: usize,
    pub name: String,
    /// Whether it runs on the CPU.
    pub software: bool,
    /// Whether it is known to be part of the processor.
    pub integrated: bool,
    /// `Vulkan`, `Metal`, `DX12` or `WebGPU`.
    pub api: String,
    pub driver: String,
    /// The PCI vendor, or 0 where the API does not say.
    pub vendor: u32,
    /// Its place on the bus, such as `0000:01:00.0`, where that is certain.
    pub pci_id: Option<String>,
    /// Of a hardware GPU under Vulkan.
    pub memory_bytes: Option<u64>,
    /// The optional features that it has.
    pub features: WgslTarget,
    /// The size of the largest tensor that it can hold.
    pub max_tensor_bytes: u64,
    inner: wgpu::Adapter,
}

/// The adapters of this machine, best first: discrete, integrated, other, software.
pub async fn adapters() -> Vec<Adapter> {
    let backends = wgpu::Backends::PRIMARY;
    // Without flags, a debug build does not look for the vendors' validation layers.
    let descriptor = wgpu::InstanceDescriptor {
        backends,
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    if !wgpu::Instance::enabled_backend_features().intersects(backends)
        || (IN_BROWSER && !wgpu::util::is_browser_webgpu_supported().await)
    {
        return Vec::new();
    }
    let instance = wgpu::Instance::new(descriptor);
    let mut found = if IN_BROWSER {
        let power_preference = wgpu::PowerPreference::HighPerformance;
        let options = wgpu::RequestAdapterOptions { power_preference, ..Default::default() };
        instance.request_adapter(&options).await.into_iter().collect()
    } else {
        instance.enumerate_adapters(backends).await
    };
    found.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    let dot_products =
        instance.wgsl_language_features().contains(wgpu::WgslLanguageFeatures::Packed4x8IntegerDotProduct);
    let mut adapters: Vec<_> =
        (0..).zip(found).map(|(index, inner)| Adapter::new(index, inner, dot_products)).collect();
    // Under DX12 wgpu looks the id up by the card's model, so equal cards all get that of the first.
    let ids: Vec<_> = adapters.iter().filter(|adapter| adapter.api == "DX12").map(|dx12| dx12.pci_id.clone()).collect();
    for adapter in adapters.iter_mut().filter(|adapter| adapter.api == "DX12") {
        adapter.pci_id.take_if(|id| ids.iter().flatten().filter(|other| *other == id).count() > 1);
    }
    adapters
}

/// Taken for an integrated GPU whose driver does not tell.
const INTEGRATED_CORES: u32 = 16;

impl Adapter {
    fn new(index: usize, inner: wgpu::Adapter, dot_products: bool) -> Self {
        let (info, features, limits) = (inner.get_info(), inner.features(), inner.limits());
        let api = match info.backend {
            wgpu::Backend::Dx12 => "DX12".into(),
            wgpu::Backend::BrowserWebGpu => "WebGPU".into(),
            other => format!("{other:?}"),
        };
        let (memory_bytes, pci_id) = vulkan::facts(&inner).filter(|_| info.device_type != DeviceType::Cpu).unzip();
        Self {
            index,
            vendor: info.vendor,
            pci_id: pci_id.unwrap_or_else(|| Some(info.device_pci_bus_id).filter(|id| !id.is_empty())),
            memory_bytes,
            name: info.name,
            software: info.device_type == DeviceType::Cpu,
            integrated: info.device_type == DeviceType::IntegratedGpu,
            api,
            driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
            features: WgslTarget {
                f16: features.contains(Features::SHADER_F16),
                subgroups: features.contains(Features::SUBGROUP),
                dot_products,
                // Until it is checked.
                rounds_halves: false,
                browser: IN_BROWSER,
                software: info.device_type == DeviceType::Cpu,
                cooperative: cooperative::of(&inner),
                cores: vulkan::cores(&inner)
                    .or((info.device_type == DeviceType::IntegratedGpu).then_some(INTEGRATED_CORES)),
            },
            max_tensor_bytes: limits.max_buffer_size,
            inner,
        }
    }

    /// Takes a browser's word for its subgroup matrices: subgroups of `subgroup` threads multiply square ones of each
    /// side and dtype in `shapes`, with sums in f32.
    pub fn offer_matrices(&mut self, subgroup: u32, shapes: &[(u32, DType)]) {
        let takes = |side, dtype| self.features.subgroups && shapes.contains(&(side, dtype));
        self.features.cooperative = cooperative::largest(takes, subgroup, self.features.f16);
    }

    /// Opens the adapter with those of `features` that it has.
    pub async fn open(&self, features: WgslTarget) -> Result<Arc<dyn Backend>> {
        Ok(self.open_with_device(features).await?.0)
    }

    /// Like [`Adapter::open`], with a handle to the device under the back end.
    pub async fn open_with_device(&self, features: WgslTarget) -> Result<(Arc<dyn Backend>, wgpu::Device)> {
        let id = if IN_BROWSER { "webgpu".into() } else { format!("wgpu:{}", self.index) };
        let target = WgslTarget {
            f16: features.f16 && self.features.f16,
            subgroups: features.subgroups && self.features.subgroups,
            dot_products: features.dot_products && self.features.dot_products,
            software: features.software && self.software,
            cooperative: self
                .features
                .cooperative
                .filter(|_| features.cooperative.is_some() && features.f16 && features.subgroups),
            cores: features.cores.or(self.features.cores),
            ..self.features
        };
        let mut required_features = self.inner.features() & Features::TIMESTAMP_QUERY;
        required_features.set(Features::SHADER_F16, target.f16);
        required_features.set(Features::SUBGROUP, target.subgroups);
        // wgpu does not know a browser's feature, which the npm package adds to the request.
        let native_matrices = target.cooperative.filter(|_| !IN_BROWSER);
        required_features.set(Features::EXPERIMENTAL_COOPERATIVE_MATRIX, native_matrices.is_some());
        let required_limits = wgpu::Limits {
            max_storage_buffer_binding_size: self
                .inner
                .limits()
                .max_storage_buffer_binding_size
                .min(self.max_tensor_bytes),
            max_buffer_size: self.max_tensor_bytes,
            // Fusion keeps to the default, and the rest are for the windows of large tensors.
            max_storage_buffers_per_shader_stage: self.inner.limits().max_storage_buffers_per_shader_stage,
            ..wgpu::Limits::default().or_worse_values_from(&self.inner.limits())
        };
        let descriptor = wgpu::DeviceDescriptor {
            required_features,
            required_limits,
            experimental_features: native_matrices.map_or_else(Default::default, |_| experimental()),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = self.inner.request_device(&descriptor).await.map_err(|error| {
            Error::new(ErrorKind::DeviceUnavailable, format!("{id} ({}) cannot be opened: {error}", self.name))
                .with_help("update the graphics driver, or choose another device")
        })?;
        let checks = Checks::new(id.clone(), Target::Wgsl(target));
        let backend = WgpuBackend { gpu: Arc::new(Gpu::new(id, device.clone(), queue)), target, checks };
        Ok((Arc::new(backend.checked().await?), device))
    }
}

#[allow(unsafe_code)]
fn experimental() -> wgpu::ExperimentalFeatures {
    // SAFETY: this accepts that wgpu may not validate all use of cooperative matrices. Only our generators' shaders use
    // them, on shapes that the adapter advertises and within their own workgroup arrays.
    unsafe { wgpu::ExperimentalFeatures::enabled() }
}
