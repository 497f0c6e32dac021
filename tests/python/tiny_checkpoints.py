"""Checkpoints with seeded weights, as transformers lays them out, for tests that need no PyTorch."""

import json

import numpy as np
import tensorweft as tw

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "very", "the", "cafe", ",", ";", '"']
WIDTH = 16
SIZES = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}


def write(folder, config, linears, norms, others):
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(size=shape) / 2 for name, shape in others.items()}
    for name in linears:
        weights |= {f"{name}.weight": rng.normal(size=(WIDTH, WIDTH)) / 4, f"{name}.bias": np.zeros(WIDTH)}
    for name in norms:
        weights |= {f"{name}.weight": np.ones(WIDTH), f"{name}.bias": np.zeros(WIDTH)}
    folder.mkdir(parents=True, exist_ok=True)
    tw.save_tensors(folder / "model.safetensors", {name: np.float32(value) for name, value in weights.items()})
    (folder / "config.json").write_text(json.dumps(SIZES | config))
    return folder


def in_layer(*names):
    return [f"encoder.layer.0.{name}" for name in names]


def layer_linears(attention):
    projections = [f"attention.{attention}.{name}" for name in ("query", "key", "value")]
    return in_layer(*projections, "attention.output.dense", "intermediate.dense", "output.dense")


def bert(folder, **settings):
    rows = {"word": len(WORDS), "position": 32, "token_type": 2}
    tables = {f"embeddings.{kind}_embeddings.weight": (count, WIDTH) for kind, count in rows.items()}
    norms = ["embeddings.LayerNorm", *in_layer("attention.output.LayerNorm", "output.LayerNorm")]
    config = {"model_type": "bert", "architectures": ["BertModel"], "max_position_embeddings": 32}
    write(folder, config | settings, layer_linears("self"), norms, tables)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return folder


def vit(folder):
    shapes = {"cls_token": (1, 1, WIDTH), "position_embeddings": (1, 5, WIDTH)}
    shapes |= {"patch_embeddings.projection.weight": (WIDTH, 3, 4, 4), "patch_embeddings.projection.bias": (WIDTH,)}
    norms = ["layernorm", *in_layer("layernorm_before", "layernorm_after")]
    config = {"model_type": "vit", "image_size": 8, "patch_size": 4}
    write(folder, config, layer_linears("attention"), norms, {f"embeddings.{name}": s for name, s in shapes.items()})
    processor = {"image_processor_type": "ViTImageProcessor", "size": {"height": 8, "width": 8}}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
