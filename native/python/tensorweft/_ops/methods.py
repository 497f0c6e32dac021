"""The ops of a tensor. Generated from core/runtime/src/tensor/declarations; do not edit."""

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


class LstmResult(NamedTuple):
    """What `lstm` gives."""

    outputs: Tensor
    hidden: Tensor
    cell: Tensor


class GruResult(NamedTuple):
    """What `gru` gives."""

    outputs: Tensor
    hidden: Tensor


class RnnResult(NamedTuple):
    """What `rnn` gives."""

    outputs: Tensor
    hidden: Tensor


class Ops:
    __slots__ = ()

    def neg(self) -> Tensor:
        """The negative."""
        return apply("neg", self)

    def positive(self) -> Tensor:
        """The same values."""
        return apply("positive", self)

    def abs(self) -> Tensor:
        """The absolute value, which for a complex number is real."""
        return apply("abs", self)

    def sign(self) -> Tensor:
        """-1, 0 or 1. For a complex number, that over its absolute value."""
        return apply("sign", self)

    def signbit(self) -> Tensor:
        """True where an element is negative, or minus zero."""
        return apply("signbit", self)

    def floor(self) -> Tensor:
        """The next whole number down."""
        return apply("floor", self)

    def ceil(self) -> Tensor:
        """The next whole number up."""
        return apply("ceil", self)

    def trunc(self) -> Tensor:
        """The next whole number toward zero."""
        return apply("trunc", self)

    def round(self, *, decimals: int = 0) -> Tensor:
        """The nearest number with that many `decimals`; halves go to the even one.

        decimals: The digits after the point that are kept.
        """
        return apply("round", self, integer(decimals))

    def square(self) -> Tensor:
        """Each element times itself."""
        return apply("square", self)

    def reciprocal(self) -> Tensor:
        """One over each element."""
        return apply("reciprocal", self)

    def sqrt(self) -> Tensor:
        """The square root."""
        return apply("sqrt", self)

    def exp(self) -> Tensor:
        """e to the power of each element."""
        return apply("exp", self)

    def expm1(self) -> Tensor:
        """`exp(x) - 1`, which keeps its digits near zero."""
        return apply("expm1", self)

    def log(self) -> Tensor:
        """The natural logarithm."""
        return apply("log", self)

    def log1p(self) -> Tensor:
        """`log(1 + x)`, which keeps its digits near zero."""
        return apply("log1p", self)

    def log2(self) -> Tensor:
        """The logarithm in base 2."""
        return apply("log2", self)

    def log10(self) -> Tensor:
        """The logarithm in base 10."""
        return apply("log10", self)

    def sin(self) -> Tensor:
        """The sine."""
        return apply("sin", self)

    def cos(self) -> Tensor:
        """The cosine."""
        return apply("cos", self)

    def tan(self) -> Tensor:
        """The tangent."""
        return apply("tan", self)

    def asin(self) -> Tensor:
        """The inverse sine."""
        return apply("asin", self)

    def acos(self) -> Tensor:
        """The inverse cosine."""
        return apply("acos", self)

    def atan(self) -> Tensor:
        """The inverse tangent."""
        return apply("atan", self)

    def sinh(self) -> Tensor:
        """The hyperbolic sine."""
        return apply("sinh", self)

    def cosh(self) -> Tensor:
        """The hyperbolic cosine."""
        return apply("cosh", self)

    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
        return apply("tanh", self)

    def asinh(self) -> Tensor:
        """The inverse hyperbolic sine."""
        return apply("asinh", self)

    def acosh(self) -> Tensor:
        """The inverse hyperbolic cosine."""
        return apply("acosh", self)

    def atanh(self) -> Tensor:
        """The inverse hyperbolic tangent."""
        return apply("atanh", self)

    def erf(self) -> Tensor:
        """The error function."""
        return apply("erf", self)

    def sigmoid(self) -> Tensor:
        """`1 / (1 + exp(-x))`."""
        return apply("sigmoid", self)

    def gelu(self) -> Tensor:
        """GELU in its exact form, with `erf`."""
        return apply("gelu", self)

    def relu(self) -> Tensor:
        """`max(x, 0)`."""
        return apply("relu", self)

    def is_nan(self) -> Tensor:
        """True where an element is NaN."""
        return apply("is_nan", self)

    def is_inf(self) -> Tensor:
        """True where an element is infinite."""
        return apply("is_inf", self)

    def is_finite(self) -> Tensor:
        """True where an element is neither infinite nor NaN."""
        return apply("is_finite", self)

    def stop_gradient(self) -> Tensor:
        """The same values, which `grad` takes for constants."""
        return apply("stop_gradient", self)

    def conj(self) -> Tensor:
        """The complex conjugate."""
        return apply("conj", self)

    def angle(self) -> Tensor:
        """The angle from the positive real axis, from -pi to pi."""
        return apply("angle", self)

    def view_as_real(self) -> Tensor:
        """A complex tensor as real numbers, with a last axis for its two parts."""
        return apply("view_as_real", self)

    def view_as_complex(self) -> Tensor:
        """Complex numbers from a last axis that holds their two parts."""
        return apply("view_as_complex", self)

    def bitwise_invert(self) -> Tensor:
        """Flips each bit of integers, and negates bools."""
        return apply("bitwise_invert", self)

    def logical_not(self) -> Tensor:
        """True where an element is zero or false."""
        return apply("logical_not", self)

    def add(self, other: TensorLike) -> Tensor:
        """The sum. Dtypes mix as in NumPy, and a number takes the tensor's unless it is of a higher kind."""
        return apply("add", self, other)

    def sub(self, other: TensorLike) -> Tensor:
        """The difference."""
        return apply("sub", self, other)

    def mul(self, other: TensorLike) -> Tensor:
        """The product."""
        return apply("mul", self, other)

    def div(self, other: TensorLike) -> Tensor:
        """True division. Integers of up to 16 bits give `f32`, and wider ones `f64`."""
        return apply("div", self, other)

    def floor_divide(self, other: TensorLike) -> Tensor:
        """The quotient, rounded down."""
        return apply("floor_divide", self, other)

    def remainder(self, other: TensorLike) -> Tensor:
        """What the quotient leaves if it is rounded down. It has the divisor's sign."""
        return apply("remainder", self, other)

    def pow(self, other: TensorLike) -> Tensor:
        """Each element to a power."""
        return apply("pow", self, other)

    def minimum(self, other: TensorLike) -> Tensor:
        """The lesser of each pair; NaN wins."""
        return apply("minimum", self, other)

    def maximum(self, other: TensorLike) -> Tensor:
        """The greater of each pair; NaN wins."""
        return apply("maximum", self, other)

    def atan2(self, other: TensorLike) -> Tensor:
        """The angle of the point whose `y` is the first and whose `x` is the other, from -pi to pi."""
        return apply("atan2", self, other)

    def hypot(self, other: TensorLike) -> Tensor:
        """`sqrt(x * x + other * other)`, with no overflow on the way."""
        return apply("hypot", self, other)

    def logaddexp(self, other: TensorLike) -> Tensor:
        """`log(exp(x) + exp(other))`, with no overflow on the way."""
        return apply("logaddexp", self, other)

    def copysign(self, other: TensorLike) -> Tensor:
        """The magnitude of the first with the sign of the other."""
        return apply("copysign", self, other)

    def nextafter(self, other: TensorLike) -> Tensor:
        """The next float in the direction of the other."""
        return apply("nextafter", self, other)

    def bitwise_and(self, other: TensorLike) -> Tensor:
        """The bits that both have."""
        return apply("bitwise_and", self, other)

    def bitwise_or(self, other: TensorLike) -> Tensor:
        """The bits that either has."""
        return apply("bitwise_or", self, other)

    def bitwise_xor(self, other: TensorLike) -> Tensor:
        """The bits that differ."""
        return apply("bitwise_xor", self, other)

    def bitwise_left_shift(self, other: TensorLike) -> Tensor:
        """Moves the bits up."""
        return apply("bitwise_left_shift", self, other)

    def bitwise_right_shift(self, other: TensorLike) -> Tensor:
        """Moves the bits down, and keeps the sign."""
        return apply("bitwise_right_shift", self, other)

    def logical_and(self, other: TensorLike) -> Tensor:
        """True where both are."""
        return apply("logical_and", self, other)

    def logical_or(self, other: TensorLike) -> Tensor:
        """True where either is."""
        return apply("logical_or", self, other)

    def logical_xor(self, other: TensorLike) -> Tensor:
        """True where only one is."""
        return apply("logical_xor", self, other)

    def equal(self, other: TensorLike) -> Tensor:
        """True where the elements are equal."""
        return apply("equal", self, other)

    def not_equal(self, other: TensorLike) -> Tensor:
        """True where the elements differ."""
        return apply("not_equal", self, other)

    def less(self, other: TensorLike) -> Tensor:
        """True where the first is the lesser."""
        return apply("less", self, other)

    def less_equal(self, other: TensorLike) -> Tensor:
        """True where the first is the lesser, or they are equal."""
        return apply("less_equal", self, other)

    def greater(self, other: TensorLike) -> Tensor:
        """True where the first is the greater."""
        return apply("greater", self, other)

    def greater_equal(self, other: TensorLike) -> Tensor:
        """True where the first is the greater, or they are equal."""
        return apply("greater_equal", self, other)

    def select(self, yes: TensorLike, no: TensorLike) -> Tensor:
        """`yes` where the condition is true, and `no` elsewhere."""
        return apply("select", self, yes, no)

    def clip(self, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor:
        """Each element, but at least `min` and at most `max`."""
        return apply("clip", self, min, max)

    def sum(self, axis: int | Sequence[int] | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
        """The sum over `axis`, or several, or all. Integers and bools are summed in 64 bits.

        dtype: The dtype of the result.
        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("sum", self, None if axis is None else listed([axis]), dtype_or_none(dtype), bool(keepdims))

    def prod(self, axis: int | Sequence[int] | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
        """The product over `axis`, or several, or all. Integers and bools are multiplied in 64 bits.

        dtype: The dtype of the result.
        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("prod", self, None if axis is None else listed([axis]), dtype_or_none(dtype), bool(keepdims))

    def mean(self, axis: int | Sequence[int] | None = None, *, dtype: DTypeLike | None = None, keepdims: bool = False) -> Tensor:
        """The mean over `axis`, or several, or all. Integers and bools give floats.

        dtype: The dtype of the result.
        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("mean", self, None if axis is None else listed([axis]), dtype_or_none(dtype), bool(keepdims))

    def var(self, axis: int | Sequence[int] | None = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
        """The variance over `axis`, or several, or all.

        correction: What is taken from the number of elements to give the divisor; 1 for a sample.
        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("var", self, None if axis is None else listed([axis]), float(correction), bool(keepdims))

    def std(self, axis: int | Sequence[int] | None = None, *, correction: float = 0.0, keepdims: bool = False) -> Tensor:
        """The standard deviation over `axis`, or several, or all.

        correction: What is taken from the number of elements to give the divisor; 1 for a sample.
        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("std", self, None if axis is None else listed([axis]), float(correction), bool(keepdims))

    def min(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """The least element over `axis`, or several, or all.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("min", self, None if axis is None else listed([axis]), bool(keepdims))

    def max(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """The greatest element over `axis`, or several, or all.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("max", self, None if axis is None else listed([axis]), bool(keepdims))

    def all(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """Whether no element is zero, over `axis`, or several, or all.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("all", self, None if axis is None else listed([axis]), bool(keepdims))

    def any(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """Whether some element is not zero, over `axis`, or several, or all.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("any", self, None if axis is None else listed([axis]), bool(keepdims))

    def count_nonzero(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """How many elements are not zero, over `axis`, or several, or all.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("count_nonzero", self, None if axis is None else listed([axis]), bool(keepdims))

    def logsumexp(self, axis: int | Sequence[int] | None = None, *, keepdims: bool = False) -> Tensor:
        """The logarithm of the sum of exponentials over `axis`, or several, or all, with no overflow on the way.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("logsumexp", self, None if axis is None else listed([axis]), bool(keepdims))

    def argmax(self, axis: int | None = -1, *, keepdims: bool = False) -> Tensor:
        """The position of the first greatest element along `axis`.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("argmax", self, None if axis is None else integer(axis), bool(keepdims))

    def argmin(self, axis: int | None = -1, *, keepdims: bool = False) -> Tensor:
        """The position of the first least element along `axis`.

        keepdims: Whether the axes that are reduced stay, with size 1.
        """
        return apply("argmin", self, None if axis is None else integer(axis), bool(keepdims))

    def cumsum(self, axis: int | None = -1, *, dtype: DTypeLike | None = None, include_initial: bool = False) -> Tensor:
        """The running sum along `axis`. Integers and bools are summed in 64 bits.

        dtype: The dtype of the result.
        include_initial: Whether the result starts with the total of no elements.
        """
        return apply("cumsum", self, None if axis is None else integer(axis), dtype_or_none(dtype), bool(include_initial))

    def cumprod(self, axis: int | None = -1, *, dtype: DTypeLike | None = None, include_initial: bool = False) -> Tensor:
        """The running product along `axis`. Integers and bools are multiplied in 64 bits.

        dtype: The dtype of the result.
        include_initial: Whether the result starts with the total of no elements.
        """
        return apply("cumprod", self, None if axis is None else integer(axis), dtype_or_none(dtype), bool(include_initial))

    def sort(self, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
        """The elements along `axis` in rising order, with NaN last.

        descending: Whether the greatest comes first.
        stable: Equal elements keep their order, whatever this says.
        """
        return apply("sort", self, None if axis is None else integer(axis), bool(descending), bool(stable))

    def argsort(self, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
        """The positions that sorting takes its elements from. Equal elements keep their order.

        descending: Whether the greatest comes first.
        stable: Equal elements keep their order, whatever this says.
        """
        return apply("argsort", self, None if axis is None else integer(axis), bool(descending), bool(stable))

    def top_k(self, k: int | Size, axis: int = -1) -> Tensor:
        """The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number."""
        return apply("top_k", self, integer(k), integer(axis))

    def arg_top_k(self, k: int | Size, axis: int = -1) -> Tensor:
        """The positions of the `k` greatest elements along `axis`, the greatest first."""
        return apply("arg_top_k", self, integer(k), integer(axis))

    def searchsorted(self, values: TensorLike, *, side: Literal["left", "right"] = "left", sorter: TensorLike | None = None) -> Tensor:
        """The positions at which `values` would go into a sorted vector.

        side: On which side of equal elements.
        sorter: The positions that sort the vector, if it is not sorted.
        """
        return apply("searchsorted", self, values, side, sorter)

    def is_in(self, candidates: TensorLike, *, invert: bool = False) -> Tensor:
        """True where an element is one of `candidates`.

        invert: True where it is none of them instead.
        """
        return apply("is_in", self, candidates, bool(invert))

    def reshape(self, *shape: int | Size | Sequence[int | Size]) -> Tensor:
        """The same elements, in row-major order, under another shape. One size may be -1, for what is left."""
        return apply("reshape", self, listed(shape))

    def flatten(self) -> Tensor:
        """All elements as a vector, in row-major order."""
        return apply("flatten", self)

    def permute(self, *axes: int | Sequence[int]) -> Tensor:
        """Axis `i` of the result is axis `axes[i]` of the tensor."""
        return apply("permute", self, listed(axes))

    def transpose(self) -> Tensor:
        """Swaps the last two axes."""
        return apply("transpose", self)

    def moveaxis(self, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
        """Moves some axes to other positions, and keeps the order of the rest."""
        return apply("moveaxis", self, listed([source]), listed([destination]))

    def swapaxes(self, first: int, second: int) -> Tensor:
        """Swaps two axes."""
        return apply("swapaxes", self, integer(first), integer(second))

    def broadcast_to(self, *shape: int | Size | Sequence[int | Size]) -> Tensor:
        """Repeats axes of size 1, and adds leading axes, to reach `shape`."""
        return apply("broadcast_to", self, listed(shape))

    def unsqueeze(self, axis: int | Sequence[int]) -> Tensor:
        """Inserts an axis of size 1, or several, which become `axis` of the result."""
        return apply("unsqueeze", self, listed([axis]))

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Tensor:
        """Removes an axis of size 1, or several, or all."""
        return apply("squeeze", self, None if axis is None else listed([axis]))

    def flip(self, axis: int | Sequence[int] | None = None) -> Tensor:
        """Reverses `axis`, or several, or all."""
        return apply("flip", self, None if axis is None else listed([axis]))

    def roll(self, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
        """Moves each element `shift` places along `axis`, or through the whole tensor. What passes the end comes
        in at the start.
        """
        return apply("roll", self, listed([shift]), None if axis is None else listed([axis]))

    def tile(self, *repetitions: int | Size | Sequence[int | Size]) -> Tensor:
        """Repeats the whole tensor along each of its last axes."""
        return apply("tile", self, listed(repetitions))

    def repeat(self, repeats: int | Size, axis: int | None = None) -> Tensor:
        """Repeats each element along `axis`, or of the flattened tensor."""
        return apply("repeat", self, integer(repeats), None if axis is None else integer(axis))

    def unstack(self, axis: int = 0) -> tuple[Tensor, ...]:
        """The entries along `axis`."""
        return apply_several("unstack", self, integer(axis))

    def pad(self, pad_width: int | Sequence[int | Sequence[int | Size]], mode: Literal["constant", "edge", "reflect", "symmetric", "wrap"] = "constant", *, constant_values: TensorLike = 0) -> Tensor:
        """Extends the axes, as NumPy's `pad`: by one width, one pair for before and after, or a pair for each
        axis.

        constant_values: What a constant border holds.
        """
        return apply("pad", self, as_widths(pad_width), mode, constant_values)

    def tril(self, k: int = 0) -> Tensor:
        """Each matrix with zeros above diagonal `k`, which counts upward from the main one."""
        return apply("tril", self, integer(k))

    def triu(self, k: int = 0) -> Tensor:
        """Each matrix with zeros below diagonal `k`, which counts upward from the main one."""
        return apply("triu", self, integer(k))

    def diff(self, n: int = 1, axis: int = -1, *, prepend: TensorLike | None = None, append: TensorLike | None = None) -> Tensor:
        """Each element along `axis` less the one before it, `n` times over.

        prepend: Joined before the tensor first.
        append: Joined after the tensor first.
        """
        return apply("diff", self, integer(n), integer(axis), prepend, append)

    def slice(self, axis: int, start: int | Size, end: int | Size | None = None) -> Tensor:
        """The positions from `start` up to `end` of one axis. A negative one counts from the end, and one past
        an end is that end.
        """
        return apply("slice", self, integer(axis), integer(start), None if end is None else integer(end))

    def take(self, axis: int, indices: TensorLike) -> Tensor:
        """Picks positions of one axis, which is replaced by the axes of `indices`. A negative index counts from
        the end, and one out of range is an error.
        """
        return apply("take", self, integer(axis), as_indices(indices))

    def take_along_axis(self, indices: TensorLike, axis: int = -1) -> Tensor:
        """For each of `indices`, the element at that position of `axis`, in the same place along the others."""
        return apply("take_along_axis", self, as_indices(indices), integer(axis))

    def scatter(self, indices: TensorLike, updates: TensorLike, axis: int = -1, *, reduce: Literal["replace", "sum", "prod", "min", "max"] = "replace") -> Tensor:
        """A copy in which each of `updates` lands where its index says: the inverse of `take_along_axis`.

        reduce: How an element is joined with what lands on it.
        """
        return apply("scatter", self, as_indices(indices), updates, integer(axis), reduce)

    def segment_sum(self, segment_ids: TensorLike, num_segments: int | Size) -> Tensor:
        """Sums the entries along the first axis that have the same of `segment_ids`, into `num_segments`
        entries.
        """
        return apply("segment_sum", self, as_indices(segment_ids), integer(num_segments))

    def segment_max(self, segment_ids: TensorLike, num_segments: int | Size) -> Tensor:
        """The same with the greatest, which for an empty segment is the dtype's least value."""
        return apply("segment_max", self, as_indices(segment_ids), integer(num_segments))

    def segment_min(self, segment_ids: TensorLike, num_segments: int | Size) -> Tensor:
        """The same with the least, which for an empty segment is the dtype's greatest value."""
        return apply("segment_min", self, as_indices(segment_ids), integer(num_segments))

    def one_hot(self, num_classes: int | Size, *, dtype: DTypeLike = "f32") -> Tensor:
        """A new last axis of `num_classes`, with a one where these integers say. Any other integer gives a row
        of zeros.

        dtype: The dtype of the result.
        """
        return apply("one_hot", self, integer(num_classes), dtype_or_none(dtype))

    def matmul(self, other: TensorLike) -> Tensor:
        """The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast."""
        return apply("matmul", self, other)

    def vecdot(self, other: TensorLike, axis: int = -1) -> Tensor:
        """The dot products of the vectors along `axis`. The first is conjugated."""
        return apply("vecdot", self, other, integer(axis))

    def tensordot(self, other: TensorLike, axes: int | Sequence[int], other_axes: int | Sequence[int]) -> Tensor:
        """Sums products over pairs of `axes` and `other_axes`. The result has the first's other axes, and then
        the other's.
        """
        return apply("tensordot", self, other, listed([axes]), listed([other_axes]))

    def softmax(self, axis: int = -1) -> Tensor:
        """`exp(x)` over its sum along `axis`."""
        return apply("softmax", self, integer(axis))

    def log_softmax(self, axis: int = -1) -> Tensor:
        """The logarithm of the softmax, which stays finite where that would round to zero."""
        return apply("log_softmax", self, integer(axis))

    def layer_norm(self, epsilon: float = 1e-5) -> Tensor:
        """`(x - mean) / sqrt(variance + epsilon)` along the last axis."""
        return apply("layer_norm", self, float(epsilon))

    def rms_norm(self, epsilon: float = 1e-5) -> Tensor:
        """`x / sqrt(mean(x * x) + epsilon)` along the last axis."""
        return apply("rms_norm", self, float(epsilon))

    def attention(self, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
        """`softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]`
        and values `[.., n, e]`.
        """
        return apply("attention", self, keys, values, bias)

    def causal_attention(self, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
        """Attention in which no query sees a later key. The last query lines up with the last key."""
        return apply("causal_attention", self, keys, values, bias)

    def rope(self, cosines: TensorLike, sines: TensorLike) -> Tensor:
        """Rotary position embedding as in Llama: each element of the last axis' first half turns with its
        partner in the second. `cosines` and `sines` have an entry for each pair.
        """
        return apply("rope", self, cosines, sines)

    def stft(self, window: TensorLike, hop_length: int) -> Tensor:
        """The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
        `[batch, frames, bins, 2]`, with the real part first.
        """
        return apply("stft", self, window, integer(hop_length))

    def resize(self, *sizes: int | Size | Sequence[int | Size], method: Literal["nearest", "linear", "cubic"] = "linear", antialias: bool = False) -> Tensor:
        """Interpolates the last axes to `sizes`, with the pixels' outer edges aligned.

        method: How a value between pixels is found.
        antialias: Whether an axis that shrinks takes all of its pixels into account.
        """
        return apply("resize", self, listed(sizes), method, bool(antialias))

    def conv(self, filters: TensorLike, *, stride: int | Sequence[int] = 1, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
        """Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. An
        option is one number, or one for each spatial axis.

        stride: The step between windows.
        padding: The zeros added at both ends, or a pair for each axis, or "same".
        dilation: The step between a filter's taps.
        groups: The number of groups into which the channels are split.
        """
        return apply("conv", self, filters, listed([stride]), as_padding(padding), listed([dilation]), integer(groups))

    def conv_transpose(self, filters: TensorLike, *, stride: int | Sequence[int] = 1, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0, output_padding: int | Sequence[int] = 0, dilation: int | Sequence[int] = 1, groups: int = 1) -> Tensor:
        """The transpose of `conv`, with `filters[channels, out channels / groups, window..]`.

        stride: How far apart the pixels are spread.
        padding: What is cut from both ends, or a pair for each axis, or "same" for each size times its stride.
        output_padding: What is added to the end of each axis.
        dilation: The step between a filter's taps.
        groups: The number of groups into which the channels are split.
        """
        return apply("conv_transpose", self, filters, listed([stride]), as_padding(padding), listed([output_padding]), listed([dilation]), integer(groups))

    def max_pool(self, size: int | Sequence[int], *, stride: int | Sequence[int] | None = None, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0) -> Tensor:
        """The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins.

        stride: The step between windows; their size by default.
        padding: How far windows reach past the ends, or "same".
        """
        return apply("max_pool", self, listed([size]), None if stride is None else listed([stride]), as_padding(padding))

    def avg_pool(self, size: int | Sequence[int], *, stride: int | Sequence[int] | None = None, padding: int | Sequence[int | Sequence[int]] | Literal["same", "valid"] = 0) -> Tensor:
        """The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros, but
        "same" padding does not count.

        stride: The step between windows; their size by default.
        padding: How far windows reach past the ends, or "same".
        """
        return apply("avg_pool", self, listed([size]), None if stride is None else listed([stride]), as_padding(padding))

    def lstm(self, kernel: TensorLike, recurrent_kernel: TensorLike, bias: TensorLike | None = None, *, initial_hidden: TensorLike | None = None, initial_cell: TensorLike | None = None, mask: TensorLike | None = None, reverse: bool = False, activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "tanh", recurrent_activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "sigmoid") -> LstmResult:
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
        return LstmResult(*apply_several("lstm", self, kernel, recurrent_kernel, bias, initial_hidden, initial_cell, mask, bool(reverse), activation, recurrent_activation))

    def gru(self, kernel: TensorLike, recurrent_kernel: TensorLike, bias: TensorLike | None = None, *, initial_hidden: TensorLike | None = None, mask: TensorLike | None = None, reverse: bool = False, activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "tanh", recurrent_activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "sigmoid", reset_after: bool = True) -> GruResult:
        """As `lstm`, for a GRU, whose three gates are update, reset and candidate. `bias` is `[3 * units]`, or
        `[2, 3 * units]` for that of the input and that of the hidden state.

        initial_hidden: The hidden state before the first step, `[batch, units]`; zeros by default.
        mask: `[batch, time]`. A step where it is false keeps the states, and gives the hidden one.
        reverse: Whether the last step is taken first. The outputs stay in the order of the input.
        activation: That of the candidate.
        recurrent_activation: That of the gates.
        reset_after: Whether the reset gate is applied after the matmul.
        """
        return GruResult(*apply_several("gru", self, kernel, recurrent_kernel, bias, initial_hidden, mask, bool(reverse), activation, recurrent_activation, bool(reset_after)))

    def rnn(self, kernel: TensorLike, recurrent_kernel: TensorLike, bias: TensorLike | None = None, *, initial_hidden: TensorLike | None = None, mask: TensorLike | None = None, reverse: bool = False, activation: Literal["tanh", "sigmoid", "hard_sigmoid", "relu", "linear"] = "tanh") -> RnnResult:
        """As `lstm`, for the cell `activation(x @ kernel + hidden @ recurrent_kernel + bias)`.

        initial_hidden: The hidden state before the first step, `[batch, units]`; zeros by default.
        mask: `[batch, time]`. A step where it is false keeps the states, and gives the hidden one.
        reverse: Whether the last step is taken first. The outputs stay in the order of the input.
        activation: What is applied to the sum.
        """
        return RnnResult(*apply_several("rnn", self, kernel, recurrent_kernel, bias, initial_hidden, mask, bool(reverse), activation))
