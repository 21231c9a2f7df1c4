"""Fits the normals that stand in for shaped priors, by expectation propagation (Minka 2001).

They only guide the search and the coordinates. What is sampled always has the true prior.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.priors.coefficients import NormalPrior

_STANDARD = np.linspace(-5, 5, 41)[:, None]
_LEVELS = 1 / (1 + np.exp(-np.linspace(-5, 5, 21)))[:, None]
_MOST_MATCHINGS, _MOST_ROUNDS, _DAMPING = 5, 40, 0.5
# In its own sds, about the furthest off that a stand-in is. Or its peak could pass for a mode.
_MOST_STRAIN = 4.0
# A stand-in is left as it is if a better one would move the posterior by under this many sds.
_CLOSE_ENOUGH = 0.08
# As a share of the posterior's precision, the least that a stand-in or the data are taken to have.
_LEAST_SHARE = 1e-4
# In log density: priors that gain less at their peaks make no second mode, nor one worth seeking
# if it is this far down. Outliers can leave as few rows as this to settle a coefficient.
_LEAST_GAIN, _DEPTH, _FEW_ROWS, _MOST_PARTS = 2.0, 14.0, 10, 6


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
        """Nodes, and the share of the mass at each under the true prior: (any, columns)."""
        nodes, logs = self.log_masses(prior)
        masses = np.exp(logs - logs.max(axis=0))
        return nodes, masses / masses.sum(axis=0)

    def log_masses(self, prior: NormalPrior) -> tuple[np.ndarray, np.ndarray]:
        own = np.hstack([part.quantile(_LEVELS) for part in prior.shaped])
        wide = self.cavity_means + self.cavity_sds * _STANDARD
        nodes = np.sort(np.vstack([own, wide, self.means + self.sds * _STANDARD]), axis=0)
        nodes, widths = (nodes[1:] + nodes[:-1]) / 2, np.diff(nodes, axis=0)
        logs = prior.shaped_log_densities(nodes) + np.log(widths + 1e-300)
        return nodes, logs - 0.5 * np.square((nodes - self.cavity_means) / self.cavity_sds)


def loadings_of(prior: NormalPrior, laplace: Laplace) -> tuple[np.ndarray, np.ndarray]:
    """What each shaped prior is on: its value at the centre, and its gradient in z."""
    columns = prior.shaped_columns
    return prior.centred(laplace.centre)[columns], prior.centred(laplace.basis.T).T[columns]


def margins_of(prior: NormalPrior, laplace: Laplace) -> Margins:
    means, loadings = loadings_of(prior, laplace)
    return Margins.of(prior, means, np.square(loadings).sum(axis=1))


def with_matched_stand_ins(search: ModeSearch, mode: Laplace) -> tuple[ModeSearch, Laplace]:
    """Matches them and finds the mode in turn."""
    for _ in range(_MOST_MATCHINGS):
        if (better := _matched(search.model.prior, mode)) is search.model.prior:
            break
        search = search.under(better)
        mode = search.mode(mode)
    return search, mode


def narrowed(model: Glm, mode: Laplace) -> list[NormalPrior]:
    """With stand-ins at their priors' peaks, if several coefficients or a scale might gain by that.

    Matching looks at one coefficient at a time, with the scale held, so it would not find that.
    `mode` is under vague ones. Besides all the priors together, each is narrowed alone.
    """
    prior, margins = model.prior, margins_of(model.prior, mode)
    low, middle, high = np.hstack(
        [part.quantile(np.c_[[0.16, 0.5, 0.84]]) for part in prior.shaped]
    )
    at_peak, at_mode = prior.shaped_log_densities(np.array([middle, margins.means]))
    # The least that the likelihood could lose, where a scale, or saturation, softens it.
    spare = max(model.count - len(model.qr.pivots), 1)
    squares = ((margins.means - middle) / margins.sds) ** 2
    spare = min(spare, _FEW_ROWS) if model.outcome.family.resists_outliers else spare
    losses = (
        spare / 2 * np.log1p(squares / spare)
        if model.scale_priors
        else np.minimum(squares / 4, 20 * squares**0.5)
    )
    order = np.argsort(losses)
    gains = np.cumsum(np.maximum(at_peak - at_mode, 0)[order])
    if not ((gains > _LEAST_GAIN) & (gains > losses[order] - _DEPTH)).any():
        return []
    parts = np.repeat(np.arange(len(prior.shaped)), [len(part.columns) for part in prior.shaped])
    choices = [
        parts >= 0,
        *(parts == at for at in range(len(prior.shaped)) if 1 < len(prior.shaped) <= _MOST_PARTS),
    ]
    narrow = np.array([middle, (high - low) / 2])
    return [prior.with_stand_ins(*np.where(choice, narrow, prior.stand_ins)) for choice in choices]


def log_correction(prior: NormalPrior, mode: Laplace) -> float:
    """What the true priors add to a mode's log mass under their stand-ins, up to a constant."""
    margins, (means, sds) = margins_of(prior, mode), prior.stand_ins
    spreads = np.hypot(1, sds / margins.cavity_sds)
    of_stand_ins = -0.5 * np.square(
        (means - margins.cavity_means) / (spreads * margins.cavity_sds)
    ) - np.log(spreads)
    return float((special.logsumexp(margins.log_masses(prior)[1], axis=0) - of_stand_ins).sum())


def _matched(prior: NormalPrior, laplace: Laplace) -> NormalPrior:
    """Under the normal approximation to the data; or the same prior, if it serves."""
    means, loadings = loadings_of(prior, laplace)
    variances, covariance = np.square(loadings).sum(axis=1), None
    damping, last = _DAMPING, np.inf
    for _ in range(_MOST_ROUNDS):
        gains, pulls = _changes(prior, Margins.of(prior, means, variances))
        change = (np.abs(pulls) * variances**0.5 + np.abs(gains) * variances / 2).max()
        if not change > _CLOSE_ENOUGH:
            break
        # All move at once, so those of alike columns overshoot together.
        damping, last = max(damping / 2, 0.1) if change > 0.95 * last else damping, change
        gains, pulls = damping * gains, damping * pulls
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
    pulls = shifts * np.maximum(wanted, now)
    slopes = (old_means - margins.means) / old_sds**2 + pulls
    least = np.minimum((slopes / _MOST_STRAIN) ** 2, 0.2 / margins.cavity_sds**2)
    least = np.maximum(least, np.minimum(_LEAST_SHARE * now, old_sds**-2.0))
    return np.maximum(wanted - now, least - old_sds**-2.0), pulls
