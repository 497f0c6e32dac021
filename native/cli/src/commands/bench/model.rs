//! Times a model, from inputs on the host to outputs there.

use std::time::Instant;

use serde_json::json;
use tensorweft::{Device, Error, Model, Result};

use super::{Args, Measured, fingerprint, ms, profile, time_runs};
use crate::commands::run_to_host;
use crate::inputs::Inputs;

pub fn load(args: &Args) -> Result<(Model, Inputs)> {
    let built_in = crate::model::is_built_in(&args.subject.model);
    if args.subject.workload.any(built_in) {
        return Err(Error::invalid("--size, --precision and --repeat are for the built-in workloads")
            .with_help("a model runs in its own precision, and takes its sizes from --shape and --batch"));
    }
    let model = if built_in {
        Model::resnet50(args.subject.workload.dtype())?
    } else {
        args.subject.selection.open(&args.subject.model)?
    };
    let inputs = args.subject.inputs.gather(&model, Some(&args.subject.shapes))?;
    Ok((model, inputs))
}

pub fn measure(args: &Args, (model, inputs): (Model, Inputs), device: &Device) -> Result<Measured> {
    let start = Instant::now();
    let session = model.compile(device)?;
    let load_ms = ms(model.load_time() + start.elapsed());
    let (times, counts) = time_runs(args, device, || run_to_host(&session, &inputs.tensors).map(drop))?;
    // A model that came through a pipe cannot be read again.
    let fingerprint = model.files().first().filter(|path| path.is_file()).and_then(|path| fingerprint::of(path).ok());
    let mut measured = Measured {
        inputs: inputs.describe()?,
        load_ms,
        times,
        counts,
        keys: json!({"input_shapes": inputs.shapes_json()?, "model_fingerprint": fingerprint}),
        lines: Vec::new(),
        right: true,
    };
    profile::add(&mut measured, args, device, || profile::of_run(&session, &inputs.tensors))?;
    if crate::model::is_built_in(&args.subject.model) {
        measured.count_images(inputs.tensors[0].1.shape()?[0], args, device);
    }
    Ok(measured)
}
