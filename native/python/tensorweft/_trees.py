"""Tensors within tuples, lists and dicts, taken out and put back."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._errors import invalid
from ._size import Size
from ._tensor import Tensor, handle_of, wrap


@dataclass(frozen=True)
class Layout:
    """All of a value but its tensors."""

    kind: type
    parts: tuple[Layout, ...] = ()
    fixed: Hashable = None
    """The keys of a dict, or the value of anything that holds no tensors."""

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
