"""Latent values, given which a binary outcome is Gaussian in its linear predictor."""

import abc

import numpy as np
from scipy import special

from covey.compiled.latents import draw_polya_gamma, draw_utilities
from covey.compiled.logistic import softplus_and_logistic
from covey.compiled.logit_normal import logit_normal
from covey.families.averaging import log_powered
from covey.families.base import Outcome, Pair, log_choose

_POINTS, _WEIGHTS = np.polynomial.hermite_e.hermegauss(31)


class Augmentation(abc.ABC):
    """Latents and `log_likelihood` allow for an outcome's weights. Densities are of one unit."""

    # The precision of the link's own noise. Latents with `fixed_weights` leave a factorised
    # covariance as it is, but serve only rows of one trial, with whole weights.
    noise_precision: float
    fixed_weights: bool

    @abc.abstractmethod
    def draw(self, outcome: Outcome, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray: ...

    @abc.abstractmethod
    def responses(self, outcome: Outcome, latent: np.ndarray) -> Pair:
        """Each row's root precision, and its Gaussian response times that."""

    @abc.abstractmethod
    def log_likelihood(self, outcome: Outcome, eta: np.ndarray) -> float:
        """Of all the rows, without latents, up to a constant."""

    @abc.abstractmethod
    def log_density(self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray) -> np.ndarray:
        """Each row's, if its linear predictor is normal about `eta`."""

    @abc.abstractmethod
    def log_powered(
        self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray, powers: np.ndarray
    ) -> np.ndarray:
        """As `log_density`, but of each row's likelihood to a power."""

    @abc.abstractmethod
    def mean(self, eta: np.ndarray, sd: float) -> np.ndarray:
        """The probability of a success, if the linear predictor is normal about `eta`."""


class PolyaGamma(Augmentation):
    """Precisions, for the logit. Its noise is that of the probit curve nearest to it."""

    noise_precision, fixed_weights = 1 / 1.7**2, False

    def draw(self, outcome: Outcome, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        counts = outcome.weighted(outcome.trials_or_ones).copy()
        draw_polya_gamma(counts, eta, rng, latent := np.empty(len(eta)))
        return latent

    def responses(self, outcome: Outcome, latent: np.ndarray) -> Pair:
        roots, excess = np.sqrt(latent), outcome.weighted(outcome.y - outcome.trials_or_ones / 2)
        return roots, excess / np.where(roots > 0, roots, 1)

    def log_likelihood(self, outcome: Outcome, eta: np.ndarray) -> float:
        y, trials = outcome.weighted(outcome.y), outcome.weighted(outcome.trials_or_ones)
        return float(y @ eta - trials @ softplus_and_logistic(eta)[0])

    def log_density(self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray) -> np.ndarray:
        trials = outcome.trials_or_ones
        return log_choose(trials, outcome.y) + logit_normal(eta, sds, outcome.y, trials)[0]

    def log_powered(
        self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray, powers: np.ndarray
    ) -> np.ndarray:
        y, trials = outcome.y, outcome.trials_or_ones
        constants = powers * log_choose(trials, y)
        return constants + logit_normal(eta, sds, powers * y, powers * trials)[0]

    def mean(self, eta: np.ndarray, sd: float) -> np.ndarray:
        if not sd:
            return special.expit(eta)
        return special.expit(eta[..., None] + sd * _POINTS) @ _WEIGHTS / _WEIGHTS.sum()


class Utilities(Augmentation):
    """Albert and Chib's (1993), for the probit. A repeated row has the mean of its units'."""

    noise_precision, fixed_weights = 1.0, True

    def draw(self, outcome: Outcome, eta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if outcome.weights is None:
            draw_utilities(outcome.y.copy(), eta, rng, latent := np.empty(len(eta)))
            return latent
        rows = np.repeat(np.arange(len(eta)), np.rint(outcome.weights).astype(int))
        draw_utilities(outcome.y[rows], eta[rows], rng, latent := np.empty(len(rows)))
        return np.bincount(rows, latent, len(eta)) / outcome.weights

    def responses(self, outcome: Outcome, latent: np.ndarray) -> Pair:
        roots = np.sqrt(outcome.weighted(np.ones(len(latent))))
        return roots, roots * latent

    def log_likelihood(self, outcome: Outcome, eta: np.ndarray) -> float:
        return outcome.total(special.log_ndtr((2 * outcome.y - 1) * eta))

    def log_density(self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray) -> np.ndarray:
        return special.log_ndtr((2 * outcome.y - 1) * eta / np.hypot(1, sds))

    def log_powered(
        self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray, powers: np.ndarray
    ) -> np.ndarray:
        return log_powered(outcome, eta, sds, powers)

    def mean(self, eta: np.ndarray, sd: float) -> np.ndarray:
        return special.ndtr(eta / np.hypot(1, sd))
