//! The built-in ResNet-50 with seeded weights and made-up data, for benchmarks.

use tensorweft_graph::{Array, DType, Error, Result};
use tensorweft_runtime::jit::TracedModel;
use tensorweft_runtime::{DeviceHandle, Tensor, tensor};

use crate::{Init, Loss, Network, Optimizer, ResNet50, Trainer, stream};

pub const NAME: &str = "resnet50";
pub const SIDE: usize = 224;
const CLASSES: usize = 1000;
const MAX_PIXELS: usize = 1 << 28;

/// Outside training, seeded weights would grow the values block by block until halves overflow. So each block's last
/// norm starts small.
pub fn network(side: usize, device: &DeviceHandle) -> Result<Network> {
    let mut network = Network::new(ResNet50::new(CLASSES), &[&Tensor::full(0f32, &[1, 3, side, side])], 0, device)?;
    for variable in network.variables.iter_mut().filter(|variable| variable.name.ends_with("bn3.weight")) {
        variable.data = device.upload(&Init::Constant(0.2).draw(variable.data.shape(), stream(0, ""))?)?;
    }
    Ok(network)
}

/// For inference, with an open batch.
pub async fn model(side: usize, precision: DType) -> Result<TracedModel> {
    Ok(network(side, &DeviceHandle::cpu()?)?.with_precision(precision)?.to_model().await?.named(NAME))
}

/// A trainer by SGD with momentum, and one batch of images and labels. The images are on its device.
pub fn training(
    batch: usize,
    side: usize,
    precision: DType,
    device: &DeviceHandle,
) -> Result<(Trainer, Tensor, Tensor)> {
    if batch.saturating_mul(side).saturating_mul(side) > MAX_PIXELS {
        return Err(Error::invalid(format!("a batch of {batch} images is over the limit of {MAX_PIXELS} pixels"))
            .with_help("use a smaller batch"));
    }
    let network = network(side, device)?.with_precision(precision)?;
    let (images, mut rng) =
        (Init::Uniform(1.0).draw(&[batch, 3, side, side], stream(0, "images"))?, stream(0, "labels"));
    let labels = Array::from_vec((0..batch).map(|_| rng.i64(0..CLASSES as i64)).collect(), &[batch])?;
    let trainer = Trainer::new(network, Loss::cross_entropy(), Optimizer::sgd(1e-3).momentum(0.9))?;
    Ok((trainer, tensor::computed(device.upload(&images)?, device), tensor::from_array(labels)))
}
