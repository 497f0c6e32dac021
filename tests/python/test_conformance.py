"""The ONNX standard's own cases, and small cases of faults that users met in other runtimes."""

from pathlib import Path

import make_traps
import onnx
import pytest

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
# Raise this as ops are added.
SUPPORTED_NODE_CASES = 1365


def names(report, *statuses):
    return {case["name"]: case["message"] for case in report["cases"] if case["status"] in statuses}


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_each_node_case_is_right_or_refused(weft, device):
    report = weft("check", NODE_CASES, "--device", device, statuses=(0, 1, 2))
    assert names(report, "failed", "error") == {}
    assert report["passed"] >= SUPPORTED_NODE_CASES


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    make_traps.build(folder)
    return folder


@pytest.mark.parametrize(
    "device, may_refuse", [("cpu", {"nonzero_none"}), ("wgpu", {"nonzero_none", "output_over_128_mib"})]
)
def test_each_trap_is_right_or_refused(weft, traps, device, may_refuse):
    report = weft("check", traps, "--device", device, statuses=(0, 1, 2))
    assert names(report, "failed") == {}
    assert names(report, "passed").keys() | may_refuse == {folder.name for folder in traps.iterdir()}
