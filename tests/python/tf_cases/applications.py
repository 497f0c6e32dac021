"""Whole networks of Keras 3, each in every format that TensorFlow writes."""

from functools import partial

import keras
import numpy as np
import tensorflow as tf
import writing
from layer_groups import shaken
from writing import RNG, fresh, integers, record


def image_network(name):
    """Random weights, with batch norms fitted to them: otherwise the logits would not depend on the image."""
    keras.utils.set_random_seed(8)
    x = keras.Input((224, 224, 3), name="x")
    model = getattr(keras.applications, name)(weights=None, input_tensor=x, classifier_activation=None)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    images = RNG.random((4, 7, 7, 3), np.float32).repeat(32, 1).repeat(32, 2) * 200 + RNG.random((4, 224, 224, 3)) * 55
    model(images := images.astype(np.float32), training=True)
    return model, [images[:1], images[1:3]]


def recurrent():
    nn, x = keras.layers, keras.Input((12,), dtype="int32", name="x")
    y = nn.Bidirectional(nn.LSTM(16, return_sequences=True))(nn.Embedding(50, 8)(x))
    return shaken(keras.Model(x, nn.Dense(5)(nn.GRU(12)(y)))), [integers(0, 50, 1, 12), integers(0, 50, 3, 12)]


def every_format(build, folder):
    model, inputs = build()
    expected = [np.asarray(model(x, training=False)) for x in inputs]
    assert np.abs(expected[0][0] - expected[1][0]).max() > 0.05 * np.abs(expected[0]).max()
    runs = lambda name: [({"x": x}, {name: y}) for x, y in zip(inputs, expected)]  # noqa: E731
    for kind in ["keras", "h5"]:
        model.save((case := fresh(folder, f"_{kind}")) / f"model.{kind}")
        record(case, f"model.{kind}", runs(model.output_names[0]))
    model.export((saved := fresh(folder, "_saved")) / "model", verbose=False)
    record(saved, "model", runs("output_0"))

    spec = writing.specs({"x": inputs[0]})["x"]
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(spec)
    writing.frozen(fresh(folder, "_frozen"), function, [([x], [y]) for x, y in zip(inputs, expected)])
    # The converter needs a fixed batch to turn a loop's lists into tensors.
    fixed = [tf.TensorSpec(inputs[0].shape, spec.dtype, "x")]
    model.export((case := fresh(folder, "_lite")) / "fixed", verbose=False, input_signature=fixed)
    content = writing.convert(tf.lite.TFLiteConverter.from_saved_model(str(case / "fixed")))
    writing.lite(fresh(folder, "_lite"), content, [{"x": inputs[0]}])


MAKERS = {"recurrent": partial(every_format, recurrent)}
for name in ["MobileNetV2", "ResNet50", "EfficientNetB0"]:
    MAKERS[name.lower()] = partial(every_format, partial(image_network, name))
