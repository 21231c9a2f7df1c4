"""The Poisson family: counts whose variance is their mean."""

from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.logit_normal import logit_normal
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill
from covey.families.base import Family, Outcome, Pair
from covey.families.response import Response
from covey.linalg.repeats import Repeats

# NumPy's Poisson sampler stops near here, where the noise is a billionth of the mean.
_LARGEST_MEAN = 1e18
# Successes in so many trials are Poisson, to rounding.
_TRIALS = 2.0**60


def poisson(link: str = "log") -> Family:
    """Counts whose variance is their mean.

    For a rate, add ``offset(log(exposure))`` to the formula.

    Parameters
    ----------
    link
        Only "log".

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> data = {"y": [1, 0, 3, 4, 6, 9], "x": [0, 1, 2, 3, 4, 5]}
    >>> fit = covey.glm_cmcmc("y ~ x", data, covey.poisson(), seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'x']
    """
    return Poisson(link)


def counts_of(response: Response, family: str) -> np.ndarray:
    advice = " For a rate, model the count with offset(log(exposure))."
    return response.whole(family, response.numbers(family), "counts", advice)


def poisson_draws(rng: np.random.Generator, means: np.ndarray) -> np.ndarray:
    return np.where(means < _LARGEST_MEAN, rng.poisson(np.fmin(means, _LARGEST_MEAN)), means)


@inlined
def poisson_log(gap: Vector, count: Vector, at_least_one: Vector) -> Row:
    """`gap` is eta - log(at_least_one): centred so, counts in the billions do not cancel."""
    excess = at_least_one * maths.expm1(gap)
    return count * gap - excess, fill(1.0), (count - at_least_one) - excess


class Poisson(Family):
    name, links, is_discrete = "poisson", ("log",), True
    counts_events, adds_exposures, overdispersed = True, True, "negative_binomial"

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        return Outcome(self, counts_of(response, self.name), None, offset)

    def observations(self, outcome: Outcome) -> float:
        return max(outcome.total(), outcome.total(outcome.y))

    def constant_predictor(self, outcome: Outcome) -> float:
        return outcome.log_rate(outcome.total(outcome.y) + 0.5)

    def rows(self, outcome: Outcome) -> PackedRows:
        at_least_one = np.maximum(outcome.y, 1.0)
        shift = outcome.shift - np.log(at_least_one)
        return PackedRows.of(RowLikelihood(poisson_log), shift, outcome.y, at_least_one)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        mean = np.exp(np.minimum(eta, 300))
        return outcome.y - mean, mean

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        return outcome.y * eta - np.exp(eta) - special.gammaln(outcome.y + 1)

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        return special.pdtr(outcome.y, np.exp(eta))

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        return poisson_draws(rng, np.exp(eta))

    def third_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, curvatures: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        return curvatures * np.exp(reach)

    def merged(self, outcome: Outcome, repeats: Repeats, one_each: Outcome) -> Outcome:
        base, gaps = one_each.shift, None
        if outcome.offset is not None and one_each.offset is not None:
            gaps = np.exp(outcome.offset - one_each.offset[repeats.places])
        return Outcome(self, repeats.sums(outcome.y), None, base + np.log(repeats.sums(gaps)))

    def moments(self, outcome: Outcome, eta: np.ndarray) -> tuple[np.ndarray, ...]:
        mean, ones = np.exp(eta), np.ones(len(eta))
        return mean, mean, ones, ones

    def integrated_likelihood(
        self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray | None, derivatives: int
    ) -> list[np.ndarray]:
        if sds is None:
            slopes, means = self.derivatives(outcome, eta)
            return [outcome.y * eta - means, slopes, means][: derivatives + 1]
        found = logit_normal(eta - np.log(_TRIALS), sds, outcome.y, np.array(_TRIALS))
        found[0] += outcome.y * np.log(_TRIALS)
        return list(found[: derivatives + 1])

    def log_normaliser(self, outcome: Outcome) -> np.ndarray:
        return -special.gammaln(outcome.y + 1)

    def first_guess(self, outcome: Outcome) -> tuple[np.ndarray, ...]:
        """Each row's rate, drawn a little to that of all."""
        usual = outcome.shift + self.constant_predictor(outcome)
        eta = np.log(outcome.y + 2) - np.logaddexp(0, np.log(2) - usual)
        return eta, *self.derivatives(outcome, eta)
