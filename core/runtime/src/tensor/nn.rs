//! The ops of neural networks, each of which has a tuned kernel.

use tensorweft_graph::{BandMask, Dim, Error, Graph, MapOp, NormKind, PoolOp, Result};

use super::{ConvOptions, Padding, PoolOptions, Size, Tensor};

/// Which keys a query of [`Tensor::attention_with`] sees, and how scores are scaled. The last query lines up with the
/// last key.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct AttentionOptions {
    scale: Option<f32>,
    is_causal: bool,
    window: Option<usize>,
}

impl AttentionOptions {
    /// What scores are multiplied by, in place of `1 / √d`.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Whether later keys are hidden.
    #[must_use]
    pub fn causal(self, is_causal: bool) -> Self {
        Self { is_causal, ..self }
    }

    /// Hides the keys that are more than `distance` positions away.
    #[must_use]
    pub fn window(self, distance: usize) -> Self {
        Self { window: Some(distance), ..self }
    }
}

impl Tensor {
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
        self.attention_with(keys, values, bias, AttentionOptions::default())
    }

    /// [`Tensor::attention`] in which no query sees a later key. The last query lines up with the last key, as it does
    /// after a KV cache. The hidden keys are skipped, which is about half of the work.
    pub fn causal_attention(&self, keys: &Tensor, values: &Tensor, bias: Option<&Tensor>) -> Tensor {
        self.attention_with(keys, values, bias, AttentionOptions::default().causal(true))
    }

    /// [`Tensor::attention`] with a scale, a causal mask or a sliding window. Hidden keys are skipped.
    pub fn attention_with(
        &self,
        keys: &Tensor,
        values: &Tensor,
        bias: Option<&Tensor>,
        options: AttentionOptions,
    ) -> Tensor {
        let AttentionOptions { scale, is_causal, window } = options;
        let operands: Vec<&Tensor> = [self, keys, values].into_iter().chain(bias).collect();
        Self::record(&operands, |graph, x| {
            let scale = match scale {
                Some(scale) => scale,
                None => (self.size(-1)?.value()?.max(1) as f32).sqrt().recip(),
            };
            let mut band = None;
            if is_causal || window.is_some() {
                let rows = |x| graph.axis(x, -2).map(|axis| &graph.shape(x)[axis]);
                let past = rows(x[1])? - rows(x[0])?;
                let distance = window.map(|distance| distance.min(i32::MAX as usize));
                let first = distance.map(|distance| &past - distance);
                let ahead = distance.filter(|_| !is_causal).unwrap_or(0);
                band = Some(BandMask { first, ..BandMask::causal(past + ahead) });
            }
            graph.banded_attention([x[0], x[1], x[2]], x.get(3).copied(), band, scale, false)
        })
    }

    /// Convolves `[batch, channels, space..]` with `filters[out_channels, channels / groups, window..]`.
    pub fn conv(&self, filters: &Tensor, options: ConvOptions) -> Tensor {
        Self::record(&[self, filters], |graph, x| {
            let window = options.window(&filters.window_size()?, &self.space()?)?;
            graph.conv_channels_first(x[0], x[1], window, options.groups)
        })
    }

    /// The transpose of [`Tensor::conv`], with `filters[channels, out_channels / groups, window..]`. Its padding is cut
    /// from the result, and [`Padding::Same`] leaves each axis its size times its stride.
    pub fn conv_transpose(&self, filters: &Tensor, options: ConvOptions) -> Tensor {
        Self::record(&[self, filters], |graph, x| {
            let size = filters.window_size()?;
            let rank = size.len();
            if rank == 0 || graph.rank(x[0]) != rank + 2 || options.groups == 0 {
                let op = graph.described("conv_transpose", x);
                return Err(Error::invalid(format!(
                    "{op}: each needs two axes and the same spatial ones, in some groups"
                )));
            }
            let mut window = options.window(&size, &[])?;
            let mut space = Vec::new();
            for (axis, (len, extra)) in
                self.space()?.into_iter().zip(options.output_padding.for_axes("output padding", rank)?).enumerate()
            {
                let stride = window.strides[axis];
                let whole = (&len.0 - 1) * stride + window.span(axis) + extra;
                if options.padding == Padding::Same {
                    window.pads[axis].0 = (window.span(axis) - stride).as_usize().unwrap_or(0) / 2;
                }
                let (before, after) = window.pads[axis];
                space.push(if options.padding == Padding::Same {
                    len.0 * stride + extra
                } else {
                    whole - before - after
                });
            }
            let [y, w] = [x[0], x[1]].map(|each| graph.move_axis(each, 1, rank + 1));
            let result = graph.conv_transposed(y?, w?, &window, options.groups, &space)?;
            graph.move_axis(result, rank + 1, 1)
        })
    }

    /// The sizes after the batch and the channels.
    fn space(&self) -> Result<Vec<Size>> {
        Ok(self.sizes()?.into_iter().skip(2).collect())
    }

    fn window_size(&self) -> Result<Vec<usize>> {
        self.space()?.iter().map(Size::value).collect()
    }

    /// The greatest element of each window over `[batch, channels, space..]`. Padding never wins.
    pub fn max_pool(&self, options: PoolOptions) -> Tensor {
        self.apply(|graph, x| graph.pool_channels_first(PoolOp::Max, x, options.window(&self.space()?)?))
    }

    /// The mean of each window over `[batch, channels, space..]`. Padding counts as zeros, but [`Padding::Same`] does not
    /// count, as in TensorFlow.
    pub fn avg_pool(&self, options: PoolOptions) -> Tensor {
        self.apply(|graph, x| {
            let (dtype, window) = (graph.dtype(x), options.window(&self.space()?)?);
            let taps: f64 = window.size.iter().map(|&size| size as f64).product();
            let wide = graph.cast(x, dtype.accumulator())?;
            let sums = graph.pool_channels_first(PoolOp::Sum, wide, window.clone())?;
            let mut counts = graph.scalar(dtype.accumulator(), taps);
            if options.steps.padding == Padding::Same {
                let ones =
                    graph.full(dtype.accumulator(), 1, &[&[Dim::ONE, Dim::ONE], &graph.shape(x)[2..]].concat())?;
                counts = graph.pool_channels_first(PoolOp::Sum, ones, window)?;
            }
            let means = graph.map(MapOp::Div, &[sums, counts])?;
            graph.cast(means, dtype)
        })
    }
}
