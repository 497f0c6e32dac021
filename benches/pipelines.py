"""Time pipelines from input to answer, a new process's first answer, and a LoRA step, beside transformers and others.

The libraries take turns, each in a fresh process, on the same inputs and number of threads, and their answers are
compared.
"""

import argparse
import os
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
from pipeline_work import SPECIALISTS, TASKS, lora_step, task_call

LORA, FIRST_ANSWER = "lora", "first-answer"
FIRST_CALL = f"pipeline('text-classification', {TASKS['text-classification'][0]!r}, device='cpu')('I love it.')"


class Timed(NamedTuple):
    seconds: float
    first_result: Any
    peak_bytes: int


def timed(call: Callable[[], Any], seconds: float) -> Timed:
    first_result = call()
    times: list[float] = []
    while len(times) < 2 or sum(times) < seconds:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return Timed(median(times), first_result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)


def turn(library: str, works: list[str], args: argparse.Namespace) -> dict[str, Timed]:
    env = os.environ | dict.fromkeys(["WEFT_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"], str(args.threads))
    if works == [FIRST_ANSWER]:
        command = [sys.executable, "-c", f"import {library}; print({library}.{FIRST_CALL}[0]['label'])"]
        # The first run fills the caches, and the others leave the network out of it.
        subprocess.run(command, env=env, check=True, capture_output=True)
        offline = env | {"HF_HUB_OFFLINE": "1"}
        return {FIRST_ANSWER: timed(lambda: subprocess.check_output(command, env=offline), 0)}
    flags = ["--library", library, "--threads", str(args.threads), "--seconds", str(args.seconds)]
    found: dict[str, Timed] = pickle.loads(subprocess.check_output([sys.executable, __file__, *works, *flags], env=env))
    return found


def agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, dict):
        return bool(ours.keys() == theirs.keys()) and all(agree(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(agree, ours, theirs))
    if isinstance(theirs, (str, bytes)):
        return bool(ours == theirs)
    return bool(np.allclose(ours, theirs, rtol=1e-3, atol=2e-4))


def compare(peer: str, works: list[str], args: argparse.Namespace) -> None:
    rounds = [(turn("tensorweft", works, args), turn(peer, works, args)) for _ in range(args.rounds)]
    speeds = {work: median(theirs[work].seconds / ours[work].seconds for ours, theirs in rounds) for work in works}
    print(f"\n| | ms | {peer}, ms | Speed |\n|---|---|---|---|")
    for work in works:
        ours, theirs = (side[work] for side in rounds[0])
        if not agree(ours.first_result, theirs.first_result):
            sys.exit(f"error: {work} gives {ours.first_result}, and {peer} gives {theirs.first_result}")
        times = [median(pair[side][work].seconds for pair in rounds) * 1e3 for side in range(2)]
        print(f"| `{work}` | {times[0]:.1f} | {times[1]:.1f} | {speeds[work]:.2f}× |", flush=True)
        if work == LORA:
            print(f"\nThe peak of memory is {ours.peak_bytes / 1e6:.0f} MB, beside {theirs.peak_bytes / 1e6:.0f} MB.")
    if len(works) > 1:
        print(f"\nThe geometric mean is {geometric_mean(speeds.values()):.2f}×.", flush=True)


def main() -> None:
    known = [*TASKS, *SPECIALISTS, FIRST_ANSWER, LORA]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"some of {', '.join(known)}; by default all")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each task in each round")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    args = parser.parse_args()
    works = args.works or known
    if unknown := set(works) - set(known):
        parser.error(f"there is no {unknown.pop()}; choose among {', '.join(known)}")
    if args.library:
        found = {}
        for work in works:
            call = lora_step(args.library) if work == LORA else task_call(args.library, work, args.threads)
            found[work] = timed(call, args.seconds)
        return pickle.dump(found, sys.stdout.buffer)

    if tasks := [work for work in works if work in TASKS]:
        compare("transformers", tasks, args)
    for work in works:
        if work in SPECIALISTS:
            compare(work, [SPECIALISTS[work]], args)
        elif work not in TASKS:
            compare("transformers", [work], args)


if __name__ == "__main__":
    main()
