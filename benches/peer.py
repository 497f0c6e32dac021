"""Time a peer on one model as `weft bench --json` times weft, and save its outputs.

    python peer.py onnxruntime|openvino MODEL INPUTS.npz OUTPUTS.npz THREADS RUNS f32|bf16

It runs in a process of its own, so that its load time is a cold one and its idle threads disturb nothing.
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

WARM_UP_RUNS = 3

Feed = dict[str, Any]
Run = Callable[[Feed], Any]


def onnxruntime(library: Any, model: str, threads: int, _precision: str) -> Run:
    """It has no bf16 on x86."""
    options = library.SessionOptions()
    options.intra_op_num_threads = threads
    session = library.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def openvino(library: Any, model: str, threads: int, precision: str) -> Run:
    """Without the hint it computes in bf16 where it can."""
    settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    compiled = library.Core().compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    return lambda feed: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()


def main(peer: str, model: str, inputs: str, outputs: str, threads: str, runs: str, precision: str) -> None:
    feed, library = dict(np.load(inputs)), importlib.import_module(peer)
    start = time.perf_counter()
    run = {"onnxruntime": onnxruntime, "openvino": openvino}[peer](library, model, int(threads), precision)
    load_ms = (time.perf_counter() - start) * 1e3
    times = []
    for _ in range(WARM_UP_RUNS + int(runs)):
        start = time.perf_counter()
        results = run(feed)
        times.append((time.perf_counter() - start) * 1e3)
    np.savez(outputs, *results)
    report = {"load_ms": load_ms, "first_run_ms": times[0], "second_run_ms": times[1], "times_ms": times[WARM_UP_RUNS:]}
    print(json.dumps({**report, "version": library.__version__.split("-")[0]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
