"""What a warm token may cost the host, on any GPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from language_models import WORDS, greedy, save

FORM = "gathered_mask"
# Attention takes 128 keys a workgroup, so its grid grows within these tokens.
PROMPT, TOKENS = [3 + at * at % 61 for at in range(123)], 8


def assert_warm_tokens_stay_on_the_device(generate: Callable[..., dict[str, Any]], folder: Path, replays: int) -> None:
    """`generate` takes the arguments of `weft generate`, and gives its report."""
    flags = [save(folder, FORM), "--prompt", " ".join(WORDS[token] for token in PROMPT), "--max-tokens", TOKENS]
    likeliest, sampled = generate(*flags), generate(*flags, "--temperature", 9, "--top-p", 0.9, "--seed", 1)
    assert likeliest["tokens"] == greedy(FORM, PROMPT, TOKENS) != sampled["tokens"]
    for report in (likeliest, sampled):
        last = report["last_token_counts"]
        assert (last["plans"], last["buffers"], last["bind_groups"], last["graph_replays"]) == (0, 0, 0, replays)
        assert last["submits"] == (1 if replays else 2)
        # One for prefill, and one for all tokens.
        assert report["counts"]["plans"] == 2
        assert report["counts"]["bytes_read_back"] == 8 * TOKENS
