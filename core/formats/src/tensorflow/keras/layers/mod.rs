//! What each of Keras' standard layers does.

mod activation;
mod arguments;
mod attention;
mod encoding;
mod merge;
mod noise;
mod norm;
mod numerical;
mod operation;
mod quantised;
mod recurrent;
mod recurrent_op;
mod sound;
mod spatial;
mod training;

use serde_json::Value as Json;
use tensorweft_graph::{DType, Result};

use super::call::{Args, Tensor};
use super::entry::{class, is_layer};
use super::layer::Layer;
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::files::list;
use crate::tensorflow::ops::index::look_up;

/// Users wrote their own layers of these names before Keras had them, and an `.h5` file does not say whose a class is.
/// Each is beside a setting that Keras' own always has.
const NAMESAKES: &[(&str, &str)] =
    &[("Attention", "use_scale"), ("LayerNormalization", "axis"), ("MultiHeadAttention", "key_dim")];

pub fn apply(mut l: Layer) -> Result<Vec<Tensor>> {
    let results = if !is_layer(l.entry) || matches!(class(l.entry), "TFOpLambda" | "SlicingOpLambda") {
        operation::apply(&l)?
    } else {
        bind(l.entry, &mut l.args)?;
        let results = l.translator.inside(l.entry, &l.args, || layer(&l))?;
        check_dtype(&l, &results)?;
        l.args.finish(class(l.entry), |_| false)?;
        results
    };
    l.finish()?;
    Ok(results)
}

/// Names the arguments of a layer or a model, and reads `training`. Only Keras 3 writes any but the first by position.
pub fn bind(entry: &Json, args: &mut Args) -> Result<()> {
    args.bind(match class(entry) {
        "GroupedQueryAttention" | "MultiHeadAttention" => {
            "query value key query_mask value_mask key_mask attention_mask return_attention_scores training use_causal_mask"
        }
        "AdditiveAttention" | "Attention" => "inputs mask training return_attention_scores use_causal_mask",
        "GlobalAveragePooling1D" | "Softmax" => "inputs mask",
        class if class == "Bidirectional" || recurrent::is_one_way(class) => "inputs initial_state mask training",
        _ => "inputs training mask",
    });
    if args.flag("training")? && training::matters(entry) {
        return unsupported("a layer that is called with training=True");
    }
    Ok(())
}

/// A layer whose own dtype is an integer casts floats to that, and here it would not. In Keras 2 only a few do so.
fn check_dtype(l: &Layer, results: &[Tensor]) -> Result<()> {
    let name = l.policy();
    let casts = l.is_three() || matches!(class(l.entry), "CenterCrop" | "Normalization" | "Rescaling" | "Resizing");
    if casts
        && !name.contains("float")
        && !matches!(class(l.entry), "CategoryEncoding" | "Discretization")
        && results.iter().any(|result| result.value.dtype().is_float())
    {
        return unsupported(format!("a layer of floats whose dtype is {}", name.escape_debug()));
    }
    Ok(())
}

fn layer<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    let class = class(l.entry);
    if NAMESAKES.iter().any(|&(namesake, setting)| namesake == class && !l.config.has(setting)) {
        return unsupported(format!("custom layer {class}"));
    }
    let keeping_mask = |value: Result<Value<'a>>| Ok(Tensor { value: value?, ..l.input()? });
    Ok(vec![match class {
        "Bidirectional" => return recurrent::both_ways(l),
        _ if recurrent::is_one_way(class) => return recurrent::one_way(l),
        "AdditiveAttention" | "Attention" => return attention::single(l, class == "AdditiveAttention"),
        "GroupedQueryAttention" | "MultiHeadAttention" => return attention::multi_head(l),
        "TensorFlowOpLayer" => return Ok(operation::of_node(l)?.into_iter().map(Tensor::from).collect()),
        "CustomScaleLayer" | "LayerScale" | "StochasticDepth" => of_application(l, class)?.into(),
        "TimeDistributed" => return each_step(l),
        "Add" | "Average" | "Maximum" | "Minimum" | "Multiply" | "Subtract" => merge::elementwise(l, class)?,
        "Concatenate" => merge::concatenate(l)?,
        "Dot" => merge::dot(l)?.into(),
        "Embedding" => embedding(l)?,
        "Masking" => masking(l)?,
        "Activation" => keeping_mask(activation::of(l, l.config, "activation", l.input()?.value))?,
        "ELU" | "LeakyReLU" | "PReLU" | "ReLU" | "Softmax" | "ThresholdedReLU" => {
            keeping_mask(activation::layer(l, class))?
        }
        "BatchNormalization" | "BatchNormalizationV1" => keeping_mask(norm::batch(l))?,
        "GroupNormalization" => keeping_mask(norm::group(l))?,
        "LayerNormalization" => keeping_mask(norm::layer(l))?,
        "Normalization" => keeping_mask(norm::adapted(l))?,
        "Rescaling" => keeping_mask(norm::rescale(l))?,
        "UnitNormalization" => keeping_mask(Ok(norm::unit(l, l.x()?, &l.config.ints("axis", -1)?, 1e-24)))?,
        "RMSNormalization" => norm::root_mean_square(l)?.into(),
        "Dense" => keeping_mask(dense(l))?,
        "EinsumDense" => einsum(l)?.into(),
        "CenterCrop" => spatial::centre(l)?.into(),
        "Resizing" => {
            let size = [l.config.int("height", None)?, l.config.int("width", None)?];
            spatial::resize(l, l.input()?.value, l.builder.ints(&size))?.into()
        }
        "MelSpectrogram" => sound::mel(l)?.into(),
        "STFTSpectrogram" => sound::by_filters(l)?.into(),
        "Flatten" | "Permute" | "RepeatVector" | "Reshape" => rearrange(l, class)?.into(),
        "Identity" => l.input()?,
        "AutoContrast" => encoding::auto_contrast(l)?.into(),
        "CategoryEncoding" => encoding::categories(l)?.into(),
        "Discretization" => encoding::bins(l)?.into(),
        // Earlier versions crop the middle and resize it.
        _ if training::is_idle(class) || (class == "RandomCrop" && l.is_since(16)) => {
            l.config.ignore_all();
            let x = if training::is_for_images(class) { l.x()?.into() } else { l.input()? };
            Tensor { value: noise::apply(l, x.value), ..x }
        }
        _ => spatial::apply(l, class)?.into(),
    }])
}

/// The layers that ConvNeXt and InceptionResNetV2 bring with them. Only an archive tells them from a user's.
fn of_application<'a>(l: &Layer<'a>, class: &str) -> Result<Value<'a>> {
    match (class, &l.inputs()?[..]) {
        _ if !l.entry["module"].as_str().is_some_and(|module| module.contains(".applications.")) => {
            unsupported(format!("custom layer {class}"))
        }
        ("CustomScaleLayer", [x, change]) => Ok(l.real(*x) + l.real(*change) * l.config.float("scale", 1.0)?),
        ("LayerScale", _) => Ok(l.x()? * l.weight("gamma")?),
        _ => Ok(noise::apply(l, l.x()?)),
    }
}

fn dense<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let is_int8 = quantised::is_int8(l);
    let kernel = if is_int8 { quantised::codes(l, "kernel")? } else { l.weight("kernel")? };
    let bias = l.weight_if(l.config, "use_bias", "bias")?;
    let y = if is_int8 { quantised::project(l, kernel)? } else { l.x()?.with("MatMul", kernel) };
    activation::of(l, l.config, "activation", bias.map_or(y, |bias| y + bias))
}

fn einsum<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let y = l.x()?.node("Einsum", &[l.weight("kernel")?]).text("equation", l.config.text("equation", "")?).one();
    activation::of(l, l.config, "activation", if l.config.has("bias_axes") { y + l.weight("bias")? } else { y })
}

fn embedding<'a>(l: &Layer<'a>) -> Result<Tensor<'a>> {
    let ids = l.input()?.value;
    let mask = l.config.flag("mask_zero", false)?.then(|| ids.equal(0.0).map("Not"));
    if quantised::is_int8(l) {
        return Ok(Tensor { value: quantised::look_up(l, ids)?, mask });
    }
    let table = l.weight("embeddings")?;
    // Only Keras 3 counts a negative id from the end.
    Ok(Tensor { value: if l.is_three() { table.take(0, ids) } else { look_up(table, 0, ids) }, mask })
}

fn masking<'a>(l: &Layer<'a>) -> Result<Tensor<'a>> {
    let x = l.x()?;
    let mask = x.equal(l.config.float("mask_value", 0.0)?).map("Not").any(l.builder.ints(&[-1]), false);
    Ok(Tensor { value: x.only_if(mask.unsqueeze(&[-1]), 0.0), mask: Some(mask) })
}

/// The batch stays the first axis.
fn rearrange<'a>(l: &Layer<'a>, class: &str) -> Result<Value<'a>> {
    let (x, builder) = (l.input()?.value, l.builder);
    // Not -1, which an empty batch would leave open.
    let count = |x: Value<'a>| x.shape_of(1, END).reduce("ReduceProd", &[0], false);
    Ok(match class {
        "Flatten" if l.config.channels_first()? && x.rank()? > 1 => x.move_axis(1, -1)?.regroup(&[x.len(0), count(x)]),
        "Flatten" => x.regroup(&[x.len(0), count(x)]),
        "Permute" => x.permute(&[vec![0], l.config.ints("dims", None)?].concat()),
        "RepeatVector" => x.unsqueeze(&[1]).expand(builder.ints(&[1, l.config.int("n", None)?, 1])),
        _ => {
            // TF.js writes an open size as null.
            let sizes = list(l.config.get("target_shape")).iter().map(|size| size.as_i64().unwrap_or(-1));
            x.regroup(&[x.len(0), builder.ints(&sizes.collect::<Vec<_>>())])
        }
    })
}

/// The steps join the batch, as in Keras 2. Keras 3 calls the layer for each, which differs only in training.
fn each_step<'a>(l: &Layer<'a>) -> Result<Vec<Tensor<'a>>> {
    let (Tensor { value: x, mask }, inner) = (l.input()?, l.config.get("layer"));
    if !inner.is_object() {
        return Err(damaged("it wraps no layer"));
    }
    let joined = |x: Value<'a>| x.regroup(&[x.len(0) * x.len(1), x.shape_of(2, END)]);
    let apart = |y: Value<'a>| y.regroup(&[x.shape_of(0, 2), y.shape_of(1, END)]);
    let within_steps = mask.filter(|mask| mask.rank().is_ok_and(|rank| rank > 2));
    // In Keras 3, a batch norm of vectors leaves a masked step out of its statistics.
    let masks_rows = l.is_three() && x.rank().is_ok_and(|rank| rank == 3) && training::has_batch_norm(inner);
    let inner_mask = within_steps.or(mask.filter(|_| masks_rows));
    let apply = || l.apply_wrapped(inner, Args::of(vec![Tensor { value: joined(x), mask: inner_mask.map(joined) }]));
    let results = if l.is_three() { l.translator.in_steps(x.len(1), apply) } else { apply() };
    let results = results?.into_iter().map(|y| {
        let of_steps = mask.map(|mask| match within_steps {
            Some(_) => {
                mask.cast(DType::Bool).regroup(&[x.shape_of(0, 2), l.builder.int(-1)]).any(l.builder.ints(&[2]), false)
            }
            None => mask,
        });
        Tensor {
            value: apart(y.value),
            mask: y.mask.map(apart).or(of_steps).filter(|_| l.translator.dialect.passes_masks_through_time()),
        }
    });
    Ok(results.collect())
}
