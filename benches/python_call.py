"""Print the wheel's size, and the time of a call from Python beside ONNX Runtime's.

The models do next to nothing, so the whole of a call is an upper bound on what Python adds to one.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime
import tensorweft

SHAPE = (1, 3, 224, 224)
MODELS = {
    "4 floats in and out": ("(float[4] x) => (float[4] y) { y = Relu(x) }", (4,)),
    "ResNet-50's image in, 1,000 floats out": (
        """(float[1, 3, 224, 224] x) => (float[1000] y)
        <int64[1] flat = {-1}, int64[1] start = {0}, int64[1] end = {1000}>
        { row = Reshape(x, flat) y = Slice(row, start, end) }""",
        SHAPE,
    ),
}


def microseconds(call: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(calls):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return median(times) / 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="the one that is installed")
    parser.add_argument("--calls", type=int, default=20_000)
    args = parser.parse_args()

    print("| A whole call, in µs | Tensorweft | ONNX Runtime |", "|---" * 3 + "|", sep="\n")
    for name, (graph, shape) in MODELS.items():
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> case {graph}').SerializeToString()
        feed = {"x": np.random.default_rng(0).normal(size=shape).astype(np.float32)}
        ours, peer = tensorweft.load(model, "cpu"), onnxruntime.InferenceSession(model)
        np.testing.assert_array_equal(ours.run(feed)["y"], peer.run(None, feed)[0])
        times = [microseconds(call, args.calls) for call in (partial(ours.run, feed), partial(peer.run, None, feed))]
        print(f"| {name} | {times[0]:.1f} | {times[1]:.1f} |")
    print(f"\n{tensorweft.Device('cpu').info.name}. {args.wheel.name} has {args.wheel.stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
