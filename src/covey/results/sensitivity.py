"""How the posterior moves as the prior or the likelihood is raised to a power (Kallioinen et al.).

At a power of 1, the derivative of any posterior mean is its covariance with the log of what is
powered. So the draws give it as they are, with no importance weights.
"""

import functools
import math

import numpy as np
import pandas as pd

from covey.results.criticism import Criticism
from covey.results.pooling import by_table
from covey.results.posterior import Posterior
from covey.runtime.seeds import EXPECTED, generator
from covey.runtime.workers import Runtime

SENSITIVE = 0.05
_PARTS = ["prior", "likelihood"]


def sensitivity(
    posterior: Posterior, criticism: Criticism, may_lack_mean: list[str], runtime: Runtime
) -> pd.DataFrame:
    chosen = posterior.usual_draws
    scores = np.empty((len(_PARTS), len(chosen)))
    with runtime.working() as workers:
        for number, members, own in by_table(posterior.record, chosen):
            table, rng = (
                posterior.tables[number],
                generator(posterior.record.seed, EXPECTED, number),
            )
            task = functools.partial(criticism.log_likelihood, table, own, rng, workers)
            logs = np.array(
                [criticism.log_prior(table)[own], workers.interruptibly(table.order, task)]
            )
            # Each imputed table keeps its share of the draws.
            scores[:, members] = logs - logs.mean(axis=1, keepdims=True)
        quantities = criticism.quantities(posterior.record)
        quantities |= {name: np.log(quantities[name]) for name in may_lack_mean}
        found = [_of_quantity(draws[chosen], scores) for draws in quantities.values()]
    columns = [*_PARTS, *(f"{part}_shift" for part in _PARTS)]
    table = pd.DataFrame(found, pd.Index(quantities, name="parameter"), columns)
    to_prior, to_likelihood = (table[_PARTS] >= SENSITIVE).to_numpy().T
    reasons = np.where(to_likelihood, "prior and data both pull", "the prior decides")
    return table.assign(diagnosis=np.where(to_prior, reasons, ""))


def _of_quantity(draws: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each doubling of the powers: the distances, and then the shifts of the mean, in sds."""
    if not np.ptp(draws):
        return np.zeros(2 * len(scores))
    order, count = np.argsort(draws), len(draws)
    gaps, below = np.diff(draws[order]), np.arange(1, count) / count
    squares = np.square(scores[:, order[:-1]].cumsum(axis=1) / count)
    # The cumulative Jensen-Shannon distance, to first order, counted from whichever end gives more.
    each = [squares @ (gaps / share) / (gaps @ share) for share in (below, 1 - below)]
    shifts = scores @ (draws - draws.mean()) / (count * draws.std())
    return np.append(np.sqrt(math.log(2) / 8 * np.maximum(*each)), math.log(2) * shifts)
