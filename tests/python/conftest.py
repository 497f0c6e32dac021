"""Runs the built command, which scripts/test names in WEFT."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from installed import absent

# Some tests change their folder.
if "WEFT" in os.environ:
    os.environ["WEFT"] = os.path.abspath(os.environ["WEFT"])

# scripts/test installs the Python package beside the command.
PACKAGE = str(Path(os.environ.get("WEFT", "")).resolve().with_name("python"))
sys.path.insert(0, PACKAGE)

# A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if os.environ.get("WEFT_TEST_TIER") != "full":
        config.hook.pytest_deselected(items=[item for item in items if "full" in item.keywords])
        items[:] = [item for item in items if "full" not in item.keywords]


def pytest_runtest_setup(item):
    for name, is_found in (mark.args for mark in item.iter_markers("needs")):
        if not is_found:
            absent(name, f"{name} was not found")


@pytest.fixture(scope="session")
def weft():
    """Call with the command's arguments; gives its JSON report."""

    def call(*args, statuses=(0,), **env):
        command = [os.environ["WEFT"], *map(str, args), "--json"]
        done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
        is_absent = "is not available" in done.stderr or "processor does not have" in done.stderr
        if done.returncode == 3 and is_absent:
            reason = done.stderr.splitlines()[0]
            if any(word.startswith("wgpu") for word in [*command, *env.values()]):
                absent("lavapipe", reason)
            pytest.skip(reason)
        assert done.returncode in statuses, done.stderr + done.stdout[-3000:]
        return json.loads(done.stdout)

    return call


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Shared by the tests of a file."""
    return tmp_path_factory.mktemp("cases")


@pytest.fixture(scope="module")
def standin_environment(tmp_path_factory):
    """Call with the settings of the stand-in for NVIDIA's driver; gives the environment of a process that loads it."""
    if sys.platform != "linux":
        pytest.skip("only Linux's loader can be pointed at the stand-in")
    folder = tmp_path_factory.mktemp("driver")
    library = Path(os.environ["WEFT"]).parent / "deps/libtensorweft_standin_cuda.so"
    (folder / "libcuda.so.1").symlink_to(library.resolve(strict=True))

    def environment(visible=None, cache=folder / "cache", **settings):
        env = {name: value for name, value in os.environ.items() if name not in ("CUDA_VISIBLE_DEVICES", "WEFT_DEVICE")}
        env |= {f"STANDIN_CUDA_{name.upper()}": str(value) for name, value in settings.items()}
        env |= {"LD_LIBRARY_PATH": str(folder), "WEFT_CACHE_DIR": str(cache)}
        return env | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})

    return environment


@pytest.fixture(scope="module")
def on_standin(standin_environment):
    """Call with the command's arguments and that stand-in's settings; gives the finished process."""

    def call(*args, status=0, **settings):
        command = [os.environ["WEFT"], *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, env=standin_environment(**settings))
        assert status in (None, done.returncode), done.stderr + done.stdout[-3000:]
        assert "stand-in: " not in done.stderr
        return done

    return call
