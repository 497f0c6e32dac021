//! The `fft` extension.

use tensorweft_graph::{DType, Error, Result};

use super::parameters::Axes;
use super::{floating, or_all};
use crate::tensor::Tensor;
use crate::tensor::fft::{self, Norm};

declare! {
    Fft "fft.";
    /// The discrete Fourier transform along `axis`, which is first cut or padded to `n` samples.
    fft(x: Tensor, n: Option<usize>, axis: isize = -1; FftOptions { norm: Norm = "backward" }) -> Any {
        fft::fftn(&floating(&x), &[axis], n.as_slice(), norm)
    }
    /// The inverse of `fft`.
    ifft(x: Tensor, n: Option<usize>, axis: isize = -1; FftOptions { norm: Norm = "backward" }) -> Any {
        fft::ifftn(&floating(&x), &[axis], n.as_slice(), norm)
    }
    /// The transform of a real signal, without the bins that are mirror images.
    rfft(x: Tensor, n: Option<usize>, axis: isize = -1; FftOptions { norm: Norm = "backward" }) -> Any {
        fft::rfftn(&floating(&x), &[axis], n.as_slice(), norm)
    }
    /// The inverse of `rfft`, with `n` samples.
    irfft(x: Tensor, n: Option<usize>, axis: isize = -1; FftOptions { norm: Norm = "backward" }) -> Any {
        fft::irfftn(&floating(&x), &[axis], n.as_slice(), norm)
    }
    /// The real spectrum of `n` bins, from the first half of a signal with Hermitian symmetry.
    hfft(x: Tensor, n: Option<usize>, axis: isize = -1; FftOptions { norm: Norm = "backward" }) -> Any {
        fft::irfftn(&floating(&x).conj(), &[axis], n.as_slice(), reversed(norm))
    }
    /// The inverse of `hfft`.
    ihfft(x: Tensor, n: Option<usize>, axis: isize = -1; FftOptions { norm: Norm = "backward" }) -> Any {
        fft::rfftn(&floating(&x), &[axis], n.as_slice(), reversed(norm)).conj()
    }
    /// `fft` over several `axes`, or all, with the sizes `s`.
    fftn(x: Tensor, s: Option<Axes>, axes: Option<Axes>; FftOptions { norm: Norm = "backward" }) -> Any {
        over(&x, s, axes, norm, fft::fftn)?
    }
    /// The inverse of `fftn`.
    ifftn(x: Tensor, s: Option<Axes>, axes: Option<Axes>; FftOptions { norm: Norm = "backward" }) -> Any {
        over(&x, s, axes, norm, fft::ifftn)?
    }
    /// `fftn` of a real signal, without the mirror images along the last of `axes`.
    rfftn(x: Tensor, s: Option<Axes>, axes: Option<Axes>; FftOptions { norm: Norm = "backward" }) -> Any {
        over(&x, s, axes, norm, fft::rfftn)?
    }
    /// The inverse of `rfftn`, with the sizes `s`.
    irfftn(x: Tensor, s: Option<Axes>, axes: Option<Axes>; FftOptions { norm: Norm = "backward" }) -> Any {
        over(&x, s, axes, norm, fft::irfftn)?
    }
    /// The frequency of each bin of `fft`, for `n` samples that lie `d` apart.
    fftfreq as _(n: usize, d: f64 = 1.0; FloatOptions { dtype: DType = "f32" }) -> Any { fft::frequencies(n, d, false, dtype) }
    /// The frequency of each bin of `rfft`, for `n` samples that lie `d` apart.
    rfftfreq as _(n: usize, d: f64 = 1.0; FloatOptions { dtype: DType = "f32" }) -> Any { fft::frequencies(n, d, true, dtype) }
    /// Moves the bin of frequency zero to the middle of `axes`, or of all.
    fftshift(x: Tensor, axes: Option<Axes>) -> Same { fft::shift(&x, &or_all(axes, &x), false) }
    /// The inverse of `fftshift`.
    ifftshift(x: Tensor, axes: Option<Axes>) -> Same { fft::shift(&x, &or_all(axes, &x), true) }
}

/// For a transform that is carried out in the other direction.
fn reversed(norm: Norm) -> Norm {
    match norm {
        Norm::Backward => Norm::Forward,
        Norm::Forward => Norm::Backward,
        Norm::Ortho => Norm::Ortho,
    }
}

type Transform = fn(&Tensor, &[isize], &[usize], Norm) -> Tensor;

/// Sizes without axes are those of the last ones, and -1 takes an axis whole.
fn over(x: &Tensor, sizes: Option<Axes>, axes: Option<Axes>, norm: Norm, transform: Transform) -> Result<Tensor> {
    let axes = or_all(axes.or(sizes.as_ref().map(|sizes| Axes((-(sizes.0.len() as isize)..0).collect()))), x);
    let size = |(entry, size): (usize, isize)| match axes.get(entry) {
        Some(&axis) if size == -1 => x.size(axis)?.value(),
        _ => usize::try_from(size).map_err(|_| Error::invalid(format!("a transform cannot have {size} samples"))),
    };
    let sizes = sizes.into_iter().flat_map(|sizes| sizes.0).enumerate().map(size).collect::<Result<Vec<_>>>()?;
    Ok(transform(&floating(x), &axes, &sizes, norm))
}
