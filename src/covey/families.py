"""The families and links: which responses they take, and their likelihoods row by row."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from covey.errors import check_choice, listed

_LINKS = {
    "binomial": ("logit", "probit"),
    "poisson": ("log",),
    "gaussian": ("identity", "log", "inverse"),
    "gamma": ("log",),
}
# Squares of numbers outside this range leave float64 too little room.
LARGEST_SIZE = 1e100


@dataclass(frozen=True)
class Family:
    """A distribution for the response, and the link from its mean to the linear predictor."""

    name: str
    link: str

    def __post_init__(self) -> None:
        check_choice("family", self.name, _LINKS)
        check_choice(f"The {self.name} family's link", self.link, _LINKS[self.name])

    def __repr__(self) -> str:
        return f"{self.name}({self.link!r})"

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The inverse link; for the binomial, the probability of one success."""
        return _INVERSE_LINKS[self.link](eta)


_INVERSE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logit": special.expit,
    "probit": special.ndtr,
    "log": np.exp,
    "identity": np.positive,
    "inverse": np.reciprocal,
}


def binomial(link: str = "logit") -> Family:
    """Binary outcomes or `cbind(successes, failures)`, with the "logit" or "probit" link."""
    return Family("binomial", link)


def poisson(link: str = "log") -> Family:
    """Counts, with the "log" link."""
    return Family("poisson", link)


def gaussian(link: str = "identity") -> Family:
    """Normal errors of variance `sigma2`, with the "identity", "log" or "inverse" link."""
    return Family("gaussian", link)


def gamma(link: str = "log") -> Family:
    """Positive outcomes with shape `alpha` and variance mean^2 / alpha, with the "log" link."""
    return Family("gamma", link)


def as_family(family: Any) -> Family:
    """A family, its name, or its function left uncalled as R allows."""
    if isinstance(family, Family):
        return family
    if any(family is function for function in (binomial, poisson, gaussian, gamma)):
        return family()
    name = check_choice("family", family.lower() if isinstance(family, str) else family, _LINKS)
    return Family(name, _LINKS[name][0])


@dataclass(frozen=True)
class Outcome:
    """A valid response. `trials` is None except for binomial counts, where `y` is successes."""

    family: Family
    y: np.ndarray
    trials: np.ndarray | None = None
    offset: np.ndarray | None = None

    def __getitem__(self, rows: slice | np.ndarray) -> "Outcome":
        trials, offset = (None if v is None else v[rows] for v in (self.trials, self.offset))
        return Outcome(self.family, self.y[rows], trials, offset)

    @property
    def shift(self) -> np.ndarray | float:
        return 0.0 if self.offset is None else self.offset

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's slope and downward curvature in `eta`, at a scale parameter of 1.

        Where the likelihood is not log-concave, the curvature is its expectation.
        """
        y, trials = self.y, 1.0 if self.trials is None else self.trials
        name, link = self.family.name, self.family.link
        if link == "logit":
            odds = np.exp(-np.abs(eta))
            likelier = 1 / (1 + odds)
            rarer = odds * likelier
            rate = 0.5 + np.copysign(0.5 - rarer, eta)
            return y - trials * rate, trials * rarer * likelier
        if link == "probit":
            if self.trials is None:
                sign = 2 * y - 1
                slope, curvature = _probit_derivatives(sign * eta)
                return sign * slope, curvature
            (up, up_bend), (down, down_bend) = _probit_derivatives(eta), _probit_derivatives(-eta)
            return y * up - (trials - y) * down, y * up_bend + (trials - y) * down_bend
        if link == "identity":
            return y - eta, np.ones(len(y))
        if link == "inverse":
            mean = 1 / eta
            return (mean - y) * mean**2, mean**4
        if name == "gamma":
            ratio = np.exp(np.minimum(np.log(y) - eta, 300))
            return ratio - 1, ratio
        mean = np.exp(np.minimum(eta, 300))
        return (y - mean, mean) if name == "poisson" else ((y - mean) * mean, mean**2)

    def third_derivative_bound(
        self, eta: np.ndarray, curvatures: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        """A bound on the size of each row's third derivative within `reach` of `eta`.

        For the binomial, Poisson and Gamma families. docs/thinning.md derives it.
        """
        trials = 1.0 if self.trials is None else self.trials
        if self.family.link == "probit":
            successes = self.y * _probit_third_bound(eta - reach)
            return successes + (trials - self.y) * _probit_third_bound(-eta - reach)
        grown = curvatures * np.exp(reach)
        return np.minimum(grown, trials / (6 * 3**0.5)) if self.family.link == "logit" else grown

    def constant_predictor(self) -> float:
        """About the intercept of a fit with no other term, and finite even with no events."""
        y, name, link = self.y, self.family.name, self.family.link
        if name == "binomial":
            trials = len(y) if self.trials is None else self.trials.sum()
            quantile = special.logit if link == "logit" else special.ndtri
            return float(quantile((y.sum() + 0.5) / (trials + 1)) - np.mean(self.shift))
        if link == "identity":
            return float(np.mean(y) - np.mean(self.shift))
        if link == "inverse":
            size = np.abs(y).mean() or 1.0
            return float(math.copysign(1 / size, y.sum()) - np.mean(self.shift))
        if name == "gamma":
            return _log_sum_exp(np.log(y) - self.shift) - math.log(len(y))
        total = y.sum() + 0.5 if name == "poisson" else np.abs(y).sum() or 1.0
        exposure = math.log(len(y)) if self.offset is None else _log_sum_exp(self.offset)
        return math.log(total) - exposure


def _log_sum_exp(values: np.ndarray) -> float:
    return float(values.max() + np.log(np.exp(values - values.max()).sum()))


def _probit_derivatives(margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-margin / math.sqrt(2))
    return hazard, np.clip(hazard * (hazard + margin), 0, 1)


def _probit_third_bound(least_margin: np.ndarray) -> np.ndarray:
    bound = np.full(len(least_margin), 0.3)
    if (far := least_margin > 2).any():
        squares = np.square(least_margin[far])
        bound[far] = squares * np.exp(-squares / 2) / math.sqrt(2 * math.pi)
    return bound


def check_outcome(
    family: Family,
    label: str,
    columns: Sequence[np.ndarray],
    levels: Sequence[Any] | None,
    offset: np.ndarray | None,
    row_name: Callable[[int], str],
) -> Outcome:
    """The response as the family needs it, or an error that names the first row it cannot take."""

    def require(valid: np.ndarray, values: np.ndarray, rule: str, advice: str = "") -> None:
        if not valid.all():
            row = int(valid.argmin())
            raise ValueError(
                f"The {family.name} family needs {rule}, but {label} is {values[row]:.12g} in "
                f"{row_name(row)}.{advice}"
            )

    def counts(values: np.ndarray, rule: str, advice: str = "") -> np.ndarray:
        whole = np.rint(values)  # Counts computed as a proportion times a total are a little off.
        require((whole >= 0) & (np.abs(values - whole) < 1e-7), values, rule, advice)
        return whole

    y = columns[0]
    if family.name != "binomial" and (levels is not None or len(columns) == 2):
        held = "two columns" if levels is None else f"the categories {listed(levels)}"
        raise ValueError(
            f"The response {label} has {held}, but the {family.name} family needs one column of "
            "numbers. For successes and failures, use family='binomial'."
        )
    if levels is not None and len(levels) != 2:
        raise ValueError(
            f"A binomial response needs two levels, but {label} has {len(levels)}: "
            f"{listed(levels)}. Code it as 0 and 1, or True and False."
        )
    if len(columns) == 2:
        successes = counts(y, "successes that are whole numbers from 0")
        advice = " Are there more successes than trials?" if columns[1].min() < 0 else ""
        trials = successes + counts(columns[1], "failures that are whole numbers from 0", advice)
        if not trials.any():
            raise ValueError(f"The response {label} has no trials in any row.")
        return Outcome(family, successes, trials, offset)
    if family.name == "binomial":
        advice = " For counts or proportions, write cbind(successes, failures)."
        require((y == 0) | (y == 1), y, "a response of 0 or 1", advice)
    elif family.name == "poisson":
        advice = " For a rate, model the count with offset(log(exposure))."
        y = counts(y, "counts that are whole numbers from 0", advice)
    elif family.name == "gamma":
        require(y > 0, y, "a positive response")
    require(np.abs(y) < LARGEST_SIZE, y, f"values below {LARGEST_SIZE:g}")
    return Outcome(family, y, None, offset)
