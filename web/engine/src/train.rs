//! Trainers, and their settings.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use js_sys::{Array, Function, Uint8Array};
use tensorweft::{DType, Error, Result};
use tensorweft_graph::Bytes;
use tensorweft_train::{
    self as train, Dataset, EpochEvent, EpochLoop, LocalRunner, Loss, Metrics, Network, Optimizer, Schedule, synthetic,
};
use wasm_bindgen::prelude::*;

use crate::device::Device;
use crate::host::Throws;
use crate::layers::{AnyLayer, call};
use crate::memory::Upload;
use crate::model::Parsed;
use crate::task::Task;
use crate::tensor::{Tensor, Tensors, dtype_named};

#[wasm_bindgen]
pub struct Settings {
    loss: Loss,
    optimizer: Optimizer,
    freezes: Vec<(String, bool)>,
}

#[wasm_bindgen]
impl Settings {
    /// `schedule` is the rate, the steps, the factor and the warm-up. The caller has checked all names.
    #[wasm_bindgen(constructor)]
    pub fn new(optimizer: &str, decay: &str, schedule: &[f64]) -> Self {
        let (rate, steps) = (schedule[0], schedule[1] as u64);
        let rate = match decay {
            "linear" => Schedule::linear(rate, steps),
            "cosine" => Schedule::cosine(rate, steps),
            "stairs" => Schedule::stairs(rate, steps, schedule[2]),
            _ => Schedule::constant(rate),
        }
        .warm_up(schedule[3] as u64);
        let optimizer = match optimizer {
            "sgd" => Optimizer::sgd(rate),
            "adamw" => Optimizer::adamw(rate),
            _ => Optimizer::adam(rate),
        };
        Self { loss: Loss::cross_entropy(), optimizer, freezes: Vec::new() }
    }

    pub fn tune(&mut self, name: &str, numbers: &[f64]) {
        let (optimizer, x) = (self.optimizer, numbers[0]);
        self.optimizer = match name {
            "momentum" => optimizer.momentum(x),
            "betas" => optimizer.betas(x, numbers[1]),
            "epsilon" => optimizer.epsilon(x),
            "weightDecay" => optimizer.weight_decay(x),
            "clipNorm" => optimizer.clip_norm(x),
            _ => optimizer.clip_value(x),
        };
    }

    pub fn loss(&mut self, name: &str, number: f32) {
        self.loss = match name {
            "binaryCrossEntropy" => Loss::binary_cross_entropy(),
            "meanSquaredError" => Loss::mean_squared_error(),
            "meanAbsoluteError" => Loss::mean_absolute_error(),
            "huber" => Loss::huber(number),
            _ => Loss::smoothed_cross_entropy(number),
        };
    }

    pub fn custom_loss(&mut self, function: Function) {
        self.loss = Loss::custom(move |output, target| call(&function, &[output, target], JsValue::UNDEFINED));
    }

    pub fn freeze(&mut self, prefix: String, frozen: bool) {
        self.freezes.push((prefix, frozen));
    }
}

#[wasm_bindgen]
pub struct Trainer(Rc<Shared>);

struct Shared {
    /// A task takes it while it works.
    trainer: Cell<Option<train::Trainer>>,
    /// As the last task left them.
    latest: RefCell<(Network, [u64; 2])>,
}

#[wasm_bindgen]
pub struct Data(Dataset);

/// One call of `fit`. A task takes the loop while it works.
#[wasm_bindgen]
pub struct Fit(Rc<Cell<Option<EpochLoop>>>);

fn metrics_array(metrics: Metrics) -> Array {
    Array::of2(&metrics.loss.into(), &metrics.accuracy.into())
}

impl Trainer {
    fn of(trainer: train::Trainer) -> Self {
        Self(Rc::new(Shared { latest: (trainer.network().clone(), [0; 2]).into(), trainer: Some(trainer).into() }))
    }

    fn task<T: Into<JsValue>>(&self, work: impl AsyncFnOnce(&mut train::Trainer) -> Result<T> + 'static) -> Task {
        let shared = self.0.clone();
        Task::new(async move {
            let mut trainer = shared
                .trainer
                .take()
                .ok_or_else(|| Error::invalid("the trainer is busy").with_help("await each call before the next"))?;
            let result = work(&mut trainer).await;
            shared.latest.replace((trainer.network().clone(), [trainer.steps(), trainer.epochs()]));
            shared.trainer.set(Some(trainer));
            result
        })
    }

    fn network(&self) -> Network {
        self.0.latest.borrow().0.clone()
    }
}

#[wasm_bindgen]
impl Trainer {
    #[wasm_bindgen(constructor)]
    pub fn new(
        layer: &AnyLayer,
        examples: &Tensors,
        seed: u32,
        precision: &str,
        device: &Device,
        settings: Settings,
    ) -> Throws<Trainer> {
        let mut network = Network::new(layer.clone(), &examples.all(), seed.into(), &device.0)?
            .with_precision(dtype_named(precision)?)?;
        for (prefix, frozen) in settings.freezes {
            network = if frozen { network.freeze(&prefix) } else { network.unfreeze(&prefix) }?;
        }
        Ok(Self::of(train::Trainer::new(network, settings.loss, settings.optimizer)?))
    }

    /// The steps, and the epochs.
    pub fn counts(&self) -> Vec<f64> {
        self.0.latest.borrow().1.map(|count| count as f64).to_vec()
    }

    /// The last of `batch` is the target. This and the other tasks give metrics as a loss and an accuracy each.
    pub fn step(&self, batch: &Tensors) -> Task {
        let batch = Tensors(batch.0.clone());
        self.task(async move |trainer| {
            let (all, last) = (batch.all(), batch.0.len() - 1);
            Ok(metrics_array(trainer.step_async(&all[..last], all[last]).await?))
        })
    }

    /// Gives a `Data` that fits the network. The last of `all` is the targets.
    pub fn data(&self, all: &Tensors, batch: usize) -> Task {
        let operands = Tensors(all.0.clone());
        self.task(async move |trainer| {
            let (all, last) = (operands.all(), operands.0.len() - 1);
            let data = Dataset::new_async(&all[..last], all[last]).await?;
            trainer.check(&data, batch).map(|()| Data(data))
        })
    }

    /// Gives a `Fit`.
    pub fn begin_fit(&self, data: &Data, validation: Option<Data>, epochs: u32, batch: usize) -> Task {
        let data = data.0.clone();
        let validation = validation.map(|data| data.0);
        self.task(async move |trainer| {
            let epoch_loop = EpochLoop::begin(trainer, data, validation, epochs.into(), batch, false);
            Ok(Fit(Rc::new(Some(epoch_loop).into())))
        })
    }

    /// Gives `["step", metrics]`, `["epoch", training, number, validation]`, or `["end"]`. If it is to `stop`, it gives
    /// `["stopped"]` in place of a step.
    pub fn advance(&self, fit: &Fit, stop: bool) -> Task {
        let place = fit.0.clone();
        self.task(async move |trainer| {
            let mut epoch_loop = place.take().expect("a fit ends at its first error");
            if stop && epoch_loop.is_before_step(trainer) {
                return Ok(Array::of1(&"stopped".into()));
            }
            let event = match epoch_loop.advance(trainer, &mut LocalRunner).await? {
                Some(EpochEvent::Step { metrics, .. }) => Array::of2(&"step".into(), &metrics_array(metrics)),
                Some(EpochEvent::Epoch(epoch)) => Array::of4(
                    &"epoch".into(),
                    &metrics_array(epoch.training),
                    &(epoch.number as f64).into(),
                    &epoch.validation.map(metrics_array).into(),
                ),
                None => {
                    epoch_loop.finish(trainer);
                    Array::of1(&"end".into())
                }
            };
            place.set(Some(epoch_loop));
            Ok(event)
        })
    }

    pub fn evaluate(&self, data: &Data, batch: usize) -> Task {
        let data = data.0.clone();
        self.task(async move |trainer| Ok(metrics_array(trainer.evaluate_async(&data, batch).await?)))
    }

    pub fn predict(&self, inputs: &Tensors) -> Throws<Tensor> {
        Ok(Tensor::new(self.network().predict(&inputs.all()))?)
    }

    /// A name and a `Tensor` for each.
    pub fn weights(&self) -> Throws<Array> {
        Ok(self
            .network()
            .weights()
            .into_iter()
            .map(|(name, weight)| Ok(Array::of2(&name.into(), &Tensor::new(weight)?.into())))
            .collect::<Result<_>>()?)
    }

    pub fn load_weights(&self, named: &Tensors) -> Task {
        let named = named.0.clone();
        self.task(async move |trainer| trainer.load_weights_async(named).await.map(|()| JsValue::UNDEFINED))
    }

    pub fn to_onnx(&self) -> Task {
        let network = self.network();
        Task::new(async move { Ok(Uint8Array::from(&network.to_onnx(DType::F32).await?[..])) })
    }

    pub fn save(&self) -> Task {
        self.task(async |trainer| Ok(Uint8Array::from(&trainer.to_checkpoint().await?[..])))
    }

    pub fn restore(&self, file: Upload) -> Task {
        let file = Bytes::from(file);
        self.task(async move |trainer| trainer.restore_from(&file).map(|()| JsValue::UNDEFINED))
    }
}

/// Gives the built-in ResNet-50 as a `Parsed`.
#[wasm_bindgen]
pub fn resnet_model(side: usize, precision: String) -> Task {
    Task::new(async move { Ok(Parsed(Arc::new(synthetic::model(side, dtype_named(&precision)?).await?))) })
}

/// Its `Trainer`, and the `Tensors` of one batch.
#[wasm_bindgen]
pub fn resnet_training(batch: usize, side: usize, precision: &str, device: &Device) -> Throws<Array> {
    let (trainer, images, labels) = synthetic::training(batch, side, dtype_named(precision)?, &device.0)?;
    Ok(Array::of2(
        &Trainer::of(trainer).into(),
        &Tensors(vec![(String::new(), images), (String::new(), labels)]).into(),
    ))
}
