"""The whole hardware round in under 10 minutes: self-tests, compute-sanitizer, three models, benchmarks and training.

    python hardware.py --weft PATH --out DIR

This one file is all that it takes, beside a built weft and a Python with torch, timm, transformers and onnx. It uses no
network: the models get seeded weights and are exported on the spot. DIR gets summary.md, results.json, each step's
output, and baseline.json for `weft bench --baseline`. The exit status is 1 if a step failed or found no time; a speed
under its aim is reported and fails nothing.
"""

import argparse
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

import onnx
import timm
import torch
import transformers

Report = dict[str, Any]

WARM_UP_RUNS = 3
# Of each model. CUDA and ROCm record a graph at the second run, and replay it after that.
DATA_SETS = 4
# Allowed error of a model's output, as a share of its largest element.
TOLERANCE = 1e-4
# Workload, precision, size, batch, and the size in a rehearsal. The precision tf32 is f32 with --tf32.
WORKLOADS = [
    ("matmul", "f16", 4096, 1, 96),
    ("matmul", "f32", 4096, 1, 96),
    ("matmul", "bf16", 4096, 1, 96),
    ("matmul", "tf32", 4096, 1, 96),
    ("conv", "f16", 56, 32, 8),
    ("conv", "f32", 56, 32, 8),
    ("attention", "f16", 2048, 4, 48),
    ("attention", "f32", 2048, 4, 48),
    ("copy", "f32", 1 << 26, 1, 1 << 18),
    ("nbody", "f32", 10240, 1, 256),
]
MODELS = ["resnet50", "minilm", "vit"]
# The least speed that a back end aims at, as a multiple of PyTorch's.
AIMS = {"matmul f16": 0.85, "matmul f32": 0.8, "attention f16": 0.7, "copy f32": 0.85}
AIMS |= {"resnet50": 1.5, "minilm": 1.5, "resnet50 training": 0.6}
AIMS_BY_BACK_END = {"cuda": AIMS, "wgpu": {"matmul f32": 0.5}}
DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "tf32": torch.float32}


@dataclass
class Step:
    name: str
    status: str
    seconds: float = 0.0
    remark: str = ""


@dataclass
class Timing:
    name: str
    device: str
    report: Report
    torch_ms: float | None = None
    ratio: float | None = None


@dataclass
class Round:
    """Runs steps until the deadline. A step that fails is recorded, and the round goes on."""

    weft: Path
    out: Path
    deadline: float
    steps: list[Step] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)

    def record(self, step: Step) -> None:
        self.steps.append(step)
        print(f"{step.status:8}{step.seconds:5.0f} s  {step.name}  {step.remark}", file=sys.stderr, flush=True)

    def attempt(self, name: str, work: Callable[[], Any]) -> Any:
        """What `work` returns, or None if it fails."""
        start = time.monotonic()
        if start >= self.deadline:
            self.record(Step(name, "NO TIME"))
            return None
        try:
            result = work()
        except Exception as error:
            self.record(Step(name, "FAILED", time.monotonic() - start, " ".join(repr(error).split())[:300]))
            return None
        self.record(Step(name, "passed", time.monotonic() - start))
        return result

    def file(self, name: str, suffix: str) -> Path:
        return self.out / (name.replace(" ", "-").replace(":", "") + suffix)

    def run_weft(self, name: str, *arguments: object, limit: float = 60, under: Sequence[str] = ()) -> Report | None:
        """Its JSON report, if it exits with 0 within `limit` seconds."""
        command = [str(part) for part in (*under, self.weft, *arguments, "--json")]
        report, log = self.file(name, ".json"), self.file(name, ".log")

        def run() -> Any:
            with report.open("wb") as stdout, log.open("wb") as stderr:
                process = subprocess.Popen(command, stdout=stdout, stderr=stderr, start_new_session=True)
            try:
                status = process.wait(min(limit, self.deadline - time.monotonic()))
            finally:
                if process.poll() is None:
                    # The whole group, since weft may be the sanitizer's child.
                    os.killpg(process.pid, signal.SIGKILL)
            if status != 0:
                raise RuntimeError(f"exit status {status}; see {report.name} and {log.name}")
            return json.loads(report.read_text())

        result: Report | None = self.attempt(name, run)
        return result


class FirstOutput(torch.nn.Module):  # type: ignore[misc,unused-ignore]
    """A model that takes its inputs by position and gives one tensor."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        if isinstance(self.model, transformers.PreTrainedModel):
            return self.model(**dict(zip(self.names, inputs)))[0]
        return self.model(*inputs)


def seeded_model(name: str, quick: bool) -> tuple[FirstOutput, list[Any]]:
    """The architecture with random weights, and its inputs at batch 1."""
    torch.manual_seed(0)
    side, tokens = (64, 16) if quick else (224, 128)
    feed = {"pixel_values": torch.randn(1, 3, side, side)}
    if name == "resnet50":
        model = timm.create_model("resnet50", pretrained=False)
    elif name == "vit":
        config = transformers.ViTConfig(image_size=side, num_hidden_layers=1 if quick else 12, num_labels=1000)
        model = transformers.ViTForImageClassification(config)
    else:
        config = transformers.BertConfig(hidden_size=384, num_hidden_layers=2 if quick else 6, intermediate_size=1536)
        model = transformers.BertModel(config, add_pooling_layer=False)
        mask = (torch.arange(tokens) < tokens - 3).long()[None]
        feed = {"input_ids": torch.randint(config.vocab_size, (1, tokens)), "attention_mask": mask}
    # Biases and some scales start at zero, which would hide a fault in them or in the branch that they end.
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter += 0.2 * torch.randn_like(parameter)
    if name == "resnet50":
        torch.optim.swa_utils.update_bn([torch.randn(4, 3, side, side)], model)
    return FirstOutput(model, list(feed)).eval(), list(feed.values())


def export(name: str, quick: bool, folder: Path) -> tuple[FirstOutput, list[Any]]:
    """Writes the model in the ONNX test-data layout, with PyTorch's own outputs on the CPU as the expected ones."""
    model, inputs = seeded_model(name, quick)
    peaks = []
    for number in range(DATA_SETS):
        data_set = folder / f"test_data_set_{number}"
        data_set.mkdir(parents=True)
        fed = [inputs[0].roll(number, -1), *inputs[1:]]
        expected = model(*fed)
        peaks.append(float(expected.abs().max()))
        for file, tensor in [("output_0", expected), *((f"input_{n}", tensor) for n, tensor in enumerate(fed))]:
            onnx.save_tensor(onnx.numpy_helper.from_array(tensor.numpy()), data_set / f"{file}.pb")
    (folder / "data.json").write_text(json.dumps({"rtol": 1e-3, "atol": TOLERANCE * min(peaks)}))

    options: dict[str, Any] = {"input_names": model.names, "output_names": ["output"], "opset_version": 17}
    write = partial(torch.onnx.export, model, tuple(inputs), str(folder / "model.onnx"), **options)
    try:
        # The tracing exporter is the quicker, and needs no onnxscript.
        write(**({"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}))
    except Exception:
        if not find_spec("onnxscript"):
            raise
        write(dynamo=True, opset_version=18)
    return model.eval(), inputs


def torch_device(card: Report) -> str | None:
    """PyTorch's name for the same hardware."""
    api, _, index = card["id"].partition(":")
    if api == "cpu":
        return "cpu"
    if api == ("rocm" if torch.version.hip else "cuda") and torch.cuda.is_available():
        return f"cuda:{index}"
    return "mps" if not card["software"] and torch.backends.mps.is_available() else None


def note_missing_peer(round_: Round, device: str, card: Report) -> None:
    """The round fails without the peer on a card that PyTorch could have had."""
    if not torch_device(card):
        status = "FAILED" if card["id"].startswith(("cuda", "rocm")) else "skipped"
        remark = f"PyTorch {torch.__version__} has no GPU to match {card['name']}, so weft is timed alone"
        round_.record(Step(f"PyTorch beside {device}", status, remark=remark))


def has_tf32(device: str, card: Report) -> bool:
    return device.startswith("cuda") and float(card["compute_capability"]) >= 8


def time_torch(work: Callable[[], object], device: str, report: Report) -> float:
    """The median milliseconds of `work`, timed as weft timed the run in `report`."""
    # cuDNN uses TF32 unless told not to, and weft only if told to.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = report["tf32"]
    repeat, times = report.get("repeat", 1), []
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


def time_torch_workload(device: str, report: Report) -> float:
    shapes, dtype = report["input_shapes"], DTYPES[report["precision"]]
    x = {name: (torch.rand(shape, device=device) * 2 - 1).to(dtype) for name, shape in shapes.items()}
    functional = torch.nn.functional
    work: dict[str, Callable[[], object]] = {
        "matmul": lambda: x["a"] @ x["b"],
        "conv": lambda: functional.conv2d(x["images"].permute(0, 3, 1, 2), x["filters"].permute(0, 3, 1, 2), padding=1),
        "attention": lambda: functional.scaled_dot_product_attention(x["queries"], x["keys"], x["values"]),
        "copy": lambda: x["x"].clone(),
    }
    return time_torch(work[report["model"]], device, report)


def time_torch_model(model: FirstOutput, inputs: list[Any], device: str, report: Report) -> float:
    model.to(device)
    return time_torch(lambda: model(*(tensor.to(device) for tensor in inputs)).cpu(), device, report)


def time_torch_training(device: str, report: Report) -> float:
    """As PyTorch's users do it: channels last, autocast, and the loss read after each step."""
    layout, kind, mixed = torch.channels_last, device.partition(":")[0], report["precision"] == "f16"
    model = timm.create_model("resnet50", pretrained=False).to(device, memory_format=layout)
    images = (torch.rand(report["input_shapes"]["input"], device=device) * 2 - 1).to(memory_format=layout)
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
        return time_torch(step, device, report)


def bench_training(round_: Round, device: str, card: Report, quick: bool) -> None:
    """CUDA and ROCm get the batch of the aim, which takes some 16 GB."""
    if card["software"]:
        round_.record(Step(f"bench resnet50 training {device}", "skipped", remark="a step takes minutes in software"))
        return
    large = device.startswith(("cuda", "rocm"))
    flags = ["--batch", 2 if quick else 256 if large else 16, "--precision", "f16" if large else "f32"]
    bench(round_, "resnet50 training", device, card, time_torch_training, "resnet50", "--train", *flags, "--runs", 10)


def bench(
    round_: Round, name: str, device: str, card: Report, peer: Callable[[str, Report], float] | None, *flags: object
) -> None:
    report = round_.run_weft(f"bench {name} {device}", "bench", *flags, "--device", device)
    if report is None:
        return
    if report["failed_checks"]:
        round_.record(Step(f"fast paths of {name} {device}", "FAILED", remark="; ".join(report["failed_checks"])))
    timing, twin = Timing(name, device, report), torch_device(card)
    if peer and twin:
        timing.torch_ms = round_.attempt(f"PyTorch {name} beside {device}", partial(peer, twin, report))
        timing.ratio = timing.torch_ms and timing.torch_ms / report["median_ms"]
    round_.timings.append(timing)


def self_test(round_: Round, name: str, seconds: int, *flags: object) -> None:
    junit = round_.file(name, ".xml")
    round_.run_weft(name, "selftest", *flags, "--seconds", seconds, "--junit", junit, limit=seconds + 90)


def sanitize(round_: Round, devices: list[str]) -> None:
    card = next((device for device in devices if device.startswith("cuda")), None)
    tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    if not card or not tool:
        round_.record(Step("compute-sanitizer", "skipped", remark="it is not installed" if card else "no cuda device"))
        return
    for check in ("memcheck", "racecheck", "synccheck"):
        name = f"compute-sanitizer {check}"
        under = [tool, "--tool", check, "--error-exitcode", "9", "--log-file", str(round_.file(name, ".txt"))]
        round_.run_weft(name, "selftest", "--device", card, "--seconds", 10, under=under)


def perform(round_: Round, args: argparse.Namespace, scratch: Path) -> None:
    round_.run_weft("doctor", "doctor")
    listed = (round_.run_weft("devices", "devices") or {"devices": []})["devices"]
    cards = {name: card for card in listed for name in (card["id"], *card["other_ids"])}
    gpus = [name for name, card in cards.items() if name != "cpu" and not card["software"]]
    if not args.device and not gpus:
        round_.record(Step("find a GPU", "FAILED", remark="see doctor.json, or rehearse with --quick --device cpu"))
        return
    found = [round_.run_weft(f"require {name}", "doctor", "--require", name) for name in args.device or []]
    devices = [report["requirement"]["device"] for report in found if report] if args.device else [*gpus, "cpu"]
    if not devices:
        return
    # Unless told, models and benchmarks take the first GPU of each API.
    timed = devices if args.device else sorted({name.split(":")[0]: name for name in reversed(gpus)}.values())

    for device in devices:
        seconds = 0 if args.quick else min(60, 150 // len(devices))
        self_test(round_, f"selftest {device}", seconds, "--device", device)
    for device in timed:
        note_missing_peer(round_, device, cards[device])

    # What has an aim comes first, in case the time runs out.
    chosen = {device: cards[device] for device in timed}
    measure(round_, chosen, args.quick, scratch, with_aims=True)
    for device, card in chosen.items():
        bench_training(round_, device, card, args.quick)
    for device in timed:
        if has_tf32(device, cards[device]):
            self_test(round_, f"selftest tf32 {device}", 0 if args.quick else 15, "--device", device, "--tf32")
    sanitize(round_, devices)
    measure(round_, chosen, args.quick, scratch, with_aims=False)


def measure(round_: Round, cards: dict[str, Report], quick: bool, scratch: Path, with_aims: bool) -> None:
    """Times the workloads, and checks and times the models: those that have an aim, or the others."""
    runs = ["--runs", 2 if quick else 20]
    for name, precision, size, batch, small in WORKLOADS:
        flags = ["--tf32"] if precision == "tf32" else ["--precision", precision]
        sizes = ["--size", small] if quick else ["--size", size, "--batch", batch]
        row, peer = f"{name} {precision}", None if name == "nbody" else time_torch_workload
        for device, card in cards.items():
            if (row in AIMS) == with_aims and (precision != "tf32" or has_tf32(device, card)):
                bench(round_, row, device, card, peer, name, *flags, *sizes, *runs)
    for name in (name for name in MODELS if (name in AIMS) == with_aims):
        folder = scratch / name
        if exported := round_.attempt(f"export {name}", partial(export, name, quick, folder)):
            files = [f"--input={file}" for file in sorted(folder.glob("test_data_set_0/input_*.pb"))]
            for device, card in cards.items():
                round_.run_weft(f"check {name} {device}", "check", folder, "--device", device)
                bench(round_, name, device, card, partial(time_torch_model, *exported), folder, *files, *runs)


def timing_row(timing: Timing, quick: bool) -> list[str]:
    report = timing.report
    aim = None if quick else AIMS_BY_BACK_END.get(timing.device.partition(":")[0], {}).get(timing.name)
    rates = [
        f"{report[key]:.1f} {unit}"
        for key, unit in (("gflops_per_s", "GFLOP/s"), ("gb_per_s", "GB/s"), ("images_per_second", "images/s"))
        if report.get(key)
    ]
    return [
        timing.name,
        f"{timing.device}, {report['device_name']}" + (" (software, not a GPU)" if report["software"] else ""),
        f"{report['median_ms']:.3f}",
        "".join(rates),
        f"{timing.torch_ms:.3f}" if timing.torch_ms else "",
        f"{timing.ratio:.2f}×" if timing.ratio else "",
        f"{aim}× {'met' if timing.ratio >= aim else 'MISSED'}" if aim and timing.ratio else "",
    ]


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def write_results(round_: Round, quick: bool, seconds: float) -> str:
    versions = {module.__name__: str(module.__version__) for module in (torch, timm, transformers, onnx)}
    results = {"quick": quick, "seconds": seconds, "versions": versions}
    results |= {"steps": [asdict(step) for step in round_.steps], "timings": [asdict(t) for t in round_.timings]}
    (round_.out / "results.json").write_text(json.dumps(results, indent=1) + "\n")
    workloads = [timing.report for timing in round_.timings if "precision" in timing.report]
    (round_.out / "baseline.json").write_text(json.dumps(workloads, indent=1) + "\n")
    steps = [[step.name, step.status, f"{step.seconds:.0f}", step.remark] for step in round_.steps]
    paragraphs = [
        "# Hardware round" + (", rehearsed at reduced sizes" if quick else ""),
        f"It took {seconds:.0f} s. The peer is eager PyTorch {versions['torch']}; a speed over 1× is weft ahead.",
        table(
            ["Benchmark", "Device", "ms", "Rate", "PyTorch, ms", "Speed", "Aim"],
            [timing_row(timing, quick) for timing in round_.timings],
        ).rstrip(),
        table(["Step", "Status", "Seconds", "Remark"], steps),
    ]
    summary = "\n\n".join(paragraphs)
    (round_.out / "summary.md").write_text(summary, encoding="utf-8")
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--weft", default="weft", help="the command (default: the one on PATH)")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    parser.add_argument("--device", action="append", help="repeat it (default: every hardware device)")
    parser.add_argument("--quick", action="store_true", help="rehearse at reduced sizes")
    parser.add_argument("--seconds", type=float, default=540, help="end all steps by then (default: 540)")
    args = parser.parse_args()
    if not (weft := shutil.which(args.weft)):
        parser.error(f"{args.weft} is not a program; build it with `cargo build --release` and give its path as --weft")
    args.out.mkdir(parents=True, exist_ok=True)

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    start = time.monotonic()
    round_ = Round(Path(weft).resolve(), args.out, start + args.seconds)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            perform(round_, args, Path(scratch))
    finally:
        print(write_results(round_, args.quick, time.monotonic() - start))
    sys.exit(any(step.status not in ("passed", "skipped") for step in round_.steps))


if __name__ == "__main__":
    main()
