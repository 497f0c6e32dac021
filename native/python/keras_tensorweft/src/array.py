"""The tensor that Keras programs hold, and the conversions to and from it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src.backend import config
from keras.src.backend.common import KerasVariable, standardize_dtype
from keras.src.backend.common.dtypes import result_type
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft import Size, Tensor, _native
from tensorweft._apply import wrap

from .devices import placed

NUMBERS = (bool, int, float, complex)
_WIDER = {"int32": "int64", "uint32": "uint64", "float32": "float64", "complex64": "complex128"}
_NARROWER = {wide: narrow for narrow, wide in _WIDER.items()}


class Array(Tensor):
    """A `tensorweft.Tensor` that cannot be changed, and whose operators promote dtypes as Keras does."""

    __slots__ = ("_keras_logits", "_keras_mask")
    __array_priority__ = 200

    def numpy(self) -> NDArray[Any]:
        return self.__array__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        # Keras has loaded `ml_dtypes`, so NumPy knows bfloat16.
        return super().__array__(self.dtype.name if dtype is None else dtype, copy)

    def __setitem__(self, key: Any, value: Any, /) -> None:
        raise TypeError("a Keras tensor cannot be changed; use keras.ops.slice_update or scatter_update")

    def __getitem__(self, key: Any, /) -> Array:
        parts = key if isinstance(key, tuple) else (key,)
        return as_array(plain(self)[tuple(part.value if isinstance(part, KerasVariable) else part for part in parts)])

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.numpy(),)


def _unpickled(elements: NDArray[Any]) -> Array:
    return as_array(tensor(elements, elements.dtype))


def array_of(handle: _native.Tensor) -> Array:
    made = object.__new__(Array)
    made._handle = handle
    return made


def as_array(x: Tensor) -> Array:
    return x if isinstance(x, Array) else array_of(x._handle)


def plain(x: Tensor) -> Tensor:
    return wrap(x._handle)


def arrays_in(value: Any) -> Any:
    if type(value) is Tensor:
        return array_of(value._handle)
    if type(value) in (list, tuple):
        return type(value)(map(arrays_in, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return value._make(map(arrays_in, value))  # type: ignore[attr-defined]
    return {key: arrays_in(part) for key, part in value.items()} if type(value) is dict else value


def is_traced(x: Tensor) -> bool:
    """Whether it has no value now. One that a gradient follows has."""
    return x._handle.is_traced() and x.stop_gradient()._handle.is_traced()


def _holds_tensors(values: Any) -> bool:
    kinds = set(map(type, values))
    if any(issubclass(kind, (Tensor, KerasVariable, Size)) for kind in kinds):
        return True
    return any(issubclass(kind, (list, tuple)) for kind in kinds) and any(
        _holds_tensors(part) for part in values if isinstance(part, (list, tuple))
    )


def _usual_dtype(elements: NDArray[Any], is_typed: bool) -> str:
    """As Keras has it, 64 bits become 32; but never where that changes an integer."""
    name = elements.dtype.name
    if name == "float64" or (elements.dtype.kind == "f" and not is_typed):
        floatx: str = config.floatx()
        return floatx if floatx == "float64" or not is_typed else "float32"
    if name in ("int64", "uint64") and elements.size:
        limits = np.iinfo(_NARROWER[name])
        if elements.min() < limits.min or elements.max() > limits.max:
            return name
    return _NARROWER.get(name, name)


def on_host(x: Any, dtype: str | None = None) -> Tensor:
    """Of anything that NumPy reads."""
    elements = np.asarray(x)
    if elements.dtype.kind == "O" and not any(each is None or isinstance(each, (str, bytes)) for each in elements.flat):
        elements = np.asarray(elements.tolist())
    if elements.dtype.kind in "OSUT":
        raise ValueError(f"a tensor holds numbers, and cannot be made of {x!r:.200}; encode strings before the model")
    wanted = dtype or _usual_dtype(elements, hasattr(x, "dtype"))
    if wanted.startswith("float8") or (elements.dtype.kind == "f" and "int" in wanted):
        return wrap(_native.Tensor(elements)).cast(wanted)
    return wrap(_native.Tensor(elements.astype(wanted, copy=False)))


def tensor(x: Any, dtype: Any = None) -> Tensor:
    """A plain tensor of anything that Keras passes for one."""
    if dtype is not None:
        dtype = standardize_dtype(dtype)
    if isinstance(x, KerasVariable):
        x = x.value
    if isinstance(x, Tensor):
        made = plain(x)
    elif isinstance(x, Size):
        made = tw.asarray(x, dtype=dtype or "int32")
    elif isinstance(x, (list, tuple)) and _holds_tensors(x):
        made = tw.stack([tensor(part, dtype) for part in x] if dtype else promoted(*x))
    elif type(x) is float and "float" in (dtype or "float") and "8" not in (dtype or ""):
        made = tw.full((), x, dtype or config.floatx())
    else:
        made = on_host(x, dtype)
        made = placed(made) if made.ndim else made
    return made if dtype is None or made.dtype.name == dtype else made.cast(dtype)


@functools.lru_cache(1024)
def _common_dtype(floatx: str, *kinds: Any) -> str:
    common: str = result_type(*kinds)
    is_wide = any(kind in ("float64", "complex128") for kind in kinds) or _WIDER.get(common) in kinds
    if is_wide or (floatx == "float64" and float in kinds and not any("float" in str(kind)[:7] for kind in kinds)):
        return _WIDER.get(common, common)
    return common


def common_dtype(*kinds: Any) -> str:
    """Keras' `result_type` of names and Python's types, except that what has 64 bits keeps them."""
    return _common_dtype(config.floatx(), *kinds)


def _weak_kind(x: Any) -> Any:
    if isinstance(x, NUMBERS):
        return next(kind for kind in NUMBERS if isinstance(x, kind))
    return int if isinstance(x, Size) else None


def promoted(*operands: Any, to: Callable[[str], str] | None = None) -> list[Tensor]:
    """In their common dtype, or what `to` makes of it. A Python number takes the dtype of the others."""
    kinds = [_weak_kind(x) for x in operands]
    given = [x if kind else tensor(x) for x, kind in zip(operands, kinds)]
    kinds = [kind or x.dtype.name for x, kind in zip(given, kinds)]
    is_uniform = isinstance(kinds[0], str) and kinds.count(kinds[0]) == len(kinds)
    dtype = kinds[0] if is_uniform else common_dtype(*kinds)
    dtype = to(dtype) if to else dtype
    return [tensor(x, dtype) for x in given]


def floating(dtype: str) -> str:
    """The dtype of a quotient or a sine."""
    return dtype if "float" in dtype or "complex" in dtype else config.floatx()


def floats(x: Any) -> Tensor:
    made = tensor(x)
    return tensor(made, floating(made.dtype.name))


def single(x: Tensor) -> Tensor:
    """In at least 32 bits, for sums and series."""
    return x.cast("float32") if x.dtype.kind != "c" and x.dtype.name not in ("float32", "float64") else x


def size_of(value: Any) -> Any:
    """An `int`, or a `Size` that stays a symbol."""
    return value if isinstance(value, (int, Size)) else int(value)


def sizes_of(shape: Any) -> list[Any]:
    if isinstance(shape, (Tensor, KerasVariable, np.ndarray)):
        shape = np.atleast_1d(np.asarray(shape))
    return [size_of(size) for size in shape] if np.iterable(shape) else [size_of(shape)]
