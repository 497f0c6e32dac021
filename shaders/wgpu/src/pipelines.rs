//! Compiled shaders, shared by every plan on a device.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lru::LruCache;
use tensorweft_graph::Result;
use tensorweft_kernels::{Dispatch, Shader};

use crate::gpu::Gpu;
use crate::lock;

/// A plan holds on to the pipelines that it is using, so this bounds only those kept in case of reuse.
pub(crate) const MAX_PIPELINES: NonZeroUsize = NonZeroUsize::new(512).unwrap();

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub(crate) compute: wgpu::ComputePipeline,
    pub(crate) layout: wgpu::BindGroupLayout,
}

/// By name and source.
pub(crate) struct Pipelines(Mutex<LruCache<(String, Arc<str>), Pipeline>>);

impl Default for Pipelines {
    fn default() -> Self {
        Self(LruCache::sparse(MAX_PIPELINES).into())
    }
}

impl Gpu {
    /// The pipeline of a shader that binds this many storage buffers, of which it writes the first `written`.
    pub(crate) fn pipeline(&self, shader: &Shader, buffers: usize, written: usize) -> Result<Pipeline> {
        let key = (shader.name.clone(), shader.source.clone());
        if let Some(pipeline) = lock(&self.pipelines.0).get(&key) {
            return Ok(pipeline.clone());
        }
        let pipeline = self.checked(|| compile(&self.device, shader, buffers as u32, written as u32))?;
        lock(&self.pipelines.0).put(key, pipeline.clone());
        Ok(pipeline)
    }

    fn lacks(&self, shader: &Shader) -> bool {
        lock(&self.pipelines.0).get(&(shader.name.clone(), shader.source.clone())).is_none()
    }

    /// Makes the pipelines that `dispatches` lack, on several threads. One whose tensors take several bindings has
    /// another text, and is left for later.
    #[cfg(not(target_family = "wasm"))]
    pub(crate) fn precompile(&self, dispatches: &[Dispatch]) {
        let is_whole =
            |bytes: &[u64]| self.windows(bytes).is_ok_and(|windows| windows.counts.iter().all(|&count| count == 1));
        tensorweft_kernels::compile_side_by_side(
            dispatches,
            |dispatch| self.lacks(&dispatch.shader) && is_whole(&dispatch.bytes),
            |dispatch| self.pipeline(&dispatch.shader, dispatch.places.len(), dispatch.shader.outputs).is_ok(),
        );
    }

    /// Makes the pipelines that `dispatches` lack, while the browser goes on drawing.
    #[cfg(target_family = "wasm")]
    pub(crate) async fn precompile(&self, dispatches: &[Dispatch]) -> Result<()> {
        let mut missing: Vec<(&Shader, usize)> = Vec::new();
        for dispatch in dispatches {
            let shader = &dispatch.shader;
            let listed = missing.iter().any(|(other, _)| other.source == shader.source);
            if !listed && self.lacks(shader) {
                missing.push((shader, dispatch.places.len()));
            }
        }
        self.async_compiler.compile(&self.device, &missing).await;
        for (shader, buffers) in missing {
            self.pipeline(shader, buffers, shader.outputs)?;
            self.async_compiler.release(shader);
        }
        Ok(())
    }
}

fn compile(device: &wgpu::Device, shader: &Shader, buffers: u32, written: u32) -> Pipeline {
    let label = Some(&*shader.name);
    let entry = |binding| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: match binding {
                0 => wgpu::BufferBindingType::Uniform,
                _ => wgpu::BufferBindingType::Storage { read_only: binding > written },
            },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = (0..=buffers).map(entry).collect();
    let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
    let compute = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: Some(&device.create_pipeline_layout(&layouts)),
        module: &trusted_module(device, shader),
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Pipeline { compute, layout }
}

/// A module without a check on every load and loop. A browser keeps its own checks whatever is asked.
#[allow(unsafe_code)]
fn trusted_module(device: &wgpu::Device, shader: &Shader) -> wgpu::ShaderModule {
    let source = wgpu::ShaderSource::Wgsl((*shader.source).into());
    let checks = wgpu::ShaderRuntimeChecks { bounds_checks: false, force_loop_bounding: false, ..Default::default() };
    // SAFETY: the source comes from our generators, never from a model. Every loop in their IR is counted. They guard
    // each index against the sizes from which the buffers were made, indices read from tensors included, and a run
    // checks its inputs against those sizes.
    unsafe {
        device.create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label: Some(&shader.name), source }, checks)
    }
}
