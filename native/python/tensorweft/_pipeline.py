"""From a text, a picture or a recording to an answer."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._device import Device, adopted, as_device
from ._errors import invalid
from ._model import Source, read

# What transformers calls the first argument of one task or another.
INPUT_NAMES = ("image", "images", "sentences", "sequences", "text_inputs")


class Pipeline:
    """A model with all that comes before and after it, from `pipeline`. Threads may share it."""

    task: str
    device: Device

    def __init__(self, handle: _native.Pipeline, device: Device, gives_arrays: bool = False) -> None:
        self.task = handle.task()
        self.device = device
        self._handle = handle
        self._gives_arrays = gives_arrays

    def __call__(self, inputs: Any = None, candidate_labels: Iterable[str] | None = None, **options: Any) -> Any:
        """The result of one input, or the results of a list, as transformers' pipeline gives them.

        A picture is a path, a file's bytes, a PIL image, or a uint8 array [height, width, 3]. A recording is a path, a
        file's bytes, an array of samples at the model's rate, or {"raw": samples, "sampling_rate": rate}.

        Embeddings are NumPy arrays. Features are nested lists, or arrays with `return_tensors=True`.

        In text generation, `logits_processor` is a function or a list of them. Each is given NumPy arrays of one text's
        tokens, [1, length], and of its logits, [1, vocabulary], and gives the logits to choose from.
        """
        if inputs is None:
            inputs = next((options.pop(name) for name in INPUT_NAMES if name in options), None)
        if candidate_labels is not None:
            options["candidate_labels"] = candidate_labels
        gives_lists = has_features(self.task) and not options.pop("return_tensors", self._gives_arrays)
        has_pictures = "image" in self.task or self.task == "object-detection"
        hook = logits_hook(options.pop("logits_processor", None))
        result = self._handle.run(plain(inputs, has_pictures), plain(options, False), hook)
        if gives_lists:
            return [array.tolist() for array in result] if isinstance(result, list) else result.tolist()
        if self.task == "automatic-speech-recognition":
            for transcript in result if isinstance(result, list) else [result]:
                for chunk in transcript.get("chunks", ()):
                    if "timestamp" in chunk:
                        chunk["timestamp"] = tuple(chunk["timestamp"])
        return result

    def __repr__(self) -> str:
        return f"<Pipeline {self.task} on {self.device.id}>"


def logits_hook(processors: Any) -> Callable[[list[int], NDArray[Any]], NDArray[Any]] | None:
    if processors is None:
        return None
    in_turn = list(processors) if isinstance(processors, Iterable) else [processors]

    def hook(tokens: list[int], logits: NDArray[Any]) -> NDArray[Any]:
        for processor in in_turn:
            changed = processor(np.array([tokens], np.int64), logits)
            if np.shape(changed) != logits.shape:
                raise invalid(f"a logits processor gave the shape {np.shape(changed)}", "return the logits it is given")
            logits = np.array(changed, np.float32)
        return logits

    return hook


def has_features(task: str) -> bool:
    return task.endswith("feature-extraction")


def plain(value: Any, has_pictures: bool) -> Any:
    """What the native half takes."""
    if value is None or isinstance(value, (str, bytes, bool, int, float)):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (bytearray, memoryview)):
        return bytes(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, has_pictures) for key, item in value.items()}
    if hasattr(value, "getexif"):
        return pixels(np.asarray(upright(value).convert("RGB")))
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.ndim and has_pictures and array.dtype.kind in "fiu":
            return list(map(pixels, array)) if array.ndim == 4 else pixels(array)
        if array.ndim and array.dtype.kind == "f":
            return np.ascontiguousarray(array, np.float32)
        if array.ndim and array.dtype == np.int16:
            raise invalid("the samples are int16", "give floats from -1 to 1: divide them by 32768")
        return plain(array.tolist(), has_pictures)
    if isinstance(value, Iterable) and not hasattr(value, "read"):
        return [plain(item, has_pictures) for item in value]
    raise invalid(f"a pipeline was given a {type(value).__name__}", "give texts, paths, bytes, arrays, lists or dicts")


def upright(image: Any) -> Any:
    # Whoever made the image has Pillow.
    from PIL import ImageOps

    return ImageOps.exif_transpose(image)


def pixels(array: NDArray[Any]) -> NDArray[np.uint8]:
    if array.dtype != np.uint8:
        raise invalid(f"a picture is an array of {array.dtype}", "give uint8, with levels from 0 to 255")
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.shape[2] in (1, 4):
        array = np.broadcast_to(array[..., :3], (*array.shape[:2], 3))
    return np.ascontiguousarray(array)


def pipeline(
    task: str,
    model: str | os.PathLike[str],
    device: Device | str = "auto",
    *,
    revision: str | None = None,
    quantise: int | None = None,
    assistant_model: Source | None = None,
    **options: Any,
) -> Pipeline:
    """What transformers' `pipeline` gives, for a task such as "text-generation" or "automatic-speech-recognition".

    `model` is a folder, a model's file, or "OWNER/REPO[@REVISION][/FILE]" on the Hugging Face hub, with or without
    "hf:". `options` are the defaults of every call.

    `quantise` rounds the weights to 8 or 4 bits. `assistant_model` is what `load` takes: a much smaller model with the
    same tokenizer, whose guesses make text generation faster and change no token.
    """
    if options.pop("trust_remote_code", False):
        raise invalid("a repository's code is never run", "leave out trust_remote_code, and use an ONNX export")
    name = os.fspath(model) if revision is None else f"{os.fspath(model)}@{revision.replace('/', '%2F')}"
    gives_arrays = has_features(task) and options.pop("return_tensors", False)
    opened = as_device(device)
    draft = None if assistant_model is None else read(assistant_model, None, (), ())
    handle = _native.Pipeline(task, name, opened._handle, device == "auto", plain(options, False), quantise, draft)
    used = handle.device()
    return Pipeline(handle, opened if used.info()["id"] == opened.id else adopted(used), gives_arrays)
