"""Time ONNX Runtime on one model as `weft bench --json` times weft, and save its outputs.

    python peer.py MODEL INPUTS.npz OUTPUTS.npz THREADS RUNS

It runs in a process of its own, so that its load time is a cold one and its idle threads disturb nothing.
"""

import json
import sys
import time

import numpy as np
import onnxruntime as ort

WARM_UP_RUNS = 3


def main(model: str, inputs: str, outputs: str, threads: str, runs: str) -> None:
    feed = dict(np.load(inputs))
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(threads)
    start = time.perf_counter()
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    load_ms = (time.perf_counter() - start) * 1e3
    times = []
    for _ in range(WARM_UP_RUNS + int(runs)):
        start = time.perf_counter()
        results = session.run(None, feed)
        times.append((time.perf_counter() - start) * 1e3)
    np.savez(outputs, **{port.name: array for port, array in zip(session.get_outputs(), results)})
    report = {"load_ms": load_ms, "first_run_ms": times[0], "times_ms": times[WARM_UP_RUNS:]}
    print(json.dumps({**report, "version": ort.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
