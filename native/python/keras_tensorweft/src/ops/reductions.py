"""Reductions and running totals."""

from __future__ import annotations

import math
from typing import Any

import tensorweft as tw
from tensorweft import Tensor

from ..array import floating, floats, promoted, single, tensor


def _total_dtype(x: Tensor) -> str:
    if x.dtype.kind in "bi" and x.dtype.itemsize < 4:
        return "int32"
    return "uint32" if x.dtype.kind == "u" and x.dtype.itemsize < 4 else x.dtype.name


def sum(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = tensor(x)
    return x.sum(axis, dtype=_total_dtype(x), keepdims=keepdims)


def prod(x: Any, axis: Any = None, keepdims: bool = False, dtype: Any = None) -> Tensor:
    x = tensor(x, dtype)
    return x.prod(axis, dtype=x.dtype if dtype else _total_dtype(x), keepdims=keepdims)


def mean(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return floats(x).mean(axis, keepdims=keepdims)


def var(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = floats(x)
    return single(x).var(axis, keepdims=keepdims).cast(x.real.dtype)


def std(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = floats(x)
    return single(x).std(axis, keepdims=keepdims).cast(x.real.dtype)


def _extreme(name: str, x: Any, axis: Any, keepdims: bool, initial: Any) -> Tensor:
    x = tensor(x)
    if 0 in [size for each in _axes(x, axis) if isinstance(size := x.shape[each], int)]:
        if initial is None:
            raise ValueError(f"Cannot compute the {name} of an empty tensor.")
        return tensor(initial, x.dtype).broadcast_to(x.sum(axis, keepdims=keepdims).shape)
    found: Tensor = getattr(x, name)(axis, keepdims=keepdims)
    return found if initial is None else getattr(found, f"{name}imum")(tensor(initial, x.dtype))


def _axes(x: Tensor, axis: Any) -> list[int]:
    return list(range(x.ndim)) if axis is None else [axis] if isinstance(axis, int) else list(axis)


def max(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme("max", x, axis, keepdims, initial)


def min(x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None) -> Tensor:
    return _extreme("min", x, axis, keepdims, initial)


def ptp(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return max(x, axis, keepdims) - min(x, axis, keepdims)


def all(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return tensor(x).all(axis, keepdims=keepdims)


def any(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return tensor(x).any(axis, keepdims=keepdims)


def count_nonzero(x: Any, axis: Any = None) -> Tensor:
    return tensor(x).count_nonzero(axis).cast("int32")


def average(x: Any, axis: Any = None, weights: Any = None) -> Tensor:
    if weights is None:
        return mean(x, axis)
    x, weights = promoted(tensor(x), tensor(weights), to=floating)
    if weights.shape != x.shape:
        axes = _axes(x, axis)
        if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"Shape of weights, {weights.shape}, must be that of `x`, {x.shape}, along `axis`, {axis}")
        weights = weights.reshape(*weights.shape, *[1] * (x.ndim - len(axes))).moveaxis(range(len(axes)), axes)
    return (x * weights).sum(axis) / weights.sum(axis)


def _running(x: Any, dtype: Any) -> Tensor:
    x = tensor(x, dtype)
    return x.cast("int32") if x.dtype == "bool" else x


def cumsum(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    x = _running(x, dtype)
    return tw.cumsum(x, axis, dtype=x.dtype)


def cumprod(x: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    x = _running(x, dtype)
    return tw.cumprod(x, axis, dtype=x.dtype)


def diff(a: Any, n: int = 1, axis: int = -1) -> Tensor:
    if n < 0:
        raise ValueError(f"Order `n` must be non-negative. Received n={n}")
    return tensor(a).diff(n, axis)


def trace(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return sum(tw.linalg.diagonal(tensor(x).moveaxis((axis1, axis2), (-2, -1)), offset), -1)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    y = floats(y).moveaxis(axis, -1)
    if x is not None:
        x = tensor(x, y.dtype)
        dx = (x if x.ndim == 1 else x.moveaxis(axis, -1)).diff()
    return ((y[..., 1:] + y[..., :-1]) * tensor(dx, y.dtype) / 2).sum(-1)


def quantile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    x = floats(x)
    axes = _axes(x, axis)
    rows = single(x).moveaxis(axes, range(len(axes)))
    count = math.prod(rows.shape[: len(axes)])
    ordered = rows.reshape(count, *rows.shape[len(axes) :]).sort(0)
    rank = tensor(q, ordered.dtype) * (count - 1)
    low, high, nearest = (ordered.take(0, each.cast("int32")) for each in (rank.floor(), rank.ceil(), rank.round()))
    share = (rank - rank.floor()).reshape(*rank.shape, *[1] * (ordered.ndim - 1))
    between = tw.where(low == high, low, low + (high - low) * share)
    by_method = {"linear": between, "lower": low, "higher": high, "midpoint": (low + high) / 2, "nearest": nearest}
    if method not in by_method:
        raise ValueError(f"`method` must be one of {list(by_method)}. Received: method={method}")
    result = tw.where(ordered[-1].is_nan(), math.nan, by_method[method]).cast(x.dtype)
    return result.reshape(*rank.shape, *x.sum(axes, keepdims=True).shape) if keepdims else result


def percentile(x: Any, q: Any, axis: Any = None, method: str = "linear", keepdims: bool = False) -> Tensor:
    return quantile(x, single(tensor(q)) / 100, axis, method, keepdims)


def median(x: Any, axis: Any = None, keepdims: bool = False) -> Tensor:
    return quantile(x, 0.5, axis, "midpoint", keepdims)
