"""Examples to learn from."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Union

from .. import _native
from .._apply import handle_of, wrap
from .._errors import invalid, whole
from .._tensor import Tensor, TensorLike

Inputs = Union[TensorLike, Sequence[TensorLike]]
"""One array, or a list of arrays for a network of several inputs."""


def input_handles(inputs: Inputs) -> list[_native.Tensor]:
    if isinstance(inputs, (list, tuple)) and all(getattr(each, "shape", ()) for each in inputs):
        return [handle_of(each) for each in inputs]
    return [handle_of(inputs)]  # type: ignore[arg-type]


Batches = Union[Iterable[tuple[Inputs, Inputs]], Callable[[], Iterable[tuple[Inputs, Inputs]]]]
"""Pairs of inputs and targets, or a function that gives such pairs each time it is called."""


def target_handles(targets: Inputs, are_several: bool) -> list[_native.Tensor]:
    return input_handles(targets) if are_several else [handle_of(targets)]  # type: ignore[arg-type]


class Dataset:
    """A copy of inputs and their targets, kept on the host. The first axis of each numbers the examples.

    For a network of several outputs, `targets` is a list of arrays.
    """

    def __init__(self, inputs: Inputs, targets: Inputs) -> None:
        handles = input_handles(inputs)
        examples = tuple(handles[0].shape()[:1]) if handles else ()
        # A list may also hold the rows of one array.
        are_several = isinstance(targets, (list, tuple)) and any(
            tuple(getattr(each, "shape", ())[:1]) == examples for each in targets
        )
        self._handle = _native.Dataset(handles, target_handles(targets, are_several))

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
        """The inputs and the first target of these examples."""
        inputs, targets = self._handle.batch([whole("a row", row) for row in rows])
        return [wrap(each) for each in inputs], wrap(targets[0])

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


def source_of(
    data: Dataset | Batches, has_several_targets: bool
) -> _native.Dataset | Callable[[], Iterator[tuple[list[_native.Tensor], list[_native.Tensor]]]]:
    if isinstance(data, Dataset):
        return data._handle
    remedy = "give Dataset(inputs, targets), or an iterable of (inputs, targets)"
    if isinstance(data, (tuple, str)) or hasattr(data, "shape") or not (callable(data) or isinstance(data, Iterable)):
        raise invalid(f"the data is a {type(data).__name__}", remedy)

    def handles() -> Iterator[tuple[list[_native.Tensor], list[_native.Tensor]]]:
        for number, batch in enumerate(data if isinstance(data, Iterable) else data()):
            if not isinstance(batch, (tuple, list)) or len(batch) != 2:
                raise invalid(f"batch {number} is a {type(batch).__name__}, and not a pair", remedy)
            yield input_handles(batch[0]), target_handles(batch[1], has_several_targets)

    return handles
