"""The map from standard normal z to some components' effects and the fixed ones."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from covey.compiled import whitening as loops
from covey.compiled.elimination import add_products
from covey.compiled.simd import WIDTH, aligned_zeros
from covey.models.glm.mixed.model import MixedGlm
from covey.models.glm.mixed.pattern import Ordering
from covey.models.glm.mixed.sites import Sites
from covey.models.glm.mixed.variances import Variances
from covey.runtime.workers import row_blocks, slices

# In updates of WIDTH particles: about ten times the cost of handing a task to a thread.
_LEAST_WORK_PER_TASK = 1e5


class Whitening:
    """`places` has the position of each z's effect among the model's. It needs `sites` first."""

    def __init__(self, model: MixedGlm, numbers: Sequence[int], ordering: Ordering) -> None:
        self.model, self._ordering, self._pattern = model, ordering, ordering.pattern()
        self.variances = Variances(
            ordering.components, [model.variances.priors[n] for n in numbers]
        )
        own = [np.arange(*model.firsts[number : number + 2]) for number in numbers]
        self.places = np.concatenate([*own, model.random + np.arange(model.unbent)])
        self.size, self.random = len(self.places), len(ordering.counts)
        self.others = np.setdiff1d(np.arange(model.random), self.places, assume_unique=True)
        self._basis, self._of_bent = np.split(model.laplace.basis, [model.unbent], axis=1)
        self.cost = ordering.updates + 4.0 * ordering.size
        self._entries = ordering.entries[: len(model.matrix)]
        self._values = np.ascontiguousarray(np.hstack([own.values for own in ordering.components]))
        self._items = self._prior_items()
        counts = self.variances.entries + 1, self.size
        self._columns = (*map(np.arange, counts), self.places, np.arange(2))
        self._lengths = counts[0], ordering.size, self.size, self.size
        self._work, self._spare = self._room(1), dict[int, tuple[np.ndarray, ...]]()

    def fit(self, sites: Sites) -> None:
        model, (starts, *_), width = self.model, self._pattern, self.model.unbent
        gram, of_fixed = np.zeros(starts[-1]), np.zeros((width, width))
        for rows in row_blocks(len(model.fixed), model.fixed.width):
            dense = np.ascontiguousarray(model.fixed[rows].times(self._basis))
            weights = sites.curvatures[rows]
            add_products(
                self._pattern, self._entries[rows], self._values[rows], dense, weights, gram
            )
            of_fixed += dense.T @ (dense * weights[:, None])
        gram[starts[self.random] :] = of_fixed[np.tri(width, dtype=bool).T]
        prior, laplace = np.zeros((2, self.size)), model.laplace
        prior[:, self.random :] = laplace.prior_precision[:width], laplace.prior_slope[:width]
        self.sites, self._sums = sites, (gram, self._summed(sites.slopes), prior[0], prior[1])
        each = (sites.curvatures * model.fixed.times(own) for own in self._of_bent.T)
        # What a unit of each bent coefficient's z takes from the data's slope in these.
        self.bent_pulls = np.array([*map(self._summed, each)])
        if len(self.others):
            whole = _sparse(model)
            columns = np.append(self.places[: self.random], np.arange(model.random, model.size))
            weighted = whole[:, self.others] * sites.curvatures[:, None]
            self._across = (whole[:, columns].T @ weighted).tocsr()

    def information(self) -> np.ndarray:
        """For each sd, what the data say of a typical one of its effects."""
        diagonal, found, first = self._sums[0][self._pattern[0][:-1]], [], 0
        for own in self._ordering.components:
            each = diagonal[first : (first := first + own.size)].reshape(-1, len(own.sd_names))
            # A smooth's slowest wiggle is the first to show, and far the best measured.
            typical = np.max if own.kind == "smooth" else np.median
            found += [typical(c[c > 0]) if c.any() else 1.0 for c in each.T]
        return np.array(found)

    def pulls(self, effects: np.ndarray) -> np.ndarray:
        """What each particle's other effects take from the data's slope in these."""
        if not len(self.others):
            return np.zeros((len(effects), 0))
        pulls = (self._across @ effects[:, self.others].T).T
        parts = pulls[:, : self.random], pulls[:, self.random :] @ self._basis
        return np.ascontiguousarray(np.hstack(parts))

    def place(
        self,
        inputs: np.ndarray,
        pulls: np.ndarray,
        points: np.ndarray,
        effects: np.ndarray,
        *,
        is_inverse: bool = False,
        for_gradient: bool = False,
    ) -> np.ndarray:
        """Fill in the effects, or else the points' z; and return the loop's two values.

        Points of no columns get only the value with z integrated out.
        """
        values, pieces = np.empty((len(inputs), 2)), self._pieces(len(inputs))
        needed = pieces[-1][1] if for_gradient else len(pieces)
        if len(self._work[0]) < needed:
            self._work = self._room(needed)
        given = self._pattern, self._sums, self._items, self._columns
        particles = inputs, pulls, points, effects, values

        def task(number: int) -> None:
            own = slice(None) if for_gradient else slice(number, number + 1)
            work = self._work if for_gradient else tuple(part[own] for part in self._work)
            loops.place(*given, particles, pieces[number], is_inverse, work)

        list(self.model.workers.map(task, range(len(pieces))))
        return values

    def pull_back(
        self, pulls: np.ndarray, scores: np.ndarray, gradients: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """After `place`: fill in the gradients in z, and return those in the inputs.

        Those in the pulls follow, if any coefficient is bent.
        """
        in_pulls = np.empty((len(scores), self.size * bool(self.model.bent.count)))
        in_inputs, pieces = np.empty((len(scores), self._lengths[0])), self._pieces(len(scores))
        given = self._pattern, self._sums, self._items, self._columns
        particles = pulls, np.ascontiguousarray(scores), gradients, in_inputs, in_pulls

        def task(number: int) -> None:
            if number not in self._spare:
                self._spare[number] = tuple(part[0] for part in self._room(1)[:4])
            loops.pull_back(*given, particles, pieces[number], self._work, self._spare[number])

        list(self.model.workers.map(task, range(len(pieces))))
        return in_inputs, in_pulls

    def _summed(self, of_rows: np.ndarray) -> np.ndarray:
        """Times each effect's column."""
        sums, random = self.model.matrix.transposed_times(of_rows), self.model.random
        return np.append(sums[self.places[: self.random]], sums[random:] @ self._basis)

    def _room(self, blocks: int) -> tuple[np.ndarray, ...]:
        return tuple(aligned_zeros(blocks, length * WIDTH) for length in (*self._lengths, 2))

    def _pieces(self, particles: int) -> list[tuple[int, int]]:
        """Of the blocks of lanes. No sum crosses them, so they may follow the threads."""
        blocks = -(-particles // WIDTH)
        shares = min(self.model.workers.threads, int(self.cost * blocks / _LEAST_WORK_PER_TASK))
        return [(own.start, own.stop) for own in slices(blocks, -(-blocks // max(shares, 1)))]

    def _prior_items(self) -> np.ndarray:
        """For each entry of the prior's precision: its slot, its input, its row and its column."""
        starts, items, first, entry = self._pattern[0], [], 0, 0
        for own, prior in zip(self._ordering.components, self.variances.priors, strict=True):
            width = len(prior.sds)
            rows, columns = np.tril_indices(width) if prior.cor else np.diag_indices(width)
            levels = first + np.arange(0, own.size, width)[:, None]
            # A level's later effects come first among the rows of each one's column.
            slots, entries = starts[levels + columns] + rows - columns, entry + np.arange(len(rows))
            parts = np.broadcast_arrays(slots, entries, levels + rows, levels + columns)
            items.append(np.stack(parts, axis=-1).reshape(-1, 4))
            first, entry = first + own.size, entry + len(rows)
        return np.vstack(items)


def _sparse(model: MixedGlm) -> sparse.csc_array:
    matrix = model.matrix
    columns = np.hstack([np.broadcast_to(matrix.dense_columns, matrix.dense.shape), matrix.codes])
    starts = np.arange(len(matrix) + 1) * columns.shape[1]
    values = np.hstack([matrix.dense, matrix.values]).ravel()
    return sparse.csr_array((values, columns.ravel(), starts), matrix.shape).tocsc()
