//! Trains a small CNN on the four MNIST files in a folder, and writes `digits.onnx` and a TensorBoard log there.
//!
//!     cargo run --release -p tensorweft --example mnist -- FOLDER [SEED]

use std::path::PathBuf;

use tensorweft::train::{
    Conv, Dataset, Dense, Dropout, FitOptions, Flatten, Loss, Network, Optimizer, Sequential, Trainer,
};
use tensorweft::{Device, PoolOptions, Result, Tensor};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let folder = PathBuf::from(arguments.next().unwrap_or_default());
    let seed = arguments.next().map_or(0, |seed| seed.parse().expect("the seed is a whole number"));
    let read = |part: &str| {
        Dataset::from_idx(
            folder.join(format!("{part}-images-idx3-ubyte.gz")),
            folder.join(format!("{part}-labels-idx1-ubyte.gz")),
        )
    };
    let (train, test) = (read("train")?, read("t10k")?);

    let shrink = |x: &Tensor| x.relu().max_pool(PoolOptions::new(2));
    let layers = Sequential::new()
        .then(Conv::new(32, 3))
        .map(shrink)
        .then(Conv::new(64, 3))
        .map(shrink)
        .then(Flatten)
        .then(Dropout::new(0.5))
        .then(Dense::new(10));
    let network = Network::new(layers, &[&Tensor::full(0f32, &[1, 1, 28, 28])], seed, &Device::auto()?)?;
    let mut trainer = Trainer::new(network, Loss::cross_entropy(), Optimizer::adam(1e-3))?;
    trainer.fit(&train, &FitOptions::default().epochs(8).validation(&test).tensorboard(folder.join("logs")))?;

    println!("{}", trainer.evaluate(&test, 256)?);
    trainer.network().export(folder.join("digits.onnx"))
}
