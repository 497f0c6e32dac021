"""Counts what real GPU compilers make of the kernels that `weft inspect --emit` writes. No card is needed.

    python benches/instructions.py FILE_OR_FOLDER... [--json] [--listing]

PTX goes through NVIDIA's ptxas and nvdisasm, which give registers, spills, and the instructions of each loop by kind.
WGSL goes through RADV, Mesa's compiler for AMD cards, which gives registers, spills and its own estimates of cycles.
A count is not a speed. To install the tools:

    source scripts/setup.sh && need_ptxas && need_lavapipe && scripts/workspace-cargo build --bin radv
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INSTALLED = {
    "ptxas": ROOT / ".cache/ptxas/nvidia/cuda_nvcc/bin/ptxas",
    "nvdisasm": ROOT / ".cache/nvdisasm/nvidia/cu13/bin/nvdisasm",
    "radv": ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/radv",
}
# SASS opcodes by kind. Any other is integer arithmetic, a comparison or a move.
KINDS = {
    "mma": "HMMA IMMA HGMMA IGMMA",
    "dot": "IDP IDP4A",
    "fma": "FFMA HFMA2",
    "float": "FADD FMUL FMNMX FSEL FSET FSETP FCHK FRND HADD2 HMUL2 HMNMX2 HSET2 HSETP2",
    "special": "MUFU",
    "convert": "F2F F2FP F2I F2IP I2F I2FP I2I I2IP",
    "global": "LD ST LDG STG LDGSTS ATOM ATOMG RED UTMALDG UTMASTG",
    "shared": "LDS STS LDSM STSM ATOMS",
    "local": "LDL STL",
    "shuffle": "SHFL REDUX VOTE",
    "control": "BRA BAR BSSY BSYNC CALL RET EXIT WARPSYNC DEPBAR LDGDEPBAR SYNCS WARPGROUP YIELD NOP",
}
KIND_OF = {opcode: kind for kind, opcodes in KINDS.items() for opcode in opcodes.split()}

LABEL = re.compile(r"(\.L_\w+):")
INSTRUCTION = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)([^;]*);")


class Failure(Exception):
    """A tool is absent, or refused a kernel."""


@dataclass
class Instruction:
    # With its modifiers, as in LDG.E.128.
    opcode: str
    # The label that a branch goes to.
    target: str | None

    @property
    def kind(self) -> str:
        return KIND_OF.get(self.opcode.partition(".")[0], "integer")


@dataclass
class Mix:
    instructions: int
    kinds: dict[str, int]
    opcodes: dict[str, int]

    @staticmethod
    def of(code: list[Instruction]) -> "Mix":
        kinds = Counter(instruction.kind for instruction in code)
        opcodes = Counter(instruction.opcode for instruction in code)
        return Mix(len(code), dict(kinds.most_common()), dict(opcodes.most_common()))

    def arithmetic(self) -> tuple[int, ...]:
        """Orders loops by the products that they compute."""
        return tuple(self.kinds.get(kind, 0) for kind in ("mma", "dot", "fma", "float"))

    def __str__(self) -> str:
        return f"{self.instructions} instructions: " + ", ".join(f"{n} {kind}" for kind, n in self.kinds.items())


@dataclass
class Sass:
    """One kernel, compiled for an NVIDIA card."""

    file: str
    target: str
    registers: int
    spilled_bytes: int
    whole: Mix
    # The main loop comes first. Each counts one iteration, less the loops inside it.
    loops: list[Mix]

    def lines(self) -> list[str]:
        lines = [f"{self.file} on {self.target}: {self.registers} registers, {self.spilled_bytes} bytes spilled"]
        lines.append(f"  kernel     {self.whole}")
        lines += [f"  {'loop' if number else 'main loop':11}{loop}" for number, loop in enumerate(self.loops)]
        detailed = self.loops[0] if self.loops else self.whole
        opcodes = ", ".join(f"{count} {opcode}" for opcode, count in detailed.opcodes.items())
        return [*lines, f"  {'main loop' if self.loops else 'kernel'} by opcode: {opcodes}"]


@dataclass
class Rdna:
    """One kernel, compiled for an AMD card."""

    file: str
    target: str
    # Under RADV's own names.
    statistics: dict[str, int]

    def lines(self) -> list[str]:
        template = [
            "{file} on {target}: {VGPRs} vector registers, {Spilled VGPRs} spilled, {Scratch size} bytes of scratch",
            "  {Instructions} instructions, {LDS size} bytes of workgroup memory, {Subgroups per SIMD} waves a SIMD",
            "  estimated cycles: {Latency} for one wave alone, {Inverse Throughput} a wave at full occupancy",
        ]
        return [line.format(file=self.file, target=self.target, **self.statistics) for line in template]


def find_tool(name: str) -> str | None:
    return shutil.which(INSTALLED[name]) or shutil.which(name)


def run_tool(name: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    if not (tool := find_tool(name)):
        raise Failure(f"{name} is not installed; --help says how to install it")
    done = subprocess.run([tool, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"{name} failed: {done.stderr.strip()}")
    return done


def parse_listing(listing: str) -> tuple[list[Instruction], dict[str, int]]:
    """The instructions, and the position of each label among them."""
    code: list[Instruction] = []
    labels = {}
    for line in listing.splitlines():
        if label := LABEL.match(line):
            labels[label[1]] = len(code)
        elif instruction := INSTRUCTION.match(line):
            opcode, operands = instruction.groups()
            target = re.search(r"\.L_\w+", operands) if opcode.startswith("BRA") else None
            code.append(Instruction(opcode, target[0] if target else None))
    # The code is padded, after a branch to itself that is never reached.
    while code and (code[-1].opcode == "NOP" or labels.get(code[-1].target or "") == len(code) - 1):
        code.pop()
    return code, labels


def find_loops(code: list[Instruction], labels: dict[str, int]) -> list[Mix]:
    """A loop runs from a label to the last branch back to it."""
    ends = {}
    for position, instruction in enumerate(code):
        if instruction.target and labels[instruction.target] <= position:
            ends[labels[instruction.target]] = position + 1
    loops = []
    for start, end in ends.items():
        nested = {at for first, last in ends.items() if start < first and last <= end for at in range(first, last)}
        loops.append(Mix.of([code[at] for at in range(start, end) if at not in nested]))
    # Of two loops that compute as much, the shorter is the steady state, and the other handles an edge.
    return sorted(loops, key=lambda loop: (loop.arithmetic(), -loop.instructions), reverse=True)


def compile_ptx(file: Path, keep_listing: bool = False) -> Sass:
    if not (target := re.search(r"^\.target (\w+)", file.read_text(), re.MULTILINE)):
        raise Failure(f"{file} has no .target line")
    with tempfile.TemporaryDirectory() as scratch:
        binary = Path(scratch, "kernel.cubin")
        usage = run_tool("ptxas", "--verbose", f"--gpu-name={target[1]}", "-o", binary, file).stderr
        listing = run_tool("nvdisasm", "--print-code", binary).stdout
    if keep_listing:
        file.with_suffix(".sass").write_text(listing)
    code, labels = parse_listing(listing)
    registers = int(re.findall(r"Used (\d+) registers", usage)[0])
    spilled = int(re.findall(r"(\d+) bytes spill stores", usage)[0])
    return Sass(str(file), target[1], registers, spilled, Mix.of(code), find_loops(code, labels))


def compile_wgsl(files: list[Path]) -> list[Rdna]:
    return [Rdna(**kernel) for kernel in json.loads(run_tool("radv", *files).stdout)] if files else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", type=Path, nargs="+", metavar="FILE_OR_FOLDER")
    parser.add_argument("--json", action="store_true", help="print one JSON list")
    parser.add_argument("--listing", action="store_true", help="write each PTX file's disassembly beside it")
    args = parser.parse_args()
    files = [file for path in args.paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    ptx = [file for file in files if file.suffix == ".ptx"]
    wgsl = [file for file in files if file.suffix == ".wgsl"]
    if not ptx and not wgsl:
        parser.error("there is no .ptx or .wgsl file there; write some with `weft inspect MODEL --emit ptx --out DIR`")
    try:
        kernels: list[Sass | Rdna] = [*(compile_ptx(file, args.listing) for file in ptx), *compile_wgsl(wgsl)]
    except (Failure, OSError) as error:
        sys.exit(f"error: {error}")
    if args.json:
        print(json.dumps([asdict(kernel) for kernel in kernels], indent=1))
    else:
        print("\n\n".join("\n".join(kernel.lines()) for kernel in kernels))


if __name__ == "__main__":
    main()
