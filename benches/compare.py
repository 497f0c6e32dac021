"""Run whole models on the CPU beside ONNX Runtime, and print the ratios.

The two take turns, each in a fresh process, on the same inputs and number of threads. Outputs are compared.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

MEGABYTE = 1e6


@dataclass
class Samples:
    """One runtime's measurements, one entry a round."""

    run_ms: list[float] = field(default_factory=list)
    start_ms: list[float] = field(default_factory=list)
    peak_bytes: list[int] = field(default_factory=list)
    last_report: dict[str, Any] = field(default_factory=dict)

    def measure(self, *command: object) -> None:
        with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE) as process:
            assert process.stdout is not None
            text = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"error: {command[0]} failed")
        report = self.last_report = json.loads(text)
        self.run_ms.append(median(report["times_ms"]))
        self.start_ms.append(report["load_ms"] + report["first_run_ms"])
        self.peak_bytes.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def inputs_of(folder: Path, tokens: int) -> dict[str, NDArray[Any]]:
    """The first item of the model's first data set; a text is repeated up to `tokens`."""
    tensors = [onnx.load_tensor(path) for path in sorted((folder / "test_data_set_0").glob("input_*.pb"))]
    feed = {tensor.name: onnx.numpy_helper.to_array(tensor)[:1] for tensor in tensors}
    if "attention_mask" in feed:
        real = feed["attention_mask"] == 1
        feed = {name: np.resize(array[real], (1, tokens)) for name, array in feed.items()}
    return feed


def compare(folder: Path, args: argparse.Namespace, scratch: Path) -> tuple[Samples, Samples, float]:
    """Our samples, the peer's, and the largest difference between the outputs."""
    model = folder / "model.onnx"
    inputs, our_outputs, peer_outputs = (scratch / f"{name}.npz" for name in ("inputs", "ours", "peer"))
    np.savez(inputs, allow_pickle=False, **inputs_of(folder, args.tokens))
    common = [model, "--device", "cpu", "--threads", str(args.threads), "--input", inputs]
    peer_script = Path(__file__).with_name("peer.py")
    ours, peer = Samples(), Samples()
    done = subprocess.run([args.weft, "run", *common, "--output", our_outputs], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    for _ in range(args.rounds):
        peer.measure(sys.executable, peer_script, model, inputs, peer_outputs, args.threads, args.runs)
        ours.measure(args.weft, "bench", *common, "--runs", args.runs, "--json")

    found, expected = np.load(our_outputs), np.load(peer_outputs)
    tolerance = json.loads((folder / "data.json").read_text())
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], err_msg=f"{folder.name}: {name}", **tolerance)
    return ours, peer, max(float(np.abs(found[name] - expected[name]).max()) for name in expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet50", "minilm", "vit"])
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--models-dir", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each runtime gets")
    parser.add_argument("--runs", type=int, default=20, help="timed runs in each turn")
    args = parser.parse_args()

    print("| Model | Run, ms | Peer | Speed | Load and first result, ms | Peer | Peak MB | Peer | Weights MB | Error |")
    print("|---" * 10 + "|")
    for name in args.models:
        folder = args.models_dir / name
        with tempfile.TemporaryDirectory() as scratch:
            ours, peer, error = compare(folder, args, Path(scratch))
        speed = median(theirs / own for theirs, own in zip(peer.run_ms, ours.run_ms))
        cells = [
            *(f"{median(side.run_ms):.1f}" for side in (ours, peer)),
            f"{speed:.2f}×",
            *(f"{median(side.start_ms):.0f}" for side in (ours, peer)),
            *(f"{max(side.peak_bytes) / MEGABYTE:.0f}" for side in (ours, peer)),
            f"{(folder / 'model.onnx').stat().st_size / MEGABYTE:.0f}",
            f"{error:.0e}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    machine, version = ours.last_report["device_name"], peer.last_report["version"]
    print(f"\n{machine}, {args.threads} threads. The peer is ONNX Runtime {version}; a speed over 1× is ours ahead.")


if __name__ == "__main__":
    main()
