"""The ops around real networks: features of sound, detectors' heads, decoding loops, and old tools' rewrites."""

from functools import partial

import numpy as np
import op_groups
import tensorflow as tf
import writing
from writing import fresh, normal, record

raw, v1 = tf.raw_ops, tf.compat.v1


def fixed(*shape):
    """Weights that are the same each time that a function is traced."""
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def channels_first(x, m, k):
    x, volume, first = tf.transpose(x, [0, 3, 1, 2]), tf.reshape(x, [-1, 3, 9, 5, 4]), {"data_format": "NCHW"}
    return {
        "conv": tf.nn.bias_add(tf.nn.conv2d(x, fixed(3, 4, 6, 5), [1, 1, 2, 3], "SAME", **first), fixed(5), **first),
        "explicit": tf.nn.conv2d(
            x, fixed(3, 2, 3, 4), 1, [[0, 0], [0, 0], [2, 0], [1, 3]], dilations=[1, 1, 2, 3], **first
        ),
        "padded": tf.nn.conv2d(tf.pad(x, [[0, 0], [0, 0], [0, 1], [3, 2]]), fixed(3, 2, 6, 4), 2, "VALID", **first),
        "depthwise": tf.nn.depthwise_conv2d(x, fixed(3, 2, 6, 2), [1, 1, 2, 2], "SAME", **first),
        "transposed": tf.nn.conv2d_transpose(x, fixed(3, 4, 2, 6), [tf.shape(x)[0], 2, 17, 20], 2, "SAME", **first),
        "conv_3d": tf.nn.conv3d(volume, fixed(2, 3, 2, 3, 4), [1, 1, 2, 1, 3], "SAME", data_format="NCDHW"),
        "max_pool": tf.nn.max_pool2d(x, [3, 2], [2, 3], "SAME", **first),
        "average": tf.nn.avg_pool2d(x, [4, 3], 2, "SAME", **first),
        "pool_3d": tf.nn.max_pool3d(volume, 2, 2, "SAME", data_format="NCDHW"),
        "batch_norm": v1.nn.fused_batch_norm(
            x, fixed(6), fixed(6) + 1, -fixed(6), np.abs(fixed(6)), is_training=False, **first
        )[0],
        "batch_statistics": v1.nn.fused_batch_norm(x, fixed(6), -fixed(6), **first)[0],
        "bias_of_rows": tf.nn.bias_add(m, fixed(5), data_format="NCW"),
        "depth_to_space": tf.nn.depth_to_space(tf.concat([x, x * 2], 1), 2, **first),
        "space_to_depth": tf.nn.space_to_depth(x[:, :, :8], 2, **first),
    }


def by_compiler(folder):
    """On a CPU, TensorFlow runs channels-first ops only through XLA."""
    runs = op_groups.runs(channels_first)
    function = tf.function(channels_first).get_concrete_function(**writing.specs(runs[0]))
    tf.saved_model.save(tf.Module(), (case := fresh(folder)) / "model", signatures=function)
    record(case, "model", [(run, tf.function(channels_first, jit_compile=True)(**run)) for run in runs])


def chance(x, m, k):
    """Whether each statistic of the draws is within many standard errors of its mean."""
    size = [tf.shape(x)[0], 20000]
    near = lambda value, mean: tf.abs(tf.reduce_mean(tf.cast(value, tf.float32)) - mean) < 0.05  # noqa: E731
    uniform, other, bell = tf.random.uniform(size, 1, 3), tf.random.uniform(size, 1, 3), tf.random.normal(size, 2, 0.5)
    whole, cut = tf.random.uniform(size, 2, 5, tf.int32), tf.random.truncated_normal(size)
    turns = tf.map_fn(lambda _: tf.random.uniform([20000]), m)
    return {
        "shape": tf.shape(uniform + bell),
        "uniform": tf.stack([near(uniform, 2), near(uniform < 1.5, 0.25), tf.reduce_all(tf.abs(uniform - 2) <= 1)]),
        "independent": tf.stack([near(uniform < other, 0.5), near(turns[0] < turns[1], 0.5)]),
        "normal": tf.stack([near(bell, 2), near(tf.abs(bell - 2) < 0.5, 0.683)]),
        "whole": tf.stack([near(tf.equal(whole, value), 1 / 3) for value in (2, 3, 4)]),
        "truncated": tf.stack([near(cut * cut, 0.774), tf.reduce_all(tf.abs(cut) <= 2)]),
        "sampled": near(tf.random.categorical(tf.math.log([[0.2, 0.1, 0.7]]), 40000), 1.5),
        "dropped": near(tf.equal(tf.nn.dropout(uniform, 0.3), 0), 0.3),
    }


def speech(x, m, k):
    samples = tf.reshape(x, [-1, 540])
    spectra = tf.signal.stft(samples, 50, 20, 64, pad_end=True)
    powers = raw.AudioSpectrogram(input=tf.transpose(samples), window_size=100, stride=37, magnitude_squared=True)
    kept = spectra * tf.cast(tf.sigmoid(tf.abs(spectra)), tf.complex64)
    rebuilt = tf.complex(tf.abs(spectra), 0.0) * tf.exp(tf.complex(0.0, tf.math.angle(spectra)))
    return {
        "powers": powers,
        "magnitudes": raw.AudioSpectrogram(input=samples[0, :, None], window_size=64, stride=64),
        "cepstra": raw.Mfcc(
            spectrogram=powers, sample_rate=16000, filterbank_channel_count=12, dct_coefficient_count=9
        ),
        "usual_cepstra": raw.Mfcc(spectrogram=powers, sample_rate=8000),
        "from_mel": tf.signal.mfccs_from_log_mel_spectrograms(m),
        "enhanced": tf.signal.inverse_stft(kept, 50, 20, 64, tf.signal.inverse_stft_window_fn(20)),
        "rebuilt": tf.signal.irfft(rebuilt - tf.math.conj(spectra) / 2),
        "whole": tf.abs(tf.signal.ifft(tf.signal.fft(tf.cast(m, tf.complex64)) + 1)),
    }


def detection(x, m, k):
    corners = tf.sigmoid(tf.reshape(x[0], [-1, 4])[:40])
    boxes, scores = tf.concat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1), tf.reshape(x[-1], [-1])[-40:]
    scores = tf.sigmoid(scores)
    soft = tf.image.non_max_suppression_with_scores(boxes, scores, 30, 0.6, 0.3, 0.25)
    none = tf.boolean_mask(boxes, scores > 2)
    results = {
        "soft_positions": soft[0],
        "soft_scores": soft[1],
        "padded": tf.image.non_max_suppression_padded(boxes, scores, 9, 0.4, pad_to_max_output_size=True)[0],
        "sorted": tf.argsort(scores),
        "of_no_boxes": tf.map_fn(lambda box: box[2:] - box[:2], none),
        "letterboxed": tf.image.resize_with_pad(x, 7, 12),
        "centred": tf.image.resize_with_crop_or_pad(x, 7, 12),
        "standardised": tf.image.per_image_standardization(x),
        "grey": tf.image.rgb_to_grayscale(x[..., :3]),
        "bytes": tf.image.convert_image_dtype(tf.sigmoid(x), tf.uint8, saturate=True),
        "grid": tf.stack(tf.meshgrid(m[0, 0], m[0, :, 0])),
    }
    for method, smooth in [("bilinear", True), ("bicubic", True), ("lanczos3", False), ("area", False)]:
        for size in [(4, 3), (13, 7)]:
            results[f"{method}_{size[0]}"] = tf.image.resize(x, size, method, antialias=smooth)
    return results


def text(x, m, k):
    ids, counts = tf.abs(k) % 5, tf.abs(k[0]) % 3

    def decode(at, tokens, before):
        best = tf.argmax(tf.reduce_sum(tf.gather(m[0], tokens), 1)[:, :5] + tf.cast(at, tf.float32), -1, tf.int32)
        return at + 1, tf.concat([tokens, best[:, None]], 1), tokens

    growing = [tf.TensorShape([]), tf.TensorShape([None, None]), tf.TensorShape([None, None])]
    decoded = tf.while_loop(lambda at, *_: at < 4, decode, [0, ids[:, :1], ids[:, :1]], growing)
    parts = tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, m[0, :2]).write(1, m[1])
    return {
        "decoded": decoded[1],
        "before_last": decoded[2],
        "lengths": tf.sequence_mask(ids[:, 0]),
        "identity": tf.eye(tf.shape(m)[0]) + tf.linalg.diag(m[:, 0, 0]),
        "diagonal": tf.linalg.diag_part(m) + tf.linalg.diag_part(tf.linalg.set_diag(m, m[:, :, 0])),
        "repeated": tf.repeat(m[0], counts, 0),
        "counted": tf.math.bincount(ids[0], minlength=7),
        "bags": tf.math.bincount(ids, minlength=5, maxlength=5, axis=-1, binary_output=True),
        "searched": tf.searchsorted(tf.sort(m[0]), m[1], "right"),
        "searched_left": tf.searchsorted(tf.sort(ids), ids),
        "sentences": tf.math.segment_sum(m[0], [0, 0, 1, 3, 3]) + tf.math.segment_mean(m[1], [0, 1, 1, 1, 3]),
        "strongest": tf.math.unsorted_segment_max(m[0], [0, 2, 1, 0, 2], 3),
        "weakest": tf.math.unsorted_segment_min(k[0], [0, 2, 1, 0, 2], 4),
        "picked": tf.sparse.segment_mean(m[0], ids[0], [0, 0, 1, 3, 3]),
        "joined": parts.concat(),
        "restored": tf.math.invert_permutation(tf.argsort(m[0, 0])),
        "dense": tf.sparse.to_dense(tf.sparse.from_dense(tf.nn.relu(m)), 2.0),
        "lowered": tf.tensor_scatter_nd_sub(m[0], [[3], [1]], m[0, :2] * 2),
    }


def rewritten(x, m, k):
    """What TensorFlow 1's tools for inference leave in a graph."""
    levels = tf.constant(np.arange(0, 256, 5, np.uint8), tf.quint8)
    return {
        "unpacked": raw.Dequantize(input=levels, min_range=-0.7, max_range=2.0, mode="MIN_FIRST") + m[0, 0, 0],
        "unpacked_evenly": raw.Dequantize(input=levels, min_range=-0.7, max_range=2.0) + m[0, 0, 0],
        "general": raw.Conv(input=x, filter=normal(3, 2, 6, 2), strides=[1, 2, 1, 1], padding="SAME"),
    }


def commands(folder):
    """A keyword spotter starts from a file's bytes, so its user names the samples and their rate as its inputs."""
    samples = np.round(np.tanh(normal(900, 1)) * 32767) / 32768
    with tf.Graph().as_default(), v1.Session() as session:
        decoded = raw.DecodeWav(contents=v1.placeholder(tf.string, []), name="decoded")
        powers = raw.AudioSpectrogram(input=decoded.audio, window_size=480, stride=160, magnitude_squared=True)
        y = raw.Mfcc(spectrogram=powers, sample_rate=decoded.sample_rate, dct_coefficient_count=40, name="y")
        runs = [{"decoded": samples, "decoded:1": np.int32(rate)} for rate in (16000, 11025)]
        runs = [(run, {"y": session.run(y, dict(zip(decoded, run.values())))}) for run in runs]
        ((case := fresh(folder)) / "model.pb").write_bytes(session.graph_def.SerializeToString())
    record(case, "model.pb", runs, ["--graph-input", "decoded", "--graph-input", "decoded:1"])


def first_inception(folder):
    """TensorFlow runs this batch norm only in a graph that claims to be of 2015."""
    graph, x = v1.GraphDef(), normal(2, 3, 4, 5)
    with tf.Graph().as_default() as parts:
        v1.placeholder(tf.float32, x.shape, "x")
        for name in ["mean", "variance", "offset", "scale"]:
            tf.constant(np.abs(normal(5)), name=name)
    graph.node.extend(parts.as_graph_def().node)
    for name in ["plain", "scaled"]:
        inputs = ["x", "mean", "variance", "offset", "scale"]
        attrs = graph.node.add(name=name, op="BatchNormWithGlobalNormalization", input=inputs).attr
        attrs["T"].type, attrs["variance_epsilon"].f = tf.float32.as_datatype_enum, 0.1
        attrs["scale_after_normalization"].b = name == "scaled"
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph, name="")
        expected = session.run({"plain": "plain:0", "scaled": "scaled:0"}, {"x:0": x})
    ((case := fresh(folder)) / "model.pb").write_bytes(graph.SerializeToString())
    record(case, "model.pb", [({"x": x}, expected)])


def in_lite(folder):
    def build(x, m, k):
        wanted = ["soft_positions", "soft_scores", "powers", "cepstra", "diagonal_set", "summed", "bits"]
        results = detection(x, m, k) | speech(x, m, k) | {"summed": tf.math.segment_sum(m[0], [0, 0, 1, 2, 2])}
        results |= {"diagonal_set": raw.MatrixSetDiag(input=m, diagonal=m[:, :, 0]), "bits": tf.bitcast(m, tf.int32)}
        return {name: results[name] for name in wanted}

    run = op_groups.inputs(2)
    writing.lite(fresh(folder), writing.lite_of(build, run, allow_custom_ops=True), [run])


def saved(group, folder):
    writing.saved_model(fresh(folder), group, op_groups.runs(group))


def frozen(group, folder):
    writing.in_session(fresh(folder), group, op_groups.runs(group))


MAKERS = {group.__name__: partial(saved, group) for group in [chance, speech, detection, text]}
MAKERS |= {"rewritten": partial(frozen, rewritten), "channels_first": by_compiler}
MAKERS |= {maker.__name__: maker for maker in [commands, first_inception, in_lite]}
