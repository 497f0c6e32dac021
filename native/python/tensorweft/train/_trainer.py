"""A network that is being trained."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._apply import handle_of, wrap
from .._device import Device, as_device
from .._errors import invalid, whole
from .._model import names
from .._tensor import Tensor, TensorLike
from ._data import Batches, Dataset, Inputs, data_handle, input_handles, source_of, target_handles
from ._ranks import ranks_of
from ._scope import Layer, layer_handle
from ._settings import Loss, Optimizer, Schedule, schedule_of, terms_of
from ._signals import held_back


@dataclass(frozen=True)
class Metrics:
    """Means over some examples. There is an accuracy where the loss is a cross-entropy."""

    loss: float
    accuracy: float | None


@dataclass(frozen=True)
class Epoch:
    """One pass over the data."""

    number: int
    """Counted from 1."""
    training: Metrics
    validation: Metrics | None


def _epoch_of(number: int, training: _native._Metrics, validation: _native._Metrics | None) -> Epoch:
    return Epoch(number, Metrics(*training), Metrics(*validation) if validation else None)


class Trainer:
    """Makes the weights that `layer` needs for batches like `examples`, on `device`, and trains them.

    `seed` decides the first weights, dropout and the order of the data. `precision` is "f32", "f16" or "bf16", for
    matmuls and convs. `only` and `freeze` choose the weights that learn, by the beginnings of their names.

    With `comm`, a communicator of mpi4py, its ranks train one network from rank 0's weights. Each takes the GPU of its
    local rank, and all must make the same calls of `step` and `fit`.
    """

    device: Device

    def __init__(
        self,
        layer: Layer,
        examples: Inputs,
        *,
        loss: Loss | Callable[[Tensor, Tensor], Tensor] = Loss.cross_entropy(),
        optimizer: Optimizer = Optimizer.adam(),
        device: Device | str = "auto",
        seed: int = 0,
        precision: str = "f32",
        only: Sequence[str] = (),
        freeze: Sequence[str] = (),
        comm: Any = None,
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise invalid(f"{optimizer!r} is not an optimiser", "give one such as Optimizer.adam(1e-3)")
        terms = terms_of(loss)
        setup = {"loss": terms, "optimizer": optimizer._settings, "seed": whole("seed", seed)}
        setup |= {"precision": precision, "only": names(only), "freeze": names(freeze)}
        ranks = ranks_of(comm)
        self.device = as_device(device, ranks.local_rank())
        self._native_trainer = _native.Trainer(
            layer_handle(layer), input_handles(examples), self.device._handle, ranks, setup
        )
        self._has_several_outputs = len(terms) > 1
        self._is_fitting = False
        # By the thread that is in a callback of fit.
        self._lent: dict[int, _native.Trainer] = {}
        self._is_stopped = False

    @property
    def _handle(self) -> _native.Trainer:
        if threading.get_ident() in self._lent:
            return self._lent[threading.get_ident()]
        if self._is_fitting:
            raise invalid("the trainer is busy in fit", "wait for that to return; give it a checkpoint to save")
        return self._native_trainer

    @property
    def steps(self) -> int:
        """Those that have been taken."""
        return self._handle.steps()

    @property
    def epochs(self) -> int:
        """Those that `fit` has finished."""
        return self._handle.epochs()

    def set_rate(self, rate: float | Schedule) -> None:
        """Replaces the learning rate. A schedule still counts from step 0."""
        self._handle.set_rate(schedule_of(rate))

    def step(self, inputs: Inputs, targets: Inputs) -> Metrics:
        """Learns from one batch, and gives its metrics from before the update. Each rank gives a batch of its own."""
        return Metrics(*self._handle.step(input_handles(inputs), target_handles(targets, self._has_several_outputs)))

    def fit(
        self,
        data: Dataset | Batches,
        *,
        epochs: int = 1,
        batch: int = 32,
        validation: Dataset | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 0,
        tensorboard: str | os.PathLike[str] | None = None,
        quiet: bool = False,
        on_step: Callable[[Metrics], object] | None = None,
        on_epoch: Callable[[Epoch], object] | None = None,
    ) -> list[Epoch]:
        """Trains for `epochs` more in shuffled batches, and gives those that this call finished.

        It resumes from `checkpoint` if that exists, and then counts the epochs in it, as it does after `restore`. One
        of other data or of another imported model is refused. It is saved after each epoch, after each
        `checkpoint_every` steps, and before Ctrl-C or SIGTERM raises. Ranks all give the whole data, and each takes
        `batch` examples of a step; rank 0 alone prints, logs and saves.

        `data` may instead be an iterable of (inputs, targets), or a function that gives one. It is read anew in each
        epoch, a batch at a time, and each rank gives its own. `on_step` and `on_epoch` are called after each, and may
        predict, evaluate, save, set the rate or `stop`.
        """
        if threading.get_ident() in self._lent:
            raise invalid("fit was called in a callback of fit", "call stop there, and fit again afterwards")

        def callback(lent: _native.Trainer, step: _native._Metrics | None, epoch: Any) -> bool:
            self._lent[threading.get_ident()] = lent
            try:
                if step and on_step:
                    on_step(Metrics(*step))
                if epoch and on_epoch:
                    on_epoch(_epoch_of(*epoch))
            finally:
                self._lent.clear()
            return self._is_stopped

        counts = {"epochs": epochs, "batch": batch, "checkpoint_every": checkpoint_every}
        options: dict[str, object] = {name: whole(name, count) for name, count in counts.items()}
        options |= {"checkpoint": checkpoint, "tensorboard": tensorboard, "quiet": quiet}
        options["validation"] = None if validation is None else data_handle(validation)
        options["callback"] = callback if on_step or on_epoch else None
        source = source_of(data, self._has_several_outputs)
        handle, self._is_fitting = self._handle, True
        self._is_stopped = False
        try:
            with held_back(checkpoint is not None) as signals:
                finished = handle.fit(source, options | {"signals": signals})
        finally:
            self._is_fitting = False
        return [_epoch_of(*epoch) for epoch in finished]

    def stop(self) -> None:
        """In a callback of `fit`, on any rank: takes no more steps. The epoch at hand ends as any does, and counts."""
        if threading.get_ident() not in self._lent:
            raise invalid("stop was called outside a callback of fit", "call it in on_step or on_epoch")
        self._is_stopped = True

    def evaluate(self, data: Dataset | Batches, *, batch: int = 32) -> Metrics:
        """The metrics of all of `data`, as the network is outside training."""
        return Metrics(*self._handle.evaluate(source_of(data, self._has_several_outputs), whole("batch", batch)))

    def predict(self, inputs: Inputs) -> Tensor:
        """The output for a batch, as it is outside training; of several, the first."""
        return self.predict_all(inputs)[0]

    def predict_all(self, inputs: Inputs) -> list[Tensor]:
        """`predict`, followed by the outputs that `Scope.output` adds."""
        return [wrap(output) for output in self._handle.predict(input_handles(inputs))]

    def weights(self) -> dict[str, Tensor]:
        """The weights and the layers' states, as they are now."""
        return {name: wrap(handle) for name, handle in self._handle.weights()}

    def load_weights(self, weights: Mapping[str, TensorLike]) -> None:
        """Replaces every weight and state with the tensor of its name. Other names are ignored."""
        self._handle.load_weights([(name, handle_of(value)) for name, value in weights.items()])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a checkpoint: the weights, the optimiser's state, the seed and the place in the data."""
        self._handle.save(os.fspath(path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Goes back to where `save` was called. On the same device, the steps that follow give the same bits."""
        self._handle.restore(os.fspath(path))

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the network as an ONNX file."""
        self._handle.export(os.fspath(path))
