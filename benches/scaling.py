"""Print how whole models scale on the CPU: from one thread to two, and from batch 1 to batch 10."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from compare import inputs_of, measured

MODELS = ["resnet50", "resnet50_qdq", "minilm", "minilm_int8", "vit", "convnext"]
BATCH = 10
GROUPS = 3
TOKENS = 128


def row(weft: Path, folder: Path, rounds: int, scratch: Path) -> str:
    feed = inputs_of(folder, TOKENS)
    flags = {}
    for batch in 1, BATCH:
        inputs = scratch / f"{batch}.npz"
        np.savez(inputs, allow_pickle=False, **{name: np.repeat(array, batch, 0) for name, array in feed.items()})
        flags[batch] = [folder / "model.onnx", "--device", "cpu", "--json"], inputs

    def run_ms(threads: int, batch: int) -> float:
        """Runs are timed in groups of as many items, since a short one is the likelier to find the machine quiet."""
        (common, inputs), together = flags[batch], BATCH // batch
        options = ["--input", inputs, "--threads", threads, "--runs", GROUPS * together]
        times = measured(weft, "bench", *common, *options)["times_ms"]
        return float(np.reshape(times, (GROUPS, together)).mean(1).min())

    def activations(batch: int) -> int:
        shapes = [f"--shape={name}={','.join(map(str, (batch, *array.shape[1:])))}" for name, array in feed.items()]
        return int(measured(weft, "inspect", *flags[batch][0], *shapes)["temporary_bytes"])

    samples = [(run_ms(1, 1), run_ms(2, 1), run_ms(2, BATCH)) for _ in range(rounds)]
    speed, time = median(one / two for one, two, _ in samples), median(ten / two for _, two, ten in samples)
    return f"| {folder.name} | {speed:.2f}× | {time:.1f}× | {activations(BATCH) / activations(1):.1f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--models-dir", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    print(f"| Model | Speed on 2 threads | Time at batch {BATCH} | Activation memory at batch {BATCH} |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.models:
            print(row(args.weft, args.models_dir / name, args.rounds, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
