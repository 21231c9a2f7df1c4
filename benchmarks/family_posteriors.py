"""Covey's posteriors for the further families, written once for both JAX and PyTensor.

They are written as an expert would for NUTS: the design is centred and orthogonal, each coordinate
is unconstrained with a posterior sd of order 1, and what depends on the data alone is computed
beforehand. `ops` is a namespace of array functions.
"""

import formulaic
import numpy as np
import pandas as pd
from family_estimates import cut_names
from scipy import special

from covey.priors import normal

# The normal priors' sds, per sd of a predictor, and of the outcome if the link is the identity.
_SLOPE_SD, _INTERCEPT_SD = 2.5, 10.0


class Posterior:
    """A point holds the rotated slopes, then the `rest`: the intercept or cuts, and any shapes."""

    shapes = ()
    unit = spread = 1.0

    def __init__(self, model):
        y, matrix = formulaic.model_matrix(model.formula, model.data, context={"np": np})
        matrix = matrix.drop(columns="Intercept")
        self.y, self.slopes = y.to_numpy(float)[:, 0], list(matrix.columns)
        self.means, self.sds = matrix.mean().to_numpy(), matrix.std().to_numpy()
        self.design, factor = np.linalg.qr(matrix.to_numpy(float) - self.means)
        self.design, self.to_slopes = np.asfortranarray(self.design), np.linalg.inv(factor)
        self.width, self.family = len(self.slopes), model.family
        self.origin = np.zeros(self.width)
        rest = self.prepare()
        self.origin = np.r_[self.origin, rest]
        self.scale = np.r_[np.ones(self.width), np.full(len(rest), len(self.y) ** -0.5)]
        self.scale[: self.width + 1] *= self.spread

    def prior(self):
        """Covey's `prior=`. The shapes and the cuts keep their defaults."""
        sds = _SLOPE_SD * self.unit / self.sds
        prior = {name: normal(0, sd) for name, sd in zip(self.slopes, sds, strict=True)}
        if not isinstance(self, Ordinal):
            prior["Intercept"] = normal(0, _INTERCEPT_SD * self.unit)
        return prior

    def log_density(self, point, ops):
        point = self.origin + self.scale * point
        rotated, rest = point[: self.width], point[self.width :]
        standard = ops.dot(self.to_slopes * (self.sds / _SLOPE_SD / self.unit)[:, None], rotated)
        return self.given_slopes(rotated, rest, ops) - 0.5 * (standard**2).sum()

    def given_slopes(self, rotated, rest, ops):
        eta = rest[0] + ops.dot(self.design, rotated)
        return self.given_eta(eta, rest, ops) - 0.5 * (rest[0] / _INTERCEPT_SD / self.unit) ** 2

    def draws(self, points):
        """The parameters as Covey reports them."""
        points = self.origin + self.scale * points
        slopes = points[:, : self.width] @ self.to_slopes.T
        rest = self.reported(points[:, self.width :], slopes @ self.means)
        return pd.DataFrame(dict(zip(self.slopes, slopes.T, strict=True)) | rest)

    def reported(self, rest, shift):
        shapes = dict(zip(self.shapes, np.exp(rest[:, 1:]).T, strict=True))
        return {"Intercept": rest[:, 0] - shift} | shapes


def _precision_prior(log_value, ops):
    """The log density of log(value), when 1 / sqrt(value) is exponential with mean 1."""
    return -0.5 * log_value - ops.exp(-0.5 * log_value)


class Cloglog(Posterior):
    def prepare(self):
        self.ones = int(self.y.sum())
        self.design = np.asfortranarray(self.design[np.argsort(-self.y, kind="stable")])
        return [np.log(-np.log1p(-self.y.mean()))]

    def given_eta(self, eta, rest, ops):
        ones, zeros = ops.exp(eta[: self.ones]), ops.exp(eta[self.ones :])
        return ops.log(-ops.expm1(-ones)).sum() - zeros.sum()


class NegativeBinomial(Posterior):
    shapes = ("theta",)

    def prepare(self):
        self.counts, self.repeats = np.unique(self.y, return_counts=True)
        return [np.log(self.y.mean()), 0.0]

    def given_eta(self, eta, rest, ops):
        theta = ops.exp(rest[1])
        rows = self.y * eta - (self.y + theta) * ops.log(theta + ops.exp(eta))
        counts = ops.gammaln(self.counts + theta) - ops.gammaln(theta) + theta * rest[1]
        return rows.sum() + (self.repeats * counts).sum() + _precision_prior(rest[1], ops)


class Beta(Posterior):
    shapes = ("kappa",)

    def prepare(self):
        mean = self.y.mean()
        return [special.logit(mean), np.log(mean * (1 - mean) / self.y.var() - 1)]

    def given_eta(self, eta, rest, ops):
        kappa = ops.exp(rest[1])
        first = kappa * ops.sigmoid(eta)
        rows = first * special.logit(self.y) - ops.gammaln(first) - ops.gammaln(kappa - first)
        shared = len(self.y) * ops.gammaln(kappa) + kappa * np.log1p(-self.y).sum()
        return rows.sum() + shared + _precision_prior(rest[1], ops)


class StudentT(Posterior):
    """The shapes' coordinates are log(sigma2) and log(nu - 1)."""

    shapes = ("sigma2", "nu")

    def prepare(self):
        self.origin, self.unit = self.design.T @ self.y, self.y.std(ddof=1)
        self.spread = (self.y - self.design @ self.origin).std()
        return [self.y.mean(), 2 * np.log(self.spread), np.log(4)]

    def given_eta(self, eta, rest, ops):
        sigma2, nu = ops.exp(rest[1]), 1 + ops.exp(rest[2])
        rows = -(nu + 1) / 2 * ops.log(1 + (self.y - eta) ** 2 / (nu * sigma2)).sum()
        shared = ops.gammaln((nu + 1) / 2) - ops.gammaln(nu / 2) - 0.5 * ops.log(nu * sigma2)
        on_sigma = rest[1] / 2 - ops.exp(rest[1] / 2) / self.unit
        on_nu = rest[2] + ops.log(nu) - 0.1 * nu
        return rows + len(self.y) * shared + on_sigma + on_nu

    def reported(self, rest, shift):
        return super().reported(rest, shift) | {"nu": 1 + np.exp(rest[:, 2])}


class Ordinal(Posterior):
    """The cuts' coordinates are the first one, at the predictors' means, and the logs of gaps."""

    def prepare(self):
        levels, counts = np.unique(self.y, return_counts=True)
        # A block of rows for each level spares the gradient a scattered sum.
        self.blocks = [np.asfortranarray(self.design[self.y == level]) for level in levels]
        self.is_logit = self.family == "ordinal_logit"
        cuts = (special.logit if self.is_logit else special.ndtri)(counts.cumsum() / len(self.y))
        return [cuts[0], *np.log(np.diff(cuts[:-1]))]

    def given_slopes(self, rotated, rest, ops):
        cdf = ops.sigmoid if self.is_logit else lambda x: 0.5 * ops.erfc(-x * 0.5**0.5)
        cuts = [rest[0]]
        for k in range(1, len(self.blocks) - 1):
            cuts.append(cuts[-1] + ops.exp(rest[k]))
        first, *middle, last = (ops.dot(block, rotated) for block in self.blocks)
        total = ops.log(cdf(cuts[0] - first)).sum() + ops.log(cdf(last - cuts[-1])).sum()
        for lower, upper, eta in zip(cuts[:-1], cuts[1:], middle, strict=True):
            total += ops.log(cdf(upper - eta) - cdf(lower - eta)).sum()
        for cut in cuts:  # Dirichlet(1) probabilities leave the link's density at each cut.
            total += ops.log(cdf(cut) * cdf(-cut)) if self.is_logit else -0.5 * cut**2
        return total + rest[1:].sum()

    def reported(self, rest, shift):
        cuts = np.column_stack([rest[:, 0] + shift, np.exp(rest[:, 1:])]).cumsum(axis=1)
        return dict(zip(cut_names(self.y.astype(int)), cuts.T, strict=True))


POSTERIORS = {
    "negative_binomial": NegativeBinomial,
    "student_t": StudentT,
    "beta": Beta,
    "ordinal_logit": Ordinal,
    "ordinal_probit": Ordinal,
    "cloglog": Cloglog,
}
