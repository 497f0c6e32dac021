"""The lazy tensor."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Union

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._device import Device, as_device
from ._errors import invalid, whole

TensorLike = Union["Tensor", ArrayLike]
Axes = Union[int, Sequence[int], None]

_NUMPY_NAMES = {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)}


def dtype_name(dtype: DTypeLike) -> str:
    # NumPy reads "i8" as eight bytes, so no string goes through it.
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def from_numbers(numbers: object, dtype: str | None, what: str) -> _native.Tensor:
    """Python's numbers, or nested lists of them. Without a dtype, floats are f32 and integers i64."""
    array = np.asarray(numbers)
    if array.dtype.kind not in "biuf":
        raise invalid(f"{what} is a {type(numbers).__name__} that holds {array.dtype}", "give an array of numbers")
    dtype = dtype or ("f32" if array.dtype.kind == "f" else array.dtype.name)
    name = _NUMPY_NAMES.get(dtype, dtype)
    if name != "bool" and name not in _NUMPY_NAMES.values():
        return _native.Tensor(array).cast(dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(name)
    if converted.dtype.kind != "f" and (converted != array).any():
        raise invalid(
            f"{what} holds {array[converted != array][0]}, which is not a value of {dtype}", f"give values of {dtype}"
        )
    return _native.Tensor(converted)


def handle_of(value: TensorLike, dtype: str | None = None) -> _native.Tensor:
    """Plain numbers take `dtype`, and an array keeps its own."""
    if isinstance(value, Tensor):
        return value._handle
    if dtype and isinstance(value, (int, float)):
        return _native.Tensor.full(value, [], dtype)
    return _native.Tensor(np.asarray(value)) if hasattr(value, "dtype") else from_numbers(value, dtype, "a tensor")


def wrap(handle: _native.Tensor) -> Tensor:
    made = object.__new__(Tensor)
    made._handle = handle
    return made


def _listed(given: tuple[int | Sequence[int], ...]) -> list[int]:
    """From either `f(2, 3)` or `f((2, 3))`."""
    return [operator.index(number) for part in given for number in np.atleast_1d(part).tolist()]


class Tensor:
    """An n-dimensional array on some device, from `tensor`, `full`, `arange` or an op. It never changes.

    Ops only record what to compute, and raise at once if their operands do not fit. Reading a value runs the whole
    expression as fused kernels. Shapes broadcast as in NumPy. Dtypes mix only in a division by or of integers. A plain
    number takes the tensor's dtype, except that a float makes floats of integers.
    """

    __slots__ = ("_handle",)
    __module__ = "tensorweft"
    # So that an array on the left of an operator gives a tensor too.
    __array_priority__ = 100
    _handle: _native.Tensor

    def __init__(self) -> None:
        raise TypeError("make a tensor with tensorweft.tensor(data)")

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._handle.shape())

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """Such as "f32", "bf16", "i64" or "bool"."""
        return self._handle.dtype()

    @property
    def device(self) -> str:
        """The id of the device where it is, or will be computed."""
        return self._handle.device()

    def to(self, device: Device | str) -> Tensor:
        """This tensor on `device`, where ops on it then run."""
        return wrap(self._handle.to(as_device(device)._handle))

    def eval(self) -> Tensor:
        """Computes it and keeps the value on its device. In a loop, call this on what is carried over."""
        _native.eval_all([self._handle])
        return self

    def numpy(self) -> NDArray[Any]:
        """Its elements in a new array, which is float32 where NumPy lacks the dtype."""
        return self._handle.numpy()

    def item(self) -> Any:
        """Its one element, as a Python number."""
        return self.numpy().item()

    def cast(self, dtype: DTypeLike) -> Tensor:
        """Floats become integers by dropping their fraction and saturating; integers wrap."""
        return wrap(self._handle.cast(dtype_name(dtype)))

    def _op(self, op: str, *others: TensorLike, numbers: Sequence[int] = (), epsilon: float = 0.0) -> Tensor:
        operands = [self._handle, *(handle_of(other, self.dtype) for other in others)]
        return wrap(_native.apply(op, operands, numbers, epsilon))

    def _operand(self, other: TensorLike) -> _native.Tensor | float:
        return other if isinstance(other, (int, float)) else handle_of(other, self.dtype)

    def _binary(self, op: str, other: TensorLike) -> Tensor:
        return wrap(_native.binary(op, self._handle, self._operand(other)))

    def _reflected(self, op: str, other: TensorLike) -> Tensor:
        return wrap(_native.binary(op, self._operand(other), self._handle))

    def _reduced(self, op: str, axes: Axes) -> Tensor:
        return self._op(op, numbers=range(self.ndim) if axes is None else _listed((axes,)))

    def abs(self) -> Tensor:
        """The absolute value."""
        return self._op("abs")

    def floor(self) -> Tensor:
        """The next whole number down."""
        return self._op("floor")

    def ceil(self) -> Tensor:
        """The next whole number up."""
        return self._op("ceil")

    def round(self) -> Tensor:
        """Halves go to the even number."""
        return self._op("round")

    def sqrt(self) -> Tensor:
        """The square root."""
        return self._op("sqrt")

    def exp(self) -> Tensor:
        """e to the power of each element."""
        return self._op("exp")

    def log(self) -> Tensor:
        """The natural logarithm."""
        return self._op("log")

    def sin(self) -> Tensor:
        """The sine."""
        return self._op("sin")

    def cos(self) -> Tensor:
        """The cosine."""
        return self._op("cos")

    def tanh(self) -> Tensor:
        """The hyperbolic tangent."""
        return self._op("tanh")

    def erf(self) -> Tensor:
        """The error function."""
        return self._op("erf")

    def sigmoid(self) -> Tensor:
        """1 / (1 + exp(-x))."""
        return self._op("sigmoid")

    def gelu(self) -> Tensor:
        """In its exact form, with `erf`."""
        return self._op("gelu")

    def relu(self) -> Tensor:
        """max(x, 0)."""
        return self._op("relu")

    def is_nan(self) -> Tensor:
        """True where an element is NaN."""
        return self._op("is_nan")

    def transpose(self) -> Tensor:
        """Swaps the last two axes."""
        return self._op("transpose")

    def stop_gradient(self) -> Tensor:
        """The same values, which `grad` takes for constants."""
        return self._op("stop_gradient")

    def pow(self, other: TensorLike) -> Tensor:
        """Each element to a power."""
        return self._binary("pow", other)

    def minimum(self, other: TensorLike) -> Tensor:
        """The lesser of each pair; NaN wins."""
        return self._binary("minimum", other)

    def maximum(self, other: TensorLike) -> Tensor:
        """The greater of each pair; NaN wins."""
        return self._binary("maximum", other)

    def equal(self, other: TensorLike) -> Tensor:
        """True where the elements are equal."""
        return self._binary("equal", other)

    def less(self, other: TensorLike) -> Tensor:
        """True where this tensor's element is the lesser."""
        return self._binary("less", other)

    def matmul(self, other: TensorLike) -> Tensor:
        """As NumPy's: vectors are promoted, and batch axes broadcast."""
        return self._op("matmul", other)

    def greater(self, other: TensorLike) -> Tensor:
        """True where this tensor's element is the greater."""
        return self._reflected("less", other)

    def sum(self, axes: Axes = None) -> Tensor:
        """Over `axes`, which are removed; by default, over all. Integers and bools are summed in 64 bits."""
        return self._reduced("sum", axes)

    def mean(self, axes: Axes = None) -> Tensor:
        """Over `axes`, which are removed; by default, over all. Integers and bools give floats."""
        return self._reduced("mean", axes)

    def min(self, axes: Axes = None) -> Tensor:
        """Over `axes`, which are removed; by default, over all."""
        return self._reduced("min", axes)

    def max(self, axes: Axes = None) -> Tensor:
        """Over `axes`, which are removed; by default, over all."""
        return self._reduced("max", axes)

    def argmax(self, axis: int = -1) -> Tensor:
        """The i64 position of the first greatest element along `axis`, which is removed."""
        return self._op("argmax", numbers=[axis])

    def cumsum(self, axis: int = -1) -> Tensor:
        """The running sum along `axis`. Integers and bools are summed in 64 bits."""
        return self._op("cumsum", numbers=[axis])

    def softmax(self, axis: int = -1) -> Tensor:
        """exp(x) over its sum along `axis`."""
        return self._op("softmax", numbers=[axis])

    def log_softmax(self, axis: int = -1) -> Tensor:
        """The logarithm of `softmax`, which stays finite where that would round to zero."""
        return self._op("log_softmax", numbers=[axis])

    def unsqueeze(self, axis: int) -> Tensor:
        """Inserts an axis of size 1."""
        return self._op("unsqueeze", numbers=[axis])

    def squeeze(self, axis: int) -> Tensor:
        """Removes an axis of size 1."""
        return self._op("squeeze", numbers=[axis])

    def layer_norm(self, epsilon: float = 1e-5) -> Tensor:
        """Along the last axis, with no scale or shift."""
        return self._op("layer_norm", epsilon=epsilon)

    def rms_norm(self, epsilon: float = 1e-5) -> Tensor:
        """Along the last axis, with no scale or shift."""
        return self._op("rms_norm", epsilon=epsilon)

    def max_pool(self, size: int, *, stride: int | None = None, padding: int = 0) -> Tensor:
        """Over [batch, channels, space..]. Windows lie side by side by default, and padding never wins."""
        return self._op("max_pool", numbers=[size, size if stride is None else stride, padding])

    def avg_pool(self, size: int, *, stride: int | None = None, padding: int = 0) -> Tensor:
        """As `max_pool`, but padding counts as zeros."""
        return self._op("avg_pool", numbers=[size, size if stride is None else stride, padding])

    def conv(
        self, filters: TensorLike, *, stride: int = 1, padding: int = 0, dilation: int = 1, groups: int = 1
    ) -> Tensor:
        """Convolves [batch, channels, space..] with filters [out_channels, channels / groups, window..]."""
        return self._op("conv", filters, numbers=[stride, padding, dilation, groups])

    def attention(self, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
        """softmax(self @ keys.transpose() / sqrt(depth) + bias) @ values."""
        return self._op("attention", keys, values, *([] if bias is None else [bias]))

    def causal_attention(self, keys: TensorLike, values: TensorLike, bias: TensorLike | None = None) -> Tensor:
        """`attention` in which no query sees a later key. The last query lines up with the last key."""
        return self._op("causal_attention", keys, values, *([] if bias is None else [bias]))

    def select(self, yes: TensorLike, no: TensorLike) -> Tensor:
        """`yes` where this bool tensor is true, and `no` elsewhere."""
        # An array decides the dtype, and among plain numbers a float does.
        dtype = handle_of(max(yes, no, key=lambda side: (hasattr(side, "dtype"), isinstance(side, float)))).dtype()
        return self._op("select", wrap(handle_of(yes, dtype)), wrap(handle_of(no, dtype)))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        """The same elements in row-major order. One size may be -1, for what is left."""
        sizes = _listed(shape)
        if sizes.count(-1) == 1 and math.prod(sizes) < 0:
            sizes[sizes.index(-1)] = math.prod(self.shape) // -math.prod(sizes)
        return self._op("reshape", numbers=sizes)

    def permute(self, *order: int | Sequence[int]) -> Tensor:
        """Axis i of the result is axis `order[i]` of this tensor."""
        return self._op("permute", numbers=[axis + self.ndim if axis < 0 else axis for axis in _listed(order)])

    def broadcast_to(self, *shape: int | Sequence[int]) -> Tensor:
        """Repeats axes of size 1, and adds leading axes, to reach `shape`."""
        return self._op("broadcast_to", numbers=_listed(shape))

    def slice(self, axis: int, start: int, end: int | None = None) -> Tensor:
        """The positions from `start` up to `end` of one axis."""
        if end is None:
            end = self.shape[axis] if -self.ndim <= axis < self.ndim else start
        return self._op("slice", numbers=[axis, whole("start", start), whole("end", end)])

    def take(self, axis: int, indices: TensorLike) -> Tensor:
        """Picks positions of one axis. A negative index counts from the end, and one out of range is an error."""
        return self._op("take", wrap(handle_of(indices)), numbers=[axis])

    def __getitem__(self, key: Any) -> Tensor:
        """By integers, slices, None and `...`, as in NumPy. For an array of positions there is `take`."""
        parts = key if isinstance(key, tuple) else (key,)
        left = self.ndim - sum(part is not None and part is not ... for part in parts)
        if left < 0 or sum(part is ... for part in parts) > 1:
            raise IndexError(f"{key!r} does not fit the shape {self.shape}")
        result, axis = self, 0
        for part in parts:
            if part is ...:
                axis += left
            elif part is None:
                result, axis = result.unsqueeze(axis), axis + 1
            elif isinstance(part, slice):
                result, axis = result._picked(axis, range(result.shape[axis])[part]), axis + 1
            elif isinstance(part, (int, np.integer)) and not isinstance(part, bool):
                position = range(result.shape[axis])[part]
                result = result.slice(axis, position, position + 1).squeeze(axis)
            else:
                raise TypeError(f"a tensor cannot be indexed by a {type(part).__name__}; use take or select")
        return result

    def _picked(self, axis: int, positions: range) -> Tensor:
        if positions.step == 1:
            return self.slice(axis, positions.start, positions.start + len(positions))
        return self.take(axis, np.array(positions, np.int64))

    def __add__(self, other: TensorLike) -> Tensor:
        return self._binary("add", other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return self._reflected("add", other)

    def __sub__(self, other: TensorLike) -> Tensor:
        return self._binary("sub", other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return self._reflected("sub", other)

    def __mul__(self, other: TensorLike) -> Tensor:
        return self._binary("mul", other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return self._reflected("mul", other)

    def __truediv__(self, other: TensorLike) -> Tensor:
        """True division. Integers of up to 16 bits give f32, and wider ones f64."""
        return self._binary("div", other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return self._reflected("div", other)

    def __pow__(self, other: TensorLike) -> Tensor:
        return self._binary("pow", other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return self._reflected("pow", other)

    def __matmul__(self, other: TensorLike) -> Tensor:
        return self._op("matmul", other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return wrap(handle_of(other, self.dtype)).matmul(self)

    def __neg__(self) -> Tensor:
        return self._op("neg")

    def __abs__(self) -> Tensor:
        return self.abs()

    def __lt__(self, other: TensorLike) -> Tensor:
        return self.less(other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return self.greater(other)

    def __le__(self, other: TensorLike) -> Tensor:
        return self.less(other).select(True, self.equal(other))

    def __ge__(self, other: TensorLike) -> Tensor:
        return self.greater(other).select(True, self.equal(other))

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else self.equal(other)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return NotImplemented if other is None else self.equal(other).select(False, True)

    def __hash__(self) -> int:
        return id(self)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor of no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a tensor's elements cannot be had without a copy")
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype}{list(self.shape)} on {self.device}>"
