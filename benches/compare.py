"""Run whole models on the CPU beside ONNX Runtime and OpenVINO, and print the ratios.

All models and runtimes take turns, each in a fresh process, on the same inputs and number of threads. Outputs are
compared.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

MEGABYTE = 1e6
# Of the largest output.
BF16_TOLERANCE = 0.05
PEERS = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
MODELS = ["resnet50", "resnet50_qdq", "minilm", "minilm_int8", "vit", "smollm2", "smollm2_q4"]
MODELS += ["mobilenet", "convnext", "detr"]


def measured(*command: object) -> dict[str, Any]:
    """The command's report, with its peak memory."""
    launcher = [sys.executable, "-S", Path(__file__).with_name("peak.py")]
    done = subprocess.run([str(part) for part in [*launcher, *command]], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}error: {command[0]} failed")
    report: dict[str, Any] = json.loads(done.stdout)
    return report


@dataclass
class Samples:
    """One runtime's measurements, one entry a round."""

    run_ms: list[float] = field(default_factory=list)
    start_ms: list[float] = field(default_factory=list)
    second_ms: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    last_report: dict[str, Any] = field(default_factory=dict)

    def measure(self, *command: object) -> None:
        report = self.last_report = measured(*command)
        self.run_ms.append(median(report["times_ms"]))
        self.start_ms.append(report["load_ms"] + report["first_run_ms"])
        self.second_ms.append(report["second_run_ms"])
        self.peak_bytes.append(report["peak_bytes"])


def data_set(folder: Path, number: int) -> dict[str, NDArray[Any]]:
    tensors = [onnx.load_tensor(path) for path in sorted((folder / f"test_data_set_{number}").glob("input_*.pb"))]
    return {tensor.name: onnx.numpy_helper.to_array(tensor)[:1] for tensor in tensors}


def inputs_of(folder: Path, tokens: int) -> dict[str, NDArray[Any]]:
    """The first item of the model's first data set, a text repeated up to `tokens`; for a decoder, its next token."""
    feed = data_set(folder, 0)
    if any(name.startswith("past") for name in feed):
        return data_set(folder, 1)
    if "attention_mask" in feed:
        real = feed["attention_mask"] == 1
        feed = {name: np.resize(array[real], (1, tokens)) for name, array in feed.items()}
    return feed


class Contest:
    """One model in all runtimes. Lists have ours first, and then the peers'."""

    def __init__(self, folder: Path, args: argparse.Namespace, scratch: Path) -> None:
        self.folder, self.args, self.model = folder, args, folder / "model.onnx"
        self.inputs, *self.outputs = (scratch / f"{folder.name}-{name}.npz" for name in ("in", "out", *PEERS))
        np.savez(self.inputs, allow_pickle=False, **inputs_of(folder, args.tokens))
        self.flags = [self.model, "--device", "cpu", "--threads", str(args.threads), "--input", self.inputs]
        self.flags += ["--bf16"] if args.precision == "bf16" else []
        self.sides = [Samples() for _ in self.outputs]

    def run_interleaved(self) -> None:
        args, script = self.args, Path(__file__).with_name("peer.py")
        ours = [args.weft, "bench", *self.flags, "--runs", args.runs, "--json"]
        peers = [
            [sys.executable, script, peer, self.model, self.inputs, outputs, args.threads, args.runs, args.precision]
            for peer, outputs in zip(PEERS, self.outputs[1:])
        ]
        commands = list(zip(self.sides, [ours, *peers]))
        # Ours goes between the peers, so that it is as near in time to each.
        for side, command in commands[1], commands[0], commands[2]:
            side.measure(*command)
        if args.precision == "bf16" and not self.sides[0].last_report["bf16"]:
            sys.exit("error: this processor has no bf16 instructions")

    def speed(self) -> float:
        """Beside the faster peer."""
        ours, *peers = self.sides
        return min(median(theirs / ours_ms for theirs, ours_ms in zip(peer.run_ms, ours.run_ms)) for peer in peers)

    def errors(self) -> list[float]:
        """The largest difference of each runtime's outputs from the reference. Ours must be within the tolerance.

        The reference is that of the tests, ONNX Runtime unoptimised: on int8 models its fusions change the roundings.
        """
        command = [self.args.weft, "run", *self.flags, "--output", self.outputs[0]]
        if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True)).returncode != 0:
            sys.exit(done.stderr)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        session, (ours, *peers) = ort.InferenceSession(self.model, options), map(np.load, self.outputs)
        names, expected = [port.name for port in session.get_outputs()], session.run(None, dict(np.load(self.inputs)))
        tolerance = json.loads((self.folder / "data.json").read_text())
        for name, array in zip(names, expected):
            rounding = BF16_TOLERANCE * float(np.abs(array).max()) if self.args.precision == "bf16" else 0
            allowed = tolerance | {"atol": max(tolerance["atol"], rounding)}
            np.testing.assert_allclose(ours[name], array, err_msg=f"{self.folder.name}: {name}", **allowed)
        found = [[ours[name] for name in names], *(peer.values() for peer in peers)]
        return [max(float(np.abs(a - b).max()) for a, b in zip(side, expected, strict=True)) for side in found]

    def row(self, limits: dict[str, float]) -> dict[str, str]:
        def each(values: Iterable[float], form: str) -> str:
            return " / ".join(format(value, form) for value in values)

        return {
            "Model": self.folder.name,
            "Run, ms": each((median(side.run_ms) for side in self.sides), ".1f"),
            "Speed": f"{self.speed():.2f}×",
            "Of the limit": f"{limits['least_ms'] / median(self.sides[0].run_ms):.0%}",
            "Load and first result, ms": each((median(side.start_ms) for side in self.sides), ".0f"),
            "Second run, ms": f"{median(self.sides[0].second_ms):.0f}",
            "Peak MB": each((max(side.peak_bytes) / MEGABYTE for side in self.sides), ".0f"),
            "Error": each(self.errors(), ".0e"),
        }

    def limits(self) -> dict[str, float]:
        """The best of three, since a busy machine shows a low peak."""
        command = [self.args.weft, "bench", *self.flags, "--runs", 1, "--profile", "--json"]
        return dict(min((measured(*command)["limits"] for _ in range(3)), key=lambda limits: limits["least_ms"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--models-dir", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--precision", choices=["f32", "bf16"], default="f32", help="of the operands of matmuls and convs"
    )
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each runtime gets")
    parser.add_argument("--runs", type=int, default=20, help="timed runs in each turn")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        contests = [Contest(args.models_dir / name, args, Path(scratch)) for name in args.models]
        for contest in contests * args.rounds:
            contest.run_interleaved()
        limits = [contest.limits() for contest in contests]
        rows = [contest.row(limit) for contest, limit in zip(contests, limits)]
    for cells in rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows):
        print(f"| {' | '.join(cells)} |")
    ours, *peers = (side.last_report for side in contests[0].sides)
    names = " / ".join(f"{name} {report['version']}" for name, report in zip(PEERS.values(), peers))
    flops, byte_ops, bandwidth = (
        max(limit[key] for limit in limits) for key in ("gflops_per_s", "int8_gops_per_s", "gb_per_s")
    )
    print(
        f"\nCells are Tensorweft / {names}. Speed is beside the faster peer; over 1× is ours ahead.",
        f"Its geometric mean is {geometric_mean(contest.speed() for contest in contests):.2f}×.",
        f"{ours['device_name']}, {args.threads} threads, {args.precision}. At best they do:",
        f"{flops:.0f} GFLOP/s, {byte_ops:.0f} GOP/s in int8, {bandwidth:.0f} GB/s.",
        sep="\n",
    )


if __name__ == "__main__":
    main()
