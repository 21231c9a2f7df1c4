"""A mixed model's posterior under stated priors, written once for both JAX and PyTensor.

As in `family_posteriors`, it is written as an expert would for NUTS: the fixed design is centred
and orthogonal, and effects are looked up by their codes. Neither centred nor non-centred effects
always win, so the benchmark tries both.
"""

import numpy as np
import pandas as pd

from covey import priors

# Per sd of a predictor, and of the outcome if it is Gaussian. A smooth's effects are far wider.
_SLOPE_SD, _INTERCEPT_SD, _SMOOTH_SD, _LKJ = 2.5, 10.0, 5.0, 2.0


class MixedPosterior:
    """A point holds the rotated coefficients, any log sigma or theta, then for each component its
    log sds, any correlation's atanh, and its effects. `fit` gives only the design's numbers.
    """

    def __init__(self, fit, is_centred):
        design, outcome = fit._model.design, fit._model.outcome
        self.family, self.is_centred, self.names = fit.family.name, is_centred, design.names
        self.y, self.trials = outcome.y, outcome.trials_or_ones
        self.offset = 0.0 if design.offset is None else design.offset
        self.components = design.components
        if any(len(own.cor_names) > 1 for own in self.components):
            raise ValueError("The peers' posterior takes at most two correlated effects.")
        self.unit = self.y.std() if self.family == "gaussian" else 1.0
        matrix = design.matrix.toarray()
        self.means = np.r_[0, matrix[:, 1:].mean(axis=0)]
        self.sds = self.unit * np.r_[_INTERCEPT_SD, _SLOPE_SD / matrix[:, 1:].std(axis=0)]
        self.prior_means = np.zeros(len(self.names))
        self.prior_means[0] = self.y.mean() if self.family == "gaussian" else 0
        basis, factor = np.linalg.qr(matrix - self.means)
        self.design, self.to_centred = self.unit * basis, self.unit * np.linalg.inv(factor)
        self.shape = {"gaussian": ["sigma2"], "negative_binomial": ["theta"]}.get(self.family, [])
        start = self.prior_means.copy()
        if self.family in ("poisson", "negative_binomial"):
            start[0] = np.log(self.y.mean() / np.mean(np.exp(self.offset)))
        size = sum(len(own.sd_names + own.cor_names) + own.size for own in self.components)
        self.origin = np.r_[factor @ start / self.unit, np.zeros(len(self.shape) + size)]

    def sd_means(self, own):
        if own.kind == "smooth":
            return np.array([_SMOOTH_SD * self.unit])
        return self.unit / np.sqrt(np.square(own.values).mean(axis=0))

    def prior(self):
        """Covey's `prior=`. theta keeps its default."""
        normals = map(priors.normal, self.prior_means, self.sds)
        prior = dict(zip(self.names, normals, strict=True))
        for own in self.components:
            prior |= zip(own.sd_names, map(priors.exponential, self.sd_means(own)), strict=True)
            prior |= {"cor": priors.lkj(_LKJ)} if own.cor_names else {}
        return prior | ({"sigma": priors.exponential(self.unit)} if "sigma2" in self.shape else {})

    def log_density(self, point, ops):
        point, at = self.origin + point, len(self.names)
        centred = ops.dot(self.to_centred, point[:at])
        total = -0.5 * (((centred - self.prior_means) / self.sds) ** 2).sum()
        eta, shape = ops.dot(self.design, point[:at]) + self.offset, point[at]
        for own, _, _, effects, log_prior in self._components(point, ops):
            total += log_prior
            if own.kind == "smooth":
                eta += ops.dot(own.values, effects[0])
            else:
                eta += sum(u[own.codes] * x for u, x in zip(effects, own.values.T, strict=True))
        return total + self._log_likelihood(eta, shape, ops)

    def _components(self, point, ops):
        """Each one's sds, correlation, effects by term, and log prior. `point` may have draws as a
        last axis.
        """
        at = len(self.names) + len(self.shape)
        for own in self.components:
            means = self.sd_means(own)
            logs = [point[at + term] for term in range(len(means))]
            sds = [mean * ops.exp(log) for mean, log in zip(means, logs, strict=True)]
            total, cors = sum(log - ops.exp(log) for log in logs), []
            at += len(means)
            if own.cor_names:
                cors, at = [2 / (1 + ops.exp(-2 * point[at])) - 1], at + 1
                total += _LKJ * ops.log(1 - cors[0] ** 2)
            count, effects, normals = own.size // len(means), [], []
            for mean, sd in zip(means, sds, strict=True):
                free, at = point[at : at + count], at + count
                shift, spread = 0.0, sd
                if cors and normals:
                    shift, spread = sd * cors[0] * normals[0], sd * (1 - cors[0] ** 2) ** 0.5
                if self.is_centred:
                    effects.append(mean * free)
                    normals.append((effects[-1] - shift) / spread)
                    total -= count * ops.log(spread)
                else:
                    effects.append(shift + spread * free)
                    normals.append(free)
                total -= 0.5 * (normals[-1] ** 2).sum(axis=0)
            yield own, sds, cors, effects, total

    def _log_likelihood(self, eta, shape, ops):
        """With the prior of sigma or theta, whose log is `shape`."""
        y = self.y
        if self.family == "gaussian":
            squares = ((y - eta) ** 2).sum() / self.unit**2
            return (1 - len(y)) * shape - 0.5 * squares * ops.exp(-2 * shape) - ops.exp(shape)
        if self.family == "binomial":
            return ops.dot(y, eta) + ops.dot(self.trials, ops.log(ops.sigmoid(-eta)))
        if self.family == "poisson":
            return ops.dot(y, eta) - ops.exp(eta).sum()
        theta, (counts, repeats) = ops.exp(shape), np.unique(y, return_counts=True)
        total = ops.dot(1.0 * repeats, ops.gammaln(counts + theta) - ops.gammaln(theta))
        total += ops.dot(y, eta - shape) - ops.dot(y + theta, ops.log(1 + ops.exp(eta - shape)))
        return total - 0.5 * shape - ops.exp(-0.5 * shape)

    def draws(self, points):
        """The parameters as Covey reports them, and then every effect."""
        points, width = (self.origin + points).T, len(self.names)
        coefficients = self.to_centred @ points[:width]
        coefficients[0] -= self.means @ coefficients
        found, levels = dict(zip(self.names, coefficients, strict=True)), []
        for name in self.shape:
            found[name] = (self.unit * np.exp(points[width])) ** (2 if name == "sigma2" else 1)
        for own, sds, cors, effects, _ in self._components(points, np):
            found |= zip(own.sd_names + own.cor_names, sds + cors, strict=True)
            levels += effects
        return pd.concat([pd.DataFrame(found), pd.DataFrame(np.concatenate(levels).T)], axis=1)
