"""Norms, attention and encodings."""

from __future__ import annotations

import math
from typing import Any

from keras.src.backend.common import standardize_dtype

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, promoted, single, size_of, tensor


def one_hot(x: Any, num_classes: Any, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    if sparse:
        raise ValueError("Unsupported value `sparse=True` with the Tensorweft back end")
    classes = tensor(x)
    classes = classes if classes.dtype.kind in "iu" else classes.cast("int32")
    return classes.one_hot(size_of(num_classes), dtype=standardize_dtype(dtype)).moveaxis(-1, axis)


def multi_hot(x: Any, num_classes: Any, axis: int = -1, dtype: Any = None, sparse: bool = False) -> Tensor:
    return one_hot(x, num_classes, axis, dtype, sparse).max(1 if tensor(x).ndim > 1 else 0)


def moments(x: Any, axes: Any, keepdims: bool = False, synchronized: bool = False) -> tuple[Tensor, Tensor]:
    if synchronized:
        raise NotImplementedError("Argument synchronized=True is not supported with the Tensorweft back end.")
    x = floats(x)
    wide = single(x)
    mean = wide.mean(axes, keepdims=True)
    # The deviations sum to zero, so no gradient reaches the mean through them.
    variance = (wide - mean.stop_gradient()).square().mean(axes, keepdims=True)
    if x.dtype == "float16":
        variance = variance.minimum(tw.finfo(x).max)
    mean, variance = (each.cast(x.dtype) if keepdims else each.squeeze(axes).cast(x.dtype) for each in (mean, variance))
    return mean, variance


def batch_normalization(
    x: Any, mean: Any, variance: Any, axis: int, offset: Any = None, scale: Any = None, epsilon: float = 1e-3
) -> Tensor:
    x, mean, variance, offset, scale = promoted(
        x, mean, variance, 0.0 if offset is None else offset, 1.0 if scale is None else scale
    )
    shape = [-1, *[1] * (x.ndim - 1 - axis % x.ndim)]
    factor = scale / (variance + epsilon).sqrt()
    # Centred on a constant, the gradient takes two sums over the batch, and not three.
    centre = mean.stop_gradient()
    shift = offset - (mean - centre) * factor if mean._handle.is_traced() else offset.broadcast_to(mean.shape)
    return (x - centre.reshape(shape)) * factor.reshape(shape) + shift.reshape(shape)


def _normalised(name: str, x: Any, axis: Any, epsilon: float, scale: Any, offset: Any) -> Tensor:
    x = tensor(x)
    x = x if x.ndim else x[None]
    axes = sorted(each % x.ndim for each in ([axis] if isinstance(axis, int) else axis))
    last = list(range(-len(axes), 0))
    moved = x.moveaxis(axes, last)
    rows = moved if len(axes) == 1 else moved.reshape(*moved.shape[: -len(axes)], -1)
    result: Tensor = getattr(rows, name)(epsilon).reshape(moved.shape).moveaxis(last, axes)

    def spread(weight: Any) -> Tensor:
        made = tensor(weight)
        has_those_axes = made.ndim == len(axes) and made.shape == moved.shape[-len(axes) :]
        return made.reshape([size if at in axes else 1 for at, size in enumerate(x.shape)]) if has_those_axes else made

    result = result if scale is None else result * spread(scale)
    return result if offset is None else result + spread(offset)


def layer_normalization(x: Any, gamma: Any = None, beta: Any = None, axis: Any = -1, epsilon: float = 1e-7) -> Tensor:
    return _normalised("layer_norm", x, axis, epsilon, gamma, beta)


def rms_normalization(x: Any, scale: Any = None, axis: Any = -1, epsilon: float = 1e-7) -> Tensor:
    return _normalised("rms_norm", x, axis, epsilon, scale, None)


def dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    scale: Any = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    given = promoted(query, key, value)
    if any(each.ndim != 4 for each in given):
        shapes = [each.shape for each in given]
        raise ValueError(f"`dot_product_attention` only supports 4D inputs. Received the shapes {shapes}")
    queries, keys, values = (each.swapaxes(1, 2) for each in given)
    if keys.shape[1] != queries.shape[1]:
        keys, values = (each.repeat(queries.shape[1] // each.shape[1], 1) for each in (keys, values))
    depth, dtype = queries.shape[-1], queries.dtype
    if scale is not None and not (isinstance(scale, float) and math.isclose(scale * math.sqrt(depth), 1)):
        queries = queries * (tensor(scale, dtype) * math.sqrt(depth))
    bias = None if bias is None else tensor(bias, dtype)
    seen = None if mask is None else tensor(mask, "bool")
    is_square = queries.shape[2] == keys.shape[2] if is_causal else False
    if is_causal and (not is_square or attn_logits_soft_cap):
        earlier = tw.arange(keys.shape[2]) <= tw.arange(queries.shape[2])[:, None]
        seen, is_causal = earlier if seen is None else seen & earlier, False
    if seen is not None:
        # Finite, so that a query which sees no key gives no NaN.
        hidden = tensor(-3e4 if dtype == "float16" else -1e9, dtype)
        bias = tw.where(seen, 0 if bias is None else bias, hidden)
    if attn_logits_soft_cap:
        scores = (queries @ keys.mT / (math.sqrt(depth) * attn_logits_soft_cap)).tanh() * attn_logits_soft_cap
        return ((scores if bias is None else scores + bias).softmax() @ values).swapaxes(1, 2)
    return (tw.causal_attention if is_causal else tw.attention)(queries, keys, values, bias).swapaxes(1, 2)
