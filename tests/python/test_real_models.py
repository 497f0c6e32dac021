"""The models of make_models.py, which scripts/test builds, at both of their input shapes."""

from pathlib import Path

import pytest

MODELS = Path(__file__).parents[2] / ".cache/models"
pytestmark = pytest.mark.full


@pytest.mark.parametrize("isa", ["avx512", "avx2", "portable"])
@pytest.mark.parametrize("name", ["resnet50", "minilm", "vit"])
def test_right_on_cpu(weft, name, isa):
    (case,) = weft("check", MODELS / name, "--device", "cpu", WEFT_CPU_ISA=isa)["cases"]
    assert (case["status"], case["data_sets"]) == ("passed", 2)


@pytest.mark.parametrize("name", ["resnet50", "minilm", "vit"])
def test_right_unfused(weft, name):
    assert weft("check", MODELS / name, "--device", "cpu", "--no-fuse")["passed"] == 1


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_right_on_wgpu(weft, name):
    (case,) = weft("check", MODELS / name, "--device", "wgpu")["cases"]
    assert (case["status"], case["data_sets"], case["host_ops"]) == ("passed", 2, 0)


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_wgpu_plan_is_small(weft, name):
    plan = weft("inspect", MODELS / name, "--device", "wgpu")
    assert plan["kernel_launches"] <= 64 and plan["distinct_kernels"] <= 32 and plan["host_ops"] == 0
