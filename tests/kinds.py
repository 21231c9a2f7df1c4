"""Every kind of row that the registry's families have, with outcomes and likelihoods for each."""

from dataclasses import replace

import numpy as np
import pytest
from closed_forms import FORMS
from scipy import special, stats

from covey.families.base import Outcome
from covey.families.registry import FAMILIES

EVERY_FAMILY = [make(link) for make in FAMILIES.values() for link in make().links]
KINDS = [(f, counts) for f in EVERY_FAMILY for counts in {False, f.counts_successes}]
# With one trial in every row, nothing could tell a beta-binomial's kappa, and a fit is refused.
FITTED_KINDS = [(f, counts) for f, counts in KINDS if counts or f.name != "beta_binomial"]
WITH_EXTRAS = [family for family in EVERY_FAMILY if family.name in FORMS]
every_family = pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
every_kind = pytest.mark.parametrize(("family", "counts"), KINDS, ids=str)
every_fitted_kind = pytest.mark.parametrize(("family", "counts"), FITTED_KINDS, ids=str)


def outcome_of(family, counts, rows, rng):
    trials = rng.integers(0, 30, rows).astype(float) if counts else None
    if family.counts_successes:
        y = np.floor(rng.random(rows) * (2 if trials is None else trials + 1))
    elif family.has_cuts:
        family, y = replace(family, levels=(0, 1, 2, 3)), 1.0 * rng.integers(0, 4, rows)
    else:
        eta = np.full(rows, family.link_function.predictor(2.0 if family.is_discrete else 0.7))
        y = 1.0 * family.simulate(rng, eta, None, *[0.5] * len(family.parameters))
    return Outcome(family, y, trials, rng.normal(0, 0.1, rows))


def left_side(family):
    """Of a formula, and the trials that it gives: one, unless the family needs more."""
    return ("cbind(y, 6 - y)", 6) if family.name == "beta_binomial" else ("y", 1)


def coordinates_of(outcome, count):
    """Of the extras that the outcome's rows take: cuts, or the logs of other parameters."""
    family, rng = outcome.family, np.random.default_rng(0)
    if family.has_cuts:
        return np.cumsum(np.exp(rng.uniform(-4, 1.5, (count, len(family.levels) - 1))), axis=1) - 2
    return rng.uniform(-2, 4, (count, outcome.packed().extras))


def values_of(family, coordinates):
    return coordinates if family.has_cuts else np.exp(coordinates)


def with_extras(outcome, coefficients, coordinates=None):
    """Followed by the extras, as the outcome's rows take them."""
    coordinates = coordinates_of(outcome, len(coefficients)) if coordinates is None else coordinates
    arguments = outcome.family.arguments(values_of(outcome.family, coordinates))
    return np.hstack([coefficients, arguments])


def plain_coordinates(outcome):
    """One point of them: parameters of 1, or cuts that are 1 apart."""
    count = coordinates_of(outcome, 1).size
    return np.arange(count)[None] - 1.0 if outcome.family.has_cuts else np.zeros((1, count))


def expected(outcome, eta, *extras):
    """Each row's log likelihood at a scale of 1, up to a constant, and its slope.

    Then any slopes in the extras' coordinates. All are in forms that hold in the far tails.
    """
    y, family = outcome.y, outcome.family
    if family.name in FORMS:
        return FORMS[family.name](outcome, eta, *extras)
    failures = (1 if outcome.trials is None else outcome.trials) - y
    if family.link == "logit" and family.counts_successes:
        value = y * special.log_expit(eta) + failures * special.log_expit(-eta)
        return value, y * special.expit(-eta) - failures * special.expit(eta)
    if family.link == "probit":
        up, down = (np.sqrt(2 / np.pi) / special.erfcx(-side / 2**0.5) for side in (eta, -eta))
        value = y * special.log_ndtr(eta) + failures * special.log_ndtr(-eta)
        return value, y * up - failures * down
    if family.link == "cloglog":
        up, down = stats.gumbel_l.logcdf(np.maximum(eta, -600)), stats.gumbel_l.logsf(eta)
        up, hazard = up + np.minimum(eta + 600, 0), np.exp(eta)
        return y * up + failures * down, y * np.exp(eta - hazard - up) - failures * hazard
    mean = family.mean(eta)
    if family.name == "poisson":
        return stats.poisson.logpmf(y, mean) - stats.poisson.logpmf(y, np.maximum(y, 1)), y - mean
    if family.name == "gamma":
        return stats.expon.logpdf(y, scale=mean) - stats.expon.logpdf(y, scale=y), y / mean - 1
    if family.name == "gaussian":
        growth = {"identity": 1, "log": mean, "inverse": -(mean**2)}[family.link]
        return stats.norm.logpdf(y, mean) - stats.norm.logpdf(0), (y - mean) * growth
    raise NotImplementedError(f"Add a closed form for {family} here.")


def reach(family):
    """How far the linear predictor can go before the likelihood itself overflows."""
    return 300 if family.link in ("log", "cloglog") else 1e5
