"""Time `model.fit` of Keras programs beside the TensorFlow and JAX back ends, and print the ratios, the worst first.

The back ends take turns, each in a fresh process. From the same weights and with randomness off, their losses are
compared first. A time is that of a whole warm call of `fit`, with its default arguments, divided by its steps.
Its last batch is a partial one, as in most data sets.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from statistics import geometric_mean, median
from typing import Any

import numpy as np

BACK_ENDS = ["tensorweft", "tensorflow", "jax"]
# Each step magnifies the rounding errors of the one before.
COMPARED_STEPS, TOLERANCE = 3, 1e-2


def measure(name: str, seconds: float, compares: bool) -> dict[str, Any]:
    import keras_programs

    model, batch, data = keras_programs.PROGRAMS[name](1, 1)

    def fit(steps: int) -> float:
        x, y = data(np.random.default_rng(0), batch * steps - 1)
        start = time.perf_counter()
        model.fit(x, y, batch, verbose=0)
        return (time.perf_counter() - start) / steps

    first = 2 * fit(2)
    steps = min(max(round(seconds / fit(3)), 5), 1000)
    # The same number of steps again, since TensorFlow traces anew for a data set of another length.
    step = min(fit(steps) for _ in range(2))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    losses = keras_programs.first_losses(name, 1, COMPARED_STEPS) if compares else None
    return {"first": first, "step": step, "peak": peak, "losses": losses}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="by default, the ten tutorials; resnet50 is one more")
    parser.add_argument("--threads", type=int, default=2, help="the cores that each may use")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each back end gets")
    parser.add_argument("--seconds", type=float, default=1.0, help="of each timed call")
    parser.add_argument("--no-jax", action="store_true", help="JAX takes minutes to compile resnet50")
    parser.add_argument("--peers", nargs=2, metavar="PYTHON", help="with only TensorFlow, and with only JAX")
    parser.add_argument("--measure", choices=["compare", "time"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return print(json.dumps(measure(args.programs[0], args.seconds, args.measure == "compare")))
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    os.environ |= {"KERAS_ALLOW_UNOFFICIAL_BACKEND": "1", "KERAS_BACKEND": BACK_ENDS[0], "WEFT_DEVICE": "cpu"}
    from keras_programs import TUTORIALS

    def turn(name: str, back_end: str, kind: str) -> Any:
        python = dict(zip(BACK_ENDS, [sys.executable, *args.peers]))[back_end]
        command = [python, __file__, name, "--seconds", str(args.seconds), "--measure", kind]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"KERAS_BACKEND": back_end})
        return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else sys.exit(done.stderr)

    back_ends = BACK_ENDS[:2] if args.no_jax else BACK_ENDS
    rows = {}
    for name in args.programs or [program.__name__ for program in TUTORIALS]:
        rounds = [[turn(name, each, "time" if at else "compare") for each in back_ends] for at in range(args.rounds)]
        np.testing.assert_allclose(rounds[0][0]["losses"], rounds[0][1]["losses"], TOLERANCE, err_msg=name)
        speed = median(min(peer["step"] for peer in peers) / ours["step"] for ours, *peers in rounds)
        cells = [
            " / ".join(f"{median(each[key] for each in turns) * unit:.{digits}f}" for turns in zip(*rounds))
            for key, unit, digits in (("step", 1e3, 1), ("first", 1, 1), ("peak", 1, 0))
        ]
        rows[f"| `{name}` | {cells[0]} | {speed:.2f}× | {cells[1]} | {cells[2]} |"] = speed
        print(list(rows)[-1], file=sys.stderr)
    print(
        "| Tensorweft / TensorFlow / JAX | A step, ms | Speed | The first two steps, s | Peak MB |",
        "|---" * 5 + "|",
        sep="\n",
    )
    print(*sorted(rows, key=rows.__getitem__), sep="\n")
    print(f"\nThe geometric mean is {geometric_mean(rows.values()):.2f}× the faster peer.")


if __name__ == "__main__":
    main()
