"""Time `weft generate` beside llama.cpp on the same GGUF files, and compare their perplexities and their peak memory.

It needs `gguf`, and `llama-cpp-python` built from source for this processor. The two take turns, each in a fresh
process. Ours is timed through the command, sampling and detokenising included; llama.cpp is only given tokens.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import gguf
import numpy as np
from llama_cpp import Llama, llama_print_system_info
from numpy.typing import NDArray

HERE = Path(__file__).parent
PROMPT, PASTS, NEW_TOKENS = 512, (16, 512, 2048), 48
WINDOW, WINDOWS = 512, 6
TEXT = "\n".join(path.read_text() for path in sorted((HERE.parent / "docs").glob("[a-d]*.md")))


def peer(file: Path, threads: int, **options: Any) -> Any:
    context = max(PASTS) + 256
    return Llama(str(file), n_ctx=context, n_threads=threads, n_threads_batch=threads, verbose=False, **options)


def prompt_of(tokenizer: Any, length: int) -> str:
    def tokens(end: int) -> int:
        return len(tokenizer.tokenize(TEXT[:end].encode(), add_bos=False))

    return TEXT[: bisect_left(range(8 * length), length, key=tokens)]


def time_peer(file: Path, length: int, threads: int) -> dict[str, float]:
    interpreter_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    model = peer(file, threads, flash_attn=True)
    tokens = model.tokenize(TEXT.encode(), add_bos=False)
    # Its weights are mapped, and come in with the first run. Ours are read as it loads.
    model.eval(tokens[-1:])
    model.reset()
    start = time.perf_counter()
    model.eval(tokens[:length])
    read = time.perf_counter()
    for token in tokens[length : length + NEW_TOKENS]:
        model.eval([token])
    rate = NEW_TOKENS / (time.perf_counter() - read)
    return {"first_token_ms": (read - start) * 1e3, "tokens_per_second": rate, "interpreter_bytes": interpreter_bytes}


def measured(command: list[Any], threads: int) -> dict[str, Any]:
    env = os.environ | {"WEFT_THREADS": str(threads)}
    output = subprocess.check_output([sys.executable, HERE / "peak.py", *map(str, command)], env=env)
    report: dict[str, Any] = json.loads(output)
    return report


def speeds(file: Path, args: argparse.Namespace) -> tuple[list[list[float]], list[float]]:
    """Ours and theirs: tokens a second for each column, and the peak memory after the longest prompt, less Python's."""
    tokenizer = Llama(str(file), vocab_only=True, verbose=False)
    columns: list[list[float]] = []
    for length in args.pasts:
        prompt = prompt_of(tokenizer, length)
        ours = [args.weft, "generate", file, "--raw", "--prompt", prompt, "--ignore-eos"]
        ours += ["--max-tokens", NEW_TOKENS + 1, "--device", "cpu", "--json"]
        theirs = [sys.executable, __file__, file, "--peer", length, "--threads", args.threads]
        rounds = [[measured(command, args.threads) for command in (ours, theirs)] for _ in range(args.rounds)]
        counts = rounds[0][0]["prompt_tokens"], len(tokenizer.tokenize(prompt.encode(), add_bos=False)), length
        assert len(set(counts)) == 1, f"the prompt's tokens differ in number: {counts}"
        sides = list(zip(*rounds))
        columns.append([median(report["tokens_per_second"] for report in side) for side in sides])
        if length == PROMPT:
            columns.insert(0, [length * 1e3 / median(report["first_token_ms"] for report in side) for side in sides])
    peaks = [max(each["peak_bytes"] - each.get("interpreter_bytes", 0) for each in side) for side in sides]
    return columns, [peak / 1e6 for peak in peaks]


def perplexities(file: Path, args: argparse.Namespace) -> list[float]:
    """Ours and theirs, over the second half of each window."""

    def loss(logits: NDArray[Any], tokens: list[int]) -> float:
        logits = logits[WINDOW // 2 : WINDOW - 1].astype(np.float64)
        chosen = logits[np.arange(len(logits)), tokens[WINDOW // 2 + 1 :]]
        return float(np.mean(np.logaddexp.reduce(logits, axis=1) - chosen))

    model = peer(file, args.threads, logits_all=True)
    text = model.tokenize(TEXT.encode(), add_bos=False)
    losses = []
    with tempfile.TemporaryDirectory() as folder:
        for tokens in (text[start : start + WINDOW] for start in range(0, WINDOWS * WINDOW, WINDOW)):
            np.savez(f"{folder}/in.npz", input_ids=[tokens], attention_mask=np.ones((1, WINDOW), np.int64))
            command = [args.weft, "run", file, "--input", f"{folder}/in.npz", "--output", f"{folder}/out.npz"]
            subprocess.run([*command, "--device", "cpu"], check=True, capture_output=True)
            model.reset()
            model.eval(tokens)
            losses.append([loss(np.load(f"{folder}/out.npz")["logits"][0], tokens), loss(model.scores, tokens)])
    return [float(each) for each in np.exp(np.mean(losses, axis=0))]


def bandwidth(threads: int) -> float:
    """Bytes a second, when each thread reads an array far larger than the caches."""
    arrays = [np.ones(1 << 27, np.float32) for _ in range(threads)]
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(30):
            start = time.perf_counter()
            list(pool.map(np.max, arrays))
            times.append(time.perf_counter() - start)
    return sum(array.nbytes for array in arrays) / min(times)


def write_seeded(path: Path, tokenizer_file: Path, linear: str) -> None:
    """A model of Llama 3.2 1B's shape, with random blocks, and the tokenizer of another file."""
    sys.path.insert(0, str(HERE.parent / "tests/python"))
    stored = __import__("gguf_files").stored
    width, hidden, keys, layers = 2048, 8192, 512, 16
    rng, writer, source = np.random.default_rng(0), gguf.GGUFWriter(path, "llama"), gguf.GGUFReader(tokenizer_file)
    sizes = {"context_length": 8192, "embedding_length": width, "block_count": layers, "feed_forward_length": hidden}
    for key, size in (sizes | {"attention.head_count": 32, "attention.head_count_kv": 8}).items():
        writer.add_uint32(f"llama.{key}", size)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, field in source.fields.items():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), field.types[0], field.types[-1])

    def add(name: str, kind: str, *shape: int) -> None:
        writer.add_tensor(f"{name}.weight", stored(rng, kind, *shape), raw_dtype=gguf.GGMLQuantizationType[kind])

    add("token_embd", "Q6_K", len(source.fields["tokenizer.ggml.tokens"].data), width)
    writer.add_tensor("output_norm.weight", np.ones(width, np.float32))
    shapes = {"attn_q": (width, width), "attn_k": (keys, width), "attn_v": (keys, width), "attn_output": (width, width)}
    shapes |= {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    for layer in range(layers):
        for name, shape in shapes.items():
            add(f"blk.{layer}.{name}", linear, *shape)
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--weft", default="target/release/weft")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--pasts", type=int, nargs="+", default=PASTS, help="the prompts' lengths, 512 among them")
    parser.add_argument("--perplexity", action="store_true", help="compare perplexities, and time nothing")
    parser.add_argument("--write-1b", metavar="FORMAT", help="write the second file, with the first one's tokenizer")
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        print(json.dumps(time_peer(args.files[0], args.peer, args.threads)))
    elif args.write_1b:
        write_seeded(args.files[1], args.files[0], args.write_1b)
    elif args.perplexity:
        for file in args.files:
            ours, theirs = perplexities(file, args)
            print(f"{file.name}: {ours:.3f} beside {theirs:.3f}, {ours / theirs - 1:+.2%}", flush=True)
    else:
        rate, ratios = bandwidth(args.threads), []
        print(f"{llama_print_system_info().decode()}\nmemory is read at {rate / 1e9:.0f} GB/s")
        for file in args.files:
            columns, peaks = speeds(file, args)
            ratios += [ours / theirs for ours, theirs in columns]
            cells = [f"{ours:.0f} / {theirs:.0f}, {ours / theirs:.2f}×" for ours, theirs in columns]
            shares = " / ".join(f"{speed * file.stat().st_size / rate:.0%}" for speed in columns[1])
            print(f"| {file.stem} | {' | '.join(cells)} | {shares} | {peaks[0]:.0f} / {peaks[1]:.0f} |", flush=True)
        print(f"geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
