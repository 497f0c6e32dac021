"""Tiny decoders with seeded weights, in the forms that exporters give them, and ONNX Runtime's greedy tokens."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
from cases import onnx_runtime, written
from installed import absent
from llama import BLOCKS, llama
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<end>", "<user>", "<bot>", *(f"w{number}" for number in range(61))]
CACHES = [f"{layer}.{kind}" for layer in range(2) for kind in ("key", "value")]

# Keys and values are joined to the KV cache, and a bias is made of the mask and the positions.
JOINED = """
    q@ = Reshape(queries@, heads) k@ = Reshape(keys@, heads) v@ = Reshape(values@, heads)
    qt@ = Transpose<perm = [0, 2, 1, 3]>(q@) kt@ = Transpose<perm = [0, 2, 1, 3]>(k@)
    vt@ = Transpose<perm = [0, 2, 1, 3]>(v@)
    "present.@.key" = Concat<axis = 2>("past_key_values.@.key", kt@)
    "present.@.value" = Concat<axis = -2>("past_key_values.@.value", vt@)
    transposed@ = Transpose<perm = [0, 1, 3, 2]>("present.@.key") scores@ = MatMul(qt@, transposed@)
    biased@ = Add(scores@, bias)
    weights@ = Softmax(biased@) mixed@ = MatMul(weights@, "present.@.value")
    back@ = Transpose<perm = [0, 2, 1, 3]>(mixed@) attended@ = Reshape(back@, flat)
"""
BIAS = """
    columns = CumSum<exclusive = 1>(attention_mask, one) rows = Unsqueeze(position_ids, last)
    seen = LessOrEqual(columns, rows)
    bias = Where(seen, nothing, masked)
"""
# The same for a batch of any size.
BATCHED_BIAS = """
    counted = CumSum<exclusive = 1>(attention_mask, one) second = Constant<value_ints = [1]>()
    columns = Unsqueeze(counted, second) rows = Unsqueeze(position_ids, last) seen = LessOrEqual(columns, rows)
    for_all_heads = Unsqueeze(seen, second) bias = Where(for_all_heads, nothing, masked)
"""
# transformers looks each key up in the mask, by coordinates that provably fit.
GATHERED_MASK = """
    counted = Range(origin, length, one) keys_at = Unsqueeze(counted, last) coordinates = Shape(keys_at)
    rows_at = Expand(origin, coordinates) pairs = Concat<axis = -1>(rows_at, keys_at)
    kept = GatherND(attention_mask, pairs)
    columns = CumSum<exclusive = 1>(kept, origin) rows = Unsqueeze(position_ids, last)
    seen = LessOrEqual(columns, rows)
    bias = Where(seen, nothing, masked)
"""
# One op holds the KV cache, and its lengths come from the mask.
GROUPED = """
    attended@, "present.@.key", "present.@.value" = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
        queries@, keys@, values@, "past_key_values.@.key", "past_key_values.@.value", lasts, total)
"""
LENGTHS = """
    counts = ReduceSum(attention_mask, last) before = Sub(counts, one) lasts = Cast<to = 6>(before)
    sizes = Shape(attention_mask) length = Gather(sizes, one) total = Cast<to = 6>(length)
"""
UNCACHED = """
    attended@ = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(queries@, keys@, values@)
"""
PLAIN = {"joined": (BIAS, JOINED), "grouped": (LENGTHS, GROUPED), "uncached": ("", UNCACHED)}
FORMS = [*PLAIN, *BLOCKS]
PLAIN["batched"] = (BATCHED_BIAS, JOINED)


def decoder(form):
    if form == "gathered_mask":
        return llama("exported_llama", LENGTHS + GATHERED_MASK)
    if form in BLOCKS:
        return llama(form, BIAS + LENGTHS)
    rng, (head, attention) = np.random.default_rng(3), PLAIN[form]
    shapes = {
        "words": (64, 32),
        "places": (512, 32),
        "out": (32, 64),
        **{f"w{of}{layer}": (32, 32) for of in "qkv" for layer in "01"},
    }
    weights = {
        name: np.float32(rng.normal(size=shape) / (4 if name[-1] in "01" else 1)) for name, shape in shapes.items()
    }
    body = head + "word = Gather(words, input_ids) place = Gather(places, position_ids) x0 = Add(word, place)"
    for layer in range(2):
        text = " queries@ = MatMul(x@, wq@) keys@ = MatMul(x@, wk@) values@ = MatMul(x@, wv@)" + attention
        body += f"{text} x{layer + 1} = Add(x@, attended@)".replace("@", str(layer))
    kv_caches = CACHES * (form != "uncached")
    inputs = "".join(f', float[b, 2, past, 16] "past_key_values.{name}"' for name in kv_caches)
    outputs = "".join(f', float[b, 2, all, 16] "present.{name}"' for name in kv_caches)
    ports = f"(int64[b, new] input_ids, int64[b, all] attention_mask, int64[b, new] position_ids{inputs})"
    ports += f" => (float[b, new, 64] logits{outputs})"
    numbers = {
        "heads": [0, 0, 2, 16],
        "flat": [0, 0, 32],
        "one": 1,
        "last": [-1],
        "nothing": np.float32(0),
        "masked": np.float32(-3e38),
    }
    return written(f"{ports} {{ {body} logits = MatMul(x2, out) }}", **weights, **numbers).model


def save(folder, form):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(decoder(form), folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(WORDS[:3])
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def greedy(form, prompt, count):
    """Each token comes from a run over the whole text, with an empty KV cache."""
    session, text = onnx_runtime(decoder(form)), list(prompt)
    for _ in range(count):
        feed = {port.name: np.zeros((1, 2, 0, 16), np.float32) for port in session.get_inputs()}
        feed |= {
            "input_ids": np.array([text]),
            "attention_mask": np.ones((1, len(text)), np.int64),
            "position_ids": np.arange(len(text))[None],
        }
        text.append(int(session.run(["logits"], feed)[0][0, -1].argmax()))
    return text[len(prompt) :]


def generate_tokens(model, device, requests, encoder=None):
    """The answers of the Rust token loop, through tests/src/bin/generate_tokens.rs. An error is its message."""
    command = [Path(os.environ["WEFT"]).with_name("generate_tokens"), model, device, *filter(None, [encoder])]
    done = subprocess.run(command, input=json.dumps(requests), capture_output=True, text=True)
    if device == "wgpu" and "is not available" in done.stderr:
        absent("lavapipe", done.stderr)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
