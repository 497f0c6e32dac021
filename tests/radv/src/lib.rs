//! Compiles WGSL with RADV, Mesa's Vulkan driver for AMD cards, which makes up a card when it is told to.
//!
//! Nothing can run on that card, and wgpu cannot open it. So this crate calls Vulkan itself, and only makes pipelines.

#![allow(unsafe_code)]

mod spirv;

use std::collections::BTreeMap;
use std::env;
use std::error::Error;
use std::path::Path;

use ash::khr::pipeline_executable_properties as executables;
use ash::vk;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The driver's metrics for a shader, under its own names, such as `VGPRs`, `Spilled VGPRs` and `Latency`.
pub type Statistics = BTreeMap<String, u64>;

/// RDNA 2, as in the Radeon RX 6800.
pub const FAMILY: &str = "navi21";

const DRIVERS: &str = "/usr/share/vulkan/icd.d";

/// A made-up card. It stays open until the process ends.
pub struct Radv {
    device: ash::Device,
    executables: executables::Device,
    _loader: ash::Entry,
}

impl Radv {
    /// # Safety
    /// It sets environment variables, so no other thread may be running.
    pub unsafe fn open() -> Result<Self> {
        let names = [format!("radeon_icd.{}.json", env::consts::ARCH), "radeon_icd.json".into()];
        let manifest = names.iter().map(|name| Path::new(DRIVERS).join(name)).find(|path| path.exists());
        let manifest = manifest.ok_or("RADV is not installed; Debian has it in mesa-vulkan-drivers")?;
        // SAFETY: the caller's promise.
        unsafe {
            env::set_var("VK_DRIVER_FILES", &manifest);
            env::set_var("VK_ICD_FILENAMES", &manifest);
            env::set_var("RADV_FORCE_FAMILY", FAMILY);
            env::set_var("MESA_SHADER_CACHE_DISABLE", "true");
            env::set_var("NODEVICE_SELECT", "1");
        }
        // SAFETY: this is the system's Vulkan loader, which outlives the instance. The descriptions outlive the calls.
        unsafe {
            let loader = ash::Entry::load()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_3);
            let description = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = loader.create_instance(&description, None)?;
            let card = *instance.enumerate_physical_devices()?.first().ok_or("this RADV does not make up a card")?;
            let device = open_with_every_feature(&instance, card)?;
            Ok(Self { executables: executables::Device::new(&instance, &device), device, _loader: loader })
        }
    }

    pub fn compile(&self, wgsl: &str) -> Result<Statistics> {
        let shader = spirv::translate(wgsl)?;
        let device = &self.device;
        // SAFETY: naga has validated the shader, and the layout has each of its bindings. Each object is destroyed
        // after its last use.
        unsafe {
            let module =
                device.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&shader.words), None)?;
            let bindings = vk::DescriptorSetLayoutCreateInfo::default().bindings(&shader.bindings);
            let sets = [device.create_descriptor_set_layout(&bindings, None)?];
            let layout =
                device.create_pipeline_layout(&vk::PipelineLayoutCreateInfo::default().set_layouts(&sets), None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(module)
                .name(c"main");
            let description = vk::ComputePipelineCreateInfo::default()
                .flags(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)
                .stage(stage)
                .layout(layout);
            let pipelines = device.create_compute_pipelines(vk::PipelineCache::null(), &[description], None);
            let pipeline = pipelines.map_err(|(_, code)| code)?[0];
            let statistics = self.statistics(pipeline);
            device.destroy_pipeline(pipeline, None);
            device.destroy_pipeline_layout(layout, None);
            device.destroy_descriptor_set_layout(sets[0], None);
            device.destroy_shader_module(module, None);
            statistics
        }
    }

    /// # Safety
    /// The pipeline is this device's, and has captured its statistics.
    unsafe fn statistics(&self, pipeline: vk::Pipeline) -> Result<Statistics> {
        let executable = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline);
        let mut statistics = Statistics::new();
        // SAFETY: the caller's promise. A compute pipeline has one executable.
        for statistic in unsafe { self.executables.get_pipeline_executable_statistics(&executable)? } {
            if statistic.format == vk::PipelineExecutableStatisticFormatKHR::UINT64 {
                // SAFETY: the format says which field is set.
                let value = unsafe { statistic.value.u64 };
                statistics.insert(statistic.name_as_c_str()?.to_string_lossy().into(), value);
            }
        }
        Ok(statistics)
    }
}

/// # Safety
/// The card is one of the instance's.
unsafe fn open_with_every_feature(instance: &ash::Instance, card: vk::PhysicalDevice) -> Result<ash::Device> {
    let mut of_1_1 = vk::PhysicalDeviceVulkan11Features::default();
    let mut of_1_2 = vk::PhysicalDeviceVulkan12Features::default();
    let mut of_1_3 = vk::PhysicalDeviceVulkan13Features::default();
    let mut of_executables = vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR::default();
    let mut features = vk::PhysicalDeviceFeatures2::default()
        .push_next(&mut of_1_1)
        .push_next(&mut of_1_2)
        .push_next(&mut of_1_3)
        .push_next(&mut of_executables);
    // SAFETY: the caller's promise.
    unsafe { instance.get_physical_device_features2(card, &mut features) };
    let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
    let extensions = [executables::NAME.as_ptr()];
    let description = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&extensions)
        .push_next(&mut features);
    // SAFETY: as above, and only features that the card has are asked for.
    Ok(unsafe { instance.create_device(card, &description, None)? })
}
