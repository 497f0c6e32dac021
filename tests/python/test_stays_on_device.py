"""Recurrent layers, counted loops and top-k cost few launches and submits, and only their outputs are read back."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from cases import Case, normal, op, write, written


def lstm() -> Case:
    weights = [normal(1, 512, 32) / 8, normal(1, 512, 128) / 12, normal(1, 1024)]
    return op("LSTM", normal(100, 1, 32), *weights, hidden_size=128, outputs=["y", "h", "c"])


def scan() -> Case:
    text = """(float[n, 8] x) => (float[8] last, float[n, 8] all) {
        last, all = Scan(first, x) <num_scan_inputs = 1,
            body = g (float[8] state, float[8] row) => (float[8] next, float[8] out) {
                a = MatMul(state, w) sum = Add(a, row) next = Tanh(sum) out = Neg(next)
            }>
    }"""
    return written(text, [normal(100, 8)], first=normal(8), w=normal(8, 8) / 4)


def counted_loop() -> Case:
    """As PyTorch exports a `for`."""
    text = """(float[8] x) => (float[8] y) {
        y = Loop(count, yes, x) <body = g (int64 iteration, bool going, float[8] a) => (bool on, float[8] b) {
            on = Identity(yes) number = Cast<to = 1>(iteration) shift = Sin(number) sum = Add(a, shift) b = Tanh(sum)
        }>
    }"""
    return written(text, [normal(8)], count=100, yes=True)


def while_loop() -> Case:
    """As TensorFlow writes one, with a counter among the carried values."""
    text = """(float[n, 8] x) => (int64 steps, float[8] y) {
        size = Shape<end = 1>(x) count = Squeeze(size) start = Less(zero, count)
        steps, y = Loop("", start, zero, first) <body = g (int64 iteration, bool going, int64 at, float[8] a)
            => (bool on, int64 after, float[8] b) {
            row = Gather(x, at) sum = Add(a, row) b = Tanh(sum) after = Add(at, one) on = Less(after, count)
        }>
    }"""
    return written(text, [normal(50, 8)], zero=0, one=1, first=normal(8))


def branch_on_an_input() -> Case:
    """As a model for two sample rates chooses its weights."""
    text = """(float[1, 1, 4] x, int64 rate) => (float[1, 1, 1, 5] y) {
        high = Equal(rate, usual)
        y = If(high) <
            then_branch = g () => (float[1, 1, 1, 5] t) { t = LSTM<hidden_size = 5>(x, w, r) },
            else_branch = g () => (float[1, 1, 1, 5] e) { less = Neg(x) e = LSTM<hidden_size = 5>(less, w, r) }>
    }"""
    x = normal(1, 1, 4)
    return written(text, (x, 16000), (x, 8000), usual=16000, w=normal(1, 20, 4), r=normal(1, 20, 5))


def top_50() -> Case:
    return op("TopK", normal(1, 150_000), [50], outputs=["y", "at"])


@pytest.mark.parametrize(
    "make, most_launches",
    [(lstm, 5), (top_50, 4), (branch_on_an_input, 3), (scan, None), (counted_loop, None), (while_loop, None)],
)
def test_a_run_is_one_submit_and_reading_its_outputs_another(
    weft: Any, tmp_path: Path, make: Any, most_launches: int | None
) -> None:
    case = make()
    write(tmp_path, case)
    checked = weft("check", tmp_path, "--device", "wgpu")
    assert checked["passed"] == 1 and checked["passed_with_host_ops"] == 0

    ports = [port.name for port in case.model.graph.input]
    np.savez(tmp_path / "inputs.npz", **dict(zip(ports, case.runs[0])))
    flags = [tmp_path, "--input", tmp_path / "inputs.npz", "--device", "wgpu"]
    counts = weft("bench", *flags, "--runs", 1)["counts"]
    outputs = [onnx.load_tensor(path) for path in tmp_path.glob("test_data_set_0/output_*.pb")]
    assert counts["bytes_read_back"] <= sum(len(tensor.raw_data) for tensor in outputs)
    assert (counts["submits"], counts["waits"], counts["plans"]) == (2, 1, 0)
    if most_launches is not None:
        assert len(weft("inspect", *flags)["launches"]) <= most_launches
