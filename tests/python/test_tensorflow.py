"""TensorFlow's own files against TensorFlow, LiteRT, Keras and TF.js. `scripts/test full` makes them with tf_cases."""

import http.server
import json
import os
import shutil
import subprocess
import threading
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

ROOT = Path(__file__).parents[2] / ".cache/tensorflow"
FAMILIES = ["applications", "arguments", "graphs", "keras_files", "lite", "older_keras", "pipelines", "quantised"]
FAMILIES += ["breadth", "early_keras", "recipes", "tfjs", "tuning"]
CASES = sorted(str(path.parent.relative_to(ROOT)) for path in ROOT.glob("*/*/case.json"))
ON_WGPU = [f"applications/mobilenetv2_{kind}" for kind in ["saved", "frozen", "keras", "h5", "lite"]]
ON_WGPU += ["applications/recurrent_saved", "lite/precisions_int8", "tfjs/human_blazeface", "tfjs/layers_text_uint8"]
ON_WGPU += ["pipelines/detection", "pipelines/speech", "recipes/frames_3_keras"]
ON_WGPU += [f"arguments/{name}" for name in ["edge_values", "narrow_integers_3_keras", "assertions_saved"]]
ON_WGPU += [f"breadth/{name}" for name in ["functions", "preparation", "int8", "stateful", "graph_ops"]]
DATA, ROWS = "tuning/classifier_keras/data.npz", ["rows_keras", "rows_saved"]
# Of the largest value of an output.
TOLERANCE = 5e-4
# LiteRT rounds in fixed point and halves away from zero, so each layer can move a quantised value by one.
QUANTISATION_STEPS = 2
pytestmark = pytest.mark.full


def refusal(*args):
    done = subprocess.run([os.environ["WEFT"], "run", *args, "--device", "cpu"], capture_output=True, text=True)
    assert done.returncode == 2, done.stderr
    return done.stderr


def difference(actual, expected, quantised):
    """What is wrong, if anything, and the error as a share of what is allowed."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype}{actual.shape}, not {expected.dtype}{expected.shape}", np.inf
    actual, is_float, expected = actual.astype(np.float64), expected.dtype.kind == "f", expected.astype(np.float64)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    error = np.nan_to_num(np.abs(actual[~same] - expected[~same]), nan=np.inf).max(initial=0)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    allowed = QUANTISATION_STEPS if quantised else TOLERANCE * largest * is_float
    return f"is off by {error}, where {allowed} is allowed" if error > allowed else None, error and error / allowed


def assert_right(weft, name, device, scratch):
    folder = ROOT / name
    case, wrong, worst = json.loads((folder / "case.json").read_text()), [], 0
    given = [folder / case["model"], *case["options"]]
    if "refusal" in case:
        message = refusal(*given)
        assert all(word in message for word in case["refusal"]), message
        return
    for run in range(case["runs"]):
        weft("run", *given, "--input", folder / f"input_{run}.npz", "--output", scratch / "y.npz", "--device", device)
        with np.load(scratch / "y.npz") as actual, np.load(folder / f"output_{run}.npz") as expected:
            assert sorted(actual) == sorted(expected)
            for output in expected:
                fault, share = difference(actual[output], expected[output], case["quantised"])
                wrong += [f"run {run}: {output} {fault}"] * bool(fault)
                worst = max(worst, share)
    assert not wrong, "\n".join(wrong)
    print(f"{name}: {worst:.3f} of the tolerance")


def test_every_family_was_made():
    assert [family for family in FAMILIES if (ROOT / family / "stamp").exists()] == FAMILIES


@pytest.mark.parametrize("name", CASES)
def test_right_on_cpu(weft, name, tmp_path):
    assert_right(weft, name, "cpu", tmp_path)


@pytest.mark.parametrize("name", ON_WGPU)
def test_right_on_wgpu(weft, name, tmp_path):
    assert_right(weft, name, "wgpu", tmp_path)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_a_stateful_layer_keeps_its_state_until_it_is_reset(device):
    import tensorweft

    model, steps = (
        tensorweft.load(ROOT / "breadth/stateful/model.keras", device),
        np.load(ROOT / "breadth/stateful/steps.npz"),
    )
    assert [[port.name for port in ports] for ports in (model.inputs, model.outputs)] == [["x"], ["y"]]
    for _ in range(2):
        np.testing.assert_allclose([model.run({"x": x})["y"] for x in steps["x"]], steps["y"], atol=1e-5)
        model.reset()


def test_a_deep_int8_net_runs_on_integers_and_is_as_near_to_litert_as_its_own_kernels(weft, tmp_path):
    folder = ROOT / "quantised/mobilenetv2_int8"
    given = [folder / "model.tflite", "--input", folder / "input.npz", "--device", "cpu"]
    weft("run", *given, "--output", tmp_path / "y.npz")
    peers, actual = np.load(folder / "peers.npz"), np.load(tmp_path / "y.npz")["output_0"]
    ours, theirs = (np.abs(y.astype(int) - peers["default"]) for y in (actual, peers["reference"]))
    assert ours.max() <= theirs.max() and ours.mean() <= theirs.mean() < peers["default"].std() / 4
    report = weft("inspect", folder / "model.tflite", "--device", "cpu")
    assert [launch["kernel"] for launch in report["launches"]].count("integer_conv") >= report["ops"]["CONV_2D"]


def tuned(weft, name, out, epochs):
    """The report, and the export."""
    folder = ROOT / "tuning" / name
    model, data = folder / json.loads((folder / "case.json").read_text())["model"], ROOT / DATA
    report = weft("train", model, "--data", data, "--epochs", epochs, "--lr", 0.02, "--save", out, "--device", "cpu")
    return report, onnx.load(out)


@pytest.mark.parametrize("name", [f"classifier_{kind}" for kind in ["keras", "saved", "frozen", "lite"]] + ROWS)
def test_it_is_fine_tuned_and_onnx_runtime_scores_the_export_the_same(weft, name, tmp_path):
    (report, model), data = tuned(weft, name, out := tmp_path / "o.onnx", 8), np.load(ROOT / DATA)
    onnx.checker.check_model(model, full_check=True)
    (scores,) = onnxruntime.InferenceSession(out).run(None, {"x": data["x_test"]})
    assert report["test_accuracy"] > 0.9
    assert (scores.argmax(1) == data["y_test"]).mean() == pytest.approx(report["test_accuracy"], abs=1e-6)


@pytest.mark.parametrize("name", ["classifier_saved", "classifier_frozen", *ROWS])
def test_fine_tuning_leaves_statistics_and_constants_alone(weft, name, tmp_path):
    kept = np.float32([0.75] * 8) if name in ROWS else np.load(ROOT / "tuning/classifier_frozen/variance.npy")
    _, model = tuned(weft, name, tmp_path / "o.onnx", 1)
    assert kept.tobytes() in model.SerializeToString()
    if name == "classifier_saved":
        _, longer = tuned(weft, name, tmp_path / "o.onnx", 2)
        first, second = ({w.name: w.raw_data for w in proto.graph.initializer} for proto in (model, longer))
        statistics = [name for name in first if "moving_" in name]
        assert len(statistics) == 2 and all(first[name] == second[name] for name in statistics)


@pytest.mark.parametrize("kind", ["keras", "module", "version_1"])
def test_a_saved_model_trains_the_variables_that_tensorflow_would(weft, kind, tmp_path):
    _, model = tuned(weft, f"declared_{kind}", tmp_path / "o.onnx", 1)
    trained = [onnx.numpy_helper.to_array(weight).tobytes() for weight in model.graph.initializer]
    learning, fixed = (np.load(ROOT / f"tuning/declared_{kind}/{name}.npz") for name in ("learning", "fixed"))
    assert len(trained) == len(learning) + len(fixed)
    assert [value.tobytes() in trained for value in learning.values()] == [False] * len(learning)
    assert [value.tobytes() in trained for value in fixed.values()] == [True] * len(fixed)


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves its server's `folder` as the repository team/net."""

    def do_GET(self):
        folder, commit = self.server.folder, "0" * 40
        if self.path.startswith("/api/"):
            files = [{"rfilename": str(path.relative_to(folder))} for path in folder.rglob("*") if path.is_file()]
            body = json.dumps({"id": "team/net", "sha": commit, "siblings": files}).encode()
        else:
            body = (folder / self.path.split("/", 5)[5]).read_bytes()
        self.send_response(200)
        for header in {"Content-Length": len(body), "ETag": f'"{zlib.crc32(body)}"', "X-Repo-Commit": commit}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    do_HEAD = do_GET


ON_HUB = ["tuning/classifier_saved/model", "tuning/classifier_unzipped/model", "tuning/classifier_lite"]


@pytest.mark.parametrize("name", [*ON_HUB, "tfjs/layers_vision"])
def test_a_repository_on_the_hub_is_opened_and_then_works_offline(weft, name, tmp_path):
    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.folder = ROOT / name
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        hub |= {"NO_PROXY": "127.0.0.1", "HF_TOKEN": "", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        online = weft("inspect", "hf:team/net", "--device", "cpu", HF_HUB_OFFLINE="0", **hub)
        server.shutdown()
    offline = weft("inspect", "hf:team/net", "--device", "cpu", HF_HUB_OFFLINE="1", **hub)
    assert online["ops"] == offline["ops"] == weft("inspect", ROOT / name, "--device", "cpu")["ops"]


def flip(path, share=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * share)] ^= 0x40
    path.write_bytes(content)


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def point(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")


SAVED, SHARD = "tuning/classifier_saved", "model/variables/variables.data-00000-of-00001"
DAMAGES = [
    (SAVED, "model/variables", shutil.rmtree, "keep its variables folder"),
    (SAVED, SHARD, Path.unlink, "a shard of the variables is missing"),
    (SAVED, SHARD, lambda path: path.write_bytes(bytes(path.stat().st_size)), "fails its checksum"),
    (SAVED, SHARD, lambda path: path.write_bytes(b"1234"), "is cut off"),
    (SAVED, SHARD, point, "Git LFS pointer"),
    (SAVED, "model/variables/variables.index", lambda path: flip(path, 0.2), "variables.index: it fails its checksum"),
    (SAVED, "model/saved_model.pb", cut, "cannot be read as a SavedModel"),
    (SAVED, "model/saved_model.pb", point, "Git LFS pointer"),
    ("graphs/windows_frozen", "model.pb", cut, "cannot be read as a frozen graph"),
    ("tuning/classifier_lite", "model.tflite", cut, "cannot be read as a TFLite model"),
    ("tuning/classifier_keras", "model.keras", cut, "cannot be read as a Keras model"),
    ("tuning/classifier_keras", "model.keras", lambda path: flip(path, 0.8), "checksum"),
    ("keras_files/vision_3_h5", "model.h5", cut, "cannot be read as a Keras model"),
    ("tfjs/layers_text_float32", "shard1.bin", Path.unlink, "a shard of the weights is missing"),
    ("tfjs/layers_text_float32", "shard1.bin", cut, "fewer bytes than the weights take"),
    ("tfjs/layers_text_float32", "shard1.bin", point, "Git LFS pointer"),
]


@pytest.mark.parametrize("name, file, damage, words", DAMAGES)
def test_damage_is_named(name, file, damage, words, tmp_path):
    folder = shutil.copytree(ROOT / name, tmp_path / "case")
    damage(folder / file)
    message = refusal(folder / json.loads((folder / "case.json").read_text())["model"])
    assert words in message and "help: " in message, message


def test_a_checkpoint_alone_is_no_model():
    assert "weights but no model" in refusal(ROOT / SAVED / "model/variables/variables.index")
