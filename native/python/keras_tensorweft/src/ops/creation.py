"""Ops that make tensors."""

from __future__ import annotations

from typing import Any

from keras.src.backend.common import KerasVariable, standardize_dtype

import tensorweft as tw
from tensorweft import Size, Tensor

from ..array import common_dtype, floating, is_traced, promoted, single, size_of, sizes_of, tensor
from .elementwise import i0


def array(x: Any, dtype: Any = None) -> Tensor:
    return tensor(x, dtype)


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    return tensor(fill_value, standardize_dtype(dtype)).broadcast_to(sizes_of(shape))


def zeros(shape: Any, dtype: Any = None) -> Tensor:
    return tw.zeros(sizes_of(shape), standardize_dtype(dtype))


def ones(shape: Any, dtype: Any = None) -> Tensor:
    return tw.ones(sizes_of(shape), standardize_dtype(dtype))


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    return full(x.shape, fill_value, dtype or x.dtype)


def zeros_like(x: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    return zeros(x.shape, dtype or x.dtype)


def ones_like(x: Any, dtype: Any = None) -> Tensor:
    x = tensor(x)
    return ones(x.shape, dtype or x.dtype)


empty = zeros
empty_like = zeros_like


def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    if any(tensor(size).dtype.kind == "f" for size in (N, M) if size is not None):
        raise TypeError(f"the sizes of `eye` must be integers. Received: N={N}, M={M}")
    return tw.eye(size_of(N), None if M is None else size_of(M), int(k), standardize_dtype(dtype))


def identity(n: Any, dtype: Any = None) -> Tensor:
    return eye(n, dtype=dtype)


def tri(N: Any, M: Any = None, k: int = 0, dtype: Any = None) -> Tensor:
    return ones((N, N if M is None else M), dtype).tril(k)


def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Tensor:
    given = [bound for bound in (start, stop, step) if bound is not None]
    dtype = standardize_dtype(dtype) if dtype else common_dtype(promoted(*given)[0].dtype.name, int)
    start, stop, step = (
        tensor(each).item() if isinstance(each, (Tensor, KerasVariable)) else each for each in (start, stop, step)
    )
    if any(isinstance(each, float) for each in (start, stop, step)):
        start, stop = (int(each) if isinstance(each, Size) else each for each in (start, stop))
    return tw.arange(start, stop, 1 if step is None else step, dtype)


def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    first, last = tw.broadcast_arrays(*promoted(start, stop, to=floating))
    dtype, num = standardize_dtype(dtype or first.dtype), size_of(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    intervals = num - 1 if endpoint else num
    first, last = single(first), single(last)
    step = (last - first) / intervals if intervals > 0 else first * float("nan")
    turns = tw.arange(num).reshape(num, *[1] * first.ndim)
    samples = first + turns.cast(first.dtype) * (step if intervals > 0 else 0)
    if endpoint and intervals > 0:
        samples = tw.where(turns == intervals, last, samples)
    samples = (samples.floor() if "int" in dtype else samples).cast(dtype).moveaxis(0, axis)
    return (samples, step) if retstep else samples


def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10, dtype: Any = None, axis: int = 0
) -> Tensor:
    natural = promoted(start, stop, to=floating)[0].dtype
    exponents: Tensor = linspace(start, stop, num, endpoint, dtype=single(tw.zeros((), natural)).dtype, axis=axis)
    return tensor(tensor(base, exponents.dtype) ** exponents, dtype or natural)


def meshgrid(*x: Any, indexing: Any = "xy") -> list[Tensor]:
    return list(tw.meshgrid(*(tensor(each).flatten() for each in x), indexing=indexing))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    x = tensor(x)
    x = x.cast("int32") if x.dtype == "bool" else x
    exponents = tw.arange(x.shape[0] if N is None else N).cast(x.dtype)
    return x[:, None] ** (exponents if increasing else exponents.flip())


def _from_the_middle(length: Any) -> Tensor:
    """A window's positions, from -1 to 1."""
    length = tensor(length)
    if is_traced(length):
        raise ValueError("a window's length must be known; give a Python integer")
    dtype = standardize_dtype(None)
    return tw.zeros(1, dtype) if int(length) == 1 else tw.linspace(-1, 1, max(int(length), 0), dtype=dtype)


def bartlett(x: Any) -> Tensor:
    return 1 - abs(_from_the_middle(x))


def kaiser(x: Any, beta: float) -> Tensor:
    positions = _from_the_middle(x)
    return i0(beta * (1 - positions.square()).sqrt()) / i0(tensor(beta, positions.dtype))
