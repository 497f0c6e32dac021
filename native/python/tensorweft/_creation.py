"""Functions that make tensors. Floats are f32 and integers i64, unless a dtype is given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, Union

import numpy as np

from . import _dtypes, _native
from ._apply import apply, apply_several, as_tensors, dtype_or_none, handle_of, wrap
from ._device import Device
from ._dlpack import from_dlpack
from ._dtypes import DType, DTypeLike, as_dtype, complex64, float32, float64, int64, short_name
from ._errors import invalid, whole
from ._size import Size, integer, listed
from ._tensor import Tensor, TensorLike

Shape = Union[int, Size, Sequence[Union[int, Size]]]
Place = Union[Device, str, None]


def placed(x: Tensor, device: Place) -> Tensor:
    return x if device is None else x.to_device(device)


def tensor(data: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of a copy of `data`. An array keeps its dtype; Python's floats become f32 and its integers i64."""
    wanted = dtype_or_none(dtype)
    made = handle_of(data, wanted).detached()
    return wrap(made.cast(wanted) if wanted else made)


def asarray(obj: Any, /, *, dtype: DTypeLike | None = None, device: Place = None, copy: bool | None = None) -> Tensor:
    """`tensor`, but a tensor is its own result if it can be. `copy=False` shares an array, as does `from_dlpack`."""
    if isinstance(obj, (bytes, bytearray, memoryview)) or hasattr(obj, "buffer_info"):
        obj = np.asarray(memoryview(obj))
    is_foreign = hasattr(obj, "__dlpack__") and not isinstance(obj, (Tensor, np.ndarray))
    if is_foreign or (copy is False and isinstance(obj, np.ndarray)):
        obj = from_dlpack(obj, copy=copy is not False)
    is_as_wanted = (
        isinstance(obj, Tensor) and dtype_or_none(dtype) in (None, obj.dtype) and device in (None, obj.device)
    )
    if is_as_wanted and not copy:
        return obj  # type: ignore[no-any-return]
    if copy is False:
        raise invalid("such a tensor cannot be made without a copy", "leave `copy` out")
    return placed(tensor(obj, dtype), device)


def array(obj: Any, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """NumPy's name for `tensor`."""
    return asarray(obj, dtype=dtype, device=device, copy=True)


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True, device: Place = None) -> Tensor:
    """`x` in another dtype. Floats become integers by dropping their fraction and saturating; integers wrap."""
    return asarray(asarray(x).astype(dtype, copy=copy), device=device)


def _filled(shape: Shape, value: Any, dtype: DTypeLike | None, device: Place) -> Tensor:
    return placed(apply("filled", listed([shape]), value, short_name(float32 if dtype is None else dtype)), device)


def full(shape: Any, fill_value: Any, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A tensor whose every element is `fill_value`, and has its kind.

    As in Rust and TypeScript, the value may come before a list of sizes; the dtype is then f32 by default.
    """
    if isinstance(fill_value, (list, tuple)) and not np.iterable(shape):
        return _filled(fill_value, shape, dtype, device)
    by_kind: dict[type, DType] = {bool: _dtypes.bool, int: int64, Size: int64, complex: complex64}
    natural = getattr(fill_value, "dtype", by_kind.get(type(fill_value), float32))
    return _filled(shape, fill_value, natural if dtype is None else dtype, device)


def zeros(shape: Shape, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A tensor of zeros."""
    return _filled(shape, 0, dtype, device)


def ones(shape: Shape, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A tensor of ones."""
    return _filled(shape, 1, dtype, device)


def empty(shape: Shape, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A tensor of zeros, which takes no memory until it is computed."""
    return _filled(shape, 0, dtype, device)


def full_like(x: TensorLike, /, fill_value: Any, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """A tensor of the shape, dtype and device of `x`, whose every element is `fill_value`."""
    like = asarray(x) if dtype is None else apply("full_like", x, 0).real.cast(dtype)
    return placed(apply("full_like", like, fill_value), device)


def zeros_like(x: TensorLike, /, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """Zeros of the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: TensorLike, /, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """Ones of the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype, device=device)


def empty_like(x: TensorLike, /, dtype: DTypeLike | None = None, *, device: Place = None) -> Tensor:
    """The same as `zeros_like`."""
    return full_like(x, 0, dtype, device=device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None, *, device: Place = None
) -> Tensor:
    """The numbers from `start` up to `stop`, in steps of `step`. With one number or size, those from 0 up to it."""
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = (each.item() if hasattr(each, "item") else each for each in (start, stop, step))
    if step == 0:
        raise invalid("the step of arange is 0", "give a step that leads from start to stop")
    if any(isinstance(each, float) for each in (start, stop, step)):
        count = max(math.ceil((stop - start) / step), 0)
        wanted = short_name(float32 if dtype is None else dtype)
        return placed(apply("linspace", float(start), start + count * float(step), count, False, wanted), device)
    count = (stop - start + step - (1 if step > 0 else -1)) // step
    numbers = wrap(_native.Tensor.arange(integer(count if isinstance(count, Size) else max(count, 0))))
    if not isinstance(count, Size) and max(abs(start), abs(start + count * step)) >> 63:
        is_float = dtype is not None and as_dtype(dtype).kind == "f"
        numbers = numbers.cast(float64 if is_float else "u64")
        start, step = (float(each) if is_float else each % (1 << 64) for each in (start, step))
    if step != 1:
        numbers = numbers * step
    if isinstance(start, Size) or start != 0:
        numbers = numbers + start
    return placed(numbers if dtype is None else numbers.cast(dtype), device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: Place = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` numbers in equal steps from `start` to `stop`, which is left out unless it is the `endpoint`."""
    is_complex = isinstance(start, complex) or isinstance(stop, complex)
    wanted = short_name((complex64 if is_complex else float32) if dtype is None else dtype)
    if not is_complex:
        return placed(
            apply("linspace", float(start.real), float(stop.real), whole("num", num), bool(endpoint), wanted), device
        )
    real = linspace(start.real, stop.real, num, dtype=float64, endpoint=endpoint)
    imaginary = linspace(start.imag, stop.imag, num, dtype=float64, endpoint=endpoint)
    return placed(apply("complex", real, imaginary).cast(wanted), device)


def eye(
    n_rows: int | Size,
    n_cols: int | Size | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: Place = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`, which counts upward from the main one."""
    columns = None if n_cols is None else integer(n_cols)
    return placed(
        apply("eye", integer(n_rows), columns, integer(k), short_name(float32 if dtype is None else dtype)), device
    )


def meshgrid(*arrays: TensorLike, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """For each of some vectors, its elements along one axis of their grid. With "xy", the first runs along the rows."""
    return apply_several("meshgrid", as_tensors(arrays), indexing)
