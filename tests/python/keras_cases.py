"""Prints what Keras gives on its present back end: the first losses of small programs, and of single layers.

KERAS_BACKEND=tensorflow python keras_cases.py > keras_tensorflow.json
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers, ops

sys.path.append(str(Path(__file__).resolve().parents[2] / "benches"))
import keras_programs  # noqa: E402

SCALE, STEPS = 4, 4
IMAGE, SEQUENCE = (9, 8, 4), (6, 5)


def masked(layer):
    return keras.Sequential([layers.Masking(), layer])


def self_attention(layer, **options):
    return lambda x: layer(x, x, **options)


LAYERS = {
    "grouped conv": (IMAGE, lambda: layers.Conv2D(6, (3, 2), 2, "same", groups=2, activation="elu")),
    "dilated conv": (SEQUENCE, lambda: layers.Conv1D(3, 2, padding="causal", dilation_rate=2, activation="softplus")),
    "depthwise conv": (IMAGE, lambda: layers.DepthwiseConv2D(3, 2, depth_multiplier=2, activation="hard_silu")),
    "transposed conv": (IMAGE, lambda: layers.Conv2DTranspose(3, 2, 3, activation="selu")),
    "same transposed conv": (IMAGE, lambda: layers.Conv2DTranspose(3, (4, 3), 2, "same", activation="mish")),
    "average pool": (IMAGE, lambda: layers.AveragePooling2D(3, 2, "same")),
    "upsampling": (IMAGE, lambda: layers.UpSampling2D((2, 3), interpolation="bilinear")),
    "lanczos": (IMAGE, lambda: layers.Resizing(5, 11, "lanczos3", antialias=True)),
    "group norm": (IMAGE, lambda: layers.GroupNormalization(2)),
    "layer norm": (IMAGE, lambda: layers.LayerNormalization((1, 3))),
    "batch norm": (SEQUENCE, lambda: layers.BatchNormalization(axis=1)),
    "masked lstm": (SEQUENCE, lambda: masked(layers.LSTM(3, return_sequences=True, go_backwards=True))),
    "masked gru": (
        SEQUENCE,
        lambda: masked(layers.Bidirectional(layers.GRU(3, return_sequences=True, reset_after=False))),
    ),
    "masked rnn": (SEQUENCE, lambda: masked(layers.SimpleRNN(3, return_sequences=True))),
    "other gates": (SEQUENCE, lambda: masked(layers.LSTM(3, recurrent_activation="hard_sigmoid"))),
    "causal attention": (SEQUENCE, lambda: self_attention(layers.MultiHeadAttention(2, 4), use_causal_mask=True)),
    "grouped attention": (SEQUENCE, lambda: self_attention(layers.GroupQueryAttention(4, 4, 2))),
    "sorting": (SEQUENCE, lambda: lambda x: ops.sort(x, 1) * ops.cumsum(x, 2) + ops.top_k(x, 1)[0]),
    "spectrum": (SEQUENCE, lambda: lambda x: ops.add(*ops.rfft(x, 8))),
}
OPTIMIZERS = {
    "accumulation": lambda: keras.optimizers.Adam(0.02, gradient_accumulation_steps=2),
    "averages": lambda: keras.optimizers.SGD(0.05, 0.9, True, use_ema=True, ema_overwrite_frequency=2),
    "schedule": lambda: keras.optimizers.Lion(keras.optimizers.schedules.CosineDecay(0.02, 3, warmup_steps=1)),
    "loss scale": lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.Nadam(0.02), dynamic_growth_steps=2),
    "clipping": lambda: keras.optimizers.Adafactor(0.05, global_clipnorm=0.1),
}


def losses_around(shape, layer, optimizer):
    """The layer's gradient reaches weights before it. Some steps of each example are zeros, which a mask hides."""
    inputs = keras.Input(shape)
    model = keras.Model(inputs, layer(layers.Dense(shape[-1], use_bias=False)(inputs)))
    keras_programs.seed_weights(model)
    rng = np.random.default_rng(2)
    x = rng.standard_normal((4, *shape), np.float32)
    if len(shape) == 2 and isinstance(layer, keras.Sequential):
        x *= rng.random((4, shape[0], 1)) < 0.6
    y = rng.standard_normal((4, *model.output_shape[1:]), np.float32)
    model.compile(optimizer, "mse")
    return model.fit(x, y, epochs=STEPS, sample_weight=rng.random(y.shape[:-1]), shuffle=False, verbose=0).history[
        "loss"
    ]


def losses(name):
    if name in LAYERS:
        shape, layer = LAYERS[name]
        return losses_around(shape, layer(), keras.optimizers.SGD(0.2))
    if name in OPTIMIZERS:
        return losses_around(SEQUENCE, layers.Dense(3, "tanh", kernel_regularizer="l2"), OPTIMIZERS[name]())
    return keras_programs.first_losses(name, SCALE, STEPS)


if __name__ == "__main__":
    names = sys.argv[1:] or [*(program.__name__ for program in keras_programs.TUTORIALS), *LAYERS, *OPTIMIZERS]
    lines = (f'  "{name}": {json.dumps([float(f"{loss:.7g}") for loss in losses(name)])}' for name in names)
    print("{\n" + ",\n".join(lines) + "\n}")
