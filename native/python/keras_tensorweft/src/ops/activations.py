"""Activation functions. Where one has a corner, its slope there is TensorFlow's."""

from __future__ import annotations

import math
from typing import Any

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, tensor


def relu(x: Any) -> Tensor:
    return tensor(x).relu()


def relu6(x: Any) -> Tensor:
    x = tensor(x)
    return tw.where(x >= 6, 6, x.relu())


def sigmoid(x: Any) -> Tensor:
    return floats(x).sigmoid()


def sparse_sigmoid(x: Any) -> Tensor:
    return ((floats(x) + 1) / 2).clip(0, 1)


def tanh(x: Any) -> Tensor:
    return floats(x).tanh()


def tanh_shrink(x: Any) -> Tensor:
    x = floats(x)
    return x - x.tanh()


def softplus(x: Any) -> Tensor:
    return floats(x).logaddexp(0)


def log_sigmoid(x: Any) -> Tensor:
    return -softplus(-floats(x))


def softsign(x: Any) -> Tensor:
    x = floats(x)
    return x / (1 + abs(x))


def soft_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    x = floats(x)
    return x - x.clip(-threshold, threshold)


def hard_shrink(x: Any, threshold: float = 0.5) -> Tensor:
    x = floats(x)
    return tw.where(abs(x) <= threshold, 0, x)


def sparse_plus(x: Any) -> Tensor:
    x = floats(x)
    return tw.where(x <= -1, 0, tw.where(x < 1, (x + 1).square() / 4, x))


def silu(x: Any) -> Tensor:
    x = floats(x)
    return x * x.sigmoid()


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Tensor:
    x = floats(x)
    return tw.where(x > 0, x, x * tensor(negative_slope, x.dtype))


def hard_sigmoid(x: Any) -> Tensor:
    return relu6(floats(x) + 3) / 6


def hard_silu(x: Any) -> Tensor:
    return floats(x) * hard_sigmoid(x)


def hard_tanh(x: Any) -> Tensor:
    return floats(x).clip(-1, 1)


def elu(x: Any, alpha: float = 1.0) -> Tensor:
    x = floats(x)
    return tw.where(x > 0, x, x.expm1() * tensor(alpha, x.dtype))


def selu(x: Any) -> Tensor:
    return elu(x, 1.6732632423543772) * 1.0507009873554805


def celu(x: Any, alpha: float = 1.0) -> Tensor:
    x = floats(x)
    return tw.where(x > 0, x, (x / alpha).expm1() * alpha)


def gelu(x: Any, approximate: bool = True) -> Tensor:
    x = floats(x)
    if not approximate:
        return x.gelu()
    return x * (2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).sigmoid()


def glu(x: Any, axis: int = -1) -> Tensor:
    x = floats(x)
    if x.moveaxis(axis, -1).shape[-1] % 2:
        raise ValueError(f"axis size must be divisible by 2. Received: x.shape={x.shape} with axis={axis}")
    values, gates = tw.split(x, 2, axis)
    return values * gates.sigmoid()


def threshold(x: Any, threshold: float, default_value: float) -> Tensor:
    x = tensor(x)
    return tw.where(x > threshold, x, tensor(default_value, x.dtype))


def _over(name: str, x: Any, axis: Any) -> Tensor:
    """The method `name`, over any axes taken together."""
    x = floats(x)
    axes = list(range(x.ndim)) if axis is None else [axis] if isinstance(axis, int) else list(axis)
    if len(axes) == 1:
        return getattr(x, name)(axes[0])
    last = list(range(-len(axes), 0))
    moved = x.moveaxis(axes, last)
    result: Tensor = getattr(moved.reshape(*moved.shape[: x.ndim - len(axes)], -1), name)(-1)
    return result.reshape(moved.shape).moveaxis(last, axes)


def softmax(x: Any, axis: Any = -1) -> Tensor:
    return _over("softmax", x, axis)


def log_softmax(x: Any, axis: Any = -1) -> Tensor:
    return _over("log_softmax", x, axis)


def sparsemax(x: Any, axis: int = -1) -> Tensor:
    x = floats(x).moveaxis(axis, -1)
    ordered = x.sort(descending=True)
    thresholds = (ordered.cumsum() - 1) / tw.arange(1, x.shape[-1] + 1).cast(x.dtype)
    support = (ordered > thresholds).sum(-1, keepdims=True)
    return (x - thresholds.take_along_axis((support - 1).maximum(0))).relu().moveaxis(-1, axis)
