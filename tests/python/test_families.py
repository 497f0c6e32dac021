"""Each family of safetensors models, and the token loop, against transformers."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from language_models import generate_tokens
from test_peers_training import CACHE, HERE, output_of
from transformers_cases import REAL, SEEDED, generates

pytestmark = pytest.mark.full
RUNS = [(case, device) for case in SEEDED for device in ("cpu", "wgpu")] + [(case, "cpu") for case in REAL]


@pytest.fixture(scope="module")
def cases(folder):
    """WEFT_TEST_CHECKPOINTS names a folder that transformers_cases.py has filled already."""
    if "WEFT_TEST_CHECKPOINTS" in os.environ:
        return Path(os.environ["WEFT_TEST_CHECKPOINTS"])
    output_of(CACHE / "export-venv/bin/python", HERE / "transformers_cases.py", folder, *SEEDED, *REAL)
    return folder


def model_of(cases, case):
    return f"hf:{case}/model.safetensors" if case in REAL else cases / case


@pytest.mark.parametrize(("case", "device"), RUNS)
def test_outputs(weft, cases, tmp_path, case, device):
    inputs, output = cases / case / "inputs.npz", tmp_path / "out.npz"
    weft("run", model_of(cases, case), "--input", inputs, "--output", output, "--device", device)
    found, expected = np.load(output), np.load(cases / case / "expected.npz")
    assert found.files
    # What a model makes of padding is of no use, and where a window holds nothing else it is not even defined.
    is_token = np.load(inputs).get("attention_mask", np.ones(0)) == 1
    for name in found.files:
        kept = is_token if found[name].shape[:2] == is_token.shape else ...
        scale = np.abs(expected[name]).max()
        np.testing.assert_allclose(found[name][kept], expected[name][kept], rtol=1e-4, atol=1e-4 * scale, err_msg=name)


@pytest.mark.parametrize(("case", "device"), [run for run in RUNS if generates(run[0])])
def test_generated_tokens(cases, case, device):
    requests = json.loads((cases / case / "requests.json").read_text())
    for request, texts in zip(requests, generate_tokens(model_of(cases, case), device, requests)):
        expected = [text | {"score": pytest.approx(text["score"], abs=1e-3)} for text in request["expected"]]
        assert texts == expected, request["options"]
