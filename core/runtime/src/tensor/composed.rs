//! The ops that `tensorweft-ops` composes, for the importers too.

use tensorweft_graph::{Dim, Error, Graph, Result, Value};
use tensorweft_ops::{self as ops, Order, ResizeAxis, ResizeOptions, ResizeTarget, RopeOptions, StftOptions};

use super::{Size, Tensor};

impl Tensor {
    /// NumPy's `einsum`, such as `"bij,bjk->bik"`.
    pub fn einsum(equation: &str, operands: &[&Tensor]) -> Tensor {
        Self::record(operands, |graph, operands| ops::einsum(graph, equation, operands))
    }

    /// The elements along `axis` in rising order, with NaN last.
    pub fn sort(&self, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| Ok(ops::sort(graph, x, axis, Order::Ascending)?.values))
    }

    /// The i64 positions that [`Tensor::sort`] takes its elements from. Equal elements keep their order.
    pub fn argsort(&self, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| Ok(ops::sort(graph, x, axis, Order::Ascending)?.indices))
    }

    /// The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number.
    pub fn top_k(&self, k: impl Into<Size>, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| Ok(ops::top_k(graph, x, axis, &k.into().0, Order::Descending)?.values))
    }

    /// The i64 positions of [`Tensor::top_k`].
    pub fn arg_top_k(&self, k: impl Into<Size>, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| Ok(ops::top_k(graph, x, axis, &k.into().0, Order::Descending)?.indices))
    }

    /// Rotary position embedding as in Llama: each element of the last axis' first half turns with its partner in the
    /// second. `cosines` and `sines` have an entry for each pair.
    pub fn rope(&self, cosines: &Tensor, sines: &Tensor) -> Tensor {
        Self::record(&[self, cosines, sines], |graph, x| ops::rope(graph, x[0], x[1], x[2], &RopeOptions::default()))
    }

    /// Interpolates the last axes linearly to `sizes`, with the pixels' outer edges aligned and no antialiasing.
    pub fn resize(&self, sizes: &[Size]) -> Tensor {
        self.apply(|graph, x| ops::resize(graph, x, &last_axes(graph, x, sizes)?, &ResizeOptions::default()))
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
