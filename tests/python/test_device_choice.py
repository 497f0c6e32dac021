"""What `auto` takes, and what WEFT_DISABLE turns off, on the stand-in for NVIDIA's driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import op, written
from classifiers import classifier, stripes
from conftest import PACKAGE
from installed import needs

NEW_LAVAPIPE = Path(__file__).resolve().parents[2] / ".cache/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"


@pytest.fixture
def dense(tmp_path):
    """4 MiB of weights, and 2 MFLOP a row."""
    case = op("MatMul", np.zeros((1, 1024), np.float32), np.zeros((1024, 1024), np.float32))
    onnx.save(case.model, tmp_path / "dense.onnx")
    return tmp_path / "dense.onnx"


def taken(on_standin, *command, **settings):
    done = on_standin(*command, "--json", **settings)
    return json.loads(done.stdout)["device"], done.stderr


def test_a_model_goes_to_the_gpu_once_a_run_pays_for_it(on_standin, dense):
    device, log = taken(on_standin, "inspect", dense, trace=1)
    assert device == "cpu" and "too small to pay for a GPU: a run takes under 4 million operations" in log
    assert "cuDevicePrimaryCtxRetain" not in log
    assert taken(on_standin, "inspect", dense, "--batch", 64)[0] == "cuda:0"
    assert taken(on_standin, "inspect", dense, "--device", "gpu")[0] == "cuda:0"


def test_every_command_that_is_given_a_small_model_keeps_it_on_the_cpu(on_standin, tmp_path):
    net, data = classifier(tmp_path / "net.onnx"), stripes(tmp_path / "data.npz", count=96)
    np.save(tmp_path / "x.npy", np.load(data)["x_test"][:1])
    for command, *flags in [("run", "--input", tmp_path / "x.npy"), ("bench", "--runs", 1), ("train", "--data", data)]:
        device, log = taken(on_standin, command, net, *flags)
        assert device == "cpu" and "too small to pay for a GPU" in log


def test_a_model_with_control_flow_is_judged_by_its_weights_and_inputs(on_standin, tmp_path):
    branches = "then_branch = a () => (float[n] p) { p = Neg(x) }, else_branch = b () => (float[n] q) { q = Abs(x) }"
    onnx.save(written(f"(float[n] x, bool c) => (float[n] y) {{ y = If(c) <{branches}> }}").model, tmp_path / "if.onnx")
    assert taken(on_standin, "inspect", tmp_path / "if.onnx", "--shape", "x=512")[0] == "cpu"
    assert taken(on_standin, "inspect", tmp_path / "if.onnx", "--shape", "x=50000")[0] == "cuda:0"


def test_a_model_that_a_card_cannot_hold_stays_on_the_cpu(on_standin, dense):
    device, log = taken(on_standin, "inspect", dense, "--batch", 64, memory=4 << 20)
    assert device == "cpu" and "the model's weights take 4 MiB, too much for a GPU of 4 MiB" in log


@pytest.mark.skipif(not Path(PACKAGE).exists(), reason="scripts/test has not built the Python package")
def test_python_s_load_takes_account_of_the_model(standin_environment, dense, tmp_path):
    large = op("MatMul", np.zeros((1, 64, 1024), np.float32), np.zeros((1024, 1024), np.float32))
    onnx.save(large.model, tmp_path / "large.onnx")
    program = """import sys, tensorweft as tw
small, large = sys.argv[1:]
for model in tw.load(small), tw.load(large), tw.load(small, "gpu"), tw.load(small, tw.Device("auto")):
    print(model.device.id, "too small" in model.device.reason)"""
    environment = standin_environment() | {"PYTHONPATH": PACKAGE}
    printed = subprocess.check_output([sys.executable, "-c", program, dense, tmp_path / "large.onnx"], env=environment)
    assert printed.decode().splitlines() == ["cpu True", "cuda:0 False", "cuda:0 False", "cuda:0 False"]


def test_an_integrated_gpu_is_timed_once(on_standin, dense, tmp_path):
    command = ("inspect", dense, "--batch", 64)
    settings = {"integrated": 1, "trace": 1, "cache": tmp_path}
    # The stand-in interprets its kernels, so it loses.
    for is_timed in (True, False):
        device, log = taken(on_standin, *command, **settings)
        assert device == "cpu" and "cuda:0 is integrated, and took" in log
        assert ("cuLaunchKernel" in log) == is_timed
    (file,) = (tmp_path / "integrated").glob("*.json")
    file.write_text('{"gpu_ms": 1, "cpu_ms": 2}')
    assert taken(on_standin, *command, **settings)[0] == "cuda:0"
    file.write_text("{")
    assert taken(on_standin, *command, **settings)[0] == "cpu" and json.loads(file.read_text())["gpu_ms"] > 0


def test_named_features_are_turned_off(on_standin, tmp_path, monkeypatch):
    model = tmp_path / "dense.onnx"
    onnx.save(written("(float16[8192, 64] x, float16[64, 512] w) => (y) { y = MatMul(x, w) }").model, model)
    for names, kernel, listed in [
        ("", "matmul_wgmma", {"wgmma", "tf32"}),
        ("wgmma", "matmul_mma", {"tf32"}),
        ("graphs, matrix", "matmul", set()),
    ]:
        monkeypatch.setenv("WEFT_DISABLE", names)
        report = json.loads(on_standin("inspect", model, "--device", "cuda", "--json", cards="9.0").stdout)
        assert report["launches"][0]["kernel"].rsplit("_", 1)[0] == kernel
        card = json.loads(on_standin("devices", "--json", cards="9.0").stdout)["devices"][1]
        assert {"wgmma", "tf32"} & set(card["features"]) == listed
    assert "cuGraph" not in on_standin("selftest", "--device", "cuda", "--family", "warm_runs", trace=1).stderr
    monkeypatch.setenv("WEFT_DISABLE", "wgmma,tensor")
    assert 'WEFT_DISABLE: "tensor" is not a feature' in on_standin("devices", status=2).stderr


@needs("new-lavapipe", NEW_LAVAPIPE.exists())
def test_vulkan_s_cooperative_matrices_are_off_unless_asked_for(weft, tmp_path):
    model = tmp_path / "dense.onnx"
    onnx.save(
        written("(float16[64, 64] x, float[1, 4000] z) => (y, s) { y = MatMul(x, x) s = Softmax(z) }").model, model
    )

    def features(**variables):
        variables |= {"VK_DRIVER_FILES": os.fspath(NEW_LAVAPIPE)}
        (adapter,) = (device for device in weft("devices", **variables)["devices"] if device["id"] == "wgpu:0")
        kernels = [launch["kernel"] for launch in weft("inspect", model, "--device", "wgpu", **variables)["launches"]]
        assert any("_mma_" in kernel for kernel in kernels) == ("cooperative matrices" in adapter["features"])
        return adapter["features"], kernels

    usual, kernels = features()
    assert "cooperative matrices" not in usual and "subgroups" in usual
    assert "cooperative matrices" in features(WEFT_VULKAN_MATRICES="1")[0]
    fewer, other_kernels = features(WEFT_VULKAN_MATRICES="1", WEFT_DISABLE="subgroups")
    assert set(usual) - set(fewer) == {"subgroups"} and other_kernels != kernels
