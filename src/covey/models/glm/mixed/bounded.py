"""Coefficients whose priors have walls, which would stop every trajectory that met one.

Each moves on an axis of its own, as the sds do, and the other effects are whitened given it.
"""

from dataclasses import replace

import numpy as np

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.stand_ins import loadings_of, margins_of
from covey.models.glm.bent import Bends
from covey.priors.coefficients import NormalPrior


class Bounded:
    """The last `count` z of its `laplace` are those coefficients, and the rest leave them alone."""

    def __init__(self, prior: NormalPrior, laplace: Laplace) -> None:
        lowers = [part.distribution.bounds[0] for part in prior.shaped for _ in part.columns]
        has_wall = np.isfinite(lowers)
        self.count, self.laplace = int(has_wall.sum()), laplace
        if not self.count:
            return
        self._bends, columns = Bends(prior, has_wall), prior.shaped_columns[has_wall]
        means, loadings = (own[has_wall] for own in loadings_of(prior, laplace))
        nodes, masses = margins_of(prior, laplace).tilted(prior)
        self._origin, self._sds = (
            (nodes * masses).sum(axis=0)[has_wall],
            np.hypot.reduce(loadings, 1),
        )
        # Along these, each coefficient moves by 1 and no other prior notices.
        along = np.linalg.inv(prior.root)[:, columns] * prior.root[columns, columns]
        rest = np.linalg.qr(loadings.T / self._sds, mode="complete")[0][:, self.count :]
        precisions, turn = np.linalg.eigh(rest.T * laplace.prior_precision @ rest)
        self.laplace = replace(
            laplace,
            centre=laplace.centre + along @ (self._origin - means),
            basis=np.hstack([laplace.basis @ rest @ turn, along * self._sds]),
            prior_precision=np.pad(precisions.clip(0), (0, self.count)),
            prior_slope=np.pad(laplace.prior_slope @ rest @ turn, (0, self.count)),
        )

    def z_at(self, axes: np.ndarray) -> np.ndarray:
        return (self._bends.values(axes) - self._origin) / self._sds

    def axes_of(self, z: np.ndarray) -> np.ndarray:
        return self._bends.axes_of(self._origin + z * self._sds) if self.count else z

    def pulled_back(self, axes: np.ndarray, in_z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log Jacobian; and its slopes on the axes, with those of a function of z."""
        return self._bends.log_jacobian(axes), self._bends.pulled_back(axes, in_z / self._sds)
