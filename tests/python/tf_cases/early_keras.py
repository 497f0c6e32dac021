"""The files of Keras 3.3, which loses masks where inputs meet, and truncates resized integers."""

import importlib
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from keras_version import use_keras

use_keras("3.3.3")
arguments = importlib.import_module("arguments")


def merged_masks(keras: ModuleType) -> Any:
    nn, ids = keras.layers, keras.Input((6,), dtype="int32", name="ids")
    pair = [nn.Embedding(10, 4, mask_zero=True)(x) for x in (ids, ids % 3)]
    merges = ["Add", "Multiply", "Maximum", "Concatenate"]
    results = {name: nn.GlobalAveragePooling1D()(getattr(nn, name)()(pair)) for name in merges}
    return arguments.model_of(keras, ids, results), {"ids": arguments.PADDED_IDS}


def resized_bytes(keras: ModuleType) -> Any:
    nn, x = keras.layers, keras.Input((6, 8, 3), dtype="uint8", name="x")
    results = {"resized": nn.Resizing(4, 5)(x), "doubled": nn.UpSampling2D(interpolation="bilinear")(x)}
    return arguments.model_of(keras, x, results), {"x": arguments.RNG.integers(0, 256, (2, 6, 8, 3), np.uint8)}


MAKERS = {
    recipe.__name__: partial(arguments.files, recipe, arguments.keras, ["keras"])
    for recipe in [merged_masks, resized_bytes]
}
