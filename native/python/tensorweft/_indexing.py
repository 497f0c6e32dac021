"""The parts of an index, as the library takes them."""

from __future__ import annotations

import operator
from typing import Any

from . import _native
from ._apply import as_indices
from ._errors import invalid
from ._size import Size, integer

# Past any axis, and far from overflow.
_FAR = 1 << 60


def _end(end: Any) -> int | _native.Size | None:
    if end is None or isinstance(end, Size):
        return end if end is None else integer(end)
    return max(-_FAR, min(operator.index(end), _FAR))


def _part(part: Any) -> object:
    if part is None or part is ...:
        return part
    if isinstance(part, slice):
        return slice(_end(part.start), _end(part.stop), _end(part.step))
    if type(part) is int or isinstance(part, Size):
        return _end(part)
    if isinstance(part, (float, str)):
        help = "use integers, slices, None, ..., or tensors of integers or bools"
        raise invalid(f"a tensor cannot be indexed by a {type(part).__name__}", help, "Index")
    return as_indices(part)


def parts_of(key: Any) -> list[object]:
    return [_part(part) for part in key] if isinstance(key, tuple) else [_part(key)]
