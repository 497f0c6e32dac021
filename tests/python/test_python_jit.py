"""`jit`: functions that are called, and functions that become models."""

import numpy as np
import onnx
import pytest
from cases import normal, onnx_runtime
from test_python_tensors import device  # noqa: F401

tw = pytest.importorskip("tensorweft")
from llama_by_hand import HEAD_DIM, KV_HEADS, SAMPLED, TEXT, llama  # noqa: E402

# What llama_by_hand.py prints.
PYTORCH_LOGITS = [
    [-0.36608, 0.49575, 1.24726, -1.54099],
    [1.20145, 0.83494, 1.23759, 0.9397],
    [0.52364, -2.12037, 0.28877, -1.10436],
    [0.39717, -0.47282, 1.25335, -0.62119],
    [-0.71363, -1.72174, 0.43517, -2.62341],
]
IDS = {"input_ids": ("i64", ["batch", "tokens"])}
CPU = tw.Device("cpu")


def counted(on, name):
    return on._handle.counts()[name]


def test_a_decoder_compiles_once_and_keeps_its_kv_cache_in_place(device):  # noqa: F811
    on = device
    before = counted(on, "compilations")
    model = tw.jit(llama).model(IDS, on)
    assert [port.name for port in model.inputs + model.outputs] == ["input_ids", "logits"]
    logits = [model.run({"input_ids": [TEXT[:12]]})["logits"]]
    plans = counted(on, "plans")
    logits += [model.run({"input_ids": [[token]]})["logits"] for token in TEXT[12:212]]
    assert counted(on, "compilations") == before + 1
    # The CPU binds its kernels for each length.
    assert on.id == "cpu" or counted(on, "plans") == plans + 1
    # This outgrows the cache.
    logits.append(model.run({"input_ids": [TEXT[212:]]})["logits"])
    np.testing.assert_allclose(np.concatenate(logits, 1)[0, SAMPLED, :4], PYTORCH_LOGITS, atol=1e-4)

    with pytest.raises(tw.TensorweftError, match=rf'KV cache "0.key" has shape \[1, {KV_HEADS}, 1, {len(TEXT)}, '):
        model.run({"input_ids": [[1], [2]]})
    model.reset()
    with pytest.raises(tw.TensorweftError, match="is 50"):
        model.run({"input_ids": [[3, 50]]})
    again = model.run({"input_ids": [TEXT[:12]] * 2})["logits"]
    np.testing.assert_allclose(again[1], logits[0][0], atol=1e-5)


def test_the_decoder_exports_with_open_batch_and_length(tmp_path):
    tw.jit(llama).model(IDS, CPU).export(tmp_path / "model.onnx")
    exported = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(exported, full_check=True)
    assert "model.layers.1.mlp.up_proj.weight" in [weight.name for weight in exported.graph.initializer]
    caches = [port.name for port in exported.graph.input[1:]]
    assert caches[:2] == ["past_key_values.0.key", "past_key_values.0.value"]
    session, ours = onnx_runtime(exported), tw.load(tmp_path / "model.onnx", CPU)
    past = [np.zeros((3, KV_HEADS, 1, 0, HEAD_DIM), np.float32)] * len(caches)
    for tokens, expected in [(TEXT[:12], PYTORCH_LOGITS[1]), (TEXT[12:13], PYTORCH_LOGITS[2])]:
        feed = {"input_ids": np.array([tokens] * 3), **dict(zip(caches, past))}
        logits, *past = session.run(None, feed)
        np.testing.assert_allclose(logits[2, -1, :4], expected, atol=1e-4)
        np.testing.assert_allclose(ours.run(feed)["logits"], logits, atol=1e-4)


def test_an_imported_encoder_with_a_new_head_exports_with_open_batch_and_length(tmp_path):
    def encoder(ids, mask):
        x = tw.tracer().parameter("words", normal(9, 4)).take(0, ids) + tw.tensor(normal(16, 4))[: ids.shape[1]]
        return x.attention(x, x, (mask.cast("f32")[:, None] - 1) * 1e9)

    tokens = ("i64", ["rows", "length"])
    tw.jit(encoder).model({"ids": tokens, "mask": tokens}, CPU).export(tmp_path / "encoder.onnx")
    layers = [tw.train.load_layer(tmp_path / "encoder.onnx"), tw.train.SelfAttention(2), lambda x: x.mean(1)]
    examples = [np.ones((2, 5), np.int64)] * 2
    trainer = tw.train.Trainer(tw.train.Sequential(*layers, tw.train.Dense(3)), examples, device="cpu")
    trainer.export(tmp_path / "whole.onnx")
    ids = np.arange(21).reshape(3, 7) % 9
    feed = {"input": ids, "input_1": np.int64(ids < 7)}
    (found,) = onnx_runtime(onnx.load(tmp_path / "whole.onnx")).run(None, feed)
    np.testing.assert_allclose(found, trainer.predict(list(feed.values())).numpy(), atol=1e-5)


def exported(function, inputs, folder):
    """The export in ONNX Runtime and in our runtime, as functions from a feed to the outputs."""
    tw.jit(function).model(inputs, CPU).export(folder / "model.onnx")
    file = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(file, full_check=True)
    theirs, ours = onnx_runtime(file), tw.load(folder / "model.onnx", CPU)
    return lambda feed: theirs.run(None, feed), lambda feed: list(ours.run(feed).values())


@pytest.mark.parametrize(
    "function, fitting, broken, assumed",
    [
        (lambda x: x[-3:], [3, 4, 40], [2, 1, 0], "3 is at most n"),
        (lambda x: x[-5:-1], [5, 6, 40], [4, 1], "5 is at most n"),
        (lambda x: x[:4] * 2, [4, 5, 40], [3, 0], "4 is at most n"),
        (lambda x: x[:1] + (tw.arange(8)[: x.shape[0]].sum().cast("f32") * 0), [8, 2, 1], [9, 40], "n is at most 8"),
        (lambda x: x + np.float32([1, 2, 3]), [3], [1], "(3 equals n|n equals 3)"),
    ],
)
def test_an_export_fails_at_sizes_that_break_what_the_trace_assumed(function, fitting, broken, assumed, tmp_path):
    for run in exported(function, {"x": ("f32", ["n"])}, tmp_path):
        compilations = set()
        for x in map(normal, fitting):
            expected = function(tw.tensor(x)).numpy()
            before = counted(CPU, "compilations")
            np.testing.assert_array_equal(run({"x": x})[0], expected)
            compilations.add(counted(CPU, "compilations") - before)
        assert compilations == {0}
        for x in map(normal, broken):
            with pytest.raises(Exception, match=f"the trace assumed that {assumed}"):
                run({"x": x})


def test_an_export_keeps_each_name_for_one_value(tmp_path):
    inputs, x = {"x": ("f32", ["n"])}, np.float32([1, 2, 3])

    def passed_through(x):
        return {"x": x, "tail": x[-2:] * tw.tracer().parameter("x", 2.0) + tw.tracer().parameter("tail", 1.0)}

    for run in exported(passed_through, inputs, tmp_path):
        assert [output.tolist() for output in run({"x": x})] == [[1, 2, 3], [5, 7]]
    for name, words in [("x", '"x" names both an input and'), ("", "has an empty name")]:
        with pytest.raises(tw.TensorweftError, match=words):
            exported(lambda x, name=name: {name: x * 2}, inputs, tmp_path)


@pytest.mark.parametrize("part", np.s_[::-1, ::2, 1::3, ::-2, -2::-1, 3:0:-2, :-4:-1, :-1:-1, 1:-1:2])
def test_a_slice_with_a_step_takes_a_symbolic_length(part, tmp_path):
    inputs = {"x": ("f32", ["n"])}
    model = tw.jit(lambda x: x[part]).model(inputs, CPU)
    runs = [lambda feed: [model.run(feed)["output"]], *exported(lambda x: x[part], inputs, tmp_path)]
    for x in map(normal, (4, 5, 9)):
        assert [run({"x": x})[0].tolist() for run in runs] == [x[part].tolist()] * 3


def test_a_slice_with_a_step_is_numpys():
    ends = [None, *range(-5, 6)]
    x = np.arange(3)
    for part in [slice(start, stop, step) for start in ends for stop in ends for step in (-2, -1, 2)]:
        assert tw.tensor(x)[part].numpy().tolist() == x[part].tolist(), part


def test_a_reversed_scan_takes_a_symbolic_length():
    model = tw.jit(lambda x: tw.scan(lambda c, a: (c + a, c + a), 0.0, x, reverse=True)[1])
    model = model.model({"x": ("f32", ["n"])}, CPU)
    assert [model.run({"x": x})["output"].tolist() for x in ([1, 2, 3], [4, 1])] == [[6, 5, 3], [5, 1]]


def test_an_export_keeps_a_scan_s_length_open(tmp_path):
    def sums(x):
        return tw.scan(lambda c, row: (c + row, c * x.shape[0] + row.softmax()), tw.zeros(2), x, reverse=True)[1]

    for run in exported(sums, {"x": ("f32", ["n", 2])}, tmp_path):
        for x in (normal(1, 2), normal(5, 2)):
            later = np.cumsum(x[::-1], 0)[::-1] - x
            expected = later * len(x) + np.exp(x) / np.exp(x).sum(1, keepdims=True)
            np.testing.assert_allclose(run({"x": x})[0], expected, atol=1e-5)


def test_a_traced_function_takes_what_stop_gradient_gives():
    doubled = tw.jit(lambda x: x * 2)
    assert tw.jit(lambda x: doubled(x.stop_gradient()))(np.float32([1, 2])).tolist() == [2, 4]


def test_a_tensor_that_outlives_its_trace_says_so():
    kept = []
    tw.jit(lambda x: kept.append(x) or x)(normal(3))
    with pytest.raises(tw.TensorweftError, match="from a function that `jit` traces is used outside it"):
        (kept[0] + 1).numpy()


def test_a_method_becomes_a_model_and_that_model_trains():
    class Line:
        slope = np.float32([[1]])

        @tw.jit
        def forward(self, x):
            return x @ tw.tracer().parameter("slope", self.slope)

    model = Line().forward.model({"x": ("f32", ["batch", 1])}, CPU)
    x = np.float32([[1], [2]])
    optimizer = tw.train.Optimizer.sgd(0.1)
    loss = tw.train.Loss.mean_squared_error()
    trainer = tw.train.Trainer(tw.train.load_layer(model), x, loss=loss, optimizer=optimizer, device="cpu")
    trainer.step(x, 3 * x)
    # The gradient of the mean of (slope * x - 3 * x)² is 2 * (1 - 3) * 2.5.
    np.testing.assert_allclose(trainer.predict(x).numpy(), 2 * x, rtol=1e-6)
    assert model.run({"x": x})["output"].tolist() == x.tolist()


def test_state_is_carried_from_run_to_run(device):  # noqa: F811
    def running_total(x):
        trace = tw.tracer()
        total = trace.state("total", "f32", ["batch"])
        trace.set_state("total", total + x.sum(1))
        return {"before": total, "mean": x.sum(1) / x.shape[1]}

    model = tw.jit(running_total).model({"x": ("f32", ["batch", "width"])}, device)
    runs = [model.run({"x": np.full((2, width), 2, np.float32)}) for width in (3, 5, 1)]
    assert [run["before"].tolist() for run in runs] == [[0, 0], [6, 6], [16, 16]]
    assert runs[1]["mean"].tolist() == [2, 2]


def test_what_a_trace_assumed_is_checked_at_each_run():
    table = np.arange(8, dtype=np.float32)
    inputs = {"x": ("f32", ["n"]), "y": ("f32", ["m"])}
    model = tw.jit(lambda x, y: x + y + tw.tensor(table)[: x.shape[0]]).model(inputs, CPU)
    assert model.run({"x": table[:3], "y": table[:3]})["output"].tolist() == [0, 3, 6]
    with pytest.raises(tw.TensorweftError, match="assumed that n is at most 8, and n is 9"):
        model.run({"x": [0.0] * 9, "y": [0.0] * 9})
    with pytest.raises(tw.TensorweftError, match="assumed that m equals n, and m is 1, and n is 3"):
        model.run({"x": table[:3], "y": table[:1]})


def set_state_in_a_scan(x):
    trace = tw.tracer()
    first = trace.state("h", "f32", [])
    return tw.scan(lambda c, a: (trace.set_state("h", c + x.sum()) or c + a, None), first, np.float32([1, 2]))[0]


@pytest.mark.parametrize(
    "function, words",
    [
        (
            lambda x: x if x.sum() > 0 else -x,
            r"bool\[\] cannot be read inside a function that `jit` traces[^$]*`select`",
        ),
        (lambda x: x * x.stop_gradient().sum().item(), "cannot be read inside a function that `jit` traces"),
        (lambda x: tw.scan(lambda c, a: (c + a.item(), None), 0.0, x), "inside the step of a `scan`"),
        (set_state_in_a_scan, r'state "h": a tensor of f32\[\] from the step of a `scan` is used outside it'),
        (lambda x: {"present.h": tw.tracer().state("h", "f32", [])}, '"present.h" is needed for the state "h"'),
        (lambda x: x.reshape(1, 1, -1).permute(-4, 0, 1), r"\[-4, 0, 1\] is not an order of 3 axes"),
        (lambda x: tw.scan(lambda c, a: (c, a), x, np.ones(3), length=4), "a scan is given the lengths 3 and 4"),
        (lambda x: x if x.shape[0] > 2 else -x, "the size n is a symbol"),
        (lambda x: tw.arange(tw.Size("m")), '"m" is that of no input'),
        (lambda x: x * tw.tracer().kv_length, '"past" is that of no input'),
        (lambda x: tw.tracer().set_state("absent", x) or x, 'no state "absent"'),
        (lambda x: [tw.tracer().parameter("w", 1.0) for _ in "ab"], "declared twice"),
        (lambda x: tw.tracer().kv_cache("a", x, 0) + tw.tracer().kv_cache("b", x[:1], 0), "grows by 1, unlike"),
        (lambda x: {"y": 1}, "is a int"),
    ],
)
def test_a_trace_is_refused_with_its_cause(function, words):
    with pytest.raises(tw.TensorweftError, match=words):
        tw.jit(function).model({"x": ("f32", ["n"])}, CPU)


def test_a_called_function_is_traced_twice_for_all_sizes(device):  # noqa: F811
    traces = []

    @tw.jit
    def layer(weights, x, scale=1):
        traces.append(x.shape)
        y = (x.reshape(x.shape[0], -1) @ weights["w"] + weights["b"]).relu()
        return {"last": y[-1] * scale, "rest": (y[1:].sum(0) / y.shape[0], "fixed")}

    weights = {"w": normal(6, 4), "b": normal(4)}
    for rows in (2, 2, 5, 9, 1, 3):
        x = normal(rows, 2, 3)
        y = np.maximum(x.reshape(rows, 6) @ weights["w"] + weights["b"], 0)
        found = layer(weights, tw.tensor(x).to(device), scale=2)
        np.testing.assert_allclose(found["last"].numpy(), 2 * y[-1], atol=1e-5)
        np.testing.assert_allclose(found["rest"][0].numpy(), y[1:].sum(0) / rows, atol=1e-5)
        assert found["rest"][1] == "fixed" and found["last"].device == tw.tensor(x).to(device).device
    assert len(traces) == 2 and isinstance(traces[1][0], tw.Size)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if len(x) > 3 else x,
        lambda x: sum(x[row] for row in range(x.shape[0])),
        lambda x: x[:4],
        lambda x: x[2:-1],
        lambda x: x[::2] / (x.shape[0] / 2),
        lambda x: x + x[: x.shape[0] // 2].sum() + x.shape[0] % 3,
    ],
)
def test_a_called_function_gives_numpys_answer_at_every_size(function):
    jitted = tw.jit(function)
    for length in (5, 6, 7, 2, 1, 4, 6):
        x = np.arange(length, dtype=np.float32) + 1
        np.testing.assert_allclose(jitted(x).numpy(), function(x), rtol=1e-6)


def test_gradients_pass_through_a_jitted_function_and_into_what_it_closes_over():
    x = np.float32([1, 2])
    square = tw.jit(lambda x: (x * x).sum())
    assert square(x).item() == 5 and tw.grad(square, [x])[0].numpy().tolist() == [2, 4]
    assert tw.grad(lambda w: tw.jit(lambda x: (x * w).sum())(x), [x])[0].numpy().tolist() == [1, 2]
    slope = tw.jit(lambda x: tw.grad(lambda x: (x**3).sum(), [x])[0])
    assert [slope(np.ones(size, np.float32)).numpy().tolist() for size in (1, 2, 3)] == [[3], [3, 3], [3, 3, 3]]
