"""GGUF files with seeded weights, written by llama.cpp's `gguf` package.

python gguf_files.py      records in gguf.json what llama.cpp makes of them. It needs llama-cpp-python
"""

import json
import tempfile
from collections import Counter
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Format

RECORD = Path(__file__).with_name("gguf.json")
WIDTH, HEADS, KV_HEADS, HEAD_SIZE, CONTEXT = 256, 4, 2, 64, 128
FAMILIES = ["llama", "qwen2", "qwen3", "gemma3", "gpt2"]
VARIANTS = {
    "llama": ("llama", {}),
    "llama 3": ("llama", {"divisors": True, "tied": False}),
    "linear": ("llama", {"keys": {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}}),
    "yarn": (
        "qwen2",
        {"keys": {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 32}},
    ),
    **{family: (family, {}) for family in FAMILIES[1:]},
}
TOKENIZERS = ["default", "gpt-2", "smollm", "qwen2", "llama-bpe", "tekken", "sentencepiece"]
TEXTS = [
    "It's 1234567 o'clock, and they'LL say:  hello,\n\n  world!  ",
    " naïve café 猫猫 a+b=c <|im_start|>the CamelCase/path\r\nthe cat<tool> sat",
]
TOKENS = [5 + 37 * at * at % 250 for at in range(24)]
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>bot\n"
# Where a block has its scales of f16.
HALVES = {
    **dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    **{"Q2_K": (80, 82), "Q3_K": (108,), "Q6_K": (208,)},
}


def stored(rng, name, rows, columns):
    """A matrix in this format, whose weights have a deviation near 1 / sqrt(columns)."""
    if name not in HALVES:
        return gguf.quantize(np.float32(rng.normal(size=(rows, columns)) / columns**0.5), Format[name])
    weights, size = gguf.GGML_QUANT_SIZES[Format[name]]
    blocks = rng.integers(0, 256, (rows * columns // weights, size), np.uint8)

    def set_halves(values):
        for at in HALVES[name]:
            blocks[:, at : at + 2] = np.float16(values).reshape(-1, 1).view(np.uint8)

    set_halves(np.ones(len(blocks)))
    deviation = np.sqrt(np.mean(gguf.dequantize(blocks[:64], Format[name]) ** 2))
    set_halves(rng.choice([-1, 1], len(blocks)) * rng.uniform(0.5, 1.5, len(blocks)) / deviation / columns**0.5)
    return blocks.reshape(rows, -1)


def merges_of(symbols):
    """BPE's merges for a text that is not cut into words, so that they cross the cuts of any pre-tokenizer."""
    merges = []
    while len(merges) < 60:
        (left, right), _ = Counter(zip(symbols, symbols[1:])).most_common(1)[0]
        merges.append((left, right))
        symbols = "\0".join(["", *symbols, ""]).replace(f"\0{left}\0{right}\0", f"\0{left}{right}\0").split("\0")[1:-1]
    return merges


def add_tokenizer(writer, kind):
    """Gives the number of tokens."""
    text = "".join(TEXTS)
    special = {"<unk>": 2, "<|im_start|>": 3, "<|im_end|>": 3, "<tool>": 4}
    if kind == "sentencepiece":
        text = text.replace(" ", "▁").replace("猫", "")
        merges = merges_of(list(text))
        tokens = special | {f"<0x{byte:02X}>": 6 for byte in range(256)} | dict.fromkeys(text, 1)
    else:
        letters = gguf.vocab.bytes_to_unicode()
        merges = merges_of([letters[byte] for byte in text.encode()])
        tokens = special | dict.fromkeys(letters.values(), 1)
        writer.add_tokenizer_pre(kind)
        writer.add_token_merges([" ".join(pair) for pair in merges])
    tokens |= {left + right: 1 for left, right in merges if left + right not in tokens}
    writer.add_tokenizer_model("llama" if kind == "sentencepiece" else "gpt2")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([-float(number) for number in range(len(tokens))])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_chat_template(TEMPLATE)
    return len(tokens)


def layer_shapes(family):
    """Those of the matrices and the norms' weights, and the names of the layers that have biases."""
    keys, hidden = KV_HEADS * HEAD_SIZE, 2 * WIDTH
    shapes = {"attn_norm": (WIDTH,), "attn_output": (WIDTH, WIDTH), "ffn_norm": (WIDTH,)}
    shapes |= {"ffn_up": (hidden, WIDTH), "ffn_down": (WIDTH, hidden)}
    if family == "gpt2":
        return shapes | {"attn_qkv": (3 * WIDTH, WIDTH)}, [*shapes, "attn_qkv"]
    shapes |= {"attn_q": (WIDTH, WIDTH), "attn_k": (keys, WIDTH), "attn_v": (keys, WIDTH), "ffn_gate": (hidden, WIDTH)}
    if family in ("qwen3", "gemma3"):
        shapes |= {"attn_q_norm": (HEAD_SIZE,), "attn_k_norm": (HEAD_SIZE,)}
    if family == "gemma3":
        shapes |= {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}
    return shapes, ["attn_q", "attn_k", "attn_v"] if family == "qwen2" else []


def write(path, family="llama", linear="F32", embedding="F32", *, widened=False, tokenizer="smollm", **more):
    """`widened` writes the same weights in F32."""
    rng = np.random.default_rng(more.get("seed", 0))
    layers = more.get("layers", 6 if family == "gemma3" else 2)
    writer = gguf.GGUFWriter(path, family, split_max_tensors=more.get("split", 0))
    keys = {"context_length": CONTEXT, "embedding_length": WIDTH, "block_count": layers}
    keys |= {"feed_forward_length": 2 * WIDTH, "attention.head_count": HEADS}
    if family == "gpt2":
        keys |= {"attention.layer_norm_epsilon": 1e-5}
    else:
        keys |= {"attention.head_count_kv": KV_HEADS, "attention.layer_norm_rms_epsilon": 1e-6, "rope.freq_base": 500.0}
    if family == "gemma3":
        keys |= {"attention.sliding_window": 8, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
    for key, value in (keys | more.get("keys", {})).items():
        {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}[type(value)](
            f"{family}.{key}", value
        )
    tokens = add_tokenizer(writer, tokenizer)

    def add(name, shape, kind=linear, has_bias=False):
        if len(shape) == 1:
            writer.add_tensor(f"{name}.weight", np.float32(rng.uniform(0.5, 1.5, shape) * more.get("norm_scale", 1)))
        elif widened:
            writer.add_tensor(f"{name}.weight", gguf.dequantize(stored(rng, kind, *shape), Format[kind]))
        else:
            writer.add_tensor(f"{name}.weight", stored(rng, kind, *shape), raw_dtype=Format[kind])
        if has_bias:
            writer.add_tensor(f"{name}.bias", np.float32(rng.normal(size=shape[0]) / 4))

    add("token_embd", (tokens, WIDTH), embedding)
    add("output_norm", (WIDTH,), has_bias=family == "gpt2")
    if not more.get("tied", True):
        add("output", (tokens, WIDTH))
    if family == "gpt2":
        add("position_embd", (CONTEXT, WIDTH), "F32")
    if more.get("divisors"):
        writer.add_tensor("rope_freqs.weight", np.float32(np.linspace(1, 8, HEAD_SIZE // 2)))
    shapes, biased = layer_shapes(family)
    for layer in range(layers):
        for name, shape in shapes.items():
            add(f"blk.{layer}.{name}", shape, has_bias=name in biased)
    for name in more.get("extra", []):
        add(name, (WIDTH,))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def sampled(logits):
    """What the record keeps of the logits after TOKENS."""
    return np.asarray(logits)[[0, 11, -1], ::40]


if __name__ == "__main__":
    from llama_cpp import Llama

    record = {"logits": {}, "tokens": {}}
    with tempfile.TemporaryDirectory() as folder:
        for name, (family, options) in VARIANTS.items():
            path = str(write(f"{folder}/model.gguf", family, **options))
            model = Llama(path, n_ctx=CONTEXT, logits_all=True, type_k=0, type_v=0, use_mmap=False, verbose=False)
            model.eval(TOKENS)
            record["logits"][name] = sampled(model.scores[: len(TOKENS)]).astype(float).round(4).tolist()
        for name in TOKENIZERS:
            model = Llama(str(write(f"{folder}/model.gguf", tokenizer=name)), vocab_only=True, verbose=False)
            record["tokens"][name] = [model.tokenize(text.encode(), special=True) for text in TEXTS]
    RECORD.write_text(json.dumps(record) + "\n")
