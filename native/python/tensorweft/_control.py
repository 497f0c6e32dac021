"""Loops and branches that can be traced. Each takes tensors within tuples, lists and dicts, as JAX's do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _native
from ._apply import handle_of
from ._creation import arange
from ._errors import invalid
from ._size import Size
from ._tensor import TensorLike
from ._trees import Layout, flattened

Handles = list[_native.Tensor]


def _laid_out(value: object, layout: Layout, what: str) -> Handles:
    found, handles = flattened(value)
    if found != layout:
        raise invalid(what, "return the same tuples, lists and dicts, with keys in the same order")
    return handles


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
    carry_layout, first = flattened(init)
    x_layout, scanned = flattened(xs)
    if length is not None:
        scanned.append(handle_of(arange(length)))
    if not scanned:
        raise invalid("a scan has nothing to scan", "give `xs` or `length`")
    y_layouts = []

    def traced(given: Handles) -> Handles:
        rest = iter(given)
        result = step(carry_layout.around(rest), x_layout.around(rest))
        if not isinstance(result, tuple) or len(result) != 2:
            raise invalid(f"the step of a scan gave a {type(result).__name__}", "return a pair, (carry, y)")
        following = _laid_out(result[0], carry_layout, "the step of a scan gave a carry that is not laid out as `init` is")
        y_layout, outputs = flattened(result[1])
        y_layouts.append(y_layout)
        return following + outputs

    results = iter(_native.scan(traced, first, scanned, reverse))
    return carry_layout.around(results), y_layouts[0].around(results)


def cond(pred: TensorLike, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands)` if the one bool `pred` is true, and else `false_fun(*operands)`.

    Both are computed, and must give the same dtypes and shapes. The gradient is that of the one that is chosen.
    """
    layout, handles = flattened(operands)
    layouts = []

    def if_true(given: Handles) -> Handles:
        result_layout, results = flattened(true_fun(*layout.around(given)))
        layouts.append(result_layout)
        return results

    def if_false(given: Handles) -> Handles:
        return _laid_out(false_fun(*layout.around(given)), layouts[0], "the branches of a cond are laid out differently")

    results = _native.cond(handle_of(pred), if_true, if_false, handles)
    return layouts[0].around(results)


def while_loop(cond_fun: Callable[[Any], TensorLike], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """`value = body_fun(value)` for as long as `cond_fun(value)`, from `value = init_val`.

    Each function is called once, and cannot read what it is given. It has no gradient; `scan` has one.
    """
    layout, first = flattened(init_val)

    def holds(given: Handles) -> Handles:
        return [handle_of(cond_fun(layout.around(given)))]

    def step(given: Handles) -> Handles:
        what = "the body of a while_loop gave a value that is not laid out as `init_val` is"
        return _laid_out(body_fun(layout.around(given)), layout, what)

    return layout.around(_native.while_loop(holds, step, first))
