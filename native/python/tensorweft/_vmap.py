"""Maps a function over an axis, with no loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from . import _native
from ._apply import wrap
from ._errors import invalid
from ._tensor import Tensor
from ._trees import Layout, flattened, layout_of


def _axes(given: Any, layout: Layout, name: str) -> Iterator[int | None]:
    """One for each tensor. A number or None stands for all that lies beneath its place."""
    if layout.kind is Tensor and not isinstance(given, (tuple, list, dict)):
        yield given
        return
    if isinstance(given, dict) and layout.kind is dict and isinstance(layout.fixed, tuple):
        given = [given[key] for key in layout.fixed if key in given]
    each = given if isinstance(given, (tuple, list)) else [given] * len(layout.parts)
    if len(each) != len(layout.parts) or isinstance(given, dict):
        raise invalid(
            f"{name} has {given!r} for a value of {len(layout.parts)} parts", "give one axis or None for each"
        )
    for axis, part in zip(each, layout.parts):
        yield from _axes(axis, part, name)


def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """JAX's `vmap`: `function` for each entry along `in_axes` of its arguments, with results stacked along `out_axes`.

    `in_axes` is one axis, or one for each positional argument, where None leaves that whole. `function` is called once,
    and cannot read what it is given.
    """

    @functools.wraps(function)
    def mapped(*arguments: Any, **named: Any) -> Any:
        tensors: list[Tensor] = []
        layout = layout_of((arguments, named), tensors)
        axes = list(_axes((in_axes, 0), layout, "in_axes"))
        layouts = []

        def traced(entries: list[_native.Tensor]) -> list[_native.Tensor]:
            rest = iter(entries)
            given, keywords = layout.filled(x if axis is None else wrap(next(rest)) for x, axis in zip(tensors, axes))
            result_layout, results = flattened(function(*given, **keywords))
            layouts.append(result_layout)
            return results

        stacks = _native.vmap(
            traced, [x.moveaxis(axis, 0)._handle for x, axis in zip(tensors, axes) if axis is not None]
        )
        moves = zip(map(wrap, stacks), _axes(out_axes, layouts[0], "out_axes"))
        return layouts[0].filled(stack[0] if axis is None else stack.moveaxis(0, axis) for stack, axis in moves)

    return mapped
