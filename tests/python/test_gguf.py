"""GGUF files, against llama.cpp and its `gguf` package, and weights that are quantised as they are loaded."""

import json
import os
import struct
import subprocess

import gguf
import numpy as np
import onnxruntime
import pytest
import tensorweft as tw
from gguf_files import CONTEXT, HALVES, RECORD, TEXTS, TOKENIZERS, TOKENS, VARIANTS, Format, sampled, write
from tensorweft.train import Lora, Loss, Optimizer, Pretrained, Trainer

FORMATS = [*HALVES, "F16", "BF16"]
RECORDED = json.loads(RECORD.read_text())


def logits(source, device="cpu", tokens=TOKENS, **options):
    ids = np.array([tokens])
    return tw.load(source, device, **options).run({"input_ids": ids, "attention_mask": np.ones_like(ids)})["logits"][0]


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def q4(folder):
    return write(folder / "q4.gguf", "llama", "Q4_K", "Q6_K")


@pytest.mark.parametrize("name", VARIANTS)
def test_a_family_gives_the_logits_of_llama_cpp(tmp_path, name):
    family, options = VARIANTS[name]
    # llama.cpp looks its GELU up in a table of f16.
    tolerance = 5e-3 if family in ("gpt2", "gemma3") else 3e-4
    found = sampled(logits(write(tmp_path / "model.gguf", family, **options)))
    np.testing.assert_allclose(found, RECORDED["logits"][name], atol=tolerance)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_tokenizer_gives_the_tokens_of_llama_cpp(tmp_path, name):
    generate = tw.pipeline("text-generation", write(tmp_path / "model.gguf", tokenizer=name, layers=1), "cpu")
    prompts = []
    for text in TEXTS:
        generate(text, max_new_tokens=1, logits_processor=lambda ids, scores: prompts.append(ids[0].tolist()) or scores)
    assert prompts == RECORDED["tokens"][name]


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_has_the_weights_of_the_gguf_package(tmp_path, name):
    def both(linear, embedding):
        paths = [tmp_path / f"{linear}-{widened}.gguf" for widened in (False, True)]
        files = [write(path, "llama", linear, embedding, widened=bool(at), tied=False) for at, path in enumerate(paths)]
        return [logits(file) for file in files]

    np.testing.assert_array_equal(*both("F32", name))
    # Rounding activations to 8 bits costs each layer about 0.5%.
    assert relative_error(*both(name, "F32")) < (0.04 if name in HALVES else 1e-5)


def test_a_gpu_gives_the_answer(weft, q4, tmp_path):
    widened = write(tmp_path / "f32.gguf", "llama", "Q4_K", "Q6_K", widened=True)
    arguments = ["--prompt", "the cat", "--max-tokens", 6, "--logprobs", 0, "--ignore-eos"]
    expected = weft("generate", widened, *arguments, "--device", "cpu")
    for more in ([], ["--prompt-lookup"]):
        found = weft("generate", q4, *arguments, *more, "--device", "wgpu")
        assert found["tokens"] == expected["tokens"]
        assert [step["logprob"] for step in found["logprobs"]] == pytest.approx(
            [step["logprob"] for step in expected["logprobs"]], abs=0.05
        )


def test_a_split_file_a_folder_and_bytes_are_the_same_model(q4, tmp_path):
    write(tmp_path / "q4.gguf", "llama", "Q4_K", "Q6_K", split=8)
    parts = sorted(tmp_path.iterdir())
    assert len(parts) == 3
    for source in [parts[0], parts[2], tmp_path, q4.read_bytes()]:
        np.testing.assert_array_equal(logits(source), logits(q4))
    parts[1].unlink()
    with pytest.raises(tw.TensorweftError, match=r"(?s)q4-00002-of-00003.gguf.*all the parts"):
        tw.load(parts[0])
    with pytest.raises(tw.TensorweftError, match="part 1 of 3"):
        tw.load(parts[0].read_bytes())


def test_side_files_of_another_model_are_not_taken(q4, tmp_path):
    (tmp_path / "model.gguf").write_bytes(q4.read_bytes())
    (tmp_path / "tokenizer.json").write_text("{")
    (tmp_path / "generation_config.json").write_text('{"guidance_scale": 3}')
    assert tw.pipeline("text-generation", tmp_path, "cpu")("a", max_new_tokens=1)[0]["generated_text"].startswith("a")


def with_format(content, number):
    name = b"token_embd.weight"
    at = content.index(name) + len(name) + 4 + 2 * 8
    return content[:at] + struct.pack("<I", number) + content[at + 4 :]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-1000], "is cut off: it has"),
        (lambda content: content[:300], "is cut off: it has 300 bytes"),
        (lambda content: content[:8] + struct.pack("<Q", 1 << 60) + content[16:], "claims more than any model has"),
        (lambda content: content[:24] + struct.pack("<Q", 1 << 40) + content[32:], "claims more than any model has"),
        (lambda content: content[:52] + struct.pack("<I", 77) + content[56:], "is damaged: a value has the type 77"),
        (lambda content: content[:4] + struct.pack(">I", 3) + content[8:], "big-endian"),
        (lambda content: with_format(content, 19), "its format, IQ1_S, is not implemented"),
        (lambda content: content.replace(b"llama", b"mamba", 1), 'its family, "mamba", is not implemented'),
        (lambda content: b"<!doctype html>", "this is a web page, not a GGUF file"),
    ],
)
def test_each_bad_file_has_its_own_message(q4, tmp_path, change, message):
    (tmp_path / "bad.gguf").write_bytes(change(q4.read_bytes()))
    with pytest.raises(tw.TensorweftError, match=message):
        tw.load(tmp_path / "bad.gguf", "cpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": {"expert_count": 8}}, "8 for llama.expert_count"),
        ({"keys": {"rope.dimension_count": 32}}, "32 for llama.rope.dimension_count"),
        ({"extra": ["blk.0.attn_sinks"]}, "attn_sinks"),
        ({"extra": ["blk.0.attn_q_norm"]}, "q_norm"),
        ({"tokenizer": "falcon"}, 'pre-tokenizer, "falcon"'),
    ],
)
def test_what_would_change_the_result_is_refused(tmp_path, options, message):
    with pytest.raises(tw.TensorweftError, match=message):
        tw.pipeline("text-generation", write(tmp_path / "model.gguf", layers=1, **options), "cpu")


def test_no_damage_to_a_header_crashes(q4):
    content, rng = q4.read_bytes(), np.random.default_rng(0)
    end = gguf.GGUFReader(q4).data_offset
    refused = 0
    for at in [*range(24, 520, 3), *range(end - 1200, end, 7)]:
        try:
            tw.load(content[:at] + bytes([rng.choice([0, 1, 127, 255])]) + content[at + 1 :], "cpu")
        except tw.TensorweftError:
            refused += 1
    assert refused > 150


def test_a_prompt_past_the_context_gives_both_lengths(q4):
    command = [os.environ["WEFT"], "generate", q4, "--raw", "--prompt", "#" * 200]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert f"the prompt has 200 tokens, and the model has room for {CONTEXT}" in message


@pytest.mark.parametrize(("bits", "name"), [(8, "Q8_0"), (4, "Q4_0")])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_quantising_at_load_is_what_the_gguf_package_does(tmp_path, family, bits, name):
    floats = write(tmp_path / "floats.gguf", family, "BF16", "F16")
    reader, writer = gguf.GGUFReader(floats), gguf.GGUFWriter(tmp_path / "blocks.gguf", family)
    for key, field in reader.fields.items():
        if key.startswith(family):
            writer.add_key_value(key, field.contents(), field.types[0])
    for tensor in reader.tensors:
        kind = Format.F32 if len(tensor.shape) == 1 else Format.Q8_0 if "embd" in tensor.name else Format[name]
        writer.add_tensor(
            tensor.name, gguf.quantize(gguf.dequantize(tensor.data, tensor.tensor_type), kind), None, kind
        )
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    np.testing.assert_array_equal(logits(floats, quantise=bits), logits(tmp_path / "blocks.gguf"))


def test_gpt2s_safetensors_are_transposed_as_they_are_quantised(tmp_path):
    source = write(tmp_path / "floats.gguf", "gpt2", layers=1)
    parts = {"token_embd": "wte", "position_embd": "wpe", "output_norm": "ln_f", "blk": "h", "attn_norm": "ln_1"}
    parts |= {"attn_qkv": "attn.c_attn", "attn_output": "attn.c_proj", "ffn_norm": "ln_2"}
    parts |= {"ffn_up": "mlp.c_fc", "ffn_down": "mlp.c_proj"}
    weights = {}
    for tensor in gguf.GGUFReader(source).tensors:
        name = ".".join(parts.get(part, part) for part in tensor.name.split("."))
        weights[name] = np.array(tensor.data.T if name.startswith("h.") else tensor.data)
    tw.save_tensors(tmp_path / "model.safetensors", weights)
    config = {"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"], "n_layer": 1, "n_head": 4}
    (tmp_path / "config.json").write_text(json.dumps(config))
    np.testing.assert_array_equal(logits(tmp_path, quantise=4), logits(source, quantise=4))


def test_only_floats_are_quantised_and_only_to_8_or_4_bits(q4, tmp_path):
    with pytest.raises(tw.TensorweftError, match="quantised already"):
        tw.load(q4, quantise=4)
    with pytest.raises(tw.TensorweftError, match="to 3 bits"):
        tw.load(write(tmp_path / "floats.gguf", layers=1), quantise=3)


def test_lora_over_blocks_learns_as_over_the_floats_that_they_stand_for(tmp_path):
    ids = np.array([TOKENS])

    def losses(path, **options):
        model = Pretrained(path, lora=Lora(4), **options)
        trainer = Trainer(
            model, [ids, ids * 0 + 1], loss=Loss.next_token(), optimizer=Optimizer.sgd(0.05), device="cpu"
        )
        found = [trainer.step([ids, ids * 0 + 1], ids).loss for _ in range(6)]
        model.save_adapter(tmp_path / "adapter", trainer.weights())
        with pytest.raises(tw.TensorweftError, match="save the adapters"):
            model.save(tmp_path / "whole", trainer.weights())
        return found

    floats = write(tmp_path / "floats.gguf", "llama", "Q4_0", "Q8_0", widened=True)
    expected = losses(floats)
    assert expected[-1] < expected[0] - 0.2
    assert losses(write(tmp_path / "blocks.gguf", "llama", "Q4_0", "Q8_0")) == pytest.approx(expected, abs=0.02)
    assert losses(floats, quantise=8) == pytest.approx(expected, abs=0.02)


def test_the_other_commands_take_it_and_its_export_runs_in_onnx_runtime(weft, q4, tmp_path):
    launches = weft("inspect", q4, "--generate", "--past", 100, "--device", "cpu")["launches"]
    assert sum(launch["bytes"] for launch in launches) < 1.5 * q4.stat().st_size
    assert weft("bench", q4, "--shape", "input_ids=1x4", "--shape", "attention_mask=1x4", "--device", "cpu")
    tw.load(q4, "cpu").export(tmp_path / "model.onnx")
    feed = {"input_ids": np.array([TOKENS]), "attention_mask": np.ones((1, len(TOKENS)), np.int64)}
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    assert relative_error(found[0], logits(write(tmp_path / "f32.gguf", "llama", "Q4_K", "Q6_K", widened=True))) < 1e-5
