"""A surrogate for a low-rank model's likelihood, whose cost does not grow with the rows.

Any smooth function at the rows is nearly a fixed interpolation of its values at a skeleton of a few
hundred points. One pass over the data therefore serves every r and lambda. It only proposes.
"""

import math

import numpy as np

from covey.compiled.spike_slab import ProposalTable, propose_into
from covey.gp.cholesky import LowRankFactor, eliminated
from covey.gp.covariance import KnotCovariance
from covey.models.mixture.marginal import Marginal
from covey.models.mixture.model import MixtureModel


class Sketch:
    """`skeleton` has the skeleton for its knots, and sets the responses and lambda_id.

    sigma2 is integrated out about a typical value, unless there is a `held_sigma2`.
    """

    def __init__(
        self,
        model: MixtureModel,
        skeleton: LowRankFactor,
        knots: np.ndarray,
        sigma2: float,
        held: np.ndarray | None = None,
        held_sigma2: float | None = None,
    ) -> None:
        self._held, self._held_sigma2 = held, held_sigma2
        self._model, self._knots, self._sigma2 = model, knots, sigma2
        self._points, whitening = skeleton.covariance.knots, skeleton.covariance.whitening
        own, across, self._fixed = skeleton.blocks()
        self._own, self._across = whitening.T @ own @ whitening, whitening.T @ across

    def log_density(self, theta: np.ndarray) -> float:
        try:
            values = KnotCovariance(self._knots, theta[:-2]).features(self._points)
            own, across = values @ self._own @ values.T, values @ self._across
            gram, log_det = eliminated(own, across, self._fixed, theta[-2])[2:]
            found = Marginal(self._model, theta, gram, log_det, self._sigma2, self._held)
            return found.log_density(self._held_sigma2) if self._held_sigma2 else found.integrated
        except np.linalg.LinAlgError:
            return -math.inf

    def walk(
        self,
        theta: np.ndarray,
        table: ProposalTable,
        steps: int,
        rng: np.random.Generator,
        acceptance_counts: np.ndarray,
    ) -> float:
        """Reversible steps on `theta`, in place. Returns the rise in log density."""
        first = value = self.log_density(theta)
        for _ in range(steps * (first > -math.inf)):
            proposed, found = theta.copy(), np.zeros(2)
            propose_into(self._model.prior, table, proposed, rng, found)
            if found[1] > -math.inf:
                new = self.log_density(proposed)
                accepted = new - value + found[1] > -rng.standard_exponential()
                acceptance_counts[int(found[0])] += 1, accepted
                if accepted:
                    theta[:], value = proposed, new
        return value - first
