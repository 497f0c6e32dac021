//! The ops that `tensorweft-ops` composes, for the importers too.

use tensorweft_graph::{Dim, Error, Graph, Result, Value};
use tensorweft_ops::{
    self as ops, Coordinates, Filter, ResizeAxis, ResizeOptions, ResizeTarget, RopeOptions, Rounding, StftOptions,
};

use super::{Size, Tensor};

/// How [`Tensor::resize_with`] finds a value between pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// The pixel whose centre is nearest.
    Nearest,
    /// From two pixels along each axis.
    Linear,
    /// From four, as Pillow and `tf.image.resize` do.
    Cubic,
}

impl Tensor {
    /// Rotary position embedding as in Llama: each element of the last axis' first half turns with its partner in the
    /// second. `cosines` and `sines` have an entry for each pair.
    pub fn rope(&self, cosines: &Tensor, sines: &Tensor) -> Tensor {
        Self::record(&[self, cosines, sines], |graph, x| ops::rope(graph, x[0], x[1], x[2], &RopeOptions::default()))
    }

    /// Interpolates the last axes linearly to `sizes`, with the pixels' outer edges aligned and no antialiasing.
    pub fn resize(&self, sizes: &[Size]) -> Tensor {
        self.resize_with(sizes, Interpolation::Linear, false)
    }

    /// [`Tensor::resize`] by any method. With `antialias`, an axis that shrinks takes all of its pixels into account.
    pub fn resize_with(&self, sizes: &[Size], method: Interpolation, antialias: bool) -> Tensor {
        let filter = match method {
            Interpolation::Nearest => Filter::Nearest(Rounding::HalfUp),
            Interpolation::Linear => Filter::Linear,
            Interpolation::Cubic => Filter::Cubic { a: -0.5 },
        };
        let antialias = antialias && method != Interpolation::Nearest;
        let exclude_outside = antialias || method == Interpolation::Cubic;
        let options = ResizeOptions {
            filter,
            antialias,
            exclude_outside,
            coordinates: Coordinates::HalfPixel,
            ..Default::default()
        };
        self.apply(|graph, x| ops::resize(graph, x, &last_axes(graph, x, sizes)?, &options))
    }

    /// The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
    /// `[batch, frames, bins, 2]`, with the real part first.
    pub fn stft(&self, window: &Tensor, hop_length: usize) -> Tensor {
        let options = StftOptions { hop_length: Dim::from(hop_length), frame_length: None, onesided: true };
        Self::record(&[self, window], |graph, x| ops::stft(graph, x[0], Some(x[1]), &options))
    }
}

fn last_axes(graph: &Graph, x: Value, sizes: &[Size]) -> Result<Vec<ResizeAxis>> {
    let first = graph.rank(x).checked_sub(sizes.len());
    let first = first.ok_or_else(|| Error::invalid(format!("{} has fewer than {} axes", graph.ty(x), sizes.len())))?;
    Ok((first..).zip(sizes).map(|(axis, size)| ResizeAxis::new(axis, ResizeTarget::Size(size.0.clone()))).collect())
}
