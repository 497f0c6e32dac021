"""The Keras back end, against the losses of TensorFlow's, which keras_cases.py has recorded."""

import importlib.util
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from unittest import mock

import mpi_jobs
import numpy as np
import onnx
import pytest
from cases import onnx_runtime
from conftest import PACKAGE
from installed import absent
from manual import blocks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "keras_tensorflow.json").read_text())
HOME = tempfile.TemporaryDirectory()
SETTINGS = {"KERAS_BACKEND": "tensorweft", "KERAS_HOME": HOME.name}

tw = pytest.importorskip("tensorweft")
# Keras reads this one again later.
os.environ["KERAS_ALLOW_UNOFFICIAL_BACKEND"] = "1"
with mock.patch.dict(os.environ, SETTINGS):
    import keras
    import keras_cases
    import keras_tensorweft
    from keras import layers, ops


@pytest.fixture(autouse=True)
def on_the_cpu():
    keras.utils.set_random_seed(0)
    with keras.device("cpu"):
        yield


@pytest.fixture
def on_wgpu():
    try:
        device = tw.Device("wgpu")
    except tw.TensorweftError as error:
        absent("lavapipe", error.message)
    with keras.device(device):
        yield device


def points(count=96):
    x = np.random.default_rng(0).standard_normal((count, 6), np.float32)
    return x, (x[:, 0] > x[:, 1]).astype(np.int64) + (x[:, 2] > 0)


def perceptron(kind=keras.Model, optimizer="adam", **options):
    inputs = keras.Input((6,))
    hidden = layers.BatchNormalization()(layers.Dense(16, "tanh")(inputs))
    model = kind(inputs, layers.Dense(3, "softmax", dtype="float32")(hidden))
    keras_cases.keras_programs.seed_weights(model)
    model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    return model


def fitted(model, *data, **options):
    return model.fit(*data, epochs=2, shuffle=False, verbose=0, **options).history["loss"]


@pytest.fixture(scope="module")
def plain_losses():
    with keras.device("cpu"):
        return fitted(perceptron(), *points())


def python(*arguments, folder=None, **env):
    env = os.environ | SETTINGS | {"PYTHONPATH": PACKAGE} | env
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=folder, env=env)


def test_no_other_framework_is_installed():
    assert not any(map(importlib.util.find_spec, ["tensorflow", "jax", "torch"]))


@pytest.mark.parametrize("name", RECORDED)
def test_losses_follow_tensorflow_s(name):
    np.testing.assert_allclose(keras_cases.losses(name), RECORDED[name], rtol=1e-3)


@pytest.mark.parametrize("name", ["mnist_convnet", "masked lstm", "causal attention"])
def test_losses_follow_tensorflow_s_on_wgpu(name, on_wgpu):
    np.testing.assert_allclose(keras_cases.losses(name), RECORDED[name], rtol=1e-3)
    assert keras.Variable(np.zeros(3)).value.device == on_wgpu.id


@pytest.mark.full
def test_the_record_is_tensorflow_s():
    command = [HERE.parents[1] / ".cache/tensorflow-venv/bin/python", HERE / "keras_cases.py"]
    printed = subprocess.check_output(command, env=os.environ | {"KERAS_BACKEND": "tensorflow"})
    for name, losses in json.loads(printed).items():
        np.testing.assert_allclose(losses, RECORDED[name], rtol=1e-3, err_msg=name)


def test_a_model_learns_on_wgpu(on_wgpu):
    model = perceptron(optimizer=keras.optimizers.Adam(0.05))
    model.fit(*points(), epochs=20, verbose=0)
    assert model.evaluate(*points(), verbose=0)[1] > 0.9
    assert {weight.value.device for weight in model.weights} == {on_wgpu.id}


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, at):
        return tuple(part[32 * at : 32 * at + 32] for part in points())


def test_other_sources_of_batches_give_the_losses_of_arrays(plain_losses):
    np.testing.assert_allclose(fitted(perceptron(), Batches()), plain_losses, rtol=1e-6)
    generator = (Batches()[at % 3] for at in range(6))
    np.testing.assert_allclose(fitted(perceptron(), generator, steps_per_epoch=3), plain_losses, rtol=1e-6)


@pytest.mark.parametrize("options", [{"run_eagerly": True}, {"steps_per_execution": 2}], ids=str)
def test_settings_of_compile_change_no_loss(options, plain_losses):
    np.testing.assert_allclose(fitted(perceptron(**options), *points()), plain_losses, rtol=1e-5)


def test_augmentation_is_compiled_and_gives_the_losses_of_eager_steps(recwarn):
    def losses(**options):
        augmentation = [layers.RandomRotation(0.2, seed=1), layers.RandomZoom(0.2, seed=2), layers.RandomFlip(seed=3)]
        model = keras.Sequential([keras.Input((8, 8, 2)), *augmentation, layers.GlobalMaxPooling2D(), layers.Dense(6)])
        keras_cases.keras_programs.seed_weights(model)
        model.compile("sgd", "mse", **options)
        return fitted(model, np.random.default_rng(1).random((96, 8, 8, 2)), points()[0])

    np.testing.assert_allclose(losses(), losses(run_eagerly=True), rtol=1e-5)
    assert not [each for each in recwarn if "op by op" in str(each.message)]


def test_a_layer_that_reads_its_input_runs_op_by_op_and_says_so():
    class Reading(layers.Layer):
        def call(self, x):
            return ops.convert_to_tensor(np.asarray(x) * 2)

    with pytest.warns(UserWarning, match="op by op"):
        assert keras.Sequential([Reading()]).predict(np.ones((1, 2)), verbose=0).tolist() == [[2, 2]]


def test_class_weights_weigh_the_loss():
    (x, y), model, weights = points(), perceptron(), np.float32([0.5, 2, 3])
    chances = np.asarray(model(x, training=True))[np.arange(len(y)), y]
    loss, _ = model.train_on_batch(x, y, class_weight=dict(enumerate(weights)))
    assert loss == pytest.approx(np.mean(-np.log(chances) * weights[y]), rel=1e-5)


def test_the_manual_s_own_step_gives_the_losses_of_fit(plain_losses):
    (example,) = (block for block in blocks("docs/from-tensorflow.md", "python") if "def train_step" in block)
    exec(example, names := {})
    np.testing.assert_allclose(fitted(perceptron(names["Classifier"]), *points()), plain_losses, rtol=1e-5)


def test_a_compiled_loop_of_one_s_own_sees_assignments():
    weight = keras.Variable(np.float32([1, 2]))
    rate = keras.Variable(0.25, trainable=False)

    @keras_tensorweft.jit
    def step():
        loss, (slope,) = keras_tensorweft.value_and_grad(lambda: ops.sum(ops.square(weight)), [weight])
        weight.assign_sub(rate * slope)
        return loss

    assert [float(step()), float(step())] == [5, 1.25]
    rate.assign(0.5)
    step()
    assert weight.numpy().tolist() == [0, 0]


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_stays_near_f32(policy, plain_losses):
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = perceptron()
    finally:
        keras.mixed_precision.set_global_policy("float32")
    np.testing.assert_allclose(fitted(model, *points()), plain_losses, rtol=1e-2)
    assert model.layers[1](points()[0]).dtype == policy.removeprefix("mixed_")


def test_a_saved_model_goes_on_as_an_unbroken_one(tmp_path):
    model = perceptron()
    fitted(model, *points())
    model.save(tmp_path / "model.keras")
    assert fitted(keras.saving.load_model(tmp_path / "model.keras"), *points()) == fitted(model, *points())


def test_predictions_follow_the_weights():
    (x, _), model = points(), perceptron()
    for _ in range(3):
        np.testing.assert_allclose(model.predict(x, verbose=0), np.asarray(model(x)), atol=1e-6)
        fitted(model, *points())


def test_what_was_read_from_a_variable_keeps_its_values_through_an_update():
    counter = keras.Variable(np.zeros(5000, "float32"))
    step = keras_tensorweft.jit(lambda: counter.assign_add(1) is None)
    step()
    tensor, array, twin = counter.value, counter.numpy(), pickle.loads(pickle.dumps(counter))
    step()
    step()
    assert [float(np.asarray(each).max()) for each in (tensor, array, twin, counter)] == [1, 1, 1, 3]


def test_an_update_stores_over_the_variable():
    counter = keras.Variable(np.zeros(1 << 20, "float32"))
    step = keras_tensorweft.jit(lambda: counter.assign_add(1) is None)
    addresses = []
    for _ in range(4):
        step()
        addresses.append(np.from_dlpack(counter.value).ctypes.data)
    assert len(set(addresses)) == 1
    assert float(ops.min(counter)) == 4


def test_another_thread_never_sees_half_an_update():
    counter = keras.Variable(np.zeros(1 << 20, "float32"))
    step = keras_tensorweft.jit(lambda: counter.assign_add(1) is None)
    stepper = threading.Thread(target=lambda: [step() for _ in range(100)])
    stepper.start()
    spreads = [float(np.ptp(counter.numpy())) for _ in range(100)]
    stepper.join()
    assert (set(spreads), float(ops.max(counter))) == ({0}, 100)


def test_onnx_runtime_runs_an_export_at_any_batch_and_length(tmp_path):
    stack = [layers.Embedding(30, 8, mask_zero=True), layers.Bidirectional(layers.GRU(5, return_sequences=True))]
    stack += [layers.LSTM(4, return_sequences=True), layers.SimpleRNN(3, return_sequences=True)]
    stack += [layers.Conv1D(2, 3), layers.GlobalMaxPooling1D()]
    model = keras.Sequential([keras.Input((None,), dtype="int32"), *stack])
    model(np.zeros((1, 4), np.int32))
    model.export(tmp_path / "model.onnx", format="onnx", verbose=False)
    peer = onnx_runtime(onnx.load(tmp_path / "model.onnx"))
    for shape in [(1, 4), (5, 9)]:
        x = np.random.default_rng(0).integers(0, 30, shape, np.int32)
        (found,) = peer.run(None, {peer.get_inputs()[0].name: x})
        np.testing.assert_allclose(found, model.predict(x, verbose=0), atol=1e-6)


@pytest.mark.parametrize("name", ["transformer", "bidirectional_lstm"])
def test_new_lengths_compile_nothing(name):
    # A CPU with an option is opened apart, and so has counts of its own.
    device = tw.Device("cpu", threads=2)
    counts = []
    with keras.device(device):
        model, batch, data = keras_cases.keras_programs.PROGRAMS[name](1, keras_cases.SCALE)
        x, y = data(np.random.default_rng(0), batch)
        for length in (5, 7, 9, 6, 11):
            model.train_on_batch(x[:, :length], y)
            counts.append(device._handle.counts()["compilations"])
    assert counts[0] < counts[1] == counts[-1]


def test_tensorboard_reads_the_callback_s_logs(tmp_path):
    callback = keras_tensorweft.TensorBoard(tmp_path, histogram_freq=1)
    history = perceptron().fit(*points(), epochs=2, validation_split=0.25, callbacks=[callback], verbose=0).history
    for folder, key in [("train", "loss"), ("validation", "val_loss")]:
        log = EventAccumulator(str(tmp_path / folder)).Reload()
        assert [event.value for event in log.Scalars("epoch_loss")] == pytest.approx(history[key])
        assert bool(log.Tags()["histograms"]) == (folder == "train")


def test_ctc_sums_over_all_alignments_even_of_a_label_with_the_blank_s_number():
    # Each of 3 classes has the chance 1/3 in each of 3 steps. "1 0" has 5 alignments, like any two unequal labels.
    loss = ops.ctc_loss(np.array([[1, 2], [1, 0]]), np.zeros((2, 3, 3)), np.array([2, 2]), np.array([3, 3]))
    np.testing.assert_allclose(loss, -np.log(5 / 27), rtol=1e-5)


def test_a_missing_op_is_named():
    with pytest.raises(NotImplementedError, match="linalg.no_such_op"):
        keras.src.backend.ops.linalg.no_such_op  # noqa: B018


def test_an_error_inside_a_layer_keeps_its_type_and_its_message():
    with pytest.raises(ValueError, match=r"f32\[2, 3\].*f32\[4\]"):
        layers.Lambda(lambda x: x + ops.ones(4))(np.ones((2, 3)))


def test_a_label_out_of_range_is_an_error():
    x, y = points()
    with pytest.raises(IndexError):
        fitted(perceptron(), x, y + 1)


def test_the_device_is_named_once_and_the_variable_is_obeyed():
    program = "import keras; [keras.layers.Dense(2)(keras.ops.ones((1, 3))) for _ in range(2)]"
    assert python("-c", program, WEFT_DEVICE="cpu").stderr.count("tensorweft: Keras runs on cpu") == 1
    refused = python("-c", program, WEFT_DEVICE="cuda:7")
    assert refused.returncode == 1 and "cuda:7" in refused.stderr


def test_a_profile_lists_the_slowest_kernels():
    program = "import keras, numpy as np; keras.Sequential([keras.layers.Dense(64)]).predict(np.ones((96, 64)))"
    assert re.search(r"kernels take .* ms\n.* GFLOP/s .*matmul", python("-c", program, WEFT_PROFILE="1").stderr)


@mpi_jobs.needs_open_mpi
def test_two_ranks_follow_tensorflow_s_losses_and_write_once(tmp_path):
    program = [sys.executable, "-m", "mpi4py", HERE / "keras_ranks.py", tmp_path]
    printed, log = mpi_jobs.finish(mpi_jobs.start(program, program, PYTHONPATH=PACKAGE, WEFT_DEVICE="cpu", **SETTINGS))
    first, second = json.loads(printed)
    assert first == second and log.count("Keras runs on") == 1
    for name, losses in first["losses"].items():
        np.testing.assert_allclose(losses, RECORDED[name], rtol=1e-3, err_msg=name)
    assert sorted(path.name for path in tmp_path.glob("*/*")) == ["best.keras", "last.keras", "log.csv"]
    assert keras.saving.load_model(tmp_path / "0/last.keras").get_weights()[0].tolist() == first["weights"]
