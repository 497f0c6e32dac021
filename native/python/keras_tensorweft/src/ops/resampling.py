"""Resizing and warping images."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection
from typing import Any

import tensorweft as tw
from tensorweft import Tensor

from .. import random
from ..array import floats, single, sizes_of, tensor
from .colours import gaussian_blur
from .elementwise import sinc
from .pictures import as_batch

_FILL_MODES = ("constant", "nearest", "wrap", "mirror", "reflect")
_ORDERS = {"nearest": 0, "bilinear": 1}


def _keys_cubic(x: Tensor) -> Tensor:
    return tw.where(x < 1, (1.5 * x - 2.5) * x * x + 1, tw.where(x < 2, ((2.5 - 0.5 * x) * x - 4) * x + 2, 0))


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda x: tw.where(x < radius, sinc(x) * sinc(x / radius), 0)


# Each takes a distance.
_FILTERS: dict[str, Callable[[Tensor], Tensor]] = {
    **dict.fromkeys(["linear", "bilinear", "trilinear", "triangle"], lambda x: (1 - x).relu()),
    **dict.fromkeys(["cubic", "bicubic", "tricubic"], _keys_cubic),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
}


def _check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(
            f"Invalid value for argument `{name}`. Expected of one {set(choices)}. Received: {name}={value}"
        )


def _filtered(x: Tensor, axis: int, size: int, scale: Any, shift: Any, method: str, antialias: bool) -> Tensor:
    """Along one axis, by a matrix of the filter's weights."""
    scale, length = tensor(scale, x.dtype), x.shape[axis]
    centres = (tw.arange(size).cast(x.dtype) + 0.5 - shift) / scale - 0.5
    distances = abs(centres - tw.arange(length).cast(x.dtype)[:, None])
    weights = _FILTERS[method](distances * scale.minimum(1) if antialias else distances)
    totals = weights.sum(0)
    is_inside = (centres >= -0.5) & (centres + 0.5 <= length) & (abs(totals) > 1e-4)
    weights = tw.where(is_inside, weights / tw.where(is_inside, totals, 1), 0)
    return (x.moveaxis(axis, -1) @ weights).moveaxis(-1, axis)


def scale_and_translate(
    images: Any, output_shape: Any, scale: Any, translation: Any, spatial_dims: Any, method: str, antialias: bool = True
) -> Tensor:
    _check_choice("method", method, _FILTERS)
    x = floats(images)
    result = single(x)
    for axis, factor, shift in zip(spatial_dims, tensor(scale), tensor(translation, result.dtype)):
        result = _filtered(result, axis, output_shape[axis], factor, shift, method, antialias)
    return result.cast(x.dtype)


def _to_aspect_ratio(x: Tensor, height: int, width: int, crops: bool, fill_value: float) -> Tensor:
    old_height, old_width = map(int, x.shape[1:3])
    fitting = int(old_width * height / width), int(old_height * width / height)
    for axis, old, new in zip((1, 2), (old_height, old_width), fitting):
        if crops and new < old:
            start = (old - max(new, 1)) // 2
            x = x.slice(axis, start, start + max(new, 1))
        elif not crops and new > old:
            x = x.pad(
                [((new - old) // 2 if at == axis else 0,) for at in range(4)],
                constant_values=tensor(fill_value, x.dtype),
            )
    return x


def resize(
    images: Any,
    size: Any,
    interpolation: str = "bilinear",
    antialias: bool = False,
    crop_to_aspect_ratio: bool = False,
    pad_to_aspect_ratio: bool = False,
    fill_mode: str = "constant",
    fill_value: float = 0.0,
    data_format: str | None = None,
) -> Tensor:
    _check_choice("interpolation", interpolation, ("bilinear", "nearest", "lanczos3", "lanczos5", "bicubic"))
    _check_choice("fill_mode", fill_mode, ("constant",))
    if pad_to_aspect_ratio and crop_to_aspect_ratio:
        raise ValueError("Only one of `pad_to_aspect_ratio` & `crop_to_aspect_ratio` can be `True`.")
    if len(size) != 2:
        raise ValueError(f"Argument `size` must be a tuple of two elements (height, width). Received: size={size}")
    sizes = sizes_of(size)

    def resized(x: Tensor) -> Tensor:
        if crop_to_aspect_ratio or pad_to_aspect_ratio:
            x = _to_aspect_ratio(x, int(sizes[0]), int(sizes[1]), crop_to_aspect_ratio, fill_value)
        if interpolation == "nearest":
            for axis, new in enumerate(sizes, 1):
                x = x.take(axis, (2 * tw.arange(new) + 1) * x.shape[axis] // (2 * new))
            return x
        result = single(x)
        if interpolation == "bilinear":
            result = result.moveaxis(3, 1).resize(sizes, antialias=antialias).moveaxis(1, 3)
        else:
            for axis, new in enumerate(sizes, 1):
                result = _filtered(result, axis, new, new / x.shape[axis], 0, interpolation, antialias)
        return result.cast(floats(x).dtype)

    return as_batch(resized, images, data_format)


def _within(index: Tensor, size: int, fill_mode: str) -> Tensor:
    if fill_mode == "wrap":
        return index % size
    if fill_mode == "reflect":
        index = index % (2 * size)
        return index.minimum(2 * size - 1 - index)
    if fill_mode == "mirror" and size > 1:
        index = index % (2 * size - 2)
        return index.minimum(2 * size - 2 - index)
    return index.clip(0, size - 1)


def _sampled(x: Tensor, coordinates: list[Tensor], order: int, fill_mode: str, fill_value: Any) -> Tensor:
    """`x` is `[batch, space.., channels]`, and each of the coordinates `[batch, points..]`."""
    _check_choice("fill_mode", fill_mode, _FILL_MODES)
    sizes = x.shape[1:-1]
    pixels = single(x).reshape(-1, x.shape[-1])
    neighbours = []
    for each in coordinates:
        each = each.cast(pixels.dtype)
        low = each.floor() if order else (abs(each) + 0.5).floor().copysign(each)
        index = low.cast("int32")
        neighbours.append(
            [(index, 1 - (each - low)), (index + 1, each - low)] if order else [(index, tw.ones_like(low))]
        )
    total = tw.zeros((), pixels.dtype)
    for corner in itertools.product(*neighbours):
        row = tw.arange(x.shape[0], dtype="int32").reshape(-1, *[1] * (coordinates[0].ndim - 1))
        is_inside = tw.asarray(True)
        for (index, _), size in zip(corner, sizes):
            row = row * size + _within(index, size, fill_mode)
            is_inside = is_inside & (index >= 0) & (index < size)
        values = pixels.take(0, row)
        if fill_mode == "constant":
            values = tw.where(is_inside[..., None], values, tensor(fill_value, values.dtype))
        total = total + values * math.prod((weight for _, weight in corner[1:]), start=corner[0][1])[..., None]
    return (total if x.dtype.kind == "f" else total.round()).cast(x.dtype)


def map_coordinates(
    inputs: Any, coordinates: Any, order: int, fill_mode: str = "constant", fill_value: float = 0.0
) -> Tensor:
    x, coordinates = tensor(inputs), tensor(coordinates)
    if coordinates.shape[0] != x.ndim:
        raise ValueError(
            "First dim of `coordinates` must be the same as the rank of `inputs`. "
            f"Received inputs with shape: {x.shape} and coordinate leading dim of {coordinates.shape[0]}"
        )
    if coordinates.ndim < 2:
        raise ValueError(f"Invalid coordinates rank: expected at least rank 2. Received: {coordinates.shape}")
    _check_choice("order", order, (0, 1))
    return _sampled(x[None, ..., None], [each[None] for each in coordinates], order, fill_mode, fill_value)[0, ..., 0]


def _grid(x: Tensor) -> tuple[Tensor, Tensor]:
    return tw.arange(x.shape[1], dtype="float32")[None, :, None], tw.arange(x.shape[2], dtype="float32")[None, None]


def affine_transform(
    images: Any,
    transform: Any,
    interpolation: str = "bilinear",
    fill_mode: str = "constant",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    _check_choice("interpolation", interpolation, _ORDERS)

    def warped(x: Tensor) -> Tensor:
        entries = single(tensor(transform))
        if entries.ndim not in (1, 2):
            raise ValueError(
                "Invalid transform rank: expected rank 1 (single transform) or rank 2 (batch of transforms). "
                f"Received input with shape: transform.shape={entries.shape}"
            )
        a0, a1, a2, b0, b1, b2, c0, c1 = entries.reshape(-1, 1, 1, 8).unstack(-1)
        rows, columns = _grid(x)
        depth = c0 * columns + c1 * rows + 1
        sources = [(b0 * columns + b1 * rows + b2) / depth, (a0 * columns + a1 * rows + a2) / depth]
        return _sampled(x, sources, _ORDERS[interpolation], fill_mode, fill_value)

    return as_batch(warped, images, data_format)


def compute_homography_matrix(start_points: Any, end_points: Any) -> Tensor:
    """The transforms that take each of four end points to its start point."""
    starts, ends = tw.broadcast_arrays(
        *(single(tensor(points)).reshape(-1, 4, 2) for points in (start_points, end_points))
    )
    sources = ends.pad([(0, 0), (0, 0), (0, 1)], constant_values=1)
    blank = tw.zeros_like(sources)
    across = tw.concat([sources, blank, -starts[..., :1] * ends], -1)
    down = tw.concat([blank, sources, -starts[..., 1:] * ends], -1)
    targets = starts.mT.reshape(-1, 8, 1)
    return tw.linalg.solve(tw.concat([across, down], 1), targets)[..., 0]


def perspective_transform(
    images: Any,
    start_points: Any,
    end_points: Any,
    interpolation: str = "bilinear",
    fill_value: float = 0,
    data_format: str | None = None,
) -> Tensor:
    _check_choice("interpolation", interpolation, _ORDERS)
    as_batch(lambda x: x, images, data_format)
    shapes = {"start_points": tensor(start_points).shape, "end_points": tensor(end_points).shape}
    for name, shape in shapes.items():
        if len(shape) not in (2, 3) or shape[-2:] != (4, 2):
            raise ValueError(
                f"Invalid {name} shape: expected (4,2) for a single image or (N,4,2) for a batch. Received: {shape}"
            )
    if shapes["start_points"] != shapes["end_points"]:
        raise ValueError(f"start_points and end_points must have the same shape. Received: {shapes}")
    transform = compute_homography_matrix(start_points, end_points)
    return affine_transform(images, transform, interpolation, "constant", fill_value, data_format)


def elastic_transform(
    images: Any,
    alpha: Any = 20.0,
    sigma: Any = 5.0,
    interpolation: str = "bilinear",
    fill_mode: str = "reflect",
    fill_value: float = 0.0,
    seed: Any = None,
    data_format: str | None = None,
) -> Tensor:
    _check_choice("interpolation", interpolation, _ORDERS)

    def warped(x: Tensor) -> Tensor:
        noise = random.normal((*x.shape[:3], 2), stddev=sigma, dtype="float32", seed=seed)
        shifts = gaussian_blur(noise, int(6 * float(sigma)) | 1, sigma, "channels_last") * tensor(alpha, "float32")
        sources = [position + shift for position, shift in zip(_grid(x), shifts.unstack(-1))]
        return _sampled(x, sources, _ORDERS[interpolation], fill_mode, fill_value)

    return as_batch(warped, images, data_format)
