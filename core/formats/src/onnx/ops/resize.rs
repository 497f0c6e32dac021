//! Resampling. Each axis is resized in turn, as a weighted sum of gathers whose positions are worked out here.

use tensorweft_graph::{Array, Scalar};

use super::prelude::*;
use super::shape::{Repeat, repeat};

/// Bounds the tables of positions and weights for one axis.
const MAX_TABLE_ENTRIES: f64 = (1 << 24) as f64;

/// Each tap is a gather of its own.
const MAX_TAPS: f64 = 4096.0;

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest(Rounding),
    Linear,
    Cubic { a: f64 },
}

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Before opset 11: down when enlarging, and up when shrinking.
    Legacy,
}

/// How a position of the result maps to one of the operand.
#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    /// Half a pixel on, and none back.
    Shifted,
    /// Corners aligned with those of a region of interest.
    Region,
}

struct Method {
    filter: Filter,
    coordinates: Coordinates,
    antialias: bool,
    exclude_outside: bool,
}

/// What is asked of one axis.
enum Target {
    Scale(f64),
    Size(Dim),
}

impl Target {
    fn is_no_less_than(&self, size: &Dim) -> bool {
        match self {
            Self::Scale(scale) => *scale >= 1.0,
            Self::Size(to) => to.estimate() >= size.estimate(),
        }
    }
}

/// One axis of `from` elements, resized to `exact`, of which the result has `to`.
struct AxisScale {
    from: f64,
    exact: f64,
    to: f64,
    region: [f64; 2],
}

/// Also `Upsample`, which is the same op under its first name.
pub fn resize(cx: &mut Context) -> ImportResult<Value> {
    let (x, method) = (cx.input(0)?, Method::read(cx)?);
    let nearest = matches!(method.filter, Filter::Nearest(_));
    let rounds = !nearest && !cx.graph.dtype(x).is_float();
    let mut y = match () {
        () if nearest => x,
        () if rounds && cx.graph.dtype(x).size() < 4 => cx.graph.cast(x, DType::F32)?,
        () => super::reduce::as_float(cx, x)?,
    };
    let rank = cx.graph.rank(x);
    let axes = cx.attribute("axes")?.map_or_else(|| Ok((0..rank).collect()), |axes| axes_of(rank, axes))?;
    let sizes: Vec<Dim> = axes.iter().map(|&axis| cx.graph.shape(x)[axis].clone()).collect();
    let targets = targets(cx, &sizes)?;
    let common_scale = common_scale(cx, &sizes, &targets)?;

    let regions = match cx.optional(1) {
        Some(edges) if method.coordinates == Coordinates::Region => cx.floats(edges)?,
        _ => [vec![0.0; axes.len()], vec![1.0; axes.len()]].concat(),
    };
    if regions.len() != 2 * axes.len() {
        return invalid(format!("the region needs a start and an end for each of {} axes", axes.len()));
    }
    let mut outside = Vec::new();
    let mut entries: Vec<_> = axes.into_iter().zip(&sizes).zip(targets).enumerate().collect();
    // An outer axis is the cheaper to resize, as it moves whole rows. So it gets the larger tensor.
    if entries.iter().all(|(_, ((_, size), target))| target.is_no_less_than(size)) {
        entries.reverse();
    }
    for (entry, ((axis, size), target)) in entries {
        let region = [regions[entry], regions[sizes.len() + entry]];
        let times = match &target {
            _ if common_scale.is_some() || region != [0.0, 1.0] => None,
            Target::Scale(scale) => (scale.fract() == 0.0).then(|| Dim::from(*scale as i64)),
            Target::Size(to) => to.div_exact(size).filter(|times| times.known().is_some()),
        };
        if let Some(times) = times.filter(|times| *times == 1 || method.repeats_elements()) {
            y = repeat(cx, y, axis, &times, Repeat::Each)?;
            continue;
        }
        let from = known(size)? as f64;
        let (exact, to) = match (common_scale, target) {
            (Some(scale), _) => (from * scale, (from * scale).round()),
            // The product is rounded to f32, as the scale was, so that 10 × 0.7 is 7.
            (None, Target::Scale(scale)) => (from * scale, ((from * scale) as f32).floor().into()),
            (None, Target::Size(to)) => (known(&to)? as f64, known(&to)? as f64),
        };
        let scaling = AxisScale { from, exact, to, region };
        y = resample(cx, y, axis, &method, &scaling)?;
        if method.coordinates == Coordinates::Region {
            let beyond = (0..to as usize).map(|at| !(0.0..=from - 1.0).contains(&method.source(&scaling, at as f64)));
            let lined_up = [vec![to as usize], vec![1; rank - axis - 1]].concat();
            outside.push(cx.graph.constant(Array::from_vec(beyond.collect(), &lined_up)?));
        }
    }
    let fill = cx.get("extrapolation_value", 0.0)?;
    let y = outside.into_iter().fold(y.into(), |y, outside| select(outside, fill, y));
    cx.narrow(if rounds { round(y) } else { y }, x)
}

fn targets(cx: &mut Context, sizes: &[Dim]) -> ImportResult<Vec<Target>> {
    // An empty tensor stands for an operand that is left out.
    let given = |index| cx.optional(index).filter(|&operand| cx.graph.ty(operand).count() != 0);
    let (scales, lengths) = if cx.opset < 11 { (given(1), None) } else { (given(2), given(3)) };
    let targets: Vec<Target> = match (cx.attribute::<&[f32]>("scales")?, scales, lengths) {
        (Some(scales), None, None) => scales.iter().map(|&scale| Target::Scale(scale.into())).collect(),
        (None, Some(scales), None) => cx.floats(scales)?.into_iter().map(Target::Scale).collect(),
        (None, None, Some(lengths)) => cx.dims(lengths)?.into_iter().map(Target::Size).collect(),
        _ => return invalid("either scales or sizes must be given, and not both"),
    };
    let valid = |target: &Target| match target {
        Target::Scale(scale) => scale.is_finite() && *scale > 0.0,
        Target::Size(size) => size.known().is_none_or(|size| size >= 0),
    };
    if targets.len() != sizes.len() || !targets.iter().all(valid) {
        return invalid(format!("each of the {} axes needs one positive scale or size", sizes.len()));
    }
    Ok(targets)
}

/// The one scale of all axes, where the node keeps the aspect ratio.
fn common_scale(cx: &Context, sizes: &[Dim], targets: &[Target]) -> ImportResult<Option<f64>> {
    let pick = match cx.get("keep_aspect_ratio_policy", "stretch")? {
        "stretch" => return Ok(None),
        "not_larger" => f64::min,
        "not_smaller" => f64::max,
        other => return unsupported(format_args!("keep_aspect_ratio_policy {other:?}")),
    };
    let mut scales = Vec::new();
    for (from, target) in sizes.iter().zip(targets) {
        if let Target::Size(to) = target {
            scales.push(known(to)? as f64 / known(from)? as f64);
        }
    }
    Ok(scales.into_iter().reduce(pick))
}

fn resample(cx: &mut Context, x: Value, axis: usize, method: &Method, scaling: &AxisScale) -> ImportResult<Value> {
    if scaling.to == 0.0 {
        return Ok(cx.graph.slice(x, axis, Dim::ZERO, 1, Dim::ZERO)?);
    }
    if scaling.from == 0.0 {
        return invalid(format!("axis {axis} is empty, so it cannot be resized"));
    }
    let count = method.tap_count(scaling);
    if count > MAX_TAPS || !(1.0..=MAX_TABLE_ENTRIES).contains(&(count * scaling.to)) {
        return unsupported(format_args!("resizing an axis from {} to {}", scaling.from, scaling.to));
    }
    let len = scaling.to as usize;
    cx.tabulate(len * count as usize, 48)?;
    let taps: Vec<(i64, f64)> = (0..len).flat_map(|at| method.taps(scaling, at as f64)).collect();
    let mut lined_up = vec![1; cx.graph.rank(x) - axis];
    lined_up[0] = len;

    let mut total = None;
    for tap in 0..count as usize {
        let column = || taps[tap..].iter().step_by(count as usize);
        let positions = cx.graph.constant(Array::from_vec(column().map(|tap| tap.0).collect(), &[len])?);
        let mut term = cx.graph.take(x, positions, axis)?;
        if count > 1.0 {
            let weights = column().map(|tap| Scalar::Float(tap.1));
            let weights = cx.graph.constant(Array::from_scalars(cx.graph.dtype(x), &lined_up, weights)?);
            term = cx.build(mul(term, weights))?;
        }
        total = Some(total.map_or(Ok(term), |total| cx.build(add(total, term)))?);
    }
    Ok(total.unwrap_or(x))
}

impl Method {
    fn read(cx: &Context) -> ImportResult<Self> {
        let legacy = cx.opset < 11;
        let rounding = match cx.get("nearest_mode", "round_prefer_floor")? {
            _ if legacy => Rounding::Legacy,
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

        let (antialias, exclude_outside) = (cx.get("antialias", false)?, cx.get("exclude_outside", false)?);
        Ok(Self { filter, coordinates, antialias, exclude_outside })
    }

    /// Whether a whole-number scale just repeats each element, which needs no table and so no concrete size.
    fn repeats_elements(&self) -> bool {
        match (self.filter, self.coordinates) {
            (Filter::Nearest(Rounding::Down | Rounding::Legacy), coordinates) => coordinates == Coordinates::Asymmetric,
            (Filter::Nearest(Rounding::HalfDown | Rounding::HalfUp), coordinates) => {
                matches!(
                    coordinates,
                    Coordinates::HalfPixel | Coordinates::HalfPixelSymmetric | Coordinates::PytorchHalfPixel
                )
            }
            _ => false,
        }
    }

    /// How much the filter is widened.
    fn blur(&self, scaling: &AxisScale) -> f64 {
        if self.antialias { (scaling.from / scaling.exact).max(1.0) } else { 1.0 }
    }

    fn tap_count(&self, scaling: &AxisScale) -> f64 {
        match self.filter {
            Filter::Nearest(_) => 1.0,
            Filter::Linear => 2.0 * self.blur(scaling).ceil(),
            Filter::Cubic { .. } => 2.0 * (2.0 * self.blur(scaling)).ceil(),
        }
    }

    fn source(&self, &AxisScale { from, exact, to, region: [start, end] }: &AxisScale, at: f64) -> f64 {
        let centred = (at + 0.5) * from / exact - 0.5;
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if to == 1.0 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centred,
            Coordinates::HalfPixelSymmetric => centred + from / 2.0 * (1.0 - to / exact),
            Coordinates::AlignCorners => at * (from - 1.0) / (to - 1.0),
            Coordinates::Asymmetric => at * from / exact,
            Coordinates::Shifted => centred + 0.5,
            Coordinates::Region if to == 1.0 => (start + end) / 2.0 * (from - 1.0),
            Coordinates::Region => (start + at * (end - start) / (to - 1.0)) * (from - 1.0),
        }
    }

    /// The positions and weights that make up element `at` of the result.
    fn taps(&self, scaling: &AxisScale, at: f64) -> Vec<(i64, f64)> {
        let (source, count) = (self.source(scaling, at), self.tap_count(scaling));
        let inside = |position: f64| position.clamp(0.0, scaling.from - 1.0);
        let kernel = match self.filter {
            Filter::Nearest(rounding) => return vec![(inside(rounding.apply(source, scaling)) as i64, 1.0)],
            filter => move |distance| filter.weight(distance),
        };
        let tap = |tap: usize| {
            let position = source.floor() + 1.0 - count / 2.0 + tap as f64;
            let excluded = self.exclude_outside && inside(position) != position;
            (
                inside(position) as i64,
                if excluded { 0.0 } else { kernel((position - source).abs() / self.blur(scaling)) },
            )
        };
        let taps: Vec<(i64, f64)> = (0..count as usize).map(tap).collect();
        let total: f64 = taps.iter().map(|(_, weight)| weight).sum();
        taps.into_iter().map(|(position, weight)| (position, weight / total)).collect()
    }
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match self {
            Self::Cubic { a } if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            Self::Cubic { a } if distance < 2.0 => a * (distance - 1.0) * (distance - 2.0).powi(2),
            _ => (1.0 - distance).max(0.0),
        }
    }
}

impl Rounding {
    fn apply(self, source: f64, scaling: &AxisScale) -> f64 {
        // A scale is an f32, so a position that misses a whole or a half by less than an f32 can tell was meant to hit.
        let source = f64::from((source + 0.5) as f32) - 0.5;
        match self {
            Self::HalfDown => (source - 0.5).ceil(),
            Self::HalfUp => (source + 0.5).floor(),
            Self::Legacy if scaling.exact < scaling.from => source.ceil(),
            Self::Down | Self::Legacy => source.floor(),
            Self::Up => source.ceil(),
        }
    }
}
