//! The attributes and inputs of Resize.

use tensorweft_graph::Sizes;
use tensorweft_ops::{AspectRatio, Coordinates, Filter, ResizeAxis, ResizeOptions, ResizeTarget, Rounding};

use super::prelude::*;

/// Also `Upsample`, which is the same op under its first name.
pub fn resize(cx: &mut Context) -> ImportResult<Value> {
    let x = cx.input(0)?;
    let options = options(cx)?;
    let rank = cx.graph.rank(x);
    let axes = cx.attribute("axes")?.map_or_else(|| Ok((0..rank).collect()), |axes| axes_of(rank, axes))?;
    let targets = targets(cx)?;
    if targets.len() != axes.len() {
        return invalid(format!("each of the {} axes needs one scale or size", axes.len()));
    }
    let mut axes: Vec<_> = axes.into_iter().zip(targets).map(|(axis, target)| ResizeAxis::new(axis, target)).collect();
    if let Some(edges) = cx.optional(1).filter(|_| options.coordinates == Coordinates::Region) {
        let edges = cx.floats(edges)?;
        if edges.len() != 2 * axes.len() {
            return invalid(format!("the region needs a start and an end for each of {} axes", axes.len()));
        }
        let (starts, ends) = edges.split_at(axes.len());
        for (number, axis) in axes.iter_mut().enumerate() {
            axis.region = [starts[number], ends[number]];
        }
    }
    for ResizeAxis { axis, target, .. } in &mut axes {
        if let ResizeTarget::Size(to) = target {
            *to = as_multiple(cx, &cx.shape(x)[*axis], to, options.filter);
        }
    }
    Ok(ops::resize(cx.graph, x, &axes, &options)?)
}

/// A feature pyramid resizes each level to the size of the next, such as `h / 32` to `h / 16`. Where that is a whole
/// multiple at round sizes, this builds on it, since the resize is then a view and takes no kernel.
fn as_multiple(cx: &mut Context, from: &Dim, to: &Dim, filter: Filter) -> Dim {
    const ROUND_SIZE: i64 = 1 << 10;
    let round_sizes: Sizes = from.symbols().into_iter().map(|name| (name, ROUND_SIZE)).collect();
    let at_round_sizes = |size: &Dim| size.known().is_none().then(|| size.eval(&round_sizes))?;
    let times = match (at_round_sizes(from), at_round_sizes(to)) {
        (Some(from @ 1..), Some(to @ 1..)) if to % from == 0 => to / from,
        _ => return to.clone(),
    };
    let multiple = from * times;
    let is_view = times == 1 || matches!(filter, Filter::Nearest(_));
    if is_view && cx.assume(to, &multiple, true) && cx.assume(&multiple, to, true) { multiple } else { to.clone() }
}

fn targets(cx: &mut Context) -> ImportResult<Vec<ResizeTarget>> {
    // An empty tensor stands for an operand that is left out.
    let given = |index| cx.optional(index).filter(|&operand| cx.graph.ty(operand).count() != 0);
    let (scales, sizes) = if cx.opset < 11 { (given(1), None) } else { (given(2), given(3)) };
    Ok(match (cx.attribute::<&[f32]>("scales")?, scales, sizes) {
        (Some(scales), None, None) => scales.iter().map(|&scale| ResizeTarget::Scale(scale.into())).collect(),
        (None, Some(scales), None) => cx.floats(scales)?.into_iter().map(ResizeTarget::Scale).collect(),
        (None, None, Some(sizes)) => cx.dims(sizes)?.into_iter().map(ResizeTarget::Size).collect(),
        _ => return invalid("either scales or sizes must be given, and not both"),
    })
}

fn options(cx: &Context) -> ImportResult<ResizeOptions> {
    let legacy = cx.opset < 11;
    let rounding = match cx.get("nearest_mode", "round_prefer_floor")? {
        _ if legacy => Rounding::UpIfShrinking,
        "round_prefer_floor" => Rounding::HalfDown,
        "round_prefer_ceil" => Rounding::HalfUp,
        "floor" => Rounding::Down,
        "ceil" => Rounding::Up,
        other => return unsupported(format_args!("nearest_mode {other:?}")),
    };
    let a = cx.get("cubic_coeff_a", -0.75)?;
    let filter = match cx.get("mode", "nearest")? {
        "nearest" => Filter::Nearest(rounding),
        "linear" | "bilinear" => Filter::Linear,
        "cubic" => Filter::Cubic { a },
        other => return unsupported(format_args!("mode {other:?}")),
    };
    let default = if legacy { "asymmetric" } else { "half_pixel" };
    let coordinates = match cx.get("coordinate_transformation_mode", default)? {
        "half_pixel" => Coordinates::HalfPixel,
        "half_pixel_symmetric" => Coordinates::HalfPixelSymmetric,
        "pytorch_half_pixel" => Coordinates::PytorchHalfPixel,
        "align_corners" => Coordinates::AlignCorners,
        "asymmetric" => Coordinates::Asymmetric,
        "tf_half_pixel_for_nn" => Coordinates::Shifted,
        "tf_crop_and_resize" => Coordinates::Region,
        other => return unsupported(format_args!("coordinate_transformation_mode {other:?}")),
    };
    let aspect_ratio = match cx.get("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => AspectRatio::Stretch,
        "not_larger" => AspectRatio::NotLarger,
        "not_smaller" => AspectRatio::NotSmaller,
        other => return unsupported(format_args!("keep_aspect_ratio_policy {other:?}")),
    };
    Ok(ResizeOptions {
        filter,
        coordinates,
        antialias: cx.get("antialias", false)?,
        exclude_outside: cx.get("exclude_outside", false)?,
        aspect_ratio,
        extrapolation_value: cx.get("extrapolation_value", 0.0)?,
    })
}
