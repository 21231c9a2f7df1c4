"""At one phi and in one band of the nugget: sites that follow both variances, and their proposal.

The sites maximise a lower bound on the evidence at a few anchors in log sigma2_h, at each of the
band's levels. They affect only the speed of sampling.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy  # Its interpolate loads on first use, so that a GLM does not wait for it.

from covey.gp.spectrum import Spectrum
from covey.models.kmr.bands import Band
from covey.models.kmr.conditional import Conditional, Sites
from covey.models.kmr.model import Kmr
from covey.models.kmr.tilting import checked_gains, raised
from covey.runtime.workers import slices

# sigma2_h is sought between the exponentials of these.
LOG_VARIANCE_RANGE = (-40.0, 18.0)
# In log density, how far below its peak the range of sigma2_h ends.
_DEPTH = 14.0
_ANCHOR_SPACING = 1.4
# Beside an anchor whose sites fit badly, a cubic would make up a peak of any height.
_MOST_OVERSHOOT = 1.5
_CELLS = 96
_MOST_STEPS = 30
_ROWS_PER_BLOCK = 1024
# By whether there is a nugget, which smooths the likelihood and makes it dearer.
_RULES = {has: np.polynomial.hermite_e.hermegauss(4 if has else 8) for has in (False, True)}


@dataclass(frozen=True)
class Fitted:
    """At each anchor: the bound, the sites' strength, and by row the latent mean and the expected
    slope and curvature of the log likelihood. `misfit` is the variance that the sites leave."""

    log_variances: np.ndarray
    nugget_sds: np.ndarray
    bounds: np.ndarray
    strengths: np.ndarray
    means: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    misfit: np.ndarray

    @classmethod
    def first_guess(cls, model: Kmr) -> "Fitted":
        eta, *derivatives = model.first_guess
        means, (slopes, curvatures) = eta - model.shift, map(model.outcome.weighted, derivatives)
        one, spread = np.ones(1), 1.0 if model.outcome.family.is_linear else means.std()
        sd = np.minimum(spread / 2, model.prior.nugget_sd_mean or 0) * one
        return cls(0 * one, sd, one, one, means[None], slopes[None], curvatures[None], one)

    @property
    def best(self) -> int:
        return int(self.bounds.argmax())

    def at_levels(self, model: Kmr, sds: np.ndarray) -> "Fitted":
        """A first guess for other sds of the nugget, about the best anchor's latent means."""
        means, zeros = np.tile(self.means[self.best], (len(sds), 1)), np.zeros(len(sds))
        _, slopes, curvatures = model.likelihood(means, sds, derivatives=2)
        strengths = np.maximum(curvatures.sum(axis=1), 1e-12)
        nearness = -np.abs(sds - self.nugget_sds[self.best])
        return Fitted(zeros, sds, nearness, strengths, means, slopes, curvatures, zeros)


class Patch:
    """`log_masses` estimates the posterior in cells of log sigma2_h by cells of the nugget's sd.

    `profile` is its log density at the band's levels, and `hopes` allows for their `mismatches`.
    """

    def __init__(
        self, model: Kmr, spectrum: Spectrum, log_phi: float, band: Band, guess: Fitted
    ) -> None:
        self._model, self.spectrum, self.band = model, spectrum, band
        prior, levels = model.prior, band.levels
        strengths = guess.strengths / guess.strengths[guess.best]
        strengths *= floored(guess.curvatures[guess.best]).sum() / spectrum.weights.sum()
        pulls = guess.slopes + strengths[:, None] * spectrum.weights * guess.means
        self.sites = self._sites(guess.log_variances, guess.nugget_sds, strengths, pulls)

        low, high = self._rough_range([guess.best] if len(levels) == 1 else range(len(levels)))
        while True:
            anchors = np.linspace(low, high, max(6, math.ceil((high - low) / _ANCHOR_SPACING)))
            self._fit(self.sites_at(np.tile(anchors, len(levels)), levels.repeat(len(anchors))))
            bounds = self.fitted.bounds.reshape(len(levels), -1)
            # The bound is least tight where the sites fit worst, so allow for that.
            hopes = bounds + np.minimum(self.fitted.misfit, 6).reshape(bounds.shape)
            open_below, open_above = hopes[:, [0, -1]].max(axis=0) > bounds.max() - _DEPTH
            wider = low - open_below * (high - low) / 4, high + open_above * (high - low) / 2
            wider = max(wider[0], LOG_VARIANCE_RANGE[0]), min(wider[1], LOG_VARIANCE_RANGE[1])
            if wider == (low, high):
                break
            low, high = wider

        self.edges = np.linspace(low, high, _CELLS + 1)
        self.middles = middles = (self.edges[1:] + self.edges[:-1]) / 2
        likelihoods = bounds.T - prior.log_density(anchors[:, None], levels)
        cells = np.searchsorted(anchors, middles)
        highest = np.maximum(likelihoods[cells - 1], likelihoods[cells]) + _MOST_OVERSHOOT
        likelihoods = scipy.interpolate.CubicSpline(anchors, likelihoods)(middles).clip(max=highest)
        # phi's uniform prior grows with phi on the log scale.
        likelihoods += log_phi + math.log((high - low) / _CELLS)
        highest = likelihoods.max(axis=1, keepdims=True) + _MOST_OVERSHOOT
        self.log_masses = (likelihoods @ band.interpolation.T).clip(max=highest)
        self.log_masses += math.log(np.ptp(band.edges[:2]) or 1)
        self.log_masses += prior.log_density(middles[:, None], band.middles)
        at_levels = likelihoods + prior.log_density(middles[:, None], levels)
        self.profile = np.logaddexp.reduce(at_levels, axis=0)
        bests = bounds.argmax(axis=1) + len(anchors) * np.arange(len(levels))
        curvatures = self.fitted.curvatures
        self.mismatches = np.array([self.mismatch(floored(curvatures[at]), at) for at in bests])
        self.hopes = self.profile + self.mismatches
        # A bound falls short by about half the variance of its log weights.
        self.log_masses += band.interpolation @ np.minimum(self.mismatches, 2) / 2

    def mismatch(self, weights: np.ndarray, anchor: int | None = None) -> float:
        """About the variance that log weights get if the spectrum stands in for one with these.

        Unlike weights matter only in the directions that the data decide.
        """
        spectrum, at = self.spectrum, self.fitted.best if anchor is None else anchor
        ratios = np.log(weights / spectrum.weights)
        signals = spectrum.values * np.exp(self.fitted.log_variances[at] + ratios.mean())
        decided = np.square(signals / (1 + signals)).sum() + spectrum.design.shape[1]
        return float(decided * ratios.var() / 2)

    def shed(self) -> None:
        """Drop what sampling does not need."""
        self.sites = replace(self.sites, pulls=self.sites.pulls[:, :0].copy())
        self.spectrum.shed()
        del self.fitted

    def sites_at(self, log_variances: np.ndarray, nugget_sds: np.ndarray) -> Sites:
        """Linear between the anchors and between the levels, and constant beyond them."""
        known, levels = self.sites, self.band.levels
        shares = _shares(log_variances, known.log_variances[: len(known.strengths) // len(levels)])
        if len(levels) > 1:
            by_level = _shares(nugget_sds, levels)
            shares = (by_level[:, :, None] * shares[:, None]).reshape(len(shares), -1)
        parts = known.strengths, known.pulls, known.rotated
        return Sites(log_variances, nugget_sds, *(shares @ part for part in parts))

    def conditional(self, log_variances: np.ndarray, nugget_sds: np.ndarray) -> Conditional:
        return Conditional(self._model, self.spectrum, self.sites_at(log_variances, nugget_sds))

    def prior(self, log_variances: np.ndarray, nugget_sds: np.ndarray) -> Conditional:
        """With sites that say nothing."""
        zeros = np.zeros((len(log_variances), len(self.spectrum.values)))
        sites = Sites(log_variances, nugget_sds, zeros[:, 0], zeros[:, :0], zeros)
        return Conditional(self._model, self.spectrum, sites)

    def _sites(
        self, log_variances: np.ndarray, sds: np.ndarray, strengths: np.ndarray, pulls: np.ndarray
    ) -> Sites:
        return Sites(log_variances, sds, strengths, pulls, pulls @ self.spectrum.basis.T)

    def _rough_range(self, sets: Sequence[int]) -> tuple[float, float]:
        """Where these sets of sites, each held fixed, put log sigma2_h."""
        tried, known = np.arange(*LOG_VARIANCE_RANGE, 0.6), self.sites
        same = np.repeat(sets, len(tried))
        sds, strengths = known.nugget_sds[same], known.strengths[same]
        pulls, rotated = known.pulls[same, :0], known.rotated[same]
        fixed = Sites(np.tile(tried, len(sets)), sds, strengths, pulls, rotated)
        conditional = Conditional(self._model, self.spectrum, fixed)
        logs = conditional.log_mass.reshape(len(sets), -1)
        if self._model.reference:  # Held priors may have a mode that their stand-ins hide.
            logs = np.vstack([logs, logs + checked_gains(conditional).reshape(logs.shape)])
        inside = tried[(logs > logs.max(axis=1, keepdims=True) - _DEPTH - 3).any(axis=0)]
        low, high = LOG_VARIANCE_RANGE
        return max(inside[0] - 0.6, low), min(inside[-1] + 0.6, high)

    def _fit(self, sites: Sites) -> None:
        """Step towards each anchor's best sites, halving any step that lowers its bound."""
        fitted, steps = self._assess(sites), np.ones(len(sites.strengths))
        for _ in range(_MOST_STEPS):
            pulls = fitted.slopes + fitted.strengths[:, None] * self.spectrum.weights * fitted.means
            strengths = sites.strengths + steps * (fitted.strengths - sites.strengths)
            pulls = sites.pulls + steps[:, None] * (pulls - sites.pulls)
            trial = self._sites(sites.log_variances, sites.nugget_sds, strengths, pulls)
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
        if self._model.reference:
            fitted.bounds[:] = raised(Conditional(self._model, self.spectrum, sites), fitted.bounds)

    def _assess(self, sites: Sites) -> Fitted:
        spectrum, conditional = self.spectrum, Conditional(self._model, self.spectrum, sites)
        model, count = self._model, len(sites.strengths)
        means, slopes, curvatures = np.empty((3, count, len(model.design)))
        gain, misfit, wanted, given = np.zeros((4, count))

        points, weights = _RULES[model.bands is not None]

        def expected(values: np.ndarray) -> np.ndarray:
            return (weights / weights.sum() @ values.reshape(len(points), -1)).reshape(count, -1)

        for rows in slices(len(model.design), _ROWS_PER_BLOCK):
            means[:, rows], variances = conditional.marginals(rows)
            latent = means[:, rows] + points[:, None, None] * np.sqrt(variances)
            log_ratio, *derivatives = model.likelihood(latent, sites.nugget_sds, rows, 2)
            half_curvature = sites.strengths[:, None] * (0.5 * spectrum.weights[rows])
            log_ratio -= latent * (sites.pulls[:, rows] - half_curvature * latent)
            average = expected(log_ratio)
            slopes[:, rows], curvatures[:, rows] = map(expected, derivatives)
            gain += average.sum(axis=1)
            misfit += expected(np.square(log_ratio - average)).sum(axis=1)
            wanted += (variances * curvatures[:, rows]).sum(axis=1)
            given += variances @ spectrum.weights[rows]
        bounds, strengths = conditional.log_mass + gain, np.maximum(wanted / given, 1e-12)
        anchors = sites.log_variances.copy(), sites.nugget_sds.copy()
        return Fitted(*anchors, bounds, strengths, means, slopes, curvatures, misfit)


def floored(curvatures: np.ndarray) -> np.ndarray:
    """As the weights of a spectrum."""
    return np.maximum(curvatures, max(1e-6, 1e-8 * curvatures.max()))


def _shares(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    place = np.interp(values, known, np.arange(len(known)))
    return np.maximum(1 - np.abs(place[:, None] - np.arange(len(known))), 0)
