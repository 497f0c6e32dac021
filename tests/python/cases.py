"""Small models for tests, saved in the ONNX test-data layout with what another runtime computes for them."""

import json
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

RNG = np.random.default_rng(5)
MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


@dataclass
class Case:
    model: onnx.ModelProto
    # The inputs of each run, in the model's order.
    runs: list
    # The standard's evaluator stands in where ONNX Runtime lacks the op, or its sums saturate on some processors.
    by_standard: bool = False
    atol: float = 1e-5


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def quantised(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def stored(weights):
    return [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()]


def op(op_type, *inputs, outputs=("y",), opset=20, live=(0,), by_standard=False, atol=1e-5, **attributes):
    """One node. The inputs at the positions in `live` are given to the run, and the others are weights."""
    given = {at: np.asarray(value) for at, value in enumerate(inputs) if value is not None}
    node = helper.make_node(
        op_type, [f"x{at}" if at in given else "" for at in range(len(inputs))], outputs, **attributes
    )
    weights = stored({f"x{at}": value for at, value in given.items() if at not in live})
    case = model_of([node], {f"x{at}": given[at] for at in live if at in given}, outputs, weights, opset)
    return Case(case.model, case.runs, by_standard, atol)


def model_of(nodes, inputs, outputs, weights=(), opset=20, functions=()):
    """The first size of each input is open."""

    def declare(name, x):
        shape = [f"n{x.shape[0]}", *x.shape[1:]] if x.ndim else []
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [
        helper.make_opsetid(domain, version) for domain, version in [("", opset), (MICROSOFT, 1), (ML, 4), ("own", 1)]
    ]
    graph = helper.make_graph(nodes, "case", [declare(*item) for item in inputs.items()], results, weights)
    return Case(
        helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions), [[*inputs.values()]]
    )


def written(text, *runs, opset=21, atol=1e-5, **weights):
    """A graph in ONNX's text syntax, from its list of inputs on."""
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "{MICROSOFT}": 1]> case {text}')
    model.graph.initializer.extend(stored(weights))
    return Case(model, [[np.asarray(x) for x in run] for run in runs], atol=atol)


def onnx_runtime(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return ort.InferenceSession(model.SerializeToString(), options)


def write(folder, case):
    model = case.model
    peer = ReferenceEvaluator(model) if case.by_standard else onnx_runtime(model)
    for number, inputs in enumerate(case.runs):
        expected = peer.run(None, {port.name: x for port, x in zip(model.graph.input, inputs)})
        data = folder / f"test_data_set_{number}"
        data.mkdir(parents=True)
        for kind, arrays in [("input", inputs), ("output", expected)]:
            for at, array in enumerate(arrays):
                onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{at}.pb")
    for port, array in zip(model.graph.output, expected):
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    onnx.save(model, folder / "model.onnx")
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": case.atol}))


def assert_right(weft, root, family, place, on_host=0):
    """Holds each case of a family to the peer, on `place`: a device, or an instruction set of the CPU."""
    if not (root := root / family.__name__).exists():
        RNG.bit_generator.state = np.random.default_rng(5).bit_generator.state
        for number, case in enumerate(family()):
            write(root / f"{number:02}_{case.model.graph.node[-1].op_type}", case)
    device, env = (place, {}) if place in ("cpu", "wgpu") else ("cpu", {"WEFT_CPU_ISA": place})
    report = weft("check", root, "--device", device, statuses=(0, 1, 2), **env)
    wrong = [f"{case['name']}: {case['message']}" for case in report["cases"] if case["status"] != "passed"]
    assert not wrong, "\n".join(wrong)
    assert report["passed"] == len(list(root.iterdir()))
    assert report["passed_with_host_ops"] == (on_host if device == "wgpu" else 0)
