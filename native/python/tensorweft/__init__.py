"""A tensor runtime for the CPU and any GPU.

outputs = tensorweft.load("resnet50.onnx").run({"pixel_values": pixels})

`tensorweft.train` has layers and trainers, and `tensorweft.backend` is for `onnx.backend`.
"""

from . import _native, train
from ._device import Device, DeviceInfo, devices, require
from ._errors import TensorweftError
from ._functions import arange, concat, einsum, eval_all, full, grad, load_tensors, save_tensors, tensor, value_and_grad
from ._jit import Jitted, Tracer, jit, tracer
from ._model import Model, Port, load
from ._scan import scan
from ._size import Size
from ._tensor import Tensor

__version__: str = _native.VERSION

__all__ = [
    "Device",
    "DeviceInfo",
    "Jitted",
    "Model",
    "Port",
    "Size",
    "Tensor",
    "TensorweftError",
    "Tracer",
    "arange",
    "concat",
    "devices",
    "einsum",
    "eval_all",
    "full",
    "grad",
    "jit",
    "load",
    "load_tensors",
    "require",
    "save_tensors",
    "scan",
    "tensor",
    "tracer",
    "train",
    "value_and_grad",
]
