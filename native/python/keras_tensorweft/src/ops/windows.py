"""Convs, pools and patches. Tensorweft's are channels-first, and the permutations around them cost nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from keras.src.backend.common import backend_utils, standardize_data_format

import tensorweft as tw
from tensorweft import Tensor

from ..array import floats, tensor


def _channels_first(op: Callable[[Tensor], Tensor], inputs: Any, data_format: str | None) -> Tensor:
    if standardize_data_format(data_format) == "channels_first":
        return op(tensor(inputs))
    return op(tensor(inputs).moveaxis(-1, 1)).moveaxis(1, -1)


def _each(value: Any, rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)


def _padding(padding: str) -> Any:
    if padding.lower() not in ("same", "valid"):
        raise ValueError(f"Invalid padding '{padding}', must be 'same' or 'valid'.")
    return padding.lower()


def max_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: Any = None
) -> Tensor:
    return _channels_first(
        lambda x: x.max_pool(pool_size, stride=strides, padding=_padding(padding)), inputs, data_format
    )


def average_pool(
    inputs: Any, pool_size: Any, strides: Any = None, padding: str = "valid", data_format: Any = None
) -> Tensor:
    return _channels_first(
        lambda x: floats(x).avg_pool(pool_size, stride=strides, padding=_padding(padding)), inputs, data_format
    )


def _adaptive(name: str, x: Tensor, output_size: Any) -> Tensor:
    if not 3 <= x.ndim <= 5:
        raise ValueError(f"adaptive pooling supports only 1D, 2D or 3D inputs. Received: inputs.shape={x.shape}")
    for axis, count in enumerate(_each(output_size, x.ndim - 2), 2):
        size = int(x.shape[axis])
        windows = (x.slice(axis, at * size // count, math.ceil((at + 1) * size / count)) for at in range(count))
        x = tw.stack([getattr(window, name)(axis) for window in windows], axis)
    return x


def adaptive_average_pool(inputs: Any, output_size: Any, data_format: Any = None) -> Tensor:
    return _channels_first(lambda x: _adaptive("mean", x, output_size), inputs, data_format)


def adaptive_max_pool(inputs: Any, output_size: Any, data_format: Any = None) -> Tensor:
    return _channels_first(lambda x: _adaptive("max", x, output_size), inputs, data_format)


def conv(
    inputs: Any, kernel: Any, strides: Any = 1, padding: str = "valid", data_format: Any = None, dilation_rate: Any = 1
) -> Tensor:
    filters = tensor(kernel).moveaxis((-1, -2), (0, 1))

    def convolved(x: Tensor) -> Tensor:
        groups, rest = divmod(int(x.shape[1]), filters.shape[1])
        if rest:
            raise ValueError(
                "The number of input channels must be evenly divisible by kernel's in_channels. "
                f"Received input channels {x.shape[1]} and kernel in_channels {filters.shape[1]}."
            )
        spans = [(size - 1) * rate + 1 for size, rate in zip(filters.shape[2:], _each(dilation_rate, x.ndim - 2))]
        if _padding(padding) == "valid" and any(isinstance(n, int) and n < span for n, span in zip(x.shape[2:], spans)):
            raise ValueError(
                "The convolution operation resulted in an empty output. "
                f"The input's sizes are {x.shape[2:]}, and the kernel spans {spans}."
            )
        weights = filters.cast(x.dtype)
        return x.conv(weights, stride=strides, padding=_padding(padding), dilation=dilation_rate, groups=groups)

    return _channels_first(convolved, floats(inputs), data_format)


def depthwise_conv(
    inputs: Any, kernel: Any, strides: Any = 1, padding: str = "valid", data_format: Any = None, dilation_rate: Any = 1
) -> Tensor:
    inputs, kernel = tensor(inputs), tensor(kernel)
    backend_utils.check_conv_input_channels(inputs, kernel, standardize_data_format(data_format))
    return conv(inputs, kernel.reshape(*kernel.shape[:-2], 1, -1), strides, padding, data_format, dilation_rate)


def separable_conv(
    inputs: Any,
    depthwise_kernel: Any,
    pointwise_kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    spread = depthwise_conv(inputs, depthwise_kernel, strides, padding, data_format, dilation_rate)
    return conv(spread, pointwise_kernel, data_format=data_format)


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Tensor:
    inputs = floats(inputs)
    kernel = tensor(kernel, inputs.dtype)
    backend_utils.check_conv_transpose_input_channels(inputs, kernel, standardize_data_format(data_format))
    borders = backend_utils.compute_conv_transpose_padding_args_for_jax(
        inputs.shape, kernel.shape, strides, padding, output_padding, dilation_rate
    )
    # Those are the zeros around the spread input. With a whole filter's reach of them, nothing is cut.
    reaches = [(size - 1) * rate for size, rate in zip(kernel.shape[:-2], _each(dilation_rate, inputs.ndim - 2))]
    cuts = [(reach - before, max(reach - after, 0)) for reach, (before, after) in zip(reaches, borders)]
    extras = [(0, max(after - reach, 0)) for reach, (_, after) in zip(reaches, borders)]

    def transposed(x: Tensor) -> Tensor:
        result = x.conv_transpose(
            kernel.moveaxis((-1, -2), (0, 1)), stride=strides, padding=cuts, dilation=dilation_rate
        )
        return result.pad([(0, 0), (0, 0), *extras]) if any(after for _, after in extras) else result

    return _channels_first(transposed, inputs, data_format)


def _patch_positions(sizes: Any, kernel_size: Any, dilation: Any, stride: Any) -> Tensor:
    """`[taps, patches]`, in a flattened image of `sizes`."""
    along = []
    for size, taps, rate, step in zip(sizes, _each(kernel_size, 2), _each(dilation, 2), _each(stride, 2)):
        along.append(tw.arange(taps)[:, None] * rate + tw.arange(0, size - (taps - 1) * rate, step))
    rows, columns = along
    positions = rows[:, None, :, None] * sizes[1] + columns[:, None, :]
    return positions.reshape(rows.shape[0] * columns.shape[0], -1)


def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    x = tensor(input).pad([(0, 0), (0, 0), *((width, width) for width in _each(padding, 2))])
    patches = x.reshape(*x.shape[:2], -1).take(2, _patch_positions(x.shape[2:], kernel_size, dilation, stride))
    return patches.reshape(x.shape[0], -1, patches.shape[-1])


def fold(x: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Tensor:
    x, (top, left), (height, width) = tensor(x), _each(padding, 2), _each(output_size, 2)
    sizes = [height + 2 * top, width + 2 * left]
    positions = _patch_positions(sizes, kernel_size, dilation, stride).flatten()
    sums = x.reshape(x.shape[0], -1, positions.size).moveaxis(-1, 0).segment_sum(positions, math.prod(sizes))
    return sums.moveaxis(0, -1).reshape(x.shape[0], -1, *sizes)[..., top : top + height, left : left + width]


def depth_to_space(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    x = tensor(x)
    if standardize_data_format(data_format) == "channels_last":
        batch, height, width, _ = x.shape
        blocks = x.reshape(batch, height, width, block_size, block_size, -1).swapaxes(2, 3)
        return blocks.reshape(batch, height * block_size, width * block_size, -1)
    batch, _, height, width = x.shape
    blocks = x.reshape(batch, -1, block_size, block_size, height, width).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, -1, height * block_size, width * block_size)


def space_to_depth(x: Any, block_size: int, data_format: str = "channels_last") -> Tensor:
    x = tensor(x)
    if standardize_data_format(data_format) == "channels_last":
        batch, height, width = x.shape[0], x.shape[1] // block_size, x.shape[2] // block_size
        blocks = x.reshape(batch, height, block_size, width, block_size, -1).swapaxes(2, 3)
        return blocks.reshape(batch, height, width, -1)
    batch, height, width = x.shape[0], x.shape[2] // block_size, x.shape[3] // block_size
    blocks = x.reshape(batch, -1, height, block_size, width, block_size).permute(0, 1, 3, 5, 2, 4)
    return blocks.reshape(batch, -1, height, width)
