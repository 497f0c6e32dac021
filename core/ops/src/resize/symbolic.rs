//! The taps of an axis whose sizes are symbolic, as nodes that each run evaluates. A position in the input is kept as
//! an exact fraction of integers, so that every device picks the same elements.

use tensorweft_graph::formula::{Formula, abs, add, cast, div, equal, less_equal, max, min, mul, rem, select, sub};
use tensorweft_graph::{DType, Dim, Graph, Op, ReduceOp, Result, Value};

use super::options::{Coordinates, Filter, ResizeOptions, ResizeTarget, Rounding};
use super::tap::{MAX_TAPS, Tap, blur, tap_count};

/// Of a scale, as a fraction.
const MAX_DENOMINATOR: i64 = 1 << 10;

/// Up to here, an f32 holds each whole number.
const EXACT_IN_F32: i64 = 1 << 24;

/// One axis of `from` elements, resized to `to`. Neighbours in the result lie `step / per` apart in the input.
pub struct SymbolicScale {
    from: Dim,
    to: Dim,
    step: Dim,
    per: Dim,
    /// How much the filter is widened.
    blur: f64,
}

/// Element `at` of the result lies at `(slope · at + offset) / denominator` in the input, which is more than -1.
#[derive(Clone)]
struct Line {
    slope: Dim,
    offset: Dim,
    denominator: Dim,
}

impl SymbolicScale {
    /// `None` if the sizes are known, or if the taps cannot be written without knowing them.
    pub fn new(graph: &mut Graph, from: &Dim, target: &ResizeTarget, options: &ResizeOptions) -> Option<Self> {
        let (to, step, per) = match *target {
            ResizeTarget::Size(ref to) => (to.clone(), from.clone(), to.clone()),
            ResizeTarget::Scale(scale) => {
                let (numerator, denominator) = as_fraction(scale, options)?;
                ((from * numerator).div_floor(&denominator.into()), denominator.into(), numerator.into())
            }
        };
        if (from.known().is_some() && to.known().is_some()) || options.coordinates == Coordinates::Region {
            return None;
        }
        let shrinkage = step.known().zip(per.known()).map(|(step, per)| step as f64 / per as f64);
        let blur = match options.filter {
            Filter::Nearest(Rounding::UpIfShrinking) => shrinkage.map(|_| 1.0)?,
            Filter::Linear | Filter::Cubic { .. } if options.antialias => blur(options, shrinkage?),
            _ => 1.0,
        };
        // A rounded scale must not carry the product past the next whole number.
        let is_rounded = step.known().is_some_and(|denominator| denominator.count_ones() > 1);
        let most = if is_rounded { EXACT_IN_F32 / 4 } else { EXACT_IN_F32 };
        let is_exact = matches!(target, ResizeTarget::Size(_)) || graph.assume_at_most(&(from * &per), &most.into());
        let is_filled = graph.assume_at_most(&Dim::ONE, from) && graph.assume_at_most(&Dim::ONE, &to);
        let fits = is_exact && is_filled && tap_count(options.filter, blur) <= MAX_TAPS;
        fits.then(|| Self { from: from.clone(), to, step, per, blur })
    }

    fn line(&self, coordinates: Coordinates) -> Line {
        let Self { from, to, step, per, .. } = self;
        // 1 if the result has one element, and otherwise 0.
        let is_single = Dim::ONE.div_floor(to);
        let centred = |offset: Dim| Line { slope: step * 2, offset, denominator: per * 2 };
        match coordinates {
            Coordinates::HalfPixel => centred(step - per),
            Coordinates::PytorchHalfPixel => centred((step - per) * (Dim::ONE - is_single)),
            Coordinates::HalfPixelSymmetric => centred(step - per + from * per - to * step),
            Coordinates::Shifted => centred(step.clone()),
            Coordinates::Asymmetric => centred(Dim::ZERO),
            Coordinates::AlignCorners | Coordinates::Region => {
                Line { slope: from - 1, offset: Dim::ZERO, denominator: to - 1 + is_single }
            }
        }
    }

    /// With weights in `dtype`.
    pub fn taps(&self, graph: &mut Graph, dtype: DType, options: &ResizeOptions) -> Result<Vec<Tap>> {
        let count = tap_count(options.filter, self.blur) as usize;
        let grid = [Dim::from(count), self.to.clone()];
        let line = self.line(options.coordinates);
        let (positions, weights) = match options.filter {
            Filter::Nearest(rounding) => (self.nearest(graph, &grid, &line, rounding)?, None),
            _ => self.interpolated(graph, &grid, &line, dtype, options).map(|(at, weights)| (at, Some(weights)))?,
        };
        let mut taps = Vec::new();
        for tap in 0..count {
            let mut row = |rows: Value| {
                let row = graph.slice(rows, 0, tap.into(), 1, Dim::ONE)?;
                graph.squeeze(row, &[0])
            };
            taps.push(Tap { positions: row(positions)?, weights: weights.map(row).transpose()? });
        }
        Ok(taps)
    }

    fn nearest(&self, graph: &mut Graph, grid: &[Dim; 2], line: &Line, rounding: Rounding) -> Result<Value> {
        // Each way to round is to add something, in halves of the denominator, and then to round down.
        let nudge = match rounding {
            Rounding::HalfDown => &line.denominator - 1,
            Rounding::HalfUp => line.denominator.clone(),
            Rounding::UpIfShrinking if self.step.known() <= self.per.known() => Dim::ZERO,
            Rounding::Down => Dim::ZERO,
            Rounding::Up | Rounding::UpIfShrinking => &line.denominator * 2 - 1,
        };
        let halves =
            Line { slope: &line.slope * 2, offset: &line.offset * 2 + nudge, denominator: &line.denominator * 2 };
        let position = div(halves.numerator(graph, grid)?, size(graph, &halves.denominator)?);
        self.clamped(graph, position)
    }

    /// The positions and the weights.
    fn interpolated(
        &self,
        graph: &mut Graph,
        grid: &[Dim; 2],
        line: &Line,
        dtype: DType,
        options: &ResizeOptions,
    ) -> Result<(Value, Value)> {
        // One element further on it is positive, so that division rounds it down.
        let ahead = Line { offset: &line.offset + &line.denominator, ..line.clone() };
        let numerator = &ahead.numerator(graph, grid)?;
        let denominator = size(graph, &line.denominator)?;
        let tap = iota(graph, grid, 0)?;
        let half = tap_count(options.filter, self.blur) / 2.0;
        let unclamped = &add(div(numerator, denominator), sub(tap, half));
        let positions = self.clamped(graph, unclamped.clone())?;

        let fraction = div(cast(rem(numerator, denominator), dtype), cast(denominator, dtype));
        let mut distance = abs(sub(sub(cast(tap, dtype), half - 1.0), fraction));
        if self.blur > 1.0 {
            distance = div(distance, self.blur);
        }
        let mut weights = weight(options.filter, &distance);
        if options.exclude_outside {
            weights = select(equal(unclamped, positions), weights, 0.0);
        }
        let mut weights = graph.formula(weights)?;
        // Otherwise they add up to 1 already.
        if options.exclude_outside || self.blur > 1.0 {
            let totals = graph.reduce(ReduceOp::Sum, weights, &[0])?;
            weights = graph.formula(div(weights, totals))?;
        }
        Ok((positions, weights))
    }

    fn clamped(&self, graph: &mut Graph, position: Formula) -> Result<Value> {
        let last = size(graph, &(&self.from - 1))?;
        graph.formula(min(max(position, 0.0), last))
    }
}

impl Line {
    fn numerator(&self, graph: &mut Graph, grid: &[Dim; 2]) -> Result<Formula> {
        Ok(add(mul(iota(graph, grid, 1)?, size(graph, &self.slope)?), size(graph, &self.offset)?))
    }
}

/// The numerator and the denominator, in lowest terms. A scale such as 0.9 is only near its fraction. That will do if
/// it gives the same sizes in f32, and no choice of an element hangs on the difference.
fn as_fraction(scale: f64, options: &ResizeOptions) -> Option<(i64, i64)> {
    let is_smooth = !matches!(options.filter, Filter::Nearest(_)) && !options.antialias && !options.exclude_outside;
    // A product that is whole rounds back to itself from this far below.
    let near = -0.5 / EXACT_IN_F32 as f64..=1.0 / EXACT_IN_F32 as f64;
    (1..=MAX_DENOMINATOR).find_map(|denominator| {
        let multiple = scale * denominator as f64;
        let numerator = multiple.round();
        let fits = match denominator.count_ones() {
            1 => multiple == numerator,
            _ => is_smooth && near.contains(&(multiple / numerator - 1.0)),
        };
        (fits && (1.0..=EXACT_IN_F32 as f64).contains(&numerator)).then_some((numerator as i64, denominator))
    })
}

fn size(graph: &mut Graph, size: &Dim) -> Result<Value> {
    match size.known() {
        Some(number) => Ok(graph.scalar(DType::I64, number)),
        None => graph.push(Op::Size(size.clone()), &[]),
    }
}

/// The tap (axis 0) or the position (axis 1) of each entry of a table.
fn iota(graph: &mut Graph, grid: &[Dim; 2], axis: usize) -> Result<Value> {
    let numbers = graph.push(Op::Iota(grid[axis].clone()), &[])?;
    let numbers = graph.unsqueeze(numbers, 1 - axis)?;
    graph.broadcast(numbers, grid)
}

fn weight(filter: Filter, distance: &Formula) -> Formula {
    let Filter::Cubic { a } = filter else { return max(sub(1.0, distance), 0.0) };
    let near = add(mul(mul(sub(mul(distance, a + 2.0), a + 3.0), distance), distance), 1.0);
    let to_end = &min(sub(distance, 2.0), 0.0);
    let far = mul(mul(sub(distance, 1.0), a), mul(to_end, to_end));
    select(less_equal(distance, 1.0), near, far)
}
