"""Activations and norms, each in ONNX and in PyTorch. As a script, it prints their gradients for gradients.json."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

SIZES = [1e-20, 1e-4, 0.5, 1, 3, 6, 17.5, 89, 1e4, 1e30]
WHOLE_RANGE = np.float32([[0, *SIZES, *np.negative(SIZES)]])
UNIT = np.float32([[0, 1e-20, 1e-4, 0.5, 0.5**0.5, 0.999, -1e-4, -(0.5**0.5), -0.999]])
MODERATE = np.float32([[0, 1e-20, 0.5, -1, 17.5, -17.5, 80, -80]])
VECTORS = np.float32([[0, 0, 0, 0], [2, 2, 2, 2], [1, -2, 0, 4], [3e-10, 1e-10, 0, 0], [1e8, -3e8, 5, 0]])
# Names that the ONNX texts may read.
CONSTANTS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "six": 6, "tiny": 1e-8, "ones": [1] * 4, "bessel": 4 / 3}
ROWS = "<axes = [1]>"


@dataclass
class Function:
    # Nodes of opset 17, or of `opset`, from x to y.
    onnx: str
    # An expression in x, `torch` and its `F`.
    pytorch: str
    x: NDArray[np.float32]
    opset: int = 17


def activation(op: str, pytorch: str, x: NDArray[np.float32] = WHOLE_RANGE) -> Function:
    return Function(f"y = {op}(x)", pytorch, x, 20)


FUNCTIONS = {
    "relu": activation("Relu", "F.relu(x)"),
    "relu6": Function("y = Clip(x, zero, six)", "F.relu6(x)", WHOLE_RANGE),
    "leaky_relu": activation("LeakyRelu<alpha = 0.2>", "F.leaky_relu(x, 0.2)"),
    "prelu": Function("y = PRelu(x, half)", "F.prelu(x, x.new_tensor([0.5]))", WHOLE_RANGE),
    "threshold": activation("ThresholdedRelu", "F.threshold(x, 1, 0)"),
    "elu": activation("Elu<alpha = 0.5>", "F.elu(x, 0.5)"),
    "selu": activation("Selu", "F.selu(x)"),
    "celu": activation("Celu<alpha = 0.5>", "F.celu(x, 0.5)"),
    "gelu": activation("Gelu", "F.gelu(x)"),
    "gelu_tanh": activation('Gelu<approximate = "tanh">', "F.gelu(x, approximate='tanh')"),
    "sigmoid": activation("Sigmoid", "x.sigmoid()"),
    "log_sigmoid": Function("s = Sigmoid(x) y = Log(s)", "F.logsigmoid(x)", MODERATE),
    "silu": Function("s = Sigmoid(x) y = Mul(x, s)", "F.silu(x)", WHOLE_RANGE),
    "hard_sigmoid": activation("HardSigmoid<alpha = 0.16666667>", "F.hardsigmoid(x)"),
    "hard_swish": activation("HardSwish", "F.hardswish(x)"),
    "softplus": activation("Softplus", "F.softplus(x)"),
    "mish": activation("Mish", "F.mish(x)"),
    "softsign": activation("Softsign", "F.softsign(x)"),
    "soft_shrink": activation("Shrink<bias = 0.5>", "F.softshrink(x)"),
    "tanh": activation("Tanh", "x.tanh()"),
    "erf": activation("Erf", "x.erf()"),
    "sinh": activation("Sinh", "x.sinh()", MODERATE),
    "cosh": activation("Cosh", "x.cosh()", MODERATE),
    "asinh": activation("Asinh", "x.asinh()"),
    "acosh": activation("Acosh", "x.acosh()", np.float32([[1.001, 2, 89, 1e9, 1e30]])),
    "atanh": activation("Atanh", "x.atanh()", UNIT),
    "asin": activation("Asin", "x.asin()", UNIT),
    "acos": activation("Acos", "x.acos()", UNIT),
    "atan": activation("Atan", "x.atan()"),
    "elu_spelled_out": Function(
        "c = Greater(x, zero) e = Exp(x) m = Sub(e, one) y = Where(c, x, m)", "F.elu(x)", WHOLE_RANGE
    ),
    "softmax": activation("Softmax", "x.softmax(1)", VECTORS),
    "log_softmax": activation("LogSoftmax", "x.log_softmax(1)", VECTORS),
    "log_sum_exp": Function(f"y = ReduceLogSumExp{ROWS}(x)", "x.logsumexp(1, True)", VECTORS),
    "layer_norm": Function("y = LayerNormalization(x, ones)", "F.layer_norm(x, [4])", VECTORS),
    "rms_norm": Function("y = RMSNormalization(x, ones)", "F.rms_norm(x, [4], eps=1e-5)", VECTORS, 23),
    "l1": Function(f"y = ReduceL1{ROWS}(x)", "x.norm(1, 1, True)", VECTORS),
    "l2": Function(f"y = ReduceL2{ROWS}(x)", "x.norm(2, 1, True)", VECTORS),
    "l2_by_powers": Function(
        f"a = Abs(x) p = Pow(a, two) m = ReduceMean{ROWS}(p) y = Pow(m, half)", "x.norm(2, 1, True) / 2", VECTORS
    ),
    "normalize": Function(
        f"n = ReduceL2{ROWS}(x) c = Clip(n, tiny) y = Div(x, c)", "F.normalize(x, eps=1e-8)", VECTORS
    ),
    "std": Function(
        f"m = ReduceMean{ROWS}(x) d = Sub(x, m) s = Mul(d, d) v = ReduceMean{ROWS}(s) u = Mul(v, bessel) y = Sqrt(u)",
        "x.std(1, keepdim=True)",
        VECTORS,
    ),
    "cosine": Function(
        f"n = ReduceL2{ROWS}(x) c = Max(n, tiny) u = Div(x, c) m = ReduceMean{ROWS}(u) y = Mul(m, two)",
        "F.cosine_similarity(x, torch.ones_like(x))[:, None]",
        VECTORS[[0, 1, 2, 4]],
    ),
}


def loss_factors(columns: int) -> NDArray[np.float32]:
    """They differ from column to column, since the sum of a softmax has no gradient."""
    return np.float32(1 + np.arange(columns) % 3)


def main() -> None:
    import torch

    lines = []
    for name, function in FUNCTIONS.items():
        x = torch.tensor(function.x, dtype=torch.float64, requires_grad=True)
        y = eval(function.pytorch, {"x": x, "torch": torch, "F": torch.nn.functional})
        (y * torch.tensor(loss_factors(y.shape[1]))).sum().backward()
        slopes = [float(f"{slope:.6g}") for slope in x.grad.flatten().tolist()]
        lines.append(f'  "{name}": {json.dumps(slopes, allow_nan=False)}')
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
