//! Models: their files, and sessions over them.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use js_sys::Array;
use tensorweft::bindings::devices::Capacity;
use tensorweft::bindings::memory::{Bytes, RemoteFile};
use tensorweft::bindings::{models, session, steps};
use tensorweft::{CompileOptions, Error, ErrorKind, Port, Session, Size};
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
    pub(crate) name: String,
    pub(crate) main: Bytes,
    external: Vec<(String, Bytes)>,
}

impl Files {
    /// One that has not been added is an error, and its path is then `wanted`.
    pub(crate) fn beside(&self, path: &str, wanted: &RefCell<Option<String>>) -> Result<Bytes, Error> {
        let found = self.external.iter().find(|(name, _)| name == path).map(|(_, bytes)| bytes.clone());
        found.ok_or_else(|| {
            wanted.replace(Some(path.into()));
            Error::new(ErrorKind::Io, "it has not been fetched")
        })
    }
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

    pub fn has_only_common_ops(&self) -> bool {
        models::has_only_common_ops(&self.main)
    }

    /// The path of a file that must be added first, or else a `Parsed`.
    pub fn parse(&self) -> Throws<JsValue> {
        let wanted = RefCell::new(None);
        let open = |path: &Path| self.beside(&path.display().to_string(), &wanted);
        let model = models::from_parts(&self.name, &self.main, &open);
        wanted.take().map_or_else(|| Ok(Parsed(model?).into()), |path| Ok(path.into()))
    }

    /// The bytes of all the weights and of the largest, from the main file alone; or nothing, if that is damaged.
    pub fn weight_bytes(&self) -> Vec<f64> {
        let unfetched = |_: &Path| Ok(Bytes::remote(Arc::new(Zeros), isize::MAX as usize));
        let demand = models::from_parts(&self.name, &self.main, &unfetched).map(|model| model.demand());
        demand.iter().flat_map(|demand| [demand.weight_bytes() as f64, demand.largest_weight_bytes() as f64]).collect()
    }
}

struct Zeros;

impl RemoteFile for Zeros {
    fn read(&self, range: Range<usize>, copy: &mut Vec<u8>) {
        copy.resize(copy.len() + range.len(), 0);
    }
}

#[wasm_bindgen]
pub struct Parsed(pub(crate) tensorweft::Model);

#[wasm_bindgen]
impl Parsed {
    pub fn inputs(&self) -> Array {
        self.0.inputs().iter().map(describe).collect()
    }

    pub fn outputs(&self) -> Array {
        self.0.outputs().iter().map(describe).collect()
    }

    /// For each input, the shape that `weft bench` assumes, if it declares one.
    pub fn usual_shapes(&self) -> Array {
        let sizes = |shape: Vec<usize>| shape.into_iter().map(JsValue::from).collect::<Array>();
        self.0.inputs().iter().map(|port| JsValue::from(port.usual_shape().map(sizes))).collect()
    }

    pub fn has_narrow_weights(&self) -> bool {
        self.0.demand().has_narrow_weights()
    }

    /// Why the CPU suits the model better than a GPU whose buffers have this limit, if it does.
    pub fn objection_to_gpu(&self, max_buffer_bytes: Option<f64>) -> Option<String> {
        let capacity = Capacity { memory_bytes: None, max_tensor_bytes: max_buffer_bytes.map(|bytes| bytes as u64) };
        self.0.demand().objection(capacity)
    }

    /// The bytes of its ONNX file.
    pub fn export(&self) -> Throws<Vec<u8>> {
        Ok(models::to_onnx(&self.0)?)
    }

    /// Gives a `Model`.
    pub fn compile(&self, device: &Device, zero_bad_indices: bool) -> Task {
        let (source, device) = (self.0.clone(), device.0.clone());
        let options = CompileOptions::default().zero_bad_indices(zero_bad_indices);
        Task::new(async move { Ok(Model(source.compile_with_async(&device, &options).await?.into())) })
    }

    /// Gives a `Generator`.
    pub fn generator(&self, device: &Device) -> Task {
        let (source, device) = (self.0.clone(), device.0.clone());
        Task::new(async move { source.token_generator_async(&device).await.map(Generator) })
    }
}

/// Its name, dtype and shape, and whether it is a sequence and is optional.
fn describe(port: &Port) -> Array {
    let size = |size: &Size| size.known().map_or_else(|| JsValue::from(size.to_string()), |size| (size as f64).into());
    let shape = port.sizes().map(|sizes| sizes.iter().map(size).collect::<Array>());
    let described = Array::of5(
        &port.name().into(),
        &port.dtype().to_string().into(),
        &shape.into(),
        &port.is_sequence().into(),
        &port.is_optional().into(),
    );
    described.push(&port.vocabulary().map(|strings| strings.iter().map(JsValue::from).collect::<Array>()).into());
    described
}

#[wasm_bindgen]
pub struct Model(Rc<Session>);

#[wasm_bindgen]
impl Model {
    /// Gives a name and a `Tensor` for each output.
    pub fn run(&self, inputs: &Tensors) -> Task {
        let (session, inputs) = (self.0.clone(), inputs.0.clone());
        Task::new(async move {
            steps::pause().await;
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
        Parsed(models::from_definition(session::model(&self.0).clone()))
    }

    pub fn warm_up(&self, inputs: &Tensors) -> Task {
        let (session, inputs) = (self.0.clone(), inputs.0.clone());
        Task::new(async move { session::warm_up(&session, &inputs).await.map(|()| JsValue::UNDEFINED) })
    }
}
