//! `--train`: the plan of one step of training.

use std::path::Path;

use pollster::block_on;
use tensorweft::internal::devices::DeviceHandle;
use tensorweft::internal::plans::Overview;
use tensorweft::internal::resnet;
use tensorweft::train::{Network, Optimizer, Trainer};
use tensorweft::{DType, Model, Result, Tensor};

use crate::commands::train::{class_count, loss_for};
use crate::inputs::Inputs;
use crate::model::is_built_in;

/// The built-in model's step is that of `weft bench --train`, and another's that of `weft train` with its defaults.
/// The weights stay on the host, since `device` may be one that only prints kernels.
pub fn overview(
    name: &Path,
    model: &Model,
    inputs: &Inputs,
    precision: DType,
    device: &DeviceHandle,
) -> Result<Overview> {
    let host = DeviceHandle::cpu()?;
    let examples: Vec<&Tensor> = inputs.tensors.iter().map(|(_, tensor)| tensor).collect();
    let batch = examples.first().and_then(|example| example.shape().ok()?.first().copied()).unwrap_or(1);
    if is_built_in(name) {
        let (trainer, _, labels) = resnet::training(batch, resnet::SIDE, precision, &host)?;
        return block_on(trainer.overview(&examples, &labels, device));
    }
    let network = Network::new(model.layer().logits(), &examples, 0, &host)?.with_precision(precision)?;
    let classes = class_count(name, &network.predict(&examples), batch)?;
    let labels = Tensor::full(0f32, &[batch]).cast(if classes == 1 { DType::F32 } else { DType::I64 });
    let trainer = Trainer::new(network, loss_for(classes), Optimizer::adam(1e-3))?;
    block_on(trainer.overview(&examples, &labels, device))
}
