"""Two places where Keras knows its own back ends by name, and has no hook for another."""

from __future__ import annotations

import functools
from typing import Any

from keras.src.backend.common import standardize_shape

from tensorweft import Size

from .onnx import export_onnx


def _keeping_symbols(shape: Any) -> Any:
    """Keras' check of a layer's inputs would ask for each size's number, and so compile each length anew."""
    is_symbolic = isinstance(shape, tuple) and any(isinstance(size, Size) for size in shape)
    return shape if is_symbolic else standardize_shape(shape)


@functools.cache
def install() -> None:
    """Once Keras has been imported whole."""
    from keras.src import export
    from keras.src.layers import input_spec

    export.export_onnx = export_onnx
    input_spec.standardize_shape = _keeping_symbols
