"""Models from config.json and safetensors: real ones, their files, and what is refused."""

import json

import numpy as np
import onnxruntime as ort
import pytest
import tensorweft as tw
from cases import onnx_runtime
from huggingface_hub import hf_hub_download
from onnx import load
from tensorweft.train import Lora, Loss, Pretrained, Trainer
from tiny_checkpoints import bert

IDS = np.array([[2, 8, 5, 7, 3], [2, 6, 3, 0, 0]])
FEED = {"input_ids": IDS, "attention_mask": np.int64(IDS > 0), "token_type_ids": np.zeros_like(IDS)}


def states(folder):
    return tw.load(folder, "cpu").run(FEED)["last_hidden_state"]


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_minilm_is_its_onnx_export(weft, tmp_path, device):
    feed = FEED | {"input_ids": IDS * 1000, "token_type_ids": IDS % 2}
    np.savez(tmp_path / "in.npz", **feed)
    model = "hf:sentence-transformers/all-MiniLM-L6-v2/model.safetensors"
    weft("run", model, "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz", "--device", device)
    (expected,) = ort.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")).run(None, feed)
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["last_hidden_state"], expected, rtol=1e-3, atol=1e-4)


def test_a_chat_model_answers_from_its_halves(weft):
    model = "hf:HuggingFaceTB/SmolLM2-135M-Instruct/model.safetensors"
    report = weft("generate", model, "--prompt", "What is the capital of France?", "--device", "cpu")
    assert (report["text"], report["ended"]) == ("The capital of France is Paris.", True)


def test_shards_and_old_names_hold_the_same_model(tmp_path):
    expected = states(bert(tmp_path))
    weights = tw.load_tensors(tmp_path / "model.safetensors")
    (tmp_path / "model.safetensors").unlink()
    old = {"bert." + name.replace("Norm.weight", "Norm.gamma"): value for name, value in weights.items()}
    shard_of = {name: f"model-{number % 2}.safetensors" for number, name in enumerate(old)}
    for shard in set(shard_of.values()):
        tw.save_tensors(tmp_path / shard, {name: value for name, value in old.items() if shard_of[name] == shard})
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    np.testing.assert_array_equal(states(tmp_path), expected)

    (tmp_path / "model-1.safetensors").unlink()
    with pytest.raises(tw.TensorweftError, match="has no model-1.safetensors"):
        states(tmp_path)


def test_settings_are_read_as_python_writes_them(tmp_path):
    lenient = bert(tmp_path / "lenient", num_attention_heads=2.0, unused=float("inf"), hidden_act=None)
    np.testing.assert_array_equal(states(lenient), states(bert(tmp_path / "plain")))


def test_an_export_runs_in_onnx_runtime(tmp_path):
    tw.load(bert(tmp_path), "cpu").export(tmp_path / "exported.onnx")
    (found,) = onnx_runtime(load(tmp_path / "exported.onnx")).run(None, FEED)
    (tmp_path / "exported.onnx").unlink()
    np.testing.assert_allclose(found, states(tmp_path), atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "deberta-v2"}, 'model_type "deberta-v2" is not implemented'),
        ({"model_type": None}, "has no model_type"),
        ({"auto_map": {"AutoModel": "modeling_x.X"}}, "remote code"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config, of gptq"),
        ({"position_embedding_type": "relative_key"}, '"relative_key" for position_embedding_type'),
        ({"hidden_act": "mish"}, '"mish" for hidden_act'),
        ({"is_decoder": True}, "true for is_decoder"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"num_attention_heads": 0}, "0 for num_attention_heads"),
        ({"num_attention_heads": 5}, "16 features do not make 5 heads"),
        ({"num_hidden_layers": 10**7}, "the weights have fewer"),
        ({"layer_norm_eps": "small"}, "layer_norm_eps"),
        ({"model_type": "llama"}, '"layers", and the weights have fewer'),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(tw.TensorweftError, match=message):
        states(bert(tmp_path, **settings))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda bias: None, 'no weight "encoder.layer.0.output.dense.bias"'),
        (lambda bias: bias[:1], r"output.dense: its bias has shape \[1\], for 16 features"),
        (np.int8, "output.dense.bias.* is i8"),
    ],
)
def test_a_wrong_weight_is_named(tmp_path, change, message):
    path, name = bert(tmp_path) / "model.safetensors", "encoder.layer.0.output.dense.bias"
    weights = {name: np.asarray(value) for name, value in tw.load_tensors(path).items()}
    weights[name] = change(weights[name])
    tw.save_tensors(path, {name: value for name, value in weights.items() if value is not None})
    with pytest.raises(tw.TensorweftError, match=message):
        states(tmp_path)


def test_pickles_are_refused(tmp_path):
    (bert(tmp_path) / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(tw.TensorweftError, match="(?s)pickled weights.*save_pretrained"):
        states(tmp_path)


def test_a_text_that_is_too_long_is_an_error(tmp_path):
    with pytest.raises(tw.TensorweftError, match="sequence_length is at most 32"):
        tw.load(bert(tmp_path), "cpu").run({name: np.ones((1, 33), np.int64) for name in FEED})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "masked-lm"}, "(?s)no weight.*trained for MaskedLm"),
        ({"head": "ctc"}, "Ctc is not implemented for Bert"),
        ({"head": "tail"}, 'no head "tail"'),
        ({"head": "base", "labels": ["a"]}, "has no labels"),
        ({"head": "token-classification", "labels": ["a", "a"]}, "each once"),
        ({"lora": Lora(0)}, "rank is 0"),
        ({"lora": Lora(targets=["q_proj"])}, '(?s)no linear layer "q_proj".*"query"'),
    ],
)
def test_a_wrong_head_or_adapter_is_refused(tmp_path, settings, message):
    with pytest.raises(tw.TensorweftError, match=message):
        Pretrained(bert(tmp_path), **settings)


def test_under_lora_the_base_is_no_weight_of_the_trainer(tmp_path):
    model = Pretrained(bert(tmp_path), "token-classification", labels=["x", "y", "z"], lora=Lora(2, targets=["key"]))
    key = "bert.encoder.layer.0.attention.self.key"
    expected = [f"{key}.lora_A.weight", f"{key}.lora_B.weight", "classifier.weight", "classifier.bias"]
    assert list(Trainer(model, list(FEED.values()), device="cpu").weights()) == expected


def test_dropout_is_as_the_configuration_says(tmp_path):
    def loss_of_a_step(folder):
        trainer = Trainer(Pretrained(folder), list(FEED.values()), loss=Loss.mean_squared_error(), device="cpu")
        return trainer.step(list(FEED.values()), states(folder)).loss

    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    assert loss_of_a_step(bert(tmp_path, **rates)) < 1e-10
    for name in rates:
        assert loss_of_a_step(bert(tmp_path, **rates | {name: 0.5})) > 1e-3


def test_the_next_token_loss_leaves_out_ignored_labels():
    logits, labels = np.random.default_rng(0).normal(size=(2, 5, 9)).astype(np.float32), np.where(IDS, IDS, -100)
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    expected = -np.mean([logs[row, at, labels[row, at + 1]] for row in range(2) for at in range(4) if IDS[row, at + 1]])
    trainer = Trainer(
        lambda x, scope: x + scope.weight("bias", (9,), tw.train.Init.constant(0)), logits, loss=Loss.next_token()
    )
    assert trainer.step(logits, labels).loss == pytest.approx(expected, rel=1e-5)
    with pytest.raises(tw.TensorweftError, match="example 0 is 9"):
        trainer.step(logits, labels + (labels == 8))
