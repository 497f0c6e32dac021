"""Runs one step after another until the deadline. A step that fails is recorded, and the round goes on."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from .aims import back_end
from .processes import Processes
from .report import FAILED, NO_TIME, PASSED, SKIPPED, Report, Results, RoundStep

T = TypeVar("T")

EXIT_DEVICE_LOST = 3


class Skip(Exception):
    """The step cannot be taken here, for this reason."""


class DeviceLost(Exception):
    pass


@dataclass
class Device:
    # Such as cuda:0.
    id: str
    # From `weft devices`. Its own id is that of the card's best API.
    card: Report
    # As this device's API lists them.
    features: list[str]
    # What has been turned off to keep it alive.
    disabled: list[str] = field(default_factory=list)
    is_worth_retrying: bool = True

    def suspects(self) -> list[str]:
        """The names for WEFT_DISABLE of what it still uses, the likeliest to lose a device first."""
        listed = " ".join(self.features)
        uses = {
            "wgmma": "wgmma" in listed,
            "graphs": back_end(self.id) in ("cuda", "rocm"),
            "matrix": any(name in listed for name in ("tensor cores", "MFMA", "WMMA", "cooperative matrices")),
            "subgroups": "subgroups" in self.features,
            "f16": "f16" in self.features,
            "dot": back_end(self.id) == "wgpu",
        }
        return [name for name, is_used in uses.items() if is_used and name not in self.disabled]


@dataclass
class Round:
    weft: Path
    results: Results
    processes: Processes
    # Whether the steps from here on may go without time, and fail nothing.
    is_optional: bool = False

    def record(self, step: RoundStep) -> None:
        self.results.steps.append(step)
        print(f"{step.status:8}{step.seconds:5.0f} s  {step.title}  {step.remark}", file=sys.stderr, flush=True)
        # Past the deadline steps take no time, and the results are written once more at the end.
        if self.processes.seconds_left() > 0:
            self.results.write()

    def skip(self, name: str, why: str, device: str = "") -> None:
        self.record(RoundStep(name, SKIPPED, device, remark=why))

    def attempt(self, step: RoundStep, work: Callable[[], T]) -> T | None:
        """Records `step` with the outcome of `work`, and gives its result if it passed."""
        start, result = time.monotonic(), None
        try:
            if self.processes.seconds_left() == 0:
                raise TimeoutError
            result = work()
        except Skip as why:
            step.status, step.remark = SKIPPED, str(why)
        except Exception as error:
            step.status, step.remark = FAILED, " ".join(f"{type(error).__name__}: {error}".split())[:400]
            if isinstance(error, TimeoutError) and self.processes.seconds_left() == 0:
                step.status, step.remark = SKIPPED if self.is_optional else NO_TIME, "the time ran out"
        step.seconds = time.monotonic() - start
        self.record(step)
        return result

    def file(self, title: str, suffix: str) -> Path:
        return self.results.step_files / (re.sub(r"[^A-Za-z0-9_]+", "-", title) + suffix)

    def run_weft(
        self, step: RoundStep, arguments: Sequence[object], limit: float = 60, under: Sequence[str] = ()
    ) -> Report:
        """Its JSON report. It must exit with 0 within `limit` seconds."""
        report, log = self.file(step.title, ".json"), self.file(step.title, ".log")
        disabled = ",".join([os.environ.get("WEFT_DISABLE", ""), *step.disabled]).strip(",")
        with report.open("wb") as stdout:
            command = [*under, self.weft, *arguments, "--json"]
            process = self.processes.start(command, log, {"WEFT_DISABLE": disabled}, stdout)
        status = self.processes.wait(process, limit)
        if status != 0:
            errors = [line for line in log.read_text(errors="replace").splitlines() if line.startswith("error")]
            problem = "; ".join([f"exit status {status}", *errors[-1:], f"see {report.stem}.* in the archive"])
            # A driver that crashes takes the process with it.
            raise (DeviceLost if status == EXIT_DEVICE_LOST or status < 0 else RuntimeError)(problem)
        parsed: Report = json.loads(report.read_text())
        if parsed.get("failed_checks"):
            self.record(
                RoundStep(f"fast paths of {step.name}", FAILED, step.device, remark="; ".join(parsed["failed_checks"]))
            )
        return parsed

    def on_device(self, name: str, device: Device, work: Callable[[RoundStep], T]) -> T | None:
        """Attempts `work`. If that loses the device, tries it without each feature in turn, and then without all.

        What keeps the device alive stays off for its later steps.
        """
        suspects = device.suspects() if device.is_worth_retrying else []
        trials = [[], *([suspect] for suspect in suspects), *([suspects] if len(suspects) > 1 else [])]
        for features in trials:
            step = RoundStep(name, PASSED, device.id, disabled=device.disabled + features)
            result = self.attempt(step, lambda: work(step))
            if not step.remark.startswith(DeviceLost.__name__):
                if step.status == PASSED:
                    device.disabled = step.disabled
                return result
        device.is_worth_retrying = False
        return None
