"""Recurrent layers: fused kernels for the usual LSTM and GRU, and a scan for any other cell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src import tree

import tensorweft as tw
from tensorweft import Tensor

from .array import arrays_in, tensor
from .layer import zeroes_masked_outputs
from .ops import control

Result = tuple[Any, Any, list[Any]]


def _selected(mask: Tensor, yes: Any, no: Any) -> Any:
    def select(a: Any, b: Any) -> Tensor:
        a = tensor(a)
        return tw.where(mask.reshape(*mask.shape, *[1] * (a.ndim - mask.ndim)), a, tensor(b, a.dtype))

    return tree.map_structure(select, yes, no)


def rnn(
    step_function: Callable[..., Any],
    inputs: Any,
    initial_states: Any,
    go_backwards: bool = False,
    mask: Any = None,
    constants: Any = None,
    unroll: bool = False,
    input_length: Any = None,
    time_major: bool = False,
    zero_output_for_mask: bool = False,
    return_all_outputs: bool = True,
) -> Result:
    def in_order(x: Any) -> Tensor:
        steps = tensor(x) if time_major else tensor(x).swapaxes(0, 1)
        return steps.flip(0) if go_backwards else steps

    def cell(x: Any, states: Any) -> tuple[Any, Any]:
        output, following = step_function(arrays_in(x), (*arrays_in(states), *(constants or ())))
        return output, tree.pack_sequence_as(states, tree.flatten(following))

    xs = tree.map_structure(in_order, inputs)
    states = tree.map_structure(tensor, list(initial_states))
    if mask is None:
        states, outputs = control.scan(lambda states, x: cell(x, states)[::-1], states, xs)
    else:

        def masked(carry: tuple[Any, Any], given: tuple[Any, Tensor]) -> tuple[Any, Any]:
            (states, previous), (x, counts) = carry, given
            output, following = cell(x, states)
            output = _selected(counts, output, previous)
            return (_selected(counts, following, states), previous if zero_output_for_mask else output), output

        example = cell(tree.map_structure(lambda x: x[0], xs), states)[0]
        start = states, tree.map_structure(lambda y: tw.zeros_like(tensor(y)), example)
        (states, _), outputs = control.scan(masked, start, (xs, in_order(tree.flatten(mask)[0]).cast("bool")))
    last = tree.map_structure(lambda y: y[-1], outputs)
    outputs = outputs if return_all_outputs else tree.map_structure(lambda y: y[-1:], outputs)
    return last, outputs if time_major else tree.map_structure(lambda y: y.swapaxes(0, 1), outputs), states


def _activation_name(activation: Callable[..., Any]) -> Any:
    from keras.src import activations

    for name in ("tanh", "sigmoid", "relu", "linear"):
        if activation is getattr(activations, name):
            return name
    # Keras then runs its cell through `rnn`.
    raise NotImplementedError(f"the fused recurrent kernels have no activation {activation}")


def cudnn_ok(activation: Any, recurrent_activation: Any, unroll: bool, use_bias: bool = True) -> bool:
    return False


def _fused(
    op: Callable[..., tuple[Tensor, ...]],
    inputs: Any,
    states: dict[str, Any],
    mask: Any,
    weights: tuple[Any, Any, Any],
    activations: tuple[Any, Any],
    return_sequences: bool,
    go_backwards: bool,
    **options: Any,
) -> Result:
    options |= dict(zip(("activation", "recurrent_activation"), map(_activation_name, activations)))
    dtype = tensor(weights[0]).dtype
    options |= {name: tensor(state, dtype) for name, state in states.items()}
    mask = None if mask is None else tensor(mask, "bool")
    operands = (None if each is None else tensor(each, dtype) for each in (inputs, *weights))
    outputs, *finals = op(*operands, mask=mask, reverse=go_backwards, **options)
    outputs = outputs.flip(1) if go_backwards else outputs
    last = finals[0]
    if mask is not None:
        in_order = mask.flip(1) if go_backwards else mask
        has_output = in_order if zeroes_masked_outputs.get() else in_order.cumsum(1) > 0
        outputs = _selected(has_output, outputs, 0.0)
        last = _selected(has_output[:, -1], last, 0.0)
    return last, outputs if return_sequences else last[:, None], finals


def lstm(
    inputs: Any,
    initial_state_h: Any,
    initial_state_c: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
) -> Result:
    states = {"initial_hidden": initial_state_h, "initial_cell": initial_state_c}
    weights, activations = (kernel, recurrent_kernel, bias), (activation, recurrent_activation)
    return _fused(Tensor.lstm, inputs, states, mask, weights, activations, return_sequences, go_backwards)


def gru(
    inputs: Any,
    initial_state: Any,
    mask: Any,
    kernel: Any,
    recurrent_kernel: Any,
    bias: Any,
    activation: Any,
    recurrent_activation: Any,
    return_sequences: bool = False,
    go_backwards: bool = False,
    unroll: bool = False,
    reset_after: bool = True,
) -> Result:
    states = {"initial_hidden": initial_state}
    weights, activations = (kernel, recurrent_kernel, bias), (activation, recurrent_activation)
    return _fused(
        Tensor.gru, inputs, states, mask, weights, activations, return_sequences, go_backwards, reset_after=reset_after
    )
