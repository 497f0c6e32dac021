"""Sharing memory with other libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._apply import apply, wrap
from ._device import Device, as_device

if TYPE_CHECKING:
    from ._tensor import Tensor

_HOST = (1, 0)
# DLPack's numbers for them.
_APIS = {"cuda": 2, "rocm": 10}
_PINNED = (3, 11)


def place_of(device: str) -> tuple[int, int]:
    """Any other GPU gives its tensors to the host."""
    api, _, ordinal = device.partition(":")
    return (_APIS[api], int(ordinal)) if api in _APIS else _HOST


def exported(x: Tensor, max_version: tuple[int, int] | None, wanted: tuple[int, int] | None, copy: bool | None) -> Any:
    place = place_of(x.device) if wanted is None else (int(wanted[0]), wanted[1])
    if place not in (_HOST, place_of(x.device)):
        raise BufferError(f"a tensor on {x.device} cannot be given to DLPack's device {place}")
    moves = place == _HOST and x.device != "cpu"
    if moves and copy is False:
        raise BufferError(f"a tensor on {x.device} reaches the host only as a copy")
    if moves:
        x = x.to("cpu")
    elif copy:
        x = apply("positive", x)
    is_versioned = max_version is not None and max_version[0] >= 1
    return _native.to_dlpack(x._handle, place, is_versioned, bool(copy or moves))


def _capsule(x: Any, **options: Any) -> Any:
    try:
        return x.__dlpack__(max_version=(1, 0), **options)
    except TypeError:
        # A producer from before version 1 takes no options.
        return x.__dlpack__()


def from_dlpack(x: Any, /, *, device: Device | str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over another library's array, with no copy if that is dense and on the CPU, CUDA or ROCm.

    It sees later changes to the array, so an op on it is computed at once, and not fused with the next. With `copy`,
    that is avoided. No other thread may write to the array during an op.
    """
    if hasattr(x, "_handle") and isinstance(x._handle, _native.Tensor):
        made = wrap(x._handle)
    else:
        made = _imported(x, copy is not False)
    if device is not None and device != made.device:
        if copy is False and as_device(device).id != made.device:
            raise BufferError(f"an array on {made.device} reaches {device} only as a copy")
        made = made.to(device)
    return made.copy() if copy else made


def _imported(x: Any, may_copy: bool) -> Tensor:
    kind, ordinal = x.__dlpack_device__()
    api = next((api for api, number in _APIS.items() if number == kind), None)
    gpu = None if api is None else Device(f"{api}:{ordinal}")
    if gpu or kind in (_HOST[0], *_PINNED):
        shared = _native.from_dlpack(_capsule(x), gpu._handle if gpu else None)
        if shared is not None:
            return wrap(shared)
    if not may_copy:
        raise BufferError("this array cannot be shared: it is not dense, not aligned, or on a device of another kind")
    elements = np.from_dlpack(x) if kind == _HOST[0] else np.from_dlpack(x, device="cpu")
    made = wrap(_native.Tensor(elements))
    return made.to(gpu) if gpu else made
