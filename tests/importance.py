"""A small study's posterior and leave-one-out densities, by reweighting draws from its prior."""

import numpy as np
from scipy import special, stats

from covey import priors

# Each of Covey's priors, with SciPy's twin.
TWINS = {
    "normal": (priors.normal(0.3, 0.7), stats.norm(0.3, 0.7)),
    "t": (priors.student_t(3, 0.5, 0.4), stats.t(3, 0.5, 0.4)),
    "cauchy": (priors.cauchy(0, 2.5), stats.cauchy(0, 2.5)),
    "spike": (priors.cauchy(0, 0.01), stats.cauchy(0, 0.01)),
    "laplace": (priors.laplace(-0.5, 0.6), stats.laplace(-0.5, 0.6)),
    "exponential": (priors.exponential(0.8), stats.expon(0, 0.8)),
    "gamma": (priors.gamma(0.5, 1), stats.gamma(0.5)),
    "uniform": (priors.uniform(-1, 0.5), stats.uniform(-1, 1.5)),
    "narrow": (priors.uniform(1, 1.001), stats.uniform(1, 0.001)),
}


class Reweighted:
    """`logs` is (draws, rows): the log density of one unit of each row."""

    def __init__(self, logs, weights=1.0, is_survey=False):
        weights = weights * np.ones(logs.shape[1])
        if is_survey:
            weights = weights * weights.sum() / (weights @ weights)
        self.logs, self.leaving, self.total = logs, weights if is_survey else 1, logs @ weights
        self.shares = special.softmax(self.total)

    def worst_error(self, truth, found, ess):
        """In standard errors, of the first two moments of each column's place in the posterior."""
        errors = []
        for drawn, own in zip(np.asarray(truth).T, np.asarray(found).T, strict=True):
            order = np.argsort(drawn)
            below = np.append(0, np.cumsum(self.shares[order]))
            places, others = (below[np.searchsorted(drawn[order], at)] for at in (drawn, own))
            for power in (1, 2):
                values = (places - 0.5) ** power
                centre = self.shares @ values
                variance = (self.shares**2 + self.shares / ess) @ (values - centre) ** 2
                errors.append((np.mean((others - 0.5) ** power) - centre) / variance**0.5)
        return np.abs(errors).max()

    def loo(self):
        without = self.total[:, None] - self.leaving * self.logs
        return special.logsumexp(without + self.logs, axis=0) - special.logsumexp(without, axis=0)


def process(squares, rng):
    """A draw of h for each matrix of scaled squared distances."""
    roots = np.linalg.cholesky(np.exp(-squares) + 1e-9 * np.eye(squares.shape[1]))
    return (roots @ rng.normal(size=(*squares.shape[:2], 1)))[..., 0]


def coefficients(level, slope, x, weights, count, rng):
    """The raw intercept and the slope, from the TWINS of these names."""
    levels, slopes = (TWINS[name][1].rvs(count, random_state=rng) for name in (level, slope))
    return np.column_stack([levels - slopes * np.average(x, weights=weights), slopes])
