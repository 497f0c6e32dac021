"""Graphs that Tensorweft exports, in ONNX Runtime."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
from cases import onnx_runtime


def test_onnx_runtime_gives_what_the_reference_does(tmp_path):
    writer = Path(os.environ["WEFT"]).with_name("export_cases")
    refusals = subprocess.run([writer, tmp_path], capture_output=True, text=True, check=True).stdout.splitlines()
    assert set(refusals) <= {f"ONNX has no scan {op}" for op in ["Product", "Min", "Max"]}
    compared, wrong = 0, []
    for file in sorted(tmp_path.glob("*.onnx")):
        model, arrays = onnx.load(file), np.load(file.with_suffix(".npz"))
        onnx.checker.check_model(model, full_check=True)
        try:
            found = onnx_runtime(model).run(None, {port.name: arrays[port.name] for port in model.graph.input})
        except Exception as error:
            # Random graphs have indices out of range too, which ONNX leaves undefined.
            assert re.search("out of data bounds|Out of range value in index", str(error)), file.name
            continue
        compared += 1
        for port, array in zip(model.graph.output, found):
            expected = arrays[port.name]
            if array.shape != expected.shape or not np.allclose(array, expected, 1e-3, 1e-4, equal_nan=True):
                wrong.append(file.name)
    assert wrong == [] and compared > 200
