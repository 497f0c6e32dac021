"""The built-in layers. Weights take their sizes from the first input, and are named and laid out as in PyTorch."""

from __future__ import annotations

from typing import Literal

from .. import _native
from .._errors import invalid, whole
from .._tensor import Tensor
from ._scope import BuiltIn, Layer, Scope
from ._settings import Init


class Sequential:
    """Layers one after another. Each is named by its position, from 0."""

    def __init__(self, *layers: Layer) -> None:
        self._layers = layers

    def __call__(self, x: Tensor, scope: Scope) -> Tensor:
        for position, layer in enumerate(self._layers):
            x = scope.apply(str(position), layer, x)
        return x


class Dense(BuiltIn):
    """x @ weight.transpose() + bias, along the last axis."""

    def __init__(self, units: int, *, bias: bool = True, init: Init = Init.glorot_uniform()) -> None:
        super().__init__(_native.Layer.dense(whole("units", units), bias, init))


def _conv(padding: int | str, bias: bool, init: Init, **sizes: int) -> _native.Layer:
    if isinstance(padding, str) and padding != "same":
        raise invalid(f"padding is {padding!r}", 'give a number, or "same"')
    settings: dict[str, object] = {"output_padding": None, "bias": bias, "init": init}
    settings["padding"] = None if isinstance(padding, str) else whole("padding", padding)
    return _native.Layer.conv(settings | {name: whole(name, size) for name, size in sizes.items()})


class Conv(BuiltIn):
    """Convolves [batch, channels, space..] with filters of `size` along each spatial axis. "same" pads as in Keras."""

    def __init__(
        self,
        filters: int,
        size: int,
        *,
        stride: int = 1,
        padding: int | Literal["same"] = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        init: Init = Init.glorot_uniform(),
    ) -> None:
        steps = {"stride": stride, "dilation": dilation, "groups": groups}
        super().__init__(_conv(padding, bias, init, filters=filters, size=size, **steps))


class ConvTranspose(BuiltIn):
    """The transpose of a `Conv`. Its padding is cut from the result; "same" multiplies each size by the stride."""

    def __init__(
        self,
        filters: int,
        size: int,
        *,
        stride: int = 1,
        padding: int | Literal["same"] = 0,
        output_padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
        init: Init = Init.glorot_uniform(),
    ) -> None:
        steps = {"stride": stride, "dilation": dilation, "groups": groups, "output_padding": output_padding}
        super().__init__(_conv(padding, bias, init, filters=filters, size=size, **steps))


class Upsample(BuiltIn):
    """Makes each spatial axis of [batch, channels, space..] `factor` times as long, by repeating or interpolating."""

    def __init__(self, factor: int = 2, *, linear: bool = False) -> None:
        super().__init__(_native.Layer.upsample(whole("factor", factor), linear))


class Lstm(BuiltIn):
    """Over [batch, time, features]. It gives the hidden state after each step, or with `final_state` the last alone.

    `mask_input` is the position of an input [batch, time] whose zeros mark the steps to skip.
    """

    def __init__(
        self, units: int, *, bidirectional: bool = False, final_state: bool = False, mask_input: int | None = None
    ) -> None:
        whole("mask_input", mask_input or 0)
        super().__init__(_native.Layer.recurrent("lstm", whole("units", units), bidirectional, final_state, mask_input))


class Gru(BuiltIn):
    """Gated recurrent units, with the settings of `Lstm`."""

    def __init__(
        self, units: int, *, bidirectional: bool = False, final_state: bool = False, mask_input: int | None = None
    ) -> None:
        whole("mask_input", mask_input or 0)
        super().__init__(_native.Layer.recurrent("gru", whole("units", units), bidirectional, final_state, mask_input))


class Embedding(BuiltIn):
    """One of `count` rows of `width` for each integer."""

    def __init__(self, count: int, width: int, *, init: Init = Init.uniform(0.05)) -> None:
        super().__init__(_native.Layer.embedding(whole("count", count), whole("width", width), init))


class SelfAttention(BuiltIn):
    """Over [batch, tokens, width]. `mask_input` is the position of an input [batch, tokens] whose zeros hide tokens."""

    def __init__(self, heads: int, *, causal: bool = False, mask_input: int | None = None) -> None:
        whole("mask_input", mask_input or 0)
        super().__init__(_native.Layer.self_attention(whole("heads", heads), causal, mask_input))


class BatchNorm(BuiltIn):
    """Normalises each channel of [batch, channels, ..]. `momentum` is each batch's share of the running averages."""

    def __init__(self, *, momentum: float = 0.1, epsilon: float = 1e-5) -> None:
        super().__init__(_native.Layer.batch_norm(momentum, epsilon))


class LayerNorm(BuiltIn):
    """Normalises along the last axis, then scales and shifts."""

    def __init__(self, *, epsilon: float = 1e-5) -> None:
        super().__init__(_native.Layer.layer_norm(epsilon))


class Dropout(BuiltIn):
    """In training, sets this share of the elements to zero, and scales the others."""

    def __init__(self, rate: float) -> None:
        super().__init__(_native.Layer.dropout(rate))


class Flatten(BuiltIn):
    """Joins all axes but the batch."""

    def __init__(self) -> None:
        super().__init__(_native.Layer.flatten())


class GlobalAvgPool(BuiltIn):
    """The mean of each channel of [batch, channels, space..]."""

    def __init__(self) -> None:
        super().__init__(_native.Layer.global_avg_pool())


class ResNet50(BuiltIn):
    """ResNet-50 v1.5, with the weight names of torchvision and timm."""

    def __init__(self, classes: int = 1000) -> None:
        super().__init__(_native.Layer.resnet50(whole("classes", classes)))
