"""Posteriors by quadrature, from densities written with SciPy alone."""

import numpy as np
from scipy import optimize, special, stats

MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": stats.gumbel_l.cdf,
    "log": np.exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
}


def distribution(family, eta, scale=None, trials=1):
    """Row by row. `scale` is sigma, the CV or 1 / sqrt(theta)."""
    mean = MEANS[family.link](eta)
    if family.name == "binomial":
        return stats.binom(trials, mean)
    if family.name == "poisson":
        return stats.poisson(mean)
    if family.name == "gaussian":
        return stats.norm(mean, scale)
    if family.name == "gamma":
        return stats.gamma(scale**-2, scale=mean * scale**2)
    if family.name == "negative_binomial":
        return stats.nbinom(scale**-2, 1 / (1 + mean * scale**2))
    raise NotImplementedError(f"Add SciPy's twin of {family} here.")


def log_likelihood(family, eta, y, scale=None, trials=1):
    if family.name == "negative_binomial":
        # Past this theta SciPy's terms cancel, and the Poisson's is as near as they are.
        near_limit = stats.poisson.logpmf(y, np.exp(eta))
        return np.where(scale < 1e-5, near_limit, distribution(family, eta, scale).logpmf(y))
    found = distribution(family, eta, scale, trials)
    return found.logpmf(y) if family.is_discrete else found.logpdf(y)


def simulate(family, eta, rng, scale=None, trials=1):
    return distribution(family, eta, scale, trials).rvs(random_state=rng)


def scale_log_prior(override):
    """The log density of sigma or the CV, from the definitions in the manual."""
    stem = "sigma" if "sigma_prior" in override else "cv"
    choice = override[f"{stem}_prior"]
    if choice == "uniform_sigma2":
        low, high = override.get("sigma2_lower", 0), override["sigma2_upper"]
        return lambda sigma: stats.uniform.logpdf(sigma**2, low, high - low) + np.log(2 * sigma)
    upper, tail = override[f"{stem}_upper"], override.get(f"{stem}_tail_prob", 0.05)
    if choice.startswith("uniform"):
        low = override.get(f"{stem}_lower", 0)
        return stats.uniform(low, upper - low).logpdf
    unit = stats.expon if choice.startswith("exponential") else stats.halfcauchy
    return unit(scale=upper / unit.isf(tail)).logpdf


class Truth:
    """Points are (any, parameters): the coefficients, then the log of the scale if there is one."""

    def __init__(
        self,
        family,
        x,
        y,
        prior_var,
        override=None,
        prior_mean=0,
        offset=0,
        trials=1,
        default_means=(),
    ):
        self.family, self.x, self.y = family, np.asarray(x, float), np.asarray(y)
        self.offset, self.trials, width = offset, trials, self.x.shape[1]
        covariance = prior_var if np.ndim(prior_var) == 2 else prior_var * np.eye(width)
        self.prior = stats.multivariate_normal(prior_mean * np.ones(width), covariance)
        self.scale_prior = override and scale_log_prior(override)
        for mean in default_means:
            self.scale_prior = stats.expon(scale=mean).logpdf

    def log_density(self, points):
        coefficients, scale = points[:, : self.x.shape[1]], None
        total = self.prior.logpdf(coefficients)
        with np.errstate(all="ignore"):
            if self.scale_prior:
                scale = np.exp(points[:, -1:])
                total = total + self.scale_prior(scale[:, 0]) + points[:, -1]
            eta = coefficients @ self.x.T + self.offset
            rows = log_likelihood(self.family, eta, self.y, scale, self.trials)
        return np.fmax(total + rows.sum(axis=1), -np.inf)

    def on_grid(self, *edges):
        """Points and weights of the midpoint rule between the given edges on each axis."""
        points = _product([(edge[1:] + edge[:-1]) / 2 for edge in edges])
        return self._weighted(points, _product([np.diff(edge) for edge in edges]).prod(axis=1))

    def about_mode(self, start):
        """For a posterior that is not far from normal."""
        with np.errstate(invalid="ignore"):  # A line search may try a point of no density.
            found = optimize.minimize(lambda at: -self.log_density(at[None])[0], start)
        standard = _product([np.linspace(-6, 6, 13)] * len(start))
        standard = standard[np.linalg.norm(standard, axis=1) < 7]
        return self._weighted(found.x + standard @ np.linalg.cholesky(found.hess_inv).T, 1.0)

    def _weighted(self, points, volumes):
        logs = self.log_density(points)
        weights = np.exp(logs - logs.max()) * volumes
        return points, weights / weights.sum()


def _product(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def points_of(fit):
    """The draws in the coordinates of `Truth`."""
    draws = fit.draws.iloc[:, 2:].copy()
    for parameter in fit.family.parameters if hasattr(fit, "family") else ():
        draws[parameter.name] = np.log(draws[parameter.name]) / parameter.power
    return draws.to_numpy()


def worst_error(fit, quadrature, ess=4000):
    """The largest error in a mean or variance, in standard errors at the promised ESS."""
    (points, weights), draws = quadrature, points_of(fit)
    mean = weights @ points
    variance, fourth = weights @ (points - mean) ** 2, weights @ (points - mean) ** 4
    mean_errors = (draws.mean(axis=0) - mean) / np.sqrt(variance / ess)
    squares = np.mean((draws - mean) ** 2, axis=0)
    variance_errors = (squares - variance) / np.sqrt((fourth - variance**2) * 2 / ess)
    return np.abs([mean_errors, variance_errors]).max()


def assert_matches(fit, quadrature, ess=4000):
    assert worst_error(fit, quadrature, ess) < 4
