"""`WEFT_PROFILE`: the slowest kernels of each compiled step."""

from __future__ import annotations

import os
import sys

ROWS = int(os.environ.get("WEFT_PROFILE") or 0)
PROFILED_CALL = 3
"""By then a program is warm."""


def show(timings: list[tuple[str, float, int, int]]) -> None:
    launches = sorted(timings, key=lambda launch: -launch[1])
    total = sum(seconds for _, seconds, _, _ in launches)
    print(f"tensorweft: {len(launches)} kernels take {total * 1e3:.2f} ms", file=sys.stderr)
    for summary, seconds, flops, moved in launches[:ROWS]:
        nanoseconds = max(seconds * 1e9, 1)
        rates = f"{flops / nanoseconds:6.0f} GFLOP/s {moved / nanoseconds:5.0f} GB/s"
        print(f"{seconds * 1e3:9.3f} ms {rates}  {summary}", file=sys.stderr)
