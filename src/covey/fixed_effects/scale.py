"""A family's `Dispersion` over all the rows, with its prior: sigma, or the Gamma's CV.

The log likelihood is `normaliser(scale) + fit / scale^2`, where `fit` is what a back end returns:
the log likelihood at a scale of 1, less its value for a perfect fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.families.base import Dispersion
from covey.priors.scale import Parameter, ScalePrior
from covey.sampling.grid import Grid

_FAR = 2.0 ** np.arange(2.25, 7.75, 0.25)
_FAR_APART = 40.0
_FIRST_NODES = np.concatenate([-_FAR[::-1], np.arange(-4, 4.1, 0.5), _FAR])


@dataclass(frozen=True)
class Scale:
    parameter: Parameter
    dispersion: Dispersion
    rows: float
    prior: ScalePrior
    typical: float

    def normaliser(self, scale: np.ndarray) -> np.ndarray:
        return self.rows * self.dispersion.normaliser(scale)

    def grid(
        self, rest: Callable[[np.ndarray], np.ndarray], tolerance: float, dense: bool = False
    ) -> Grid:
        """The density on the prior's axis, given the `rest` of its log for each scale."""

        def log_density(axis: np.ndarray) -> np.ndarray:
            scale = self.prior.scale(axis)
            return self.prior.log_density(axis) + self.normaliser(scale) + rest(scale)

        nodes = np.union1d(_FIRST_NODES, np.arange(-40, 40, 0.25)) if dense else _FIRST_NODES
        centre, typical = self.prior.axis_centre, self.prior.axis(np.array(self.typical))
        nodes = centre + nodes
        if abs(typical - centre) > _FAR_APART:  # As under gamma(0.001, 0.001), far below any data.
            nodes = np.union1d(nodes, nodes - centre + typical)
        return Grid.refined(log_density, nodes, tolerance)
