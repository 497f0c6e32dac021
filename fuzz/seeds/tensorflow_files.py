"""Seeds the targets of TensorFlow's formats from our test cases, which are cut into one small model an output.

usage: tensorflow_files.py CASES CORPUS
"""

import copy
import io
import json
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import flatbuffers
import h5py
import numpy as np
import tensorflow as tf
from folder import write
from google.protobuf.json_format import MessageToDict
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.lite.python import schema_py_generated as schema


def tfjs(corpus: Path, topology: Any, weights: dict[str, Any]) -> None:
    arrays = {name: np.asarray(x, np.float32 if x.dtype.kind == "f" else np.int32) for name, x in weights.items()}
    entries = [{"name": name, "shape": x.shape, "dtype": x.dtype.name} for name, x in arrays.items()]
    model = {"modelTopology": topology, "weightsManifest": [{"paths": ["shard"], "weights": entries}]}
    write(corpus, json.dumps(model).encode(), [("shard", b"".join(x.tobytes() for x in arrays.values()))])


def frozen(corpus: Path, path: Path) -> None:
    whole = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    write(corpus / "graph_def", path.read_bytes())
    read = {name.lstrip("^").split(":")[0] for node in whole.node for name in node.input}
    for number, name in enumerate(node.name for node in whole.node if node.name not in read):
        part = tf.compat.v1.graph_util.extract_sub_graph(whole, [name])
        if not any("func" in str(node.attr) for node in part.node):
            part.ClearField("library")
        write(corpus / "graph_def", part.SerializeToString())
        if number % 8 == 0:
            values = {node.name: node.attr["value"].tensor for node in part.node if node.op == "Const"}
            numbers = {name: tf.make_ndarray(x) for name, x in values.items() if tf.as_dtype(x.dtype).is_numeric}
            tfjs(corpus / "graph_def", MessageToDict(part), {name: x.real for name, x in numbers.items()})


def saved_model(corpus: Path, path: Path) -> None:
    model = SavedModel.FromString(path.read_bytes())
    for graph in model.meta_graphs:
        graph.ClearField("object_graph_def")
        graph.meta_info_def.ClearField("stripped_op_list")
    variables = [(f"variables/{file.name}", file.read_bytes()) for file in sorted(path.parent.glob("variables/*"))]
    write(corpus / "graph_def", model.SerializeToString(), variables)


def lite_part(whole: Any, output: int) -> bytes:
    model = copy.deepcopy(whole)
    graph, needed, ops = model.subgraphs[0], {output}, []
    for op in reversed(graph.operators):
        if needed.intersection(op.outputs):
            needed.update(op.inputs, op.outputs)
            ops.append(op)
    places = {old: new for new, old in enumerate(sorted(needed - {-1}))}
    for op in ops:
        op.inputs, op.outputs = ([places.get(old, -1) for old in indices] for indices in (op.inputs, op.outputs))
    graph.operators, graph.tensors = ops[::-1], [graph.tensors[old] for old in places]
    graph.inputs, graph.outputs = [places[old] for old in graph.inputs if old in places], [places[output]]
    model.signatureDefs = model.metadata = None
    buffers = [schema.BufferT()]
    for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
        buffer, tensor.buffer = model.buffers[tensor.buffer], 0
        if buffer.data is not None:
            tensor.buffer = len(buffers)
            buffers.append(buffer)
    codes = sorted({op.opcodeIndex for subgraph in model.subgraphs for op in subgraph.operators or []})
    for op in (op for subgraph in model.subgraphs for op in subgraph.operators or []):
        op.opcodeIndex = codes.index(op.opcodeIndex)
    model.buffers, model.operatorCodes = buffers, [model.operatorCodes[code] for code in codes]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def lite(corpus: Path, path: Path) -> None:
    write(corpus / "tflite", path.read_bytes())
    whole = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    for output in whole.subgraphs[0].outputs:
        write(corpus / "tflite", lite_part(whole, output))


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts(inner)


def repacked(file: Any, version: str) -> bytes:
    """With its arrays in deflated chunks, as h5repack leaves them."""
    with h5py.File(content := io.BytesIO(), "w", libver=version) as packed:

        def add(name: str, item: Any) -> None:
            if isinstance(item, h5py.Group):
                packed.require_group(name).attrs.update(item.attrs)
            else:
                packed.create_dataset(
                    name, data=item[()], **({"compression": "gzip", "shuffle": True} if item.shape else {})
                )

        packed.attrs.update(file.attrs)
        file.visititems(add)
    return content.getvalue()


def layers(corpus: Path, path: Path) -> None:
    """As TF.js layers models, which are far quicker to read than HDF5 is."""
    write(corpus / "keras", path.read_bytes())
    with h5py.File(path) as file:
        for version in ["earliest", "latest"]:
            write(corpus / "keras", repacked(file, version))
        whole, stored = json.loads(file.attrs["model_config"]), file["model_weights"]
        config = whole["config"]
        for output in (entry for entry in config.get("output_layers", []) if isinstance(entry, list)):
            needed = set(texts([output, config["input_layers"]]))
            for layer in config["layers"][::-1] * 2:
                needed.update(texts(layer["inbound_nodes"]) if layer["name"] in needed else [])
            kept = [layer for layer in config["layers"] if layer["name"] in needed]
            groups = {layer["name"]: stored[layer["name"]] for layer in kept if layer["name"] in stored}
            weights = {
                f"{at}/{name}": group[name][()] for at, group in groups.items() for name in group.attrs["weight_names"]
            }
            part = whole | {"config": config | {"layers": kept, "output_layers": [output]}}
            tfjs(corpus / "keras", {"model_config": part, "keras_version": file.attrs["keras_version"]}, weights)


def archive(corpus: Path, path: Path) -> None:
    write(corpus / "keras", path.read_bytes())
    with zipfile.ZipFile(path) as file:
        others = [(name, file.read(name)) for name in file.namelist() if name != "config.json"]
        write(corpus / "keras", file.read("config.json"), others)


def published(corpus: Path, path: Path) -> None:
    write(corpus / "keras", path.read_bytes(), [(file.name, file.read_bytes()) for file in path.parent.glob("*.bin")])


if __name__ == "__main__":
    cases, corpus = map(Path, sys.argv[1:])
    for pattern, seed in [
        ("graphs/*/model.pb", frozen),
        ("graphs/*/model/saved_model.pb", saved_model),
        ("lite/*/model.tflite", lite),
        ("keras_files/*/model.h5", layers),
        ("keras_files/*/model.keras", archive),
        ("tfjs/layers*/model.json", published),
    ]:
        for path in sorted(cases.glob(pattern)):
            if "mediapipe" not in path.parent.name:
                seed(corpus, path)
