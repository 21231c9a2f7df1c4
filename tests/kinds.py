"""Every kind of row that the registry's families have, with outcomes and likelihoods for each."""

import numpy as np
import pytest
from scipy import special, stats

from covey.families.base import Outcome
from covey.families.registry import FAMILIES

EVERY_FAMILY = [make(link) for make in FAMILIES.values() for link in make().links]
KINDS = [(f, counts) for f in EVERY_FAMILY for counts in {False, f.counts_successes}]
every_family = pytest.mark.parametrize("family", EVERY_FAMILY, ids=str)
every_kind = pytest.mark.parametrize(("family", "counts"), KINDS, ids=str)


def outcome_of(family, counts, rows, rng):
    trials = rng.integers(0, 30, rows).astype(float) if counts else None
    if family.counts_successes:
        y = np.floor(rng.random(rows) * (2 if trials is None else trials + 1))
    else:
        eta = np.full(rows, family.link_function.predictor(2.0 if family.is_discrete else 0.7))
        y = 1.0 * family.simulate(rng, eta, None, *[0.5] * len(family.parameters))
    return Outcome(family, y, trials, rng.normal(0, 0.1, rows))


def with_extras(outcome, coefficients):
    """Followed by the logs of the parameters that the outcome's rows take."""
    count = outcome.packed().likelihood.extras
    extras = np.random.default_rng(0).uniform(-2, 4, (len(coefficients), count))
    return np.hstack([coefficients, extras])


def expected(outcome, eta, *extras):
    """Each row's log likelihood at a scale of 1, up to a constant, and its slope.

    Where SciPy has a form that holds in the far tails, that; else the family's NumPy twin.
    """
    y, family = outcome.y, outcome.family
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
    values = extras or [1.0] * len(family.parameters)
    return family.log_density(outcome, eta, *values), outcome.derivatives(eta, *extras)[0]


def reach(family):
    """How far the linear predictor can go before the likelihood itself overflows."""
    return 300 if family.link in ("log", "cloglog") else 1e5
