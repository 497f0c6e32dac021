"""Sorting, searching and counting."""

from __future__ import annotations

from typing import Any

import tensorweft as tw
from tensorweft import Tensor

from ..array import is_traced, promoted, size_of, tensor


def argmax(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return tw.argmax(tensor(x), axis, keepdims=keepdims).cast("int32")


def argmin(x: Any, axis: int | None = None, keepdims: bool = False) -> Tensor:
    return tw.argmin(tensor(x), axis, keepdims=keepdims).cast("int32")


def argsort(x: Any, axis: int | None = -1) -> Tensor:
    x = tensor(x)
    return tw.argsort(x, axis if x.ndim else None).cast("int32")


def sort(x: Any, axis: int | None = -1) -> Tensor:
    return tw.sort(tensor(x), axis)


def searchsorted(sorted_sequence: Any, values: Any, side: Any = "left") -> Tensor:
    ordered, values = promoted(tensor(sorted_sequence), values)
    if ordered.ndim != 1:
        raise ValueError(f"`searchsorted` only supports 1-D sorted sequences. Received: shape={ordered.shape}")
    return ordered.searchsorted(values, side=side).cast("int32")


def digitize(x: Any, bins: Any) -> Tensor:
    x, bins = promoted(tensor(x), tensor(bins))
    if not bins.size:
        return tw.zeros(x.shape, "int32")
    rising = searchsorted(bins, x, "right")
    return tw.where(bins[-1] >= bins[0], rising, bins.size - searchsorted(bins.flip(), x, "right"))


def isin(x1: Any, x2: Any, assume_unique: bool = False, invert: bool = False) -> Tensor:
    return tw.isin(*promoted(tensor(x1), tensor(x2)), invert=invert)


def nonzero(x: Any) -> tuple[Tensor, ...]:
    return tuple(positions.cast("int32") for positions in tensor(x).nonzero())


def bincount(x: Any, weights: Any = None, minlength: Any = 0, sparse: bool = False) -> Tensor:
    if sparse:
        raise ValueError("Unsupported value `sparse=True` with the Tensorweft back end")
    x, length = tensor(x).cast("int64"), size_of(minlength)
    # In a trace, a number past `minlength` fails the run.
    if not is_traced(x) or not length:
        length = max(length, int(x.max()) + 1 if x.size else 0)
    terms = tensor(1 if weights is None else weights)
    terms = terms.cast("int32") if terms.dtype == "bool" else terms
    return tw.zeros((*x.shape[:-1], length), terms.dtype).scatter(x, terms.broadcast_to(x.shape), reduce="sum")


def _row_ranks(rows: Tensor) -> Tensor:
    """Numbers that order and tell apart the rows of a matrix."""
    ranks = tw.zeros(rows.shape[0], "int64")
    for column in rows.unstack(1):
        ranks = tw.unique_inverse(ranks * rows.shape[0] + tw.unique_inverse(column).inverse_indices).inverse_indices
    return ranks


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    size: int | None = None,
    fill_value: Any = None,
) -> Any:
    x = tensor(x)
    entries = x.flatten() if axis is None else x.moveaxis(axis, 0)
    keys = x if axis is None else _row_ranks(entries.reshape(entries.shape[0], -1 if entries.size else 0))
    _, firsts, inverse, counts = tw.unique_all(keys.stop_gradient())
    values = entries.take(0, firsts)
    if size is not None:
        missing = max(size - values.shape[0], 0)
        filler = tensor(0 if fill_value is None else fill_value, x.dtype).broadcast_to(missing, *values.shape[1:])
        values = tw.concat([values[:size], filler])
        firsts = firsts[:size].pad((0, missing), constant_values=1)
        counts = counts[:size].pad((0, missing))
    values = values if axis is None else values.moveaxis(0, axis)
    extras = zip((firsts, inverse, counts), (return_index, return_inverse, return_counts))
    wanted = [extra.cast("int32") for extra, is_wanted in extras if is_wanted]
    return (values, *wanted) if wanted else values
