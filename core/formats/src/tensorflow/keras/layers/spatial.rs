//! Layers over one, two or three spatial axes.

use tensorweft_graph::{DType, Result, Scalar};

use super::activation;
use crate::diagnose::damaged;
use crate::onnx::builder::{END, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::config::Config;
use crate::tensorflow::keras::layer::Layer;
use crate::tensorflow::ops::image::{Alignment, averaged, bicubic, bilinear, bilinear_in_steps, filtered, nearest};
use crate::tensorflow::ops::movement::pad_axes;
use crate::tensorflow::ops::windows::{Padding, Window};

/// Also refuses every class that is not known.
pub fn apply<'a>(l: &Layer<'a>, class: &str) -> Result<Value<'a>> {
    let unknown = || unsupported(format!("layer {}", class.escape_debug()));
    let Some((kind, rank)) = (1..=3).find_map(|rank| Some((class.split_once(&format!("{rank}D"))?, rank))) else {
        return unknown();
    };
    let first = l.config.channels_first()?;
    let axes: Vec<i64> = (1..=rank as i64).map(|axis| axis + i64::from(first)).collect();
    match kind {
        ("Conv" | "DepthwiseConv" | "SeparableConv", "") | ("Conv", "Transpose") => conv(l, kind, rank),
        ("AveragePooling" | "MaxPooling", "") => {
            let size = l.config.each("pool_size", rank, None)?;
            let strides = if l.config.has("strides") { l.config.each("strides", rank, None)? } else { size.clone() };
            let window = Window::new(strides, vec![1; rank], padding(l.config)?, first)?;
            if kind.0 == "AveragePooling" {
                return Ok(window.pool(l.x()?, "AveragePool", &size));
            }
            let x = activation::operand(l.input()?.value);
            // Floats that hold every value.
            let exact = if x.dtype().is_integer() && x.dtype().size() > 2 { DType::F64 } else { l.float() };
            Ok(window.pool(x.cast(exact), "MaxPool", &size).cast(x.dtype()))
        }
        ("AdaptiveAveragePooling" | "AdaptiveMaxPooling", "") => {
            let mut sizes = axes.into_iter().zip(l.config.each("output_size", rank, None)?);
            sizes.try_fold(l.x()?, |x, (axis, size)| pool_to_size(x, axis, size, kind.0 == "AdaptiveMaxPooling"))
        }
        ("GlobalMaxPooling", "") => {
            Ok(activation::operand(l.input()?.value).reduce("ReduceMax", &axes, l.config.flag("keepdims", false)?))
        }
        ("GlobalAveragePooling", "") => {
            let (x, keep) = (l.x()?, l.config.flag("keepdims", false)?);
            let Some(mask) = l.input()?.mask.filter(|_| rank == 1) else {
                return Ok(x.reduce("ReduceMean", &axes, keep));
            };
            let (mask, sum) =
                (mask.unsqueeze(&[if first { 1 } else { 2 }]), |x: Value<'a>| x.reduce("ReduceSum", &axes, keep));
            Ok(sum(x.only_if(mask, 0.0)) / sum(mask.cast(x.dtype())))
        }
        ("ZeroPadding", "") => {
            let pairs = edges(l, "padding", rank)?;
            let ends: Vec<i64> = (0..2).flat_map(|end| pairs.iter().map(move |pair| pair[end])).collect();
            Ok(pad_axes(l.input()?.value, &axes, l.builder.ints(&ends)))
        }
        ("Cropping", "") => {
            let crop = |x: Value<'a>, ([front, back], axis): ([i64; 2], i64)| {
                x.slice(axis, front, if back == 0 { END } else { -back }, 1)
            };
            Ok(edges(l, "cropping", rank)?.into_iter().zip(axes).fold(l.input()?.value, crop))
        }
        ("UpSampling", "") => enlarge(l, &axes),
        _ => unknown(),
    }
}

/// The windows are spread evenly over the axis, and may overlap.
fn pool_to_size(x: Value, axis: i64, size: i64, takes_max: bool) -> Result<Value> {
    let (builder, len) = (x.builder, x.len(axis));
    if size < 1 {
        return Err(damaged(format!("its output_size is {size}")));
    }
    let (windows, count) = (builder.int(size).range().unsqueeze(&[1]), builder.int(size));
    let (starts, ends) = (windows * len / count, ((windows + 1.0) * len + count - 1.0) / count);
    // The shorter windows repeat their last element.
    let places = starts + builder.int((x.fixed_size(axis)? + size - 1) / size + 1).range();
    let elements = x.take(axis, places.min(ends - 1.0));
    if takes_max {
        return Ok(elements.reduce("ReduceMax", &[axis + 1], false));
    }
    let later: Vec<i64> = (2..x.rank()? - axis + 1).collect();
    let shares =
        elements.only_if(places.less(ends).unsqueeze(&later), 0.0) / (ends - starts).cast(x.dtype()).unsqueeze(&later);
    Ok(shares.reduce("ReduceSum", &[axis + 1], false))
}

pub fn padding(config: Config) -> Result<Padding> {
    match config.text("padding", "valid")? {
        "valid" | "causal" => Ok(Padding::Valid),
        "same" => Ok(Padding::Same),
        other => unsupported(format!("padding {other:?}")),
    }
}

/// The front and the back of each axis, which a setting may give together, or once for all.
fn edges(l: &Layer, key: &str, rank: usize) -> Result<Vec<[i64; 2]>> {
    if l.config.ints(key, None)?.len() == 2 * rank {
        return Ok(l.config.ints(key, None)?.as_chunks().0.to_vec());
    }
    Ok(l.config.each(key, rank, None)?.into_iter().map(|both| [both; 2]).collect())
}

/// That of a conv.
pub fn window(config: Config, rank: usize) -> Result<Window> {
    let (strides, dilations) = (config.each("strides", rank, 1)?, config.each("dilation_rate", rank, 1)?);
    Window::new(strides, dilations, padding(config)?, config.channels_first()?)
}

fn conv<'a>(l: &Layer<'a>, kind: (&str, &str), rank: usize) -> Result<Value<'a>> {
    let (x, config, builder) = (l.x()?, l.config, l.builder);
    let mut window = window(config, rank)?;
    let kernel = l.weight(if kind.0 == "Conv" { "kernel" } else { "depthwise_kernel" })?;
    let (filter, spans) = (window.filter(kernel), window.spans(window.filter(kernel))?);
    if config.text("padding", "valid")? == "causal" {
        window.padding = Padding::Explicit(spans.iter().map(|span| span - 1).chain(vec![0; rank]).collect());
    }
    let y = match kind {
        ("Conv", "") => window.convolve_groups(x, filter, config.int("groups", 1)?)?,
        ("Conv", _) => {
            let extra = config.has("output_padding").then(|| config.each("output_padding", rank, None)).transpose()?;
            let last = (0..rank).map(|axis| match (&extra, window.padding == Padding::Same) {
                (None, true) => window.strides()[axis],
                (None, false) => spans[axis].max(window.strides()[axis]),
                (Some(extra), true) => spans[axis] % 2 + extra[axis],
                (Some(extra), false) => spans[axis] + extra[axis],
            });
            let steps = x.shape().take(0, builder.ints(&window.axes())) - 1.0;
            window.convolve_transposed(
                x,
                filter,
                steps * builder.ints(window.strides()) + builder.vector(last.collect()),
            )?
        }
        ("DepthwiseConv", _) => window.convolve_depthwise(x, kernel)?,
        _ => {
            let points = Window::new(vec![1; rank], vec![1; rank], Padding::Valid, config.channels_first()?)?;
            points.convolve_groups(
                window.convolve_depthwise(x, kernel)?,
                points.filter(l.weight("pointwise_kernel")?),
                1,
            )?
        }
    };
    let y = l.weight_if(config, "use_bias", "bias")?.map_or(y, |bias| window.add_bias(y, bias));
    activation::of(l, config, "activation", y)
}

fn enlarge<'a>(l: &Layer<'a>, axes: &[i64]) -> Result<Value<'a>> {
    let (x, factors) = (l.input()?.value, l.config.each("size", axes.len(), 2)?);
    if l.config.text("interpolation", "nearest")? != "nearest" {
        return resize(l, x, x.shape().take(0, l.builder.ints(axes)) * l.builder.ints(&factors));
    }
    Ok(axes.iter().zip(factors).fold(x, |x, (&axis, factor)| {
        let (before, after, factor) = (x.shape_of(0, axis), x.shape_of(axis + 1, END), l.builder.int(factor));
        let copies = x.unsqueeze(&[axis + 1]).expand(l.builder.join(&[before, x.len(axis), factor, after]));
        copies.regroup(&[before, x.len(axis) * factor, after])
    }))
}

/// What `tf.image.resize` does to a batch of images that are channels-last.
pub fn resampled<'a>(x: Value<'a>, size: Value<'a>, method: &str, antialias: bool) -> Result<Value<'a>> {
    let kernel = match method {
        "area" => return averaged([x, size]),
        "nearest" => return Ok(nearest(x, size, Alignment::Edges)),
        "bicubic" if !antialias => return Ok(bicubic(x, size, Alignment::Edges)),
        "bilinear" if !antialias => return Ok(bilinear(x, size, Alignment::Edges)),
        "bicubic" => "keyscubic",
        "bilinear" => "triangle",
        other => other,
    };
    let scales = size.cast(DType::F32) / x.shape_of(1, 3).cast(DType::F32);
    filtered([x, size, scales, x.builder.vector(vec![0f32; 2])], kernel, antialias)
}

/// One image or a batch.
pub fn resize<'a>(l: &Layer<'a>, images: Value<'a>, size: Value<'a>) -> Result<Value<'a>> {
    let added: &[i64] = if images.rank()? == 3 { &[0] } else { &[] };
    let channels = if l.config.channels_first()? { 1 } else { 3 };
    // In Keras 3 integers stay integers: rounded since 3.6, and truncated before.
    let is_whole = l.is_three() && images.dtype().is_integer();
    let mut x = if is_whole { images } else { activation::real(images) }.unsqueeze(added).move_axis(channels, 3)?;
    let pads = l.config.flag("pad_to_aspect_ratio", false)?;
    if l.config.flag("crop_to_aspect_ratio", false)? {
        let whole = x.shape_of(1, 3);
        let kept = (whole.flip(0) * size / size.flip(0)).min(whole).max(1.0);
        let starts = (whole - kept) / 2.0;
        x = x.node("Slice", &[starts, starts + kept, l.builder.ints(&[1, 2])]).one();
    } else if pads {
        let whole = x.shape_of(1, 3);
        let bars = ((whole.flip(0) * size / size.flip(0)).max(whole) - whole) / 2.0;
        let fill = x.number(l.config.float("fill_value", 0.0)?);
        x = x.node("Pad", &[l.builder.join(&[bars, bars]), fill, l.builder.ints(&[1, 2])]).one();
    }
    let mut y = match (l.config.text("interpolation", "bilinear")?, l.config.flag("antialias", false)?) {
        ("bilinear", false) if is_whole => bilinear_in_steps(x, size),
        (method, antialias) => resampled(x, size, method, antialias)?,
    };
    if is_whole && y.dtype().is_float() {
        let [low, high] = [Scalar::lowest, Scalar::highest].map(|limit| limit(images.dtype()).as_f64());
        y = if l.is_since(6) { y.map("Round") } else { y }.clip(low, high);
    }
    Ok(y.cast(x.dtype()).move_axis(3, channels)?.squeeze(added))
}

/// Keras resizes an image that is too small, so its size has to be known.
pub fn centre<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let first = if l.config.channels_first()? { -2 } else { -3 };
    (first..).zip(["height", "width"]).try_fold(l.x()?, |x, (axis, key)| {
        let size = l.config.int(key, None)?;
        match x.size(axis) {
            Some(whole) if whole >= size => Ok(x.slice(axis, (whole - size) / 2, (whole - size) / 2 + size, 1)),
            _ => unsupported("a CenterCrop of an image that may be smaller than the crop"),
        }
    })
}
