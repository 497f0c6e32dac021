//! How the windows of convs and pools slide.

use tensorweft_graph::{Error, Result, Window};

use super::Size;

const MAX_AXES: usize = 6;

/// One value for all spatial axes, or one for each. It comes from a number, an array or a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PerAxis<T = usize> {
    values: [T; MAX_AXES],
    /// `None` if the first stands for all.
    len: Option<usize>,
}

impl From<usize> for PerAxis {
    fn from(value: usize) -> Self {
        Self { values: [value; MAX_AXES], len: None }
    }
}

impl<T: Copy + Default> From<&[T]> for PerAxis<T> {
    fn from(values: &[T]) -> Self {
        Self {
            values: std::array::from_fn(|axis| values.get(axis).copied().unwrap_or_default()),
            len: Some(values.len()),
        }
    }
}

impl<T: Copy + Default, const N: usize> From<[T; N]> for PerAxis<T> {
    fn from(values: [T; N]) -> Self {
        values[..].into()
    }
}

impl<T: Copy> PerAxis<T> {
    pub(super) fn for_axes(&self, what: &str, rank: usize) -> Result<Vec<T>> {
        match self.len {
            None => Ok(vec![self.values[0]; rank]),
            Some(len) if len == rank && len <= MAX_AXES => Ok(self.values[..len].to_vec()),
            Some(len) => {
                Err(Error::invalid(format!("the {what} has {len} entries, and there are {rank} spatial axes"))
                    .with_help(format!("give one number, or one for each of up to {MAX_AXES} axes")))
            }
        }
    }
}

/// How far windows reach past the ends of each spatial axis. A number, or an array of them, converts to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// Before and after.
    Explicit(PerAxis<(usize, usize)>),
    /// As TensorFlow's `SAME`: there is a window for each step that starts inside, and an odd element of padding goes
    /// at the end.
    Same,
}

impl<T: Into<PerAxis>> From<T> for Padding {
    fn from(at_both_ends: T) -> Self {
        let PerAxis { values, len } = at_both_ends.into();
        Self::Explicit(PerAxis { values: values.map(|value| (value, value)), len })
    }
}

/// How [`Tensor::conv`](super::Tensor::conv) slides its filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConvOptions {
    stride: PerAxis,
    pub(super) padding: Padding,
    dilation: PerAxis,
    pub(super) groups: usize,
    pub(super) output_padding: PerAxis,
}

impl Default for ConvOptions {
    /// Unit steps, no padding, one group.
    fn default() -> Self {
        Self { stride: 1.into(), padding: 0.into(), dilation: 1.into(), groups: 1, output_padding: 0.into() }
    }
}

impl ConvOptions {
    /// The step between windows.
    #[must_use]
    pub fn stride(self, stride: impl Into<PerAxis>) -> Self {
        Self { stride: stride.into(), ..self }
    }

    /// The zeros added at the ends.
    #[must_use]
    pub fn padding(self, padding: impl Into<Padding>) -> Self {
        Self { padding: padding.into(), ..self }
    }

    /// The step between a filter's taps.
    #[must_use]
    pub fn dilation(self, dilation: impl Into<PerAxis>) -> Self {
        Self { dilation: dilation.into(), ..self }
    }

    /// The number of groups into which the channels are split; all of them, for a depthwise conv.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// What a transposed conv adds to the end of each axis of its result.
    #[must_use]
    pub fn output_padding(self, output_padding: impl Into<PerAxis>) -> Self {
        Self { output_padding: output_padding.into(), ..self }
    }

    /// Over an input with this `space`.
    pub(super) fn window(&self, size: &[usize], space: &[Size]) -> Result<Window> {
        let rank = size.len();
        let mut window = Window::new(size);
        window.strides = self.stride.for_axes("stride", rank)?;
        window.dilations = self.dilation.for_axes("dilation", rank)?;
        if [size, &window.strides, &window.dilations].iter().any(|steps| steps.contains(&0)) {
            return Err(Error::invalid("window sizes, strides and dilations must be positive"));
        }
        match self.padding {
            Padding::Explicit(pads) => window.pads = pads.for_axes("padding", rank)?,
            Padding::Same => {
                for (axis, len) in space.iter().enumerate().take(rank) {
                    let stride = window.strides[axis];
                    // From the start of the last window on, were there no padding before.
                    let tail = if stride == 1 { 1 } else { len.value()?.saturating_sub(1) % stride + 1 };
                    let total = window.span(axis).as_usize().unwrap_or(usize::MAX).saturating_sub(tail);
                    window.pads[axis] = (total / 2, total - total / 2);
                }
            }
        }
        Ok(window)
    }
}

/// The window of [`Tensor::max_pool`](super::Tensor::max_pool) and [`Tensor::avg_pool`](super::Tensor::avg_pool).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolOptions {
    size: PerAxis,
    pub(super) steps: ConvOptions,
}

impl PoolOptions {
    /// Windows of `size`, side by side, with no padding.
    pub fn new(size: impl Into<PerAxis>) -> Self {
        let size = size.into();
        Self { size, steps: ConvOptions::default().stride(size) }
    }

    /// The step between windows.
    #[must_use]
    pub fn stride(self, stride: impl Into<PerAxis>) -> Self {
        Self { steps: self.steps.stride(stride), ..self }
    }

    /// How far windows reach past the ends.
    #[must_use]
    pub fn padding(self, padding: impl Into<Padding>) -> Self {
        Self { steps: self.steps.padding(padding), ..self }
    }

    pub(super) fn window(&self, space: &[Size]) -> Result<Window> {
        self.steps.window(&self.size.for_axes("window", space.len())?, space)
    }
}
