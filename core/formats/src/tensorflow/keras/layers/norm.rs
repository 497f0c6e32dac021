//! Normalisations.

use tensorweft_graph::{DType, Result};

use crate::diagnose::damaged;
use crate::onnx::builder::{END, NoteKind, Value};
use crate::tensorflow::call::unsupported;
use crate::tensorflow::keras::bounds::EPSILON;
use crate::tensorflow::keras::layer::Layer;

/// The layer's axes of `x`, in order.
fn axes(l: &Layer, x: Value) -> Result<Vec<i64>> {
    if l.config.is_none("axis") {
        return Ok((0..x.rank()?).collect());
    }
    let mut axes = l.config.ints("axis", -1)?.into_iter().map(|axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    axes.sort_unstable();
    Ok(axes)
}

/// A weight that has the sizes of some `axes` of `x`, shaped to broadcast against it.
fn along<'a>(weight: Value<'a>, x: Value<'a>, axes: &[i64]) -> Result<Value<'a>> {
    let first = axes.first().copied().unwrap_or(END);
    let others: Vec<i64> = (first..x.rank()?).filter(|axis| !axes.contains(axis)).map(|axis| axis - first).collect();
    Ok(if weight.rank()? == axes.len() as i64 { weight.unsqueeze(&others) } else { weight })
}

fn scale_and_shift<'a>(l: &Layer<'a>, y: Value<'a>, axes: &[i64]) -> Result<Value<'a>> {
    let y =
        l.weight_if(l.config, "scale", "gamma")?.map_or(Ok(y), |gamma| along(gamma, y, axes).map(|gamma| y * gamma))?;
    l.weight_if(l.config, "center", "beta")?.map_or(Ok(y), |beta| along(beta, y, axes).map(|beta| y + beta))
}

pub fn batch<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    l.config.without(&["renorm"])?;
    let x = l.x()?;
    let [axis] = axes(l, x)?[..] else { return unsupported("a batch norm of several axes") };
    let learned = |setting, role| l.config.flag(setting, true)?.then(|| l.stored(l.config, role)).transpose();
    let gamma = learned("scale", "gamma")?;
    let beta = learned("center", "beta")?;
    let moving = [l.stored(l.config, "moving_mean")?, l.stored(l.config, "moving_variance")?];
    let [mean, variance] = moving.map(|statistic| statistic.cast(x.dtype()));
    let or_filled = |weight: Option<Value<'a>>, number| {
        weight.map_or_else(|| mean.number(number).expand(mean.shape()), |weight| weight.cast(x.dtype()))
    };
    let scale = or_filled(gamma, 1.0);
    let shift = or_filled(beta, 0.0);
    let epsilon = l.config.float("epsilon", 1e-3)?;
    let norm = x.move_axis(axis, 1)?.node("BatchNormalization", &[scale, shift, mean, variance]);
    let y = norm.float("epsilon", epsilon).one().move_axis(1, axis)?;

    // It keeps its statistics for as long as its weights are frozen.
    let gate = gamma.or(beta);
    if !l.is_training() || (gate.is_none() && l.translator.mode.get().is_frozen) {
        return Ok(y);
    }
    let batch = BatchStatistics::of(l, x, axis)?;
    let momentum = l.config.float("momentum", 0.99)?;
    let is_shared_within_step = l.translator.is_updated_in_this_step(moving[0]);
    for (old, new) in moving.into_iter().zip([batch.mean, batch.variance_to_keep(l, x)?]) {
        let latest = l.translator.latest_value(old).cast(x.dtype());
        let next = moving_average(latest, new, momentum, l.translator.step_count());
        l.translator.set_latest_value(old, next);
        l.builder.note(NoteKind::Update, "", &[old, next].into_iter().chain(gate).collect::<Vec<_>>());
    }
    let factor = along(scale, x, &[axis])? / (batch.variance + epsilon).map("Sqrt");
    let mut normal = batch.centred * factor + along(shift, x, &[axis])?;
    if l.translator.step_count().is_some() {
        normal = normal.reshape(x.shape());
    }
    let y = y.or_in_training(normal, gate);
    if is_shared_within_step {
        y.refuse_training("a batch norm that one TimeDistributed model calls twice");
    }
    if l.config.has("virtual_batch_size") {
        y.refuse_training("a virtual batch size");
    }
    Ok(y)
}

/// The average `old` after an update by `new`, or by each of its `steps` in turn.
fn moving_average<'a>(old: Value<'a>, new: Value<'a>, momentum: f64, steps: Option<Value<'a>>) -> Value<'a> {
    let Some(steps) = steps else { return old * momentum + new.reshaped(&[-1]) * (1.0 - momentum) };
    let decay = |updates: Value<'a>| old.number(momentum).with("Pow", updates.cast(old.dtype()));
    let shares = decay(steps.range().flip(0)).unsqueeze(&[1]) * (1.0 - momentum);
    old * decay(steps) + (new.regroup(&[steps, old.len(0)]) * shares).reduce("ReduceSum", &[0], false)
}

/// Of each channel, over the positions that no mask hides. Where Keras calls the layer for each step, each has its
/// own, and the steps are a second axis of all three.
struct BatchStatistics<'a> {
    /// The input less the mean.
    centred: Value<'a>,
    mean: Value<'a>,
    variance: Value<'a>,
}

impl<'a> BatchStatistics<'a> {
    fn of(l: &Layer<'a>, mut x: Value<'a>, axis: i64) -> Result<Self> {
        let mut others: Vec<i64> = (0..x.rank()?).filter(|&other| other != axis).collect();
        let mut mask = l.input()?.mask.map(|mask| mask.unsqueeze(&[-1]).expand(x.shape()));
        if let Some(steps) = l.translator.step_count() {
            let sizes = [x.len(0) / steps, steps, x.shape_of(1, END)];
            x = x.regroup(&sizes);
            mask = mask.map(|mask| mask.regroup(&sizes));
            others.iter_mut().filter(|other| **other > 0).for_each(|other| *other += 1);
        }
        let sum = |terms: Value<'a>| terms.reduce("ReduceSum", &others, true);
        let average = |terms: Value<'a>| match mask {
            Some(mask) => sum(terms.only_if(mask, 0.0)) / (sum(mask.cast(x.dtype())) + EPSILON),
            None => terms.reduce("ReduceMean", &others, true),
        };
        let mean = average(x);
        let centred = x - mean;
        Ok(Self { centred, mean, variance: average(centred * centred) })
    }

    /// The fused kernel that Keras 2 uses for images gives the unbiased variance.
    fn variance_to_keep(&self, l: &Layer<'a>, x: Value<'a>) -> Result<Value<'a>> {
        if l.is_three() || !matches!(x.rank()?, 4 | 5) {
            return Ok(self.variance);
        }
        let count = (x.map("Size") / self.mean.map("Size")).cast(x.dtype());
        Ok(self.variance * (count / (count - 1.0).max(1.0)))
    }
}

/// Over the axes from `first` on.
fn standardised<'a>(l: &Layer<'a>, x: Value<'a>, first: i64) -> Result<Value<'a>> {
    let norm = x.node("LayerNormalization", &[x.number(1.0).expand(x.shape_of(first, END))]).int("axis", first);
    Ok(norm.float("epsilon", l.config.float("epsilon", 1e-3)?).one())
}

pub fn layer<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    l.config.without(&["rms_scaling"])?;
    let x = l.x()?;
    let (axes, rank) = (axes(l, x)?, x.rank()?);
    let order: Vec<i64> = (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    let back: Vec<i64> =
        (0..rank).filter_map(|axis| Some(order.iter().position(|&moved| moved == axis)? as i64)).collect();
    scale_and_shift(l, standardised(l, x.permute(&order), rank - axes.len() as i64)?.permute(&back), &axes)
}

pub fn group<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    if l.input()?.mask.is_some() && !l.is_three() {
        return unsupported("a group norm of masked steps");
    }
    let x = l.x()?;
    let axis = x.axis(l.config.int("axis", -1)?)?;
    let (first, groups) = (x.move_axis(axis, 1)?, l.config.int("groups", 32)?);
    let groups = if groups == -1 { x.len(axis) } else { l.builder.int(groups) };
    let normal = standardised(l, first.regroup(&[x.len(0), groups, l.builder.int(-1)]), 2)?;
    scale_and_shift(l, normal.reshape(first.shape()).move_axis(1, axis)?, &[axis])
}

pub fn root_mean_square<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let x = l.x()?;
    let axes = axes(l, x)?;
    let root = ((x * x).reduce("ReduceMean", &axes, true) + l.config.float("epsilon", 1e-6)?).map("Sqrt");
    Ok(x / root * along(l.weight("scale")?, x, &axes)?)
}

/// Scaled to a length of 1. The least sum of squares is `floor` in Keras 3, and always 1e-12 in Keras 2.
pub fn unit<'a>(l: &Layer<'a>, x: Value<'a>, axes: &[i64], floor: f64) -> Value<'a> {
    x / x.reduce("ReduceSumSquare", axes, true).max(if l.is_three() { floor } else { 1e-12 }).map("Sqrt")
}

/// Its statistics are settings, or else weights that no training changes.
pub fn adapted<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let x = l.x()?;
    let axes = if l.config.has("axis") { axes(l, x)? } else { Vec::new() };
    let statistic = |name| {
        if !l.config.has("mean") {
            return along(l.builder.constant(l.next_array(name)?.clone()).cast(x.dtype()), x, &axes);
        }
        // Keras 3 makes f32 of them first, whatever the layer's dtype.
        let written = if l.is_three() { DType::F32 } else { x.dtype() };
        let given = l.builder.vector(l.config.floats(name, 0.0)?).cast(written).cast(x.dtype());
        if given.size(0) == Some(1) {
            Ok(given)
        } else {
            along(given.reshape(x.shape().take(0, l.builder.ints(&axes))), x, &axes)
        }
    };
    let (mean, deviation) = (statistic("mean")?, statistic("variance")?.map("Sqrt").max(1e-7));
    if !l.config.has("mean") {
        l.next_array("count")?;
    }
    Ok(if l.config.flag("invert", false)? { x * deviation + mean } else { (x - mean) / deviation })
}

pub fn rescale<'a>(l: &Layer<'a>) -> Result<Value<'a>> {
    let setting = |name, default| match &l.config.floats(name, default)?[..] {
        [] => Err(damaged(format!("its {name} is empty"))),
        &[only] => Ok(l.builder.scalar(DType::F32, only)),
        _ if l.config.get(name)[0].is_array() => unsupported(format!("a {name} of several axes")),
        each => Ok(l.builder.vector(each.iter().map(|&number| number as f32).collect())),
    };
    // Keras makes f32 of them first, whatever the layer's dtype.
    Ok(l.x()? * setting("scale", 1.0)?.cast(l.float()) + setting("offset", 0.0)?.cast(l.float()))
}
