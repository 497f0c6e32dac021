"""Files that a release wrote, in tests/stored, still open whole. They are never changed; a new version adds its own."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from classifiers import weights_of
from fine_tuning_cases import noise

STORED = Path(__file__).parents[1] / "stored"


def tensors_of(path):
    """By the safetensors format's own definition."""
    content = path.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    dtypes = {"F32": "<f4", "F64": "<f8", "U64": "<u8"}
    return {
        name: np.frombuffer(content[start:][slice(*entry["data_offsets"])], dtypes[entry["dtype"]]).reshape(
            entry["shape"]
        )
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_resumes(weft, tmp_path, version):
    """Each is of one run after 2 epochs, and `resumed.onnx` is that run after 3. That needs the optimiser's state."""
    old, checkpoint, saved = STORED / "checkpoint-1", tmp_path / "checkpoint", tmp_path / "saved.onnx"
    shutil.copy(STORED / f"checkpoint-{version}/checkpoint.safetensors", checkpoint)
    flags = [old / "model.onnx", "--data", old / "data.npz", "--batch", 4, "--lr", 0.05, "--device", "cpu"]
    flags += ["--checkpoint", checkpoint, "--save", saved]

    assert weft("train", *flags, "--epochs", 2)["steps"] == 6
    stored = tensors_of(checkpoint)
    assert {name: array.tolist() for name, array in weights_of(saved).items()} == {
        name: stored[name].tolist() for name in ("w", "b")
    }

    assert [epoch["epoch"] for epoch in weft("train", *flags, "--epochs", 3)["history"]] == [3]
    for name, expected in weights_of(old / "resumed.onnx").items():
        np.testing.assert_allclose(weights_of(saved)[name], expected, atol=1e-5)
        assert not np.allclose(stored[name], expected, atol=1e-2)


def write_shared_layer(folder):
    """A Keras model in TF.js' format that calls one layer twice. Its bias starts at zero."""

    def layer(kind, name, *sources, **config):
        calls = [[[source, call, 0, {}]] for source, call in sources]
        return {"class_name": kind, "name": name, "config": {"name": name, **config}, "inbound_nodes": calls}

    layers = [
        layer("InputLayer", "x", batch_input_shape=[None, 4]),
        layer("Dense", "shared", ("x", 0), ("shared", 0), units=4, activation="tanh"),
        layer("Dense", "head", ("shared", 1), units=3),
    ]
    graph = {"name": "model", "layers": layers, "input_layers": [["x", 0, 0]], "output_layers": [["head", 0, 0]]}
    weights = {"shared/kernel": noise("shared", 4, 4), "shared/bias": np.zeros(4, np.float32)}
    weights |= {"head/kernel": noise("head", 4, 3), "head/bias": noise("bias", 3)}
    entries = [{"name": name, "shape": value.shape, "dtype": "float32"} for name, value in weights.items()]
    topology = {"keras_version": "2.15.0", "model_config": {"class_name": "Functional", "config": graph}}
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    (folder / "weights.bin").write_bytes(b"".join(value.tobytes() for value in weights.values()))
    (folder / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    return folder


def test_a_checkpoint_with_more_weights_than_its_keras_file_resumes(weft, tmp_path):
    """It is of 2 epochs, with a bias for each call of the shared layer. `resumed.onnx` is that run after 4."""
    old, checkpoint, saved = STORED / "checkpoint-1-keras", tmp_path / "checkpoint", tmp_path / "saved.onnx"
    shutil.copy(old / "checkpoint.safetensors", checkpoint)
    flags = [write_shared_layer(tmp_path) / "model.json", "--data", STORED / "checkpoint-1/data.npz", "--batch", 4]
    flags += ["--lr", 0.05, "--device", "cpu", "--checkpoint", checkpoint, "--save", saved]
    for epochs in (3, 4):
        assert [epoch["epoch"] for epoch in weft("train", *flags, "--epochs", epochs)["history"]] == [epochs]
    expected = weights_of(old / "resumed.onnx")
    assert not np.allclose(expected["shared/bias"], expected["shared/bias#2"], atol=1e-2)
    for name, value in expected.items():
        np.testing.assert_allclose(weights_of(saved)[name], value, atol=1e-5)


def test_a_checkpoint_in_which_constants_learned_resumes_with_their_values(weft, tmp_path):
    """It is of 2 epochs of a PyTorch export, whose buffer `table` and folded positions `sin` learned then."""
    old, checkpoint, saved = STORED / "checkpoint-1-constants", tmp_path / "checkpoint", tmp_path / "saved.onnx"
    shutil.copy(old / "checkpoint.safetensors", checkpoint)
    flags = [old / "model.onnx", "--data", STORED / "checkpoint-1/data.npz", "--batch", 4, "--lr", 0.05]
    flags += ["--device", "cpu", "--checkpoint", checkpoint, "--save", saved]
    stored, first = tensors_of(checkpoint), weights_of(old / "model.onnx")

    def unchanged():
        return {name for name, value in weights_of(saved).items() if name in stored and (value == stored[name]).all()}

    assert not any(np.allclose(stored[name], first[name]) for name in ["table", "sin"])
    assert weft("train", *flags, "--epochs", 2)["steps"] == 6
    assert unchanged() == {"table", "sin", "fc.weight", "fc.bias"}
    assert [epoch["epoch"] for epoch in weft("train", *flags, "--epochs", 3)["history"]] == [3]
    assert unchanged() == {"table", "sin"}


def test_benchmark_results_of_version_1_are_baselines(weft, tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    stored, flags = json.loads(Path("bench-1.json").read_text()), ["--device", "cpu", "--threads", 1, "--runs", 3]
    for report, what in zip(stored, [["checkpoint-1/model.onnx"], ["matmul", "--size", 64]], strict=True):
        # A baseline holds for one kind of processor.
        here = {"device_name": weft("bench", *what, *flags)["device_name"]}
        (tmp_path / "baseline.json").write_text(json.dumps([entry | here for entry in stored]))
        found = weft("bench", *what, *flags, "--baseline", tmp_path / "baseline.json", statuses=(0, 1))
        assert found["baseline"]["median_ms"] == report["median_ms"]
        assert report.keys() <= found.keys()
