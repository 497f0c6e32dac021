"""Time TensorFlow's steps of ResNet-50 v1.5 as `weft bench resnet50 --train --json` times weft's.

python training_peer.py WEIGHTS.npz BATCH.npz THREADS RUNS plain|xla
"""

import json
import sys
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

WARM_UP_RUNS = 3


def resnet50(weights: Any) -> Any:
    """Channels are last, as TensorFlow's CPU kernels want them."""

    def normalised(x: Any, conv_name: str, norm_name: str, stride: int = 1) -> Any:
        filters = weights[f"{conv_name}.weight"]
        size = filters.shape[2]
        conv = layers.Conv2D(len(filters), size, stride, "same" if stride == 1 else "valid", use_bias=False)
        norm = layers.BatchNormalization(momentum=0.9, epsilon=1e-5)
        y = norm(conv(layers.ZeroPadding2D(size // 2)(x) if stride > 1 and size > 1 else x))
        conv.set_weights([filters.transpose(2, 3, 1, 0)])
        norm.set_weights([weights[f"{norm_name}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")])
        return y

    images = keras.Input((224, 224, 3))
    x = layers.MaxPool2D(3, 2)(layers.ZeroPadding2D(1)(layers.ReLU()(normalised(images, "conv1", "bn1", 2))))
    for stage, blocks in enumerate([3, 4, 6, 3], 1):
        for block in range(blocks):
            name, stride = f"layer{stage}.{block}", 2 if block == 0 and stage > 1 else 1
            y = layers.ReLU()(normalised(x, f"{name}.conv1", f"{name}.bn1"))
            y = layers.ReLU()(normalised(y, f"{name}.conv2", f"{name}.bn2", stride))
            shortcut = x if block else normalised(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = layers.ReLU()(normalised(y, f"{name}.conv3", f"{name}.bn3") + shortcut)
    head = layers.Dense(1000)
    model = keras.Model(images, head(layers.GlobalAveragePooling2D()(x)))
    head.set_weights([weights["fc.weight"].T, weights["fc.bias"]])
    return model


def main(weights: str, data: str, threads: str, runs: str, mode: str) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(int(threads))
    model, batch = resnet50(np.load(weights)), np.load(data)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(1e-3, momentum=0.9), loss, jit_compile=mode == "xla")
    x, y, times, losses = tf.constant(batch["x_train"].transpose(0, 2, 3, 1)), tf.constant(batch["y_train"]), [], []
    for _ in range(WARM_UP_RUNS + int(runs)):
        model.reset_metrics()
        start = time.perf_counter()
        losses.append(float(model.train_on_batch(x, y)))
        times.append((time.perf_counter() - start) * 1e3)
    print(json.dumps({"times_ms": times[WARM_UP_RUNS:], "losses": losses, "version": tf.__version__}))


if __name__ == "__main__":
    main(*sys.argv[1:])
