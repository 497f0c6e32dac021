"""Checkpoints of transformers, to fine-tune and to save."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._apply import handle_of
from .._errors import invalid, whole
from .._model import Model, Source, names, read
from .._tensor import TensorLike
from ._imported import Imported


@dataclass(frozen=True)
class Lora:
    """Low-rank adaptation, as in peft: a linear layer gives `x W.T + (alpha / rank) x A.T B.T`, and W is frozen."""

    rank: int = 8
    alpha: float = 8.0
    dropout: float = 0.0
    targets: Sequence[str] = ()
    """The linear layers to adapt, by the ends of their names. By default they are attention's queries and values."""


class Pretrained(Imported):
    """A model from safetensors or a GGUF file, as a layer whose weights have transformers' names.

    `head` is one such as "base", "sequence-classification" or "causal-lm"; by default, the one it was saved with. With
    `labels`, that classifier is a new one. With `lora`, only adapters and a classifier learn, and the rest stays in its
    file's dtype, or with `quantise` is rounded to 8 or 4 bits. `seed` decides the new weights.
    """

    def __init__(
        self,
        source: Source | Model,
        head: str | None = None,
        *,
        labels: Sequence[str] | None = None,
        lora: Lora | None = None,
        quantise: int | None = None,
        seed: int = 0,
    ) -> None:
        seed = whole("seed", seed)
        if head is None and labels is not None:
            raise invalid("labels need a head", 'give one, such as "sequence-classification"')
        model = read(source, None, (), ())
        if quantise is not None:
            model = model.quantised(quantise)
        if head is not None:
            model = model.with_head(head, None if labels is None else [str(label) for label in names(labels)], seed)
        if lora is not None:
            model = model.with_lora(whole("rank", lora.rank), lora.alpha, lora.dropout, names(lora.targets), seed)
        super().__init__(model.layer(False))
        self._model = model

    def save(self, folder: str | os.PathLike[str], weights: Mapping[str, TensorLike]) -> None:
        """Writes a folder that `load` and transformers read, with a trainer's `weights`. Adapters are merged in."""
        self._model.save_pretrained(os.fspath(folder), [(name, handle_of(x)) for name, x in weights.items()], False)

    def save_adapter(self, folder: str | os.PathLike[str], weights: Mapping[str, TensorLike]) -> None:
        """Writes a folder that peft reads, with the adapters and the classifier among a trainer's `weights`."""
        self._model.save_pretrained(os.fspath(folder), [(name, handle_of(x)) for name, x in weights.items()], True)
