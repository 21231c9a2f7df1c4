"""Fits the normals that stand in for shaped priors, by expectation propagation (Minka 2001).

They only guide the search and the coordinates. What is sampled always has the true prior.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.fixed_effects.laplace import Laplace
from covey.priors.coefficients import NormalPrior

_STANDARD = np.linspace(-5, 5, 41)[:, None]
_LEVELS = 1 / (1 + np.exp(-np.linspace(-5, 5, 21)))[:, None]
_MOST_MATCHINGS, _MOST_ROUNDS, _DAMPING = 5, 30, 0.8
# In its own sds, about the furthest off that a stand-in is. Or its peak could pass for a mode.
_MOST_STRAIN = 4.0
# A stand-in is left as it is if a better one would move the posterior by under this many sds.
_CLOSE_ENOUGH = 0.065
# As a share of the posterior's precision, the least that a stand-in or the data are taken to have.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class Margins:
    """Each shaped coefficient's normal approximation, and that of all but its own prior."""

    means: np.ndarray
    sds: np.ndarray
    cavity_means: np.ndarray
    cavity_sds: np.ndarray

    @classmethod
    def of(cls, prior: NormalPrior, means: np.ndarray, variances: np.ndarray) -> "Margins":
        own_means, own_sds = prior.stand_ins
        share = 1 - variances / own_sds**2
        shifts = (
            (means - own_means) * (share > _LEAST_SHARE) * (1 / np.maximum(share, _LEAST_SHARE) - 1)
        )
        sds = np.sqrt(variances)
        return cls(means, sds, means + shifts, sds / np.sqrt(np.maximum(share, _LEAST_SHARE)))

    def tilted(self, prior: NormalPrior) -> tuple[np.ndarray, np.ndarray]:
        """Nodes, and the mass at each under the true prior: (any, columns)."""
        own = np.hstack([part.quantile(_LEVELS) for part in prior.shaped])
        wide = self.cavity_means + self.cavity_sds * _STANDARD
        nodes = np.sort(np.vstack([own, wide, self.means + self.sds * _STANDARD]), axis=0)
        nodes, widths = (nodes[1:] + nodes[:-1]) / 2, np.diff(nodes, axis=0)
        logs = prior.shaped_log_densities(nodes) + np.log(widths + 1e-300)
        logs -= 0.5 * np.square((nodes - self.cavity_means) / self.cavity_sds)
        masses = np.exp(logs - logs.max(axis=0))
        return nodes, masses / masses.sum(axis=0)


def loadings_of(prior: NormalPrior, laplace: Laplace) -> tuple[np.ndarray, np.ndarray]:
    """What each shaped prior is on: its value at the centre, and its gradient in z."""
    columns = prior.shaped_columns
    return prior.centred(laplace.centre)[columns], prior.centred(laplace.basis.T).T[columns]


def margins_of(prior: NormalPrior, laplace: Laplace) -> Margins:
    means, loadings = loadings_of(prior, laplace)
    return Margins.of(prior, means, np.square(loadings).sum(axis=1))


def with_matched_stand_ins(
    prior: NormalPrior, mode: Laplace, mode_under: Callable[[NormalPrior, Laplace], Laplace]
) -> tuple[NormalPrior, Laplace]:
    """Matches them and finds the mode in turn. `mode_under` also gets the last one."""
    for _ in range(_MOST_MATCHINGS * bool(prior.shaped)):
        if (better := _matched(prior, mode)) is prior:
            break
        prior, mode = better, mode_under(better, mode)
    return prior, mode


def _matched(prior: NormalPrior, laplace: Laplace) -> NormalPrior:
    """Under the normal approximation to the data; or the same prior, if it serves."""
    means, loadings = loadings_of(prior, laplace)
    variances, covariance = np.square(loadings).sum(axis=1), None
    for _ in range(_MOST_ROUNDS):
        gains, pulls = _changes(prior, Margins.of(prior, means, variances))
        if (
            not (np.abs(pulls) * variances**0.5 + np.abs(gains) * variances / 2).max()
            > _CLOSE_ENOUGH
        ):
            break
        old_means, old_sds = prior.stand_ins
        precisions = old_sds**-2.0 + gains
        new_means = means + ((old_means - means) / old_sds**2 + pulls) / precisions
        prior = prior.with_stand_ins(new_means, precisions**-0.5)
        covariance = loadings @ loadings.T if covariance is None else covariance
        covariance = np.linalg.solve(np.eye(len(means)) + covariance * gains, covariance)
        means, variances = means + covariance @ pulls, np.abs(covariance.diagonal())
    return prior


def _changes(prior: NormalPrior, margins: Margins) -> tuple[np.ndarray, np.ndarray]:
    """What each stand-in should add to its precision, and to its slope at the present mean."""
    (nodes, masses), (old_means, old_sds) = margins.tilted(prior), prior.stand_ins
    centres, now = (nodes * masses).sum(axis=0), margins.sds**-2.0
    # From the mean distance, since a heavy tail may have no variance. Against a wall the nodes may
    # be too coarse to show any, so it narrows in steps.
    sds, shifts = 1.2533 * (np.abs(nodes - centres) * masses).sum(axis=0), centres - margins.means
    wanted = np.maximum(sds, np.clip(np.abs(shifts), 1e-3 * margins.sds, 0.1 * margins.sds)) ** -2.0
    pulls = _DAMPING * shifts * np.maximum(wanted, now)
    slopes = (old_means - margins.means) / old_sds**2 + pulls
    least = np.minimum((slopes / _MOST_STRAIN) ** 2, 0.2 / margins.cavity_sds**2)
    least = np.maximum(least, np.minimum(_LEAST_SHARE * now, old_sds**-2.0))
    return np.maximum(_DAMPING * (wanted - now), least - old_sds**-2.0), pulls
