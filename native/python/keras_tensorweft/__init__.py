"""Tensorweft as a back end of Keras 3.

KERAS_ALLOW_UNOFFICIAL_BACKEND=1 KERAS_BACKEND=tensorweft python train.py

Keras imports `keras_tensorweft.src`, which is its business alone. The names here are for a program's own use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .src.devices import device
    from .src.gradients import value_and_grad
    from .src.tensorboard import TensorBoard
    from .src.tracing import jit

__all__ = ["TensorBoard", "device", "jit", "value_and_grad"]
_MODULES = {"TensorBoard": "tensorboard", "device": "devices", "jit": "tracing", "value_and_grad": "gradients"}


def __getattr__(name: str) -> Any:
    # Keras and this package import each other, and Keras has to go first.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    importlib.import_module("keras")
    return getattr(importlib.import_module(f".src.{_MODULES[name]}", __name__), name)
