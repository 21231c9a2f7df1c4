"""A Gaussian stand-in for a binary likelihood, under which theta and h can move together.

Latent values say much more about h than the outcomes do, most of all when events are rare, so
given them an exposure can hardly enter or leave. The stand-in has no latent values. It proposes,
and the ratio of the true likelihood to it decides.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.compiled.logistic import softplus_and_logistic
from covey.families.family import binomial
from covey.families.outcome import Outcome
from covey.models.mixture.problem import Predictor, Problem, Responses

# Past this sd of the mismatch, under three proposals in ten would be accepted.
_MOST_MISMATCH = 1.5
_LEAST_WEIGHT = 1e-6


@dataclass(frozen=True)
class Sites:
    """By row: a typical design @ b + h, and the likelihood's typical curvature. Empty if unused."""

    centre: np.ndarray
    weights: np.ndarray


NO_SITES = Sites(np.zeros(0), np.zeros(0))


class StandIn:
    """For the states that a move can reach from `predictor`.

    As h moves, each intercept keeps its distance from its conditional mean. The stand-in depends
    on the state only through those distances, so the reverse move has the same one.
    """

    def __init__(
        self, problem: Problem, sites: Sites, cluster_variance: float, predictor: Predictor
    ) -> None:
        self._problem, self._weights = problem, sites.weights
        if problem.has_clusters:
            totals = np.bincount(problem.clusters, sites.weights)
            self._shrinkage = cluster_variance / (1 + cluster_variance * totals)
            self._held = predictor[1] + self._absorbed(predictor[0])
        self._centre = self.effects(sites.centre)
        self._slopes = _outcome(problem).derivatives(problem.shift + self._centre)[0]
        roots = np.sqrt(sites.weights)
        scaled = roots * self._centre + self._slopes / np.where(roots > 0, roots, 1)
        self.responses = Responses(roots, scaled)

    def _absorbed(self, fixed: np.ndarray) -> np.ndarray:
        return self._shrinkage * np.bincount(self._problem.clusters, self._weights * fixed)

    def effects(self, fixed: np.ndarray) -> np.ndarray:
        """With the intercepts that go with this design @ b + h."""
        if not self._problem.has_clusters:
            return fixed
        return fixed + (self._held - self._absorbed(fixed))[self._problem.clusters]

    def mismatch(self, fixed: np.ndarray) -> float:
        """The log likelihood less the stand-in's."""
        problem, effects = self._problem, self.effects(fixed)
        eta, gaps = problem.shift + effects, effects - self._centre
        if problem.link == "logit":
            exact = problem.y @ eta - problem.trials @ softplus_and_logistic(eta)[0]
        else:
            exact = special.log_ndtr((2 * problem.y - 1) * eta).sum()
        return float(exact - gaps @ (self._slopes - 0.5 * self._weights * gaps))


def _outcome(problem: Problem) -> Outcome:
    trials = problem.trials if problem.link == "logit" else None
    return Outcome(binomial(problem.link), problem.y, trials)


def fitted_sites(problem: Problem, draws: list[Predictor], cluster_variance: float) -> Sites:
    """From posterior draws; none, if the likelihood is too far from Gaussian among them."""
    outcome, curvatures = _outcome(problem), np.zeros(len(problem.y))
    for fixed, intercepts in draws:
        eta = problem.shift + fixed + (intercepts[problem.clusters] if problem.has_clusters else 0)
        curvatures += outcome.derivatives(eta)[1] / len(draws)
    weights = np.maximum(curvatures, _LEAST_WEIGHT) * (problem.trials > 0)
    sites = Sites(np.mean([fixed for fixed, _ in draws], axis=0), weights)
    stand_in = StandIn(problem, sites, cluster_variance, draws[0])
    spread = np.std([stand_in.mismatch(fixed) for fixed, _ in draws])
    return sites if spread < _MOST_MISMATCH else NO_SITES
