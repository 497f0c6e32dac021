"""The gradients of activations and norms over their whole range, against those recorded from PyTorch."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
from cases import written
from pytorch_gradients import CONSTANTS, FUNCTIONS, loss_factors

tw = pytest.importorskip("tensorweft")
train = tw.train

RECORDED = json.loads(Path(__file__).with_name("gradients.json").read_text())
METHODS: dict[str, Callable[[Any], Any]] = {
    "relu": lambda x: x.relu(),
    "gelu": lambda x: x.gelu(),
    "silu": lambda x: x * x.sigmoid(),
    "log_sigmoid": lambda x: x.sigmoid().log(),
    "elu_spelled_out": lambda x: (x > 0).select(x, x.exp() - 1),
    "softmax": lambda x: x.softmax(),
    "log_softmax": lambda x: x.log_softmax(),
    "layer_norm": lambda x: x.layer_norm(),
    "rms_norm": lambda x: x.rms_norm(),
    "l2": lambda x: (x * x).sum(1).sqrt().unsqueeze(1),
    "std": lambda x: (((x - x.mean(1).unsqueeze(1)) ** 2).sum(1) / 3).unsqueeze(1) ** 0.5,
}


@pytest.fixture(scope="module", params=["cpu", "wgpu"])
def device(request: pytest.FixtureRequest, weft: Callable[..., Any], folder: Path) -> str:
    """The command skips the test if the device is absent."""
    onnx.save(written("(float[1] x) => (float[1] y) { y = Neg(x) }").model, folder / "model.onnx")
    weft("inspect", folder, "--device", request.param)
    return request.param


def assert_as_recorded(name: str, layer: Any, device: str) -> None:
    """One step of SGD at the rate 1 takes the gradient from an offset of zeros."""
    x = FUNCTIONS[name].x

    def shifted(x: Any, scope: Any) -> Any:
        return scope.apply("function", layer, x + scope.weight("offset", x.shape, train.Init.constant(0)))

    def loss(y: Any, _: Any) -> Any:
        # The value is beside the point, and must be finite for the step to count.
        terms = y * loss_factors(y.shape[1])
        return (terms - terms.stop_gradient()).sum()

    trainer = train.Trainer(shifted, x, loss=loss, optimizer=train.Optimizer.sgd(1), device=device, only="offset")
    trainer.step(x, x)
    found = -np.asarray(trainer.weights()["offset"])
    np.testing.assert_allclose(found.ravel(), RECORDED[name], rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_imported_op(tmp_path: Path, name: str, device: str) -> None:
    function = FUNCTIONS[name]
    constants = {constant: np.float32(value) for constant, value in CONSTANTS.items()}
    text = f"(float[n, k] x) => (float[n, m] y) {{ {function.onnx} }}"
    onnx.save(written(text, opset=function.opset, **constants).model, tmp_path / "model.onnx")
    assert_as_recorded(name, train.load_layer(tmp_path / "model.onnx"), device)


@pytest.mark.parametrize("name", METHODS)
def test_methods_of_tensors(name: str, device: str) -> None:
    assert_as_recorded(name, METHODS[name], device)


def test_only_the_root_of_a_sum_of_squares_is_flat_at_zero() -> None:
    (slope,) = tw.grad(lambda x: x.sqrt().sum(), [np.float32([0, 4])])
    assert slope.numpy().tolist() == [np.inf, 0.25]
