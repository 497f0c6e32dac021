"""What the array API standard lets a program ask of the library."""

from __future__ import annotations

from typing import Any

from . import _dtypes
from ._device import devices
from ._dtypes import DType, as_dtype, isdtype

_MAX_RANK = 16
_STANDARD = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"


class Info:
    """Each dtype works on each device, though a GPU leaves f64 to the host, and says so."""

    def capabilities(self) -> dict[str, Any]:
        """What the standard leaves optional."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _MAX_RANK}

    def default_device(self) -> str:
        """Where a tensor is computed that was never moved."""
        return "cpu"

    def default_dtypes(self, *, device: object = None) -> dict[str, DType]:
        """Those of Python's numbers."""
        return {
            "real floating": _dtypes.float32,
            "complex floating": _dtypes.complex64,
            "integral": _dtypes.int64,
            "indexing": _dtypes.int64,
        }

    def devices(self) -> tuple[str, ...]:
        """The CPU, and each GPU that is not one that the CPU imitates."""
        return tuple(info.id for info in devices() if not info.software)

    def dtypes(self, *, device: object = None, kind: str | tuple[str, ...] | None = None) -> dict[str, DType]:
        """Those of the standard, by their names."""
        return {name: as_dtype(name) for name in _STANDARD.split() if kind is None or isdtype(name, kind)}


def __array_namespace_info__() -> Info:
    """The library's devices, dtypes and capabilities."""
    return Info()
