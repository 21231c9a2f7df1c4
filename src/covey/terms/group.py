"""A normal intercept for each group, which the sampler integrates out."""

import numpy as np
import pandas as pd

from covey.terms.term import ByBlock, Rows, Term


class GroupIntercepts(Term):
    """A prediction is for an intercept of zero, and a simulated group draws a new one.

    A row with no label in `column` is a group of its own.
    """

    def __init__(self, variances: np.ndarray, column: str | None = None) -> None:
        self.sds, self._column = np.sqrt(variances)[:, None], column

    def effect(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> ByBlock | None:
        if rng is None:
            return None
        sds = self.sds[chosen]
        if self._column not in rows.columns.values:
            return lambda block: rng.normal(0, sds, (len(sds), block.stop - block.start))
        groups = pd.factorize(rows.columns.values[str(self._column)])[0]
        groups = np.where(groups < 0, groups.max() + np.cumsum(groups < 0), groups)
        intercepts = sds * rng.standard_normal((len(sds), groups.max() + 1))
        return lambda block: intercepts[:, groups[block]]
