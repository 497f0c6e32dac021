"""Special functions, segment reductions and top-k."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import tensorweft as tw
from tensorweft import Tensor

from ..array import floating, floats, promoted, single, size_of, tensor
from .products import slogdet

# From here on, erfc's continued fraction converges within its terms.
_ERFC_TAIL = 1.5
_ERFC_TERMS = 48
_GAMMA_TERMS = 400


def rsqrt(x: Any) -> Tensor:
    return 1 / floats(x).sqrt()


def erf(x: Any) -> Tensor:
    return floats(x).erf()


def erfc(x: Any) -> Tensor:
    x = floats(x)
    wide = single(x)
    far = wide.clip(_ERFC_TAIL, 30)
    fraction = far
    for term in range(_ERFC_TERMS, 0, -1):
        fraction = far + (term / 2) / fraction
    tail = (-far.square()).exp() / (fraction * math.sqrt(math.pi))
    return tw.where(wide > _ERFC_TAIL, tail, 1 - wide.erf()).cast(x.dtype)


def erfinv(x: Any) -> Tensor:
    """Winitzki's approximation, and then Newton's method."""
    x = floats(x)
    given = single(x)
    size = tw.where(abs(given) < 1, abs(given), 0.5)
    logarithm = (-size.square()).log1p().stop_gradient()
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    root = ((middle.square() - logarithm / 0.147).sqrt() - middle).maximum(0).sqrt()
    for _ in range(3):
        excess = tw.where(size < 0.5, root.erf() - size, (1 - size) - erfc(root))
        root = root - excess * root.square().exp() * (math.sqrt(math.pi) / 2)
    root = tw.where(abs(given) < 1, root, tw.where(abs(given) == 1, tensor(math.inf, root.dtype), math.nan))
    return tw.where(given < 0, -root, root).cast(x.dtype)


def gammainc(x1: Any, x2: Any) -> Tensor:
    """A series below the mean, and Legendre's continued fraction above it."""
    from keras.src.ops.math import lgamma

    a, x = tw.broadcast_arrays(*promoted(x1, x2, to=floating))
    dtype = a.dtype
    a, x = single(a), single(x)
    is_below = x < a + 1
    near, far = tw.where(is_below, x, a), tw.where(is_below | x.is_inf(), a + 1, x)
    turns = tw.arange(1, _GAMMA_TERMS + 1).cast(a.dtype)
    series = (1 + (near[..., None] / (a[..., None] + turns)).cumprod(-1).sum(-1)) / a

    def deeper(rest: Tensor, turn: Tensor) -> tuple[Tensor, None]:
        return turn * (a - turn) / (far + 2 * turn + 1 - a + rest), None

    fraction = far + 1 - a + tw.scan(deeper, tw.zeros_like(a), turns[: _GAMMA_TERMS // 4], reverse=True)[0]
    density = (a * x.log() - x - tensor(lgamma(a), a.dtype)).exp()
    result = tw.where(is_below, density * series, 1 - density / fraction)
    result = tw.where((x == math.inf) | ((a == 0) & (x > 0)), 1, tw.where((x == 0) & (a > 0), 0, result))
    return tw.where((a < 0) | (x < 0), math.nan, result).cast(dtype)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return floats(x).logsumexp(axis, keepdims=keepdims)


def logdet(x: Any) -> Tensor:
    return slogdet(x)[1]


def cdist(x: Any, y: Any) -> Tensor:
    x, y = promoted(x, y, to=floating)
    if x.ndim < 2 or y.ndim < 2:
        raise ValueError(f"`cdist` inputs must have rank >= 2. Received: {x.shape} and {y.shape}")
    if x.shape[-1] != y.shape[-1]:
        raise ValueError(f"Last dimension of inputs to `cdist` must match. Received: {x.shape} and {y.shape}")
    return tw.linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], -1)


def top_k(x: Any, k: Any, sorted: bool = True, is_stable: bool = True) -> tuple[Tensor, Tensor]:
    x = tensor(x)
    positions = x.arg_top_k(size_of(k))
    return x.take_along_axis(positions), positions.cast("int32")


def in_top_k(targets: Any, predictions: Any, k: int) -> Tensor:
    predictions = tensor(predictions)
    score = predictions.take_along_axis(tensor(targets, "int32")[..., None])
    return ((predictions > score).sum(-1) < k) & ~score[..., 0].is_nan()


def _segment_op(join: Any, neutral: Callable[[tw.DType], float]) -> Callable[..., Tensor]:
    def reduce(data: Any, segment_ids: Any, num_segments: Any = None, sorted: bool = False) -> Tensor:
        data, ids = tensor(data), tensor(segment_ids).cast("int64")
        count = int(ids.max()) + 1 if num_segments is None else size_of(num_segments)
        inner = data.shape[ids.ndim :]
        data = data.reshape(ids.size, *inner)
        # As Keras has it, an id out of range is left out; it goes to a spare segment.
        ids = tw.where((ids < 0) | (ids >= count), count, ids).reshape(-1, *[1] * len(inner))
        empty = tw.full((count + 1, *inner), neutral(data.dtype), data.dtype)
        return empty.scatter(ids.broadcast_to(data.shape), data, 0, reduce=join)[:count]

    return reduce


segment_sum = _segment_op("sum", lambda _: 0)
segment_prod = _segment_op("prod", lambda _: 1)
segment_max = _segment_op("max", lambda dtype: -math.inf if dtype.kind == "f" else tw.iinfo(dtype).min)
segment_min = _segment_op("min", lambda dtype: math.inf if dtype.kind == "f" else tw.iinfo(dtype).max)
