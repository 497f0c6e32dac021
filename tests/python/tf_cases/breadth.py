"""The rarer layers and functions of Keras 3, and ops of TensorFlow and LiteRT."""

import keras
import numpy as np
import tensorflow as tf
import writing
from keras import layers, ops
from keras_files import results
from layer_groups import named, shaken
from lite import by_position, one_op
from writing import RNG, fresh, integers, normal, record

ACTIVATIONS = ["glu", "hard_shrink", "log_sigmoid", "soft_shrink", "sparse_plus", "sparse_sigmoid", "sparsemax"]
ACTIVATIONS += ["squareplus", "tanh_shrink"]
OF_ONE = ["arctan", "arcsinh", "cbrt", "copy", "cosh", "deg2rad", "erfc", "exp2", "expm1", "fabs", "fliplr", "flipud"]
OF_ONE += ["hard_tanh", "isfinite", "isinf", "isnan", "isneginf", "isposinf", "nan_to_num", "rad2deg", "ravel", "sinc"]
OF_ONE += ["sinh", "stop_gradient", "tan", "tril", "triu", "trunc"]
OF_TWO = ["append", "arctan2", "divide_no_nan", "fmod", "heaviside", "inner", "logaddexp", "logical_xor", "outer"]
OF_TWO += ["vdot"]
ALONG = ["amax", "amin", "argsort", "average", "count_nonzero", "cumprod", "diff", "flip", "logsumexp", "median"]
ALONG += ["nansum", "norm", "ptp", "sort"]


def archive(folder, model, runs):
    model.save((case := fresh(folder)) / "model.keras")
    model = keras.saving.load_model(case / "model.keras")
    record(case, "model.keras", [(run, results(model, run)) for run in runs])


def functions(folder):
    x, ids = keras.Input((4, 6), name="x"), keras.Input((3,), dtype="int32", name="ids")
    other, inside, turned = ops.sin(x * 3), ops.tanh(x) * 0.9, ops.swapaxes(x, 1, 2)
    found = {name: getattr(ops, name)(x) for name in OF_ONE + ACTIVATIONS}
    found |= {f"named_{name}": layers.Activation(name)(x) for name in ACTIVATIONS}
    found |= {name: getattr(ops, name)(x, other) for name in OF_TWO}
    found |= {name: getattr(ops, name)(x, axis=1) for name in ALONG}
    found |= {name: getattr(ops, name)(inside) for name in ["arccos", "arcsin", "arctanh"]}
    found |= {name: getattr(ops, name)(inside + 2) for name in ["arccosh", "log10", "log2"]}
    found |= {name: getattr(ops, name)(ids, ids + 3) for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]}
    found |= {name: getattr(ops, name)([x, other]) for name in ["hstack", "vstack"]}
    found |= dict(zip(["top_values", "top_indices"], ops.top_k(x, 2)))
    found |= {
        "bitwise_not": ops.bitwise_not(ids),
        "broadcast_to": ops.broadcast_to(ops.sum(x, (0, 1)), (2, 6)),
        "dot": ops.dot(x, turned),
        "tensordot": ops.tensordot(x, turned, [[2, 1], [1, 2]]),
        "full_like": ops.full_like(ids, 2.5, "float32"),
        "moveaxis": ops.moveaxis(x, [0, -1], [1, 0]),
        "multi_hot": ops.multi_hot(ids, 5),
        "one_hot": ops.one_hot(ids, 3, axis=1),
        "repeat": ops.repeat(x, 2, -1),
        "repeat_each": ops.repeat(x, [1, 0, 3, 2], 1),
        "roll": ops.roll(x, -2, 2),
        "roll_flat": ops.roll(x, 5),
        "take": ops.take(x, ids, 2),
        "take_along_axis": ops.take_along_axis(x, ops.expand_dims(ids, 2), 1),
        "threshold": ops.threshold(x, 0.3, -2.0),
    }
    # The operations take the plain names.
    model = named(keras, [x, ids], {f"of_{name}": value for name, value in found.items()})
    archive(folder, model, [{"x": normal(batch, 4, 6), "ids": integers(0, 4, batch, 3)} for batch in [2, 3]])


def preparation(folder):
    x = keras.Input((7, 10, 3), name="x")
    numbers = layers.Flatten()(layers.AdaptiveMaxPooling2D((1, 2))(x))
    bins = layers.Discretization([1.0, 1.5, 2.0])(numbers)
    found = {mode: layers.CategoryEncoding(4, mode)(bins) for mode in ["one_hot", "multi_hot", "count"]}
    found |= {name.lower(): getattr(layers, name)()(x) for name in ["AugMix", "CutMix", "MixUp", "Solarization"]}
    found |= {
        "bins": bins,
        "counted_bins": layers.Discretization([1.0, 2.0], output_mode="count")(numbers),
        "means": layers.AdaptiveAveragePooling2D((3, 4))(x),
        "first": layers.AdaptiveAveragePooling1D(4, data_format="channels_first")(layers.Reshape((21, 10))(x)),
        "stretched": layers.AutoContrast((-4, 4))(x),
        "wide": layers.Resizing(4, 12, pad_to_aspect_ratio=True, fill_value=0.5)(x),
        "tall": layers.Resizing(9, 5, pad_to_aspect_ratio=True)(x),
    }
    archive(
        folder, named(keras, x, {f"of_{name}": value for name, value in found.items()}), [{"x": normal(2, 7, 10, 3)}]
    )


def int8(folder):
    parts = [layers.Embedding(20, 8), layers.Dense(6, "relu"), layers.Dense(3, use_bias=False, name="y")]
    model = shaken(keras.Sequential([keras.Input((5,), dtype="int32", name="ids"), *parts]))
    model.quantize("int8")
    archive(folder, model, [{"ids": integers(0, 20, 3, 5)}])


def stateful(folder):
    """One run has two steps' inputs and results, for a test that takes them in turn."""
    x = keras.Input(batch_shape=(2, 4, 3), name="x")
    y = layers.LSTM(5, stateful=True, return_sequences=True)(x)
    model = shaken(keras.Model(x, layers.GRU(2, stateful=True, name="y")(y)))
    model.save((case := fresh(folder)) / "model.keras")
    steps = normal(2, 2, 4, 3)
    expected = [model(step).numpy() for step in steps]
    np.savez(case / "steps.npz", x=steps, y=expected)
    record(case, "model.keras", [({"x": steps[0]}, {"y": expected[0]})])


def graph_ops(folder):
    def build(x, ids):
        colours, rows = tf.sigmoid(x), tf.reshape(x, [-1, 6])[:5]
        segments = tf.constant([0, 0, 2, 2, 2])
        found = {
            name: getattr(tf.math, name)(rows, segments) for name in ["segment_max", "segment_min", "segment_prod"]
        }
        return found | {
            "root": tf.sparse.segment_sqrt_n(rows, [4, 1, 1, 0, 3], segments),
            "product": tf.math.unsorted_segment_prod(rows, [2, -1, 0, 2, 2], 4),
            "xlog1py": tf.math.xlog1py(tf.nn.relu(x), colours),
            "near": tf.raw_ops.ApproximateEqual(x=x, y=colours, tolerance=0.5),
            "cross": tf.linalg.cross(x, colours),
            "determinant": tf.linalg.det(x[:, :, :3]),
            "nth": tf.raw_ops.NthElement(input=rows, n=2, reverse=True),
            "in_top": tf.math.in_top_k(tf.reshape(ids, [-1])[:5], rows, 3),
            "hsv": tf.image.rgb_to_hsv(colours),
            "rgb": tf.image.hsv_to_rgb(colours),
            "contrast": tf.image.adjust_contrast(x, 1.7),
            "hue": tf.image.adjust_hue(x, -0.3),
            "saturation": tf.image.adjust_saturation(colours, 1.6),
        }

    writing.saved_model(fresh(folder), build, [{"x": normal(2, 5, 4, 3), "ids": integers(-1, 7, 2, 3)}])


def built_ins(folder):
    window = {"padding": 0, "strideW": 2, "strideH": 1, "filterWidth": 3, "filterHeight": 2}
    inputs = {"x": normal(1, 4, 6, 2)}
    content = one_op("L2_POOL_2D", inputs, {"y": (1, 4, 3, 2)}, ("Pool2DOptions", window))
    ((case := fresh(folder, "_l2_pool")) / "model.tflite").write_bytes(content)
    record(case, "model.tflite", [(inputs, by_position(content, inputs))])

    kernel, run = normal(2, 3, 2, 4, 2), {"x": normal(1, 3, 2, 4, 2)}

    def build(x):
        product = tf.math.unsorted_segment_prod(x[0], [1, 0, 1], 2)
        return {"y": tf.nn.conv3d_transpose(x, kernel, [1, 6, 2, 12, 4], [2, 1, 3], "SAME"), "product": product}

    writing.lite(fresh(folder, "_converted"), writing.lite_of(build, run), [run])


def classes_of_a_box(folder):
    options = {"max_detections": 4, "max_classes_per_detection": 2, "num_classes": 3, "use_regular_nms": False}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options |= dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 5.0)
    inputs = {"offsets": normal(1, 40, 4), "scores": RNG.random((1, 40, 4), np.float32)}
    inputs["anchors"] = RNG.random((40, 4), np.float32) * np.float32([1, 1, 0.3, 0.3])
    outputs = {"boxes": (1, 8, 4), "classes": (1, 8), "best": (1, 8), "count": (1,)}
    content = one_op("TFLite_Detection_PostProcess", inputs, outputs, custom=options)
    ((case := fresh(folder)) / "model.tflite").write_bytes(content)
    record(case, "model.tflite", [(inputs, by_position(content, inputs))])


MAKERS = {
    maker.__name__: maker for maker in [functions, preparation, int8, stateful, graph_ops, built_ins, classes_of_a_box]
}
