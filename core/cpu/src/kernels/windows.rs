//! A conv's input as the left matrix of a GEMM. Channels are last, so a window is a few contiguous segments, which a
//! micro-kernel reads in place. Padding is a border around one copy of the input; there is no im2col buffer.
#![allow(unsafe_code)]

use std::ops::Range;

use bytemuck::Pod;
use tensorweft_compiler::{Access, View};
use tensorweft_graph::{Dim, Result, Sizes, Window, dims, element_count};

use crate::context::{Context, Shared};
use crate::simd::Simd;
use crate::strided::{Strided, sizes_of};

pub struct Border {
    /// `[n, space.., c]` without and with the border.
    shape: Vec<usize>,
    padded: Vec<usize>,
    pads: Vec<(usize, usize)>,
}

/// The taps that a segment holds. Along the last spatial axis, neighbouring ones adjoin.
pub fn taps_in_segment(window: &Window, groups: usize) -> usize {
    let last = window.size.len() - 1;
    if groups == 1 && window.dilations[last] == 1 { window.size[last] } else { 1 }
}

/// The first segment of each window of each group, and the offsets of the others, in the input with its border.
pub fn windows(x: &Access, window: &Window, groups: usize, sizes: &Sizes) -> Result<(Strided, Vec<usize>, Border)> {
    let (shape, rank) = (sizes_of(&x.view.shape, sizes)?, window.size.len());
    let window = &with_near_taps(window, &shape);
    let mut padded = shape.clone();
    padded[1..].iter_mut().zip(&window.pads).for_each(|(size, (before, after))| *size += before + after);
    element_count(&padded)?;
    let stride = |axis: usize| padded[axis + 1..].iter().product::<usize>();
    let run = shape[rank + 1] / groups * taps_in_segment(window, groups);
    let offset = |tap: Vec<usize>| (0..rank).map(|axis| tap[axis] * window.dilations[axis] * stride(axis + 1)).sum();
    let segments = segment_taps(window, groups).into_iter().map(offset).collect();
    let positions = (0..rank).map(|axis| window.positions(axis, &shape[axis + 1].into()));
    let steps = (0..rank).map(|axis| Dim::from(window.strides[axis]) * stride(axis + 1));
    let windows = View {
        shape: dims(&[groups, shape[0]]).into_iter().chain(positions).chain([run.into()]).collect(),
        strides: dims(&[run, stride(0)]).into_iter().chain(steps).chain([Dim::ONE]).collect(),
        offset: Dim::ZERO,
    };
    Ok((Strided::new(&windows, sizes)?, segments, Border { shape, padded, pads: window.pads.clone() }))
}

/// The first tap of each segment.
fn segment_taps(window: &Window, groups: usize) -> Vec<Vec<usize>> {
    let mut outer = window.clone();
    outer.size[window.size.len() - 1] /= taps_in_segment(window, groups);
    outer.taps()
}

/// The same conv with less padding, where a dilation is so wide that only one tap ever meets the input.
fn with_near_taps(window: &Window, shape: &[usize]) -> Window {
    let mut near = window.clone();
    for axis in 0..window.size.len() {
        let (dilation, (before, after)) = (window.dilations[axis], window.pads[axis]);
        let len = shape[axis + 1].max(2);
        let is_centred = before % dilation == 0 && after % dilation == 0;
        if dilation > len && is_centred && before + after == (window.size[axis] - 1) * dilation {
            near.dilations[axis] = len;
            near.pads[axis] = (before / dilation * len, after / dilation * len);
        }
    }
    near
}

/// Which segments of a conv's windows meet its input rather than only its padding.
pub struct TapReach {
    /// Of the output, by spatial axis.
    positions: Vec<usize>,
    /// By segment and then by axis: the positions at which it does.
    inside: Vec<Range<usize>>,
}

impl TapReach {
    /// `None` without padding.
    pub fn new(x: &Access, window: &Window, groups: usize, sizes: &Sizes) -> Result<Option<Self>> {
        if window.pads.iter().all(|&pads| pads == (0, 0)) {
            return Ok(None);
        }
        let shape = sizes_of(&x.view.shape, sizes)?;
        let last = window.size.len() - 1;
        let positions = (0..=last).map(|axis| window.positions(axis, &shape[axis + 1].into()).size_at(sizes));
        let positions: Vec<usize> = positions.collect::<Result<_>>()?;
        let inside = |(axis, tap): (usize, usize)| {
            let taps = if axis == last { taps_in_segment(window, groups) } else { 1 };
            let first_at = |edge: usize, tap: usize| {
                edge.saturating_sub(tap * window.dilations[axis]).div_ceil(window.strides[axis])
            };
            let before = window.pads[axis].0;
            first_at(before, tap + taps - 1)..first_at(before + shape[axis + 1], tap)
        };
        let taps = segment_taps(window, groups).into_iter().flat_map(|tap| tap.into_iter().enumerate());
        Ok(Some(Self { inside: taps.map(inside).collect(), positions }))
    }

    /// By segment: whether any of these rows of the output may need it. `None` if they may need all.
    pub fn needed_by(&self, rows: Range<usize>) -> Option<Vec<bool>> {
        let (mut first, mut last) = (rows.start, rows.end - 1);
        let mut needed: Option<Vec<bool>> = None;
        let rank = self.positions.len();
        for (axis, &count) in self.positions.iter().enumerate().rev() {
            let wraps = first / count != last / count;
            let (low, high) = if wraps { (0, count - 1) } else { (first % count, last % count) };
            for (segment, inside) in self.inside[axis..].iter().step_by(rank).enumerate() {
                if inside.start > high || low >= inside.end {
                    needed.get_or_insert_with(|| vec![true; self.inside.len() / rank])[segment] = false;
                }
            }
            (first, last) = (first / count, last / count);
        }
        // If they need none, the first gives their zeros.
        needed.iter_mut().filter(|needed| !needed.contains(&true)).for_each(|needed| needed[0] = true);
        needed
    }
}

impl Border {
    pub fn is_empty(&self) -> bool {
        self.padded == self.shape
    }

    /// The elements of the input with its border.
    pub fn padded_len(&self) -> usize {
        self.padded.iter().product()
    }

    /// The floats that [`Border::padded`] needs.
    pub fn copy_len(&self) -> usize {
        if self.is_empty() { 0 } else { self.padded_len() }
    }

    /// `input` with a border of zeros, in `room` unless there is none.
    pub fn padded<'a, S: Simd>(&self, context: &Context<S>, input: &'a [f32], room: &'a mut [f32]) -> &'a [f32] {
        if self.is_empty() {
            return input;
        }
        self.surround(context, input, 0.0, room, |x| x);
        room
    }

    /// Copies `input` to `out`, through `change`, with a border of `fill`.
    pub fn surround<S: Simd, T: Pod + Send + Sync>(
        &self,
        context: &Context<S>,
        input: &[T],
        fill: T,
        out: &mut [T],
        change: impl Fn(T) -> T + Sync,
    ) {
        let rank = self.pads.len();
        let [len, padded_len] = [&self.shape, &self.padded].map(|shape| shape[rank] * shape[rank + 1]);
        let (border, padded) = (self.pads[rank - 1].0 * self.shape[rank + 1], Shared::new(out));
        context.for_ranges(self.padded[..rank].iter().product(), padded_len * size_of::<T>() / 4 + 1, |lines, _| {
            context.simd.run(
                #[inline(always)]
                || {
                    for line in lines {
                        // SAFETY: each line belongs to one range.
                        let out = unsafe { padded.part(line * padded_len, padded_len).as_mut_slice() };
                        let source = self.source_line(line).map_or(&[][..], |source| &input[source * len..][..len]);
                        out[..border].fill(fill);
                        out[border..].iter_mut().zip(source).for_each(|(out, &x)| *out = change(x));
                        out[border + source.len()..].fill(fill);
                    }
                },
            );
        });
    }

    /// The input's line along the last spatial axis that is line `line` of the padded copy, unless that is all border.
    fn source_line(&self, mut line: usize) -> Option<usize> {
        let (mut source, mut lines) = (0, 1);
        for axis in (1..self.pads.len()).rev() {
            let at =
                (line % self.padded[axis]).checked_sub(self.pads[axis - 1].0).filter(|&at| at < self.shape[axis])?;
            (source, lines, line) = (source + at * lines, lines * self.shape[axis], line / self.padded[axis]);
        }
        Some(source + line * lines)
    }
}
