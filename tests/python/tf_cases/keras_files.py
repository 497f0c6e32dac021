"""`.keras` files, `.h5` files and SavedModels of Keras 2 and 3, with what the Keras that wrote them computes."""

from functools import partial

import h5py
import keras
import layer_groups
import tensorflow as tf
import tf_keras
from writing import fresh, record, record_refusal

VERSIONS = {"2": tf_keras, "3": keras}
# Their SavedModels have the loops and lists that Keras writes.
AS_GRAPHS = [layer_groups.sequences, layer_groups.masks]


def results(model, run):
    given = [tf.convert_to_tensor(x) for x in run.values()]
    outputs = tf.nest.flatten(model(given if len(given) > 1 else given[0], training=False))
    return dict(zip(getattr(model, "output_names", None) or [model.layers[-1].name], outputs))


def layers(group, version, folder):
    model, runs = group(VERSIONS[version])
    layer_groups.shaken(model)
    for layer in model.layers:
        if hasattr(layer, "adapt_mean"):
            layer.finalize_state()
    pairs = [(run, results(model, run)) for run in runs]
    for kind in ["keras", "h5"]:
        case = fresh(folder, f"_{kind}")
        model.save(case / f"model.{kind}")
        record(case, f"model.{kind}", pairs)
    if group in AS_GRAPHS:
        ports = [tf.TensorSpec(port.shape, port.dtype, name) for port, name in zip(model.inputs, runs[0])]
        serve = tf.function(lambda *given: results(model, dict(zip(runs[0], given))), input_signature=ports)
        # Keras 3 has no variables of TensorFlow's own for a save to find.
        (module := tf.Module()).weights = [getattr(variable, "_value", variable) for variable in model.variables]
        tf.saved_model.save(model if version == "2" else module, (case := fresh(folder, "_saved")) / "model", serve)
        record(case, "model", [(run, serve(*run.values())) for run in runs])


def refused(version, folder):
    module = VERSIONS[version]

    class Doubler(module.layers.Layer):
        def call(self, x):
            return x * 2

    # It has the name of a standard layer, and does something else.
    @module.utils.register_keras_serializable("own")
    class Dense(module.layers.Dense):
        def call(self, x):
            return -super().call(x)

    nn = module.layers
    parts = [nn.Lambda(lambda x: x + 1, name="plus_one"), Doubler(name="twice"), Dense(2, name="negated")]
    model = module.Sequential([module.Input((3,)), *parts, nn.Dense(2)])
    for kind in ["keras", "h5"]:
        model.save((case := fresh(folder, f"_{kind}")) / f"model.{kind}")
        record_refusal(case, f"model.{kind}", ["Lambda", "plus_one", "Doubler", "twice", "negated"])
    model.save_weights((case := fresh(folder, "_weights")) / "model.weights.h5")
    record_refusal(case, "model.weights.h5", ["weights but no"])


def linked(folder):
    """Each group holds the next twice, so there are 2^40 paths to the arrays of the last."""
    (case := fresh(folder) / "model").mkdir()
    for name in ["config.json", "metadata.json"]:
        (case / name).write_text('{"class_name": "Sequential"}')
    with h5py.File(case / "model.weights.h5", "w") as file:
        group = file
        for _ in range(40):
            group["b"] = inner = group.create_group("a")
            group = inner
        for number in range(200):
            group.create_dataset(str(number), (0,), "f4")
    record_refusal(folder, "model", ["unpacks past the limit"])


MAKERS = {f"{g.__name__}_{version}": partial(layers, g, version) for g in layer_groups.GROUPS for version in VERSIONS}
MAKERS |= {f"refused_{version}": partial(refused, version) for version in VERSIONS} | {"linked": linked}
