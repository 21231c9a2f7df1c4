"""One value of phi, with sites that follow sigma2_h and a proposal for sigma2_h.

The sites maximise a lower bound on the evidence at a few anchors in log sigma2_h. They affect only
the speed of sampling.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy  # Its interpolate loads on first use, so that a GLM does not wait for it.
from scipy import special

from covey.models.kmr.conditional import Conditional, Sites
from covey.models.kmr.model import Kmr
from covey.models.kmr.spectrum import spectrum_of
from covey.runtime.workers import slices

# sigma2_h is sought between the exponentials of these.
LOG_VARIANCE_RANGE = (-40.0, 18.0)
# In log density, how far below its peak the range of sigma2_h ends.
_DEPTH = 14.0
_ANCHOR_SPACING = 1.4
_CELLS = 96
_MOST_STEPS = 30
_ROWS_PER_BLOCK = 1024
_POINTS, _POINT_WEIGHTS = np.polynomial.hermite_e.hermegauss(8)
_POINT_WEIGHTS /= _POINT_WEIGHTS.sum()


@dataclass(frozen=True)
class Fitted:
    """At each anchor: the bound, the sites' strength, and by row the latent mean and the expected
    slope and curvature of the log likelihood. `misfit` is the variance that the sites leave."""

    anchors: np.ndarray
    bounds: np.ndarray
    strengths: np.ndarray
    means: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    misfit: np.ndarray

    @classmethod
    def from_empirical_logits(cls, model: Kmr) -> "Fitted":
        pooled = (model.successes.sum() + 0.5) / (model.trials.sum() + 1)
        rates = (model.successes + 2 * pooled) / (model.trials + 2)
        rows = special.logit(rates) - model.shift, model.successes - model.trials * rates
        curvatures, one = model.trials * rates * (1 - rates), np.ones(1)
        return cls(0 * one, one, one, rows[0][None], rows[1][None], curvatures[None], one)


class Node:
    def __init__(self, model: Kmr, log_phi: float, guess: Fitted) -> None:
        """`guess` is the fit of a node nearby."""
        best = int(guess.bounds.argmax())
        curvatures = guess.curvatures[best]
        weights = np.maximum(curvatures, max(1e-6, 1e-8 * curvatures.max()))
        self.spectrum, self.log_phi = spectrum_of(model, log_phi, weights), log_phi
        strengths = guess.strengths / guess.strengths[best]
        pulls = guess.slopes + strengths[:, None] * weights * guess.means
        self.sites = self._sites(guess.anchors, strengths, pulls)

        low, high = self._rough_range(best)
        while True:
            anchors = np.linspace(low, high, max(6, math.ceil((high - low) / _ANCHOR_SPACING)))
            self._fit(self.sites_at(anchors))
            # The bound is least tight where the sites fit worst, so allow for that.
            hopes = self.fitted.bounds + np.minimum(self.fitted.misfit, 6)
            open_below, open_above = hopes[[0, -1]] > self.fitted.bounds.max() - _DEPTH
            wider = low - open_below * (high - low) / 4, high + open_above * (high - low) / 2
            wider = max(wider[0], LOG_VARIANCE_RANGE[0]), min(wider[1], LOG_VARIANCE_RANGE[1])
            if wider == (low, high):
                break
            low, high = wider

        self.edges = np.linspace(low, high, _CELLS + 1)
        self.middles = (self.edges[1:] + self.edges[:-1]) / 2
        likelihood = scipy.interpolate.CubicSpline(
            anchors, self.fitted.bounds - model.prior.log_density(anchors)
        )
        # For each cell of log sigma2_h; phi's uniform prior grows with phi on the log scale.
        self.log_masses = likelihood(self.middles) + model.prior.log_density(self.middles)
        self.log_masses += log_phi + math.log((high - low) / _CELLS)
        self.sites = replace(self.sites, pulls=self.sites.pulls[:, :0].copy())
        self.spectrum.shed()

    def sites_at(self, log_variances: np.ndarray) -> Sites:
        """Linear between the anchors, and constant beyond them."""
        known = self.sites
        place = np.interp(log_variances, known.log_variances, np.arange(len(known.strengths)))
        shares = np.maximum(1 - np.abs(place[:, None] - np.arange(len(known.strengths))), 0)
        return Sites(
            log_variances, shares @ known.strengths, shares @ known.pulls, shares @ known.rotated
        )

    def conditional(self, log_variances: np.ndarray) -> Conditional:
        return Conditional(self.spectrum, self.sites_at(log_variances))

    def _sites(self, anchors: np.ndarray, strengths: np.ndarray, pulls: np.ndarray) -> Sites:
        return Sites(anchors, strengths, pulls, pulls @ self.spectrum.basis.T)

    def _rough_range(self, best: int) -> tuple[float, float]:
        """Where one fixed set of sites puts log sigma2_h."""
        tried, known = np.arange(*LOG_VARIANCE_RANGE, 0.6), self.sites
        same = np.full(len(tried), best)
        fixed = Sites(tried, known.strengths[same], known.pulls[same], known.rotated[same])
        log_masses = Conditional(self.spectrum, fixed).log_mass
        inside = tried[log_masses > log_masses.max() - _DEPTH - 3]
        return max(inside[0] - 0.6, LOG_VARIANCE_RANGE[0]), min(
            inside[-1] + 0.6, LOG_VARIANCE_RANGE[1]
        )

    def _fit(self, sites: Sites) -> None:
        """Step towards each anchor's best sites, halving any step that lowers its bound."""
        fitted, steps = self._assess(sites), np.ones(len(sites.strengths))
        for _ in range(_MOST_STEPS):
            pulls = fitted.slopes + fitted.strengths[:, None] * self.spectrum.weights * fitted.means
            trial = self._sites(
                sites.log_variances,
                sites.strengths + steps * (fitted.strengths - sites.strengths),
                sites.pulls + steps[:, None] * (pulls - sites.pulls),
            )
            found = self._assess(trial)
            rises = found.bounds - fitted.bounds
            better = rises > 0
            for kept, new in ((sites, trial), (fitted, found)):
                for name, values in vars(new).items():
                    getattr(kept, name)[better] = values[better]
            steps = np.where(better, steps, steps / 2)
            if (np.abs(rises) < 0.1 + 0.03 * (fitted.bounds.max() - fitted.bounds)).all():
                break
        self.sites, self.fitted = sites, fitted

    def _assess(self, sites: Sites) -> Fitted:
        spectrum, conditional = self.spectrum, Conditional(self.spectrum, sites)
        model, count = spectrum.model, len(sites.strengths)
        means, slopes, curvatures = np.empty((3, count, len(model.design)))
        gain, misfit, wanted, given = np.zeros((4, count))

        def expected(values: np.ndarray) -> np.ndarray:
            return (_POINT_WEIGHTS @ values.reshape(len(_POINTS), -1)).reshape(count, -1)

        for rows in slices(len(model.design), _ROWS_PER_BLOCK):
            means[:, rows], variances = conditional.marginals(rows)
            latent = means[:, rows] + _POINTS[:, None, None] * np.sqrt(variances)
            mismatch, rates = model.likelihood(latent, rows)
            bend = sites.strengths[:, None] * (0.5 * spectrum.weights[rows])
            mismatch -= latent * (sites.pulls[:, rows] - bend * latent)
            average, trials = expected(mismatch), model.trials[rows]
            slopes[:, rows] = model.successes[rows] - trials * expected(rates)
            curvatures[:, rows] = trials * expected(rates * (1 - rates))
            gain += average.sum(axis=1)
            misfit += expected(np.square(mismatch - average)).sum(axis=1)
            wanted += (variances * curvatures[:, rows]).sum(axis=1)
            given += variances @ spectrum.weights[rows]
        bounds, strengths = conditional.log_mass + gain, np.maximum(wanted / given, 1e-12)
        anchors = sites.log_variances.copy()
        return Fitted(anchors, bounds, strengths, means, slopes, curvatures, misfit)
