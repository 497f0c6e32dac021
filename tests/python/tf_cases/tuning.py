"""A small classifier in each format that can be fine-tuned, with data for it."""

import keras
import numpy as np
import tensorflow as tf
import writing
from writing import RNG, fresh, normal, record


def stripes(count):
    """Noisy images whose class is the direction of their stripes."""
    labels, (rows, columns) = RNG.integers(0, 3, count), np.indices((8, 8))
    patterns = np.float32([rows % 2, columns % 2, (rows + columns) % 2])
    return patterns[labels][..., None] + normal(count, 8, 8, 1) * 0.3, labels


def classifier(folder):
    keras.utils.set_random_seed(8)
    nn, (x, y) = keras.layers, stripes(400)
    layers = [nn.Conv2D(8, 3, name="conv"), nn.BatchNormalization(name="norm"), nn.ReLU(), nn.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 1), name="x"), *layers, nn.Dense(3, "softmax", name="y")])
    model.get_layer("norm").set_weights([normal(8) / 9 + 1, normal(8) / 9, normal(8) / 9, np.abs(normal(8)) + 0.5])
    expected = model(x[:2])
    model.save((case := fresh(folder, "_keras")) / "model.keras")
    record(case, "model.keras", [({"x": x[:2]}, {"y": expected})])
    np.savez(case / "data.npz", x_train=x[:320], y_train=y[:320], x_test=x[320:], y_test=y[320:])
    model.save((case := fresh(folder, "_unzipped")) / "model", zipped=False)
    record(case, "model", [({"x": x[:2]}, {"y": expected})])
    model.export((case := fresh(folder, "_saved")) / "model", verbose=False)
    record(case, "model", [({"x": x[:2]}, {"output_0": expected})])
    content = writing.convert(tf.lite.TFLiteConverter.from_saved_model(str(case / "model")))
    writing.lite(fresh(folder, "_lite"), content, [{"x": x[:2]}])
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(**writing.specs({"x": x}))
    writing.frozen(fresh(folder, "_frozen"), function, [([x[:2]], [expected])])
    np.save(folder.with_name(f"{folder.name}_frozen") / "variance.npy", model.get_layer("norm").moving_variance)


def rows(folder):
    """The same images as sequences of rows, after a factor that is no weight."""
    keras.utils.set_random_seed(8)
    nn, (x, _) = keras.layers, stripes(2)
    layers = [nn.Reshape((8, 8)), nn.Rescaling([0.75] * 8), nn.LSTM(12, unroll=True), nn.Dense(3, "softmax", name="y")]
    model = keras.Sequential([keras.Input((8, 8, 1), name="x"), *layers])
    model.save((case := fresh(folder, "_keras")) / "model.keras")
    record(case, "model.keras", [({"x": x}, {"y": model(x)})])
    model.export((case := fresh(folder, "_saved")) / "model", verbose=False)
    record(case, "model", [({"x": x}, {"output_0": model(x)})])


def record_learning(case, x, scores, variables):
    """`variables` are pairs of a first value, and whether TensorFlow trains it."""
    record(case, "model", [({"x": x}, {"output_0": scores})])
    for name, learns in [("learning", True), ("fixed", False)]:
        np.savez(case / f"{name}.npz", *[np.asarray(value) for value, trained in variables if trained == learns])


def declared(folder):
    """Variables whose use misleads: a single number and a divisor that learn, and matrices that do not."""
    keras.utils.set_random_seed(8)
    nn, (x, _) = keras.layers, stripes(2)
    layers = [nn.Flatten(), nn.Dense(8, name="base"), nn.BatchNormalization(), nn.Dense(3, name="head")]
    model = keras.Sequential([keras.Input((8, 8, 1), name="x"), *layers])
    model.set_weights([np.abs(normal(*weight.shape)) / 9 + 0.1 for weight in model.weights])
    model.get_layer("base").trainable = False
    model.export((case := fresh(folder, "_keras")) / "model", verbose=False)
    learning = {id(weight) for weight in model.trainable_weights}
    record_learning(case, x, model(x), [(weight, id(weight) in learning) for weight in model.weights])

    first = [(normal(64, 3), False), (normal(3), True), (np.abs(normal(3)) + 1, True), (np.float32(1.25), True)]

    def scores(x, matrix, centre, spread, temperature):
        return (tf.reshape(x, [-1, 64]) @ matrix - centre) / spread * temperature

    module = tf.Module()
    module.parts = {f"a.b/{at}": tf.Variable(value, trainable=learns) for at, (value, learns) in enumerate(first)}
    function = tf.function(lambda x: scores(x, *module.parts.values())).get_concrete_function(**writing.specs({"x": x}))
    tf.saved_model.save(module, (case := fresh(folder, "_module")) / "model", signatures=function)
    record_learning(case, x, function(x), first)

    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        given = v1.placeholder(tf.float32, [None, 8, 8, 1])
        result = scores(given, *[v1.Variable(value, trainable=learns) for value, learns in first])
        session.run(v1.global_variables_initializer())
        case = fresh(folder, "_version_1")
        v1.saved_model.simple_save(session, str(case / "model"), {"x": given}, {"output_0": result})
        record_learning(case, x, session.run(result, {given: x}), first)


MAKERS = {"classifier": classifier, "declared": declared, "rows": rows}
