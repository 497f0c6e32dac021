//! Runs an ONNX model of one f32 input in a browser, on WebGPU or the CPU.

#![cfg(target_family = "wasm")]

use tensorweft::{DType, Device, DeviceOptions, Model, Session, Tensor};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
pub struct App {
    device: Device,
    session: Session,
    input: tensorweft::Port,
}

#[wasm_bindgen(getter_with_clone)]
pub struct Output {
    pub name: String,
    pub shape: Vec<usize>,
    pub data: Vec<f32>,
}

#[wasm_bindgen]
impl App {
    /// `device` is `auto`, `cpu`, `gpu` or `wgpu`.
    pub async fn load(file: Vec<u8>, device: &str) -> Result<App, JsError> {
        let model = Model::from_bytes(file)?;
        let [input] = model.inputs().try_into().map_err(|_| JsError::new("this app takes a model of one input"))?;
        let device = Device::open_with_async(device, &DeviceOptions::default().for_model(&model)).await?;
        let session = model.compile_async(&device).await?;
        Ok(Self { device, session, input })
    }

    pub fn device(&self) -> String {
        format!("{}: {}", self.device, self.device.reason())
    }

    /// With 1 for each size that is open.
    pub fn input_shape(&self) -> Vec<usize> {
        self.input.shape().unwrap_or_default().into_iter().map(|size| size.unwrap_or(1)).collect()
    }

    pub async fn run(&self, data: Vec<f32>, shape: Vec<usize>) -> Result<Vec<Output>, JsError> {
        let input = Tensor::from_vec(data, &shape)?;
        let mut outputs = Vec::new();
        for (name, output) in self.session.run_async([(self.input.name(), input)]).await? {
            let data = output.cast(DType::F32).to_vec_async().await?;
            outputs.push(Output { name, shape: output.shape()?.to_vec(), data });
        }
        Ok(outputs)
    }
}
