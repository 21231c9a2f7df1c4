"""The covariance V = 1 / weights + lambda K + lambda_id B at one theta, factorised.

Both forms give `log_det` of the weighted V, and the Gram matrix of [design, response] under the
inverse of V. A matrix that is not numerically positive definite raises LinAlgError.
"""

import copy
import functools
import math
from typing import Self

import numpy as np
from scipy import linalg, sparse

from covey.compiled.kernels import kernel
from covey.gp.knots import Features
from covey.models.mixture.problem import Predictor, Problem, Responses
from covey.runtime.workers import slices

# Added to K's diagonal, so that a draw from the prior can be made by Cholesky.
_NUGGET = 1e-10
_CLUSTERS_PER_BLOCK = 512


class DenseFactor:
    def __init__(self, problem: Problem, theta: np.ndarray, responses: Responses) -> None:
        self.problem, self.theta, self.responses = problem, theta, responses
        roots = responses.roots
        matrix = kernel(problem.points, problem.points, theta[:-2], theta[-2] * roots)
        if problem.has_clusters:
            matrix += np.equal.outer(problem.clusters, problem.clusters) * (theta[-1] * roots)
        if (roots != 1).any():
            matrix *= roots[:, None]
        np.einsum("ii->i", matrix)[:] += 1 + _NUGGET * theta[-2] * roots**2
        self._lower = np.linalg.cholesky(matrix.T)
        self.log_det = 2 * float(np.log(self._lower.diagonal()).sum())

    def whiten(self, columns: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self._lower, columns, lower=True, check_finite=False)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        half = self.whiten(columns)
        return linalg.solve_triangular(self._lower, half, trans=1, lower=True, check_finite=False)

    @functools.cached_property
    def _design(self) -> np.ndarray:
        return self.whiten(self.responses.roots[:, None] * self.problem.design)

    def gram(self) -> np.ndarray:
        both = np.column_stack([self._design, self.whiten(self.responses.scaled)])
        return both.T @ both

    def residuals(self, b: np.ndarray) -> np.ndarray:
        return self.responses.scaled - self.responses.roots * (self.problem.design @ b)

    def with_response(self, responses: Responses) -> Self:
        """For other values with the same weights."""
        other = copy.copy(self)
        other.responses = responses
        return other

    @functools.cached_property
    def _prior_root(self) -> np.ndarray:
        correlation = kernel(self.problem.points, self.problem.points, self.theta[:-2])
        np.einsum("ii->i", correlation)[:] += _NUGGET
        return math.sqrt(self.theta[-2]) * np.linalg.cholesky(correlation.T)

    def draw_predictor(self, b: np.ndarray, rng: np.random.Generator) -> Predictor:
        """By correcting a draw from the prior, for a sigma2 of 1. Here h includes u."""
        problem, roots = self.problem, self.responses.roots
        effects, noise = (
            self._prior_root @ rng.standard_normal(len(roots)),
            rng.standard_normal(len(roots)),
        )
        if problem.has_clusters:
            effects += (
                math.sqrt(self.theta[-1])
                * rng.standard_normal(len(problem.starts))[problem.clusters]
            )
        noise += self.solve(self.residuals(b) - roots * effects - noise)
        return (self.responses.scaled - noise) / np.where(roots > 0, roots, 1), np.zeros(0)


def eliminated(
    own: np.ndarray, across: np.ndarray, fixed: np.ndarray, variance: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Integrate the features' coefficients out of the three blocks of a Gram matrix.

    Returns the root of their precision, `across` whitened by it, what is left of `fixed`, and the
    log determinant that they add.
    """
    lower = np.linalg.cholesky(own + np.eye(len(own)) / variance)
    across = linalg.solve_triangular(lower, across, lower=True, check_finite=False)
    log_det = float(np.log(variance * lower.diagonal() ** 2).sum())
    return lower, across, fixed - across.T @ across, log_det


class LowRankFactor:
    """K is F'F, for features F with a row for each knot. No n x n matrix is formed.

    Draws of a binary model's predictor need F again, so it is kept, unless the factor is `lean`.
    """

    def __init__(
        self,
        problem: Problem,
        theta: np.ndarray,
        responses: Responses,
        knots: np.ndarray,
        lean: bool = False,
    ) -> None:
        self.problem, self.responses, self.features = (
            problem,
            responses,
            Features(knots, theta[:-2]),
        )
        roots, own, size = responses.roots, len(knots), len(knots) + problem.design.shape[1] + 1
        self._kept: list[tuple[slice, np.ndarray]] = []
        self._moments, sums = np.zeros((size, size)), np.zeros((len(problem.starts) - 1, size))
        for block in self.features.blocks(len(roots)):
            values = self.features(problem.points[block], roots[block])
            fixed = np.column_stack(
                [roots[block, None] * problem.design[block], responses.scaled[block]]
            )
            self._moments[:own, :own] += values @ values.T
            self._moments[:own, own:] += values @ fixed
            self._moments[own:, own:] += fixed.T @ fixed
            if problem.has_clusters:
                clusters = problem.clusters[block]
                entries = roots[block], (clusters - clusters[0], np.arange(len(clusters)))
                members, rows = sparse.csr_array(entries), slice(clusters[0], clusters[-1] + 1)
                sums[rows] += np.hstack([members @ values.T, members @ fixed])
            if not (lean or problem.is_gaussian):
                self._kept.append((block, values))
        self._moments[own:, :own] = self._moments[:own, own:].T
        # By cluster. Only the response's sums ever change, so copies share the others.
        self._sums, self._response_sums = sums[:, :-1], sums[:, -1]
        self._removed: np.ndarray = np.zeros((size, size))
        self._cluster_weights = np.bincount(problem.clusters, roots[: len(problem.clusters)] ** 2)
        self._eliminate(theta)

    def _eliminate(self, theta: np.ndarray, same_clusters: bool = False) -> None:
        growth = 1 + theta[-1] * self._cluster_weights
        self.theta, self._shrinkage = theta, theta[-1] / growth
        self._removed = removed = self._removed * same_clusters
        for part in slices(0 if same_clusters else len(growth), _CLUSTERS_PER_BLOCK):
            shrunk = self._sums[part] * np.sqrt(self._shrinkage[part, None])
            removed[:-1, :-1] += shrunk.T @ shrunk
        pulled = self._shrinkage * self._response_sums
        removed[-1] = removed[:, -1] = np.append(pulled @ self._sums, pulled @ self._response_sums)
        self._lower, self._across, self._gram, log_det = eliminated(*self.blocks(), theta[-2])
        self.log_det = float(np.log(growth).sum()) + log_det

    def blocks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the Gram matrix of the features and [design, response], given only the clusters."""
        own, moments = len(self.features.knots), self._moments - self._removed
        return moments[:own, :own], moments[:own, own:], moments[own:, own:]

    def gram(self) -> np.ndarray:
        return self._gram

    def with_variances(self, theta: np.ndarray) -> Self:
        """For another lambda or lambda_id, at a small part of the cost."""
        other = copy.copy(self)
        other._eliminate(theta, same_clusters=theta[-1] == self.theta[-1])
        return other

    def with_response(self, responses: Responses) -> Self:
        other, problem, scaled = copy.copy(self), self.problem, responses.scaled
        other.responses, other._moments = responses, self._moments.copy()
        if self._kept:
            on_features = sum(values @ scaled[block] for block, values in self._kept)
        else:
            features, weighted = self.features, responses.roots * scaled
            blocks = features.blocks(len(scaled))
            on_knots = sum(features.kernel(problem.points[b]) @ weighted[b] for b in blocks)
            on_features = features.whitening @ on_knots
        last = np.hstack(
            [on_features, (responses.roots * scaled) @ problem.design, scaled @ scaled]
        )
        other._moments[-1] = other._moments[:, -1] = last
        if problem.has_clusters:
            other._response_sums = np.bincount(problem.clusters, responses.roots * scaled)
        other._eliminate(self.theta, same_clusters=True)
        return other

    def draw_knots(self, b: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
        """The features' coefficients, given b."""
        centre = self._across[:, -1] - self._across[:, :-1] @ b
        centre += sigma * rng.standard_normal(len(centre))
        return linalg.solve_triangular(self._lower, centre, trans=1, lower=True, check_finite=False)

    def draw_predictor(self, b: np.ndarray, rng: np.random.Generator) -> Predictor:
        problem, roots, a = self.problem, self.responses.roots, self.draw_knots(b, 1.0, rng)
        h = np.concatenate([a @ values for _, values in self._kept]) / np.where(roots > 0, roots, 1)
        predictor = problem.design @ b + h
        if not problem.has_clusters:
            return predictor, np.zeros(0)
        totals = np.bincount(problem.clusters, roots * (self.responses.scaled - roots * predictor))
        noise = np.sqrt(self._shrinkage) * rng.standard_normal(len(totals))
        return predictor, self._shrinkage * totals + noise


Factor = DenseFactor | LowRankFactor
