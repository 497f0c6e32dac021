"""The ops of the domain com.microsoft that take floats, against ONNX Runtime, which defines them."""

import itertools

import numpy as np
import pytest
from cases import MICROSOFT, RNG, assert_right, normal, op, quantised
from onnx import TensorProto, helper

WITH_KV_CACHE = ["y", "keys", "values"]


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


def activated():
    settings = {"Relu": [], "Tanh": [], "LeakyRelu": [0.2], "Clip": [-1.0, 2.0], "HardSigmoid": [0.3, 0.4]}
    for name, numbers in settings.items():
        common = {"activation": name, "domain": MICROSOFT, **({"activation_params": numbers} if numbers else {})}
        yield op(
            "FusedConv", normal(2, 3, 5, 5), normal(4, 3, 3, 3), normal(4), normal(2, 4, 3, 3), live=(0, 3), **common
        )
    yield op(
        "FusedGemm",
        normal(2, 5),
        normal(5, 3),
        normal(3),
        activation="LeakyRelu",
        activation_alpha=0.3,
        domain=MICROSOFT,
    )
    for name, numbers in {
        "Elu": [0.7],
        "Selu": [1.2, 0.8],
        "Softplus": [],
        "Softsign": [],
        "ThresholdedRelu": [0.4],
    }.items():
        given = dict(zip(["activation_alpha", "activation_gamma"], numbers))
        yield op("FusedGemm", normal(2, 5), normal(5, 3), activation=name, domain=MICROSOFT, **given)
    # Small weights, since ONNX Runtime's sums of large ones saturate on some processors.
    operands = (
        quantised(np.uint8, 2, 3, 8),
        quantised(np.int8, 8, 24) // 4,
        normal(24),
        np.float32(0.01),
        normal(24) / 30,
    )
    yield op("QAttention", *operands, np.int32([3, 2]), np.uint8(120), num_heads=2, live=(0, 5), domain=MICROSOFT)
    sides = [
        quantised(np.uint8, 9),
        np.float32(0.13),
        np.uint8(9),
        quantised(np.uint8, 9),
        np.float32(0.21),
        np.uint8(70),
    ]
    yield op("QLinearWhere", normal(9) > 0, *sides, np.float32(0.17), np.uint8(80), live=(0, 1, 4), domain=MICROSOFT)


def masks():
    for queries, keys in [(2, 5), (5, 2)]:
        qkv = normal(2, queries, 8), *normal(2, 2, keys, 8)
        yield op("MultiHeadAttention", *qkv, num_heads=2, unidirectional=1, live=(0, 1, 2), domain=MICROSOFT)
    # The standard's op, with padding on the left: the first query may see nothing.
    yield op(
        "Attention",
        *normal(3, 1, 2, 3, 4),
        np.array([[False, True, True]] * 3),
        is_causal=1,
        opset=23,
        live=(0, 1, 2, 3),
    )


def embeddings():
    ids, segments, mask = (
        np.int32([[3, 0, 6], [1, 1, 2]]),
        np.int32([[0, 1, 1], [0, 0, 1]]),
        np.int32([[1, 1, 0], [1, 1, 1]]),
    )
    tables = [normal(7, 8), normal(5, 8), normal(2, 8), *normal(2, 8)]
    yield op(
        "EmbedLayerNormalization",
        ids,
        segments,
        *tables,
        mask,
        outputs=["y", "counts", "sum"],
        live=(0, 1, 7),
        domain=MICROSOFT,
    )
    for interleaved, positions in itertools.product([0, 1], [np.array([2]), RNG.integers(0, 9, (2, 5))]):
        common = {"interleaved": interleaved, "live": (0, 1), "domain": MICROSOFT}
        yield op("RotaryEmbedding", normal(2, 5, 24), positions, *normal(2, 9, 4), **common)
        yield op(
            "RotaryEmbedding",
            normal(2, 3, 5, 8),
            positions,
            *normal(2, 9, 2),
            rotary_embedding_dim=4,
            num_heads=3,
            **common,
        )


def attention():
    common = {"num_heads": 2, "domain": MICROSOFT}
    x, w, bias = normal(2, 5, 8), normal(8, 48) / 3, normal(48)
    padded = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
    for mask in [None, np.int32([3, 5]), np.int32([4, 5, 1, 0]), padded, np.tril(np.ones((2, 5, 5), np.int32))]:
        yield op("Attention", x, w, bias, mask, live=(0, 3), **common)
    yield op(
        "Attention", x, w, bias, None, None, normal(2, 2, 5, 5), qkv_hidden_sizes=[12, 12, 24], scale=0.5, **common
    )
    yield op(
        "Attention",
        x,
        w,
        bias,
        None,
        normal(2, 2, 2, 3, 8),
        outputs=["y", "present"],
        unidirectional=1,
        live=(0, 4),
        **common,
    )
    q, k, v = normal(2, 3, 16), normal(2, 5, 16), normal(2, 5, 16)
    for mask in [None, np.int32([3, 5]), padded]:
        yield op("MultiHeadAttention", q, k, v, bias, mask, normal(1, 2, 3, 5), live=(0, 1, 2, 4), **common)
    yield op("MultiHeadAttention", q, *normal(2, 2, 2, 5, 8), live=(0, 1, 2), **common)
    for new in [1, 3]:
        cached = [*normal(3, 2, new, 16), None, None, None, *normal(2, 2, 2, 4, 8)]
        yield op("MultiHeadAttention", *cached, outputs=WITH_KV_CACHE, unidirectional=1, live=(0, 1, 2, 6, 7), **common)


def grouped_attention():
    common = {"num_heads": 4, "kv_num_heads": 2, "domain": MICROSOFT, "live": range(7)}
    settings = [
        {},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1},
        {"local_window_size": 3},
        {"softcap": 1.5},
        {"smooth_softmax": 1},
        {"causal": 0, "qk_output": 0, "k_quant_type": "NONE"},
    ]
    for extra, (batch, new, past) in itertools.product(settings, [(2, 5, 0), (2, 1, 6), (1, 3, 4)]):
        qkv = [normal(batch, new, 64), *normal(2, batch, new, 32)]
        lengths = [np.full(batch, past + new - 1, np.int32), np.int32(past + new)]
        tables = normal(2, 12, 8) if "do_rotary" in extra else []
        yield op(
            "GroupQueryAttention",
            *qkv,
            *normal(2, batch, 2, past, 16),
            *lengths,
            *tables,
            outputs=WITH_KV_CACHE,
            **common,
            **extra,
        )
    yield op(
        "GroupQueryAttention",
        normal(1, 1, 128),
        None,
        None,
        *normal(2, 1, 2, 3, 16),
        np.int32([3]),
        np.int32(4),
        outputs=WITH_KV_CACHE,
        **common,
    )


def shared_cache():
    """GroupQueryAttention with no new keys."""
    common = {"num_heads": 4, "kv_num_heads": 2, "domain": MICROSOFT, "live": range(7)}
    settings = [{}, {"do_rotary": 1}, {"local_window_size": 2}]
    for extra, (queries, totals) in itertools.product(settings, [(1, [6, 4]), (3, [6]), (6, [6])]):
        batch = len(totals)
        qkv = [normal(batch, queries, 64), *normal(2, batch, 0, 32)]
        cache = normal(2, batch, 2, 6, 16)
        cache[:, -1, :, totals[-1] :] = 0
        lengths = [np.int32(totals) - 1, np.int32(6)]
        tables = normal(2, 12, 8) if "do_rotary" in extra else []
        yield op(
            "GroupQueryAttention",
            *qkv,
            *cache,
            *lengths,
            *tables,
            **common,
            **extra,
            outputs=WITH_KV_CACHE,
        )


def spare_cache():
    given = [normal(1, 1, 64), *normal(2, 1, 1, 32), *normal(2, 1, 2, 12, 16), np.int32([4]), np.int32(5)]
    common = {"num_heads": 4, "kv_num_heads": 2, "domain": MICROSOFT, "live": [*range(7), 10]}
    yield op("GroupQueryAttention", *given, None, None, None, normal(1, 4, 1, 5), outputs=WITH_KV_CACHE, **common)


def experts():
    swiglu = {
        "activation_type": "swiglu",
        "swiglu_fusion": 1,
        "swiglu_limit": 1.5,
        "activation_alpha": 1.7,
        "activation_beta": 1.0,
    }
    for tokens in [1, 5]:
        x, routes = normal(tokens, 32), normal(tokens, 4)
        common = {"k": 2, "domain": MICROSOFT, "live": (0, 1), "atol": 1e-4}
        for extra in [{"activation_type": "gelu"}, {"activation_type": "silu", "normalize_routing_weights": 1}, swiglu]:
            width = 128 if extra is swiglu else 64
            layers = [normal(4, width, 32) / 4, normal(4, width), normal(4, 32, 64) / 4, normal(4, 32)]
            yield op("MoE", x, routes, *layers, **common, **extra)
        for bits, blocks in [(4, None), (8, None), (4, 16)]:

            def layer(n, k, bits=bits, block=blocks):
                scales = np.abs(normal(4, n, *([k // block] if block else []))) / 2**bits
                return [quantised(np.uint8, 4, n, k * bits // 8), scales, normal(4, n)]

            sizes = {
                "expert_weight_bits": bits,
                "normalize_routing_weights": 1,
                **({"block_size": blocks} if blocks else {}),
            }
            yield op("QMoE", x, routes, *layer(128, 32), *layer(32, 64), **common, **swiglu, **sizes)


def packed_weights():
    x, sizes = normal(3, 64), {"K": 64, "N": 8, "domain": MICROSOFT, "atol": 1e-4}
    for kind in [0, 1]:
        yield op("MatMulBnb4", x, quantised(np.uint8, 256), np.abs(normal(16)), block_size=32, quant_type=kind, **sizes)
    for groups in [np.arange(64) // 32, RNG.permutation(64) // 32]:
        # With group indices, ONNX Runtime 1.32 ignores zero points that are packed.
        parts = [quantised(np.uint8, 8, 2, 16), normal(16) / 50, 7 + normal(16), groups.astype(np.int32)]
        yield op("MatMulNBits", x, *parts, bits=4, block_size=32, **sizes)
    table = RNG.integers(-8, 8, (32, 32)).astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4))
    for gathered, blocked in [(0, 0), (1, 0)]:
        axes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
        yield op(
            "GatherBlockQuantized", table, np.int32([[1, 30, 17]]), normal(2, 32), live=(1,), domain=MICROSOFT, **axes
        )


FAMILIES = [
    fused,
    activated,
    masks,
    embeddings,
    attention,
    grouped_attention,
    shared_cache,
    spare_cache,
    experts,
    packed_weights,
]


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_case_is_right(weft, folder, family, device):
    assert_right(weft, folder, family, device)
