"""A stand-in for a low-rank model's likelihood, whose cost does not grow with the rows.

Any smooth function at the rows is nearly a fixed interpolation of its values at a skeleton of a few
hundred points. One pass over the data therefore serves every r and lambda. It only proposes.
"""

import math

import numpy as np

from covey.compiled.spike_slab import ProposalTable, proposal_loop
from covey.gp.knots import Features
from covey.models.mixture.factors import LowRankFactor, eliminated
from covey.models.mixture.marginal import Marginal


class Sketch:
    """`skeleton` has the skeleton for its knots, and sets the responses and lambda_id."""

    def __init__(self, skeleton: LowRankFactor, knots: np.ndarray, sigma2: float) -> None:
        self._problem, self._knots, self._sigma2 = skeleton.problem, knots, sigma2
        self._points, whitening = skeleton.features.knots, skeleton.features.whitening
        own, across, self._fixed = skeleton.blocks()
        self._own, self._across = whitening.T @ own @ whitening, whitening.T @ across

    def log_density(self, theta: np.ndarray) -> float:
        try:
            values = Features(self._knots, theta[:-2])(self._points)
            own, across = values @ self._own @ values.T, values @ self._across
            gram, log_det = eliminated(own, across, self._fixed, theta[-2])[2:]
            return Marginal(self._problem, theta, gram, log_det, self._sigma2).integrated
        except np.linalg.LinAlgError:
            return -math.inf

    def walk(
        self,
        theta: np.ndarray,
        table: ProposalTable,
        steps: int,
        rng: np.random.Generator,
        tally: np.ndarray,
    ) -> float:
        """Reversible steps on `theta`, in place. Returns the rise in log density."""
        first = value = self.log_density(theta)
        for _ in range(steps * (first > -math.inf)):
            proposed, found = theta.copy(), np.zeros(2)
            proposal_loop()(self._problem.prior, table, proposed, rng, found)
            if found[1] > -math.inf:
                new = self.log_density(proposed)
                accepted = new - value + found[1] > -rng.standard_exponential()
                tally[int(found[0])] += 1, accepted
                if accepted:
                    theta[:], value = proposed, new
        return value - first
