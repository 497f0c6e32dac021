"""Export the models that a folder lacks: python -m wide_set FOLDER.

Each gets a folder of `model.onnx`, `inputs.npz` and `entry.json`. Shapes are fixed, which suits the peers best.
"""

import json
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel
from torch import Tensor, nn

from .catalogue import HELD_OUT, TUNED, Entry


def draw_input(entry: Entry) -> Tensor:
    return torch.randint(2, entry.vocabulary, entry.shape) if entry.vocabulary else torch.randn(entry.shape)


def as_if_trained(model: nn.Module, entry: Entry) -> nn.Module:
    """No weight is uniform, and batch norms have true statistics. Otherwise values vanish, and subnormals are slow."""
    for parameter in model.parameters():
        if parameter.numel() > 1 and parameter.min() == parameter.max():
            parameter.add_(torch.rand_like(parameter) * 0.2)
    norms = [module for module in model.eval().modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]
    if norms:
        for norm in norms:
            norm.train().momentum = 1.0
        model(torch.cat([draw_input(entry)[:1], draw_input(entry)[:1] * 0.5]))
    return model.eval()


class Calibration:
    def __init__(self, feeds: Iterator[dict[str, Any]]) -> None:
        self.feeds = feeds

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def convert(path: Path, entry: Entry) -> None:
    """By ONNX Runtime's tools, as users do."""
    if entry.precision == "f16":
        converted = OnnxModel(convert_float_to_float16(onnx.load(path), keep_io_types=True))
        converted.topological_sort()
        onnx.save(converted.model, path)
    elif entry.precision == "int8":
        feeds = Calibration({"x": draw_input(entry).numpy()} for _ in range(4))
        quantization.quantize_static(path, path, feeds, per_channel=True, activation_type=quantization.QuantType.QUInt8)
    elif entry.precision == "dynamic int8":
        quantization.quantize_dynamic(path, path)


def export(folder: Path, entry: Entry, is_held_out: bool) -> None:
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    model = as_if_trained(entry.build(), entry)
    x = draw_input(entry)
    path = folder / "model.onnx"
    torch.onnx.export(model, (x,), path, input_names=["x"], opset_version=18, dynamo=entry.dynamo, external_data=False)
    convert(path, entry)
    np.savez(folder / "inputs.npz", x=x.numpy())
    facts = {"kind": entry.kind, "precision": entry.precision, "held_out": is_held_out}
    (folder / "entry.json").write_text(json.dumps(facts))


def main(root: Path) -> None:
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    # That path has no ONNX op.
    torch.backends.mha.set_fastpath_enabled(False)
    for name, entry in (TUNED | HELD_OUT).items():
        if not (root / name / "entry.json").exists():
            print(f"exporting {name}", file=sys.stderr)
            export(root / name, entry, name in HELD_OUT)


main(Path(sys.argv[1]))
