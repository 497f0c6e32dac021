"""The Python package in a server's process: forks beside busy threads, and memory that goes back to the system."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import pytest
from cases import normal, written
from conftest import PACKAGE

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not Path(PACKAGE).exists(),
    reason="it needs Linux, and the package that scripts/test builds",
)

FORKS = """
import itertools, os, signal, sys, threading
import numpy as np, tensorweft as tw

model = tw.load(sys.argv[1], "cpu")

def runs_model(rows):
    return (model.run({"x": np.full((rows, 8), rows, np.float32)})["y"] == rows).all()

def computes_tensors(rows):
    return (tw.tensor(np.zeros(rows, np.float32)) + 1).sum().item() == rows

def meet_new_shapes(work):
    for rows in itertools.cycle(range(1, 300)):
        work(rows)

for work in (runs_model, runs_model, computes_tensors):
    threading.Thread(target=meet_new_shapes, args=[work], daemon=True).start()
for number in range(30):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(0 if runs_model(300) and computes_tensors(300) else 1)
    if status := os.waitpid(child, 0)[1]:
        print(f"child {number} ended with {status}", flush=True)
        os._exit(1)
os._exit(0)
"""

# A call that lets go of the GIL to fill in a lazy value hands it to the main thread, which then forks.
FIRST_CALL = """
import os, signal, sys, threading
import numpy as np, tensorweft as tw

sys.setswitchinterval(100)
x = tw.tensor(np.zeros(20_000, np.float32))
for call in [lambda: x + 1, lambda: x[1:5], lambda: x[2], x.numpy, lambda: tw.Device("cpu", threads=1).info]:
    threading.Thread(target=call).start()
    if (child := os.fork()) == 0:
        signal.alarm(20)
        call()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""

GPU_FORK = """
import gc, os, signal, sys
import numpy as np, tensorweft as tw

path, device = sys.argv[1:]
model, x = tw.load(path, device), np.ones((2, 8), np.float32)
model.run({"x": x})
held = (tw.tensor(x).to(device) + 1).eval()
if (child := os.fork()) == 0:
    signal.alarm(30)
    reopen = lambda: tw.Device(device, tf32=True)
    for use in [lambda: model.run({"x": x}), held.numpy, lambda: (held * 2).numpy(), reopen]:
        try:
            use()
            os._exit(1)
        except tw.TensorweftError as error:
            assert "forked" in str(error) and "spawn" in str(error), error
    del model, held, use
    gc.collect()
    assert (tw.load(path, "cpu").run({"x": x})["y"] == 1).all()
    sys.exit(0)
assert os.waitpid(child, 0)[1] == 0
assert (model.run({"x": x})["y"] == 1).all() and (held.numpy() == 2).all()
"""

MEMORY = """
import resource, sys, time
import numpy as np, tensorweft as tw

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

def run(rows):
    x = np.ones((rows, 16), np.float32)
    if sys.argv[2] == "tensors":
        wide = tw.tensor(x).to(device) @ tw.tensor(np.ones((16, 512), np.float32)).to(device)
        (wide.softmax(0) + wide).numpy()
    else:
        model.run({"x": x})

device = sys.argv[3]
model = tw.load(sys.argv[1], device)
for _ in range(3):
    run(1)
start = resident()
run(50_000)
assert resident() > start + 100, "nothing was kept, so this shows nothing"
if sys.argv[2] == "deleted":
    del model
elif sys.argv[2] == "small":
    for _ in range(20):
        run(1)
else:
    for _ in range(300):
        time.sleep(0.1 * (resident() > start + 20))
assert resident() <= start + 20, (start, resident())
"""


def succeeds(program: str, *arguments: object, env: Mapping[str, str] = os.environ) -> None:
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, env={**env, "PYTHONPATH": PACKAGE}, capture_output=True, timeout=300)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def save_slow_to_bind(path: Path) -> None:
    """A model that copies its input, through so many kernels that a new shape takes longer than a run."""
    layers = " ".join(f"x{number + 1} = MatMul(x{number}, w)" for number in range(200))
    text = f"(float[n, 8] x) => (y) {{ x0 = Identity(x) {layers} y = Identity(x200) }}"
    onnx.save(written(text, w=np.eye(8, dtype=np.float32)).model, path)


def test_a_child_forked_beside_a_busy_thread_can_compute(tmp_path):
    save_slow_to_bind(tmp_path / "model.onnx")
    succeeds(FORKS, tmp_path / "model.onnx")


def test_a_child_forked_in_another_thread_s_first_call_can_make_that_call():
    for _ in range(5):
        succeeds(FIRST_CALL)


@pytest.mark.parametrize("device", ["wgpu", "cuda"])
def test_a_forked_child_is_refused_its_parent_s_gpu(weft, standin_environment, tmp_path, device):
    save_slow_to_bind(path := tmp_path / "model.onnx")
    if device == "wgpu":
        weft("inspect", path, "--device", device)
    succeeds(GPU_FORK, path, device, env=standin_environment() if device == "cuda" else os.environ)


@pytest.mark.parametrize(
    "device, then", [("cpu", "deleted"), ("cpu", "small"), ("cpu", "idle"), ("wgpu", "idle"), ("wgpu", "tensors")]
)
def test_the_memory_of_a_large_request_goes_back(weft, tmp_path, device, then):
    text = "(float[n, 16] x) => (y) { h = MatMul(x, w) s = Softmax <axis = 0> (h) y = Add(s, h) }"
    onnx.save(written(text, w=normal(16, 512)).model, tmp_path / "model.onnx")
    weft("inspect", tmp_path / "model.onnx", "--device", device)
    succeeds(MEMORY, tmp_path / "model.onnx", then, device)
