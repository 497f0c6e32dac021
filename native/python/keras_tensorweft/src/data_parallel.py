"""Training on all the ranks of a job.

Every rank reads the same batches, and takes its shard of each. Within the step, gradients are averaged before an
optimiser applies them, and other variables are joined at its end. So all ranks hold the same variables after each step,
their callbacks decide alike, and only rank 0 needs to write files.
"""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

from keras.src import callbacks as callbacks_module
from keras.src import optimizers, tree
from keras.src.optimizers.base_optimizer import BaseOptimizer

import tensorweft as tw
from tensorweft import Tensor, _native
from tensorweft._apply import wrap

from . import steps
from .array import arrays_in, on_host, tensor
from .devices import device
from .launch import job
from .variable import Frame, Variable

_WRITERS = ("BackupAndRestore", "CSVLogger", "ModelCheckpoint", "ProgbarLogger", "RemoteMonitor", "TensorBoard")
_POLL_SECONDS = 0.01


@functools.cache
def _all_reduce() -> _native.AllReduce:
    ranks = job().ranks
    assert ranks is not None
    _save_on_rank_zero()
    return ranks.all_reduce(device()._handle)


def _summed(parts: Sequence[Tensor]) -> list[Tensor]:
    """Over the ranks, in one message."""
    if not parts:
        return []
    sums = wrap(_all_reduce().sum(tw.concat(part.flatten().cast("float32") for part in parts)._handle))
    ends = [sum(part.size for part in parts[: count + 1]) for count in range(len(parts))]
    return [sums[end - part.size : end].reshape(part.shape).cast(part.dtype) for part, end in zip(parts, ends)]


@contextlib.contextmanager
def _averaging_gradients(share: Tensor, alike: set[int]) -> Iterator[None]:
    """Adds to `alike` the variables that optimisers assign, which then need no joining."""
    depth = 0

    def averaging(apply: Callable[..., Any], position: int) -> Callable[..., Any]:
        def applied(optimizer: Any, *arguments: Any, **named: Any) -> Any:
            nonlocal depth
            given = list(arguments)
            if depth == 0:
                local = list(given[position] if position < len(given) else named.pop("grads"))
                sums = iter(_summed([tensor(each) * share.cast(each.dtype) for each in local if each is not None]))
                given[position : position + 1] = [arrays_in([None if each is None else next(sums) for each in local])]
            depth += 1
            try:
                with Frame() as frame:
                    result = apply(optimizer, *given, **named)
            finally:
                depth -= 1
            frame.commit()
            alike.update(frame.written, map(id, optimizer.variables), map(id, optimizer._trainable_variables))
            return result

        return applied

    with contextlib.ExitStack() as stack:
        for owner in (BaseOptimizer, optimizers.LossScaleOptimizer):
            for name, position in (("apply", 0), ("stateless_apply", 1)):
                stack.enter_context(mock.patch.object(owner, name, averaging(getattr(owner, name), position)))
        yield


def _join(frame: Frame, variables: list[Variable], metrics: set[int], share: Tensor) -> None:
    """What metrics have gained is added up, and anything else is averaged."""

    def weight(variable: Variable) -> Tensor:
        return ((share > 0) if id(variable) in metrics else share).cast("float32")

    before = [tensor(variable._value) for variable in variables]
    changes = [(tensor(frame.values[id(each)]) - old) * weight(each) for each, old in zip(variables, before)]
    for variable, old, change in zip(variables, before, _summed(changes)):
        frame.values[id(variable)] = arrays_in(old + change.cast(old.dtype))


def shared(model: Any, step: Callable[[Any], Any]) -> Callable[..., Any]:
    """`step`, for a shard and its share of the batch."""
    if job().obstacle:
        raise job().obstacle  # type: ignore[misc]
    if job().count == 1:
        return step
    losses = tree.flatten(getattr(model._compile_loss, "_user_loss", None))
    if any(getattr(loss, "reduction", None) == "sum" for loss in losses):
        raise ValueError('ranks average their losses, so none may have reduction="sum"; use "sum_over_batch_size"')
    _all_reduce()

    def together(data: Any, share: Tensor) -> Any:
        alike: set[int] = set()
        with Frame() as frame, _averaging_gradients(tensor(share), alike):
            logs = step(data)
        metrics = {id(variable) for metric in model.metrics for variable in metric.variables}
        apart = [each for key, each in frame.written.items() if key not in alike]
        _join(frame, [each for each in apart if id(each) in metrics or "float" in each.dtype], metrics, tensor(share))
        frame.commit()
        totals = model.get_metrics_result()
        others = {name: tensor(value, "float32") for name, value in logs.items() if name not in totals}
        means = _summed([value * tensor(share) for value in others.values()])
        return {name: totals[name] for name in logs if name in totals} | dict(zip(others, arrays_in(means)))

    return together


def sharded(step: Callable[..., Any]) -> Callable[[Any], Any]:
    if job().count == 1:
        return step

    def on_shard(data: Any) -> Any:
        total = len(next(part for part in tree.flatten(data) if part is not None))
        start, end = (total * rank // job().count for rank in (job().rank, job().rank + 1))
        # A rank that gets no example takes one, which counts for nothing.
        rows = slice(start, end) if end > start else slice(0, 1)
        shard = tree.map_structure(lambda part: None if part is None else part[rows], data)
        return step(shard, on_host((end - start) / total, "float32"))

    return on_shard


def follow_rank_zero(model: Any) -> None:
    """Takes its variables and its epoch. Each rank then draws random numbers of its own."""
    ranks = job().ranks
    if ranks is None or job().count == 1:
        return
    variables = model.variables + [each for optimizer in steps.optimizers_of(model) for each in optimizer.variables]
    local = pickle.dumps(([each.numpy() for each in variables], model._initial_epoch)) if job().rank == 0 else b""
    topic = f"the start of fit with {len(variables)} variables"
    values, model._initial_epoch = pickle.loads(ranks.broadcast(topic, local, 0))
    for variable, value in zip(variables, values):
        if variable.name == "seed_generator_state":
            value[:1] += job().rank
        variable.assign(value)


def for_this_rank(callbacks: Any, verbose: Any) -> tuple[Any, Any]:
    """Other ranks than 0 leave out the callbacks that write."""
    if job().rank == 0:
        return callbacks, verbose
    from .tensorboard import TensorBoard

    writers = (TensorBoard, *(getattr(callbacks_module, name) for name in _WRITERS))
    return [each for each in tree.flatten(callbacks or []) if not isinstance(each, writers)], 0


_fits = 0


@contextlib.contextmanager
def fitting(model: Any) -> Iterator[None]:
    """At its end, rank 0's callbacks have written their files."""
    global _fits
    _fits += 1
    try:
        yield
    finally:
        _fits -= 1
    if (ranks := job().ranks) is not None:
        ranks.broadcast("the end of fit", b"", 0)


def _is_saved_by_rank_zero(path: str) -> bool:
    """Waits for rank 0's next save. That rank never waits, so a program may also save on it alone."""
    deadline = time.monotonic() + float(os.environ.get("WEFT_RANK_TIMEOUT", 600))
    while not job().comm.iprobe(0):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"rank {job().rank} waits for rank 0 to save {path}; save on all ranks, or on rank 0 alone"
            )
        time.sleep(_POLL_SECONDS)
    return bool(job().comm.recv(source=0) == path)


def _save_on_rank_zero() -> None:
    from keras.src.saving import saving_lib

    def once(save: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(save)
        def saving(model: Any, filepath: Any, *arguments: Any, **named: Any) -> None:
            is_file = isinstance(filepath, (str, os.PathLike))
            if is_file and job().rank and (_fits or _is_saved_by_rank_zero(str(filepath))):
                return
            save(model, filepath, *arguments, **named)
            for other in range(1, job().count) if is_file and job().rank == 0 and not _fits else ():
                job().comm.send(str(filepath), other)

        return saving

    saving_lib.save_model = once(saving_lib.save_model)
    saving_lib.save_weights_only = once(saving_lib.save_weights_only)
