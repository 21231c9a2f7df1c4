"""Posteriors by quadrature, from densities written with SciPy alone."""

import numpy as np
from closed_forms import LATENT, Levels
from scipy import optimize, special, stats

MEANS = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": stats.gumbel_l.cdf,
    "log": np.exp,
    "identity": lambda eta: eta,
    "inverse": lambda eta: 1 / eta,
}


def values_at(family, scale):
    """The family's own parameters at a scale: sigma, the CV, or 1 / sqrt of theta or kappa.

    A t has 4 degrees of freedom, and an ordinal outcome four levels.
    """
    if family.has_cuts:
        return [-1.3, -0.4, 0.9]
    return [4.0 if own.name == "nu" else scale**own.power for own in family.parameters]


def distribution(family, eta, scale=None, trials=1, values=None):
    """Row by row, at a scale or at the `values` of the family's own parameters."""
    values = values_at(family, scale) if values is None else values
    if family.name == "ordinal":
        return Levels(family.link, eta, values)
    mean = MEANS[family.link](eta)
    if family.name == "binomial":
        return stats.binom(trials, mean)
    if family.name == "poisson":
        return stats.poisson(mean)
    if family.name == "gaussian":
        return stats.norm(mean, values[0] ** 0.5)
    if family.name == "student_t":
        return stats.t(values[1], mean, values[0] ** 0.5)
    if family.name == "gamma":
        return stats.gamma(values[0], scale=mean / values[0])
    if family.name == "negative_binomial":
        return stats.nbinom(values[0], 1 / (1 + mean / values[0]))
    if family.name == "beta":
        return stats.beta(values[0] * mean, values[0] * special.expit(-eta))
    if family.name == "beta_binomial":
        return stats.betabinom(trials, values[0] * mean, values[0] * special.expit(-eta))
    raise NotImplementedError(f"Add SciPy's twin of {family} here.")


def log_likelihood(family, eta, y, scale=None, trials=1, values=None):
    values = values_at(family, scale) if values is None else values
    found = distribution(family, eta, None, trials, values)
    logs = found.logpmf(y) if family.is_discrete else found.logpdf(y)
    # Past this theta or kappa SciPy's terms cancel, and the limit's is as near as they are.
    if family.name == "negative_binomial":
        return np.where(values[0] > 1e10, stats.poisson.logpmf(y, np.exp(eta)), logs)
    if family.name == "beta_binomial":
        return np.where(values[0] > 1e10, stats.binom.logpmf(y, trials, special.expit(eta)), logs)
    return logs


def simulate(family, eta, rng, scale=None, trials=1, values=None):
    y = distribution(family, eta, scale, trials, values).rvs(random_state=rng)
    # A share within rounding of 0 or 1 is the nearest number that is not.
    return y.clip(1e-300, 1 - 2**-53) if family.name == "beta" else y


def parameters_of(fit):
    """The coefficients' draws, with an intercept of 0 for cuts; and the others, as columns."""
    draws, family = fit.draws.iloc[:, 2:], fit.family
    is_own = draws.columns.str.startswith("cut[") | draws.columns.isin(family.parameter_names)
    coefficients = np.pad(draws.loc[:, ~is_own], ((0, 0), (int(family.has_cuts), 0)))
    return coefficients, list(draws.loc[:, is_own].to_numpy().T[:, :, None])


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
    """Points are (any, parameters): the coefficients, then the log of the scale if there is one.

    A t's end with the log of nu - 1.
    """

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
        weights=1,
    ):
        self.family, self.x, self.y = family, np.asarray(x, float), np.asarray(y)
        self.offset, self.trials, width = offset, trials, self.x.shape[1]
        covariance = prior_var if np.ndim(prior_var) == 2 else prior_var * np.eye(width)
        self.prior = stats.multivariate_normal(prior_mean * np.ones(width), covariance)
        self.scale_prior = override and scale_log_prior(override)
        self.weights = weights
        for mean in default_means[:1]:
            self.scale_prior = stats.expon(scale=mean).logpdf

    def log_density(self, points):
        with np.errstate(all="ignore"):
            coefficients, values, total = self.unpacked(points)
            eta = coefficients @ self.x.T + self.offset
            rows = log_likelihood(self.family, eta, self.y, None, self.trials, values)
            return np.fmax(total + (self.weights * rows).sum(axis=1), -np.inf)

    def unpacked(self, points):
        """The coefficients, the family's own parameters as columns, and the log prior."""
        coefficients, logs = np.split(points, [self.x.shape[1]], axis=1)
        total, values = self.prior.logpdf(coefficients) + logs.sum(axis=1), []
        if self.scale_prior:
            total += self.scale_prior(np.exp(logs[:, 0]))
            values.append(np.exp(self.family.parameters[0].power * logs[:, :1]))
        if self.family.name == "student_t":
            values.append(1 + np.exp(logs[:, 1:]))
            total += stats.gamma.logpdf(values[1][:, 0], 2, scale=10)
        return coefficients, values, total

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

    def on_sobol_points(self, start, size=2**14):
        """For a skewed one, or more axes than a grid allows. Its own weights place a wide t."""
        with np.errstate(invalid="ignore"):
            found = optimize.minimize(lambda at: -self.log_density(at[None])[0], start)
        centre, covariance = found.x, found.hess_inv
        standard = stats.t.ppf(stats.qmc.Sobol(len(start), seed=1).random(size), 4)
        volumes = 1 / stats.t.pdf(standard, 4).prod(axis=1)
        for count in (size // 16, size // 16, size):
            points = centre + standard[:count] @ np.linalg.cholesky(covariance).T
            points, weights = self._weighted(points, volumes[:count])
            centre, covariance = weights @ points, np.atleast_2d(np.cov(points.T, aweights=weights))
        assert 1 / (weights @ weights) > size / 4
        return points, weights

    def _weighted(self, points, volumes):
        logs = self.log_density(points)
        weights = np.exp(logs - logs.max()) * volumes
        return points, weights / weights.sum()


class CutTruth(Truth):
    """An ordinal model. Points are the slopes, the first cut, and the logs of the gaps.

    The levels' probabilities are Dirichlet at the weighted mean of the predictors and the offset.
    """

    def __init__(self, family, x, y, prior_var, concentrations, offset=0, weights=1):
        self.family, self.x, self.y = family, np.asarray(x, float), np.asarray(y)
        self.offset, self.weights, self.trials = offset, weights, 1
        self.sd, self.concentrations = prior_var**0.5, np.asarray(concentrations)

    def unpacked(self, points):
        slopes, first, logs = np.split(points, self.x.shape[1] + np.arange(2), axis=1)
        cuts = np.cumsum(np.hstack([first, np.exp(logs)]), axis=1)
        weights = self.weights * np.ones(len(self.y))
        level = (slopes @ self.x.T + self.offset) @ weights / weights.sum()
        levels = Levels(self.family.link, level, cuts.T)
        total = stats.norm.logpdf(slopes, scale=self.sd).sum(axis=1) + logs.sum(axis=1)
        total += sum((own - 1) * levels.logpmf(at) for at, own in enumerate(self.concentrations))
        total += LATENT[self.family.link].logpdf(cuts - level[:, None]).sum(axis=1)
        return slopes, list(cuts.T[:, :, None]), total


def _product(axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def points_of(fit):
    """The draws in the coordinates of `Truth`."""
    return coordinates(fit.draws.iloc[:, 2:], getattr(fit, "family", None))


def coordinates(parameters, family):
    draws = parameters.copy()
    for parameter in family.parameters if family else ():
        draws[parameter.name] = np.log(draws[parameter.name] - parameter.least) / parameter.power
    if len(cuts := [name for name in draws if name.startswith("cut[")]) > 1:
        draws[cuts[1:]] = np.log(np.diff(draws[cuts]))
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
