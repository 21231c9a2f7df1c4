"""Rows that take extras, in closed forms that hold far into the tails.

Each gives the normalised log density, its slope in eta, and its slopes in the extras' coordinates:
the cuts themselves, or the logs of other parameters. `test_distributions.py` ties them to SciPy's.
"""

import numpy as np
from scipy import special, stats

LATENT = {"logit": stats.logistic, "probit": stats.norm}


def negative_binomial(outcome, eta, theta):
    y, odds = outcome.y, eta - np.log(theta)
    value = special.gammaln(y + theta) - special.gammaln(theta) - special.gammaln(y + 1)
    value = value + y * special.log_expit(odds) + theta * special.log_expit(-odds)
    slope = y * special.expit(-odds) - theta * special.expit(odds)
    rise = special.digamma(y + theta) - special.digamma(theta) + special.log_expit(-odds)
    return value, slope, theta * rise - slope


def student_t(outcome, eta, sigma2, nu):
    gap = outcome.y - eta
    slope = (nu + 1) * gap / (nu * sigma2 + gap**2)
    of_scale = (slope * gap - 1) / 2
    rise = special.digamma((nu + 1) / 2) - special.digamma(nu / 2) - np.log1p(gap**2 / nu / sigma2)
    return stats.t.logpdf(gap, nu, scale=sigma2**0.5), slope, of_scale, of_scale + nu * rise / 2


def beta(outcome, eta, kappa):
    def side(log_shape, log_y):
        shape = np.exp(log_shape)
        value = (shape - 1) * log_y + log_shape - special.gammaln(shape + 1)
        return value, 1 + shape * (log_y - special.digamma(shape + 1))

    whole = special.gammaln(kappa), kappa * special.digamma(kappa)
    return _of_two_shapes(side, eta, kappa, np.log(outcome.y), np.log1p(-outcome.y), whole)


def beta_binomial(outcome, eta, kappa):
    def side(log_shape, count):
        shape, least = np.exp(log_shape), np.maximum(count, 1)
        value = special.gammaln(shape + least) - special.gammaln(shape + 1)
        slope = (count > 0) + shape * (special.digamma(shape + least) - special.digamma(shape + 1))
        return value + (count > 0) * log_shape - special.gammaln(count + 1), slope

    whole = [-part for part in side(np.log(kappa), outcome.trials_or_ones)]
    return _of_two_shapes(side, eta, kappa, outcome.y, outcome.trials_or_ones - outcome.y, whole)


def _of_two_shapes(side, eta, kappa, first, second, whole):
    """`side` gives a shape's terms and their slope in its log, and `whole` those of kappa alone."""
    up = side(np.log(kappa) + special.log_expit(eta), first)
    down = side(np.log(kappa) + special.log_expit(-eta), second)
    slope = up[1] * special.expit(-eta) - down[1] * special.expit(eta)
    return up[0] + down[0] + whole[0], slope, up[1] + down[1] + whole[1]


def ordinal(outcome, eta, *cuts):
    y = outcome.y
    value, of_lower, of_upper = interval(outcome.family.link, *ends(y, eta, cuts))
    of_cuts = [(y == at) * of_upper + (y == at + 1) * of_lower for at in range(len(cuts))]
    return value, -of_lower - of_upper, *of_cuts


def ends(y, eta, cuts):
    """Of the latent errors that give each row its level."""
    levels = [y == at for at in range(len(cuts) + 1)]
    return np.select(levels, [-np.inf, *cuts]) - eta, np.select(levels, [*cuts, np.inf]) - eta


def interval(link, lower, upper):
    """Its log probability, and the slopes in its ends. It is mirrored into the upper tail."""

    def hazard(x):
        return (
            special.expit(x) if link == "logit" else (2 / np.pi) ** 0.5 / special.erfcx(x / 2**0.5)
        )

    log_cdf = special.log_expit if link == "logit" else special.log_ndtr
    is_mirrored = lower + upper < 0
    near, far = np.where(is_mirrored, -upper, lower), np.where(is_mirrored, -lower, upper)
    log_near = log_cdf(-near)
    fall = log_cdf(-far) - log_near
    share = -np.expm1(fall)
    of_near, of_far = hazard(near) / share, hazard(np.minimum(far, 1e100)) * np.exp(fall) / share
    slopes = -np.where(is_mirrored, of_far, of_near), np.where(is_mirrored, of_near, of_far)
    return log_near + np.log(share), *slopes


def unnormalised(outcome, point):
    """The compiled row's value and slopes, in eta and its own extras: (1 + those, rows).

    It is the closed form, less the terms that hold no eta and are summed apart.
    """
    family, (eta, *own) = outcome.family, point
    if family.has_cuts:
        sign, (cut, gap) = np.where(outcome.y > 0, 1, -1), own
        lower, is_inner = sign * (cut - eta), gap < 1e100
        value, low, high = interval(family.link, lower, np.where(is_inner, lower + gap, np.inf))
        apart = (0, 0)
        if family.link == "logit":
            apart = np.log(-np.expm1(-gap)), np.exp(-gap) / -np.expm1(-gap)
        slope = sign * (low + high)
        return value - apart[0], np.array([-slope, slope, high - apart[1]])
    value, *slopes = FORMS[family.name](outcome, eta, *np.exp(own))
    x, y = np.exp(own[-1]), outcome.y if outcome.trials is None else outcome.trials
    if family.name == "student_t":
        rise = x * (special.digamma((x + 1) / 2) - special.digamma(x / 2)) / 2
        apart = -special.betaln(x / 2, 0.5) - sum(own) / 2, [-0.5, rise - 0.5]
    elif family.name == "beta":
        remainder = special.gammaln(x) - (x - 0.5) * own[0] + x
        apart = remainder, [x * (special.digamma(x) - own[0]) + 0.5]
    else:
        sign, y = (1, y) if family.name == "negative_binomial" else (-1, outcome.trials_or_ones)
        rise = x * (special.digamma(x + y) - special.digamma(x))
        apart = sign * (special.gammaln(x + y) - special.gammaln(x)), [sign * rise]
    slopes[1:] = [whole - part for whole, part in zip(slopes[1:], apart[1], strict=True)]
    return value - apart[0], np.array(slopes)


class Levels:
    """An ordinal outcome's positions, with the methods of a SciPy distribution."""

    def __init__(self, link, eta, cuts):
        self.link, self.eta, self.cuts = link, np.asarray(eta), cuts

    def logpmf(self, y):
        return interval(self.link, *ends(np.asarray(y), self.eta, self.cuts))[0]

    def cdf(self, y):
        return LATENT[self.link].cdf(ends(y, self.eta, self.cuts)[1])

    def pmf(self, y):
        return self.cdf(y) - LATENT[self.link].cdf(ends(y, self.eta, self.cuts)[0])

    def shares(self):
        """With a last axis for the levels."""
        return np.stack([self.pmf(np.array(at)) for at in range(len(self.cuts) + 1)], axis=-1)

    def rvs(self, random_state):
        latent = LATENT[self.link].rvs(self.eta, random_state=random_state)
        return sum(1 * (latent > cut) for cut in self.cuts)


FORMS = {
    form.__name__: form for form in (negative_binomial, student_t, beta, beta_binomial, ordinal)
}
