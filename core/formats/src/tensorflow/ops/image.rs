//! Resizing and cropping. Images are channels-last.

use std::f64::consts::PI;

use super::index::look_up;
use super::prelude::*;
use crate::onnx::builder::Draft;

/// Up to this factor, TensorFlow's arithmetic in f32 repeats each pixel equally often.
const MAX_EVEN_FACTOR: i64 = 32;

const CUBIC_STEPS: f64 = 1024.0;

/// How a pixel of the result maps to the image.
#[derive(Clone, Copy, PartialEq)]
pub enum Alignment {
    /// The top left corners of the first pixels meet.
    Origin,
    /// The centres of the first pixels meet, and those of the last.
    Corners,
    /// The outer edges meet.
    Edges,
}

type Resize<'a> = fn(Value<'a>, Value<'a>, Alignment) -> Value<'a>;

pub fn resize_op<'a>(c: &Call<'a>, resize: Resize<'a>) -> Result<Value<'a>> {
    let [x, size] = c.operands()?;
    let alignment = match (c.flag("align_corners")?, c.flag("half_pixel_centers")?) {
        (false, false) => Alignment::Origin,
        (true, false) => Alignment::Corners,
        (false, true) => Alignment::Edges,
        (true, true) => return Err(Error::invalid("align_corners and half_pixel_centers contradict each other")),
    };
    Ok(resize(x, size.list(), alignment))
}

fn resizing<'a>(x: Value<'a>, size: Value<'a>, mode: &str, coordinates: &str) -> Draft<'a> {
    // All four sizes, since ONNX Runtime refuses computed sizes of only some axes.
    let resize =
        x.node("Resize", &[x.builder.absent(), x.builder.absent(), x.builder.join(&[x.len(0), size, x.len(3)])]);
    resize.text("mode", mode).text("coordinate_transformation_mode", coordinates)
}

pub fn bilinear<'a>(x: Value<'a>, size: Value<'a>, alignment: Alignment) -> Value<'a> {
    let coordinates = match alignment {
        Alignment::Origin => "asymmetric",
        Alignment::Corners => "align_corners",
        Alignment::Edges => "half_pixel",
    };
    resizing(x.cast(DType::F32), size, "linear", coordinates).one()
}

/// [`bilinear`] between the outer edges, with each step rounded as TensorFlow rounds it. That decides the ties when the
/// result is rounded to whole numbers.
pub fn bilinear_in_steps<'a>(x: Value<'a>, size: Value<'a>) -> Value<'a> {
    [1, 0].into_iter().fold(x.cast(DType::F32), |x, axis| {
        let len = x.len(axis + 1);
        let source = sources(len, size.at(0, axis), Alignment::Edges) - 0.5;
        let [low, high] = ["Floor", "Ceil"].map(|op| x.take(axis + 1, source.map(op).i64().max(0.0).min(len - 1.0)));
        let after: Vec<i64> = (1..3 - axis).collect();
        low + (high - low) * (source - source.map("Floor")).unsqueeze(&after)
    })
}

/// Which pixel is nearest at a tie depends on the rounding of f32, so the positions are worked out as TensorFlow does.
pub fn nearest<'a>(x: Value<'a>, size: Value<'a>, alignment: Alignment) -> Value<'a> {
    let repeats = |axis: i64| {
        let sizes = x.size(axis + 1).zip(size.at(0, axis).as_number());
        sizes.is_some_and(|(from, to)| (1..=MAX_EVEN_FACTOR).any(|factor| (from * factor) as f64 == to))
    };
    if alignment != Alignment::Corners && repeats(0) && repeats(1) {
        return resizing(x, size, "nearest", "asymmetric").text("nearest_mode", "floor").one();
    }
    (0..2).fold(x, |x, axis| {
        let (len, count) = (x.len(axis + 1), size.at(0, axis));
        let source = sources(len, count, alignment);
        let source = if alignment == Alignment::Corners { source + 0.5 } else { source };
        x.take(axis + 1, source.map("Floor").i64().min(len - 1.0))
    })
}

/// Where each of `count` pixels lies among `len`. With [`Alignment::Edges`], 0 is the edge of the first, not its centre.
fn sources<'a>(len: Value<'a>, count: Value<'a>, alignment: Alignment) -> Value<'a> {
    let [from, to, at] = [len, count, count.range()].map(|each| each.cast(DType::F32));
    match alignment {
        Alignment::Origin => at * (from / to),
        Alignment::Corners => at * ((from - 1.0) / (to - 1.0).max(1.0)),
        Alignment::Edges => (at + 0.5) * (from / to),
    }
}

/// The weight of a pixel at a distance of up to 2.
fn cubic(gap: Value, slope: f64) -> Value {
    let near = (gap * (slope + 2.0) - (slope + 3.0)) * gap * gap + 1.0;
    near.unless(gap.greater(1.0), (gap - 1.0) * (gap - 2.0) * (gap - 2.0) * slope)
}

/// TensorFlow takes the weights from a table, so positions are rounded to its steps. Its newer form has a softer curve,
/// and leaves out the taps that are beyond the image.
pub fn bicubic<'a>(x: Value<'a>, size: Value<'a>, alignment: Alignment) -> Value<'a> {
    let (builder, is_newer) = (x.builder, alignment == Alignment::Edges);
    let (slope, shift) = if is_newer { (-0.5, 0.5) } else { (-0.75, 0.0) };
    (0..2).fold(x.cast(DType::F32), |x, axis| {
        let (len, taps) = (x.len(axis + 1), builder.vector(vec![-1.0f32, 0.0, 1.0, 2.0]).unsqueeze(&[1]));
        let source = sources(len, size.at(0, axis), alignment) - shift;
        let past = ((source - source.map("Floor")) * CUBIC_STEPS).map("Round") / CUBIC_STEPS;
        let (gap, wanted) = ((past - taps).map("Abs"), (source.map("Floor") + taps).i64());
        let mut weights = cubic(gap, slope);
        let positions = wanted.max(0.0).min(len - 1.0);
        if is_newer {
            weights = weights.only_if(positions.equal(wanted), 0.0);
            weights = weights / weights.reduce("ReduceSum", &[0], true);
        }
        let after: Vec<i64> = (1..3 - axis).collect();
        let term = |tap| x.take(axis + 1, positions.at(0, tap)) * weights.at(0, tap).unsqueeze(&after);
        (1..4).fold(term(0), |sum, tap| sum + term(tap))
    })
}

/// Each pixel becomes a weighted mean along `axis`, by `weights[new, old]`. One without weights is zero.
fn blended<'a>(x: Value<'a>, axis: i64, weights: Value<'a>) -> Result<Value<'a>> {
    let total = weights.reduce("ReduceSum", &[1], true);
    let shares = (weights / total).unless(total.equal(0.0), 0.0).permute(&[1, 0]);
    x.move_axis(axis, -1)?.with("MatMul", shares).move_axis(-1, axis)
}

/// The weight of a pixel at a distance of `gap`.
fn kernel<'a>(name: &str, gap: Value<'a>) -> Result<Value<'a>> {
    let lobes = |radius: f64| {
        let angle = gap * PI;
        let weight = angle.map("Sin") * (angle / radius).map("Sin") * radius / (angle * angle);
        weight.unless(gap.less(1e-3), 1.0).only_if(gap.less(radius), 0.0)
    };
    Ok(match name {
        "triangle" => (-gap + 1.0).max(0.0),
        "keyscubic" => cubic(gap, -0.5).only_if(gap.less(2.0), 0.0),
        "lanczos3" => lobes(3.0),
        "lanczos5" => lobes(5.0),
        other => return unsupported(format!("resizing by the kernel {other:?}")),
    })
}

/// Scales and then moves the image, by a number for each axis. To `antialias` is to widen the kernel when it shrinks.
pub fn filtered<'a>([x, size, scales, shifts]: [Value<'a>; 4], name: &str, antialias: bool) -> Result<Value<'a>> {
    (0..2).try_fold(x.cast(DType::F32), |x, axis| {
        let (len, step) = (x.len(axis + 1), scales.at(0, axis).map("Reciprocal"));
        let centres = |count: Value<'a>| count.range().cast(DType::F32) + 0.5;
        let source = (centres(size.at(0, axis)) * step - shifts.at(0, axis) * step).unsqueeze(&[1]);
        let gap = (centres(len) - source).map("Abs");
        let weights = kernel(name, if antialias { gap / step.max(1.0) } else { gap })?;
        blended(x, axis + 1, weights.unless(source.less(0.0).with("Or", source.greater(len.cast(DType::F32))), 0.0))
    })
}

pub fn filtered_op<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    filtered(c.operands()?, c.text("kernel_type", "lanczos3")?, c.int("antialias", 1)? != 0)
}

/// Each pixel is the mean of the area that it covers.
pub fn averaged<'a>([x, size]: [Value<'a>; 2]) -> Result<Value<'a>> {
    (0..2).try_fold(x.cast(DType::F32), |x, axis| {
        // In units of which both sizes of pixel have a whole number.
        let (len, count) = (x.len(axis + 1), size.i64().at(0, axis));
        let (new, old) = ((count.range() * len).unsqueeze(&[1]), len.range() * count);
        blended(x, axis + 1, ((new + len).min(old + count) - new.max(old)).max(0.0).cast(DType::F32))
    })
}

pub fn averaged_op<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    if c.flag("align_corners")? { unsupported("ResizeArea with aligned corners") } else { averaged(c.operands()?) }
}

pub fn crop_and_resize<'a>(c: &Call<'a>) -> Result<Value<'a>> {
    let [image, boxes, owners, size] = c.operands()?;
    let pixels = image.cast(DType::F32).regroup(&[c.builder.int(-1), image.len(3)]);
    // The rows as [box, row, 1] and the columns as [box, 1, column], with whether each is outside the image.
    let [(rows, above), (columns, beside)] = [0, 1].map(|axis| {
        let [start, end] = [axis, axis + 2].map(|edge| boxes.at(1, edge).unsqueeze(&[1]));
        let (count, last) = (size.at(0, axis), (image.len(axis + 1) - 1.0).cast(DType::F32));
        let step = (end - start) * last / (count - 1.0).max(1.0).cast(DType::F32);
        let spread = start * last + count.range().cast(DType::F32) * step;
        let at = spread.only_if(count.greater(1.0), (start + end) * 0.5 * last).unsqueeze(&[2 - axis]);
        (at.max(0.0).min(last), at.less(0.0).with("Or", at.greater(last)))
    });
    let pixel = |row: Value<'a>, column: Value<'a>| {
        look_up(pixels, 0, (owners.i64().unsqueeze(&[1, 2]) * image.len(1) + row.i64()) * image.len(2) + column.i64())
    };
    let between = |at: Value<'a>, sample: &dyn Fn(Value<'a>) -> Value<'a>| {
        let low = sample(at.map("Floor"));
        low + (sample(at.map("Ceil")) - low) * (at - at.map("Floor")).unsqueeze(&[3])
    };
    let crops = match c.text("method", "bilinear")? {
        "bilinear" => between(rows, &|row| between(columns, &|column| pixel(row, column))),
        "nearest" => pixel(rows + 0.5, columns + 0.5),
        other => return unsupported(format!("method {other:?} of CropAndResize")),
    };
    Ok(crops.unless(above.with("Or", beside).unsqueeze(&[3]), c.float("extrapolation_value", 0.0)?))
}
