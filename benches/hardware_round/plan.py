"""The steps of the round, in order. What serves an aim comes first, in case the time runs out."""

import json
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .aims import (
    BENCHMARKS,
    CAUSAL_ATTENTION,
    CHECKED_MODELS,
    GEMV,
    LANGUAGE_MODEL,
    TRAINING,
    Benchmark,
    back_end,
)
from .report import FAILED, PASSED, Report, RoundStep, Timing
from .steps import Device, Round, Skip
from .workers import EXPORTED, Exports, Peer

GPU_BACK_ENDS = ["cuda", "rocm", "wgpu"]
# Shared by the GPUs' self-tests, each of which may take `SELF_TEST_GRACE` more over the cases that it must run.
SELF_TEST_SECONDS = 70
SELF_TEST_GRACE = 60
REAL_ANSWER = {"prompt": "What is the capital of France?", "text": "The capital of France is Paris."}


@dataclass
class Options:
    # Every hardware device, if there are none.
    devices: list[str]
    real_models: Path | None
    quick: bool
    scratch: Path


def perform(round_: Round, options: Options) -> None:
    devices = find_devices(round_, options.devices)
    if not devices:
        return
    plan = Plan(round_, options, Exports(round_, options.scratch, options.quick), Peer(round_))
    gpus = [device for device in devices if device.id != "cpu"]
    # Unless told, models and benchmarks take the first GPU of each API.
    timed = devices if options.devices else list({back_end(gpu.id): gpu for gpu in reversed(gpus)}.values())[::-1]

    for device in gpus:
        plan.self_test("selftest", device, SELF_TEST_SECONDS // len(gpus))
    for device in timed:
        plan.find_twin(device)
    aimed = [
        (benchmark, device) for benchmark in BENCHMARKS for device in timed if back_end(device.id) in benchmark.aims
    ]
    for benchmark, device in aimed:
        if benchmark is not TRAINING:
            plan.bench(benchmark, device)
    for name in CHECKED_MODELS:
        for device in timed:
            plan.check(name, device)

    round_.is_optional = True
    for name in ("resnet50_f16", "minilm_f16"):
        for device in timed:
            plan.check(name, device)
    for device in devices:
        if device.id == "cpu":
            plan.self_test("selftest", device, 5)
    for device in timed:
        plan.bench(TRAINING, device)
        if "tf32" in device.features:
            plan.self_test("selftest tf32", device, 10, "--tf32")
    plan.sanitize(next((device for device in devices if back_end(device.id) == "cuda"), None))
    for benchmark in BENCHMARKS:
        for device in timed:
            if benchmark is not TRAINING and (benchmark, device) not in aimed:
                plan.bench(benchmark, device)
    for device in timed:
        plan.check("vit", device)


def find_devices(round_: Round, names: list[str]) -> list[Device]:
    """Those that are named, or else the hardware GPUs and the CPU. Each back end that is left out is recorded."""

    def ask(name: str, *arguments: str) -> Report:
        step = RoundStep(name, PASSED)
        return round_.attempt(step, partial(round_.run_weft, step, arguments)) or {}

    back_ends = ask("doctor", "doctor").get("backends", [])
    cards = {
        device_id: card
        for card in ask("devices", "devices").get("devices", [])
        for device_id in (card["id"], *card["other_ids"])
    }
    listed = {device["id"]: device for entry in back_ends for device in entry["devices"]}
    if names:
        required = [ask(f"require {name}", "doctor", "--require", name) for name in names]
        ids = [report["requirement"]["device"] for report in required if report]
    else:
        ids = [device_id for device_id, card in cards.items() if device_id != "cpu" and not card["software"]]
        ids.sort(key=lambda device_id: GPU_BACK_ENDS.index(back_end(device_id)))
    for entry in back_ends:
        if entry["name"] in GPU_BACK_ENDS and entry["name"] not in map(back_end, ids):
            round_.results.absent[entry["name"]] = entry["reason"] or "it was not asked for"
            remedy = f"; {entry['help']}" if entry["help"] else ""
            round_.skip(f"all steps on {entry['name']}", round_.results.absent[entry["name"]] + remedy)
    if not names and not ids:
        round_.record(RoundStep("find a GPU", FAILED, remark="there is none; to rehearse, give --quick --device cpu"))
    elif not names:
        ids.append("cpu")
    return [
        Device(device_id, cards[device_id], listed.get(device_id, cards[device_id])["features"])
        for device_id in ids
        if device_id in cards
    ]


class Plan:
    def __init__(self, round_: Round, options: Options, exports: Exports, peer: Peer) -> None:
        self.round = round_
        self.options = options
        self.exports = exports
        self.peer = peer
        # PyTorch's name for the hardware of each device that it can use.
        self.twins: dict[str, str] = {}

    def self_test(self, name: str, device: Device, seconds: int, *flags: str) -> None:
        def run(step: RoundStep) -> Report:
            arguments = ["selftest", "--device", device.id, *flags, "--junit", self.round.file(step.title, ".xml")]
            budget = 0 if self.options.quick else seconds
            # A software adapter takes seconds to compile some shaders.
            limit = self.round.processes.seconds_left() / 2 if device.card["software"] else seconds + SELF_TEST_GRACE
            return self.round.run_weft(step, [*arguments, "--seconds", budget], limit)

        self.round.on_device(name, device, run)

    def sanitize(self, device: Device | None) -> None:
        tool = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
        if not device or not tool:
            return self.round.skip("compute-sanitizer", "it is not installed" if device else "there is no cuda device")
        families = [f"--family={name}" for name in ("matrix_products", "matrix_attention", "quantised_weights", "norm")]
        for check in ("memcheck", "racecheck", "synccheck"):
            step = RoundStep(f"compute-sanitizer {check}", PASSED, device.id, disabled=device.disabled)
            under = [tool, "--tool", check, "--error-exitcode=9", f"--log-file={self.round.file(step.title, '.txt')}"]
            arguments = ["selftest", "--device", device.id, "--seconds", 5, *families]
            self.round.attempt(step, partial(self.round.run_weft, step, arguments, 30, under))

    def check(self, name: str, device: Device) -> None:
        def run(step: RoundStep) -> None:
            real = self.options.real_models and self.options.real_models / name
            folder = real if real and real.is_dir() else self.exports.wait_for(name)
            step.remark = "real weights" if folder == real else "seeded weights"
            if name != LANGUAGE_MODEL:
                self.round.run_weft(step, ["check", folder, "--device", device.id])
                return
            answer = REAL_ANSWER if folder == real else json.loads((folder / "answer.json").read_text())
            prompt = ["--prompt", answer["prompt"], "--max-tokens", answer.get("tokens", 16)]
            report = self.round.run_weft(step, ["generate", folder, *prompt, "--device", device.id])
            if report["text"].strip() != answer["text"]:
                raise RuntimeError(f"it answered {report['text']!r} instead of {answer['text']!r}")
            if not report["software"] and report["tokens_per_second"]:
                step.remark += f"; {report['tokens_per_second']:.0f} tokens/s"

        self.round.on_device(f"check {name}", device, run)

    def find_twin(self, device: Device) -> None:
        """The round fails without the peer on a card that PyTorch could have had."""

        def ask() -> None:
            answer = self.peer.ask(job="twin", card=device.card)
            self.round.results.versions = answer["versions"]
            if not answer["device"]:
                problem = f"PyTorch has no GPU to match {device.card['name']}, so weft is timed alone"
                raise (RuntimeError if back_end(device.card["id"]) in ("cuda", "rocm") else Skip)(problem)
            self.twins[device.id] = answer["device"]

        self.round.attempt(RoundStep("PyTorch beside", PASSED, device.id), ask)

    def bench(self, benchmark: Benchmark, device: Device) -> None:
        def run(step: RoundStep) -> Timing:
            flags = (benchmark.quick_flags if self.options.quick else benchmark.flags).split()
            if "--tf32" in flags and "tf32" not in device.features:
                raise Skip("the device has no TF32")
            if benchmark is TRAINING and back_end(device.id) not in ("cuda", "rocm", "cpu"):
                raise Skip("only CUDA and ROCm are known to have the memory for its batch")
            is_exported = benchmark.subject in EXPORTED and benchmark is not TRAINING
            subject = self.exports.wait_for(benchmark.subject) if is_exported else Path(benchmark.subject)
            runs = 2 if self.options.quick else 10 if benchmark is TRAINING else 20
            report = self.round.run_weft(step, ["bench", subject, *flags, "--runs", runs, "--device", device.id])
            timing = Timing(
                benchmark.name, device.id, report, report["median_ms"], step.disabled, report.get("gb_per_s")
            )
            if benchmark is CAUSAL_ATTENTION:
                timing.ms = sum(kernel["ms"] for kernel in report["profile"])
            if benchmark is GEMV:
                timing.gb_per_s = json.loads((subject / "work.json").read_text())["bytes"] / timing.ms / 1e6
            self.round.results.timings.append(timing)
            return timing

        timing = self.round.on_device(f"bench {benchmark.name}", device, run)
        if timing and benchmark.peer and device.id in self.twins:
            self.round.attempt(
                RoundStep(f"PyTorch {benchmark.name} beside", PASSED, device.id),
                partial(self.time_peer, benchmark, timing),
            )

    def time_peer(self, benchmark: Benchmark, timing: Timing) -> None:
        request = {"subject": benchmark.subject, "quick": self.options.quick, "report": timing.report}
        timing.torch_ms = float(self.peer.ask(job=benchmark.peer, device=self.twins[timing.device], **request))
        timing.ratio = timing.torch_ms / timing.ms
