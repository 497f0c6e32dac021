"""The round's child processes, none of which outlasts its deadline."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

Process = subprocess.Popen[bytes]


def python_module(name: str) -> list[str]:
    """The command that runs a module of this package."""
    return [sys.executable, "-m", f"{__package__}.{name}"]


class Processes:
    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.running: list[Process] = []

    def seconds_left(self) -> float:
        return max(0.0, self.deadline - time.monotonic())

    def start(
        self, command: Sequence[object], log: Path, variables: Mapping[str, str], stdout: IO[Any] | int | None = None
    ) -> Process:
        """Its stderr goes to `log`, and so does its stdout unless that is given."""
        search_path = [str(Path(__file__).resolve().parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        with log.open("ab") as stderr:
            process = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.PIPE,
                stdout=stderr if stdout is None else stdout,
                stderr=stderr,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(search_path), **variables},
                start_new_session=True,
            )
        self.running.append(process)
        return process

    def wait(self, process: Process, limit: float) -> int:
        """Its exit status. It is ended after `limit` seconds, or at the deadline."""
        seconds = min(limit, self.seconds_left())
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"it was ended after {seconds:.0f} s") from None
        finally:
            self.end(process)

    def end(self, process: Process) -> None:
        """Does not wait, since a process that is stuck in a driver may never die."""
        self.running.remove(process)
        if process.poll() is None:
            # The whole group, since weft may be the sanitizer's child.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def end_all(self) -> None:
        for process in list(self.running):
            self.end(process)
