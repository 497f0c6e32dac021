//! `weft compare`: runs a model on two devices with every node's values kept, and finds the first that differ.

use std::path::PathBuf;

use serde_json::{Value, json};
use tensorweft::internal::models::{exposed, on_host, repeatable};
use tensorweft::{DType, Device, Model, Outputs, Result, Tensor};

use crate::console::{self, counted, json_number, type_name};
use crate::device::{DeviceArgs, with_device_keys};
use crate::inputs::{InputArgs, ShapeArgs};
use crate::model;
use crate::tolerance::Tolerance;

/// Masks hold numbers this large in place of infinity. They say nothing of the size of the other values.
const STANDS_FOR_INFINITY: f64 = 1e30;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if the devices agree, 1 if they diverge.")]
pub struct Args {
    #[arg(help = model::HELP)]
    model: PathBuf,
    #[command(flatten)]
    selection: model::ModelArgs,
    /// The device whose values count as right
    #[arg(long, value_name = "DEVICE", default_value = "cpu")]
    against: String,
    /// The error allowed in a float, as a share of its size plus the mean size in its tensor [default: 1e-3; from a
    /// model's first f16 value on 3e-2, and from its first bf16 value 2e-1]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    tolerance: Option<f64>,
    #[command(flatten)]
    shapes: ShapeArgs,
    #[command(flatten)]
    inputs: InputArgs,
    #[command(flatten)]
    device: DeviceArgs,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..f64::INFINITY).contains(share)).ok_or("give zero or more, such as 1e-4")
}

struct Divergence {
    place: String,
    description: String,
    /// The greatest difference of two elements, if the shapes are the same.
    error: Option<f64>,
}

/// Whether the devices agree.
pub fn execute(args: &Args, json: bool) -> Result<bool> {
    let devices = [args.device.open()?, args.device.open_reference(&args.against)?];
    let model = args.selection.open(&args.model)?;
    let inputs = args.inputs.gather(&model, Some(&args.shapes))?;
    let run = |model: &Model| -> Result<[Outputs; 2]> {
        let on = |device: &Device| model.compile(device).map(repeatable)?.run(inputs.tensors.clone());
        Ok([on(&devices[0])?, on(&devices[1])?])
    };
    let mut comparer = Comparer { given: args.tolerance, share: 1e-3, compared: 0 };
    let node = comparer.first(&run(&exposed(&model)?)?)?;
    let compared = comparer.compared;
    // Keeping every value keeps nodes from being merged, so a fault in merging shows only here.
    let output = comparer.first(&run(&model)?)?;

    let agree = node.is_none() && output.is_none();
    if json {
        let document = |found: &Option<Divergence>, key: &str| -> Value {
            let Some(found) = found else { return Value::Null };
            json!({key: found.place, "max_error": found.error.map(json_number), "message": found.description})
        };
        let report = json!({
            "model": args.model.to_string_lossy(),
            "against": devices[1].info().id,
            "input_shapes": inputs.shapes_json()?,
            "agree": agree,
            "values_compared": compared,
            "first_divergence": document(&node, "node"),
            "output_divergence": document(&output, "output"),
        });
        return console::print_json(&with_device_keys(report, &devices[0])).map(|()| agree);
    }
    let mut lines = vec![format!("{} against {}, with {}", devices[0], devices[1], inputs.describe()?)];
    let describe = |heading: String, found: &Divergence| {
        let error = found.error.map(|error| format!("  the greatest error is {error:.3e}"));
        [heading, format!("  {}", found.description)].into_iter().chain(error).collect()
    };
    lines.extend(match &node {
        Some(found) => describe(
            format!("after {} that agree, the first to diverge is {}:", counted(compared, "value"), found.place),
            found,
        ),
        None => vec![format!("the nodes agree in {}", counted(compared, "value"))],
    });
    lines.extend(match &output {
        Some(found) if node.is_none() => {
            describe(format!("but with nodes merged, output {:?} diverges:", found.place), found)
        }
        Some(found) => describe(format!("output {:?} diverges:", found.place), found),
        None => vec!["the outputs agree".into()],
    });
    console::print(&lines).map(|()| agree)
}

struct Comparer {
    given: Option<f64>,
    /// What the coarsest dtype so far allows, since later values inherit its rounding.
    share: f64,
    /// The values that agreed.
    compared: usize,
}

impl Comparer {
    fn first(&mut self, [actual, expected]: &[Outputs; 2]) -> Result<Option<Divergence>> {
        let mut others = actual.iter();
        for (name, expected) in expected.iter() {
            let Some((_, actual)) = others.next().filter(|(key, _)| *key == name) else {
                return Ok(Some(Divergence {
                    place: name.into(),
                    description: "the devices give different numbers of tensors".into(),
                    error: None,
                }));
            };
            let (actual, expected) = (on_host(actual)?, on_host(expected)?);
            if let Some(description) = self.tolerance(&expected)?.difference(&actual, &expected)? {
                return Ok(Some(Divergence {
                    place: name.into(),
                    description,
                    error: greatest_error(&actual, &expected)?,
                }));
            }
            self.compared += 1;
        }
        Ok(others.next().map(|(name, _)| Divergence {
            place: name.into(),
            description: "only one device gives it".into(),
            error: None,
        }))
    }

    fn tolerance(&mut self, expected: &Tensor) -> Result<Tolerance> {
        match expected.dtype()? {
            DType::F16 => self.share = self.share.max(3e-2),
            DType::BF16 => self.share = 2e-1,
            _ => {}
        }
        let rtol = self.given.unwrap_or(self.share);
        let sizes = expected.scalars()?.map(|value| value.as_f64().abs()).filter(|&size| size < STANDS_FOR_INFINITY);
        let (sum, count) = sizes.fold((0.0, 0.0f64), |(sum, count), size| (sum + size, count + 1.0));
        Ok(Tolerance { rtol, atol: rtol * sum / count.max(1.0) })
    }
}

fn greatest_error(actual: &Tensor, expected: &Tensor) -> Result<Option<f64>> {
    let error = |(actual, expected): (f64, f64)| match (actual.is_nan(), expected.is_nan()) {
        (false, false) if actual != expected => (actual - expected).abs(),
        (a, b) if a == b => 0.0,
        _ => f64::INFINITY,
    };
    if type_name(actual)? != type_name(expected)? {
        return Ok(None);
    }
    let pairs = actual.scalars()?.zip(expected.scalars()?);
    Ok(Some(pairs.map(|(a, b)| error((a.as_f64(), b.as_f64()))).fold(0.0, f64::max)))
}
