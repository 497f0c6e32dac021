"""Gradients with respect to variables."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from keras.src import tree
from keras.src.backend.common.stateless_scope import get_stateless_scope

import tensorweft as tw

from .array import arrays_in, as_array, tensor
from .variable import Frame, Variable


@contextlib.contextmanager
def _standing_in(variables: Sequence[Variable], values: Sequence[tw.Tensor]) -> Iterator[Frame]:
    """A `StatelessScope` would hide a frame's values."""
    mapping = getattr(get_stateless_scope(), "state_mapping", {})
    hidden = {id(variable): mapping.pop(id(variable)) for variable in variables if id(variable) in mapping}
    try:
        with Frame(variables, values) as frame:
            yield frame
    finally:
        mapping |= hidden


def value_and_grad(
    function: Callable[[], Any], variables: Sequence[Variable], *, has_aux: bool = False
) -> tuple[Any, list[Any]]:
    """The value of `function()`, and its gradient with respect to each of `variables`, as a `tf.GradientTape` gives.

    A value of several elements is summed. With `has_aux` the function gives a pair, whose first part is differentiated,
    and the pair is returned. What the function assigns, such as moving statistics, is kept.
    """
    variables = list(variables)
    outcome: list[Any] = []

    def of_values(*values: tw.Tensor) -> tw.Tensor:
        with _standing_in(variables, values) as frame:
            result = function()
            outcome.extend([frame, result])
            return tensor(result[0] if has_aux else result).sum()

    gradients = tw.grad(of_values, [tensor(variable) for variable in variables])
    frame, result = outcome
    wanted = [*gradients, *(frame.values[key] for key in frame.written), *tree.flatten(result)]
    tensors = [each for each in wanted if isinstance(each, tw.Tensor)]
    if not any(each._handle.is_traced() for each in tensors):
        # Read one by one, each would repeat the passes.
        tw.eval_all(tensors)
    frame.commit()
    return arrays_in(result), [as_array(gradient) for gradient in gradients]
