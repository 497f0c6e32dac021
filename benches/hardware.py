"""The whole hardware round in 450 seconds: self-tests, models, and benchmarks beside PyTorch.

    python benches/hardware.py --weft PATH --out DIR

It takes a built weft, and a Python with torch, timm, transformers and onnx; for the quantised models also onnxruntime,
onnxscript and scikit-image. It uses no network: the models get seeded weights and are exported on the spot.

After every step, DIR gets summary.md, round.zip with all that each step wrote, results.json, and baseline.json for
`weft bench --baseline`. The exit status is 1 if a step failed, or one that is not optional found no time; a speed under
its aim is reported and fails nothing.
"""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

# Nothing here imports PyTorch, which could take minutes or hang. Its steps run in processes that can be ended.
from hardware_round.plan import Options, perform
from hardware_round.processes import Processes
from hardware_round.report import Results
from hardware_round.steps import Round

# Of the time limit, for ending processes and writing the results.
CLOSING_SECONDS = 5


def main() -> None:
    start = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", default="weft", help="the command (default: the one on PATH)")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--device", action="append", help="repeat it (default: every hardware device)")
    parser.add_argument("--models", type=Path, help="check the real models of this folder, in place of seeded ones")
    parser.add_argument("--quick", action="store_true", help="rehearse at reduced sizes")
    parser.add_argument("--seconds", type=float, default=450, help="end by then, whatever runs (default: 450)")
    args = parser.parse_args()
    if not (weft := shutil.which(args.weft)):
        parser.error(f"{args.weft} is not a program; build it with `cargo build --release` and give its path as --weft")
    if args.models and not args.models.is_dir():
        parser.error(f"{args.models} is not a folder")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot make {args.out}: {error.strerror}")

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory() as scratch:
        results = Results(args.out, Path(scratch, "steps"), args.quick, start)
        processes = Processes(start + args.seconds - min(CLOSING_SECONDS, args.seconds / 4))
        try:
            options = Options(args.device or [], args.models, args.quick, Path(scratch, "models"))
            perform(Round(Path(weft).resolve(), results, processes), options)
            results.is_finished = True
        finally:
            processes.end_all()
            print(results.write())
    sys.exit(results.has_failed())


if __name__ == "__main__":
    main()
