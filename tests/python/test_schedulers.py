"""`weft` inside a job: the threads that it takes, a home that it cannot write to, and ranks that it cannot join."""

import json
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from classifiers import classifier, stripes

SCHEDULERS = ["SLURM_CPUS_PER_TASK", "NCPUS", "LSB_DJOB_NUMPROC", "NSLOTS", "OMP_NUM_THREADS"]
LIMITS = ("WEFT_THREADS", *SCHEDULERS, "OMPI_COMM_WORLD_LOCAL_SIZE")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="schedulers are Linux's")


def run(*args, before=None, **env):
    env = {name: value for name, value in os.environ.items() if name not in LIMITS} | env
    command = [os.environ["WEFT"], *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, env=env, preexec_fn=before)


def threads(**settings):
    report = json.loads(run("doctor", "--json", **settings).stdout)["threads"]
    return report["count"], report["decided_by"]


@pytest.fixture(scope="module")
def unlimited():
    if (found := threads())[0] < 2:
        pytest.skip("one core leaves nothing to limit")
    return found


@pytest.mark.parametrize("name", SCHEDULERS)
def test_the_tightest_variable_decides(unlimited, name):
    loose = dict.fromkeys(SCHEDULERS, "9999")
    assert threads(**loose | {name: "1"}) == (1, name)
    assert f"threads: 1, decided by {name}" in run("doctor", **{name: "1"}).stdout
    report = run("bench", "copy", "--size", 8, "--device", "cpu", "--json", **{name: "1"})
    assert json.loads(report.stdout)["threads"] == 1


def test_other_forms_of_the_variables(unlimited):
    assert threads(OMP_NUM_THREADS="1,4") == (1, "OMP_NUM_THREADS")
    assert threads(OMP_NUM_THREADS="many", NCPUS="0", SLURM_CPUS_PER_TASK="9999") == unlimited
    assert threads(WEFT_THREADS="3", NCPUS="1") == (3, "WEFT_THREADS")
    assert threads(OMPI_COMM_WORLD_LOCAL_SIZE="9999") == (1, "the ranks that share this node")


def test_the_affinity_decides(unlimited):
    one = {min(os.sched_getaffinity(0))}
    assert threads(before=lambda: os.sched_setaffinity(0, one), NCPUS="2") == (1, "the CPU affinity")


def test_the_cgroup_s_quota_decides(unlimited):
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    first = next((controllers for controllers in groups if "cpu" in controllers.split(",")), "")
    group = Path("/sys/fs/cgroup", first, groups[first].lstrip("/"), f"weft-test-{os.getpid()}")
    try:
        try:
            group.mkdir()
            (group / ("cpu.cfs_quota_us" if first else "cpu.max")).write_text("100000")
            subprocess.run(["true"], preexec_fn=lambda: (group / "cgroup.procs").write_text("0"))
        except (OSError, subprocess.SubprocessError) as refusal:
            pytest.skip(f"this user cannot make a cgroup: {refusal}")
        assert threads(before=lambda: (group / "cgroup.procs").write_text("0")) == (1, "the cgroup's CPU quota")
    finally:
        if group.exists():
            group.rmdir()


@pytest.fixture
def training(tmp_path):
    return ["train", classifier(tmp_path / "net.onnx"), "--data", stripes(tmp_path / "data.npz")]


def test_a_job_needs_no_home_and_its_log_is_plain(tmp_path, training):
    # A file in the folder's place stops even root.
    (tmp_path / "home").touch()
    done = run(*training, "--epochs", 2, HOME=str(tmp_path / "home"), XDG_CACHE_HOME="", WEFT_CACHE_DIR="")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("\nepoch ") == 2 and not {"\r", "\x1b"} & set(done.stderr)


@pytest.mark.parametrize(
    "variable", ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE", "JSM_NAMESPACE_SIZE"]
)
def test_a_build_without_mpi_does_not_train_copies(training, variable):
    for command in [training, ["bench", "resnet50", "--train"]]:
        done = run(*command, **{variable: "4"})
        assert done.returncode == 2 and "4 ranks were started, but this build has no MPI" in done.stderr
    assert run(*training, "--device", "cpu", SLURM_NTASKS="4", **{variable: "1"}).returncode == 0


@pytest.mark.parametrize(
    "launch",
    [
        {"PALS_RANKID": "0", "PALS_LOCAL_SIZE": "4", "PALS_NODEID": "0"},
        {"PALS_RANKID": "3", "PALS_LOCAL_SIZE": "1", "PALS_NODEID": "3", "SLURM_STEP_NUM_TASKS": "1"},
        {"PMIX_RANK": "3"},
        {"ALPS_APP_PE": "3"},
        {"RANK": "0", "WORLD_SIZE": "4"},
    ],
)
def test_nor_does_it_under_other_launchers(training, launch):
    done = run(*training, **launch)
    assert done.returncode == 2 and "4 ranks were started, but this build has no MPI" in done.stderr
    remedy = re.search(r"set (\w+)=1 in each", done.stderr)[1]
    assert run(*training, "--device", "cpu", **launch | {remedy: "1"}).returncode == 0


@pytest.mark.parametrize("version", [1, 5])
def test_rank_0_alone_on_its_node_learns_the_total_from_pals(training, tmp_path, version):
    # The header of Slurm's and Flux's apinfo.h, as far as the ranks' count.
    header = struct.pack("@iNNNiNNiNNi", version, 0, 0, 0, 0, 0, 0, 1, 0, 0, 4)
    (apinfo := tmp_path / "apinfo").write_bytes(header + bytes(48))
    done = run(*training, PALS_RANKID="0", PALS_LOCAL_SIZE="1", PALS_NODEID="0", PALS_APINFO=str(apinfo))
    assert done.returncode == 2 and "4 ranks were started" in done.stderr


def test_a_launch_of_one_rank_trains(training):
    assert run(*training, "--device", "cpu", PALS_RANKID="0", PALS_LOCAL_SIZE="1", PMIX_RANK="0").returncode == 0
