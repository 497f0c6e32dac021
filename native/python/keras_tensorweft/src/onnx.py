"""`model.export(path, format="onnx")`."""

from __future__ import annotations

import os
from typing import Any

from keras.src import tree
from keras.src.utils import io_utils

import tensorweft as tw

from .array import as_array, tensor
from .launch import job
from .variable import Frame


def export_onnx(
    model: Any,
    filepath: Any,
    verbose: bool | None = None,
    input_signature: Any = None,
    opset_version: int | None = None,
) -> None:
    from keras.src.export.export_utils import get_input_signature, make_input_spec

    if opset_version is not None:
        raise NotImplementedError("Tensorweft writes one opset; leave `opset_version` out")
    signature = tree.map_structure(make_input_spec, input_signature or get_input_signature(model))
    ports = {}
    for number, spec in enumerate(tree.flatten(signature)):
        open_names = ["batch", *(f"size_{number}_{axis}" for axis in range(1, len(spec.shape)))]
        shape = [name if size is None else size for size, name in zip(spec.shape, open_names)]
        ports[spec.name or f"input_{number}"] = spec.dtype, shape

    def predicted(**inputs: tw.Tensor) -> dict[str, tw.Tensor]:
        arguments = tree.pack_sequence_as(signature, [as_array(x) for x in inputs.values()])
        with Frame() as frame:
            result = model(*arguments, training=False)
        if frame.written:
            paths = [variable.path for variable in frame.written.values()]
            raise ValueError(f"an ONNX file has no state, and predicting assigns {paths}; export a model without them")
        named = result if isinstance(result, dict) and not any(map(tree.is_nested, result.values())) else None
        named = named or {f"output_{number}": y for number, y in enumerate(tree.flatten(result))}
        return {name: tensor(y) for name, y in named.items()}

    if job().rank == 0:
        tw.jit(predicted).model(ports, "cpu").export(os.fspath(filepath))
        if verbose is not False:
            io_utils.print_msg(f"Saved artifact at '{filepath}'.")
