"""Conversions, slices, scatters and gradients."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasVariable, standardize_dtype
from keras.src.backend.common.backend_utils import standardize_argnums
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft import Tensor

from ..array import Array, arrays_in, as_array, is_traced, size_of, sizes_of, tensor


def convert_to_tensor(x: Any, dtype: Any = None, sparse: bool | None = None, ragged: bool | None = None) -> Tensor:
    if sparse or ragged:
        raise ValueError(f"`{'sparse' if sparse else 'ragged'}=True` is not supported with the Tensorweft back end")
    if isinstance(x, KerasVariable):
        x = x.value
    # The same object keeps its mask.
    is_as_wanted = isinstance(x, Array) and (dtype is None or standardize_dtype(dtype) == x.dtype.name)
    return x if is_as_wanted else tensor(x, dtype)


def convert_to_numpy(x: Any) -> NDArray[Any]:
    if isinstance(x, (list, tuple)):
        return np.array([convert_to_numpy(part) for part in x])
    return as_array(x).numpy() if isinstance(x, Tensor) else np.array(int(x) if isinstance(x, tw.Size) else x)


def is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor)


def shape(x: Any) -> tuple[int, ...]:
    return tuple(x.shape) if hasattr(x, "shape") else tensor(x).shape


def cast(x: Any, dtype: Any) -> Tensor:
    return convert_to_tensor(x, standardize_dtype(dtype))


def stop_gradient(variable: Any) -> Any:
    return tree.map_structure(lambda x: tensor(x).stop_gradient(), variable)


def unstack(x: Any, num: int | None = None, axis: int = 0) -> list[Tensor]:
    return list(tensor(x).unstack(axis))


def scatter(indices: Any, values: Any, shape: Any) -> Tensor:
    values = tensor(values)
    return scatter_update(tw.zeros(sizes_of(shape), values.dtype), indices, values, "add")


def scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Tensor:
    x, indices = tensor(inputs), tensor(indices).cast("int64")
    depth = indices.shape[-1]
    inner = x.shape[depth:]
    updates = tensor(updates, x.dtype).broadcast_to(*indices.shape[:-1], *inner)
    # Taking from the positions checks each index against its own axis.
    count = functools.reduce(lambda a, b: a * b, x.shape[:depth], 1)
    rows = tw.zeros((), "int64")
    for size, index in zip(x.shape, indices.unstack(-1)):
        rows = rows * size + tw.arange(size).take(0, index)
    rows = rows.reshape(-1, *[1] * len(inner))
    updates = updates.reshape(rows.shape[0], *inner)
    join: Any = {None: "replace", "add": "sum", "max": "max", "min": "min", "mul": "prod"}[reduction]
    scattered = x.reshape(count, *inner).scatter(rows.broadcast_to(updates.shape), updates, 0, reduce=join)
    return scattered.reshape(x.shape)


def _starts(x: Tensor, start_indices: Any) -> list[Any]:
    """Each is a size, or else a tensor of a trace."""
    starts = [tensor(each) if isinstance(each, (Tensor, KerasVariable)) else each for each in _parts(start_indices)]
    if len(starts) != x.ndim:
        raise ValueError(f"`start_indices` must have one entry for each of {x.ndim} axes. Received: {start_indices}")
    return [each if isinstance(each, Tensor) and is_traced(each) else size_of(each) for each in starts]


def _parts(values: Any) -> list[Any]:
    return list(tensor(values) if isinstance(values, KerasVariable) else values)


def slice(inputs: Any, start_indices: Any, shape: Any) -> Tensor:
    x = tensor(inputs)
    for axis, (start, length) in enumerate(zip(_starts(x, start_indices), sizes_of(shape), strict=True)):
        to_the_end = isinstance(length, int) and length == -1
        if isinstance(start, Tensor):
            x = x.take(axis, tw.arange(x.shape[axis] - int(start) if to_the_end else length) + start)
            continue
        start = start + x.shape[axis] if isinstance(start, int) and start < 0 else start
        if not to_the_end and start + length > x.shape[axis]:
            raise ValueError(f"a slice of {length} from {start} passes the end of axis {axis} of {x.shape}")
        x = x.slice(axis, start, None if to_the_end else start + length)
    return x


def slice_update(inputs: Any, start_indices: Any, updates: Any) -> Tensor:
    x = tensor(inputs)
    updates = tensor(updates, x.dtype)
    starts = _starts(x, start_indices)
    if not any(isinstance(start, Tensor) for start in starts):
        x[tuple(builtins.slice(start, start + length or None) for start, length in zip(starts, updates.shape))] = (
            updates
        )
        return x
    is_inside = tw.asarray(True)
    for axis, (start, length) in enumerate(zip(starts, updates.shape)):
        if isinstance(start, Tensor) or start != 0 or length != x.shape[axis]:
            offsets = tw.arange(x.shape[axis]) - start
            updates = updates.take(axis, offsets.clip(0, length - 1))
            is_inside = is_inside & ((offsets >= 0) & (offsets < length)).reshape(-1, *[1] * (x.ndim - axis - 1))
    return tw.where(is_inside, updates, x)


def custom_gradient(fun: Callable[..., Any]) -> Callable[..., Any]:
    def forward(*arguments: Any, **named: Any) -> tuple[Any, Callable[..., Any]]:
        value, gradient = fun(*arrays_in(arguments), **named)

        def backward(*upstream: Any) -> Any:
            given = tree.flatten(gradient(*arrays_in(upstream)))
            pairs = zip(given, tree.flatten(arguments))
            return [tw.zeros_like(x) if g is None else tensor(g, x.dtype).broadcast_to(x.shape) for g, x in pairs]

        return tree.map_structure(tensor, value), backward

    marked = tw.custom_gradient(forward)
    return functools.wraps(fun)(lambda *arguments, **named: arrays_in(marked(*_tensors(arguments), **named)))


def _tensors(values: Any) -> Any:
    return tree.map_structure(tensor, values)


def remat(f: Callable[..., Any]) -> Callable[..., Any]:
    """The compiler decides what to keep and what to compute again."""
    return f


def grad(f: Callable[..., Any], argnums: Any = 0) -> Callable[..., Any]:
    def gradient(*arguments: Any, **named: Any) -> Any:
        positions = standardize_argnums(argnums, len(arguments))
        chosen = [arguments[position] for position in positions]

        def total(*leaves: Tensor) -> Tensor:
            given = dict(zip(positions, tree.pack_sequence_as(chosen, arrays_in(leaves))))
            return tensor(f(*(given.get(at, argument) for at, argument in enumerate(arguments)), **named)).sum()

        gradients = tree.pack_sequence_as(chosen, arrays_in(tw.grad(total, _tensors(tree.flatten(chosen)))))
        return gradients[0] if isinstance(argnums, int) else tuple(gradients)

    return gradient
