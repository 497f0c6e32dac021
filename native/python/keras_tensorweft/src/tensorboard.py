"""A callback that writes TensorBoard's logs with no TensorFlow."""

from __future__ import annotations

import os
from typing import Any

from keras.src.callbacks.callback import Callback

from tensorweft import _native

from .array import tensor


class TensorBoard(Callback):
    """Takes the place of `keras.callbacks.TensorBoard`, and has its folders, `train` and `validation`, and its tags.

    `histogram_freq` is the epochs between histograms of the weights. `update_freq` is "epoch", "batch", or the batches
    between logs of the metrics. With `write_graph`, the model's summary is written as a text.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] = "logs",
        histogram_freq: int = 0,
        write_graph: bool = True,
        *,
        update_freq: str | int = "epoch",
    ) -> None:
        super().__init__()
        batches = {"epoch": 0, "batch": 1}.get(update_freq) if isinstance(update_freq, str) else update_freq
        if not isinstance(batches, int) or batches < 0:
            raise ValueError(f'update_freq is {update_freq!r}; give "epoch", "batch" or a number of batches')
        self.log_dir = os.fspath(log_dir)
        self.histogram_freq = histogram_freq
        self.write_graph = write_graph
        self._batches_between = batches
        self._batches = 0
        self._writers: dict[str, _native.TensorBoard] = {}
        # Keras may then call it beside the next step.
        self.async_safe = True

    def _writer(self, name: str) -> _native.TensorBoard:
        if name not in self._writers:
            self._writers[name] = _native.TensorBoard(os.path.join(self.log_dir, name))
        return self._writers[name]

    def _write(self, prefix: str, step: int, logs: dict[str, Any] | None) -> None:
        for name, value in (logs or {}).items():
            if isinstance(value, (int, float)):
                folder = "validation" if name.startswith("val_") else "train"
                self._writer(folder).scalar(f"{prefix}_{name.removeprefix('val_')}", step, value)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        if self.write_graph and self.model.built:
            lines: list[str] = []
            self.model.summary(print_fn=lambda line, **_: lines.append(line))
            self._writer("train").text("model", 0, "\n".join(lines))

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        self._batches += 1
        if self._batches_between and self._batches % self._batches_between == 0:
            self._write("batch", self._batches, logs)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        rate = getattr(self.model.optimizer, "learning_rate", None)
        self._write("epoch", epoch, ({} if rate is None else {"learning_rate": float(rate)}) | (logs or {}))
        if self.histogram_freq and epoch % self.histogram_freq == 0:
            for weight in self.model.weights:
                self._writer("train").histogram(f"{weight.path}/histogram", epoch, tensor(weight, "float32")._handle)

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        self._writers.clear()
