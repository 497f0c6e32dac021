//! Async compilation: has a browser compile shaders in the background.
//!
//! wgpu only creates pipelines synchronously, which holds up the process that also draws the page. So the same
//! pipelines are first asked for through the browser's own asynchronous call, and wgpu's are then found in its cache.

use std::cell::RefCell;
use std::sync::Arc;

use js_sys::{Array, JSON, Object, Promise};
use lru::LruCache;
use tensorweft_kernels::Shader;
use wasm_bindgen::prelude::{JsCast, JsValue, wasm_bindgen};
use wasm_bindgen_futures::JsFuture;

use crate::pipelines::MAX_PIPELINES;

/// `GPUShaderStage.COMPUTE`.
const COMPUTE: u32 = 4;

#[wasm_bindgen]
extern "C" {
    type Device;
    #[wasm_bindgen(method, js_name = createShaderModule)]
    fn module(device: &Device, descriptor: &JsValue) -> JsValue;
    #[wasm_bindgen(method, js_name = createBindGroupLayout)]
    fn group_layout(device: &Device, descriptor: &JsValue) -> JsValue;
    #[wasm_bindgen(method, js_name = createPipelineLayout)]
    fn layout(device: &Device, descriptor: &JsValue) -> JsValue;
    #[wasm_bindgen(method, js_name = createComputePipelineAsync)]
    fn pipeline(device: &Device, descriptor: &JsValue) -> Promise;
}

/// The compilations that have been started, by source. The browser's cache keeps a pipeline while its promise is here.
pub(crate) struct AsyncCompiler(RefCell<LruCache<Arc<str>, Promise>>);

impl Default for AsyncCompiler {
    fn default() -> Self {
        // Bounded, since a call that is cancelled releases nothing.
        Self(LruCache::sparse(MAX_PIPELINES).into())
    }
}

impl AsyncCompiler {
    /// Waits for each shader, which binds that many storage buffers. A failure is not reported, since wgpu's call then
    /// meets it too.
    pub(crate) async fn compile(&self, device: &wgpu::Device, shaders: &[(&Shader, usize)]) {
        let shared = |&(shader, buffers): &(&Shader, usize)| {
            let mut started = self.0.borrow_mut();
            started.get(&shader.source).cloned().or_else(|| {
                let promise = start(device.as_webgpu()?.unchecked_ref(), shader, buffers)?;
                started.put(shader.source.clone(), promise.clone());
                Some(promise)
            })
        };
        _ = JsFuture::from(Promise::all_settled(&shaders.iter().filter_map(shared).collect::<Array>())).await;
    }

    pub(crate) fn release(&self, shader: &Shader) {
        self.0.borrow_mut().pop(&shader.source);
    }
}

fn start(device: &Device, shader: &Shader, buffers: usize) -> Option<Promise> {
    let entry = |binding: usize| {
        let kind = match binding {
            0 => "uniform",
            _ if binding <= shader.outputs => "storage",
            _ => "read-only-storage",
        };
        format!(r#"{{"binding":{binding},"visibility":{COMPUTE},"buffer":{{"type":"{kind}"}}}}"#)
    };
    let entries = JSON::parse(&format!("[{}]", (0..=buffers).map(entry).collect::<Vec<_>>().join(","))).ok()?;
    let groups = Array::of1(&device.group_layout(&object(&[("entries", entries)])?));
    let layout = device.layout(&object(&[("bindGroupLayouts", groups.into())])?);
    let module = device.module(&object(&[("code", (*shader.source).into())])?);
    let compute = object(&[("module", module), ("entryPoint", "main".into())])?;
    Some(device.pipeline(&object(&[("layout", layout), ("compute", compute)])?))
}

fn object(fields: &[(&str, JsValue)]) -> Option<JsValue> {
    let entries: Array = fields.iter().map(|(key, value)| Array::of2(&(*key).into(), value)).collect();
    Object::from_entries(&entries).ok().map(Into::into)
}
