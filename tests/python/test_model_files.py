"""A loaded model does not depend on its files, and the links in its folder do not lead out of it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import normal, op, write, written
from installed import absent
from tokenizers import Tokenizer, models

SIDE = 1024
HASH = "a" * 64


def save_dense(path: Path, weight: np.ndarray, external: bool) -> None:
    model = written(f"(float[n, {len(weight)}] x) => (y) {{ y = MatMul(x, w) }}", w=weight).model
    onnx.save(model, path, save_as_external_data=external, location="model.data", size_threshold=0)


def link(path: Path, target: Path) -> None:
    """Moves the file to `target`, and leaves a link in its place."""
    target.parent.mkdir(parents=True, exist_ok=True)
    path.rename(target)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.mark.parametrize(
    "device, external, side, scratch",
    [
        ("cpu", False, SIDE, None),
        ("cpu", True, SIDE, None),
        ("cpu", True, 8, None),
        ("cpu", False, SIDE, "absent"),
        ("wgpu", True, SIDE, None),
    ],
)
def test_a_model_outlives_its_files(tmp_path, monkeypatch, device, external, side, scratch):
    tw = pytest.importorskip("tensorweft")
    if not any(info.id.startswith(device) for info in tw.devices()):
        absent("lavapipe", "there is no wgpu")
    if scratch:
        monkeypatch.setenv("TMPDIR", str(tmp_path / scratch))
    weight = normal(side, side)
    save_dense(tmp_path / "model.onnx", weight, external)
    overwritten, cut = (tw.load(tmp_path / "model.onnx", device) for _ in range(2))

    for model, content in [(overwritten, b"\xff" * weight.nbytes), (cut, b"")]:
        for path in tmp_path.iterdir():
            path.write_bytes(content)
        for x in [normal(1, side), normal(3, side)]:
            np.testing.assert_allclose(model.run({"x": x})["y"], x @ weight, rtol=1e-3, atol=1e-3)


def run(path: Path) -> subprocess.CompletedProcess[str]:
    command = [os.environ["WEFT"], "run", path, "--text", "a", "--device", "cpu"]
    return subprocess.run(command, capture_output=True, text=True)


def save_text_model(folder: Path) -> None:
    (folder / "onnx").mkdir(parents=True)
    model = written("(int64[n, t] input_ids) => (y) { y = Gather(w, input_ids) }", w=np.float32([7, 8])).model
    onnx.save(model, folder / "onnx/model.onnx", save_as_external_data=True, location="model.data", size_threshold=0)
    Tokenizer(models.WordLevel({"a": 1}, "a")).save(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("name", ["onnx/model.onnx", "onnx/model.data", "tokenizer.json"])
@pytest.mark.parametrize(
    "folder, place, is_followed",
    [
        ("model", "model/{inner}/store", True),
        ("model", "model/store", True),
        ("model", "model-private", False),
        ("models--a--b/snapshots/0c", "models--a--b/blobs", True),
        ("models--a--b/snapshots/0c", "models--a--other/blobs", False),
        ("plain/snapshots/0c", "plain/blobs", False),
    ],
)
def test_links_are_followed_within_the_folder_or_the_repository(tmp_path, name, folder, place, is_followed):
    save_text_model(tmp_path / folder)
    link(tmp_path / folder / name, tmp_path / place.format(inner=Path(name).parent) / HASH)
    done = run(tmp_path / folder)
    if is_followed:
        assert done.returncode == 0 and "8.0" in done.stdout, done.stderr
    else:
        assert done.returncode == 2 and "outside the model's folder" in done.stderr and "hard link" in done.stderr


@pytest.mark.parametrize("name", ["test_data_set_0/output_0.pb", "test_data_set_0", "data.json"])
def test_check_follows_no_link_out_of_its_case(weft, tmp_path, name):
    write(case := tmp_path / "case", op("Neg", normal(2)))
    link(case / name, case / "store/kept")
    assert weft("check", case, "--device", "cpu")["passed"] == 1
    link(case / "store", tmp_path / "private")
    (report,) = weft("check", case, "--device", "cpu", statuses=[2])["cases"]
    assert "outside the model's folder" in report["message"]


def test_a_link_to_a_folder_does_not_lead_out_either(tmp_path):
    save_text_model(tmp_path / "model")
    link(tmp_path / "model/onnx", tmp_path / "private")
    assert "outside the model's folder" in run(tmp_path / "model").stderr


@pytest.mark.parametrize("through_own_blob", [True, False])
def test_a_blob_that_repositories_share_is_reached_only_through_the_repository(tmp_path, through_own_blob):
    snapshot = tmp_path / "models--a--b/snapshots/0c"
    save_text_model(snapshot)
    path = snapshot / "onnx/model.data"
    if through_own_blob:
        link(path, tmp_path / "models--a--b/blobs" / HASH)
        path = tmp_path / "models--a--b/blobs" / HASH
    link(path, tmp_path / "blobs/aa" / HASH)
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1\n")
    assert run(snapshot).returncode == (0 if through_own_blob else 2)


def test_a_link_that_the_user_names_is_followed(weft, tmp_path):
    (tmp_path / "latest").mkdir()
    save_dense(tmp_path / "latest/model.onnx", normal(2, 2), external=False)
    link(tmp_path / "latest/model.onnx", tmp_path / "v3/model.onnx")
    assert weft("inspect", tmp_path / "latest/model.onnx", "--device", "cpu")["ops"] == {"MatMul": 1}
