"""TFLite files, with what LiteRT computes."""

import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import op_groups
import tensorflow as tf
import tf_keras
import writing
from flatbuffers import Builder, flexbuffers
from tensorflow.lite.python import schema_py_generated as schema
from writing import RNG, fresh, lite, lite_of, normal, record, record_refusal

OPTIMISED = [tf.lite.Optimize.DEFAULT]


def ops(group, folder):
    def build(x, m, k):
        return {name: value for name, value in group(x, m, k).items() if not name.startswith("tf_")}

    runs = op_groups.runs(group)
    runs = [{name: x[:2] for name, x in run.items()} for run in runs]
    lite(fresh(folder), lite_of(build, runs[0]), runs)


def exactly_quantisable(*shape):
    """Weights that 8 bits hold exactly, whether they share a scale along the last axis or all over."""
    integers = RNG.integers(-127, 128, shape)
    integers[(0,) * (len(shape) - 1)] = 127
    return (integers / 1024).astype(np.float32)


def network(weights=exactly_quantisable):
    first, spatial, point, back = (
        weights(3, 3, 8, 32),
        weights(3, 3, 32, 1),
        weights(1, 1, 32, 32),
        weights(2, 2, 4, 32),
    )
    dense, bias = weights(64, 24), normal(32) / 4

    def build(x):
        x = tf.nn.relu6(tf.nn.conv2d(x, first, 2, "SAME") + bias)
        y = tf.nn.depthwise_conv2d(x, spatial, [1] * 4, "SAME")
        y = tf.nn.conv2d(y * tf.nn.relu6(y + 3) * (1 / 6), point, 1, "SAME") + x
        pooled = tf.concat([tf.nn.max_pool2d(y, 2, 2, "SAME"), tf.nn.avg_pool2d(x, 2, 2, "VALID")], -1)
        scores = tf.reduce_mean(tf.pad(pooled, [[0, 0], [1, 0], [0, 1], [0, 0]]), [1, 2]) @ dense
        mask = tf.nn.conv2d_transpose(y, back, [tf.shape(x)[0], 12, 12, 4], 2, "SAME")
        return {"scores": scores, "shares": tf.nn.softmax(scores), "mask": tf.sigmoid(mask)}

    return build


def precisions(folder):
    build, runs = network(), [{"x": normal(2, 12, 12, 8)} for _ in range(4)]
    lite(fresh(folder, "_open_batch"), lite_of(build, runs[0], True), [runs[0], {"x": normal(3, 12, 12, 8)}])
    lite(fresh(folder, "_f16"), lite_of(build, runs[0], optimizations=OPTIMISED, supported_types=[tf.float16]), runs)
    sixteen = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
    for suffix, how in [("_int8", []), ("_uint8", [tf.uint8])]:
        lite(fresh(folder, suffix), lite_of(build, runs[0], **writing.full_integer(runs, *how)), runs, quantised=True)
    kernel, bias = exactly_quantisable(3, 3, 8, 16), normal(16)
    wide = writing.full_integer(runs, tf.int16, sixteen)
    content = lite_of(lambda x: {"y": tf.nn.conv2d(x, kernel, 1, "SAME") + bias}, runs[0], **wide)
    lite(fresh(folder, "_int16"), content, runs, quantised=True)

    # LiteRT also rounds the activations of such a model, so the exact answer is TensorFlow's, from the same weights.
    case = fresh(folder, "_dynamic_range")
    content = lite_of(build, runs[0], optimizations=OPTIMISED)
    assert any(tensor["dtype"] == np.int8 for tensor in writing.interpreter(content).get_tensor_details())
    (case / "model.tflite").write_bytes(content)
    record(case, "model.tflite", [(run, build(**run)) for run in runs])


def sparse(folder):
    blocks = np.repeat(RNG.random((16, 32)) < 0.2, 4, 0) * normal(64, 32)
    scattered = (RNG.random((1, 1, 8, 64)) < 0.1) * normal(1, 1, 8, 64)
    run = {"x": normal(2, 3, 3, 8)}
    content = lite_of(
        lambda x: {"y": tf.reduce_sum(tf.nn.conv2d(x, scattered, 1, "SAME"), [1, 2]) @ blocks},
        run,
        optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY],
    )
    tensors = writing.interpreter(content).get_tensor_details()
    assert any(len(tensor["sparsity_parameters"].get("block_map", [])) for tensor in tensors)
    lite(fresh(folder), content, [run])


def fused_lstm(folder):
    layers = tf_keras.layers
    x = layers.Input((6, 5), batch_size=2, name="x")
    y = layers.Bidirectional(layers.LSTM(4, return_sequences=True))(x)
    model = tf_keras.Model(x, layers.Dense(3)(layers.LSTM(7)(y)))
    content = writing.convert(tf.lite.TFLiteConverter.from_keras_model(model))
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in [op["op_name"] for op in writing.interpreter(content)._get_ops_details()]
    lite(fresh(folder), content, [{"x": normal(2, 6, 5) * 3}])


def one_op(code, inputs, outputs, options=None, custom=None):
    """A file of one op that no converter writes on demand. `outputs` are the shapes of its f32 results."""
    kinds = {np.dtype(np.float32): schema.TensorType.FLOAT32, np.dtype(np.int32): schema.TensorType.INT32}
    ports = [(name, x.shape, kinds[x.dtype]) for name, x in inputs.items()]
    ports += [(name, shape, schema.TensorType.FLOAT32) for name, shape in outputs.items()]
    model, graph, op, opcode = schema.ModelT(), schema.SubGraphT(), schema.OperatorT(), schema.OperatorCodeT()
    graph.tensors = [schema.TensorT() for _ in ports]
    for tensor, (name, shape, kind) in zip(graph.tensors, ports):
        tensor.name, tensor.shape, tensor.type = name, list(shape), kind
    graph.inputs = op.inputs = list(range(len(inputs)))
    graph.outputs = op.outputs = list(range(len(inputs), len(ports)))
    opcode.builtinCode = getattr(schema.BuiltinOperator, "CUSTOM" if custom else code)
    opcode.deprecatedBuiltinCode = min(opcode.builtinCode, 127)
    if custom:
        opcode.customCode, op.customOptions = code, list(flexbuffers.Dumps(custom))
    if options:
        kind, fields = options
        op.builtinOptionsType, op.builtinOptions = getattr(schema.BuiltinOptions, kind), getattr(schema, f"{kind}T")()
        vars(op.builtinOptions).update(fields)
    model.version, model.operatorCodes, model.buffers = 3, [opcode], [schema.BufferT()]
    model.subgraphs, graph.operators, builder = [graph], [op], Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def by_position(content, inputs):
    (peer := writing.interpreter(content)).allocate_tensors()
    for port, x in zip(peer.get_input_details(), inputs.values(), strict=True):
        peer.set_tensor(port["index"], x)
    peer.invoke()
    return {port["name"]: peer.get_tensor(port["index"]) for port in peer.get_output_details()}


def rare_ops(folder):
    x = normal(3, 5) * 2
    for code, inputs, shape, options in [
        ("DYNAMIC_UPDATE_SLICE", {"x": x, "update": normal(2, 2), "starts": np.int32([2, 1])}, x.shape, None),
        ("EMBEDDING_LOOKUP", {"ids": np.int32([2, 0]), "x": x}, (2, 5), None),
        ("GELU", {"x": x}, x.shape, ("GeluOptions", {})),
        ("RELU_0_TO_1", {"x": x}, x.shape, None),
        ("RELU_N1_TO_1", {"x": x}, x.shape, None),
        ("RESHAPE", {"x": x}, (5, 3), ("ReshapeOptions", {"newShape": [5, -1]})),
        ("SOFTMAX", {"x": x}, x.shape, ("SoftmaxOptions", {"beta": 0.3})),
        ("SUB", {"x": x, "y": normal(5)}, x.shape, ("SubOptions", {"fusedActivationFunction": 2})),
    ]:
        content = one_op(code, inputs, {"result": shape}, options)
        ((case := fresh(folder, f"_{code.lower()}")) / "model.tflite").write_bytes(content)
        record(case, "model.tflite", [(inputs, by_position(content, inputs))])


def detection(folder):
    options = {"max_detections": 12, "max_classes_per_detection": 1, "num_classes": 3, "detections_per_class": 3}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = {"boxes": (1, 12, 4), "classes": (1, 12), "best": (1, 12), "count": (1,)}
    for regular in [False, True]:
        runs = []
        for most in [1, 0.53, 0.4]:
            inputs = {"offsets": normal(1, 40, 6), "scores": RNG.random((1, 40, 4), np.float32) * most}
            inputs["anchors"] = RNG.random((40, 4), np.float32) * np.float32([1, 1, 0.6, 0.6])
            content = one_op(
                "TFLite_Detection_PostProcess", inputs, outputs, custom=options | {"use_regular_nms": regular}
            )
            runs.append((inputs, results := by_position(content, inputs)))
            # LiteRT leaves the rows past the count as it found them.
            for name in ["boxes", "classes", "best"]:
                results[name][:, int(results["count"][0]) :] = 0
        ((case := fresh(folder, "_regular" if regular else "_fast")) / "model.tflite").write_bytes(content)
        record(case, "model.tflite", runs)


def signatures(folder):
    module, x, spec = tf.Module(), normal(2, 3), tf.TensorSpec([2, 3], name="x")
    functions = {"double": lambda x: {"y": x * 2}, "shift": lambda x: {"z": x + 1}}
    functions["lacking"] = lambda x: {"y": tf.math.acos(tf.math.erf(x))}
    traced = {name: tf.function(function).get_concrete_function(spec) for name, function in functions.items()}
    with tempfile.TemporaryDirectory() as saved:
        tf.saved_model.save(module, saved, signatures=traced)
        content = writing.convert(tf.lite.TFLiteConverter.from_saved_model(saved), allow_custom_ops=True)
    ((case := fresh(folder)) / "model.tflite").write_bytes(content)
    record(case, "model.tflite", [({"x": x}, traced["shift"](x))], ["--signature", "shift"])
    model = f"../{case.name}/model.tflite"
    record_refusal(fresh(folder, "_unnamed"), model, ["double", "shift"])
    record_refusal(fresh(folder, "_lacking"), model, ["Acos", "Erf"], ["--signature", "lacking"])


def mediapipe(folder):
    with tempfile.TemporaryDirectory() as wheels:
        fetch = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*fetch, "--python-version=3.11", "--dest", wheels, "mediapipe==0.10.21"], check=True)
        with zipfile.ZipFile(next(Path(wheels).iterdir())) as wheel:
            files = {Path(name).stem: wheel.read(name) for name in wheel.namelist() if name.endswith(".tflite")}
    for name, content in files.items():
        ((case := fresh(folder, f"_{name}")) / "model.tflite").write_bytes(content)
        (port,) = writing.interpreter(content).get_input_details()
        inputs = {port["name"]: writing.portrait(*port["shape"][1:]) / np.float32(255)}
        try:
            record(case, "model.tflite", [(inputs, by_position(content, inputs))])
        except RuntimeError as error:
            assert "unresolved custom op" in str(error)
            record_refusal(case, "model.tflite", ["custom op"])


MAKERS = {group.__name__: partial(ops, group) for group in op_groups.GROUPS}
MAKERS |= {
    maker.__name__: maker for maker in [precisions, sparse, fused_lstm, rare_ops, detection, signatures, mediapipe]
}
