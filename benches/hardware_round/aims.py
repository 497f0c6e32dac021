"""What is timed and checked, and what each back end aims at."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Benchmark:
    name: str
    # A built-in workload or model of weft's, or a folder that the round exports.
    subject: str
    flags: str
    # In their place, in a rehearsal.
    quick_flags: str
    # How PyTorch does the same work: a key of `peer.TIMERS`.
    peer: str | None
    # By back end: the least speed as a multiple of PyTorch's, or without a peer, as a share of the memory's bandwidth.
    aims: dict[str, float] = field(default_factory=dict)


def workload(name: str, precision: str, size: int, batch: int, quick_size: int, **aims: float) -> Benchmark:
    """The precision tf32 is f32 with --tf32."""
    flag = "--tf32" if precision == "tf32" else f"--precision {precision}"
    flags = f"{flag} --size {size} --batch {batch}"
    peer = None if name == "nbody" else "workload"
    return Benchmark(f"{name} {precision}", name, flags, f"{flag} --size {quick_size}", peer, aims)


def model(name: str, precision: str, batch: int, **aims: float) -> Benchmark:
    folder = name if precision == "f32" else f"{name}_{precision}"
    flags = f"--batch {batch}"
    return Benchmark(f"{name} {precision} batch {batch}", folder, flags, f"--batch {min(batch, 2)}", "model", aims)


COPY = workload("copy", "f32", 1 << 26, 1, 1 << 18, cuda=0.85)
# Its inputs come from the host, so the kernel's own time is taken from a profile.
CAUSAL_ATTENTION = Benchmark(
    "causal attention f16", "causal_attention", "--profile", "--profile", "causal", {"cuda": 0.8}
)
GEMV = Benchmark("4-bit GEMV 4096×14336", "gemv_q4", "", "", None, {"cuda": 0.6})
# The batch of the aim takes some 16 GB.
TRAINING = Benchmark(
    "resnet50 training",
    "resnet50",
    "--train --batch 256 --precision f16",
    "--train --batch 2",
    "training",
    {"cuda": 0.6},
)

# In the order in which they run.
BENCHMARKS = [
    workload("matmul", "f16", 4096, 1, 96, cuda=0.95),
    workload("matmul", "f32", 4096, 1, 96, cuda=0.8, wgpu=0.6),
    workload("attention", "f16", 2048, 4, 48, cuda=0.8),
    CAUSAL_ATTENTION,
    COPY,
    GEMV,
    model("resnet50", "f32", 1, cuda=3),
    model("minilm", "f32", 1, cuda=3),
    model("resnet50", "f16", 1, cuda=3),
    model("minilm", "f16", 1, cuda=3),
    model("resnet50", "f16", 256, cuda=1),
    model("minilm", "f16", 256, cuda=1),
    TRAINING,
    workload("matmul", "bf16", 4096, 1, 96),
    workload("matmul", "tf32", 4096, 1, 96),
    workload("conv", "f16", 56, 32, 8),
    workload("conv", "f32", 56, 32, 8),
    workload("attention", "f32", 2048, 4, 48),
    workload("nbody", "f32", 10240, 1, 256),
    model("vit", "f32", 1),
]

# On these back ends, the self-test must pass and these models must be right.
CHECKED_BACK_ENDS = ["cuda", "wgpu"]
CHECKED_MODELS = ["resnet50", "minilm", "resnet50_qdq", "minilm_int8", "smollm2_q4"]
# Its answer is checked, rather than its logits.
LANGUAGE_MODEL = "smollm2_q4"


def back_end(device: str) -> str:
    return device.partition(":")[0]
