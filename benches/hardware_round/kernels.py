"""Models of one kind of kernel, for the aims that have no built-in workload."""

import json
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from .exporting import export_named

BLOCK = 32
# Together they are several times a card's L2 cache, so each is read from memory.
DISTINCT_MATRICES = 8


def save(folder: Path, graph: onnx.GraphProto) -> None:
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / "model.onnx")


def halves(name: str, shape: list[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT16, shape)


def causal_attention(folder: Path, quick: bool) -> None:
    """At the sizes of the plain workload."""
    shape = [1, 12, 48, 64] if quick else [4, 12, 2048, 64]
    names = ["queries", "keys", "values"]
    node = helper.make_node("Attention", names, ["y"], is_causal=1)
    save(folder, helper.make_graph([node], "attention", [halves(name, shape) for name in names], [halves("y", shape)]))


def gemv_q4(folder: Path, quick: bool) -> None:
    """One f16 row goes up and down through 4-bit matrices, so often that starting and ending a run hardly counts."""
    widths = [128, 448] if quick else [4096, 14336]
    length = DISTINCT_MATRICES * (1 if quick else 8)
    random = np.random.default_rng(0)
    weights, nodes = [], []
    for number in range(DISTINCT_MATRICES):
        k, n = widths[number % 2], widths[1 - number % 2]
        # Values from -7 to 7 have a deviation of 4.32. With these scales the row keeps its size.
        low, high = random.integers(1, 16, (2, n, k // BLOCK, BLOCK // 2), np.uint8)
        scales = (random.uniform(0.9, 1.1, n * k // BLOCK) / (4.32 * k**0.5)).astype(np.float16)
        weights += [
            numpy_helper.from_array(low | high << 4, f"w{number}"),
            numpy_helper.from_array(scales, f"s{number}"),
        ]
    for step in range(length):
        inputs = [f"x{step}", f"w{step % DISTINCT_MATRICES}", f"s{step % DISTINCT_MATRICES}"]
        sizes = {"K": widths[step % 2], "N": widths[1 - step % 2], "bits": 4, "block_size": BLOCK}
        nodes.append(
            helper.make_node("MatMulNBits", inputs, [f"x{step + 1}"], None, None, "com.microsoft", None, **sizes)
        )
    ends = [[halves(name, [1, widths[0]])] for name in ("x0", f"x{length}")]
    save(folder, helper.make_graph(nodes, "gemv", ends[0], ends[1], weights))
    bytes_read = sum(len(weight.raw_data) for weight in weights) * length // DISTINCT_MATRICES
    (folder / "work.json").write_text(json.dumps({"bytes": bytes_read}))


if __name__ == "__main__":
    export_named({"causal_attention": causal_attention, "gemv_q4": gemv_q4})
