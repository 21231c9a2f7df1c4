"""The prior on the coefficients: a normal, some of whose rows may stand in for other shapes."""

import functools
from dataclasses import dataclass, field, replace

import numpy as np

from covey.linalg.qr import upper_factor
from covey.priors.distributions import Distribution


@dataclass(frozen=True)
class Shaped:
    """Independent priors on some `columns`: the `distribution`, stretched by each one's unit."""

    distribution: Distribution
    columns: np.ndarray
    units: np.ndarray

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """Of each; `values` end in the columns."""
        return self.distribution.log_density(self._unstretched(values))

    def slope(self, values: np.ndarray) -> np.ndarray:
        return self.distribution.slope(self._unstretched(values)) / self.units

    def quantile(self, levels: np.ndarray) -> np.ndarray:
        location = self.distribution.location
        return location + (self.distribution.quantile(levels) - location) * self.units

    def _unstretched(self, values: np.ndarray) -> np.ndarray:
        return self.distribution.location + (values - self.distribution.location) / self.units


@dataclass(frozen=True)
class NormalPrior:
    """`root @ (coefficients - mean)` is standard normal. `description` has a line for each part.

    If any columns are `shaped`, their rows of the root only stand in for those priors, to guide a
    search: the true prior is `exact_log_density`. Such a row is a multiple of its coefficient, or
    of `level_row @ coefficients` for an intercept.
    """

    mean: np.ndarray
    root: np.ndarray
    description: str
    is_default: bool = False
    shaped: list[Shaped] = field(default_factory=list)
    level_row: np.ndarray | None = None

    @functools.cached_property
    def precision(self) -> np.ndarray:
        return self.root.T @ self.root

    def log_density(self, coefficients: np.ndarray) -> np.ndarray:
        """Of the normal, up to a constant, for each row of `coefficients`."""
        return -0.5 * np.square((coefficients - self.mean) @ self.root.T).sum(axis=-1)

    def orthogonal_basis(self, matrix: np.ndarray) -> np.ndarray:
        """B such that `mean + B @ b` has this prior for standard normal b.

        The columns of `matrix @ B` are orthogonal, which keeps small Cholesky factors accurate.
        """
        basis = np.linalg.inv(self.root)
        return basis @ np.linalg.svd(upper_factor(matrix @ basis))[2].T

    @functools.cached_property
    def shaped_columns(self) -> np.ndarray:
        return np.concatenate([np.zeros(0, dtype=int), *(part.columns for part in self.shaped)])

    @functools.cached_property
    def normal_root(self) -> np.ndarray:
        """The rows that stand for themselves."""
        return np.delete(self.root, self.shaped_columns, axis=0)

    def centred(self, coefficients: np.ndarray) -> np.ndarray:
        """With the level in the intercept's place, if that has a shaped prior."""
        if self.level_row is None:
            return coefficients
        values = coefficients.copy()
        values[..., 0] = coefficients @ self.level_row
        return values

    def exact_log_density(self, coefficients: np.ndarray) -> np.ndarray:
        gaps = (coefficients - self.mean) @ self.normal_root.T
        shaped = self.shaped_log_densities(self.centred(coefficients)[..., self.shaped_columns])
        return shaped.sum(axis=-1) - 0.5 * np.square(gaps).sum(axis=-1)

    def shaped_log_densities(self, values: np.ndarray) -> np.ndarray:
        """Of each, where `values` end in the `shaped_columns`."""
        logs, start = np.empty(values.shape), 0
        for part in self.shaped:
            own = slice(start, start := start + len(part.columns))
            logs[..., own] = part.log_density(values[..., own])
        return logs

    def exact_slope(self, coefficients: np.ndarray) -> np.ndarray:
        values, slopes = self.centred(coefficients), np.zeros(coefficients.shape)
        for part in self.shaped:
            slopes[..., part.columns] = part.slope(values[..., part.columns])
        if self.level_row is not None:
            slopes[..., 1:] += slopes[..., :1] * self.level_row[1:]
        return slopes - (coefficients - self.mean) @ self.normal_root.T @ self.normal_root

    @property
    def stand_ins(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of the normal that stands in for each of the `shaped_columns`."""
        columns = self.shaped_columns
        return self.centred(self.mean)[columns], 1 / self.root[columns, columns]

    def with_stand_ins(self, means: np.ndarray, sds: np.ndarray) -> "NormalPrior":
        columns, (old_means, old_sds) = self.shaped_columns, self.stand_ins
        root, shifts = self.root.copy(), np.zeros(len(self.mean))
        root[columns] *= (old_sds / sds)[:, None]
        shifts[columns] = (means - old_means) / sds
        return replace(self, mean=self.mean + np.linalg.solve(root, shifts), root=root)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """From the true prior."""
        standard, values = rng.standard_normal((count, len(self.mean))), self.centred(self.mean)
        for part in self.shaped:
            drawn = part.quantile(rng.random((count, len(part.columns))))
            precisions = self.root[part.columns, part.columns]
            standard[:, part.columns] = (drawn - values[part.columns]) * precisions
        return self.mean + np.linalg.solve(self.root, standard.T).T


def with_own_rows(
    prior: NormalPrior | None,
    columns: np.ndarray,
    means: np.ndarray,
    sds: np.ndarray,
    level_row: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and root, once the `columns` have independent normals. If they are all, of no prior.

    Other slopes keep their marginal. An intercept has a `level_row`, which its own normal would be
    on; without one of its own, it keeps its distribution given the slopes.
    """
    width = len(columns) if prior is None else len(prior.mean)
    root, wanted = np.zeros((width, width)), np.zeros(width)
    if prior is not None:
        ranks = np.where(np.isin(np.arange(width), columns), 1, 2)
        ranks[0] *= level_row is None
        order = np.argsort(ranks, kind="stable")
        root[np.ix_(order, order)] = upper_factor(prior.root[:, order])
        wanted = root @ prior.mean
    root[columns], wanted[columns] = 0, means / sds
    root[columns, columns] = 1 / sds
    if level_row is not None and 0 in columns:
        root[0] = root[0, 0] * level_row
    return np.linalg.solve(root, wanted), root


def as_spelt(name: str) -> str:
    """A coefficient's or term's name, less what a user may write either way."""
    return "".join(name.replace("^", "**").split())
