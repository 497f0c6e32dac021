"""Random tensors, which are the same on every device.

The functions take a key or a seed, as in JAX, and so work inside `jit`. `default_rng` keeps one for you, as in NumPy;
its numbers are not NumPy's.
"""

from __future__ import annotations

import secrets
from typing import Any

from numpy.typing import DTypeLike

from ._creation import Place, Shape, asarray, placed
from ._ops import random as _generated
from ._ops.random import *  # noqa: F403
from ._standard import broadcast_shapes
from ._tensor import Tensor, TensorLike

__all__ = [*_generated.__all__, "Generator", "default_rng"]


class Generator:
    """Draws with a new key each time. Inside `jit` that key would be part of the trace, so pass one in there."""

    def __init__(self, seed: TensorLike | None = None, *, device: Place = None) -> None:
        self._key = _generated.key(secrets.randbits(64) if seed is None else seed)
        self._device = device

    def key(self) -> Tensor:
        """A key that has not been used."""
        self._key, key = (row.eval() for row in _generated.split(self._key).unstack())
        return placed(key, self._device)

    def random(self, size: Shape = (), dtype: DTypeLike = "f32") -> Tensor:
        """Floats from 0 up to 1."""
        return _generated.uniform(self.key(), size, dtype=dtype)

    def uniform(self, low: TensorLike = 0.0, high: TensorLike = 1.0, size: Shape | None = None) -> Tensor:
        """Floats from `low` up to `high`."""
        return _generated.uniform(self.key(), _shape(size, low, high), low=low, high=high)

    def standard_normal(self, size: Shape = (), dtype: DTypeLike = "f32") -> Tensor:
        """The normal distribution with the mean 0 and the standard deviation 1."""
        return _generated.normal(self.key(), size, dtype=dtype)

    def normal(self, loc: TensorLike = 0.0, scale: TensorLike = 1.0, size: Shape | None = None) -> Tensor:
        """The normal distribution with the mean `loc` and the standard deviation `scale`."""
        return self.standard_normal(_shape(size, loc, scale)) * scale + loc

    def exponential(self, scale: TensorLike = 1.0, size: Shape | None = None) -> Tensor:
        """The exponential distribution with the mean `scale`."""
        return _generated.exponential(self.key(), _shape(size, scale)) * scale

    def integers(self, low: int, high: int | None = None, size: Shape = (), dtype: DTypeLike = "i64") -> Tensor:
        """From `low` up to `high`, or from 0 up to `low`."""
        bounds = (0, low) if high is None else (low, high)
        return _generated.randint(self.key(), size, *bounds).cast(dtype)

    def permutation(self, x: int | TensorLike, axis: int = 0) -> Tensor:
        """The numbers below `x`, or its entries along `axis`, in a random order."""
        if isinstance(x, int):
            return _generated.permutation(self.key(), x)
        entries = asarray(x)
        return entries.take(axis, self.permutation(entries.moveaxis(axis, 0).shape[0]))


def _shape(size: Shape | None, *parameters: Any) -> Shape:
    return broadcast_shapes(*(asarray(each).shape for each in parameters)) if size is None else size


def default_rng(seed: TensorLike | None = None, *, device: Place = None) -> Generator:
    """A generator whose tensors are on `device`. Without a seed, the system gives one."""
    return Generator(seed, device=device)
