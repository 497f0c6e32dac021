"""Holds what NVIDIA's assembler makes of the hot kernels, for sm_80. Each count is a row of LIMITS."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import MICROSOFT, op, written
from installed import absent, needs

BENCHES = Path(__file__).resolve().parents[2] / "benches"
sys.path.insert(0, str(BENCHES))
import instructions  # noqa: E402

needs_nvidia = needs("ptxas", all(map(instructions.find_tool, ["ptxas", "nvdisasm"])))


def zeros(dtype, *shape):
    return np.zeros(shape, dtype)


def matmul(dtype):
    return op("MatMul", zeros(dtype, 2048, 512), zeros(dtype, 512, 2048))


def attention(causal):
    return op("Attention", *[zeros(np.float16, 4, 12, 1024, 64)] * 3, opset=23, live=(0, 1, 2), is_causal=causal)


def four_bit(dtype, rows, k=4096, n=2048):
    operands = [zeros(dtype, rows, k), zeros(np.uint8, n, k // 32, 16), np.linspace(1, 2, n * k // 32).astype(dtype)]
    return op("MatMulNBits", *operands, K=k, N=n, bits=4, block_size=32, domain=MICROSOFT)


def int8_matmul():
    return op("MatMulInteger", zeros(np.uint8, 2048, 512), np.eye(512, 2048, dtype=np.int8), np.uint8(3))


def add(dtype):
    return op("Add", zeros(dtype, 512, 512), zeros(dtype, 512, 512), live=(0, 1))


def emit(weft, folder, case, language="ptx"):
    """The file of the kernel that does most of the case's arithmetic, with every size known."""
    for port, x in zip(case.model.graph.input, case.runs[0]):
        port.type.tensor_type.shape.dim[0].dim_value = len(x)
    onnx.save(case.model, folder / "model.onnx")
    report = weft("inspect", folder / "model.onnx", "--emit", language, "--out", folder)
    return folder / f"{max(report['launches'], key=lambda launch: launch['flops'])['kernel']}.{language}"


def per(kind):
    """The main loop's instructions for each of this kind."""
    return lambda kernel: kernel.loops[0].instructions / kernel.loops[0].kinds[kind]


# What is counted: the model, the count, and the most that it may be.
LIMITS = {
    "f32 matmul, instructions an FMA": (lambda: matmul(np.float32), per("fma"), 1.15),
    "f16 matmul, instructions an MMA": (lambda: matmul(np.float16), per("mma"), 3.5),
    "f16 attention, instructions an MMA": (lambda: attention(0), per("mma"), 8),
    "causal f16 attention, instructions an MMA": (lambda: attention(1), per("mma"), 8),
    # Nearly every weight is in one FMA.
    "4-bit GEMV, instructions a weight": (lambda: four_bit(np.float32, 1), per("fma"), 4),
    "4-bit matmul of f16, instructions an MMA": (lambda: four_bit(np.float16, 2048), per("mma"), 7),
    "int8 matmul, instructions an MMA": (int8_matmul, per("mma"), 5.5),
    # A thread adds eight, where for f32 it adds four in 25 instructions.
    "f16 add, instructions a thread": (lambda: add(np.float16), lambda kernel: kernel.whole.instructions, 55),
}


@needs_nvidia
@pytest.mark.parametrize("name", LIMITS)
def test_a_count_is_within_its_limit(weft, tmp_path, name):
    case, count, limit = LIMITS[name]
    kernel = instructions.compile_ptx(emit(weft, tmp_path, case()))
    print(f"{name}: {count(kernel):.2f}")
    assert count(kernel) <= limit and kernel.spilled_bytes == 0, "\n".join(kernel.lines())


def test_a_loop_is_counted_without_those_inside_it():
    listing = """
        /*0000*/       MOV R1, c[0x0][0x28] ;
.L_x_0:
        /*0010*/       LDG.E.128 R4, [R2.64] ;
.L_x_1:
        /*0020*/       HMMA.16816.F32 R8, R4, R6, R8 ;
        /*0030*/  @!P1 BRA `(.L_x_1) ;
        /*0040*/   @P2 BRA `(.L_x_2) ;
        /*0050*/   @P0 BRA `(.L_x_0) ;
.L_x_2:
        /*0060*/       EXIT ;
.L_x_3:
        /*0070*/       BRA `(.L_x_3);
        /*0080*/       NOP;
"""
    code, labels = instructions.parse_listing(listing)
    assert len(code) == 7
    loops = instructions.find_loops(code, labels)
    assert [loop.kinds for loop in loops] == [{"mma": 1, "control": 1}, {"global": 1, "control": 2}]


@pytest.fixture
def radv():
    if not (program := instructions.find_tool("radv")):
        pytest.skip("the program radv is not built")
    if subprocess.run([program]).returncode != 0:
        absent("radv", "RADV makes up no card")
    return program


@pytest.mark.parametrize(
    "nodes, kept",
    [
        ("s = Add(a, b) y = Sub(s, b)", r"v_add_f32.*v_sub(rev)?_f32"),
        ("s = Mul(a, b) y = Add(s, b)", r"v_mul_f32.*v_add_f32"),
        ("s = Div(a, b) y = Floor(s)", r"v_rcp_f32(.*v_fma_f32){4}.*v_add_f32.*v_floor_f32"),
    ],
)
def test_amds_compiler_keeps_a_models_arithmetic(weft, tmp_path, radv, nodes, kept):
    case = written(f"(float[1] a, float[1] b) => (float[1] y) {{ {nodes} }}", [[1.0], [1.0]])
    command = [radv, emit(weft, tmp_path, case, "wgsl")]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "RADV_DEBUG": "shaders"})
    assert re.search(kept, " ".join(re.findall(r"^\tv_\w+", done.stderr, re.MULTILINE)))


@needs_nvidia
def test_the_script_reports_on_both_vendors(weft, tmp_path, radv):
    files = [str(emit(weft, tmp_path, matmul(np.float32), language)) for language in ("ptx", "wgsl")]
    script = [sys.executable, BENCHES / "instructions.py", tmp_path]
    nvidia, amd = json.loads(subprocess.check_output([*script, "--json"]))
    assert [nvidia["file"], amd["file"]] == files
    # A thread has 8×8 accumulators.
    assert nvidia["registers"] > 64 and amd["statistics"]["VGPRs"] > 64
    text = subprocess.check_output(script, text=True)
    assert "main loop" in text and "estimated cycles" in text
