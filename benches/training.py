"""Train ResNet-50 v1.5 on the CPU beside TensorFlow, with XLA off and on, and print the ratios.

The three take turns, each in a fresh process, from the same weights and on the same batch. Their losses are compared.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import onnx
from compare import MEGABYTE, measured

# Each step magnifies the rounding errors of the one before, so only the first few losses can be compared.
COMPARED_STEPS, TOLERANCE = 3, 1e-2


def write_start(weft: Path, batch: int, scratch: Path) -> tuple[Path, Path]:
    """The built-in model's weights, and a batch."""
    rng, data, model, weights = np.random.default_rng(0), *(scratch / name for name in ("x.npz", "m.onnx", "w.npz"))
    x, y = rng.uniform(-1, 1, (batch, 3, 224, 224)).astype(np.float32), rng.integers(0, 1000, batch)
    np.savez(data, x_train=x, y_train=y, x_test=x[:1], y_test=y[:1])
    command: list[str | Path] = [weft, "train", "resnet50", "--data", data, "--epochs", "0", "--save", model]
    subprocess.run([*command, "--device", "cpu"], check=True, stdout=subprocess.DEVNULL, cwd=scratch)
    arrays = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(model).graph.initializer}
    np.savez(weights, allow_pickle=False, **arrays)
    return weights, data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--peer-python", type=Path, required=True, help="one that has TensorFlow")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each gets")
    parser.add_argument("--runs", type=int, default=5, help="timed steps in each turn")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        weights, data = write_start(args.weft.resolve(), args.batch, Path(scratch))
        peer = [args.peer_python, Path(__file__).with_name("training_peer.py"), weights, data, args.threads, args.runs]
        flags = ["--data", data, "--device", "cpu", "--threads", args.threads, "--runs", args.runs, "--json"]
        commands = {"Tensorweft": [args.weft, "bench", "resnet50", "--train", *flags]}
        commands |= {"TensorFlow": [*peer, "plain"], "TensorFlow with XLA": [*peer, "xla"]}
        rounds = [{name: measured(*command) for name, command in commands.items()} for _ in range(args.rounds)]

    def rate(report: dict[str, Any]) -> float:
        return float(args.batch * 1e3 / median(report["times_ms"]))

    print("| | Images a second | Tensorweft's speed | Peak MB | First losses |", "|---" * 5 + "|", sep="\n")
    for name in commands:
        reports = [round_[name] for round_ in rounds]
        losses = reports[0]["losses"][:COMPARED_STEPS]
        np.testing.assert_allclose(rounds[0]["Tensorweft"]["losses"][:COMPARED_STEPS], losses, atol=TOLERANCE)
        speed = median(rate(round_["Tensorweft"]) / rate(round_[name]) for round_ in rounds)
        peak = max(report["peak_bytes"] for report in reports) / MEGABYTE
        shown = ", ".join(f"{loss:.4f}" for loss in losses)
        print(f"| {name} | {median(map(rate, reports)):.2f} | {speed:.2f}× | {peak:.0f} | {shown} |")
    machine, version = rounds[0]["Tensorweft"]["device_name"], rounds[0]["TensorFlow"]["version"]
    print(f"\n{machine}, {args.threads} threads, batch {args.batch}. TensorFlow is {version}.")


if __name__ == "__main__":
    main()
