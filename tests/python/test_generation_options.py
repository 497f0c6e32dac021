"""Speculative decoding, chats on the terminal, stop strings, log-probabilities, logits hooks and JSON schemas."""

import json
import os
import subprocess

import numpy as np
import pytest
import tensorweft as tw
from gguf_files import write

GREEDY = {"do_sample": False, "return_full_text": False}
SCHEMA = {
    "type": "object",
    "properties": {"size": {"type": "integer", "minimum": 3, "maximum": 40}, "kind": {"enum": ["cat", "dog"]}},
    "required": ["size", "kind"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def model(folder):
    return write(folder / "model.gguf", "llama", "Q4_0", "Q8_0")


@pytest.fixture(scope="module")
def generate(model):
    return tw.pipeline("text-generation", model, "cpu")


@pytest.mark.parametrize("sampling", [[], ["--temperature", 0.3, "--seed", 5], ["--min-p", 0.6, "--seed", 1]])
def test_guesses_change_no_token(weft, model, folder, sampling):
    def run(*more):
        arguments = [
            "--raw",
            "--prompt",
            "the cat, the cat, the",
            "--max-tokens",
            60,
            "--ignore-eos",
            "--device",
            "cpu",
        ]
        return weft("generate", model, *arguments, *sampling, *more)

    plain = run()
    stranger = write(folder / "stranger.gguf", seed=1, layers=1)
    for more in (["--prompt-lookup"], ["--draft", stranger], ["--draft", model]):
        assert run(*more)["tokens"] == plain["tokens"], more


def test_good_guesses_save_steps(weft, model):
    arguments = ["--raw", "--prompt", "the cat", "--max-tokens", 60, "--ignore-eos", "--device", "wgpu"]
    # Without layers to speak of, a tied embedding repeats its last token.
    model = write(model.with_name("echo.gguf"), layers=1, embedding="Q8_0", norm_scale=0.001)
    plain, guessed = (weft("generate", model, *arguments, *more) for more in ([], ["--prompt-lookup"]))
    assert guessed["tokens"] == plain["tokens"]
    assert guessed["counts"]["waits"] < plain["counts"]["waits"] / 3


def test_a_pipeline_takes_guesses_too(generate, model):
    assisted = tw.pipeline("text-generation", model, "cpu", assistant_model=model)
    for prompt in ["the cat", "the cat sat", "hello"]:
        plain = generate(prompt, max_new_tokens=20, **GREEDY)
        assert assisted(prompt, max_new_tokens=20, **GREEDY) == plain
        assert generate(prompt, max_new_tokens=20, prompt_lookup_num_tokens=10, **GREEDY) == plain


def test_without_a_prompt_each_line_is_a_turn_that_keeps_the_kv_cache(model, generate):
    command = [os.environ["WEFT"], "generate", model, "--max-tokens", "4", "--json", "--device", "cpu"]
    output = subprocess.run(command, input="hello\r\n\ncat\n", capture_output=True, text=True, check=True).stdout
    first, second = json.loads("[" + output.replace("\n}\n{", "\n},\n{") + "]")
    assert first["cached_tokens"] == 0
    assert second["cached_tokens"] >= first["prompt_tokens"] - len("bot\n")
    turns = [("user", "hello"), ("assistant", first["text"]), ("user", "cat")]
    chat = [{"role": role, "content": content} for role, content in turns]
    assert generate(chat, max_new_tokens=4, **GREEDY)[0]["generated_text"].startswith(second["text"])


def test_a_text_ends_before_a_stop_string(weft, model):
    arguments = ["generate", model, "--prompt", "cat", "--top-k", 50, "--seed", 2, "--max-tokens", 40, "--ignore-eos"]
    text = weft(*arguments)["text"]
    stop = next(text[at : at + 3] for at in range(9, len(text)) if text[at : at + 3].isprintable())
    stopped = weft(*arguments, "--stop", stop, "--stop", "never said")
    assert (stopped["text"], stopped["ended"]) == (text[: text.index(stop)], True)


def test_log_probabilities_are_those_of_the_logits(weft, generate, model):
    seen = []
    options = {"max_new_tokens": 3, "logprobs": 2, "logits_processor": lambda _, scores: seen.append(scores) or scores}
    steps = generate("cat", **options, **GREEDY)[0]["logprobs"]
    of_command = weft(
        "generate", model, "--raw", "--prompt", "cat", "--max-tokens", 3, "--logprobs", 2, "--device", "cpu"
    )
    assert len(steps) == 3
    for *found, (scores,) in zip(steps, of_command["logprobs"], seen):
        logs = scores - np.log(np.exp(scores).sum())
        for step in found:
            assert [step["id"], *(top["id"] for top in step["top_logprobs"])] == np.argsort(-logs)[[0, 0, 1]].tolist()
            assert step["logprob"] == pytest.approx(logs.max(), abs=1e-4)


def test_a_logits_processor_chooses_and_its_exception_comes_back(generate):
    def only_last(ids, scores):
        return np.where(np.arange(scores.size) == ids[0, -1], scores, -np.inf)

    assert generate("#", max_new_tokens=3, logits_processor=[only_last])[0]["generated_text"] == "####"
    with pytest.raises(ZeroDivisionError):
        generate("#", logits_processor=lambda ids, scores: 1 / 0)
    with pytest.raises(tw.TensorweftError, match="gave the shape"):
        generate("#", logits_processor=lambda ids, scores: None)


def assert_fits_schema(text):
    value = json.loads(text)
    assert list(value) == ["size", "kind"]
    assert 3 <= value["size"] <= 40
    assert value["kind"] in ("cat", "dog")


@pytest.mark.parametrize("tokenizer", ["smollm", "sentencepiece"])
def test_random_weights_write_json_that_fits_a_schema(weft, tmp_path, tokenizer):
    model = write(tmp_path / "model.gguf", tokenizer=tokenizer, layers=1)
    generate = tw.pipeline(
        "text-generation", model, "cpu", json_schema=SCHEMA, return_full_text=False, max_new_tokens=60
    )
    results = [*generate(["a", "the cat"], seed=1), generate("a", do_sample=False, num_beams=3)]
    for (result,) in results:
        assert_fits_schema(result["generated_text"])
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA), encoding="utf-8-sig")
    assert_fits_schema(weft("generate", model, "--prompt", "a", "--json-schema", tmp_path / "schema.json")["text"])
    with pytest.raises(tw.TensorweftError, match="the JSON schema cannot be used"):
        generate("a", json_schema={"type": "colour"})
