//! Convolutions, pools and the other ops over an image's channels.
//!
//! ONNX puts channels first, so each op is wrapped in transposes. The compiler's convs are channels-last, and they cancel.

use super::arithmetic::{gelu, leaky_relu};
use super::movement::pad_axes;
use super::prelude::*;
use crate::onnx::builder::Draft;

const MAX_STEP: i64 = 1 << 20;
const MAX_TAPS: i64 = 1 << 12;

#[derive(Clone, PartialEq)]
pub enum Padding {
    Valid,
    /// Enough for one window a stride; an odd one goes at the end.
    Same,
    /// All the fronts, and then all the backs.
    Explicit(Vec<i64>),
}

/// The lists have an entry for each spatial axis.
#[derive(Clone)]
pub struct Window {
    strides: Vec<i64>,
    dilations: Vec<i64>,
    pub padding: Padding,
    channels_first: bool,
}

impl Window {
    pub fn new(strides: Vec<i64>, dilations: Vec<i64>, padding: Padding, channels_first: bool) -> Result<Self> {
        let fits =
            |steps: &[i64]| steps.len() == strides.len() && steps.iter().all(|step| (1..=MAX_STEP).contains(step));
        if !(1..=3).contains(&strides.len()) || !fits(&strides) || !fits(&dilations) {
            return Err(damaged(format!(
                "the strides {strides:?} and dilations {dilations:?} are not those of a window"
            )));
        }
        Ok(Self { strides, dilations, padding, channels_first })
    }

    pub fn rank(&self) -> i64 {
        self.strides.len() as i64
    }

    pub fn axes(&self) -> Vec<i64> {
        (1..=self.rank()).map(|axis| axis + i64::from(self.channels_first)).collect()
    }

    pub fn strides(&self) -> &[i64] {
        &self.strides
    }

    /// From the first tap to the last, for a filter in ONNX's order.
    pub fn spans(&self, filter: Value) -> Result<Vec<i64>> {
        let span = |(axis, dilation): (i64, &i64)| Ok((filter.fixed_size(axis)? - 1) * dilation + 1);
        (2..).zip(&self.dilations).map(span).collect()
    }

    /// From TensorFlow's `[taps.., in, out]` to ONNX's `[out, in, taps..]`.
    pub fn filter<'a>(&self, filter: Value<'a>) -> Value<'a> {
        filter.permute(&[self.rank() + 1, self.rank()].into_iter().chain(0..self.rank()).collect::<Vec<_>>())
    }

    fn around<'a>(&self, x: Value<'a>, op: impl FnOnce(Value<'a>) -> Value<'a>) -> Value<'a> {
        with_channels_first(x, self.rank() + 2, self.channels_first, op)
    }

    fn describe<'a>(&self, node: Draft<'a>) -> Draft<'a> {
        let node = node.ints("strides", &self.strides);
        match &self.padding {
            Padding::Valid => node,
            Padding::Same => node.text("auto_pad", "SAME_UPPER"),
            Padding::Explicit(pads) => node.ints("pads", pads),
        }
    }

    /// What `x` is with zeros around it, and the window that puts them there. Padding on its own is a copy of the image,
    /// and Keras' networks have it before each strided conv.
    fn absorbing<'a>(&self, x: Value<'a>) -> Option<(Value<'a>, Self)> {
        let (rank, operands) = (self.rank() + 2, x.made_by("Pad").filter(|_| self.padding == Padding::Valid)?);
        let (bare, ends, axes) = match operands[..] {
            [bare, ends] => (bare, ends.as_ints()?, (0..rank).collect()),
            [bare, ends, fill, axes] if fill.is_absent() => (bare, ends.as_ints()?, axes.as_ints()?),
            _ => return None,
        };
        let end = |side: usize, axis| {
            axes.iter().position(|&listed| listed == axis).and_then(|at| ends.get(side * axes.len() + at))
        };
        let pads =
            (0..2).flat_map(|side| self.axes().into_iter().map(move |axis| end(side, axis).copied().unwrap_or(0)));
        let pads: Vec<i64> = pads.collect();
        let only_those =
            ends.iter().all(|end| (0..=MAX_STEP).contains(end)) && ends.iter().sum::<i64>() == pads.iter().sum::<i64>();
        only_those.then(|| (bare, Self { padding: Padding::Explicit(pads), ..self.clone() }))
    }

    /// `filter` is in ONNX's order. It makes groups if it has fewer channels than `x`.
    pub fn convolve<'a>(&self, x: Value<'a>, filter: Value<'a>) -> Result<Value<'a>> {
        let channels = x.size(if self.channels_first { 1 } else { -1 });
        let groups = channels.zip(filter.size(1)).and_then(|(all, each)| all.checked_div(each));
        self.convolve_groups(x, filter, groups.unwrap_or(1).max(1))
    }

    pub fn convolve_groups<'a>(&self, x: Value<'a>, filter: Value<'a>, groups: i64) -> Result<Value<'a>> {
        let (x, mut window) = self.absorbing(x).unwrap_or((x, self.clone()));
        // Other runtimes refuse automatic padding with dilation.
        if self.padding == Padding::Same && self.strides.iter().all(|&stride| stride == 1) {
            let spans = self.spans(filter)?;
            let fronts = spans.iter().map(|span| (span - 1) / 2);
            window.padding = Padding::Explicit(fronts.chain(spans.iter().map(|span| span / 2)).collect());
        }
        let conv = |x: Value<'a>| window.describe(x.node("Conv", &[filter])).ints("dilations", &self.dilations);
        Ok(self.around(x, |x| conv(x).int("group", groups).one()))
    }

    /// `filter` is `[taps.., channels, multiplier]`.
    pub fn convolve_depthwise<'a>(&self, x: Value<'a>, filter: Value<'a>) -> Result<Value<'a>> {
        let joined = filter.regroup(&[filter.shape_of(0, -2), x.builder.ints(&[1, -1])]);
        self.convolve_groups(x, self.filter(joined), filter.fixed_size(-2)?)
    }

    /// The gradient of a conv whose input has the spatial `sizes`: all that the filter reaches, cut to those.
    pub fn convolve_transposed<'a>(&self, x: Value<'a>, filter: Value<'a>, sizes: Value<'a>) -> Result<Value<'a>> {
        let (builder, spans, axes) = (x.builder, self.spans(filter)?, self.axes());
        // The conv may have left out its input's last elements.
        let unreached = |(&stride, &span): (&i64, &i64)| match self.padding {
            Padding::Same => (stride - span).max(0),
            _ => stride - 1,
        };
        let extra: Vec<i64> = self.strides.iter().zip(&spans).map(unreached).collect();
        let conv = |x: Value<'a>| x.node("ConvTranspose", &[filter]).ints("strides", &self.strides);
        let whole = self.around(x, |x| conv(x).ints("dilations", &self.dilations).ints("output_padding", &extra).one());
        let reach = (x.shape().take(0, builder.ints(&axes)) - 1.0) * builder.ints(&self.strides) + builder.ints(&spans);
        let starts = match &self.padding {
            Padding::Valid => builder.ints(&vec![0; axes.len()]),
            Padding::Same => (reach - sizes).max(0.0) / 2.0,
            Padding::Explicit(pads) => builder.ints(&pads[..axes.len()]),
        };
        Ok(whole.node("Slice", &[starts, starts + sizes, builder.ints(&axes)]).one())
    }

    /// `op` is ONNX's. Padding takes no part in a mean.
    pub fn pool<'a>(&self, x: Value<'a>, op: &'static str, size: &[i64]) -> Value<'a> {
        // Zeros beside numbers that are not negative do not change a maximum, if no window holds zeros alone.
        let is_idle = |(bare, window): &(Value, Self)| {
            let is_narrow = |pads: &[i64]| pads.iter().zip(size.iter().cycle()).all(|(pad, size)| pad < size);
            let narrow = matches!(&window.padding, Padding::Explicit(pads) if is_narrow(pads));
            op == "MaxPool" && narrow && bare.made_by("Relu").is_some()
        };
        let (x, window) = self.absorbing(x).filter(is_idle).unwrap_or((x, self.clone()));
        window.around(x, |x| window.describe(x.node(op, &[])).ints("kernel_shape", size).one())
    }

    /// Adds a number to each channel.
    pub fn add_bias<'a>(&self, x: Value<'a>, bias: Value<'a>) -> Value<'a> {
        x + if self.channels_first { bias.unsqueeze(&(1..=self.rank()).collect::<Vec<_>>()) } else { bias }
    }
}

fn with_channels_first<'a>(
    x: Value<'a>,
    rank: i64,
    already: bool,
    op: impl FnOnce(Value<'a>) -> Value<'a>,
) -> Value<'a> {
    if already {
        return op(x);
    }
    let there: Vec<i64> = [0, rank - 1].into_iter().chain(1..rank - 1).collect();
    op(x.permute(&there)).permute(&[0].into_iter().chain(2..rank).chain([1]).collect::<Vec<_>>())
}

fn channels_first(c: &Call) -> Result<bool> {
    match c.text("data_format", "NHWC")? {
        "NHWC" | "NDHWC" | "CHANNELS_LAST" => Ok(false),
        "NCHW" | "NCDHW" | "CHANNELS_FIRST" => Ok(true),
        other => unsupported(format!("data format {other:?}")),
    }
}

/// Of a list that has an entry for each axis, those of the spatial ones. The others must be `neutral`.
fn spatial(c: &Call, all: &[i64], neutral: i64) -> Result<Vec<i64>> {
    match (all, channels_first(c)?) {
        ([batch, channels, spatial @ ..], true) | ([batch, spatial @ .., channels], false) => {
            let plain = [*batch, *channels] == [neutral; 2];
            if plain { Ok(spatial.to_vec()) } else { unsupported("a window that spans the batch or the channels") }
        }
        _ => Err(damaged(format!("{all:?} has no entry for each axis"))),
    }
}

fn window(c: &Call, strides: &[i64], dilations: &[i64]) -> Result<Window> {
    let strides = spatial(c, strides, 1)?;
    let dilations = if dilations.is_empty() { vec![1; strides.len()] } else { spatial(c, dilations, 1)? };
    let padding = match c.text("padding", None)? {
        "VALID" => Padding::Valid,
        "SAME" => Padding::Same,
        "EXPLICIT" => {
            let pairs = c.ints("explicit_paddings")?;
            if pairs.len() != 2 * (strides.len() + 2) {
                return Err(damaged(format!("the paddings {pairs:?} are not two for each axis")));
            }
            let end = |end| spatial(c, &pairs.iter().copied().skip(end).step_by(2).collect::<Vec<_>>(), 0);
            Padding::Explicit([end(0)?, end(1)?].concat())
        }
        other => return unsupported(format!("padding {other:?}")),
    };
    Window::new(strides, dilations, padding, channels_first(c)?)
}

fn conv_window(c: &Call) -> Result<Window> {
    window(c, &c.ints("strides")?, &c.ints("dilations")?)
}

pub fn conv_op<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([x, filter], window) = (c.operands()?, conv_window(c)?);
    match c.text("filter_format", "HWIO")? {
        "HWIO" => window.convolve(x, window.filter(filter)),
        other => unsupported(format!("filter format {other:?}")),
    }
}

/// A conv of one, two or three axes.
pub fn general_conv<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    if c.int("batch_dims", 1)? != 1 {
        return unsupported("a Conv without one batch axis");
    }
    let [x, filter] = c.operands()?;
    let window = conv_window(c)?;
    match c.int("groups", 1)? {
        1 => window.convolve(x, window.filter(filter)),
        groups => window.convolve_groups(x, window.filter(filter), groups),
    }
}

pub fn depthwise_op<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, filter] = c.operands()?;
    conv_window(c)?.convolve_depthwise(x, filter)
}

pub fn transposed_op<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let ([shape, filter, x], window) = (c.operands()?, conv_window(c)?);
    let only_spatial = shape.size(0) == Some(window.rank());
    let sizes = if only_spatial { shape.list() } else { shape.list().take(0, c.builder.ints(&window.axes())) };
    window.convolve_transposed(x, window.filter(filter), sizes)
}

pub fn pool_op<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    let (x, size, strides) = match c.inputs[..] {
        [x, size, strides] => (x, size.fixed_ints()?, strides.fixed_ints()?),
        _ => (c.only()?, c.ints("ksize")?, c.ints("strides")?),
    };
    Ok(window(c, &strides, &[])?.pool(x, op, &spatial(c, &size, 1)?))
}

pub fn add_bias<'a>(c: &Call<'a>, x: Value<'a>, bias: Value<'a>) -> Result<Value<'a>> {
    Ok(x + if channels_first(c)? { bias.unsqueeze(&(1..x.rank()? - 1).collect::<Vec<_>>()) } else { bias })
}

/// A matmul or conv, and then the ops that an optimiser has merged into it, which take the further operands in turn.
pub fn fused<'a>(c: &Call<'a>, linear: fn(&Call<'a>) -> Result<Value<'a>>) -> Result<Value<'a>> {
    let (factors, further) = c.leading::<2>()?;
    let (mut y, mut further) = (linear(&Call { inputs: factors.to_vec(), ..c.clone() })?, further.iter().copied());
    let slope = c.float("leakyrelu_alpha", 0.2)?;
    for op in c.texts("fused_ops")? {
        let mut next = || further.next().ok_or_else(|| damaged(format!("it has no operand for its {op}")));
        y = match &op.to_lowercase()[..] {
            "noop" => y,
            "biasadd" => add_bias(c, y, next()?)?,
            "add" => y + next()?,
            "prelu" => y.with("PRelu", next()?),
            "relu" => y.map("Relu"),
            "relu6" => y.clip(0.0, 6.0),
            "elu" => y.map("Elu"),
            "sigmoid" => y.map("Sigmoid"),
            "tanh" => y.map("Tanh"),
            "leakyrelu" => leaky_relu(y, slope),
            "geluexact" => gelu(y, false),
            "geluapproximate" => gelu(y, true),
            _ => return unsupported(format!("fused op {}", op.escape_debug())),
        };
    }
    if further.next().is_some() { Err(damaged("it has more operands than its fused ops take")) } else { Ok(y) }
}

pub fn batch_norm<'a>(c: &Call<'a>) -> Result<Vec<Value<'a>>> {
    let ([x, scale, offset, mut mean, mut variance], first) = (c.operands()?, channels_first(c)?);
    let (rank, epsilon) = (c.text("data_format", "NHWC")?.len() as i64, c.float("epsilon", 1e-4)?);
    if c.int("is_training", 1)? != 0 {
        let axes: Vec<i64> = (0..rank).filter(|&axis| axis != if first { 1 } else { rank - 1 }).collect();
        let wide = x.cast(scale.dtype());
        let centred = wide - wide.reduce("ReduceMean", &axes, true);
        (mean, variance) =
            (wide.reduce("ReduceMean", &axes, false), (centred * centred).reduce("ReduceMean", &axes, false));
    }
    let norm = |x: Value<'a>| x.node("BatchNormalization", &[scale, offset, mean, variance]).float("epsilon", epsilon);
    Ok(vec![with_channels_first(x, rank, first, |x| norm(x).one())])
}

/// The batch norm of the first Inception networks.
pub fn global_norm<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [x, mean, variance, offset, scale] = c.operands()?;
    let scale = if c.flag("scale_after_normalization")? { scale } else { scale.number(1.0).expand(scale.shape()) };
    let epsilon = c.float("variance_epsilon", 0.0)?;
    let norm = |x: Value<'a>| x.node("BatchNormalization", &[scale, offset, mean, variance]).float("epsilon", epsilon);
    Ok(with_channels_first(x, 4, false, |x| norm(x).one()))
}

/// ONNX divides its alpha by the size of the window.
pub fn local_response<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let size = c.int("depth_radius", 5)?.saturating_mul(2).saturating_add(1);
    let (alpha, beta, bias) = (c.float("alpha", 1.0)? * size as f64, c.float("beta", 0.5)?, c.float("bias", 1.0)?);
    let norm = |x: Value<'a>| x.node("LRN", &[]).int("size", size).float("alpha", alpha).float("beta", beta);
    Ok(with_channels_first(c.only()?, 4, false, |x| norm(x).float("bias", bias).one()))
}

pub fn blocks<'a>(c: &Call<'a>, op: &'static str) -> Result<Value<'a>> {
    let size = c.int("block_size", None)?;
    Ok(with_channels_first(c.only()?, 4, channels_first(c)?, |x| x.node(op, &[]).int("blocksize", size).one()))
}

/// Each tap is a strided slice of the image.
pub fn patches<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let (mut x, size) = (c.only()?, spatial(c, &c.ints("ksizes")?, 1)?);
    let Window { strides, dilations, padding, .. } = window(c, &c.ints("strides")?, &c.ints("rates")?)?;
    let (&[height @ 1..=MAX_TAPS, width @ 1..=MAX_TAPS], 2) = (&size[..], strides.len()) else {
        return Err(damaged(format!("{size:?} is not the size of a patch")));
    };
    if height * width > MAX_TAPS {
        return unsupported(format!("a patch of more than {MAX_TAPS} pixels"));
    }
    if padding == Padding::Same {
        let (sizes, steps) = (x.shape_of(1, 3), c.builder.ints(&strides));
        let spans = c.builder.ints(&[(height - 1) * dilations[0] + 1, (width - 1) * dilations[1] + 1]);
        let total = ((sizes - 1.0) / steps * steps + spans - sizes).max(0.0);
        x = pad_axes(x, &[1, 2], c.builder.join(&[total / 2.0, total - total / 2.0]));
    }
    let tap = |x: Value<'a>, axis: usize, at: i64| {
        let spare = (size[axis] - 1 - at) * dilations[axis];
        x.slice(axis as i64 + 1, at * dilations[axis], if spare == 0 { END } else { -spare }, strides[axis])
    };
    let taps: Vec<Value> = (0..height * width).map(|at| tap(tap(x, 0, at / width), 1, at % width)).collect();
    Ok(c.builder.concat(&taps, 3))
}
