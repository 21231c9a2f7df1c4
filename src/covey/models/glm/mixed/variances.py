"""Some components' sds and correlations: the axes that samplers see, and their priors.

Their `values` are all the sds, then the atanh of each partial correlation.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.compiled.covariances import fill_matrices, pull_back_precisions
from covey.formula.components import Component
from covey.linalg.qr import upper_factor
from covey.models.glm.mixed.state import ComponentPrior
from covey.priors.scale import ScalePrior
from covey.priors.shapes import SHAPES


class Variances:
    """Each has a covariance matrix, shared by `counts` sets of effects. Most are of order 1."""

    def __init__(self, components: Sequence[Component], priors: Sequence[ComponentPrior]) -> None:
        self.components, self.priors = components, priors
        self.sd_priors = [own for prior in priors for own in prior.sds]
        orders, counts, shapes = list[int](), list[int](), list[float]()
        for component, prior in zip(components, priors, strict=True):
            width = len(prior.sds)
            orders += [width] if prior.cor else [1] * width
            counts += [component.size // width] * width
            # Under an LKJ prior, partial correlations are independent symmetric betas.
            for _, column in zip(*np.tril_indices(width * bool(prior.cor), -1), strict=True):
                shapes.append(prior.cor.shapes[0] + (width - 2 - column) / 2 if prior.cor else 0)
        order = np.array(orders)
        sizes = np.column_stack([order, order * (order - 1) // 2, order * (order + 1) // 2])
        self.table = np.column_stack([order, np.cumsum(sizes, axis=0) - sizes])
        self.counts, self.shapes = np.array(counts, dtype=float), np.array(shapes)
        self.sds, pairs, self.entries = sizes.sum(axis=0).tolist()
        self.dimension = self.sds + pairs
        of_pairs = np.repeat(self.counts[self.table[:, 1]], sizes[:, 1])
        self.exponents = 2 * self.shapes - of_pairs

    def at(self, sds: np.ndarray, axes: np.ndarray) -> "Matrices":
        shares, rests = np.tanh(axes), 1 / np.cosh(axes)
        parameters = tuple(np.ascontiguousarray(own) for own in (sds, shares, rests))
        packed = np.empty((3, len(sds), self.entries + 1))
        fill_matrices(self.table, *parameters, packed)
        return Matrices(self, parameters, packed)

    def of(self, values: np.ndarray) -> "Matrices":
        return self.at(values[:, : self.sds], values[:, self.sds :])

    def roots(self, values: np.ndarray) -> list[np.ndarray]:
        """For each component, the root of a level's covariance: (draws, sds, sds)."""
        packed, found, start = self.of(values).packed[0], [], 0
        for prior in self.priors:
            width = len(prior.sds)
            rows, columns = np.tril_indices(width) if prior.cor else np.diag_indices(width)
            found.append(np.zeros((len(values), width, width)))
            found[-1][:, rows, columns] = packed[:, start : (start := start + len(rows))]
        return found

    def values_of(self, roots: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `roots` for one draw, from roots that need not be triangular."""
        axes = []
        for root in (root for root, own in zip(roots, self.priors, strict=True) if own.cor):
            lower = upper_factor(root.T).T
            lower *= np.sign(lower.diagonal())
            for row, column in zip(*np.tril_indices(len(root), -1), strict=True):
                axes.append(
                    np.arcsinh(lower[row, column] / np.hypot.reduce(lower[row, column + 1 :]))
                )
        return np.concatenate([*(np.linalg.norm(root, axis=1) for root in roots), axes])

    def reported(self, values: np.ndarray) -> np.ndarray:
        """Each component's sds and then its correlations, of the effects of its raw columns."""
        if self.dimension == self.sds:
            return values
        found = []
        for prior, root in zip(self.priors, self.roots(values), strict=True):
            if prior.centres.any():
                root[:, 0] -= prior.centres @ root
            found += list(sds := np.sqrt(np.einsum("ijk,ijk->ji", root, root)))
            for a, b in itertools.combinations(range(len(sds) * bool(prior.cor)), 2):
                products = np.einsum("ij,ij->i", root[:, a], root[:, b])
                found.append((products / sds[a] / sds[b]).clip(-1, 1))
        return np.array(found).T

    def prior_values(self, count: int, rng: np.random.Generator) -> np.ndarray:
        sds = [prior.quantile(rng.random(count)).clip(1e-100, 1e100) for prior in self.sd_priors]
        shares = 2 * rng.beta(self.shapes, self.shapes, (count, len(self.shapes))) - 1
        return np.column_stack([*sds, np.arctanh(shares * (1 - 1e-16))])

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Values and then effects, from the prior."""
        values = self.prior_values(count, rng)
        effects = [
            rng.standard_normal((count, component.size // root.shape[1], root.shape[1]))
            @ root.transpose(0, 2, 1)
            for component, root in zip(self.components, self.roots(values), strict=True)
        ]
        return np.hstack([values, *(own.reshape(count, -1) for own in effects)])


@dataclass(frozen=True)
class Matrices:
    """Of some particles. The precisions have a spare last column."""

    variances: Variances
    parameters: tuple[np.ndarray, ...]
    packed: np.ndarray

    @property
    def precisions(self) -> np.ndarray:
        return self.packed[2]

    def log_density(self) -> np.ndarray:
        """The effects' normalising constant, and the prior of the correlations' axes."""
        sds, _, rests = self.parameters
        total = np.log(sds) @ -self.variances.counts
        return total + np.log(rests) @ self.variances.exponents if rests.size else total

    def pulled_back(self, slopes: np.ndarray) -> np.ndarray:
        """Of `log_density` and a function of the precisions; in the logs of the sds."""
        own, found = self.variances, np.empty((len(slopes), self.variances.dimension))
        pull_back_precisions(own.table, self.parameters, self.packed, slopes, found)
        found[:, : own.sds] -= own.counts
        found[:, own.sds :] -= self.parameters[1] * own.exponents
        return found


class SdAxes:
    """An sd is `knee * |sinh(axis)|`: linear through 0, where data cannot tell small sds apart.

    If its prior has a bound, or is not level at 0, it has that prior's axis and is not `folded`.
    """

    def __init__(self, priors: Sequence[ScalePrior], knees: np.ndarray) -> None:
        self.folded, self.knees = np.array([is_folded(own) for own in priors]), knees
        self._others = [(at, priors[at]) for at in np.flatnonzero(~self.folded).tolist()]
        alike = dict[tuple[str, tuple[float, ...]], list[int]]()
        for at in np.flatnonzero(self.folded).tolist():
            own = priors[at].distribution
            alike.setdefault((own.kind, own.shapes), []).append(at)
        self._alike = [
            (SHAPES[kind], shapes, slice(None) if len(places) == len(priors) else places)
            for (kind, shapes), places in alike.items()
        ]
        self._locations = np.array([own.distribution.location for own in priors])
        self._scales = np.array([own.distribution.scale for own in priors])

    def axes_of(self, sds: np.ndarray) -> np.ndarray:
        axes = np.arcsinh(sds / self.knees)
        for at, prior in self._others:
            axes[:, at] = prior.axis(sds[:, at])
        return axes

    def sds(self, axes: np.ndarray) -> np.ndarray:
        sds = self.knees * np.abs(np.sinh(axes))
        for at, prior in self._others:
            sds[:, at] = prior.scale(axes[:, at])
        return sds

    def log_prior(self, axes: np.ndarray, sds: np.ndarray) -> np.ndarray:
        logs, standard = np.log(np.cosh(axes)), (sds - self._locations) / self._scales
        for shape, shapes, places in self._alike:
            logs[:, places] += shape.log_density(standard[:, places], *shapes)
        for at, prior in self._others:
            logs[:, at] = prior.log_density(axes[:, at])
        return logs.sum(axis=1)

    def pulled_back(self, axes: np.ndarray, sds: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Slopes in the log sds, as those on the axes with the prior's."""
        of_prior, standard = np.zeros(sds.shape), (sds - self._locations) / self._scales
        for shape, shapes, places in self._alike:
            of_prior[:, places] = shape.slope(standard[:, places], *shapes)
        tangents = np.tanh(axes)
        found = (slopes + of_prior * sds / self._scales) / tangents + tangents
        for at, prior in self._others:
            own = axes[:, at]
            found[:, at] = slopes[:, at] * prior.log_scale_slope(own) + prior.log_density_slope(own)
        return found


def is_folded(prior: ScalePrior) -> bool:
    own = prior.distribution
    is_unbounded = not prior.lower and own.bounds[1] == np.inf
    return is_unbounded and (own.kind != "positive" or own.shapes == (1,))
