"""Keras programs in the manner of its tutorials, on seeded data. None of them knows its back end.

Each takes `noise`, which is 1, or 0 to turn its randomness off; and `scale`, by which its widths are divided for tests.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

VOCABULARY = 20_000


class Program(NamedTuple):
    model: Any
    batch: int
    data: Callable[[np.random.Generator, int], tuple[Any, Any]]
    """Inputs and targets for so many examples."""


def images(*shape: int, classes: int = 10) -> Callable[[np.random.Generator, int], tuple[Any, Any]]:
    return lambda rng, count: (rng.random((count, *shape), np.float32), rng.integers(0, classes, count))


def sentences(rng: np.random.Generator, count: int, length: int, words: int) -> Any:
    """Of many lengths, padded with zeros."""
    lengths = rng.integers(length // 4, length + 1, (count, 1))
    return rng.integers(1, words, (count, length)) * (np.arange(length) < lengths)


def classifier(model: Any, optimizer: Any = "adam") -> Any:
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def mnist_convnet(noise: float, scale: int) -> Program:
    stack = [keras.Input((28, 28, 1))]
    for filters in (32, 64):
        stack += [layers.Conv2D(filters // scale, 3, activation="relu"), layers.MaxPooling2D()]
    stack += [layers.Flatten(), layers.Dropout(0.5 * noise), layers.Dense(10, activation="softmax")]
    return Program(classifier(keras.Sequential(stack)), 128 // scale, images(28, 28, 1))


def cifar_resnet(noise: float, scale: int) -> Program:
    def normalised(x: Any, filters: int, size: int = 3, stride: int = 1) -> Any:
        return layers.BatchNormalization()(layers.Conv2D(filters, size, stride, "same", use_bias=False)(x))

    inputs = keras.Input((32, 32, 3))
    x = layers.ReLU()(normalised(inputs, 32 // scale))
    for filters, stride in ((32 // scale, 1), (64 // scale, 2), (128 // scale, 2)):
        branch = normalised(layers.ReLU()(normalised(x, filters, stride=stride)), filters)
        x = layers.ReLU()(branch + (x if stride == 1 else normalised(x, filters, 1, stride)))
    outputs = layers.Dense(10, activation="softmax")(layers.GlobalAveragePooling2D()(x))
    model = classifier(keras.Model(inputs, outputs), keras.optimizers.SGD(0.01, momentum=0.9))
    return Program(model, 64 // scale, images(32, 32, 3))


def separable_convnet(noise: float, scale: int) -> Program:
    side = 96 // scale
    inputs = keras.Input((side, side, 3))
    x = layers.Conv2D(32 // scale, 3, 2, "same", activation="relu")(layers.Rescaling(2.0, -1.0)(inputs))
    for filters in (64 // scale, 128 // scale):
        branch = x
        for _ in range(2):
            branch = layers.BatchNormalization()(
                layers.SeparableConv2D(filters, 3, padding="same")(layers.ReLU()(branch))
            )
        x = layers.add([layers.MaxPooling2D(3, 2, "same")(branch), layers.Conv2D(filters, 1, 2)(x)])
    outputs = layers.Dense(10, activation="softmax")(layers.Dropout(0.25 * noise)(layers.GlobalAveragePooling2D()(x)))
    return Program(classifier(keras.Model(inputs, outputs)), 32 // scale, images(side, side, 3))


def unet(noise: float, scale: int) -> Program:
    def block(x: Any, filters: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(filters // scale, 3, padding="same", activation="relu")(x)
        return x

    side = 64 // scale
    x = inputs = keras.Input((side, side, 3))
    skips = []
    for filters in (16, 32):
        skips.append(block(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 64)
    for filters in (32, 16):
        x = block(layers.concatenate([layers.Conv2DTranspose(filters // scale, 3, 2, "same")(x), skips.pop()]), filters)
    model = classifier(keras.Model(inputs, layers.Conv2D(3, 1, activation="softmax")(x)))
    return Program(
        model, 16 // scale, lambda rng, n: (images(side, side, 3)(rng, n)[0], rng.integers(0, 3, (n, side, side)))
    )


def bidirectional_lstm(noise: float, scale: int) -> Program:
    words, length = VOCABULARY // scale**3, 200 // scale**2
    stack = [keras.Input((None,), dtype="int32"), layers.Embedding(words, 128 // scale, mask_zero=True)]
    stack += [layers.Bidirectional(layers.LSTM(64 // scale, return_sequences=more)) for more in (True, False)]
    model = keras.Sequential([*stack, layers.Dense(1, activation="sigmoid")])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    return Program(model, 32 // scale, lambda rng, n: (sentences(rng, n, length, words), rng.integers(0, 2, n)))


def gru_tagger(noise: float, scale: int) -> Program:
    length = 64 // scale
    stack = [keras.Input((None,), dtype="int32"), layers.Embedding(2000, 64 // scale, mask_zero=True)]
    stack += [
        layers.GRU(128 // scale, return_sequences=True, dropout=0.2 * noise),
        layers.Dense(17, activation="softmax"),
    ]
    model = classifier(keras.Sequential(stack), "rmsprop")
    return Program(
        model, 64 // scale, lambda rng, n: (sentences(rng, n, length, 2000), rng.integers(0, 17, (n, length)))
    )


class TokensAndPositions(layers.Layer):
    def __init__(self, words: int, length: int, width: int) -> None:
        super().__init__()
        self.tokens = layers.Embedding(words, width)
        self.positions = layers.Embedding(length, width)

    def call(self, x: Any) -> Any:
        return self.tokens(x) + self.positions(ops.arange(ops.shape(x)[-1]))


def transformer(noise: float, scale: int) -> Program:
    words, length, width = VOCABULARY // scale**3, 128 // scale, 64 // scale
    inputs = keras.Input((None,), dtype="int32")
    x = TokensAndPositions(words, length, width)(inputs)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.Dropout(0.1 * noise)(layers.MultiHeadAttention(4, width // 2)(x, x)))
        hidden = layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x))
        x = layers.LayerNormalization()(x + layers.Dropout(0.1 * noise)(hidden))
    outputs = layers.Dense(2, activation="softmax")(layers.GlobalAveragePooling1D()(x))
    model = classifier(keras.Model(inputs, outputs), keras.optimizers.AdamW(1e-3, clipnorm=1.0))
    return Program(model, 32 // scale, lambda rng, n: (sentences(rng, n, length, words), rng.integers(0, 2, n)))


class Sampling(layers.Layer):
    def __init__(self, noise: float) -> None:
        super().__init__()
        self.noise = noise
        self.seeds = keras.random.SeedGenerator(1)

    def call(self, mean: Any, log_variance: Any) -> Any:
        self.add_loss(-0.5 * ops.mean(1 + log_variance - ops.square(mean) - ops.exp(log_variance)))
        return mean + self.noise * ops.exp(0.5 * log_variance) * keras.random.normal(ops.shape(mean), seed=self.seeds)


def vae(noise: float, scale: int) -> Program:
    x = inputs = keras.Input((28, 28, 1))
    for filters in (32, 64):
        x = layers.Conv2D(filters // scale, 3, 2, "same", activation="relu")(x)
    x = layers.Dense(16, activation="relu")(layers.Flatten()(x))
    x = Sampling(noise)(layers.Dense(2)(x), layers.Dense(2)(x))
    x = layers.Reshape((7, 7, 64 // scale))(layers.Dense(7 * 7 * 64 // scale, activation="relu")(x))
    for filters in (64, 32):
        x = layers.Conv2DTranspose(filters // scale, 3, 2, "same", activation="relu")(x)
    model = keras.Model(inputs, layers.Conv2DTranspose(1, 3, padding="same", activation="sigmoid")(x))
    model.compile("adam", "binary_crossentropy")
    return Program(model, 128 // scale, lambda rng, n: (images(28, 28, 1)(rng, n)[0],) * 2)


def transfer_learning(noise: float, scale: int) -> Program:
    side = max(128 // scale, 32)
    base = keras.applications.MobileNetV2((side, side, 3), 1.0 if scale == 1 else 0.35, include_top=False, weights=None)
    base.trainable = False
    inputs = keras.Input((side, side, 3))
    features = layers.Dropout(0.2 * noise)(layers.GlobalAveragePooling2D()(base(inputs, training=False)))
    model = classifier(keras.Model(inputs, layers.Dense(10, activation="softmax")(features)))
    return Program(model, 32 // scale, images(side, side, 3))


def tabular(noise: float, scale: int) -> Program:
    sizes = {"town": 500, "job": 40, "plan": 5}
    inputs = {name: keras.Input((), dtype="int32", name=name) for name in sizes}
    parts = [layers.Embedding(size, 16 // scale)(inputs[name]) for name, size in sizes.items()]
    inputs["numbers"] = keras.Input((20,), name="numbers")
    x = layers.concatenate([*parts, layers.Normalization(mean=0.5, variance=0.1)(inputs["numbers"])])
    for width in (256, 128, 64):
        x = layers.Dropout(0.3 * noise)(layers.BatchNormalization()(layers.Dense(width // scale, activation="relu")(x)))
    model = keras.Model(inputs, layers.Dense(1, activation="sigmoid")(x))
    model.compile("adam", "binary_crossentropy", metrics=[keras.metrics.AUC(), keras.metrics.Precision()])

    def data(rng: np.random.Generator, count: int) -> tuple[Any, Any]:
        columns: dict[str, Any] = {name: rng.integers(0, size, count) for name, size in sizes.items()}
        return columns | {"numbers": rng.random((count, 20), np.float32)}, rng.integers(0, 2, count)

    return Program(model, 256 // scale, data)


def resnet50(noise: float, scale: int) -> Program:
    model = classifier(keras.applications.ResNet50(weights=None), keras.optimizers.SGD(1e-3, momentum=0.9))
    return Program(model, 16, images(224, 224, 3, classes=1000))


TUTORIALS = [
    mnist_convnet,
    cifar_resnet,
    separable_convnet,
    unet,
    bidirectional_lstm,
    gru_tagger,
    transformer,
    vae,
    transfer_learning,
    tabular,
]
PROGRAMS = {program.__name__: program for program in [*TUTORIALS, resnet50]}


def seed_weights(model: Any) -> None:
    """The same on every back end."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        if weight.ndim > 1 and weight.name != "bias":
            is_depthwise = weight.ndim == 4 and weight.shape[-1] == 1 and "depthwise" in weight.path
            inputs = np.prod(weight.shape[: -2 if is_depthwise else -1])
            weight.assign(rng.standard_normal(weight.shape, np.float32) * np.float32(1.2 / np.sqrt(inputs)))


class Losses(keras.callbacks.Callback):
    """The mean loss so far, after each step."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[float] = []

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self.values.append(float(logs["loss"]))


def with_dense_gradients(optimizer: Any) -> None:
    """TensorFlow squares an embedding's gradient before it adds up the rows of a repeated token, unlike JAX and us."""
    import tensorflow as tf

    apply = optimizer.apply
    optimizer.apply = lambda gradients, weights: apply([tf.convert_to_tensor(each) for each in gradients], weights)


def first_losses(name: str, scale: int, steps: int) -> list[float]:
    model, batch, data = PROGRAMS[name](0, scale)
    seed_weights(model)
    if keras.config.backend() == "tensorflow":
        with_dense_gradients(model.optimizer)
    losses = Losses()
    model.fit(*data(np.random.default_rng(1), batch * steps), batch, shuffle=False, callbacks=[losses], verbose=0)
    return losses.values
