"""Fourier transforms. Generated from core/runtime/src/tensor/declarations; do not edit."""

# fmt: off
# ruff: noqa: E501, E741, F401, I001

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._apply import apply, apply_several, as_indices, as_padding, as_tensors, as_widths, dtype_or_none
from .._size import Size, integer, listed

if TYPE_CHECKING:
    from .._dtypes import DTypeLike
    from .._tensor import Axes, Tensor, TensorLike

__all__ = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft", "fftn", "ifftn", "rfftn", "irfftn", "fftshift",
    "ifftshift"]


def fft(x: TensorLike, n: int | None = None, axis: int = -1, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The discrete Fourier transform along `axis`, which is first cut or padded to `n` samples.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.fft", x, None if n is None else integer(n), integer(axis), norm)


def ifft(x: TensorLike, n: int | None = None, axis: int = -1, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The inverse of `fft`.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.ifft", x, None if n is None else integer(n), integer(axis), norm)


def rfft(x: TensorLike, n: int | None = None, axis: int = -1, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The transform of a real signal, without the bins that are mirror images.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.rfft", x, None if n is None else integer(n), integer(axis), norm)


def irfft(x: TensorLike, n: int | None = None, axis: int = -1, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The inverse of `rfft`, with `n` samples.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.irfft", x, None if n is None else integer(n), integer(axis), norm)


def hfft(x: TensorLike, n: int | None = None, axis: int = -1, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The real spectrum of `n` bins, from the first half of a signal with Hermitian symmetry.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.hfft", x, None if n is None else integer(n), integer(axis), norm)


def ihfft(x: TensorLike, n: int | None = None, axis: int = -1, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The inverse of `hfft`.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.ihfft", x, None if n is None else integer(n), integer(axis), norm)


def fftn(x: TensorLike, s: int | Sequence[int] | None = None, axes: int | Sequence[int] | None = None, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """`fft` over several `axes`, or all, with the sizes `s`.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.fftn", x, None if s is None else listed([s]), None if axes is None else listed([axes]), norm)


def ifftn(x: TensorLike, s: int | Sequence[int] | None = None, axes: int | Sequence[int] | None = None, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The inverse of `fftn`.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.ifftn", x, None if s is None else listed([s]), None if axes is None else listed([axes]), norm)


def rfftn(x: TensorLike, s: int | Sequence[int] | None = None, axes: int | Sequence[int] | None = None, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """`fftn` of a real signal, without the mirror images along the last of `axes`.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.rfftn", x, None if s is None else listed([s]), None if axes is None else listed([axes]), norm)


def irfftn(x: TensorLike, s: int | Sequence[int] | None = None, axes: int | Sequence[int] | None = None, *, norm: Literal["backward", "ortho", "forward"] = "backward") -> Tensor:
    """The inverse of `rfftn`, with the sizes `s`.

    norm: Which direction is divided by the number of samples.
    """
    return apply("fft.irfftn", x, None if s is None else listed([s]), None if axes is None else listed([axes]), norm)


def fftshift(x: TensorLike, axes: int | Sequence[int] | None = None) -> Tensor:
    """Moves the bin of frequency zero to the middle of `axes`, or of all."""
    return apply("fft.fftshift", x, None if axes is None else listed([axes]))


def ifftshift(x: TensorLike, axes: int | Sequence[int] | None = None) -> Tensor:
    """The inverse of `fftshift`."""
    return apply("fft.ifftshift", x, None if axes is None else listed([axes]))
