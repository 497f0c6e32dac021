"""No command writes over a file that it reads, or writes two things to one file."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from classifiers import classifier, stripes

TRAIN = "train net --data data.npz --epochs 1000000000"
RUN = "run net --input x.npy"
TRACE = "bench net --runs 1 --profile --trace"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net/onnx").mkdir(parents=True)
    model = classifier(tmp_path / "net/onnx/model.onnx")
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="weights.npz", size_threshold=0)
    Path("net/config.json").write_text("{}")
    np.save("x.npy", np.load(stripes(tmp_path / "data.npz"))["x_test"])
    Path("baseline.json").write_text('{"version": 1, "median_ms": 1}')
    os.link("x.npy", "hard.npy")
    Path("soft.npz").symlink_to("data.npz")
    Path("alias").symlink_to("net/onnx")
    Path("board").mkdir()
    Path("board/events.out.tfevents.1").write_text("an earlier run")
    Path("dangling").symlink_to("logs/checkpoint.safetensors")


def weft(command):
    flags = ["--device", "cpu", "--timeout", "60"]
    return subprocess.run([os.environ["WEFT"], *command.split(), *flags], capture_output=True, text=True)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "command, victim",
    [
        (f"{RUN} --output ./x.npy", "--input"),
        ("run net --input x=x.npy --output hard.npy", "--input"),
        (f"{RUN} --output alias/weights.npz", "the model's weights"),
        (f"{TRAIN} --save net/onnx/model.onnx", "the model"),
        (f"{TRAIN} --save alias/../config.json", "a side file of the model"),
        (f"{TRAIN} --save soft.npz", "--data"),
        (f"{TRAIN} --checkpoint net/onnx/weights.npz", "the model's weights"),
        (f"{TRAIN} --checkpoint new/../data.npz", "--data"),
        (f"{TRAIN} --checkpoint alias/out --save net/onnx/out", "the checkpoint"),
        (f"{TRAIN} --logdir logs --save dangling", "the checkpoint"),
        (f"{TRAIN} --logdir out/logs --checkpoint state --save out", "--logdir"),
        (f"{TRAIN} --logdir board --save board/events.out.tfevents.1", "a TensorBoard log"),
        (f"{TRACE} net/config.json", "a side file of the model"),
        (f"{TRACE} ./baseline.json --baseline baseline.json", "--baseline"),
        ("bench resnet50 --train --data data.npz --profile --trace soft.npz", "--data"),
    ],
)
def test_it_is_refused_before_any_work(command, victim):
    before = contents()
    done = weft(command)
    assert done.returncode == 2 and f"would overwrite {victim}," in done.stderr, done.stderr
    assert contents() == before


def test_emitted_kernels_replace_no_input():
    command = "inspect net --emit wgsl --out kernels"
    assert weft(command).returncode == 0
    kernel = Path("x.npy").replace(min(Path("kernels").iterdir()))
    before = contents()
    assert "would overwrite --input" in weft(f"{command} --input {kernel}").stderr and contents() == before


def test_an_earlier_result_is_replaced():
    for command in [f"{RUN} --output net/out.npz", "train net --data data.npz --logdir net --save net/tuned"] * 2:
        assert weft(command).returncode == 0
