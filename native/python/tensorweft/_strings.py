"""A model's strings, which its runs take and give as positions in its vocabulary."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import invalid


class Strings:
    def __init__(self, vocabulary: list[str]) -> None:
        self._known = np.array(vocabulary, object)
        self._codes = {string: code for code, string in enumerate(vocabulary)}

    def encode(self, name: str, strings: object, unknown: dict[str, int]) -> NDArray[np.int64]:
        """Those that the model does not know get further codes, which are added to `unknown`."""

        def code(string: object) -> int:
            if not isinstance(string, str):
                raise invalid(f"input {name!r} holds {string!r}, but the model expects strings", "give only str")
            known = self._codes.get(string)
            return unknown.setdefault(string, len(self._codes) + len(unknown)) if known is None else known

        given = np.asarray(strings, object)
        return np.fromiter(map(code, given.flat), np.int64, given.size).reshape(given.shape)

    def decode(self, codes: NDArray[Any], unknown: dict[str, int]) -> NDArray[Any]:
        strings = np.append(self._known, np.array(list(unknown), object)) if unknown else self._known
        return np.asarray(strings[codes], object)
