"""Writes docs/operators.md from the importer's table, the known failures and a run of the standard's cases."""

import tomllib
from pathlib import Path

import onnx

NODE_CASES = Path(onnx.__file__).parent / "backend/test/data/node"
PAGE = Path(__file__).parents[2] / "docs/operators.md"
KNOWN_FAILURES = tomllib.loads(Path(__file__).with_name("known_failures.toml").read_text())["group"]

TEXT = """\
# ONNX operators

`WEFT_UPDATE_DOCS=1 scripts/test native` writes this page.
[formats.md](formats.md#onnx-ops) has the limits of the ops, and what happens at their edges.

## Conformance

Of the node cases in the `onnx` {version} wheel, these pass. `wgpu` ran on lavapipe, a software adapter.

| Device | Of all {total:,} | With no host op | Of the {plain:,} whose inputs and outputs are plain numbers |
|---|---|---|---|
{counts}

| Cases that fail | Because |
|---|---|
{failures}

## Ops

`weft ops` prints the same list. Any other op, attribute or word is an error at load.
{ops}"""


def is_plain(name):
    graph = onnx.load(NODE_CASES / name / "model.onnx").graph
    types = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
    # Bools, and integers and floats of the widths that NumPy has.
    return set(types) <= {1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13}


def described(attribute):
    name, _, words = attribute.partition("=")
    return f"`{name}` ({words.replace('|', ', ')})" if words else f"`{name}`"


def page(ops, reports):
    plain = {case["name"] for case in reports["cpu"]["cases"] if is_plain(case["name"])}
    counts, sections = [], ""
    for device, report in reports.items():
        passed = sum(case["status"] == "passed" for case in report["cases"] if case["name"] in plain)
        alone = report["passed"] - report["passed_with_host_ops"]
        counts.append(f"| `{device}` | {report['passed']:,} | {alone:,} | {passed:,}, or {passed / len(plain):.1%} |")
    for domain in dict.fromkeys(op["domain"] for op in ops):
        in_domain = [op for op in ops if op["domain"] == domain]
        rows = "".join(
            f"| {op['name']} | {', '.join(map(described, op['attributes']))} |\n"
            for op in in_domain
            if op["attributes"]
        )
        bare = ", ".join(op["name"] for op in in_domain if not op["attributes"])
        sections += (
            f"\n### {domain}\n\n"
            + f"Without attributes: {bare}.\n\n" * bool(bare)
            + f"| Op | Attributes |\n|---|---|\n{rows}"
        )
    failures = "\n".join(f"| {len(group['cases'])} | {group['reason']} |" for group in KNOWN_FAILURES)
    total = len(reports["cpu"]["cases"])
    return TEXT.format(
        version=onnx.__version__,
        total=total,
        plain=len(plain),
        counts="\n".join(counts),
        failures=failures,
        ops=sections,
    )
