//! Reductions and running totals. A negative axis counts from the end.

use tensorweft_graph::formula::{cast, div, max, sub};
use tensorweft_graph::{DType, Dim, Error, Op, ReduceOp, Result};

use super::complex::by_parts;
use super::record::refuse_complex;
use super::{Size, Tensor, ty};

impl Tensor {
    fn reduce(&self, op: ReduceOp, axes: &[isize]) -> Tensor {
        Self::attempt(|| {
            refuse_complex(&[self])?;
            let axes = self.axes(axes)?;
            let settings: Vec<i64> = axes.iter().map(|&axis| axis as i64).chain([op as i64]).collect();
            Ok(Self::record_as(("reduce", &settings), &[self], &|graph, x| {
                let folded = graph.reduce(op, x[0], &axes)?;
                graph.squeeze(folded, &axes)
            }))
        })
    }

    /// `reduced`, with its `axes` back at size 1, so that it broadcasts against this tensor.
    pub(super) fn with_axes_kept(&self, reduced: &Tensor, axes: &[isize]) -> Tensor {
        Self::attempt(|| {
            let mut shape = self.sizes()?;
            self.axes(axes)?.into_iter().for_each(|axis| shape[axis] = 1.into());
            Ok(reduced.view(&shape))
        })
    }

    /// The number of elements that a reduction over `axes` takes together.
    pub(super) fn count_over(&self, axes: &[isize]) -> Result<Size> {
        axes.iter().map(|&axis| Ok(self.size(axis)?.0)).product::<Result<Dim>>().map(Size)
    }

    /// The sum over `axes`, which are removed.
    pub fn sum(&self, axes: &[isize]) -> Tensor {
        by_parts(&[self], &|part| part[0].reduce(ReduceOp::Sum, axes))
    }

    /// The mean over `axes`, which are removed.
    pub fn mean(&self, axes: &[isize]) -> Tensor {
        by_parts(&[self], &|part| part[0].reduce(ReduceOp::Mean, axes))
    }

    /// The least element over `axes`, which are removed.
    pub fn min(&self, axes: &[isize]) -> Tensor {
        self.reduce(ReduceOp::Min, axes)
    }

    /// The greatest element over `axes`, which are removed.
    pub fn max(&self, axes: &[isize]) -> Tensor {
        self.reduce(ReduceOp::Max, axes)
    }

    /// The product over `axes`, which are removed.
    pub fn prod(&self, axes: &[isize]) -> Tensor {
        if !self.is_complex() {
            return self.reduce(ReduceOp::Product, axes);
        }
        Self::attempt(|| {
            let firsts: Vec<isize> = (0..axes.len() as isize).collect();
            let moved = self.move_axes(axes, &firsts);
            let kept = &moved.sizes()?[axes.len()..];
            let mut len = self.count_over(axes)?.value()?;
            if len == 0 {
                return Ok(Self::filled(1, self.dtype()?, kept).placed_like(self));
            }
            let mut factors = moved.view(&[&[len.into()], kept].concat());
            while len > 1 {
                let half = len / 2;
                let products = factors.slice(0, ..half) * factors.slice(0, half..2 * half);
                factors =
                    if len % 2 == 0 { products } else { Self::concat(&[&products, &factors.slice(0, len - 1..)], 0) };
                len -= half;
            }
            Ok(factors.squeeze(0))
        })
    }

    /// Whether no element over `axes`, which are removed, is zero.
    pub fn all(&self, axes: &[isize]) -> Tensor {
        self.cast(DType::Bool).min(axes)
    }

    /// Whether some element over `axes`, which are removed, is not zero.
    pub fn any(&self, axes: &[isize]) -> Tensor {
        self.cast(DType::Bool).max(axes)
    }

    /// The i64 number of elements over `axes`, which are removed, that are not zero.
    pub fn count_nonzero(&self, axes: &[isize]) -> Tensor {
        self.cast(DType::Bool).cast(DType::I64).sum(axes)
    }

    /// The variance over `axes`, which are removed. Its divisor is the number of elements less the `correction`.
    pub fn var(&self, axes: &[isize], correction: f64) -> Tensor {
        Self::attempt(|| {
            let dtype = self.dtype()?;
            let wide = self.cast(dtype.accumulator());
            let deviations = &wide - self.with_axes_kept(&wide.mean(axes), axes);
            let count = self.count_over(axes)?.0;
            Ok(deviations.squared_magnitude().sum(axes).apply(|graph, sums| {
                let count = cast(graph.push(Op::Size(count), &[])?, graph.dtype(sums));
                graph.formula(cast(div(sums, max(sub(count, correction), 0.0)), dtype.real()))
            }))
        })
    }

    pub(super) fn squared_magnitude(&self) -> Tensor {
        if self.is_complex() { self.real().pow(2) + self.imag().pow(2) } else { self.pow(2) }
    }

    /// The square root of [`Tensor::var`].
    pub fn std(&self, axes: &[isize], correction: f64) -> Tensor {
        self.var(axes, correction).sqrt()
    }

    /// `log(Σ eˣ)` over `axes`, which are removed, with no overflow on the way.
    pub fn logsumexp(&self, axes: &[isize]) -> Tensor {
        Self::attempt(|| {
            let wide = self.cast(self.dtype()?.accumulator());
            let peak = wide.stop_gradient().max(axes);
            let shift = peak.is_finite().select(&peak, 0);
            Ok(((&wide - self.with_axes_kept(&shift, axes)).exp().sum(axes).log() + shift).cast(self.dtype()?))
        })
    }

    /// The i64 position of the first greatest element along `axis`, which is removed.
    pub fn argmax(&self, axis: isize) -> Tensor {
        self.arg_extreme(ReduceOp::Max, axis)
    }

    /// The i64 position of the first least element along `axis`, which is removed.
    pub fn argmin(&self, axis: isize) -> Tensor {
        self.arg_extreme(ReduceOp::Min, axis)
    }

    fn arg_extreme(&self, extreme: ReduceOp, axis: isize) -> Tensor {
        self.along(axis, |graph, x, axis| {
            let position = graph.arg_extreme(extreme, x, axis, false)?;
            graph.squeeze(position, &[axis])
        })
    }

    /// The running sum along `axis`.
    pub fn cumsum(&self, axis: isize) -> Tensor {
        self.along_linear(axis, &|graph, x, axis| graph.scan(ReduceOp::Sum, x, axis))
    }

    /// The running product along `axis`.
    pub fn cumprod(&self, axis: isize) -> Tensor {
        if !self.is_complex() {
            return self.along(axis, |graph, x, axis| graph.scan(ReduceOp::Product, x, axis));
        }
        // Each round multiplies every element by the one twice as far back as in the round before.
        Self::attempt(|| {
            let len = self.size(axis)?.value()?;
            let distances = (0..usize::BITS).map(|round| 1 << round).take_while(|&distance| distance < len);
            Ok(distances.fold(self.clone(), |x, distance| {
                let later = x.slice(axis, distance..) * x.slice(axis, ..len - distance);
                Self::concat(&[&x.slice(axis, ..distance), &later], axis)
            }))
        })
    }

    /// Each element along `axis` less the one before it. For bools, whether they differ.
    pub fn diff(&self, axis: isize) -> Tensor {
        Self::attempt(|| {
            let len = self.size(axis)?;
            if len.known() == Some(0) {
                return Ok(self.clone());
            }
            let [earlier, later] = [0, 1].map(|start| self.narrow(axis, start, &len - 1));
            Ok(if self.dtype()? == DType::Bool { later ^ earlier } else { later - earlier })
        })
    }

    /// Refuses a reduction that has no value over no elements.
    pub(super) fn check_not_empty(&self, op: &str, axes: &[isize]) -> Result<()> {
        match self.count_over(axes)?.known() {
            Some(0) => {
                Err(Error::invalid(format!("{op} of {} over the axes {axes:?}: there are no elements", ty(self)?)))
            }
            _ => Ok(()),
        }
    }
}
