"""Random tensors. Generated from core/runtime/src/tensor/declarations; do not edit."""

# fmt: off
# ruff: noqa: E501, E741, F401, I001

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._apply import apply, apply_several, as_indices, as_padding, as_tensors, as_widths, dtype_or_none
from .._size import Size, integer, listed

if TYPE_CHECKING:
    from .._dtypes import DTypeLike
    from .._tensor import Axes, Tensor, TensorLike

__all__ = ["key", "split", "uniform", "normal", "truncated_normal", "exponential", "randint", "bernoulli",
    "categorical", "permutation"]


def key(seed: TensorLike) -> Tensor:
    """The key for a whole number. Each function here takes either, and gives the same numbers for the same
    one.
    """
    return apply("random.key", seed)


def split(key: TensorLike, count: int | Size = 2) -> Tensor:
    """`count` independent keys, as rows."""
    return apply("random.split", key, integer(count))


def uniform(key: TensorLike, shape: int | Size | Sequence[int | Size], *, dtype: DTypeLike = "f32", low: TensorLike = 0.0, high: TensorLike = 1.0) -> Tensor:
    """Floats from `low` up to `high`.

    dtype: The dtype of the result.
    low: The least value.
    high: The bound that is left out.
    """
    return apply("random.uniform", key, listed([shape]), dtype_or_none(dtype), low, high)


def normal(key: TensorLike, shape: int | Size | Sequence[int | Size], *, dtype: DTypeLike = "f32") -> Tensor:
    """The standard normal distribution.

    dtype: The dtype of the result.
    """
    return apply("random.normal", key, listed([shape]), dtype_or_none(dtype))


def truncated_normal(key: TensorLike, shape: int | Size | Sequence[int | Size], bound: float = 2.0, *, dtype: DTypeLike = "f32") -> Tensor:
    """The standard normal distribution between `-bound` and `bound`, which is at most 5.

    dtype: The dtype of the result.
    """
    return apply("random.truncated_normal", key, listed([shape]), float(bound), dtype_or_none(dtype))


def exponential(key: TensorLike, shape: int | Size | Sequence[int | Size], *, dtype: DTypeLike = "f32") -> Tensor:
    """The exponential distribution with the mean 1.

    dtype: The dtype of the result.
    """
    return apply("random.exponential", key, listed([shape]), dtype_or_none(dtype))


def randint(key: TensorLike, shape: int | Size | Sequence[int | Size], low: int, high: int) -> Tensor:
    """Integers from `low` up to `high`, which is left out."""
    return apply("random.randint", key, listed([shape]), integer(low), integer(high))


def bernoulli(key: TensorLike, p: TensorLike = 0.5, shape: int | Size | Sequence[int | Size] | None = None) -> Tensor:
    """Bools that are true with the probability `p`, whose shape they have by default."""
    return apply("random.bernoulli", key, p, None if shape is None else listed([shape]))


def categorical(key: TensorLike, logits: TensorLike, shape: int | Size | Sequence[int | Size] | None = None) -> Tensor:
    """Classes that are drawn with the softmax of the last axis of `logits`; by default, one for each row."""
    return apply("random.categorical", key, logits, None if shape is None else listed([shape]))


def permutation(key: TensorLike, n: int | Size) -> Tensor:
    """The numbers below `n`, in a random order."""
    return apply("random.permutation", key, integer(n))
