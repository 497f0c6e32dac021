"""The size of an axis inside a trace, where it may be a symbol."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from . import _native


class Size:
    """What `shape` has inside `jit` for an axis that may vary. Ops take it wherever they take a size or a number.

    `+`, `-`, `*`, `//` and `%` with whole numbers give further sizes. A comparison needs its answer, and anything else
    its number. A function that is called is traced again when that changes, and one that is made a model is refused.
    """

    __slots__ = ("_handle",)
    __module__ = "tensorweft"
    _handle: _native.Size

    def __init__(self, name: str) -> None:
        self._handle = _native.Size(name)

    def _exact(self, op: Callable[..., int | _native.Size], otherwise: Callable[..., Any], *operands: Any) -> Any:
        if all(isinstance(operand, (Size, int, np.integer)) for operand in operands):
            return size_from(op(*map(integer, operands)))
        if any(isinstance(operand, (float, np.floating)) for operand in operands):
            return otherwise(*map(float, operands))
        return NotImplemented

    def __add__(self, other: Any) -> Any:
        return self._exact(_native.Size.add, operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return self._exact(_native.Size.add, operator.add, other, self)

    def __mul__(self, other: Any) -> Any:
        return self._exact(_native.Size.mul, operator.mul, self, other)

    def __rmul__(self, other: Any) -> Any:
        return self._exact(_native.Size.mul, operator.mul, other, self)

    def __floordiv__(self, other: Any) -> Any:
        return self._exact(_native.Size.floor_div, operator.floordiv, self, other)

    def __rfloordiv__(self, other: Any) -> Any:
        return self._exact(_native.Size.floor_div, operator.floordiv, other, self)

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mod__(self, other: Any) -> Any:
        return self - self // other * other

    def __truediv__(self, other: Any) -> Any:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other / int(self)

    def __pow__(self, other: Any) -> Any:
        return int(self) ** other

    def __index__(self) -> int:
        return self._handle.value()

    def _exceeds(self, other: Any, by: int) -> Any:
        """Whether it is at least `by` more than `other`. The trace then serves all sizes that give the same answer."""
        if isinstance(other, (float, np.floating)):
            return int(self) > other if by else int(self) >= other
        if not isinstance(other, (Size, int, np.integer)):
            return NotImplemented
        excess = self - other - by
        return not excess._handle.is_negative() if isinstance(excess, Size) else excess >= 0

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __eq__(self, other: Any) -> Any:
        at_least = self._exceeds(other, 0)
        return at_least if at_least is NotImplemented else at_least and not self._exceeds(other, 1)

    def __lt__(self, other: Any) -> Any:
        return _opposite(self._exceeds(other, 0))

    def __le__(self, other: Any) -> Any:
        return _opposite(self._exceeds(other, 1))

    def __gt__(self, other: Any) -> Any:
        return self._exceeds(other, 1)

    def __ge__(self, other: Any) -> Any:
        return self._exceeds(other, 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        return self._handle.text()


def _opposite(answer: Any) -> Any:
    return answer if answer is NotImplemented else not answer


def size_from(handle: int | _native.Size) -> Any:
    if isinstance(handle, int):
        return handle
    size = object.__new__(Size)
    size._handle = handle
    return size


def integer(value: Any) -> int | _native.Size:
    return value._handle if isinstance(value, Size) else operator.index(value)


class Listed(tuple["int | _native.Size", ...]):
    """Sizes or axes, where a plain list would be a tensor's elements."""


def listed(given: Iterable[int | Size | Sequence[int | Size]]) -> Listed:
    """From either `f(2, 3)` or `f((2, 3))`."""
    return Listed(
        integer(each) for part in given for each in ([part] if type(part) is int or not np.iterable(part) else part)
    )
