"""The device that variables and data go to."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from contextvars import ContextVar

import tensorweft as tw

from .launch import job

_scoped: ContextVar[tw.Device | None] = ContextVar("device", default=None)


@functools.cache
def _default() -> tw.Device:
    chosen = tw.Device("auto", local_rank=job().local_rank)
    if job().rank == 0:
        print(f"tensorweft: Keras runs on {chosen.id} ({chosen.info.name}): {chosen.reason}", file=sys.stderr)
    return chosen


def device() -> tw.Device:
    """The device of the innermost `keras.device`, or else the one that `auto` gives."""
    return _scoped.get() or _default()


@functools.lru_cache(32)
def _is_plain_cpu(chosen: tw.Device) -> bool:
    return chosen.id == "cpu" and chosen._request.threads is None and not chosen._request.bf16


def placed(x: tw.Tensor) -> tw.Tensor:
    """On the CPU it is left unplaced, and so follows the tensors that it meets."""
    chosen = device()
    return x if _is_plain_cpu(chosen) or x.device != "cpu" else x.to(chosen)


@contextlib.contextmanager
def device_scope(device_name: str | tw.Device) -> Iterator[None]:
    if not isinstance(device_name, (str, tw.Device)):
        raise ValueError(f'Invalid value for argument `device_name`: {device_name!r}; give a string such as "gpu:0"')
    outer = _scoped.set(_named(device_name) if isinstance(device_name, str) else device_name)
    try:
        yield
    finally:
        _scoped.reset(outer)


def _named(name: str) -> tw.Device:
    """From Keras' names, TensorFlow's such as "/device:GPU:0", and ours."""
    kind, _, number = name.lower().removeprefix("/").removeprefix("device:").partition(":")
    if kind == "cpu":
        return tw.Device("cpu")
    if kind != "gpu":
        return tw.Device(name)
    if not number.isdigit() and number:
        raise ValueError(f'{name!r} names no device; write it as "gpu:0"')
    gpus = [info.id for info in tw.devices() if info.id != "cpu" and not info.software]
    if gpus and int(number or 0) >= len(gpus):
        raise ValueError(f"there is no {name!r}; this machine's GPUs are {gpus}")
    return tw.Device("gpu", local_rank=int(number) if number else job().local_rank)
