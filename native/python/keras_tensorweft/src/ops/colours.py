"""Colour spaces and filters."""

from __future__ import annotations

from typing import Any

import numpy as np

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, single, sizes_of, tensor
from .pictures import as_batch
from .windows import depthwise_conv

# ITU-R BT.601.
_LUMA = (0.2989, 0.5870, 0.1140)


def rgb_to_grayscale(images: Any, data_format: str | None = None) -> Tensor:
    def luma(x: Tensor) -> Tensor:
        if x.shape[-1] not in (1, 3):
            raise ValueError(f"Invalid channel size: expected 3 (RGB) or 1 (Grayscale). Received: shape={x.shape}")
        wide = single(x)
        return x if x.shape[-1] == 1 else (wide * tensor(_LUMA, wide.dtype)).sum(-1, keepdims=True).cast(x.dtype)

    return as_batch(luma, images, data_format)


def _channels(x: Tensor) -> tuple[Tensor, ...]:
    if x.dtype.kind != "f":
        raise ValueError(f"Invalid images dtype: expected float dtype. Received: images.dtype={x.dtype.name}")
    if x.shape[-1] != 3:
        raise ValueError(f"Input images must have 3 channels, but received images with {x.shape[-1]} channels.")
    return x.unstack(-1)


def rgb_to_hsv(images: Any, data_format: str | None = None) -> Tensor:
    def converted(x: Tensor) -> Tensor:
        red, green, blue = _channels(x)
        value = red.maximum(green).maximum(blue)
        chroma = value - red.minimum(green).minimum(blue)
        span = tw.where(chroma > 0, chroma, 1)
        sixths = tw.where(value == green, 2 + (blue - red) / span, 4 + (red - green) / span)
        sixths = tw.where(value == red, (green - blue) / span, sixths)
        hue = tw.where(chroma > 0, (sixths / 6) % 1, 0)
        return tw.stack([hue, tw.where(value > 0, chroma / tw.where(value > 0, value, 1), 0), value], -1)

    return as_batch(converted, images, data_format)


def hsv_to_rgb(images: Any, data_format: str | None = None) -> Tensor:
    def converted(x: Tensor) -> Tensor:
        hue, saturation, value = (channel[..., None] for channel in _channels(x))
        sixths = (hue * 6 + tensor([5, 3, 1], x.dtype)) % 6
        return value * (1 - saturation * sixths.minimum(4 - sixths).clip(0, 1))

    return as_batch(converted, images, data_format)


def _bell(taps: int, sigma: Tensor) -> Tensor:
    weights = (-((tw.arange(taps).cast(sigma.dtype) - (taps - 1) / 2) / sigma).square() / 2).exp()
    return weights / weights.sum()


def gaussian_blur(
    images: Any, kernel_size: Any = (3, 3), sigma: Any = (1.0, 1.0), data_format: str | None = None
) -> Tensor:
    def blurred(x: Tensor) -> Tensor:
        wide = single(x)
        sigmas = tensor(sigma, wide.dtype).broadcast_to(2)
        across, down = (_bell(taps, each) for taps, each in zip((sizes_of(kernel_size) * 2)[:2], sigmas))
        kernel = tw.outer(down, across)[..., None, None].broadcast_to(down.size, across.size, x.shape[-1], 1)
        return depthwise_conv(wide, kernel, padding="same", data_format="channels_last").cast(x.dtype)

    return as_batch(blurred, images, data_format)


def sobel_edges(images: Any, data_format: str | None = None) -> Tensor:
    def edges(x: Tensor) -> Tensor:
        downward = np.outer([-1, 0, 1], [1, 2, 1])
        kernel = tensor(np.stack([downward, downward.T], -1)[:, :, None], x.dtype).broadcast_to(3, 3, x.shape[-1], 2)
        padded = x.pad([(0, 0), (1, 1), (1, 1), (0, 0)], "reflect")
        return depthwise_conv(padded, kernel, data_format="channels_last").reshape(*x.shape, 2)

    return as_batch(edges, floats(images), data_format)
