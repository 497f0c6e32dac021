"""Quantised and half-precision weights, on each kind of kernel that takes them."""

import itertools

import numpy as np
import onnx
import pytest
from cases import MICROSOFT, RNG, assert_right, normal, op, quantised, written

BYTES = [np.uint8, np.int8]
INT4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)


def steps(*shape):
    """Scales that are powers of two, so that every runtime rounds alike."""
    return np.float32(2.0 ** RNG.integers(-8, -5, shape))


def conversions():
    for dtype in [np.uint8, np.int8]:
        scales, zeros = np.float32([0.5, 0.01, 2]), quantised(dtype, 3)
        yield op("QuantizeLinear", np.arange(-45, 45, dtype=np.float32).reshape(2, 3, 15) / 4, scales, zeros)
        yield op("DequantizeLinear", quantised(dtype, 2, 5, 3), scales, zeros, axis=-1)
    yield op("DequantizeLinear", quantised(np.int8, 2, 7), normal(2, 3), axis=1, block_size=3, opset=21)
    for x in [normal(3, 50), np.zeros((2, 2), np.float32)]:
        yield op("DynamicQuantizeLinear", x, outputs=["y", "scale", "zero"])
    # Sums past 2^24, which one f32 matmul would round.
    high = [255 - quantised(np.uint8, *shape) % 4 for shape in [(2, 3, 701), (701, 5)]]
    yield op("MatMulInteger", *high, np.uint8(1), quantised(np.uint8, 5) % 3)


def integer_matmuls():
    for (a, b), (m, k, n) in itertools.product(itertools.product(BYTES, BYTES), [(1, 67, 35), (19, 130, 70)]):
        yield op(
            "MatMulInteger", quantised(a, m, k), quantised(b, k, n), quantised(a), quantised(b, n), by_standard=True
        )
        # The evaluator rounds after it adds the zero point, so an odd one would break its ties the other way.
        scales = [
            steps(),
            quantised(a),
            quantised(b, k, n),
            steps(),
            quantised(b),
            np.float32(0.25),
            quantised(a) // 2 * 2,
        ]
        yield op("QLinearMatMul", quantised(a, 2, m, k), *scales, by_standard=True, opset=21)
    # Two such products overflow the 16 bits in which a processor without VNNI would add them.
    yield op("MatMulInteger", np.full((5, 64), 255, np.uint8), np.tile(np.int8([127, -128]), (64, 9)), by_standard=True)
    yield op("MatMulInteger", quantised(np.uint8, 4, 9), quantised(np.int8, 9, 3), live=(0, 1), by_standard=True)
    for dtype, (group, size, stride) in itertools.product(
        BYTES, [(1, 3, 1), (1, 1, 2), (1, 5, 2), (2, 3, 1), (6, 3, 2)]
    ):
        x, w = quantised(dtype, 2, 6, 9, 8), quantised(np.int8, 18, 6 // group, size, size)
        window = {"group": group, "strides": [stride] * 2, "pads": [size // 2] * 4, "by_standard": True}
        yield op("ConvInteger", x, w, quantised(dtype), quantised(np.int8), **window)
        bias = RNG.integers(-9000, 9000, 18, np.int32)
        yield op(
            "QLinearConv",
            x,
            steps(),
            quantised(dtype),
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
            w=quantised(np.int8, 20, 5, 3, 3),
            ws=steps(20),
            **ends,
        )
        body = around.format("b = DequantizeLinear<axis = 0>(w, ws, wz) p = Gemm<transB = 1>(a, b)")
        yield written(
            f"(float[n, 50] x) => (float[n, 33] y) {{ {body} }}",
            [normal(7, 50)],
            [normal(1, 50)],
            w=quantised(dtype, 33, 50),
            ws=steps(33),
            wz=quantised(dtype, 33),
            **ends,
        )
    text = "(float[n, 3, 96] x) => (float[n, 3, 40] y)"
    text += " { b = DequantizeLinear<axis = 0, block_size = 32>(w, ws) y = MatMul(x, b) }"
    for w in [quantised(np.int8, 96, 40), RNG.integers(-8, 8, (96, 40)).astype(INT4)]:
        yield written(text, [normal(5, 3, 96)], w=w, ws=steps(3, 40), atol=1e-4)


def blocks():
    for bits, (k, n, block), zeros in itertools.product(
        [4, 8], [(64, 48, 32), (200, 19, 16), (300, 70, 128)], [False, True]
    ):
        count = -(-k // block)
        zero = quantised(np.uint8, n * -(-count * bits // 8)) if zeros else None
        weights = [quantised(np.uint8, n, count, block * bits // 8), normal(n * count) / 2**bits, zero, None, normal(n)]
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
        quantised(np.uint8, 9, 32),
        [[8, 0]],
        steps(9, 2),
        quantised(np.uint8, 9, 1),
        block_size=32,
        live=(1,),
        domain=MICROSOFT,
    )


def halves():
    for m in [1, 21]:
        yield op("MatMul", normal(m, 70).astype(np.float16), (normal(70, 37) / 8).astype(np.float16), atol=2e-3)
        x, scales = normal(m, 96).astype(np.float16), steps(40 * 3).astype(np.float16)
        sizes = {"K": 96, "N": 40, "bits": 4, "block_size": 32}
        yield op("MatMulNBits", x, quantised(np.uint8, 40, 3, 16), scales, **sizes, domain=MICROSOFT, atol=2e-3)
        text = "(float16[n, 96] x) => (float16[n, 40] y) { b = DequantizeLinear<axis = 1>(w, ws) y = MatMul(x, b) }"
        case = written(text, [x], w=quantised(np.int8, 96, 40), ws=scales[:40] / 16, atol=4e-3)
        case.by_standard = True
        yield case


def dynamic_layer(n):
    """What ONNX Runtime's dynamic quantisation makes of a linear layer. Weights have 7 bits, as its sums saturate."""
    body = "q, s, z = DynamicQuantizeLinear(x) i = MatMulInteger(q, w, z, wz) f = Cast<to = 1>(i)"
    body += " t = Mul(s, ws) y = Mul(f, t)"
    runs = [[normal(2, 9, 100)], [normal(1, 1, 100) + 3], [np.zeros((1, 7, 100), np.float32)]]
    weights = {"w": quantised(np.uint8, 100, 40) // 2, "wz": quantised(np.uint8, *n) // 2, "ws": steps(*n)}
    return written(f"(float[b, n, 100] x) => (float[b, n, 40] y) {{ {body} }}", *runs, **weights)


def dynamic_layers():
    yield from map(dynamic_layer, [(), (40,)])


def of_onnx_runtime():
    """Weights have 7 bits, so that ONNX Runtime's own sums do not saturate."""
    w, x = quantised(np.int8, 40, 19) // 2, quantised(np.uint8, 2, 3, 4, 40)
    given, made = [np.float32(1 / 32), np.uint8(120)], [np.float32(1 / 16), np.uint8(100)]
    contrib = {"domain": MICROSOFT}
    yield op("DynamicQuantizeMatMul", normal(2, 5, 40), w, steps(19), np.zeros(19, np.int8), normal(19), **contrib)
    yield op("MatMulIntegerToFloat", x[0], w, steps(), steps(19), np.uint8(3), None, normal(19), **contrib)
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
        **contrib,
    )
    for each in [(2,), (2, 24)]:
        matrices, parameters = (
            [quantised(np.int8, 2, n, 24) // 2 for n in (4, 6)],
            [steps(*each), np.zeros(each, np.int8)] * 2,
        )
        cell = {"hidden_size": 6, "direction": "bidirectional", "outputs": ["y", "h", "c"]}
        yield op(
            "DynamicQuantizeLSTM",
            normal(5, 1, 4),
            *matrices,
            normal(2, 48),
            *[None] * 4,
            *parameters,
            **cell,
            **contrib,
        )
    for name in ["QLinearAdd", "QLinearMul"]:
        yield op(name, x, *given, quantised(np.uint8, 40), np.float32(0.0213), np.uint8(7), *made, **contrib)
    yield op("QLinearSigmoid", x, *given, np.float32(1 / 255), np.uint8(0), **contrib)
    yield op("QLinearLeakyRelu", x, *given, *made, alpha=0.25, **contrib)
    yield op("QLinearGlobalAveragePool", x, *given, np.float32(0.0071), np.uint8(100), channels_last=1, **contrib)
    yield op("QLinearAveragePool", x, *given, np.float32(0.0371), np.uint8(100), kernel_shape=[3, 3], **contrib)
    yield op("QLinearConcat", *made, x, *given, x, *made, axis=1, live=(2,), **contrib)


@pytest.mark.parametrize("place", ["cpu", "avx512", "avx2", "portable", "wgpu"])
@pytest.mark.parametrize(
    "family", [conversions, integer_matmuls, pairs_around_floats, blocks, halves, dynamic_layers, of_onnx_runtime]
)
def test_each_case_is_right(weft, folder, family, place):
    assert_right(weft, folder, family, place)


def rounded_blocks():
    for m in [1, 3, 70]:
        weights = [quantised(np.uint8, 50, 4, 16), normal(50 * 4) / 16, quantised(np.uint8, 50 * 2)]
        sizes = {"K": 128, "N": 50, "bits": 4, "block_size": 32, "accuracy_level": 4}
        yield op("MatMulNBits", normal(m, 128), *weights, **sizes, domain=MICROSOFT, atol=1e-4)


def test_accuracy_level_4_rounds_as_onnx_runtime_does(weft, folder):
    """Exact activations would be off by a hundred times the tolerance."""
    assert_right(weft, folder, rounded_blocks, "wgpu")


def gpu_plan(weft, folder, case, *flags):
    onnx.save(case.model, folder / "model.onnx")
    return weft("inspect", folder / "model.onnx", "--out", folder / "kernels", *flags)


@pytest.mark.parametrize(
    "dtype, level, rows, language, unit",
    [
        (np.float32, 0, 64, "ptx", "fma"),
        (np.float16, 0, 64, "ptx", "mma"),
        (np.float32, 4, 64, "ptx", "mma"),
        (np.float32, 4, 1, "ptx", "dot"),
        (np.float32, 4, 64, "wgsl", "dot"),
        (np.float32, 0, 64, "wgsl", "fma"),
    ],
)
def test_the_unit_follows_the_models_precision(weft, tmp_path, dtype, level, rows, language, unit):
    operands = [np.zeros((rows, 128), dtype), quantised(np.uint8, 64, 4, 16), steps(64 * 4).astype(dtype)]
    case = op("MatMulNBits", *operands, K=128, N=64, bits=4, block_size=32, accuracy_level=level, domain=MICROSOFT)
    plan = gpu_plan(weft, tmp_path, case, "--emit", language, "--shape", f"x0={rows},128")
    assert [launch["unit"] for launch in plan["launches"] if launch["flops"]] == [unit]


@pytest.mark.parametrize("language, unit", [("ptx", "mma"), ("hip", "mma"), ("wgsl", "dot")])
def test_a_dynamically_quantised_layer_is_three_launches(weft, tmp_path, language, unit):
    plan = gpu_plan(weft, tmp_path, dynamic_layer((40,)), "--emit", language, "--shape", "x=2,64,100")
    assert [launch["unit"] for launch in plan["launches"]] == ["fma", "fma", unit]


@pytest.mark.parametrize("language", ["ptx", "wgsl"])
def test_layers_that_differ_only_in_their_scales_share_a_shader(weft, tmp_path, language):
    layer = "x{1} = QLinearMatMul(x{0}, s{0}, z{0}, w{0}, ws, wz, s{1}, z{1})"
    weights = {f"s{at}": np.float32(0.01 + at / 70) for at in range(4)} | {f"z{at}": np.uint8(at) for at in range(4)}
    weights |= {f"w{at}": quantised(np.int8, 32, 32) for at in range(3)} | {"ws": steps(), "wz": np.int8(0)}
    body = " ".join(layer.format(at, at + 1) for at in range(3))
    case = written(f"(uint8[40, 32] x0) => (uint8[40, 32] x3) {{ {body} }}", **weights)
    kernels = [launch["kernel"] for launch in gpu_plan(weft, tmp_path, case, "--emit", language)["launches"]]
    assert (len(kernels), len(set(kernels))) == (3, 1)
