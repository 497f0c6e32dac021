"""Linear algebra. Factorisations run on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from keras.src import tree

import tensorweft as tw
from tensorweft import Tensor, linalg

from ..array import arrays_in, floating, floats, promoted, tensor


def cholesky(a: Any, upper: bool = False) -> Tensor:
    return linalg.cholesky(floats(a), upper=upper)


def cholesky_inverse(a: Any, upper: bool = False) -> Tensor:
    factor = floats(a)
    inverse = linalg.inv(factor.triu().mT if upper else factor.tril())
    return inverse.mT @ inverse


def det(a: Any) -> Tensor:
    return linalg.det(floats(a))


def eig(x: Any) -> tuple[Tensor, ...]:
    return tuple(linalg.eig(floats(x)))


def eigh(x: Any) -> tuple[Tensor, ...]:
    return tuple(linalg.eigh(floats(x)))


def inv(a: Any) -> Tensor:
    return linalg.inv(floats(a))


def pinv(x: Any, rcond: Any = None) -> Tensor:
    return linalg.pinv(floats(x), rtol=rcond)


def qr(x: Any, mode: Any = "reduced") -> tuple[Tensor, ...]:
    if mode not in ("reduced", "complete"):
        raise ValueError(
            f"`mode` argument value not supported. Expected one of {{'reduced', 'complete'}}. Received: {mode}"
        )
    return tuple(linalg.qr(floats(x), mode))


def svd(x: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return tuple(linalg.svd(floats(x), full_matrices=full_matrices)) if compute_uv else linalg.svdvals(floats(x))


def solve(a: Any, b: Any) -> Tensor:
    a, b = promoted(a, b, to=floating)
    return linalg.solve(a, b[..., None])[..., 0] if b.ndim == a.ndim - 1 else linalg.solve(a, b)


def solve_triangular(a: Any, b: Any, lower: bool = False) -> Tensor:
    return solve(tensor(a).tril() if lower else tensor(a).triu(), b)


def lstsq(a: Any, b: Any, rcond: Any = None) -> Tensor:
    a, b = promoted(a, b, to=floating)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise ValueError(f"`a` must be a matrix with as many rows as `b`. Received: {a.shape} and {b.shape}")
    return linalg.pinv(a, rtol=tw.finfo(a).eps if rcond is not None and rcond < 0 else rcond) @ b


def matrix_power(a: Any, n: int) -> Tensor:
    return linalg.matrix_power(floats(a) if n < 0 else tensor(a), n)


def matrix_rank(x: Any, tol: Any = None) -> Tensor:
    x = floats(x)
    if x.ndim < 2:
        raise ValueError(f"Expected input to have rank >= 2. Received input with shape {x.shape}.")
    rank = linalg.matrix_rank(x) if tol is None else (linalg.svdvals(x) > tensor(tol, x.dtype)[..., None]).sum(-1)
    return rank.cast("int32")


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    x = floats(x)
    axes = list(range(x.ndim)) if axis is None else [axis] if isinstance(axis, int) else list(axis)
    if ord is None or len(axes) == 1:
        if isinstance(ord, str):
            raise ValueError(f"Invalid `ord` argument for a vector norm. Received: ord={ord}")
        return linalg.vector_norm(x, axes, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"Invalid axis values: a norm takes one axis or two. Received: axis={axis}")
    result = linalg.matrix_norm(x.moveaxis(axes, (-2, -1)), keepdims=keepdims, ord=ord)
    return result.moveaxis((-2, -1), axes) if keepdims else result


def lu_factor(x: Any) -> tuple[Tensor, Tensor]:
    """Gaussian elimination with partial pivoting, in LAPACK's layout."""
    x = floats(x)
    rows, columns = tw.arange(x.shape[-2]), tw.arange(x.shape[-1])
    pivots = []
    for step in range(min(x.shape[-2:])):
        pivot = tw.where(rows >= step, abs(x[..., step]), -1).argmax(-1, keepdims=True)
        order = tw.where(rows == step, pivot, tw.where(rows == pivot, step, rows))
        x = x.take_along_axis(order[..., None], -2)
        row = x[..., step : step + 1, :]
        leading = row[..., step : step + 1]
        multiples = x[..., step : step + 1] / tw.where(leading == 0, 1, leading)
        eliminated = tw.where(columns == step, multiples, x - multiples * row)
        x = tw.where((rows[:, None] > step) & (columns >= step), eliminated, x)
        pivots.append(pivot)
    return x, tw.concat(pivots, -1).cast("int32")


def jvp(fun: Callable[..., Any], primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The gradient of a gradient, with respect to its cotangents."""
    points = [tensor(each) for each in tree.flatten(primals)]
    directions = [tensor(each) for each in tree.flatten(tangents)]

    def at(points: Any) -> Any:
        result = fun(*tree.pack_sequence_as(primals, arrays_in(list(points))))
        return result if has_aux else (result, None)

    def inner(left: Any, right: Any) -> Tensor:
        return tw.stack([(tensor(a) * b).sum() for a, b in zip(left, right)]).sum()

    def along_directions(*cotangents: Tensor) -> Tensor:
        return inner(tw.grad(lambda *points: inner(tree.flatten(at(points)[0]), cotangents), points), directions)

    value, aux = at(points)
    changes = tw.grad(along_directions, [tw.zeros_like(tensor(each)) for each in tree.flatten(value)])
    change = tree.pack_sequence_as(value, changes)
    return (value, change, aux) if has_aux else (value, change)
