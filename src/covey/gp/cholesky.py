"""The covariance V = 1 / weights + lambda K + lambda_id B at one theta, factorised.

theta is a rate for each column of the points, then lambda and lambda_id. B marks shared clusters.
Both forms give `log_det` of the weighted V, and the Gram matrix of [design, response] under the
inverse of V. A matrix that is not numerically positive definite raises LinAlgError.
"""

import copy
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, sparse

from covey.compiled.kernels import kernel
from covey.gp.covariance import KnotCovariance
from covey.runtime.workers import slices

# Added to K's diagonal, so that a draw from the prior can be made by Cholesky.
_NUGGET = 1e-10
_CLUSTERS_PER_BLOCK = 512
# A row with a lower root precision has no say in its own h, and dividing by that would lose h.
_FAINT = 1e-4

# A draw's design @ b + h at each row, and its clusters' intercepts.
Predictor = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Inputs:
    """Rows sorted by cluster. `starts` has each cluster's first row and then the end, or just 0."""

    points: np.ndarray
    design: np.ndarray
    starts: np.ndarray

    @property
    def has_clusters(self) -> bool:
        return len(self.starts) > 1

    @property
    def repeats(self) -> np.ndarray | float:
        """How many units each row stands for."""
        return 1.0

    @functools.cached_property
    def precisions(self) -> np.ndarray:
        """About those of the rows' responses, whatever their latent values."""
        return np.ones(len(self.points))

    @functools.cached_property
    def clusters(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))


@dataclass(frozen=True)
class Responses:
    """Gaussian observations, real or latent: each row's root precision, and its value times it."""

    roots: np.ndarray
    scaled: np.ndarray


class DenseFactor:
    def __init__(self, inputs: Inputs, theta: np.ndarray, responses: Responses) -> None:
        self.inputs, self.theta, self.responses = inputs, theta, responses
        roots = responses.roots
        matrix = kernel(inputs.points, inputs.points, theta[:-2], theta[-2] * roots)
        if inputs.has_clusters:
            matrix += np.equal.outer(inputs.clusters, inputs.clusters) * (theta[-1] * roots)
        if (roots != 1).any():
            matrix *= roots[:, None]
        # Each unit has its own nugget. One that a heavy row's units shared could fit their outcome.
        np.einsum("ii->i", matrix)[:] += 1 + _NUGGET * theta[-2] * roots**2 / inputs.repeats
        self._lower = np.linalg.cholesky(matrix.T)
        self.log_det = 2 * float(np.log(self._lower.diagonal()).sum())

    def whiten(self, columns: np.ndarray) -> np.ndarray:
        return linalg.solve_triangular(self._lower, columns, lower=True, check_finite=False)

    def solve(self, columns: np.ndarray) -> np.ndarray:
        half = self.whiten(columns)
        return linalg.solve_triangular(self._lower, half, trans=1, lower=True, check_finite=False)

    @functools.cached_property
    def _design(self) -> np.ndarray:
        return self.whiten(self.responses.roots[:, None] * self.inputs.design)

    def gram(self) -> np.ndarray:
        both = np.column_stack([self._design, self.whiten(self.responses.scaled)])
        return both.T @ both

    def residuals(self, b: np.ndarray) -> np.ndarray:
        return self.responses.scaled - self.responses.roots * (self.inputs.design @ b)

    def known(self, b: np.ndarray) -> np.ndarray:
        """What the responses say of h, for `features`."""
        return math.sqrt(self.theta[-2]) * self.whiten(self.residuals(b))

    def features(self, points: np.ndarray) -> np.ndarray:
        scales = math.sqrt(self.theta[-2]) * self.responses.roots
        return self.whiten(kernel(points, self.inputs.points, self.theta[:-2], scales).T)

    def cavities(self, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and variance of each row's design @ b + h + u, given the other rows."""
        inputs, theta, roots = self.inputs, self.theta, self.responses.roots
        inverse, known = self.whiten(np.eye(len(roots))), self.whiten(self.residuals(b))
        precisions, is_faint = np.einsum("ij,ij->j", inverse, inverse), roots < _FAINT
        means = (self.responses.scaled - known @ inverse / precisions) / np.where(
            is_faint, 1, roots
        )
        variances = np.maximum(1 / precisions - 1, 1e-12) / np.where(is_faint, 1, roots) ** 2
        if len(rows := np.flatnonzero(is_faint)):
            across = theta[-2] * kernel(inputs.points, inputs.points[rows], theta[:-2])
            if inputs.has_clusters:
                across += theta[-1] * np.equal.outer(inputs.clusters, inputs.clusters[rows])
            across = self.whiten(roots[:, None] * across)
            means[rows] = inputs.design[rows] @ b + known @ across
            variances[rows] = np.maximum(theta[-2:].sum() - np.square(across).sum(axis=0), 1e-12)
        return means, variances

    def with_response(self, responses: Responses) -> Self:
        """For other values with the same weights."""
        other = copy.copy(self)
        other.responses = responses
        return other

    @functools.cached_property
    def _prior_root(self) -> np.ndarray:
        correlation = kernel(self.inputs.points, self.inputs.points, self.theta[:-2])
        np.einsum("ii->i", correlation)[:] += _NUGGET
        return math.sqrt(self.theta[-2]) * np.linalg.cholesky(correlation.T)

    def draw_predictor(self, b: np.ndarray, rng: np.random.Generator) -> Predictor:
        """By correcting a draw from the prior, for a sigma2 of 1. Here h includes u."""
        inputs, roots = self.inputs, self.responses.roots
        effects = self._prior_root @ rng.standard_normal(len(roots))
        noise = rng.standard_normal(len(roots))
        if inputs.has_clusters:
            intercepts = math.sqrt(self.theta[-1]) * rng.standard_normal(len(inputs.starts))
            effects += intercepts[inputs.clusters]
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

    Draws of the predictor need F again, so it is kept, unless the factor is `lean`.
    """

    def __init__(
        self, inputs: Inputs, theta: np.ndarray, responses: Responses, knots: np.ndarray, lean: bool
    ) -> None:
        self.covariance = covariance = KnotCovariance(knots, theta[:-2])
        points, roots = inputs.points, responses.roots
        each = (
            (rows, covariance.features(points[rows], roots[rows]))
            for rows in covariance.blocks(len(roots))
        )
        self._absorb(inputs, theta, responses, len(knots), each, lean)

    def _absorb(
        self,
        inputs: Inputs,
        theta: np.ndarray,
        responses: Responses,
        own: int,
        features: Iterable[tuple[slice, np.ndarray]],
        lean: bool,
    ) -> None:
        """From the `own` features of each block of rows, times their roots."""
        self.inputs, self.responses, self.rank = inputs, responses, own
        roots, size = responses.roots, own + inputs.design.shape[1] + 1
        self._kept: list[tuple[slice, np.ndarray]] = []
        self._moments, sums = np.zeros((size, size)), np.zeros((len(inputs.starts) - 1, size))
        for block, values in features:
            design = roots[block, None] * inputs.design[block]
            fixed = np.column_stack([design, responses.scaled[block]])
            self._moments[:own, :own] += values @ values.T
            self._moments[:own, own:] += values @ fixed
            self._moments[own:, own:] += fixed.T @ fixed
            if inputs.has_clusters:
                clusters = inputs.clusters[block]
                entries = roots[block], (clusters - clusters[0], np.arange(len(clusters)))
                members, rows = sparse.csr_array(entries), slice(clusters[0], clusters[-1] + 1)
                sums[rows] += np.hstack([members @ values.T, members @ fixed])
            if not lean:
                self._kept.append((block, values))
        self._moments[own:, :own] = self._moments[:own, own:].T
        # By cluster. Only the response's sums ever change, so copies share the others.
        self._sums, self._response_sums = sums[:, :-1], sums[:, -1]
        self._removed: np.ndarray = np.zeros((size, size))
        self._cluster_weights = np.bincount(inputs.clusters, roots[: len(inputs.clusters)] ** 2)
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
        own, moments = self.rank, self._moments - self._removed
        return moments[:own, :own], moments[:own, own:], moments[own:, own:]

    def gram(self) -> np.ndarray:
        return self._gram

    def with_variances(self, theta: np.ndarray) -> Self:
        """For another lambda or lambda_id, at a small part of the cost."""
        other = copy.copy(self)
        other._eliminate(theta, same_clusters=theta[-1] == self.theta[-1])
        return other

    def with_response(self, responses: Responses) -> Self:
        other, inputs, scaled = copy.copy(self), self.inputs, responses.scaled
        other.responses, other._moments = responses, self._moments.copy()
        weighted = responses.roots * scaled
        if self._kept:
            on_features = sum(values @ scaled[block] for block, values in self._kept)
        else:
            covariance = self.covariance
            blocks = covariance.blocks(len(scaled))
            on_knots = sum(covariance.kernel(inputs.points[b]) @ weighted[b] for b in blocks)
            on_features = covariance.whitening @ on_knots
        last = np.hstack([on_features, weighted @ inputs.design, scaled @ scaled])
        other._moments[-1] = other._moments[:, -1] = last
        if inputs.has_clusters:
            other._response_sums = np.bincount(inputs.clusters, weighted)
        other._eliminate(self.theta, same_clusters=True)
        return other

    def draw_knots(self, b: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
        """The features' coefficients, given b."""
        return self._knots_given(b, sigma * rng.standard_normal(self.rank))

    def _knots_given(self, b: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        centre = self._across[:, -1] - self._across[:, :-1] @ b + noise
        return linalg.solve_triangular(self._lower, centre, trans=1, lower=True, check_finite=False)

    def draw_predictor(self, b: np.ndarray, rng: np.random.Generator) -> Predictor:
        return self.predictor_given(b, self.draw_knots(b, 1.0, rng), rng)

    def predictor_given(self, b: np.ndarray, a: np.ndarray, rng: np.random.Generator) -> Predictor:
        """`a` has the features' coefficients."""
        inputs, roots = self.inputs, self.responses.roots
        h = np.concatenate([a @ values for _, values in self._kept]) / np.where(roots > 0, roots, 1)
        predictor = inputs.design @ b + h
        if not inputs.has_clusters:
            return predictor, np.zeros(0)
        totals = np.bincount(inputs.clusters, roots * (self.responses.scaled - roots * predictor))
        noise = np.sqrt(self._shrinkage) * rng.standard_normal(len(totals))
        return predictor, self._shrinkage * totals + noise


Factor = DenseFactor | LowRankFactor
