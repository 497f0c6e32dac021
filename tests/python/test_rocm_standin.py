"""`weft` on the stand-in for ROCm, which `cargo test` builds from tests/standin/rocm."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_conformance import NODE_CASES
from token_loop import assert_warm_tokens_stay_on_the_device

ADD = NODE_CASES / "test_add"
UNSET = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "SLURM_JOB_ID", "WEFT_DEVICE")


def can_compile_the_shim():
    if sys.platform != "linux" or not shutil.which("g++"):
        return False
    return int(subprocess.check_output(["g++", "-dumpversion"], text=True).split(".")[0]) >= 12


pytestmark = pytest.mark.skipif(not can_compile_the_shim(), reason="the stand-in needs Linux and g++ 12")


@pytest.fixture(scope="module")
def on_standin(tmp_path_factory):
    """Call with the command's arguments and the stand-in's settings; gives the finished process."""
    library = Path(os.environ["WEFT"]).parent / "deps/libtensorweft_standin_rocm.so"
    whole, partial = (tmp_path_factory.mktemp("rocm") for _ in range(2))
    for folder, names in [(whole, ["libamdhip64.so.6", "libhiprtc.so.6"]), (partial, ["libamdhip64.so.6"])]:
        (folder / "lib").mkdir()
        for name in names:
            shutil.copy(library, folder / "lib" / name)

    def call(*args, status=0, compiler=True, job=None, **settings):
        env = {name: value for name, value in os.environ.items() if name not in UNSET}
        env |= {f"STANDIN_ROCM_{name.upper()}": str(value) for name, value in settings.items()}
        # A fault may change what the compiler makes, so each has a cache of its own.
        cache = whole / settings.get("fault", "cache")
        env |= {"ROCM_PATH": str(whole if compiler else partial), "WEFT_CACHE_DIR": str(cache)}
        env |= {"SLURM_JOB_ID": job} if job else {}
        done = subprocess.run([os.environ["WEFT"], *map(str, args)], capture_output=True, text=True, env=env)
        assert done.returncode == status, done.stderr + done.stdout[-3000:]
        assert "fault" in settings or "stand-in: " not in done.stderr
        return done

    return call


def test_a_model_runs_and_its_warm_runs_are_right(on_standin):
    assert json.loads(on_standin("check", ADD, "--device", "rocm", "--json").stdout)["passed"] == 1
    done = on_standin("selftest", "--device", "rocm", "--family", "warm_runs", "--seconds", 0, trace=1)
    assert done.stderr.count("trace: hipGraphLaunch") >= 12


def test_a_discrete_card_comes_before_an_integrated_one(on_standin):
    cards = "gfx1103/32/integrated,gfx90a/64,gfx1100/32"
    devices = json.loads(on_standin("devices", "--json", cards=cards).stdout)["devices"]
    assert [(card["id"], card["architecture"]) for card in devices if card["id"].startswith("rocm")] == [
        ("rocm:1", "gfx90a"),
        ("rocm:2", "gfx1100"),
        ("rocm:0", "gfx1103"),
    ]
    for name, taken in [("rocm", "rocm:1"), ("rocm:0", "rocm:0")]:
        report = json.loads(on_standin("doctor", "--require", name, "--json", cards=cards).stdout)
        assert report["requirement"]["device"] == taken
        assert report["auto"] == "rocm:1" or report["auto"].startswith("cuda")


@pytest.mark.parametrize(
    "settings, reason, remedy",
    [
        ({"compiler": False}, "libhiprtc.so was not found", "comgr"),
        ({"version": 50422803}, "ROCm 5.4 is too old", "install ROCm 5.7"),
        ({"cards": ""}, "finds no GPU", ""),
        ({"cards": "", "job": "7"}, "Slurm job asked for no GPU", "--gres"),
        ({"cards": "gfx1300/32"}, "cannot compile and load kernels for gfx1300", "wgpu"),
        ({"fault": "lost-after-0"}, "the device was lost", "dmesg"),
    ],
)
def test_a_fault_has_a_reason_and_a_remedy(on_standin, settings, reason, remedy):
    report = json.loads(on_standin("doctor", "--require", "rocm", "--json", status=3, **settings).stdout)
    (rocm,) = (backend for backend in report["backends"] if backend["name"] == "rocm")
    assert not rocm["usable"] and reason in rocm["reason"] and remedy in rocm["help"]
    refused = on_standin("check", ADD, "--device", "rocm", status=3, **settings)
    assert reason in refused.stderr and "help: " in refused.stderr


def test_an_abort_by_the_runtime_exits_3(on_standin):
    done = on_standin("bench", ADD / "model.onnx", "--device", "rocm", fault="abort-after-5", status=3)
    assert "Memory access fault" in done.stderr and "the device was lost" in done.stderr


def test_a_warm_token_is_one_graph_launch(on_standin, tmp_path):
    def generate(*args):
        return json.loads(on_standin("generate", *args, "--device", "rocm", "--json").stdout)

    assert_warm_tokens_stay_on_the_device(generate, tmp_path, 1)
