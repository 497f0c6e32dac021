"""Elementwise ops of one operand."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend.common import standardize_dtype

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, single, tensor

# Enough for f32 up to where I₀ overflows.
_BESSEL_NODES = 64


def _of(convert: Callable[[Any], Tensor], op: Callable[[Tensor], Tensor]) -> Callable[[Any], Tensor]:
    return lambda x: op(convert(x))


arccos = _of(floats, tw.acos)
arccosh = _of(floats, tw.acosh)
arcsin = _of(floats, tw.asin)
arcsinh = _of(floats, tw.asinh)
arctan = _of(floats, tw.atan)
arctanh = _of(floats, tw.atanh)
angle = _of(floats, tw.angle)
ceil = _of(floats, tw.ceil)
cos = _of(floats, tw.cos)
cosh = _of(floats, tw.cosh)
exp = _of(floats, tw.exp)
expm1 = _of(floats, tw.expm1)
floor = _of(floats, tw.floor)
log = _of(floats, tw.log)
log10 = _of(floats, tw.log10)
log1p = _of(floats, tw.log1p)
log2 = _of(floats, tw.log2)
reciprocal = _of(floats, tw.reciprocal)
sin = _of(floats, tw.sin)
sinh = _of(floats, tw.sinh)
sqrt = _of(floats, tw.sqrt)
tan = _of(floats, tw.tan)
tanh = _of(floats, tw.tanh)

abs = absolute = _of(tensor, tw.abs)
bitwise_invert = bitwise_not = _of(tensor, tw.bitwise_invert)
conj = conjugate = _of(tensor, tw.conj)
copy = _of(tensor, Tensor.copy)
imag = _of(tensor, tw.imag)
isfinite = _of(tensor, tw.isfinite)
isinf = _of(tensor, tw.isinf)
isnan = _of(tensor, tw.isnan)
isneginf = _of(floats, lambda x: x == -math.inf)
isposinf = _of(floats, lambda x: x == math.inf)
isreal = _of(tensor, lambda x: x.imag == 0)
logical_not = _of(tensor, tw.logical_not)
negative = _of(tensor, tw.negative)
real = _of(tensor, tw.real)
sign = _of(tensor, tw.sign)
signbit = _of(floats, tw.signbit)
square = _of(tensor, lambda x: x.cast("int32") if x.dtype == "bool" else x.square())
trunc = _of(tensor, lambda x: x.trunc() if x.dtype.kind == "f" else x)


def round(x: Any, decimals: int = 0) -> Tensor:
    x = tensor(x)
    if x.dtype.kind in "iu" and decimals < 0:
        return x.cast("float64").round(decimals=decimals).cast(x.dtype)
    return x if x.dtype.kind in "biu" else x.round(decimals=decimals)


def sinc(x: Any) -> Tensor:
    x = floats(x)
    turn = math.pi * single(tw.where(x == 0, 1, x))
    return tw.where(x == 0, 1, turn.sin() / turn).cast(x.dtype)


def i0(x: Any) -> Tensor:
    """The mean of exp(x cos θ) over half a turn, by the midpoint rule, which converges geometrically."""
    x = floats(x)
    magnitude = single(x).abs()
    drops = np.cos((np.arange(_BESSEL_NODES) + 0.5) * math.pi / _BESSEL_NODES) - 1
    scaled = (magnitude[..., None] * tensor(drops, magnitude.dtype)).exp().mean(-1)
    root = (magnitude / 2).exp()
    return (scaled * root * root).cast(x.dtype)


def nan_to_num(x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    x = tensor(x)
    if x.dtype.kind != "f":
        return x
    limits = tw.finfo(x)
    finite = tw.where(x == math.inf, limits.max if posinf is None else posinf, x)
    finite = tw.where(x == -math.inf, limits.min if neginf is None else neginf, finite)
    return tw.where(x.is_nan(), nan, finite)


def view(x: Any, dtype: Any = None) -> Tensor:
    """Bits have no gradient. They are read at once."""
    x = tensor(x)
    if dtype is None:
        return x
    return tensor(np.asarray(x).astype(x.dtype.name).view(standardize_dtype(dtype)), dtype)
