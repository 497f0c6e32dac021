"""How weights start, how they are judged, and how they change. Each is made only by one of its static methods."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._apply import wrap
from .._errors import invalid, whole
from .._functions import returned
from .._tensor import Tensor


@dataclass(frozen=True)
class Init:
    """How a weight starts. Fans are those of the shape [outputs, inputs, window..]."""

    _name: str
    _value: float = 0.0

    @staticmethod
    def constant(value: float) -> Init:
        """Every element is `value`."""
        return Init("constant", value)

    @staticmethod
    def uniform(bound: float) -> Init:
        """Between `bound` and its negative."""
        return Init("uniform", bound)

    @staticmethod
    def normal(deviation: float) -> Init:
        """About zero, with this standard deviation."""
        return Init("normal", deviation)

    @staticmethod
    def glorot_uniform() -> Init:
        """Uniform, with a variance of 2 / (fan in + fan out)."""
        return Init("glorot_uniform")

    @staticmethod
    def he_normal() -> Init:
        """Normal, with a variance of 2 / fan in."""
        return Init("he_normal")


@dataclass(frozen=True)
class Loss:
    """A mean over the batch. A function of the output and the target that gives one number serves as well."""

    _name: str
    _value: float = 0.0
    _ignore_label: int | None = None
    _class_weights: tuple[float, ...] | None = None
    _terms: tuple[tuple[float, Loss | Callable[[Tensor, Tensor], Tensor]], ...] = ()

    @staticmethod
    def cross_entropy(
        smoothing: float = 0.0, *, ignore_label: int | None = None, class_weights: Iterable[float] | None = None
    ) -> Loss:
        """Of logits [.., classes], against integer labels or probabilities.

        `ignore_label` and `class_weights` are PyTorch's `ignore_index` and `weight`.
        """
        return Loss("cross_entropy", smoothing, ignore_label, _floats(class_weights))

    @staticmethod
    def binary_cross_entropy(*, ignore_label: int | None = None, class_weights: Iterable[float] | None = None) -> Loss:
        """Of the sigmoid of each logit, against targets from 0 to 1. `class_weights` are those of 0 and of 1."""
        return Loss("binary_cross_entropy", 0.0, ignore_label, _floats(class_weights))

    @staticmethod
    def weighted_sum(*terms: tuple[float, Loss | Callable[[Tensor, Tensor], Tensor]]) -> Loss:
        """A weight and a loss for each output of a network, in their order. See `Scope.output`."""
        for term in terms:
            if not isinstance(term, (tuple, list)) or len(term) != 2:
                raise invalid(f"{term!r} is not a weight and a loss", "give pairs such as (0.5, Loss.huber())")
        return Loss("weighted_sum", _terms=terms)

    @staticmethod
    def mean_squared_error() -> Loss:
        """Of the differences between the output and the target."""
        return Loss("mean_squared_error")

    @staticmethod
    def next_token() -> Loss:
        """A language model's cross-entropy. The target is the tokens themselves, with -100 for those to leave out."""
        return Loss("next_token")

    @staticmethod
    def mean_absolute_error() -> Loss:
        """Of the differences between the output and the target."""
        return Loss("mean_absolute_error")

    @staticmethod
    def huber(delta: float = 1.0) -> Loss:
        """Half the square of a difference up to `delta`, and linear from there."""
        return Loss("huber", delta)


def _floats(weights: Iterable[float] | None) -> tuple[float, ...] | None:
    if isinstance(weights, Mapping):
        raise invalid("class_weights is a mapping", "give a list with a weight for each class")
    return None if weights is None else tuple(map(float, weights))


def terms_of(loss: Loss | Callable[[Tensor, Tensor], Tensor], weight: float = 1.0) -> list[dict[str, object]]:
    if not isinstance(loss, Loss):
        if not callable(loss):
            remedy = "give one such as Loss.cross_entropy(), or a function of two tensors"
            raise invalid(f"{loss!r} is not a loss", remedy)

        def formula(output: _native.Tensor, target: _native.Tensor) -> _native.Tensor:
            return returned("the loss", loss(wrap(output), wrap(target)))

        return [{"formula": formula, "weight": weight, "ignore_label": None, "class_weights": None}]
    if loss._name == "weighted_sum":
        return [term for factor, each in loss._terms for term in terms_of(each, weight * factor)]
    labels = {"ignore_label": loss._ignore_label, "class_weights": loss._class_weights}
    return [{"formula": (loss._name, loss._value), "weight": weight, **labels}]


@dataclass(frozen=True)
class Schedule:
    """The learning rate at each step. `warm_up` puts so many steps first, in which it rises evenly."""

    _decay: str
    _rate: float
    _warm_up: int
    _steps: int = 0
    _factor: float = 1.0

    @staticmethod
    def constant(rate: float, *, warm_up: int = 0) -> Schedule:
        """The same in every step."""
        return Schedule("constant", rate, warm_up)

    @staticmethod
    def linear(rate: float, steps: int, *, warm_up: int = 0) -> Schedule:
        """Down a straight line to zero."""
        return Schedule("linear", rate, warm_up, steps)

    @staticmethod
    def cosine(rate: float, steps: int, *, warm_up: int = 0) -> Schedule:
        """Down half a cosine to zero."""
        return Schedule("cosine", rate, warm_up, steps)

    @staticmethod
    def stairs(rate: float, steps: int, factor: float, *, warm_up: int = 0) -> Schedule:
        """Multiplied by `factor` after each so many steps."""
        return Schedule("stairs", rate, warm_up, steps, factor)


def schedule_of(rate: float | Schedule) -> tuple[str, float, int, float, int]:
    schedule = rate if isinstance(rate, Schedule) else Schedule.constant(rate)
    return (
        schedule._decay,
        schedule._rate,
        whole("steps", schedule._steps),
        schedule._factor,
        whole("warm_up", schedule._warm_up),
    )


@dataclass(frozen=True)
class Optimizer:
    """By the rules of `torch.optim`. `clip_norm` bounds the gradients' joint norm, and `clip_value` each element."""

    _settings: dict[str, Any]

    @staticmethod
    def sgd(
        rate: float | Schedule,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> Optimizer:
        """Gradient descent. Weight decay is added to the gradient."""
        rest = Optimizer.adam(rate, weight_decay=weight_decay, clip_norm=clip_norm, clip_value=clip_value)
        return Optimizer(rest._settings | {"name": "sgd", "momentum": momentum})

    @staticmethod
    def adam(
        rate: float | Schedule = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> Optimizer:
        """Adam. Weight decay is added to the gradient."""
        rule = {"name": "adam", "rate": schedule_of(rate), "momentum": 0.0, "betas": tuple(betas), "epsilon": epsilon}
        return Optimizer(rule | {"weight_decay": weight_decay, "clip_norm": clip_norm, "clip_value": clip_value})

    @staticmethod
    def adamw(
        rate: float | Schedule = 1e-3,
        *,
        betas: tuple[float, float] = (0.9, 0.999),
        epsilon: float = 1e-8,
        weight_decay: float = 0.01,
        clip_norm: float | None = None,
        clip_value: float | None = None,
    ) -> Optimizer:
        """Adam whose weight decay shrinks the weights directly."""
        rest = Optimizer.adam(rate, betas=betas, epsilon=epsilon, clip_norm=clip_norm, clip_value=clip_value)
        return Optimizer(rest._settings | {"name": "adamw", "weight_decay": weight_decay})
