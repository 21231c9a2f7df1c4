"""The prior on a family's scale: sigma for the Gaussian, the CV for the Gamma.

Samplers see the scale on an unbounded axis: its log, or its logit between a uniform's bounds.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from covey.errors import check_choice, check_number, listed

_CHOICES = {
    "sigma": ("uniform_sigma2", "uniform_sigma", "exponential_sigma", "half_cauchy_sigma"),
    "cv": ("uniform_cv", "exponential_cv", "half_cauchy_cv"),
}
_DEFAULT_TAIL_PROBABILITY = 0.05


@dataclass(frozen=True)
class Parameter:
    """A family's positive parameter. Its prior is on a `scale`, of which it is this `power`."""

    name: str
    scale: str
    power: float
    may_lack_mean: bool = False


@dataclass(frozen=True)
class ScalePrior:
    """`size` is an exponential's mean, a half-Cauchy's scale or a uniform's upper bound.

    A uniform is on the scale to the given `power`. `start` is the user's starting scale.
    """

    shape: str
    size: float
    description: str
    lower: float = 0.0
    power: int = 1
    start: float | None = None
    is_default: bool = False

    def scale(self, axis: np.ndarray) -> np.ndarray:
        if self.shape != "uniform":
            return np.exp(axis)
        return (self.lower + (self.size - self.lower) * special.expit(axis)) ** (1 / self.power)

    def axis(self, scale: np.ndarray) -> np.ndarray:
        if self.shape != "uniform":
            return np.log(scale)
        share = (scale**self.power - self.lower) / (self.size - self.lower)
        return special.logit(np.clip(share, 1e-300, 1 - 1e-16))

    def log_scale_slope(self, axis: np.ndarray) -> np.ndarray:
        if self.shape != "uniform":
            return np.ones_like(axis)
        above = (self.size - self.lower) * special.expit(axis)
        return above * special.expit(-axis) / (self.power * (self.lower + above))

    def log_density(self, axis: np.ndarray) -> np.ndarray:
        """On the axis, up to a constant."""
        if self.shape == "uniform":
            return -np.abs(axis) - 2 * np.log1p(np.exp(-np.abs(axis)))
        relative = axis - math.log(self.size)
        if self.shape == "exponential":
            return relative - np.exp(relative)
        return -np.logaddexp(relative, -relative)

    def log_density_slope(self, axis: np.ndarray) -> np.ndarray:
        if self.shape == "uniform":
            return -np.tanh(axis / 2)
        relative = axis - math.log(self.size)
        return 1 - np.exp(relative) if self.shape == "exponential" else -np.tanh(relative)

    @property
    def axis_centre(self) -> float:
        return 0.0 if self.shape == "uniform" else math.log(self.size)


def check_override(override: Any, valid: Collection[str], model: str) -> Mapping[str, Any]:
    """`prior_override` as a mapping with no key outside `valid`."""
    if override is None:
        return {}
    if not isinstance(override, Mapping):
        raise TypeError(f"prior_override must be a dict, not {type(override).__name__}.")
    if unknown := [key for key in override if key not in valid]:
        keys = f"Its keys are {listed(valid, 20)}." if valid else "It takes no keys."
        raise ValueError(f"prior_override has {listed(unknown)}, unknown to {model}. {keys}")
    return override


def scale_priors(
    family: str, parameters: Sequence[Parameter], override: Any, default_means: Sequence[float]
) -> list[ScalePrior]:
    """`prior_override` sets those of sigma and the CV alone."""
    if not any(parameter.scale.lower() in _CHOICES for parameter in parameters):
        check_override(override, (), f"the {family} family")
    pairs = zip(parameters, default_means, strict=True)
    return [
        _read(own, override, mean) if own.scale.lower() in _CHOICES else _default(own, mean)
        for own, mean in pairs
    ]


def _default(parameter: Parameter, mean: float, start: float | None = None) -> ScalePrior:
    description = f"{parameter.scale} exponential, mean {mean:.4g} (default)"
    return ScalePrior("exponential", mean, description, start=start, is_default=True)


def _read(parameter: Parameter, override: Any, default_mean: float) -> ScalePrior:
    """Read the fields of `prior_override`. With none, the prior is exponential."""
    stem = parameter.scale.lower()
    choice_key, start_key = f"{stem}_prior", f"{parameter.name}_init"
    named = override.get(choice_key) if isinstance(override, Mapping) else None
    choice = f"exponential_{stem}" if named is None else named
    shape, _, quantity = check_choice(choice_key, choice, _CHOICES[stem]).rpartition("_")
    upper_key = f"{quantity}_upper"
    other_key = f"{quantity}_lower" if shape == "uniform" else f"{stem}_tail_prob"
    model = f"the {choice!r} prior"
    if named is None:
        model += f" (the default; {choice_key} may be {listed(_CHOICES[stem])})"
    fields = check_override(override, (choice_key, upper_key, other_key, start_key), model)
    numbers = {key: check_number(key, value) for key, value in fields.items() if key != choice_key}
    for key in (upper_key, start_key):
        if numbers.get(key, 1.0) <= 0:
            raise ValueError(f"{key} must be positive, not {numbers[key]:g}.")
    start = numbers[start_key] ** (1 / parameter.power) if start_key in numbers else None

    name = parameter.scale if quantity == stem else quantity
    if upper_key not in numbers:
        if shape != "exponential" or other_key in numbers:
            raise ValueError(f"The {choice!r} prior needs {upper_key} in prior_override.")
        return _default(parameter, default_mean, start)
    upper = numbers[upper_key]
    if shape == "uniform":
        lower, power = numbers.get(other_key, 0.0), 2 if quantity == "sigma2" else 1
        if not 0 <= lower < upper:
            raise ValueError(
                f"The bounds must have 0 <= {other_key} < {upper_key}, not {lower:g} and {upper:g}."
            )
        if start is not None and not lower * (1 - 1e-12) <= start**power <= upper * (1 + 1e-12):
            raise ValueError(
                f"{start_key} puts {name} at {start**power:g}, outside its bounds of {lower:g} "
                f"and {upper:g}."
            )
        description = f"{name} uniform from {lower:g} to {upper:g}"
        return ScalePrior(shape, upper, description, lower, power, start)
    tail = numbers.get(other_key, _DEFAULT_TAIL_PROBABILITY)
    if not 0 < tail < 1:
        raise ValueError(f"{other_key} must be between 0 and 1, not {tail:g}.")
    size = (
        -upper / math.log(tail) if shape == "exponential" else upper * math.tan(math.pi * tail / 2)
    )
    title = "exponential" if shape == "exponential" else "half-Cauchy"
    return ScalePrior(shape, size, f"{name} {title}, P({name} > {upper:g}) = {tail:g}", start=start)
