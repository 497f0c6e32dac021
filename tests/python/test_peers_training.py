"""Training beside Keras and PyTorch themselves, and fine-tuning of real models."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cases import onnx_runtime
from classifiers import score
from onnx import load
from test_real_models import MODELS

HERE, CACHE = Path(__file__).parent, MODELS.parent
pytestmark = pytest.mark.full


def output_of(*command, **env):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=os.environ | env).stdout


def test_the_recorded_losses_are_those_of_pytorch():
    found = json.loads(output_of(CACHE / "export-venv/bin/python", HERE / "pytorch_losses.py"))
    recorded = json.loads((HERE.parent / "tests/training.json").read_text())
    assert found == {name: pytest.approx(losses, abs=1e-4) for name, losses in recorded.items()}


def test_the_recorded_gradients_are_those_of_pytorch():
    found = json.loads(output_of(CACHE / "export-venv/bin/python", HERE / "pytorch_gradients.py"))
    recorded = json.loads((HERE / "gradients.json").read_text())
    assert found == {name: pytest.approx(slopes, rel=1e-5, abs=1e-9) for name, slopes in recorded.items()}


def test_digits_are_learned_as_well_as_by_keras(tmp_path):
    # The seed alone moves either accuracy by half a point.
    seeds, ours = [str(seed) for seed in range(10)], []
    theirs = json.loads(output_of(CACHE / "tensorflow-venv/bin/python", HERE / "keras_mnist.py", tmp_path, *seeds))
    x, y = (gzip.decompress(path.read_bytes()) for path in sorted(tmp_path.glob("t10k-*")))
    x, y = np.frombuffer(x[16:], np.uint8).reshape(-1, 1, 28, 28) / np.float32(255), np.frombuffer(y[8:], np.uint8)
    for seed in seeds:
        text = output_of(Path(os.environ["WEFT"]).parent / "examples/mnist", tmp_path, seed, WEFT_DEVICE="cpu")
        ours.append(float(re.search(r"accuracy ([\d.]+)%", text)[1]) / 100)
        assert score(tmp_path / "digits.onnx", x, y) == pytest.approx(ours[-1], abs=1e-6)
    print("ours", ours, "Keras", theirs)
    assert abs(np.mean(ours) - np.mean(theirs)) <= 0.01


@pytest.mark.parametrize(
    "name, flags", [("resnet50", ["--lr", 1e-5]), ("resnet50", ["--only", "fc", "--lr", 1e-2]), ("vit", ["--lr", 3e-5])]
)
def test_a_real_model_is_fine_tuned(weft, tmp_path, name, flags):
    x = np.float32(np.random.default_rng(0).normal(size=(2, 3, 7, 7))).repeat(32, 2).repeat(32, 3)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=[3, 5], x_test=x, y_test=[3, 5])
    flags = [*flags, "--data", tmp_path / "data.npz", "--epochs", 4, "--save", tmp_path / "out.onnx", "--device", "cpu"]
    report = weft("train", MODELS / name, *flags)
    (logits,) = onnx_runtime(load(tmp_path / "out.onnx")).run(None, {"pixel_values": x})
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[[0, 1], [3, 5]])
    assert loss == pytest.approx(report["test_loss"], abs=1e-3) and loss < report["history"][0]["loss"] - 0.5
