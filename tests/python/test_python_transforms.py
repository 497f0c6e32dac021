"""Transforms of functions in Python, and what eager code compiles."""

import numpy as np
import pytest
from array_cases import CASES
from cases import normal, onnx_runtime, op
from installed import absent

tw = pytest.importorskip("tensorweft")

IMAGES, FILTERS = normal(2, 4, 7, 8), normal(4, 2, 3, 2)


@pytest.fixture(scope="module", params=["cpu", "wgpu"])
def device(request):
    try:
        return tw.Device(request.param)
    except tw.TensorweftError as error:
        absent("lavapipe", error.message)


def close(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def as_list(results):
    return list(results) if isinstance(results, (tuple, list)) else [results]


READS_ITS_OPERAND = ("unique", "nonzero", "a[xp.real(a) > 1]")


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if "float64" in case.dtypes and not any(word in case.name for word in READS_ITS_OPERAND)],
    ids=lambda case: case.name[:50],
)
def test_vmap_inside_jit_is_a_loop_of_numpy(case):
    entries = [case.operands("float64", round) for round in range(3)]
    found = tw.jit(tw.vmap(lambda *operands: as_list(case.call(tw, *operands))))(*map(np.stack, zip(*entries)))
    for result, *expected in zip(found, *(as_list(case.call(np, *entry)) for entry in entries), strict=True):
        close(result, np.stack(expected))


def test_vmap_takes_axes_for_nested_arguments(device):
    x, w = normal(3, 5), normal(3)
    mapped = tw.vmap(lambda pair, scale: {"y": pair["x"] * pair["w"] * scale}, in_axes=({"x": 1, "w": None}, None), out_axes=-1)
    close(mapped({"x": tw.asarray(x, device=device), "w": w}, 2)["y"], 2 * x * w[:, None])
    close(tw.vmap(tw.vmap(tw.multiply, (None, 0)), (0, None))(w, x[0]), np.outer(w, x[0]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: x.conv(FILTERS, groups=2).max_pool(2).sum() * w,
        lambda x, w: tw.grad(lambda w: x.conv(w, groups=2).avg_pool(2).square().sum())(w),
        lambda x, w: tw.scan(lambda total, row: (total * w.mean() + row, total), 0 * x[0], x)[1],
        lambda x, w: tw.while_loop(lambda y: y.abs().max() < 50, lambda y: y * (2 + w.abs().max()), x),
        lambda x, w: tw.grad(lambda x: x[0, [1, 1, 3]].softmax().square().sum())(x),
    ],
)
def test_vmap_of_convs_gradients_and_loops(device, function):
    xs, ws = (tw.asarray(np.stack([each, -2 * each[::-1]]), device=device) for each in (IMAGES, FILTERS))
    close(tw.vmap(function)(xs, ws), np.stack([function(x, w).numpy() for x, w in zip(xs, ws)]))


def test_grad_takes_nested_arguments_and_gives_auxiliary_results(device):
    x = normal(4)

    def loss(parameters, x):
        y = parameters["layers"][0] * x + parameters["bias"]
        return y.square().sum(), {"y": y}

    parameters = {"layers": [tw.asarray(x, device=device)], "bias": 1.0}
    for transform in lambda function: function, tw.jit:
        (value, aux), gradients = transform(tw.value_and_grad(loss, has_aux=True))(parameters, x)
        close(value, ((x * x + 1) ** 2).sum())
        close(aux["y"], x * x + 1)
        close(gradients["layers"][0], 2 * (x * x + 1) * x)
        close(gradients["bias"], 2 * (x * x + 1).sum())
    assert [each.item() for each in tw.grad(lambda a, b, c: a * b * c, (2, 0))(2.0, 3.0, 5.0)] == [6, 15]
    # As in PyTorch, the gradient for a complex number has that for each part.
    assert tw.grad(lambda z: abs(z * z))(3 + 4j).item() == pytest.approx(6 + 8j)


def test_cond_chooses_and_hides_the_other_gradient(device):
    root_or_zero = tw.jit(tw.value_and_grad(lambda x: tw.cond(x.sum() > 0, lambda x: x.sqrt().sum(), lambda x: 0 * x.sum(), x)))
    for x, value, slope in (4.0, 2, 0.25), (-4.0, 0, 0):
        assert [each.item() for each in root_or_zero(tw.asarray([x], device=device))] == [value, slope]
    with pytest.raises(ValueError, match="one branch"):
        tw.cond(True, lambda: tw.ones(2), lambda: tw.ones(3))


def test_while_loop(device):
    def collatz_steps(n):
        step = lambda state: (tw.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1)  # noqa: E731
        return tw.while_loop(lambda state: state[0] != 1, step, (n, 0))[1] * 10

    for function in collatz_steps, tw.jit(collatz_steps):
        assert [function(tw.asarray(n, device=device)).item() for n in (1, 6, 27)] == [0, 80, 1110]
    with pytest.raises(ValueError, match="before a step"):
        tw.while_loop(lambda x: x < 3, lambda x: x + 0.5, 0)
    with pytest.raises(tw.TensorweftError, match="scan"):
        tw.grad(lambda x: tw.while_loop(lambda x: x < 3, lambda x: x * 2, x))(1.0)


def test_a_custom_gradient_is_used_in_every_transform(device):
    @tw.custom_gradient
    def softplus(x):
        e = x.exp()
        return (1 + e).log(), lambda upstream: upstream * (1 - 1 / (1 + e))

    slope = tw.grad(softplus)
    x = tw.asarray([0.0, 100.0], device=device)
    close(tw.jit(tw.vmap(slope))(x), [0.5, 1])
    close(tw.grad(lambda x: tw.vmap(softplus)(x).sum())(x), [0.5, 1])
    close(tw.grad(slope)(x[0]), 0.25)

    swap = tw.custom_gradient(lambda a, b: ((a, b), lambda first, second: (second, first)))
    assert [each.item() for each in tw.grad(lambda a, b: tw.stack(swap(a, b)) @ [2.0, 3.0], [1.0, 1.0])] == [3, 2]
    with pytest.raises(tw.TensorweftError, match="closes over"):
        tw.grad(lambda w: tw.custom_gradient(lambda x: (x * w, lambda upstream: upstream))(1.0))(2.0)


@pytest.mark.parametrize(
    "ours, op_type, attributes",
    [
        (lambda x: x.conv(FILTERS, stride=(2, 3), padding="same", groups=2), "Conv", {"auto_pad": "SAME_UPPER", "strides": [2, 3]}),
        (lambda x: x.conv(FILTERS, padding=[(2, 0), (1, 3)], dilation=(1, 2), groups=2), "Conv", {"pads": [2, 1, 0, 3], "dilations": [1, 2]}),
        (lambda x: x.conv_transpose(FILTERS, stride=2, padding="same", groups=2), "ConvTranspose", {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
        (
            lambda x: x.conv_transpose(FILTERS, stride=(3, 2), padding=(1, 0), output_padding=(2, 1), groups=2),
            "ConvTranspose",
            {"pads": [1, 0, 1, 0], "strides": [3, 2], "output_padding": [2, 1]},
        ),
        (lambda x: x.max_pool((2, 3), padding="same"), "MaxPool", {"auto_pad": "SAME_UPPER", "kernel_shape": [2, 3], "strides": [2, 3]}),
        (lambda x: x.avg_pool(3, stride=2, padding="same"), "AveragePool", {"auto_pad": "SAME_UPPER", "kernel_shape": [3, 3], "strides": [2, 2]}),
    ],
)
def test_windows_are_onnx_runtimes(device, ours, op_type, attributes):
    case = op(op_type, IMAGES, FILTERS, group=2, **attributes) if "Conv" in op_type else op(op_type, IMAGES, **attributes)
    close(ours(tw.asarray(IMAGES, device=device)), onnx_runtime(case.model).run(None, {"x0": IMAGES})[0])


@pytest.mark.parametrize("method, antialias", [("nearest", False), ("linear", True), ("cubic", True)])
def test_resize_is_pillows(method, antialias):
    from PIL import Image

    filter = {"nearest": Image.NEAREST, "linear": Image.BILINEAR, "cubic": Image.BICUBIC}[method]
    expected = Image.fromarray(IMAGES[0, 0]).resize((11, 3), filter)
    close(tw.resize(IMAGES[0, 0], (3, 11), method=method, antialias=antialias), expected)


def compilations(device, work):
    before = device._handle.counts()["compilations"]
    work()
    return device._handle.counts()["compilations"] - before


def test_numbers_and_sizes_that_change_compile_nothing_more(device):
    def sweep():
        for size in range(4, 40):
            x = normal(size, 5)
            found = (tw.asarray(x, device=device)[size // 2 :: 2].flatten() * (size / 7) + 1).tanh().mean()
            close(found, np.tanh(x[size // 2 :: 2] * (size / 7) + 1).mean())

    assert compilations(device, sweep) <= 7
    assert compilations(device, sweep) == 0


def test_a_loop_without_eval_settles_on_a_few_programs(device):
    def reading_each_turn():
        x = tw.zeros(3, device=device)
        for turn in range(1, 100):
            x = x + 1
            assert x.sum().item() == 3 * turn

    def reading_at_the_end():
        x, y = tw.zeros(3, "i32", device=device), tw.ones(3, "i32", device=device)
        for _ in range(3000):
            x, y = x + y, y | y
        assert x.tolist() == [3000] * 3

    assert compilations(device, reading_each_turn) <= 5
    if device.id == "cpu":
        assert compilations(device, reading_at_the_end) <= 6


def test_reading_inside_grad_loses_no_gradient():
    def loss(x):
        y = x.exp()
        seen = [(y.stop_gradient() * factor).item() for factor in (1, 2, 3)]
        return y * sum(seen)

    assert tw.grad(loss)(0.0).item() == 6
