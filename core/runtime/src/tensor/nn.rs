//! The ops of neural networks, each of which has a tuned kernel.

use tensorweft_graph::{BandMask, Graph, MapOp, NormKind, PoolOp, Result, Window};

use super::{Size, Tensor};

/// How [`Tensor::conv`] slides its filters. Each setting holds for every spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConvOptions {
    stride: usize,
    padding: usize,
    dilation: usize,
    groups: usize,
}

impl Default for ConvOptions {
    /// Unit steps, no padding, one group.
    fn default() -> Self {
        Self { stride: 1, padding: 0, dilation: 1, groups: 1 }
    }
}

impl ConvOptions {
    /// The step between windows.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// The zeros added at both ends.
    #[must_use]
    pub fn padding(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    /// The step between a filter's taps.
    #[must_use]
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// The number of groups into which the channels are split; all of them, for a depthwise conv.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    fn window(&self, size: &[usize]) -> Window {
        let (rank, pads) = (size.len(), (self.padding, self.padding));
        Window {
            size: size.to_vec(),
            strides: vec![self.stride; rank],
            dilations: vec![self.dilation; rank],
            pads: vec![pads; rank],
        }
    }
}

/// The window of [`Tensor::max_pool`] and [`Tensor::avg_pool`]. Each setting holds for every spatial axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolOptions {
    size: usize,
    steps: ConvOptions,
}

impl PoolOptions {
    /// Windows of `size`, side by side, with no padding.
    pub fn new(size: usize) -> Self {
        Self { size, steps: ConvOptions::default().stride(size) }
    }

    /// The step between windows.
    #[must_use]
    pub fn stride(self, stride: usize) -> Self {
        Self { steps: self.steps.stride(stride), ..self }
    }

    /// How far windows reach past both ends.
    #[must_use]
    pub fn padding(self, padding: usize) -> Self {
        Self { steps: self.steps.padding(padding), ..self }
    }

    fn window(&self, rank: usize) -> Window {
        self.steps.window(&vec![self.size; rank.saturating_sub(2)])
    }
}

impl Tensor {
    /// The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast.
    pub fn matmul(&self, other: &Tensor) -> Tensor {
        Self::record(&[self, other], |graph, x| graph.matmul(x[0], x[1]))
    }

    /// `eˣ / Σ eˣ` along `axis`.
    pub fn softmax(&self, axis: isize) -> Tensor {
        self.along(axis, Graph::softmax)
    }

    /// The logarithm of [`Tensor::softmax`], which stays finite where that would round to zero.
    pub fn log_softmax(&self, axis: isize) -> Tensor {
        let wide = self.apply(|graph, x| graph.cast(x, graph.dtype(x).accumulator()));
        let shifted = &wide - wide.stop_gradient().max(&[axis]).unsqueeze(axis);
        let logs = &shifted - shifted.exp().sum(&[axis]).unsqueeze(axis).log();
        logs.apply(|graph, x| graph.cast(x, self.dtype()?))
    }

    /// `(x - mean) / sqrt(variance + epsilon)` along the last axis. A scale and a shift that follow are fused into it.
    pub fn layer_norm(&self, epsilon: f32) -> Tensor {
        self.along(-1, |graph, x, axis| graph.norm(NormKind::Layer, x, axis, epsilon))
    }

    /// `x / sqrt(mean(x²) + epsilon)` along the last axis.
    pub fn rms_norm(&self, epsilon: f32) -> Tensor {
        self.along(-1, |graph, x, axis| graph.norm(NormKind::Rms, x, axis, epsilon))
    }

    /// `softmax(self · keysᵀ / √d + bias) · values`, for queries `[.., m, d]`, keys `[.., n, d]`, values `[.., n, e]`
    /// and a bias that broadcasts to `[.., m, n]`.
    pub fn attention(&self, keys: &Tensor, values: &Tensor, bias: Option<&Tensor>) -> Tensor {
        self.attend(keys, values, bias, false)
    }

    /// [`Tensor::attention`] in which no query sees a later key. The last query lines up with the last key, as it does
    /// after a KV cache. The hidden keys are skipped, which is about half of the work.
    pub fn causal_attention(&self, keys: &Tensor, values: &Tensor, bias: Option<&Tensor>) -> Tensor {
        self.attend(keys, values, bias, true)
    }

    fn attend(&self, keys: &Tensor, values: &Tensor, bias: Option<&Tensor>, is_causal: bool) -> Tensor {
        let operands: Vec<&Tensor> = [self, keys, values].into_iter().chain(bias).collect();
        Self::record(&operands, |graph, x| {
            let head_dim = self.size(-1)?.value()?.max(1);
            let mut band = None;
            if is_causal {
                let rows = |x| graph.axis(x, -2).map(|axis| &graph.shape(x)[axis]);
                band = Some(BandMask::causal(rows(x[1])? - rows(x[0])?));
            }
            graph.banded_attention([x[0], x[1], x[2]], x.get(3).copied(), band, (head_dim as f32).sqrt().recip(), false)
        })
    }

    /// Convolves `[batch, channels, space..]` with `filters[out_channels, channels / groups, window..]`.
    pub fn conv(&self, filters: &Tensor, options: ConvOptions) -> Tensor {
        Self::record(&[self, filters], |graph, x| {
            let size = filters.sizes()?.iter().skip(2).map(Size::value).collect::<Result<Vec<_>>>()?;
            let window = options.window(&size);
            graph.conv_channels_first(x[0], x[1], window, options.groups)
        })
    }

    /// The greatest element of each window over `[batch, channels, space..]`. Padding never wins.
    pub fn max_pool(&self, options: PoolOptions) -> Tensor {
        self.apply(|graph, x| graph.pool_channels_first(PoolOp::Max, x, options.window(graph.rank(x))))
    }

    /// The mean of each window over `[batch, channels, space..]`. Padding counts as zeros.
    pub fn avg_pool(&self, options: PoolOptions) -> Tensor {
        self.apply(|graph, x| {
            let (dtype, window) = (graph.dtype(x), options.window(graph.rank(x)));
            let taps: f64 = window.size.iter().map(|&size| size as f64).product();
            let wide = graph.cast(x, dtype.accumulator())?;
            let sums = graph.pool_channels_first(PoolOp::Sum, wide, window)?;
            let means = graph.map_scalar(MapOp::Div, sums, taps)?;
            graph.cast(means, dtype)
        })
    }
}
