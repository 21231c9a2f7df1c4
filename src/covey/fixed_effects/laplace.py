"""A normal approximation at a mode, in a basis that makes the prior and the data both diagonal."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np


class Joint(NamedTuple):
    """The extras' axes have about the covariance `root @ root.T`.

    For a step of 1 along each, the coefficients move by its row of `drift`.
    """

    root: np.ndarray
    drift: np.ndarray


@dataclass(frozen=True)
class Laplace:
    """Coefficients are `centre + basis @ z`, with z about standard normal at the given `scale`.

    Each z gets `prior_precision` from the prior and `data_precision` from the data, which add up
    to 1. At the centre, the log prior has `prior_slope` in z, and the back end's value is `fit`.
    The scale has about the centre `axis` and the sd `axis_sd` on its prior's axis. A family
    whose rows take `extras` has those instead: their `axes`, their `values` as parameters, and
    once the search has found it, their `joint` shape.

    Until `ModeSearch.diagonalised` has made it so, the basis is only about white. If they are
    accurate, `sums` are then the data's slope and curvature in the coefficients themselves.
    """

    centre: np.ndarray
    basis: np.ndarray
    prior_precision: np.ndarray
    data_precision: np.ndarray
    prior_slope: np.ndarray
    fit: float
    scale: float = 1.0
    axis: float = 0.0
    axis_sd: float = 1.0
    extras: np.ndarray = field(default_factory=lambda: np.zeros(0))
    axes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    values: np.ndarray = field(default_factory=lambda: np.zeros(0))
    joint: Joint | None = None
    sums: tuple[np.ndarray, np.ndarray] | None = None

    def coefficients(self, z: np.ndarray) -> np.ndarray:
        return self.centre + z @ self.basis.T

    def log_volume(self, ratio: np.ndarray) -> np.ndarray:
        """The log of the product of z's sds, were the data's precision so many times its own."""
        return -0.5 * np.log(self.prior_precision + ratio[:, None] * self.data_precision).sum(
            axis=1
        )

    def conditional(self, ratio: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of z, at each such ratio."""
        variances = 1 / (self.prior_precision + ratio[:, None] * self.data_precision)
        return (ratio[:, None] - 1) * self._data_slope * variances, np.sqrt(variances)

    def log_ratio_slope(
        self, ratio: np.ndarray, standard: np.ndarray, z_slopes: np.ndarray
    ) -> np.ndarray:
        """Of a density in z and its Jacobian, as z keeps its `standard` place in `conditional`."""
        means, sds = self.conditional(ratio)
        pull = ratio[:, None] * sds**2
        sd_growth = -0.5 * pull * self.data_precision
        z_growth = sd_growth * (2 * means + sds * standard) + pull * self._data_slope
        return (sd_growth + z_growth * z_slopes).sum(axis=1)

    @property
    def _data_slope(self) -> np.ndarray:
        return -self.prior_slope * (self.data_precision > 0)

    def reweighted(self, ratio: float) -> "Laplace":
        """For data with so many times the precision."""
        total = self.prior_precision + ratio * self.data_precision
        return replace(
            self,
            basis=self.basis / np.sqrt(total),
            prior_precision=self.prior_precision / total,
            data_precision=self.data_precision * ratio / total,
        )
