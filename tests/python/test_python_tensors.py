"""The Python package's tensors, against NumPy and ONNX Runtime."""

import math
import operator

import numpy as np
import pytest
from cases import normal, onnx_runtime, op
from installed import absent

tw = pytest.importorskip("tensorweft")

X, Y, IMAGES, FILTERS = normal(3, 4) * 2, np.abs(normal(4)) + 0.5, normal(2, 4, 7, 7), normal(6, 2, 3, 3)


def peer(op_type, *inputs, opset=20, **attributes):
    case = op(op_type, *inputs, opset=opset, **attributes)
    return onnx_runtime(case.model).run(None, {"x0": inputs[0]})[0]


def assert_alike(found, expected):
    expected = np.asarray(expected)
    assert (found.shape, found.numpy().dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "name",
    ["Abs", "Floor", "Ceil", "Round", "Exp", "Sin", "Cos", "Tanh", "Erf", "Sigmoid", "Gelu", "Relu", "Sqrt", "Log"],
)
def test_elementwise_ops(name):
    assert_alike(getattr(tw.tensor(X), name.lower())(), peer(name, X))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne"])
def test_operators_take_tensors_arrays_and_numbers_on_either_side(name):
    apply, x = getattr(operator, name), np.stack([Y, Y[::-1], np.full(4, 2, np.float32)])
    for given, plain in [(tw.tensor(Y), Y), (Y, Y), (2, np.float32(2)), (Y.tolist(), Y)]:
        assert_alike(apply(tw.tensor(x), given), apply(x, plain))
        assert_alike(apply(given, tw.tensor(x)), apply(plain, x))


@pytest.mark.parametrize(
    "same",
    [
        lambda x: -abs(x) @ Y,
        lambda x: x.sum(),
        lambda x: x.mean(-1) + x.min((0, 1)) * x.max(1),
        lambda x: x.argmax(0),
        lambda x: x.cumsum(1),
        lambda x: x.reshape(2, -1).transpose(),
        lambda x: x.reshape((1, 12)).squeeze(0),
        lambda x: x[-1],
        lambda x: x[..., None, 1:-1],
        lambda x: x[::-2, 5:2],
        lambda x: x[::-2, np.int64(2)],
    ],
)
def test_expressions_read_as_in_numpy(same):
    assert_alike(same(tw.tensor(X)), same(X))


@pytest.fixture(scope="module", params=["cpu", "wgpu"])
def device(request):
    try:
        return tw.Device(request.param)
    except tw.TensorweftError as error:
        absent("lavapipe", error.message)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, np.uint32, np.int32, np.int64, bool])
def test_integers_divide_and_sum_as_in_numpy(device, dtype):
    highest = 1 if dtype is bool else min(np.iinfo(dtype).max, 2**40)
    x = np.array([[highest, highest // 2, highest], [0, 7, 1]]).astype(dtype)
    for same in [
        lambda x: x / 255,
        lambda x: 1000 / x,
        lambda x: x / x[0],
        lambda x: x / x.sum(),
        lambda x: x / x.mean(),
        lambda x: x.sum(),
        lambda x: x.cumsum(1),
        lambda x: x.mean(0),
        lambda x: x * 2.0,
        lambda x: 0.5 - x,
        lambda x: x < 0.5,
        lambda x: x < 2**62,
        lambda x: x > -(2**62),
        lambda x: x >= 2**62,
        lambda x: x == -(2**62),
    ]:
        with np.errstate(all="ignore"):
            found, expected = same(tw.tensor(x).to(device)).numpy(), np.asarray(same(x))
        np.testing.assert_allclose(found, expected, rtol=1e-6 if found.dtype == np.float32 else 1e-14)
        assert found.dtype == expected.dtype or (found.dtype, x.itemsize <= 2) == (np.float32, True)


def test_bytes_divide_into_f32():
    pixels = tw.tensor([200, 100, 255], "u8")
    assert [(pixels / 255).dtype, pixels.mean().dtype, (pixels + 1).dtype] == ["f32", "f32", "u8"]


def test_the_other_ops():
    x, images, pads = tw.tensor(X), tw.tensor(IMAGES), {"pads": [1] * 4, "strides": [2, 2]}
    pairs = [
        (x.minimum(Y).maximum(-1), np.maximum(np.minimum(X, Y), -1)),
        (x.sqrt().is_nan(), X < 0),
        ((x > 0).select(1, x), np.where(X > 0, 1, X)),
        ((x > 0).select(1, 0.5), np.float32(np.where(X > 0, 1, 0.5))),
        (x.take(1, [3, -4]), X[:, [3, 0]]),
        (x.slice(-1, 1).unsqueeze(0).broadcast_to(2, 3, 3), np.stack([X[:, 1:]] * 2)),
        (images.permute(0, -1, 1, 2), IMAGES.transpose(0, 3, 1, 2)),
        (tw.concat([x, X], 1).cast(np.int8), np.hstack([X, X]).astype(np.int8)),
        (tw.arange(3) + tw.full(2**60 + 1, [3], "i64"), np.arange(3) + 2**60 + 1),
        (x.softmax(0), peer("Softmax", X, axis=0)),
        (x.log_softmax(), peer("LogSoftmax", X)),
        (x.layer_norm(0.1), peer("LayerNormalization", X, np.ones(4, np.float32), epsilon=0.1)),
        (x.rms_norm(0.1), X / np.sqrt((X * X).mean(1, keepdims=True) + np.float32(0.1))),
        (x.attention(X, X, Y[:3]), peer("Softmax", X @ X.T / 2 + Y[:3]) @ X),
        (
            images.conv(FILTERS, stride=2, padding=1, dilation=3, groups=2),
            peer("Conv", IMAGES, FILTERS, dilations=[3, 3], group=2, **pads),
        ),
        (images.max_pool(3, stride=2, padding=1), peer("MaxPool", IMAGES, kernel_shape=[3, 3], **pads)),
        (images.avg_pool(2), peer("AveragePool", IMAGES, kernel_shape=[2, 2], strides=[2, 2])),
    ]
    for found, expected in pairs:
        assert_alike(found, expected)


def test_making_and_reading(tmp_path):
    made = [tw.tensor(1.5), tw.tensor([[1]]), tw.tensor([True]), tw.tensor(np.ones(1)), tw.tensor([1], "i8")]
    made += [tw.tensor([1], "bf16"), tw.tensor(X, np.float16), tw.tensor(np.uint16(3))]
    assert [each.dtype for each in made] == ["f32", "i64", "bool", "f64", "i8", "bf16", "f16", "u16"]
    assert (float(made[0]), int(made[1]), bool(made[2]), [len(row) for row in made[6]]) == (1.5, 1, True, [4] * 3)
    source = np.zeros(10_000, np.float32)
    copy = tw.tensor(source)
    source += 1
    tw.save_tensors(tmp_path / "both.npz", {"copy": copy, "x": X})
    assert not np.load(tmp_path / "both.npz")["copy"].any()
    assert_alike(tw.load_tensors(tmp_path / "both.npz")["x"], X)


def test_the_composed_ops_are_numpys(device):
    x, window = normal(2, 24), np.float32(np.hanning(8))
    on = tw.tensor(x).to(device)
    assert_alike(on.sort(), np.sort(x))
    assert_alike(on.argsort(0), np.argsort(x, 0))
    assert_alike(on.top_k(3), -np.sort(-x)[:, :3])
    assert_alike(on.arg_top_k(3), np.argsort(-x)[:, :3])
    assert_alike(tw.einsum("ij,kj->ki", on, x * 2), np.einsum("ij,kj->ki", x, x * 2))
    assert_alike(on.slice(-1, -5).permute(-1, 0), x[:, -5:].T)
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(x, 8, 1)[:, ::4] * window)
    assert_alike(on.stft(window, 4), np.float32(np.stack([spectra.real, spectra.imag], -1)))
    places = (np.arange(7) + 0.5) * 24 / 7 - 0.5
    assert_alike(on.resize(7), np.float32([np.interp(places, np.arange(24), row) for row in x]))


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: x @ x, "[3, 4]"),
        (lambda x: x.reshape(5, -1), "[3, 4] cannot become [5, -1]"),
        (lambda x: x.reshape(-1, -1), "negative"),
        (lambda x: x.sum(2), "axis"),
        (lambda x: x.cast("f31"), "cannot hold f31"),
        (lambda x: x.cast("u8") + 300, "300 is not a value of u8"),
        (lambda x: x.cast("i32") ** -1, "cannot be raised to the power -1"),
        (lambda x: tw.tensor([300], "u8"), "holds 300"),
        (lambda x: tw.tensor(["a"]), "give an array of numbers"),
        (lambda x: tw.grad(lambda x: x, [x]), "a gradient is of one number"),
        (lambda x: tw.grad(lambda x: 1.0, [x]), "gave a float"),
        (lambda x: tw.grad(lambda x: x * x.sum().item(), [x]), "cannot be read inside"),
        (lambda x: tw.grad(tw.Tensor.sum, x), "as in [x]"),
    ],
)
def test_an_op_raises_at_once(call, words):
    with pytest.raises(tw.TensorweftError) as raised:
        call(tw.tensor(X))
    assert words in str(raised.value)


def test_gradients_of_any_order():
    value, slopes = tw.value_and_grad(lambda x, y: (x.sin() * y * y.stop_gradient()).sum(), [X, Y])
    tw.eval_all([value, *slopes])
    for found, expected in zip([value, *slopes], [(np.sin(X) * Y * Y).sum(), np.cos(X) * Y * Y, np.sin(X).sum(0) * Y]):
        assert_alike(found, expected)
    (curvature,) = tw.grad(lambda x: tw.grad(lambda x: x.sin(), [x])[0], [1.0])
    assert curvature.item() == pytest.approx(-math.sin(1))
    with pytest.raises(ZeroDivisionError):
        tw.grad(lambda x: 1 / 0, [X])
