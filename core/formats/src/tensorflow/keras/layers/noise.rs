//! Dropout, noise and augmentation, which act only in training.

use tensorweft_graph::Result;

use crate::onnx::builder::Value;
use crate::tensorflow::files::list;
use crate::tensorflow::keras::entry::class;
use crate::tensorflow::keras::layer::Layer;

/// What SELU tends to for low inputs, and what alpha dropout puts in place of a dropped one.
const SELU_FLOOR: f64 = -1.673_263_242_354_377_2 * 1.050_700_987_355_480_5;

/// The result of a layer that passes `x` on outside training.
pub fn apply<'a>(l: &Layer<'a>, x: Value<'a>) -> Value<'a> {
    if !l.is_training() || class(l.entry) == "ActivityRegularization" {
        return x;
    }
    // A fault in a setting that only training reads must not keep the model from running.
    if let Ok(Some(noisy)) = in_training(l, x.cast(l.float())) {
        return x.or_in_training(noisy.cast(x.dtype()), None);
    }
    x.refusing_training(&format!("a {} layer", class(l.entry)))
}

/// `None` if the layer is not supported.
fn in_training<'a>(l: &Layer<'a>, x: Value<'a>) -> Result<Option<Value<'a>>> {
    let rate = l.config.float("rate", 0.0)?;
    let normal = || x.map("RandomNormalLike");
    Ok(Some(match class(l.entry) {
        "Dropout" => dropped(x, rate, noise_shape(l, x)),
        "SpatialDropout1D" | "SpatialDropout2D" | "SpatialDropout3D" => {
            let channels = if l.config.channels_first()? { 1 } else { x.rank()? - 1 };
            dropped(x, rate, shape_along(x, &[0, channels])?)
        }
        "StochasticDepth" => dropped(x, l.config.float("drop_path_rate", 0.0)?, shape_along(x, &[0])?),
        "GaussianNoise" => x + normal() * l.config.float("stddev", 0.0)?,
        "GaussianDropout" => x * (normal() * (rate / (1.0 - rate)).sqrt() + 1.0),
        "AlphaDropout" => {
            let scale = ((1.0 - rate) * (1.0 + rate * SELU_FLOOR.powi(2))).powf(-0.5);
            (x.unless(chosen(x, rate, noise_shape(l, x)), SELU_FLOOR) - SELU_FLOOR * rate) * scale
        }
        "RandomFlip" => {
            let rows = if l.config.channels_first()? { -2 } else { -3 };
            let mode = l.config.text("mode", "horizontal_and_vertical")?;
            let mut y = x;
            for (direction, axis) in [("horizontal", rows + 1), ("vertical", rows)] {
                if mode.contains(direction) {
                    y = y.unless(chosen(x, 0.5, shape_along(x, &[0])?), y.flip(axis));
                }
            }
            y
        }
        _ => return Ok(None),
    }))
}

/// `x`, with dropout in training. One draw serves all positions of an axis for which `shape` has 1.
pub fn dropout<'a>(l: &Layer<'a>, x: Value<'a>, rate: f64, shape: Value<'a>) -> Value<'a> {
    if l.is_training() && rate > 0.0 { x.or_in_training(dropped(x, rate, shape), None) } else { x }
}

fn dropped<'a>(x: Value<'a>, rate: f64, shape: Value<'a>) -> Value<'a> {
    (x / (1.0 - rate)).unless(chosen(x, rate, shape), 0.0)
}

/// Bools of `shape`, each true with this `chance`.
fn chosen<'a>(x: Value<'a>, chance: f64, shape: Value<'a>) -> Value<'a> {
    x.number(0.0).expand(shape).map("RandomUniformLike").less(chance)
}

/// The shape of `x`, with 1 for all but these `axes`.
fn shape_along<'a>(x: Value<'a>, axes: &[i64]) -> Result<Value<'a>> {
    let size = |axis| if axes.contains(&axis) { x.len(axis) } else { x.builder.int(1) };
    Ok(x.builder.join(&(0..x.rank()?).map(size).collect::<Vec<_>>()))
}

/// An open size in it is that of `x`.
fn noise_shape<'a>(l: &Layer<'a>, x: Value<'a>) -> Value<'a> {
    let given = list(l.config.get("noise_shape"));
    let sizes = given.iter().zip(-(given.len() as i64)..);
    let sizes: Vec<Value> =
        sizes.map(|(size, axis)| size.as_i64().map_or_else(|| x.len(axis), |size| l.builder.int(size))).collect();
    if sizes.is_empty() { x.shape() } else { l.builder.join(&sizes) }
}
