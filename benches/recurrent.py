"""Time seeded recurrent layers on the CPU beside ONNX Runtime, and print the ratios.

The two take turns, each in a fresh process, on the same inputs and number of threads. Outputs are compared.
"""

import argparse
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from compare import Samples
from onnx import helper, numpy_helper

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@dataclass
class Network:
    cell: str
    units: int
    layers: int = 1
    directions: int = 1
    batch: int = 1
    steps: int = 100

    def __str__(self) -> str:
        ways = " bidirectional" * (self.directions == 2)
        return f"{self.layers}-layer{ways} {self.cell} of {self.units}, batch {self.batch}"

    def model(self, rng: np.random.Generator) -> onnx.ModelProto:
        """As PyTorch exports it, for an input as wide as a layer."""
        rows, features = GATES[self.cell] * self.units, self.units
        attributes = {"hidden_size": self.units, "direction": ["forward", "bidirectional"][self.directions - 1]}
        attributes |= {"linear_before_reset": 1} if self.cell == "GRU" else {}
        nodes = []
        weights = [numpy_helper.from_array(np.array([0, 0, -1]), "joined")]
        for layer in range(self.layers):
            shapes = {f"w{layer}": [rows, features], f"r{layer}": [rows, self.units], f"b{layer}": [2 * rows]}
            for name, shape in shapes.items():
                drawn = rng.uniform(-1, 1, [self.directions, *shape]) / self.units**0.5
                weights.append(numpy_helper.from_array(drawn.astype(np.float32), name))
            nodes += [
                helper.make_node(
                    self.cell, [f"x{layer}", *shapes], [f"y{layer}"], None, None, None, None, **attributes
                ),
                helper.make_node("Transpose", [f"y{layer}"], [f"t{layer}"], perm=[0, 2, 1, 3]),
                helper.make_node("Reshape", [f"t{layer}", "joined"], [f"x{layer + 1}"]),
            ]
            features = self.directions * self.units
        x = helper.make_tensor_value_info("x0", onnx.TensorProto.FLOAT, ["steps", "batch", self.units])
        y = helper.make_tensor_value_info(f"x{self.layers}", onnx.TensorProto.FLOAT, ["steps", "batch", features])
        graph = helper.make_graph(nodes, "recurrent", [x], [y], weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)


NETWORKS = [
    Network("GRU", 32),
    Network("GRU", 128),
    Network("LSTM", 128),
    Network("LSTM", 256, layers=2, directions=2),
    Network("LSTM", 256, layers=2, directions=2, batch=16),
    Network("LSTM", 1024),
]


def contest(network: Network, args: argparse.Namespace, scratch: Path) -> str:
    rng = np.random.default_rng(0)
    model, inputs, found, expected = (scratch / name for name in ["model.onnx", "in.npz", "ours.npz", "theirs.npz"])
    onnx.save(network.model(rng), model)
    np.savez(inputs, x0=rng.standard_normal([network.steps, network.batch, network.units], np.float32))
    flags = [str(model), "--device", "cpu", "--threads", str(args.threads), "--input", str(inputs)]
    peer = [sys.executable, Path(__file__).with_name("peer.py"), "onnxruntime", model, inputs, expected]
    ours, theirs = Samples(), Samples()
    for _ in range(args.rounds):
        ours.measure(args.weft, "bench", *flags, "--runs", args.runs, "--json")
        theirs.measure(*peer, args.threads, args.runs, "f32")
    subprocess.run([args.weft, "run", *flags, "--output", found], check=True, capture_output=True)
    np.testing.assert_allclose(np.load(found)[f"x{network.layers}"], np.load(expected)["arr_0"], atol=1e-4)
    speed = median(other / ours_ms for ours_ms, other in zip(ours.run_ms, theirs.run_ms))
    return f"| {network} | {median(ours.run_ms):.3f} / {median(theirs.run_ms):.3f} | {speed:.2f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weft", type=Path, required=True)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns that each runtime gets")
    parser.add_argument("--runs", type=int, default=50, help="timed runs in each turn")
    args = parser.parse_args()
    print("| 100 steps of | ms, ours / ONNX Runtime | Speed |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for network in NETWORKS:
            print(contest(network, args, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
