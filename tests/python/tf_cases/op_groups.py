"""Functions that use many ops each, one output a form. Outputs named `tf_…` are those that LiteRT has no op for."""

import numpy as np
import tensorflow as tf
from writing import integers, normal

raw = tf.raw_ops


def inputs(batch):
    return {"x": normal(batch, 9, 10, 6), "m": normal(batch, 5, 7), "k": integers(-9, 10, batch, 5)}


def arithmetic(x, m, k):
    positive, unit, other = tf.abs(m) + 0.5, tf.tanh(m) * 0.9, m[:, ::-1]
    results = {name: getattr(tf.math, name)(m) for name in ["abs", "ceil", "cos", "exp", "floor", "negative", "sign"]}
    results |= {name: getattr(tf.math, name)(positive) for name in ["log", "log1p", "reciprocal", "rsqrt", "sqrt"]}
    for name in ["acos", "asin", "asinh", "atan", "atanh", "cosh", "erf", "erfc", "expm1", "sinh", "tan"]:
        results[f"tf_{name}"] = getattr(tf.math, name)(unit)
    for name in ["elu", "leaky_relu", "log_softmax", "relu", "selu", "silu", "softmax", "softplus", "softsign"]:
        results[name] = getattr(tf.nn, name)(m)
    for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "maximum", "minimum"]:
        results[name] = getattr(tf.math, name)(k, k[:, ::-1] // 2)
    for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
        results[f"tf_{name}"] = getattr(tf.bitwise, name)(k, 5)
    special = tf.stack([m / 0.0, (m - m) / 0.0, m])
    return results | {
        "tf_acosh": tf.acosh(positive + 1),
        "tf_kinds": tf.stack([tf.math.is_finite(special), tf.math.is_inf(special), tf.math.is_nan(special)]),
        "tf_shifts": tf.bitwise.left_shift(k, 2) + 1000 * tf.bitwise.right_shift(k, 1) + tf.bitwise.invert(k),
        "tf_truncated": tf.truncatediv(k, -4) * 100 + tf.truncatemod(k, -4),
        "tf_no_nan": tf.math.divide_no_nan(m, tf.round(other)) + tf.math.multiply_no_nan(m, tf.round(other)),
        "tf_xlogy": tf.math.xlogy(tf.round(m), positive) + tf.math.xdivy(tf.round(m), positive),
        "tf_clip": raw.ClipByValue(t=m, clip_value_min=-0.3, clip_value_max=0.6),
        "tf_bucket": raw.Bucketize(input=m, boundaries=[-1.0, 0.0, 0.5]),
        "tf_batch_select": raw.Select(condition=m[:, 0, 0] > 0, x=m, y=other),
        "atan2": tf.atan2(m, other + 0.01),
        "round": tf.round(tf.cast(k, tf.float32) / 2),
        "relu6": tf.nn.relu6(m * 5),
        "tf_gelu": tf.nn.gelu(m),
        "gelu_tanh": tf.nn.gelu(m, approximate=True),
        "hard_swish": m * tf.nn.relu6(m + 3) * (1 / 6),
        "sigmoid": tf.sigmoid(m) + tf.sin(m),
        "pow": positive**other,
        "squares": tf.math.squared_difference(m, other) + tf.square(m),
        "floor_integers": tf.stack([k // 4, k // -4, k % 4, k % -4]),
        "floor_floats": tf.stack([m // 0.7, m % -0.7]),
        "sum_of_three": tf.add_n([m, other, positive]),
        "logic": tf.logical_or(tf.logical_and(m > 0, other > 0), tf.logical_not(m > -1)),
        "select": tf.where(m[:, :1] > 0, m, 2.0),
        "casts": tf.cast(m * 3, tf.int32) + tf.cast(m > 0, tf.int32),
        "fake_quant": tf.quantization.fake_quant_with_min_max_args(m, -1.3, 2.0, 6),
        "tf_fake_quant_channels": tf.quantization.fake_quant_with_min_max_vars_per_channel(
            x, np.linspace(-2, 0.3, 6, dtype="f"), np.linspace(0.5, 2, 6, dtype="f"), narrow_range=True
        ),
    }


def movement(x, m, k):
    size, positions = tf.shape(x), tf.abs(k) % 5
    return {
        "slice_masks": x[:, 1:-2, ::3, 2],
        "slice_backwards": x[::-1, 7:1:-2, :3:-1, -1],
        "slice_ellipsis": x[..., None, 1:3, -2],
        "slice_new_axes": x[None, :, 2, ..., None, 4::-1],
        "slice_beyond": x[:, -20:40, 20:-40:-3],
        "slice_by_shape": x[:, : size[1] // 2, size[2] - 3],
        "tf_slice_by_value": m[:, positions[0, 0], positions[0, 1] :],
        "slice_sizes": tf.slice(x, [0, 2, 1, 0], [-1, 3, -1, 4]),
        "reshape": tf.reshape(x, [size[0], -1, 3]),
        "squeeze": tf.squeeze(x[:, :1, :, :1], [1, -1]),
        "squeeze_all": tf.squeeze(x[:1, :1]),
        "expand": tf.expand_dims(m, -2),
        "transpose": tf.transpose(x, [2, 0, 3, 1]),
        "transpose_all": tf.transpose(m),
        "concat": tf.concat([m, m * 2, m[..., :2]], -1),
        "stack": tf.stack([m, -m], -2),
        "unstack": tf.unstack(m, axis=1)[3],
        "split": tf.split(x, 3, -1)[1],
        "split_sizes": tf.split(x, [2, -1, 3], 2)[1],
        "tile": tf.tile(m, [1, 2, 3]),
        "pad": tf.pad(m, [[0, 0], [1, 2], [3, 0]]),
        "pad_value": tf.pad(m, [[1, 0], [0, 0], [0, 2]], constant_values=1.5),
        "pad_reflect": tf.pad(m, [[0, 0], [2, 4], [1, 0]], "REFLECT"),
        "pad_symmetric": tf.pad(m, [[0, 1], [2, 5], [0, 3]], "SYMMETRIC"),
        "reverse": tf.reverse(x, [2]),
        "tf_reverse_two": tf.reverse(x, [1, -1]),
        "reverse_sequence": tf.reverse_sequence(m, positions[:, 0] + 1, seq_axis=2, batch_axis=0),
        "tf_roll": tf.roll(m, [2, -9], [1, 2]),
        "broadcast": tf.broadcast_to(m[:, :1], [size[0], 4, 7]),
        "tf_broadcast_shape": tf.broadcast_dynamic_shape(tf.shape(m[:, :1]), tf.shape(x[0, :1, :3, :1])),
        "fill": tf.fill([size[0], 2], m[0, 0, 0]) + tf.ones_like(m[:, 0, :2]) + raw.ZerosLike(x=m[:, 0, :2]),
        "sizes": tf.concat([size, [tf.size(m), raw.Rank(input=x)]], 0) + k[0, 0],
        "range": tf.range(size[0] + 7, 1, -2) + k[0, 0],
        "tf_linspace": raw.LinSpace(start=m[0, 0, 0], stop=3.0, num=5),
        "gather": tf.gather(m, positions, axis=2),
        "gather_batch": tf.gather(m, positions[:, :3], batch_dims=1),
        "gather_batch_axis": tf.gather(x, tf.stack([positions, positions[:, ::-1]], 1), axis=2, batch_dims=1),
        "gather_nd": tf.gather_nd(x[0], tf.stack([positions, 4 - positions], -1)),
        "one_hot": tf.one_hot(k, 6, 2.0, -1.0, axis=1),
        "scatter": tf.scatter_nd(positions[0, :, None], m[0], [6, 7]),
        "tf_scatter_update": tf.tensor_scatter_nd_update(m[0], [[3], [1]], m[0, :2] * 2),
        "tf_scatter_max": tf.tensor_scatter_nd_max(m[0], positions[0, :, None], -m[0]),
        "segments": tf.math.unsorted_segment_sum(m[0], tf.maximum(k[0], -1) % 5 - 1, 4),
        "tf_band": tf.linalg.band_part(m, 1, -1) + tf.linalg.band_part(m, 0, 2) * 10,
        "depth_to_space": tf.nn.depth_to_space(tf.concat([x, x * 2], -1), 2),
        "space_to_depth": tf.nn.space_to_depth(x[:, :8], 2),
        "space_to_batch": tf.space_to_batch(x, [2, 3], [[1, 0], [0, 2]]),
        "batch_to_space": tf.batch_to_space(tf.concat([x, -x, x * 2, x + 1], 0), [2, 2], [[1, 0], [2, 1]]),
    }


def reductions(x, m, k):
    top, unique = tf.math.top_k(m, 3), tf.unique_with_counts(k[0] // 3)
    results = {name: getattr(tf, f"reduce_{name}")(x, [1, -1]) for name in ["sum", "mean", "max", "min"]}
    return results | {
        "product": tf.reduce_prod(m, 1, keepdims=True),
        "everything": tf.reduce_sum(m * m),
        "tf_nothing": tf.reduce_sum(m, []),
        "tf_integer_mean": tf.reduce_mean(k, 1),
        "any": tf.reduce_any(m > 1, 2),
        "all": tf.reduce_all(m > -1, [1], keepdims=True),
        "log_sum_exp": tf.reduce_logsumexp(m, 1),
        "tf_norm": tf.math.reduce_euclidean_norm(m, 2) + tf.nn.l2_loss(m),
        "unit_length": tf.math.l2_normalize(m, -1),
        "arg_max": tf.argmax(x, 2),
        "arg_min": tf.argmin(k // 4, -1, tf.int32),
        "cumsum": tf.cumsum(m, 1, exclusive=True, reverse=True),
        "tf_cumprod": tf.math.cumprod(m, 2),
        "top_values": top.values,
        "top_indices": top.indices,
        "where": tf.where(m > 0.5),
        "masked": tf.boolean_mask(m, k > 0),
        "tf_unique": tf.concat(list(unique), 0),
        "dense": tf.nn.relu(tf.matmul(m[:, 0], normal(4, 7), transpose_b=True) + normal(4)),
        "transposed_product": tf.matmul(m[0], m[-1], transpose_a=True),
        "batched_product": tf.matmul(m, m[:1], adjoint_a=True) + tf.matmul(m[:, :1, :], normal(7, 7), adjoint_b=True),
        "einsum": tf.einsum("bij,jkl->bilk", m, normal(7, 2, 3)),
        "tensordot": tf.tensordot(x, normal(6, 3), 1),
    }


def windows(x, m, k):
    batch, volume = tf.shape(x)[0], tf.reshape(x, [-1, 9, 5, 4, 3])
    statistics = [normal(6), normal(6), normal(6), np.abs(normal(6))]
    ring = np.int32([[0, 0], [1, 1], [1, 1], [0, 0]])
    return {
        "same": tf.nn.relu6(tf.nn.bias_add(tf.nn.conv2d(x, normal(3, 4, 6, 5), [2, 3], "SAME"), normal(5))),
        "valid": tf.nn.conv2d(x, normal(2, 3, 6, 4), [1, 2], "VALID"),
        "dilated": tf.nn.conv2d(x, normal(3, 2, 6, 4), 1, "SAME", dilations=[2, 3]),
        "atrous": tf.nn.atrous_conv2d(x, normal(3, 3, 6, 2), 2, "SAME"),
        "explicit": tf.nn.conv2d(x, normal(3, 3, 6, 4), 2, [[0, 0], [2, 0], [1, 3], [0, 0]]),
        "grouped": tf.nn.conv2d(x, normal(3, 3, 2, 9), 1, "SAME"),
        "depthwise": tf.nn.depthwise_conv2d(x, normal(3, 2, 6, 2), [1, 2, 2, 1], "SAME"),
        "padded": tf.nn.conv2d(tf.pad(x, [[0, 0], [0, 1], [3, 2], [0, 0]]), normal(3, 2, 6, 4), 2, "VALID"),
        "padded_channels": tf.nn.conv2d(tf.pad(x, [[0, 0], [1, 1], [0, 0], [2, 0]]), normal(3, 3, 8, 4), 1, "VALID"),
        "padded_mirror": tf.nn.conv2d(tf.pad(x, ring, "REFLECT"), normal(3, 3, 6, 4), 1, "VALID"),
        "padded_pool": tf.nn.max_pool2d(tf.pad(x - 2, ring), 3, 2, "VALID"),
        "padded_rectified_pool": tf.nn.max_pool2d(tf.pad(tf.nn.relu(x), ring), 3, 2, "VALID"),
        "padded_past_pool": tf.nn.max_pool2d(tf.pad(tf.nn.relu(x), ring * 2), 2, 2, "VALID"),
        "padded_average": tf.nn.avg_pool2d(tf.pad(tf.nn.relu(x), ring), 3, 2, "VALID"),
        "conv_1d": tf.nn.conv1d(m, normal(2, 7, 3), 2, "SAME"),
        "conv_3d": tf.nn.conv3d(volume, normal(2, 3, 2, 3, 4), [1, 2, 1, 3, 1], "SAME"),
        "transposed_same": tf.nn.conv2d_transpose(x, normal(3, 4, 2, 6), [batch, 17, 20, 2], 2, "SAME"),
        "transposed_valid": tf.nn.conv2d_transpose(x, normal(3, 2, 2, 6), [batch, 20, 31, 2], [2, 3], "VALID"),
        "transposed_sparse": tf.nn.conv2d_transpose(x, normal(1, 2, 2, 6), [batch, 18, 30, 2], [2, 3], "SAME"),
        "tf_transposed_3d": tf.nn.conv3d_transpose(volume, normal(3, 2, 2, 2, 3), [batch, 18, 9, 8, 2], 2, "SAME"),
        "max_pool": tf.nn.max_pool2d(x - 3, [3, 2], [2, 3], "SAME"),
        "tf_max_pool_v2": raw.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="VALID"),
        "average_same": tf.nn.avg_pool2d(x, [4, 3], 2, "SAME"),
        "average_valid": tf.nn.avg_pool2d(x, 2, [1, 3], "VALID"),
        "tf_pools_3d": tf.nn.max_pool3d(volume, 2, 2, "SAME") + tf.nn.avg_pool3d(volume, 3, 2, "SAME"),
        "batch_norm": tf.compat.v1.nn.fused_batch_norm(x, *statistics, is_training=False)[0],
        "tf_batch_statistics": tf.compat.v1.nn.fused_batch_norm(x, *statistics[:2])[0],
        "local_response": tf.nn.local_response_normalization(x, 2, 1.5, 0.3, 0.7),
        "tf_patches": tf.image.extract_patches(x, [1, 3, 2, 1], [1, 2, 3, 1], [1, 1, 2, 1], "SAME"),
    }


def images(x, m, k):
    results = {}
    for name, op in [
        ("bilinear", raw.ResizeBilinear),
        ("nearest", raw.ResizeNearestNeighbor),
        ("tf_cubic", raw.ResizeBicubic),
    ]:
        for way, flags in [("old", {}), ("corners", {"align_corners": True}), ("half", {"half_pixel_centers": True})]:
            for size in [(18, 30), (5, 13), (1, 4)]:
                results[f"{name}_{way}_{size[0]}"] = op(images=x, size=size, **flags)
    corners = tf.sigmoid(tf.reshape(x[0], [-1, 4])[:40])
    boxes, scores = tf.concat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1), tf.reshape(x[-1], [-1])[-40:]
    limits = {"boxes": boxes, "scores": scores, "max_output_size": 30, "iou_threshold": 0.4, "score_threshold": -0.5}
    padded = raw.NonMaxSuppressionV4(**limits, pad_to_max_output_size=True)
    scored = raw.NonMaxSuppressionV5(**limits, soft_nms_sigma=0.0, pad_to_max_output_size=True)
    owners = tf.abs(k[0]) % tf.shape(x)[0]
    all_boxes, all_scores = tf.sigmoid(tf.reshape(x, [-1, 45, 3, 4])), x[:, :, :5, :3]
    all_boxes = tf.concat([all_boxes[..., :2], all_boxes[..., :2] + all_boxes[..., 2:]], -1)
    for name, given_boxes, padding in [("shared", all_boxes[:, :, :1], False), ("own", all_boxes, True)]:
        best = tf.image.combined_non_max_suppression(
            given_boxes, tf.reshape(all_scores, [-1, 45, 3]), 4, 14, 0.3, 0.8, padding
        )
        results |= {f"tf_{name}_{field}": value for field, value in best._asdict().items()}
    return results | {
        "tf_doubled": tf.image.resize(tf.cast(x * 20, tf.int32), tf.shape(x)[1:3] * 2),
        "tf_suppressed": tf.image.non_max_suppression(boxes, scores, 8, 0.3),
        "suppressed_count": padded.valid_outputs,
        "tf_suppressed_padded": padded.selected_indices,
        "suppressed_scores": scored.selected_scores,
        "tf_crops": tf.image.crop_and_resize(x, boxes[:5] - 0.2, owners, [4, 3], extrapolation_value=7.0),
        "tf_crops_nearest": tf.image.crop_and_resize(x, corners[:5], owners, [1, 5], "nearest"),
    }


def sound(x, m, k):
    samples = tf.reshape(x, [-1, 540])
    spectra = tf.signal.stft(samples, 50, 20, 64)
    bands = tf.abs(spectra) @ tf.signal.linear_to_mel_weight_matrix(8, 33, 8000, 100, 3800)
    return {
        "parts": tf.stack([tf.math.real(spectra), tf.math.imag(spectra)]),
        "log_mel": tf.math.log(bands + 0.01),
        "tf_cropped": tf.abs(tf.signal.rfft(samples, [30])),
        "tf_inverse": tf.signal.irfft(tf.complex(m, m[:, ::-1])),
    }


def control(x, m, k):
    weights, steps = tf.constant(normal(7, 7) / 3), tf.transpose(m, [1, 0, 2])

    def body(count, state):
        moved = tf.tanh(state @ weights)
        return count + 1, tf.cond(tf.equal(count % 2, 0), lambda: moved + m[:, 0], lambda: moved * 2)

    def outer(count, total):
        inner = tf.while_loop(lambda at, _: at < count, lambda at, partial: (at + 1, partial + m[:, at]), [0, total])
        return count + 1, inner[1]

    def nested():
        return tf.cond(k[0, 1] > 0, lambda: (m + 1, m * 3), lambda: (m - 1, tf.ones_like(m)))

    def grow(count, array):
        return count + 1, array.write(count, m[:, count] * 2)

    pair, limit = tf.cond(k[0, 0] > 0, nested, lambda: (-m, m)), tf.abs(k[0, 2]) % 4
    growing = tf.TensorArray(tf.float32, 0, dynamic_size=True)
    return {
        "branch": pair[0] + pair[1],
        "branch_by_shape": tf.cond(tf.shape(m)[0] > 2, lambda: m[1], lambda: m[0] * 2),
        "loop": tf.while_loop(lambda count, _: count < limit, body, [0, m[:, 1]])[1],
        "nested_loops": tf.while_loop(lambda count, _: count < 4, outer, [0, m[:, 1]])[1],
        "loop_in_branch": tf.cond(
            k[0, 3] > 0, lambda: tf.while_loop(lambda count, _: count < 3, body, [0, m[:, 2]])[1], lambda: m[:, 3]
        ),
        "tf_scan": tf.scan(lambda state, step: tf.tanh(state @ weights + step), steps),
        "tf_map": tf.map_fn(lambda row: tf.reduce_sum(tf.transpose(row) @ row, 0), m),
        "tf_growing": tf.while_loop(lambda count, _: count <= limit, grow, [0, growing])[1].stack(),
        "tf_case": tf.switch_case(k[0, 4] // 3, [lambda: m, lambda: m * 2, lambda: m * 3]),
    }


def runs(group):
    if group is not control:
        return [inputs(2), inputs(3)]
    choices = [[1, 1, 3, 1, 0], [1, -1, 0, -1, 4], [-1, 1, 2, 1, -5], [-1, -1, 1, -1, 9]]
    return [inputs(2 + at % 2) | {"k": np.int32([choice] * (2 + at % 2))} for at, choice in enumerate(choices)]


GROUPS = [arithmetic, movement, reductions, windows, images, sound, control]
