"""A mixture's h, as a term of the linear predictor."""

import functools

import numpy as np

from covey.models.mixture.inputs import exposure_matrix
from covey.models.mixture.surface import Surface
from covey.results.posterior import Posterior
from covey.runtime.workers import Runtime, working
from covey.terms.term import ByBlock, Rows, Term

_VALUES_PER_BLOCK = 2**23


class MixtureEffect(Term):
    draws_per_ess = 2

    def __init__(self, surface: Surface, exposures: list[str], runtime: Runtime) -> None:
        self.surface, self.columns, self._runtime = surface, exposures, runtime
        if not len(surface.knots):  # Each block factorises every draw again.
            self.values_per_block = _VALUES_PER_BLOCK

    def effect(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        profiles = exposure_matrix(rows.columns, self.columns)
        sample = functools.partial(self.surface.sample, fitted=rows.is_fitted)
        threads = self._runtime.threads if len(profiles) * len(chosen) <= _VALUES_PER_BLOCK else 1

        def marginal(block: slice) -> np.ndarray:
            with working(threads) as workers:
                return sample(profiles[block], chosen, workers, joint=False)

        if rng is None:
            return marginal
        with self._runtime.working() as workers:
            values = sample(profiles, chosen, workers, stream=int(rng.integers(1, 2**32)))
        return lambda block: values[:, block]

    def expected(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator) -> ByBlock:
        return self.effect(rows, chosen, None if len(self.surface.knots) else rng)


def surface_of(table: Posterior) -> Surface:
    return next(term.surface for term in table.terms if isinstance(term, MixtureEffect))
