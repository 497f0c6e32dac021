"""The lazy tensor."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Union

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _dlpack, _native
from ._apply import apply, as_indices, handle_of, register, wrap
from ._device import Device, as_device
from ._dtypes import DType, DTypeLike, as_dtype, short_name
from ._errors import invalid
from ._indexing import parts_of
from ._operators import Operators
from ._ops.methods import Ops
from ._size import Size, size_from

TensorLike = Union["Tensor", ArrayLike, Size]
Axes = Union[int, Sequence[int], None]

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
# The references to `self` in a method of a tensor that has no name: the call's own, and that of `getrefcount`.
_UNNAMED_REFERENCES = 2


class Tensor(Operators, Ops):
    """An n-dimensional array on some device, as in NumPy and the Python array API standard.

    Ops only record what to compute, and raise at once if their operands do not fit. Reading a value runs the whole
    expression as fused kernels. Only `x[key] = value` changes a tensor, and never one that was made from it before.
    """

    __slots__ = ("__weakref__", "_handle", "_source")
    __module__ = "tensorweft"
    # So that an array on the left of an operator gives a tensor too.
    __array_priority__ = 100
    _handle: _native.Tensor
    _source: tuple[weakref.ref[Tensor], tuple[list[object], ...]]
    """What a slice was taken from, and each index that leads from there to it."""

    def __init__(self) -> None:
        raise TypeError("make a tensor with tensorweft.asarray(data)")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis. Inside `jit`, one that may vary is a `Size`."""
        return tuple(map(size_from, self._handle.shape()))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._handle.shape())

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> DType:
        """Such as "f32", "bf16", "i64", "c64" or "bool"."""
        return as_dtype(self._handle.dtype())

    @property
    def device(self) -> str:
        """The id of the device where it is, or will be computed."""
        return self._handle.device()

    @property
    def T(self) -> Tensor:
        """With its axes in reverse order."""
        return self.permute(range(self.ndim)[::-1])

    @property
    def mT(self) -> Tensor:
        """With its last two axes swapped."""
        return apply("transpose", self)

    @property
    def real(self) -> Tensor:
        """The real parts."""
        return apply("real", self)

    @property
    def imag(self) -> Tensor:
        """The imaginary parts."""
        return apply("imag", self)

    def to(self, device: Device | str) -> Tensor:
        """This tensor on `device`, where ops on it then run."""
        return wrap(self._handle.to(as_device(device)._handle))

    def to_device(self, device: Device | str, /, *, stream: None = None) -> Tensor:
        """`to`, unless it is on a device of that name already."""
        if stream is not None:
            raise invalid("a tensor cannot be moved on a given stream", "leave `stream` out")
        return wrap(self._handle) if device == self.device else self.to(device)

    def eval(self) -> Tensor:
        """Computes it, and keeps the value on its device."""
        _native.eval_all([self._handle])
        return self

    def numpy(self) -> NDArray[Any]:
        """Its elements in a new array, which is float32 where NumPy lacks the dtype."""
        return self._handle.numpy(sys.getrefcount(self) > _UNNAMED_REFERENCES)

    def item(self) -> Any:
        """Its one element, as a Python number."""
        return self._handle.numpy(True).item()

    def tolist(self) -> Any:
        """Its elements as nested lists of Python's numbers."""
        return self._handle.numpy(True).tolist()

    def copy(self) -> Tensor:
        """A tensor with the same value, which no assignment to this one changes."""
        return wrap(self._handle.detached())

    def cast(self, dtype: DTypeLike) -> Tensor:
        """Floats become integers by dropping their fraction and saturating; integers wrap."""
        return wrap(self._handle.cast(short_name(dtype)))

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        """`cast`; without `copy`, a tensor that has the dtype is its own result."""
        if as_dtype(dtype) != self.dtype:
            return self.cast(dtype)
        return self.copy() if copy else self

    def transpose(self, *axes: int | Sequence[int]) -> Tensor:
        """Swaps the last two axes; or with `axes`, puts them in that order."""
        return self.permute(*axes) if axes else self.mT

    def var(self, axis: Axes = None, *, correction: float = 0.0, ddof: float = 0.0, keepdims: bool = False) -> Tensor:
        """The variance over `axis`, or several, or all. `correction`, or NumPy's `ddof`, is taken from the divisor."""
        return super().var(axis, correction=correction or ddof, keepdims=keepdims)

    def std(self, axis: Axes = None, *, correction: float = 0.0, ddof: float = 0.0, keepdims: bool = False) -> Tensor:
        """The square root of `var`."""
        return super().std(axis, correction=correction or ddof, keepdims=keepdims)

    def dot(self, other: TensorLike) -> Tensor:
        """NumPy's `dot`: sums products over this tensor's last axis and the other's last but one."""
        right = wrap(handle_of(other, self.dtype if self.dtype.kind in "fc" else None))
        if self.ndim == 0 or right.ndim == 0:
            return self * right
        return self @ right if right.ndim < 3 else self.tensordot(right, -1, -2)

    def repeat(self, repeats: TensorLike, axis: int | None = None) -> Tensor:
        """Repeats each element along `axis`, or of the flattened tensor. A tensor of `repeats` is read at once."""
        if isinstance(repeats, (int, np.integer, Size)):
            return super().repeat(repeats, axis)  # type: ignore[arg-type]
        source = self.flatten() if axis is None else self
        return wrap(_native.repeat_each(source._handle, as_indices(repeats), axis or 0))

    def nonzero(self) -> tuple[Tensor, ...]:
        """For each axis, the positions of the elements that are not zero. The tensor is read at once."""
        return tuple(map(wrap, _native.nonzero(self._handle)))

    def __getitem__(self, key: Any, /) -> Tensor:
        """As in NumPy. A mask is read at once."""
        parts = parts_of(key)
        result = wrap(_native.index(self._handle, parts, None))
        if _native.Tensor not in map(type, parts):
            root, path = getattr(self, "_source", None) or (weakref.ref(self), ())
            result._source = (root, (*path, parts)) if root() is not None else (weakref.ref(self), (parts,))
        return result

    def __setitem__(self, key: Any, value: TensorLike, /) -> None:
        """As in NumPy, and so also in the tensor that this one is a slice of. It copies the whole tensor."""
        parts = parts_of(key)
        dtype = self.dtype
        is_fraction = isinstance(value, float) and dtype.kind in "biu"
        values = handle_of(value, "f64" if is_fraction else dtype).cast(dtype.short_name)
        self._handle = _assigned(self._handle, (parts,), values)
        root, path = getattr(self, "_source", (lambda: None, ()))
        if (source := root()) is not None:
            source._handle = _assigned(source._handle, (*path, parts), values)

    def _scalar(self, kind: type) -> Any:
        if self.size != 1:
            message = f"a tensor of shape {list(self.shape)} is not one {kind.__name__}"
            raise invalid(message, "use `any`, `all` or an index", None if kind is bool else "DType")
        return kind(self.item())

    def __bool__(self) -> bool:
        return bool(self._scalar(bool))

    def __float__(self) -> float:
        return float(self._scalar(float))

    def __int__(self) -> int:
        return int(self._scalar(int))

    def __complex__(self) -> complex:
        return complex(self._scalar(complex))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise invalid(f"a tensor of {self.dtype}{list(self.shape)} is no index", "give one integer", "DType")
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, value: TensorLike) -> bool:
        return bool((self == value).any())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor's elements cannot be had without a copy; numpy.from_dlpack gives a view to read")
        return np.asarray(self._handle.numpy(True), dtype)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """NumPy's functions take a tensor as the array of its elements, whatever methods it has."""
        return function(*_as_arrays(args), **{name: _as_arrays(value) for name, value in kwargs.items()})

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        if api_version is not None and api_version not in API_VERSIONS:
            raise invalid(f"version {api_version!r} of the array API is not known", f"give one of {API_VERSIONS}")
        return sys.modules["tensorweft"]

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Its memory, which is only to be read. The device has finished with it, so any `stream` may use it."""
        return _dlpack.exported(self, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.place_of(self.device)

    def __copy__(self) -> Tensor:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Tensor:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._handle.numpy(True), str(self.dtype), self.device)

    def __repr__(self) -> str:
        place = "" if self.device == "cpu" else f", device={self.device!r}"
        elements = self._elements()
        if elements is None or not elements.size:
            return f"<Tensor {self.dtype}{list(self.shape)} on {self.device}>"
        shape = f", shape={self.shape}" if elements.size > np.get_printoptions()["threshold"] else ""
        return (
            f"Tensor({np.array2string(elements, separator=', ', prefix='Tensor(')}{shape}, dtype={self.dtype}{place})"
        )

    def __str__(self) -> str:
        elements = self._elements()
        return repr(self) if elements is None else str(elements)

    def __format__(self, specification: str) -> str:
        return format(self.item(), specification) if specification else str(self)

    def _elements(self) -> NDArray[Any] | None:
        """`None` inside a trace, where it has none."""
        return None if self._handle.is_traced() else self._handle.numpy(True)


def _assigned(whole: _native.Tensor, path: Sequence[list[object]], values: _native.Tensor) -> _native.Tensor:
    """`whole` with `values` at what a chain of indices leads to."""
    if len(path) > 1:
        values = _assigned(_native.index(whole, path[0], None), path[1:], values)
    return _native.index(whole, path[0], values)


def _as_arrays(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(map(_as_arrays, value))
    return np.asarray(value) if isinstance(value, Tensor) else value


def _unpickled(elements: NDArray[Any], dtype: str, device: str) -> Tensor:
    return wrap(_native.Tensor(elements).cast(dtype)).to_device(device)


register(Tensor)
