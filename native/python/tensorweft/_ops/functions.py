"""The ops as functions. Generated from core/runtime/src/tensor/declarations; do not edit."""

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

from .methods import LstmResult, GruResult, RnnResult

__all__ = ["negative", "positive", "abs", "sign", "signbit", "floor", "ceil", "trunc", "round", "square",
    "reciprocal", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin",
    "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "sigmoid", "gelu", "relu",
    "isnan", "isinf", "isfinite", "stop_gradient", "conj", "angle", "view_as_real", "view_as_complex",
    "bitwise_invert", "logical_not", "add", "subtract", "multiply", "divide", "floor_divide", "remainder",
    "pow", "minimum", "maximum", "atan2", "hypot", "logaddexp", "copysign", "nextafter", "bitwise_and",
    "bitwise_or", "bitwise_xor", "bitwise_left_shift", "bitwise_right_shift", "logical_and", "logical_or",
    "logical_xor", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "where", "clip",
    "sum", "prod", "mean", "min", "max", "all", "any", "count_nonzero", "logsumexp", "sort", "argsort",
    "top_k", "arg_top_k", "searchsorted", "isin", "ravel", "permute_dims", "matrix_transpose", "moveaxis",
    "swapaxes", "broadcast_to", "expand_dims", "squeeze", "flip", "roll", "tile", "unstack", "pad", "tril",
    "triu", "diff", "take_along_axis", "scatter", "segment_sum", "segment_max", "segment_min", "one_hot",
    "matmul", "vecdot", "softmax", "log_softmax", "layer_norm", "rms_norm", "attention", "causal_attention",
    "rope", "stft", "resize", "conv", "conv_transpose", "max_pool", "avg_pool", "lstm", "gru", "rnn", "real",
    "imag", "concat", "stack"]


def negative(x: TensorLike) -> Tensor:
    """The negative."""
    return apply("neg", x)


def positive(x: TensorLike) -> Tensor:
    """The same values."""
    return apply("positive", x)


def abs(x: TensorLike) -> Tensor:
    """The absolute value, which for a complex number is real."""
    return apply("abs", x)


def sign(x: TensorLike) -> Tensor:
    """-1, 0 or 1. For a complex number, that over its absolute value."""
    return apply("sign", x)


def signbit(x: TensorLike) -> Tensor:
    """True where an element is negative, or minus zero."""
    return apply("signbit", x)


def floor(x: TensorLike) -> Tensor:
    """The next whole number down."""
    return apply("floor", x)


def ceil(x: TensorLike) -> Tensor:
    """The next whole number up."""
    return apply("ceil", x)


def trunc(x: TensorLike) -> Tensor:
    """The next whole number toward zero."""
    return apply("trunc", x)


def round(x: TensorLike, *, decimals: int = 0) -> Tensor:
    """The nearest number with that many `decimals`; halves go to the even one.

    decimals: The digits after the point that are kept.
    """
    return apply("round", x, integer(decimals))


def square(x: TensorLike) -> Tensor:
    """Each element times itself."""
    return apply("square", x)


def reciprocal(x: TensorLike) -> Tensor:
    """One over each element."""
    return apply("reciprocal", x)


def sqrt(x: TensorLike) -> Tensor:
    """The square root."""
    return apply("sqrt", x)


def exp(x: TensorLike) -> Tensor:
    """e to the power of each element."""
    return apply("exp", x)


def expm1(x: TensorLike) -> Tensor:
    """`exp(x) - 1`, which keeps its digits near zero."""
    return apply("expm1", x)


def log(x: TensorLike) -> Tensor:
    """The natural logarithm."""
    return apply("log", x)


def log1p(x: TensorLike) -> Tensor:
    """`log(1 + x)`, which keeps its digits near zero."""
    return apply("log1p", x)


def log2(x: TensorLike) -> Tensor:
    """The logarithm in base 2."""
    return apply("log2", x)


def log10(x: TensorLike) -> Tensor:
    """The logarithm in base 10."""
    return apply("log10", x)


def sin(x: TensorLike) -> Tensor:
    """The sine."""
    return apply("sin", x)


def cos(x: TensorLike) -> Tensor:
    """The cosine."""
    return apply("cos", x)


def tan(x: TensorLike) -> Tensor:
    """The tangent."""
    return apply("tan", x)


def asin(x: TensorLike) -> Tensor:
    """The inverse sine."""
    return apply("asin", x)


def acos(x: TensorLike) -> Tensor:
    """The inverse cosine."""
    return apply("acos", x)


def atan(x: TensorLike) -> Tensor:
    """The inverse tangent."""
    return apply("atan", x)


def sinh(x: TensorLike) -> Tensor:
    """The hyperbolic sine."""
    return apply("sinh", x)


def cosh(x: TensorLike) -> Tensor:
    """The hyperbolic cosine."""
    return apply("cosh", x)


def tanh(x: TensorLike) -> Tensor:
    """The hyperbolic tangent."""
    return apply("tanh", x)


def asinh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic sine."""
    return apply("asinh", x)


def acosh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic cosine."""
    return apply("acosh", x)


def atanh(x: TensorLike) -> Tensor:
    """The inverse hyperbolic tangent."""
    return apply("atanh", x)


def erf(x: TensorLike) -> Tensor:
    """The error function."""
    return apply("erf", x)


def sigmoid(x: TensorLike) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return apply("sigmoid", x)


def gelu(x: TensorLike) -> Tensor:
    """GELU in its exact form, with `erf`."""
    return apply("gelu", x)


def relu(x: TensorLike) -> Tensor:
    """`max(x, 0)`."""
    return apply("relu", x)


def isnan(x: TensorLike) -> Tensor:
    """True where an element is NaN."""
    return apply("is_nan", x)


def isinf(x: TensorLike) -> Tensor:
    """True where an element is infinite."""
    return apply("is_inf", x)


def isfinite(x: TensorLike) -> Tensor:
    """True where an element is neither infinite nor NaN."""
    return apply("is_finite", x)


def stop_gradient(x: TensorLike) -> Tensor:
    """The same values, which `grad` takes for constants."""
    return apply("stop_gradient", x)


def conj(x: TensorLike) -> Tensor:
    """The complex conjugate."""
    return apply("conj", x)


def angle(x: TensorLike) -> Tensor:
    """The angle from the positive real axis, from -pi to pi."""
    return apply("angle", x)


def view_as_real(x: TensorLike) -> Tensor:
    """A complex tensor as real numbers, with a last axis for its two parts."""
    return apply("view_as_real", x)


def view_as_complex(x: TensorLike) -> Tensor:
    """Complex numbers from a last axis that holds their two parts."""
    return apply("view_as_complex", x)


def bitwise_invert(x: TensorLike) -> Tensor:
    """Flips each bit of integers, and negates bools."""
    return apply("bitwise_invert", x)


def logical_not(x: TensorLike) -> Tensor:
    """True where an element is zero or false."""
    return apply("logical_not", x)


def add(x: TensorLike, other: TensorLike) -> Tensor:
    """The sum. Dtypes mix as in NumPy, and a number takes the tensor's unless it is of a higher kind."""
    return apply("add", x, other)


def subtract(x: TensorLike, other: TensorLike) -> Tensor:
    """The difference."""
    return apply("sub", x, other)


def multiply(x: TensorLike, other: TensorLike) -> Tensor:
    """The product."""
    return apply("mul", x, other)


def divide(x: TensorLike, other: TensorLike) -> Tensor:
    """True division. Integers of up to 16 bits give `f32`, and wider ones `f64`."""
    return apply("div", x, other)


def floor_divide(x: TensorLike, other: TensorLike) -> Tensor:
    """The quotient, rounded down."""
    return apply("floor_divide", x, other)


def remainder(x: TensorLike, other: TensorLike) -> Tensor:
    """What the quotient leaves if it is rounded down. It has the divisor's sign."""
    return apply("remainder", x, other)


def pow(x: TensorLike, other: TensorLike) -> Tensor:
    """Each element to a power."""
    return apply("pow", x, other)


def minimum(x: TensorLike, other: TensorLike) -> Tensor:
    """The lesser of each pair; NaN wins."""
    return apply("minimum", x, other)


def maximum(x: TensorLike, other: TensorLike) -> Tensor:
    """The greater of each pair; NaN wins."""
    return apply("maximum", x, other)


def atan2(x: TensorLike, other: TensorLike) -> Tensor:
    """The angle of the point whose `y` is the first and whose `x` is the other, from -pi to pi."""
    return apply("atan2", x, other)


def hypot(x: TensorLike, other: TensorLike) -> Tensor:
    """`sqrt(x * x + other * other)`, with no overflow on the way."""
    return apply("hypot", x, other)


def logaddexp(x: TensorLike, other: TensorLike) -> Tensor:
    """`log(exp(x) + exp(other))`, with no overflow on the way."""
    return apply("logaddexp", x, other)


def copysign(x: TensorLike, other: TensorLike) -> Tensor:
    """The magnitude of the first with the sign of the other."""
    return apply("copysign", x, other)


def nextafter(x: TensorLike, other: TensorLike) -> Tensor:
    """The next float in the direction of the other."""
    return apply("nextafter", x, other)


def bitwise_and(x: TensorLike, other: TensorLike) -> Tensor:
    """The bits that both have."""
    return apply("bitwise_and", x, other)


def bitwise_or(x: TensorLike, other: TensorLike) -> Tensor:
    """The bits that either has."""
    return apply("bitwise_or", x, other)


def bitwise_xor(x: TensorLike, other: TensorLike) -> Tensor:
    """The bits that differ."""
    return apply("bitwise_xor", x, other)


def bitwise_left_shift(x: TensorLike, other: TensorLike) -> Tensor:
    """Moves the bits up."""
    return apply("bitwise_left_shift", x, other)


def bitwise_right_shift(x: TensorLike, other: TensorLike) -> Tensor:
    """Moves the bits down, and keeps the sign."""
    return apply("bitwise_right_shift", x, other)


def logical_and(x: TensorLike, other: TensorLike) -> Tensor:
    """True where both are."""
    return apply("logical_and", x, other)


def logical_or(x: TensorLike, other: TensorLike) -> Tensor:
    """True where either is."""
    return apply("logical_or", x, other)


def logical_xor(x: TensorLike, other: TensorLike) -> Tensor:
    """True where only one is."""
    return apply("logical_xor", x, other)


def equal(x: TensorLike, other: TensorLike) -> Tensor:
    """True where the elements are equal."""
    return apply("equal", x, other)


def not_equal(x: TensorLike, other: TensorLike) -> Tensor:
    """True where the elements differ."""
    return apply("not_equal", x, other)


def less(x: TensorLike, other: TensorLike) -> Tensor:
    """True where the first is the lesser."""
    return apply("less", x, other)


def less_equal(x: TensorLike, other: TensorLike) -> Tensor:
    """True where the first is the lesser, or they are equal."""
    return apply("less_equal", x, other)


def greater(x: TensorLike, other: TensorLike) -> Tensor:
    """True where the first is the greater."""
    return apply("greater", x, other)


def greater_equal(x: TensorLike, other: TensorLike) -> Tensor:
    """True where the first is the greater, or they are equal."""
    return apply("greater_equal", x, other)


def where(x: TensorLike, yes: TensorLike, no: TensorLike) -> Tensor:
    """`yes` where the condition is true, and `no` elsewhere."""
    return apply("select", x, yes, no)


def clip(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
    """Each element, but at least `min` and at most `max`."""
    return apply("clip", x, min, max)


def sum(x: TensorLike, axis: int | Sequence[int] | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or several, or all. Integers and bools are summed in 64 bits.

    dtype: The dtype of the result.
    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("sum", x, None if axis is None else listed([axis]), dtype_or_none(dtype), bool(keepdims))


def prod(x: TensorLike, axis: int | Sequence[int] | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or several, or all. Integers and bools are multiplied in 64 bits.

    dtype: The dtype of the result.
    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("prod", x, None if axis is None else listed([axis]), dtype_or_none(dtype), bool(keepdims))


def mean(x: TensorLike, axis: int | Sequence[int] | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or several, or all. Integers and bools give floats.

    dtype: The dtype of the result.
    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("mean", x, None if axis is None else listed([axis]), dtype_or_none(dtype), bool(keepdims))


def min(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """The least element over `axis`, or several, or all.

    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("min", x, None if axis is None else listed([axis]), bool(keepdims))


def max(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element over `axis`, or several, or all.

    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("max", x, None if axis is None else listed([axis]), bool(keepdims))


def all(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, over `axis`, or several, or all.

    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("all", x, None if axis is None else listed([axis]), bool(keepdims))


def any(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero, over `axis`, or several, or all.

    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("any", x, None if axis is None else listed([axis]), bool(keepdims))


def count_nonzero(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over `axis`, or several, or all.

    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("count_nonzero", x, None if axis is None else listed([axis]), bool(keepdims))


def logsumexp(x: TensorLike, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
    """The logarithm of the sum of exponentials over `axis`, or several, or all, with no overflow on the way.

    keepdims: Whether the axes that are reduced stay, with size 1.
    """
    return apply("logsumexp", x, None if axis is None else listed([axis]), bool(keepdims))


def sort(x: TensorLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The elements along `axis` in rising order, with NaN last.

    descending: Whether the greatest comes first.
    stable: Equal elements keep their order, whatever this says.
    """
    return apply("sort", x, None if axis is None else integer(axis), bool(descending), bool(stable))


def argsort(x: TensorLike, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The positions that sorting takes its elements from. Equal elements keep their order.

    descending: Whether the greatest comes first.
    stable: Equal elements keep their order, whatever this says.
    """
    return apply("argsort", x, None if axis is None else integer(axis), bool(descending), bool(stable))


def top_k(x: TensorLike, k: int | Size, axis: int = -1) -> Tensor:
    """The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number."""
    return apply("top_k", x, integer(k), integer(axis))


def arg_top_k(x: TensorLike, k: int | Size, axis: int = -1) -> Tensor:
    """The positions of the `k` greatest elements along `axis`, the greatest first."""
    return apply("arg_top_k", x, integer(k), integer(axis))


def searchsorted(x: TensorLike, values: TensorLike, *, side: Literal["left", "right"] = "left", sorter: TensorLike | None = None) -> Tensor:
    """The positions at which `values` would go into a sorted vector.

    side: On which side of equal elements.
    sorter: The positions that sort the vector, if it is not sorted.
    """
    return apply("searchsorted", x, values, side, sorter)


def isin(x: TensorLike, candidates: TensorLike, *, invert: bool = False) -> Tensor:
    """True where an element is one of `candidates`.

    invert: True where it is none of them instead.
    """
    return apply("is_in", x, candidates, bool(invert))


def ravel(x: TensorLike) -> Tensor:
    """All elements as a vector, in row-major order."""
    return apply("flatten", x)


def permute_dims(x: TensorLike, axes: int | Sequence[int]) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of the tensor."""
    return apply("permute", x, listed([axes]))


def matrix_transpose(x: TensorLike) -> Tensor:
    """Swaps the last two axes."""
    return apply("transpose", x)


def moveaxis(x: TensorLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """Moves some axes to other positions, and keeps the order of the rest."""
    return apply("moveaxis", x, listed([source]), listed([destination]))


def swapaxes(x: TensorLike, first: int, second: int) -> Tensor:
    """Swaps two axes."""
    return apply("swapaxes", x, integer(first), integer(second))


def broadcast_to(x: TensorLike, shape: int | Size | Sequence[int | Size]) -> Tensor:
    """Repeats axes of size 1, and adds leading axes, to reach `shape`."""
    return apply("broadcast_to", x, listed([shape]))


def expand_dims(x: TensorLike, axis: int | Sequence[int]) -> Tensor:
    """Inserts an axis of size 1, or several, which become `axis` of the result."""
    return apply("unsqueeze", x, listed([axis]))


def squeeze(x: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Removes an axis of size 1, or several, or all."""
    return apply("squeeze", x, None if axis is None else listed([axis]))


def flip(x: TensorLike, axis: int | Sequence[int] | None = None) -> Tensor:
    """Reverses `axis`, or several, or all."""
    return apply("flip", x, None if axis is None else listed([axis]))


def roll(x: TensorLike, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """Moves each element `shift` places along `axis`, or through the whole tensor. What passes the end comes
    in at the start.
    """
    return apply("roll", x, listed([shift]), None if axis is None else listed([axis]))


def tile(x: TensorLike, repetitions: int | Size | Sequence[int | Size]) -> Tensor:
    """Repeats the whole tensor along each of its last axes."""
    return apply("tile", x, listed([repetitions]))


def unstack(x: TensorLike, axis: int = 0) -> tuple[Tensor, ...]:
    """The entries along `axis`."""
    return apply_several("unstack", x, integer(axis))


def pad(x: TensorLike, pad_width: int | Sequence[int | Sequence[int | Size]], mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant", *, constant_values: TensorLike = 0) -> Tensor:
    """Extends the axes, as NumPy's `pad`: by one width, one pair for before and after, or a pair for each
    axis.

    constant_values: What a constant border holds.
    """
    return apply("pad", x, as_widths(pad_width), mode, constant_values)


def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal `k`, which counts upward from the main one."""
    return apply("tril", x, integer(k))


def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal `k`, which counts upward from the main one."""
    return apply("triu", x, integer(k))


def diff(x: TensorLike, n: int = 1, axis: int = -1, *, prepend: TensorLike | None = None, append: TensorLike | None = None) -> Tensor:
    """Each element along `axis` less the one before it, `n` times over.

    prepend: Joined before the tensor first.
    append: Joined after the tensor first.
    """
    return apply("diff", x, integer(n), integer(axis), prepend, append)


def take_along_axis(x: TensorLike, indices: TensorLike, axis: int = -1) -> Tensor:
    """For each of `indices`, the element at that position of `axis`, in the same place along the others."""
    return apply("take_along_axis", x, as_indices(indices), integer(axis))


def scatter(x: TensorLike, indices: TensorLike, updates: TensorLike, axis: int = -1, *, reduce: Literal["replace", "sum", "prod", "min", "max"] = "replace") -> Tensor:
    """A copy in which each of `updates` lands where its index says: the inverse of `take_along_axis`.

    reduce: How an element is joined with what lands on it.
    """
    return apply("scatter", x, as_indices(indices), updates, integer(axis), reduce)


def segment_sum(x: TensorLike, segment_ids: TensorLike, num_segments: int | Size) -> Tensor:
    """Sums the entries along the first axis that have the same of `segment_ids`, into `num_segments`
    entries.
    """
    return apply("segment_sum", x, as_indices(segment_ids), integer(num_segments))


def segment_max(x: TensorLike, segment_ids: TensorLike, num_segments: int | Size) -> Tensor:
    """The same with the greatest, which for an empty segment is the dtype's least value."""
    return apply("segment_max", x, as_indices(segment_ids), integer(num_segments))


def segment_min(x: TensorLike, segment_ids: TensorLike, num_segments: int | Size) -> Tensor:
    """The same with the least, which for an empty segment is the dtype's greatest value."""
    return apply("segment_min", x, as_indices(segment_ids), integer(num_segments))


def one_hot(x: TensorLike, num_classes: int | Size, *, dtype: DTypeLike = "f32") -> Tensor:
    """A new last axis of `num_classes`, with a one where these integers say. Any other integer gives a row
    of zeros.

    dtype: The dtype of the result.
    """
    return apply("one_hot", x, integer(num_classes), dtype_or_none(dtype))


def matmul(x: TensorLike, other: TensorLike) -> Tensor:
    """The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast."""
    return apply("matmul", x, other)


def vecdot(x: TensorLike, other: TensorLike, axis: int = -1) -> Tensor:
    """The dot products of the vectors along `axis`. The first is conjugated."""
    return apply("vecdot", x, other, integer(axis))


def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """`exp(x)` over its sum along `axis`."""
    return apply("softmax", x, integer(axis))


def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of the softmax, which stays finite where that would round to zero."""
    return apply("log_softmax", x, integer(axis))


def layer_norm(x: TensorLike, epsilon: float = 1e-5) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon)` along the last axis."""
    return apply("layer_norm", x, float(epsilon))


def rms_norm(x: TensorLike, epsilon: float = 1e-5) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon)` along the last axis."""
    return apply("rms_norm", x, float(epsilon))


def attention(x: TensorLike, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """`softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]`
    and values `[.., n, e]`.
    """
    return apply("attention", x, keys, values, bias)


def causal_attention(x: TensorLike, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """Attention in which no query sees a later key. The last query lines up with the last key."""
    return apply("causal_attention", x, keys, values, bias)


def rope(x: TensorLike, cosines: TensorLike, sines: TensorLike) -> Tensor:
    """Rotary position embedding as in Llama: each element of the last axis' first half turns with its
    partner in the second. `cosines` and `sines` have an entry for each pair.
    """
    return apply("rope", x, cosines, sines)


def stft(x: TensorLike, window: TensorLike, hop_length: int) -> Tensor:
    """The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
    `[batch, frames, bins, 2]`, with the real part first.
    """
    return apply("stft", x, window, integer(hop_length))


def resize(x: TensorLike, sizes: int | Size | Sequence[int | Size], *, method: Literal["nearest", "linear", "cubic"] = "linear", antialias: bool = False) -> Tensor:
    """Interpolates the last axes to `sizes`, with the pixels' outer edges aligned.

    method: How a value between pixels is found.
    antialias: Whether an axis that shrinks takes all of its pixels into account.
    """
    return apply("resize", x, listed([sizes]), method, bool(antialias))


def conv(x: TensorLike, filters: TensorLike, *, stride: int | Sequence[int] = 1, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. An
    option is one number, or one for each spatial axis.

    stride: The step between windows.
    padding: The zeros added at both ends, or a pair for each axis, or "same".
    dilation: The step between a filter's taps.
    groups: The number of groups into which the channels are split.
    """
    return apply("conv", x, filters, listed([stride]), as_padding(padding), listed([dilation]), integer(groups))


def conv_transpose(x: TensorLike, filters: TensorLike, *, stride: int | Sequence[int] = 1, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0, output_padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
    """The transpose of `conv`, with `filters[channels, out channels / groups, window..]`.

    stride: How far apart the pixels are spread.
    padding: What is cut from both ends, or a pair for each axis, or "same" for each size times its stride.
    output_padding: What is added to the end of each axis.
    dilation: The step between a filter's taps.
    groups: The number of groups into which the channels are split.
    """
    return apply("conv_transpose", x, filters, listed([stride]), as_padding(padding), listed([output_padding]), listed([dilation]), integer(groups))


def max_pool(x: TensorLike, size: int | Sequence[int], *, stride: int | Sequence[int] | None = None, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0) -> Tensor:
    """The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins.

    stride: The step between windows; their size by default.
    padding: How far windows reach past the ends, or "same".
    """
    return apply("max_pool", x, listed([size]), None if stride is None else listed([stride]), as_padding(padding))


def avg_pool(x: TensorLike, size: int | Sequence[int], *, stride: int | Sequence[int] | None = None, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0) -> Tensor:
    """The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros, but
    "same" padding does not count.

    stride: The step between windows; their size by default.
    padding: How far windows reach past the ends, or "same".
    """
    return apply("avg_pool", x, listed([size]), None if stride is None else listed([stride]), as_padding(padding))


def lstm(x: TensorLike, kernel: TensorLike, recurrent_kernel: TensorLike, bias: TensorLike | None = None, *, initial_hidden: TensorLike | None = None, initial_cell: TensorLike | None = None, mask: TensorLike | None = None, reverse: bool = False, activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "tanh", recurrent_activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "sigmoid") -> LstmResult:
    """An LSTM over `[batch, time, features]`. As in Keras, `kernel` is `[features, 4 * units]`,
    `recurrent_kernel` is `[units, 4 * units]`, and the gates are input, forget, candidate and output. It
    gives the hidden state after each step, as `[batch, time, units]`, and the final states.

    initial_hidden: The hidden state before the first step, `[batch, units]`; zeros by default.
    initial_cell: The cell state before the first step; zeros by default.
    mask: `[batch, time]`. A step where it is false keeps the states, and gives the hidden one.
    reverse: Whether the last step is taken first. The outputs stay in the order of the input.
    activation: That of the candidate and of the cell state.
    recurrent_activation: That of the gates.
    """
    return LstmResult(*apply_several("lstm", x, kernel, recurrent_kernel, bias, initial_hidden, initial_cell, mask, bool(reverse), activation, recurrent_activation))


def gru(x: TensorLike, kernel: TensorLike, recurrent_kernel: TensorLike, bias: TensorLike | None = None, *, initial_hidden: TensorLike | None = None, mask: TensorLike | None = None, reverse: bool = False, activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "tanh", recurrent_activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "sigmoid", reset_after: bool = True) -> GruResult:
    """As `lstm`, for a GRU, whose three gates are update, reset and candidate. `bias` is `[3 * units]`, or
    `[2, 3 * units]` for that of the input and that of the hidden state.

    initial_hidden: The hidden state before the first step, `[batch, units]`; zeros by default.
    mask: `[batch, time]`. A step where it is false keeps the states, and gives the hidden one.
    reverse: Whether the last step is taken first. The outputs stay in the order of the input.
    activation: That of the candidate.
    recurrent_activation: That of the gates.
    reset_after: Whether the reset gate is applied after the matmul.
    """
    return GruResult(*apply_several("gru", x, kernel, recurrent_kernel, bias, initial_hidden, mask, bool(reverse), activation, recurrent_activation, bool(reset_after)))


def rnn(x: TensorLike, kernel: TensorLike, recurrent_kernel: TensorLike, bias: TensorLike | None = None, *, initial_hidden: TensorLike | None = None, mask: TensorLike | None = None, reverse: bool = False, activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "tanh") -> RnnResult:
    """As `lstm`, for the cell `activation(x @ kernel + hidden @ recurrent_kernel + bias)`.

    initial_hidden: The hidden state before the first step, `[batch, units]`; zeros by default.
    mask: `[batch, time]`. A step where it is false keeps the states, and gives the hidden one.
    reverse: Whether the last step is taken first. The outputs stay in the order of the input.
    activation: What is applied to the sum.
    """
    return RnnResult(*apply_several("rnn", x, kernel, recurrent_kernel, bias, initial_hidden, mask, bool(reverse), activation))


def real(x: TensorLike) -> Tensor:
    """The real parts."""
    return apply("real", x)


def imag(x: TensorLike) -> Tensor:
    """The imaginary parts."""
    return apply("imag", x)


def concat(parts: Iterable[TensorLike], axis: int | None = 0) -> Tensor:
    """Joins `parts` along an existing axis."""
    return apply("concat", as_tensors(parts), None if axis is None else integer(axis))


def stack(entries: Iterable[TensorLike], axis: int = 0) -> Tensor:
    """Joins `entries` along a new axis."""
    return apply("stack", as_tensors(entries), integer(axis))
