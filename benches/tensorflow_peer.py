"""Time TensorFlow on a SavedModel, or LiteRT on a TFLite file, as `weft bench --json` times weft.

python tensorflow_peer.py MODEL INPUTS.npz THREADS RUNS plain|xla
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


def saved_model(model: str, feed: Feed, threads: int, xla: bool) -> Callable[[], Any]:
    tf = importlib.import_module("tensorflow")
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    loaded = tf.saved_model.load(model)
    serve = tf.function(lambda given: loaded.signatures["serving_default"](**given), jit_compile=xla)
    tensors = {name: tf.constant(array) for name, array in feed.items()}
    return lambda: [output.numpy() for output in serve(tensors).values()]


def lite(model: str, feed: Feed, threads: int) -> Callable[[], Any]:
    interpreter = importlib.import_module("ai_edge_litert.interpreter").Interpreter(model, num_threads=threads)
    interpreter.allocate_tensors()
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def run() -> list[Any]:
        for port, array in zip(inputs, feed.values(), strict=True):
            interpreter.set_tensor(port["index"], array)
        interpreter.invoke()
        return [interpreter.get_tensor(port["index"]) for port in outputs]

    return run


def main(model: str, inputs: str, threads: str, runs: str, mode: str) -> None:
    feed, times = dict(np.load(inputs)), []
    is_lite = model.endswith(".tflite")
    run = lite(model, feed, int(threads)) if is_lite else saved_model(model, feed, int(threads), mode == "xla")
    for _ in range(WARM_UP_RUNS + int(runs)):
        start = time.perf_counter()
        run()
        times.append((time.perf_counter() - start) * 1e3)
    print(json.dumps({"times_ms": times[WARM_UP_RUNS:]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
