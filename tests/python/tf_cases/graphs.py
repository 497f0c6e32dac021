"""Frozen graphs and SavedModels, of TensorFlow 1 and 2."""

from functools import partial

import numpy as np
import op_groups
import tensorflow as tf
import writing
from writing import fresh, integers, normal, record, record_refusal

v1 = tf.compat.v1


def ops(group, folder):
    writing.in_session(fresh(folder, "_frozen"), group, op_groups.runs(group))
    writing.saved_model(fresh(folder, "_saved"), group, op_groups.runs(group))


def switch_and_merge(folder):
    v1.disable_control_flow_v2()
    try:
        writing.in_session(fresh(folder), op_groups.control, op_groups.runs(op_groups.control))
        assert all(op in (folder / "model.pb").read_bytes() for op in [b"Switch", b"Enter", b"TensorArrayV3"])
    finally:
        v1.enable_control_flow_v2()


def open_shapes(folder):
    def build(x):
        x = tf.nn.max_pool2d(tf.nn.conv2d(x, normal(3, 3, 3, 8), 2, "SAME"), 3, 2, "SAME")
        x = tf.nn.conv2d(tf.image.resize(x, tf.shape(x)[1:3] * 2), normal(3, 3, 4, 6), 1, "SAME")
        return {"y": tf.transpose(x)[..., 0]}

    for suffix, shape in [("_sizes", [None, None, None, 3]), ("_rank", None)]:
        runs = [{"x": normal(1, 13, 16, 3)}, {"x": normal(2, 18, 11, 3)}]
        writing.in_session(fresh(folder, suffix), build, runs, {"x": shape})


def version_1(folder):
    """Both kinds of variable, a flag that has a default, and a checkpoint in shards."""
    ids = integers(0, 11, 3, 4)
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(device_count={"CPU": 2})) as session:
        given, training = v1.placeholder(tf.int32, [None, 4], "given"), v1.placeholder_with_default(False, [])
        table = v1.Variable(normal(11, 6), use_resource=False, name="table")
        with tf.device("/cpu:1"):
            kernel = v1.Variable(normal(6, 3), use_resource=True, name="kernel")
        hidden = tf.reduce_mean(tf.nn.embedding_lookup(table, given), 1, name="hidden")
        dropped = tf.cond(training, lambda: tf.nn.dropout(hidden, 0.5), lambda: hidden)
        scores = tf.matmul(dropped, kernel, name="scores")
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(scores))
        session.run(v1.global_variables_initializer())
        case = fresh(folder)
        v1.saved_model.simple_save(session, str(case / "model"), {"ids": given}, {"scores": scores})
        assert len(list((case / "model/variables").glob("*.data-*"))) == 2
        inner, result = session.run([hidden, scores], {given: ids})
        record(case, "model", [({"ids": ids}, {"scores": result})])
        graph = v1.graph_util.convert_variables_to_constants(session, session.graph_def, ["scores"])
        unfrozen = v1.graph_util.extract_sub_graph(session.graph_def, ["scores"])
    for suffix, run, options in [
        ("_frozen", ({"given": ids}, {"scores": result}), []),
        ("_to_inner", ({"given": ids}, {"hidden": inner}), ["--graph-output", "hidden:0"]),
        ("_from_inner", ({"hidden": inner}, {"scores": result}), ["--graph-input", "hidden"]),
    ]:
        ((case := fresh(folder, suffix)) / "model.pb").write_bytes(graph.SerializeToString())
        record(case, "model.pb", [run], options)
    ((case := fresh(folder, "_unfrozen")) / "model.pb").write_bytes(unfrozen.SerializeToString())
    record_refusal(case, "model.pb", ["variable", "freeze"])


def signatures(folder):
    module, x = tf.Module(), normal(3, 4)
    module.kernel, module.table = tf.Variable(normal(4, 4)), tf.Variable(normal(9, 4).astype(np.float16))
    module.count = tf.Variable(0)

    @tf.function
    def layer(x):
        tf.debugging.assert_all_finite(x, "not finite")
        return tf.tanh(x @ module.kernel)

    def repeated(x):
        tf.debugging.assert_greater(tf.size(x), 0)
        for _ in tf.range(3):
            x = layer(x)
        return {"y": x + tf.cast(tf.gather(module.table, tf.argmax(x, 1)), tf.float32)}

    def counting(x):
        module.count.assign_add(1)
        return {"y": x * tf.cast(module.count, tf.float32)}

    def lacking(x):
        return {"y": tf.math.digamma(tf.linalg.cholesky(x)), "z": tf.math.lgamma(layer(x))}

    functions = {"serving_default": repeated, "once": lambda x: {"z": layer(x)}, "counting": counting}
    spec = tf.TensorSpec([None, 4], name="x")
    traced = {name: tf.function(function).get_concrete_function(spec) for name, function in functions.items()}
    case = fresh(folder)
    traced["lacking"] = tf.function(lacking).get_concrete_function(spec)
    tf.saved_model.save(module, case / "model", signatures=traced)
    record(case, "model", [({"x": x}, traced["serving_default"](x))])
    model = f"../{case.name}/model"
    by_file = f"{model}/saved_model.pb"
    record(fresh(folder, "_named"), by_file, [({"x": x}, traced["once"](x))], ["--signature", "once"])
    record_refusal(fresh(folder, "_unknown"), model, ["twice", "once", "serving_default"], ["--signature", "twice"])
    record_refusal(fresh(folder, "_stateful"), model, ["AssignAddVariableOp"], ["--signature", "counting"])
    record_refusal(fresh(folder, "_lacking"), model, ["Cholesky", "Digamma", "Lgamma"], ["--signature", "lacking"])
    for suffix, lower in [("_frozen_frames", True), ("_frozen_functions", False)]:
        run = ([x], traced["serving_default"](x).values())
        writing.frozen(fresh(folder, suffix), traced["serving_default"], [run], lower)


MAKERS = {group.__name__: partial(ops, group) for group in op_groups.GROUPS}
MAKERS |= {maker.__name__: maker for maker in [switch_and_merge, open_shapes, version_1, signatures]}
