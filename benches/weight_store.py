"""Print what new image sizes cost ResNet-50 behind a linear Resize, and the resident memory of real models.

It takes the folder that `tests/python/make_models.py` fills, and needs Linux.
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnx
import tensorweft
from onnx import helper, numpy_helper

MEGABYTE = 1e6
SIZES = [(200 + 3 * step, 280 - 2 * step) for step in range(21)]
WARM_RUNS = 5


def resident_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / MEGABYTE


def save_with_resize(resnet: Path, path: Path, by_scale: bool) -> None:
    model = onnx.load(resnet)
    graph = model.graph
    operand = np.array([1, 1, 0.9, 0.9], np.float32) if by_scale else np.array([1, 3, 224, 224], np.int64)
    operands = ["image", "", "resize_to"] if by_scale else ["image", "", "", "resize_to"]
    graph.initializer.append(numpy_helper.from_array(operand, "resize_to"))
    graph.node.insert(0, helper.make_node("Resize", operands, [graph.input[0].name], mode="linear"))
    graph.input[0].CopyFrom(helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 3, "height", "width"]))
    del graph.value_info[:]
    onnx.save(model, path)


def milliseconds(model: tensorweft.Model, feed: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    model.run(feed)
    return (time.perf_counter() - start) * 1e3


def new_sizes(path: Path, device: str) -> str:
    model = tensorweft.load(path, device)
    ratios, warm_times, resident = [], [], []
    for size in SIZES:
        feed = {"image": np.random.default_rng(0).normal(size=(1, 3, *size)).astype(np.float32)}
        first = milliseconds(model, feed)
        warm_times.append(median(milliseconds(model, feed) for _ in range(WARM_RUNS)))
        ratios.append(first / warm_times[-1])
        resident.append(resident_megabytes())
    return (
        f"{median(warm_times):.1f} | {median(ratios[1:]):.2f}× | {max(ratios[1:]):.2f}× "
        f"| {resident[-1] - resident[0]:.0f}"
    )


def memory(folder: Path, device: str) -> str:
    paths = sorted((folder / "test_data_set_0").glob("input_*.pb"), key=lambda path: int(path.stem[6:]))
    arrays = [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
    before = resident_megabytes()
    model = tensorweft.load(folder / "model.onnx", device)
    feed = {port.name: array for port, array in zip(model.inputs, arrays, strict=True)}
    times = [milliseconds(model, feed) for _ in range(2 + WARM_RUNS)]
    size = sum(path.stat().st_size for path in folder.glob("model.onnx*")) / MEGABYTE
    return f"{size:.0f} | {resident_megabytes() - before:.0f} | {times[1] / median(times[2:]):.2f}×"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=["resnet50", "resnet50_qdq", "minilm", "vit", "smollm2_q4"])
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    # Each measurement has a fresh process.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        print("| Resize | Warm run, ms | First run at a new size, median | Worst | MB that 20 sizes add |")
        print("|---" * 5 + "|")
        for name, by_scale in [("to 224×224", False), ("by 0.9", True)]:
            with tempfile.TemporaryDirectory() as scratch:
                path = Path(scratch) / "model.onnx"
                save_with_resize(args.folder / "resnet50/model.onnx", path, by_scale)
                print(f"| {name} | {pool.apply(new_sizes, (path, args.device))} |", flush=True)

        print("\n| Model | File, MB | Resident, MB | Second run |", "|---" * 4 + "|", sep="\n")
        for name in args.models:
            print(f"| {name} | {pool.apply(memory, (args.folder / name, args.device))} |", flush=True)


if __name__ == "__main__":
    main()
