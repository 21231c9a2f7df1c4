"""Independent draws from `kmr`'s prior, laid out as those of its posterior are."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from covey.gp.covariance import KnotCovariance
from covey.gp.dense import correlations, root_of
from covey.gp.rank import MOST_FEATURES, MOST_RANK, RANK_ERROR_BOUND
from covey.models.kmr.model import Kmr
from covey.models.kmr.rank import FIRST_RANK, knots_among
from covey.priors.coefficients import NormalPrior
from covey.sampling.moves.direct import Direct
from covey.sampling.run import Start
from covey.sampling.settings import Settings
from covey.sampling.target import Segment

# As in a posterior, h is drawn at a few values of phi, so that each is factorised only once.
_CELLS = 40
# With a lower shape, some draws of sigma2_h would overflow.
_LEAST_SHAPE = 0.2
_LOW_TAIL = 0.05


class _AllAtOnce:
    """Batches, as `Direct` makes them, would each factorise the kernel again."""

    name, efficiency = Direct.name, Direct.efficiency

    def advance(
        self, target: "KmrPrior", points: np.ndarray, iterations: int, rng: np.random.Generator
    ) -> Iterator[Segment]:
        yield Segment(target.draw(iterations * len(points), rng).reshape(-1, *points.shape), 1.0, 0)


class KmrPrior:
    """The draws of each cell in phi have their h from its middle."""

    def __init__(self, model: Kmr, coefficients: NormalPrior) -> None:
        if model.prior.sigma2_h_shape < _LEAST_SHAPE:
            raise ValueError(
                "prior_only cannot draw from so vague a prior on sigma2_h. Give a sigma2_h_shape "
                f"of at least {_LEAST_SHAPE} in prior_override."
            )
        self._model, self._coefficients, at = model, coefficients, model.locations
        self._first_h = len(coefficients.mean) + 2 + bool(model.prior.nugget_sd_mean)
        self.dimension = self._first_h + len(at.points if at.knots is None else at.knots)
        self._edges = np.geomspace(model.least_phi, model.prior.phi_upper, _CELLS + 1)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        return points

    def start(self, settings: Settings) -> Start:
        return Start(_AllAtOnce(), np.zeros((settings.k or 4, self.dimension)))

    def node_phis(self, phis: np.ndarray) -> np.ndarray:
        cells = np.searchsorted(self._edges[1:-1], phis)
        return (self._edges[cells] + self._edges[cells + 1]) / 2

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        at = self._model.locations
        variances, phis, *nuggets = self._model.prior.draw(self._edges[0], count, rng)
        h, nodes = np.empty((count, self.dimension - self._first_h)), self.node_phis(phis)
        for phi in np.unique(nodes):
            if at.knots is None:
                root = root_of(correlations(at.squares, phi**-2))
            else:
                root = KnotCovariance(at.knots, phi**-2).root
            members = np.flatnonzero(nodes == phi)
            h[members] = rng.standard_normal((len(members), root.shape[1])) @ root.T
        coefficients = self._coefficients.draw(count, rng).clip(*self._model.held.limits)
        h *= np.sqrt(variances)[:, None]
        return np.column_stack([coefficients, variances, phis, *nuggets, h])


def with_knots(model: Kmr, rank: int | str) -> tuple[Kmr, float]:
    """Also their error: at a low phi, the median sigma2_h, and even odds in binary rows."""
    prior, points, outcome = model.prior, model.locations.points, model.outcome
    phi = prior.phi_lower + _LOW_TAIL * (prior.phi_upper - prior.phi_lower)
    variance = prior.sigma2_h_scale / special.gammaincinv(prior.sigma2_h_shape, 0.5)
    precisions = (
        outcome.trials_or_ones / 4 if outcome.family.counts_successes else model.first_guess[2]
    )
    if outcome.family.is_linear:
        precisions = precisions / (prior.nugget_sd_mean or 1) ** 2
    weights = outcome.weighted(precisions) * variance
    distinct = np.unique(points, axis=0)
    most = min(MOST_RANK, MOST_FEATURES // len(points), len(distinct))
    count = FIRST_RANK if rank == "auto" else int(rank)
    while True:
        knots = knots_among(distinct, count, phi)
        error = float(KnotCovariance(knots, phi**-2).missed(points, weights)[-1])
        if rank != "auto" or count >= most or error <= RANK_ERROR_BOUND:
            return model.with_knots(knots), error
        count = min(2 * count, most)
