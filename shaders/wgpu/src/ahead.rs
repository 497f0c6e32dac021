//! Has a browser compile shaders in the background.
//!
//! wgpu only creates pipelines synchronously, which holds up the process that also draws the page. So the same
//! pipelines are first asked for through the browser's own asynchronous call, and wgpu's are then found in its cache.

use js_sys::{Array, JSON, Object, Promise};
use tensorweft_kernels::Shader;
use wasm_bindgen::prelude::{JsCast, JsValue, wasm_bindgen};
use wasm_bindgen_futures::JsFuture;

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

/// Compiles each shader, which binds that many storage buffers. The cache keeps them while the result lives.
/// A failure is not reported, since wgpu's call then meets it too.
pub(crate) async fn compile(device: &wgpu::Device, shaders: &[(&Shader, usize)]) -> Option<JsValue> {
    let device: &Device = device.as_webgpu()?.unchecked_ref();
    let start = |&(shader, buffers): &(&Shader, usize)| {
        let entry = |binding: usize| {
            let kind = ["uniform", "storage", "read-only-storage"][binding.min(2)];
            format!(r#"{{"binding":{binding},"visibility":{COMPUTE},"buffer":{{"type":"{kind}"}}}}"#)
        };
        let entries = JSON::parse(&format!("[{}]", (0..=buffers).map(entry).collect::<Vec<_>>().join(","))).ok()?;
        let groups = Array::of1(&device.group_layout(&object(&[("entries", entries)])?));
        let layout = device.layout(&object(&[("bindGroupLayouts", groups.into())])?);
        let module = device.module(&object(&[("code", (*shader.source).into())])?);
        let compute = object(&[("module", module), ("entryPoint", "main".into())])?;
        Some(device.pipeline(&object(&[("layout", layout), ("compute", compute)])?))
    };
    JsFuture::from(Promise::all_settled(&shaders.iter().filter_map(start).collect::<Array>())).await.ok()
}

fn object(fields: &[(&str, JsValue)]) -> Option<JsValue> {
    let entries: Array = fields.iter().map(|(key, value)| Array::of2(&(*key).into(), value)).collect();
    Object::from_entries(&entries).ok().map(Into::into)
}
