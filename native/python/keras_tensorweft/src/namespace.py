"""The modules of ops that Keras sees. Ops are written on plain tensors, and their results become arrays here."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .array import arrays_in


class MissingOpError(NotImplementedError, AttributeError):
    """Keras asks with `hasattr` for the ops that it can compose itself."""


def giving_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def op(*arguments: Any, **named: Any) -> Any:
        return arrays_in(function(*arguments, **named))

    return op


class Namespace(ModuleType):
    """Has each public function that one of `sources` defines."""

    def __init__(self, name: str, *sources: ModuleType) -> None:
        super().__init__(name)
        for source in sources:
            for key, function in inspect.getmembers(source, inspect.isfunction):
                if function.__module__ == source.__name__ and not key.startswith("_"):
                    setattr(self, key, giving_arrays(function))

    def __getattr__(self, name: str) -> Any:
        raise MissingOpError(f"the Tensorweft back end has no op {self.__name__}.{name}")
