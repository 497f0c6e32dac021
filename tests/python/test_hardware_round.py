"""benches/hardware.py ends in time, says what it skipped, and tries again after a lost device.

A script plays `weft` on a machine that has a card and no Vulkan loader. Python runs without its packages, so without
PyTorch.
"""

import json
import signal
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

ROUND = Path(__file__).resolve().parents[2] / "benches/hardware.py"

WEFT = """
import json, os, sys, time

command, off = sys.argv[1], os.environ["WEFT_DISABLE"].split(",")
card = {"id": "cuda:0", "other_ids": [], "name": "a card", "software": False, "features": ["f16 tensor cores", "wgmma"]}
cpu = {"id": "cpu", "other_ids": [], "name": "a processor", "software": False, "features": []}
if command == "doctor":
    cuda = {"name": "cuda", "reason": None, "help": None, "devices": [card]}
    wgpu = {"name": "wgpu", "reason": "no Vulkan loader", "help": "install libvulkan1", "devices": []}
    print(json.dumps({"backends": [cuda, wgpu]}))
elif command == "devices":
    print(json.dumps({"devices": [cpu, card]}))
elif HANGS_IN in sys.argv:
    print(os.getpid(), file=sys.stderr, flush=True)
    time.sleep(100)
elif "cuda:0" in sys.argv and not set(FATAL) <= set(off):
    print("error: the device was lost", file=sys.stderr)
    sys.exit(3)
else:
    print(json.dumps({"median_ms": 2.0, "device_name": "a card", "software": False, "precision": "f16", "off": off}))
"""


def start(folder, *flags, fatal=(), hangs_in=None):
    """`fatal` are the features that lose the device, and `hangs_in` an argument at which weft hangs."""
    weft = folder / "weft"
    weft.write_text(f"#!{sys.executable} -S\nFATAL, HANGS_IN = {fatal!r}, {hangs_in!r}\n{WEFT}")
    weft.chmod(0o755)
    command = [sys.executable, "-S", ROUND, "--weft", weft, "--out", folder / "out", *map(str, flags)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def results(folder):
    return json.loads((folder / "out/results.json").read_text()), (folder / "out/summary.md").read_text()


def outcomes(found, name):
    return [
        (step["disabled"], step["status"])
        for step in found["steps"]
        if (step["name"], step["device"]) == (name, "cuda:0")
    ]


def test_every_aim_has_a_row_and_what_is_skipped_has_a_reason(tmp_path):
    assert start(tmp_path).wait(60) == 0
    found, summary = results(tmp_path)
    assert found["finished"] and "| all steps on wgpu | no Vulkan loader; install libvulkan1 |" in summary
    assert "| check resnet50_qdq cuda:0 | Python lacks torch" in summary
    assert "| selftest | cuda | passes | passed | met |" in summary
    assert "| matmul f32 | wgpu | 0.6× PyTorch |  | not measured: no Vulkan loader |" in summary
    assert "| matmul f16 | cuda | 0.95× PyTorch | 2.000 ms | not measured: there is no time to compare" in summary
    for aim in ["causal attention f16 | cuda | 0.8×", "minilm f16 batch 256 | cuda | 1×", "4096×14336 | cuda | 0.6×"]:
        assert aim in summary
    files = sorted(file.name for file in (tmp_path / "out").iterdir())
    assert files == ["baseline.json", "results.json", "round.zip", "summary.md"]
    with zipfile.ZipFile(tmp_path / "out/round.zip") as archive:
        assert archive.read("summary.md").decode() == summary
        assert json.loads(archive.read("steps/bench-matmul-f16-cuda-0.json"))["median_ms"] == 2


def test_a_lost_device_is_tried_again_without_each_feature(tmp_path):
    assert start(tmp_path, fatal=["graphs"]).wait(60) == 1
    found, summary = results(tmp_path)
    assert outcomes(found, "selftest") == [([], "FAILED"), (["wgmma"], "FAILED"), (["graphs"], "passed")]
    assert outcomes(found, "bench matmul f16") == [(["graphs"], "passed")]
    assert found["timings"][0]["report"]["off"] == ["graphs"]
    assert "FAILED without wgmma; passed without graphs | MISSED |" in summary and "the device was lost" in summary


def test_a_device_that_nothing_saves_is_not_tried_again_at_every_step(tmp_path):
    assert start(tmp_path, fatal=["another"]).wait(60) == 1
    found, _ = results(tmp_path)
    assert outcomes(found, "selftest")[3:] == [(["matrix"], "FAILED"), (["wgmma", "graphs", "matrix"], "FAILED")]
    assert outcomes(found, "bench matmul f16") == [([], "FAILED")]


def hung_process(folder):
    with zipfile.ZipFile(folder / "out/round.zip") as archive:
        return Path("/proc", archive.read("steps/bench-attention-f16-cuda-0.log").decode().strip())


def has_ended(process):
    try:
        return " Z " in (process / "stat").read_text()
    except FileNotFoundError:
        return True


@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
def test_it_ends_by_its_deadline_and_takes_a_hung_step_with_it(tmp_path):
    began = time.monotonic()
    assert start(tmp_path, "--seconds", 6, hangs_in="attention").wait(60) == 1
    # Far less than the step's own limit, with room for a busy machine.
    assert time.monotonic() - began < 15
    found, summary = results(tmp_path)
    assert outcomes(found, "bench matmul f16") == [([], "passed")]
    assert outcomes(found, "bench attention f16") == outcomes(found, "check minilm") == [([], "NO TIME")]
    assert "| bench conv f16 cuda:0 | the time ran out |" in summary
    assert has_ended(hung_process(tmp_path))


def test_results_are_on_disk_after_every_step(tmp_path):
    process, summary = start(tmp_path, hangs_in="attention"), tmp_path / "out/summary.md"
    try:
        end = time.monotonic() + 30
        while not (summary.exists() and "| bench matmul f32 cuda:0 | passed" in summary.read_text()):
            assert time.monotonic() < end
            time.sleep(0.05)
        assert "It had not finished" in summary.read_text()
    finally:
        process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM
