"""A mixture model in working units, as plain arrays that can be sent to another process."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.compiled.spike_slab import PriorTable, Widening
from covey.families.outcome import Outcome
from covey.priors.coefficients import NormalPrior

# The logit's is that of the probit curve nearest to it.
_NOISE_PRECISIONS = {"identity": 0.0, "probit": 1.0, "logit": 1 / 1.7**2}

# A draw's design @ b + h at each row, and its clusters' intercepts.
Predictor = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Units:
    """What exposures and the outcome are divided by."""

    exposures: np.ndarray
    outcome: float


@dataclass(frozen=True)
class Responses:
    """A Gaussian stand-in for the outcome: each row's root precision, and its value times that.

    It is the outcome itself for the Gaussian family, and is made from latent draws otherwise.
    """

    roots: np.ndarray
    scaled: np.ndarray


@dataclass(frozen=True)
class Problem:
    """Rows are sorted by cluster: `order` gives their places in the data, `starts` the clusters'.

    The coefficients are `prior_mean + basis @ b` for standard normal b, but for any `widening`. The
    linear predictor is `shift + design @ b + h + u`. `noise` is sigma2's shape and scale, or zeros
    if sigma2 is 1.
    """

    link: str
    points: np.ndarray
    design: np.ndarray
    shift: np.ndarray
    y: np.ndarray
    trials: np.ndarray
    order: np.ndarray
    starts: np.ndarray
    prior: PriorTable
    noise: np.ndarray
    prior_mean: np.ndarray
    prior_root: np.ndarray
    basis: np.ndarray
    units: Units
    widening: Widening

    @classmethod
    def of(
        cls,
        matrix: np.ndarray,
        outcome: Outcome,
        exposures: np.ndarray,
        clusters: np.ndarray | None,
        coefficients: NormalPrior,
        table: PriorTable,
        fields: dict[str, Any],
        units: Units,
        variances: np.ndarray,
    ) -> "Problem":
        """`variances` are the exposures', if the coefficients' prior is to widen; else empty."""
        order = np.arange(len(matrix)) if clusters is None else np.argsort(clusters, kind="stable")
        sizes = np.zeros(0) if clusters is None else np.unique(clusters, return_counts=True)[1]
        basis, unit = coefficients.orthogonal_basis(matrix), units.outcome
        trials = outcome.trials_or_ones
        return cls(
            outcome.family.link,
            exposures[order] / units.exposures,
            (matrix @ basis)[order] / unit,
            (matrix @ coefficients.mean + outcome.shift)[order] / unit,
            outcome.y[order] / unit,
            trials[order],
            order,
            np.append(0, np.cumsum(sizes)).astype(np.int64),
            table,
            np.array([fields.get("sigma2_shape", 0.0), fields.get("sigma2_scale", 0.0)]),
            coefficients.mean,
            coefficients.root,
            basis,
            units,
            Widening(_NOISE_PRECISIONS[outcome.family.link], variances, len(matrix)),
        )

    @property
    def is_gaussian(self) -> bool:
        return self.link == "identity"

    @property
    def has_clusters(self) -> bool:
        return len(self.starts) > 1

    @functools.cached_property
    def clusters(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def standardised(self, coefficients: np.ndarray) -> np.ndarray:
        """b. Rounding picks the basis, so it is never saved, and nor is anything in its terms."""
        return self._inverse_basis @ (coefficients - self.prior_mean)

    @functools.cached_property
    def _inverse_basis(self) -> np.ndarray:
        return (self.prior_root @ self.basis).T @ self.prior_root

    def noise_given(self, sigma2: float) -> np.ndarray:
        """The shape of sigma2's conditional near this value, and the prior's part of its scale."""
        fitted = self._column_squares / (self._column_squares + sigma2)
        return self.noise + np.array([(len(self.y) - fitted.sum()) / 2, 0])

    @functools.cached_property
    def _column_squares(self) -> np.ndarray:
        return np.square(self.design).sum(axis=0)

    def responses(self, latent: np.ndarray) -> Responses:
        """`latent` is the probit's utilities, or the logit's Polya-Gamma precisions."""
        if self.link != "logit":
            values = self.y if self.is_gaussian else latent
            return Responses(np.ones(len(values)), values - self.shift)
        roots = np.sqrt(latent)
        excess = (self.y - self.trials / 2) / np.where(roots > 0, roots, 1)
        return Responses(roots, excess - roots * self.shift)
