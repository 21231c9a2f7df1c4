"""The prior on a family's positive parameter, such as sigma, and `prior_override`'s fields for it.

Samplers see it on an unbounded axis: the log of its distance from its lower bound, or its logit
between a uniform's bounds.
"""

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from covey.errors import check_choice, check_number, listed
from covey.priors.distributions import Distribution, cauchy, exponential, uniform
from covey.priors.shapes import SHAPES

_CHOICES = {
    "sigma": ("uniform_sigma2", "uniform_sigma", "exponential_sigma", "half_cauchy_sigma"),
    "cv": ("uniform_cv", "exponential_cv", "half_cauchy_cv"),
}
_DEFAULT_TAIL_PROBABILITY = 0.05


@dataclass(frozen=True)
class Parameter:
    """A family's positive parameter, which is this `power` of its `scale`.

    Its default prior is on the scale: exponential, unless it has a `default` of its own. It may
    have a `least` value.
    """

    name: str
    scale: str
    power: float
    may_lack_mean: bool = False
    default: Distribution | None = None
    least: float = 0.0

    @property
    def key(self) -> str:
        """In `prior`. People give one for an sd, not for its square."""
        return self.scale if self.power == 2 else self.name


@dataclass(frozen=True)
class ScalePrior:
    """The scale to the given `power` has the `distribution`, cut off below `lower`.

    `start` is the user's starting scale.
    """

    distribution: Distribution
    description: str
    lower: float = 0.0
    power: float = 1.0
    start: float | None = None
    is_default: bool = False

    def scale(self, axis: np.ndarray) -> np.ndarray:
        return (self.lower + self._excess(axis)) ** (1 / self.power)

    def axis(self, scale: np.ndarray) -> np.ndarray:
        excess = np.maximum(scale**self.power - self.lower, 1e-300)
        if self._range == math.inf:
            return np.log(excess)
        return special.logit(np.minimum(excess / self._range, 1 - 1e-16))

    def log_scale_slope(self, axis: np.ndarray) -> np.ndarray:
        excess = self._excess(axis)
        share = excess / (self.lower + excess) if self.lower else np.ones_like(axis)
        return share * (1 if self._range == math.inf else special.expit(-axis)) / self.power

    def log_density(self, axis: np.ndarray) -> np.ndarray:
        """On the axis, up to a constant."""
        if self._range < math.inf:
            return -np.abs(axis) - 2 * np.log1p(np.exp(-np.abs(axis)))
        return self.distribution.log_density(self.lower + np.exp(axis)) + axis

    def stated_log_density(self, scale: np.ndarray) -> np.ndarray:
        """Of the scale's `power`, up to a constant. Rounding may have taken it past a bound."""
        return self.distribution.log_density(np.clip(scale**self.power, *self.distribution.bounds))

    def log_density_slope(self, axis: np.ndarray) -> np.ndarray:
        if self._range < math.inf:
            return -np.tanh(axis / 2)
        excess = np.exp(axis)
        return 1 + excess * self.distribution.slope(self.lower + excess)

    @functools.cached_property
    def axis_centre(self) -> float:
        """At an exponential's mean, and the same quantile of any other with no upper bound."""
        if self._range < math.inf:
            return 0.0
        return float(self.axis(self.quantile(np.array(1 - 1 / math.e))))

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        """The scale, at those quantiles of its power."""
        return self.distribution.quantile(levels, self.lower) ** (1 / self.power)

    @property
    def _range(self) -> float:
        return self.distribution.bounds[1] - self.lower

    def _excess(self, axis: np.ndarray) -> np.ndarray:
        return np.exp(axis) if self._range == math.inf else self._range * special.expit(axis)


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
    family: str,
    parameters: Sequence[Parameter],
    override: Any,
    default_means: Sequence[float],
    stated: Mapping[str, Distribution] = {},
    unit: float = 1.0,
) -> list[ScalePrior]:
    """`prior_override` sets those of sigma and the CV alone. `unit` is sigma's, to autoscale by."""
    if not any(parameter.scale.lower() in _CHOICES for parameter in parameters):
        check_override(override, (), f"the {family} family")
    priors = []
    for own, mean in zip(parameters, default_means, strict=True):
        has_fields = own.scale.lower() in _CHOICES
        prior = _read(own, override, mean) if has_fields else _default(own, mean)
        if own.key in stated:
            if not prior.is_default:
                raise ValueError(f"prior and prior_override both give {own.key} a prior. Keep one.")
            prior = stated_prior(own, stated[own.key], unit, prior.start)
        priors.append(prior)
    return priors


def stated_prior(
    parameter: Parameter, given: Distribution, unit: float, start: float | None = None
) -> ScalePrior:
    key, is_on_scale = parameter.key, parameter.key == parameter.scale
    if given.kind not in SHAPES:
        raise ValueError(f"{given} is no prior for {key!r}.")
    if given.autoscale and parameter.power != 2:
        raise ValueError(f"{key} has no units, so its prior takes no autoscale.")
    distribution = given.in_units(unit)
    lower = max(parameter.least, distribution.bounds[0])
    if distribution.mass_above(lower) < 1e-12:
        raise ValueError(
            f"{key} must be over {lower:g}, but its prior {given} is all but wholly below."
        )
    description = f"{key} {given}" + f", cut off below {lower:g}" * (lower > distribution.bounds[0])
    if given.autoscale:
        description += f": a scale of {distribution.scale:.3g}"
    return ScalePrior(
        distribution, description, lower, 1.0 if is_on_scale else float(parameter.power), start
    )


def _default(parameter: Parameter, mean: float, start: float | None = None) -> ScalePrior:
    # A constant response has no spread, which is reported once the priors are known.
    distribution = parameter.default or Distribution("exponential", "positive", (1.0,), 0.0, mean)
    text = f"exponential, mean {mean:.4g}"
    if parameter.default:
        text = f"{distribution}, cut off below {parameter.least:g}"
    description = f"{parameter.scale} {text} (default)"
    return ScalePrior(distribution, description, parameter.least, 1.0, start, is_default=True)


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
        lower, power = numbers.get(other_key, 0.0), 2.0 if quantity == "sigma2" else 1.0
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
        return ScalePrior(uniform(lower, upper), description, lower, power, start)
    tail = numbers.get(other_key, _DEFAULT_TAIL_PROBABILITY)
    if not 0 < tail < 1:
        raise ValueError(f"{other_key} must be between 0 and 1, not {tail:g}.")
    if shape == "exponential":
        title, distribution = shape, exponential(-upper / math.log(tail))
    else:
        title, distribution = "half-Cauchy", cauchy(0, upper * math.tan(math.pi * tail / 2))
    return ScalePrior(
        distribution, f"{name} {title}, P({name} > {upper:g}) = {tail:g}", start=start
    )
