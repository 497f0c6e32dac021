"""Quantised and half-precision weights, on each kind of kernel that takes them."""

import itertools

import numpy as np
import onnx
import pytest
from cases import MICROSOFT, RNG, assert_right, levels, normal, op, written

BYTES = [np.uint8, np.int8]
INT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)


def steps(*shape):
    """Scales that are powers of two, so that every runtime rounds alike."""
    return np.float32(2.0 ** RNG.integers(-8, -5, shape))


def conversions():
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


def integer_products():
    for (a, b), (m, k, n) in itertools.product(itertools.product(BYTES, BYTES), [(1, 67, 35), (19, 130, 70)]):
        yield op("MatMulInteger", levels(a, m, k), levels(b, k, n), levels(a), levels(b, n), by_standard=True)
        # The evaluator rounds after it adds the zero point, so an odd one would break its ties the other way.
        scales = [steps(), levels(a), levels(b, k, n), steps(), levels(b), np.float32(0.25), levels(a) // 2 * 2]
        yield op("QLinearMatMul", levels(a, 2, m, k), *scales, by_standard=True, opset=21)
    # Two such products overflow the 16 bits in which a processor without VNNI would add them.
    yield op("MatMulInteger", np.full((5, 64), 255, np.uint8), np.tile(np.int8([127, -128]), (64, 9)), by_standard=True)
    yield op("MatMulInteger", levels(np.uint8, 4, 9), levels(np.int8, 9, 3), live=(0, 1), by_standard=True)
    for dtype, (group, size, stride) in itertools.product(
        BYTES, [(1, 3, 1), (1, 1, 2), (1, 5, 2), (2, 3, 1), (6, 3, 2)]
    ):
        x, w = levels(dtype, 2, 6, 9, 8), levels(np.int8, 18, 6 // group, size, size)
        window = {"group": group, "strides": [stride] * 2, "pads": [size // 2] * 4, "by_standard": True}
        yield op("ConvInteger", x, w, levels(dtype), levels(np.int8), **window)
        bias = RNG.integers(-9000, 9000, 18, np.int32)
        yield op(
            "QLinearConv",
            x,
            steps(),
            levels(dtype),
            w,
            steps(18),
            np.zeros(18, np.int8),
            np.float32(0.125),
            np.array(4, dtype),
            bias,
            **window,
        )


def pairs_around_floats():
    for dtype in BYTES:
        ends = {"s": np.float32(1 / 32), "z": np.array(9, dtype), "t": np.float32(0.25)}
        around = "q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) {} r = Relu(p)"
        around += " o = QuantizeLinear(r, t, z) y = DequantizeLinear(o, t, z)"
        body = around.format("b = DequantizeLinear<axis = 0>(w, ws) p = Conv<pads = [1, 1, 1, 1]>(a, b)")
        yield written(
            f"(float[n, 5, h, 7] x) => (float[n, 20, h, 7] y) {{ {body} }}",
            [normal(2, 5, 6, 7)],
            [normal(1, 5, 1, 7)],
            w=levels(np.int8, 20, 5, 3, 3),
            ws=steps(20),
            **ends,
        )
        body = around.format("b = DequantizeLinear<axis = 0>(w, ws, wz) p = Gemm<transB = 1>(a, b)")
        yield written(
            f"(float[n, 50] x) => (float[n, 33] y) {{ {body} }}",
            [normal(7, 50)],
            [normal(1, 50)],
            w=levels(dtype, 33, 50),
            ws=steps(33),
            wz=levels(dtype, 33),
            **ends,
        )
    text = "(float[n, 3, 96] x) => (float[n, 3, 40] y)"
    text += " { b = DequantizeLinear<axis = 0, block_size = 32>(w, ws) y = MatMul(x, b) }"
    for w in [levels(np.int8, 96, 40), RNG.integers(-8, 8, (96, 40)).astype(INT4)]:
        yield written(text, [normal(5, 3, 96)], w=w, ws=steps(3, 40), atol=1e-4)


def blocks():
    for bits, (k, n, block), zeros in itertools.product(
        [4, 8], [(64, 48, 32), (200, 19, 16), (300, 70, 128)], [False, True]
    ):
        count = -(-k // block)
        zero = levels(np.uint8, n * -(-count * bits // 8)) if zeros else None
        weights = [levels(np.uint8, n, count, block * bits // 8), normal(n * count) / 2**bits, zero, None, normal(n)]
        case = op(
            "MatMulNBits", normal(23, k), *weights, K=k, N=n, bits=bits, block_size=block, domain=MICROSOFT, atol=1e-4
        )
        case.runs += [[normal(1, k)], [normal(3, k)], [normal(0, k)]]
        yield case
    table = RNG.integers(-8, 8, (9, 64)).astype(INT4)
    yield op(
        "GatherBlockQuantized", table, [[8, 0, -2]], steps(9, 2), block_size=32, live=(1,), domain=MICROSOFT, opset=21
    )
    yield op(
        "GatherBlockQuantized",
        levels(np.uint8, 9, 32),
        [[8, 0]],
        steps(9, 2),
        levels(np.uint8, 9, 1),
        block_size=32,
        live=(1,),
        domain=MICROSOFT,
    )


def halves():
    for m in [1, 21]:
        yield op("MatMul", normal(m, 70).astype(np.float16), (normal(70, 37) / 8).astype(np.float16), atol=2e-3)


def of_onnx_runtime():
    """Weights have 7 bits, so that ONNX Runtime's own sums do not saturate."""
    w, x = levels(np.int8, 40, 19) // 2, levels(np.uint8, 2, 3, 4, 40)
    given, made, own = [np.float32(1 / 32), np.uint8(120)], [np.float32(1 / 16), np.uint8(100)], {"domain": MICROSOFT}
    yield op("DynamicQuantizeMatMul", normal(2, 5, 40), w, steps(19), np.zeros(19, np.int8), normal(19), **own)
    yield op("MatMulIntegerToFloat", x[0], w, steps(), steps(19), np.uint8(3), None, normal(19), **own)
    yield op(
        "QGemm",
        x[0, 0],
        *given,
        w.T.copy(),
        steps(19),
        np.zeros(19, np.int8),
        RNG.integers(-999, 999, 19, np.int32),
        *made,
        transB=1,
        **own,
    )
    for each in [(2,), (2, 24)]:
        matrices, parameters = (
            [levels(np.int8, 2, n, 24) // 2 for n in (4, 6)],
            [steps(*each), np.zeros(each, np.int8)] * 2,
        )
        cell = {"hidden_size": 6, "direction": "bidirectional", "outputs": ["y", "h", "c"]}
        yield op(
            "DynamicQuantizeLSTM", normal(5, 1, 4), *matrices, normal(2, 48), *[None] * 4, *parameters, **cell, **own
        )
    for name in ["QLinearAdd", "QLinearMul"]:
        yield op(name, x, *given, levels(np.uint8, 40), np.float32(0.0213), np.uint8(7), *made, **own)
    yield op("QLinearSigmoid", x, *given, np.float32(1 / 255), np.uint8(0), **own)
    yield op("QLinearLeakyRelu", x, *given, *made, alpha=0.25, **own)
    yield op("QLinearGlobalAveragePool", x, *given, np.float32(0.0071), np.uint8(100), channels_last=1, **own)
    yield op("QLinearAveragePool", x, *given, np.float32(0.0371), np.uint8(100), kernel_shape=[3, 3], **own)
    yield op("QLinearConcat", *made, x, *given, x, *made, axis=1, live=(2,), **own)


@pytest.mark.parametrize("place", ["cpu", "avx512", "avx2", "portable", "wgpu"])
@pytest.mark.parametrize(
    "family", [conversions, integer_products, pairs_around_floats, blocks, halves, of_onnx_runtime]
)
def test_each_case_is_right(weft, folder, family, place):
    assert_right(weft, folder, family, place)
