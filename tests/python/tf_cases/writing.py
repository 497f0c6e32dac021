"""Writes a case: a folder with a model, `case.json`, and `input_N.npz` and `output_N.npz` for each run."""

import contextlib
import io
import json
import os
import shutil

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from matplotlib import cbook
from PIL import Image
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

RNG = np.random.default_rng(8)


def reseed():
    """So that a case's numbers do not depend on the cases before it."""
    RNG.bit_generator.state = np.random.default_rng(8).bit_generator.state


def portrait(height, width, channels):
    """A batch of one photograph, as bytes."""
    return np.asarray(Image.open(cbook.get_sample_data("grace_hopper.jpg")).resize((width, height)))[
        None, ..., :channels
    ]


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def integers(low, high, *shape):
    return RNG.integers(low, high, shape).astype(np.int32)


def fresh(folder, suffix=""):
    folder = folder.with_name(folder.name + suffix)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def record(folder, model, runs, options=(), quantised=False):
    """`runs` are pairs of named inputs and outputs. The outputs of a `quantised` model are integers."""
    for number, pair in enumerate(runs):
        for kind, arrays in zip(["input", "output"], pair):
            np.savez(folder / f"{kind}_{number}.npz", **{name: np.asarray(x) for name, x in arrays.items()})
    case = {"model": os.path.relpath(folder / model, folder), "runs": len(runs), "options": options}
    (folder / "case.json").write_text(json.dumps(case | {"quantised": quantised}))


def record_refusal(folder, model, words, options=()):
    (folder / "case.json").write_text(json.dumps({"model": model, "refusal": words, "options": options}))


def specs(inputs, open_batch=True):
    first = lambda x: [None if open_batch else size for size in x.shape[:1]]  # noqa: E731
    return {name: tf.TensorSpec([*first(x), *x.shape[1:]], x.dtype, name) for name, x in inputs.items()}


def in_session(folder, build, runs, shapes=None):
    """A graph as TensorFlow 1 builds, runs and freezes it."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        ports = {
            name: tf.compat.v1.placeholder(spec.dtype, (shapes or {}).get(name, spec.shape), name)
            for name, spec in specs(runs[0]).items()
        }
        with tf.name_scope("inner"):
            results = build(**ports)
        results = {name: tf.identity(value, name) for name, value in results.items()}
        session.run(tf.compat.v1.global_variables_initializer())
        expected = [session.run(results, {ports[name]: x for name, x in run.items()}) for run in runs]
        graph = tf.compat.v1.graph_util.convert_variables_to_constants(session, session.graph_def, list(results))
    (folder / "model.pb").write_bytes(graph.SerializeToString())
    kept = {node.name for node in graph.node}
    runs = [{name: x for name, x in run.items() if name in kept} for run in runs]
    record(folder, "model.pb", list(zip(runs, expected)))


def frozen(folder, function, runs, lower_control_flow=True):
    """`runs` are pairs, whose outputs are in the order of the function's flattened results."""
    function = convert_variables_to_constants_v2(function, lower_control_flow=lower_control_flow)
    (folder / "model.pb").write_bytes(function.graph.as_graph_def().SerializeToString())
    names = [[tensor.op.name for tensor in tensors] for tensors in (function.inputs, function.outputs)]
    record(folder, "model.pb", [[dict(zip(keys, arrays)) for keys, arrays in zip(names, run)] for run in runs])


def saved_model(folder, build, runs, module=None, open_batch=True):
    function = tf.function(build).get_concrete_function(**specs(runs[0], open_batch))
    tf.saved_model.save(module or tf.Module(), folder / "model", signatures=function)
    record(folder, "model", [(run, function(**run)) for run in runs])


def convert(converter, **settings):
    for name, value in settings.items():
        setattr(converter.target_spec if name.startswith("supported") else converter, name, value)
    with contextlib.redirect_stdout(io.StringIO()):
        return converter.convert()


def lite_of(build, inputs, open_batch=False, module=None, **settings):
    function = tf.function(build).get_concrete_function(**specs(inputs, open_batch))
    return convert(tf.lite.TFLiteConverter.from_concrete_functions([function], module or tf.Module()), **settings)


def interpreter(content, reference=False):
    kernels = OpResolverType.BUILTIN_REF if reference else OpResolverType.AUTO
    return Interpreter(model_content=content, experimental_op_resolver_type=kernels, num_threads=1)


def lite(folder, content, runs, quantised=False):
    """Quantised models are held to LiteRT's reference kernels, which define their rounding."""
    (folder / "model.tflite").write_bytes(content)
    pairs = []
    for run in runs:
        # A new one each time, as a recurrent op keeps its state from run to run.
        litert = interpreter(content, reference=quantised)
        runner = litert.get_signature_runner()
        given = {name: as_quantised(run[name], port) for name, port in runner.get_input_details().items()}
        pairs.append((given, runner(**given)))
    record(folder, "model.tflite", pairs, quantised=quantised)


def as_quantised(x, port):
    scale, zero = port["quantization"]
    if not scale:
        return x
    limits = np.iinfo(port["dtype"])
    return np.clip(np.round(x / scale) + zero, limits.min, limits.max).astype(port["dtype"])


def full_integer(samples, dtype=tf.int8, ops=tf.lite.OpsSet.TFLITE_BUILTINS_INT8):
    return {
        "optimizations": [tf.lite.Optimize.DEFAULT],
        "representative_dataset": lambda: iter(samples),
        "supported_ops": [ops],
        "inference_input_type": dtype,
        "inference_output_type": dtype,
    }
