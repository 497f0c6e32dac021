"""What the round has found so far, and the files that say so."""

import json
import time
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .aims import BENCHMARKS, CHECKED_BACK_ENDS, CHECKED_MODELS, COPY, Benchmark, back_end

Report = dict[str, Any]

PASSED, SKIPPED, FAILED, NO_TIME = "passed", "skipped", "FAILED", "NO TIME"
# Of a step's file, in the archive. A longer one keeps its start and its end.
MOST_FILE_BYTES = 1 << 20


@dataclass
class RoundStep:
    # What was done, such as "selftest" or "bench matmul f16".
    name: str
    status: str
    device: str = ""
    seconds: float = 0.0
    remark: str = ""
    # The features that were turned off, after a lost device.
    disabled: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        return " ".join(filter(None, [self.name, self.device, without(self.disabled)]))


@dataclass
class Timing:
    name: str
    device: str
    report: Report
    ms: float
    disabled: list[str]
    gb_per_s: float | None = None
    torch_ms: float | None = None
    # Weft's speed as a multiple of PyTorch's.
    ratio: float | None = None


def without(features: list[str]) -> str:
    return f"without {', '.join(features)}" if features else ""


class Results:
    def __init__(self, out: Path, step_files: Path, quick: bool, start: float) -> None:
        self.out = out
        self.step_files = step_files
        self.quick = quick
        self.start = start
        self.is_finished = False
        self.steps: list[RoundStep] = []
        self.timings: list[Timing] = []
        self.versions: dict[str, str] = {}
        # Why a back end takes no part.
        self.absent: dict[str, str] = {}
        step_files.mkdir()

    def has_failed(self) -> bool:
        return any(step.status in (FAILED, NO_TIME) for step in self.steps)

    def write(self) -> str:
        """Replaces each file whole, so that a round that is killed leaves those of its last step. Gives the summary."""
        seconds = time.monotonic() - self.start
        results = {"quick": self.quick, "seconds": seconds, "finished": self.is_finished, "versions": self.versions}
        results |= {"steps": list(map(asdict, self.steps)), "timings": list(map(asdict, self.timings))}
        # A time without some feature is no baseline for runs that have it.
        workloads = [timing.report for timing in self.timings if "precision" in timing.report and not timing.disabled]
        texts = {
            "summary.md": self.summary(seconds),
            "results.json": json.dumps(results, indent=1) + "\n",
            "baseline.json": json.dumps(workloads, indent=1) + "\n",
        }
        draft = self.out / ".draft"
        for name, text in texts.items():
            draft.write_text(text, encoding="utf-8")
            draft.replace(self.out / name)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, text in texts.items():
                archive.writestr(name, text)
            for file in sorted(self.step_files.iterdir()):
                archive.writestr(f"steps/{file.name}", shortened(file))
        draft.replace(self.out / "round.zip")
        return texts["summary.md"]

    def summary(self, seconds: float) -> str:
        aims = [self.check_row(name, api) for api in CHECKED_BACK_ENDS for name in ["selftest", *checks()]]
        aims += [self.speed_row(benchmark, api) for benchmark in BENCHMARKS for api in benchmark.aims]
        skipped = [step for step in self.steps if step.status == SKIPPED]
        ran = [step for step in self.steps if step.status != SKIPPED]
        state = f"It took {seconds:.0f} s." if self.is_finished else f"It had not finished after {seconds:.0f} s."
        if "torch" in self.versions:
            state += f" The peer is eager PyTorch {self.versions['torch']}; a speed over 1× is weft ahead."
        paragraphs = [
            "# Hardware round" + (", rehearsed at reduced sizes" if self.quick else ""),
            state,
            "## Aims",
            table(["Aim", "Back end", "Wanted", "Found", "Verdict"], aims),
            "## Timings",
            table(["Benchmark", "Device", "ms", "Rate", "PyTorch, ms", "Speed"], list(map(timing_row, self.timings))),
            "## Skipped",
            table(["Step", "Why"], [[step.title, step.remark] for step in skipped]),
            "## Steps",
            table(
                ["Step", "Status", "Seconds", "Remark"],
                [[step.title, step.status, f"{step.seconds:.0f}", step.remark] for step in ran],
            ),
        ]
        return "\n\n".join(paragraphs) + "\n"

    def steps_of(self, name: str, api: str) -> list[RoundStep]:
        return [step for step in self.steps if step.name == name and back_end(step.device) == api]

    def not_measured(self, name: str, api: str) -> str:
        remarks = [step.remark or step.status for step in self.steps_of(name, api)]
        return f"not measured: {remarks[-1] if remarks else self.absent.get(api, 'the round did not get to it')}"

    def check_row(self, name: str, api: str) -> list[str]:
        steps = [step for step in self.steps_of(name, api) if step.status in (PASSED, FAILED)]
        if not steps:
            return [name, api, "passes", "", self.not_measured(name, api)]
        found = "; ".join(f"{step.status} {without(step.disabled)}".strip() for step in steps)
        is_met = all(step.status == PASSED and not step.disabled for step in steps)
        return [name, api, "passes", found, self.verdict(is_met)]

    def speed_row(self, benchmark: Benchmark, api: str) -> list[str]:
        aim = benchmark.aims[api]
        row = [benchmark.name, api, f"{aim:g}× {'PyTorch' if benchmark.peer else 'the bandwidth of a copy'}"]
        timings = [timing for timing in self.timings if timing.name == benchmark.name]
        if not (timing := next((timing for timing in timings if back_end(timing.device) == api), None)):
            return [*row, "", self.not_measured(f"bench {benchmark.name}", api)]
        if timing.report["software"]:
            return [*row, "", "not measured: the adapter is software"]
        speed = timing.ratio if benchmark.peer else self.share_of_bandwidth(timing)
        if speed is None:
            return [*row, f"{timing.ms:.3f} ms", "not measured: there is no time to compare it with"]
        return [*row, f"{speed:.2f}× {without(timing.disabled)}".strip(), self.verdict(speed >= aim)]

    def verdict(self, is_met: bool) -> str:
        return "only rehearsed" if self.quick else "met" if is_met else "MISSED"

    def share_of_bandwidth(self, timing: Timing) -> float | None:
        """Of the faster copy, weft's or PyTorch's."""
        copy = next((other for other in self.timings if (other.name, other.device) == (COPY.name, timing.device)), None)
        if not copy or not copy.gb_per_s or not timing.gb_per_s:
            return None
        return timing.gb_per_s / (copy.gb_per_s / min(1.0, copy.ratio or 1.0))


def checks() -> list[str]:
    return [f"check {name}" for name in CHECKED_MODELS]


def timing_row(timing: Timing) -> list[str]:
    report = timing.report
    rates = {
        "GFLOP/s": report.get("gflops_per_s"),
        "GB/s": timing.gb_per_s,
        "images/s": report.get("images_per_second"),
    }
    return [
        f"{timing.name} {without(timing.disabled)}".strip(),
        f"{timing.device}, {report['device_name']}" + (" (software, not a GPU)" if report["software"] else ""),
        f"{timing.ms:.3f}",
        "".join(f"{rate:.1f} {unit}" for unit, rate in rates.items() if rate),
        f"{timing.torch_ms:.3f}" if timing.torch_ms else "",
        f"{timing.ratio:.2f}×" if timing.ratio else "",
    ]


def table(heading: list[str], rows: list[list[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def shortened(file: Path) -> bytes:
    with file.open("rb") as content:
        if file.stat().st_size <= MOST_FILE_BYTES:
            return content.read()
        start = content.read(MOST_FILE_BYTES // 2)
        content.seek(-MOST_FILE_BYTES // 2, 2)
        return start + b"\n[left out]\n" + content.read()
