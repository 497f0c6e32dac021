"""Models from files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Union

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._apply import from_numbers
from ._device import Device, as_device, suited_to
from ._errors import invalid
from ._strings import Strings
from ._tensor import Tensor, TensorLike

Source = Union[str, "os.PathLike[str]", bytes]


@dataclass(frozen=True)
class Port:
    """An input or an output as a model declares it."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None
    """With None for a size that may vary; or None if even the number of axes is open."""
    is_sequence: bool
    """Whether it is any number of tensors, which a run takes or gives as "name[0]", "name[1]" and so on."""
    is_optional: bool


class Model:
    """A model on a device, from `load` or `jit`. It takes any sizes that it allows, and threads may share it."""

    device: Device
    inputs: list[Port]
    """What a run must be given, in the model's order."""
    outputs: list[Port]

    def __init__(self, source: _native.Model, device: Device, zero_bad_indices: bool = False) -> None:
        self.device = device
        self.inputs, self.outputs = (
            [
                Port(name, dtype, None if shape is None else tuple(shape), is_sequence, is_optional)
                for name, dtype, shape, is_sequence, is_optional, _ in side
            ]
            for side in source.ports()
        )
        vocabulary = next((port[5] for side in source.ports() for port in side if port[5] is not None), None)
        self._strings = None if vocabulary is None else Strings(vocabulary)
        self._source = source
        self._session = source.compile(device._handle, zero_bad_indices)

    def run(self, inputs: Mapping[str, TensorLike], *, timeout: float | None = None) -> dict[str, NDArray[Any]]:
        """The outputs by name, as new arrays. Those of a dtype that NumPy lacks, such as bf16, are float32.

        A port whose dtype is "string" takes or gives an array of `str`.

        An array must have the input's dtype, may have any strides, and must not be changed during the run. After
        `timeout` seconds the run ends with a "timed-out" error, at a loop's next iteration or the CPU's next kernel.
        """
        if not isinstance(inputs, (dict, Mapping)):
            names = ", ".join(f"{port.name!r}: ..." for port in self.inputs)
            raise invalid(f"run was given a {type(inputs).__name__}", f"name the inputs: {{{names}}}")
        if self._strings:
            return self._run_with_strings(self._strings, inputs, timeout)
        return self._run(inputs, timeout)

    def _run_with_strings(
        self, strings: Strings, inputs: Mapping[str, TensorLike], timeout: float | None
    ) -> dict[str, NDArray[Any]]:
        texts = {port.name for port in self.inputs + self.outputs if port.dtype == "string"}
        unknown: dict[str, int] = {}
        coded = {name: strings.encode(name, x, unknown) if name in texts else x for name, x in inputs.items()}
        return {
            name: strings.decode(y, unknown) if name in texts else y for name, y in self._run(coded, timeout).items()
        }

    def _run(self, inputs: Mapping[str, TensorLike], timeout: float | None) -> dict[str, NDArray[Any]]:
        return self._session.run(
            {name: value if type(value) is np.ndarray else self._input(name, value) for name, value in inputs.items()},
            timeout,
        )

    def reset(self) -> None:
        """Puts the model's state back to zeros, and empties its KV cache. One from `jit` or Keras may have any."""
        self._session.reset()

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes the model as an ONNX file. A state X has the ports `past.X` and `present.X`.

        For a KV cache they are `past_key_values.X` and `present.X`.
        """
        self._source.export(os.fspath(path))

    def _input(self, name: str, value: TensorLike) -> NDArray[Any] | _native.Tensor:
        if isinstance(value, Tensor):
            return value._handle
        if hasattr(value, "dtype"):
            return np.asarray(value)
        declared = (port.dtype for port in self.inputs if port.name in (name, name.rpartition("[")[0]))
        return from_numbers(value, next(declared, None), f"input {name!r}")

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in side) for side in (self.inputs, self.outputs))
        return f"<Model ({inputs}) -> ({outputs}) on {self.device.id}>"


def names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def read(source: Source | Model, signature: str | None, inputs: Sequence[str], outputs: Sequence[str]) -> _native.Model:
    if not isinstance(source, (bytes, Model)):
        return _native.Model.load(os.fspath(source), signature, names(inputs), names(outputs))
    if signature or inputs or outputs:
        raise invalid("a part of a model cannot be chosen from bytes or a Model", "give the file's path")
    return source._source if isinstance(source, Model) else _native.Model.from_bytes(source)


def load(
    source: Source,
    device: Device | str = "auto",
    *,
    signature: str | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    zero_bad_indices: bool = False,
    quantise: int | None = None,
) -> Model:
    """Reads an ONNX, GGUF, TFLite or Keras file, a frozen graph, or the folder of a SavedModel or a TF.js model.

    It may also be a folder that holds one of those or a checkpoint of transformers (config.json and safetensors), or
    "hf:OWNER/REPO[@REVISION][/FILE]" on the Hugging Face hub.

    The model does not depend on its files afterwards. `signature` chooses one of a SavedModel or a TFLite file;
    `inputs` and `outputs` choose tensors of a frozen graph.

    "auto" keeps a model on the CPU if it is too small to pay for a GPU at batch 1, or too big for it; the model's
    `device.reason` says so.

    An index out of range is an error. With `zero_bad_indices` it gives zeros, as TensorFlow's gather does on a GPU.

    `quantise` rounds the weights of safetensors or of a float GGUF file to 8 or 4 bits.
    """
    opened = as_device(device)
    model = read(source, signature, inputs, outputs)
    if quantise is not None:
        model = model.quantised(quantise)
    return Model(model, suited_to(model, opened) if device == "auto" else opened, zero_bad_indices)
