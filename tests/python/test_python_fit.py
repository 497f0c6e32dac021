"""What a first model needs of the trainer: its layers' exports, several outputs, callbacks, iterators, large files."""

import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from conftest import PACKAGE

tw = pytest.importorskip("tensorweft")
train = tw.train

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 4)).astype(np.float32)
Y = (X[:, 0] > 0) + (X[:, 1] > 0).astype(np.int64)


def linear(**options):
    return train.Trainer(train.Dense(3), X, optimizer=train.Optimizer.adam(0.05), device="cpu", **options)


def batches():
    for start in range(0, 40, 16):
        yield X[start : start + 16], Y[start : start + 16]


def weights(trainer):
    return {name: value.numpy() for name, value in trainer.weights().items()}


def two_heads(x, scope):
    scope.output("size", scope.apply("size", train.Dense(1), x))
    return scope.apply("classes", train.Dense(3), x)


@pytest.mark.parametrize(
    "layers, example, shape",
    [
        ([train.Conv(2, 4, stride=2, padding="same")], (2, 3, 7, 6), (2, 2, 4, 3)),
        ([train.ConvTranspose(2, 3, stride=2, padding="same")], (2, 3, 4, 5), (2, 2, 8, 10)),
        ([train.ConvTranspose(2, 3, stride=2, padding=1, output_padding=1, bias=False)], (2, 3, 4), (2, 2, 8)),
        ([train.Conv(2, 1), train.Upsample(3), train.Upsample(linear=True)], (2, 3, 2, 3), (2, 2, 12, 18)),
        ([train.Lstm(3, bidirectional=True), train.Gru(5, final_state=True)], (2, 4, 3), (2, 5)),
    ],
)
def test_onnx_runtime_gives_the_same_for_an_export_at_another_batch(tmp_path, layers, example, shape):
    trainer = train.Trainer(train.Sequential(*layers), np.zeros(example, np.float32), device="cpu")
    trainer.export(tmp_path / "net.onnx")
    x = RNG.normal(size=(3, *example[1:])).astype(np.float32)
    (expected,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": x})
    assert expected.shape[1:] == shape[1:]
    np.testing.assert_allclose(trainer.predict(x), expected, atol=1e-5)


def test_padding_of_a_masked_recurrent_layer_changes_nothing_in_its_export(tmp_path):
    layers = train.Sequential(train.Embedding(5, 3), train.Lstm(4, bidirectional=True, final_state=True, mask_input=0))
    trainer = train.Trainer(layers, np.int64([[1, 2, 0, 0]]), device="cpu")
    trainer.export(tmp_path / "net.onnx")
    (padded,) = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, {"input": np.int64([[3, 0, 4, 0, 0]])})
    np.testing.assert_allclose(trainer.predict(np.int64([[3, 4]])), padded, atol=1e-6)


def test_two_outputs_learn_and_are_exported_by_name(tmp_path):
    sizes = X.sum(1, keepdims=True)
    loss = train.Loss.weighted_sum((1, train.Loss.cross_entropy()), (0.5, lambda a, b: ((a - b) ** 2).mean()))
    trainer = train.Trainer(two_heads, X, loss=loss, optimizer=train.Optimizer.adam(0.1), device="cpu")
    data = train.Dataset(X, [Y, sizes])
    trainer.fit(data, epochs=40, quiet=True)
    trainer.export(tmp_path / "net.onnx")
    logits, size = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(["output", "size"], {"input": X})
    for found, expected in zip(trainer.predict_all(X), [logits, size], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
    classes = np.log(np.exp(logits).sum(1)) - logits[range(40), Y]
    expected = train.Metrics(
        pytest.approx(classes.mean() + 0.5 * ((size - sizes) ** 2).mean(), 1e-5),
        pytest.approx(np.mean(logits.argmax(1) == Y)),
    )
    assert trainer.evaluate(data) == expected and trainer.step(X, [Y, sizes]) == expected
    assert np.abs(size - sizes).mean() < 0.2


@pytest.mark.parametrize("batch", [1, 7, 40])
def test_ignored_labels_and_class_weights_count_the_same_in_any_batches(batch):
    by_class = np.float32([0.5, 2, 1])
    trainer = linear(loss=train.Loss.cross_entropy(ignore_label=255, class_weights=by_class))
    counts = np.arange(40) % 3 > 0
    logits, labels = trainer.predict(X).numpy()[counts], Y[counts]
    each = np.log(np.exp(logits).sum(1)) - logits[range(len(labels)), labels]
    metrics = trainer.evaluate(train.Dataset(X, np.where(counts, Y, 255).astype(np.uint8)), batch=batch)
    assert metrics.loss == pytest.approx(np.average(each, weights=by_class[labels]), 1e-5)
    assert metrics.accuracy == pytest.approx(np.mean(logits.argmax(1) == labels))


def test_a_binary_loss_ignores_a_label_and_a_batch_of_only_those_teaches_nothing():
    loss = train.Loss.binary_cross_entropy(ignore_label=-1, class_weights=[0.5, 3])
    trainer = train.Trainer(train.Dense(1), X, loss=loss, device="cpu")
    before, logits, labels = weights(trainer), trainer.predict(X).numpy()[:, 0], Y - 1
    assert trainer.step(X, np.full(40, -1)) == train.Metrics(0, 0)
    np.testing.assert_equal(weights(trainer), before)
    each = np.where(labels == 1, 3 * np.logaddexp(0, -logits), 0.5 * np.logaddexp(0, logits))
    assert trainer.step(X, labels).loss == pytest.approx(each[labels >= 0].mean(), 1e-5)


@pytest.mark.parametrize("data", [train.Dataset(X, Y), batches])
def test_a_callback_uses_the_trainer_and_stops_it(tmp_path, data):
    trainer, seen = linear(), []

    def on_step(metrics):
        seen.append(trainer.steps)
        if trainer.steps == 4:
            trainer.set_rate(0)
            seen.append(weights(trainer))
        if trainer.steps == 5:
            trainer.stop()

    options = {"batch": 16, "checkpoint": tmp_path / "state", "validation": train.Dataset(X, Y), "quiet": True}
    history = trainer.fit(data, epochs=9, on_step=on_step, on_epoch=seen.append, **options)
    np.testing.assert_equal(seen, [1, 2, 3, history[0], 4, weights(trainer), 5, history[1]])
    assert history[1].validation == trainer.evaluate(train.Dataset(X, Y), batch=16)
    restored = linear()
    restored.restore(tmp_path / "state")
    assert (restored.steps, restored.epochs) == (5, 2)
    assert [epoch.number for epoch in trainer.fit(data, epochs=2, **options)] == [3, 4]
    assert len(trainer.fit(data, epochs=9, on_epoch=lambda _: trainer.stop(), **options)) == 1


@pytest.mark.parametrize("data", [batches, list(batches())])
def test_an_iterator_trains_as_its_steps_do(tmp_path, data):
    fitted, stepped = linear(), linear()
    history = fitted.fit(data, epochs=2, tensorboard=tmp_path, quiet=True)
    losses = [[stepped.step(*batch).loss for batch in batches()] for _ in range(2)]
    assert [epoch.training.loss for epoch in history] == pytest.approx(np.average(losses, 1, [16, 16, 8]))
    np.testing.assert_equal(weights(fitted), weights(stepped))
    assert fitted.evaluate(data) == fitted.evaluate(train.Dataset(X, Y), batch=16) and list(tmp_path.glob("events.*"))


def test_an_epoch_of_an_iterator_is_resumed_where_it_broke_off(tmp_path):
    def breaking():
        for number, batch in enumerate(batches()):
            if number == 2:
                raise OSError("the disk has gone")
            yield batch

    options = {"epochs": 2, "checkpoint": tmp_path / "state", "checkpoint_every": 1, "quiet": True}
    with pytest.raises(OSError, match="the disk has gone"):
        linear().fit(breaking, **options)
    with pytest.raises(tw.TensorweftError, match="epoch 1 began with an iterator"):
        linear().fit(train.Dataset(X, Y), **options)
    resumed, whole, steps = linear(), linear(), []
    assert resumed.fit(batches, on_step=steps.append, **options) == whole.fit(batches, epochs=2, quiet=True)
    assert len(steps) == 5
    np.testing.assert_equal(weights(resumed), weights(whole))


def test_mistakes_raise():
    trainer, nested, data, classes = linear(), linear(), train.Dataset(X, Y), train.Loss.cross_entropy
    with pytest.raises(KeyError, match="absent"):
        trainer.fit(data, on_step=lambda _: {}["absent"], quiet=True)
    assert trainer.steps == 1
    pair = train.Trainer(
        two_heads, X, loss=train.Loss.weighted_sum((1, classes()), (1, train.Loss.huber())), device="cpu"
    )
    for call, words in [
        (lambda: linear().fit(batches(), epochs=2, quiet=True), "epoch 2 has no batch"),
        (lambda: linear().fit([X]), "batch 0 is a ndarray, and not a pair"),
        (lambda: linear().fit([(X[:0], Y[:0])]), "hold no examples"),
        (lambda: linear().fit((X, Y)), "the data is a tuple"),
        (lambda: linear().evaluate([]), "there is no batch"),
        (lambda: linear().evaluate([(X, Y + 3)]), "has 3 classes"),
        (lambda: trainer.fit(data, on_step=lambda _: trainer.step(X, Y)), "moved the trainer to another step"),
        (lambda: nested.fit(data, on_epoch=lambda _: nested.fit(data)), "fit was called in a callback"),
        (trainer.stop, "outside a callback"),
        (lambda: train.Trainer(two_heads, X, device="cpu"), r"1 term\(s\) for 2 output"),
        (lambda: pair.fit(data), r"1 target\(s\) for 2 output"),
        (lambda: pair.step(X, [Y, X]), "output 1: the target has shape"),
        (lambda: train.Dataset(X, [Y, Y[1:]]), "other targets have shape"),
        (
            lambda: train.Trainer(lambda x, scope: two_heads(two_heads(x, scope) @ X[:3], scope), X, device="cpu"),
            "named",
        ),
        (lambda: linear(loss=classes(class_weights=[1, 2])).step(X, Y), "2 class weights for 3 classes"),
        (lambda: linear(loss=classes(class_weights=[1, -2, 1])), "a weight of -2"),
        (lambda: linear(loss=classes(class_weights={0: 1})), "is a mapping"),
        (lambda: linear(loss=classes(ignore_label=9)).step(X, Y + 5), "has 3 classes"),
        (lambda: linear(loss=classes(ignore_label=9)).step(X, np.eye(3, dtype=np.float32)[Y]), "are floats"),
        (lambda: train.Trainer(train.Lstm(2), X, device="cpu"), r"takes \[batch, time, features\]"),
        (lambda: train.Trainer(train.Gru(0), X[None], device="cpu"), "0 units"),
        (lambda: train.Trainer(train.Upsample(0), X[None], device="cpu"), "factor of upsampling is 0"),
        (lambda: train.Trainer(train.ConvTranspose(3, 1, groups=2), X[None], device="cpu"), "into 2 groups"),
        (lambda: train.Conv(1, 1, padding="full"), "padding is 'full'"),
    ]:
        with pytest.raises(tw.TensorweftError, match=words):
            call()


LARGE_FILE = """
import re, sys
import tensorweft as tw

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

before, arrays = peak(), tw.load_tensors(sys.argv[1])
data = tw.train.Dataset(arrays["x"], arrays["y"])
layers = tw.train.Sequential(lambda x: x / 255 - 0.5, tw.train.Dense(2))
trainer = tw.train.Trainer(layers, data.batch([0])[0], device="cpu")
print(trainer.fit(data, batch=16, quiet=True)[0].training.accuracy, peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_file_of_bytes_is_trained_on_in_a_part_of_its_size(tmp_path):
    labels = RNG.integers(2, size=8192)
    x = np.repeat(labels.astype(np.uint8)[:, None] * 255, 32768, 1)
    np.savez(tmp_path / "data.npz", x=x, y=labels)
    command = [sys.executable, "-c", LARGE_FILE, tmp_path / "data.npz"]
    accuracy, growth = map(float, subprocess.check_output(command, env={"PYTHONPATH": PACKAGE}).split())
    assert accuracy > 0.95 and growth < x.nbytes / 2

    with open(tmp_path / "data.npz", "r+b") as file:
        file.seek(x.nbytes // 2)
        file.write(b"\1")
    with pytest.raises(tw.TensorweftError, match="checksum"):
        tw.load_tensors(tmp_path / "data.npz")
