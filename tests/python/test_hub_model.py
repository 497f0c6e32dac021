"""`weft run` on a model from the hub, against ONNX Runtime and the Python tokenizer."""

import numpy as np
import onnxruntime as ort
import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

REPO = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["A man is playing a guitar on stage.", "Someone performs music in front of a crowd."]


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_embeddings_of_two_sentences(weft, tmp_path, device):
    output = tmp_path / "out.npz"
    weft("run", f"hf:{REPO}", "--text", TEXTS[0], "--text", TEXTS[1], "--device", device, "--output", output)

    tokenizer = Tokenizer.from_file(hf_hub_download(REPO, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(TEXTS)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    feed = {name: np.array([getattr(text, field) for text in encoded], np.int64) for name, field in fields.items()}
    (expected,) = ort.InferenceSession(hf_hub_download(REPO, "onnx/model.onnx")).run(None, feed)
    np.testing.assert_allclose(np.load(output)["last_hidden_state"], expected, rtol=1e-3, atol=1e-4)


def test_its_gpu_plan_is_small(weft, tmp_path):
    plan = weft("inspect", f"hf:{REPO}", "--emit", "wgsl", "--out", tmp_path)
    assert plan["kernel_launches"] <= 64 and plan["distinct_kernels"] <= 32 and plan["host_ops"] == 0
