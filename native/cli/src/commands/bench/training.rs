//! `--train`: times whole steps of the built-in ResNet-50, on one made-up batch that stays on each rank's device.

use std::num::NonZeroUsize;
use std::time::Instant;

use pollster::block_on;
use serde_json::json;
use tensorweft::internal::resnet::{self, NAME, SIDE, shard};
use tensorweft::train::{Ranks, Trainer};
use tensorweft::{AsDevice, DType, Device, Error, Result, Tensor, load_tensors};

use super::{Args, Measured, agreed, ms, profile, time_runs};
use crate::commands::train::array_named;

pub fn measure(args: &Args, device: &Device, ranks: Option<&Ranks>) -> Result<Measured> {
    let ((rank, count), start) = (ranks.map_or((0, 1), |ranks| (ranks.rank(), ranks.count())), Instant::now());
    let (mut trainer, [images, labels], all_images) = agreed(ranks, prepare(args, device, rank, count))?;
    let exchange = ranks.map(|ranks| ranks.join_and_tell(&mut trainer)).transpose()?;
    let (load_ms, mut losses) = (ms(start.elapsed()), Vec::new());
    let (times, counts) =
        time_runs(args, device, || trainer.step(&[&images], &labels).map(|metrics| losses.push(metrics.loss)))?;
    let (buckets, bytes) = (trainer.bucket_bytes(), trainer.bucket_bytes().iter().sum::<usize>());
    let keys = json!({
        "input_shapes": {"input": images.shape()?},
        "train": true,
        "losses": losses,
        "ranks": count,
        "gradient_exchange": exchange,
        "bytes_per_step": bytes,
        "bucket_bytes": buckets,
    });
    let mut lines = vec![format!("loss:       {:.3} at first, {:.3} at last", losses[0], losses[losses.len() - 1])];
    if count > 1 {
        lines.push(format!(
            "ranks:      {count}, which sum {:.1} MB a step in {} buckets",
            bytes as f64 / 1e6,
            buckets.len()
        ));
    }
    let mut measured = Measured {
        inputs: format!("input f32{:?}, training", images.shape()?),
        load_ms,
        times,
        counts,
        keys,
        lines,
        right: true,
    };
    if rank == 0 {
        profile::add(&mut measured, args, device, || block_on(trainer.profile(&[&images], &labels)))?;
    }
    measured.count_images(all_images, args, device);
    Ok(measured)
}

/// The trainer, this rank's images and labels, and the number of images that all ranks have together.
fn prepare(args: &Args, device: &Device, rank: usize, ranks: usize) -> Result<(Trainer, [Tensor; 2], usize)> {
    if args.subject.model.as_os_str() != NAME
        || args.subject.workload.any(true)
        || args.subject.inputs.any()
        || !args.subject.shapes.shape.is_empty()
    {
        return Err(Error::invalid(format!("--train times the built-in {NAME}, with --batch and --precision"))
            .with_help("`weft train --json` reports the time that any other model takes"));
    }
    let batch = args.subject.shapes.batch.map_or(1, NonZeroUsize::get);
    let (trainer, images, labels) = resnet::training(batch, SIDE, args.subject.workload.dtype(), device.handle())?;
    let Some(path) = &args.subject.data else { return Ok((trainer, [images, labels], batch * ranks)) };
    let named = load_tensors(path)?;
    let (images, labels) = (array_named(&named, "x_train")?, array_named(&named, "y_train")?);
    let [all, targets] = [images.shape()?, labels.shape()?].map(|shape| shape.first().copied().unwrap_or(0));
    if all < ranks || targets != all {
        let cause = format!("{} has {all} image(s) and {targets} label(s), for {ranks} rank(s)", path.display());
        return Err(Error::invalid(cause).with_help("give each rank an image at least, and each image a label"));
    }
    let [images, labels] = [images, labels].map(|all_rows| all_rows.slice(0, shard(all, rank, ranks)));
    Ok((trainer, [images.cast(DType::F32).eval()?.to(device).eval()?, labels.eval()?], all))
}
