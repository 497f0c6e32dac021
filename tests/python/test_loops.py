"""Loops that are part of a graph: `scan`, and the training of files that have a Scan or a Loop."""

import numpy as np
import pytest
from fine_tuning_cases import BATCH, SEQUENCE, TARGETS, UNITS, batch, noise, torch_weights
from test_fine_tuning import CLOSE, IN_PYTORCH, assert_exports, losses_of, model_of, trainer_of
from test_python_tensors import device  # noqa: F401

tw = pytest.importorskip("tensorweft")
train = tw.train

# PyTorch's LSTM, from `fed`, `h` and `c` to `next_h` and `next_c`.
LSTM_STEP = """
    sums = Gemm<transB = 1>(h, cell_weight_hh_l0, cell_bias_hh_l0)  all = Add(fed, sums)
    i, f, g, o = Split<axis = 1>(all)
    input = Sigmoid(i)  forget = Sigmoid(f)  candidate = Tanh(g)  output = Sigmoid(o)
    kept = Mul(forget, c)  added = Mul(input, candidate)  next_c = Add(kept, added)
    squashed = Tanh(next_c)  next_h = Mul(output, squashed)"""
STATES, NEXT = "float[batch, 4] h, float[batch, 4] c", "float[batch, 4] next_h, float[batch, 4] next_c"
# Each makes `state` from `projected[batch, time, gates]`.
LOOPS = {
    "scan": f"""
        state, memory = Scan<num_scan_inputs = 1, scan_input_axes = [1],
            body = step ({STATES}, float[batch, 16] fed) => ({NEXT}) {{ {LSTM_STEP} }}>(zeros, zeros, projected)""",
    "counted loop": f"""
        last, memory, outputs = Loop<body = step (int64 t, bool going, {STATES})
            => (bool goes_on, {NEXT}, float[batch, 4] stacked) {{
                fed = Gather<axis = 1>(projected, t)  {LSTM_STEP}
                goes_on = Identity(going)  stacked = Identity(next_h) }}>(length, yes, zeros, zeros)
        state = Gather(outputs, end)""",
    "while loop with lists": f"""
        rows = SplitToSequence<axis = 1, keepdims = 0>(projected)  empty = SequenceEmpty()
        last, memory, count, outputs = Loop<body = step (int64 t, bool going, {STATES}, int64 n, seq(float) list)
            => (bool goes_on, {NEXT}, int64 next_n, seq(float) longer) {{
                fed = SequenceAt(rows, n)  {LSTM_STEP}  longer = SequenceInsert(list, next_h)
                next_n = Add(n, one)  goes_on = Less(next_n, length) }}>("", yes, zeros, zeros, zero, empty)
        stack = ConcatFromSequence<axis = 0, new_axis = 1>(outputs)
        state = Gather(stack, end)""",
}


def lstm_file(loop):
    stored = {name.replace(".", "_"): value for name, value in torch_weights(4).items()}
    stored |= {"zero": np.array(0), "one": np.array(1), "end": np.array(-1), "yes": np.array(True)}
    text = f"""(float[batch, time, {SEQUENCE[1]}] x) => (float[batch, {TARGETS}] y) {{
        kernel = Transpose(cell_weight_ih_l0)  product = MatMul(x, kernel)  projected = Add(product, cell_bias_ih_l0)
        sizes = Shape(x)  length = Gather(sizes, one)  batch_size = Shape<end = 1>(x)
        state_shape = Concat<axis = 0>(batch_size, units)  zeros = ConstantOfShape(state_shape)
        {loop}
        y = Gemm<transB = 1>(state, head_weight, head_bias) }}"""
    return model_of(text, stored | {"units": np.int64([UNITS])}).SerializeToString()


@pytest.mark.parametrize("name", LOOPS)
def test_a_file_with_a_loop_follows_pytorchs_losses_and_is_exported(name, tmp_path):
    layer, (x, _) = train.load_layer(lstm_file(LOOPS[name])), batch(0, SEQUENCE)
    trainer = trainer_of(layer, x)
    assert losses_of(trainer, SEQUENCE) == pytest.approx(IN_PYTORCH["LSTM"], **CLOSE)
    assert_exports(trainer, tmp_path / "whole.onnx", [noise("longer", 2, 7, SEQUENCE[1])])
    assert_exports(trainer_of(layer.cut("state"), x), tmp_path / "cut.onnx", [x[:2]])


REFUSED = {
    "its condition depends on computed values": "most = ReduceMax<keepdims = 0>(next)  on = Less(most, limit)",
    "its body draws random numbers": "drawn = RandomUniform<shape = [1]>()  on = Less(drawn, limit)",
    "past the limit of 65536": "on = Identity(going)",
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_loop_that_cannot_be_counted_is_refused(words):
    text = f"""(float[batch, 2] x) => (float[batch, 2] y) {{
        y = Loop<body = step (int64 t, bool going, float[batch, 2] h) => (bool on, float[batch, 2] next) {{
            next = MatMul(h, w)  {REFUSED[words]} }}>(count, yes, x) }}"""
    stored = {"w": noise("w", 2, 2), "limit": np.array(9, np.float32), "count": np.array(2**20), "yes": np.array(True)}
    x, y = batch(0, (2,))
    with pytest.raises(tw.TensorweftError, match=words):
        trainer_of(train.load_layer(model_of(text, stored).SerializeToString()), x).step(x, y)


def lstm(x, scope):
    shapes = {name: value.shape for name, value in torch_weights(4).items()}
    w = {name: scope.weight(name.replace(".", "_"), shape, train.Init.constant(0)) for name, shape in shapes.items()}

    def step(states, fed):
        h, c = states
        sums = fed + h @ w["cell.weight_hh_l0"].permute([1, 0]) + w["cell.bias_hh_l0"]
        i, f, g, o = (sums[:, gate * UNITS : (gate + 1) * UNITS] for gate in range(4))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return (o.sigmoid() * c.tanh(), c), None

    projected = x.permute([1, 0, 2]) @ w["cell.weight_ih_l0"].permute([1, 0]) + w["cell.bias_ih_l0"]
    zeros = tw.full(0, [x.shape[0], UNITS])
    (h, _), _ = tw.scan(step, (zeros, zeros), projected)
    return h @ w["head.weight"].permute([1, 0]) + w["head.bias"]


def test_a_cell_that_is_scanned_follows_pytorchs_losses(tmp_path):
    x, _ = batch(0, SEQUENCE)
    trainer = trainer_of(lstm, x)
    trainer.load_weights({name.replace(".", "_"): value for name, value in torch_weights(4).items()})
    assert losses_of(trainer, SEQUENCE) == pytest.approx(IN_PYTORCH["LSTM"], **CLOSE)
    assert_exports(trainer, tmp_path / "out.onnx", [x[: BATCH - 1]])


def running_sum(xs, **options):
    return tw.scan(lambda total, x: (total + x, total + x), tw.full(0, xs.shape[1:]), xs, **options)[1]


def test_scan_runs_either_way_and_takes_trees(device):  # noqa: F811
    x = noise("x", 5, 3)
    xs = tw.tensor(x).to(device)
    np.testing.assert_allclose(running_sum(xs).numpy(), x.cumsum(0), atol=1e-6)
    np.testing.assert_allclose(running_sum(xs, reverse=True).numpy(), x[::-1].cumsum(0)[::-1], atol=1e-6)
    assert running_sum(xs[:0]).numpy().shape == (0, 3)
    last, ys = tw.scan(lambda s, _: ({"a": s["b"], "b": s["a"] + s["b"]}, [s["a"]]), {"a": 0, "b": 1}, length=7)
    assert (last["a"].item(), ys[0].numpy().tolist()) == (13, [0, 1, 1, 2, 3, 5, 8])


def test_nested_scans_have_gradients_of_any_order(device):  # noqa: F811
    def sixth_power(x):
        def times_cube(product, _):
            return tw.scan(lambda inner, _: (inner * x, None), product, length=3)[0], None

        return tw.scan(times_cube, 1.0, length=2)[0]

    x = tw.tensor(2.0).to(device)
    assert tw.grad(sixth_power, [x])[0].item() == 6 * 2**5
    assert tw.grad(lambda x: tw.grad(sixth_power, [x])[0], [x])[0].item() == 30 * 2**4


def test_a_traced_scan_serves_any_length():
    function = tw.jit(lambda x: {"y": running_sum(x)})
    model = function.model({"x": ("f32", ["time", "width"])}, "cpu")
    for shape in [(2, 3), (4, 3), (5, 2), (5, 4)]:
        x = noise("x", *shape)
        np.testing.assert_allclose(function(x)["y"].numpy(), x.cumsum(0), atol=1e-6)
        np.testing.assert_allclose(model.run({"x": x})["y"], x.cumsum(0), atol=1e-6)


ROWS = np.float32([[1, 2], [3, 4], [5, 6]])
MISUSES = {
    "nothing to scan": lambda: tw.scan(lambda c, x: (c, x), 0.0),
    "has no axis 0": lambda: tw.scan(lambda c, x: (c, x), 0.0, 1.0),
    "the lengths 3 and 4": lambda: tw.scan(lambda c, x: (c, x), 0.0, ROWS, length=4),
    r"is f32\[\] before a step, and f32\[2\] after": lambda: tw.scan(lambda c, x: (c + x, x), 0.0, ROWS),
    "not laid out as": lambda: tw.scan(lambda c, x: ((c, c), x), 0.0, ROWS),
    "gave a Tensor": lambda: tw.scan(lambda c, x: c, 0.0, ROWS),
    "cannot be read": lambda: tw.scan(lambda c, x: (c.item(), x), 0.0, ROWS),
    "out of range": lambda: tw.scan(lambda c, i: (c, tw.tensor(ROWS).take(0, i)), 0.0, tw.arange(4))[1].numpy(),
}


@pytest.mark.parametrize("words", MISUSES)
def test_a_misused_scan_says_why(words):
    with pytest.raises(tw.TensorweftError, match=words):
        MISUSES[words]()
