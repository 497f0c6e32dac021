//! The insides of a model.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorweft_formats::onnx::{self, OnnxModel};
use tensorweft_graph::{Array, Bytes, HostProgram, ModelDefinition, Port};
pub use tensorweft_runtime::session::repeatable;
use tensorweft_runtime::{DeviceHandle, Overview, generate, session, tensor};

use crate::model::source::Content;
use crate::{DType, Model, Result, Session, Tensor};

/// The tensors in an ONNX `SequenceProto` or `OptionalProto`, each under the name that a run takes or gives it by.
pub fn decode_value(bytes: Vec<u8>, port: &crate::Port) -> Result<Vec<(String, Tensor)>> {
    onnx::decode_value(&Bytes::new(bytes), &port.0).map(tensors)
}

/// What decoding one token after `past` others would do, and the model's inputs for that.
pub fn token_overview(model: &Model, device: &DeviceHandle, past: usize) -> Result<(Overview, Vec<(String, Tensor)>)> {
    let generator = pollster::block_on(generate::new(model.definition.clone(), device))?;
    let (overview, inputs) = pollster::block_on(generate::overview(&generator, past))?;
    Ok((overview, tensors(inputs)))
}

fn tensors(arrays: Vec<(String, Array)>) -> Vec<(String, Tensor)> {
    arrays.into_iter().map(|(name, array)| (name, tensor::from_array(array))).collect()
}

/// [`Model::compile`] for any device, even one that only prints kernels.
pub fn compile(model: &Model, device: &DeviceHandle) -> Result<Session> {
    session::new(model.definition.clone(), device, true)
}

/// What a model is made of.
pub struct Composition {
    pub format: String,
    pub opset: Option<i64>,
    pub op_counts: BTreeMap<String, usize>,
}

/// A checkpoint has no nodes of its own, and an export would copy all its weights.
pub fn composition(model: &Model) -> Result<Composition> {
    if model.head().is_some() {
        return Ok(Composition { format: "GGUF or safetensors".into(), opset: None, op_counts: BTreeMap::new() });
    }
    let onnx = as_onnx(model)?;
    let format = onnx.translated_from().map_or(format!("ONNX opset {}", onnx.opset()), String::from);
    Ok(Composition { format, opset: Some(onnx.opset()), op_counts: onnx.op_counts() })
}

/// The model as ONNX nodes: those of its file, or else of its export.
pub fn as_onnx(model: &Model) -> Result<Arc<OnnxModel>> {
    match model.source.as_ref().map(|source| &source.content) {
        Some(Content::Onnx(onnx)) => Ok(onnx.clone()),
        _ => Ok(OnnxModel::from_bytes(model.name(), Bytes::new(onnx::export_model(&*model.definition)?))?.into()),
    }
}

/// The model with the values of all those nodes as its outputs, each named for its node.
pub fn exposed(model: &Model) -> Result<Model> {
    let model = as_onnx(model)?;
    let (program, labels) = model.exposed()?;
    // A run reads only the name of an output.
    let outputs = labels.into_iter().map(|label| Port::tensor(label, DType::F32, None)).collect();
    Ok(Model::of(Arc::new(Exposed { model, program, outputs })))
}

/// One of those values, read once. All of them together might not fit the host.
pub fn on_host(value: &Tensor) -> Result<Tensor> {
    pollster::block_on(tensor::to_array(value)).map(tensor::from_array)
}

struct Exposed {
    model: Arc<OnnxModel>,
    program: HostProgram,
    outputs: Vec<Port>,
}

impl ModelDefinition for Exposed {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn inputs(&self) -> &[Port] {
        self.model.inputs()
    }

    fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    fn host_program(&self) -> &HostProgram {
        &self.program
    }
}
