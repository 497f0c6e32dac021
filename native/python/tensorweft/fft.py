"""Discrete Fourier transforms of up to 2^20 samples along each axis: the standard's `fft` extension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from numpy.typing import DTypeLike

from ._apply import apply
from ._creation import Place, placed
from ._dtypes import as_dtype
from ._ops import fft as _generated
from ._ops.fft import *  # noqa: F403
from ._tensor import Tensor, TensorLike

__all__ = [*_generated.__all__, "fft2", "fftfreq", "ifft2", "irfft2", "rfft2", "rfftfreq"]

_Norm = Literal["backward", "ortho", "forward"]


def fftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Place = None) -> Tensor:
    """The frequency of each bin of `fft`, for `n` samples that lie `d` apart."""
    return placed(apply("fft.fftfreq", n, float(d), as_dtype("f32" if dtype is None else dtype)), device)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: Place = None) -> Tensor:
    """The frequency of each bin of `rfft`, for `n` samples that lie `d` apart."""
    return placed(apply("fft.rfftfreq", n, float(d), as_dtype("f32" if dtype is None else dtype)), device)


def fft2(x: TensorLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), *, norm: _Norm = "backward") -> Tensor:
    """`fftn`, by default over the last two axes."""
    return _generated.fftn(x, s, axes, norm=norm)


def ifft2(x: TensorLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), *, norm: _Norm = "backward") -> Tensor:
    """`ifftn`, by default over the last two axes."""
    return _generated.ifftn(x, s, axes, norm=norm)


def rfft2(x: TensorLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), *, norm: _Norm = "backward") -> Tensor:
    """`rfftn`, by default over the last two axes."""
    return _generated.rfftn(x, s, axes, norm=norm)


def irfft2(x: TensorLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), *, norm: _Norm = "backward") -> Tensor:
    """`irfftn`, by default over the last two axes."""
    return _generated.irfftn(x, s, axes, norm=norm)
