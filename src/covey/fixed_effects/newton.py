"""Newton's search for a mode, in a basis that is whitened afresh at every step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg

from covey.backends.dispatch import Likelihood, cpu_likelihood
from covey.families.base import Outcome
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.linalg.design_matrix import Whitening
from covey.linalg.qr import stacked_factor
from covey.priors.coefficients import NormalPrior
from covey.runtime.workers import Workers
from covey.sampling.grid import Grid

Derivatives = Callable[..., tuple[np.ndarray, np.ndarray]]

MOST_STEPS = 100
# In squared sds, the length of a step after which the mode is near enough.
_CLOSE_ENOUGH = 3e-3
# The mode of a sample of the rows is dropped if it is off by this many times the variance expected.
_MOST_SURPRISE = 1000
STEP_LENGTHS = np.array([0, 1, 16, 5, 2, 1.4, 1.15, 0.85, 0.6, *6.0 ** -np.arange(0.7, 7)])
# Past this, rounding in X'WX would show in the whitened curvature.
_MOST_CANCELLATION = 1e9
# Past so many coefficients, a step would spend most of its time on diagonalising.
_WIDE = 100


@dataclass
class ModeSearch:
    model: Glm
    likelihood: Likelihood
    workers: Workers
    _whiten_rows: bool = False

    def starting_point(self, sign: float = 1.0) -> Laplace:
        """The prior-penalised least-squares fit to a constant linear predictor, times `sign`."""
        qr, prior, outcome = self.model.qr, self.model.prior, self.model.original
        predictor = sign * outcome.family.constant_predictor(outcome)
        width, others = len(prior.mean), [predictor * qr.solve(qr.ones)]
        if (
            self.model.extras and not outcome.family.is_discrete
        ):  # Least squares, on the link scale.
            others.append(qr.solve(qr.response))
        if prior.is_default and sign == 1 and len(qr.pivots) == width:  # It is centred there.
            basis = linalg.lapack.dtrtri(qr.factor)[0]
            return self.best_of(np.array([prior.mean, *others]), basis)
        wanted = np.concatenate([predictor * qr.ones, prior.root @ prior.mean])
        factor = stacked_factor(qr.factor, prior.root, wanted)[:width]
        basis = linalg.lapack.dtrtri(factor[:, :width])[0]
        return self.best_of(np.array([basis @ factor[:, width], *others]), basis)

    def best_of(
        self, centres: np.ndarray, basis: np.ndarray, from_the_data: bool = False
    ) -> Laplace:
        """The scale starts where the user says, unless it is wanted `from_the_data`."""
        ones, scale = np.ones(len(basis)), self.model.scale
        found = self._with_first_extras(Laplace(centres[0], basis, ones, 0 * ones, 0 * ones, 0.0))
        fits = self._fits(centres, found.extras)
        values = fits if scale is None else scale.rows / -2 * np.log(-fits)
        best = int(np.nanargmax(np.fmax(values + self.model.prior.log_density(centres), -np.inf)))
        found = replace(found, centre=centres[best], fit=fits[best])
        if scale is not None and scale.prior.start is not None and not from_the_data:
            return replace(found, scale=scale.prior.start)
        return self._with_scale(found)

    def after_one_step(self, start: Laplace, derivatives: Derivatives) -> Laplace:
        """The maximum of the quadratic that `derivatives` describes."""
        found, step = self._expand(start, derivatives)
        return self.best_of((found.centre + found.basis @ step)[None], found.basis)

    def first_mode(self) -> Laplace:
        """From a constant fit. With many rows, a few of them find the way first."""
        model = self.model
        rows, width = model.matrix.shape
        few = max(rows // 40, 150 * width)
        if rows < 5 * few:
            return self.mode(self.starting_point())
        chosen = np.sort(np.random.default_rng(0).integers(rows, size=few))
        part = replace(model, matrix=model.matrix[chosen], outcome=model.outcome[chosen])
        search = type(self)(
            part, cpu_likelihood(part.matrix, part.rows, self.workers), self.workers
        )
        found, step = self._expand(search.mode(search.starting_point()), Outcome.derivatives)
        # An outlier that the few rows lacked can leave their mode hopelessly far from the whole's.
        if not 0 < step @ step < _MOST_SURPRISE * width * rows / few:
            return self.mode(self.starting_point())
        return self.mode(self._line_search(found, step)[0])

    def mode(self, found: Laplace) -> Laplace:
        """The one that is reached from the best point `found` so far."""
        for _ in range(MOST_STEPS):
            found, arrived = self._line_search(*self._expand(found, Outcome.derivatives))
            change = 0.0
            if self.model.scale:
                before = (
                    self._evenly(found)
                    if found.sums and len(found.basis) > _WIDE
                    else self.diagonalised(found)
                )
                found = self._with_slope(self._with_scale(before))
                change = abs(found.scale / before.scale - 1)
            # A new scale moves the mode by shifting the balance between the data and the prior.
            if arrived and change * (0.1 + np.linalg.norm(found.prior_slope)) < 0.02:
                break
        return found if self.model.scale and not found.sums else self._settled(found)

    def _settled(self, found: Laplace) -> Laplace:
        """At the mode, the data's slope balances the prior's."""
        if found.sums is None:
            return self.diagonalised(found)
        prior = self.model.prior
        return replace(
            found,
            sums=(prior.precision @ (found.centre - prior.mean) * found.scale**2, found.sums[1]),
        )

    def under_new_prior(self, mode: Laplace) -> Laplace:
        """From the mode under another prior. If that is near enough, it takes no pass."""
        if mode.sums is not None:
            found, step = self._directly(mode, *mode.sums) or (mode, np.zeros(0))
        else:
            slope, curvature = -mode.prior_slope, np.diag(mode.data_precision)
            found, step = self._whitened(mode, slope * mode.scale**2, curvature * mode.scale**2)
        if found is not mode and step @ step < _CLOSE_ENOUGH:
            return found if found.sums else self.diagonalised(found)
        return self.mode(mode)

    def _expand(self, at: Laplace, derivatives: Derivatives) -> tuple[Laplace, np.ndarray]:
        """The same point with a basis that whitens its curvature, and Newton's step in that."""
        if not self._whiten_rows:
            if found := self._directly(at, *self._sums(at, derivatives, None)):
                return found
            self._whiten_rows = True
        whitening = Whitening(self.model.matrix, at.basis)
        return self._whitened(at, *whitening.in_basis(*self._sums(at, derivatives, whitening)))

    def _directly(
        self, at: Laplace, slope: np.ndarray, gram: np.ndarray
    ) -> tuple[Laplace, np.ndarray] | None:
        """From sums in the coefficients themselves, unless their rounding would show."""
        prior = self.model.prior
        curvature = gram / at.scale**2
        curvature += prior.precision
        diagonal = curvature.diagonal().copy()
        factor, failed = linalg.lapack.dpotrf(curvature.T, overwrite_a=True)
        basis = linalg.lapack.dtrtri(factor, overwrite_c=True)[0]
        step = (slope / at.scale**2 - prior.precision @ (at.centre - prior.mean)) @ basis
        cancelled = np.einsum("i,ij,ij->j", diagonal, basis, basis)
        if failed or not (cancelled.max() < _MOST_CANCELLATION and np.isfinite(step).all()):
            return None
        return replace(at, basis=basis, sums=(slope, gram)), step

    def _whitened(
        self, at: Laplace, slope: np.ndarray, curvature: np.ndarray
    ) -> tuple[Laplace, np.ndarray]:
        """As `_directly`, from sums in the basis."""
        prior = self.model.prior
        prior_root = prior.root @ at.basis
        slope = slope / at.scale**2 - prior_root.T @ (prior.root @ (at.centre - prior.mean))
        curvature = curvature / at.scale**2 + prior_root.T @ prior_root
        curvature[np.diag_indices(len(slope))] *= 1 + 1e-13 * len(slope)
        factor, failed = linalg.lapack.dpotrf(curvature)
        if failed or not np.isfinite(slope).all():
            return at, np.zeros(len(slope))
        inverse = linalg.lapack.dtrtri(factor)[0]
        return replace(at, basis=at.basis @ inverse, sums=None), slope @ inverse

    def _sums(
        self, at: Laplace, derivatives: Derivatives, whitening: Whitening | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The likelihood's slope and curvature."""
        matrix, outcome, extras = self.model.matrix, self.model.outcome, at.values

        def of_block(rows: slice) -> tuple[np.ndarray, np.ndarray]:
            block, own = matrix[rows], outcome[rows]
            slopes, weights = derivatives(own, block.times(at.centre) + own.shift, *extras)
            block = whitening.of(block) if whitening else block
            return block.transposed_times(slopes), block.gram(weights)

        parts = self.workers.map(of_block, matrix.blocks())
        slope, curvature = next(parts)
        for part in parts:
            slope += part[0]
            curvature += part[1]
            del part  # Or a wide model holds one more matrix while the next is made.
        return slope, curvature

    def _line_search(self, at: Laplace, step: np.ndarray) -> tuple[Laplace, bool]:
        """The best point along the step, and whether that is as good as the mode.

        All the lengths are tried in one pass, as if they were particles.
        """
        for shortening in (1.0, 1e-6, 1e-12):
            centres = at.coefficients(np.outer(shortening * STEP_LENGTHS, step))
            fits = self._fits(centres, at.extras)
            values = np.fmax(fits / at.scale**2 + self.model.prior.log_density(centres), -np.inf)
            best, square = int(values.argmax()), float(step @ step)
            if best or square < _CLOSE_ENOUGH:
                # Where the gain is as a quadratic foretold, another step would change little.
                surprise = abs(values[1] - values[0] - square / 2)
                foretold = surprise < min(0.01 * square, 0.3 * (square / len(step)) ** 0.5)
                found = replace(at, centre=centres[best], fit=fits[best])
                return found, square < _CLOSE_ENOUGH or (foretold and shortening == 1)
        return replace(at, fit=fits[0]), True

    def diagonalised(self, at: Laplace) -> Laplace:
        prior_root = self.model.prior.root @ at.basis
        basis = at.basis @ np.linalg.eigh(prior_root.T @ prior_root)[1]
        prior_share = np.square(self.model.prior.root @ basis).sum(axis=0)
        data_share = np.where(prior_share < 1 - 1e-9, 1 - prior_share, 0)
        found = replace(at, basis=basis, prior_precision=prior_share, data_precision=data_share)
        return self._with_slope(replace(found, sums=None))

    def _evenly(self, at: Laplace) -> Laplace:
        """As if every direction had the prior's mean share, which is enough to place the scale."""
        share = np.square(self.model.prior.root @ at.basis).sum() / len(at.basis)
        shares = np.full(len(at.basis), min(share, 1))
        return replace(at, prior_precision=shares, data_precision=1 - shares)

    def under(self, prior: NormalPrior) -> Self:
        return replace(self, model=self.model.with_prior(prior), _whiten_rows=False)

    def scale_grid(self, at: Laplace) -> Grid:
        """About its marginal, if the coefficients stay near this mode."""
        assert self.model.scale is not None

        def rest(value: np.ndarray) -> np.ndarray:
            return at.fit / value**2 + at.log_volume((at.scale / value) ** 2)

        return self.model.scale.grid(rest, tolerance=0.03)

    def _with_slope(self, at: Laplace) -> Laplace:
        prior = self.model.prior
        slope = (prior.root @ (prior.mean - at.centre)) @ (prior.root @ at.basis)
        return replace(at, prior_slope=slope)

    def _with_scale(self, at: Laplace) -> Laplace:
        """Move the scale to the middle of its marginal, and stretch the basis to match."""
        scale = self.model.scale
        if scale is None:
            return at

        axis, axis_sd = self.scale_grid(at).centre_and_spread()
        value = float(scale.prior.scale(np.array(axis)))
        moved = at.reweighted((at.scale / value) ** 2)
        return replace(moved, scale=value, axis=axis, axis_sd=axis_sd)

    def _with_first_extras(self, at: Laplace) -> Laplace:
        return at

    def _fits(self, centres: np.ndarray, extras: np.ndarray) -> np.ndarray:
        if len(extras):
            centres = np.hstack([centres, np.tile(extras, (len(centres), 1))])
        return self.likelihood.values(centres)
