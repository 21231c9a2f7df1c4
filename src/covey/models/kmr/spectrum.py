"""At one phi, the normal posterior that Gaussian stand-ins for the likelihood would give.

Row i's stand-in, or site, is `pull_i f - strength * weight_i f^2 / 2` in its latent value f. One
eigendecomposition of the weighted kernel then serves every sigma2_h, strength and pull.
"""

import math
from dataclasses import dataclass

import numpy as np

from covey.gp.dense import correlations
from covey.models.kmr.model import Kmr
from covey.runtime.workers import slices

_VALUES_PER_PRODUCT = 2**21


class Spectrum:
    """The kernel is `basis.T @ diag(values) @ basis`, and `basis * weights` inverts `basis.T`."""

    def __init__(self, model: Kmr, log_phi: float, weights: np.ndarray) -> None:
        self.model, self.log_phi, self.weights = model, log_phi, weights
        roots = np.sqrt(weights)
        weighted = correlations(model.squares, math.exp(-2 * log_phi))
        weighted *= roots
        weighted *= roots[:, None]
        values, vectors = np.linalg.eigh(weighted)
        self.values = np.where(values > 4e-16 * values[-1], values, 0.0)
        self.basis = np.divide(vectors.T, roots, out=weighted)
        self.design = self.basis @ (weights[:, None] * model.design)


@dataclass(frozen=True)
class Sites:
    """One set for each entry of `log_variances`. `rotated` is the pulls in a spectrum's basis."""

    log_variances: np.ndarray
    strengths: np.ndarray
    pulls: np.ndarray
    rotated: np.ndarray


class Conditional:
    """For each set of sites, the normal posterior of the coefficients and h.

    Its draws are made from standard normal `noise`: (sets, coefficients + rows).
    """

    def __init__(self, spectrum: Spectrum, sites: Sites) -> None:
        self.spectrum, self.sites, design = spectrum, sites, spectrum.design
        self._strengths = strengths = sites.strengths[:, None]
        prior_variances = np.exp(sites.log_variances)[:, None] * spectrum.values
        self._kept = 1 / (1 + strengths * prior_variances)
        self._variances = prior_variances * self._kept
        self._sds = np.sqrt(self._variances)
        factor = np.linalg.cholesky(
            _grams(strengths * self._kept, design) + np.eye(design.shape[1])
        )
        self._inverse = np.linalg.inv(factor)
        self._centre = np.einsum("kij,kj->ki", self._inverse, (self._kept * sites.rotated) @ design)
        # The log of the integral of the sites against the prior.
        self.log_mass = spectrum.model.prior.log_density(sites.log_variances) + 0.5 * (
            (np.log(self._kept) + self._variances * sites.rotated**2).sum(axis=1)
            + (self._centre**2 - 2 * np.log(factor.diagonal(axis1=1, axis2=2))).sum(axis=1)
        )

    def place(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standardised coefficients b, and h."""
        width, spectrum = self._centre.shape[1], self.spectrum
        b = np.einsum("kji,kj->ki", self._inverse, self._centre + noise[:, :width])
        left = self.sites.rotated - self._strengths * (b @ spectrum.design.T)
        return b, (self._variances * left + self._sds * noise[:, width:]) @ spectrum.basis

    def marginals(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row's latent value."""
        spectrum, (count, width) = self.spectrum, self._centre.shape
        b, h = self.place(np.zeros((count, width + len(spectrum.values))))
        by_b = self._inverse @ (self._kept[:, None, :] * spectrum.design.T)
        by_b = (by_b.reshape(count * width, -1) @ spectrum.basis).reshape(by_b.shape)
        variances = self._variances @ np.square(spectrum.basis) + np.square(by_b).sum(axis=1)
        return h + b @ spectrum.model.design.T, variances

    def mismatch(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Row by row, the true log likelihood less the sites'; and the probability of success."""
        values, rates = self.spectrum.model.likelihood(latent)
        bend = self._strengths * (0.5 * self.spectrum.weights)
        return values - latent * (self.sites.pulls - bend * latent), rates

    def correction(self, b: np.ndarray, h: np.ndarray) -> np.ndarray:
        """The true posterior of the noise is standard normal times exp(log_mass + this)."""
        return self.mismatch(h + b @ self.spectrum.model.design.T)[0].sum(axis=1)

    def correction_and_gradient(
        self, b: np.ndarray, h: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient is in the noise."""
        spectrum, model = self.spectrum, self.spectrum.model
        latent = h + b @ model.design.T
        values, rates = self.mismatch(latent)
        slopes = model.successes - model.trials * rates - self.sites.pulls
        slopes = (slopes + self._strengths * spectrum.weights * latent) @ spectrum.basis.T
        in_b = np.einsum("kij,kj->ki", self._inverse, (self._kept * slopes) @ spectrum.design)
        return values.sum(axis=1), np.hstack([in_b, self._sds * slopes])


def _grams(weights: np.ndarray, design: np.ndarray) -> np.ndarray:
    """design' diag(w) design for each row w of `weights`."""
    rows, width = design.shape
    if rows * width**2 <= _VALUES_PER_PRODUCT:
        products = (design[:, :, None] * design[:, None, :]).reshape(rows, -1)
        return (weights @ products).reshape(-1, width, width)
    blocks = slices(len(weights), max(1, _VALUES_PER_PRODUCT // design.size))
    return np.concatenate([weights[block, None, :] * design.T @ design for block in blocks])
