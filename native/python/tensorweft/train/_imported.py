"""A model as a layer."""

from __future__ import annotations

from collections.abc import Sequence

from .._model import Model, Source, read
from .._tensor import Tensor
from .._apply import handle_of, wrap
from ._scope import BuiltIn, Layer, Scope, layer_handle


class Imported(BuiltIn):
    """The layer that `load_layer` gives: a model's first output. Its methods leave it as it is, and give another."""

    def value_names(self) -> list[str]:
        """What `cut` takes: the model's outputs, the layers of a Keras model, and the outputs of its nodes."""
        return self._handle.value_names()

    def cut(self, *names: str) -> Imported:
        """Makes these values the model's outputs. What only others need is left out, with its weights."""
        return Imported(self._handle.cut(list(names)))

    def attach(self, name: str, pattern: str, layer: Layer) -> Imported:
        """Puts `layer` after each matmul by a weight whose name contains `pattern`, as LoRA does.

        The layer is given the matmul's input, and its result as `scope.input(1)`, and gives what takes the place of
        that result. Its weights are under `name`, and then the name of the matmul's weight.
        """
        return Imported(self._handle.attach(name, pattern, layer_handle(layer)))

    def inference_mode(self) -> Imported:
        """Runs the model as it predicts, also in training: with no dropout or augmentation, and stored statistics."""
        return Imported(self._handle.inference_mode())

    def forward_all(self, inputs: Sequence[Tensor], scope: Scope) -> list[Tensor]:
        """All of the model's outputs, or all the values of its cut, for all of its `inputs`, each in their order."""
        return [wrap(each) for each in scope._handle.forward_all(self._handle, [handle_of(each) for each in inputs])]


def load_layer(
    source: Source | Model,
    *,
    logits: bool = False,
    signature: str | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Imported:
    """A `Model`, or what `load` reads, as a layer to train. `logits` leaves out its last softmax or sigmoid."""
    return Imported(read(source, signature, inputs, outputs).layer(logits))
