"""The shapes and dtypes that a function gives for Keras' symbolic tensors. Ops are lazy, so nothing is computed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src import tree
from keras.src.backend.common import KerasTensor, StatelessScope, SymbolicScope

import tensorweft as tw

from .array import as_array

# An open size takes each in turn, and a size of the result that differs is open. As primes, they meet no other size.
_STAND_INS = (83, 89)


def compute_output_spec(function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    def result_at(open_size: int) -> Any:
        def example(x: Any) -> Any:
            if not isinstance(x, KerasTensor):
                return x
            return as_array(tw.zeros([open_size if size is None else size for size in x.shape], x.dtype))

        positional, keywords = tree.map_structure(example, (arguments, named))
        return function(*positional, **keywords)

    def spec(first: Any, second: Any) -> Any:
        if not isinstance(first, tw.Tensor):
            return first
        return KerasTensor([a if a == b else None for a, b in zip(first.shape, second.shape)], first.dtype.name)

    is_open = any(isinstance(x, KerasTensor) and None in x.shape for x in tree.flatten((arguments, named)))
    with StatelessScope(), SymbolicScope():
        first = result_at(_STAND_INS[0])
        return tree.map_structure(spec, first, result_at(_STAND_INS[1]) if is_open else first)
