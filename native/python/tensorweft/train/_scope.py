"""What a layer is, and what it is handed."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Union

from .. import _native
from .._apply import handle_of, wrap
from .._errors import invalid, whole
from .._functions import returned
from .._tensor import Tensor
from ._settings import Init

Layer = Union[Callable[[Tensor, "Scope"], Tensor], Callable[[Tensor], Tensor]]
"""A function of a tensor, and of a scope if it has weights. It runs when a step is compiled, and cannot read values."""


class Scope:
    """A layer's place in a network. Weights are named by the path of the layers around them, as "layer1.0.weight".

    Each object whose methods use one scope has names of its own: where another has taken "w", it gets "w#2".
    """

    def __init__(self, handle: _native.Scope) -> None:
        self._handle = handle
        # The frames of the layer lie within this one.
        self._outer_frame = id(sys._getframe(1))
        # They are kept, so that no other takes their ids.
        self._callers: list[object] = []

    def _caller(self) -> int | None:
        """The id of the innermost object in the layer whose method is running."""
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and id(frame) != self._outer_frame:
            code = frame.f_code
            caller = frame.f_locals.get("self") if code.co_argcount and code.co_varnames[0] == "self" else None
            if caller is not None and not isinstance(caller, Scope):
                self._callers.append(caller)
                return id(caller)
            frame = frame.f_back
        return None

    def apply(self, name: str, layer: Layer, x: Tensor, *others: Tensor) -> Tensor:
        """Runs `layer` with its weights under `name`. The same name again shares them.

        With `others`, such as a mask, `x` and they stand in for the network's inputs within the layer.
        """
        inputs = [handle_of(each) for each in (x, *others)]
        return wrap(self._handle.apply(name, layer_handle(layer), inputs, self._caller()))

    def weight(self, name: str, shape: Sequence[int], init: Init) -> Tensor:
        """An f32 weight that is learned. It is made with the trainer."""
        return wrap(self._handle.weight(name, _sizes(shape), init, self._caller()))

    def state(self, name: str, shape: Sequence[int], init: Init) -> Tensor:
        """An f32 tensor that is saved with the weights, and that only `set_state` changes."""
        return wrap(self._handle.state(name, _sizes(shape), init, self._caller()))

    def set_state(self, name: str, value: Tensor) -> None:
        """The value that a state has after this step of training."""
        self._handle.set_state(name, handle_of(value), self._caller())

    def input(self, position: int) -> Tensor:
        """One of the network's inputs, for a layer that needs more than one."""
        return wrap(self._handle.input(whole("position", position)))

    def output(self, name: str, value: Tensor) -> None:
        """Makes `value` a further output of the network, after its layer's result. Each has a loss and a target."""
        self._handle.output(name, handle_of(value))

    def uniform(self, shape: Sequence[int]) -> Tensor:
        """Random f32 numbers from 0 up to 1, which follow from the seed, the step and the rank."""
        return wrap(self._handle.uniform(_sizes(shape)))

    @property
    def is_training(self) -> bool:
        """Whether this pass is a step of training."""
        return self._handle.is_training()

    @property
    def precision(self) -> str:
        """The dtype in which to multiply matrices and convolve."""
        return self._handle.precision()


def _sizes(shape: Sequence[int]) -> list[int]:
    return [whole("a size", size) for size in shape]


class BuiltIn:
    """A layer that the Rust library has."""

    def __init__(self, handle: _native.Layer) -> None:
        self._handle = handle

    def __call__(self, x: Tensor, scope: Scope) -> Tensor:
        return wrap(scope._handle.forward(self._handle, handle_of(x)))


def layer_handle(layer: Callable[..., Tensor]) -> _native.Layer:
    if isinstance(layer, BuiltIn) and type(layer).__call__ is BuiltIn.__call__:
        return layer._handle
    if not callable(layer) or isinstance(layer, type):
        raise invalid(f"{layer!r} is not a layer", "give one such as Flatten(), or a function of a tensor and a scope")
    parameters = inspect.signature(layer).parameters.values()
    needed = sum(each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)

    def forward(x: _native.Tensor, scope: _native.Scope) -> _native.Tensor:
        return returned("a layer", layer(wrap(x)) if needed == 1 else layer(wrap(x), Scope(scope)))

    return _native.Layer(forward)
