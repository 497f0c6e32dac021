"""Gradients of functions of tensors, which may lie within tuples, lists and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _native
from ._apply import wrap
from ._errors import invalid
from ._functions import returned
from ._tensor import Tensor
from ._trees import flattened

Handles = list[_native.Tensor]


def _at(function: Callable[..., Any], at: Sequence[Any], has_aux: bool) -> tuple[Any, list[Any]]:
    layout, handles = flattened(list(at))
    aux = []

    def traced(followed: Handles) -> Handles:
        result = function(*layout.around(followed))
        if has_aux:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise invalid(f"the function gave a {type(result).__name__}", "with has_aux, return a pair, (value, aux)")
            result, extra = result
            aux.append(extra)
        return [returned("the function", result)]

    value, *gradients = _native.value_and_grad(traced, handles)
    return (wrap(value), aux[0]) if has_aux else wrap(value), layout.around(gradients)


def value_and_grad(
    function: Callable[..., Any], at: Any = None, *, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Any:
    """The value of `function(*at)`, which is one number, and its gradient with respect to each of `at`.

    Without `at` it is as JAX's: a function that gives those for its arguments, with respect to the ones at `argnums`.
    With `has_aux`, `function` gives a pair, whose second part comes back beside the value. It may take gradients
    itself, and cannot read what it is given.
    """
    if isinstance(at, (Tensor, np.ndarray)):
        raise invalid("`at` is one tensor", "give a list of the function's arguments, as in [x]")
    if isinstance(at, int) or (isinstance(at, tuple) and at and all(isinstance(each, int) for each in at)):
        at, argnums = None, at
    if at is not None:
        return _at(function, at, has_aux)
    positions = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function)
    def differentiated(*arguments: Any, **named: Any) -> Any:
        if any(not -len(arguments) <= position < len(arguments) for position in positions):
            raise invalid(f"argnums is {argnums}, and there are {len(arguments)} arguments", "pass them by position")

        def of_chosen(*chosen: Any) -> Any:
            given = list(arguments)
            for position, argument in zip(positions, chosen):
                given[position] = argument
            return function(*given, **named)

        value, gradients = _at(of_chosen, [arguments[position] for position in positions], has_aux)
        return value, gradients[0] if isinstance(argnums, int) else tuple(gradients)

    return differentiated


def grad(function: Callable[..., Any], at: Any = None, *, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Any:
    """The gradients of `value_and_grad`; with `has_aux`, in a pair with the function's second result."""

    def without_value(pair: tuple[Any, Any]) -> Any:
        value, gradients = pair
        return (gradients, value[1]) if has_aux else gradients

    both = value_and_grad(function, at, argnums=argnums, has_aux=has_aux)
    if not callable(both):
        return without_value(both)
    return functools.wraps(function)(lambda *arguments, **named: without_value(both(*arguments, **named)))


def custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Decorates a function that gives its value and a function for its gradient, as in TensorFlow.

    That one takes the value's gradient, or one for each part of a tuple, and gives one for each positional argument.
    """

    @functools.wraps(function)
    def marked(*arguments: Any, **named: Any) -> Any:
        layout, handles = flattened(arguments)
        value_layouts = []

        def forward(given: Handles) -> tuple[Handles, Callable[[Handles], Handles]]:
            result = function(*layout.around(given), **named)
            if not isinstance(result, tuple) or len(result) != 2 or not callable(result[1]):
                raise invalid(f"the function gave a {type(result).__name__}", "return a pair, (value, gradient function)")
            value, gradient_function = result
            value_layout, values = flattened(value)
            value_layouts.append(value_layout)

            def backward(upstream: Handles) -> Handles:
                given = value_layout.around(upstream)
                return flattened(gradient_function(*given) if isinstance(value, tuple) else gradient_function(given))[1]

            return values, backward

        values = _native.custom_gradient(forward, handles)
        return value_layouts[0].around(values)

    return marked
