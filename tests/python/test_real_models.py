"""The models of make_models.py, which scripts/test builds, at each of their input shapes."""

import json
from pathlib import Path

import pytest

MODELS = Path(__file__).parents[2] / ".cache/models"
ENCODERS = ["resnet50", "resnet50_qdq", "minilm", "minilm_int8", "minilm_fp16", "minilm_fused", "vit"]
ENCODERS += ["mobilenet", "convnext", "detr"]
DECODERS = ["distilgpt2", "smollm2", "smollm2_q4"]
SPEECH = ["whisper_tiny", "piper"]
pytestmark = pytest.mark.full


@pytest.mark.parametrize("isa", ["amx", "avx512", "avx2", "portable"])
@pytest.mark.parametrize("name", ENCODERS + DECODERS + SPEECH)
def test_right_on_cpu(weft, name, isa):
    (case,) = weft("check", MODELS / name, "--device", "cpu", WEFT_CPU_ISA=isa)["cases"]
    assert case["status"] == "passed" and case["data_sets"] >= 2


@pytest.mark.parametrize("name", ENCODERS + DECODERS)
def test_right_unfused(weft, name):
    assert weft("check", MODELS / name, "--device", "cpu", "--no-fuse")["passed"] == 1


@pytest.mark.parametrize("name", ENCODERS + DECODERS)
def test_right_on_wgpu(weft, name):
    (case,) = weft("check", MODELS / name, "--device", "wgpu")["cases"]
    assert (case["status"], case["host_ops"]) == ("passed", 0)


@pytest.mark.parametrize("name", ["resnet50", "minilm"])
def test_wgpu_plan_is_small(weft, name):
    plan = weft("inspect", MODELS / name, "--device", "wgpu")
    assert plan["kernel_launches"] <= 64 and plan["distinct_kernels"] <= 32 and plan["host_ops"] == 0


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("name", ["smollm2", "smollm2_q4"])
def test_the_chat_model_answers(weft, name, device):
    report = weft("generate", MODELS / name, "--prompt", "What is the capital of France?", "--device", device)
    assert (report["text"], report["ended"]) == ("The capital of France is Paris.", True)


def test_a_text_goes_on_as_in_onnx_runtime(weft):
    source = json.loads((MODELS / "distilgpt2/source.json").read_text())
    report = weft(
        "generate", MODELS / "distilgpt2", "--prompt", source["prompt"], "--max-tokens", 16, "--device", "cpu"
    )
    assert (report["tokens"], report["text"]) == (source["greedy_ids"], source["greedy_text"])
