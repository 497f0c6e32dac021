"""Branches and loops. Their functions may assign variables, in a trace too."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Sequence
from typing import Any

from keras.src import tree

import tensorweft as tw
from tensorweft import Tensor

from ..array import arrays_in, as_array, is_traced, size_of, tensor
from ..variable import Frame, Variable, current_frame

Step = Callable[[list[Tensor], Any], tuple[list[Tensor], Any]]


def _leaves(value: Any) -> list[Tensor]:
    return [tensor(leaf) for leaf in tree.flatten(value) if leaf is not None]


def _packed(like: Any, leaves: Sequence[Tensor]) -> Any:
    rest = iter(leaves)
    return tree.map_structure(lambda leaf: None if leaf is None else as_array(next(rest)), like)


def cond(pred: Any, true_fn: Callable[[], Any], false_fn: Callable[[], Any]) -> Any:
    if not isinstance(pred, bool):
        pred = tensor(pred, "bool").stop_gradient()
    if isinstance(pred, bool) or not is_traced(pred):
        return true_fn() if pred else false_fn()
    with Frame() as if_true:
        yes = true_fn()
    with Frame() as if_false:
        no = false_fn()
    pred = pred.reshape(())
    for key, variable in (if_true.written | if_false.written).items():
        values: Any = [frame.values[key] if key in frame.written else variable._value for frame in (if_true, if_false)]
        variable._direct_assign(tw.where(pred, *values))

    def chosen(a: Any, b: Any) -> Any:
        if a is None or b is None:
            return None
        a, b = tensor(a), tensor(b)
        if a.shape != b.shape:
            raise ValueError(
                f"the branches of a compiled cond give the shapes {a.shape} and {b.shape}; make them equal"
            )
        return tw.where(pred, a, b.cast(a.dtype))

    return None if yes is None or no is None else tree.map_structure(chosen, yes, no)


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    first = functools.partial(branches[0], *operands)
    if len(branches) == 1:
        return first()
    index = tensor(index, "int32")
    return cond(index <= 0, first, lambda: switch(index - 1, branches[1:], *operands))


class _MoreState(Exception):
    """A step has assigned variables that were not carried."""


def _carrying_variables(loop: Callable[[Step, list[Tensor]], tuple[list[Tensor], Any]], step: Step, init: Any) -> Any:
    """`loop(step, init)`, in which the variables that `step` assigns are carried too."""
    carried: list[Variable] = []

    def stateful_step(state: list[Tensor], x: Any) -> tuple[list[Tensor], Any]:
        with Frame(carried, state[len(init) :]) as frame:
            following, y = step(state[: len(init)], x)
        if more := frame.written.keys() - builtins.map(id, carried):
            raise _MoreState(*(variable for key, variable in frame.written.items() if key in more))
        following = [after.cast(before.dtype) for before, after in zip(state, following)]
        return following + [frame.values[id(variable)] for variable in carried], y

    while True:
        try:
            last, ys = loop(stateful_step, init + [variable._value for variable in carried])
        except _MoreState as more:
            carried.extend(more.args)
            continue
        for variable, value in zip(carried, last[len(init) :]):
            variable._direct_assign(value)
        return last[: len(init)], ys


def scan(
    f: Callable[..., Any], init: Any, xs: Any = None, length: Any = None, reverse: bool = False, unroll: Any = 1
) -> tuple[Any, Any]:
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    if not isinstance(unroll, int) or (unroll < 1 and not isinstance(unroll, bool)):
        raise ValueError(f"`unroll` must be an positive integer or boolean. Received: unroll={unroll}")
    if xs is None and length is None:
        raise ValueError("Got no `xs` to scan over and `length` not provided.")
    results = []

    def step(carry: list[Tensor], x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following, y = f(_packed(init, carry), _packed(xs, x))
        results.append(y)
        return _leaves(following), _leaves(y)

    def loop(step: Step, first: list[Tensor]) -> tuple[list[Tensor], Any]:
        return tw.scan(step, first, _leaves(xs), None if length is None else size_of(length), reverse)

    last, ys = _carrying_variables(loop, step, _leaves(init))
    return _packed(init, last), _packed(results[-1], ys)


def map(f: Callable[[Any], Any], xs: Any) -> Any:
    return scan(lambda carry, x: (carry, f(x)), (), xs)[1]


def vectorized_map(function: Callable[[Any], Any], elements: Any) -> Any:
    return tw.vmap(lambda entry: function(arrays_in(entry)))(tree.map_structure(tensor, elements))


def associative_scan(f: Callable[[Any, Any], Any], elems: Any, reverse: bool = False, axis: int = 0) -> Any:
    """Hillis and Steele's: each round joins every element with the one that lies twice as far back."""
    if not callable(f):
        raise TypeError(f"`f` should be a callable. Received: f={f}")
    parts = [part.flip(axis) if reverse else part for part in _leaves(elems)]
    if len({part.shape[axis] for part in parts}) > 1:
        shapes = [part.shape for part in parts]
        raise ValueError(f"Array inputs to associative_scan must have the same first dimension. (saw: {shapes})")
    distance = 1
    while distance < parts[0].shape[axis]:
        earlier = _packed(elems, [part.slice(axis, 0, -distance) for part in parts])
        later = _packed(elems, [part.slice(axis, distance) for part in parts])
        joined = _leaves(f(earlier, later))
        parts = [tw.concat([part.slice(axis, 0, distance), rest], axis) for part, rest in zip(parts, joined)]
        distance *= 2
    return _packed(elems, [part.flip(axis) if reverse else part for part in parts])


def while_loop(
    cond: Callable[..., Any], body: Callable[..., Any], loop_vars: Any, maximum_iterations: Any = None
) -> Any:
    is_several = isinstance(loop_vars, (tuple, list))
    values = tuple(loop_vars) if is_several else (loop_vars,)
    values = _packed(values, _leaves(values))

    def goes_on(turn: Any, values: Any) -> Tensor:
        holds = tensor(cond(*values), "bool").reshape(()).stop_gradient()
        return holds if maximum_iterations is None else holds & (tensor(maximum_iterations) > turn)

    def following(values: Any) -> Any:
        result = body(*values)
        return tuple(result) if isinstance(result, (tuple, list)) and (is_several or len(result) == 1) else (result,)

    # While the condition is known, the loop is unrolled, and so has a gradient.
    turn = 0
    while not is_traced(holds := goes_on(turn, values)):
        if not holds:
            return values if is_several else values[0]
        values = following(values)
        turn += 1

    def step(state: list[Tensor], _: None) -> tuple[list[Tensor], None]:
        return [state[0] + 1, *_leaves(following(_packed(values, state[1:])))], None

    def loop(step: Step, first: list[Tensor]) -> tuple[list[Tensor], None]:
        def holds(state: list[Tensor]) -> Tensor:
            return goes_on(state[0], _packed(values, state[1:]))

        return tw.while_loop(holds, lambda state: step(state, None)[0], first), None

    last = _packed(values, _carrying_variables(loop, step, [tensor(turn), *_leaves(values)])[0][1:])
    return last if is_several else last[0]


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Any, Any], Any], init_val: Any) -> Any:
    def is_open(bound: Any) -> bool:
        return isinstance(bound, Tensor) and is_traced(bound)

    if is_open(lower) or is_open(upper):
        return while_loop(lambda i, _: i < upper, lambda i, value: (i + 1, body_fun(i, value)), (lower, init_val))[1]
    if current_frame():
        turns = tw.arange(size_of(lower), size_of(upper), dtype="int32")
        return scan(lambda value, i: (body_fun(i, value), None), init_val, turns)[0]
    return functools.reduce(lambda value, i: body_fun(i, value), range(int(lower), int(upper)), init_val)
