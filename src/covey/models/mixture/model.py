"""A mixture model in working units, as plain arrays that can be sent to another process."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.compiled.spike_slab import PriorTable, Widening
from covey.families.augmentation import Augmentation
from covey.families.base import Outcome
from covey.gp.cholesky import Inputs, Predictor, Responses
from covey.gp.held import Held
from covey.gp.stretching import Stretching
from covey.priors.scale import ScalePrior

# A draw for counts keeps each row's effect with this many times the precision of its outcome. h
# elsewhere follows from those, and its sd errs by about the inverse.
_PINNING = 1e3


@dataclass(frozen=True)
class Units:
    """What exposures and the outcome are divided by.

    If the coefficients' prior is to widen, `widening` has the exposures' variances in these units.
    The `stated` coefficients, which the user gave priors of their own, are then left out of that.
    """

    exposures: np.ndarray
    outcome: float
    widening: np.ndarray
    stated: np.ndarray


@dataclass(frozen=True, kw_only=True)
class MixtureModel(Inputs):
    """`order` gives the sorted rows' places in the data.

    The coefficients are `prior_mean + basis @ b` for standard normal b, but for any `widening`, and
    for any `held` values at its end. The linear predictor is `shift + design @ b + h + u`. `noise`
    is sigma2's shape and scale, or zeros if sigma2 is 1. With a `sigma_prior`, which is in the
    user's units, it only serves to propose.
    """

    outcome: Outcome
    shift: np.ndarray
    order: np.ndarray
    prior: PriorTable
    noise: np.ndarray
    prior_mean: np.ndarray
    basis: np.ndarray
    units: Units
    widening: Widening
    held: Held
    sigma_prior: ScalePrior | None
    dispersion_prior: ScalePrior | None
    prior_only: bool
    # For warm-up alone: the most pivots that a factor may have, or 0 for exact ones.
    rough_rank: int = 0

    @functools.cached_property
    def count(self) -> float:
        """Of the rows, by their weights."""
        return self.outcome.total()

    @property
    def repeats(self) -> np.ndarray | float:
        return 1.0 if self.outcome.weights is None else np.maximum(self.outcome.weights, 1)

    @functools.cached_property
    def precisions(self) -> np.ndarray:
        if self.is_of_counts:
            return self.outcome.weighted(self.outcome.y + 0.5)
        unit = self.latents.noise_precision if self.latents else 1.0
        return unit * self.outcome.weighted(self.outcome.trials_or_ones)

    @property
    def normal_width(self) -> int:
        return self.design.shape[1] - len(self.held)

    @functools.cached_property
    def pinning(self) -> np.ndarray:
        """For counts, the root precisions of the effects that a draw keeps."""
        return np.sqrt(_PINNING * self.repeats * (self.outcome.y + 0.5))

    @property
    def is_linear(self) -> bool:
        return self.outcome.family.is_linear

    @property
    def latents(self) -> Augmentation | None:
        """Of a binary outcome."""
        return self.outcome.family.augmentation

    @property
    def is_of_counts(self) -> bool:
        return self.outcome.family.counts_events

    def extras(self, dispersion: Any) -> list[Any]:
        return [dispersion] if self.dispersion_prior else []

    def dispersion_quantile(self, level: float) -> float:
        assert self.dispersion_prior
        scale = max(float(self.dispersion_prior.quantile(np.array(level))), 1e-50)
        return scale ** self.outcome.family.parameters[0].power

    def effects(self, predictor: Predictor) -> np.ndarray:
        """design @ b + h + u."""
        fixed, intercepts = predictor
        return fixed + intercepts[self.clusters] if len(intercepts) else fixed

    def log_likelihood(self, effects: np.ndarray, *extras: Any) -> float:
        """Of an outcome that is not Gaussian."""
        outcome, eta = self.outcome, self.shift + effects
        if self.latents:
            return self.latents.log_likelihood(outcome, eta)
        return outcome.total(outcome.family.log_density(outcome, np.minimum(eta, 300), *extras))

    def coefficients(self, b: np.ndarray) -> np.ndarray:
        values = self.prior_mean + self.basis @ b
        return values.clip(*self.held.limits) if len(self.held) else values  # For rounding.

    def less_held(self, responses: Responses, held: np.ndarray) -> Responses:
        """Those that would be as likely with held values of 0."""
        if not len(held):
            return responses
        part = self.design[:, self.normal_width :] @ held
        return Responses(responses.roots, responses.scaled - responses.roots * part)

    @functools.cached_property
    def stretching(self) -> Stretching:
        zero = self.standardised(np.zeros(len(self.basis)))
        return Stretching.of(self.held, self.outcome, self.design, self.shift, zero)

    def log_sigma_prior(self, sigma2: float) -> float:
        """The density of log sigma2 under the `sigma_prior`."""
        assert self.sigma_prior
        sigma = math.sqrt(sigma2) * self.units.outcome
        return float(self.sigma_prior.distribution.log_density(np.array(sigma))) + math.log(sigma)

    def sigma2_quantile(self, level: float) -> float:
        """Under the `sigma_prior`."""
        assert self.sigma_prior
        sigma = float(self.sigma_prior.quantile(np.array(level))) / self.units.outcome
        return max(sigma, 1e-50) ** 2

    @functools.cached_property
    def sigma2_steps(self) -> tuple[float, float]:
        """In log sigma2, a step that suits the likelihood; and one that suits the prior too."""
        usual = 3 / self.count**0.5
        return usual, min(usual, math.log(self.sigma2_quantile(0.84) / self.sigma2_quantile(0.16)))

    def prior_binds(self, sigma2: float) -> bool:
        """Whether, near this value, a `sigma_prior` changes about as fast as the likelihood."""
        ratio = math.exp(self.sigma2_steps[0] / 2)
        low, middle, high = (self.log_sigma_prior(sigma2 * ratio**side) for side in (-1, 0, 1))
        return not max(abs(low - middle), abs(high - middle)) < 1

    def standardised(self, coefficients: np.ndarray) -> np.ndarray:
        """b. Rounding picks the basis, so it is never saved, and nor is anything in its terms."""
        return self._inverse_basis @ (coefficients - self.prior_mean)

    @functools.cached_property
    def _inverse_basis(self) -> np.ndarray:
        """Not by a transpose and the prior's root, whose error grows as a scale squared."""
        return np.linalg.inv(self.basis)

    def noise_given(self, sigma2: float) -> np.ndarray:
        """The shape of sigma2's conditional near this value, and the prior's part of its scale."""
        fitted = self._column_squares / (self._column_squares + sigma2)
        return self.noise + np.array([max(self.count - fitted.sum(), 0) / 2, 0])

    @functools.cached_property
    def _column_squares(self) -> np.ndarray:
        return self.outcome.weighted(np.square(self.design[:, : self.normal_width]).T).T.sum(axis=0)

    def responses(self, latent: np.ndarray) -> Responses:
        if self.is_of_counts:
            return Responses(self.pinning, self.pinning * latent)
        if not self.latents:
            roots = np.sqrt(self.outcome.weighted(np.ones(len(self.shift))))
            return Responses(roots, roots * (self.outcome.y - self.shift))
        roots, scaled = self.latents.responses(self.outcome, latent)
        return Responses(roots, scaled - roots * self.shift)

    def draw_latent(self, effects: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
        if self.is_of_counts:  # Only ever to begin with.
            return np.log(self.outcome.y + 0.5) - self.shift
        eta = np.nan_to_num(self.shift + effects)
        return self.latents.draw(self.outcome, eta, rng) if self.latents else np.zeros(0)
