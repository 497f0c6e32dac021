//! WGSL to SPIR-V, with the options that the wgpu back end gives naga.

use ash::vk;
use naga::AddressSpace;
use naga::back::spv;
use naga::valid::{Capabilities, ValidationFlags, Validator};

use crate::Result;

pub struct Shader {
    pub words: Vec<u32>,
    pub bindings: Vec<vk::DescriptorSetLayoutBinding<'static>>,
}

pub fn translate(wgsl: &str) -> Result<Shader> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| error.emit_to_string(wgsl))?;
    // The driver may be too old for cooperative matrices, and would then abort.
    let capabilities = Capabilities::all() - Capabilities::COOPERATIVE_MATRIX;
    let validated = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
    let info = validated.map_err(|error| error.emit_to_string(wgsl))?;

    let mut options = spv::Options {
        lang_version: (1, 6),
        force_loop_bounding: false,
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        ..Default::default()
    };
    let mut bindings = Vec::new();
    for (_, variable) in module.global_variables.iter() {
        let Some(place) = variable.binding else { continue };
        let target = spv::BindingInfo { descriptor_set: 0, binding: place.binding, ..Default::default() };
        options.binding_map.insert(place, target);
        let kind = match variable.space {
            AddressSpace::Uniform => vk::DescriptorType::UNIFORM_BUFFER,
            _ => vk::DescriptorType::STORAGE_BUFFER,
        };
        let binding = vk::DescriptorSetLayoutBinding::default()
            .binding(place.binding)
            .descriptor_type(kind)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE);
        bindings.push(binding);
    }
    Ok(Shader { words: spv::write_vec(&module, &info, &options, None)?, bindings })
}
