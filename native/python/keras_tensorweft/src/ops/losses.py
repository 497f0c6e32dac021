"""Cross-entropies."""

from __future__ import annotations

from typing import Any

from keras.src.backend import config

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, tensor


def _check_shapes(target: Tensor, output: Tensor) -> None:
    if target.shape != output.shape:
        raise ValueError(
            "Arguments `target` and `output` must have the same shape. "
            f"Received: target.shape={target.shape}, output.shape={output.shape}"
        )


def _log_probabilities(output: Any, from_logits: bool, axis: int) -> Tensor:
    # Keras' softmax and sigmoid leave their operand on their result. From that, a sure mistake still has a gradient.
    if (logits := getattr(output, "_keras_logits", None)) is not None and not from_logits and axis == -1:
        output, from_logits = tensor(logits, output.dtype), True
    scores = floats(output)
    if from_logits:
        return scores.log_softmax(axis)
    return (scores / scores.sum(axis, keepdims=True)).clip(config.epsilon(), 1 - config.epsilon()).log()


def categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
    target = tensor(target, floats(output).dtype)
    _check_shapes(target, tensor(output))
    if not target.ndim:
        raise ValueError("Arguments `target` and `output` must be at least rank 1. Received: target.shape=()")
    return -(target * _log_probabilities(output, from_logits, axis)).sum(axis)


def sparse_categorical_crossentropy(target: Any, output: Any, from_logits: bool = False, axis: int = -1) -> Tensor:
    classes, scores = tensor(target).cast("int32"), tensor(output)
    if not scores.ndim:
        raise ValueError("Argument `output` must be at least rank 1. Received: output.shape=()")
    if classes.ndim == scores.ndim and classes.shape[axis] == 1:
        classes = classes.squeeze(axis)
    logarithms = _log_probabilities(output, from_logits, axis).moveaxis(axis, -1)
    if classes.shape != logarithms.shape[:-1]:
        raise ValueError(
            "Arguments `target` and `output` must have the same shape up until the last dimension: "
            f"target.shape={classes.shape}, output.shape={scores.shape}"
        )
    # Taking from the classes' numbers fails the run for one that is out of range, as a negative one is.
    count = logarithms.shape[-1]
    checked = tw.arange(count, dtype="int32").take(0, tw.where(classes < 0, count, classes))
    return -tw.where(checked.one_hot(count, dtype="bool"), logarithms, 0).sum(-1)


def binary_crossentropy(target: Any, output: Any, from_logits: bool = False) -> Tensor:
    scores = floats(output)
    target = tensor(target, scores.dtype)
    _check_shapes(target, scores)
    if (logits := getattr(output, "_keras_logits", None)) is not None and not from_logits:
        scores, from_logits = tensor(logits, scores.dtype), True
    if from_logits:
        return (-scores).logaddexp(0) * target + scores.logaddexp(0) * (1 - target)
    scores = scores.clip(config.epsilon(), 1 - config.epsilon())
    return -(target * scores.log() + (1 - target) * (-scores).log1p())


def psnr(x1: Any, x2: Any, max_val: Any) -> Tensor:
    a, b = floats(x1), floats(x2)
    if a.shape != b.shape:
        raise ValueError(f"Input shapes {a.shape} and {b.shape} must match for PSNR calculation.")
    return 20 * tensor(max_val, b.dtype).log10() - 10 * (a - b).square().mean().log10()
