"""The processes that import PyTorch: those that export models in the background, and the peer that is timed."""

import json
import os
import select
import subprocess
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .processes import Process, python_module
from .steps import Round, Skip

PYTORCH = ["torch", "timm", "transformers", "onnx"]
HALVES = [*PYTORCH, "onnxscript"]
QUANTISER = [*HALVES, "onnxruntime", "skimage"]
# Each row is one process: its module, and the folders that it makes in turn, with the packages that each takes.
EXPORTS = [
    ("kernels", {"causal_attention": ["onnx"], "gemv_q4": ["onnx"]}),
    ("models", {"resnet50": PYTORCH, "resnet50_f16": HALVES, "resnet50_qdq": QUANTISER}),
    ("models", {"minilm": PYTORCH, "minilm_f16": HALVES, "minilm_int8": QUANTISER, "vit": PYTORCH}),
    ("models", {"smollm2_q4": QUANTISER}),
]
EXPORTED = {name: packages for _, folders in EXPORTS for name, packages in folders.items()}
# A step waits no longer than this for a model, or for PyTorch to start or to answer.
PATIENCE_SECONDS = 90


def require_packages(packages: list[str]) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise Skip(f"Python lacks {', '.join(missing)}")


class Exports:
    """They run beside the self-tests, which time nothing."""

    def __init__(self, round_: Round, folder: Path, quick: bool) -> None:
        self.round = round_
        self.folder = folder
        self.makers: dict[str, Process] = {}
        folder.mkdir()
        threads = str(max(1, (os.cpu_count() or 1) // len(EXPORTS)))
        variables = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": threads}
        for module, folders in EXPORTS:
            if names := [name for name, packages in folders.items() if all(map(find_spec, packages))]:
                command = [*python_module(module), folder, "quick" if quick else "full", *names]
                process = round_.processes.start(command, round_.file(f"export {names[0]}", ".log"), variables)
                self.makers |= dict.fromkeys(names, process)

    def wait_for(self, name: str) -> Path:
        """A model's folder, which appears only once it is whole."""
        require_packages(EXPORTED[name])
        end = time.monotonic() + min(PATIENCE_SECONDS, self.round.processes.seconds_left())
        while not (self.folder / name).exists() and self.makers[name].poll() is None:
            if time.monotonic() >= end:
                raise TimeoutError(f"{name} has not been exported yet")
            time.sleep(0.05)
        if not (self.folder / name).exists():
            raise RuntimeError(f"{name} could not be exported; see export-*.log in the archive")
        return self.folder / name


class Peer:
    """PyTorch, in one process for all its steps. After a failure it starts afresh, since its device may be lost."""

    def __init__(self, round_: Round) -> None:
        self.round = round_
        self.process = self.start() if all(map(find_spec, PYTORCH)) else None

    def start(self) -> Process:
        log = self.round.file("PyTorch", ".log")
        return self.round.processes.start(python_module("peer"), log, {"HF_HUB_OFFLINE": "1"}, subprocess.PIPE)

    def ask(self, **request: object) -> Any:
        require_packages(PYTORCH)
        process = self.process = self.process or self.start()
        assert process.stdin and process.stdout
        try:
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            seconds = min(PATIENCE_SECONDS, self.round.processes.seconds_left())
            if not select.select([process.stdout], [], [], seconds)[0]:
                raise TimeoutError(f"PyTorch did not answer in {seconds:.0f} s")
            if not (answer := process.stdout.readline()):
                raise RuntimeError("PyTorch failed; see PyTorch.log in the archive")
            return json.loads(answer)
        except Exception:
            self.round.processes.end(process)
            self.process = None
            raise
