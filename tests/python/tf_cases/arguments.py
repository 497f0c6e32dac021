"""Settings, arguments, constants and dtypes that change a result, and are easy to overlook."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
import writing
from layer_groups import is_3, named
from recipes import files
from writing import RNG, fresh, normal, record_refusal

Recipe = tuple[Any, dict[str, Any]]
Results = dict[str, Any]
PADDED_IDS = np.int32([[3, 1, 4, 1, 0, 0], [0, 0, 2, 7, 1, 8], [5, 9, 0, 0, 0, 0]])
raw = tf.raw_ops


def model_of(keras: ModuleType, inputs: Any, results: Results) -> Any:
    """The prefix keeps the names of outputs apart from those that Keras gives to layers."""
    return named(keras, inputs, {f"y_{name}": y for name, y in results.items()})


def constants(keras: ModuleType) -> Recipe:
    nn, x = keras.layers, keras.Input((4, 3), batch_size=2, name="x")
    ops = keras.ops if is_3(keras) else tf
    like = tf.constant(normal(2, 4, 3))
    mask = tf.constant([[True, False, True, True], [True, True, False, False]])
    results = {
        name: getattr(nn, name)()([x, like]) for name in ["Add", "Average", "Maximum", "Multiply", "Concatenate"]
    }
    results |= {
        "less_constant": nn.Subtract()([x, like]),
        "dot": nn.Dot(2)([x, like]),
        "joined": (ops.concatenate if is_3(keras) else tf.concat)([x, like], 1),
        "stacked": ops.stack([like, x], 1),
        "pooled": nn.GlobalAveragePooling1D()(x, mask=mask),
        "masked": nn.GRU(2)(x, mask=mask),
        "started": nn.LSTM(2)(x, initial_state=[tf.constant(normal(2, 2)), tf.constant(normal(2, 2))]),
        "attended": nn.MultiHeadAttention(2, 2)(x, x, attention_mask=tf.constant(np.tri(4, dtype=bool)[None])),
        "looked_up": nn.Attention()([x, like], mask=[None, mask]),
    }
    return model_of(keras, x, results), {"x": normal(2, 4, 3)}


def settings(keras: ModuleType) -> Recipe:
    nn, ops, x = keras.layers, keras.ops, keras.Input((4, 3), name="x")
    results = {
        "capped": keras.activations.relu(x, max_value=6.0),
        "general": keras.activations.relu(x, negative_slope=0.1, max_value=4.0, threshold=1.0),
        "below_zero": keras.activations.relu(x, threshold=-3.0),
        "curved": ops.celu(x, 0.5) + ops.softsign(x),
        "softmax_layer": nn.Softmax(axis=None)(x),
        "softmax": ops.softmax(x, axis=None),
        "log_softmax": ops.log_softmax(x, axis=None),
        "log_softmax_of_two": ops.log_softmax(x, axis=(1, 2)),
        "unit": ops.normalize(x, axis=None),
        "best": ops.argmax(x, axis=None, keepdims=True) + ops.argmin(x, axis=1, keepdims=True),
        "running": ops.cumsum(x),
        "tiled": ops.tile(x, (1, 2)),
        "floored": ops.round(x) // 0.1,
    }
    return model_of(keras, x, results), {"x": normal(2, 4, 3) * 5}


def given_masks(keras: ModuleType) -> Recipe:
    nn, x, ids = keras.layers, keras.Input((6, 3), name="x"), keras.Input((6,), dtype="int32", name="ids")
    ops = keras.ops if is_3(keras) else tf
    mask, inner = ops.not_equal(ids, 0), keras.Input((6, 3))
    embedded = nn.Embedding(10, 4, mask_zero=True)
    whole = keras.Input((6, 3), dtype="int32")
    first, second = keras.Input((6, 3), name="b"), keras.Input((6, 3), name="a")
    results = {
        "softmax": nn.Softmax()(x, x < 0.5),
        "softmax_of_all": nn.Softmax(axis=None)(x),
        "softmax_of_floats": nn.Softmax()(x, ops.cast(x < 0.5, "float32")),
        "pooled": nn.GlobalAveragePooling1D()(x, mask),
        # A model leaves the mask on the tensor that it is given, so each gets its own.
        "functional": keras.Model(inner, nn.GRU(2)(inner))(-x, mask=mask),
        "sequential": keras.Sequential([keras.Input((6, 3)), nn.Dense(2), nn.LSTM(2)])(-x, None, mask),
        "in_training": keras.Sequential([keras.Input((6, 3)), nn.Dense(2)])(x, training=True),
        "after_cast": nn.LSTM(3)(ops.cast(embedded(ids), "float32")),
        "after_conversion": nn.LSTM(3)(ops.convert_to_tensor(embedded(ids))),
        "cast_on_entry": keras.Model(whole, nn.Dense(2)(whole))(x * 3),
        "by_name": keras.Model([first, second], first - second)({"a": x, "b": x * x}),
    }
    if is_3(keras):
        results |= {
            "recurrent": nn.SimpleRNN(2)(x, None, mask),
            "value_mask": nn.MultiHeadAttention(2, 2)(x, x, value_mask=mask),
            "key_mask": nn.MultiHeadAttention(2, 2)(x, x, key_mask=mask),
        }
    return model_of(keras, [x, ids], results), {"x": normal(3, 6, 3), "ids": PADDED_IDS}


def narrow_integers(keras: ModuleType) -> Recipe:
    nn, ops, x = keras.layers, keras.ops, keras.Input((6, 8, 3), dtype="uint8", name="x")
    signed, few = ops.cast(x, "int8"), x % 3
    results = {
        "sum": ops.sum(x, axis=(1, 2)),
        "signed_sum": ops.sum(signed, axis=1),
        "product": ops.prod(x, axis=3),
        "mixed": x + signed,
        "merged": nn.Add()([x, signed]),
        "joined": ops.concatenate([x, signed], axis=3),
        "wrapped": x + 200,
        "by_array": x * np.int32([1, 300, -2]),
        "compared": ops.logical_or(x > 300, x < -1),
        "remainder": x % 300,
        "average": nn.Average()([x, x // 2]),
        "matmul": ops.matmul(signed, ops.swapaxes(signed, 2, 3)),
        "einsum": ops.einsum("abcd,abed->abce", signed, signed),
        "both": ops.logical_and(few, few < 2),
        "either": ops.logical_or(few, ops.cast(x > 200, "float32")),
        "neither": ops.logical_not(few),
        "counted": ops.cumsum(x > 99, axis=1) + ops.square(x > 9),
        "any": ops.max(x > 200, axis=3),
        "kept": ops.round(ops.relu(ops.cast(signed, "int32"))),
        "pooled": nn.GlobalMaxPooling2D()(nn.MaxPooling2D()(ops.cast(x, "int32"))),
        "resized": nn.Resizing(4, 5)(x),
        "cubic": nn.Resizing(9, 11, "bicubic")(x),
        "nearest": ops.image.resize(x, (5, 5), "nearest"),
        "doubled": nn.UpSampling2D(interpolation="bilinear")(x),
        "as_floats": keras.Sequential([keras.Input((6, 8, 3)), nn.Resizing(4, 5)])(x),
    }
    return model_of(keras, x, results), {"x": RNG.integers(0, 256, (2, 6, 8, 3), np.uint8)}


def wide_numbers(keras: ModuleType) -> Recipe:
    """Each result would lose all its digits in f32."""
    nn, x = keras.layers, keras.Input((4, 3), dtype="float64", name="x")
    ids = keras.Input((4, 3), dtype="int32", name="ids")
    ops, wide, epoch = keras.ops if is_3(keras) else tf, {"dtype": "float64"}, 1_700_000_000
    seconds, inner = x - epoch, keras.Input((4, 3), **wide)
    results = {
        "elapsed": x[:, 1:] - x[:, :1],
        "cast": ops.cast(ids, "float64") - epoch,
        "quotient": x / 2 - epoch / 2,
        "root": ops.sqrt(x) - epoch**0.5,
        "merged": nn.Subtract(**wide)([x, nn.Average(**wide)([x, x + 1])]),
        "rescaled": nn.Rescaling(1.0, -epoch - 0.5, **wide)(x),
        "normal": nn.Normalization(mean=epoch + 0.5, variance=4.0, **wide)(x),
        "dense": (dense := nn.Dense(2, **wide))(x) - dense(x - seconds),
        "conv": nn.BatchNormalization(**wide)(nn.Conv1D(2, 2, activation="gelu", **wide)(seconds)),
        "recurrent": nn.LSTM(2, **wide)(nn.LayerNormalization(**wide)(seconds)),
        "attended": nn.MultiHeadAttention(2, 2, **wide)(seconds / 9, seconds / 9),
        "nested": keras.Model(inner, inner - epoch, **wide if is_3(keras) else {})(x),
        "narrowed": nn.Dense(2)(nn.Flatten()(seconds)),
        "flat": nn.Flatten()(seconds),
        "rectified": nn.ReLU()(ids),
        "capped": nn.ReLU(max_value=6)(ids - epoch),
        "dot": nn.Dot(2)([ids % 900, ids % 900]),
        "pooled": nn.MaxPooling1D()(ids),
    }
    given = epoch + RNG.integers(-9, 60, (2, 4, 3), np.int32)
    return model_of(keras, [x, ids], results), {"x": given + 0.25, "ids": given}


def edge_values(folder: Path) -> None:
    def build(x: tf.Tensor, y: tf.Tensor, places: tf.Tensor) -> Results:
        wide, far = tf.cast(x, tf.float64), x[:4] * [1e25, 1e-25, 1, 1e37]
        lenient = {"indices": places, "bad_indices_policy": "IGNORE"}
        results = {
            "erfc": tf.math.erfc(x) * tf.exp(tf.square(tf.nn.relu(x))),
            "erfc_wide": tf.math.erfc(wide * 2) * tf.exp(tf.square(tf.nn.relu(wide * 2))),
            "gelu": tf.nn.gelu(x),
            "quotient": raw.TruncateDiv(x=x, y=0.7),
            "angle": tf.atan2(y[:, None], y),
            "magnitude": tf.abs(tf.complex(far * 3, far * 4)) / far,
            "ratio": tf.math.imag(tf.complex(far, far * 3) / tf.complex(far * 2, far)),
            "segment_sums": tf.math.unsorted_segment_sum(tf.reshape(x[:8], [4, 2]), places[:, 0], 98),
            "segment_peaks": tf.maximum(tf.math.unsorted_segment_max(x[:4], places[:, 0], 98), -9),
            "no_segments": tf.math.unsorted_segment_sum(x[:4], -tf.abs(places[:, 0]), 0),
            "gathered": raw.GatherNd(params=x, **lenient),
            "scattered": raw.TensorScatterAdd(tensor=x, updates=x[:4], **lenient),
        }
        for source, dtype in [(x, tf.float16), (x, tf.bfloat16), (wide / 3, tf.float32), (wide, tf.float16)]:
            cut = tf.cast(raw.Cast(x=source, DstT=dtype, Truncate=True), source.dtype)
            results[f"lost_{source.dtype.name}_{dtype.name}"] = source - cut
        return results

    x = np.linspace(-3, 9, 97, dtype=np.float32) + np.float32(0.013)
    y = np.float32([0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan])
    writing.in_session(fresh(folder), build, [{"x": x, "y": y, "places": np.int32([[3], [-1], [97], [96]])}])


def asserting(x: tf.Tensor) -> Results:
    """Each check fails for one value of `x[0]`."""

    def checked(value: tf.Tensor, bad: float, message: str) -> tf.Tensor:
        with tf.control_dependencies([tf.debugging.assert_none_equal(value, bad, message=message)]):
            return tf.identity(value)

    first = checked(x[0], 1.0, "at the top")
    chosen = tf.cond(first > 1.5, lambda: checked(tf.abs(first) * 2, 4.0, "in a branch"), lambda: first)
    _, total = tf.while_loop(lambda n, _: n < 2, lambda n, s: (n + 1, checked(s + 10, 26.0, "in a loop")), [0, chosen])
    with tf.control_dependencies([tf.debugging.check_numerics(1 / (first - 4), "of numbers")]):
        return {"y": total + tf.gather(x, tf.cast(tf.minimum(5 - first, 0), tf.int32), name="lookup")}


def assertions(folder: Path) -> None:
    # With -2, the assertion in the branch that is not taken would fail.
    runs = [{"x": np.float32([value, 7])} for value in [0, -2, 5]]
    writing.saved_model(fresh(folder, "_saved"), asserting, runs)
    writing.in_session(fresh(folder, "_frozen"), asserting, runs)
    tf.compat.v1.disable_control_flow_v2()
    try:
        writing.in_session(fresh(folder, "_frames"), asserting, runs)
    finally:
        tf.compat.v1.enable_control_flow_v2()
    failures = {1: "at the top", 2: "in a branch", 3: "in a loop", 4: "of numbers", 6: "lookup"}
    for kind, model in [("saved", "model"), ("frozen", "model.pb"), ("frames", "model.pb")]:
        for value, words in failures.items():
            case = fresh(folder, f"_{kind}_failing_{value}")
            np.savez(case / "x.npz", x=np.float32([value, 7]))
            record_refusal(case, f"../{folder.name}_{kind}/{model}", [words], ["--input", str(case / "x.npz")])


def bad_indices(folder: Path) -> None:
    rows, image = tf.constant([1.0, 2.0]), tf.ones([2, 3, 3, 1])
    uses = {
        "sum": (lambda at: tf.math.unsorted_segment_sum(rows, at, 4), 4, "it is 4, but it must be from 0 to 3"),
        "none": (lambda at: tf.math.unsorted_segment_max(rows, at, 0), 0, "out of range"),
        "sorted": (lambda at: tf.math.segment_sum(rows, at), -1, "must be from 0"),
        "sparse": (lambda at: tf.sparse.segment_sum(rows, at, [0, 0]), -1, "must be from 0"),
        "counts": (lambda at: tf.math.bincount(at, minlength=3, maxlength=3), -1, "must not be negative"),
        "crops": (lambda at: tf.image.crop_and_resize(image, [[0, 0, 1.0, 1]] * 2, at, [2, 2]), -1, "must be from 0"),
    }
    for name, (use, bad, words) in uses.items():
        case, function = fresh(folder, f"_{name}"), tf.function(use, [tf.TensorSpec([2], tf.int32, "at")])
        tf.saved_model.save(tf.Module(), case / "model", signatures=function)
        np.savez(case / "at.npz", at=np.int32([bad, 0]))
        record_refusal(case, "model", [words], ["--input", str(case / "at.npz")])


def in_training(folder: Path) -> None:
    x = keras.Input((3,))
    inner = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.5)], name="inner")
    model = keras.Model(x, inner(x, training=True))
    model.save((case := fresh(folder)) / "model.keras")
    record_refusal(case, "model.keras", ['training=True: layer "inner"'])


MAKERS: dict[str, Callable[[Path], None]] = {
    maker.__name__: maker for maker in [edge_values, assertions, bad_indices, in_training]
}
for recipe in [constants, settings, given_masks, narrow_integers, wide_numbers]:
    MAKERS[f"{recipe.__name__}_3"] = partial(files, recipe, keras, ["keras", "h5"])
for recipe in [constants, given_masks, wide_numbers]:
    MAKERS[f"{recipe.__name__}_2"] = partial(files, recipe, tf_keras, ["h5"])
