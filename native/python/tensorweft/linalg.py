"""Linear algebra over stacks of matrices: the standard's `linalg` extension.

The host computes factorisations, in f64, whatever the device. Outside a trace it does so at once.
"""

from __future__ import annotations

from typing import Any

from ._creation import asarray
from ._errors import LinAlgError
from ._ops import linalg as _generated
from ._ops.functions import matmul, matrix_transpose, vecdot
from ._ops.linalg import *  # noqa: F403
from ._standard import tensordot
from ._tensor import Axes, Tensor, TensorLike

__all__ = [*_generated.__all__, "LinAlgError", "matmul", "matrix_transpose", "norm", "tensordot", "vecdot"]


def norm(x: TensorLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """NumPy's `norm`: of matrices over two axes, and else of vectors."""
    whole = asarray(x)
    axes = (0, 1) if axis is None and whole.ndim == 2 else axis
    if ord is None or axes is None or isinstance(axes, int) or len(axes) != 2:
        return _generated.vector_norm(whole, axis, keepdims=keepdims, ord=2 if ord is None else ord)
    norms = _generated.matrix_norm(whole.moveaxis(axes, (-2, -1)), ord=ord)
    return norms.unsqueeze(axes) if keepdims else norms
