"""`weft train`: its models in ONNX Runtime, its logs in TensorBoard's own reader, its checkpoints, and bad input."""

import io
import json
import os
import random
import resource
import signal
import subprocess
import time

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import written
from classifiers import ENDINGS, classifier, score, stripes, weights_of
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


@pytest.fixture
def files(tmp_path):
    """The model and the flags that most tests start from."""
    model, data = classifier(tmp_path / "net.onnx"), stripes(tmp_path / "data.npz")
    return [model, "--data", data, "--logdir", tmp_path / "logs", "--save", tmp_path / "out.onnx", "--device", "cpu"]


def start(*args, **settings):
    return subprocess.Popen(
        [os.environ["WEFT"], "train", *map(str, args)], stderr=subprocess.PIPE, text=True, **settings
    )


def failure(*args, status=2, **settings):
    process = start(*args, **settings)
    text = process.communicate()[1]
    assert process.returncode == status and "help: " in text, text
    return text


@pytest.mark.parametrize(
    "ending, batch, device",
    [
        *((ending, "n", "cpu") for ending in ENDINGS),
        ("softmax", 1, "cpu"),
        ("logits", 5, "cpu"),
        ("softmax", "n", "wgpu"),
    ],
)
def test_it_learns_and_onnx_runtime_scores_the_same(weft, tmp_path, ending, batch, device):
    model, out = classifier(tmp_path / "net.onnx", ending, batch), tmp_path / "out.onnx"
    data = stripes(tmp_path / "data.npz", 2 if ending == "sigmoid" else 3)
    report = weft("train", model, "--data", data, "--epochs", 6, "--lr", 0.02, "--save", out, "--device", device)
    test = np.load(data)["x_test"], np.load(data)["y_test"]
    assert score(model, *test) < 0.7 and report["test_accuracy"] > 0.9 and report["steps"] == 60
    assert score(out, *test) == pytest.approx(report["test_accuracy"], abs=1e-6)
    assert onnx.load(out).graph.node == onnx.load(model).graph.node
    before, after = weights_of(model), weights_of(out)
    assert {name for name in before if (before[name] != after[name]).any()} == {
        "conv.w",
        "conv.b",
        "g",
        "b",
        "fc.w",
        "fc.b",
    }


def test_every_form_of_the_same_task_gives_the_same_losses(weft, tmp_path):
    def losses(ending="logits", batch="n", **changed):
        model, data = classifier(tmp_path / "net.onnx", ending, batch), stripes(tmp_path / "data.npz", **changed)
        return [
            epoch["loss"] for epoch in weft("train", model, "--data", data, "--epochs", 2, "--device", "cpu")["history"]
        ]

    forms = [losses("softmax"), losses("by_hand"), losses(batch=7), losses(x_train=np.float64, y_train=np.float32)]
    forms += [losses(y_train=lambda y: np.eye(3, dtype=int)[y]), losses(y_train=lambda y: np.uint8(y)[:, None])]
    assert forms == [pytest.approx(losses(), abs=1e-4)] * len(forms)


def test_a_subset_is_trained_and_external_data_is_taken_in(weft, tmp_path, files):
    before = weights_of(files[0])
    onnx.save(onnx.load(files[0]), files[0], save_as_external_data=True, location="weights", size_threshold=0)
    weft("train", *files, "--only", "fc", "--freeze", "fc.b")
    (tmp_path / "weights").unlink()
    after = weights_of(tmp_path / "out.onnx")
    assert [name for name in before if (before[name] != after[name]).any()] == ["fc.w"]


def as_exporters_write_it(folder, highest_token=5):
    """Equal weights are merged in both of PyTorch's ways, and batch norm and dropout are in training mode."""
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 17]>
        net (int64[n] x) => (float[n, 4] y)
        <float[4] ones = {1, 1, 1, 1}, float[4] zeros = {0, 0, 0, 0}, float[4] spread = {1, 2, 1, 2},
         float ratio = {0.5}, bool training = {1}> {
            variance = Identity(ones)
            shift = Identity(zeros)
            looked_up = Gather(table, x)
            scaled = Div(looked_up, spread)
            normal, a, b = BatchNormalization<training_mode = 1>(scaled, ones, shift, zeros, variance)
            kept = Dropout(normal, ratio, training)
            y = LayerNormalization(kept, ones, zeros)
        }""")
    rng = np.random.default_rng(0)
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=(6, 4)).astype(np.float32), "table"))
    onnx.save(model, folder / "net.onnx")
    x = rng.integers(0, highest_token + 1, 200)
    np.savez(folder / "data.npz", x_train=x, y_train=x % 4, x_test=x, y_test=x % 4)
    return [folder / "net.onnx", "--data", folder / "data.npz", "--device", "cpu"], x


def test_merged_weights_part_and_training_mode_ends_with_the_training(weft, tmp_path):
    (flags, x), out = as_exporters_write_it(tmp_path), tmp_path / "out.onnx"
    report = weft("train", *flags, "--epochs", 20, "--lr", 0.05, "--save", out)
    session, weights = onnxruntime.InferenceSession(out), weights_of(out)
    logits = np.concatenate([session.run(None, {"x": x[at : at + 1]})[0] for at in range(len(x))])
    loss = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(x)), x % 4])
    assert report["test_loss"] == pytest.approx(loss, abs=1e-4) and report["history"][-1]["loss"] > loss + 0.1
    learned = {name for name, array in weights.items() if array.ndim and (array != array.round()).any()}
    assert learned == {"table", "ones", "shift", "ones#2", "zeros#2"}


def test_a_token_past_the_embedding_is_refused(tmp_path):
    assert "holds 6, but" in failure(*as_exporters_write_it(tmp_path, 6)[0])


def test_tensorboard_reads_the_log(weft, tmp_path, files):
    report = weft("train", *files, "--epochs", 2, "--schedule", "linear")
    log = EventAccumulator(str(tmp_path / "logs"), {"histograms": 0}).Reload()
    assert [event.step for event in log.Scalars("step/loss")] == list(range(1, 21))
    assert [event.value for event in log.Scalars("step/learning_rate")] == pytest.approx(np.arange(20, 0, -1) / 20e3)
    assert log.Scalars("validation/accuracy")[-1].value == pytest.approx(report["test_accuracy"])
    weights, spread = weights_of(tmp_path / "out.onnx")["fc.w"], log.Histograms("weights/fc.w")[-1].histogram_value
    assert (spread.min, spread.max, spread.num) == (weights.min(), weights.max(), weights.size)
    assert spread.bucket == np.histogram(np.float64(weights), 30)[0].tolist()
    x = np.load(files[2])["x_train"][:32]
    image = np.asarray(Image.open(io.BytesIO(log.Images("examples/1")[0].encoded_image_string)))
    assert np.abs(image - (x[1, 0] - x.min()) / np.ptp(x) * 255).max() < 0.51
    assert b"300 examples in batches of 32" in log.Tensors("settings")[0].tensor_proto.string_val[0]
    nodes = log.Graph().node
    assert {"conv", "filtergradient", "poolgradient"} <= {node.op for node in nodes}
    assert {name for node in nodes for name in node.input} <= {node.name for node in nodes}


def test_sigterm_saves_and_the_resumed_run_has_the_same_bits(weft, tmp_path, files):
    flags = [*files[:3], "--device", "cpu", "--batch", 1, "--epochs", 40]
    weft("train", *flags, "--logdir", tmp_path / "whole", "--save", tmp_path / "whole.onnx")
    flags += ["--logdir", tmp_path / "logs", "--save", tmp_path / "out.onnx"]
    process = start(*flags)
    assert process.stderr.readline().startswith("epoch 1/40")
    time.sleep(0.005)
    process.send_signal(signal.SIGTERM)
    assert "the checkpoint is saved" in process.communicate()[1] and process.returncode == 143
    assert not (tmp_path / "out.onnx").exists()
    assert 0 < len(weft("train", *flags, "--threads", 1)["history"]) < 40
    for whole, resumed in [("whole.onnx", "out.onnx"), ("whole/checkpoint.safetensors", "logs/checkpoint.safetensors")]:
        assert (tmp_path / whole).read_bytes() == (tmp_path / resumed).read_bytes()
    steps = EventAccumulator(str(tmp_path / "logs"), {"scalars": 0}).Reload().Scalars("step/loss")
    assert [event.step for event in steps] == list(range(1, 12001))


def saved_steps(checkpoint):
    content = checkpoint.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    places = {name: entry.get("data_offsets", [0, 0]) for name, entry in json.loads(content[8:start]).items()}
    assert len(content) == start + max(end for _, end in places.values())
    return int(np.frombuffer(content, np.uint64, 2, start + places["progress/counts"][0])[1])


def test_sigkill_at_random_moments_loses_no_checkpoint(weft, tmp_path, files):
    kills = 200 if os.environ.get("WEFT_TEST_TIER") == "full" else 20
    flags = [*files[:3], "--device", "cpu", "--batch", 1, "--threads", 1]
    checkpoint, rng, steps, cut_writes = tmp_path / "logs/checkpoint.safetensors", random.Random(1), 0, 0
    for _ in range(kills):
        process = start(*flags, "--epochs", 10**6, "--logdir", tmp_path / "logs", "--checkpoint-every", 1)
        try:
            # Some die while they resume, and the rest between steps or within a write.
            while (steps == 0 or rng.random() > 0.02) and not (checkpoint.exists() and saved_steps(checkpoint) > steps):
                assert process.poll() is None, process.communicate()[1]
                time.sleep(0.001)
            seen = saved_steps(checkpoint)
            time.sleep(rng.uniform(0, 0.01))
        finally:
            process.kill()
            process.communicate()
        assert process.returncode == -signal.SIGKILL and saved_steps(checkpoint) >= seen >= steps
        steps, unfinished = saved_steps(checkpoint), len(list(checkpoint.parent.glob(".*")))
        assert unfinished <= 1
        cut_writes += unfinished
    assert cut_writes > 0
    epochs = steps // 300 + 1
    for folder in ["logs", "whole"]:
        weft("train", *flags, "--epochs", epochs, "--logdir", tmp_path / folder)
    assert checkpoint.read_bytes() == (tmp_path / "whole/checkpoint.safetensors").read_bytes()
    assert not list(checkpoint.parent.glob(".*"))
    logged = EventAccumulator(str(tmp_path / "logs"), {"scalars": 0}).Reload().Scalars("step/loss")
    assert [event.step for event in logged][-1] == 300 * epochs


def full_disk(room):
    """The settings of a process whose files cannot grow past `room` bytes."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    return {"preexec_fn": limit, "restore_signals": False}


@pytest.mark.parametrize("room", [8000, 40_000], ids=["at the graph", "within an epoch"])
def test_a_full_disk_ends_the_log_and_not_the_training(tmp_path, files, room):
    process = start(*files, "--batch", 1, "--epochs", 2, **full_disk(room))
    said = process.communicate()[1]
    assert process.returncode == 0 and said.count("goes on without TensorBoard's log") == 1, said
    assert saved_steps(tmp_path / "logs/checkpoint.safetensors") == 600 and (tmp_path / "out.onnx").exists()


def test_a_checkpoint_of_another_run_is_refused(weft, tmp_path, files):
    model, data, out = files[0], files[2], tmp_path / "out.onnx"
    weft("train", *files)
    tuned = out.rename(tmp_path / "tuned.onnx")
    before = {path: path.read_bytes() for path in (tmp_path / "logs").iterdir()}

    assert "other first weights" in failure(tuned, *files[1:])
    other = onnx.load(model)
    next(node for node in other.graph.node if node.op_type == "Relu").op_type = "Tanh"
    onnx.save(other, tmp_path / "tanh.onnx")
    assert "another model file" in failure(tmp_path / "tanh.onnx", *files[1:])
    for changed in [{"x_train": lambda x: x + 1}, {"y_train": lambda y: (y + 1) % 3}]:
        stripes(data, **changed)
        assert "other training data" in failure(*files)
    assert not out.exists() and before == {path: path.read_bytes() for path in (tmp_path / "logs").iterdir()}

    moved = [model.rename(tmp_path / "moved.onnx"), "--data", stripes(tmp_path / "moved.npz")]
    assert [epoch["epoch"] for epoch in weft("train", *moved, *files[3:], "--epochs", 2)["history"]] == [2]


def test_nothing_spoils_the_last_good_checkpoint(weft, tmp_path, files):
    checkpoint = tmp_path / "state/checkpoint.safetensors"
    flags = [*files[:3], "--device", "cpu", "--checkpoint", checkpoint]
    weft("train", *flags)
    good = checkpoint.read_bytes()

    process = start(*flags, "--epochs", 2, **full_disk(1000))
    assert f"cannot write {checkpoint}" in process.communicate()[1] and process.returncode == 2
    assert "step 12: the loss is" in failure(*flags, "--epochs", 2, "--lr", 1e38)
    stripes(files[2], x_test=lambda x: x * np.float32(np.nan))
    assert "step 20: the validation loss is NaN" in failure(*flags, "--epochs", 2)
    classifier(stripes(files[2]).with_name("net.onnx"), filters=4)
    assert '"conv.w" is f32[6, 1, 3, 3], not f32[4, 1, 3, 3]' in failure(*flags, "--epochs", 2)
    assert checkpoint.read_bytes() == good and list(checkpoint.parent.iterdir()) == [checkpoint]


@pytest.mark.parametrize(
    "changed, reason",
    [
        ({"y_train": lambda y: np.append(y[1:], 3)}, "y_train: the target of example 299 is 3, but the network has 3"),
        ({"y_test": lambda y: y - 1}, "labels run from 0 to 2"),
        ({"y_train": lambda y: y / 2}, "y_train holds 0.5, which is not a label"),
        ({"y_train": lambda y: np.eye(4)[y]}, "y_train has rows of 4, but the model has 3 classes"),
        ({"y_train": lambda y: np.zeros((300, 3))}, "row 0 of the targets add up to 0"),
        ({"y_train": lambda y: y[1:]}, "there are 299 targets"),
        ({"x_train": lambda x: x.transpose(0, 2, 3, 1)}, "is f32[32, 8, 8, 1], but"),
        ({"x_test": lambda x: x[..., 1:]}, "expects f32[n, 1, 8, 8]"),
        ({"x_test": lambda x: None}, 'it has no "x_test"'),
    ],
)
def test_bad_data_is_refused_before_the_first_step(tmp_path, files, changed, reason):
    stripes(files[2], **changed)
    assert reason in failure(*files) and not (tmp_path / "logs").exists()


def test_a_path_that_cannot_be_written_shows_at_once(weft, tmp_path, files):
    weft("train", *files[:3], "--logdir", tmp_path / "new/run", "--save", tmp_path / "new/out.onnx")
    assert "cannot write" in failure(*files[:3], "--checkpoint", files[0] / "state", "--epochs", 10**9)
    assert "no file to save to" in failure(*files[:3], "--checkpoint-every", 5)
    assert "cannot write" in failure(*files[:3], "--save", tmp_path / "absent/out.onnx", "--epochs", 10**9)


def test_the_built_in_resnet_runs_and_trains(weft):
    for flags in [[], ["--train", "--precision", "bf16"]]:
        report = weft("bench", "resnet50", "--batch", 2, "--runs", 1, "--device", "cpu", *flags)
        assert report["images_per_second"] == pytest.approx(2e3 / report["median_ms"])
    assert (
        report["losses"][0] == pytest.approx(np.log(1000), abs=1) and report["losses"][-1] < report["losses"][0] - 0.5
    )


def test_mixed_precision_reaches_the_attention_of_an_imported_model(weft, tmp_path):
    text = """(float[n, 128, 64] x, float[n, 1, 128] mask) => (float[n, 64] y) {
        q = MatMul(x, wq) k = MatMul(x, wk) v = MatMul(x, wv) kt = Transpose<perm = [0, 2, 1]>(k)
        s = MatMul(q, kt) scaled = Div(s, root) masked = Add(scaled, mask) p = Softmax(masked)
        mixed = MatMul(p, v) y = ReduceMean<keepdims = 0>(mixed, one)
    }"""
    rng = np.random.default_rng(0)
    weights = {name: np.float32(rng.normal(size=(64, 64))) for name in ["wq", "wk", "wv"]}
    onnx.save(written(text, root=np.float32(8), one=[1], **weights).model, tmp_path / "net.onnx")
    kernels = {}
    for precision in ["f32", "f16"]:
        flags = ["--precision", precision, "--batch", 2, "--emit", "ptx", "--out", tmp_path]
        launches = weft("inspect", tmp_path / "net.onnx", "--train", *flags)["launches"]
        kernels[precision] = [each["kernel"].rsplit("_", 1)[0] for each in launches if "attention" in each["kernel"]]
    assert kernels["f32"] == ["attention", "attention_of_queries", "attention_of_keys"]
    assert kernels["f16"] == [f"{name}_mma" for name in kernels["f32"]]
