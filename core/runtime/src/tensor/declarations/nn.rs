//! Products, and the ops of neural networks.

use tensorweft_graph::{DType, Result};

use super::floating;
use super::parameters::{Axes, GivenPadding};
use crate::tensor::promotion::promoted;
use crate::tensor::{ConvOptions, Interpolation, PerAxis, PoolOptions, Size, Tensor};

declare! {
    Method "";
    /// The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast.
    matmul(x: Tensor, other: Tensor) -> Same { product(x, other, &Tensor::matmul)? }
    /// The dot products of the vectors along `axis`. The first is conjugated.
    vecdot(x: Tensor, other: Tensor, axis: isize = -1) -> Same { product(x, other, &|x, y| x.vecdot(y, axis))? }
    /// Sums products over pairs of `axes` and `other_axes`. The result has the first's other axes, and then the other's.
    tensordot as _(x: Tensor, other: Tensor, axes: Axes, other_axes: Axes) -> Same {
        product(x, other, &|x, y| x.tensordot(y, &axes.0, &other_axes.0))?
    }
    /// `exp(x)` over its sum along `axis`.
    softmax(x: Tensor, axis: isize = -1) -> Floating { floating(&x).softmax(axis) }
    /// The logarithm of the softmax, which stays finite where that would round to zero.
    log_softmax(x: Tensor, axis: isize = -1) -> Floating { floating(&x).log_softmax(axis) }
    /// `(x - mean) / sqrt(variance + epsilon)` along the last axis.
    layer_norm(x: Tensor, epsilon: f32 = 1e-5) -> Same { x.layer_norm(epsilon) }
    /// `x / sqrt(mean(x * x) + epsilon)` along the last axis.
    rms_norm(x: Tensor, epsilon: f32 = 1e-5) -> Same { x.rms_norm(epsilon) }
    /// `softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]` and values
    /// `[.., n, e]`.
    attention(x: Tensor, keys: Tensor, values: Tensor, bias: Option<Tensor>) -> Same {
        x.attention(&keys, &values, bias.as_ref())
    }
    /// Attention in which no query sees a later key. The last query lines up with the last key.
    causal_attention(x: Tensor, keys: Tensor, values: Tensor, bias: Option<Tensor>) -> Same {
        x.causal_attention(&keys, &values, bias.as_ref())
    }
    /// Rotary position embedding as in Llama: each element of the last axis' first half turns with its partner in the
    /// second. `cosines` and `sines` have an entry for each pair.
    rope(x: Tensor, cosines: Tensor, sines: Tensor) -> Same { x.rope(&cosines, &sines) }
    /// The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
    /// `[batch, frames, bins, 2]`, with the real part first.
    stft(x: Tensor, window: Tensor, hop_length: usize) -> Same { x.stft(&window, hop_length) }
    /// Interpolates the last axes to `sizes`, with the pixels' outer edges aligned.
    resize(x: Tensor, sizes: Vec<Size>; ResizeOptions {
        /// How a value between pixels is found.
        method: Interpolation = "linear",
        /// Whether an axis that shrinks takes all of its pixels into account.
        antialias: bool = false,
    }) -> Same { x.resize_with(&sizes, method, antialias) }
    /// Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. An option is
    /// one number, or one for each spatial axis.
    conv(x: Tensor, filters: Tensor; ConvOptions {
        /// The step between windows.
        stride: PerAxis = 1,
        /// The zeros added at both ends, or a pair for each axis, or "same".
        padding: GivenPadding = 0,
        /// The step between a filter's taps.
        dilation: PerAxis = 1,
        /// The number of groups into which the channels are split.
        groups: usize = 1,
    }) -> Same {
        x.conv(&filters, ConvOptions::default().stride(stride).padding(padding.over(&x)?).dilation(dilation).groups(groups))
    }
    /// The transpose of `conv`, with `filters[channels, out channels / groups, window..]`.
    conv_transpose(x: Tensor, filters: Tensor; ConvTransposeOptions {
        /// How far apart the pixels are spread.
        stride: PerAxis = 1,
        /// What is cut from both ends, or a pair for each axis, or "same" for each size times its stride.
        padding: GivenPadding = 0,
        /// What is added to the end of each axis.
        output_padding: PerAxis = 0,
        /// The step between a filter's taps.
        dilation: PerAxis = 1,
        /// The number of groups into which the channels are split.
        groups: usize = 1,
    }) -> Same {
        let options = ConvOptions::default().stride(stride).padding(padding.over(&x)?).dilation(dilation).groups(groups);
        x.conv_transpose(&filters, options.output_padding(output_padding))
    }
    /// The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins.
    max_pool(x: Tensor, size: PerAxis; PoolOptions {
        /// The step between windows; their size by default.
        stride: Option<PerAxis>,
        /// How far windows reach past the ends, or "same".
        padding: GivenPadding = 0,
    }) -> Same { x.max_pool(PoolOptions::new(size).stride(stride.unwrap_or(size)).padding(padding.over(&x)?)) }
    /// The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros, but "same" padding
    /// does not count.
    avg_pool(x: Tensor, size: PerAxis; PoolOptions {
        /// The step between windows; their size by default.
        stride: Option<PerAxis>,
        /// How far windows reach past the ends, or "same".
        padding: GivenPadding = 0,
    }) -> Same { x.avg_pool(PoolOptions::new(size).stride(stride.unwrap_or(size)).padding(padding.over(&x)?)) }
}

/// A sum of products of bools is true where any of them is.
fn product(x: Tensor, y: Tensor, op: &dyn Fn(&Tensor, &Tensor) -> Tensor) -> Result<Tensor> {
    let [x, y] = promoted(x.into(), y.into(), |dtype| dtype)?;
    Ok(if x.dtype()? == DType::Bool {
        op(&x.cast(DType::F32), &y.cast(DType::F32)).cast(DType::Bool)
    } else {
        op(&x, &y)
    })
}
