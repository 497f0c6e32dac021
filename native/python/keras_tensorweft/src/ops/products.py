"""Products of vectors, matrices and tensors."""

from __future__ import annotations

from typing import Any

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, promoted, tensor


def _factors(*operands: Any) -> list[Tensor]:
    """Keras' quantised layers count on products of int8 being summed in 32 bits."""
    given = [tensor(each) for each in operands]
    are_bytes = len(given) == 2 and all(each.dtype == "int8" for each in given)
    return [each.cast("int32") for each in given] if are_bytes else promoted(*given)


def matmul(x1: Any, x2: Any) -> Tensor:
    return tw.matmul(*_factors(x1, x2))


def einsum(subscripts: str, *operands: Any, **kwargs: Any) -> Tensor:
    return tw.einsum(subscripts, *_factors(*operands))


def dot(x1: Any, x2: Any) -> Tensor:
    return tw.dot(*promoted(x1, x2))


def tensordot(x1: Any, x2: Any, axes: Any = 2) -> Tensor:
    a, b = promoted(x1, x2)
    return tw.tensordot(a, b, axes)


def inner(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2)
    return a.tensordot(b, -1, -1) if a.ndim and b.ndim else a * b


def vdot(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2)
    return a.flatten().conj() @ b.flatten()


def outer(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2)
    return a.reshape(-1, 1) * b.flatten()


def kron(x1: Any, x2: Any) -> Tensor:
    a, b = promoted(x1, x2)
    rank = max(a.ndim, b.ndim)
    pairs = list(zip((1,) * (rank - a.ndim) + a.shape, (1,) * (rank - b.ndim) + b.shape))
    blocks = a.reshape([size for count, _ in pairs for size in (count, 1)])
    entries = b.reshape([size for _, count in pairs for size in (1, count)])
    return (blocks * entries).reshape([first * second for first, second in pairs])


def cross(x1: Any, x2: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = (x.moveaxis(source, -1) for x, source in zip(promoted(x1, x2), (axisa, axisb)))
    if {a.shape[-1], b.shape[-1]} - {2, 3}:
        raise ValueError(f"Dimension must be either 2 or 3 for cross product. Received: {a.shape} and {b.shape}")
    first, second = tw.broadcast_arrays(*(x.pad([(0, 0)] * (x.ndim - 1) + [(0, 3 - x.shape[-1])]) for x in (a, b)))
    product = tw.linalg.cross(first, second)
    return product[..., 2] if a.shape[-1] == b.shape[-1] == 2 else product.moveaxis(-1, axisc)


def slogdet(x: Any) -> tuple[Tensor, ...]:
    return tuple(tw.linalg.slogdet(floats(x)))
