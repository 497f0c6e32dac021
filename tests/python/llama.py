"""A tiny decoder like Llama: 4-bit weights, rotary embedding, two heads for each KV head, and a gated MLP."""

from typing import Any

import numpy as np
import onnx
from cases import written
from numpy.typing import NDArray

LAYERS = 2
WIDTH, HIDDEN, VOCABULARY, BLOCK = 64, 96, 64, 32
# K and N of each projection.
PROJECTIONS = {
    "q": (WIDTH, WIDTH),
    "k": (WIDTH, 32),
    "v": (WIDTH, 32),
    "o": (WIDTH, WIDTH),
    "gate": (WIDTH, HIDDEN),
    "up": (WIDTH, HIDDEN),
    "down": (HIDDEN, WIDTH),
}

# As PyTorch exports them. `#` stands for the name of a value, and `@` for the layer.
NORM = """
    #_square = Pow(#, two) #_mean = ReduceMean(#_square, last) #_safe = Add(#_mean, epsilon) #_root = Sqrt(#_safe)
    #_inverse = Reciprocal(#_root) #_unit = Mul(#, #_inverse) #_normal = Mul(#_gain, #_unit)
"""
SPLIT = " #_heads = Reshape(#, heads) #_split = Transpose<perm = [0, 2, 1, 3]>(#_heads)"
ROTATE = """
    #_low = Slice(#_split, start, half, last) #_high = Slice(#_split, half, far, last) #_minus = Neg(#_high)
    #_swapped = Concat<axis = -1>(#_minus, #_low) #_cos = Mul(#_split, cos) #_sin = Mul(#_swapped, sin)
    #_rotated = Add(#_cos, #_sin)
"""
REPEAT = """
    #_spaced = Unsqueeze(#_all, third) #_spread = Expand(#_spaced, twice) #_repeated = Reshape(#_spread, all_heads)
"""
ANGLES = """
    places = Cast<to = 1>(rows) angles = Mul(places, frequencies) both = Concat<axis = -1>(angles, angles)
    cos = Cos(both) sin = Sin(both)
"""
EXPORTED = (
    "".join(SPLIT.replace("#", name) for name in ("q@", "k@", "v@"))
    + "".join(ROTATE.replace("#", name) for name in ("q@", "k@"))
    + """
    k@_all = Concat<axis = -2>("past_key_values.@.key", k@_rotated) "present.@.key" = Identity(k@_all)
    v@_all = Concat<axis = -2>("past_key_values.@.value", v@_split) "present.@.value" = Identity(v@_all)
    """
    + "".join(REPEAT.replace("#", name) for name in ("k@", "v@"))
    + """
    flat@ = Reshape(k@_repeated, matrices) flipped@ = Transpose<perm = [0, 2, 1]>(flat@)
    keys@ = Reshape(flipped@, transposed) left@ = Mul(q@_rotated, scale) right@ = Mul(keys@, scale)
    scores@ = MatMul(left@, right@) biased@ = Add(scores@, bias) weights@ = Softmax(biased@)
    mixed@ = MatMul(weights@, v@_repeated) back@ = Transpose<perm = [0, 2, 1, 3]>(mixed@)
    attended@ = Reshape(back@, joined)
    """
)
# As ONNX Runtime's model builder writes it, with the biases that Qwen has.
FUSED = """
    q@_biased = Add(q@, q@_bias) k@_biased = Add(k@, k@_bias) v@_biased = Add(v@, v@_bias)
    attended@, "present.@.key", "present.@.value" = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, do_rotary = 1>(q@_biased, k@_biased, v@_biased,
        "past_key_values.@.key", "past_key_values.@.value", lasts, total, cosines, sines)
"""
BLOCKS = {"exported_llama": EXPORTED, "fused_llama": FUSED}


def projection(name: str, x: str) -> str:
    k, n = PROJECTIONS[name]
    sizes = f"K = {k}, N = {n}, bits = 4, block_size = {BLOCK}"
    return f" {name}@ = com.microsoft.MatMulNBits<{sizes}>({x}, {name}@_quantised, {name}@_scales)"


def layer(attention: str) -> str:
    return "".join(
        [
            NORM.replace("#", "x@"),
            *(projection(name, "x@_normal") for name in "qkv"),
            attention,
            projection("o", "attended@"),
            " y@ = Add(x@, o@)",
            NORM.replace("#", "y@"),
            *(projection(name, "y@_normal") for name in ("gate", "up")),
            " open@ = Sigmoid(gate@) silu@ = Mul(gate@, open@) gated@ = Mul(silu@, up@)",
            projection("down", "gated@"),
        ]
    )


def weights() -> dict[str, NDArray[Any]]:
    rng = np.random.default_rng(4)
    floats = {"words": rng.normal(size=(VOCABULARY, WIDTH)), "out": rng.normal(size=(WIDTH, VOCABULARY))}
    quantised = {}
    for number in range(LAYERS):
        floats |= {f"{name}{number}_gain": rng.uniform(0.5, 1.5, WIDTH) for name in "xy"}
        for name, (k, n) in PROJECTIONS.items():
            blocks = k // BLOCK
            quantised[f"{name}{number}_quantised"] = rng.integers(0, 256, (n, blocks, BLOCK // 2), np.uint8)
            floats[f"{name}{number}_scales"] = rng.normal(size=n * blocks) / 25
            floats[f"{name}{number}_bias"] = rng.normal(size=n) / 4
    frequencies = 100.0 ** -(np.arange(8) / 8)
    angles = np.outer(np.arange(512), frequencies)
    floats |= {"frequencies": frequencies, "cosines": np.cos(angles), "sines": np.sin(angles)}
    return quantised | {name: array.astype(np.float32) for name, array in floats.items()}


def llama(form: str, masks: str) -> onnx.ModelProto:
    """`masks` makes `rows`, `bias`, `lasts` and `total` of the mask and the positions."""
    body = masks + ANGLES + " x0 = Gather(words, input_ids)"
    for number in range(LAYERS):
        body += f"{layer(BLOCKS[form])} x{number + 1} = Add(y@, down@)".replace("@", str(number))
    kv_caches = [f"{number}.{kind}" for number in range(LAYERS) for kind in ("key", "value")]
    inputs = "".join(f', float[b, 2, past, 16] "past_key_values.{name}"' for name in kv_caches)
    outputs = "".join(f', float[b, 2, all, 16] "present.{name}"' for name in kv_caches)
    ports = f"(int64[b, new] input_ids, int64[b, all] attention_mask, int64[b, new] position_ids{inputs})"
    ports += f" => (float[b, new, {VOCABULARY}] logits{outputs})"
    floats = {"two": 2, "epsilon": 1e-5, "scale": 0.5, "nothing": 0, "masked": -3e38}
    indices = {"origin": 0, "one": 1, "last": [-1], "start": [0], "half": [8], "far": [2**63 - 1], "third": [2]}
    shapes = {"heads": [0, 0, -1, 16], "twice": [1, 1, 2, 1, 1], "all_heads": [1, 4, -1, 16], "joined": [0, 0, -1]}
    shapes |= {"matrices": [4, -1, 16], "transposed": [1, 4, 16, -1]}
    numbers = {name: np.float32(number) for name, number in floats.items()} | indices | shapes
    model: onnx.ModelProto = written(
        f"{ports} {{ {body} logits = MatMul(x{LAYERS}, out) }}", **weights(), **numbers
    ).model
    return model
