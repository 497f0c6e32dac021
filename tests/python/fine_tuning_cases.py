"""Small models and data that test_fine_tuning.py shares with the scripts that train them in Keras and PyTorch."""

import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np

STEPS, BATCH, RATE = 5, 6, 0.05
SEQUENCE, UNITS, TARGETS = (5, 3), 4, 2
# A Keras class, its settings, and the shape of each of its weights.
LayerSpec = tuple[str, dict[str, Any], dict[str, tuple[int, ...]]]


def noise(name: str, *shape: int) -> np.ndarray:
    """Within ±0.5, or around 1 for a scale or a variance."""
    values = np.random.RandomState(zlib.crc32(name.encode())).uniform(-0.5, 0.5, shape)
    return np.float32(values + name.endswith(("gamma", "variance")))


def batch(step: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    return noise(f"x{step}", BATCH, *shape) * 4 + 1, noise(f"y{step}", BATCH, TARGETS)


def setting(kind: str, **config: Any) -> dict[str, Any]:
    return {"class_name": kind, "config": config}


def dense(name: str, features: int, units: int, **config: Any) -> LayerSpec:
    return "Dense", {"name": name, "units": units, **config}, {"kernel": (features, units), "bias": (units,)}


def norm(name: str, channels: int, **config: Any) -> LayerSpec:
    roles = ["gamma", "beta", "moving_mean", "moving_variance"]
    return "BatchNormalization", {"name": name, "momentum": 0.8, **config}, dict.fromkeys(roles, (channels,))


def recurrent(kind: str, gates: int, bias: tuple[int, ...], **config: Any) -> list[LayerSpec]:
    config |= {"name": "cell", "units": UNITS, "activation": "tanh", "recurrent_activation": "sigmoid"}
    weights = {"kernel": (SEQUENCE[1], gates * UNITS), "recurrent_kernel": (UNITS, gates * UNITS), "bias": bias}
    return [(kind, config, weights), dense("head", UNITS, TARGETS)]


L2, L1L2 = setting("L2", l2=0.1), setting("L1L2", l1=0.02, l2=0.05)
ONE_FILTER = {"name": "conv", "filters": 1, "kernel_size": [2, 2], "activation": "tanh", "kernel_regularizer": L2}
MAX_NORM = setting("MaxNorm", max_value=0.5, axis=0)
# About a fifth of the steps have no feature above the threshold, and are masked.
MASKING: list[LayerSpec] = [
    ("ReLU", {"name": "threshold", "threshold": 1.4}, {}),
    ("Masking", {"name": "masking"}, {}),
    dense("projection", SEQUENCE[1], SEQUENCE[1]),
]
# The shape of an example, and the layers.
KERAS: dict[str, tuple[tuple[int, ...], list[LayerSpec]]] = {
    "norms": (
        (3, 3, 2),
        [
            norm("first", 2),
            ("Conv2D", ONE_FILTER, {"kernel": (2, 2, 2, 1), "bias": (1,)}),
            ("Flatten", {"name": "flatten"}, {}),
            dense("frozen", 4, 3, trainable=False, kernel_regularizer=L2),
            norm("frozen_norm", 3, trainable=False),
            dense("hidden", 3, 3, activation="tanh", kernel_constraint=MAX_NORM, activity_regularizer=L1L2),
            norm("last", 3),
            dense("head", 3, TARGETS, kernel_regularizer=L1L2, bias_constraint=setting("NonNeg")),
        ],
    ),
    "lstm": (SEQUENCE, recurrent("LSTM", 4, (4 * UNITS,), recurrent_regularizer=L2)),
    "gru": (SEQUENCE, recurrent("GRU", 3, (2, 3 * UNITS), reset_after=True)),
    "masked_lstm": (SEQUENCE, [*MASKING, *recurrent("LSTM", 4, (4 * UNITS,))]),
    "masked_gru": (SEQUENCE, [*MASKING, *recurrent("GRU", 3, (2, 3 * UNITS), reset_after=True, go_backwards=True)]),
}


def entry(layer: LayerSpec) -> dict[str, Any]:
    kind, config, _ = layer
    return setting(kind, **config) | {"module": "keras" if kind == "Sequential" else "keras.layers"}


def each_step(layer: LayerSpec, name: str = "steps") -> LayerSpec:
    return "TimeDistributed", {"name": name, "layer": entry(layer)}, layer[2]


def chain(*layers: LayerSpec) -> LayerSpec:
    weights = {name: value.shape for name, value in first_weights(list(layers)).items()}
    return "Sequential", {"name": "chain", "layers": [entry(layer) for layer in layers]}, weights


def both_ways(**config: Any) -> LayerSpec:
    layer = recurrent("LSTM", 4, (4 * UNITS,), **config)[0]
    weights = {f"{way}/{role}": shape for way in ["forward", "backward"] for role, shape in layer[2].items()}
    return "Bidirectional", {"name": "both", "layer": entry(layer)}, weights


def with_head(features: int, *layers: LayerSpec) -> list[LayerSpec]:
    return [*layers, ("Flatten", {"name": "flatten"}, {}), dense("head", features, TARGETS)]


def first_weights(layers: list[LayerSpec]) -> dict[str, np.ndarray]:
    named = {f"{config['name']}/{role}": shape for _, config, roles in layers for role, shape in roles.items()}
    return {name: noise(name, *shape) for name, shape in named.items()}


ACTIVE = dense("active", 3, 3, activity_regularizer=L1L2)
# As `KERAS`. Their last loss shows the weights and statistics.
WRAPPERS: dict[str, tuple[tuple[int, ...], list[LayerSpec]]] = {
    "norm_of_steps": (SEQUENCE, with_head(15, dense("first", 3, 3), each_step(norm("norm", 3)))),
    "norm_of_masked_steps": (SEQUENCE, with_head(15, *MASKING, each_step(norm("norm", 3)))),
    "norm_of_frames": ((2, 3, 2), with_head(12, each_step(norm("norm", 3, axis=1)))),
    "norm_of_steps_of_steps": ((2, 2, 3), with_head(12, each_step(each_step(norm("norm", 3), "inner")))),
    "activity_of_steps": (SEQUENCE, with_head(15, each_step(ACTIVE))),
    "model_of_steps": (SEQUENCE, with_head(15, each_step(chain(ACTIVE, norm("norm", 3))))),
    "activity_both_ways": (SEQUENCE, with_head(8, both_ways(activity_regularizer=L2))),
    "sequences_both_ways": (SEQUENCE, with_head(40, both_ways(activity_regularizer=L2, return_sequences=True))),
}


def write_layers(folder: Path, shape: tuple[int, ...], layers: list[LayerSpec], size: int | None = None) -> Path:
    """A Sequential model in TF.js' format, which needs no Keras to write. `size` fixes its batch."""
    weights, first = first_weights(layers), setting("InputLayer", name="x", batch_shape=[size, *shape])
    listed = [first, *(setting(kind, **config) for kind, config, _ in layers)]
    topology = {"keras_version": "3.16.0", "model_config": setting("Sequential", name="model", layers=listed)}
    entries = [{"name": name, "shape": value.shape, "dtype": "float32"} for name, value in weights.items()]
    manifest = [{"paths": ["weights.bin"], "weights": entries}]
    (folder / "weights.bin").write_bytes(b"".join(value.tobytes() for value in weights.values()))
    (folder / "model.json").write_text(json.dumps({"modelTopology": topology, "weightsManifest": manifest}))
    return folder


def torch_weights(gates: int) -> dict[str, np.ndarray]:
    """Of a recurrent layer and a linear one, in PyTorch's names and layout."""
    rows = gates * UNITS
    shapes = {"cell.weight_ih_l0": (rows, SEQUENCE[1]), "cell.weight_hh_l0": (rows, UNITS)}
    shapes |= {"cell.bias_ih_l0": (rows,), "cell.bias_hh_l0": (rows,)}
    shapes |= {"head.weight": (TARGETS, UNITS), "head.bias": (TARGETS,)}
    return {name: noise(name, *shape) for name, shape in shapes.items()}


def print_report(report: dict[str, Any]) -> None:
    def rounded(values: Any) -> Any:
        return [float(f"{value:.7g}") for value in np.ravel(values)]

    print("{\n" + ",\n".join(f'  "{name}": {json.dumps(rounded(values))}' for name, values in report.items()) + "\n}")
