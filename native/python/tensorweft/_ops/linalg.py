"""Linear algebra. Generated from core/runtime/src/tensor/declarations; do not edit."""

# fmt: off
# ruff: noqa: E501, E741, F401, I001

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from .._apply import apply, apply_several, as_indices, as_padding, as_tensors, as_widths, dtype_or_none
from .._size import Size, integer, listed

if TYPE_CHECKING:
    from .._dtypes import DTypeLike
    from .._tensor import Axes, Tensor, TensorLike

__all__ = ["cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matrix_norm",
    "matrix_power", "matrix_rank", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "trace",
    "vector_norm"]


def cholesky(x: TensorLike, *, upper: bool = False) -> Tensor:
    """The triangular factor of each positive definite matrix.

    upper: Whether to give the upper factor, from the upper triangle.
    """
    return apply("linalg.cholesky", x, bool(upper))


def cross(x: TensorLike, other: TensorLike, axis: int = -1) -> Tensor:
    """The cross products of the vectors of 3 along `axis`."""
    return apply("linalg.cross", x, other, integer(axis))


def det(x: TensorLike) -> Tensor:
    """The determinant of each matrix."""
    return apply("linalg.det", x)


def diagonal(x: TensorLike, offset: int = 0) -> Tensor:
    """One diagonal of each matrix, `offset` above the main one."""
    return apply("linalg.diagonal", x, integer(offset))


class EigResult(NamedTuple):
    """What `eig` gives."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def eig(x: TensorLike) -> EigResult:
    """The complex eigenvalues of each matrix, in no order, and their vectors as columns."""
    return EigResult(*apply_several("linalg.eig", x))


class EighResult(NamedTuple):
    """What `eigh` gives."""

    eigenvalues: Tensor
    eigenvectors: Tensor


def eigh(x: TensorLike) -> EighResult:
    """The eigenvalues of each Hermitian matrix in rising order, and their vectors as columns."""
    return EighResult(*apply_several("linalg.eigh", x))


def eigvals(x: TensorLike) -> Tensor:
    """The complex eigenvalues of each matrix, in no order."""
    return apply("linalg.eigvals", x)


def eigvalsh(x: TensorLike) -> Tensor:
    """The eigenvalues of each Hermitian matrix, in rising order."""
    return apply("linalg.eigvalsh", x)


def inv(x: TensorLike) -> Tensor:
    """The inverse of each matrix."""
    return apply("linalg.inv", x)


def matrix_norm(x: TensorLike, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro") -> Tensor:
    """A norm of each matrix.

    keepdims: Whether the axes that are reduced stay, with size 1.
    ord: Frobenius, nuclear, or the one that the vector norm 1, 2 or infinity induces; their negatives take the least.
    """
    return apply("linalg.matrix_norm", x, bool(keepdims), ord)


def matrix_power(x: TensorLike, n: int) -> Tensor:
    """The product of `n` copies of each matrix; if that is negative, of its inverse."""
    return apply("linalg.matrix_power", x, integer(n))


def matrix_rank(x: TensorLike, *, rtol: TensorLike | None = None) -> Tensor:
    """How many singular values of each matrix count.

    rtol: The share of the greatest singular value up to which one counts as zero.
    """
    return apply("linalg.matrix_rank", x, rtol)


def outer(x: TensorLike, other: TensorLike) -> Tensor:
    """The products of each element of one vector with each of the other."""
    return apply("linalg.outer", x, other)


def pinv(x: TensorLike, *, rtol: TensorLike | None = None) -> Tensor:
    """The pseudo-inverse of each matrix.

    rtol: The share of the greatest singular value up to which one counts as zero.
    """
    return apply("linalg.pinv", x, rtol)


class QrResult(NamedTuple):
    """What `qr` gives."""

    Q: Tensor
    R: Tensor


def qr(x: TensorLike, mode: Literal["reduced", "complete"] = "reduced") -> QrResult:
    """For each matrix, `Q` with orthonormal columns and an upper triangular `R`."""
    return QrResult(*apply_several("linalg.qr", x, mode))


class SlogdetResult(NamedTuple):
    """What `slogdet` gives."""

    sign: Tensor
    logabsdet: Tensor


def slogdet(x: TensorLike) -> SlogdetResult:
    """The sign of each determinant, and the logarithm of its magnitude."""
    return SlogdetResult(*apply_several("linalg.slogdet", x))


def solve(x: TensorLike, right_side: TensorLike) -> Tensor:
    """What the matrices take to `right_side`, which is one vector or holds matrices."""
    return apply("linalg.solve", x, right_side)


class SvdResult(NamedTuple):
    """What `svd` gives."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def svd(x: TensorLike, *, full_matrices: bool = True) -> SvdResult:
    """The singular value decomposition of each matrix, with the values in falling order.

    full_matrices: Whether `U` and `Vh` are square.
    """
    return SvdResult(*apply_several("linalg.svd", x, bool(full_matrices)))


def svdvals(x: TensorLike) -> Tensor:
    """The singular values of each matrix, in falling order."""
    return apply("linalg.svdvals", x)


def trace(x: TensorLike, offset: int = 0, *, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of one diagonal of each matrix, `offset` above the main one.

    dtype: The dtype of the result.
    """
    return apply("linalg.trace", x, integer(offset), dtype_or_none(dtype))


def vector_norm(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False, ord: float = 2.0) -> Tensor:
    """A norm over `axis`, or several, or all.

    keepdims: Whether the axes that are reduced stay, with size 1.
    ord: The order. 0 counts what is not zero, and the infinities take extremes.
    """
    return apply("linalg.vector_norm", x, None if axis is None else listed([axis]), bool(keepdims), float(ord))
