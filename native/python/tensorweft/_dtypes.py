"""The types of elements."""

from __future__ import annotations

import builtins
import functools
from dataclasses import dataclass
from typing import Any, Union

import numpy as np
import numpy.typing

from . import _native
from ._errors import invalid


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """The type of a tensor's elements. It equals its short name, such as "f32", and NumPy's dtype and name."""

    __module__ = "tensorweft"
    short_name: str
    name: str
    """NumPy's name for it."""
    kind: str
    """NumPy's letter: "b", "i", "u", "f" or "c"; or "V" for one that can only be kept and cast."""
    itemsize: int

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's dtype, which its functions then take this one for."""
        return np.dtype(self.name)

    def __eq__(self, other: Any) -> builtins.bool:
        if isinstance(other, (DType, str)):
            return _BY_NAME.get(str(other)) is self
        try:
            return other is not None and np.dtype(other).name == self.name
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self.short_name)

    def __repr__(self) -> str:
        return self.short_name

    def __format__(self, specification: str) -> str:
        return format(self.short_name, specification)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.short_name,)


DTypeLike = Union[DType, numpy.typing.DTypeLike]

_BY_NAME: dict[str, DType] = {}


def _declared(short: str, name: str, kind: str, itemsize: int) -> DType:
    dtype = DType(short, name, kind, itemsize)
    _BY_NAME[short] = _BY_NAME[name] = dtype
    return dtype


bool = _declared("bool", "bool", "b", 1)
int8, int16, int32, int64 = (_declared(f"i{bits}", f"int{bits}", "i", bits // 8) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_declared(f"u{bits}", f"uint{bits}", "u", bits // 8) for bits in (8, 16, 32, 64))
float16, float32, float64 = (_declared(f"f{bits}", f"float{bits}", "f", bits // 8) for bits in (16, 32, 64))
complex64, complex128 = (_declared(f"c{bits}", f"complex{bits}", "c", bits // 8) for bits in (64, 128))
bfloat16 = _declared("bf16", "bfloat16", "f", 2)

_NUMBERS = (builtins.bool, int, float, complex)
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def as_dtype(dtype: Any) -> DType:
    """From a short name, or anything that NumPy takes."""
    if isinstance(dtype, DType):
        return dtype
    # NumPy reads "i8" as eight bytes, so no string goes through it.
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in _BY_NAME:
        short = _native.common_dtype(name, name)
        _BY_NAME[name] = _BY_NAME.get(short) or _declared(short, name, "V", 1)
    return _BY_NAME[name]


def short_name(dtype: Any) -> str:
    return as_dtype(dtype).short_name


def _dtype_of(given: Any) -> DType:
    return as_dtype(given if isinstance(given, (type, DType)) else getattr(given, "dtype", given))


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that an op gives for these tensors, dtypes and numbers."""
    if not arrays_and_dtypes:
        raise invalid("result_type is given nothing", "give a tensor or a dtype")
    is_number = [type(each) in _NUMBERS for each in arrays_and_dtypes]
    dtypes = [_dtype_of(each).short_name for each, skipped in zip(arrays_and_dtypes, is_number) if not skipped]
    result = _native.Tensor(np.zeros((), builtins.bool)).cast(
        functools.reduce(_native.common_dtype, dtypes or ["bool"])
    )
    for each, counts in zip(arrays_and_dtypes, is_number):
        if counts:
            result = _native.apply("mul", (result, type(each)()))
    return as_dtype(result.dtype())


def can_cast(from_: Any, to: Any, /) -> builtins.bool:
    """Whether type promotion leads from the one to the other."""
    return result_type(_dtype_of(from_), to) == as_dtype(to)


def isdtype(dtype: Any, kind: Any) -> builtins.bool:
    """Whether `dtype` is a dtype, or of a kind such as "integral" or "real floating", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind in _KINDS:
        return as_dtype(dtype).kind in _KINDS[kind]
    return as_dtype(dtype) == as_dtype(kind)


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a float dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a float dtype or tensor, or of the parts of a complex one."""
    dtype = _dtype_of(type)
    if dtype == bfloat16:
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype)
    info = np.finfo(dtype.name)
    return FloatInfo(
        info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), as_dtype(info.dtype)
    )


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype or tensor."""
    dtype = _dtype_of(type)
    info = np.iinfo(dtype.name)
    return IntegerInfo(info.bits, info.max, info.min, dtype)
