"""The layouts that images come in."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src.backend.common import standardize_data_format

from tensorweft import Tensor

from ..array import tensor


def as_batch(op: Callable[[Tensor], Tensor], images: Any, data_format: str | None) -> Tensor:
    """`op`, which takes and gives `[batch, height, width, channels]`, of one image or a batch in either format."""
    x = tensor(images)
    if x.ndim not in (3, 4):
        raise ValueError(
            "Invalid images rank: expected rank 3 (single image) or rank 4 (batch of images). "
            f"Received input with shape: images.shape={x.shape}"
        )
    batch = x if x.ndim == 4 else x[None]
    if standardize_data_format(data_format) == "channels_last":
        result = op(batch)
    else:
        result = op(batch.moveaxis(1, -1)).moveaxis(3, 1)
    return result if x.ndim == 4 else result[0]
