"""Run the wide set of models on the CPU beside ONNX Runtime and OpenVINO, and print the ratios, the worst first.

The runtimes take turns, each in a fresh process, on the same inputs and number of threads. Outputs are compared.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
import onnxruntime as ort
from compare import PEERS, Samples

# Of the largest output, unless a peer is further than half of that from the reference.
TOLERANCES = {"f32": 1e-3, "f16": 3e-2, "int8": 3e-2, "dynamic int8": 3e-2}


@dataclass
class Outcome:
    name: str
    kind: str
    is_held_out: bool
    # Ours, and then the peers'.
    run_ms: list[float]
    errors: list[float]
    speed: float

    def row(self) -> str:
        times = " / ".join(f"{ms:.3g}" for ms in self.run_ms)
        errors = " / ".join(f"{error:.0e}" for error in self.errors)
        return f"| `{self.name}` | {self.kind} | {times} | {self.speed:.2f}× | {errors} |"


def errors_of(folder: Path, results: list[Path]) -> list[float]:
    """How far each is from ONNX Runtime without its optimisations, as a share of the largest output."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    expected = ort.InferenceSession(folder / "model.onnx", options).run(None, dict(np.load(folder / "inputs.npz")))

    def error(path: Path) -> float:
        pairs = zip(np.load(path).values(), expected, strict=True)
        return float(np.max([np.abs(found - wanted).max() / np.abs(wanted).max() for found, wanted in pairs]))

    return [error(path) for path in results]


def contest(folder: Path, args: argparse.Namespace, scratch: Path) -> Outcome:
    entry = json.loads((folder / "entry.json").read_text())
    model = folder / "model.onnx"
    inputs = folder / "inputs.npz"
    flags = [model, "--device", "cpu", "--threads", args.threads, "--input", inputs]
    results = [scratch / f"{side}.npz" for side in ["ours", *PEERS]]
    subprocess.run(list(map(str, [args.weft, "run", *flags, "--output", results[0]])), check=True, capture_output=True)

    trial = Samples()
    trial.measure(args.weft, "bench", *flags, "--runs", 1, "--json")
    runs = int(np.clip(args.seconds * 1e3 / trial.run_ms[0], 3, 2000))
    script = Path(__file__).with_name("peer.py")
    commands = [[args.weft, "bench", *flags, "--runs", runs, "--json"]]
    for peer, path in zip(PEERS, results[1:]):
        commands.append([sys.executable, script, peer, model, inputs, path, args.threads, runs, "f32"])
    sides = [Samples() for _ in commands]
    # Ours goes between the peers, so that it is as near in time to each.
    for side in [1, 0, 2] * args.rounds:
        sides[side].measure(*commands[side])

    errors = errors_of(folder, results)
    if not errors[0] <= max(TOLERANCES[entry["precision"]], 2 * min(errors[1:])):
        sys.exit(f"error: the outputs of {folder.name} are off by {errors[0]:.1e} of the largest")
    speed = min(median(np.divide(peer.run_ms, sides[0].run_ms)) for peer in sides[1:])
    run_ms = [median(side.run_ms) for side in sides]
    return Outcome(folder.name, entry["kind"], entry["held_out"], run_ms, errors, speed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all")
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--models-dir", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each runtime gets")
    parser.add_argument("--seconds", type=float, default=0.5, help="of our timed runs in each turn")
    args = parser.parse_args()

    folders = [args.models_dir / name for name in args.models] or sorted(args.models_dir.iterdir())
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        for folder in folders:
            outcomes.append(contest(folder, args, Path(scratch)))
            print(outcomes[-1].row(), file=sys.stderr)
    outcomes.sort(key=lambda outcome: outcome.speed)
    for title, is_held_out in ("Held out", True), ("Tuned on", False):
        if group := [outcome for outcome in outcomes if outcome.is_held_out == is_held_out]:
            print(f"\n| {title} | Kind | Run, ms | Speed | Error |\n|---|---|---|---|---|")
            print("\n".join(outcome.row() for outcome in group))
            print(f"\nThe geometric mean is {geometric_mean(outcome.speed for outcome in group):.2f}×.")
    print(f"Cells are Tensorweft / {' / '.join(PEERS.values())}. Speed is beside the faster peer.")


if __name__ == "__main__":
    main()
