"""At one phi, the normal posterior that Gaussian approximations to the likelihood would give.

Row i's, its site, is `pull_i f - strength * weight_i f^2 / 2` in its latent value f. One
spectrum of the weighted kernel then serves every sigma2_h, strength and pull.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from covey.gp.spectrum import Spectrum
from covey.models.kmr.model import Kmr
from covey.runtime.workers import slices

_VALUES_PER_PRODUCT = 2**21


@dataclass(frozen=True)
class Sites:
    """One set for each entry of `log_variances` and `nugget_sds`.

    `rotated` is the pulls in a spectrum's basis, which is all that sampling needs of them.
    """

    log_variances: np.ndarray
    nugget_sds: np.ndarray
    strengths: np.ndarray
    pulls: np.ndarray
    rotated: np.ndarray


@dataclass(frozen=True)
class Draws:
    """The noise's posterior is standard normal times exp(log_mass + `correction`).

    `effects` is h at the rows, or at the knots. `gradient` is the correction's, in the noise.
    """

    b: np.ndarray
    effects: np.ndarray
    correction: np.ndarray
    gradient: np.ndarray


class Conditional:
    """For each set of sites, the normal posterior of the coefficients and h.

    Its draws are made from standard normal `noise`: (sets, coefficients + eigenvalues). Any held
    values stand in that for their own entries, and the correction has their whole density.
    """

    def __init__(self, model: Kmr, spectrum: Spectrum, sites: Sites) -> None:
        self.model, self.spectrum, self.sites, design = model, spectrum, sites, spectrum.design
        self._strengths = strengths = sites.strengths[:, None]
        prior_variances = np.exp(sites.log_variances)[:, None] * spectrum.values
        self._kept = 1 / (1 + strengths * prior_variances)
        self._variances = prior_variances * self._kept
        self._sds = np.sqrt(self._variances)
        precisions = _grams(strengths * self._kept, design) + np.eye(design.shape[1])
        self._factor = factor = np.linalg.cholesky(precisions)
        self._inverse = np.linalg.inv(factor)
        self._centre = np.einsum("kij,kj->ki", self._inverse, (self._kept * sites.rotated) @ design)
        # The log of the integral of the sites against the prior.
        log_prior = model.prior.log_density(sites.log_variances, sites.nugget_sds)
        self.log_mass = log_prior + 0.5 * (
            (np.log(self._kept) + self._variances * sites.rotated**2).sum(axis=1)
            + (self._centre**2 - 2 * np.log(factor.diagonal(axis1=1, axis2=2))).sum(axis=1)
        )

    def place(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standardised coefficients b, and h's coordinates in the spectrum's basis."""
        width = self._centre.shape[1]
        b = np.einsum("kji,kj->ki", self._inverse, self._centre + noise[:, :width])
        left = self.sites.rotated - self._strengths * (b @ self.spectrum.design.T)
        return b, self._variances * left + self._sds * noise[:, width:]

    def marginals(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of these rows' latent values."""
        spectrum, (count, width) = self.spectrum, self._centre.shape
        b, coordinates = self.place(np.zeros((count, width + len(spectrum.values))))
        basis = spectrum.basis[:, rows]
        by_b = self._inverse @ (self._kept[:, None, :] * spectrum.design.T)
        by_b = (by_b.reshape(count * width, -1) @ basis).reshape(count, width, -1)
        variances = self._variances @ np.square(basis) + np.square(by_b).sum(axis=1)
        return coordinates @ basis + b @ self.model.design[rows].T, variances

    def held_likelihood(self) -> tuple[np.ndarray, np.ndarray]:
        """By set, what the sites say of the held values: a precision, and a slope at 0."""
        model, own = self.model, self.model.held_entries
        root = self._factor[:, own, own] / model.spreads[:, None]
        precision = root @ root.transpose(0, 2, 1) - np.diag(model.spreads**-2)
        linear = np.einsum("kij,kj->ki", root, self._centre[:, own])
        return precision, linear + precision @ model.centres

    def standard(self, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The noise that gives these held values, and their log density under the sites."""
        model, own = self.model, self.model.held_entries
        b, root = (noise[:, own] - model.centres) / model.spreads, self._factor[:, own, own]
        standard = noise.copy()
        standard[:, own] = np.einsum("kji,kj->ki", root, b) - self._centre[:, own]
        logs = np.log(root.diagonal(axis1=1, axis2=2)) + 0.5 * (b**2 - standard[:, own] ** 2)
        return standard, (logs + model.held.log_densities(noise[:, own])).sum(axis=1)

    def noise_for(self, b: np.ndarray, coordinates: np.ndarray, like: np.ndarray) -> np.ndarray:
        """The inverse of `place`. Held values, and entries of no effect, are `like` these."""
        noise, first, width = like.copy(), self.model.held_entries.start, b.shape[1]
        noise[:, :first] = (np.einsum("kji,kj->ki", self._factor, b) - self._centre)[:, :first]
        left = self.sites.rotated - self._strengths * (b @ self.spectrum.design.T)
        gaps = coordinates - self._variances * left
        np.divide(gaps, self._sds, out=noise[:, width:], where=self._sds > 0)
        return noise

    def draw(self, noise: np.ndarray, with_gradient: bool = False) -> Draws:
        if not len(self.model.held):
            return self.draw_standard(noise, with_gradient)
        standard, log_density = self.standard(noise)
        draws = self.draw_standard(standard, with_gradient)
        draws.gradient[:, self.model.held_entries] = 0
        return replace(draws, correction=draws.correction + log_density)

    def draw_standard(self, noise: np.ndarray, with_gradient: bool = False) -> Draws:
        spectrum, rotated = self.spectrum, self.sites.rotated
        b, coordinates = self.place(noise)
        effects = spectrum.effects(coordinates)

        def of_rows(latent: np.ndarray, rows: slice) -> Sequence[np.ndarray]:
            return self.model.likelihood(latent, self.sites.nugget_sds, rows, with_gradient)

        values, slopes = spectrum.likelihood(b, effects, of_rows, with_gradient)
        # The sites are taken in the basis, as in log_mass, so that the two cancel exactly.
        latent = coordinates + b @ spectrum.design.T
        values -= (latent * (rotated - 0.5 * self._strengths * latent)).sum(axis=1)
        if not with_gradient:
            return Draws(b, effects, values, noise[:, :0])
        slopes += self._strengths * latent - rotated
        in_b = np.einsum("kij,kj->ki", self._inverse, (self._kept * slopes) @ spectrum.design)
        return Draws(b, effects, values, np.hstack([in_b, self._sds * slopes]))


def _grams(weights: np.ndarray, design: np.ndarray) -> np.ndarray:
    """design' diag(w) design for each row w of `weights`."""
    rows, width = design.shape
    if rows * width**2 <= _VALUES_PER_PRODUCT:
        products = (design[:, :, None] * design[:, None, :]).reshape(rows, -1)
        return (weights @ products).reshape(-1, width, width)
    blocks = slices(len(weights), max(1, _VALUES_PER_PRODUCT // design.size))
    return np.concatenate([weights[block, None, :] * design.T @ design for block in blocks])
