"""A mixture model in working units, as plain arrays that can be sent to another process."""

import functools
from dataclasses import dataclass

import numpy as np

from covey.compiled.spike_slab import PriorTable, Widening
from covey.families.augmentation import Augmentation
from covey.families.base import Outcome
from covey.gp.cholesky import Inputs, Responses


@dataclass(frozen=True)
class Units:
    """What exposures and the outcome are divided by.

    If the coefficients' prior is to widen, `widening` has the exposures' variances in these units.
    """

    exposures: np.ndarray
    outcome: float
    widening: np.ndarray


@dataclass(frozen=True, kw_only=True)
class MixtureModel(Inputs):
    """`order` gives the sorted rows' places in the data.

    The coefficients are `prior_mean + basis @ b` for standard normal b, but for any `widening`. The
    linear predictor is `shift + design @ b + h + u`. `noise` is sigma2's shape and scale, or zeros
    if sigma2 is 1.
    """

    outcome: Outcome
    shift: np.ndarray
    order: np.ndarray
    prior: PriorTable
    noise: np.ndarray
    prior_mean: np.ndarray
    prior_root: np.ndarray
    basis: np.ndarray
    units: Units
    widening: Widening

    @property
    def latents(self) -> Augmentation | None:
        """None for an outcome that is Gaussian as it stands."""
        return self.outcome.family.augmentation

    def standardised(self, coefficients: np.ndarray) -> np.ndarray:
        """b. Rounding picks the basis, so it is never saved, and nor is anything in its terms."""
        return self._inverse_basis @ (coefficients - self.prior_mean)

    @functools.cached_property
    def _inverse_basis(self) -> np.ndarray:
        return (self.prior_root @ self.basis).T @ self.prior_root

    def noise_given(self, sigma2: float) -> np.ndarray:
        """The shape of sigma2's conditional near this value, and the prior's part of its scale."""
        fitted = self._column_squares / (self._column_squares + sigma2)
        return self.noise + np.array([(len(self.shift) - fitted.sum()) / 2, 0])

    @functools.cached_property
    def _column_squares(self) -> np.ndarray:
        return np.square(self.design).sum(axis=0)

    def responses(self, latent: np.ndarray) -> Responses:
        if not self.latents:
            return Responses(np.ones(len(self.shift)), self.outcome.y - self.shift)
        roots, scaled = self.latents.responses(self.outcome, latent)
        return Responses(roots, scaled - roots * self.shift)

    def draw_latent(self, effects: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
        eta = np.nan_to_num(self.shift + effects)
        return self.latents.draw(self.outcome, eta, rng) if self.latents else np.zeros(0)
