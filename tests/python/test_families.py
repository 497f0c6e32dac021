"""Each family of safetensors models, the token loop and fine-tuning, against transformers and peft."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorweft as tw
from language_models import generate_tokens
from pipeline_cases import CAT
from side_file_cases import processor, write_json
from tensorweft.train import Lora, Loss, Optimizer, Pretrained, Trainer
from test_peers_training import CACHE, HERE, output_of
from test_pipelines import close
from tokenizers import Tokenizer, models, pre_tokenizers, processors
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


def test_a_merged_onnx_decoder_gives_the_same_tokens(cases):
    requests = json.loads((cases / "openai/whisper-tiny/requests.json").read_text())
    decoder, encoder = (
        f"hf:Xenova/whisper-tiny/onnx/{name}.onnx" for name in ("decoder_model_merged", "encoder_model")
    )
    for request, texts in zip(requests, generate_tokens(decoder, "cpu", requests, encoder)):
        assert [text["tokens"] for text in texts] == [text["tokens"] for text in request["expected"]]


def test_clip_ranks_labels_for_a_picture(cases, tmp_path):
    folder = shutil.copytree(cases / "CLIPModel", tmp_path / "clip")
    words = ["<s>", "<pad>", "<unk>", "This", "is", "a", "photo", "of", ".", "cat", "dog", "red", "car"]
    vocabulary = {word: number for number, word in enumerate(words)} | {"</s>": 59}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 59)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}}
    write_json(folder, settings | processor("CLIP", size=24, crop_size=24))

    task, labels = "zero-shot-image-classification", ["cat", "red car", "dog"]
    call = f"transformers.pipeline({task!r}, {str(folder)!r})({CAT!r}, candidate_labels={labels})"
    script = f"import json, transformers; print(json.dumps({call}))"
    expected = json.loads(output_of(CACHE / "export-venv/bin/python", "-c", script))
    assert tw.pipeline(task, folder, "cpu")(CAT, labels) == close(expected)


def without_dropout(source, folder):
    """No two libraries drop the same elements."""
    config = json.loads((shutil.copytree(source, folder) / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {key: 0.0 for key in config if "drop" in key}))
    return folder


# The checkpoint, the class that it is trained as, and its adapters.
TUNINGS = [
    ("BertForMaskedLM", "BertForSequenceClassification", None),
    ("BertForMaskedLM", "BertForSequenceClassification", Lora(4, dropout=0.0)),
    ("RobertaModel", "RobertaForSequenceClassification", Lora(2, targets=["query", "output.dense"])),
    ("DistilBertModel", "DistilBertForSequenceClassification", Lora(4)),
    ("ModernBertModel", "ModernBertForSequenceClassification", None),
    ("BartModel", "BartForSequenceClassification", None),
    ("GPT2LMHeadModel", "GPT2LMHeadModel", Lora(4, targets=["c_attn", "c_proj"])),
    ("GPT2LMHeadModel", "GPT2LMHeadModel", None),
    ("LlamaForCausalLM-bfloat16", "LlamaForCausalLM", Lora(4, alpha=16)),
    ("Qwen3ForCausalLM", "Qwen3ForSequenceClassification", Lora(4)),
    ("Gemma3ForCausalLM", "Gemma3ForCausalLM", None),
    ("ViTModel", "ViTForImageClassification", Lora(4, targets=["query", "dense"])),
    ("Dinov2Model", "Dinov2ForImageClassification", Lora(4)),
    ("ResNetModel", "ResNetForImageClassification", None),
]
TUNED = [(*tuning, "cpu") for tuning in TUNINGS] + [(*TUNINGS[8], "wgpu")]
TUNED += [("HuggingFaceTB/SmolLM2-135M-Instruct", "LlamaForCausalLM", Lora(8, alpha=16), "cpu")]


@pytest.mark.parametrize(("case", "kind", "lora", "device"), TUNED)
def test_fine_tuning(cases, tmp_path, case, kind, lora, device):
    steps, rate = 5, 0.02
    source = model_of(cases, case) if case in REAL else without_dropout(cases / case, tmp_path / "base")
    batch = dict(np.load(cases / case / "inputs.npz"))
    inputs = list(batch.values())
    if "Classification" in kind:
        head = "image-classification" if "Image" in kind else "sequence-classification"
        model, loss = Pretrained(source, head, labels=["a", "b", "c"], lora=lora), Loss.cross_entropy()
        batch["labels"] = np.array([2, 0])
    else:
        model, loss = Pretrained(source, lora=lora), Loss.next_token()
        batch["labels"] = np.where(batch["attention_mask"], batch["input_ids"], -100)
    np.savez(tmp_path / "batch.npz", **batch)
    trainer = Trainer(model, inputs, loss=loss, optimizer=Optimizer.sgd(rate, momentum=0.9), device=device)

    def save(name):
        model.save(tmp_path / name, trainer.weights())
        if lora:
            model.save_adapter(tmp_path / name / "adapter", trainer.weights())

    save("first")
    losses = [trainer.step(inputs, batch["labels"]).loss for _ in range(steps)]
    save("trained")

    script = [HERE / "peft_steps.py", tmp_path, kind, str(steps), str(rate)]
    assert losses == pytest.approx(json.loads(output_of(CACHE / "export-venv/bin/python", *script)), rel=1e-3, abs=1e-4)
    assert losses[-1] < losses[0]
    ours = trainer.predict(inputs).numpy()
    kept = batch["attention_mask"] == 1 if ours.ndim == 3 else ...
    reloaded = tw.load(tmp_path / "trained", device).run({name: batch[name] for name in batch if name != "labels"})
    for name, logits in (dict(np.load(tmp_path / "logits.npz")) | reloaded).items():
        np.testing.assert_allclose(ours[kept], logits[kept], atol=1e-3 * np.abs(ours).max(), err_msg=name)
