"""`weft train` on the ranks of a real Open MPI: on the CPU, on wgpu, and on the stand-ins for NCCL and RCCL."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import written
from classifiers import score, stripes, weights_of
from mpi_jobs import OPEN_MPI, finish, needs_open_mpi, start
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_rocm_standin import can_compile_the_shim

WEFT = Path(os.environ["WEFT"]).resolve().with_name("weft-mpi")
# So that even this net's gradients travel in several.
BUCKETS = {"WEFT_BUCKET_BYTES": 400}

pytestmark = [needs_open_mpi, pytest.mark.skipif(not WEFT.exists(), reason="weft was not built with MPI")]


def net_without_batch_norm(path):
    rng = np.random.default_rng(1)
    shapes = {"cw": (4, 1, 3, 3), "cb": (4,), "hw": (8, 36), "hb": (8,), "ow": (3, 8), "ob": (3,)}
    text = """(float[n, 1, 8, 8] x) => (float[n, 3] y) {
        c = Conv(x, cw, cb) t = Tanh(c) p = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(t) f = Flatten(p)
        h = Gemm<transB = 1>(f, hw, hb) r = Relu(h) y = Gemm<transB = 1>(r, ow, ob)
    }"""
    weights = {name: np.float32(rng.normal(size=shape) * 0.3) for name, shape in shapes.items()}
    onnx.save(written(text, **weights).model, path)
    return path


def task(folder, count):
    return ["train", net_without_batch_norm(folder / "net.onnx"), "--data", stripes(folder / "data.npz", count=count)]


def compare(weft, folder, flags, batch, devices, **env):
    """Holds the ranks' weights and metrics to those of one process at their joint batch. Gives their report and log."""
    alone = weft(*flags, "--batch", batch * len(devices), "--device", "cpu", "--save", folder / "alone.onnx")
    flags = [WEFT, *flags, "--batch", batch, "--save", folder / "ranks.onnx", "--json", "--device"]
    printed, log = finish(start(*([*flags, device] for device in devices), **BUCKETS | env))
    report, (first, expected, found) = (
        json.loads(printed),
        (weights_of(folder / f"{name}.onnx") for name in ("net", "alone", "ranks")),
    )
    for name in first:
        assert np.abs(expected[name] - first[name]).max() > 1e-3
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=1e-4)
    assert report["history"] == [pytest.approx(epoch, abs=1e-4) for epoch in alone["history"]]
    assert (report["steps"], report["ranks"], alone["ranks"]) == (alone["steps"], len(devices), 1)
    assert log.count(report["gradient_exchange"]) == 1
    return report, log


@pytest.mark.parametrize(
    "ranks, count, flags",
    [
        (2, 320, ["--optimizer", "sgd", "--lr", 0.05]),
        # The last step has 11 examples, and then one, which leaves two ranks with none.
        (2, 299, ["--lr", 0.01, "--schedule", "cosine", "--clip-norm", 0.3]),
        (3, 289, ["--optimizer", "sgd", "--lr", 0.05]),
    ],
)
def test_ranks_at_batch_16_give_the_weights_of_one_at_their_joint_batch(weft, tmp_path, ranks, count, flags):
    report, _ = compare(weft, tmp_path, [*task(tmp_path, count), "--epochs", 4, *flags], 16, ["cpu"] * ranks)
    data = np.load(tmp_path / "data.npz")
    assert score(tmp_path / "ranks.onnx", data["x_test"], data["y_test"]) == pytest.approx(report["test_accuracy"])


def test_a_job_resumes_on_another_number_of_ranks(weft, tmp_path):
    flags = [*task(tmp_path, 100), "--optimizer", "sgd", "--lr", 0.05, "--device", "cpu"]
    weft(*flags, "--epochs", 2, "--batch", 32, "--save", tmp_path / "alone.onnx")
    weft(*flags, "--epochs", 1, "--batch", 32, "--checkpoint", tmp_path / "state")
    rest = [WEFT, *flags, "--epochs", 2, "--batch", 16, "--save", tmp_path / "ranks.onnx", "--checkpoint"]
    # Rank 1 has no such file, as on a node with a disk of its own.
    assert "epoch 1/2" not in finish(start([*rest, tmp_path / "state"], [*rest, tmp_path / "absent/state"]))[1]
    for name, expected in weights_of(tmp_path / "alone.onnx").items():
        np.testing.assert_allclose(weights_of(tmp_path / "ranks.onnx")[name], expected, rtol=0, atol=1e-4)


@pytest.fixture
def short(tmp_path):
    return [*task(tmp_path, 19), "--optimizer", "sgd", "--lr", 0.1]


def test_a_gpu_without_nccl_goes_through_the_host_beside_a_cpu(weft, tmp_path, short):
    weft("bench", "copy", "--size", 8, "--device", "wgpu")
    _, log = compare(weft, tmp_path, short, 2, ["wgpu", "cpu"])
    assert "(1 on cpu, 1 on wgpu:0); gradients are staged through the host" in log


@pytest.fixture
def cards(tmp_path):
    """The environment of two stand-in cards of each vendor. One file is both a driver and its NCCL."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "sums").mkdir()
    cuda, rocm = (WEFT.parent / f"deps/libtensorweft_standin_{vendor}.so" for vendor in ("cuda", "rocm"))
    for name, library in [
        ("libcuda.so.1", cuda),
        ("libnccl.so.2", cuda),
        ("libamdhip64.so.6", rocm),
        ("librccl.so.1", rocm),
    ]:
        (tmp_path / "lib" / name).symlink_to(library.resolve(strict=True))
    shutil.copy(rocm, tmp_path / "lib/libhiprtc.so.6")
    places = {"LD_LIBRARY_PATH": tmp_path / "lib", "ROCM_PATH": tmp_path, "WEFT_CACHE_DIR": tmp_path / "cache"}
    machine = {"STANDIN_CUDA_CARDS": "8.0,8.0", "STANDIN_ROCM_CARDS": "gfx90a/64,gfx90a/64"}
    return places | machine | {"STANDIN_NCCL_FOLDER": tmp_path / "sums"}


def test_each_rank_takes_its_card_and_nccl_sums_the_buckets(weft, tmp_path, short, cards):
    report, log = compare(weft, tmp_path, short, 2, ["gpu"] * 2, **cards)
    assert "(1 on cuda:0, 1 on cuda:1); gradients are summed by NCCL 2.21.5" in log
    # A greeting and a trial, and then three buckets a step.
    assert len(list((tmp_path / "sums").glob("*-0"))) == 2 + 3 * report["steps"]


@pytest.mark.skipif(not can_compile_the_shim(), reason="the stand-in needs Linux and g++ 12")
def test_rccl_does_so_for_ranks_that_share_a_cache_of_kernels(weft, tmp_path, cards):
    flags = [*task(tmp_path, 8), "--optimizer", "sgd", "--lr", 0.1]
    _, log = compare(weft, tmp_path, flags, 2, ["rocm"] * 2, **cards)
    assert "(1 on rocm:0, 1 on rocm:1); gradients are summed by RCCL 2.21.5" in log and "cache" not in log


@pytest.mark.parametrize(
    "changed, reason",
    [
        ({"WEFT_NCCL": "off"}, "WEFT_NCCL is off"),
        ({"WEFT_NCCL": "/absent/libnccl.so.2"}, "NCCL cannot be loaded (/absent/libnccl.so.2"),
        ({"STANDIN_CUDA_CARDS": "8.0"}, "ncclCommInitRank gave invalid usage"),
        ({"STANDIN_NCCL_FAULT": "wrong-sums"}, "a trial sum between the cards gave [1.0, 0.0]"),
    ],
)
def test_where_nccl_cannot_serve_the_host_does_and_says_why(weft, tmp_path, short, cards, changed, reason):
    report, _ = compare(weft, tmp_path, short, 2, ["cuda"] * 2, **cards | changed)
    assert "staged through the host" in report["gradient_exchange"] and reason in report["gradient_exchange"]


@pytest.mark.parametrize(
    "fault, reason",
    [
        ({"STANDIN_NCCL_FAULT": "stall-after-5", "WEFT_RANK_TIMEOUT": 5}, "no answer for 5 s"),
        ({"STANDIN_CUDA_FAULT": "lost-after-100"}, "the device was lost"),
    ],
)
def test_a_card_that_fails_ends_the_job(short, cards, fault, reason):
    command = [WEFT, *short, "--batch", 2, "--device", "cuda"]
    assert reason in finish(start(command, command, **cards | BUCKETS | fault), 3)[1]


@pytest.mark.parametrize(
    "other, reason",
    [
        (["--device", "cuda:9"], "error: rank 1: device cuda:9 is not available"),
        (["--device", "cpu", "--freeze", "c"], "rank 0 has 6 weights to train"),
        (["--device", "cpu", "--epochs", 2], "the ranks differ: rank 0 has 19 examples"),
    ],
)
def test_one_rank_s_mistake_ends_all_with_one_message(short, other, reason):
    job = start([WEFT, *short, "--device", "cpu"], [WEFT, *short, *other])
    log = finish(job, 3 if "cuda:9" in other else 2)[1]
    assert reason in log and log.count("error: ") == 1


def test_a_launcher_of_another_mpi_is_found_out(short):
    kept = [f"{name}={value}" for name, value in {**OPEN_MPI, "PATH": os.environ["PATH"]}.items()]
    job = start(["env", "-i", *kept, "PMI_SIZE=2", WEFT, *short])
    assert "2 ranks were started, but MPI connects this one to no other" in finish(job, 2)[1]


@pytest.fixture(scope="module")
def long(folder):
    """The command of a job that lasts a few seconds, and what it saves if nothing stops it."""
    command = [WEFT, *task(folder, 300), "--device", "cpu", "--batch", 2, "--epochs", 12, "--checkpoint-every", 50]
    finish(start(*[[*command, "--logdir", folder / "logs", "--save", folder / "whole.onnx"]] * 2))
    return command, (folder / "whole.onnx").read_bytes()


@pytest.mark.parametrize(
    "sent, status, words",
    [
        (signal.SIGKILL, 137, "exited on signal 9"),
        (signal.SIGTERM, 143, "the checkpoint is saved"),
        (signal.SIGSTOP, 3, "rank 0: a rank has died or hangs"),
    ],
)
def test_a_job_that_loses_a_rank_fails_and_resumes_to_the_same_bits(tmp_path, long, sent, status, words):
    (command, whole), logs = long, tmp_path / "logs"
    command = [*command, "--logdir", logs, "--save", tmp_path / "out.onnx"]
    job = start(command, ["sh", "-c", f'echo $$ >{tmp_path}/pid; exec "$@"', "sh", *command], WEFT_RANK_TIMEOUT=5)
    while not (logs / "checkpoint.safetensors").exists() and job.poll() is None:
        time.sleep(0.002)
    os.kill(int((tmp_path / "pid").read_text()), sent)
    assert words in finish(job, status)[1] and not (tmp_path / "out.onnx").exists()

    log = finish(start(command, command))[1]
    assert log.count("resuming from") == log.count("epoch 12/12") == 1
    assert (tmp_path / "out.onnx").read_bytes() == whole and len(list(logs.glob("events.*"))) == 2
    steps = EventAccumulator(str(logs), {"scalars": 0}).Reload().Scalars("step/loss")
    assert [event.step for event in steps] == list(range(1, 901))


@pytest.mark.full
def test_the_benchmark_counts_every_rank_s_images(weft):
    flags = ["bench", "resnet50", "--train", "--batch", 2, "--runs", 1, "--device", "cpu"]
    report = json.loads(finish(start(*[[WEFT, *flags, "--json"]] * 2))[0])
    assert report["images_per_second"] == pytest.approx(4e3 / report["median_ms"])
    # torchvision counts 25,557,032 weights. The rest is 53,120 running statistics, the loss and the accuracy.
    assert report["bytes_per_step"] == sum(report["bucket_bytes"]) == 4 * (25_557_032 + 53_120 + 2)
    assert report["losses"][:2] == pytest.approx(weft(*flags)["losses"][:2], abs=1e-3)
