"""The exceptions."""

from __future__ import annotations

import numpy as np

# NumPy 1.25 moved it.
_AxisError = getattr(np, "exceptions", np).AxisError


class TensorweftError(Exception):
    """A failure, with its cause and its remedy.

    `kind` is "io", "invalid-file", "invalid-input", "unsupported", "device-unavailable", "out-of-memory", "diverged",
    "interrupted" or "timed-out". Later versions may add more.
    """

    __module__ = "tensorweft"
    kind: str
    message: str
    help: str | None

    def __init__(self, message: str, help: str | None = None, kind: str = "invalid-input") -> None:
        self.kind = kind
        self.message = message
        self.help = help
        # Keras and PyTorch's loaders raise an exception again as its type, with their own text around this one.
        Exception.__init__(self, str(self))

    def __str__(self) -> str:
        return self.message if self.help is None else f"{self.message}\n  help: {self.help}"


class InvalidValueError(TensorweftError, ValueError):
    """A shape or a value does not fit."""


class InvalidDTypeError(TensorweftError, TypeError):
    """A dtype does not fit."""


class InvalidIndexError(TensorweftError, IndexError):
    """An index is out of range, or is of the wrong kind."""


class InvalidAxisError(TensorweftError, _AxisError):  # type: ignore[misc,valid-type]
    """A tensor has no such axis."""


class NumberOverflowError(TensorweftError, OverflowError):
    """A dtype cannot hold a number."""


class LinAlgError(TensorweftError, np.linalg.LinAlgError):
    """A matrix has no such factorisation."""


_BY_MISUSE: dict[str | None, type[TensorweftError]] = {
    "Axis": InvalidAxisError,
    "DType": InvalidDTypeError,
    "Index": InvalidIndexError,
    "Matrix": LinAlgError,
    "Overflow": NumberOverflowError,
}


def failure(kind: str, message: str, help: str | None, misuse: str | None = None) -> TensorweftError:
    """Bad input is also the exception that NumPy raises for it."""
    if kind != "invalid-input":
        return TensorweftError(message, help, kind)
    return _BY_MISUSE.get(misuse, InvalidValueError)(message, help)


def invalid(message: str, help: str, misuse: str | None = None) -> TensorweftError:
    return failure("invalid-input", message, help, misuse)


def whole(name: str, value: int) -> int:
    """`value`, which may not be negative."""
    if value < 0:
        raise invalid(f"{name} is {value}", "give no negative number")
    return value
