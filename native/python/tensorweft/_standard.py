"""Functions of the array API standard, and of NumPy, whose arguments are not those of a tensor's method."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._apply import apply, apply_several, as_indices, as_tensors, wrap
from ._creation import Shape, asarray
from ._errors import invalid
from ._ops.functions import concat, stack
from ._size import integer
from ._tensor import Axes, Tensor, TensorLike


def reshape(x: TensorLike, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements, in row-major order, under another shape. One size may be -1, for what is left."""
    return asarray(x).reshape(shape)


def transpose(x: TensorLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """With its axes in the order `axes`; by default, in reverse."""
    return asarray(x).T if axes is None else asarray(x).permute(axes)


def repeat(x: TensorLike, repeats: TensorLike, /, axis: int | None = None) -> Tensor:
    """Repeats each element along `axis`, or of the flattened tensor. A tensor of `repeats` is read at once."""
    return asarray(x).repeat(repeats, axis)


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """Picks positions of `axis`, or of the flattened tensor. One out of range is an error."""
    source = asarray(x).flatten() if axis is None else x
    return apply("take", source, integer(axis or 0), as_indices(indices))


def broadcast_arrays(*arrays: TensorLike) -> tuple[Tensor, ...]:
    """The tensors, each broadcast to the shape of them all."""
    return apply_several("broadcast_arrays", as_tensors(arrays))


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """The shape that these broadcast to."""
    return broadcast_arrays(*(asarray(False).broadcast_to(shape) for shape in ((), *shapes)))[0].shape


def concatenate(arrays: Iterable[TensorLike], axis: int | None = 0) -> Tensor:
    """NumPy's name for `concat`."""
    return concat(arrays, axis)


def vstack(arrays: Iterable[TensorLike]) -> Tensor:
    """Joins along the first axis. A vector is a row."""
    return concat(part if part.ndim > 1 else part.reshape(1, -1) for part in map(asarray, arrays))


def hstack(arrays: Iterable[TensorLike]) -> Tensor:
    """Joins along the second axis, or the only one."""
    parts = [asarray(part) for part in arrays]
    return concat(parts, 1 if parts and parts[0].ndim > 1 else None)


def split(x: TensorLike, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cuts `axis` into equal sections, or at some positions."""
    whole = asarray(x)
    length = whole.moveaxis(axis, 0).shape[0]
    if isinstance(indices_or_sections, int):
        if indices_or_sections <= 0 or length % indices_or_sections:
            raise invalid(f"{length} positions have no {indices_or_sections} equal sections", "give the positions")
        indices_or_sections = [length // indices_or_sections * part for part in range(1, indices_or_sections)]
    cuts = [0, *indices_or_sections, length]
    return [whole.slice(axis, start, end) for start, end in zip(cuts, cuts[1:])]


def argmax(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first greatest element along `axis`, or of the flattened tensor."""
    return asarray(x).argmax(axis, keepdims=keepdims)


def argmin(x: TensorLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first least element along `axis`, or of the flattened tensor."""
    return asarray(x).argmin(axis, keepdims=keepdims)


def var(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, ddof: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The variance over `axis`, or several, or all. `correction`, or NumPy's `ddof`, is taken from the divisor."""
    return asarray(x).var(axis, correction=correction, ddof=ddof, keepdims=keepdims)


def std(
    x: TensorLike, /, axis: Axes = None, *, correction: float = 0.0, ddof: float = 0.0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`."""
    return asarray(x).std(axis, correction=correction, ddof=ddof, keepdims=keepdims)


def cumulative_sum(
    x: TensorLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor; with `include_initial`, after a zero."""
    return asarray(x).cumsum(axis, dtype=dtype, include_initial=include_initial)


def cumulative_prod(
    x: TensorLike, /, axis: int | None = None, *, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running product along `axis`, or of the flattened tensor; with `include_initial`, after a one."""
    return asarray(x).cumprod(axis, dtype=dtype, include_initial=include_initial)


def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """NumPy's `einsum`, such as "bij,bjk->bik"."""
    return apply("einsum", equation, as_tensors(operands))


def tensordot(x1: TensorLike, x2: TensorLike, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sums products over the last `axes` of one and the first of the other, or over a pair of lists of axes."""
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return asarray(x1).tensordot(x2, left, right)


def dot(x1: TensorLike, x2: TensorLike, /) -> Tensor:
    """NumPy's `dot`: sums products over the last axis of one and the last but one of the other."""
    return asarray(x1).dot(x2)


def isclose(x1: TensorLike, x2: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
    """True where they are equal, or differ by at most `atol` and `rtol` of the second."""
    difference = abs(asarray(x1) * 1.0 - x2)
    return (asarray(x1) == x2) | (difference.is_finite() & (difference <= atol + rtol * abs(asarray(x2))))


def allclose(x1: TensorLike, x2: TensorLike, /, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(x1, x2, rtol, atol).all())


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero. The tensor is read at once."""
    return asarray(x).nonzero()


def argwhere(x: TensorLike, /) -> Tensor:
    """The positions of `nonzero`, as a row for each element."""
    return stack(nonzero(x), 1)


def bincount(x: TensorLike, /, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """How often each number from 0 up occurs in a vector, or the sum of its `weights`. The greatest is read at once."""
    numbers = asarray(x)
    length = max(minlength, int(numbers.max()) + 1 if numbers.size else 0)
    terms = asarray(np.int64(1)).broadcast_to(numbers.shape) if weights is None else asarray(weights)
    return terms.segment_sum(numbers, length)


class UniqueAllResult(NamedTuple):
    """What `unique_all` gives."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` gives."""

    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` gives."""

    values: Tensor
    inverse_indices: Tensor


def unique_all(x: TensorLike, /) -> UniqueAllResult:
    """The distinct elements in rising order, where each first stands, which each element is, and how often each occurs.

    The tensor is read at once. Each NaN is one of its own.
    """
    return UniqueAllResult(*map(wrap, _native.unique(asarray(x)._handle)))


def unique_counts(x: TensorLike, /) -> UniqueCountsResult:
    """Those parts of `unique_all`."""
    found = unique_all(x)
    return UniqueCountsResult(found.values, found.counts)


def unique_inverse(x: TensorLike, /) -> UniqueInverseResult:
    """Those parts of `unique_all`."""
    found = unique_all(x)
    return UniqueInverseResult(found.values, found.inverse_indices)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct elements, in rising order."""
    return unique_all(x).values
