"""Functions that make tensors, compute them, and differentiate them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._errors import invalid, whole
from ._size import Size, integer
from ._tensor import Tensor, TensorLike, dtype_name, handle_of, wrap


def _counted(name: str, size: int | Size) -> int | _native.Size:
    return integer(size if isinstance(size, Size) else whole(name, size))


def tensor(data: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of a copy of `data`. An array keeps its dtype; Python's floats become f32 and its integers i64."""
    if dtype is None:
        return wrap(handle_of(data))
    made = wrap(handle_of(data, dtype_name(dtype)))
    return made.cast(dtype) if hasattr(data, "dtype") else made


def full(value: float, shape: Sequence[int | Size], dtype: DTypeLike = "f32") -> Tensor:
    """A tensor whose every element is `value`."""
    return wrap(_native.Tensor.full(value, [_counted("a size", size) for size in shape], dtype_name(dtype)))


def arange(length: int | Size) -> Tensor:
    """The i64 vector 0, 1, ..., length - 1."""
    return wrap(_native.Tensor.arange(_counted("length", length)))


def concat(parts: Iterable[TensorLike], axis: int = 0) -> Tensor:
    """Joins `parts` along an existing axis."""
    return wrap(_native.concat([handle_of(part) for part in parts], axis))


def einsum(equation: str, *operands: TensorLike) -> Tensor:
    """NumPy's `einsum`, such as "bij,bjk->bik"."""
    return wrap(_native.einsum(equation, [handle_of(operand) for operand in operands]))


def eval_all(tensors: Iterable[Tensor]) -> None:
    """`Tensor.eval` for several in one run, so that what they share, as gradients do, is computed once."""
    _native.eval_all([handle_of(each) for each in tensors])


def returned(what: str, result: object) -> _native.Tensor:
    if not isinstance(result, Tensor):
        raise invalid(f"{what} gave a {type(result).__name__}", "return a tensor")
    return result._handle


def value_and_grad(function: Callable[..., Tensor], at: Sequence[TensorLike]) -> tuple[Tensor, list[Tensor]]:
    """The value of `function(*at)`, which is one number, and its gradient with respect to each of `at`.

    They are lazy like any tensors. The function may take gradients itself, and cannot read what it is given.
    """
    if isinstance(at, (Tensor, np.ndarray)):
        raise invalid("`at` is one tensor", "give a list of the function's arguments, as in [x]")
    value, gradients = _native.value_and_grad(
        lambda handles: returned("the function", function(*map(wrap, handles))), [handle_of(each) for each in at]
    )
    return wrap(value), [wrap(gradient) for gradient in gradients]


def grad(function: Callable[..., Tensor], at: Sequence[TensorLike]) -> list[Tensor]:
    """The gradients of `value_and_grad`."""
    return value_and_grad(function, at)[1]


def load_tensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Reads a .npy, .npz, .safetensors or ONNX .pb file. A tensor that has no name gets the empty one."""
    return {name: wrap(handle) for name, handle in _native.load_tensors(os.fspath(path))}


def save_tensors(path: str | os.PathLike[str], named: Mapping[str, TensorLike]) -> None:
    """Writes .npz or .safetensors, or one tensor as .npy. The file is replaced atomically."""
    _native.save_tensors(os.fspath(path), [(name, handle_of(value)) for name, value in named.items()])
