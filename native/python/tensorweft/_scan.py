"""A loop over the first axis of tensors, whose body is traced once."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import invalid
from ._functions import arange
from ._size import Size
from ._tensor import Tensor, handle_of, wrap
from ._trees import Layout, layout_of


def _with_tensors(value: object) -> object:
    """Python's numbers become tensors, since a step may change them."""
    if isinstance(value, (bool, int, float)):
        return wrap(handle_of(value))
    if isinstance(value, dict):
        return {key: _with_tensors(part) for key, part in value.items()}
    if isinstance(value, (tuple, list)):
        parts = [_with_tensors(part) for part in value]
        kind: Any = type(value)
        return kind(*parts) if hasattr(value, "_fields") else kind(parts)
    return value


def _flattened(value: object) -> tuple[Layout, list[_native.Tensor]]:
    tensors: list[Tensor] = []
    layout = layout_of(_with_tensors(value), tensors)
    return layout, [handle_of(each) for each in tensors]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | Size | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """JAX's `scan`: `carry, y = step(carry, x)` for each `x` along the first axis of `xs`, from `carry = init`.

    Returns the last carry, and each `y` stacked. All may be tensors within tuples, lists and dicts, or None. Without
    `xs`, give a `length`. `step` is called once, and cannot read what it is given.
    """
    carry_layout, first = _flattened(init)
    x_layout, scanned = _flattened(xs)
    if length is not None:
        scanned.append(handle_of(arange(length)))
    if not scanned:
        raise invalid("a scan has nothing to scan", "give `xs` or `length`")
    y_layouts = []

    def traced(
        carried: list[_native.Tensor], entries: list[_native.Tensor]
    ) -> tuple[list[_native.Tensor], list[_native.Tensor]]:
        result = step(carry_layout.filled(map(wrap, carried)), x_layout.filled(map(wrap, entries)))
        if not isinstance(result, tuple) or len(result) != 2:
            raise invalid(f"the step of a scan gave a {type(result).__name__}", "return a pair, (carry, y)")
        next_layout, following = _flattened(result[0])
        if next_layout != carry_layout:
            raise invalid(
                "the step of a scan gave a carry that is not laid out as `init` is",
                "return the same tuples, lists and dicts, with keys in the same order",
            )
        y_layout, outputs = _flattened(result[1])
        y_layouts.append(y_layout)
        return following, outputs

    last, stacks = _native.scan(traced, first, scanned, reverse)
    return carry_layout.filled(map(wrap, last)), y_layouts[0].filled(map(wrap, stacks))
