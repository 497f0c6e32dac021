"""From Python's values to the arguments of an op, and from its results to tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._dtypes import DType, DTypeLike, as_dtype, bfloat16, complex64, float32, int64, short_name
from ._errors import invalid
from ._size import Listed, Size, listed

if TYPE_CHECKING:
    from ._tensor import Tensor, TensorLike

_tensor_class: type[Tensor]
_new = object.__new__
_record = _native.apply


def register(tensor_class: type[Tensor]) -> None:
    global _tensor_class
    _tensor_class = tensor_class
    _native.register(tensor_class, _converted)


def wrap(handle: _native.Tensor) -> Tensor:
    made = _new(_tensor_class)
    made._handle = handle
    return made


def apply(op: str, *arguments: object) -> Tensor:
    made = _new(_tensor_class)
    made._handle = _record(op, arguments)
    return made


def apply_several(op: str, *arguments: object) -> tuple[Tensor, ...]:
    return tuple(map(wrap, _native.apply_several(op, arguments)))


def _holds_tensors(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return bool(value) and any(map(_holds_tensors, value if len(value) < 100 else (value[0], value[-1])))
    return isinstance(value, (_tensor_class, Size))


def _is_number(value: object) -> bool:
    """NumPy would turn None into NaN, and parse a string."""
    return hasattr(value, "__float__")


def from_numbers(numbers: Any, dtype: DTypeLike | None, what: str) -> _native.Tensor:
    """Python's numbers, or nested lists of them or of tensors. Without a dtype, floats are f32 and integers i64."""
    if _holds_tensors(numbers):
        entries = Tensors(handle_of(entry, dtype) for entry in numbers) if dtype else as_tensors(numbers)
        stacked = _record("stack", (entries, 0))
        return stacked.cast(short_name(dtype)) if dtype else stacked
    try:
        array = np.asarray(numbers)
    except ValueError as error:
        raise invalid(f"{what} is not regular: {error}", "give lists of equal lengths") from error
    wanted = as_dtype(dtype) if dtype else {"f": float32, "c": complex64}.get(array.dtype.kind)
    if wanted and wanted.kind in "iu" and array.dtype.kind == "f":
        # NumPy makes floats of integers that have no common dtype.
        array = np.asarray(numbers, object)
    elif wanted and wanted.kind in "fc" and array.dtype.kind == "O" and all(map(_is_number, array.flat)):
        array = array.astype(np.float64)
    elif array.dtype.kind not in "biufc" or (wanted and wanted.kind != "c" and array.dtype.kind == "c"):
        raise invalid(
            f"{what} is a {type(numbers).__name__} that holds {array.dtype}", "give an array of numbers", "DType"
        )
    if wanted is None:
        return _native.Tensor(array)
    if wanted == bfloat16 or wanted.kind == "V":
        return _native.Tensor(array).cast(wanted.short_name)
    if wanted.kind in "iu" and array.size:
        limits = np.iinfo(wanted.name)
        with np.errstate(invalid="ignore"):
            misfits = array[(array < limits.min) | (array > limits.max) | (array % 1 != 0)]
        if misfits.size:
            message = f"{what} holds {misfits[0]}, which is not a value of {wanted}"
            raise invalid(message, f"give values of {wanted}", "Overflow")
    with np.errstate(over="ignore"):
        return _native.Tensor(array.astype(wanted.name))


def handle_of(value: TensorLike, dtype: DTypeLike | None = None) -> _native.Tensor:
    """Plain numbers take `dtype`, and an array keeps its own."""
    if isinstance(value, _tensor_class):
        return value._handle
    if isinstance(value, Size):
        return _record("filled", (Listed(), value._handle, short_name(dtype or int64)))
    return _native.Tensor(np.asarray(value)) if hasattr(value, "dtype") else from_numbers(value, dtype, "a tensor")


class Tensors(list[_native.Tensor]):
    """Several tensors, where a plain list would be one tensor's elements."""


def _converted(argument: Any, among: Sequence[Any]) -> object:
    if isinstance(argument, Size):
        return argument._handle
    if isinstance(argument, (Listed, Tensors)):
        return argument
    return _operand(argument, None if _is_typed(argument) else _last_inexact_dtype(among))


def _last_inexact_dtype(operands: Sequence[Any]) -> DType | None:
    dtypes = (as_dtype(each.dtype) for each in reversed(operands) if hasattr(each, "dtype"))
    return next((dtype for dtype in dtypes if dtype.kind in "fVc"), None)


def _is_typed(argument: Any) -> bool:
    return hasattr(argument, "dtype") or isinstance(argument, Size)


def _operand(argument: Any, inexact: DType | None) -> _native.Tensor:
    """Plain numbers take the `inexact` dtype of another operand. Beside integers they stay i64, as in NumPy."""
    made = handle_of(argument)
    if inexact is None or _is_typed(argument):
        return made
    is_held = inexact.kind == "c" or as_dtype(made.dtype()).kind != "c"
    return from_numbers(argument, inexact, "a tensor") if is_held else made


def as_tensors(values: Iterable[TensorLike]) -> Tensors:
    given = list(values)
    inexact = None if all(map(_is_typed, given)) else _last_inexact_dtype(given)
    return Tensors(_operand(value, inexact) for value in given)


def as_indices(indices: TensorLike) -> _native.Tensor:
    is_empty_list = isinstance(indices, (list, tuple, range)) and not np.size(indices)
    return handle_of(indices, int64 if is_empty_list else None)


def dtype_or_none(dtype: DTypeLike | None) -> str | None:
    return None if dtype is None else short_name(dtype)


def _ends_of_each(entries: Iterable[Any]) -> Listed:
    """Two numbers for each axis, from one or two."""
    pairs = [list(entry) if np.iterable(entry) else [entry] for entry in entries]
    if any(len(pair) not in (1, 2) for pair in pairs):
        raise invalid(f"{pairs} is not a padding", "give one number or a pair for each axis")
    return listed([pair[0], pair[-1]] for pair in pairs)


def as_padding(given: Any) -> object:
    """A word, one number, or an entry for each axis."""
    if isinstance(given, str):
        return given
    return _ends_of_each(given) if np.iterable(given) else listed([given])


def as_widths(given: Any) -> Listed:
    """As NumPy's `pad` takes them."""
    return _ends_of_each(given if np.iterable(given) and any(map(np.iterable, given)) else [given])
