//! Discrete Fourier transforms over some `axes`, as in NumPy.
//!
//! Each axis is first cut, or padded with zeros, to its entry of `sizes`. With none, it is taken whole. A size may be
//! up to 2^20.

use tensorweft_graph::{DType, Dim, Error, Misuse, Result};
use tensorweft_ops::{DftOptions, dft};

use super::{Tensor, ty};

/// Which direction is divided by the number of samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// The inverse transform.
    #[default]
    Backward,
    /// The forward one.
    Forward,
    /// Both, by its square root.
    Ortho,
}

#[derive(Clone, Copy)]
struct Transform {
    inverse: bool,
    /// Whether the signal is real, and the spectrum lacks the mirror images along the last of the axes.
    is_real: bool,
    norm: Norm,
}

/// The spectrum of a real or complex signal.
pub fn fftn(x: &Tensor, axes: &[isize], sizes: &[usize], norm: Norm) -> Tensor {
    Transform { inverse: false, is_real: false, norm }.over(x, axes, sizes)
}

/// The inverse of [`fftn`].
pub fn ifftn(x: &Tensor, axes: &[isize], sizes: &[usize], norm: Norm) -> Tensor {
    Transform { inverse: true, is_real: false, norm }.over(x, axes, sizes)
}

/// The spectrum of a real signal, with only the `n / 2 + 1` bins along the last of `axes` that are no mirror images.
pub fn rfftn(x: &Tensor, axes: &[isize], sizes: &[usize], norm: Norm) -> Tensor {
    Transform { inverse: false, is_real: true, norm }.over(x, axes, sizes)
}

/// The inverse of [`rfftn`]. `sizes` are those of the signal, whose last is by default even.
pub fn irfftn(x: &Tensor, axes: &[isize], sizes: &[usize], norm: Norm) -> Tensor {
    Transform { inverse: true, is_real: true, norm }.over(x, axes, sizes)
}

/// The frequency of each bin of `n` samples that lie `spacing` apart; for a real signal, only of those that are kept.
pub fn frequencies(n: usize, spacing: f64, is_real: bool, dtype: DType) -> Tensor {
    let cycles = |bin: usize| if is_real || bin < n.div_ceil(2) { bin as f64 } else { bin as f64 - n as f64 };
    Tensor::attempt(|| match n {
        0 => Err(Error::invalid("a transform has at least one sample")),
        _ => {
            Ok(Tensor::tabulated(if is_real { n / 2 + 1 } else { n }, dtype, &|bin| cycles(bin) / (n as f64 * spacing)))
        }
    })
}

/// Moves the bin of frequency zero to the middle of `axes`; or `back` from there.
pub fn shift(x: &Tensor, axes: &[isize], back: bool) -> Tensor {
    let rolled = |x: Tensor, &axis: &isize| {
        let half = x.size(axis)?.value()? as i64 / 2;
        Ok(x.roll(if back { -half } else { half }, axis))
    };
    Tensor::attempt(|| axes.iter().try_fold(x.clone(), rolled))
}

impl Transform {
    fn over(self, x: &Tensor, axes: &[isize], sizes: &[usize]) -> Tensor {
        Tensor::attempt(|| {
            let dtype = x.dtype()?;
            if !dtype.real().is_float() || (self.is_real && !self.inverse && dtype.is_complex()) {
                return Err(Error::misused(Misuse::DType, format!("this Fourier transform does not take {}", ty(x)?)));
            }
            if !sizes.is_empty() && sizes.len() != axes.len() {
                return Err(Error::invalid(format!("the sizes {sizes:?} are not one for each of the axes {axes:?}")));
            }
            let mut order: Vec<usize> = (0..axes.len()).collect();
            if !self.inverse {
                order.reverse();
            }
            order.into_iter().try_fold(x.cast(dtype.accumulator()), |x, entry| {
                Self { is_real: self.is_real && entry + 1 == axes.len(), ..self }.along(
                    &x,
                    axes[entry],
                    sizes.get(entry).copied(),
                )
            })
        })
    }

    fn along(self, x: &Tensor, axis: isize, size: Option<usize>) -> Result<Tensor> {
        let Self { inverse, is_real, norm } = self;
        let to_real = inverse && is_real;
        let len = x.size(axis)?.value()?;
        let length = size.unwrap_or(if to_real { 2 * len.saturating_sub(1) } else { len });
        let axis = x.axis(axis)?;
        let parts = match x.is_complex() || to_real {
            true => x.cast(super::complex::complex_for(x.dtype()?)).view_as_real(),
            false => x.unsqueeze(-1),
        };
        let options = DftOptions { length: Some(Dim::from(length)), inverse, onesided: is_real };
        let settings = [axis as i64, length as i64, inverse.into(), is_real.into()];
        let used = parts.slice(axis as isize, ..len);
        let mut result = Tensor::record_as(("dft", &settings), &[&used], &|graph, x| dft(graph, x[0], axis, &options));
        let exponent = match norm {
            Norm::Backward => 0.0,
            Norm::Ortho => 0.5,
            Norm::Forward => 1.0,
        };
        if norm != Norm::Backward {
            result = result * (length as f64).powf(if inverse { exponent } else { -exponent });
        }
        Ok(if to_real { result.squeeze(-1) } else { result.view_as_complex() })
    }
}
