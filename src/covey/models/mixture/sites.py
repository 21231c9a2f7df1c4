"""A Gaussian approximation to a binary likelihood, under which theta and h can move together.

Latent values say much more about h than the outcomes do, most of all when events are rare, so
given them an exposure can hardly enter or leave. The approximation has no latent values. It
proposes, and the ratio of the true likelihood to it decides.
"""

from dataclasses import dataclass

import numpy as np

from covey.gp.cholesky import Predictor, Responses
from covey.models.mixture.model import MixtureModel

# Past this sd of the log ratio, under three proposals in ten would be accepted.
_MOST_LOG_RATIO_SD = 1.5
LEAST_WEIGHT = 1e-6


@dataclass(frozen=True)
class Sites:
    """By row: a typical design @ b + h, and the likelihood's typical curvature. Empty if unused.

    For counts the centre has the intercepts too, and a step's copy has `caution` times the weights.
    """

    centre: np.ndarray
    weights: np.ndarray
    caution: float = 0.0


NO_SITES = Sites(np.zeros(0), np.zeros(0))


class GaussianApproximation:
    """For the states that a move can reach from `predictor`.

    As h moves, each intercept keeps its distance from its conditional mean. The approximation
    depends on the state only through those distances, so the reverse move has the same one.
    """

    def __init__(
        self, model: MixtureModel, sites: Sites, cluster_variance: float, predictor: Predictor
    ) -> None:
        self._model, self._weights = model, sites.weights
        if model.has_clusters:
            totals = np.bincount(model.clusters, sites.weights)
            self._shrinkage = cluster_variance / (1 + cluster_variance * totals)
            self._held = predictor[1] + self._absorbed(predictor[0])
        self._centre = self.effects(sites.centre)
        self._slopes = model.outcome.derivatives(model.shift + self._centre)[0]
        roots = np.sqrt(sites.weights)
        scaled = roots * self._centre + self._slopes / np.where(roots > 0, roots, 1)
        self.responses = Responses(roots, scaled)

    def _absorbed(self, fixed: np.ndarray) -> np.ndarray:
        return self._shrinkage * np.bincount(self._model.clusters, self._weights * fixed)

    def effects(self, fixed: np.ndarray) -> np.ndarray:
        """With the intercepts that go with this design @ b + h."""
        if not self._model.has_clusters:
            return fixed
        return fixed + (self._held - self._absorbed(fixed))[self._model.clusters]

    def log_ratio(self, fixed: np.ndarray) -> float:
        """The log likelihood less the approximation's."""
        model, effects = self._model, self.effects(fixed)
        exact, gaps = model.log_likelihood(effects), effects - self._centre
        return float(exact - gaps @ (self._slopes - 0.5 * self._weights * gaps))


def fitted_sites(model: MixtureModel, draws: list[Predictor], cluster_variance: float) -> Sites:
    """From posterior draws; none, if the likelihood is too far from Gaussian among them."""
    outcome, curvatures = model.outcome, np.zeros(len(model.shift))
    for predictor in draws:
        curvatures += outcome.derivatives(model.shift + model.effects(predictor))[1] / len(draws)
    weights = np.maximum(curvatures, LEAST_WEIGHT) * (outcome.trials_or_ones > 0)
    sites = Sites(np.mean([fixed for fixed, _ in draws], axis=0), weights)
    approximation = GaussianApproximation(model, sites, cluster_variance, draws[0])
    spread = np.std([approximation.log_ratio(fixed) for fixed, _ in draws])
    return sites if spread < _MOST_LOG_RATIO_SD else NO_SITES
