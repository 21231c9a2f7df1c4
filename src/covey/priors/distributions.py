"""The distributions that users give as priors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.errors import check_number
from covey.priors.shapes import SHAPES

# Squares of numbers outside this range leave float64 too little room.
_SIZES = (1e-100, 1e100)


@dataclass(frozen=True, repr=False)
class Distribution:
    """A prior. Get one from a function of `covey.priors`, such as `normal`.

    Examples
    --------
    >>> covey.priors.student_t(4, 0, 2.5)
    student_t(4, 0, 2.5)
    """

    # A number is `location + scale * x`, where x has one of the SHAPES, with these `shapes`.
    text: str
    kind: str
    shapes: tuple[float, ...]
    location: float = 0.0
    scale: float = 1.0
    autoscale: bool = False

    def __repr__(self) -> str:
        return self.text

    @property
    def is_normal(self) -> bool:
        return self.kind == "normal"

    @property
    def bounds(self) -> tuple[float, float]:
        lower, upper = SHAPES[self.kind].bounds
        return self.location + self.scale * lower, self.location + self.scale * upper

    def in_units(self, unit: float) -> "Distribution":
        """With any autoscaling done."""
        return replace(self, scale=self.scale * unit, autoscale=False) if self.autoscale else self

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Up to a constant."""
        shape, standard = SHAPES[self.kind], (values - self.location) / self.scale
        if shape.bounds[0] == -np.inf:
            return shape.log_density(standard, *self.shapes)
        inside = np.minimum(np.maximum(standard, shape.bounds[0]), shape.bounds[1])
        return np.where(inside == standard, shape.log_density(inside, *self.shapes), -np.inf)

    def slope(self, values: np.ndarray) -> np.ndarray:
        standard = (values - self.location) / self.scale
        return SHAPES[self.kind].slope(standard, *self.shapes) / self.scale

    def mass_above(self, value: float) -> float:
        shape = SHAPES[self.kind]
        standard = np.clip((value - self.location) / self.scale, *shape.bounds)
        return float(shape.above(standard, *self.shapes))

    def quantile(self, levels: Any, lower: float = -np.inf) -> np.ndarray:
        """If it is cut off below `lower`."""
        above = (1 - np.asarray(levels)) * self.mass_above(lower)
        return self.location + self.scale * SHAPES[self.kind].with_above(above, *self.shapes)


def normal(mean: float, sd: float, *, autoscale: bool = False) -> Distribution:
    """The normal distribution.

    Parameters
    ----------
    mean, sd
        Its centre and standard deviation.
    autoscale
        Read the scale per sd of the predictor; and, for the identity link, in sds of the outcome.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.normal(0, 2.5, autoscale=True)
    normal(0, 2.5, autoscale=True)
    """
    return _symmetric("normal", "normal", autoscale, mean=mean, sd=sd)


def student_t(df: float, mean: float, scale: float, *, autoscale: bool = False) -> Distribution:
    """Student's t distribution, whose heavy tails let a large effect through.

    Parameters
    ----------
    df
        Its degrees of freedom: at least 1.
    mean, scale
        Its centre and scale.
    autoscale
        As for `normal`.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.student_t(4, 0, 2.5)
    student_t(4, 0, 2.5)
    """
    if check_number("student_t's df", df) < 1:
        raise ValueError(f"student_t's df must be at least 1, not {df:g}.")
    return _symmetric("student_t", "t", autoscale, df=df, mean=mean, scale=scale)


def cauchy(mean: float, scale: float, *, autoscale: bool = False) -> Distribution:
    """The Cauchy distribution: Student's t with one degree of freedom.

    Parameters
    ----------
    mean, scale
        Its centre and scale.
    autoscale
        As for `normal`.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.cauchy(0, 2.5)
    cauchy(0, 2.5)
    """
    return replace(_symmetric("cauchy", "t", autoscale, mean=mean, scale=scale), shapes=(1.0,))


def laplace(mean: float, scale: float, *, autoscale: bool = False) -> Distribution:
    """The Laplace, or double exponential, distribution.

    Parameters
    ----------
    mean, scale
        Its centre, and the mean distance from that.
    autoscale
        As for `normal`.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.laplace(0, 1)
    laplace(0, 1)
    """
    return _symmetric("laplace", "laplace", autoscale, mean=mean, scale=scale)


def exponential(mean: float) -> Distribution:
    """The exponential distribution.

    Parameters
    ----------
    mean
        Its mean, which is 1 over the rate that rstanarm and brms take.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.exponential(0.5)
    exponential(mean=0.5)
    """
    (mean,) = _checked("exponential", mean=mean)
    return Distribution(f"exponential(mean={mean:g})", "positive", (1.0,), 0.0, mean)


def gamma(shape: float, rate: float) -> Distribution:
    """The gamma distribution.

    Parameters
    ----------
    shape, rate
        Its mean is the first over the second.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.gamma(2, 0.1)
    gamma(2, 0.1)
    """
    shape, rate = _checked("gamma", shape=shape, rate=rate)
    return Distribution(_call("gamma", shape, rate), "positive", (shape,), 0.0, 1 / rate)


def uniform(lower: float, upper: float) -> Distribution:
    """The uniform distribution.

    Parameters
    ----------
    lower, upper
        Its bounds.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.uniform(0, 10)
    uniform(0, 10)
    """
    lower, upper = _checked("uniform", ("lower", "upper"), lower=lower, upper=upper)
    if not lower < upper:
        raise ValueError(f"uniform's lower must be below its upper, not {lower:g} and {upper:g}.")
    return Distribution(_call("uniform", lower, upper), "uniform", (), lower, upper - lower)


def lkj(eta: float) -> Distribution:
    """The distribution of Lewandowski, Kurowicka and Joe, for a correlation matrix.

    No model of Covey's has such a matrix yet.

    Parameters
    ----------
    eta
        1 makes all matrices equally likely, and more favours weak correlations.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.lkj(2)
    lkj(2)
    """
    (eta,) = _checked("lkj", eta=eta)
    return Distribution(_call("lkj", eta), "lkj", (eta,))


def dirichlet(concentration: float | Sequence[float]) -> Distribution:
    """The Dirichlet distribution, for the probabilities of an ordinal outcome's levels.

    Parameters
    ----------
    concentration
        One number for all the levels, or one for each. It counts as so many rows of that level.

    Returns
    -------
    Distribution
        For a model's `prior`.

    Examples
    --------
    >>> covey.priors.dirichlet([1, 2, 1])
    dirichlet([1, 2, 1])
    """
    given = np.ravel(np.asarray(concentration, dtype=object))
    counts = tuple(_checked("dirichlet", concentration=count)[0] for count in given)
    if not counts:
        raise ValueError("dirichlet's concentration is empty.")
    text = ", ".join(f"{count:g}" for count in counts)
    return Distribution(f"dirichlet({f'[{text}]' if counts[1:] else text})", "dirichlet", counts)


def _symmetric(name: str, kind: str, autoscale: Any, **arguments: Any) -> Distribution:
    if not isinstance(autoscale, bool | np.bool_):
        raise TypeError(f"autoscale must be True or False, not {autoscale!r}.")
    *shapes, location, scale = numbers = _checked(name, ("mean",), **arguments)
    text = _call(name, *numbers)[:-1] + ", autoscale=True" * bool(autoscale) + ")"
    return Distribution(text, kind, tuple(shapes), location, scale, bool(autoscale))


def _checked(function: str, signed: Sequence[str] = (), /, **arguments: Any) -> list[float]:
    """All but the `signed` ones must be positive."""
    for name, value in arguments.items():
        label, least = f"{function}'s {name}", -_SIZES[1] if name in signed else _SIZES[0]
        if check_number(label, value) <= 0 and name not in signed:
            raise ValueError(f"{label} must be positive, not {value:g}.")
        if not least <= value <= _SIZES[1]:
            raise ValueError(f"{label} must be from {least:g} to {_SIZES[1]:g}, not {value:g}.")
    return [float(value) for value in arguments.values()]


def _call(name: str, *numbers: float) -> str:
    return f"{name}({', '.join(f'{number:g}' for number in numbers)})"
