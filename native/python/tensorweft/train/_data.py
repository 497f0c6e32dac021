"""Examples to learn from."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Union

from .. import _native
from .._errors import invalid, whole
from .._tensor import Tensor, TensorLike
from .._apply import handle_of, wrap

Inputs = Union[TensorLike, Sequence[TensorLike]]
"""One array, or a list of arrays for a network of several inputs."""


def input_handles(inputs: Inputs) -> list[_native.Tensor]:
    if isinstance(inputs, (list, tuple)) and all(getattr(each, "shape", ()) for each in inputs):
        return [handle_of(each) for each in inputs]
    return [handle_of(inputs)]  # type: ignore[arg-type]


class Dataset:
    """A copy of inputs and their targets, kept on the host. The first axis of each numbers the examples."""

    def __init__(self, inputs: Inputs, targets: TensorLike) -> None:
        self._handle = _native.Dataset(input_handles(inputs), handle_of(targets))

    @staticmethod
    def from_idx(inputs: str | os.PathLike[str], labels: str | os.PathLike[str]) -> Dataset:
        """From files in MNIST's format."""
        return _wrapped(_native.Dataset.from_idx(os.fspath(inputs), os.fspath(labels)))

    @staticmethod
    def from_image_folder(root: str | os.PathLike[str], size: tuple[int, int]) -> Dataset:
        """From a folder of images for each class, which are read as they are needed and brought to (height, width)."""
        return _wrapped(_native.Dataset.from_image_folder(os.fspath(root), [whole("a size", side) for side in size]))

    @property
    def classes(self) -> list[str]:
        """The name of each label, for an image folder."""
        return self._handle.classes()

    def batch(self, rows: Iterable[int]) -> tuple[list[Tensor], Tensor]:
        """The inputs and the target of these examples."""
        inputs, target = self._handle.batch([whole("a row", row) for row in rows])
        return [wrap(each) for each in inputs], wrap(target)

    def __len__(self) -> int:
        return self._handle.len()


def _wrapped(handle: _native.Dataset) -> Dataset:
    data = object.__new__(Dataset)
    data._handle = handle
    return data


def data_handle(data: Dataset) -> _native.Dataset:
    if not isinstance(data, Dataset):
        raise invalid(f"the data is a {type(data).__name__}", "give Dataset(inputs, targets)")
    return data._handle
