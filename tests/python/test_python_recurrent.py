"""`lstm`, `gru` and `rnn`, against the equations of Keras' cells taken a step at a time."""

import numpy as np
import pytest
from cases import normal
from installed import absent

tw = pytest.importorskip("tensorweft")

GATES = {"lstm": 4, "gru": 3, "rnn": 1}
ACTIVATIONS = {
    "tanh": tw.tanh,
    "sigmoid": tw.sigmoid,
    "hard_sigmoid": lambda x: tw.clip(x / 6 + 0.5, 0, 1),
    "relu": tw.relu,
    "linear": lambda x: x,
}
LAYERS = [
    ("lstm", {}),
    ("lstm", {"reverse": True, "activation": "relu", "recurrent_activation": "hard_sigmoid"}),
    ("gru", {}),
    ("gru", {"reverse": True, "reset_after": False}),
    ("rnn", {"reverse": True}),
    ("rnn", {"activation": "linear"}),
]


@pytest.fixture(scope="module", params=["cpu", "wgpu"])
def device(request):
    try:
        return tw.Device(request.param)
    except tw.TensorweftError as error:
        absent("lavapipe", error.message)


def step(kind, x, kernel, recurrent_kernel, bias, states, options):
    activation = ACTIVATIONS[options.get("activation", "tanh")]
    gate = ACTIVATIONS[options.get("recurrent_activation", "sigmoid")]
    hidden, units = states[0], recurrent_kernel.shape[0]

    def split(sums):
        return [sums[:, start : start + units] for start in range(0, sums.shape[1], units)]

    if kind == "rnn":
        return [activation(x @ kernel + hidden @ recurrent_kernel + bias)]
    if kind == "lstm":
        entry, forget, candidate, output = split(x @ kernel + hidden @ recurrent_kernel + bias)
        cell = gate(forget) * states[1] + gate(entry) * activation(candidate)
        return [gate(output) * activation(cell), cell]
    of_input, of_state = split(x @ kernel + bias[0]), split(hidden @ recurrent_kernel + bias[1])
    update, reset = gate(of_input[0] + of_state[0]), gate(of_input[1] + of_state[1])
    recalled = reset * of_state[2]
    if not options.get("reset_after", True):
        recalled = split((reset * hidden) @ recurrent_kernel + bias[1])[2]
    return [update * hidden + (1 - update) * activation(of_input[2] + recalled)]


def by_steps(kind, options, mask, x, kernel, recurrent_kernel, bias, *states):
    outputs = {}
    for time in range(x.shape[1])[:: -1 if options.get("reverse") else 1]:
        new = step(kind, x[:, time], kernel, recurrent_kernel, bias, states, options)
        states = [tw.where(mask[:, time, None], *pair) for pair in zip(new, states, strict=True)]
        outputs[time] = states[0]
    return [tw.stack([outputs[time] for time in sorted(outputs)], axis=1), *states]


def at_once(kind, options, mask, x, kernel, recurrent_kernel, bias, *states):
    initial = dict(zip(["initial_hidden", "initial_cell"], states, strict=False))
    return list(getattr(x, kind)(kernel, recurrent_kernel, bias, mask=mask, **initial, **options))


def operands_of(kind, batch, time, units):
    width = GATES[kind] * units
    mask = np.random.default_rng(time).random((batch, time)) < 0.7
    weights = [normal(3, width) / 2, normal(units, width) / np.float32(units**0.5)]
    bias = normal(2, width) if kind == "gru" else normal(width)
    return [mask, normal(batch, time, 3), *weights, bias, *(normal(batch, units) for _ in range(1 + (kind == "lstm")))]


def with_gradients(layer, kind, options):
    def results_and_gradients(mask, *operands):
        def loss(operands):
            return sum(tw.sin(result).sum() for result in layer(kind, options, mask, *operands))

        return layer(kind, options, mask, *operands) + list(tw.grad(loss)(list(operands)))

    return results_and_gradients


@pytest.mark.parametrize(("kind", "options"), LAYERS, ids=str)
def test_a_layer_and_its_gradients_are_those_of_its_steps(device, kind, options):
    operands = operands_of(kind, 3, 4, 5)
    found = tw.jit(with_gradients(at_once, kind, options))(*(tw.asarray(each, device=device) for each in operands))
    expected = with_gradients(by_steps, kind, options)(*map(tw.asarray, operands))
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("position", "shape", "message"),
    [(0, (3, 5), r"mask is .*\[3, 5\]"), (1, (3, 4), "the input is"), (2, (4, 20), r"kernel is .*\[4, 20\]")],
)
def test_an_operand_of_the_wrong_shape_is_named(position, shape, message):
    operands = operands_of("lstm", 3, 4, 5)
    operands[position] = normal(*shape)
    with pytest.raises(tw.TensorweftError, match=message):
        at_once("lstm", {}, *map(tw.asarray, operands))


@pytest.mark.parametrize("kind", GATES)
def test_a_gradient_is_traced_once_for_all_lengths(device, kind):
    traces = []
    function = with_gradients(at_once, kind, {})
    compiled = tw.jit(lambda *operands: traces.append(None) or function(*operands))
    for time in (4, 6, 9, 12000):
        operands = operands_of(kind, 2, time, 5)
        found = compiled(*(tw.asarray(each, device=device) for each in operands))
        if time == 9:
            expected = with_gradients(by_steps, kind, {})(*map(tw.asarray, operands))
        else:
            # A GPU takes the longest in several launches.
            expected = function(*map(tw.asarray, operands))
        for result, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=1e-4 * np.abs(wanted).max())
    assert len(traces) <= 2
