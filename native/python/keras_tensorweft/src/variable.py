"""Variables, and the frames that stand in for their values while a function is traced."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from keras.src.backend.common import KerasVariable
from numpy.typing import NDArray

from tensorweft import Tensor, _native

from .array import Array, array_of, as_array, is_traced, tensor
from .devices import placed

_frame: ContextVar[Frame | None] = ContextVar("frame", default=None)


class Frame:
    """Within `with`, variables have these values, and what is assigned stays here. Each dict is by `id`."""

    def __init__(self, variables: Iterable[Variable] = (), values: Iterable[Tensor] = ()) -> None:
        self.values = {id(variable): as_array(value) for variable, value in zip(variables, values)}
        self.written: dict[int, Variable] = {}
        self.closed_over: dict[int, Variable] = {}
        """Those that were read, and had no value here."""
        self.outer = _frame.get()

    def __enter__(self) -> Frame:
        self._token = _frame.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _frame.reset(self._token)

    def commit(self) -> None:
        """Makes its assignments outside it."""
        for key, variable in self.written.items():
            variable._direct_assign(self.values[key])


def current_frame() -> Frame | None:
    return _frame.get()


class Variable(KerasVariable):
    cell: _native.Cell
    has_value = False

    @property
    def stored(self) -> Array | None:
        """Its value outside any frame."""
        return array_of(self.cell.get()) if self.has_value else None

    @property
    def _value(self) -> Array | None:
        frame = _frame.get()
        while frame is not None and self.has_value:
            if (value := frame.values.get(id(self))) is not None:
                return value
            frame.closed_over[id(self)] = self
            frame = frame.outer
        return self.stored

    @_value.setter
    def _value(self, value: Any) -> None:
        if value is not None:
            self._store(self._placed(tensor(value)).eval()._handle)
        self.has_value = value is not None

    def _store(self, handle: _native.Tensor) -> None:
        if "cell" in vars(self):
            self.cell.set(handle)
        else:
            self.cell = _native.Cell(handle)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cell": self.stored}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if (value := self.__dict__.pop("cell")) is not None:
            self._store(value._handle)

    def _placed(self, value: Tensor) -> Tensor:
        if is_traced(value):
            raise ValueError(
                f"the variable {self.path} is given a value from inside a trace; "
                "use keras_tensorweft.jit in place of tensorweft.jit, and initialise it from constants"
            )
        value = value.stop_gradient() if value._handle.is_traced() else value
        stored = self.stored
        return placed(value) if stored is None else value.to_device(stored.device)

    def _initialize(self, value: Any) -> None:
        self.has_value = False
        self._value = tensor(value, self._dtype)

    def _direct_assign(self, value: Any) -> None:
        frame = _frame.get()
        if frame is None:
            self._value = value
        else:
            frame.values[id(self)] = array_of(tensor(value)._handle)
            frame.written[id(self)] = self

    def _convert_to_tensor(self, value: Any, dtype: Any = None) -> Array:
        return as_array(tensor(value, dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return as_array(self.value).__array__(dtype)

    def __index__(self) -> int:
        return as_array(self.value).__index__()
