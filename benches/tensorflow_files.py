"""Run ResNet50's SavedModel beside TensorFlow, and MediaPipe's TFLite files beside LiteRT, and print the ratios.

All models and runtimes take turns, each in a fresh process, on the same inputs and number of threads. TensorFlow runs
with XLA and without, and the faster counts. Our outputs are held to those that the peer stored with the case.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from compare import measured

# Of the largest value of an output.
TOLERANCE = 5e-4


def median_ms(*command: object) -> float:
    return float(median(measured(*command)["times_ms"]))


class Contest:
    """One model in both runtimes. Lists have an entry a round."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.case = folder, json.loads((folder / "case.json").read_text())
        self.is_lite = self.case["model"].endswith(".tflite")
        self.ours: list[float] = []
        self.theirs: list[float] = []

    def run_interleaved(self, args: argparse.Namespace) -> None:
        model, inputs = self.folder / self.case["model"], self.folder / "input_0.npz"
        flags = ["--input", inputs, "--device", "cpu", "--threads", args.threads, "--runs", args.runs, "--json"]
        self.ours.append(median_ms(args.weft, "bench", model, *flags))
        peer = [
            args.peer_python,
            Path(__file__).with_name("tensorflow_peer.py"),
            model,
            inputs,
            args.threads,
            args.runs,
        ]
        self.theirs.append(min(median_ms(*peer, mode) for mode in (["plain"] if self.is_lite else ["plain", "xla"])))

    def error(self, args: argparse.Namespace) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            found = Path(scratch, "outputs.npz")
            flags = ["--input", self.folder / "input_0.npz", "--output", found, "--device", "cpu", "--json"]
            measured(args.weft, "run", self.folder / self.case["model"], *flags, "--threads", args.threads)
            ours, theirs = dict(np.load(found)), np.load(self.folder / "output_0.npz")
        error = max(float(np.abs(ours[name] - array).max() / np.abs(array).max()) for name, array in theirs.items())
        if not error <= TOLERANCE:
            sys.exit(f"error: the outputs of {self.folder.name} are off by {error:.1e} of the largest")
        return error

    def speed(self) -> float:
        return median(theirs / ours for theirs, ours in zip(self.theirs, self.ours))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["applications/resnet50_saved", "lite/mediapipe_*"]
    parser.add_argument("models", nargs="*", default=usual, help="patterns of folders among the cases")
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--peer-python", type=Path, required=True)
    parser.add_argument("--cases", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime gets")
    parser.add_argument("--runs", type=int, default=30, help="timed runs in each turn")
    args = parser.parse_args()

    folders = [folder for pattern in args.models for folder in sorted(args.cases.glob(pattern))]
    contests = [Contest(folder) for folder in folders if (folder / "input_0.npz").exists()]
    if not contests:
        sys.exit(f"error: no case in {args.cases} matches {args.models}")
    for contest in contests * args.rounds:
        contest.run_interleaved(args)
    print("| Model | Peer | Tensorweft, ms | Peer, ms | Speed | Error |\n|---|---|---|---|---|---|")
    for contest in contests:
        times = f"{median(contest.ours):.2f} | {median(contest.theirs):.2f} | {contest.speed():.2f}×"
        error = f"{contest.error(args):.0e}"
        print(f"| {contest.folder.name} | {'LiteRT' if contest.is_lite else 'TensorFlow'} | {times} | {error} |")
    if speeds := [contest.speed() for contest in contests if contest.is_lite]:
        print(f"\nOver 1× is ours ahead. The geometric mean beside LiteRT is {geometric_mean(speeds):.2f}×.")


if __name__ == "__main__":
    main()
