"""The wheel, in clean virtual environments outside the checkout. The full tier builds the release one, from git."""

import os
import subprocess
import sys
import zipfile
from itertools import permutations
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import normal, onnx_runtime
from classifiers import classifier, stripes
from conftest import PACKAGE
from test_real_models import MODELS

ROOT = Path(__file__).parents[2]
RUN = """
import sys, numpy as np, tensorweft
model = tensorweft.load(sys.argv[1], "cpu")
np.save("y.npy", model.run({model.inputs[0].name: np.load("x.npy")})[model.outputs[0].name])
"""

pytestmark = pytest.mark.skipif(not Path(PACKAGE).exists(), reason="scripts/test has not built the wheel")


def output(*command, folder, **env):
    env = {**os.environ, "PYTHONPATH": "", "LD_LIBRARY_PATH": "", **env}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=folder, env=env)
    assert done.returncode == 0, done.stderr[-5000:]
    return done.stdout


def installed(source, folder, **env):
    """The interpreter of a new environment, which must have got NumPy and nothing more."""
    output(sys.executable, "-m", "venv", "--without-pip", "venv", folder=folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python"]
    output(*pip, "install", "--no-compile", source, folder=folder, **env)
    packages = output(*pip, "list", "--format", "freeze", folder=folder).split()
    assert [package.split("=")[0] for package in packages] == ["numpy", "tensorweft"]
    return folder / "venv/bin/python"


def run(python, model, x, folder):
    np.save(folder / "x.npy", x)
    output(python, "-c", RUN, model, folder=folder)
    return np.load(folder / "y.npy")


def test_the_file_installs_with_numpy_alone_and_runs_resnet50(weft, tmp_path):
    (wheel,) = Path(PACKAGE).with_name("wheel").glob("*-cp39-abi3-*.whl")
    assert {"tensorweft/py.typed", "tensorweft/_native.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    python, model, x = installed(wheel, tmp_path), tmp_path / "resnet50.onnx", normal(1, 3, 224, 224)
    np.savez(tmp_path / "one.npz", x_train=x, y_train=[0], x_test=x, y_test=[0])
    weft("train", "resnet50", "--data", tmp_path / "one.npz", "--epochs", 0, "--device", "cpu", "--save", model)
    peer = onnx_runtime(onnx.load(model))
    (expected,) = peer.run(None, {peer.get_inputs()[0].name: x})
    np.testing.assert_allclose(run(python, model, x, tmp_path), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.full
def test_the_release_installs_from_git_and_as_a_small_file(tmp_path):
    # pip builds the last commit, in a clone. Both builds share one folder for the crates that they depend on.
    build = {"CARGO_TARGET_DIR": str(Path(PACKAGE).parents[1])}
    source = f"git+{ROOT.resolve().as_uri()}#subdirectory=native/python"
    for name in ["git", "file"]:
        (tmp_path / name).mkdir()
    pythons = [installed(source, tmp_path / "git", **build)]
    output(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT / "native/python", folder=tmp_path, **build)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 20e6
    pythons.append(installed(wheel, tmp_path / "file"))
    x, expected = (
        onnx.numpy_helper.to_array(onnx.load_tensor(MODELS / f"resnet50/test_data_set_0/{side}_0.pb"))
        for side in ("input", "output")
    )
    for python in pythons:
        found = run(python, MODELS / "resnet50/model.onnx", x, tmp_path)
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


USES = {
    "tensorweft": "tensorweft.load('net.onnx', 'auto').run({'x': x})['y'].argmax(1)",
    "onnxruntime": "onnxruntime.InferenceSession('net.onnx').run(None, {'x': x})[0].argmax(1)",
    "torch": "(torch.tensor(x) @ torch.tensor(x)).numpy()",
    "tensorflow": "tensorflow.matmul(x, x).numpy()",
}
ALL_ORDERS = [*permutations(["torch", "tensorflow", "tensorweft"])]


@pytest.mark.parametrize(
    "order",
    [
        *permutations(["tensorweft", "onnxruntime"]),
        *(pytest.param((*order, "onnxruntime"), marks=pytest.mark.full) for order in ALL_ORDERS),
    ],
    ids=" ".join,
)
def test_it_shares_a_process_with_others_in_any_order(tmp_path, order):
    classifier(tmp_path / "net.onnx")
    lines = ["import sys, numpy as np", f"x = np.load({str(stripes(tmp_path / 'data.npz'))!r})['x_test']"]
    lines += [f"sys.path += {list(map(str, ROOT.glob('.cache/*-venv/lib/*/site-packages')))}"] * ("torch" in order)
    # Each computes as soon as it is imported, and again once all are.
    lines += [f"import {name}; {USES[name]}" for name in order]
    lines += [f"assert ({USES['tensorweft']} == {USES['onnxruntime']}).all()"]
    lines += [
        f"np.testing.assert_allclose({USES[name]}, x @ x, atol=1e-4)"
        for name in order
        if name in ("torch", "tensorflow")
    ]
    assert (
        output(sys.executable, "-c", "\n".join([*lines, "print('alive')"]), folder=tmp_path, PYTHONPATH=PACKAGE)
        == "alive\n"
    )


def test_the_readme_s_whole_examples_run(tmp_path):
    blocks = [part.split("```")[0] for part in (ROOT / "native/python/README.md").read_text().split("```python\n")[1:]]
    output(
        sys.executable,
        "-c",
        "".join(block for block in blocks if "assert " in block),
        folder=tmp_path,
        PYTHONPATH=PACKAGE,
    )
    assert (tmp_path / "digits.onnx").exists()
