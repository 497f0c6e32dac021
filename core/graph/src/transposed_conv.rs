//! The transpose of a conv, which is also the gradient of its input, as plain convs that multiply no padding between
//! elements.
//!
//! Position `q · stride + phase` of the result meets only every `stride`th tap. So each phase is a conv of unit stride
//! with its own taps, flipped, and the results interleave. Neighbouring phases that have as many taps, at the same
//! offset, share one conv as blocks of its filters.

use crate::infer::replaced;
use crate::{Composite, Dim, Error, Graph, Op, Result, Value, Window, dims};

/// Up to this stride, each phase of a depthwise conv is alone, so that it stays depthwise.
const SEPARATE_PHASES: usize = 4;

/// Neighbouring phases of one axis. Each is `Σ y[q + shift - t] · w[first_tap + phase + t · stride]` over `taps` of `t`.
#[derive(Clone, Copy)]
struct Run {
    phases: usize,
    first_tap: usize,
    taps: usize,
    shift: usize,
}

struct Transposed {
    y: Value,
    w: Value,
    /// Where it has a stride, it has no dilation.
    window: Window,
    groups: usize,
    /// By axis: the positions of each phase, less those of `y`.
    growth: Vec<i64>,
}

impl Graph {
    /// The `[n, space.., c]` that is the transposed conv of `y[n, positions.., o]` with `w[o, window.., c / groups]`.
    /// `space` stands in for the window's padding at the far ends.
    pub fn conv_transposed(
        &mut self,
        y: Value,
        mut w: Value,
        window: &Window,
        groups: usize,
        space: &[Dim],
    ) -> Result<Value> {
        let (mut window, mut growth, rank) = (window.clone(), Vec::new(), space.len());
        let (y_shape, w_shape) = (self.shape(y).to_vec(), self.shape(w).to_vec());
        let fits = [y_shape.len(), w_shape.len()] == [rank + 2; 2]
            && w_shape[1..=rank] == dims(&window.size)
            && self.assume_equal(&y_shape[rank + 1], &w_shape[0])
            && w_shape[0].div_exact(&groups.into()).is_some();
        if !fits {
            return Err(Error::invalid(format!(
                "with channels last, {} in {groups} groups does not fit the filter {}",
                self.ty(y),
                self.ty(w)
            )));
        }
        for (axis, size) in space.iter().enumerate() {
            let stride = window.strides[axis];
            if stride > 1 && window.dilations[axis] > 1 {
                w = self.spread(w, axis + 1, window.dilations[axis])?;
                (window.size[axis], window.dilations[axis]) = ((window.size[axis] - 1) * window.dilations[axis] + 1, 1);
            }
            let more = (size - &y_shape[axis + 1] * stride + stride - 1).div_floor(&stride.into());
            growth
                .push(more.known().ok_or_else(|| Error::unsupported("the transpose of a strided conv of open size"))?);
        }
        let phases = Transposed { y, w, window, groups, growth }.join(self, &[])?;
        let shape = self.shape(phases).to_vec();
        let pairs = shape[1..].chunks(2).map(|pair| &pair[0] * &pair[1]);
        let mut x = self.reshape(phases, &[shape[0].clone()].into_iter().chain(pairs).collect::<Vec<_>>())?;
        for (axis, size) in space.iter().enumerate() {
            x = self.slice(x, axis + 1, Dim::ZERO, 1, size.clone())?;
        }
        Ok(x)
    }
}

impl Transposed {
    fn runs(&self, graph: &Graph, axis: usize) -> Vec<Run> {
        let (size, stride, front) = (self.window.size[axis], self.window.strides[axis], self.window.pads[axis].0);
        let apart = self.groups > 1 && graph.shape(self.w)[0] == self.groups as i64 && stride <= SEPARATE_PHASES;
        let mut runs: Vec<Run> = Vec::new();
        for (shift, first_tap) in (front..front + stride).map(|place| (place / stride, place % stride)) {
            let taps = size.saturating_sub(first_tap).div_ceil(stride);
            match runs.last_mut().filter(|run| !apart && (run.taps, run.shift) == (taps, shift)) {
                Some(run) => run.phases += 1,
                None => runs.push(Run { phases: 1, first_tap, taps, shift }),
            }
        }
        runs
    }

    /// `[n, (positions, phases).., groups, c / groups]`, for the `chosen` runs of the first axes and all of the others.
    fn join(&self, graph: &mut Graph, chosen: &[Run]) -> Result<Value> {
        let axis = chosen.len();
        if axis == self.growth.len() {
            return self.convolve(graph, chosen);
        }
        let parts = self.runs(graph, axis).into_iter().map(|run| self.join(graph, &[chosen, &[run]].concat()));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        graph.concat(&parts, 2 * axis + 2)
    }

    fn convolve(&self, graph: &mut Graph, runs: &[Run]) -> Result<Value> {
        let (rank, given) = (runs.len(), graph.shape(self.y).to_vec());
        let positions: Vec<Dim> = (0..rank).map(|axis| &given[axis + 1] + self.growth[axis]).collect();
        let phases: Vec<Dim> = runs.iter().map(|run| run.phases.into()).collect();
        let group_channels = graph.shape(self.w)[rank + 1].clone();
        let shape = [&given[..1], &positions, &[self.groups.into()], &phases, &[group_channels]].concat();
        let result = if runs.iter().any(|run| run.taps == 0) {
            graph.full(graph.dtype(self.y), 0, &shape)?
        } else {
            let size: Vec<usize> = runs.iter().map(|run| run.taps).collect();
            let mut window = Window { dilations: self.window.dilations.clone(), ..Window::new(&size) };
            let mut surplus = Vec::new();
            for (axis, run) in runs.iter().enumerate() {
                let (before, after) = (
                    ((run.taps - 1) * window.dilations[axis]) as i64 - run.shift as i64,
                    self.growth[axis] + run.shift as i64,
                );
                window.pads[axis] = (before.max(0) as usize, after.max(0) as usize);
                surplus.push((-before).max(0));
            }
            let filters = self.filters(graph, runs)?;
            let mut result =
                graph.push(Op::Composite(Composite::Conv { window, groups: self.groups }), &[self.y, filters])?;
            for (axis, surplus) in surplus.into_iter().enumerate() {
                result = graph.slice(result, axis + 1, surplus.into(), 1, positions[axis].clone())?;
            }
            graph.reshape(result, &shape)?
        };
        let interleaved = (1..=rank).flat_map(|axis| [axis, rank + 1 + axis]);
        graph.permute(result, &[0].into_iter().chain(interleaved).chain([rank + 1, 2 * rank + 2]).collect::<Vec<_>>())
    }

    /// `[groups · phases.. · c / groups, taps.., o / groups]`.
    fn filters(&self, graph: &mut Graph, runs: &[Run]) -> Result<Value> {
        let (mut w, rank) = (self.w, runs.len());
        for (spatial, run) in runs.iter().enumerate() {
            let axis = 2 * spatial + 1;
            let stride = self.window.strides[spatial];
            w = if run.phases == 1 {
                let taps = graph.slice(w, axis, run.first_tap.into(), stride as i64, run.taps.into())?;
                graph.unsqueeze(taps, axis + 1)?
            } else {
                let size = self.window.size[spatial];
                let zero = graph.scalar(graph.dtype(w), 0);
                let whole = graph.pad(w, axis, Dim::ZERO, (size.next_multiple_of(stride) - size).into(), zero)?;
                let mut shape = replaced(graph.shape(whole), axis, stride.into());
                shape.insert(axis, size.div_ceil(stride).into());
                let by_phase = graph.reshape(whole, &shape)?;
                let taps = graph.slice(by_phase, axis, Dim::ZERO, 1, run.taps.into())?;
                graph.slice(taps, axis + 1, run.first_tap.into(), 1, run.phases.into())?
            };
            w = graph.flip(w, axis)?;
        }
        let (shape, groups) = (graph.shape(w).to_vec(), Dim::from(self.groups));
        let grouped = graph.reshape(w, &[&[groups.clone(), shape[0].div_floor(&groups)], &shape[1..]].concat())?;
        let (phases, taps) = ((1..=rank).map(|axis| 2 * axis + 1), (1..=rank).map(|axis| 2 * axis));
        let permuted = graph.permute(
            grouped,
            &[0].into_iter().chain(phases).chain([2 * rank + 2]).chain(taps).chain([1]).collect::<Vec<_>>(),
        )?;
        let (filters, rest) = graph.shape(permuted).split_at(rank + 2);
        graph.reshape(permuted, &[&[filters.iter().product()], rest].concat())
    }
}
