"""Compiles a function that reads and assigns variables into one program.

A variable is a constant of the program, which can then be folded and packed, until it is seen to change. From then on
it is an input, and if the function assigns it, it is updated in place.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from keras.src import tree
from keras.src.backend.common import KerasVariable
from keras.src.backend.common.stateless_scope import in_stateless_scope

from tensorweft import Tensor, _native
from tensorweft._trees import Layout, layout_of

from . import profile
from .array import array_of, as_array, on_host
from .variable import Frame, Variable, current_frame

Handles = list[_native.Tensor]
Updates = list[tuple[int, _native.Tensor]]


class _MoreInputs(Exception):
    """The function has assigned variables that were constants."""


@dataclass
class _Traces:
    """Those for one layout of the arguments."""

    handle: _native.Jitted = field(default_factory=_native.Jitted)
    results: list[Layout] = field(default_factory=list)
    calls: int = 0


def _argument(value: Any) -> Any:
    if isinstance(value, KerasVariable):
        return value.value
    return as_array(on_host(value)) if hasattr(value, "__array__") and not isinstance(value, Tensor) else value


def as_arguments(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(as_arguments, value))
    if isinstance(value, np.ndarray) or not tree.is_nested(value):
        return _argument(value)
    return tree.map_structure(_argument, value)


class Compiled:
    """`changing` gives the variables that are expected to change, which spares a compilation."""

    def __init__(self, function: Callable[..., Any], changing: Callable[[], Iterable[Variable]] = tuple) -> None:
        self._function = function
        self._changing: Callable[[], Iterable[Variable]] | None = changing
        self._inputs: dict[int, Variable] = {}
        self._cells: list[_native.Cell] = []
        self._constants: dict[int, tuple[Variable, int]] = {}
        """Each with the version that the programs have."""
        self._traces: dict[Layout, _Traces] = {}

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if current_frame() or in_stateless_scope():
            return self._function(*arguments, **named)
        if self._changing:
            self._take_as_inputs(self._changing())
            self._changing = None
        if changed := [variable for variable, seen in self._constants.values() if variable.cell.version() != seen]:
            self._take_as_inputs(changed)
        tensors: list[Tensor] = []
        layout = layout_of((as_arguments(arguments), as_arguments(named) if named else {}), tensors)
        while True:
            try:
                return self._run(layout, tensors)
            except _MoreInputs as more:
                self._take_as_inputs(more.args)

    def _take_as_inputs(self, variables: Iterable[Variable]) -> None:
        self._inputs |= {id(variable): variable for variable in variables if variable.has_value}
        self._cells = [variable.cell for variable in self._inputs.values()]
        self._constants.clear()
        self._traces.clear()

    def _call(self, layout: Layout, handles: Iterable[_native.Tensor]) -> Any:
        arguments, named = layout.filled(map(array_of, handles))
        return self._function(*arguments, **named)

    def _trace(self, layout: Layout, traces: _Traces, placeholders: Handles) -> tuple[Handles, int, Updates]:
        count = len(self._inputs)
        with Frame(self._inputs.values(), map(array_of, placeholders[:count])) as frame:
            result = self._call(layout, placeholders[count:])
            tensors: list[Tensor] = []
            result_layout = layout_of(as_arguments(result), tensors)
        if more := [variable for key, variable in frame.written.items() if key not in self._inputs]:
            raise _MoreInputs(*more)
        self._constants |= {key: (variable, variable.cell.version()) for key, variable in frame.closed_over.items()}
        traces.results.append(result_layout)
        updates = [(at, frame.values[key]._handle) for at, key in enumerate(self._inputs) if key in frame.written]
        return [each._handle for each in tensors], len(traces.results) - 1, updates

    def _run(self, layout: Layout, tensors: list[Tensor]) -> Any:
        traces = self._traces.get(layout) or self._traces.setdefault(layout, _Traces())
        handles = [each._handle for each in tensors]
        ran = traces.handle.call(functools.partial(self._trace, layout, traces), self._cells, handles)
        if ran is None:
            return self._call(layout, handles)
        traces.calls += 1
        if profile.ROWS and traces.calls == profile.PROFILED_CALL:
            profile.show(traces.handle.profile(self._cells, handles))
        return traces.results[ran[1]].filled(map(array_of, ran[0]))


def eagerly(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*as_arguments(arguments))


class CompiledIfPossible(Compiled):
    """For a function that may read its tensors, as RandomCrop does, or hand them to TensorFlow, as lookup layers do."""

    _is_eager = False

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if not self._is_eager:
            try:
                return super().__call__(*arguments)
            except ValueError as error:
                if "where it has no value" not in str(error):
                    raise
                # No variable has changed yet.
                self._is_eager = True
                warnings.warn(
                    f"this model cannot be compiled, so it runs op by op, which is slower. {error}", stacklevel=2
                )
        return eagerly(self._function, *arguments)


def jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`tensorweft.jit` for a function that reads and assigns Keras' variables, as `tf.function` is."""
    compiled = Compiled(function)
    return functools.wraps(function)(lambda *arguments, **named: compiled(*arguments, **named))
