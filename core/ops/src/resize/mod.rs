//! Resampling. Each axis is resized in turn, as a weighted sum of gathers, one for each tap of the filter.

mod options;
mod symbolic;
mod tables;
mod tap;

use tensorweft_graph::formula::{round, select};
use tensorweft_graph::{DType, Dim, Graph, Result, Value};

pub use self::options::{AspectRatio, Coordinates, Filter, ResizeAxis, ResizeOptions, ResizeTarget, Rounding};
use self::symbolic::SymbolicScale;
use self::tables::AxisScale;
use self::tap::{lined_up, weighted_sum};
use crate::check::{axis_size, invalid, known};
use crate::precision::{as_float, narrow};
use crate::repeat::repeat_interleave;

/// Resizes the given axes of `x`. Integers that are interpolated are rounded to the nearest.
///
/// Sizes may be symbolic, except with a region of interest, a kept aspect ratio, antialiasing to a target size, or a
/// scale that is no simple fraction. For the nearest element, that has to be a multiple of 1/1024.
pub fn resize(graph: &mut Graph, x: Value, axes: &[ResizeAxis], options: &ResizeOptions) -> Result<Value> {
    check(graph, x, axes, options)?;
    let shape = graph.shape(x).to_vec();
    let nearest = matches!(options.filter, Filter::Nearest(_));
    let rounds = !nearest && !graph.dtype(x).is_float();
    let mut y = match () {
        () if nearest => x,
        () if rounds && graph.dtype(x).size() < 4 => graph.cast(x, DType::F32)?,
        () => as_float(graph, x)?,
    };
    let common_scale = common_scale(&shape, axes, options.aspect_ratio)?;

    let mut axes: Vec<&ResizeAxis> = axes.iter().collect();
    let grows = |entry: &&ResizeAxis| match &entry.target {
        ResizeTarget::Scale(scale) => *scale >= 1.0,
        ResizeTarget::Size(to) => match (shape[entry.axis].known(), to.known()) {
            // An open size is an image's, and a fixed one is that of a network's input or features.
            (Some(_), None) => true,
            (None, Some(_)) => false,
            _ => to.estimate() >= shape[entry.axis].estimate(),
        },
    };
    // An outer axis is the cheaper to resize, as it moves whole rows. So it gets the larger tensor.
    if axes.iter().all(grows) {
        axes.reverse();
    }
    let mut outside = Vec::new();
    for &ResizeAxis { axis, ref target, region } in axes {
        let size = &shape[axis];
        let times = match target {
            _ if common_scale.is_some() || region != ResizeAxis::WHOLE => None,
            ResizeTarget::Scale(scale) => (scale.fract() == 0.0).then(|| Dim::from(*scale as i64)),
            ResizeTarget::Size(to) => to.div_exact(size).filter(|times| times.known().is_some()),
        };
        if let Some(times) = times.filter(|times| *times == 1 || repeats_elements(options)) {
            y = repeat_interleave(graph, y, axis, &times)?;
            continue;
        }
        if common_scale.is_none()
            && let Some(scale) = SymbolicScale::new(graph, size, target, options)
        {
            let taps = scale.taps(graph, graph.dtype(y), options)?;
            y = weighted_sum(graph, y, axis, &taps)?;
            continue;
        }
        let scale = AxisScale::new(size, target, common_scale, region)?;
        if options.coordinates == Coordinates::Region {
            outside.push((axis, scale));
        }
        y = if scale.to == 0.0 {
            graph.slice(y, axis, Dim::ZERO, 1, Dim::ZERO)?
        } else if scale.from == 0.0 {
            return invalid(format!("axis {axis} is empty, so it cannot be resized"));
        } else {
            let taps = scale.taps(graph, graph.dtype(y), options)?;
            weighted_sum(graph, y, axis, &taps)?
        };
    }
    let mut result = y.into();
    for (axis, scale) in outside {
        let is_outside = scale.outside(graph, options)?;
        result = select(lined_up(graph, is_outside, y, axis)?, options.extrapolation_value, result);
    }
    narrow(graph, if rounds { round(result) } else { result }, x)
}

fn check(graph: &Graph, x: Value, axes: &[ResizeAxis], options: &ResizeOptions) -> Result<()> {
    for (number, ResizeAxis { axis, target, region }) in axes.iter().enumerate() {
        axis_size(graph, x, *axis)?;
        if axes[..number].iter().any(|earlier| earlier.axis == *axis) {
            return invalid(format!("axis {axis} is resized twice"));
        }
        if *region != ResizeAxis::WHOLE && options.coordinates != Coordinates::Region {
            return invalid(format!("axis {axis} has a region of interest, which these coordinates do not take"));
        }
        match target {
            ResizeTarget::Scale(scale) if !(scale.is_finite() && *scale > 0.0) => {
                return invalid(format!("the scale of axis {axis} is {scale}, and must be positive and finite"));
            }
            ResizeTarget::Size(size) if size.known().is_some_and(|size| size < 0) => {
                return invalid(format!("axis {axis} cannot be resized to {size}"));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The one scale of all axes, where the aspect ratio is kept.
fn common_scale(shape: &[Dim], axes: &[ResizeAxis], aspect_ratio: AspectRatio) -> Result<Option<f64>> {
    const WHAT: &str = "a size of a resize that keeps the aspect ratio";
    let pick = match aspect_ratio {
        AspectRatio::Stretch => return Ok(None),
        AspectRatio::NotLarger => f64::min,
        AspectRatio::NotSmaller => f64::max,
    };
    let mut scales = Vec::new();
    for entry in axes {
        if let ResizeTarget::Size(to) = &entry.target {
            scales.push(known(WHAT, to)? as f64 / known(WHAT, &shape[entry.axis])? as f64);
        }
    }
    Ok(scales.into_iter().reduce(pick))
}

/// Whether a whole-number scale just repeats each element, which is a view.
fn repeats_elements(options: &ResizeOptions) -> bool {
    use Coordinates::{Asymmetric, HalfPixel, HalfPixelSymmetric, PytorchHalfPixel};
    let Filter::Nearest(rounding) = options.filter else { return false };
    matches!(
        (rounding, options.coordinates),
        (Rounding::Down | Rounding::UpIfShrinking, Asymmetric)
            | (Rounding::HalfDown | Rounding::HalfUp, HalfPixel | HalfPixelSymmetric | PytorchHalfPixel)
    )
}
