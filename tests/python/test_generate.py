"""`weft generate`, against greedy tokens from ONNX Runtime."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from cases import written
from language_models import FORMS, WORDS, greedy, save
from llama import BLOCKS, LAYERS
from token_loop import assert_warm_tokens_stay_on_the_device
from tokenizers import Tokenizer, processors


def spelt(tokens):
    return " ".join(WORDS[token] for token in tokens if token > 2)


def generate(*args):
    return subprocess.run([os.environ["WEFT"], "generate", *args, "--device", "cpu"], capture_output=True, text=True)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("form", FORMS)
def test_greedy_tokens_are_those_of_onnx_runtime(weft, tmp_path, form, device):
    save(tmp_path, form)
    # The long prompt is prefilled in two chunks.
    for prompt in [[7], [5, 9, 33], [3 + at * at % 61 for at in range(300)]]:
        report = weft("generate", tmp_path, "--prompt", spelt(prompt), "--max-tokens", 24, "--device", device)
        assert report["tokens"] == greedy(form, prompt, 24)
        assert (report["text"].strip(), report["ended"]) == (spelt(report["tokens"]), False)
        assert report["tokens_per_second"] > 0


@pytest.mark.parametrize("form", FORMS)
def test_the_text_is_streamed_and_a_slow_path_is_announced(tmp_path, form):
    done = generate(save(tmp_path, form), "--prompt", "w4 w5", "--max-tokens", "6")
    assert done.stdout == f" {spelt(greedy(form, [7, 8], 6))}\n"
    assert ("whole text again" in done.stderr, "copied" in done.stderr) == (form == "uncached", False)


def test_a_chat_model_gets_its_template_and_stops_at_its_end(weft, tmp_path):
    expected = greedy("joined", [1, 5, 1, 9, 2], 8)
    template = "{% for turn in messages %}<user>{{ turn.content }}{% endfor %}{{ '<bot>' if add_generation_prompt }}"
    settings = {"chat_template": template, "eos_token": {"content": WORDS[expected[5]]}}
    (save(tmp_path, "joined") / "tokenizer_config.json").write_text(json.dumps(settings))
    for flags in [["--system", "w2", "--prompt", "w6"], ["--prompt", "<user>w2<user>w6<bot>"]]:
        report = weft("generate", tmp_path, *flags, "--device", "cpu")
        assert (report["tokens"], report["ended"]) == (expected[: expected.index(expected[5])], True)
    assert weft("generate", tmp_path, "--prompt", "w6", "--raw", "--device", "cpu")["prompt_tokens"] == 1


@pytest.mark.parametrize(
    "name, section", [("generation_config.json", None), ("genai_config.json", "model"), ("config.json", "text_config")]
)
def test_an_end_token_is_found_in_each_file(weft, tmp_path, name, section):
    expected = greedy("joined", [7, 8], 8)
    ends = {"eos_token_id": [expected[5]]}
    (save(tmp_path, "joined") / name).write_text(json.dumps({section: ends} if section else ends))
    report = weft("generate", tmp_path, "--prompt", "w4 w5", "--device", "cpu")
    assert (report["tokens"], report["ended"]) == (expected[: expected.index(expected[5])], True)


def test_the_generation_config_s_filters_apply(weft, tmp_path):
    def text(**settings):
        (save(tmp_path, "joined") / "generation_config.json").write_text(json.dumps(settings))
        return [7, 8, *weft("generate", tmp_path, "--prompt", "w4 w5", "--max-tokens", 20, "--device", "cpu")["tokens"]]

    def repeats(tokens, size):
        ngrams = list(zip(*(tokens[start:] for start in range(size))))
        return len(set(ngrams)) < len(ngrams)

    plain = [7, 8, *greedy("joined", [7, 8], 20)]
    assert repeats(plain, 1) and not repeats(text(no_repeat_ngram_size=1), 1)
    assert not repeats(text(repetition_penalty=1e6), 1)
    assert plain[-1] not in text(suppress_tokens=[plain[-1]])[2:]
    (tmp_path / "generation_config.json").write_text('{"guidance_scale": 2}')
    assert "guidance_scale" in generate(tmp_path, "--prompt", "w4").stderr


@pytest.mark.parametrize("prompt, tokens", [("w4", [0, 7]), ("<user>w4", [0, 1, 7]), ("<end>w4", [0, 7])])
def test_a_raw_prompt_has_one_bos(weft, tmp_path, prompt, tokens):
    path = str(save(tmp_path, "joined") / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.post_processor = processors.TemplateProcessing("<end> $A", special_tokens=[("<end>", 0)])
    tokenizer.save(path)
    report = weft("generate", tmp_path, "--prompt", prompt, "--raw", "--max-tokens", 6, "--device", "cpu")
    assert (report["prompt_tokens"], report["tokens"]) == (len(tokens), greedy("joined", tokens, 6))


def test_a_seed_repeats_a_sample(weft, tmp_path):
    flags = [save(tmp_path, "joined"), "--prompt", "w1", "--max-tokens", 20, "--temperature", 30, "--device", "cpu"]
    texts = [weft("generate", *flags, *more)["text"] for more in [["--seed", 1], ["--seed", 1], ["--seed", 2], [], []]]
    assert texts[0] == texts[1] and len(set(texts)) == 4
    assert weft("generate", *flags, "--top-k", 1)["tokens"] == greedy("joined", [4], 20)


@pytest.mark.parametrize("target", ["wgsl", "ptx"])
@pytest.mark.parametrize("form", BLOCKS)
def test_a_decoder_layer_is_seven_launches(weft, tmp_path, form, target):
    report = weft("inspect", save(tmp_path, form), "--generate", "--emit", target, "--out", tmp_path / "kernels")
    kinds = [launch["kernel"].rsplit("_", 1)[0].removeprefix("quantised_") for launch in report["launches"]]
    # The last layer, which computes no mask or angles, and then the logits.
    layer = ["gemv", "updates", "flash_decoding", "attention_join", "gemv", "gemv", "gemv"]
    assert kinds[-9:] == [*layer, "gemv", "sample"]
    assert report["kernel_launches"] <= 7 * LAYERS + 14
    assert report["input_shapes"]["past_key_values.0.key"] == [1, 2, 31, 16]


@pytest.mark.parametrize("form", BLOCKS)
def test_the_cpu_copies_no_cache(weft, tmp_path, form):
    def bytes_moved(past):
        report = weft("inspect", save(tmp_path, form), "--generate", "--past", past, "--device", "cpu")
        return sum(launch["bytes"] for launch in report["launches"] if launch["kernel"] != "attention")

    # A mask grows with the length. One KV cache of one layer grows by 128 bytes a token.
    assert bytes_moved(201) - bytes_moved(1) < 200 * 128


def test_warm_tokens_stay_on_the_device(weft, tmp_path):
    assert_warm_tokens_stay_on_the_device(lambda *args: weft("generate", *args, "--device", "wgpu"), tmp_path, 0)


@pytest.mark.parametrize("form", ["joined", "uncached"])
@pytest.mark.parametrize("more", [[], ["--top-k", 20, "--top-p", 0.8]], ids=["temperature", "cut"])
def test_a_seed_gives_the_same_sample_on_each_device(weft, tmp_path, form, more):
    flags = [save(tmp_path, form), "--prompt", "w1", "--max-tokens", 12, "--temperature", 30, "--seed", 5, *more]
    on_cpu, on_gpu = (weft("generate", *flags, "--device", device) for device in ("cpu", "wgpu"))
    assert on_cpu["tokens"] == on_gpu["tokens"] != greedy(form, [4], 12)
    assert on_gpu["last_token_counts"]["bytes_read_back"] == 8


def test_the_model_s_length_is_kept_to(weft, tmp_path):
    (save(tmp_path, "joined") / "config.json").write_text('{"n_positions": 5}')
    assert len(weft("generate", tmp_path, "--prompt", "w1 w2", "--device", "cpu")["tokens"]) == 3
    assert "room for 5" in generate(tmp_path, "--prompt", "w1 " * 5).stderr


@pytest.mark.parametrize(
    "flags, cause",
    [
        (["--prompt", ""], "no tokens"),
        (["--prompt", "w1", "--top-p", "2"], "top-p is 2"),
        (["--prompt", "w1", "--system", "w2"], "no chat template"),
        (["--prompt", "w1 " * 513], "indexes an axis of size 512"),
        (["--prompt", "w1", "--max-tokens", "99999999999999"], "fewer tokens"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_explained(tmp_path, flags, cause):
    done = generate(save(tmp_path, "joined"), *flags)
    assert done.returncode == 2 and cause in done.stderr, done.stderr


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize(
    "declared, axis, window",
    [("b, past, 1, 1", 1, 99), ("past, b, 1, 1", 0, 99), ("b, heads, past, size", 2, 99), ("b, 1, past, 1", 2, 4)],
)
def test_a_cache_may_lie_any_way_or_slide(weft, tmp_path, declared, axis, window, device):
    """The next token is the sum of the last few, modulo 61, plus 3."""
    present = declared.replace("past", "all")
    ports = (
        f"(int64[b, new] input_ids, float[{declared}] past_0) => (float[1, 1, 64] logits, float[{present}] present_0)"
    )
    trim = "present_0 = Slice(all, first, far, axis)" if window < 99 else "present_0 = Identity(all)"
    body = f"""f = Cast<to = 1>(input_ids) one = Reshape(f, shape) k = Expand(one, heads)
        all = Concat<axis = {axis}>(past_0, k)
        {trim} total = ReduceSum<keepdims = 0>(present_0) whole = Cast<to = 7>(total) at = Mod(whole, count)
        row = Gather(table, at) logits = Reshape(row, out)"""
    heads = 2 if "heads" in declared else 1
    numbers = {"shape": [-1 if at == axis else 1 for at in range(4)], "heads": [1, heads, 1, 1], "count": 61}
    numbers |= {"first": [-window], "far": [2**63 - 1], "axis": [axis], "out": [1, 1, 64]}
    model = written(f"{ports} {{ {body} }}", table=np.eye(64, k=3, dtype=np.float32), **numbers).model
    onnx.save(model, save(tmp_path, "joined") / "model.onnx")
    text = [7, 9, 30]
    for _ in range(8):
        text.append(heads * sum(text[-window:]) % 61 + 3)
    report = weft("generate", tmp_path, "--prompt", spelt(text[:3]), "--max-tokens", 8, "--device", device)
    assert report["tokens"] == text[3:]
