"""Devices: listing them, and opening one."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from typing import NamedTuple

from . import _native
from ._errors import whole

# With no desktop session, Mesa's layer for picking the display's GPU has nothing to do, and prints false errors.
if sys.platform == "linux" and not os.environ.keys() & {"XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"}:
    os.environ.setdefault("NODEVICE_SELECT", "1")


@dataclass(frozen=True)
class DeviceInfo:
    """A device that this machine has. `driver`, `features` and `details` are for people."""

    id: str
    """The name that opens it, such as "cpu" or "cuda:0"."""
    other_ids: list[str]
    """The names of the same card under other APIs."""
    name: str
    software: bool
    """Whether it is a GPU that the CPU imitates."""
    memory_bytes: int | None
    pci_id: str | None
    architecture: str | None
    compute_capability: tuple[int, int] | None
    driver: str | None
    features: list[str]
    details: str


class Request(NamedTuple):
    name: str
    threads: int | None = None
    tf32: bool = False
    bf16: bool = False
    local_rank: int | None = None
    min_compute_capability: tuple[int, int] | None = None
    min_memory: int | None = None
    proven: bool = False


_answers: dict[tuple[Request, str | None], tuple[_native.Device, str]] = {}
# Tensors can meet only on one opened device, so all the names of a card share one.
_opened: dict[tuple[str, int | None, bool, bool], _native.Device] = {}


def _shared(found: _native.Device, request: Request) -> _native.Device:
    return _opened.setdefault((found.info()["id"], request.threads, request.tf32, request.bf16), found)


def _open(request: Request) -> tuple[_native.Device, str]:
    """The device, and the reason for it."""
    key = request, os.environ.get("WEFT_DEVICE") if request.name == "auto" else None
    if key not in _answers:
        for name in ("threads", "local_rank", "min_memory"):
            whole(name, getattr(request, name) or 0)
        found = _native.Device(request._replace(local_rank=request.local_rank or 0))
        _answers[key] = _shared(found, request), found.reason()
    return _answers[key]


class Device:
    """Somewhere to compute: "cpu", "gpu", "cuda[:N]", "rocm[:N]" or "wgpu[:N]". Another is never used in its place.

    "auto" is what WEFT_DEVICE names, or else the best hardware GPU, or else the CPU; an integrated GPU must be faster
    than the CPU. `threads` work on the CPU, and are by default all that the scheduler allows. `tf32` and `bf16` let
    f32 matmuls round their operands. With `local_rank`, a name that has no number means the node's GPU at that
    position. Without, it means the first, except to a `Trainer` on several ranks.
    """

    def __init__(
        self,
        name: str = "auto",
        *,
        threads: int | None = None,
        tf32: bool = False,
        bf16: bool = False,
        local_rank: int | None = None,
    ) -> None:
        self._request = Request(name, threads, tf32, bf16, local_rank)
        self._handle, self._reason = _open(self._request)

    @property
    def id(self) -> str:
        """The name that opens it, such as "cpu" or "cuda:0"."""
        return self.info.id

    @property
    def info(self) -> DeviceInfo:
        """What is known of it."""
        return DeviceInfo(**self._handle.info())

    @property
    def reason(self) -> str:
        """Why this device was chosen, and why any better one was passed over."""
        return self._reason

    def __repr__(self) -> str:
        return f"<Device {self.id} ({self.info.name})>"


def _device_for(request: Request) -> Device:
    device = object.__new__(Device)
    device._request = request
    device._handle, device._reason = _open(request)
    return device


def as_device(device: Device | str, local_rank: int = 0) -> Device:
    if not isinstance(device, Device):
        return Device(device, local_rank=local_rank)
    is_chosen = local_rank == 0 or device._request.local_rank is not None
    return device if is_chosen else _device_for(device._request._replace(local_rank=local_rank))


def suited_to(model: _native.Model, automatic: Device) -> Device:
    """What "auto" means for this model, given what it means without one."""
    found = automatic._handle.instead_for(model)
    return adopted(found) if found else automatic


def adopted(found: _native.Device) -> Device:
    device = object.__new__(Device)
    device._request = Request(found.info()["id"])
    device._handle, device._reason = _shared(found, device._request), found.reason()
    return device


def devices() -> list[DeviceInfo]:
    """The CPU, and then the GPUs, best first."""
    return [DeviceInfo(**info) for info in _native.devices()]


def require(
    name: str = "gpu",
    *,
    min_compute_capability: tuple[int, int] | None = None,
    min_memory: int | None = None,
    threads: int | None = None,
    tf32: bool = False,
    bf16: bool = False,
    local_rank: int | None = None,
) -> Device:
    """A `Device` that meets the requirements and has given a known answer; else an error with each one's reason.

    Call it first, so that a job on the wrong node ends at once. `min_memory` is in bytes.
    """
    return _device_for(Request(name, threads, tf32, bf16, local_rank, min_compute_capability, min_memory, proven=True))
