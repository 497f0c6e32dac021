"""Forms of ops that the standard's own cases leave out, with open sizes, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

RNG = np.random.default_rng(5)
MICROSOFT = "com.microsoft"


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def levels(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def op(op_type, *inputs, outputs=("y",), opset=20, **attributes):
    """One node. Its first input has an open first size, and the others are weights."""
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in zip(names[1:], inputs[1:]) if name]
    return model_of([helper.make_node(op_type, names, outputs, **attributes)], inputs[0], outputs, weights, opset)


def model_of(nodes, x, outputs, weights=(), opset=20, functions=()):
    shape = ["n", *x.shape[1:]] if x.ndim else []
    declared = helper.make_tensor_value_info("x0", helper.np_dtype_to_tensor_dtype(x.dtype), shape)
    results = [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    opsets = [helper.make_opsetid(domain, version) for domain, version in [("", opset), (MICROSOFT, 1), ("own", 1)]]
    graph = helper.make_graph(nodes, "case", [declared], results, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10, functions=functions), x


def arcs():
    near_one = 1 - np.logspace(-7, -1, 7)
    unit = np.concatenate([np.linspace(-1, 1, 41), near_one, -near_one, [1e-20, 1.5, np.nan]]).astype(np.float32)
    yield op("Asin", unit)
    yield op("Acos", unit)
    yield op("Atan", np.concatenate([unit, 9 * unit, [1e30, np.inf, -np.inf]], dtype=np.float32))


def grids():
    paddings = ["zeros", "border", "reflection"]
    for mode, padding, aligned in itertools.product(["nearest", "linear", "cubic"], paddings, [0, 1]):
        settings = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
        yield op("GridSample", normal(2, 3, 5, 4), 1.5 * normal(2, 3, 6, 2), **settings)
    yield op("GridSample", normal(1, 2, 3, 1, 4), normal(1, 2, 2, 3, 3), padding_mode="reflection")
    yield op("AffineGrid", normal(2, 2, 3), [2, 1, 4, 5])


def signals():
    yield op("DFT", normal(2, 9, 3, 2), np.int64(12), np.int64(1), inverse=1)
    yield op("DFT", normal(2, 9, 1), np.int64(7), onesided=1, opset=17)
    yield op("STFT", normal(2, 70, 1), np.int64(5), normal(16))
    yield op("STFT", normal(2, 33, 2), np.int64(4), None, np.int64(9), onesided=0)


def losses():
    targets = np.array([[0, -100, 3], [2, 2, 1]])
    for reduction in ["none", "sum", "mean"]:
        yield op("SoftmaxCrossEntropyLoss", 30 * normal(2, 4, 3), targets, ignore_index=-100, reduction=reduction)


def quantised():
    for dtype in [np.uint8, np.int8]:
        scales, zeros = np.float32([0.5, 0.01, 2]), levels(dtype, 3)
        yield op("QuantizeLinear", np.arange(-45, 45, dtype=np.float32).reshape(2, 3, 15) / 4, scales, zeros)
        yield op("DequantizeLinear", levels(dtype, 2, 5, 3), scales, zeros, axis=-1)
    yield op("DequantizeLinear", levels(np.int8, 2, 7), normal(2, 3), axis=1, block_size=3, opset=21)
    for x in [normal(3, 50), np.zeros((2, 2), np.float32)]:
        yield op("DynamicQuantizeLinear", x, outputs=["y", "scale", "zero"])
    # Sums past 2^24, which one f32 product would round.
    high = [255 - levels(np.uint8, *shape) % 4 for shape in [(2, 3, 701), (701, 5)]]
    yield op("MatMulInteger", *high, np.uint8(1), levels(np.uint8, 5) % 3)


def rearrangements():
    yield op("Col2Im", normal(2, 12, 9), [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1])
    yield op("CenterCropPad", normal(5, 6, 2), [2, 9], axes=[0, -2])
    yield op("ReverseSequence", normal(3, 4, 2), [4, 0, 2], batch_axis=0, time_axis=1)


def fused():
    x, skip, (scale, shift, bias) = 3 * normal(2, 5, 8), normal(2, 5, 8), normal(3, 8)
    for op_type, operands in [("Gelu", []), ("QuickGelu", []), ("BiasGelu", [bias]), ("FastGelu", [bias])]:
        yield op(op_type, x, *operands, domain=MICROSOFT)
    yield op("FusedMatMul", x, skip, transB=1, alpha=0.5, domain=MICROSOFT)
    yield op("FusedMatMul", x, normal(5, 2, 3), transA=1, transBatchA=1, domain=MICROSOFT)
    yield op("SimplifiedLayerNormalization", x, scale, epsilon=1e-3)
    both = {"outputs": ["y", "", "", "sum"], "domain": MICROSOFT, "epsilon": 1e-5}
    yield op("SkipLayerNormalization", x, skip, scale, shift, bias, **both)
    yield op("SkipSimplifiedLayerNormalization", x, skip, scale, bias, **both)


def functions():
    def referring(node, **references):
        for name, reference in references.items():
            node.attribute.add(name=name, type=onnx.AttributeProto.FLOAT, ref_attr_name=reference)
        return node

    def call(name, inputs, output, **attributes):
        return helper.make_node(name, inputs, [output], domain="own", **attributes)

    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    body = [referring(helper.make_node("LeakyRelu", ["a"], ["t"]), alpha="slope")]
    body.append(helper.make_node("Clip", ["t", "low"], ["b"]))
    default = [helper.make_attribute("slope", 0.3)]
    leak = helper.make_function("own", "Leak", ["a", "low"], ["b"], body, opsets, attribute_protos=default)
    body = [referring(call("Leak", ["a"], "t"), slope="first"), call("Leak", ["t"], "b")]
    twice = helper.make_function("own", "Twice", ["a"], ["b"], body, opsets, attributes=["first"])
    nodes = [call("Twice", ["x0"], "t", first=0.5), call("Leak", ["t", "low"], "y", slope=2.0)]
    low = numpy_helper.from_array(np.array(-0.2, np.float32), "low")
    yield model_of(nodes, normal(4, 5), ["y"], [low], functions=[leak, twice])


def write(folder, model, x):
    expected = ort.InferenceSession(model.SerializeToString()).run(None, {"x0": x})
    for port, array in zip(model.graph.output, expected):
        port.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    for name, array in [("input_0", x), *((f"output_{at}", array) for at, array in enumerate(expected))]:
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"test_data_set_0/{name}.pb")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("ops")
    for family in [arcs, grids, signals, losses, quantised, rearrangements, fused, functions]:
        for number, (model, x) in enumerate(family()):
            write(root / f"{family.__name__}_{number}", model, x)
    return root


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_each_case_is_right(weft, cases, device):
    report = weft("check", cases, "--device", device, statuses=(0, 1, 2))
    assert {case["name"]: case["message"] for case in report["cases"] if case["status"] != "passed"} == {}
    assert (report["passed"], report["passed_with_host_ops"]) == (len(list(cases.iterdir())), 0)


def test_a_function_that_calls_itself_is_refused(weft, tmp_path):
    again = helper.make_node("Again", ["x0"], ["y"], domain="own")
    function = helper.make_function("own", "Again", ["x0"], ["y"], [again], [helper.make_opsetid("own", 1)])
    write(tmp_path / "case", *op("Relu", normal(2)))
    onnx.save(model_of([again], normal(2), ["y"], functions=[function])[0], tmp_path / "case/model.onnx")
    (case,) = weft("check", tmp_path / "case", "--device", "cpu", statuses=(1, 2))["cases"]
    assert "unfolds past 64 levels" in case["message"]
