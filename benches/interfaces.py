"""Time a whole call of a model through each interface, on the CPU: from the caller's array to one that it can read.

The model is one ReLU, so a call is an upper bound on what the interface adds to any model's. Outputs are checked.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import onnxruntime as ort
import tensorweft
from numpy.typing import NDArray

CALLERS = Path(__file__).with_name("callers")
INCLUDE = Path(__file__).parents[1] / "native/capi/include"
MODEL = '<ir_version: 9, opset_import: ["": 17]> relu (float[n] x) => (float[n] y) { y = Relu(x) }'

Floats = NDArray[np.float32]


@dataclass
class Calls:
    """Each is `step` floats longer than the last."""

    length: int
    step: int
    count: int

    def longest_input(self) -> Floats:
        return (np.arange(self.length + self.step * (self.count - 1)) % 3 - 1).astype(np.float32)

    def check(self, total: float) -> None:
        if total != np.maximum(self.longest_input(), 0).sum():
            raise SystemExit(f"error: the last output of {self} is wrong")


WORKLOADS = {
    "4 floats": Calls(4, 0, 5000),
    "A million": Calls(1_000_000, 0, 200),
    "A new size each call, about 2,000": Calls(1000, 1, 2000),
}


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stderr}error: {command[0]} failed")
    return done.stdout


def from_python(run: Callable[[Floats], Floats], calls: Calls) -> float:
    longest = calls.longest_input()
    times = []
    for number in range(calls.count):
        x = longest[: calls.length + calls.step * number]
        start = time.perf_counter_ns()
        run(x)
        times.append(time.perf_counter_ns() - start)
    calls.check(run(longest).sum())
    return median(times) / 1e3


def from_tensorweft(model: Path, threads: int, calls: Calls) -> float:
    session = tensorweft.load(model, tensorweft.Device("cpu", threads=threads))
    return from_python(lambda x: session.run({"x": x})["y"], calls)


def from_peer(model: Path, threads: int, calls: Calls) -> float:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    return from_python(lambda x: session.run(None, {"x": x})[0], calls)


def from_program(command: list[object], calls: Calls) -> float:
    *times, total = map(int, output_of(*command, calls.length, calls.step, calls.count).split())
    calls.check(total)
    return median(times) / 1e3


def from_command(weft: Path, model: Path, threads: int, calls: Calls) -> float | None:
    """`None` for changing sizes, since a command has one."""
    if calls.step:
        return None
    inputs = model.with_name("x.npz")
    outputs = model.with_name("y.npz")
    np.savez(inputs, x=calls.longest_input())
    flags = [model, "--device", "cpu", "--threads", threads, "--input", inputs, "--json"]
    output_of(weft, "run", *flags, "--output", outputs)
    calls.check(np.load(outputs)["y"].sum())
    outputs.unlink()
    return float(json.loads(output_of(weft, "bench", *flags, "--runs", calls.count))["median_ms"]) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--built", type=Path, required=True, help="the folder of `weft` and the C library")
    parser.add_argument("--package", type=Path, required=True, help="the dist folder of the npm package")
    parser.add_argument("--threads", type=int, default=2, help="of all but Node, which has one")
    args = parser.parse_args()

    built = args.built.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "relu.onnx")
        onnx.save(onnx.parser.parse_model(MODEL), model)
        program = Path(scratch, "calls")
        linking = [built / "libtensorweft_capi.a", "-lm", "-ldl", "-lpthread"]
        output_of(os.environ.get("CC", "cc"), "-O2", f"-I{INCLUDE}", CALLERS / "calls.c", "-o", program, *linking)
        interfaces: dict[str, Callable[[Calls], float | None]] = {
            "Rust, as `weft bench` calls it": partial(from_command, built / "weft", model, args.threads),
            "C": partial(from_program, [program, model, args.threads]),
            "Python": partial(from_tensorweft, model, args.threads),
            "ONNX Runtime from Python": partial(from_peer, model, args.threads),
            "Node": partial(from_program, ["node", CALLERS / "calls.mjs", args.package.resolve(), model]),
        }
        print(f"| A call, in µs | {' | '.join(WORKLOADS)} |", "|---" * (len(WORKLOADS) + 1) + "|", sep="\n")
        for name, measure in interfaces.items():
            cells = ["" if time is None else f"{time:,.1f}" for time in map(measure, WORKLOADS.values())]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
