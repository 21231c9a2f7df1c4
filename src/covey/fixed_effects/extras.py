"""A family's parameters that enter each row in their own way, such as theta, on unbounded axes."""

from collections.abc import Callable, Sequence

import numpy as np

from covey.families.base import Outcome
from covey.priors.scale import ScalePrior


class Extras:
    """Positive ones, with independent priors. All arrays have a row for each point.

    `start` is where a search begins. They may or may not `set_precision`: change how much the rows
    say of the coefficients.
    """

    sets_precision = True

    def __init__(self, outcome: Outcome, priors: Sequence[ScalePrior]) -> None:
        self.family, self._priors = (family := outcome.family), priors
        self._powers = np.array([parameter.power for parameter in family.parameters])
        self.start = np.array([prior.axis_centre for prior in priors])
        if not all(prior.is_default and not prior.start for prior in priors):
            # A stated prior may be centred anywhere, so the data's own scale is the safer start.
            pairs = zip(priors, family.typical_scales(outcome), strict=True)
            self.start = self.inside(
                np.array([prior.start or usual for prior, usual in pairs]) ** self._powers
            )

    def inside(self, values: np.ndarray) -> np.ndarray:
        """One point's axes; but a value past its prior's bound is left well within it."""
        axes = self.axes_of(values[None])
        return np.where(np.isclose(self.values(axes), values, atol=0), axes, self.start)[0]

    def values(self, axes: np.ndarray) -> np.ndarray:
        """As the family's methods take them."""
        return self._each(ScalePrior.scale, axes) ** self._powers

    def axes_of(self, values: np.ndarray) -> np.ndarray:
        return self._each(ScalePrior.axis, values ** (1 / self._powers))

    def arguments(self, axes: np.ndarray) -> np.ndarray:
        """As the compiled rows take them."""
        return self.family.arguments(self.values(axes))

    def pulled_back(self, axes: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Slopes in the arguments, as slopes on the axes."""
        return slopes * self._powers * self._each(ScalePrior.log_scale_slope, axes)

    def log_prior(self, axes: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        return self._each(ScalePrior.log_density, axes).sum(axis=1)

    def prior_slopes(
        self, axes: np.ndarray, coefficients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """On the axes, and in the coefficients."""
        return self._each(ScalePrior.log_density_slope, axes), np.zeros(coefficients.shape)

    def parameters(self, coefficients: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """As the user knows them."""
        return np.hstack([coefficients, self.values(axes)])

    def split(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `parameters`."""
        coefficients, values = np.split(parameters, [-len(self.start)], axis=1)
        return coefficients, self.axes_of(values)

    def _each(
        self, method: Callable[[ScalePrior, np.ndarray], np.ndarray], columns: np.ndarray
    ) -> np.ndarray:
        return np.array([method(*pair) for pair in zip(self._priors, columns.T, strict=True)]).T
