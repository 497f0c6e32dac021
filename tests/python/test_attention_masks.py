"""Causal masks as ONNX files spell them: each becomes attention's own band, and gives ONNX Runtime's results."""

from collections.abc import Iterator

import numpy as np
import pytest
from cases import MICROSOFT, Case, assert_right, normal, op, written

LOWEST = np.finfo(np.float32).min
TOKENS = 70
WEIGHTS = {
    "lowest": LOWEST,
    "zero": np.float32(0),
    "one": np.int64(1),
    "origin": np.int64([0, 0]),
    "triangle": np.tril(np.ones((300, 300), bool)),
}


def exported(masking: str) -> Case:
    """`masking` makes `masked` of `scores`. The first item is padded on the left, so some queries see only padding."""
    ports = ", ".join(f"float[2, t, 8] {name}" for name in "qkv")
    text = f"""({ports}, bool[2, 1, t] kept) => (y) {{
        transposed = Transpose <perm = [0, 2, 1]> (k)
        scores = MatMul(q, transposed)
        square = Shape <start = 1> (scores)
        {masking}
        weights = Softmax(masked)
        y = MatMul(weights, v)
    }}"""
    kept = np.stack([np.arange(TOKENS) >= 9, np.arange(TOKENS) < 50])[:, None]
    return written(text, [*normal(3, 2, TOKENS, 8), kept], **{name: x for name, x in WEIGHTS.items() if name in text})


def causal_masks() -> Iterator[Case]:
    yield exported("full = Expand(lowest, square) mask = Trilu(full, one) masked = Add(scores, mask)")
    yield exported("seen = Slice(triangle, origin, square) both = And(seen, kept) masked = Where(both, scores, lowest)")
    yield exported("""seen = Slice(triangle, origin, square)
        causal = Where(seen, scores, lowest)
        padding = Where(kept, zero, lowest)
        masked = Add(causal, padding)""")
    attributes = {"num_heads": 2, "domain": MICROSOFT}
    yield op("MultiHeadAttention", *normal(3, 2, TOKENS, 32), live=range(3), unidirectional=1, **attributes)
    lengths = [np.int32([TOKENS - 1]), np.int32(TOKENS)]
    operands = [normal(1, TOKENS, 32), *normal(2, 1, TOKENS, 16), *normal(2, 1, 1, 0, 16), *lengths]
    window = {"kv_num_heads": 1, "local_window_size": 20, "outputs": ("y", "keys", "values")}
    yield op("GroupQueryAttention", *operands, live=range(5), **window, **attributes)


@pytest.mark.parametrize("device", ["cpu", "wgpu"])
def test_each_is_a_band_and_is_right(weft, folder, device):
    assert_right(weft, folder, causal_masks, device)
    for case in (folder / causal_masks.__name__).iterdir():
        launches = weft("inspect", case, "--device", device)["launches"]
        assert any("causal=" in launch["summary"] for launch in launches), case.name
