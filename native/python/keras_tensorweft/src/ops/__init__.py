"""The modules behind `keras.ops`. What Keras can compose from other ops is left to it."""

from typing import Any

from .. import operators
from ..namespace import Namespace
from . import (
    activations,
    arithmetic,
    basics,
    colours,
    control,
    creation,
    ctc,
    elementwise,
    layers,
    losses,
    matrices,
    movement,
    products,
    reductions,
    resampling,
    searching,
    signal,
    special,
    windows,
)

operators.install()

core = Namespace("core", basics, control)
image = Namespace("image", colours, resampling)
linalg = Namespace("linalg", matrices)
math = Namespace("math", signal, special)
vars(math)["_get_complex_tensor_from_tuple"] = math.as_complex
nn = Namespace("nn", activations, ctc, layers, losses, windows)
numpy = Namespace("numpy", arithmetic, creation, elementwise, movement, products, reductions, searching)

globals().update({name: op for name, op in vars(core).items() if not name.startswith("_")})


def __getattr__(name: str) -> Any:
    return getattr(core, name)
