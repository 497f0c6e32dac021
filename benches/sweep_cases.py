"""Single ONNX ops over dtypes, axes and layouts, for `sweep.py`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOATS = ["float32", "float16", "float64"]
NUMBERS = [*FLOATS, "int32", "int64", "uint8"]
UNARY = "Abs Neg Sign Floor Ceil Round Reciprocal Exp Sin Cos Tan Atan Sinh Cosh Asinh Tanh Erf Sigmoid Relu LeakyRelu"
UNARY += " Elu Selu Celu Gelu HardSigmoid HardSwish Mish Softplus Softsign ThresholdedRelu Shrink IsNaN IsInf"
BINARY = "Add Sub Mul Div Min Max Equal Less GreaterOrEqual"
REDUCTIONS = "Sum Mean Max Min Prod L1 L2 SumSquare LogSumExp"


@dataclass
class Constant:
    value: Any


@dataclass
class Permuted:
    """An input that goes through a Transpose first."""

    value: NDArray[Any]
    order: tuple[int, ...]


@dataclass
class Case:
    op: str
    variant: str
    inputs: list[NDArray[Any] | Constant | Permuted | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


class Cases:
    """Those of one size: a matrix has `side`² elements, and so has a batch of images."""

    def __init__(self, side: int) -> None:
        self.side = side
        self.matrix = (side, side)
        self.image = (1, 16, side // 4, side // 4)
        self.rng = np.random.default_rng(0)

    def draw(self, shape: tuple[int, ...], dtype: str = "float32", low: float = -2, high: float = 2) -> NDArray[Any]:
        if dtype in FLOATS:
            return self.rng.uniform(low, high, shape).astype(dtype)
        return self.rng.integers(0 if dtype == "bool" else 1, 2 if dtype == "bool" else 100, shape).astype(dtype)

    def indices(self, shape: tuple[int, ...]) -> NDArray[Any]:
        return self.rng.integers(0, self.side, shape)

    def all(self) -> Iterator[Case]:
        for group in self.maps, self.reductions, self.movements, self.searches, self.products, self.images:
            yield from group()

    def maps(self) -> Iterator[Case]:
        for dtype in FLOATS:
            yield from (Case(op, dtype, [self.draw(self.matrix, dtype)]) for op in UNARY.split())
            yield from (Case(op, dtype, [self.draw(self.matrix, dtype, 1, 9)]) for op in ["Log", "Sqrt", "Acosh"])
            yield from (Case(op, dtype, [self.draw(self.matrix, dtype, -0.9, 0.9)]) for op in ["Asin", "Acos", "Atanh"])
            yield Case("Pow", dtype, [self.draw(self.matrix, dtype, 1, 9), self.draw(self.matrix, dtype)])
            yield Case("Pow", f"{dtype} square", [self.draw(self.matrix, dtype), Constant(np.array(2, dtype))])
        for dtype in NUMBERS:
            pair = [self.draw(self.matrix, dtype), self.draw(self.matrix, dtype, 1, 2)]
            yield from (Case(op, dtype, [*pair]) for op in BINARY.split())
            yield Case("Mod", dtype, [*pair], {"fmod": int(dtype in FLOATS)})
            yield Case("Add", f"{dtype} row", [pair[0], pair[1][0]])
            yield Case("Add", f"{dtype} column", [pair[0], pair[1][:, :1].copy()])
            yield Case("Where", dtype, [self.draw(self.matrix, "bool"), *pair])
            yield Case("Clip", dtype, [pair[0], Constant(np.array(1, dtype)), Constant(np.array(2, dtype))])
            for to, number in {"float32": 1, "uint8": 2, "int32": 6, "int64": 7, "float16": 10, "float64": 11}.items():
                if to != dtype:
                    yield Case("Cast", f"{dtype} to {to}", [pair[1]], {"to": number})
        for ops, dtype in ("And Or Xor", "bool"), ("BitwiseAnd BitwiseXor", "int32"):
            yield from (Case(op, dtype, [self.draw(self.matrix, dtype) for _ in "ab"]) for op in ops.split())
        yield Case("Not", "bool", [self.draw(self.matrix, "bool")])
        scale = [Constant(np.float32(0.02)), Constant(np.uint8(128))]
        yield Case("QuantizeLinear", "uint8", [self.draw(self.matrix), *scale])
        yield Case("DequantizeLinear", "uint8", [self.draw(self.matrix, "uint8"), *scale])
        yield Case("DynamicQuantizeLinear", "uint8", [self.draw(self.matrix)], outputs=3)

    def reductions(self) -> Iterator[Case]:
        for dtype in [*FLOATS, "int32", "int64"]:
            x = self.draw(self.matrix, dtype)
            near_one = self.draw(self.matrix, dtype, 0.99, 1.01) if dtype in FLOATS else np.ones_like(x)
            for axis in 0, 1:
                variant = f"{dtype} axis {axis}"
                for op in REDUCTIONS.split() if dtype in FLOATS else ["Sum", "Max"]:
                    yield Case(f"Reduce{op}", variant, [near_one if op == "Prod" else x, Constant([axis])])
                yield Case("CumSum", variant, [x, Constant(axis)])
                yield from (Case(op, variant, [x], {"axis": axis}) for op in ["ArgMax", "ArgMin"])
                if dtype in FLOATS:
                    yield from (Case(op, variant, [x], {"axis": axis}) for op in ["Softmax", "LogSoftmax", "Hardmax"])
                    yield Case("LpNormalization", variant, [x], {"axis": axis})
            yield Case("ReduceSum", f"{dtype} all", [x])
            yield Case("ArgMax", f"{dtype} rows of 16", [x.reshape(-1, 16)], {"axis": 1})
            if dtype in FLOATS:
                yield Case("LayerNormalization", dtype, [x, Constant(x[0]), Constant(x[1])])
                yield Case("Softmax", f"{dtype} rows of 4", [x.reshape(-1, 4)])

    def movements(self) -> Iterator[Case]:
        side = self.side
        for dtype in NUMBERS:
            x = self.draw(self.matrix, dtype)
            image = x.reshape(self.image)
            yield Case("Transpose", dtype, [x])
            yield Case("Transpose", f"{dtype} to channels-last", [image], {"perm": [0, 2, 3, 1]})
            yield Case("Transpose", f"{dtype} of heads", [image], {"perm": [0, 2, 1, 3]})
            pixels = self.draw((1, side // 2, side // 2, 3), dtype)
            yield Case("Transpose", f"{dtype} from RGB", [pixels], {"perm": [0, 3, 1, 2]})
            yield Case("Tile", dtype, [x[: side // 2, : side // 2].copy(), Constant([2, 2])])
            yield Case("Expand", dtype, [x[:, :1].copy(), Constant(self.matrix)])
            yield Case("Trilu", dtype, [x])
            for axis in 0, 1:
                variant = f"{dtype} axis {axis}"
                yield Case("Concat", variant, [x, x.copy()], {"axis": axis})
                yield Case("Split", variant, [x], {"axis": axis, "num_outputs": 2}, 2)
                yield Case("Slice", variant, [x, *map(Constant, [[0], [side], [axis], [2]])])
                yield Case("Gather", variant, [x, self.indices((side,))], {"axis": axis})
                yield Case("GatherElements", variant, [x, self.indices(self.matrix)], {"axis": axis})
                order = self.rng.permuted(np.indices(self.matrix)[axis], axis=axis)
                yield Case("ScatterElements", variant, [x, order, x.copy()], {"axis": axis})
            for mode in "constant", "reflect", "edge":
                yield Case("Pad", f"{dtype} {mode}", [image, Constant([0, 0, 1, 1] * 2)], {"mode": mode})
            yield Case("GatherND", dtype, [x, self.indices((side * side // 4, 2))])
            yield Case("ScatterND", dtype, [x, self.rng.permutation(side)[: side // 2, None], x[: side // 2]])
        image = self.draw(self.image)
        yield from (Case(op, "float32", [image], {"blocksize": 2}) for op in ["DepthToSpace", "SpaceToDepth"])
        yield Case("Add", "float32 transposed", [self.draw(self.matrix), Permuted(self.draw(self.matrix), (1, 0))])
        yield Case("OneHot", "float32", [self.indices((side,)), Constant(side), Constant(np.array([0, 1], "float32"))])

    def searches(self) -> Iterator[Case]:
        side = self.side
        for dtype in "float32", "float64", "int64":
            x = self.rng.permutation(side * side).reshape(self.matrix).astype(dtype)
            yield Case("TopK", f"{dtype} 10 of all", [x.ravel(), Constant([10])], outputs=2)
            yield Case("TopK", f"{dtype} a sort", [x, Constant([side])], outputs=2)
            yield from (Case("TopK", f"{dtype} 5 on axis {at}", [x, Constant([5])], {"axis": at}, 2) for at in (0, 1))
        yield Case("NonZero", "bool", [self.draw(self.matrix, "bool")])
        yield Case("Compress", "float32", [self.draw((side * side,)), self.draw((side * side,), "bool")])
        yield Case("Unique", "int64", [self.draw((side * side // 16,), "int64")])
        corners = self.draw((1, 4 * side, 2), low=0, high=100)
        boxes = np.concatenate([corners, corners + 10], 2)
        limits = [Constant([100]), Constant(np.array([0.5], "float32"))]
        yield Case("NonMaxSuppression", "float32", [boxes, self.draw((1, 4, 4 * side)), *limits])

    def products(self) -> Iterator[Case]:
        half = self.side // 2
        for dtype in [*FLOATS, "int32", "int64"]:
            a = self.draw((half, half), dtype)
            b = self.draw((half, half), dtype)
            yield Case("MatMul", dtype, [a, b])
            yield Case("MatMul", f"{dtype} by weights", [a, Constant(b)])
            yield Case("MatMul", f"{dtype} of a vector", [a[0], Constant(b)])
            yield Case("MatMul", f"{dtype} by a vector", [a, b[0]])
            yield Case("MatMul", f"{dtype} batched", [a.reshape(-1, 16, 16), b.reshape(-1, 16, 16)])
            yield Case("MatMul", f"{dtype} transposed", [Permuted(a, (1, 0)), Permuted(b, (1, 0))])
        a = self.draw((half, half))
        yield Case("Gemm", "float32", [a, Constant(a), Constant(a[0])], {"transB": 1})
        yield Case("Einsum", "float32", [a.reshape(2, -1, 8), a.reshape(2, -1, 8)], {"equation": "bki,bkj->bij"})
        weights = Constant(self.draw((half, half), "int8") // 2)
        yield Case("MatMulInteger", "uint8", [self.draw((half, half), "uint8"), weights])
        frame = min(self.side, 512)
        window = Constant(np.hanning(frame).astype("float32"))
        signal = self.draw((1, self.side * 64, 1))
        yield Case("STFT", "float32", [signal, Constant(frame // 4), window, Constant(frame)], {"onesided": 1})
        yield Case("DFT", "float32", [self.draw((16, self.side * 4, 1))])

    def images(self) -> Iterator[Case]:
        _, channels, height, width = self.image
        window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
        for dtype in "float32", "float16":
            x = self.draw(self.image, dtype)
            ones = [Constant(self.draw((channels,), dtype, 1, 2)) for _ in range(4)]
            yield from (Case(op, dtype, [x], window) for op in ["MaxPool", "AveragePool", "LpPool"])
            yield Case("MaxPool", f"{dtype} with indices", [x], window, 2)
            yield from (Case(op, dtype, [x]) for op in ["GlobalAveragePool", "GlobalMaxPool"])
            yield Case("BatchNormalization", dtype, [x, *ones])
            yield Case("InstanceNormalization", dtype, [x, *ones[:2]])
            yield Case("LRN", dtype, [x], {"size": 5})
            yield Case("PRelu", dtype, [x, Constant(self.draw((channels, 1, 1), dtype))])
            for groups in 1, 4, channels:
                filters = Constant(self.draw((channels, channels // groups, 3, 3), dtype))
                yield Case("Conv", f"{dtype} in {groups} group(s)", [x, filters], {"group": groups, "pads": [1] * 4})
            filters = Constant(self.draw((channels, 8, 4, 4), dtype))
            yield Case("ConvTranspose", dtype, [x, filters], {"strides": [2, 2], "pads": [1] * 4})
        x = self.draw(self.image)
        layouts: dict[str, Any] = {"": x, " channels-last": Permuted(x.transpose(0, 2, 3, 1).copy(), (0, 3, 1, 2))}
        for layout, image in layouts.items():
            for mode in "nearest", "linear", "cubic":
                for scale in 2, 0.75:
                    scales = Constant(np.array([1, 1, scale, scale], "float32"))
                    yield Case("Resize", f"{mode} by {scale}{layout}", [image, None, scales], {"mode": mode})
                grid = self.draw((1, height, width, 2), low=-1.1, high=1.1)
                yield Case("GridSample", f"{mode}{layout}", [image, grid], {"mode": mode})
        corners = self.draw((self.side // 8, 2), low=0, high=height / 2)
        regions = [np.concatenate([corners, corners + height // 3], 1), np.zeros(len(corners), "int64")]
        yield Case("RoiAlign", "float32", [x, *regions], {"output_height": 7, "output_width": 7, "sampling_ratio": 2})
