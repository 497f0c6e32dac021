"""Times eager PyTorch as weft timed itself. It answers each line of JSON on stdin with one on stdout."""

import json
import os
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import onnx
import timm
import torch
import transformers

from .models import rounded, seeded_inputs, seeded_model

Report = dict[str, Any]
Work = Callable[[], object]

WARM_UP_RUNS = 3
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}


def twin(card: Report) -> str | None:
    """PyTorch's name for the same hardware."""
    api, _, index = card["id"].partition(":")
    if api == "cpu":
        return "cpu"
    if api == ("rocm" if torch.version.hip else "cuda") and torch.cuda.is_available():
        return f"cuda:{index}"
    return "mps" if not card["software"] and torch.backends.mps.is_available() else None


def median_ms(work: Work, device: str, report: Report, repeat: int = 1) -> float:
    # cuDNN uses TF32 unless told not to, and weft only if told to.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = report["tf32"]
    times = []
    for _ in range(WARM_UP_RUNS + report["runs"]):
        start = time.perf_counter()
        for _ in range(repeat):
            work()
        if device == "mps":
            torch.mps.synchronize()
        elif device != "cpu":
            torch.cuda.synchronize(device)
        times.append((time.perf_counter() - start) * 1e3 / repeat)
    return float(median(times[WARM_UP_RUNS:]))


def resident_inputs(report: Report, device: str, dtype: Any) -> dict[str, Any]:
    return {
        name: (torch.rand(shape, device=device) * 2 - 1).to(dtype) for name, shape in report["input_shapes"].items()
    }


def time_workload(subject: str, quick: bool, device: str, report: Report) -> float:
    x = resident_inputs(report, device, DTYPES[report["precision"]])
    functional = torch.nn.functional
    work: dict[str, Work] = {
        "matmul": lambda: x["a"] @ x["b"],
        "conv": lambda: functional.conv2d(x["images"].permute(0, 3, 1, 2), x["filters"].permute(0, 3, 1, 2), padding=1),
        "attention": lambda: functional.scaled_dot_product_attention(x["queries"], x["keys"], x["values"]),
        "copy": lambda: x["x"].clone(),
    }
    return median_ms(work[subject], device, report, report["repeat"])


def time_causal_attention(subject: str, quick: bool, device: str, report: Report) -> float:
    """Weft's time is its kernels' alone, so here one wait serves many calls."""
    x = resident_inputs(report, device, torch.float16)
    attend = torch.nn.functional.scaled_dot_product_attention
    return median_ms(lambda: attend(x["queries"], x["keys"], x["values"], is_causal=True), device, report, 20)


def time_model(subject: str, quick: bool, device: str, report: Report) -> float:
    """From inputs on the host to the output there. Images in f16 are channels-last, which tensor cores want."""
    name, _, precision = subject.partition("_")
    dtype = DTYPES[precision or "f32"]
    layout = torch.channels_last if precision else torch.contiguous_format
    model = seeded_model(name, quick).to(device, dtype, memory_format=layout)
    batch = next(iter(report["input_shapes"].values()))[0]
    inputs = [rounded(tensor, dtype) for tensor in seeded_inputs(name, quick, batch).values()]
    return median_ms(lambda: model(*(tensor.to(device) for tensor in inputs)).cpu(), device, report)


def time_training(subject: str, quick: bool, device: str, report: Report) -> float:
    """As PyTorch's users do it: channels last, autocast, and the loss read after each step."""
    layout, kind, mixed = torch.channels_last, device.partition(":")[0], report["precision"] == "f16"
    model = timm.create_model(subject, pretrained=False).to(device, memory_format=layout)
    images = resident_inputs(report, device, torch.float32)["input"].to(memory_format=layout)
    labels = torch.randint(1000, (len(images),), device=device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    scaler = torch.amp.GradScaler(kind, enabled=mixed)

    def step() -> object:
        optimizer.zero_grad()
        with torch.autocast(kind, torch.float16, enabled=mixed):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    with torch.enable_grad():
        return median_ms(step, device, report)


TIMERS = {"workload": time_workload, "causal": time_causal_attention, "model": time_model, "training": time_training}


def answer(job: str, **request: Any) -> object:
    if job == "twin":
        versions = {module.__name__: str(module.__version__) for module in (torch, timm, transformers, onnx)}
        return {"device": twin(request["card"]), "versions": versions}
    milliseconds = TIMERS[job](**request)
    # Weft runs next, on the same card.
    torch.cuda.empty_cache()
    return milliseconds


def main() -> None:
    # Whatever a library prints goes to the log.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), file=answers, flush=True)


if __name__ == "__main__":
    main()
