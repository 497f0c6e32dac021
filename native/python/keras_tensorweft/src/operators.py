"""Gives `Array` its operators, which are Keras' ops, and makes the methods that it inherits give arrays."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from keras.src.backend.common import KerasTensor

from tensorweft import Tensor

from .array import Array, arrays_in, as_array, plain, tensor
from .ops import arithmetic, products, reductions

_REFLECTED = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "floordiv": arithmetic.floor_divide,
    "mod": arithmetic.mod,
    "pow": arithmetic.power,
    "matmul": products.matmul,
    "and": arithmetic.bitwise_and,
    "or": arithmetic.bitwise_or,
    "xor": arithmetic.bitwise_xor,
}
_COMPARISONS = {
    "eq": arithmetic.equal,
    "ne": arithmetic.not_equal,
    "lt": arithmetic.less,
    "le": arithmetic.less_equal,
    "gt": arithmetic.greater,
    "ge": arithmetic.greater_equal,
}
_INHERITED = ("__neg__", "__pos__", "__abs__", "__invert__", "__lshift__", "__rshift__", "__copy__", "__deepcopy__")


def _operator(op: Callable[[Any, Any], Tensor], is_reflected: bool = False) -> Callable[[Array, Any], Any]:
    def operator(self: Array, other: Any) -> Any:
        if other is None or isinstance(other, (str, KerasTensor)):
            return NotImplemented
        return as_array(op(other, self) if is_reflected else op(self, other))

    return operator


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments, **named: arrays_in(function(plain(self), *arguments, **named))


def install() -> None:
    for name, member in inspect.getmembers(Tensor):
        if inspect.isfunction(member) and name not in vars(Array) and (name[0] != "_" or name in _INHERITED):
            setattr(Array, name, _method(member))
    members: dict[str, Any] = {
        name: property(_method(getattr(Tensor, name).fget)) for name in ("T", "mT", "real", "imag")
    }
    members |= {f"__{name}__": _operator(op) for name, op in (_REFLECTED | _COMPARISONS).items()}
    members |= {f"__r{name}__": _operator(op, is_reflected=True) for name, op in _REFLECTED.items()}
    members |= {"sum": _method(reductions.sum), "mean": _method(reductions.mean), "astype": _method(tensor)}
    for name, member in members.items():
        setattr(Array, name, member)
