"""Keras models as tutorials put them together. A function takes Keras 2 or 3, and gives a model and a run."""

import importlib
from functools import partial

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from layer_groups import is_3, named, shaken
from writing import RNG, convert, fresh, integers, interpreter, normal, record, record_refusal


def small_base(keras, **settings):
    nn, x = keras.layers, keras.Input((8, 8, 3))
    y = nn.BatchNormalization()(nn.Conv2D(4, 3, trainable=False)(x))
    return keras.Model(x, nn.BatchNormalization(trainable=False)(nn.Conv2D(4, 1)(y)), **settings)


def transfer(keras):
    nn, x, base = keras.layers, keras.Input((8, 8, 3), name="x"), small_base(keras)
    varied = keras.Sequential([nn.RandomFlip("horizontal"), nn.RandomRotation(0.2)])(x, training=False)
    results = {}
    for name in ["mobilenet_v2", "resnet50", "densenet"]:
        features = base(getattr(keras.applications, name).preprocess_input(varied), training=False)
        results[f"as_{name}"] = nn.Dense(2)(nn.Dropout(0.2)(nn.GlobalAveragePooling2D()(features)))
    return named(keras, x, results), {"x": RNG.random((2, 8, 8, 3), np.float32) * 255}


def shared_between_models(keras):
    nn, x = keras.layers, keras.Input((5,), dtype="int32", name="x")
    table, norm = nn.Embedding(9, 4), nn.BatchNormalization()
    towers = [keras.Sequential([keras.Input((5,), dtype="int32"), table, nn.Dense(4), norm]) for _ in range(2)]
    inner = keras.Input((5,), dtype="int32")
    third = keras.Model(inner, nn.Dense(4)(table(inner)))
    results = {"left": towers[0](x), "right": towers[1](x), "third": third(x), "bare": nn.Dense(2)(table(x))}
    return named(keras, x, results), {"x": integers(0, 9, 2, 5)}


def shared_model(keras):
    nn, x, base = keras.layers, keras.Input((8, 8, 3), name="x"), small_base(keras)
    heads = [keras.Sequential([keras.Input((8, 8, 3)), base, nn.Dense(2)]) for _ in range(2)]
    return named(keras, x, {"left": heads[0](x), "right": heads[1](x)}), {"x": normal(2, 8, 8, 3)}


def same_names(keras):
    """A name need only be unique within its own model."""
    nn, x = keras.layers, keras.Input((4,), name="x")
    block = lambda name: keras.Sequential([keras.Input((4,)), nn.Dense(4, name=name)], name=f"of_{name}")  # noqa: E731
    outer = keras.Sequential([keras.Input((4,)), block("a"), nn.Dense(4, name="b"), block("c")], name="a")
    return named(keras, x, {"y": nn.Dense(4, name="c")(outer(x))}), {"x": normal(2, 4)}


def cut_from_another(keras):
    nn, x = keras.layers, keras.Input((6,), name="x")
    shared = nn.Dense(6)
    whole = keras.Sequential([keras.Input((6,)), shared, nn.Dense(3), nn.Dense(2)])
    front = keras.Model(whole.inputs[0], whole.layers[1].output)
    return named(keras, x, {"y": front(nn.Dense(6)(x))}), {"x": normal(2, 6)}


def frames(keras):
    nn, x = keras.layers, keras.Input((None, 6, 7, 2), name="x")
    first, *state = nn.ConvLSTM2D(3, 3, padding="same", return_sequences=True, return_state=True)(x)
    results = {
        "predicted": nn.Conv3D(1, 3, padding="same")(nn.BatchNormalization()(first)),
        "continued": nn.ConvLSTM2D(3, (1, 2), padding="same", activation="relu")(x, initial_state=state),
        "strided": nn.ConvLSTM2D(2, (3, 2), 2, go_backwards=True, use_bias=False)(x),
        "both_ways": nn.Bidirectional(nn.ConvLSTM1D(2, 3, dilation_rate=2))(nn.Reshape((-1, 7, 2))(x)),
    }
    return named(keras, x, results), {"x": normal(2, 4, 6, 7, 2)}


def clips(keras):
    nn, x = keras.layers, keras.Input((3, 8, 8, 3), name="x")
    steps = nn.TimeDistributed(nn.Flatten())(nn.TimeDistributed(small_base(keras))(x))
    return named(keras, x, {"y": nn.LSTM(3, dropout=0.2)(steps)}), {"x": normal(2, 3, 8, 8, 3)}


def stacked_cells(keras):
    nn, x = keras.layers, keras.Input((None, 4), name="x")
    cells = [nn.LSTMCell(3), nn.GRUCell(5), nn.SimpleRNNCell(2)]
    results = {"y": nn.RNN(cells, return_sequences=True)(nn.Masking()(x))}
    results["reversed"], *states = nn.RNN([nn.GRUCell(2), nn.GRUCell(3)], go_backwards=True, return_state=True)(x)
    results["first_state"] = tf.nest.flatten(states)[0]
    results["own_backward"] = nn.Bidirectional(nn.LSTM(2), backward_layer=nn.GRU(3, go_backwards=True))(x)
    given = normal(2, 5, 4)
    given[0, 2] = 0
    return named(keras, x, results), {"x": given}


def translator(keras):
    nn, (a, b) = keras.layers, (keras.Input((None,), dtype="int64", name=name) for name in "ab")
    encoder = nn.Bidirectional(nn.LSTM(2, return_sequences=True, return_state=True))
    encoded, *states = encoder(nn.Embedding(9, 4, mask_zero=True)(a))
    first = [nn.Concatenate()(states[0::2]), nn.Concatenate()(states[1::2])]
    decoded = nn.LSTM(4, return_sequences=True)(nn.Embedding(9, 4, mask_zero=True)(b), initial_state=first)
    y = nn.Dense(9, "softmax")(nn.Concatenate()([decoded, nn.Attention()([decoded, encoded])]))
    return named(keras, [a, b], {"y": y}), {"a": np.int64([[3, 4, 0], [1, 2, 8]]), "b": np.int64([[5, 0], [6, 7]])}


def past_masks(keras):
    """Which layers and operations end a mask."""
    nn, ids = keras.layers, keras.Input((6,), dtype="int32", name="ids")
    steps = {"scaled": lambda x: x * 2.0, "cut": lambda x: x[:, :, :2], "convolved": nn.Conv1D(2, 3, padding="same")}
    steps |= {"reshaped": nn.Reshape((6, 4)), "dropped": nn.SpatialDropout1D(0.2), "normed": nn.BatchNormalization()}
    steps |= {"mixed": nn.EinsumDense("abc,cd->abd", (6, 3)), "unrolled": nn.GRU(3, return_sequences=True, unroll=True)}
    if is_3(keras):
        steps |= {"grouped": lambda x: nn.GroupQueryAttention(3, 4, 2)(x, x), "rooted": nn.RMSNormalization()}
    results = {name: nn.SimpleRNN(3)(step(nn.Embedding(9, 4, mask_zero=True)(ids))) for name, step in steps.items()}
    return named(keras, ids, results), {"ids": np.int32([[3, 0, 7, 8, 0, 0], [0, 0, 1, 5, 4, 2]])}


def sentiment(keras):
    """Keras 3 exports a change to the seed of a recurrent layer's dropout."""
    nn, x = keras.layers, keras.Input((5, 3), name="x")
    y = nn.GRU(3, dropout=0.1)(nn.LSTM(4, return_sequences=True, dropout=0.2, recurrent_dropout=0.2)(x))
    return named(keras, x, {"y": nn.Dense(2)(y)}), {"x": normal(2, 5, 3)}


def operations(keras):
    x, ops = keras.Input((4, 6), name="x"), keras.ops if is_3(keras) else tf
    left, right = ops.split(x, 2, axis=-1)
    results = {
        "gated": left * ops.sigmoid(right),
        "chosen": ops.where(x >= 0.2, x, 0.1 * x),
        "rounded": ops.floor(x) + ops.round(x * 2) + ops.sign(x) + x // 0.7 + x % 0.7,
        "best": ops.cast(ops.argmax(x, axis=-1), "float32"),
        "tiled": ops.tile(x, [1, 2, 1]),
        "padded": ops.pad(x, [[0, 0], [1, 2], [0, 1]], constant_values=1.5),
        "mirrored": ops.pad(x, [[0, 0], [1, 2], [0, 1]], mode="reflect"),
        "summed": ops.cumsum(x, axis=1),
        "by_matrix": ops.matmul(x, normal(6, 2)) + normal(4, 2),
        "last": x[:, -1],
        "uneven": ops.split(x, [1, 5], axis=2)[1],
    }
    if is_3(keras):
        results |= {
            "clipped": ops.clip(x, -0.5, 1.0),
            "products": ops.einsum("bij,bkj->bik", x, x),
            "whole_mean": ops.mean(ops.cast(x * 3, "int32"), axis=1),
            "unit": ops.normalize(x, axis=-1),
            "swapped": ops.swapaxes(x, 1, 2),
            "leaky": ops.leaky_relu(x, 0.1) + ops.elu(x) + ops.hard_silu(x) + ops.log_softmax(x, axis=1),
            "spread": ops.std(x, axis=1) + ops.var(x, axis=1) + ops.rsqrt(ops.sum(x * x, axis=1)),
            "resized": ops.image.resize(ops.expand_dims(x, -1), (7, 9)),
            "unstacked": ops.unstack(x, axis=1)[2],
        }
    else:
        results |= {
            "clipped": tf.clip_by_value(x, -0.5, 1.0),
            "unit": tf.math.l2_normalize(x, axis=-1),
            "turned": tf.matmul(x, x, transpose_b=True),
            "leaky": tf.nn.leaky_relu(x, 0.1) + tf.nn.elu(x) + tf.nn.swish(x) + tf.nn.log_softmax(x, axis=1),
            "spread": tf.math.reduce_std(x, 1) + tf.math.reduce_variance(x, 1) + tf.math.rsqrt(tf.reduce_sum(x * x, 1)),
            "resized": tf.image.resize(tf.expand_dims(x, -1), (7, 9)),
            "unstacked": tf.unstack(x, axis=1)[2],
            "by_shape": tf.reshape(x, [tf.shape(x)[0], -1, 2]),
            "shuffled": tf.nn.depth_to_space(tf.reshape(x, [-1, 2, 3, 4]), 2),
            "gathered": tf.gather(x, [3, 0], axis=1),
        }
    return named(keras, x, results), {"x": normal(2, 4, 6)}


def sound(keras):
    nn, x = keras.layers, keras.Input((400,), name="x")
    results = {
        "decibels": nn.MelSpectrogram(64, 20, 50, sampling_rate=8000, num_mel_bins=9, top_db=20.0)(x),
        "powers": nn.MelSpectrogram(32, 16, 27, window="hamming", num_mel_bins=5, max_freq=6000, power_to_db=False)(x),
    }
    for mode, padding in [("log", "valid"), ("magnitude", "same"), ("psd", "valid"), ("stft", "same")]:
        results[mode] = nn.STFTSpectrogram(mode, 30, 11, 32, padding=padding)(nn.Reshape((200, 2))(x))
    results["wide"] = nn.STFTSpectrogram("real", 30, 11, 32, expand_dims=True)(nn.Reshape((200, 2))(x))
    return named(keras, x, results), {"x": normal(2, 400)}


def later_layers(keras):
    nn, x = keras.layers, keras.Input((8, 8, 3), name="x")
    steps = nn.Reshape((16, 12))(x)
    kinds = "ColorDegeneration ElasticTransform Erasing GaussianBlur Grayscale Invert Perspective"
    varied = [getattr(nn, f"Random{kind}")(0.9) for kind in kinds.split()]
    varied += [
        nn.RandomColorJitter(hue_factor=0.5),
        nn.RandAugment(),
        nn.RandomPosterization(2),
        nn.RandomSharpness(0.9),
    ]
    results = {
        "grouped": nn.GroupQueryAttention(3, 4, 2)(steps, steps, use_causal_mask=True),
        "varied": keras.Sequential(varied)(x),
        "piped": nn.Pipeline([nn.Rescaling(0.5), nn.RandomFlip()])(x),
        "sharp": nn.UpSampling2D(2, interpolation="lanczos5")(x),
        "cropped": nn.Resizing(4, 6, crop_to_aspect_ratio=True)(x),
        "smoothed": nn.Resizing(3, 5, antialias=True)(x),
    }
    return named(keras, x, results), {"x": normal(2, 8, 8, 3)}


def of_applications(keras):
    package = importlib.import_module(f"{keras.__name__}.src.applications")
    nn, x = keras.layers, keras.Input((8, 8, 3), name="x")
    y = package.convnext.StochasticDepth(0.5)(package.convnext.LayerScale(0.1, 3)(nn.DepthwiseConv2D(1)(x)))
    y = package.inception_resnet_v2.CustomScaleLayer(0.17)([x, y])
    return named(keras, x, {"y": y}), {"x": normal(2, 8, 8, 3)}


def early_operations(keras):
    """As TensorFlow wrote them before 2.4."""
    wrapper = importlib.import_module("tf_keras.src.engine.base_layer").TensorFlowOpLayer

    def layer(function, *shapes):
        with tf.Graph().as_default():
            op = function(*(tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes)).op
        constants = {
            at: tf.get_static_value(operand) for at, operand in enumerate(op.inputs) if operand.op.type == "Const"
        }
        return wrapper(op.node_def.SerializeToString(), op.type, constants)

    x = keras.Input((4, 6, 2), name="x")
    y = layer(lambda x: 3.0 - x, x.shape)(x)
    y = layer(lambda a, b: tf.concat([a, b], 3), x.shape, x.shape)([x, y])
    y = layer(lambda x: x[:, 1:, ::-2], y.shape)(y)
    y = layer(lambda x: tf.nn.avg_pool2d(x, 2, 1, "SAME"), y.shape)(y)
    return named(keras, x, {"y": y}), {"x": normal(2, 4, 6, 2)}


def namesake(folder):
    class Attention(tf_keras.layers.Layer):
        def call(self, inputs):
            return inputs[0] * inputs[1]

    x = tf_keras.Input((3, 3))
    tf_keras.Model(x, Attention(name="own")([x, x])).save((case := fresh(folder)) / "model.h5")
    record_refusal(case, "model.h5", ["custom layer Attention", "own"])


def trained(keras):
    """A file after `fit` also holds the optimiser and the metrics."""
    nn, x = keras.layers, normal(8, 4)
    model = keras.Sequential([keras.Input((4,), name="x"), nn.Dense(3, name="metrics"), nn.Dense(1, name="y")])
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(x, x[:, :1], verbose=0)
    return model, {"x": x}


def files(recipe, module, kinds, folder):
    model, run = recipe(module)
    if recipe is not sound:
        shaken(model)
    given = {name: tf.constant(x) for name, x in run.items()}
    outputs = tf.nest.flatten(model(list(given.values()) if len(given) > 1 else given[next(iter(run))], training=False))
    names = getattr(model, "output_names", None) or [model.layers[-1].name]
    for kind in kinds:
        case = fresh(folder, f"_{kind}")
        if kind == "saved":
            model.export(case / "model", verbose=False)
            loaded = tf.saved_model.load(case / "model")
            record(case, "model", [(run, loaded.signatures["serving_default"](**given))])
        elif kind == "flex":
            ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
            converter = tf.lite.TFLiteConverter.from_keras_model(model)
            content = convert(converter, supported_ops=ops, _experimental_lower_tensor_list_ops=False)
            assert b"FlexTensorListStack" in content
            (case / "model.tflite").write_bytes(content)
            # LiteRT's package cannot run Flex ops, so the answer is Keras'.
            names = interpreter(content).get_signature_list()["serving_default"]["outputs"]
            record(case, "model.tflite", [(run, dict(zip(names, outputs, strict=True)))])
        else:
            model.save(case / f"model.{kind}")
            record(case, f"model.{kind}", [(run, dict(zip(names, outputs, strict=True)))])


def built_twice(folder):
    """In a graph of TensorFlow 1, the names of a second copy's weights have numbers that those of its layers lack."""
    with tf.Graph().as_default():
        x, given = tf_keras.Input((8, 8, 3), name="x"), normal(2, 8, 8, 3)
        copy = tf_keras.Model.from_config(small_base(tf_keras).get_config())
        assert not copy.weights[0].name.startswith(tuple(f"{layer.name}/" for layer in copy.layers))
        model = named(tf_keras, x, {"y": copy(x)})
        model.set_weights([np.abs(normal(*weight.shape)) for weight in model.get_weights()])
        model.save((case := fresh(folder)) / "model.h5")
        record(case, "model.h5", [({"x": given}, {"y": model.predict(given)})])


# The containers from Keras 2 and from Keras 3. Keras 2 cannot write a subscript's ellipsis into an archive, nor the
# connections of a shared layer into an `.h5` file.
BOTH = "keras h5"
RECIPES = {recipe: (BOTH, BOTH) for recipe in [same_names, cut_from_another, clips, stacked_cells, past_masks, trained]}
RECIPES |= {recipe: (BOTH, f"{BOTH} saved") for recipe in [frames, operations, translator]}
RECIPES |= {recipe: ("keras", BOTH) for recipe in [shared_between_models, shared_model]}
RECIPES |= {transfer: ("h5", BOTH), sentiment: ("flex", "saved flex"), later_layers: ("", "keras")}
RECIPES |= {sound: ("", f"{BOTH} saved"), of_applications: ("keras", "keras"), early_operations: ("h5", "")}
MAKERS = {
    f"{recipe.__name__}_{version}": partial(files, recipe, module, kinds.split())
    for recipe, containers in RECIPES.items()
    for version, module, kinds in zip("23", [tf_keras, keras], containers)
    if kinds
}
MAKERS |= {"built_twice": built_twice, "namesake": namesake}
