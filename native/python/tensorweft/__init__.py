"""A tensor runtime for the CPU and any GPU.

answer = tensorweft.pipeline("automatic-speech-recognition", "openai/whisper-tiny")("talk.wav")
outputs = tensorweft.load("resnet50.onnx").run({"pixel_values": pixels})

This module is also the namespace of the Python array API standard, with `linalg`, `fft` and `random`.
`tensorweft.train` has layers and trainers, and `tensorweft.backend` is for `onnx.backend`.
"""

from math import e, inf, nan, pi

from . import _native, fft, linalg, random, train
from ._control import cond, scan, while_loop
from ._creation import (
    arange,
    array,
    asarray,
    astype,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from ._device import Device, DeviceInfo, devices, require
from ._dlpack import from_dlpack
from ._dtypes import (
    DType,
    bfloat16,
    bool,
    can_cast,
    complex64,
    complex128,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    isdtype,
    result_type,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._errors import TensorweftError
from ._functions import eval_all, load_tensors, save_tensors
from ._gradients import custom_gradient, grad, value_and_grad
from ._inspection import __array_namespace_info__ as __array_namespace_info__
from ._jit import Jitted, Tracer, jit, tracer
from ._model import Model, Port, load
from ._ops import functions as _generated
from ._ops.functions import *  # noqa: F403
from ._ops.linalg import outer
from ._pipeline import Pipeline, pipeline
from ._size import Size
from ._standard import (
    allclose,
    argmax,
    argmin,
    argwhere,
    bincount,
    broadcast_arrays,
    broadcast_shapes,
    concatenate,
    cumulative_prod,
    cumulative_sum,
    dot,
    einsum,
    hstack,
    isclose,
    nonzero,
    repeat,
    reshape,
    split,
    std,
    take,
    tensordot,
    transpose,
    unique_all,
    unique_counts,
    unique_inverse,
    unique_values,
    var,
    vstack,
)
from ._tensor import API_VERSIONS as _API_VERSIONS
from ._tensor import Tensor
from ._vmap import vmap

__version__: str = _native.VERSION
__array_api_version__ = _API_VERSIONS[-1]

newaxis = None
# NumPy's names.
cumsum = cumulative_sum
cumprod = cumulative_prod
unique = unique_values

__all__ = [
    "DType",
    "Device",
    "DeviceInfo",
    "Jitted",
    "Model",
    "Pipeline",
    "Port",
    "Size",
    "Tensor",
    "TensorweftError",
    "Tracer",
    "allclose",
    "arange",
    "argmax",
    "argmin",
    "argwhere",
    "array",
    "asarray",
    "astype",
    "bfloat16",
    "bincount",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "can_cast",
    "complex128",
    "complex64",
    "concatenate",
    "cond",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "devices",
    "dot",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "eval_all",
    "eye",
    "fft",
    "finfo",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "full",
    "full_like",
    "grad",
    "hstack",
    "iinfo",
    "inf",
    "int16",
    "int32",
    "int64",
    "int8",
    "isclose",
    "isdtype",
    "jit",
    "linalg",
    "linspace",
    "load",
    "load_tensors",
    "meshgrid",
    "nan",
    "newaxis",
    "nonzero",
    "ones",
    "ones_like",
    "outer",
    "pi",
    "pipeline",
    "random",
    "repeat",
    "require",
    "reshape",
    "result_type",
    "save_tensors",
    "scan",
    "split",
    "std",
    "take",
    "tensor",
    "tensordot",
    "tracer",
    "train",
    "transpose",
    "uint16",
    "uint32",
    "uint64",
    "uint8",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "value_and_grad",
    "var",
    "vmap",
    "vstack",
    "while_loop",
    "zeros",
    "zeros_like",
]
__all__ += _generated.__all__
