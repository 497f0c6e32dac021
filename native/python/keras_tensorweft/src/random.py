"""Random numbers. A seed of Keras' is two integers, which are the key."""

from __future__ import annotations

from typing import Any

from keras.src.backend.common import standardize_dtype
from keras.src.random.seed_generator import draw_seed

import tensorweft as tw
from tensorweft import Tensor

from .array import single, size_of, sizes_of, tensor

# Each of Marsaglia and Tsang's tries succeeds at least 95 times in 100.
_GAMMA_TRIES = 8


def seed_dtype() -> str:
    return "uint32"


def _key(seed: Any) -> Tensor:
    return tensor(seed if isinstance(seed, Tensor) else draw_seed(seed), "uint32")


def _wide(dtype: Any) -> str:
    """What numbers of `dtype` are drawn in."""
    return "float64" if standardize_dtype(dtype) == "float64" else "float32"


def _scaled(standard: Tensor, scale: Any, offset: Any, dtype: Any) -> Tensor:
    return (standard * tensor(scale, standard.dtype) + tensor(offset, standard.dtype)).cast(standardize_dtype(dtype))


def normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    return _scaled(tw.random.normal(_key(seed), sizes_of(shape), dtype=_wide(dtype)), stddev, mean, dtype)


def truncated_normal(shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    return _scaled(tw.random.truncated_normal(_key(seed), sizes_of(shape), dtype=_wide(dtype)), stddev, mean, dtype)


def uniform(shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None) -> Tensor:
    shares = tw.random.uniform(_key(seed), sizes_of(shape), dtype=standardize_dtype(dtype))
    return _scaled(single(shares), tensor(maxval, _wide(dtype)) - tensor(minval, _wide(dtype)), minval, dtype)


def randint(shape: Any, minval: Any, maxval: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    low, high = tensor(minval, "int64"), tensor(maxval, "int64")
    draws = tw.random.randint(_key(seed), sizes_of(shape), 0, 2**62)
    return (low + draws % (high - low)).cast(standardize_dtype(dtype))


def categorical(logits: Any, num_samples: Any, dtype: Any = "int32", seed: Any = None) -> Tensor:
    scores = single(tensor(logits))
    classes = tw.random.categorical(_key(seed), scores[..., None, :], (*scores.shape[:-1], size_of(num_samples)))
    return classes.cast(standardize_dtype(dtype))


def dropout(inputs: Any, rate: Any, noise_shape: Any = None, seed: Any = None) -> Tensor:
    x = tensor(inputs)
    if isinstance(rate, (int, float)) and rate in (0, 1):
        return tw.zeros_like(x) if rate else x
    shape = x.shape
    if noise_shape is not None:
        shape = tuple(own if size is None else size for size, own in zip(noise_shape, x.shape[-len(noise_shape) :]))
    kept = 1 - rate if isinstance(rate, float) else 1 - tensor(rate, "float32")
    scale = 1 / kept if isinstance(kept, float) else (1 / kept).cast(x.dtype)
    return tw.where(tw.random.bernoulli(_key(seed), kept, sizes_of(shape)), x * scale, 0)


def shuffle(x: Any, axis: int = 0, seed: Any = None) -> Tensor:
    x = tensor(x)
    return x.take(axis, tw.random.permutation(_key(seed), x.shape[axis]))


def _log_gamma(key: Tensor, alpha: Tensor) -> Tensor:
    """Marsaglia and Tsang's method for `alpha + 1`, and a uniform number's root that takes it to `alpha`."""
    normal_key, test_key, root_key = tw.random.split(key, 3)
    shape = (*alpha.shape, _GAMMA_TRIES)
    mode = alpha[..., None] + 2 / 3
    x = tw.random.normal(normal_key, shape, dtype=alpha.dtype)
    log_cube = 3 * (x / (9 * mode).sqrt()).maximum(-0.999999).log1p()
    bound = x.square() / 2 + mode * (log_cube - log_cube.expm1())
    is_accepted = -tw.random.exponential(test_key, shape, dtype=alpha.dtype) < bound
    first = (mode.log() + log_cube).take_along_axis(is_accepted.cast("float32").argmax(keepdims=True))[..., 0]
    return first - tw.random.exponential(root_key, alpha.shape, dtype=alpha.dtype) / alpha


def _beta(key: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    first, second = tw.random.split(key)
    return (_log_gamma(first, alpha) - _log_gamma(second, beta)).sigmoid()


def _spread(value: Any, shape: Any, dtype: Any) -> Tensor:
    return tensor(value, _wide(dtype)).broadcast_to(sizes_of(shape))


def gamma(shape: Any, alpha: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return _log_gamma(_key(seed), _spread(alpha, shape, dtype)).exp().cast(standardize_dtype(dtype))


def beta(shape: Any, alpha: Any, beta: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    return _beta(_key(seed), _spread(alpha, shape, dtype), _spread(beta, shape, dtype)).cast(standardize_dtype(dtype))


def binomial(shape: Any, counts: Any, probabilities: Any, dtype: Any = None, seed: Any = None) -> Tensor:
    """The median of the trials' uniform numbers has a beta distribution, and settles half of them."""

    def halved(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        trials, chance, successes, key = state
        key, drawing = tw.random.split(key)
        rank = ((trials + 1) / 2).floor()
        median = _beta(drawing, rank.maximum(1), trials + 1 - rank)
        is_below = median < chance
        chance = tw.where(is_below, (chance - median) / (1 - median), chance / median)
        trials = tw.where(is_below, trials - rank, rank - 1).maximum(0)
        return trials, chance, successes + tw.where(is_below, rank, 0), key

    trials, chance = (_spread(value, shape, dtype).stop_gradient() for value in (counts, probabilities))
    start = trials.floor(), chance, tw.zeros_like(trials), _key(seed)
    successes: Tensor = tw.while_loop(lambda state: (state[0] > 0).any(), halved, start)[2]
    return successes.cast(standardize_dtype(dtype))
