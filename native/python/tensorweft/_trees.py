"""Tensors within tuples, lists and dicts, taken out and put back."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native
from ._apply import handle_of, wrap
from ._errors import invalid
from ._size import Size
from ._tensor import Tensor


@dataclass(frozen=True)
class Layout:
    """All of a value but its tensors."""

    kind: type
    parts: tuple[Layout, ...] = ()
    fixed: Hashable = None
    """The keys of a dict, or the value of anything that holds no tensors."""

    def around(self, handles: Iterable[_native.Tensor]) -> Any:
        """It takes only as many as it holds."""
        return self.filled(map(wrap, handles))

    def filled(self, tensors: Iterator[Tensor]) -> Any:
        if self.kind is Tensor:
            return next(tensors)
        parts = [part.filled(tensors) for part in self.parts]
        if issubclass(self.kind, dict):
            assert isinstance(self.fixed, tuple)
            return dict(zip(self.fixed, parts))
        if hasattr(self.kind, "_fields"):
            return self.kind(*parts)
        return self.kind(parts) if issubclass(self.kind, (tuple, list)) else self.fixed


def layout_of(value: object, tensors: list[Tensor]) -> Layout:
    """Appends the tensors and arrays in `value` to `tensors`."""
    if isinstance(value, (Tensor, np.ndarray, np.generic)):
        tensors.append(wrap(handle_of(value)))
        return Layout(Tensor)
    if isinstance(value, dict):
        return Layout(dict, tuple(layout_of(part, tensors) for part in value.values()), tuple(value))
    if isinstance(value, (tuple, list)):
        return Layout(type(value), tuple(layout_of(part, tensors) for part in value))
    if isinstance(value, Size):
        value = int(value)
    if not isinstance(value, Hashable):
        raise invalid(
            f"a traced function cannot take or give a {type(value).__name__}",
            "use tensors, arrays and values that can be hashed, within tuples, lists and dicts",
        )
    return Layout(type(value), (), value)


def _with_tensors(value: object) -> object:
    """Python's numbers become tensors, since a transform may change them."""
    if isinstance(value, (bool, int, float, complex)):
        return wrap(handle_of(value))
    if isinstance(value, dict):
        return {key: _with_tensors(part) for key, part in value.items()}
    if isinstance(value, (tuple, list)):
        parts = [_with_tensors(part) for part in value]
        kind: Any = type(value)
        return kind(*parts) if hasattr(value, "_fields") else kind(parts)
    return value


def flattened(value: object) -> tuple[Layout, list[_native.Tensor]]:
    tensors: list[Tensor] = []
    layout = layout_of(_with_tensors(value), tensors)
    return layout, [handle_of(each) for each in tensors]
