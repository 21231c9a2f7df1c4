"""h as a term of the linear predictor: at the fitted rows, on average, and at new points."""

from collections.abc import Iterator, Sequence

import numpy as np

from covey.gp.covariance import ExactCovariance, KnotCovariance, joint_draws, marginal_draws
from covey.gp.dense import check_dense_size, correlations, squared_distances
from covey.models.kmr.coordinates import check_finite, from_columns
from covey.models.kmr.locations import Locations
from covey.models.kmr.model import KmrState
from covey.runtime.seeds import generator
from covey.runtime.workers import slices
from covey.storage.record import Record
from covey.terms.term import ByBlock, Rows, Term


class KernelEffect(Term):
    """By draw: h's `values` at the rows, or at any knots; the phi they were drawn at; sigma2_h."""

    def __init__(
        self,
        record: Record[KmrState],
        columns: Sequence[str] = (),
        weights: np.ndarray | None = None,
    ) -> None:
        self._weights = weights
        self._state, self.seed, self.columns = record.state, record.seed, columns
        self.values, self.phis = record.flat[:, len(record.names) :], record.state.node_phis
        self.variances, self.order = record.of("sigma2_h"), len(record.state.points)

    def effect(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        """Rows with no Z get the average of the fitted ones."""
        if rows.is_fitted:
            return self.fitted(chosen)
        if not self.columns and "Z" not in rows.given:
            return self.average(chosen)
        points = from_columns(rows.columns, self.columns) if self.columns else rows.given["Z"]
        check_finite(points, rows.columns, self._state.z_names)
        return self.at(points, chosen, rng)

    def expected(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator) -> ByBlock:
        return self.effect(rows, chosen, rng if self._state.knots is None else None)

    def squares(self) -> np.ndarray:
        """The squared distances between all rows, which are too many to keep."""
        return Locations(self._state.points).squares

    def nodes(self, chosen: np.ndarray) -> Iterator[tuple[float, np.ndarray]]:
        """For each phi at which h was drawn: 1 / phi^2, and which of `chosen` were drawn there."""
        phis = self.phis[chosen]
        for phi in np.unique(phis):
            yield float(phi**-2), np.flatnonzero(phis == phi)

    def fitted(self, chosen: np.ndarray) -> ByBlock:
        points, knots, nodes = self._state.points, self._state.knots, []
        if knots is None:
            return lambda block: self.values[:, block][chosen]
        for rate, members in self.nodes(chosen):
            covariance = KnotCovariance(knots, rate)
            nodes.append((members, covariance, covariance.weights(self.values[chosen[members]])))

        def h(block: slice) -> np.ndarray:
            values = np.empty((len(chosen), len(points[block])))
            for members, covariance, weights in nodes:
                values[members] = weights @ covariance.kernel(points[block])
            return values

        return h

    def average(self, chosen: np.ndarray) -> ByBlock:
        """Over the fitted rows: (chosen, 1), whatever the block."""
        h, rows = self.fitted(chosen), len(self._state.points)
        blocks = slices(rows, max(1, self.values_per_block // len(chosen)))
        weights = np.ones(rows) if self._weights is None else self._weights
        totals = [(h(block) * weights[block]).sum(axis=1, keepdims=True) for block in blocks]
        average = np.sum(totals, 0) / weights.sum()
        return lambda block: average

    def at(
        self, points: np.ndarray, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> ByBlock:
        """With `rng`, an exact h is drawn jointly, and what knots miss is drawn row by row."""
        knots, sds = self._state.knots, np.sqrt(self.variances[chosen, None])
        # One normal for each draw serves every row, so no row's prediction depends on the others.
        shared = sds * generator(self.seed, 0).standard_normal((len(chosen), 1))
        nodes: list[tuple] = []
        squares = self.squares() if knots is None else np.zeros(0)
        for rate, members in self.nodes(chosen):
            values = self.values[chosen[members]]
            if knots is None:
                given = ExactCovariance(correlations(squares, rate))
                nodes.append((rate, members, given, given.whiten(values[:, given.pivots])))
            else:
                covariance = KnotCovariance(knots, rate)
                nodes.append((rate, members, covariance, values @ covariance.whitening.T))

        def through_knots(block: slice) -> np.ndarray:
            values = np.empty((len(chosen), len(points[block])))
            noise = shared if rng is None else sds * rng.standard_normal(values.shape)
            for _, members, covariance, known in nodes:
                features = covariance.features(points[block])
                values[members] = marginal_draws(known, features, noise[members])
            return values

        def exact(block: slice) -> np.ndarray:
            across = squared_distances(points[block], self._state.points)
            values = np.empty((len(chosen), len(across)))
            for rate, members, given, known in nodes:
                features = given.whiten(correlations(across[:, given.pivots], rate)).T
                if rng is None:
                    values[members] = marginal_draws(known, features, shared[members])
                else:
                    within = correlations(squared_distances(points, points), rate)
                    values[members] = joint_draws(known, features, within, sds[members], rng)
            return values

        if knots is not None:
            return through_knots
        if rng is None:
            return exact
        check_dense_size(len(points), "Pass fewer rows at a time as newdata.")
        joint = exact(slice(None))
        return lambda block: joint[:, block]
