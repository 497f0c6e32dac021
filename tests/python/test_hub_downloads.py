"""`hf:` models from a hub that fails in every way: only right bytes enter the cache, and all from one commit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import written
from conftest import PACKAGE
from huggingface_hub import hf_hub_download, scan_cache_dir
from mock_hub import REPOSITORY, Hub, etag

FILES = ["onnx/model.onnx", "onnx/model.data", "config.json"]
ALWAYS = 50


def release(number: int) -> dict[str, bytes]:
    """A model whose output is its graph's number plus ten times that of its external data."""
    weights = {"w": np.full(64, 10 * number, np.float32), "b": np.float32([number])}
    model = written("(float[1, 64] x) => (float[1, 64] y) { s = Add(x, w) y = Add(s, b) }", **weights).model
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == "w")
    data = weight.raw_data
    onnx.external_data_helper.set_external_data(weight, "model.data")
    weight.ClearField("raw_data")
    config = json.dumps({"id2label": {str(label): f"release {number}" for label in range(64)}})
    return dict(zip(FILES, [model.SerializeToString(), data, config.encode()]))


class User:
    def __init__(self, hub: Hub, folder: Path) -> None:
        self.hub = hub
        self.folder = folder
        self.cache = folder / "cache"
        self.blobs = self.cache / "models--team--net/blobs"
        np.save(folder / "x.npy", np.zeros((1, 64), np.float32))

    def run(self, name: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
        command = [os.environ["WEFT"], "run", f"hf:{REPOSITORY}{name}", "--input", "x.npy", "--output", "y.npy"]
        return self.execute(command, **variables)

    def execute(self, command: list[str], **variables: str) -> subprocess.CompletedProcess[str]:
        env = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        env |= {"HF_ENDPOINT": self.hub.url, "HF_HOME": str(self.folder), "HF_HUB_CACHE": str(self.cache)}
        env |= {"NO_PROXY": "127.0.0.1", "WEFT_DEVICE": "cpu", **variables}
        return subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=120)

    def gets(self, number: int, name: str = "", **variables: str) -> str:
        """Checks that the graph, the weights and the labels are all of that release. Gives the notes."""
        done = self.run(name, **variables)
        assert done.returncode == 0, done.stderr
        assert (np.load(self.folder / "y.npy") == 11 * number).all()
        assert f"release {number}" in done.stdout, done.stdout + done.stderr
        return done.stderr

    def assert_blobs_are_right(self) -> None:
        right = {etag(*file): file[1] for files in self.hub.commits.values() for file in files.items()}
        for blob in self.blobs.iterdir():
            assert blob.suffix == ".incomplete" or blob.read_bytes() == right[blob.name]


@pytest.fixture
def hub():
    hub = Hub()
    hub.push(release(1))
    yield hub
    hub.close()


@pytest.fixture
def user(hub, tmp_path):
    return User(hub, tmp_path)


@pytest.mark.skipif(not Path(PACKAGE).exists(), reason="scripts/test has not built the Python package")
def test_python_loads_a_hub_name_and_then_finds_it_offline(user):
    script = f"import tensorweft; print(tensorweft.load('hf:{REPOSITORY}').run({{'x': [[0.0] * 64]}})['y'].mean())"
    for offline in ["0", "1"]:
        done = user.execute([sys.executable, "-c", script], PYTHONPATH=PACKAGE, HF_HUB_OFFLINE=offline)
        assert done.stdout == "11.0\n", done.stderr
    user.assert_blobs_are_right()


@pytest.mark.parametrize("fault", [429, 503, "cut", "short", "long", "flipped"])
def test_a_fault_that_passes_is_retried(hub, user, fault):
    hub.faults = {name: [fault] for name in FILES} | {"listing": [500]}
    assert user.gets(1).count("trying again") == 4
    user.assert_blobs_are_right()


@pytest.mark.parametrize("refused, status", [("listing", 401), ("config.json", 403)])
def test_a_gated_model_says_how_to_give_a_token(hub, user, refused, status):
    hub.faults = {refused: [status] * ALWAYS}
    done = user.execute([os.environ["WEFT"], "pipeline", "text-classification", REPOSITORY, "A text."])
    assert done.returncode == 2 and "accept its terms and set HF_TOKEN" in done.stderr, done.stderr


@pytest.mark.parametrize("fault", [403, 503, "flipped"])
@pytest.mark.parametrize("name", FILES[:2])
def test_a_fault_that_stays_is_an_error_and_leaves_nothing_behind(hub, user, name, fault):
    hub.faults = {name: [fault] * ALWAYS}
    done = user.run()
    assert done.returncode == 2 and f"cannot fetch hf:team/net/{name}" in done.stderr
    user.assert_blobs_are_right()
    hub.faults = {}
    user.gets(1)


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_stalled_download_goes_on_from_where_it_was_even_in_another_run(hub, user, takes_ranges):
    hub.takes_ranges = takes_ranges
    hub.faults = {"onnx/model.data": ["stall", 404]}
    assert "stopped after 128 of 256 bytes" in user.run(HF_HUB_DOWNLOAD_TIMEOUT="2").stderr
    user.gets(1)
    assert [request.range for request in hub.requests if request.path.endswith(".data")][-1] == "bytes=128-"


@pytest.mark.parametrize("name", ["listing", *FILES])
def test_the_whole_cached_revision_serves_if_the_new_one_cannot_be_had(hub, user, name):
    user.gets(1)
    hub.push(release(2))
    hub.faults = {name: [503] * ALWAYS}
    assert "using the cached" in user.gets(1)
    user.gets(1, HF_HUB_OFFLINE="1")
    hub.faults = {}
    user.gets(2)
    user.gets(2, HF_HUB_OFFLINE="1")


def test_a_push_during_the_download_is_not_mixed_in(hub, user):
    hub.push(release(2), "next")
    hub.faults = {"listing": ["moved"]}
    user.gets(1)
    user.gets(2)


def test_a_revision_is_a_branch_a_pull_request_or_a_commit(hub, user):
    hub.push(release(2), "v2")
    hub.push(release(3), "refs/pr/1")
    commit = hub.push(release(4), "other")
    names = {"": 1, "@v2": 2, "/onnx/model.onnx@v2": 2, "@refs/pr/1/onnx/model.onnx": 3, f"@{commit}": 4}
    for offline in "01":
        for name, number in names.items():
            user.gets(number, name, HF_HUB_OFFLINE=offline)
    assert "hf:team/net@v9: it does not exist" in user.run("@v9").stderr


def test_what_another_client_cached_wrongly_is_never_used(hub, user):
    user.gets(1)
    (user.blobs / etag(FILES[1], release(1)[FILES[1]])).write_bytes(release(2)[FILES[1]])
    assert "model.data is damaged in the cache" in user.run(HF_HUB_OFFLINE="1").stderr
    user.gets(1)
    user.assert_blobs_are_right()


def test_a_plain_copy_that_was_found_wrong_is_not_used_when_it_cannot_be_fetched_again(hub, user):
    user.gets(1)
    (copy,) = user.cache.glob(f"*/snapshots/*/{FILES[1]}")
    copy.resolve().unlink()
    copy.unlink()
    copy.write_bytes(release(2)[FILES[1]])
    hub.faults = {FILES[1]: [403] * ALWAYS}
    assert user.run().returncode != 0
    assert "model.data is damaged in the cache" in user.run(HF_HUB_OFFLINE="1").stderr
    hub.faults = {}
    user.gets(1)


@pytest.mark.parametrize("fault", [429, 503])
def test_a_busy_hub_is_asked_again_though_an_older_commit_is_cached(hub, user, fault):
    user.gets(1)
    hub.push(release(2))
    hub.faults = {"listing": [fault]}
    user.gets(2)


def test_offline_no_other_file_stands_in_for_one_that_was_never_fetched(hub, user):
    hub.push(release(1) | {"onnx/small.onnx": release(1)[FILES[0]]})
    user.gets(1, "/onnx/small.onnx")
    assert "not in the cache" in user.run(HF_HUB_OFFLINE="1").stderr


def test_the_token_goes_to_the_hub_alone(hub, user):
    user.gets(1, HF_TOKEN="made-up")
    tokens = [request.token for request in hub.requests if request.path.endswith(".data")]
    assert tokens == ["Bearer made-up", "Bearer made-up", None]


def test_the_cache_is_shared_with_python_s_client(hub, user, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in FILES:
        hf_hub_download(REPOSITORY, name, cache_dir=user.cache, endpoint=hub.url, token=False)
    user.gets(1, HF_HUB_OFFLINE="1")
    assert "downloading" not in user.gets(1)

    hub.push(release(2))
    user.gets(2)
    for name, content in release(2).items():
        path = hf_hub_download(REPOSITORY, name, cache_dir=user.cache, local_files_only=True)
        assert Path(path).read_bytes() == content
    scanned = scan_cache_dir(user.cache)
    assert scanned.warnings == [] and [len(repository.revisions) for repository in scanned.repos] == [2]
