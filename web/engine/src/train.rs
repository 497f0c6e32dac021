//! Trainers, and their settings.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use js_sys::{Array, Function, Uint8Array};
use tensorweft::AsDevice;
use tensorweft::bindings::memory::Bytes;
use tensorweft::bindings::models;
use tensorweft::bindings::train::{Epoch, EpochEvent, EpochLoop, LocalRunner, StreamLoop, synthetic};
use tensorweft::train::{self as train, Batch, Dataset, Loss, Metrics, Network, Optimizer, Schedule};
use tensorweft::{DType, Error, Result};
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
    /// A weight and a loss for each output.
    losses: Vec<(f32, Loss)>,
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
        Self { losses: Vec::new(), optimizer, freezes: Vec::new() }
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

    pub fn add_loss(
        &mut self,
        weight: f32,
        name: &str,
        number: f32,
        ignored_label: Option<i32>,
        class_weights: Option<Vec<f32>>,
    ) {
        let mut loss = match name {
            "binaryCrossEntropy" => Loss::binary_cross_entropy(),
            "meanSquaredError" => Loss::mean_squared_error(),
            "meanAbsoluteError" => Loss::mean_absolute_error(),
            "huber" => Loss::huber(number),
            _ => Loss::smoothed_cross_entropy(number),
        };
        if let Some(label) = ignored_label {
            loss = loss.ignore_label(label.into());
        }
        if let Some(weights) = class_weights {
            loss = loss.class_weights(&weights);
        }
        self.losses.push((weight, loss));
    }

    pub fn add_custom_loss(&mut self, weight: f32, function: Function) {
        let loss = Loss::custom(move |output, target| call(&function, &[output, target], JsValue::UNDEFINED));
        self.losses.push((weight, loss));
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

/// The same, of batches that TypeScript takes from an iterator.
#[wasm_bindgen]
pub struct Stream(Rc<Cell<Option<StreamLoop>>>);

/// The targets are those that have a name.
fn batch_of(tensors: &Tensors) -> Batch {
    let mut batch = Batch::new(&[], &[]);
    for (name, tensor) in &tensors.0 {
        if name.is_empty() { &mut batch.inputs } else { &mut batch.targets }.push(tensor.clone());
    }
    batch
}

fn epoch_array(epoch: Epoch) -> Array {
    let validation = epoch.validation.map(metrics_array);
    Array::of4(&"epoch".into(), &metrics_array(epoch.training), &(epoch.number as f64).into(), &validation.into())
}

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

    fn stream_task(
        &self,
        stream: &Stream,
        work: impl AsyncFnOnce(&mut train::Trainer, &mut StreamLoop) -> Result<JsValue> + 'static,
    ) -> Task {
        let place = stream.0.clone();
        self.task(async move |trainer| {
            let mut stream_loop = place.take().expect("one task runs at a time");
            let result = work(trainer, &mut stream_loop).await;
            place.set(Some(stream_loop));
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
        Ok(Self::of(train::Trainer::new(network, Loss::weighted_sum(settings.losses), settings.optimizer)?))
    }

    /// The steps, and the epochs.
    pub fn counts(&self) -> Vec<f64> {
        self.0.latest.borrow().1.map(|count| count as f64).to_vec()
    }

    /// This and the other tasks give metrics as a loss and an accuracy each.
    pub fn step(&self, batch: &Tensors) -> Task {
        let batch = batch_of(batch);
        self.task(async move |trainer| Ok(metrics_array(trainer.step_async(&batch).await?)))
    }

    /// Gives a `Data` that fits the network.
    pub fn data(&self, all: &Tensors, batch: usize) -> Task {
        let all = batch_of(all);
        self.task(async move |trainer| {
            let data = Dataset::new_async(&Vec::from_iter(&all.inputs), &Vec::from_iter(&all.targets)).await?;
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

    /// Gives `["step", metrics]`, `["epoch", training, number, validation]`, or `["end"]`. If it is to `abort`, it gives
    /// `["aborted"]` in place of a step. If it is to `stop`, it ends the epoch at hand and then the call.
    pub fn advance(&self, fit: &Fit, abort: bool, stop: bool) -> Task {
        let place = fit.0.clone();
        self.task(async move |trainer| {
            let mut epoch_loop = place.take().expect("a fit ends at its first error");
            if stop {
                epoch_loop.stop(trainer);
            }
            if abort && epoch_loop.is_before_step(trainer) {
                return Ok(Array::of1(&"aborted".into()));
            }
            let event = match epoch_loop.advance(trainer, &mut LocalRunner).await? {
                Some(EpochEvent::Step { metrics, .. }) => Array::of2(&"step".into(), &metrics_array(metrics)),
                Some(EpochEvent::Epoch(epoch)) => epoch_array(epoch),
                None => {
                    epoch_loop.finish(trainer);
                    Array::of1(&"end".into())
                }
            };
            place.set(Some(epoch_loop));
            Ok(event)
        })
    }

    /// Gives a `Stream`, and the number of its last epoch.
    pub fn begin_stream(&self, validation: Option<Data>, epochs: u32, batch: usize) -> Task {
        let validation = validation.map(|data| data.0);
        self.task(async move |trainer| {
            let stream_loop = StreamLoop::begin(trainer, validation, epochs.into(), batch, false)?;
            let last_epoch = stream_loop.last_epoch() as f64;
            Ok(Array::of2(&Stream(Rc::new(Some(stream_loop).into())).into(), &last_epoch.into()))
        })
    }

    /// Gives the metrics of a step, or nothing for a batch that the epoch has had already.
    pub fn feed(&self, stream: &Stream, batch: &Tensors) -> Task {
        let batch = batch_of(batch);
        self.stream_task(stream, async move |trainer, stream_loop| {
            let examples = batch.examples()?;
            if stream_loop.skips(examples) {
                return Ok(JsValue::UNDEFINED);
            }
            let metrics = trainer.step_async(&batch).await?;
            stream_loop.count_step(trainer, metrics, examples);
            Ok(metrics_array(metrics).into())
        })
    }

    /// Gives the epoch as `advance` does.
    pub fn end_epoch(&self, stream: &Stream) -> Task {
        self.stream_task(stream, async |trainer, stream_loop| {
            Ok(epoch_array(stream_loop.end_epoch(trainer, &mut LocalRunner).await?).into())
        })
    }

    pub fn end_stream(&self, stream: &Stream) -> Task {
        self.stream_task(stream, async |trainer, stream_loop| {
            stream_loop.finish(trainer);
            Ok(JsValue::UNDEFINED)
        })
    }

    pub fn evaluate(&self, data: &Data, batch: usize) -> Task {
        let data = data.0.clone();
        self.task(async move |trainer| Ok(metrics_array(trainer.evaluate_async(&data, batch).await?)))
    }

    pub fn predict(&self, inputs: &Tensors) -> Throws<Vec<Tensor>> {
        Ok(self.network().predict_all(&inputs.all()).into_iter().map(Tensor::new).collect::<Result<_>>()?)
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
    Task::new(async move {
        Ok(Parsed(models::from_definition(Arc::new(synthetic::model(side, dtype_named(&precision)?).await?))))
    })
}

/// Its `Trainer`, and the `Tensors` of one batch.
#[wasm_bindgen]
pub fn resnet_training(batch: usize, side: usize, precision: &str, device: &Device) -> Throws<Array> {
    let (trainer, images, labels) = synthetic::training(batch, side, dtype_named(precision)?, device.0.handle())?;
    Ok(Array::of2(
        &Trainer::of(trainer).into(),
        &Tensors(vec![(String::new(), images), ("target".into(), labels)]).into(),
    ))
}
