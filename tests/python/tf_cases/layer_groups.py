"""Keras models that use many layers each. A function takes Keras 2 or 3, and gives a model and its runs."""

import numpy as np
import tensorflow as tf
from writing import normal


def is_3(keras):
    return keras.__version__.startswith("3")


def named(keras, inputs, results):
    """Each output is the layer of its name."""
    return keras.Model(inputs, [keras.layers.Activation("linear", name=name)(y) for name, y in results.items()])


def shaken(model):
    """No weight keeps a first value that would hide its misuse, such as a bias of zero."""
    for weight in model.weights:
        name = getattr(weight, "path", weight.name)
        if "float" in str(weight.dtype):
            values = np.asarray(normal(*weight.shape) / 2)
            weight.assign(np.abs(values) + 0.3 if "variance" in name else values)
    return model


def vision(keras):
    nn, x = keras.layers, keras.Input((9, 10, 6), name="x")
    line, volume, first = nn.Reshape((-1, 12))(x), nn.Reshape((9, 5, 4, 3))(x), nn.Permute((3, 1, 2))(x)
    results = {
        "conv": nn.Conv2D(5, (3, 4), (2, 3), "same", activation="relu")(x),
        "conv_dilated": nn.Conv2D(4, 3, dilation_rate=2, use_bias=False, groups=2)(x),
        "conv_causal": nn.Conv1D(3, 3, padding="causal", dilation_rate=2)(line),
        "conv_volume": nn.Conv3D(2, 2, (2, 1, 2), "same")(volume),
        "depthwise": nn.DepthwiseConv2D(3, 2, "same", depth_multiplier=2)(x),
        "depthwise_line": nn.DepthwiseConv1D(4)(line),
        "separable": nn.SeparableConv2D(4, 3, padding="same", depth_multiplier=2, activation="tanh")(x),
        "separable_line": nn.SeparableConv1D(4, 3, 2)(line),
        "transposed_same": nn.Conv2DTranspose(2, (3, 4), 2, "same")(x),
        "transposed_valid": nn.Conv2DTranspose(2, (3, 2), (2, 3))(x),
        "transposed_extra": nn.Conv2DTranspose(2, 3, 2, "same", output_padding=(0, 1))(x),
        "transposed_line": nn.Conv1DTranspose(2, 3, 2, output_padding=1)(line),
        "pools": nn.MaxPooling2D(3, 2, "same")(nn.AveragePooling2D((2, 3), 1, "same")(x)),
        "pools_line": nn.MaxPooling1D(2)(nn.AveragePooling1D(3, 2)(line)),
        "pools_volume": nn.GlobalMaxPooling3D()(nn.AveragePooling3D(2)(volume)),
        "global_pools": nn.Multiply()([x, nn.GlobalAveragePooling2D(keepdims=True)(x)]),
        "global_first": nn.GlobalMaxPooling2D(data_format="channels_first")(first),
        "flatten_first": nn.Flatten(data_format="channels_first")(first),
        "edges": nn.Cropping2D(((1, 0), (2, 3)))(nn.ZeroPadding2D(((2, 1), (0, 4)))(x)),
        "edges_line": nn.UpSampling1D(3)(nn.Cropping1D((2, 1))(nn.ZeroPadding1D((0, 2))(line))),
        "edges_first": nn.ZeroPadding2D((1, 2), data_format="channels_first")(first),
        "larger": nn.UpSampling2D((2, 3))(x),
        "larger_smooth": nn.UpSampling2D(2, interpolation="bilinear")(x),
        "resized": nn.Resizing(5, 13)(x),
        "resized_cubic": nn.Resizing(14, 7, "bicubic")(x),
        "padded_conv": nn.Conv2D(3, 3, 2)(nn.ZeroPadding2D(((0, 1), (2, 1)))(x)),
        "centre": nn.CenterCrop(4, 7)(x),
        "batch_norm": nn.BatchNormalization()(x),
        "batch_norm_bare": nn.BatchNormalization(axis=1, center=False, scale=False, epsilon=0.1)(first),
        "layer_norm": nn.LayerNormalization()(x),
        "layer_norm_axes": nn.LayerNormalization(axis=[1, 3], center=False)(x),
        "group_norm": nn.GroupNormalization(3)(x),
        "unit_norm": nn.UnitNormalization()(x),
        "adapted": nn.Normalization()(nn.Rescaling(0.5, 1)(x)),
        "given": nn.Normalization(mean=[1, 2, 3, 4, 5, 6], variance=[2.0] * 6, invert=True)(x),
        "idle": nn.RandomFlip()(nn.GaussianNoise(1.0)(nn.SpatialDropout2D(0.5)(nn.Dropout(0.5)(x)))),
        "relu_general": nn.ReLU(1.5, 0.1, 0.3)(x),
        "relu_six": nn.ReLU(6.0)(nn.Rescaling(5.0)(x)),
        "leaky": nn.LeakyReLU(0.2)(nn.ELU(0.7)(x)),
        "prelu": nn.PReLU(shared_axes=[1, 2])(x),
        "softmax_axis": nn.Softmax(1)(x),
    }
    if is_3(keras):
        channels_first = {"data_format": "channels_first"}
        results |= {
            "conv_first": nn.MaxPooling2D(2, **channels_first)(
                nn.SeparableConv2D(4, 3, 2, "same", **channels_first)(first)
            ),
            "rms_norm": nn.RMSNormalization()(x),
        }
    names = ["elu", "exponential", "gelu", "hard_sigmoid", "mish", "selu", "sigmoid", "softmax", "softplus", "softsign"]
    names += ["swish"] + ["hard_silu", "leaky_relu", "log_softmax", "relu6", "celu", "hard_tanh"] * is_3(keras)
    results |= {f"as_{name}": nn.Activation(name)(nn.Rescaling(2.0)(line)) for name in names}
    return named(keras, x, results), [{"x": normal(batch, 9, 10, 6)} for batch in (2, 3)]


def structure(keras):
    nn, a, b = keras.layers, keras.Input((4, 6), name="a"), keras.Input((6,), name="b")
    shared, inner = nn.Dense(6, "tanh"), keras.Input((6,))
    frozen = nn.Dense(5, trainable=False)(nn.BatchNormalization()(inner))
    block = keras.Model(inner, [nn.Dense(3)(frozen), nn.Dense(2, use_bias=False)(inner)])
    stack = keras.Sequential([keras.Input((6,)), nn.Dense(4), nn.BatchNormalization(), nn.Dense(6)])
    twice, repeated = shared(shared(b)), nn.RepeatVector(4)(b)
    results = {f"merged_{name}": getattr(nn, name)()([a, repeated]) for name in ["Subtract", "Maximum", "Minimum"]}
    results |= {
        "first_of_block": block(twice)[0],
        "second_of_block": block(stack(b))[1],
        "sum": nn.Add()([a, shared(a), b]),
        "averaged": nn.Average()([a, repeated, shared(a)]),
        "joined": nn.Concatenate(1)([a, repeated]),
        "products": nn.Dot(2)([a, repeated]),
        "cosines": nn.Dot((2, 1), normalize=True)([a, b]),
        "each_step": nn.TimeDistributed(nn.Dense(3))(a),
        "each_step_block": nn.TimeDistributed(keras.Sequential([keras.Input((6,)), nn.Dense(2), nn.Dense(3)]))(a),
        "einsum": nn.EinsumDense("abc,cde->abde", (4, 2, 3), "relu", "d")(a),
        "operators": (2 - a * (a + 3.0) / 6.0) - repeated,
        "indexed": a[:, 1:, ::2][..., 0] if is_3(keras) else a[:, 1:, ::2][:, :, 0],
    }
    ops = keras.ops if is_3(keras) else tf
    mean, join = (ops.mean, ops.concatenate) if is_3(keras) else (tf.reduce_mean, tf.concat)
    results |= {
        "reduced": mean(ops.square(a), axis=1, keepdims=True) + ops.expand_dims(ops.tanh(b), 1),
        "moved": ops.transpose(ops.reshape(join([a, ops.abs(a)], 2), [-1, 8, 6]), [0, 2, 1]),
        "compared": ops.cast(ops.greater(ops.stack([b, ops.exp(b)], 1), 0.7), "float32"),
    }
    runs = [{"a": normal(batch, 4, 6), "b": normal(batch, 6)} for batch in (2, 3)]
    return named(keras, [a, b], results), runs


def sequences(keras):
    nn, x = keras.layers, keras.Input((None, 5), name="x")
    encoded, *state = nn.LSTM(4, return_sequences=True, return_state=True)(x)
    attended, scores = nn.MultiHeadAttention(2, 3, 4, output_shape=7)(x, encoded, return_attention_scores=True)
    results = {
        "decoded": nn.LSTM(4, activation="relu", recurrent_activation="hard_sigmoid")(x, initial_state=state),
        "gated": nn.GRU(3, return_sequences=True, go_backwards=True)(x),
        "gated_before": nn.GRU(3, reset_after=False)(x),
        "plain": nn.SimpleRNN(3, use_bias=False)(x),
        "both_ways": nn.Bidirectional(nn.GRU(3, return_sequences=True))(x),
        "both_ways_summed": nn.Bidirectional(nn.LSTM(2), merge_mode="sum")(x),
        "of_a_cell": nn.RNN(nn.LSTMCell(3))(x),
        "attended": attended,
        "attention_scores": scores,
        "causal": nn.MultiHeadAttention(2, 4, use_bias=False)(x, x, use_causal_mask=True),
        "scaled": nn.Attention(use_scale=True)([x, x], use_causal_mask=True),
        "additive": nn.AdditiveAttention()([encoded, nn.Dense(4)(x), encoded]),
    }
    return named(keras, x, results), [{"x": normal(2, 6, 5)}, {"x": normal(3, 4, 5)}]


def masks(keras):
    nn, ids = keras.layers, keras.Input((None,), dtype="int32", name="ids")
    x, query, other = (nn.Dense(5)(nn.Embedding(20, 4, mask_zero=True)(ids)) for _ in range(3))
    attended, pool = nn.MultiHeadAttention(2, 3)(query, query), nn.GlobalAveragePooling1D
    results = {
        "last": nn.LSTM(3)(x),
        "every": nn.GRU(3, return_sequences=True)(x),
        "both_ways": nn.Bidirectional(nn.LSTM(2, return_sequences=True))(x),
        "attended": attended,
        "with_dropout": nn.MultiHeadAttention(2, 3, dropout=0.1)(other, other),
        "pooled": pool()(nn.LayerNormalization()(nn.Add()([query, attended]))),
        "looked_up": pool()(nn.Attention()([x, x])),
        "each_step": pool()(nn.TimeDistributed(nn.Dense(2))(x)),
        "joined": pool()(nn.Concatenate()([x, nn.Multiply()([x, nn.Dense(5)(x)])])),
    }
    runs = [np.int32([[3, 0, 7, 9, 0, 0], [0, 0, 1, 19, 4, 2]]), np.int32([[5, 6, 0], [1, 2, 3], [0, 8, 0]])]
    return named(keras, ids, results), [{"ids": run} for run in runs]


def sequential(keras):
    nn = keras.layers
    layers = [nn.Masking(), nn.Bidirectional(nn.LSTM(4, return_sequences=True)), nn.Dropout(0.2), nn.GRU(5)]
    model = keras.Sequential([keras.Input((6, 3), name="x"), *layers, nn.Dense(3, "softmax", name="y")])
    x = normal(3, 6, 3)
    x[0, 4:], x[1, :2] = 0, 0
    return model, [{"x": x}]


GROUPS = [vision, structure, sequences, masks, sequential]
