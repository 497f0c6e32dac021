"""Time everyday expressions on large arrays beside NumPy and eager PyTorch, and print the ratios, the worst first.

The libraries take turns, each in a fresh process, on the same inputs and number of threads. Ours is timed up to a NumPy
array of the result, and the results are compared.
"""

import argparse
import importlib
import os
import pickle
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from numpy.typing import NDArray

LIBRARIES = ["numpy", "tensorweft", "torch"]
# Each with PyTorch's spelling, where that differs.
TUNED_ON = """
a + b
a * b + c
2 * a - 3 * b + 1
xp.exp(-a * a / 2)
xp.where(a > 0, a, 0.1 * a)
a * (a > 0)
(a > 0).sum()
((a > 0) & (b < 0)).any(axis=1)
a.sum(axis=0)
a.mean(axis=1, keepdims=True)
(a - a.mean(axis=0)) / a.std(axis=0) | (a - a.mean(0)) / a.std(0, correction=0)
((a - b) ** 2).mean()
xp.sqrt((a * a).sum(axis=1))
xp.argmax(a, axis=1)
xp.cumsum(a, axis=1)
a.T + b
a[::2, ::2] * 2
a[rows]
v[v > 0]
xp.clip(a, -1, 1)
xp.log1p(abs(a))
xp.concat([a, b], axis=1)
m @ m
xp.einsum("ij,ij->i", a, b)
xp.sort(a, axis=1) | xp.sort(a, 1).values
d * d + xp.sin(d)
n // 7 + n % 3
xp.astype(pixels, xp.float32) / 255 | pixels.float() / 255
xp.fft.rfft(m)
((p[:, None] - p[None]) ** 2).sum(axis=-1)
"""
HELD_OUT = """
xp.tanh(a) * b
1 / (1 + xp.exp(-a))
xp.maximum(a, b) - xp.minimum(b, c)
xp.exp(a) / xp.exp(a).sum(axis=1, keepdims=True)
abs(a - b).max()
d.var(axis=1) | d.var(1, correction=0)
a[1:-1, 1:-1] * 4 - a[:-2, 1:-1] - a[2:, 1:-1] - a[1:-1, :-2] - a[1:-1, 2:]
xp.stack([a, b, c]).mean(axis=0)
a[:, rows]
xp.roll(a, 5, 1) - a
xp.atan2(a, b)
xp.outer(v[:2000], v[:2000])
a @ v[:2000]
xp.argsort(v, stable=True)
(n == 5).sum(axis=0)
xp.tril(a)
"""


def inputs() -> dict[str, NDArray[Any]]:
    rng = np.random.default_rng(0)
    shapes = {"a": (2000, 2000), "b": (2000, 2000), "c": (2000, 2000), "m": (1024, 1024), "v": (2**21,), "p": (500, 32)}
    arrays: dict[str, NDArray[Any]] = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    arrays["d"] = rng.standard_normal((2000, 1000))
    arrays["n"] = rng.integers(0, 1000, (2000, 1000))
    arrays["rows"] = rng.integers(0, 2000, 2000)
    arrays["pixels"] = rng.integers(0, 256, (1080, 1920, 3), np.uint8)
    return arrays


def median_seconds(run: Callable[[], object], budget: float) -> float:
    for _ in range(2):
        run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return median(times)


def measure(library: str, lines: list[str], budget: float) -> dict[str, tuple[float, NDArray[Any]]]:
    """The seconds that each takes, and a sample of its result."""
    xp = importlib.import_module(library)
    names = {name: xp.asarray(array) for name, array in inputs().items()} | {"xp": xp}
    read = "" if library == "numpy" else ".numpy()"
    results = {}
    for line in lines:
        run = eval(f"lambda: ({line.split(' | ')[-1 if library == 'torch' else 0]}){read}", names)
        results[line] = median_seconds(run, budget), np.ravel(run())[::101]
    x, y = (xp.asarray(np.ones((32, 32), np.float32)) for _ in range(2))
    for name, small in {"32×32 add": "x + y", "32×32 times a new number": "x * next(numbers)"}.items():
        scope = {"x": x, "y": y, "numbers": map(float, range(10**9))}
        results[name] = min(timeit.repeat(f"({small}){read}", number=2000, globals=scope)) / 2000, np.zeros(1)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each library gets")
    parser.add_argument("--seconds", type=float, default=0.1, help="of timed runs, for each expression in each turn")
    parser.add_argument("--tuned-only", action="store_true", help="leave out the expressions that are held out")
    parser.add_argument("--library", choices=LIBRARIES, help=argparse.SUPPRESS)
    args = parser.parse_args()
    groups = {"Tuned on": TUNED_ON} | ({} if args.tuned_only else {"Held out": HELD_OUT})
    if args.library:
        lines = [line for group in groups.values() for line in group.strip().splitlines()]
        return pickle.dump(measure(args.library, lines, args.seconds), sys.stdout.buffer)

    threads = dict.fromkeys(["WEFT_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(args.threads))
    turns: dict[str, list[Any]] = {library: [] for library in LIBRARIES}
    for library in LIBRARIES * args.rounds:
        command = [sys.executable, *sys.argv, "--library", library]
        turns[library].append(pickle.loads(subprocess.check_output(command, env=os.environ | threads)))
    seconds = {
        line: [median(turn[line][0] for turn in turns[each]) for each in LIBRARIES] for line in turns["numpy"][0]
    }
    for line, (_, expected) in turns["numpy"][0].items():
        found = turns["tensorweft"][0][line][1]
        if found.shape != expected.shape or np.abs(found * 1.0 - expected).max() > 1e-4 * np.abs(expected).max():
            sys.exit(f"error: {line} differs from NumPy's")

    for title, group in groups.items():
        speeds = {line: np.divide(seconds[line], seconds[line][1])[::2] for line in group.strip().splitlines()}
        print(f"\n| {title} | ms | Beside NumPy | Beside PyTorch |\n|---|---|---|---|")
        for line in sorted(speeds, key=lambda line: speeds[line][0]):
            ratios = " | ".join(f"{speed:.2f}×" for speed in speeds[line])
            print(f"| `{line.split(' | ')[0]}` | {seconds.pop(line)[1] * 1e3:.2f} | {ratios} |")
        means = [geometric_mean(column) for column in zip(*speeds.values())]
        print(f"\nThe geometric means are {means[0]:.2f}× NumPy and {means[1]:.2f}× PyTorch.")
    for name, (numpy, ours, torch) in seconds.items():
        print(f"{name}, read back: {ours * 1e6:.1f} µs; NumPy {numpy * 1e6:.1f}, PyTorch {torch * 1e6:.1f}.")


if __name__ == "__main__":
    main()
