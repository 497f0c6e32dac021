"""Small classifiers in the forms that exporters give them, and data that they can learn."""

import numpy as np
import onnx
from cases import onnx_runtime, written

ENDINGS = {
    "logits": "y = Identity(z)",
    "softmax": "y = Softmax(z)",
    "by_hand": "e = Exp(z) total = ReduceSum(e, one) y = Div(e, total)",
    "sigmoid": "y = Sigmoid(z)",
}


def classifier(path, ending="logits", batch="n", filters=6):
    rng, classes = np.random.default_rng(1), 1 if ending == "sigmoid" else 3
    shapes = {"conv.w": (filters, 1, 3, 3), "conv.b": (filters,), "fc.w": (classes, filters * 9), "fc.b": (classes,)}
    weights = {name: np.float32(rng.normal(size=shape) * 0.2) for name, shape in shapes.items()}
    weights |= {
        name: np.full(filters, value, np.float32) for name, value in [("g", 1), ("b", 0), ("mean", 0.1), ("var", 2)]
    }
    text = f"""(float[{batch}, 1, 8, 8] x) => (float[{batch}, {classes}] y) {{
        c = Conv(x, "conv.w", "conv.b") n = BatchNormalization(c, g, b, mean, var) r = Relu(n)
        p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r) f = Reshape(p, flat)
        z = Gemm<transB = 1>(f, "fc.w", "fc.b") {ENDINGS[ending]}
    }}"""
    onnx.save(written(text, flat=[-1 if batch == "n" else batch, filters * 9], one=[1], **weights).model, path)
    return path


def stripes(path, classes=3, count=300, **changed):
    """The label says which row of the image is bright."""
    rng, arrays = np.random.default_rng(2), {}
    for part, size in [("train", count), ("test", 100)]:
        x, y = rng.normal(size=(size, 1, 8, 8)) * 0.6, rng.integers(0, classes, size)
        x[np.arange(size), 0, 1 + 2 * y] += 1
        arrays |= {f"x_{part}": np.float32(x), f"y_{part}": y}
    arrays |= {name: change(arrays[name]) for name, change in changed.items()}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})
    return path


def score(model, x, y):
    """The accuracy in ONNX Runtime."""
    session = onnx_runtime(onnx.load(model))
    (port,) = session.get_inputs()
    batches = np.split(x, len(x) // port.shape[0]) if isinstance(port.shape[0], int) else [x]
    found = np.concatenate([session.run(None, {port.name: batch})[0] for batch in batches])
    return float(np.mean((found[:, 0] > 0.5 if found.shape[1] == 1 else found.argmax(1)) == y))


def weights_of(path):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
