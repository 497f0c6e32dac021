"""Functions of tensors that are traced once, and compiled for many sizes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from . import _native
from ._apply import handle_of, wrap
from ._device import Device, as_device, suited_to
from ._dtypes import DTypeLike, short_name
from ._errors import invalid
from ._model import Model
from ._size import Size, integer, size_from
from ._tensor import Tensor, TensorLike
from ._trees import Layout, layout_of

# Of one function: the ways in which its arguments may be laid out, with their plain values.
_KEPT_LAYOUTS = 64
_tracer: ContextVar[Tracer] = ContextVar("tracer")


def _declared(shape: Sequence[int | str | Size]) -> list[int | _native.Size]:
    return [integer(Size(size) if isinstance(size, str) else size) for size in shape]


class Tracer:
    """Declares the parameters and the state of the model that is being traced. It comes from `tracer()`."""

    def __init__(self, handle: _native.Tracer) -> None:
        self._handle = handle

    def parameter(self, name: str, value: TensorLike) -> Tensor:
        """A weight, which keeps its name in an export. Any other tensor or array that is used is a constant."""
        return wrap(self._handle.parameter(name, handle_of(value)))

    def state(self, name: str, dtype: DTypeLike, shape: Sequence[int | str | Size]) -> Tensor:
        """A tensor that the model keeps from one run to the next. It starts as zeros."""
        return wrap(self._handle.state(name, short_name(dtype), _declared(shape)))

    def set_state(self, name: str, value: Tensor) -> None:
        """The value that a state has in the next run."""
        self._handle.set_state(name, handle_of(value))

    def kv_cache(self, name: str, new: Tensor, axis: int) -> Tensor:
        """Appends `new` along `axis`, in place, to what earlier runs gave under this name, and gives all of it."""
        return wrap(self._handle.kv_cache(name, handle_of(new), axis))

    @property
    def kv_length(self) -> Size:
        """The tokens that the KV caches hold before this run, which is the position of its first."""
        length: Size = size_from(self._handle.kv_length())
        return length


def tracer() -> Tracer:
    """That of the function which `Jitted.model` is tracing."""
    current = _tracer.get(None)
    if current is None:
        raise invalid("only a model has parameters and state", "make one with jit(function).model(inputs)")
    return current


class _Traces:
    """Those for one layout of the arguments."""

    def __init__(self, function: Callable[..., Any], layout: Layout) -> None:
        self._function = function
        self._layout = layout
        self._results: list[Layout] = []
        self._handle = _native.Jitted()

    def _call(self, tensors: Sequence[Tensor]) -> Any:
        positional, named = self._layout.filled(iter(tensors))
        return self._function(*positional, **named)

    def _trace(self, placeholders: list[_native.Tensor]) -> tuple[list[_native.Tensor], int, list[Any]]:
        tensors: list[Tensor] = []
        layout = layout_of(self._call([wrap(each) for each in placeholders]), tensors)
        if layout not in self._results:
            self._results.append(layout)
        return [each._handle for each in tensors], self._results.index(layout), []

    def run(self, tensors: list[Tensor]) -> Any:
        ran = self._handle.call(self._trace, [], [each._handle for each in tensors])
        if ran is None:
            return self._call(tensors)
        results, layout = ran
        return self._results[layout].filled(map(wrap, results))


class Jitted:
    """A function from `jit`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function
        self._traces = functools.lru_cache(_KEPT_LAYOUTS)(functools.partial(_Traces, function))

    def __call__(self, *positional: Any, **named: Any) -> Any:
        tensors: list[Tensor] = []
        return self._traces(layout_of((positional, named), tensors)).run(tensors)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def model(
        self, inputs: Mapping[str, tuple[DTypeLike, Sequence[int | str]]], device: Device | str = "auto"
    ) -> Model:
        """Traces the function as a model, such as `load` gives.

        `inputs` has a dtype and a shape for each argument by its name; a size that is a name may be any number. The
        function returns a dict of outputs, or one tensor, which is called "output". It may use `tracer()`.
        """
        handle = _native.Tracer()
        arguments = {
            name: wrap(handle.input(name, short_name(dtype), _declared(shape)))
            for name, (dtype, shape) in inputs.items()
        }
        outer = _tracer.set(Tracer(handle))
        try:
            results = self._function(**arguments)
        finally:
            _tracer.reset(outer)
        for name, result in (results if isinstance(results, Mapping) else {"output": results}).items():
            if not isinstance(result, Tensor):
                raise invalid(f"output {name!r} is a {type(result).__name__}", "return a tensor, or a dict of them")
            handle.output(name, result._handle)
        source, opened = handle.finish(), as_device(device)
        return Model(source, suited_to(source, opened) if device == "auto" else opened)


class _Method:
    """A method from `jit`, bound to its object. Its calls share the traces of the class's function."""

    def __init__(self, unbound: Jitted, instance: object) -> None:
        self._unbound = unbound
        self._instance = instance

    def __call__(self, *positional: Any, **named: Any) -> Any:
        return self._unbound(self._instance, *positional, **named)

    def model(
        self, inputs: Mapping[str, tuple[DTypeLike, Sequence[int | str]]], device: Device | str = "auto"
    ) -> Model:
        """As `Jitted.model`."""
        return Jitted(functools.partial(self._unbound._function, self._instance)).model(inputs, device)


def jit(function: Callable[..., Any]) -> Jitted:
    """`function`, traced when it is called, and then run as one compiled program on the device of its tensors.

    It takes and gives tensors and arrays, alone or within tuples, lists and dicts. A size that changes from one call
    to the next becomes a symbol, so further sizes compile nothing. Any other argument, such as a Python number, is
    part of the trace, and so are the tensors that the function closes over. It cannot read the values of its tensors.
    An object is known by its hash, so the trace is reused even if its attributes have changed.
    """
    return Jitted(function)
