"""The ONNX standard's own cases, and small cases of faults that users met in other runtimes."""

import functools
import os

import make_traps
import pytest
from operators_page import KNOWN_FAILURES, NODE_CASES, PAGE, page

# It may only fall.
KNOWN_FAILURE_COUNT = 49
KNOWN = {name for group in KNOWN_FAILURES for name in group["cases"]}


def not_passed(report):
    return {case["name"]: case["message"] for case in report["cases"] if case["status"] != "passed"}


@pytest.fixture(scope="module")
def node_cases(weft):
    return functools.cache(lambda device: weft("check", NODE_CASES, "--device", device, statuses=(0, 1, 2)))


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_only_the_known_node_cases_fail(node_cases, device):
    failed = not_passed(node_cases(device))
    assert {name: message for name, message in failed.items() if name not in KNOWN} == {}
    assert KNOWN - failed.keys() == set(), "these pass now; take them out of known_failures.toml"
    assert (len(KNOWN), node_cases(device)["errors"]) == (KNOWN_FAILURE_COUNT, 0)


def test_the_page_of_operators_is_current(weft, node_cases):
    text = page(weft("ops")["ops"], {device: node_cases(device) for device in ["cpu", "wgpu"]})
    if os.environ.get("WEFT_UPDATE_DOCS"):
        PAGE.write_text(text)
    assert PAGE.read_text() == text, "run this again with WEFT_UPDATE_DOCS=1"


@pytest.fixture(scope="module")
def traps(folder):
    make_traps.build(folder)
    return folder


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_each_trap_is_right(weft, traps, device):
    report = weft("check", traps, "--device", device, statuses=(0, 1, 2))
    assert (not_passed(report), report["passed"]) == ({}, len(list(traps.iterdir())))
