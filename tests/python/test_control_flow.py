"""Branches, loops, recurrent cells, sequences, and shapes that depend on values, against ONNX Runtime."""

import itertools
import os
import subprocess

import numpy as np
import onnx
import pytest
from cases import RNG, assert_right, normal, op, written


def recurrent():
    for (name, gates), direction in itertools.product(
        [("RNN", 1), ("GRU", 3), ("LSTM", 4)], ["forward", "reverse", "bidirectional"]
    ):
        ways, states = 1 + (direction == "bidirectional"), 1 + (name == "LSTM")
        weights = [normal(ways, gates * 6, 4) / 2, normal(ways, gates * 6, 6) / 2, normal(ways, gates * 12)]
        attributes = {"hidden_size": 6, "direction": direction, "outputs": ["y", "h", "c"][: 1 + states]}
        case = op(name, normal(5, 3, 4), *weights, **attributes)
        case.runs += [[normal(1, 3, 4)], [normal(9, 3, 4)]]
        yield case
        extra = {"RNN": {}, "GRU": {"linear_before_reset": 1}, "LSTM": {}}[name]
        peepholes = [normal(ways, 18)] * (name == "LSTM")
        yield op(
            name,
            normal(5, 3, 4),
            *weights,
            np.int32([5, 2, 1]),
            *normal(states, ways, 3, 6),
            *peepholes,
            live=(0, 4, 5),
            clip=1.5,
            **attributes,
            **extra,
        )
    activations = {
        "activations": ["HardSigmoid", "Softsign", "Relu"],
        "activation_alpha": [0.3],
        "activation_beta": [0.4],
    }
    yield op("LSTM", normal(4, 2, 3), normal(1, 20, 3), normal(1, 20, 5), hidden_size=5, **activations)
    yield op("LSTM", normal(4, 2, 3), normal(1, 20, 3), normal(1, 20, 5), hidden_size=5, input_forget=1)
    # Each direction has an activation of its own.
    for names in [["Elu", "Softplus"], ["LeakyRelu", "ThresholdedRelu"], ["Affine", "ScaledTanh"]]:
        parameters = {"activations": names, "activation_alpha": [0.5, 0.7], "activation_beta": [0.2, 0.6]}
        weights = [normal(2, 5, 3), normal(2, 5, 5) / 2]
        yield op("RNN", normal(4, 2, 3), *weights, hidden_size=5, direction="bidirectional", **parameters)
    # Too wide for one workgroup, and too long for one launch.
    for name, gates, steps, units in [("LSTM", 4, 3, 300), ("GRU", 3, 3, 300), ("GRU", 3, 16_000, 8)]:
        weights = [normal(2, gates * units, 3), normal(2, gates * units, units) / units, normal(2, 2 * gates * units)]
        yield op(name, normal(steps, 1, 3), *weights, hidden_size=units, direction="bidirectional", outputs=["y", "h"])
    operands = [normal(4, 2, 3), normal(1, 20, 3), normal(1, 20, 5)]
    yield op("LSTM", *(x.astype(np.float16) for x in operands), hidden_size=5, atol=2e-3)
    yield op("LSTM", *(x.astype(np.float64) for x in operands), hidden_size=5, by_standard=True)


def branches():
    text = """(float[n, 2] x, bool first) => (float[a, b] y) {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        chosen = If(first) <
            then_branch = g () => (float[a, b] t) {
                t = If(positive) <
                    then_branch = g () => (float[a, b] u) { u = Concat<axis = 0>(x, x) },
                    else_branch = g () => (float[a, b] v) { v = Transpose(x) }>
            },
            else_branch = g () => (float[a, b] e) { e = MatMul(x, w) }>
        y = Softmax(chosen)
    }"""
    x = np.abs(normal(3, 2))
    yield written(text, (x, True), (-x, True), (x[:1], False), (x[:2], True), zero=np.float32(0), w=normal(2, 5))
    # As PyTorch exports a squeeze.
    text = """(float[n, m] x) => (float[k] y) {
        size = Shape<start = 1>(x)
        single = Equal(size, one)
        kept = If(single) <
            then_branch = g () => (float[n] t) { t = Squeeze(x, one) },
            else_branch = g () => (float[n, m] e) { e = Identity(x) }>
        y = Reshape(kept, last)
    }"""
    yield written(text, [normal(3, 1)], [normal(3, 4)], [normal(2, 1)], one=[1], last=[-1])


def loops():
    # What is carried grows, and the end depends on it.
    text = """(float[n] x, int64 most) => (float[m] y, float[t] sums) {
        y, sums = Loop(most, start, x) <body = g (int64 iteration, bool going, float[k] seen)
            => (bool on, float[l] longer, float sum) {
            total = ReduceSum(seen)
            longer = Concat<axis = 0>(seen, total)
            sum = Squeeze(total)
            on = Less(sum, limit)
        }>
    }"""
    yield written(
        text,
        (np.float32([1, 2]), 99),
        (np.float32([1, 2]), 2),
        (np.float32([0]), 150),
        start=True,
        limit=np.float32(500),
    )
    text = """(float[n, 3] x) => (float[3] last, float[3, n] all) {
        last, all = Scan(first, x) <num_scan_inputs = 1, scan_input_directions = [1], scan_output_axes = [1],
            body = g (float[3] state, float[3] row) => (float[3] next, float[3] out) {
                a = MatMul(state, w) next = Add(a, row) out = Tanh(next)
            }>
    }"""
    yield written(text, [normal(6, 3)], [normal(1, 3)], first=normal(3), w=normal(3, 3) / 2)
    text = """(float[n, 2] x, int64[k] sizes) => (float[k, 2] y) {
        parts = SplitToSequence(x, sizes)
        count = SequenceLength(parts)
        none = SequenceEmpty()
        means = Loop(count, start, none) <body = g (int64 iteration, bool going, seq(float[2]) before)
            => (bool on, seq(float[2]) after) {
            part = SequenceAt(parts, iteration)
            mean = ReduceMean<keepdims = 0>(part, rows)
            after = SequenceInsert(before, mean)
            on = Identity(going)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(means)
    }"""
    yield written(text, (normal(6, 2), [1, 3, 2]), (normal(4, 2), [4]), start=True, rows=[0])
    # As a voice's durations give the length of its sound.
    text = """(float[n] x) => (float[m] y) {
        sizes = Ceil(x) total = ReduceSum<keepdims = 0>(sizes) length = Cast<to = 7>(total)
        steps = Range(zero, length, one) real = Cast<to = 1>(steps) y = Sin(real)
    }"""
    yield written(text, *([np.abs(3 * normal(n))] for n in [3, 8, 0, 5, 8]), zero=0, one=1)


def detections():
    text = """(float[1, n, 4] boxes, float[1, 2, n] scores) => (float[k, 4] y) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        which = Gather<axis = 1>(kept, two) flat = Squeeze(boxes, first) y = Gather(flat, which)
    }"""
    runs = [
        (RNG.random((1, n, 4), np.float32), RNG.random((1, 2, n), np.float32) * top)
        for n, top in [(40, 1), (9, 0.1), (70, 1)]
    ]
    yield written(text, *runs, most=[9], overlap=np.float32([0.3]), least=np.float32([0.2]), two=2, first=[0])
    text = """(float[n, 3] x) => (float[k] y) {
        high = Greater(x, zero) at = NonZero(high) rows = Transpose(at) found = GatherND(x, rows) y = Sqrt(found)
    }"""
    yield written(text, [normal(5, 3)], [-np.ones((2, 3), np.float32)], [normal(9, 3)], zero=np.float32(0))
    yield op("Unique", RNG.integers(0, 5, 30), outputs=["y", "first", "inverse", "counts"], sorted=0)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("family, on_host", [(recurrent, 1), (branches, 0), (loops, 0), (detections, 3)])
def test_each_case_is_right(weft, folder, family, on_host, device):
    assert_right(weft, folder, family, device, on_host)


def test_sequences_and_optional_values_go_by_name(weft, tmp_path):
    text = """(seq(float[n]) parts, optional(float[1]) extra) => (seq(float[n]) rest, bool given) {
        rest = SequenceErase(parts, first) given = OptionalHasElement(extra)
    }"""
    onnx.save(written(text, first=0).model, tmp_path / "model.onnx")
    flags = []
    for n in [1, 2, 3]:
        np.save(tmp_path / f"{n}.npy", np.arange(n, dtype=np.float32))
        flags += ["--input", f"parts={tmp_path / f'{n}.npy'}"]
    for extra in [[], ["--input", tmp_path / "1.npy"]]:
        outputs = weft("run", tmp_path, *flags, *extra, "--device", "cpu")["outputs"]
        found = {output["name"]: output["leading_values"] for output in outputs}
        assert found == {"rest[0]": [0, 1], "rest[1]": [0, 1, 2], "given": [bool(extra)]}


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_random_numbers_have_their_distributions(weft, tmp_path, device):
    text = """() => (float[50000] u, float[50000] v, float[50000] g, float[50000] b, int32[1, 50000] m) {
        u = RandomUniform<shape = [50000], low = 2.0, high = 4.0>() v = RandomUniformLike(u)
        g = RandomNormalLike<mean = 1.0, scale = 3.0>(u) b = Bernoulli(v) m = Multinomial<sample_size = 50000>(odds)
    }"""
    onnx.save(written(text, odds=np.log(np.float32([[1, 3, 4]]))).model, tmp_path / "model.onnx")
    weft("run", tmp_path, "--device", device, "--output", tmp_path / "out.npz")
    u, v, g, b, m = np.load(tmp_path / "out.npz").values()
    assert u.min() >= 2 and u.max() < 4
    found = [
        u.mean(),
        u.var(),
        np.corrcoef(u, v)[0, 1],
        g.mean() / 3,
        g.std() / 3,
        (np.abs(g - 1) < 3).mean(),
        (b * v).mean(),
    ]
    np.testing.assert_allclose(found, [3, 1 / 3, 0, 1 / 3, 1, 0.6827, 1 / 3], atol=0.02)
    np.testing.assert_allclose(np.bincount(m[0]) / 50000, [1 / 8, 3 / 8, 4 / 8], atol=0.02)


def test_only_seeded_numbers_repeat_in_another_process(weft, tmp_path):
    text = """() => (float[8] seeded, float[8] unseeded) {
        seeded = RandomNormal<shape = [8], seed = 3.0>() unseeded = RandomNormal<shape = [8]>()
    }"""
    onnx.save(written(text).model, tmp_path / "model.onnx")
    first, second = (weft("run", tmp_path, "--device", "cpu")["outputs"] for _ in range(2))
    assert [a["leading_values"] == b["leading_values"] for a, b in zip(first, second)] == [True, False]
    assert weft("compare", tmp_path, "--device", "wgpu", "--against", "cpu")["agree"]


@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_timeout_ends_an_endless_loop(tmp_path, command):
    text = """(float[1] x) => (float[1] y) {
        y = Loop("", yes, x) <body = body (int64 i, bool go, float[1] a) => (bool on, float[1] b) {
            on = Identity(go) b = Neg(a)
        }>
    }"""
    onnx.save(written(text, yes=True).model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", normal(1))
    call = [os.environ["WEFT"], command, tmp_path, "--input", tmp_path / "x.npy", "--device", "cpu", "--timeout", "0.3"]
    done = subprocess.run(call, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2 and "reached its --timeout of 300ms" in done.stderr
