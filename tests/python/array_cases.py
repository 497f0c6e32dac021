"""Calls that both NumPy and we take, for test_python_arrays.py. Each is a function of `xp` and its operands."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
INEXACT = [*FLOATS, *COMPLEX]
INTEGERS = ["int32", "uint8", "int8", "int16", "uint32", "int64", "uint64"]
REALS = ["float32", *INTEGERS, "float64"]
NUMBERS = [*REALS, *COMPLEX]
ALL = [*NUMBERS, "bool"]


@dataclass
class Case:
    name: str
    call: Any
    dtypes: list
    shapes: tuple = ((3, 4, 5),)
    domain: tuple = (-3, 3)
    is_differentiable: bool = True

    def operands(self, dtype, round=0):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), round])
        return [draw(rng, shape, np.dtype(dtype), *self.domain) for shape in self.shapes]


def draw(rng, shape, dtype, low, high):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind in "iu":
        return np.asarray(
            rng.integers(max(int(low), 0) if dtype.kind == "u" else int(low), int(high) + 1, shape), dtype
        )
    parts = rng.uniform(low, high, (2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0], dtype)


def named(names, dtypes, *shapes, **settings):
    def call_of(name):
        module, _, function = name.rpartition(".")
        return lambda xp, *operands: getattr(getattr(xp, module) if module else xp, function)(*operands)

    return [Case(name, call_of(name), dtypes, shapes or ((3, 4, 5),), **settings) for name in names.split()]


def calls(dtypes, *shapes, expressions, **settings):
    """Each expression has `xp`, and its operands as `a`, `b` and `c`."""
    shapes = shapes or ((3, 4, 5),)
    parameters = ", ".join("abc"[: len(shapes)])
    lines = [line.strip() for line in expressions.strip().splitlines()]
    return [Case(line, eval(f"lambda xp, {parameters}: ({line})"), dtypes, shapes, **settings) for line in lines]


PAIR = (3, 1, 5), (4, 5)
STEPS = {"is_differentiable": False}
# A matrix far from singular, and a positive definite one.
REGULAR = "(a + 9 * xp.eye(4, dtype=a.dtype))"
DEFINITE = "(a @ xp.conj(a.mT) + xp.eye(4, dtype=a.dtype))"

CASES = [
    *named("exp expm1 sin cos sinh cosh tanh asinh atan", INEXACT),
    *named("tan asin acos atanh log1p", INEXACT, domain=(-0.95, 0.95)),
    *named("sqrt log log2 log10 acosh reciprocal", INEXACT, domain=(1.1, 9)),
    *named("abs negative positive square conj real imag", NUMBERS),
    *named("sign round isnan isinf isfinite", NUMBERS, **STEPS),
    *named("floor ceil trunc signbit", REALS, **STEPS),
    *named("bitwise_invert logical_not", [*INTEGERS, "bool"]),
    *named("add subtract multiply", NUMBERS, *PAIR),
    *named("divide pow", INEXACT, *PAIR, domain=(0.5, 3)),
    *named("pow", INTEGERS, *PAIR, domain=(0, 3)),
    *named("maximum minimum", REALS, *PAIR),
    *named("atan2 hypot logaddexp copysign", FLOATS, *PAIR),
    *named("nextafter", FLOATS, *PAIR, **STEPS),
    *named("equal not_equal", ALL, *PAIR, **STEPS),
    *named("less less_equal greater greater_equal", REALS, *PAIR, **STEPS),
    *named("bitwise_and bitwise_or bitwise_xor logical_and logical_or logical_xor", [*INTEGERS, "bool"], *PAIR),
    *named("bitwise_left_shift bitwise_right_shift", INTEGERS, *PAIR, domain=(0, 5)),
    *calls(REALS, *PAIR, expressions="xp.floor_divide(a, 2 * b + 1)", **STEPS),
    *calls(
        REALS,
        *PAIR,
        expressions="""
        xp.remainder(a, 2 * b + 1)
        xp.where(a > b, a, b)
        xp.clip(a, 0, 2) * (b > 0)
        xp.clip(a, None, b)
        xp.diff(a, axis=-1, n=2, prepend=a[..., :2]) + b
        """,
    ),
    *calls(
        NUMBERS,
        expressions="""
        xp.sum(a), xp.sum(a, axis=(0, -1), keepdims=True)
        xp.prod(a, axis=1)
        xp.cumulative_sum(a, axis=1, include_initial=True), xp.cumsum(a)
        xp.cumulative_prod(a, axis=1)
        xp.reshape(a, (-1, 6)), xp.ravel(a), a.T, a.mT, xp.matrix_transpose(a)
        xp.permute_dims(a, (2, 0, 1)), xp.moveaxis(a, (0, 1), (-1, 0)), xp.swapaxes(a, 0, 2), xp.transpose(a)
        xp.squeeze(xp.expand_dims(a, (0, -1)), axis=0), xp.broadcast_to(a[:, :1], (2, 3, 4, 5))
        xp.flip(a), xp.roll(a, (1, -7), axis=(0, 2)), xp.roll(a, 3)
        xp.tile(a, (2, 1, 1, 2)), xp.repeat(a, 2, axis=1), xp.repeat(a, xp.asarray([0, 3, 1]), axis=0)
        xp.concat([a, a[:, :1]], axis=1), xp.stack([a, 2 * a], axis=-1), *xp.unstack(a, axis=1)
        xp.vstack([a, a]), xp.hstack([a, a]), *xp.split(a, 2, axis=1), *xp.broadcast_arrays(a[:1], a[:, :1])
        xp.tril(a, k=1), xp.triu(a, k=-1), xp.linalg.diagonal(a, offset=1), xp.linalg.trace(a, offset=-1)
        xp.pad(a, ((0, 1), (2, 0), (1, 1)), constant_values=2)
        [xp.pad(a, (2, 6), mode) for mode in ("edge", "reflect", "symmetric", "wrap")]
        xp.take(a, xp.asarray([3, -1, 0]), axis=1), xp.take(a, xp.asarray([59, 7]))
        xp.take_along_axis(a, xp.asarray([[[4, 0, 0]]]), axis=2)
        a[1], a[-1, 1:, ::2], a[::-1, None, -2:0:-1], a[..., 7:], a[1, 2, 3]
        a[[1, 0]], a[:, [3, -1], [0, -4]], a[[2, 0], :, [[1], [3]]], a[1, :, [0, 2]], a[None, [0], ..., -1]
        a[xp.real(a) > 1], a[:, xp.asarray([True, False, True, True])], a[xp.real(a[..., 0]) > 0, 1:]
        xp.meshgrid(a[0, 0], a[0, :, 0], a[:, 0, 0])
        """,
    ),
    *calls(INEXACT, expressions="xp.mean(a, axis=1), xp.var(a, axis=(0, 2), ddof=1), xp.std(a, keepdims=True)"),
    *calls(
        REALS,
        expressions="""
        xp.max(a), xp.min(a, axis=(0, 1), keepdims=True)
        xp.sort(a), xp.sort(a, axis=0), xp.unique_values(a)[:1] * 0 + xp.min(xp.unique_values(a))
        """,
    ),
    *calls(
        REALS,
        **STEPS,
        expressions="""
        xp.argmax(a), xp.argmin(a, axis=1, keepdims=True), xp.argsort(a, axis=1, stable=True)
        xp.all(a, axis=0), xp.any(a > 2, axis=(1, 2)), xp.count_nonzero(a, axis=1)
        *xp.nonzero(a > 0), xp.argwhere(a > 1)
        [xp.searchsorted(xp.sort(a[0, 0]), a, side=side) for side in ("left", "right")]
        xp.isin(a, a[0]), xp.isin(a, a[0, 0], invert=True), xp.isclose(a, a[:1])
        xp.zeros_like(a), xp.ones_like(a, dtype=xp.int8), xp.full_like(a, 7), xp.astype(a > 0, xp.float32)
        """,
    ),
    *calls(
        NUMBERS,
        (2, 3, 4),
        (4, 3),
        expressions="""
        a @ b, xp.matmul(b[:, 0], a.mT), xp.dot(a, b)
        xp.tensordot(a, b, axes=1), xp.tensordot(a, b, axes=([1, 2], [1, 0]))
        xp.vecdot(a, b.T), xp.outer(a[0, 0], b[0]), xp.linalg.cross(a.mT, b)
        xp.einsum("bij,bij->bi", a, a), xp.einsum("bij,kl->ikbl", a, b)
        xp.einsum("bij,jk->kb", a, b), xp.linalg.matrix_power(a @ b, 3)
        """,
    ),
    *calls(
        INEXACT,
        (2, 4, 4),
        (4, 3),
        expressions=f"""
        xp.linalg.solve({REGULAR}, b), xp.linalg.solve({REGULAR}, b[:, 0]), xp.linalg.inv({REGULAR})
        xp.linalg.det(a), *xp.linalg.slogdet(a), xp.linalg.matrix_power({REGULAR}, -2)
        xp.linalg.cholesky({DEFINITE}), xp.linalg.cholesky({DEFINITE}, upper=True)
        xp.linalg.eigvalsh({DEFINITE}), abs(xp.linalg.eigh({DEFINITE}).eigenvectors)
        xp.linalg.svdvals(a), *map(abs, xp.linalg.svd(b, full_matrices=False)), xp.linalg.pinv(b.T)
        [*map(abs, xp.linalg.qr(b))]
        [xp.linalg.vector_norm(a, axis=(0, 2), ord=order) for order in (1, 2, 3, -1, xp.inf, -xp.inf)]
        [xp.linalg.matrix_norm(a, ord=order) for order in ("fro", "nuc", 1, -2, xp.inf)] + [xp.linalg.norm(b, 2)]
        """,
    ),
    *calls(
        INEXACT,
        (4, 4),
        **STEPS,
        expressions="""
        xp.sort(abs(xp.linalg.eigvals(a))), xp.sort(xp.max(abs(xp.linalg.eig(a).eigenvectors), axis=0))
        xp.linalg.matrix_rank(xp.concat([a[:2], 2 * a[:2]]))
        """,
    ),
    *calls(
        INEXACT,
        (3, 6, 5),
        expressions="""
        xp.fft.fft(a), xp.fft.ifft(a, n=8, axis=1, norm="ortho"), xp.fft.fft(a, n=700, norm="forward")
        xp.fft.fftn(a), xp.fft.ifftn(a, s=(2, 7), axes=(2, 0)), xp.fft.fft2(a), xp.fft.ifft2(a)
        xp.fft.irfft(a), xp.fft.irfftn(a, s=(4, 7), axes=(0, 1)), xp.fft.hfft(a, n=9, norm="forward"), xp.fft.irfft2(a)
        xp.fft.fftshift(a), xp.fft.ifftshift(a, axes=2)
        """,
    ),
    *calls(
        FLOATS,
        (3, 6, 5),
        expressions="xp.fft.rfft(a, n=9), xp.fft.rfft(a, n=2000), xp.fft.rfftn(a), xp.fft.ihfft(a), xp.fft.rfft2(a)",
    ),
    *calls(COMPLEX, expressions="xp.angle(a)"),
]
