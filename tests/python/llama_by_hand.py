"""A small Llama in the public API. Run with PyTorch, this prints what transformers gives for the same weights."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorweft as tw
from numpy.typing import NDArray

LAYERS, WIDTH, HIDDEN, VOCABULARY = 2, 64, 96, 50
HEADS, KV_HEADS, HEAD_DIM = 4, 2, 16
FREQUENCIES = np.float32(10_000.0 ** -(np.arange(0, HEAD_DIM, 2) / HEAD_DIM))


def seeded_weights() -> dict[str, NDArray[Any]]:
    """Under transformers' names."""
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": (VOCABULARY, WIDTH), "model.norm": (WIDTH,)}
    for layer in range(LAYERS):
        of_layer = {
            "input_layernorm": (WIDTH,),
            "self_attn.q_proj": (WIDTH, WIDTH),
            "self_attn.k_proj": (KV_HEADS * HEAD_DIM, WIDTH),
            "self_attn.v_proj": (KV_HEADS * HEAD_DIM, WIDTH),
            "self_attn.o_proj": (WIDTH, WIDTH),
            "post_attention_layernorm": (WIDTH,),
            "mlp.gate_proj": (HIDDEN, WIDTH),
            "mlp.up_proj": (HIDDEN, WIDTH),
            "mlp.down_proj": (WIDTH, HIDDEN),
        }
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in of_layer.items()}
    shapes["lm_head"] = (VOCABULARY, WIDTH)
    rng = np.random.default_rng(5)
    return {
        f"{name}.weight": np.float32(rng.uniform(-0.25, 0.25, shape) + (len(shape) == 1))
        for name, shape in shapes.items()
    }


def llama(input_ids: tw.Tensor) -> dict[str, tw.Tensor]:
    trace = tw.tracer()
    weights = {name: trace.parameter(name, value) for name, value in seeded_weights().items()}
    batch, tokens = input_ids.shape

    def linear(name: str, x: tw.Tensor) -> tw.Tensor:
        return x @ weights[f"{name}.weight"].transpose()

    def norm(name: str, x: tw.Tensor) -> tw.Tensor:
        return x.rms_norm(1e-6) * weights[f"{name}.weight"]

    def heads(x: tw.Tensor) -> tw.Tensor:
        """As [batch, KV heads, the heads that share one, tokens, head dim]."""
        return x.reshape(batch, tokens, KV_HEADS, -1, HEAD_DIM).permute(0, 2, 3, 1, 4)

    angles = (tw.arange(tokens) + trace.kv_length).cast("f32")[:, None] * FREQUENCIES

    def rotated(x: tw.Tensor) -> tw.Tensor:
        return x.rope(angles.cos(), angles.sin())

    x = weights["model.embed_tokens.weight"].take(0, input_ids)
    for number in range(LAYERS):
        layer = f"model.layers.{number}"
        y = norm(f"{layer}.input_layernorm", x)
        queries, keys, values = (heads(linear(f"{layer}.self_attn.{name}_proj", y)) for name in "qkv")
        keys = trace.kv_cache(f"{number}.key", rotated(keys), -2)
        values = trace.kv_cache(f"{number}.value", values, -2)
        mixed = rotated(queries).causal_attention(keys, values).permute(0, 3, 1, 2, 4)
        x = x + linear(f"{layer}.self_attn.o_proj", mixed.reshape(batch, tokens, WIDTH))
        y = norm(f"{layer}.post_attention_layernorm", x)
        gate = linear(f"{layer}.mlp.gate_proj", y)
        x = x + linear(f"{layer}.mlp.down_proj", gate * gate.sigmoid() * linear(f"{layer}.mlp.up_proj", y))
    return {"logits": linear("lm_head", norm("model.norm", x))}


TEXT = [(7 * at * at + at) % VOCABULARY for at in range(300)]
# The positions whose first logits PyTorch's are held against.
SAMPLED = [0, 11, 12, 211, 299]

if __name__ == "__main__":
    import torch
    import transformers

    sizes = {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
    config = transformers.LlamaConfig(num_attention_heads=HEADS, num_key_value_heads=KV_HEADS, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    model.load_state_dict({name: torch.from_numpy(value) for name, value in seeded_weights().items()})
    print(np.round(model(torch.tensor([TEXT])).logits[0, SAMPLED, :4].detach().double().numpy(), 5).tolist())
