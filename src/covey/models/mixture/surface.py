"""h at any exposure profiles, from a mixture's working draws: one factor for each draw."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from covey.compiled.kernels import kernel
from covey.gp.certified import PivotedConditional, PivotedFactor, exact_factor
from covey.gp.cholesky import DenseFactor
from covey.gp.covariance import ExactCovariance, KnotCovariance, joint_draws, marginal_draws
from covey.gp.dense import check_dense_size
from covey.models.mixture.model import MixtureModel
from covey.runtime.seeds import generator
from covey.runtime.workers import Workers, slices

_POINTS_PER_PRODUCT = 4096
_MOST_KEPT_VALUES = 25_000_000
# In sds of the noise, what a row's h may lack, times the root of the rows. No decision rests on
# these factors, and they move h by about a hundredth of its posterior sd or less.
_LEFT = 0.1


@dataclass(frozen=True)
class Surface:
    """`draws` has a row for each working draw. `knots` is empty unless the model is of low rank."""

    model: MixtureModel
    draws: np.ndarray
    knots: np.ndarray
    seed: int
    _kept: dict[int, PivotedConditional] = field(default_factory=dict, init=False)
    _sizes: list[int] = field(default_factory=list, init=False)

    @property
    def is_dense(self) -> bool:
        """Whether h at many points is drawn jointly, and exactly."""
        return not len(self.knots)

    def parts(self, number: int) -> tuple[np.ndarray, float, np.ndarray, np.ndarray]:
        """A draw's b, sigma2 and theta, and its latent values or its knots' coefficients."""
        sizes = self.model.design.shape[1], 1, self.model.points.shape[1] + 2
        coefficients, sigma2, theta, rest = np.split(self.draws[number], np.cumsum(sizes))
        variance = float(sigma2[0]) if self.model.is_linear else 1.0
        return self.model.standardised(coefficients), variance, theta, rest

    def own_parameters(self, chosen: np.ndarray) -> np.ndarray:
        """(chosen, 1): the family's sigma2 or dispersion, in the user's units; or 1."""
        return self.draws[chosen, self.model.design.shape[1], None] * self.model.units.outcome**2

    def factor(self, number: int) -> PivotedFactor | DenseFactor:
        _, _, theta, latent = self.parts(number)
        spread = _LEFT * len(self.model.points) ** 0.5 / (10 if self.model.is_of_counts else 1)
        return exact_factor(self.model, theta, self.model.responses(latent), spread)

    def _given(self, number: int) -> PivotedConditional | DenseFactor:
        """Kept for later calls while there is room. It is the same either way."""
        if (found := self._kept.get(number)) is None:
            if isinstance(factor := self.factor(number), DenseFactor):
                return factor
            found = factor.conditional(self.parts(number)[0])
            if found.packed.size + sum(self._sizes) <= _MOST_KEPT_VALUES:
                self._kept[number] = found
                self._sizes.append(found.packed.size)
        return found

    def sample(
        self,
        profiles: np.ndarray,
        chosen: np.ndarray,
        workers: Workers,
        joint: bool = True,
        stream: int = 0,
        fitted: bool = False,
    ) -> np.ndarray:
        """(chosen, profiles), in the user's units. A draw that is chosen again gets fresh noise.

        Unless `joint`, each profile's own distribution is right, but not how they vary together.
        At `fitted` rows, a low-rank h is what the knots give and no more.
        """
        points = profiles / self.model.units.exposures
        numbers, places = np.unique(chosen, return_inverse=True)

        def task(at: int) -> np.ndarray:
            number, count = int(numbers[at]), int((places == at).sum())
            if fitted and len(self.knots):
                return self._through_knots(number, points)
            draw = self._joint if joint and not len(self.knots) else self._marginal
            return draw(number, points, count, generator(self.seed, stream, number))

        values = np.empty((len(chosen), len(points)))
        for at, found in enumerate(workers.map(task, range(len(numbers)))):
            values[places == at] = found * self.model.units.outcome
            workers.progress.update("Computing h", (at + 1) / len(numbers))
        return values

    def _through_knots(self, number: int, points: np.ndarray) -> np.ndarray:
        _, _, theta, weights = self.parts(number)
        blocks = slices(len(points), _POINTS_PER_PRODUCT)
        return np.concatenate([weights @ kernel(self.knots, points[b], theta[:-2]) for b in blocks])

    def _joint(
        self, number: int, points: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Profiles on a curve or a grid follow from a few of them, so only those are solved."""
        (b, sigma2, theta, _), factor = self.parts(number), self._given(number)
        rates, sds = theta[:-2], np.full((count, 1), (sigma2 * theta[-2]) ** 0.5)
        distinct, places = distinct_rows(points, rates > 0)
        if isinstance(factor, PivotedConditional):
            return factor.joint(distinct, sigma2**0.5, count, rng)[:, places]
        check_dense_size(len(distinct), "Pass fewer rows at a time as newdata.")
        among = kernel(distinct, distinct, rates)
        given = ExactCovariance(among)
        features = given.whiten(factor.features(distinct[given.pivots]))
        whitened = joint_draws(factor.known(b), features, np.eye(len(given.pivots)), sds, rng)
        return (whitened @ given.whiten(among[:, given.pivots]).T)[:, places]

    def _marginal(
        self, number: int, points: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """What any knots miss is added, so that a profile far from them is in doubt."""
        b, sigma2, theta, weights = self.parts(number)
        noise, blocks = (
            sigma2**0.5 * rng.standard_normal((count, 1)),
            slices(len(points), _POINTS_PER_PRODUCT),
        )
        features: Callable[[np.ndarray], np.ndarray]
        if len(self.knots):
            covariance = KnotCovariance(self.knots, theta[:-2])
            known, features = weights @ covariance.root, covariance.features
        elif isinstance(factor := self._given(number), PivotedConditional):
            return np.hstack([factor.marginal(points[part], noise) for part in blocks])
        else:
            known, features = factor.known(b), factor.features
        noise = noise * theta[-2] ** 0.5
        return np.hstack([marginal_draws(known, features(points[part]), noise) for part in blocks])


def distinct_rows(points: np.ndarray, used: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One of each that differ in the `used` columns, and each point's place among those."""
    places = np.zeros(len(points), dtype=np.intp)
    for column in points.T[used]:
        values, own = np.unique(column, return_inverse=True)
        places = np.unique(places * len(values) + own, return_inverse=True)[1]
    rows = np.empty(places.max() + 1, dtype=np.intp)
    rows[places] = np.arange(len(points))
    return points[rows], places
