//! What Vulkan knows and wgpu does not pass on.

/// How far Vulkan gets on this machine.
pub enum Loader {
    /// With the cause.
    Missing(String),
    /// The loader found no driver that it can use, for this cause.
    NoDriver(String),
    Working,
}

/// An adapter's memory in bytes, and its PCI id.
pub(crate) type Facts = (u64, Option<String>);

pub use platform::loader;
pub(crate) use platform::{cores, facts};

#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
#[allow(unsafe_code)]
mod platform {
    use ash::vk;

    use super::{Facts, Loader};

    pub fn loader() -> Loader {
        // SAFETY: this is the system's Vulkan loader, which wgpu loads in the same way.
        let entry = match unsafe { ash::Entry::load() } {
            Ok(entry) => entry,
            Err(cause) => return Loader::Missing(cause.to_string()),
        };
        // SAFETY: the default description is valid. The instance has no children, and goes before its library does.
        let tried =
            unsafe { entry.create_instance(&Default::default(), None).map(|instance| instance.destroy_instance(None)) };
        tried.map_or_else(|code| Loader::NoDriver(format!("VK_{code:?}")), |()| Loader::Working)
    }

    pub(crate) fn facts(adapter: &wgpu::Adapter) -> Option<Facts> {
        // SAFETY: the handle is only queried.
        let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
        let (shared, device) = (adapter.shared_instance(), adapter.raw_physical_device());
        // SAFETY: the device belongs to this instance, which the adapter keeps alive.
        let memory = unsafe { shared.raw_instance().get_physical_device_memory_properties(device) };
        let local_heaps =
            memory.memory_heaps_as_slice().iter().filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));

        // wgpu drops the id of a card at bus 0, device 0, which is where Hyper-V puts every card.
        let has_id = shared.instance_api_version() >= vk::API_VERSION_1_1
            && adapter.physical_device_capabilities().supports_extension(ash::ext::pci_bus_info::NAME);
        let pci_id = has_id.then(|| {
            let mut pci = vk::PhysicalDevicePCIBusInfoPropertiesEXT::default();
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut pci);
            // SAFETY: as above; the call is part of Vulkan 1.1, and the device has the extension.
            unsafe { shared.raw_instance().get_physical_device_properties2(device, &mut properties) };
            format!("{:04x}:{:02x}:{:02x}.{}", pci.pci_domain, pci.pci_bus, pci.pci_device, pci.pci_function)
        });
        Some((local_heaps.map(|heap| heap.size).max()?, pci_id.filter(|id| id != "0000:00:00.0")))
    }

    /// The multiprocessors or compute units, which only NVIDIA's and AMD's extensions tell.
    pub(crate) fn cores(adapter: &wgpu::Adapter) -> Option<u32> {
        // SAFETY: the handle is only queried.
        let adapter = unsafe { adapter.as_hal::<wgpu::hal::api::Vulkan>() }?;
        let shared = adapter.shared_instance();
        let has = |extension| {
            shared.instance_api_version() >= vk::API_VERSION_1_1
                && adapter.physical_device_capabilities().supports_extension(extension)
        };
        let mut nvidia = vk::PhysicalDeviceShaderSMBuiltinsPropertiesNV::default();
        let mut amd = vk::PhysicalDeviceShaderCoreProperties2AMD::default();
        let mut properties = if has(ash::nv::shader_sm_builtins::NAME) {
            vk::PhysicalDeviceProperties2::default().push_next(&mut nvidia)
        } else if has(ash::amd::shader_core_properties2::NAME) {
            vk::PhysicalDeviceProperties2::default().push_next(&mut amd)
        } else {
            return None;
        };
        // SAFETY: the device belongs to this instance; the call is part of Vulkan 1.1, and the device has the extension.
        unsafe {
            shared.raw_instance().get_physical_device_properties2(adapter.raw_physical_device(), &mut properties)
        };
        Some(nvidia.shader_sm_count.max(amd.active_compute_unit_count))
    }
}

#[cfg(not(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd")))]
mod platform {
    use super::{Facts, Loader};

    /// There is no loader to blame where wgpu does not use Vulkan.
    pub fn loader() -> Loader {
        Loader::Working
    }

    pub(crate) fn facts(_: &wgpu::Adapter) -> Option<Facts> {
        None
    }

    pub(crate) fn cores(_: &wgpu::Adapter) -> Option<u32> {
        None
    }
}
