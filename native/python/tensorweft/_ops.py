"""The ops of a tensor. Generated from core/runtime/src/tensor/declarations; do not edit."""

# fmt: off
# ruff: noqa: E501

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._size import Size, integer, listed

if TYPE_CHECKING:
    from ._tensor import Axes, Tensor, TensorLike


class Ops:
    __slots__ = ()

    def _apply(self, op: str, *arguments: object) -> Tensor:
        raise NotImplementedError

    def _indices(self, indices: TensorLike) -> Tensor:
        raise NotImplementedError

    def neg(self) -> Tensor:
        """The negative."""
        return self._apply("neg", self)

    def abs(self) -> Tensor:
        """The absolute value."""
        return self._apply("abs", self)

    def floor(self) -> Tensor:
        """The next whole number down."""
        return self._apply("floor", self)

    def ceil(self) -> Tensor:
        """The next whole number up."""
        return self._apply("ceil", self)

    def round(self) -> Tensor:
        """The nearest whole number; halves go to the even one."""
        return self._apply("round", self)

    def sqrt(self) -> Tensor:
        """The square root."""
        return self._apply("sqrt", self)

    def exp(self) -> Tensor:
        """e to the power of each element."""
        return self._apply("exp", self)

    def log(self) -> Tensor:
        """The natural logarithm."""
        return self._apply("log", self)

    def sin(self) -> Tensor:
        """The sine."""
        return self._apply("sin", self)

    def cos(self) -> Tensor:
        """The cosine."""
        return self._apply("cos", self)

    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
        return self._apply("tanh", self)

    def erf(self) -> Tensor:
        """The error function."""
        return self._apply("erf", self)

    def sigmoid(self) -> Tensor:
        """`1 / (1 + exp(-x))`."""
        return self._apply("sigmoid", self)

    def gelu(self) -> Tensor:
        """GELU in its exact form, with `erf`."""
        return self._apply("gelu", self)

    def relu(self) -> Tensor:
        """`max(x, 0)`."""
        return self._apply("relu", self)

    def is_nan(self) -> Tensor:
        """True where an element is NaN."""
        return self._apply("is_nan", self)

    def stop_gradient(self) -> Tensor:
        """The same values, which `grad` takes for constants."""
        return self._apply("stop_gradient", self)

    def add(self, other: TensorLike) -> Tensor:
        """The sum. A number takes this tensor's dtype, except that a fraction makes floats of integers."""
        return self._apply("add", self, other)

    def sub(self, other: TensorLike) -> Tensor:
        """The difference."""
        return self._apply("sub", self, other)

    def mul(self, other: TensorLike) -> Tensor:
        """The product."""
        return self._apply("mul", self, other)

    def div(self, other: TensorLike) -> Tensor:
        """True division. Integers of up to 16 bits give `f32`, and wider ones `f64`."""
        return self._apply("div", self, other)

    def pow(self, other: TensorLike) -> Tensor:
        """Each element to a power."""
        return self._apply("pow", self, other)

    def minimum(self, other: TensorLike) -> Tensor:
        """The lesser of each pair; NaN wins."""
        return self._apply("minimum", self, other)

    def maximum(self, other: TensorLike) -> Tensor:
        """The greater of each pair; NaN wins."""
        return self._apply("maximum", self, other)

    def equal(self, other: TensorLike) -> Tensor:
        """True where the elements are equal."""
        return self._apply("equal", self, other)

    def less(self, other: TensorLike) -> Tensor:
        """True where this tensor's element is the lesser."""
        return self._apply("less", self, other)

    def greater(self, other: TensorLike) -> Tensor:
        """True where this tensor's element is the greater."""
        return self._apply("greater", self, other)

    def select(self, yes: TensorLike, no: TensorLike) -> Tensor:
        """`yes` where this bool tensor is true, and `no` elsewhere."""
        return self._apply("select", self, yes, no)

    def sum(self, axes: Axes = None) -> Tensor:
        """The sum over `axes`, which are removed; by default, all. Integers and bools are summed in 64 bits."""
        return self._apply("sum", self, None if axes is None else listed([axes]))

    def mean(self, axes: Axes = None) -> Tensor:
        """The mean over `axes`, which are removed; by default, all. Integers and bools give floats."""
        return self._apply("mean", self, None if axes is None else listed([axes]))

    def min(self, axes: Axes = None) -> Tensor:
        """The least element over `axes`, which are removed; by default, all."""
        return self._apply("min", self, None if axes is None else listed([axes]))

    def max(self, axes: Axes = None) -> Tensor:
        """The greatest element over `axes`, which are removed; by default, all."""
        return self._apply("max", self, None if axes is None else listed([axes]))

    def argmax(self, axis: int = -1) -> Tensor:
        """The position of the first greatest element along `axis`, which is removed."""
        return self._apply("argmax", self, integer(axis))

    def cumsum(self, axis: int = -1) -> Tensor:
        """The running sum along `axis`. Integers and bools are summed in 64 bits."""
        return self._apply("cumsum", self, integer(axis))

    def sort(self, axis: int = -1) -> Tensor:
        """The elements along `axis` in rising order, with NaN last."""
        return self._apply("sort", self, integer(axis))

    def argsort(self, axis: int = -1) -> Tensor:
        """The positions that sorting takes its elements from. Equal elements keep their order."""
        return self._apply("argsort", self, integer(axis))

    def top_k(self, k: int | Size, axis: int = -1) -> Tensor:
        """The `k` greatest elements along `axis`, the greatest first. NaN is greater than any number."""
        return self._apply("top_k", self, integer(k), integer(axis))

    def arg_top_k(self, k: int | Size, axis: int = -1) -> Tensor:
        """The positions of the `k` greatest elements along `axis`, the greatest first."""
        return self._apply("arg_top_k", self, integer(k), integer(axis))

    def reshape(self, *shape: int | Size | Sequence[int | Size]) -> Tensor:
        """The same elements, in row-major order, under another shape. One size may be -1, for what is left."""
        return self._apply("reshape", self, listed(shape))

    def permute(self, *order: int | Sequence[int]) -> Tensor:
        """Axis `i` of the result is axis `order[i]` of this tensor."""
        return self._apply("permute", self, listed(order))

    def transpose(self) -> Tensor:
        """Swaps the last two axes."""
        return self._apply("transpose", self)

    def broadcast_to(self, *shape: int | Size | Sequence[int | Size]) -> Tensor:
        """Repeats axes of size 1, and adds leading axes, to reach `shape`."""
        return self._apply("broadcast_to", self, listed(shape))

    def unsqueeze(self, axis: int) -> Tensor:
        """Inserts an axis of size 1, which becomes `axis` of the result."""
        return self._apply("unsqueeze", self, integer(axis))

    def squeeze(self, axis: int) -> Tensor:
        """Removes an axis of size 1."""
        return self._apply("squeeze", self, integer(axis))

    def slice(self, axis: int, start: int | Size, end: int | Size | None = None) -> Tensor:
        """The positions from `start` up to `end` of one axis. A negative one counts from the end, and one past
        an end is that end.
        """
        return self._apply("slice", self, integer(axis), integer(start), None if end is None else integer(end))

    def take(self, axis: int, indices: TensorLike) -> Tensor:
        """Picks positions of one axis, which is replaced by the axes of `indices`. A negative index counts from
        the end, and one out of range is an error.
        """
        return self._apply("take", self, integer(axis), self._indices(indices))

    def matmul(self, other: TensorLike) -> Tensor:
        """The matrix product, as NumPy's `matmul`: vectors are promoted, and batch axes broadcast."""
        return self._apply("matmul", self, other)

    def softmax(self, axis: int = -1) -> Tensor:
        """`exp(x)` over its sum along `axis`."""
        return self._apply("softmax", self, integer(axis))

    def log_softmax(self, axis: int = -1) -> Tensor:
        """The logarithm of the softmax, which stays finite where that would round to zero."""
        return self._apply("log_softmax", self, integer(axis))

    def layer_norm(self, epsilon: float = 1e-5) -> Tensor:
        """`(x - mean) / sqrt(variance + epsilon)` along the last axis."""
        return self._apply("layer_norm", self, float(epsilon))

    def rms_norm(self, epsilon: float = 1e-5) -> Tensor:
        """`x / sqrt(mean(x * x) + epsilon)` along the last axis."""
        return self._apply("rms_norm", self, float(epsilon))

    def attention(self, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
        """`softmax(x @ transpose(keys) / sqrt(d) + bias) @ values`, for queries `[.., m, d]`, keys `[.., n, d]`
        and values `[.., n, e]`.
        """
        return self._apply("attention", self, keys, values, bias)

    def causal_attention(self, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
        """Attention in which no query sees a later key. The last query lines up with the last key."""
        return self._apply("causal_attention", self, keys, values, bias)

    def rope(self, cosines: TensorLike, sines: TensorLike) -> Tensor:
        """Rotary position embedding as in Llama: each element of the last axis' first half turns with its
        partner in the second. `cosines` and `sines` have an entry for each pair.
        """
        return self._apply("rope", self, cosines, sines)

    def resize(self, *sizes: int | Size | Sequence[int | Size]) -> Tensor:
        """Interpolates the last axes linearly to `sizes`, with the pixels' outer edges aligned and no
        antialiasing.
        """
        return self._apply("resize", self, listed(sizes))

    def stft(self, window: TensorLike, hop_length: int) -> Tensor:
        """The one-sided short-time Fourier transform of `[batch, samples]`, which is not padded. The result is
        `[batch, frames, bins, 2]`, with the real part first.
        """
        return self._apply("stft", self, window, integer(hop_length))

    def conv(self, filters: TensorLike, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1) -> Tensor:
        """Convolves `[batch, channels, space..]` with `filters[out channels, channels / groups, window..]`. Each
        option holds for every spatial axis.

        stride: The step between windows.
        padding: The zeros added at both ends.
        dilation: The step between a filter's taps.
        groups: The number of groups into which the channels are split.
        """
        return self._apply("conv", self, filters, integer(stride), integer(padding), integer(dilation), integer(groups))

    def max_pool(self, size: int, *, stride: int | None = None, padding: int = 0) -> Tensor:
        """The greatest element of each window of `size` over `[batch, channels, space..]`. Padding never wins.

        stride: The step between windows; their size by default.
        padding: How far windows reach past both ends.
        """
        return self._apply("max_pool", self, integer(size), None if stride is None else integer(stride), integer(padding))

    def avg_pool(self, size: int, *, stride: int | None = None, padding: int = 0) -> Tensor:
        """The mean of each window of `size` over `[batch, channels, space..]`. Padding counts as zeros.

        stride: The step between windows; their size by default.
        padding: How far windows reach past both ends.
        """
        return self._apply("avg_pool", self, integer(size), None if stride is None else integer(stride), integer(padding))
