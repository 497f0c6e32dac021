"""What each of Keras' layers inherits from the back end."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

zeroes_masked_outputs: ContextVar[bool] = ContextVar("zeroes_masked_outputs", default=False)
"""A setting of the recurrent layer that is being called, which Keras does not pass on to `lstm` and `gru`."""


class BackendLayer:
    def __call__(self, *arguments: Any, **named: Any) -> Any:
        outer = zeroes_masked_outputs.set(vars(self).get("zero_output_for_mask", False))
        try:
            return super().__call__(*arguments, **named)  # type: ignore[misc]
        finally:
            zeroes_masked_outputs.reset(outer)
