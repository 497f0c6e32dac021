"""`fit`, `evaluate` and `predict`. Each step is one compiled program."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras.src import callbacks as callbacks_module
from keras.src import optimizers, tree
from keras.src.backend import config
from keras.src.trainers.data_adapters import array_slicing, data_adapter_utils
from keras.src.trainers.epoch_iterator import EpochIterator
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils import traceback_utils
from keras.src.utils.python_utils import pythonify_logs

from . import data_parallel, hooks, steps
from .gradients import value_and_grad
from .ops.basics import convert_to_numpy
from .tracing import CompiledIfPossible, as_arguments, eagerly
from .variable import Variable


def _sample_count(x: Any) -> Any:
    return next(part for part in tree.flatten(x) if part is not None).shape[0]


def _callback_list(model: Any, given: Any, verbose: Any, iterator: Any, epochs: int = 1, **options: Any) -> Any:
    if isinstance(given, callbacks_module.CallbackList):
        return given
    given, verbose = data_parallel.for_this_rank(given, verbose)
    options |= {"verbose": verbose, "epochs": epochs, "steps": iterator.num_batches}
    return callbacks_module.CallbackList(given, add_progbar=verbose != 0, model=model, **options)


class Trainer(BaseTrainer):
    def __init__(self) -> None:
        super().__init__()
        hooks.install()
        self.train_function: Callable[[Sequence[Any]], Any] | None = None
        self.test_function: Callable[[Sequence[Any]], Any] | None = None
        self.predict_function: Callable[[Sequence[Any]], Any] | None = None
        self._is_fitting = False

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def train_step(self, *arguments: Any) -> Any:
        x, y, sample_weight = data_adapter_utils.unpack_x_y_sample_weight(arguments[-1])

        def scaled_loss() -> tuple[Any, Any]:
            y_pred = self._forward(x, training=True)
            loss = self._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, training=True)
            self._loss_tracker.update_state(loss, sample_weight=_sample_count(x))
            return loss if self.optimizer is None else self.optimizer.scale_loss(loss), y_pred

        def step() -> Any:
            weights = self.trainable_weights
            if not weights:
                warnings.warn("The model does not have any trainable weights.", stacklevel=2)
                return self.compute_metrics(x, y, scaled_loss()[1], sample_weight=sample_weight)
            (_, y_pred), gradients = value_and_grad(scaled_loss, weights, has_aux=True)
            self.optimizer.apply(gradients, weights)
            return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

        return steps.as_called(self, "train", step, arguments)

    def test_step(self, *arguments: Any) -> Any:
        x, y, sample_weight = data_adapter_utils.unpack_x_y_sample_weight(arguments[-1])

        def step() -> Any:
            y_pred = self._forward(x, training=False)
            loss = self._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, training=False)
            self._loss_tracker.update_state(loss, sample_weight=_sample_count(x))
            return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

        return steps.as_called(self, "test", step, arguments)

    def predict_step(self, *arguments: Any) -> Any:
        x, _, _ = data_adapter_utils.unpack_x_y_sample_weight(arguments[-1])
        return steps.as_called(self, "predict", lambda: self._forward(x, training=False), arguments)

    def _changing(self, kind: str) -> list[Variable]:
        """The weights of a frozen layer, and all of a model that is not being trained, start as constants."""
        variables = list(self.metrics_variables) if kind != "predict" else []
        if kind == "train" or self._is_fitting:
            layers = [layer for layer in self._flatten_layers() if layer.trainable]
            variables += [
                each for layer in layers for each in layer._trainable_variables + layer._non_trainable_variables
            ]
        if kind == "train":
            variables += [each for optimizer in steps.optimizers_of(self) for each in optimizer.variables]
            variables += [seeds.state for layer in self._flatten_layers() for seeds in layer._seed_generators]
        return variables

    def _step_function(self, kind: str) -> Callable[[Any], Any]:
        step = getattr(self, f"{kind}_step")
        if len(inspect.signature(step).parameters) == 2:
            step = functools.partial(steps.with_state, self, kind, step)
        run = data_parallel.shared(self, step) if kind == "train" else step
        compiled: Callable[..., Any] = CompiledIfPossible(run, functools.partial(self._changing, kind))
        if self.run_eagerly:
            compiled = functools.partial(eagerly, run)
        return data_parallel.sharded(compiled) if kind == "train" else compiled

    def make_train_function(self, force: bool = False) -> Any:
        if self.train_function is None or force:
            self.train_function = functools.partial(steps.last_of, self._step_function("train"))
        return self.train_function

    def make_test_function(self, force: bool = False) -> Any:
        if self.test_function is None or force:
            self.test_function = functools.partial(steps.last_of, self._step_function("test"))
        return self.test_function

    def make_predict_function(self, force: bool = False) -> Any:
        if self.predict_function is None or force:
            self.predict_function = functools.partial(steps.joined, self._step_function("predict"))
        return self.predict_function

    def _iterator(self, **data: Any) -> Any:
        return EpochIterator(**data, steps_per_execution=self.steps_per_execution)

    def _build_for(self, iterator: Any) -> None:
        self._symbolic_build(iterator=iterator)
        iterator.reset()

    @traceback_utils.filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: Any = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: Any = True,
        class_weight: Any = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: Any = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if config.max_epochs() and config.max_epochs() < epochs:
            epochs = config.max_epochs()
            warnings.warn(f"Limiting epochs to {epochs}", stacklevel=2)
        if validation_split and validation_data is None:
            split = array_slicing.train_validation_split((x, y, sample_weight), validation_split=validation_split)
            (x, y, sample_weight), validation_data = split
        batching = {"batch_size": batch_size, "steps_per_epoch": steps_per_epoch, "shuffle": shuffle}
        iterator = self._iterator(x=x, y=y, sample_weight=sample_weight, class_weight=class_weight, **batching)
        self._build_for(iterator)
        callbacks = _callback_list(self, callbacks, verbose, iterator, epochs, add_history=True)
        validation = None
        if validation_data is not None:
            validation = dict(
                zip(("x", "y", "sample_weight"), data_adapter_utils.unpack_x_y_sample_weight(validation_data))
            )
            validation["batch_size"] = validation_batch_size or batch_size

        self.stop_training = False
        self._eval_epoch_iterator = None
        self._is_fitting = True
        logs: dict[str, Any] = {}
        try:
            with data_parallel.fitting(self):
                self.make_train_function()
                callbacks.on_train_begin()
                data_parallel.follow_rank_zero(self)
                for epoch in range(self._initial_epoch or initial_epoch, epochs):
                    self.reset_metrics()
                    callbacks.on_epoch_begin(epoch)
                    logs = self._train_epoch(iterator, callbacks)
                    if validation is not None and self._should_eval(epoch, validation_freq):
                        logs |= self._validate(validation, validation_steps, callbacks)
                    callbacks.on_epoch_end(epoch, logs)
                    if self.stop_training:
                        break
                if isinstance(self.optimizer, optimizers.Optimizer) and epochs > 0:
                    self.optimizer.finalize_variable_values(self.trainable_weights)
                callbacks.on_train_end(logs=logs)
        finally:
            self._is_fitting = False
            del self._eval_epoch_iterator
        return self.history

    def _train_epoch(self, iterator: Any, callbacks: Any) -> dict[str, Any]:
        logs = {}
        for first_step, last_step, batches in iterator:
            callbacks.on_train_batch_begin(first_step)
            logs = self.make_train_function()(batches)
            callbacks.on_train_batch_end(last_step, logs)
            if self.stop_training:
                break
        return dict(self._get_metrics_result_or_logs(logs))

    def _validate(self, data: dict[str, Any], step_count: int | None, callbacks: Any) -> dict[str, Any]:
        if self._eval_epoch_iterator is None:
            self._eval_epoch_iterator = self._iterator(**data, steps_per_epoch=step_count)
        # Through `evaluate`, which a model may override.
        logs = self.evaluate(
            **data, steps=step_count, callbacks=callbacks, return_dict=True, _use_cached_eval_dataset=True
        )
        return {f"val_{name}": value for name, value in logs.items()}

    @traceback_utils.filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Any = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        is_validation = kwargs.pop("_use_cached_eval_dataset", False)
        if kwargs:
            raise ValueError(f"Arguments not recognized: {kwargs}")
        data = {"x": x, "y": y, "sample_weight": sample_weight, "batch_size": batch_size, "steps_per_epoch": steps}
        iterator: Any = self._eval_epoch_iterator if is_validation else self._iterator(**data)
        self._build_for(iterator)
        callbacks = _callback_list(self, callbacks, verbose, iterator)
        self.stop_evaluating = False
        self.make_test_function()
        callbacks.on_test_begin()
        self.reset_metrics()
        logs = {}
        for first_step, last_step, batches in iterator:
            callbacks.on_test_batch_begin(first_step)
            logs = self.make_test_function()(batches)
            callbacks.on_test_batch_end(last_step, logs)
            if self.stop_evaluating:
                break
        logs = pythonify_logs(self._get_metrics_result_or_logs(logs))
        callbacks.on_test_end(logs)
        return self._as_asked(logs, return_dict)

    @traceback_utils.filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Any = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        iterator = self._iterator(x=x, batch_size=batch_size, steps_per_epoch=steps)
        callbacks = _callback_list(self, callbacks, verbose, iterator)
        self.stop_predicting = False
        self.make_predict_function()
        callbacks.on_predict_begin()
        outputs: list[Any] = []
        for first_step, last_step, batches in iterator:
            callbacks.on_predict_batch_begin(first_step)
            outputs.append(self.make_predict_function()(batches))
            callbacks.on_predict_batch_end(last_step, {"outputs": outputs[-1]})
            # A batch is read once the next has been started, and then leaves the device.
            outputs[-2:-1] = [tree.map_structure(convert_to_numpy, each) for each in outputs[-2:-1]]
            if self.stop_predicting:
                break
        callbacks.on_predict_end()
        if not outputs:
            raise ValueError("`predict` was given no batches; give it at least one example")
        return tree.map_structure(lambda *parts: np.concatenate([np.asarray(part) for part in parts]), *outputs)

    def _as_asked(self, logs: dict[str, Any], return_dict: bool) -> Any:
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    def _on_batch(self, make_function: Callable[[], Any], data: tuple[Any, Any, Any], return_dict: bool) -> Any:
        data = as_arguments(data)
        self._symbolic_build(data_batch=data)
        self.reset_metrics()
        return self._as_asked(pythonify_logs(make_function()([data])), return_dict)

    def train_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, class_weight: Any = None, return_dict: bool = False
    ) -> Any:
        self._assert_compile_called("train_on_batch")
        if class_weight is not None:
            if sample_weight is not None:
                raise ValueError("Arguments `sample_weight` and `class_weight` cannot be specified at the same time.")
            sample_weight = data_adapter_utils.class_weight_to_sample_weights(y, class_weight)
        return self._on_batch(self.make_train_function, (x, y, sample_weight), return_dict)

    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        self._assert_compile_called("test_on_batch")
        return self._on_batch(self.make_test_function, (x, y, sample_weight), return_dict)

    def predict_on_batch(self, x: Any) -> Any:
        return tree.map_structure(convert_to_numpy, self.make_predict_function()([(x,)]))
