"""Run whole models on the CPU beside ONNX Runtime, and print the ratios.

All models and both runtimes take turns, each in a fresh process, on the same inputs and number of threads. Outputs are
compared.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray

MEGABYTE = 1e6
COLUMNS = ["Model", "Run, ms", "Peer", "Speed", "Load and first result, ms", "Peer", "Peak MB", "Peer", "Weights MB"]
COLUMNS += ["Error", "Peer"]
MODELS = ["resnet50", "resnet50_qdq", "minilm", "minilm_int8", "vit", "smollm2", "smollm2_q4"]


def measured(*command: object) -> dict[str, Any]:
    """The command's report, with its peak memory."""
    launcher = [sys.executable, "-S", Path(__file__).with_name("peak.py")]
    done = subprocess.run([str(part) for part in [*launcher, *command]], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"error: {command[0]} failed")
    report: dict[str, Any] = json.loads(done.stdout)
    return report


@dataclass
class Samples:
    """One runtime's measurements, one entry a round."""

    run_ms: list[float] = field(default_factory=list)
    start_ms: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    last_report: dict[str, Any] = field(default_factory=dict)

    def measure(self, *command: object) -> None:
        report = self.last_report = measured(*command)
        self.run_ms.append(median(report["times_ms"]))
        self.start_ms.append(report["load_ms"] + report["first_run_ms"])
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
    """One model in both runtimes."""

    def __init__(self, folder: Path, args: argparse.Namespace, scratch: Path) -> None:
        self.folder, self.args, self.model = folder, args, folder / "model.onnx"
        self.inputs, self.found, self.theirs = (scratch / f"{folder.name}-{name}.npz" for name in ("in", "out", "peer"))
        np.savez(self.inputs, allow_pickle=False, **inputs_of(folder, args.tokens))
        self.flags = [self.model, "--device", "cpu", "--threads", str(args.threads), "--input", self.inputs]
        self.ours, self.peer = Samples(), Samples()

    def take_turns(self) -> None:
        args, peer_script = self.args, Path(__file__).with_name("peer.py")
        self.peer.measure(sys.executable, peer_script, self.model, self.inputs, self.theirs, args.threads, args.runs)
        self.ours.measure(args.weft, "bench", *self.flags, "--runs", args.runs, "--json")

    def errors(self) -> list[float]:
        """The largest difference of each runtime's outputs from the reference. Ours must be within the tolerance.

        The reference is that of the tests, ONNX Runtime unoptimised: on int8 models its fusions change the roundings.
        """
        command = [self.args.weft, "run", *self.flags, "--output", self.found]
        if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True)).returncode != 0:
            sys.exit(done.stderr)
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        ours, theirs = np.load(self.found), np.load(self.theirs)
        expected = dict(
            zip(theirs, ort.InferenceSession(self.model, options).run([*theirs], dict(np.load(self.inputs))))
        )
        tolerance = json.loads((self.folder / "data.json").read_text())
        for name, array in expected.items():
            np.testing.assert_allclose(ours[name], array, err_msg=f"{self.folder.name}: {name}", **tolerance)
        return [max(float(np.abs(side[name] - expected[name]).max()) for name in expected) for side in (ours, theirs)]

    def row(self) -> str:
        sides = self.ours, self.peer
        speed = median(theirs / own for theirs, own in zip(self.peer.run_ms, self.ours.run_ms))
        cells = [
            self.folder.name,
            *(f"{median(side.run_ms):.1f}" for side in sides),
            f"{speed:.2f}×",
            *(f"{median(side.start_ms):.0f}" for side in sides),
            *(f"{max(side.peak_bytes) / MEGABYTE:.0f}" for side in sides),
            f"{self.model.stat().st_size / MEGABYTE:.0f}",
            *(f"{error:.0e}" for error in self.errors()),
        ]
        return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--models-dir", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each runtime gets")
    parser.add_argument("--runs", type=int, default=20, help="timed runs in each turn")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        contests = [Contest(args.models_dir / name, args, Path(scratch)) for name in args.models]
        for contest in contests * args.rounds:
            contest.take_turns()
        print(
            f"| {' | '.join(COLUMNS)} |",
            "|---" * len(COLUMNS) + "|",
            *(contest.row() for contest in contests),
            sep="\n",
        )
    machine, version = contests[0].ours.last_report["device_name"], contests[0].peer.last_report["version"]
    print(f"\n{machine}, {args.threads} threads. The peer is ONNX Runtime {version}; a speed over 1× is ours ahead.")


if __name__ == "__main__":
    main()
