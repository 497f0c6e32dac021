"""Forms of ops that the standard's own cases leave out, with open sizes, against ONNX Runtime."""

import itertools

import numpy as np
import onnx
import pytest
from cases import RNG, assert_right, model_of, normal, op, quantised, write, written
from onnx import helper, numpy_helper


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


def rearrangements():
    yield op("Col2Im", normal(2, 12, 9), [5, 6], [2, 3], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1])
    yield op("CenterCropPad", normal(5, 6, 2), [2, 9], axes=[0, -2])
    yield op("ReverseSequence", normal(3, 4, 2), [4, 0, 2], batch_axis=0, time_axis=1)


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
    yield model_of(nodes, {"x0": normal(4, 5)}, ["y"], [low], functions=[leak, twice])


def resizes():
    x, transforms = normal(2, 2, 5, 7), ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    for mode, transform in itertools.product(["nearest", "linear", "cubic"], transforms):
        settings = {"mode": mode, "coordinate_transformation_mode": transform}
        yield op("Resize", x, None, None, [2, 2, 9, 4], **settings)
        yield op("Resize", x, None, np.float32([1, 1, 2, 3]), **settings)
    # Size times scale is fractional, and the last sample still falls on the last corner.
    for mode, transform in [("linear", "align_corners"), ("cubic", "align_corners"), ("linear", "tf_crop_and_resize")]:
        region = np.float32([0, 0, 0.1, 0.2, 1, 1, 0.9, 0.7])
        yield op("Resize", x, region, np.float32([1, 1, 1.7, 0.5]), mode=mode, coordinate_transformation_mode=transform)
    for mode in ["linear", "cubic"]:
        yield op("Resize", x, None, None, [3, 2], axes=[2, 3], mode=mode, antialias=1)
    for mode in ["nearest", "linear"]:
        yield op("Resize", x, np.float32([1, 1, 1.5, 2]), mode=mode, opset=10)
        yield op("Upsample", x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)
    yield op("Resize", normal(1, 2, 3, 4, 2), None, np.float32([1, 1, 2, 1.5, 2]), mode="linear")


def open_images():
    """One model takes several image sizes."""
    runs = [[normal(1, 2, *size)] for size in [(8, 12), (5, 7), (2, 3), (22, 4)]]

    def case(nodes, opset=19, **weights):
        return written(f"(float[1, 2, h, w] x) => (float[] y) {{ {nodes} }}", *runs, opset=opset, **weights)

    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    modes = [f'nearest_mode = "{rounding}"' for rounding in roundings] + ['mode = "linear"', 'mode = "cubic"']
    for transform in ["half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]:
        modes.append(f'mode = "linear", coordinate_transformation_mode = "{transform}"')
    for settings in modes:
        yield case(f"y = Resize<{settings}>(x, , , sizes)", sizes=np.int64([1, 2, 16, 2]))
        yield case(f"y = Resize<{settings}>(x, , scales)", scales=np.float32([1, 1, 0.5, 2.5]))
    for mode in ["linear", "cubic"]:
        yield case(f'y = Resize<mode = "{mode}">(x, , scales)', scales=np.float32([1, 1, 0.9, 1.2]))
    scales = np.float32([1, 1, 0.5, 1.5])
    for settings in ['"cubic", exclude_outside = 1', '"linear", antialias = 1, exclude_outside = 1']:
        yield case(f"y = Resize<mode = {settings}>(x, , scales)", scales=scales)
    yield case("y = Resize(x, scales)", opset=10, scales=scales)
    for mode in ["nearest", "linear"]:
        halved = "p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x) sizes = Shape(x)"
        yield case(f'{halved} y = Resize<mode = "{mode}">(p, , , sizes)')
    for padding, size in [("SAME_UPPER", 2), ("SAME_UPPER", 3), ("SAME_LOWER", 3), ("SAME_LOWER", 5)]:
        settings = f'auto_pad = "{padding}", kernel_shape = [{size}, {size}], strides = [2, 2]'
        yield case(f"y = Conv<{settings}>(x, k)", k=normal(3, 2, size, size))
        yield case(f"y = MaxPool<{settings}>(x)")
        for included in [0, 1]:
            yield case(f"y = AveragePool<{settings}, count_include_pad = {included}>(x)")


def windows():
    for rank in [1, 2, 3]:
        x, each = normal(2, 4, *[7, 6, 5][:rank]), lambda *values: list(values[:rank])
        kernel, strides, pads = each(3, 2, 2), each(2, 1, 3), each(1, 0, 1) + each(2, 1, 0)
        yield op(
            "Conv", x, normal(6, 2, *kernel), normal(6), group=2, strides=strides, dilations=each(2, 1, 1), pads=pads
        )
        yield op("Conv", x, normal(3, 4, *kernel), strides=strides, auto_pad="SAME_LOWER")
        yield op(
            "ConvTranspose",
            x,
            normal(4, 3, *kernel),
            normal(6),
            group=2,
            strides=strides,
            pads=pads,
            output_padding=each(1, 0, 2),
        )
        yield op(
            "ConvTranspose", x, normal(4, 5, *each(8, 4, 2)), normal(5), strides=each(4, 2, 2), pads=each(2, 1, 0) * 2
        )
        yield op("ConvTranspose", x, normal(4, 1, *kernel), strides=each(2, 2, 2), dilations=each(2, 1, 3))
        yield op("MaxPool", x, outputs=["y", "at"], kernel_shape=kernel, strides=strides, pads=pads, ceil_mode=1)
        yield op("AveragePool", x, kernel_shape=kernel, strides=strides, auto_pad="SAME_UPPER")
        yield op("LpPool", x, kernel_shape=kernel, strides=strides, p=3)
    regions = np.float32([[0, 1, 7, 6], [-2, 3, 4, 12], [2.5, 2.5, 2.6, 2.7]])
    yield op(
        "RoiAlign",
        normal(2, 3, 9, 8),
        regions,
        [1, 0, 1],
        output_height=2,
        output_width=3,
        sampling_ratio=2,
        live=(0, 1, 2),
    )


def searches():
    ties = RNG.integers(0, 4, (3, 40)).astype(np.float32)
    yield op("TopK", ties, [7], outputs=["y", "at"])
    yield op("TopK", ties.astype(np.int64) << 33, [2], outputs=["y", "at"], axis=0, largest=0, live=(0, 1))
    for reduction in ["none", "add", "mul", "max", "min"]:
        indices = RNG.integers(-5, 5, (3, 9))
        yield op("ScatterElements", normal(4, 5), indices, normal(3, 9), axis=1, reduction=reduction, live=(0, 1, 2))
        yield op(
            "ScatterND", normal(4, 5, 2), [[1, -1], [0, 2], [3, 0]], normal(3, 2), reduction=reduction, live=(0, 1, 2)
        )
    yield op("GatherND", normal(2, 3, 4), [[[2, -1]], [[0, 1]]], batch_dims=1, live=(0, 1))


def integers():
    for dtype in [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]:
        x, y = quantised(dtype, 3, 9), quantised(dtype, 9) | 1
        for name in ["Add", "Sub", "Mul", "Mod", "Max", "Less", "BitwiseXor"]:
            yield op(name, x, y, live=(0, 1), by_standard=True)


def old_opsets():
    x = normal(2, 3, 4)
    yield op("Slice", x, starts=[1, -3], ends=[9, -1], axes=[1, 2], opset=9)
    yield op("Pad", x, pads=[0, 1, 2, 0, 2, 1], mode="reflect", opset=7)
    yield op("Clip", x, min=-0.5, max=0.25, opset=7)
    yield op("TopK", x, k=2, outputs=["y", "at"], opset=9)
    yield op("Split", x, split=[1, 3], axis=2, outputs=["y", "z"], opset=11)
    yield op("BatchNormalization", x, *normal(3, 3), np.abs(normal(3)), spatial=1, opset=7)
    yield op("Dropout", x, ratio=0.3, opset=7)
    yield op("Hardmax", x, opset=11)
    yield op("LogSoftmax", x, opset=11)
    yield op("ReduceSum", x, axes=[0, 2], keepdims=0, opset=11)
    yield op("OneHot", np.array([[0, -1, 7]]), 4, np.float32([1, 3]), axis=1, opset=11)
    yield op("Scatter", x[0], [[1, 0, 2, 0]], normal(1, 4), opset=9)


def habits():
    """Sizes that are -1 or "?", equal sizes of different names, scalars, empty tensors, weights among the inputs."""
    text = "(float[a, 3] x, float[b, 3] y, float gain, float[3] w) => (float[a, 3] z)"
    text += " { s = Add(x, y) t = Mul(s, gain) z = Sub(t, w) }"
    runs = [(normal(a, 3), normal(b, 3), np.float32(2)) for a, b in [(4, 4), (0, 0), (5, 1), (1, 2)]]
    for spell in [
        lambda dim: None,
        lambda dim: setattr(dim, "dim_value", -1),
        lambda dim: setattr(dim, "dim_param", "?"),
    ]:
        case = written(text, *runs, w=normal(3))
        case.model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
        for port in case.model.graph.input[:2]:
            spell(port.type.tensor_type.shape.dim[0])
        yield case
    layers = " ".join(f"a{n} = MatMul(x{n}, w) b{n} = Tanh(a{n}) x{n + 1} = Add(b{n}, x0)" for n in range(2000))
    yield written(f"(float[n, 4] x0) => (float[n, 4] x2000) {{ {layers} }}", [normal(3, 4)], w=normal(4, 4) / 8)


def written_order():
    """Arithmetic after a conv or in a pool, which would change if it were regrouped or made of reciprocals."""
    multiples, w = np.arange(1, 257, dtype=np.float32).reshape(1, 1, 16, 16), np.float32([1, 2, 3]).reshape(3, 1, 1, 1)
    constants = {"c": 41, "tenth": 0.1, "big": 1.5 * 2**23, "half": 0.75 * 2**23, "small": 48}
    constants = {name: np.float32(number) for name, number in constants.items()}
    for factor, rest in [
        (41, "q = Div(h, c) y = Floor(q)"),
        (41, "s = Add(h, c) q = Div(s, c) t = Add(q, c) r = Relu(t) y = Cast<to = 6>(r)"),
        (41, "q = Div(h, c) r = LeakyRelu(q) m = MaxPool<kernel_shape = [2, 2]>(r) y = Floor(m)"),
        (41, "q = Div(h, c) y = GreaterOrEqual(q, whole)"),
        (10, "p = Mul(h, tenth) y = Ceil(p)"),
        (0.125, "s = Add(h, big) y = Sub(s, big)"),
        (0.125, "s = Add(h, big) t = Sub(s, half) y = Sub(t, half)"),
        (1e-7, "s = Add(h, small) t = Sub(s, small) y = Mul(t, big)"),
    ]:
        text = f"(float[n, 1, 16, 16] x) => (float[?, ?, ?, ?] y) {{ h = Conv(x, w) {rest} }}"
        case = written(text, [multiples * np.float32(factor)], w=w, whole=multiples * w[None, :, 0], **constants)
        case.model.graph.output[0].ClearField("type")
        yield case
    for size in [[11, 11], [1, 41]]:
        text = "(float[1, n, 11, 41] x) => (float[1, n, ?, ?] y)"
        text += f" {{ m = AveragePool<kernel_shape = {size}>(x) y = Floor(m) }}"
        yield written(text, [np.tile(multiples.reshape(1, -1, 1, 1), (11, 41))])


FAMILIES = [
    written_order,
    arcs,
    grids,
    signals,
    losses,
    rearrangements,
    functions,
    resizes,
    open_images,
    windows,
    searches,
    integers,
    old_opsets,
    habits,
]


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_case_is_right(weft, folder, family, device):
    # RoiAlign, and searches and scatters of open size.
    on_host = {windows: 1, searches: 5}.get(family, 0)
    assert_right(weft, folder, family, device, on_host)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_a_whole_quotient_of_a_conv_is_given_out_exactly(weft, tmp_path, device):
    text = "(float[1, 1, n] x) => (float[1, 1, n] y) { h = Conv(x, w) y = Div(h, c) }"
    onnx.save(written(text, w=np.ones((1, 1, 1), np.float32), c=np.float32(41)).model, tmp_path / "model.onnx")
    wholes = np.arange(256, dtype=np.float32)[None, None]
    np.save(tmp_path / "x.npy", wholes * 41)
    weft("run", tmp_path, "--input", tmp_path / "x.npy", "--device", device, "--output", tmp_path / "out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], wholes)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_the_formula_that_pytorch_exports_for_logsigmoid_is_finite(weft, tmp_path, device):
    onnx.save(written("(float[n] x) => (float[n] y) { s = Sigmoid(x) y = Log(s) }").model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", x := np.float32([-np.inf, -1e30, -200, -90, -1, 0, 3, 30, np.inf]))
    weft("run", tmp_path, "--input", tmp_path / "x.npy", "--device", device, "--output", tmp_path / "out.npz")
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["y"], -np.logaddexp(0, -np.float64(x)), rtol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("dtype, name", [(np.float32, "float"), (np.float16, "float16")])
def test_the_formula_that_pytorch_exports_for_atan2_is_atan2(weft, tmp_path, device, dtype, name):
    text = f"""({name}[n, 1] y, {name}[n] x) => ({name}[n, n] angle, {name}[n, n] lookalike) {{
        q = Div(y, x) a = Atan(q) exact = Constant<value = float {{3.14159265}}>() pi = CastLike(exact, a)
        up = Add(a, pi) down = Sub(a, pi) above = Greater(y, zero) left = Less(x, zero)
        turned = Where(above, up, down) angle = Where(left, turned, a)
        swapped = Where(above, down, up) lookalike = Where(left, swapped, a)
    }}"""
    onnx.save(written(text, zero=dtype(0)).model, tmp_path / "model.onnx")
    x = dtype([1, -1, 3e-3, -700, 0, -0.0, np.inf, -np.inf, np.nan])
    np.savez(tmp_path / "in.npz", y=x[:, None], x=x)
    weft("run", tmp_path, "--input", tmp_path / "in.npz", "--device", device, "--output", tmp_path / "out.npz")
    found = np.load(tmp_path / "out.npz")
    np.testing.assert_allclose(found["angle"], np.arctan2(x[:, None], x), rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_allclose(found["lookalike"][0, 1], -1.25 * np.pi, rtol=1e-3)


SCAN = "num_scan_inputs = 1, body = g (float[2] a) => (float[2] b) { b = Neg(a) }"


@pytest.mark.parametrize(
    "nodes, words",
    [
        ("y = Det(x, x)", "input 1"),
        ("s = SequenceConstruct(x) y = ConcatFromSequence<axis = 0>(s, x)", "input 1"),
        (f"y = Scan<directions = [1], {SCAN}>(x)", '"directions" in opset 21'),
        ("y = Dropout<ratio = 0.9>(x)", '"ratio" in opset 21'),
        ("y = Softmax<axis = g () => (float[2, 2] b) { b = Neg(x) }>(x)", '"axis" of Softmax'),
        ("y, at = Unique<axis = 0, axis = 1>(x)", '"axis" twice'),
    ],
)
def test_what_no_code_would_read_is_refused(weft, tmp_path, nodes, words):
    write(tmp_path / "case", op("Relu", normal(2, 2)))
    onnx.save(written(f"(float[2, 2] x) => (float[] y) {{ {nodes} }}").model, tmp_path / "case/model.onnx")
    (case,) = weft("check", tmp_path / "case", "--device", "cpu", statuses=(1, 2))["cases"]
    assert words in case["message"]


def test_a_function_that_calls_itself_is_refused(weft, tmp_path):
    again = helper.make_node("Again", ["x0"], ["y"], domain="own")
    function = helper.make_function("own", "Again", ["x0"], ["y"], [again], [helper.make_opsetid("own", 1)])
    write(tmp_path / "case", op("Relu", normal(2)))
    onnx.save(model_of([again], {"x0": normal(2)}, ["y"], functions=[function]).model, tmp_path / "case/model.onnx")
    (case,) = weft("check", tmp_path / "case", "--device", "cpu", statuses=(1, 2))["cases"]
    assert "limit of 64 levels" in case["message"]
