"""Training from Python: alone, and on ranks that talk through mpi4py."""

import json
import os
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from classifiers import classifier, score, stripes, weights_of
from conftest import PACKAGE
from mpi_jobs import finish, needs_open_mpi, start

tw = pytest.importorskip("tensorweft")
train = tw.train


@pytest.fixture(scope="module")
def path(folder):
    return stripes(folder / "data.npz")


@pytest.fixture(scope="module")
def arrays(path):
    return [np.load(path)[name] for name in ["x_train", "y_train", "x_test", "y_test"]]


def test_layers_learn_and_onnx_runtime_scores_the_export_the_same(tmp_path, arrays):
    x, y, *test = arrays
    features = [train.Conv(6, 3, padding=1, bias=False), train.BatchNorm(), lambda x: x.relu().max_pool(2)]
    layers = train.Sequential(*features, train.Flatten(), train.Dropout(0.1), train.LayerNorm(), train.Dense(3))
    optimizer = train.Optimizer.adamw(train.Schedule.cosine(0.02, 50, warm_up=5), clip_norm=5)
    trainer = train.Trainer(layers, x[:2], optimizer=optimizer, device="cpu")
    epochs = trainer.fit(train.Dataset(x, y), epochs=6, validation=train.Dataset(*test), tensorboard=tmp_path)
    assert [epoch.number for epoch in epochs] == [1, 2, 3, 4, 5, 6] and trainer.steps == 60
    assert epochs[-1].validation == trainer.evaluate(train.Dataset(*test)) and epochs[-1].validation.accuracy > 0.9
    trainer.export(tmp_path / "out.onnx")
    accuracy = np.mean(trainer.predict(test[0]).argmax().numpy() == test[1])
    assert score(tmp_path / "out.onnx", *test) == accuracy == pytest.approx(epochs[-1].validation.accuracy)
    assert trainer.weights()["0.weight"].shape == (6, 1, 3, 3) and "0.bias" not in trainer.weights()
    assert list(tmp_path.glob("events.*"))


def test_an_imported_model_is_tuned_as_weft_tunes_it(weft, tmp_path, path, arrays):
    model = classifier(tmp_path / "net.onnx", "softmax")
    weft("train", model, "--data", path, "--only", "fc", "--device", "cpu", "--save", tmp_path / "weft.onnx")
    trainer = train.Trainer(train.load_layer(model, logits=True), arrays[0][:2], only="fc", device="cpu")
    trainer.fit(train.Dataset(*arrays[:2]))
    trainer.export(tmp_path / "own.onnx")
    np.testing.assert_equal(weights_of(tmp_path / "own.onnx"), weights_of(tmp_path / "weft.onnx"))


def test_a_layer_and_a_loss_in_python_follow_the_rule_of_sgd():
    def scaled(x, scope):
        scope.set_state("seen", scope.state("seen", [], train.Init.constant(0)) + len(x))
        return x * scope.weight("gain", [], train.Init.constant(1)) + scope.input(1)

    x, offset = np.float32([1, 2]), np.float32([0, 1])
    optimizer = train.Optimizer.sgd(0.1, momentum=0.5, weight_decay=0.01)
    trainer = train.Trainer(
        scaled, [x, offset], loss=lambda a, b: ((a - b) ** 4).mean(), optimizer=optimizer, device="cpu"
    )
    gain, velocity = 1.0, 0.0
    for rate in [0.1, 0.01, 0.01]:
        trainer.set_rate(rate)
        error = x * gain + offset - [1.5, 3.5]
        assert trainer.step([x, offset], [1.5, 3.5]) == train.Metrics(pytest.approx((error**4).mean(), 1e-4), None)
        velocity = 0.5 * velocity + (4 * error**3 * x).mean() + 0.01 * gain
        gain -= rate * velocity
    assert {name: value.item() for name, value in trainer.weights().items()} == pytest.approx({"gain": gain, "seen": 6})


def test_a_transformer_s_layers_and_weights_from_elsewhere():
    tokens = np.array([[1, 2, 3, 4], [1, 2, 4, 3]])
    layers = train.Sequential(train.Embedding(5, 8, init=train.Init.normal(1)), train.SelfAttention(2, causal=True))
    first, second = (train.Trainer(layers, tokens, seed=seed, device="cpu") for seed in (1, 2))
    found = first.predict(tokens).numpy()
    assert (found[0] == found[1]).all(1).tolist() == [True, True, False, False]
    assert (second.predict(tokens).numpy() != found).all()
    second.load_weights(first.weights())
    np.testing.assert_array_equal(second.predict(tokens), found)


def test_two_layers_on_one_scope_have_two_sets_of_weights():
    x = np.float32([[1, -2], [3, 0.5]])

    def chain(a, b):
        trainer = train.Trainer(lambda x, scope: b(a(x, scope), scope), x, device="cpu")
        return trainer.predict(x), {name: value.numpy() for name, value in trainer.weights().items()}

    dense = train.Dense(2)
    found, weights = chain(dense, train.Dense(2))
    assert list(weights) == ["weight", "bias", "weight#2", "bias#2"]
    assert (weights["weight"] != weights["weight#2"]).all()
    np.testing.assert_allclose(found, x @ weights["weight"].T @ weights["weight#2"].T, rtol=1e-5)
    block = train.Sequential(train.Dense(2, bias=False))
    assert list(chain(dense, dense)[1]) == ["weight", "bias"] and list(chain(block, block)[1]) == ["0.weight"]
    assert list(chain(block, train.Sequential(train.Dense(2, bias=False)))[1]) == ["0.weight", "0.weight#2"]
    assert len(chain(train.BatchNorm(), train.BatchNorm())[1]) == 8


def test_objects_of_a_user_s_class_on_one_scope_have_weights_of_their_own():
    def gain(scope):
        return scope.weight("gain", [], train.Init.constant(2))

    class Gained:
        def __call__(self, x, scope):
            return scope.apply("dense", lambda x, inner: x * gain(inner), x) * gain(scope) * gain(scope)

    def names(a, b):
        return list(train.Trainer(lambda x, scope: b(a(x, scope), scope), np.float32([[1, 2]]), device="cpu").weights())

    def function(x, scope):
        return x * gain(scope)

    assert names(Gained(), Gained()) == ["dense.gain", "gain", "dense.gain#2", "gain#2"]
    assert names(same := Gained(), same) == ["dense.gain", "gain"]
    with pytest.raises(tw.TensorweftError, match="asked for twice on one scope"):
        names(function, function)


def test_layers_that_shared_weights_in_a_checkpoint_of_version_1_each_get_a_copy(tmp_path):
    x, a, b, path = np.float32([[1, -2], [3, 0.5]]), train.Dense(2), train.Dense(2), tmp_path / "state"
    old = train.Trainer(lambda x, scope: a(a(x, scope), scope), x, device="cpu")
    old.step(x, [0, 1])
    old.save(path)
    tw.save_tensors(
        tmp_path / "old.safetensors", {k: v for k, v in tw.load_tensors(path).items() if "checksums" not in k}
    )
    content = (tmp_path / "old.safetensors").read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.dumps(json.loads(content[8:start]) | {"__metadata__": {"tensorweft_checkpoint": "1"}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[start:])

    new = train.Trainer(lambda x, scope: b(a(x, scope), scope), x, device="cpu")
    new.restore(path)
    np.testing.assert_array_equal(new.predict(x), old.predict(x))


def test_an_imported_encoder_takes_each_sentence_s_own_mask(tmp_path):
    model = """<ir_version: 9, opset_import: ["": 17]>
        encoder (int64[n, 3] ids, float[n, 3] mask) => (float[n, 3] y) <float[4] table = {1, 2, 3, 4}> {
            rows = Gather(table, ids)
            y = Mul(rows, mask)
        }"""
    onnx.save(onnx.parser.parse_model(model), tmp_path / "encoder.onnx")
    encoder = train.load_layer(tmp_path / "encoder.onnx")
    ids = tw.tensor([[0, 1, 2]]).to("cpu").eval()
    first, second = np.float32([[1, 1, 0]]), np.float32([[0, 1, 1]])

    def encoded(inputs, *positions, layer=encoder):
        def network(x, scope):
            return scope.apply("encoder", layer, *map(scope.input, positions))

        return train.Trainer(network, inputs, device="cpu").predict(inputs).numpy().tolist()

    pairs, grouped = [ids, first, ids, second], [ids, ids, first, second]
    assert encoded(pairs, 0) == encoded(grouped, 0, 2) == [[1, 2, 0]]
    assert encoded(pairs, 2) == encoded(grouped, 1, 3) == [[0, 2, 3]]
    assert encoded(pairs, 2, layer=train.Sequential(lambda x: x + 1, encoder)) == [[0, 3, 4]]
    for inputs, position in [(grouped, 1), (pairs[:3], 2)]:
        with pytest.raises(tw.TensorweftError, match="not clear which"):
            encoded(inputs, position)


def test_a_second_fit_trains_more_and_a_checkpoint_of_another_model_is_refused(tmp_path, arrays):
    model, data = classifier(tmp_path / "net.onnx"), train.Dataset(*arrays[:2])
    options = {"epochs": 2, "checkpoint": tmp_path / "state", "quiet": True}
    trainer = train.Trainer(train.load_layer(model), arrays[0], device="cpu")
    assert [epoch.number for _ in range(2) for epoch in trainer.fit(data, **options)] == [1, 2, 3, 4]
    trainer.export(model)
    with pytest.raises(tw.TensorweftError, match="a model with other first weights"):
        train.Trainer(train.load_layer(model), arrays[0], device="cpu").fit(data, **options)


def test_mistakes_raise(arrays, monkeypatch):
    x, y, *_ = arrays
    scopes, layers = [], train.Sequential(train.Flatten(), train.Dense(3))
    with pytest.raises(KeyError, match="absent"):
        train.Trainer(train.Sequential(layers, lambda x: {}["absent"]), x, device="cpu")
    trainer = train.Trainer(lambda x, scope: scopes.append(scope) or layers(x, scope), x, device="cpu")
    for call, words in [
        (lambda: scopes[0].input(0), "after its layer had returned"),
        (lambda: trainer.step(x, y + 3), "has 3 classes"),
        (lambda: trainer.step(x * np.float32("nan"), y), "the loss is NaN"),
        (lambda: trainer.fit(x), "give Dataset"),
        (lambda: train.Trainer(train.Flatten, x, device="cpu"), "is not a layer"),
        (lambda: train.Trainer(layers, x, device="cpu", comm="world"), "a communicator of mpi4py"),
    ]:
        with pytest.raises(tw.TensorweftError, match=words):
            call()
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(tw.TensorweftError, match="4 ranks were started, but this trainer has no communicator"):
        train.Trainer(layers, x, device="cpu")


@pytest.mark.parametrize("sent, raised", [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_saves_and_the_resumed_run_has_the_same_bits(tmp_path, arrays, sent, raised):
    layers, data = train.Sequential(train.Flatten(), train.Dense(3)), train.Dataset(*arrays[:2])
    stopped, resumed, whole = (train.Trainer(layers, arrays[0], device="cpu") for _ in range(3))
    options = {"batch": 1, "quiet": True}
    with pytest.raises(raised):
        threading.Timer(0.3, os.kill, [os.getpid(), sent]).start()
        stopped.fit(data, epochs=10**9, checkpoint=tmp_path / "state", **options)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    resumed.restore(tmp_path / "state")
    assert resumed.steps == stopped.steps
    for trainer, name in [(resumed, "resumed"), (whole, "whole")]:
        trainer.fit(data, epochs=stopped.epochs + 1, **options)
        trainer.save(tmp_path / name)
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("sent, raised", [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_cuts_validation_short_and_the_epoch_is_saved(tmp_path, arrays, sent, raised):
    layers, data, scored = train.Sequential(train.Flatten(), train.Dense(3)), train.Dataset(*arrays[:2]), []
    stopped, trained = None, []

    def layer(x, scope):
        if scope.is_training:
            trained.append(x)
        elif stopped is not None and trained:
            scored.append(x)
            with pytest.raises(tw.TensorweftError, match="busy in fit"):
                stopped.save(tmp_path / "early")
            signal.raise_signal(sent)
        return layers(x, scope)

    stopped, resumed = (train.Trainer(network, arrays[0], device="cpu") for network in (layer, layers))
    trained.clear()
    with pytest.raises(raised):
        stopped.fit(data, epochs=3, batch=4, validation=data, checkpoint=tmp_path / "state", quiet=True)
    resumed.restore(tmp_path / "state")
    assert (resumed.epochs, resumed.steps, len(scored)) == (1, stopped.steps, 1)


def on_two_ranks(task, path, status=0, **env):
    command = [sys.executable, "-m", "mpi4py", Path(__file__).with_name("python_ranks.py"), task, path]
    return finish(start(command, command, PYTHONPATH=PACKAGE, WEFT_BUCKET_BYTES=1000, **env), status)


@needs_open_mpi
def test_two_ranks_of_mpi4py_train_as_one(path):
    _, log = on_two_ranks("agree", path)
    assert log.count("epoch 2/2") == 1 and "2 ranks (2 on cpu); gradients are summed by MPI" in log


@needs_open_mpi
def test_one_rank_s_mistake_is_raised_on_both(path):
    lines = on_two_ranks("mistakes", path)[0].splitlines()
    for rank in "01":
        labels, shards, calls = (line for line in lines if line.startswith(rank))
        assert "rank 1: the target of example 0" in labels and "the ranks differ" in shards and "out of step" in calls


@needs_open_mpi
def test_an_exception_on_one_rank_ends_the_job(path):
    assert "rank 1 gives up" in on_two_ranks("die", path, 1)[1]


@needs_open_mpi
def test_a_device_that_was_opened_first_becomes_the_local_rank_s(path, tmp_path):
    driver = Path(PACKAGE).parent / "deps/libtensorweft_standin_cuda.so"
    (tmp_path / "libcuda.so.1").symlink_to(driver.resolve(strict=True))
    cards = {"LD_LIBRARY_PATH": tmp_path, "STANDIN_CUDA_CARDS": "8.0,8.0", "WEFT_NCCL": "off"}
    assert "(1 on cuda:0, 1 on cuda:1)" in on_two_ranks("cards", path, **cards)[1]


@needs_open_mpi
def test_ranks_that_mpi_has_not_connected_do_not_train_copies(path):
    command = ["env", "-u", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE=2", sys.executable, "-m", "mpi4py"]
    command += [Path(__file__).with_name("python_ranks.py"), "die", path]
    assert "2 ranks were started, but MPI has not connected them" in finish(start(command, PYTHONPATH=PACKAGE), 1)[1]
