"""The two forms of a step: `step(data)`, which assigns variables, and JAX's `step(state, data)`, which returns them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from keras.src import optimizers, tree

import tensorweft as tw

from .array import as_array, tensor
from .variable import Frame, Variable


def optimizers_of(model: Any) -> list[Any]:
    return [value for value in vars(model).values() if isinstance(value, optimizers.Optimizer)]


def _state_of(model: Any, kind: str) -> list[list[Variable]]:
    groups = [model.trainable_variables, model.non_trainable_variables]
    if kind == "train":
        groups.append([] if model.optimizer is None else model.optimizer.variables)
    return [*groups, model.metrics_variables] if kind != "predict" else groups


def _values_of(groups: list[list[Variable]]) -> tuple[list[Any], ...]:
    return tuple([variable.value for variable in group] for group in groups)


def with_state(model: Any, kind: str, step: Callable[[Any, Any], Any], data: Any) -> Any:
    """Takes a step of JAX's form as one of the other."""
    groups = _state_of(model, kind)
    before = _values_of(groups)
    result, state = step(before, data)
    if kind == "predict":
        groups, before, state = groups[1:], before[1:], [state]
    for variable, old, new in zip(tree.flatten(groups), tree.flatten(before), tree.flatten(state), strict=True):
        if new is not old:
            variable.assign(new)
    return result


def as_called(model: Any, kind: str, step: Callable[[], Any], arguments: Sequence[Any]) -> Any:
    """`step()`, or if a subclass has passed a state before the data, that step in JAX's form."""
    if len(arguments) == 1:
        return step()
    groups = _state_of(model, kind)
    with Frame(tree.flatten(groups), tree.flatten(arguments[0])):
        result = step()
        state = _values_of(groups)
    return result, state[1] if kind == "predict" else state


def last_of(step: Callable[[Any], Any], batches: Sequence[Any]) -> Any:
    return [step(batch) for batch in batches][-1]


def joined(step: Callable[[Any], Any], batches: Sequence[Any]) -> Any:
    outputs = [step(batch) for batch in batches]
    if len(outputs) == 1:
        return outputs[0]
    return tree.map_structure(lambda *parts: as_array(tw.concat(map(tensor, parts))), *outputs)
