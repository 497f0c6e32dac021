"""The C library as it is installed: from C through pkg-config, and from C++ through CMake, both under valgrind."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from cases import written
from huggingface_hub import hf_hub_download
from installed import needs
from pipeline_cases import FROM_FILES
from test_hub_model import REPO
from test_pipelines import RECORDED, close
from test_python_processes import save_slow_to_bind
from tiny_checkpoints import WIDTH, bert

CAPI = Path(__file__).parents[2] / "native/capi"
TOOLS = ["cc", "c++", "cmake", "pkg-config", "valgrind"]
STRICT = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
VALGRIND = [
    "valgrind",
    "--quiet",
    "--error-exitcode=99",
    "--leak-check=full",
    "--show-leak-kinds=definite,indirect,possible",
]

pytestmark = needs("c-tools", sys.platform == "linux" and all(map(shutil.which, TOOLS)))


def output(*command, **env):
    env = {**os.environ, "WEFT_DEVICE": "cpu", "LD_LIBRARY_PATH": "", **env}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]
    return done.stdout


@pytest.fixture(scope="module")
def prefix(folder):
    output(CAPI / "install", folder / "first", Path(os.environ["WEFT"]).parent)
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder / "moved")


@pytest.mark.parametrize(
    "package, checker", [("tensorweft", VALGRIND), pytest.param("tensorweft-static", [], marks=pytest.mark.full)]
)
def test_the_example_embeds_a_sentence_as_onnx_runtime_does(prefix, tmp_path, package, checker):
    flags = output("pkg-config", "--cflags", "--libs", package, PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig")).split()
    output("cc", *STRICT, CAPI / "examples/embed.c", *flags, "-o", tmp_path / "embed")
    assert ("libtensorweft.so.0" in output("ldd", tmp_path / "embed")) == (package == "tensorweft")

    model, tokens = hf_hub_download(REPO, "onnx/model.onnx"), np.array([[101, 7592, 2088, 102]])
    found = output(*checker, tmp_path / "embed", model, *tokens[0])
    feed = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    (states,) = onnxruntime.InferenceSession(model).run(None, feed)
    np.testing.assert_allclose(np.array(found.split(), float), states[0].mean(0), rtol=1e-3, atol=1e-4)


@pytest.fixture(scope="module")
def answer(prefix, folder):
    flags = output("pkg-config", "--cflags", "--libs", "tensorweft", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    output("cc", *STRICT, CAPI / "examples/answer.c", *flags.split(), "-o", folder / "answer")
    return folder / "answer"


@pytest.mark.parametrize("name", FROM_FILES)
def test_a_pipeline_gives_the_result_of_transformers(answer, name):
    task, model, inputs, options = FROM_FILES[name]
    assert json.loads(output(answer, task, model, json.dumps(inputs), json.dumps(options))) == close(RECORDED[name])


def test_a_pipeline_leaks_nothing_and_names_what_is_not_json(answer, tmp_path):
    command = [answer, "feature-extraction", bert(tmp_path)]
    # Rust keeps a handle for a thread that has waited, which valgrind takes for possibly lost.
    checker = [*VALGRIND, "--errors-for-leak-kinds=definite,indirect"]
    assert np.shape(json.loads(output(*checker, *command, '"good film"'))) == (1, 4, WIDTH)
    done = subprocess.run([*command, "good film"], capture_output=True, text=True)
    assert done.returncode == 1 and "`inputs`" in done.stderr


def test_bad_input_from_cpp_is_a_status(prefix, tmp_path):
    onnx.save(written("(float[n, 2] x) => (float[n, 2] y) { y = Add(x, x) }").model, tmp_path / "double.onnx")
    output("cmake", "-S", CAPI / "tests/consumer", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output("cmake", "--build", tmp_path)
    assert output(*VALGRIND, tmp_path / "with_shared", tmp_path / "double.onnx") == "kept\n"
    assert output(tmp_path / "with_static", tmp_path / "double.onnx") == "kept\n"


def test_a_child_forked_beside_a_busy_thread_can_run_the_model(prefix, tmp_path):
    flags = output("pkg-config", "--cflags", "--libs", "tensorweft", PKG_CONFIG_PATH=str(prefix / "lib/pkgconfig"))
    output("cc", "-Wall", "-Werror", "-pthread", CAPI / "tests/forks.c", *flags.split(), "-o", tmp_path / "forks")
    save_slow_to_bind(tmp_path / "model.onnx")
    output(tmp_path / "forks", tmp_path / "model.onnx")


def test_the_shared_library_exports_its_own_names_alone(prefix):
    exported = output("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/libtensorweft.so").split()
    header = (prefix / "include/tensorweft.h").read_text()
    assert exported and [name for name in exported if not name.startswith("weft_") or f"{name}(" not in header] == []
