"""A tensor's operators. As with Python's numbers, `x += y` makes a new tensor."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._apply import apply

if TYPE_CHECKING:
    from ._tensor import Tensor, TensorLike


class Operators:
    __slots__ = ()

    def __add__(self, other: TensorLike, /) -> Tensor:
        return apply("add", self, other)

    def __radd__(self, other: TensorLike, /) -> Tensor:
        return apply("add", other, self)

    def __sub__(self, other: TensorLike, /) -> Tensor:
        return apply("sub", self, other)

    def __rsub__(self, other: TensorLike, /) -> Tensor:
        return apply("sub", other, self)

    def __mul__(self, other: TensorLike, /) -> Tensor:
        return apply("mul", self, other)

    def __rmul__(self, other: TensorLike, /) -> Tensor:
        return apply("mul", other, self)

    def __truediv__(self, other: TensorLike, /) -> Tensor:
        return apply("div", self, other)

    def __rtruediv__(self, other: TensorLike, /) -> Tensor:
        return apply("div", other, self)

    def __floordiv__(self, other: TensorLike, /) -> Tensor:
        return apply("floor_divide", self, other)

    def __rfloordiv__(self, other: TensorLike, /) -> Tensor:
        return apply("floor_divide", other, self)

    def __mod__(self, other: TensorLike, /) -> Tensor:
        return apply("remainder", self, other)

    def __rmod__(self, other: TensorLike, /) -> Tensor:
        return apply("remainder", other, self)

    def __pow__(self, other: TensorLike, /) -> Tensor:
        return apply("pow", self, other)

    def __rpow__(self, other: TensorLike, /) -> Tensor:
        return apply("pow", other, self)

    def __matmul__(self, other: TensorLike, /) -> Tensor:
        return apply("matmul", self, other)

    def __rmatmul__(self, other: TensorLike, /) -> Tensor:
        return apply("matmul", other, self)

    def __and__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_and", self, other)

    def __rand__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_and", other, self)

    def __or__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_or", self, other)

    def __ror__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_or", other, self)

    def __xor__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_xor", self, other)

    def __rxor__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_xor", other, self)

    def __lshift__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_left_shift", self, other)

    def __rlshift__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_left_shift", other, self)

    def __rshift__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_right_shift", self, other)

    def __rrshift__(self, other: TensorLike, /) -> Tensor:
        return apply("bitwise_right_shift", other, self)

    def __lt__(self, other: TensorLike, /) -> Tensor:
        return apply("less", self, other)

    def __le__(self, other: TensorLike, /) -> Tensor:
        return apply("less_equal", self, other)

    def __gt__(self, other: TensorLike, /) -> Tensor:
        return apply("greater", self, other)

    def __ge__(self, other: TensorLike, /) -> Tensor:
        return apply("greater_equal", self, other)

    def __eq__(self, other: Any, /) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None or isinstance(other, str) else apply("equal", self, other)

    def __ne__(self, other: Any, /) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None or isinstance(other, str) else apply("not_equal", self, other)

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __pos__(self) -> Tensor:
        return apply("positive", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __invert__(self) -> Tensor:
        return apply("bitwise_invert", self)

    def __hash__(self) -> int:
        return id(self)
