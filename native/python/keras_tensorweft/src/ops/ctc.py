"""Connectionist temporal classification (Graves et al., 2006)."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, single, tensor

# The logarithm of a probability that counts as zero, and has a finite gradient.
_NEVER = -1e5


def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Tensor:
    """The forward algorithm, over the labels with a blank before, between and after them."""
    logarithms = single(floats(output)).log_softmax()
    labels, lengths = tensor(target, "int32"), tensor(target_length, "int32").reshape(-1, 1)
    batch, steps, _ = logarithms.shape
    labels = tw.where(tw.arange(labels.shape[1]) < lengths, labels, mask_index)
    states = tw.stack([tw.full_like(labels, mask_index), labels], -1).reshape(batch, -1)
    states = states.pad([(0, 0), (0, 1)], constant_values=mask_index)

    def shifted(x: Tensor, places: int, filler: float) -> Tensor:
        return x.pad([(0, 0), (places, 0)], constant_values=filler)[:, :-places]

    # A blank is the same as the one two states before it, so only labels are reached by skipping.
    may_skip = states != shifted(states, 2, mask_index)
    is_within = tw.arange(steps)[:, None, None] < tensor(output_length, "int32").reshape(-1, 1)

    def step(before: Tensor, given: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        emitted, counts = given
        ways = tw.stack([before, shifted(before, 1, _NEVER), tw.where(may_skip, shifted(before, 2, _NEVER), _NEVER)])
        return tw.where(counts, ways.logsumexp(0) + emitted, before), None

    start = ((tw.arange(states.shape[1]) > 0).cast(logarithms.dtype) * _NEVER).broadcast_to(states.shape)
    last: Tensor = tw.scan(step, start, (logarithms.take_along_axis(states[:, None]).swapaxes(0, 1), is_within))[0]
    ends = [each.take_along_axis(2 * lengths)[:, 0] for each in (last, shifted(last, 1, _NEVER))]
    return -tw.logaddexp(*ends)


def _greedy(scores: Tensor, lengths: Tensor, merge_repeated: bool, blank: int) -> tuple[Tensor, Tensor]:
    is_within = tw.arange(scores.shape[1]) < lengths[:, None]
    best = scores.argmax().cast("int32")
    is_kept = is_within & (best != blank)
    if merge_repeated:
        is_kept = is_kept & (best != best.pad([(0, 0), (1, 0)], constant_values=-1)[:, :-1])
    labels = tw.where(is_kept, best, -1).take_along_axis((~is_kept).cast("int32").argsort())
    return labels[None], -tw.where(is_within, scores.max(-1), 0).sum(1, keepdims=True)


def _beam_search(logarithms: NDArray[Any], width: int, blank: int) -> list[tuple[tuple[int, ...], float]]:
    """Each prefix has the logarithms of ending in a blank and in a label."""
    beams: dict[tuple[int, ...], list[float]] = {(): [0.0, -math.inf]}
    for row in logarithms.tolist():
        following: dict[tuple[int, ...], list[float]] = defaultdict(lambda: [-math.inf, -math.inf])
        for prefix, (in_blank, in_label) in beams.items():
            either = np.logaddexp(in_blank, in_label)
            ways = [(prefix, 0, either + row[blank])]
            ways += [(prefix, 1, in_label + row[prefix[-1]])] if prefix else []
            for label in set(range(len(row))) - {blank}:
                ways.append(((*prefix, label), 1, (in_blank if prefix[-1:] == (label,) else either) + row[label]))
            for key, ending, logarithm in ways:
                following[key][ending] = np.logaddexp(following[key][ending], logarithm)
        beams = dict(sorted(following.items(), key=lambda beam: -np.logaddexp.reduce(beam[1]))[:width])
    return [(prefix, float(np.logaddexp.reduce(endings))) for prefix, endings in beams.items()]


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    """A beam search reads its operands at once."""
    scores, lengths = single(floats(inputs)), tensor(sequence_lengths, "int32")
    blank = (-1 if mask_index is None else mask_index) % scores.shape[-1]
    if strategy == "greedy":
        return _greedy(scores, lengths, merge_repeated, blank)
    if strategy != "beam_search":
        raise ValueError(f"Invalid strategy {strategy}. Supported values are 'greedy' and 'beam_search'.")
    labels = np.full((top_paths, *scores.shape[:2]), -1, np.int32)
    totals = np.full((scores.shape[0], top_paths), -math.inf)
    for example, (rows, length) in enumerate(zip(scores.log_softmax().numpy(), lengths.tolist())):
        for path, (prefix, total) in enumerate(_beam_search(rows[:length], beam_width, blank)[:top_paths]):
            labels[path, example, : len(prefix)] = prefix
            totals[example, path] = total
    return tensor(labels), tensor(totals, scores.dtype)
