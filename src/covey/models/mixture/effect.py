"""A mixture's h, as a term of the linear predictor."""

import functools

import numpy as np

from covey.formula.design import Design
from covey.models.mixture.exposures import Mixture, kernel_matrix
from covey.models.mixture.surface import Surface
from covey.results.posterior import Posterior
from covey.runtime.workers import Runtime, working
from covey.terms.term import ByBlock, Rows, Term

_VALUES_PER_BLOCK = 2**23


class MixtureEffect(Term):
    draws_per_ess = 2

    def __init__(
        self, surface: Surface, design: Design, mixture: Mixture, runtime: Runtime
    ) -> None:
        self.surface, self._runtime, others = surface, runtime, design.formula.others
        self._profiles = functools.partial(kernel_matrix, design, mixture=mixture)
        names = [*mixture.exposures, *filter(None, [mixture.modifier])]
        self.columns = [
            column
            for name in names
            for column in (others[name].columns if name in others else [name])
        ]
        if not len(surface.knots):  # Each block factorises every draw again.
            self.values_per_block = _VALUES_PER_BLOCK

    def effect(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        profiles = self._profiles(rows.columns)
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
