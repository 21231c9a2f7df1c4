"""Coefficients whose priors have walls or spikes, which would stop a trajectory that met one.

Each moves on an axis of its own, as the sds do, and the other effects are whitened given it.
"""

from dataclasses import replace

import numpy as np

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.stand_ins import loadings_of, margins_of
from covey.models.glm.bent import Bends
from covey.priors.coefficients import NormalPrior

# How many priors may count as spikes, and how many get a start with only their own at its peak.
_MOST_SPIKES, _MOST_ALONE = 24, 6
# In standard errors, the half-width under which a prior is a spike.
_NARROW = 0.5


class BentCoefficients:
    """The last `count` z of its `laplace` are those coefficients, and the rest leave them alone.

    The groups may make a standard error up to `inflation` times the GLM's. If any prior has a
    spike, the `rival_starts` have z at the spikes and at the data's estimates.
    """

    def __init__(self, prior: NormalPrior, laplace: Laplace, inflation: float) -> None:
        self.count, self.laplace, self.rival_starts = 0, laplace, list[np.ndarray]()
        if not prior.shaped:
            return
        margins = margins_of(prior, laplace)
        middles, has_spike = _spikes(prior, inflation * margins.cavity_sds)
        lowers = [part.distribution.bounds[0] for part in prior.shaped for _ in part.columns]
        is_bent = np.isfinite(lowers) | has_spike
        self.count = int(is_bent.sum())
        if not self.count:
            return
        self._bends, columns = Bends(prior, is_bent), prior.shaped_columns[is_bent]
        means, loadings = (own[is_bent] for own in loadings_of(prior, laplace))
        nodes, masses = margins.tilted(prior)
        self._origin, self._sds = (
            (nodes * masses).sum(axis=0)[is_bent],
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
        if has_spike.any():
            ends = (
                np.array([middles, margins.cavity_means])[:, is_bent] - self._origin
            ) / self._sds
            at_spikes, at_data = ends * has_spike[is_bent]
            alone = np.eye(self.count, dtype=bool)[has_spike[is_bent]][:_MOST_ALONE]
            each = np.where(alone, at_spikes, at_data) if len(alone) > 1 else []
            self.rival_starts = [at_spikes, at_data, *each]

    def z_at(self, axes: np.ndarray) -> np.ndarray:
        return (self._bends.values(axes) - self._origin) / self._sds

    def axes_of(self, z: np.ndarray) -> np.ndarray:
        return self._bends.axes_of(self._origin + z * self._sds) if self.count else z

    def pulled_back(self, axes: np.ndarray, in_z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log Jacobian; and its slopes on the axes, with those of a function of z."""
        return self._bends.log_jacobian(axes), self._bends.pulled_back(axes, in_z / self._sds)


def _spikes(prior: NormalPrior, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each shaped prior's middle; and whether it is one of the t's that are narrow for the data."""
    middles, highs = np.hstack([part.quantile(np.c_[[0.5, 0.75]]) for part in prior.shaped])
    is_t = [part.distribution.kind == "t" for part in prior.shaped for _ in part.columns]
    widths = np.where(is_t, (highs - middles) / errors, np.inf)
    return middles, (widths < _NARROW) & (widths.argsort().argsort() < _MOST_SPIKES)
