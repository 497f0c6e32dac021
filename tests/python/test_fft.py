"""Long Fourier transforms, beside NumPy's."""

import numpy as np
import pytest
from onnx import parser

tw = pytest.importorskip("tensorweft")

# A power of two, small factors, a large factor, a prime, and one far past what a matrix could hold.
LENGTHS = [2048, 1500, 2 * 389, 1031, 100_000]


def dft(x, length, **attributes):
    settings = ", ".join(f"{name} = {value}" for name, value in ({"axis": 1} | attributes).items())
    text = f"""<ir_version: 8, opset_import: ["" : 17]> g (float[rows, {x.shape[1]}, {x.shape[2]}] x) => (float[] y) {{
        length = Constant<value_int = {length}>()  y = DFT<{settings}>(x, length) }}"""
    return tw.load(parser.parse_model(text).SerializeToString(), "cpu").run({"x": x})["y"]


def parts_of(values):
    return np.stack([values.real, values.imag], -1).astype(np.float32)


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6 * np.abs(expected).max())


@pytest.mark.parametrize("length", LENGTHS)
def test_a_long_transform_and_its_inverse(length):
    x = np.random.default_rng(length).standard_normal((3, length - 5, 2), np.float32)
    signal = x[..., 0].astype(float) + 1j * x[..., 1]
    assert_near(dft(x, length), parts_of(np.fft.fft(signal, length)))
    assert_near(dft(x, length, inverse=1), parts_of(np.fft.ifft(signal, length)))
    half = np.fft.rfft(signal.real, length)
    assert_near(dft(x[..., :1], length, onesided=1), parts_of(half))
    assert_near(dft(parts_of(half), length, onesided=1, inverse=1)[..., 0], np.fft.irfft(half, length))
