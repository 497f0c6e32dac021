//! `--train`: times whole steps of the built-in ResNet-50, on one made-up batch that stays on the device.

use std::num::NonZeroUsize;
use std::time::Instant;

use pollster::block_on;
use serde_json::json;
use tensorweft::{DType, Device, Error, Result, load_tensors};
use tensorweft_train::synthetic::{self, NAME, SIDE};

use super::{Args, Measured, ms, profile, time_runs};
use crate::commands::train::array_named;

pub fn measure(args: &Args, device: &Device) -> Result<Measured> {
    if args.subject.model.as_os_str() != NAME
        || args.subject.workload.any(true)
        || args.subject.inputs.any()
        || !args.subject.shapes.shape.is_empty()
    {
        return Err(Error::invalid(format!("--train times the built-in {NAME}, with --batch and --precision"))
            .with_help("`weft train --json` reports the time that any other model takes"));
    }
    let (batch, start) = (args.subject.shapes.batch.map_or(1, NonZeroUsize::get), Instant::now());
    let (mut trainer, mut images, mut labels) =
        synthetic::training(batch, SIDE, args.subject.workload.dtype(), device.as_ref())?;
    if let Some(path) = &args.subject.data {
        let named = load_tensors(path)?;
        (images, labels) = (
            array_named(&named, "x_train")?.cast(DType::F32).eval()?.to(device).eval()?,
            array_named(&named, "y_train")?,
        );
    }
    let (load_ms, mut losses) = (ms(start.elapsed()), Vec::new());
    let times = time_runs(args, || trainer.step(&[&images], &labels).map(|metrics| losses.push(metrics.loss)))?;
    let keys = json!({"input_shapes": {"input": images.shape()?}, "train": true, "losses": losses});
    let lines = vec![format!("loss:       {:.3} at first, {:.3} at last", losses[0], losses[losses.len() - 1])];
    let mut measured = Measured {
        inputs: format!("input f32{:?}, training", images.shape()?),
        load_ms,
        times,
        keys,
        lines,
        right: true,
    };
    profile::add(&mut measured, args, device, || block_on(trainer.profile(&[&images], &labels)))?;
    measured.count_images(images.shape()?[0], args, device);
    Ok(measured)
}
