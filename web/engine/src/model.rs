//! Models: their files, and sessions over them.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use js_sys::Array;
use tensorweft::{Error, ErrorKind, Session};
use tensorweft_formats::onnx::OnnxModel;
use tensorweft_graph::{Bytes, Dim, ModelDefinition, Port};
use tensorweft_runtime::demand::{Capacity, Demand};
use tensorweft_runtime::{generate, session};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::generate::Generator;
use crate::host::Throws;
use crate::memory::Upload;
use crate::task::Task;
use crate::tensor::{Tensor, Tensors};

/// A model's file, and as much of its external data as has been fetched.
#[wasm_bindgen]
pub struct Files {
    name: String,
    main: Bytes,
    external: Vec<(String, Bytes)>,
}

#[wasm_bindgen]
impl Files {
    #[wasm_bindgen(constructor)]
    pub fn new(name: String, main: Upload) -> Self {
        Self { name, main: main.into(), external: Vec::new() }
    }

    pub fn add(&mut self, path: String, data: Upload) {
        self.external.push((path, data.into()));
    }

    /// The path of a file that must be added first, or else a `Parsed`.
    pub fn parse(&self) -> Throws<JsValue> {
        let wanted = RefCell::new(None);
        let open = |path: &Path| match self.external.iter().find(|(name, _)| Path::new(name) == path) {
            Some((_, bytes)) => Ok(bytes.clone()),
            None => {
                wanted.replace(Some(path.display().to_string()));
                Err(Error::new(ErrorKind::Io, "it has not been fetched"))
            }
        };
        let model = OnnxModel::from_parts(&self.name, &self.main, &open);
        wanted.take().map_or_else(|| Ok(Parsed(Arc::new(model?)).into()), |path| Ok(path.into()))
    }
}

#[wasm_bindgen]
pub struct Parsed(pub(crate) Arc<dyn ModelDefinition>);

#[wasm_bindgen]
impl Parsed {
    pub fn inputs(&self) -> Array {
        self.0.given_inputs().iter().map(describe).collect()
    }

    pub fn outputs(&self) -> Array {
        self.0.returned_outputs().iter().map(describe).collect()
    }

    /// Why the CPU suits the model better than a GPU whose buffers have this limit, if it does.
    pub fn objection_to_gpu(&self, max_buffer_bytes: Option<f64>) -> Option<String> {
        let capacity = Capacity { memory_bytes: None, max_tensor_bytes: max_buffer_bytes.map(|bytes| bytes as u64) };
        Demand::new(self.0.clone(), &self.0.weight_sizes()).objection(capacity)
    }

    /// The bytes of its ONNX file.
    pub fn export(&self) -> Throws<Vec<u8>> {
        Ok(tensorweft_formats::onnx::export_model(&*self.0)?)
    }

    /// Gives a `Model`.
    pub fn compile(&self, device: &Device, zero_bad_indices: bool) -> Task {
        let (source, device) = (self.0.clone(), device.0.clone());
        Task::new(async move {
            let session = session::new_in_steps(source, &device, true).await?;
            Ok(Model(Rc::new(session::zeroing_bad_indices(session, zero_bad_indices))))
        })
    }

    /// Gives a `Generator`.
    pub fn generator(&self, device: &Device) -> Task {
        let (source, device) = (self.0.clone(), device.0.clone());
        Task::new(async move { generate::new(source, &device).await.map(Generator) })
    }
}

/// Its name, dtype and shape, and whether it is a sequence and is optional.
fn describe(port: &Port) -> Array {
    let dim = |dim: &Dim| dim.as_usize().map_or_else(|| JsValue::from(dim.to_string()), JsValue::from);
    let shape = port.shape.as_ref().map(|shape| shape.iter().map(dim).collect::<Array>());
    Array::of5(
        &port.name.as_str().into(),
        &port.dtype.to_string().into(),
        &shape.into(),
        &port.sequence.into(),
        &port.optional.into(),
    )
}

#[wasm_bindgen]
pub struct Model(Rc<Session>);

#[wasm_bindgen]
impl Model {
    /// Gives a name and a `Tensor` for each output.
    pub fn run(&self, inputs: &Tensors) -> Task {
        let (session, inputs) = (self.0.clone(), inputs.0.clone());
        Task::new(async move {
            tensorweft_compiler::steps::pause().await;
            let outputs = session.run_async(inputs).await?;
            let tensors =
                outputs.iter().map(|(name, tensor)| Ok(Array::of2(&name.into(), &Tensor::new(tensor.clone())?.into())));
            tensors.collect::<Result<Array, Error>>()
        })
    }

    pub fn reset(&self) -> Throws<()> {
        Ok(self.0.reset()?)
    }

    pub fn definition(&self) -> Parsed {
        Parsed(session::model(&self.0).clone())
    }

    pub fn warm_up(&self, inputs: &Tensors) -> Task {
        let (session, inputs) = (self.0.clone(), inputs.0.clone());
        Task::new(async move { session::warm_up(&session, &inputs).await.map(|()| JsValue::UNDEFINED) })
    }
}
