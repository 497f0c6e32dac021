"""`weft compare`."""

import numpy as np
import onnx
from cases import written
from language_models import save


def test_devices_agree_on_a_decoder(weft, tmp_path):
    report = weft("compare", save(tmp_path, "joined"), "--device", "wgpu", "--against", "cpu")
    assert (report["agree"], report["first_divergence"], report["against"]) == (True, None, "cpu")
    assert report["values_compared"] == len(onnx.load(tmp_path / "model.onnx").graph.node)


def test_the_first_node_that_diverges_is_named(weft, tmp_path):
    """The devices add in different orders, so they lose different small terms beside the large ones."""
    text = "(float[1, 4096] x) => (float[1, 1] y) { [flip] a = Neg(x) [total] b = MatMul(a, w) [last] y = Abs(b) }"
    onnx.save(written(text, w=np.ones((4096, 1), np.float32)).model, tmp_path / "model.onnx")
    rng = np.random.default_rng(1)
    terms = np.float32(rng.normal(size=2048) * 10.0 ** rng.integers(0, 9, 2048))
    np.save(tmp_path / "x.npy", rng.permutation(np.concatenate([terms, -terms]))[None])
    flags = [tmp_path, "--input", tmp_path / "x.npy"]
    ours, theirs = (
        weft("run", *flags, "--device", device)["outputs"][0]["leading_values"][0] for device in ["wgpu", "cpu"]
    )
    report = weft("compare", *flags, "--device", "wgpu", statuses=(1,))
    assert report["first_divergence"]["node"] == 'node "total" (MatMul), output "b"'
    assert (report["first_divergence"]["max_error"], report["values_compared"]) == (abs(ours - theirs), 1)
    assert report["output_divergence"]["output"] == "y"
