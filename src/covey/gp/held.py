"""Coefficients whose priors are not normal, and so cannot be integrated out with h.

A chain holds their values while it moves the kernel's parameters, and gives them steps of their
own. A held value is its coefficient's distance from an anchor, in units of its prior's scale.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from covey.compiled.held import KINDS, HeldTable, add_log_priors, draw_priors, gaussian_steps
from covey.linalg.qr import upper_factor
from covey.priors.coefficients import NormalPrior

STEPS_PER_VALUE = 30
_LEVELS = special.ndtr(np.linspace(-6, 6, 61))


@dataclass(frozen=True)
class Held:
    """`quantiles` is (levels, priors), from far in one tail to far in the other.

    `limits` is (2, coefficients): what the priors allow of the coefficients as they are reported.
    """

    table: HeldTable
    quantiles: np.ndarray
    limits: np.ndarray

    def __len__(self) -> int:
        return len(self.table.kinds)

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """Of each, up to a constant. `values` end in the priors."""
        found, flat = np.zeros(values.shape), np.array(values, order="C").reshape(-1, len(self))
        add_log_priors(self.table, flat, found.reshape(flat.shape))
        return found

    @functools.cached_property
    def log_totals(self) -> np.ndarray:
        """The constants that `log_densities` leave out, to be taken from them."""
        shapes = np.where(self.table.shapes > 0, self.table.shapes, 1)
        of_t = np.log(shapes) / 2 + special.betaln(0.5, shapes / 2)
        return np.choose(self.table.kinds, [of_t, np.log(2), special.gammaln(shapes), 0.0])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        draw_priors(self.table, rng, values := np.empty((count, len(self))))
        return values

    def inside(self, values: np.ndarray) -> np.ndarray:
        """Brought within any bounds, to start a chain from."""
        is_outside = self.log_densities(values) == -np.inf
        return np.where(is_outside, np.clip(values, self.quantiles[7], self.quantiles[-8]), values)

    def walk(
        self,
        precision: np.ndarray,
        linear: np.ndarray,
        values: np.ndarray,
        steps: int,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Reversible steps under the priors and the likelihood exp(linear v - v' precision v / 2).

        Collinear columns must move together, but only those whose priors leave them free. That is
        not known, since a heavy tail may give way to the data, so each walk makes its own guess.
        """
        binds = rng.random(len(self)) < rng.choice([0, 0.5, 1])
        own, of_priors = precision.diagonal(), self.table.widths**-2
        loose = 1e-6 * np.where(own > 0, np.minimum(own, of_priors), of_priors)
        guess = precision + np.diag(np.where(binds, of_priors, loose))
        scales = np.abs(guess.diagonal()) ** -0.5
        sizes, vectors = np.linalg.eigh(guess * scales * scales[:, None])
        directions = np.array(
            vectors.T * scales / np.maximum(sizes, 1e-14)[:, None] ** 0.5, order="C"
        )
        values, slopes = values.copy(), linear - precision @ values
        arrays = precision.copy(), slopes, directions, directions @ precision, values
        gaussian_steps(self.table, *arrays, steps, rng)
        return values


def standard_form(
    prior: NormalPrior, matrix: np.ndarray, apart: Sequence[int] | np.ndarray = ()
) -> tuple[NormalPrior, np.ndarray, Held]:
    """The prior restated, and B such that the coefficients are its `mean + B @ b`.

    b is standard normal, but ends in the held values. Just before those come the entries for the
    normal priors of the columns that are set `apart`.
    """
    width, (held, anchors, scales) = len(prior.mean), _held(prior)
    if not (len(held) or len(apart)):
        return prior, prior.orthogonal_basis(matrix), held
    prior = prior.with_stand_ins(anchors, scales) if len(held) else prior
    inverse, shaped, parts = np.linalg.inv(prior.root), prior.shaped_columns, []
    normal = np.setdiff1d(np.arange(width), shaped)
    for rows in (np.setdiff1d(normal, apart), normal[np.isin(normal, apart)]):
        if len(rows):  # Orthogonal columns keep small Cholesky factors accurate.
            turn = np.linalg.svd(upper_factor(matrix @ inverse[:, rows]))[2]
            parts.append(inverse[:, rows] @ turn.T)
    return prior, np.hstack([*parts, inverse[:, shaped]]), held


def _held(prior: NormalPrior) -> tuple[Held, np.ndarray, np.ndarray]:
    """Also the anchors and scales. A uniform's is its point nearest 0, as its ends may be huge."""
    rows, quantiles, limits = [], [], np.outer([-np.inf, np.inf], np.ones(len(prior.mean)))
    for part in prior.shaped:
        given = part.distribution
        anchor, shape = given.location, (*given.shapes, 0.0)[0]
        if given.kind == "uniform":
            anchor = float(np.clip(0, *given.bounds))
            shape = (given.location - anchor) / given.scale
        standard = (given.quantile(_LEVELS) - anchor) / given.scale
        standard = np.maximum(standard, 1e-300) if given.kind == "positive" else standard
        width = max(standard[35] - standard[25], 1e-6) / 2
        limits[:, part.columns] = np.array(given.bounds)[:, None]
        for unit in part.units:
            rows.append((KINDS.index(given.kind), shape, width, anchor, given.scale * unit))
            quantiles.append(standard)
    if prior.level_row is not None:
        limits[:, 0] = -np.inf, np.inf
    kinds, shapes, widths, anchors, scales = np.reshape(rows, (-1, 5)).T.copy()
    table = HeldTable(kinds.astype(np.int64), shapes, widths)
    return Held(table, np.reshape(quantiles, (-1, len(_LEVELS))).T, limits), anchors, scales
