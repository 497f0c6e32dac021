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


def test_quantised_models_take_few_launches_and_shaders(weft):
    assert weft("inspect", MODELS / "minilm_int8", "--device", "wgpu")["kernel_launches"] <= 100
    assert weft("inspect", MODELS / "resnet50_qdq", "--device", "wgpu")["distinct_kernels"] <= 34


@pytest.mark.parametrize("name", ["minilm_int8", "resnet50_qdq"])
def test_quantised_gemms_take_matrix_or_dot_instructions(weft, name, tmp_path):
    launches = weft("inspect", MODELS / name, "--emit", "ptx", "--out", tmp_path)["launches"]
    # A model's own f32 attention stays f32.
    gemms = [launch for launch in launches if not launch["kernel"].startswith("attention")]
    fast = sum(launch["flops"] for launch in gemms if launch["unit"] in ("mma", "dot"))
    assert fast >= 0.95 * sum(launch["flops"] for launch in gemms)


def test_a_token_stays_on_the_device(weft):
    model = MODELS / "smollm2_q4"
    assert weft("inspect", model, "--generate", "--device", "wgpu")["kernel_launches"] <= 260
    report = weft("generate", model, "--raw", "--prompt", "One, two,", "--max-tokens", 4, "--device", "wgpu")
    last = report["last_token_counts"]
    assert [last[key] for key in ("plans", "buffers", "bind_groups", "waits", "bytes_read_back")] == [0, 0, 0, 1, 8]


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
