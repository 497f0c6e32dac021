"""Ops that move elements: shapes, joins, splits, borders and gathers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.backend_utils import canonicalize_axis, normalize_shift_and_axis

import tensorweft as tw
from tensorweft import Size, Tensor

from ..array import is_traced, promoted, size_of, sizes_of, tensor


def _method(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, *arguments, **named: op(tensor(x), *arguments, **named)


expand_dims = _method(tw.expand_dims)
flip = _method(tw.flip)
moveaxis = _method(tw.moveaxis)
ravel = _method(tw.ravel)
squeeze = _method(tw.squeeze)
transpose = _method(tw.transpose)


def ndim(x: Any) -> int:
    return tensor(x).ndim


def size(x: Any) -> int:
    return tensor(x).size


def reshape(x: Any, newshape: Any) -> Tensor:
    return tensor(x).reshape(sizes_of(newshape))


def broadcast_to(x: Any, shape: Any) -> Tensor:
    return tensor(x).broadcast_to(sizes_of(shape))


def swapaxes(x: Any, axis1: int, axis2: int) -> Tensor:
    return tensor(x).swapaxes(axis1, axis2)


def tile(x: Any, repeats: Any) -> Tensor:
    return tensor(x).tile(sizes_of(repeats))


def repeat(x: Any, repeats: Any, axis: int | None = None) -> Tensor:
    if not isinstance(repeats, (int, Size)):
        repeats = tensor(repeats)
        repeats = int(repeats) if repeats.size == 1 else repeats
    return tensor(x).repeat(repeats, axis)


def roll(x: Any, shift: Any, axis: Any = None) -> Tensor:
    x = tensor(x)
    if axis is None:
        return roll(x.flatten(), shift, 0).reshape(x.shape)
    for places, each in (
        zip(*normalize_shift_and_axis(shift, axis)) if not isinstance(shift, Tensor) else [(shift, axis)]
    ):
        if isinstance(places, Tensor) and is_traced(places):
            x = x.take(each, (tw.arange(x.shape[each]) - tensor(places)) % x.shape[each])
        else:
            x = x.roll(sizes_of(places), each)
    return x


def rot90(array: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    x = tensor(array)
    if x.ndim < 2:
        raise ValueError(f"Input array must have at least 2 dimensions. Received: array.ndim={x.ndim}")
    if len(axes) != 2 or axes[0] % x.ndim == axes[1] % x.ndim:
        raise ValueError(f"Invalid axes: {axes}. Axes must be a tuple of two different dimensions.")
    for _ in range(int(k) % 4):
        x = x.flip(axes[1]).swapaxes(*axes)
    return x


def concatenate(xs: Any, axis: int = 0) -> Tensor:
    return tw.concat(promoted(*xs), axis)


def append(x1: Any, x2: Any, axis: int | None = None) -> Tensor:
    return tw.concat(promoted(tensor(x1), tensor(x2)), axis)


def stack(x: Any, axis: int = 0) -> Tensor:
    return tw.stack(promoted(*x), axis)


def hstack(xs: Any) -> Tensor:
    return tw.hstack(promoted(*xs))


def vstack(xs: Any) -> Tensor:
    return tw.vstack(promoted(*xs))


def column_stack(xs: Any) -> Tensor:
    return tw.concat([part if part.ndim > 1 else part.reshape(-1, 1) for part in promoted(*xs)], 1)


def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    cuts = sizes_of(indices_or_sections)
    is_count = not isinstance(indices_or_sections, (list, tuple)) and not tensor(indices_or_sections).ndim
    return tw.split(tensor(x), int(cuts[0]) if is_count else cuts, axis)


def pad(x: Any, pad_width: Any, mode: Any = "constant", constant_values: Any = None) -> Tensor:
    x = tensor(x)
    if constant_values is not None and mode != "constant":
        raise ValueError(f"Argument `constant_values` can only be provided when `mode == 'constant'`. Received: {mode}")
    if isinstance(pad_width, (Tensor, KerasVariable)):
        pad_width = np.asarray(pad_width).tolist()
    if np.iterable(pad_width):
        pad_width = [sizes_of(entry) if np.iterable(entry) else size_of(entry) for entry in pad_width]
    return x.pad(pad_width, mode, constant_values=tensor(0 if constant_values is None else constant_values, x.dtype))


def _indices(indices: Any) -> Tensor:
    indices = tensor(indices)
    return indices if indices.dtype.kind in "iu" else indices.cast("int32")


def take(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    return tw.take(tensor(x), _indices(indices), axis)


def take_along_axis(x: Any, indices: Any, axis: int | None = None) -> Tensor:
    x, indices = tensor(x), _indices(indices)
    return x.flatten().take(0, indices.flatten()) if axis is None else x.take_along_axis(indices, axis)


def unravel_index(indices: Any, shape: Any) -> tuple[Tensor, ...]:
    if None in shape:
        raise ValueError(f"`shape` argument cannot contain `None`. Received: shape={shape}")
    indices, shape = tensor(indices), sizes_of(shape)
    wide = indices.cast("int64")
    return tuple((wide // math.prod(shape[axis + 1 :]) % size).cast(indices.dtype) for axis, size in enumerate(shape))


def tril(x: Any, k: int = 0) -> Tensor:
    return _as_matrix(x).tril(int(k))


def triu(x: Any, k: int = 0) -> Tensor:
    return _as_matrix(x).triu(int(k))


def _as_matrix(x: Any) -> Tensor:
    x = tensor(x)
    return x.broadcast_to(x.size, x.size) if x.ndim == 1 else x


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = tensor(x)
    if canonicalize_axis(axis1, x.ndim) == canonicalize_axis(axis2, x.ndim):
        raise ValueError(f"`axis1` and `axis2` cannot be the same. Received: axis1={axis1}, axis2={axis2}")
    return tw.linalg.diagonal(x.moveaxis((axis1, axis2), (-2, -1)), offset)


def diag(x: Any, k: int = 0) -> Tensor:
    x, k = tensor(x), int(k)
    if x.ndim not in (1, 2):
        raise ValueError(f"`x` must be 1-D or 2-D. Received: x.shape={x.shape}")
    if x.ndim == 2:
        return diagonal(x, k)
    square = tw.where(tw.eye(x.size, dtype="bool"), x, tw.zeros((), x.dtype))
    return square.pad([(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])
