"""Train ResNet-50 on MPI ranks of one thread each beside one process of one thread, and print the ratio.

They take turns. Separate processes, which exchange nothing, show what the machine itself allows.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from statistics import median
from typing import Any


def run_together(commands: list[list[str]]) -> list[dict[str, Any]]:
    # Open MPI refuses root unless it is told twice.
    env = {**os.environ, "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    env |= {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_pml": "ob1"}
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=env) for command in commands]
    outputs = [job.communicate() for job in jobs]
    if any(job.returncode for job in jobs):
        raise SystemExit(b"".join(log for _, log in outputs).decode())
    return [json.loads(report) for report, _ in outputs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True, help="one that was built with the feature mpi")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=16, help="on each rank")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each gets")
    parser.add_argument("--runs", type=int, default=3, help="timed steps in each turn")
    args = parser.parse_args()

    weft = f"bench resnet50 --train --device cpu --threads 1 --json --batch {args.batch} --runs {args.runs}"
    one = [str(args.weft), *weft.split()]
    ranks = ["mpirun", "--use-hwthread-cpus", "--bind-to", "hwthread", "-n", str(args.ranks), *one]
    ways = {"1 process": [one], f"{args.ranks} ranks": [ranks], f"{args.ranks} separate processes": [one] * args.ranks}
    rounds = [[run_together(commands) for commands in ways.values()] for _ in range(args.rounds)]

    rates = [[sum(report["images_per_second"] for report in reports) for reports in each_way] for each_way in rounds]
    print("| | Images a second | Beside 1 process | In each round |", "|---" * 4 + "|", sep="\n")
    for way, name in enumerate(ways):
        ratios = [each_way[way] / each_way[0] for each_way in rates]
        each = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"| {name} | {median(each_way[way] for each_way in rates):.2f} | {median(ratios):.2f}× | {each} |")
    report = rounds[0][1][0]
    print(f"\n{report['device_name']}, batch {args.batch} on each; {report['gradient_exchange']}.")
    print(f"A step sums {report['bytes_per_step']} bytes, in buckets of {report['bucket_bytes']}.")


if __name__ == "__main__":
    main()
