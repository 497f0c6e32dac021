"""Fourier transforms. A complex signal is a pair of its real and its imaginary parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft import Tensor

from ..array import single, tensor

Parts = tuple[Tensor, Tensor]


def as_complex(x: Any) -> Tensor:
    if not isinstance(x, (tuple, list)) or len(x) != 2:
        raise ValueError(f"Input `x` should be a tuple of two tensors - real and imaginary. Received: x={x}")
    real, imaginary = map(tensor, x)
    if real.shape != imaginary.shape:
        raise ValueError(
            "Input `x` should be a tuple of two tensors - real and imaginary. Both the real and imaginary parts "
            f"should have the same shape. Received: {real.shape} and {imaginary.shape}"
        )
    if real.dtype.kind != "f" or imaginary.dtype.kind != "f":
        raise ValueError(f"At least one tensor in input `x` is not of type float. Received: x={x}")
    return tw.stack([single(real), single(imaginary)], -1).view_as_complex()


def _transform(op: Callable[[Tensor], Tensor]) -> Callable[[Any], Parts]:
    return lambda x: _parts(op(as_complex(x)))


def _parts(x: Tensor) -> Parts:
    return x.real, x.imag


fft = _transform(tw.fft.fft)
fft2 = _transform(tw.fft.fft2)
ifft2 = _transform(tw.fft.ifft2)


def rfft(x: Any, fft_length: int | None = None) -> Parts:
    return _parts(tw.fft.rfft(single(tensor(x)), fft_length))


def irfft(x: Any, fft_length: int | None = None) -> Tensor:
    return tw.fft.irfft(as_complex(x), fft_length)


def _positions(frames: int, length: int, stride: int) -> Tensor:
    return tw.arange(frames)[:, None] * stride + tw.arange(length)


def extract_sequences(x: Any, sequence_length: int, sequence_stride: int) -> Tensor:
    x = tensor(x)
    frames = max((x.shape[-1] - sequence_length) // sequence_stride + 1, 0)
    return x.take(-1, _positions(frames, sequence_length, sequence_stride))


def _window(window: Any, length: int, dtype: tw.DType) -> Tensor:
    if window is None:
        return tw.ones(length, dtype)
    if isinstance(window, str):
        if window not in ("hann", "hamming"):
            raise ValueError(
                f'If a string is passed to `window`, it must be one of `"hann"`, `"hamming"`. Received: {window}'
            )
        window = (np.hanning if window == "hann" else np.hamming)(length + 1)[:-1] if length > 1 else [1.0]
    taper = tensor(window, dtype)
    if taper.shape != (length,):
        raise ValueError(f"The shape of `window` must be equal to [sequence_length]. Received: {taper.shape}")
    return taper


def _last_padded(x: Tensor, before: int, after: int, mode: Any = "constant") -> Tensor:
    return x.pad([(0, 0)] * (x.ndim - 1) + [(before, after)], mode)


def stft(
    x: Any, sequence_length: int, sequence_stride: int, fft_length: int, window: Any = "hann", center: bool = True
) -> Parts:
    x = tensor(x)
    if x.dtype.name not in ("float32", "float64"):
        raise TypeError(f"Invalid input type. Expected `float32` or `float64`. Received: input type={x.dtype.name}")
    if fft_length < sequence_length:
        raise ValueError(f"`fft_length` must equal or larger than `sequence_length`. Received: {fft_length}")
    spare = fft_length - sequence_length
    taper = _last_padded(_window(window, sequence_length, x.dtype), spare // 2, spare - spare // 2)
    if center:
        x = _last_padded(x, fft_length // 2, fft_length // 2, "reflect")
    return rfft(extract_sequences(x, fft_length, sequence_stride) * taper)


def istft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    length: int | None = None,
    window: Any = "hann",
    center: bool = True,
) -> Tensor:
    frames = irfft(x, fft_length)
    if frames.ndim < 2:
        raise ValueError(f"Input `x` must have at least 2 dimensions. Received shape: {frames.shape}")
    spare = fft_length - sequence_length
    taper = _last_padded(_window(window, sequence_length, frames.dtype), spare // 2, spare - spare // 2)
    if window is not None:
        # Each sample is divided by the squares of the windows that overlap there in a long signal.
        squares = _last_padded(taper.square(), 0, -fft_length % sequence_stride).reshape(-1, sequence_stride).sum(0)
        overlap = squares.take(0, tw.arange(fft_length) % sequence_stride)
        frames = frames * tw.where(overlap > 0, taper / overlap, 0)
    count = frames.shape[-2]
    total = fft_length + sequence_stride * (count - 1)
    samples = frames.reshape(*frames.shape[:-2], -1).moveaxis(-1, 0)
    signal = samples.segment_sum(_positions(count, fft_length, sequence_stride).flatten(), total).moveaxis(0, -1)
    start = fft_length // 2 if center else 0
    return signal.slice(-1, start, total - start if length is None else start + length)
