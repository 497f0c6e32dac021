"""Pipelines on real models, against what transformers gave."""

import json
import os
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pipeline_cases as cases
import pytest
import tensorweft
from PIL import Image
from pipeline_cases import ASR, CASES, CAT, SAMPLES, SPEECH, summary
from test_manual import output
from test_real_models import MODELS

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "pipelines.json").read_text())


@lru_cache(2)
def pipeline(task, model):
    return tensorweft.pipeline(task, model, device="cpu")


def close(expected):
    """The same keys, texts and whole numbers, and floats that differ by f32's rounding through a model."""
    if isinstance(expected, dict):
        return {key: close(value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [close(item) for item in expected]
    return pytest.approx(expected, rel=1e-3, abs=2e-4) if isinstance(expected, float) else expected


@pytest.mark.parametrize("name", [n if n in cases.QUICK else pytest.param(n, marks=pytest.mark.full) for n in CASES])
def test_the_result_is_that_of_transformers(name):
    task, model, inputs, options = CASES[name]
    assert summary(pipeline(task, model)(inputs, **options)) == close(RECORDED[name])


@pytest.mark.full
def test_the_record_is_that_of_transformers():
    command = [MODELS.parent / "export-venv/bin/python", HERE / "pipeline_cases.py"]
    assert json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout) == close(RECORDED)


def test_an_onnx_export_embeds_as_its_checkpoint_does():
    embed = tensorweft.pipeline("sentence-embedding", "hf:Xenova/all-MiniLM-L6-v2", "cpu", normalize_embeddings=True)
    embeddings = embed(cases.TEXTS)
    assert embeddings.dtype == np.float32 and summary(embeddings) == close(RECORDED["embeddings"])


def test_numpy_is_the_only_package_that_is_imported():
    script = """import json, sys
before = set(sys.modules)
import tensorweft
for task, model, inputs, options in json.loads(sys.argv[1]):
    tensorweft.pipeline(task, model, "cpu")(inputs, **options)
print(*sorted({name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names))"""
    calls = json.dumps([cases.FROM_FILES[name] for name in ("reranking", "picture")])
    assert output(sys.executable, "-c", script, calls).split() == ["numpy", "tensorweft"]


def test_a_picture_may_come_in_any_form():
    image = Image.open(CAT)
    forms = [Path(CAT).read_bytes(), image.convert("RGBA"), np.asarray(image).transpose(2, 0, 1)]
    assert summary(pipeline("image-classification", cases.RESNET)(forms)) == close([RECORDED["picture"]] * 3)


@pytest.mark.parametrize(
    "recording, text",
    [
        (SAMPLES / "speech.flac", RECORDED["speech"]["text"]),
        # In FFmpeg's decoding of this file, transformers too hears the first word.
        (SAMPLES / "speech.mp3", " The weather is fine today. We can walk to the station."),
        ({"raw": np.stack([SPEECH.repeat(3)] * 2), "sampling_rate": 48000}, RECORDED["speech"]["text"]),
    ],
    ids=["FLAC", "MP3", "stereo"],
)
def test_a_recording_may_come_in_any_form(recording, text):
    assert pipeline(ASR, cases.WHISPER)(recording, num_beams=1) == {"text": text}


@pytest.mark.parametrize(
    "task, model, inputs, options, cause",
    [
        (ASR, cases.WHISPER, (SAMPLES / "speech.wav").read_bytes()[:5000], {}, "ends before"),
        (ASR, cases.WHISPER, (SAMPLES / "speech.flac").read_bytes()[:20000], {}, "cut off"),
        (ASR, cases.WHISPER, CAT, {}, "cat.png.*WAV, FLAC or MP3"),
        (ASR, cases.WHISPER, np.zeros(0), {}, "no samples"),
        (ASR, cases.WHISPER, SPEECH, {"return_timestamps": "word"}, "return_timestamps"),
        (ASR, cases.WHISPER, SPEECH, {"language": "Elvish"}, "language"),
        ("text-classification", cases.RERANKER, "word " * 600, {}, "602 tokens(.|\n)*truncation"),
        ("text-classification", cases.RERANKER, 7, {}, "neither a text nor a pair"),
        ("text-classification", cases.RERANKER, "a", {"topk": 2}, "topk(.|\n)*top_k"),
        ("text-classification", cases.RERANKER, "a", {"top_k": 0}, "top_k"),
        ("zero-shot-classification", cases.RERANKER, "a", {"candidate_labels": ["b"]}, "entailment"),
        ("text-generation", cases.CHAT, "a", {"typical_p": 0.1}, "typical_p"),
        ("image-classification", cases.RERANKER, CAT, {}, "ImageClassification"),
        ("translation", cases.RERANKER, "a", {}, "no task"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_input_is_refused(task, model, inputs, options, cause):
    with pytest.raises(tensorweft.TensorweftError, match=cause):
        pipeline(task, model)(inputs, **options)


def test_weft_gives_the_same_and_shows_it(weft):
    flags = ["--device", "cpu", "-o", "return_timestamps=True", "--option", "return_language=true"]
    heard = weft("pipeline", ASR, cases.WHISPER, SAMPLES / "speech.wav", *flags)
    assert heard == close(RECORDED["speech"])
    assert weft("pipeline", "image-classification", cases.RESNET, CAT, "--device", "cpu") == close(RECORDED["picture"])
    command = ["pipeline", "text-classification", cases.RERANKER, "--json-input", json.dumps(cases.PAIR)]
    shown = subprocess.run([os.environ["WEFT"], *command, "--device", "cpu"], capture_output=True, text=True).stdout
    assert shown.split() == [f"{RECORDED['one pair']['score']:.4f}", RECORDED["one pair"]["label"]]
