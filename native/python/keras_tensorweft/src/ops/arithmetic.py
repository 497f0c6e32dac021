"""Elementwise ops of several operands."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from keras.src.backend.common.backend_utils import vectorize_impl

import tensorweft as tw
from tensorweft import Tensor

from ..array import arrays_in, floating, promoted, single, tensor


def _counting(dtype: str) -> str:
    return "int32" if dtype == "bool" else dtype


def _promoting(op: Callable[[Tensor, Any], Tensor], to: Callable[[str], str] | None = None) -> Callable[..., Tensor]:
    def binary(x1: Any, x2: Any) -> Tensor:
        if type(x2) in (int, float) and isinstance(x1, Tensor) and x1.dtype.kind == "f":
            return op(x1, x2)
        return op(*promoted(x1, x2, to=to))

    return binary


add = _promoting(tw.add)
subtract = _promoting(tw.subtract)
multiply = _promoting(tw.multiply)
divide = true_divide = _promoting(tw.divide, floating)
floor_divide = _promoting(tw.floor_divide, _counting)
mod = _promoting(tw.remainder, _counting)
power = _promoting(tw.pow, _counting)
maximum = _promoting(tw.maximum)
minimum = _promoting(tw.minimum)
arctan2 = _promoting(tw.atan2, floating)
hypot = _promoting(tw.hypot, floating)
copysign = _promoting(tw.copysign, floating)
nextafter = _promoting(tw.nextafter, floating)
logaddexp = _promoting(tw.logaddexp, floating)
equal = _promoting(tw.equal)
not_equal = _promoting(tw.not_equal)
less = _promoting(tw.less)
less_equal = _promoting(tw.less_equal)
greater = _promoting(tw.greater)
greater_equal = _promoting(tw.greater_equal)
logical_and = _promoting(tw.logical_and, lambda _: "bool")
logical_or = _promoting(tw.logical_or, lambda _: "bool")
logical_xor = _promoting(tw.logical_xor, lambda _: "bool")
bitwise_and = _promoting(tw.bitwise_and)
bitwise_or = _promoting(tw.bitwise_or)
bitwise_xor = _promoting(tw.bitwise_xor)
bitwise_left_shift = left_shift = _promoting(tw.bitwise_left_shift, _counting)
bitwise_right_shift = right_shift = _promoting(tw.bitwise_right_shift, _counting)


def logaddexp2(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2, to=floating)
    return (tw.logaddexp(single(a) * math.log(2), single(b) * math.log(2)) / math.log(2)).cast(a.dtype)


def divide_no_nan(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2, to=floating)
    return tw.where(b == 0, 0, a / tw.where(b == 0, 1, b))


def heaviside(x1: Any, x2: Any) -> Tensor:
    x, at_zero = promoted(x1, x2, to=floating)
    return tw.where(x == 0, at_zero, tw.where(x.is_nan(), x, (x > 0).cast(x.dtype)))


def ldexp(x1: Any, x2: Any) -> Tensor:
    exponent = tensor(x2)
    if exponent.dtype.kind not in "biu":
        raise TypeError(f"ldexp exponent must be an integer type. Received: x2 dtype={exponent.dtype.name}")
    x, exponent = promoted(x1, exponent, to=floating)
    half = (single(exponent) / 2).floor()
    return (single(x) * 2.0**half * 2.0 ** (single(exponent) - half)).cast(x.dtype)


def gcd(x1: Any, x2: Any) -> Tensor:
    def euclid(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        a, b = pair
        return tw.where(b == 0, a, b), a % b

    pair = tuple(map(abs, tw.broadcast_arrays(*promoted(x1, x2))))
    divisor: Tensor = tw.while_loop(lambda pair: pair[1].any(), euclid, pair)[0]
    return divisor


def lcm(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2)
    return abs(a // gcd(a, b) * b)


def isclose(x1: Any, x2: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = promoted(x1, x2)
    is_close = tw.isclose(single(a), single(b), rtol, atol)
    return is_close | (a.is_nan() & b.is_nan()) if equal_nan else is_close


def clip(x: Any, x_min: Any, x_max: Any) -> Tensor:
    x = tensor(x)
    x = tensor(x, _counting(x.dtype.name))
    x = x if x_min is None else maximum(x, x_min)
    return x if x_max is None else minimum(x, x_max)


def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    condition = tensor(condition, "bool")
    if x1 is None and x2 is None:
        return tuple(positions.cast("int32") for positions in condition.nonzero())
    if x1 is None or x2 is None:
        raise ValueError("`x1` and `x2` either both should be `None` or both should have non-None value.")
    return tw.where(condition, *promoted(x1, x2))


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    result, *choices = promoted(default, *choicelist)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = tw.where(tensor(condition, "bool"), choice, result)
    return result


def vectorize(pyfunc: Callable[..., Any], *, excluded: Any = None, signature: str | None = None) -> Any:
    def vmap(function: Callable[..., Any], in_axes: Any) -> Callable[..., Any]:
        mapped = tw.vmap(functools.wraps(function)(lambda *entries: function(*arrays_in(entries))), in_axes)
        return lambda *arguments: arrays_in(mapped(*arguments))

    return vectorize_impl(pyfunc, vmap, excluded=excluded, signature=signature)
