"""An ordinal model's cuts, and their Dirichlet prior.

Inside a fit the design keeps its intercept, and the middle cut is held at 0 in its place. The axes
are the logs of the gaps between cuts, so that those stay in order.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.families.ordinal import Ordinal
from covey.fixed_effects.extras import Extras
from covey.formula.design import Design
from covey.linalg.design_matrix import DesignMatrix
from covey.linalg.qr import upper_factor
from covey.priors.coefficients import NormalPrior
from covey.priors.distributions import Distribution, dirichlet
from covey.runtime.workers import Workers

_CONCENTRATIONS = 0.01, 1e6


@dataclass(frozen=True)
class CutPrior:
    """The levels' probabilities are Dirichlet where eta is `level_row @ coefficients + offset`.

    The coefficients' normal prior needs a row for that product. It has `level_mean` and `level_sd`,
    and is divided out again. Cut number `anchor` is the one at 0.
    """

    concentrations: np.ndarray
    description: str
    level_row: np.ndarray
    offset: float
    level_mean: float
    level_sd: float
    anchor: int

    @classmethod
    def of(cls, design: Design, outcome: Outcome, stated: Distribution | None) -> "CutPrior":
        family, given = cast(Ordinal, outcome.family), stated or dirichlet(1)
        if given.kind != "dirichlet":
            raise ValueError(f"The prior for 'cut' must be a dirichlet, not {given}.")
        if len(given.shapes) not in (1, count := len(family.levels)):
            raise ValueError(f"{given} has {len(given.shapes)} concentrations, for {count} levels.")
        if not _CONCENTRATIONS[0] <= min(given.shapes) <= max(given.shapes) <= _CONCENTRATIONS[1]:
            raise ValueError("Concentrations must be from {:g} to {:g}.".format(*_CONCENTRATIONS))
        concentrations = np.resize(given.shapes, count)
        text = f"cuts {given} on the levels' probabilities at the predictors' means"
        return cls(
            concentrations,
            text + " (default)" * (stated is None),
            design.moments()[0],
            outcome.average(outcome.shift),
            family.constant_predictor(outcome),
            (family.link_function.least_sd or 1) / np.maximum(concentrations, 1).sum() ** 0.5,
            int(np.abs(family.empirical_cuts(outcome)).argmin()),
        )

    def completed(self, prior: NormalPrior) -> NormalPrior:
        """With the level's row, and the same marginal for the slopes."""
        root = upper_factor(prior.root) if prior.root[1:, 0].any() else prior.root.copy()
        root[0], mean = self.level_row / self.level_sd, prior.mean.copy()
        mean[0] = self.level_mean - self.level_row[1:] @ mean[1:]
        return replace(prior, mean=mean, root=root)

    def draw(
        self, family: Ordinal, coefficients: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The cuts, given the slopes."""
        shares = rng.dirichlet(self.concentrations, len(coefficients)).cumsum(axis=1)[:, :-1]
        levels = coefficients[:, 1:] @ self.level_row[1:] + self.offset
        return family.link_function.predictor(shares.clip(1e-300, 1 - 1e-16)) + levels[:, None]

    def log_density(
        self, family: Ordinal, slopes: np.ndarray, cuts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, with the level at its mean; and the density of the probabilities."""
        levels, outcome = (
            slopes @ self.level_row[1:],
            Outcome(family, np.arange(len(self.concentrations))),
        )
        logs = family.log_density(outcome, (levels + self.offset)[:, None], cuts).clip(-700)
        return np.column_stack([self.level_mean - levels, slopes]), logs @ (self.concentrations - 1)


class Cuts(Extras):
    sets_precision = False

    def __init__(self, outcome: Outcome, prior: CutPrior) -> None:
        self.family: Ordinal = cast(Ordinal, outcome.family)
        self._prior, count = prior, len(prior.concentrations)
        self.start = np.log(np.diff(self.family.empirical_cuts(outcome)))
        # Each cut is this sum of the gaps.
        cuts, gaps = np.arange(count - 1)[:, None], np.arange(count - 2)
        self._sums = 1.0 * (gaps < cuts) - (gaps < prior.anchor)
        # A concentration over 1 is so many further rows of its level, at the predictors' means.
        rows = Outcome(
            self.family, np.arange(1.0 * count), weights=prior.concentrations - 1
        ).packed()
        ones, is_flat = DesignMatrix.of(np.ones((count, 1))), (prior.concentrations == 1).all()
        self._further = None if is_flat else cpu_likelihood(ones, rows, Workers())

    def values(self, axes: np.ndarray) -> np.ndarray:
        return np.exp(axes) @ self._sums.T

    def arguments(self, axes: np.ndarray) -> np.ndarray:
        arguments = super().arguments(axes)
        arguments[:, 3:-1:2] = np.exp(axes)  # A tiny gap is lost in the difference of its cuts.
        return arguments

    def pulled_back(self, axes: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        of_cuts = slopes[:, 2::2] @ self._sums + slopes[:, :1] * self._sums[0]
        return (of_cuts + slopes[:, 3:-1:2]) * np.exp(axes)

    def log_prior(self, axes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        eta, standard = self._level(coefficients)
        total = self.family.log_pdf(self.values(axes) - eta)[0].sum(axis=1) + axes.sum(axis=1)
        if self._further:
            total += self._further.values(np.hstack([eta, self.arguments(axes)]))
        return total + 0.5 * standard**2

    def prior_slopes(
        self, axes: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        eta, standard = self._level(coefficients)
        slopes = self.family.log_pdf(self.values(axes) - eta)[1]
        on_axes = 1 + slopes @ self._sums * np.exp(axes)
        in_level = standard / self._prior.level_sd - slopes.sum(axis=1)
        if self._further:
            slopes = self._further.values_and_gradients(np.hstack([eta, self.arguments(axes)]))[1]
            on_axes = on_axes + self.pulled_back(axes, slopes[:, 1:])
            in_level = in_level + slopes[:, 0]
        return on_axes, np.outer(in_level, self._prior.level_row)

    def parameters(self, coefficients: np.ndarray, axes: np.ndarray) -> np.ndarray:
        return np.hstack([coefficients[:, 1:], self.values(axes) - coefficients[:, :1]])

    def split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slopes, cuts = np.split(parameters, [-len(self._sums)], axis=1)
        gaps = np.maximum(np.diff(cuts), 1e-16)
        return np.column_stack([-cuts[:, self._prior.anchor], slopes]), np.log(gaps)

    def _level(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """eta at the predictors' means, as a column; and its place in its stand-in normal."""
        prior, level = self._prior, coefficients @ self._prior.level_row
        return level[:, None] + prior.offset, (level - prior.level_mean) / prior.level_sd
