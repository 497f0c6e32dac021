"""Seeds the targets `onnx` and `tensors`, from the models of our tests and the standard's node cases.

usage: onnx_files.py CORPUS
"""

import gzip
import importlib
import io
import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from folder import write
from numpy.typing import NDArray
from onnx import numpy_helper

sys.path.insert(0, str(Path(__file__).parents[2] / "tests/python"))
FAMILIES = {
    "test_control_flow": ["recurrent", "branches", "loops", "detections"],
    "test_microsoft": ["fused", "activated", "masks", "embeddings", "attention", "grouped_attention"],
    "test_quantised": ["conversions", "integer_matmuls", "pairs_around_floats", "blocks", "halves"],
}


def our_cases() -> Iterator[Any]:
    families = [getattr(importlib.import_module(module), name) for module in FAMILIES for name in FAMILIES[module]]
    for family in families + importlib.import_module("test_ops").FAMILIES:
        yield from family()


def with_inputs(corpus: Path, model: bytes, inputs: list[bytes]) -> None:
    write(corpus, model, [(f"input_{at}.pb", value) for at, value in enumerate(inputs)])


def with_external_data(corpus: Path, model: onnx.ModelProto) -> None:
    data = b""
    for weight in (weight for weight in model.graph.initializer if weight.raw_data):
        onnx.external_data_helper.set_external_data(weight, "weights", len(data), len(weight.raw_data))
        data += weight.raw_data
        weight.ClearField("raw_data")
    write(corpus, model.SerializeToString(), [("weights", data)])


def models(corpus: Path) -> None:
    for number, case in enumerate(our_cases()):
        inputs = [numpy_helper.from_array(x).SerializeToString() for x in case.runs[0]]
        with_inputs(corpus, case.model.SerializeToString(), inputs)
        if number % 8 == 0:
            with_external_data(corpus, case.model)
    for folder in (Path(onnx.__file__).parent / "backend/test/data/node").iterdir():
        # An expanded case is a long graph of ops that others have alone.
        if "expanded" not in folder.name:
            inputs = [path.read_bytes() for path in sorted(folder.glob("test_data_set_0/input_*.pb"))]
            with_inputs(corpus, (folder / "model.onnx").read_bytes(), inputs)
            # With no values given, a changed shape is still run.
            write(corpus, (folder / "model.onnx").read_bytes())


def safetensors(arrays: dict[str, NDArray[Any]], notes: dict[str, str]) -> bytes:
    header: dict[str, object] = {"__metadata__": notes}
    data = b""
    for name, x in arrays.items():
        dtype = "BOOL" if x.dtype == bool else f"{x.dtype.kind.upper()}{x.itemsize * 8}"
        header[name] = {"dtype": dtype, "shape": x.shape, "data_offsets": [len(data), len(data) + x.nbytes]}
        data += x.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def checkpoint() -> bytes:
    """Of the network in src/tensors.rs."""
    shapes = {"weight": (3, 2), "bias": (2,)}
    arrays: dict[str, NDArray[Any]] = {
        prefix + name: np.ones(shape, np.float32)
        for prefix in ["", "optimizer/first_moment/", "optimizer/second_moment/"]
        for name, shape in shapes.items()
    }
    arrays |= {"progress/counts": np.array([0, 3, 3, 3, 1, 2, 4], np.uint64), "progress/figures": np.ones(3)}
    return safetensors(arrays, {"tensorweft_checkpoint": "1"})


def tensors(corpus: Path) -> None:
    write(corpus, checkpoint())
    for dtype in ["<f4", ">f8", "<f2", ">i2", "<i8", "u1", "?"]:
        x = np.arange(24).reshape(2, 3, 4).astype(dtype)
        for save in [np.save, np.savez, np.savez_compressed]:
            for array in [x, x.T]:
                save(file := io.BytesIO(), array)  # type: ignore[operator]
                write(corpus, file.getvalue())
        x = x.astype(x.dtype.newbyteorder("<"))
        listed = onnx.helper.make_tensor("x", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x.ravel())
        for message in [numpy_helper.from_array(x, "x"), listed, numpy_helper.from_list([x, x])]:
            write(corpus, message.SerializeToString())
        write(corpus, safetensors({"x": x, "row": x[0]}, {}))
    idx = struct.pack(">4B2I", 0, 0, 0x0B, 2, 2, 3) + bytes(range(12))
    write(corpus, idx)
    write(corpus, gzip.compress(idx, mtime=0))


if __name__ == "__main__":
    models(Path(sys.argv[1], "onnx"))
    tensors(Path(sys.argv[1], "tensors"))
