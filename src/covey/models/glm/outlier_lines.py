"""Under errors with heavy tails: where some rows, as of one level, give another mode or a tail."""

import numpy as np

from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.linalg.design_matrix import squared_norms
from covey.models.glm.posterior import Posterior
from covey.runtime.workers import Workers
from covey.sampling.moves.line_jumps import Lines

# A row may have a mode of its own if it is so many scales out, and it and its allies, which the
# same move would fit, have this much of the say that the other rows now have.
_FAR, _LEAST_SAY = 2.0, 0.15
# So many far rows are tried besides those of most leverage, each against so many possible allies.
_TRIED_ROWS, _MOST_ALLIES = 96, 1000
# In log density, how far below the mode another is still worth jumping to.
_DEPTH = 12.0
# Under so many degrees of freedom, a row of about this leverage has a tail too long for HMC.
_LIGHT_TAILED, _HIGH_LEVERAGE = 12.0, 0.25
# A row goes along with another if it moves this much of the way.
_ALONG = 0.3
# So many allies may move sigma and nu too, which a line leaves as they are.
_MANY_ALLIES, _MOST_STARTS = 8, 6


def outlier_lines(posterior: Posterior, model: Glm, workers: Workers) -> Lines | None:
    rows = _Rows(model, posterior.laplace)
    far, shifts, _ = rows.far()
    sigma2, nu = posterior.laplace.values
    tailed = far[:0]
    if nu < _LIGHT_TAILED:
        variances = squared_norms(model.matrix, posterior.laplace.basis, workers)
        tailed = np.flatnonzero(
            model.outcome.weighted(variances) > _HIGH_LEVERAGE * (1 + nu / 4) * sigma2
        )
    if not len(chosen := np.append(far, tailed)):
        return None
    loadings, targets = rows.loadings(chosen), np.append(shifts, rows.residuals[tailed])
    directions, sds = rows.directions(loadings), np.linalg.norm(loadings, axis=1)
    gains = _gains(posterior, (directions * targets[:, None])[: len(far)])
    centres = np.column_stack([0 * targets, targets, targets / 2])
    scales = np.column_stack([sds, np.maximum(sds, sigma2**0.5), sds + np.abs(targets) / 2])
    is_kept = np.append(gains > -_DEPTH, np.ones(len(tailed), dtype=bool))
    return Lines(directions, loadings, centres, scales).only(is_kept)


def split_starts(search: ModeSearch, mode: Laplace) -> np.ndarray:
    """Coefficients that fit the other part of a large level, where that may be as good."""
    rows = _Rows(search.model, mode)
    far, shifts, allies = rows.far()
    if not (is_large := allies > _MANY_ALLIES).any():
        return np.zeros((0, len(mode.centre)))
    z = rows.directions(rows.loadings(far[is_large])) * shifts[is_large, None]
    gains = _gains(Posterior(search.likelihood, mode, search.model.prior), z)
    # Each ally may gain a little more once sigma and nu follow.
    best = np.argsort(-gains)[:_MOST_STARTS]
    return mode.coefficients(z[best[gains[best] + allies[is_large][best] > -_DEPTH]])


def _gains(posterior: Posterior, z: np.ndarray) -> np.ndarray:
    """In log density over the mode's, with sigma and nu as they are."""
    z = np.vstack([np.zeros(z.shape[1]), z])
    extras = np.tile(posterior.laplace.extras, (len(z), 1))
    heights = posterior.likelihood.values(np.hstack([z, extras])) + posterior.log_prior(z)
    return heights[1:] - heights[0]


class _Rows:
    def __init__(self, model: Glm, laplace: Laplace) -> None:
        self._model, self._laplace = model, laplace
        self._eta = model.matrix.times(laplace.centre) + model.outcome.shift
        self.residuals = model.outcome.y - self._eta

    def loadings(self, rows: np.ndarray) -> np.ndarray:
        return self._model.matrix[rows].times(self._laplace.basis)

    def far(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each group of allies with enough say: a row, its best shift, and their weight."""
        model, (sigma2, nu), basis = self._model, self._laplace.values, self._laplace.basis
        rows = np.flatnonzero(self.residuals**2 > _FAR**2 * sigma2)
        if not len(rows):
            return rows, np.zeros(0), np.zeros(0)
        variances = squared_norms(model.matrix[rows], basis, Workers())
        residuals, weights = self.residuals[rows], model.outcome[rows].weighted(np.ones(len(rows)))
        scores = np.minimum(weights * variances / sigma2, 1) * np.log1p(
            residuals**2 / (nu * sigma2)
        )
        # A mode within a few sds is no mode of its own.
        scores *= residuals**2 > 6 * variances
        order, ends = np.argsort(-scores, kind="stable"), np.cumsum(scores)
        spread = np.searchsorted(ends, (np.arange(_TRIED_ROWS) + 0.5) * (ends[-1] / _TRIED_ROWS))
        tried = order[
            (np.arange(len(order)) < 4 * model.matrix.width + 12) | np.isin(order, spread)
        ]
        tried = tried[scores[tried] > 0]
        chances = np.minimum(scores * (_MOST_ALLIES / max(ends[-1], 1e-300)), 1)
        allies = np.flatnonzero(np.random.default_rng(0).random(len(rows)) < chances)
        # How far each ally goes when a tried row goes all the way to its response.
        along = (
            model.matrix[rows[allies]].times(basis @ self.loadings(rows[tried]).T)
            / variances[tried]
        )
        own = residuals[allies, None]
        is_ally = np.abs(own - along * residuals[tried]) < 0.5 * np.abs(own)
        counts = weights[allies] / chances[allies]
        says = counts @ (is_ally * along**2) * variances[tried] / sigma2
        chosen, is_taken = [], np.zeros(len(allies), dtype=bool)
        for at in np.flatnonzero(says > _LEAST_SAY):
            if counts[is_ally[:, at] & ~is_taken].sum() > 0.3 * counts[is_ally[:, at]].sum():
                chosen.append(at)
                is_taken |= is_ally[:, at]
        moved = (is_ally * along)[:, chosen]
        shifts = (counts * own[:, 0]) @ moved / (counts @ moved**2)
        return rows[tried[chosen]], shifts, counts @ is_ally[:, chosen]

    def directions(self, loadings: np.ndarray) -> np.ndarray:
        """Those that move each row and its fellows, and the other rows least.

        For a level that is its own coefficient alone, so a jump of any length disturbs no other.
        """
        matrix, laplace, found = self._model.matrix, self._laplace, loadings.copy()
        basis = laplace.basis
        curvatures = self._model.outcome.derivatives(self._eta, *laplace.values)[1]
        whole = basis.T @ matrix.gram(curvatures) @ basis + np.diag(laplace.prior_precision + 1e-9)
        for at, own in enumerate(loadings):
            fellows = np.flatnonzero(np.abs(matrix.times(basis @ own)) > _ALONG * (own @ own))
            if len(fellows) < len(matrix) / 4 + 3:
                theirs = self.loadings(fellows) * curvatures[fellows, None] ** 0.5
                found[at] = np.linalg.solve(whole - theirs.T @ theirs, own)
        return found / np.einsum("ij,ij->i", found, loadings)[:, None]
