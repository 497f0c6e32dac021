"""A device that set-up has installed, and that cannot be found, fails its tests."""

import installed
import onnx
import pytest
from cases import written


@pytest.mark.parametrize("is_recorded, outcome", [(False, pytest.skip.Exception), (True, pytest.fail.Exception)])
def test_a_missing_adapter_is_a_skip_only_if_none_was_installed(weft, tmp_path, monkeypatch, is_recorded, outcome):
    monkeypatch.setattr(installed, "RECORDS", tmp_path)
    if is_recorded:
        (tmp_path / "lavapipe").touch()
    onnx.save(written("(float[2] x) => (y) { y = Neg(x) }").model, tmp_path / "model.onnx")
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as ended:
        weft("bench", tmp_path / "model.onnx", "--device", "wgpu:99")
    assert ended.type is outcome
