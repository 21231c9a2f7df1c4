"""Newton's search where the rows take extras, which move together with the coefficients."""

import functools
from dataclasses import replace

import numpy as np

from covey.backends.dispatch import Likelihood
from covey.families.base import Outcome
from covey.fixed_effects.extras import Extras
from covey.fixed_effects.laplace import Joint, Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import MOST_STEPS, STEP_LENGTHS, ModeSearch
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import Workers

# On an axis: the step of a difference, the longest of Newton's, and the widest sd.
_DIFFERENCE, _LONGEST_STEP, _WIDEST = 1e-4, 2.0, 4.0
# In squared sds for each of up to ten parameters, a step after which the mode is near enough.
_CLOSE_ENOUGH = 0.1
# How the coefficients' precision follows the extras is judged on this many rows.
_SAMPLED_ROWS = 64
_OWN_LENGTHS = np.array([1, 4, 0.4, 0.1, 1e-2, 1e-3, 1e-5, 1e-8])


def search_for(model: Glm, likelihood: Likelihood, workers: Workers) -> ModeSearch:
    return (ModeSearch if model.extras is None else JointSearch)(model, likelihood, workers)


class JointSearch(ModeSearch):
    """It seeks the mode of the extras' marginal, which a joint mode misses if rows are few."""

    @property
    def extras(self) -> Extras:
        assert self.model.extras is not None
        return self.model.extras

    def with_axes(self, at: Laplace, axes: np.ndarray) -> Laplace:
        values, arguments = self.extras.values(axes[None])[0], self.extras.arguments(axes[None])[0]
        return replace(at, axes=axes, values=values, extras=arguments)

    def mode(self, found: Laplace) -> Laplace:
        for _ in range(MOST_STEPS):
            found, arrived = self._stepped(self._expand(found, Outcome.derivatives)[0])
            if arrived:
                break
        return self._settled(found)

    def with_extras_held(self, found: Laplace) -> Laplace:
        return super().mode(found)

    def log_ratios(self, at: Laplace, axes: np.ndarray) -> np.ndarray:
        """At each of `axes`, the rows' precision on the coefficients over what it is `at`."""
        if not self.extras.sets_precision:
            return np.zeros(len(axes))
        (matrix, outcome), values = self._sample, np.vstack([at.values, self.extras.values(axes)])
        eta = matrix.times(at.centre) + outcome.shift
        logs = np.log(outcome.derivatives(eta, *values.T[:, :, None])[1] + 1e-300).mean(axis=1)
        return logs[1:] - logs[0]

    def log_densities(self, centres: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the posterior, and of the likelihood alone."""
        fits = self.likelihood.values(np.hstack([centres, self.extras.arguments(axes)]))
        log_prior = self.model.prior.log_density(centres) + self.extras.log_prior(axes, centres)
        return np.fmax(fits + log_prior, -np.inf), fits

    @functools.cached_property
    def _sample(self) -> tuple[DesignMatrix, Outcome]:
        count = len(self.model.matrix)
        rows = np.linspace(0, count - 1, min(count, _SAMPLED_ROWS)).astype(int)
        return self.model.matrix[rows], self.model.outcome[rows]

    def _with_first_extras(self, at: Laplace) -> Laplace:
        return self.with_axes(at, self.extras.start)

    def _stepped(self, at: Laplace) -> tuple[Laplace, bool]:
        """The best point along Newton's step, or along either part of it alone."""
        used = self._used(at)
        in_z, on_axes, cross, curvature = self._differences(at, used)
        values, vectors = np.linalg.eigh(curvature - cross @ cross.T)
        root = vectors / np.sqrt(np.maximum(np.abs(values), _WIDEST**-2))
        standard = (on_axes + cross @ in_z) @ root
        square, step = in_z @ in_z + standard @ standard, root @ standard
        step /= max(np.abs(step).max(initial=0) / _LONGEST_STEP, 1)
        alone = np.clip(on_axes / (np.abs(curvature.diagonal()) + 1e-9), -1, 1)
        moves = [np.outer(STEP_LENGTHS, [*(in_z + step @ cross), *step])]
        if square > 10 * _CLOSE_ENOUGH * (len(in_z) + len(step)) or (values <= 0).any():
            parts = np.append(in_z, 0 * step), np.append(0 * in_z, alone)
            moves += [np.outer(_OWN_LENGTHS, part) for part in parts]
        z, shifts = np.split(np.vstack(moves), [len(in_z)], axis=1)
        centres, axes = at.coefficients(z), at.axes + shifts
        found, fits = self.log_densities(centres, axes)
        found = np.fmax(found - 0.5 * used * self.log_ratios(at, axes), -np.inf)
        best, joint = int(found.argmax()), Joint(root, cross @ at.basis.T)
        moved = replace(
            self.with_axes(at, axes[best]), centre=centres[best], fit=fits[best], joint=joint
        )
        return moved, not best or not square >= _CLOSE_ENOUGH * min(len(in_z) + len(step), 10)

    def _used(self, at: Laplace) -> float:
        """How many coefficients the rows settle, rather than the prior."""
        rank = len(self.model.qr.pivots)
        if self.model.count > 100 * rank or not self.extras.sets_precision:
            return rank
        return max(len(at.basis) - np.square(self.model.prior.root @ at.basis).sum(), 0)

    def _differences(self, at: Laplace, used: float) -> tuple[np.ndarray, ...]:
        """The slopes in z and on the axes; how the first follows the axes; and their curvature."""
        size, prior = len(at.axes), self.model.prior
        axes = at.axes + _DIFFERENCE * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        centres = np.tile(at.centre, (len(axes), 1))
        slopes = self.likelihood.values_and_gradients(
            np.hstack([centres, self.extras.arguments(axes)])
        )[1]
        of_coefficients, of_extras = np.split(np.nan_to_num(slopes), [len(at.centre)], axis=1)
        on_axes, pulls = self.extras.prior_slopes(axes, centres)
        on_axes += self.extras.pulled_back(axes, of_extras)
        in_z = (of_coefficients + pulls) @ at.basis

        def change(values: np.ndarray) -> np.ndarray:
            return np.nan_to_num((values[1 : size + 1] - values[size + 1 :]) / (2 * _DIFFERENCE))

        of_prior = prior.root @ (prior.mean - at.centre) @ prior.root @ at.basis
        of_volume, falls = -0.5 * used * change(self.log_ratios(at, axes)), -change(on_axes)
        return in_z[0] + of_prior, on_axes[0] + of_volume, change(in_z), (falls + falls.T) / 2
