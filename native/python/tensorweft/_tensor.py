"""The lazy tensor."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._device import Device, as_device
from ._errors import invalid
from ._ops import Ops
from ._size import Listed, Size, integer, size_from

TensorLike = Union["Tensor", ArrayLike, Size]
Axes = Union[int, Sequence[int], None]

_NUMPY_NAMES = {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)}


def dtype_name(dtype: DTypeLike) -> str:
    # NumPy reads "i8" as eight bytes, so no string goes through it.
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def from_numbers(numbers: object, dtype: str | None, what: str) -> _native.Tensor:
    """Python's numbers, or nested lists of them. Without a dtype, floats are f32 and integers i64."""
    array = np.asarray(numbers)
    if array.dtype.kind not in "biuf":
        raise invalid(f"{what} is a {type(numbers).__name__} that holds {array.dtype}", "give an array of numbers")
    dtype = dtype or ("f32" if array.dtype.kind == "f" else array.dtype.name)
    name = _NUMPY_NAMES.get(dtype, dtype)
    if name != "bool" and name not in _NUMPY_NAMES.values():
        return _native.Tensor(array).cast(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(name)
    if converted.dtype.kind != "f" and (converted != array).any():
        raise invalid(
            f"{what} holds {array[converted != array][0]}, which is not a value of {dtype}", f"give values of {dtype}"
        )
    return _native.Tensor(converted)


def handle_of(value: TensorLike, dtype: str | None = None) -> _native.Tensor:
    """Plain numbers take `dtype`, and an array keeps its own."""
    if isinstance(value, Tensor):
        return value._handle
    if isinstance(value, Size):
        return _native.apply("add", [_native.Tensor.full(0, [], dtype or "i64"), value._handle])
    if dtype and isinstance(value, (int, float)):
        return _native.Tensor.full(value, [], dtype)
    return _native.Tensor(np.asarray(value)) if hasattr(value, "dtype") else from_numbers(value, dtype, "a tensor")


def wrap(handle: _native.Tensor) -> Tensor:
    made = object.__new__(Tensor)
    made._handle = handle
    return made


def _passed(argument: Any, among: Sequence[Any]) -> object:
    if isinstance(argument, (Tensor, Size)):
        return argument._handle
    if argument is None or isinstance(argument, (int, float, Listed, _native.Size)):
        return argument
    if hasattr(argument, "dtype"):
        return handle_of(argument)
    # A list of numbers takes the dtype of the last operand that has one, other than a mask.
    dtypes = (dtype_name(other.dtype) for other in reversed(among) if hasattr(other, "dtype"))
    return from_numbers(argument, next((dtype for dtype in dtypes if dtype != "bool"), None), "a tensor")


class Tensor(Ops):
    """An n-dimensional array on some device, from `tensor`, `full`, `arange` or an op. It never changes.

    Ops only record what to compute, and raise at once if their operands do not fit. Reading a value runs the whole
    expression as fused kernels. Shapes broadcast as in NumPy. Dtypes mix only in a division by or of integers. A plain
    number takes the tensor's dtype, except that a float makes floats of integers.
    """

    __slots__ = ("_handle",)
    __module__ = "tensorweft"
    # So that an array on the left of an operator gives a tensor too.
    __array_priority__ = 100
    _handle: _native.Tensor

    def __init__(self) -> None:
        raise TypeError("make a tensor with tensorweft.tensor(data)")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. Inside `jit`, one that may vary is a `Size`."""
        return tuple(map(size_from, self._handle.shape()))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """Such as "f32", "bf16", "i64" or "bool"."""
        return self._handle.dtype()

    @property
    def device(self) -> str:
        """The id of the device where it is, or will be computed."""
        return self._handle.device()

    def to(self, device: Device | str) -> Tensor:
        """This tensor on `device`, where ops on it then run."""
        return wrap(self._handle.to(as_device(device)._handle))

    def eval(self) -> Tensor:
        """Computes it and keeps the value on its device. In a loop, call this on what is carried over."""
        _native.eval_all([self._handle])
        return self

    def numpy(self) -> NDArray[Any]:
        """Its elements in a new array, which is float32 where NumPy lacks the dtype."""
        return self._handle.numpy()

    def item(self) -> Any:
        """Its one element, as a Python number."""
        return self.numpy().item()

    def cast(self, dtype: DTypeLike) -> Tensor:
        """Floats become integers by dropping their fraction and saturating; integers wrap."""
        return wrap(self._handle.cast(dtype_name(dtype)))

    def _apply(self, op: str, *arguments: object) -> Tensor:
        return wrap(_native.apply(op, [_passed(argument, arguments) for argument in arguments]))

    def _indices(self, indices: TensorLike) -> Tensor:
        return wrap(handle_of(indices))

    def __getitem__(self, key: Any) -> Tensor:
        """By integers, slices, None and `...`, as in NumPy. For an array of positions there is `take`."""
        parts = key if isinstance(key, tuple) else (key,)
        left = self.ndim - sum(part is not None and part is not ... for part in parts)
        if left < 0 or sum(part is ... for part in parts) > 1:
            raise IndexError(f"{key!r} does not fit the shape {self.shape}")
        result, axis = self, 0
        for part in parts:
            if part is ...:
                axis += left
            elif part is None:
                result, axis = result.unsqueeze(axis), axis + 1
            elif isinstance(part, slice):
                result, axis = result._picked(axis, part), axis + 1
            elif isinstance(part, (int, np.integer, Size)) and not isinstance(part, bool):
                result = result._at(axis, part)
            else:
                raise TypeError(f"a tensor cannot be indexed by a {type(part).__name__}; use take or select")
        return result

    def _picked(self, axis: int, part: slice) -> Tensor:
        step = 1 if part.step is None else operator.index(part.step)
        if step > 0:
            within = self.slice(axis, 0 if part.start is None else part.start, part.stop)
        elif step < 0:
            # The same positions going up. After -1 comes the end of the axis, not 0.
            start = -1 if part.start is None else operator.index(part.start)
            stop = None if part.stop is None else operator.index(part.stop)
            low = 0 if stop is None else self.shape[axis] if stop == -1 else stop + 1
            within = self.slice(axis, low, None if start == -1 else start + 1)
        else:
            raise ValueError("slice step cannot be zero")
        return within if step == 1 else within._strided(axis, step)

    def _strided(self, axis: int, step: int) -> Tensor:
        length: Any = self.shape[axis]
        if not isinstance(length, Size):
            return self.take(axis, np.array(range(length)[::step], np.int64))
        count = (length + abs(step) - 1) // abs(step)
        offsets = wrap(_native.Tensor.arange(integer(count))) * step
        return self.take(axis, offsets if step > 0 else offsets + (length - 1))

    def _at(self, axis: int, index: Any) -> Tensor:
        length: Any = self.shape[axis]
        if isinstance(length, Size) or isinstance(index, Size):
            position = index if isinstance(index, Size) or index >= 0 else length + index
        else:
            position = range(length)[index]
        return self.slice(axis, position, position + 1).squeeze(axis)

    def __add__(self, other: TensorLike) -> Tensor:
        return self.add(other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return self._apply("add", other, self)

    def __sub__(self, other: TensorLike) -> Tensor:
        return self.sub(other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return self._apply("sub", other, self)

    def __mul__(self, other: TensorLike) -> Tensor:
        return self.mul(other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return self._apply("mul", other, self)

    def __truediv__(self, other: TensorLike) -> Tensor:
        """True division. Integers of up to 16 bits give f32, and wider ones f64."""
        return self.div(other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return self._apply("div", other, self)

    def __pow__(self, other: TensorLike) -> Tensor:
        return self.pow(other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return self._apply("pow", other, self)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return self.matmul(other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return self._apply("matmul", other, self)

    def __neg__(self) -> Tensor:
        return self.neg()

    def __abs__(self) -> Tensor:
        return self.abs()

    def __lt__(self, other: TensorLike) -> Tensor:
        return self.less(other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return self.greater(other)

    def __le__(self, other: TensorLike) -> Tensor:
        return self.less(other).select(True, self.equal(other))

    def __ge__(self, other: TensorLike) -> Tensor:
        return self.greater(other).select(True, self.equal(other))

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else self.equal(other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else self.equal(other).equal(False)

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor's elements cannot be had without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{list(self.shape)} on {self.device}>"
