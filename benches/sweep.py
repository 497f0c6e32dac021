"""Time single ops from Python on the CPU beside ONNX Runtime, and print the slowest first. Outputs are compared."""

import argparse
import re
import time
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import tensorweft
from onnx import helper, numpy_helper
from sweep_cases import Case, Cases, Constant, Permuted

SIDES = {"small": 32, "large": 1024}
# Of the largest output.
TOLERANCES = {"float16": 2e-2, "float32": 1e-3, "float64": 1e-6}
TARGET = 1.5

Feed = dict[str, Any]


def model_of(case: Case) -> tuple[bytes, Feed]:
    nodes = []
    weights = []
    names = []
    feed = {}
    for number, operand in enumerate(case.inputs):
        name = "" if operand is None else f"x{number}"
        names.append(name)
        if isinstance(operand, Constant):
            weights.append(numpy_helper.from_array(np.asarray(operand.value), name))
        elif isinstance(operand, Permuted):
            feed[f"{name}_stored"] = operand.value
            nodes.append(helper.make_node("Transpose", [f"{name}_stored"], [name], perm=operand.order))
        elif operand is not None:
            feed[name] = np.ascontiguousarray(operand)
    outputs = [f"y{number}" for number in range(case.outputs)]
    nodes.append(helper.make_node(case.op, names, outputs, **case.attributes))
    dtype_of = helper.np_dtype_to_tensor_dtype
    inputs = [helper.make_tensor_value_info(name, dtype_of(x.dtype), x.shape) for name, x in feed.items()]
    graph = helper.make_graph(nodes, "op", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    return onnx.shape_inference.infer_shapes(model).SerializeToString(), feed


def median_seconds(run: Callable[[], object], budget: float) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times)


def agrees(found: Any, expected: Any) -> bool:
    if found.shape != expected.shape or found.dtype != expected.dtype:
        return False
    largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    tolerance = TOLERANCES.get(expected.dtype.name, 0) * float(largest)
    return bool(np.allclose(found, expected, rtol=0, atol=tolerance))


def contest(case: Case, args: argparse.Namespace, device: tensorweft.Device) -> tuple[float, float, bool] | None:
    """Our seconds, the peer's, and whether the outputs agree. `None` if the peer has no such kernel."""
    model, feed = model_of(case)
    options = ort.SessionOptions()
    options.intra_op_num_threads = args.threads
    options.log_severity_level = 4
    try:
        peer = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    except (ort.capi.onnxruntime_pybind11_state.NotImplemented, ort.capi.onnxruntime_pybind11_state.InvalidGraph):
        return None
    expected = peer.run(None, feed)
    theirs = median_seconds(lambda: peer.run(None, feed), args.seconds)
    # Its threads spin for as long as it lives.
    peer = None
    session = tensorweft.load(model, device)
    ours = median_seconds(lambda: session.run(feed), args.seconds)
    return ours, theirs, all(map(agrees, session.run(feed).values(), expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the cases to run")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.02, help="of timed runs, for each case and runtime")
    parser.add_argument("--rows", type=int, default=40, help="the cases to print")
    args = parser.parse_args()

    device = tensorweft.Device("cpu", threads=args.threads)
    results = {}
    for size, side in SIDES.items():
        for case in Cases(side).all():
            name = f"{case.op}, {case.variant}, {size}"
            if re.search(args.pattern, name) and (result := contest(case, args, device)):
                results[name] = result
    ratios = {name: ours / theirs for name, (ours, theirs, _) in results.items()}
    print("| Op | µs, ours / ONNX Runtime | Time |\n|---|---|---|")
    for name in sorted(ratios, key=lambda name: -ratios[name])[: args.rows]:
        print(f"| {name} | {results[name][0] * 1e6:.0f} / {results[name][1] * 1e6:.0f} | {ratios[name]:.2f}× |")
    over = sum(ratio > TARGET for ratio in ratios.values())
    print(f"\nOf {len(ratios)} cases, {over} take over {TARGET}× ONNX Runtime's time.")
    print(f"The geometric mean is {geometric_mean(ratios.values()):.2f}× its time.")
    if wrong := [name for name, (*_, is_right) in results.items() if not is_right]:
        raise SystemExit(f"error: the outputs differ for {wrong}")


if __name__ == "__main__":
    main()
