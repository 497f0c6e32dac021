"""Batches, filters, beams, turns and encoders in the token loop, against a plain loop over ONNX Runtime's logits."""

import functools

import numpy as np
import onnx
import pytest
from cases import onnx_runtime, written
from language_models import decoder, generate_tokens, greedy, save

FORMS = [("batched", "cpu"), ("batched", "wgpu"), ("grouped", "cpu"), ("uncached", "cpu")]
PROMPTS = [[7, 8, 9], [5], [33, 4, 4]]


@functools.cache
def session_of(form):
    return onnx_runtime(decoder(form))


def logits_after(form, text):
    feed = {port.name: np.zeros((1, 2, 0, 16), np.float32) for port in session_of(form).get_inputs()}
    feed |= {"input_ids": [text], "attention_mask": [[1] * len(text)], "position_ids": [list(range(len(text)))]}
    return session_of(form).run(["logits"], feed)[0][0, -1]


def best_beam(logits_of, prompt, beams, count):
    """With no stop token, all beams have one length."""
    best = [(0.0, [])]
    for _ in range(count):
        longer = []
        for score, tokens in best:
            logits = np.float64(logits_of(prompt + tokens))
            longer += [(score + log, [*tokens, at]) for at, log in enumerate(logits - np.logaddexp.reduce(logits))]
        best = sorted(longer, reverse=True)[:beams]
    return {"tokens": best[0][1], "stop": None, "score": pytest.approx(best[0][0] / count, abs=1e-4)}


@pytest.mark.parametrize(("form", "device"), FORMS)
def test_a_batch_is_its_texts_alone(tmp_path, form, device):
    alone = [greedy(form, prompt, 8) for prompt in PROMPTS]
    stop = alone[0][3]
    plain = {"prompts": PROMPTS, "options": {"max_new_tokens": 8, "eos_token_id": [stop]}}
    beams = {"prompts": PROMPTS, "options": {"max_new_tokens": 6, "num_beams": 3}}
    stopped, searched = generate_tokens(save(tmp_path, form), device, [plain, beams])
    assert [text["tokens"] for text in stopped] == [tokens[: [*tokens, stop].index(stop)] for tokens in alone]
    assert [text["stop"] for text in stopped] == [stop if stop in tokens else None for tokens in alone]
    assert searched == [best_beam(functools.partial(logits_after, form), prompt, 3, 6) for prompt in PROMPTS]


def penalise(text, made, logits):
    logits[text] = np.where(logits[text] < 0, logits[text] * 3, logits[text] / 3)


def ban(tokens):
    return lambda text, made, logits: logits.put(tokens(text, made), -np.inf)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_each_filter(tmp_path, device):
    prompt = [7, 8, 9]
    first, second, *_ = plain = greedy("batched", prompt, 40)
    filters = [
        ({"repetition_penalty": 3}, penalise),
        ({"no_repeat_ngram_size": 2}, ban(lambda text, _: [b for a, b in zip(text, text[1:]) if a == text[-1]])),
        ({"suppress_tokens": [second, 9999]}, ban(lambda *_: [second])),
        ({"begin_suppress_tokens": [first]}, ban(lambda _, made: [first] * (made == 0))),
        ({"bad_words_ids": [[first, second]]}, ban(lambda text, _: [second] * (text[-1] == first))),
        ({"min_new_tokens": 40, "eos_token_id": [second]}, ban(lambda *_: [second])),
        ({"forced_bos_token_id": 1}, lambda _, made, logits: logits.put([1] * (made == 0), np.inf)),
        ({"hook_bans_last_plus_prompt": True}, ban(lambda text, _: text[-1:])),
    ]
    requests = [{"prompts": [prompt], "options": options | {"max_new_tokens": 40}} for options, _ in filters]
    for (options, change), (found,) in zip(filters, generate_tokens(save(tmp_path, "batched"), device, requests)):
        text = list(prompt)
        for made in range(40):
            logits = logits_after("batched", text)
            change(text, made, logits)
            text.append(int(logits.argmax()))
        assert found["tokens"] == text[3:] != plain, options


def test_a_filter_that_changes_nothing_leaves_sampling_as_it_is(tmp_path):
    options = {"temperature": 3, "seed": 5, "max_new_tokens": 20}
    requests = [{"prompts": [[7]] * 2, "options": options | more} for more in ({}, {"suppress_tokens": [9999]})]
    plain, filtered = generate_tokens(save(tmp_path, "batched"), "cpu", requests)
    assert plain == filtered and plain[0] != plain[1]


@pytest.mark.parametrize(("form", "device"), FORMS)
def test_a_turn_keeps_the_kv_cache_of_what_it_shares(tmp_path, form, device):
    first = [5, 9, 33]
    # This one outgrows the KV cache.
    second = first + greedy(form, first, 4) + [3 + at * at % 61 for at in range(300)]
    prompts = [first, second, second[:100] + [1], second[:50]]
    (turns,) = generate_tokens(
        save(tmp_path, form), device, [{"prompts": prompts, "options": {"max_new_tokens": 4}, "turns": True}]
    )
    assert [turn["tokens"] for turn in turns] == [greedy(form, prompt, 4) for prompt in prompts]
    assert [turn["cached"] for turn in turns] == ([0] * 4 if form == "uncached" else [0, 6, 100, 49])


def test_nonsense_is_refused(tmp_path):
    refusals = [
        ([[1], []], {}, "no tokens"),
        ([[1]], {"suppress_tokens": list(range(64))}, "allow no token"),
        ([[1]], {"suppress_tokens": list(range(64)), "num_beams": 2}, "allow no token"),
        ([[1]], {"forced_bos_token_id": 64}, "has only 64"),
        ([[1]], {"num_beams": 2, "temperature": 1}, "beam search that samples"),
        ([[1], [64]], {}, "64"),
    ]
    requests = [{"prompts": prompts, "options": options} for prompts, options, _ in refusals]
    for (*_, message), answer in zip(refusals, generate_tokens(save(tmp_path, "batched"), "cpu", requests)):
        assert isinstance(answer, str) and message in answer


ENCODER = """(int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, n, 16] last_hidden_state) {
    last_hidden_state = Gather(words, input_ids) }"""
# One layer whose keys are its values. Only its last row is used, so it needs no causal mask.
ATTENDS = """
    past@ = Transpose<perm = [0, 2, 1]>(KEYS) scores@ = MatMul(x, past@) shares@ = Softmax(scores@)
    y@ = MatMul(shares@, KEYS) across@ = Transpose<perm = [0, 2, 1]>(MEMORY) raw@ = MatMul(y@, across@)
    masked@ = Add(raw@, bias) picks@ = Softmax(masked@) seen@ = MatMul(picks@, MEMORY) sum@ = Add(seen@, x)
    logits@ = MatMul(sum@, out)
"""
START = """x = Gather(words, input_ids) kept = Cast<to = 1>(encoder_attention_mask) logs = Log(kept)
    bias = Unsqueeze(logs, second)"""
GIVEN = "int64[b, new] input_ids, int64[b, n] encoder_attention_mask, float[b, n, 16] encoder_hidden_states"
PAST = 'float[b, past, 16] "past_key_values.0.decoder.key"'
PRESENT = 'float[b, new, 64] logits, float[b, all, 16] "present.0.decoder.key"'
JOIN = 'Concat<axis = 1>("past_key_values.0.decoder.key", x)'
PROJECT = "MatMul(encoder_hidden_states, cross)"


def attends(suffix, keys, memory):
    return ATTENDS.replace("@", suffix).replace("KEYS", keys).replace("MEMORY", memory)


DECODERS = {
    "uncached": f"""({GIVEN}) => (float[b, new, 64] logits) {{ {START} memory = {PROJECT}
        {attends("", "x", "memory")} }}""",
    "cached": f"""({GIVEN}, {PAST}) => ({PRESENT}) {{ {START} memory = {PROJECT}
        "present.0.decoder.key" = {JOIN} {attends("", '"present.0.decoder.key"', "memory")} }}""",
    "merged": f"""({GIVEN}, {PAST}, float[b, m, 16] "past_key_values.0.encoder.key", bool[1] use_cache_branch)
        => ({PRESENT}, float[b, m, 16] "present.0.encoder.key") {{ {START}
        logits, "present.0.decoder.key", "present.0.encoder.key" = If(use_cache_branch) <
            then_branch = later () => (float[b, new, 64] logits1, float[b, all, 16] keys1, float[0, 0, 16] memory1) {{
                keys1 = {JOIN} memory1 = Identity(empty) {attends("1", "keys1", '"past_key_values.0.encoder.key"')} }},
            else_branch = first () => (float[b, new, 64] logits0, float[b, new, 16] keys0, float[b, n, 16] memory0) {{
                keys0 = Identity(x) memory0 = {PROJECT} {attends("0", "keys0", "memory0")} }}> }}""",
}


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("form", DECODERS)
def test_a_decoder_attends_to_its_encoder(tmp_path, form, device):
    rng = np.random.default_rng(1)
    shapes = {"words": (64, 16), "cross": (16, 16), "out": (16, 64), "empty": (0, 0, 16)}
    weights = {name: np.float32(rng.normal(size=shape) / 2) for name, shape in shapes.items()}
    models = {
        name: written(text, **weights, second=[1]).model for name, text in (DECODERS | {"encoder": ENCODER}).items()
    }
    for name in (form, "encoder"):
        onnx.save(models[name], tmp_path / f"{name}.onnx")
    ids, mask = rng.integers(0, 64, (2, 5)), np.array([[1] * 5, [1, 1, 0, 0, 0]])
    np.savez(tmp_path / "inputs.npz", input_ids=ids, attention_mask=mask)
    peer = onnx_runtime(models["uncached"])

    def logits_of(row, text):
        feed = {"encoder_attention_mask": mask[[row]], "encoder_hidden_states": weights["words"][ids[[row]]]}
        return peer.run(None, feed | {"input_ids": [text]})[0][0, -1]

    prompts = [[0], [0, 9]]
    request = {"prompts": prompts, "inputs": str(tmp_path / "inputs.npz")}
    requests = [request | {"options": {"max_new_tokens": 6, "num_beams": beams}} for beams in (1, 3)]
    requests += [requests[0] | {"inputs": None}, requests[0] | {"prompts": [[0]]}]
    *answers, unencoded, too_few = generate_tokens(
        tmp_path / f"{form}.onnx", device, requests, tmp_path / "encoder.onnx"
    )
    for beams, texts in zip((1, 3), answers):
        expected = [best_beam(functools.partial(logits_of, row), prompts[row], beams, 6) for row in range(2)]
        assert [text["tokens"] for text in texts] == [text["tokens"] for text in expected]
    assert "has not been run" in unencoded and "encoded 2 inputs, and is given 1" in too_few
