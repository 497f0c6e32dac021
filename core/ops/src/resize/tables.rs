//! The taps of an axis whose sizes are known, as constant tables that are worked out in f64.

use tensorweft_graph::{Array, DType, Dim, Error, Graph, Result, Scalar, Value};

use super::options::{Coordinates, Filter, ResizeOptions, ResizeTarget, Rounding};
use super::tap::{MAX_TAPS, Tap, blur, tap_count};
use crate::check::known;

/// Bounds the tables of positions and weights for one axis.
const MAX_TABLE_ENTRIES: f64 = (1 << 24) as f64;

/// About what one entry takes while the tables are made.
const ENTRY_BYTES: usize = 48;

/// One axis of `from` elements, resized to `exact`, of which the result has `to`.
#[derive(Clone, Copy)]
pub struct AxisScale {
    pub from: f64,
    exact: f64,
    pub to: f64,
    region: [f64; 2],
}

impl AxisScale {
    pub fn new(size: &Dim, target: &ResizeTarget, common_scale: Option<f64>, region: [f64; 2]) -> Result<Self> {
        let from = known("the size that this resize starts from", size)? as f64;
        let (exact, to) = match (common_scale, target) {
            (Some(scale), _) => (from * scale, (from * scale).round()),
            // The product is rounded to f32, as the scale was, so that 10 × 0.7 is 7.
            (None, ResizeTarget::Scale(scale)) => (from * scale, ((from * scale) as f32).floor().into()),
            (None, ResizeTarget::Size(to)) => {
                let to = known("the size that this resize gives", to)? as f64;
                (to, to)
            }
        };
        Ok(Self { from, exact, to, region })
    }

    /// With weights in `dtype`.
    pub fn taps(&self, graph: &mut Graph, dtype: DType, options: &ResizeOptions) -> Result<Vec<Tap>> {
        let count = tap_count(options.filter, blur(options, self.from / self.exact));
        if count > MAX_TAPS || !(1.0..=MAX_TABLE_ENTRIES).contains(&(count * self.to)) {
            let message = format!("resizing an axis from {} to {} is not supported", self.from, self.to);
            return Err(Error::unsupported(message).with_help("resize in several steps, or to a smaller size"));
        }
        let (len, count) = (self.to as usize, count as usize);
        graph.reserve_table(len * count, ENTRY_BYTES)?;
        let entries: Vec<(i64, f64)> = (0..len).flat_map(|at| self.entries(options, at as f64)).collect();
        let mut taps = Vec::new();
        for tap in 0..count {
            let column = || entries[tap..].iter().step_by(count);
            let positions = graph.constant(Array::from_vec(column().map(|entry| entry.0).collect(), &[len])?);
            let mut weights = None;
            if count > 1 {
                let scalars = column().map(|entry| Scalar::Float(entry.1));
                weights = Some(graph.constant(Array::from_scalars(dtype, &[len], scalars)?));
            }
            taps.push(Tap { positions, weights });
        }
        Ok(taps)
    }

    /// Whether each position of the result lies outside the input.
    pub fn outside(&self, graph: &mut Graph, options: &ResizeOptions) -> Result<Value> {
        let len = self.to as usize;
        let is_outside = |at| !(0.0..=self.from - 1.0).contains(&self.source(options.coordinates, at as f64));
        Ok(graph.constant(Array::from_vec((0..len).map(is_outside).collect(), &[len])?))
    }

    fn source(&self, coordinates: Coordinates, at: f64) -> f64 {
        let Self { from, exact, to, region: [start, end] } = *self;
        let centred = (at + 0.5) * from / exact - 0.5;
        match coordinates {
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
    fn entries(&self, options: &ResizeOptions, at: f64) -> Vec<(i64, f64)> {
        let source = self.source(options.coordinates, at);
        let inside = |position: f64| position.clamp(0.0, self.from - 1.0);
        if let Filter::Nearest(rounding) = options.filter {
            return vec![(inside(self.nearest(rounding, source)) as i64, 1.0)];
        }
        let blur = blur(options, self.from / self.exact);
        let count = tap_count(options.filter, blur);
        let entry = |tap: usize| {
            let position = source.floor() + 1.0 - count / 2.0 + tap as f64;
            let excluded = options.exclude_outside && inside(position) != position;
            let distance = (position - source).abs() / blur;
            (inside(position) as i64, if excluded { 0.0 } else { weight(options.filter, distance) })
        };
        let entries: Vec<(i64, f64)> = (0..count as usize).map(entry).collect();
        let total: f64 = entries.iter().map(|(_, weight)| weight).sum();
        entries.into_iter().map(|(position, weight)| (position, weight / total)).collect()
    }

    fn nearest(&self, rounding: Rounding, source: f64) -> f64 {
        // A scale is an f32, so a position that misses a whole or a half by less than an f32 can tell was meant to hit.
        let source = f64::from((source + 0.5) as f32) - 0.5;
        match rounding {
            Rounding::HalfDown => (source - 0.5).ceil(),
            Rounding::HalfUp => (source + 0.5).floor(),
            Rounding::UpIfShrinking if self.exact < self.from => source.ceil(),
            Rounding::Down | Rounding::UpIfShrinking => source.floor(),
            Rounding::Up => source.ceil(),
        }
    }
}

fn weight(filter: Filter, distance: f64) -> f64 {
    match filter {
        Filter::Cubic { a } if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        Filter::Cubic { a } if distance < 2.0 => a * (distance - 1.0) * (distance - 2.0).powi(2),
        _ => (1.0 - distance).max(0.0),
    }
}
