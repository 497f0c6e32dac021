//! The insides of a model.

use std::sync::Arc;
use std::time::Duration;

use tensorweft_formats::onnx::{self, OnnxModel};
pub use tensorweft_formats::onnx::{Operator, operators};
pub use tensorweft_graph::Dim;
use tensorweft_graph::{Bytes, HostProgram, ModelDefinition, Port};
pub use tensorweft_runtime::demand::{is_batch, usual_size};
pub use tensorweft_runtime::session::repeatable;
use tensorweft_runtime::{DeviceHandle, generate, session};
use tensorweft_train::synthetic;

use crate::{DType, Model, Result, Session, TokenGenerator};

/// ResNet-50 with seeded weights.
pub fn built_in(precision: DType) -> Result<Model> {
    Ok(Model::of(Arc::new(pollster::block_on(synthetic::model(synthetic::SIDE, precision))?)))
}

/// How long it took to read the model's files, downloads aside.
pub fn load_time(model: &Model) -> Duration {
    model.source.as_ref().map_or(Duration::ZERO, |source| source.load_time)
}

/// The port with its symbolic dims.
pub fn declared(port: &crate::Port) -> &Port {
    &port.0
}

/// [`Model::compile`] for any device, even one that only prints kernels.
pub fn compile(model: &Model, device: &DeviceHandle) -> Result<Session> {
    session::new(model.definition.clone(), device, true)
}

/// [`Model::token_generator`] likewise.
pub fn token_generator(model: &Model, device: &DeviceHandle) -> Result<TokenGenerator> {
    pollster::block_on(generate::new(model.definition.clone(), device))
}

/// The model as ONNX nodes: those of its file, or else of its export.
pub fn as_onnx(model: &Model) -> Result<Arc<OnnxModel>> {
    match &model.source {
        Some(source) => Ok(source.onnx.clone()),
        None => Ok(OnnxModel::from_bytes(model.name(), Bytes::new(onnx::export_model(&*model.definition)?))?.into()),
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
