"""Functions that compute tensors, and read and write them."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping

from . import _native
from ._apply import handle_of, wrap
from ._errors import invalid
from ._tensor import Tensor, TensorLike


def eval_all(tensors: Iterable[Tensor]) -> None:
    """`Tensor.eval` for several in one run, so that what they share, as gradients do, is computed once."""
    _native.eval_all([handle_of(each) for each in tensors])


def returned(what: str, result: object) -> _native.Tensor:
    if not isinstance(result, Tensor):
        raise invalid(f"{what} gave a {type(result).__name__}", "return a tensor")
    return result._handle


def load_tensors(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Reads a .npy, .npz, .safetensors or ONNX .pb file. A tensor that has no name gets the empty one."""
    return {name: wrap(handle) for name, handle in _native.load_tensors(os.fspath(path))}


def save_tensors(path: str | os.PathLike[str], named: Mapping[str, TensorLike]) -> None:
    """Writes .npz or .safetensors, or one tensor as .npy. The file is replaced atomically."""
    _native.save_tensors(os.fspath(path), [(name, handle_of(value)) for name, value in named.items()])
