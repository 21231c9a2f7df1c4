"""Steps that carry held coefficients far out, with h fixed and under the true likelihood.

Where a predictor separates the outcomes, the posterior has the tail of its prior. Neither latent
values nor a Gaussian approximation would let a chain go there and come back.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from covey.compiled.held import propose_along
from covey.families.base import Outcome
from covey.gp.held import Held

_MOST_NEWTON_STEPS, _LONGEST_STEP = 25, 5.0
_LEAST_STEPS, _MOST_STEPS = 6, 24


@dataclass(frozen=True)
class Stretching:
    """Points are those of `standard_form`. At `zero`, every coefficient is 0.

    `lines` has some sets of rows. In each set, a row for each held value says how the rest follow.
    """

    held: Held
    lines: np.ndarray
    zero: np.ndarray

    @classmethod
    def of(
        cls, held: Held, outcome: Outcome, design: np.ndarray, shift: np.ndarray, zero: np.ndarray
    ) -> "Stretching":
        """The rest stay; or follow as in a GLM, under priors like their own or far wider ones."""
        width, first = len(zero), len(zero) - len(held)
        lines = [np.eye(width)[first:]]
        for widening in (1, 1000):
            precisions = np.append(np.ones(first), (widening * held.table.widths) ** -2)
            rows = _covariance(outcome, design, shift, precisions)[first:]
            lines.append(rows / rows[:, first:].diagonal()[:, None])
        return cls(held, np.vstack(lines), zero)

    def moved(
        self,
        points: np.ndarray,
        log_likelihood: Callable[[np.ndarray], np.ndarray],
        rng: np.random.Generator,
        variances: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """`variances` are those of the entries with normal priors."""
        first, ratios = len(self.zero) - len(self.held), np.empty(len(points))

        def log_density(at: np.ndarray) -> np.ndarray:
            return log_likelihood(at) - 0.5 * (np.square(at[:, :first]) / variances).sum(axis=1)

        points = np.array(points, order="C")
        values = log_density(points)
        for _ in range(min(_LEAST_STEPS + 2 * len(self.held), _MOST_STEPS)):
            proposed = points.copy()
            propose_along(self.held.table, self.lines, self.zero, proposed, rng, ratios)
            new = log_density(proposed)
            taken = new - values + ratios > -rng.standard_exponential(len(points))
            points[taken], values[taken] = proposed[taken], new[taken]
        return points


def _covariance(
    outcome: Outcome, design: np.ndarray, shift: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """Near the mode of the GLM with these normal priors. It only guides proposals."""
    point = np.zeros(len(precisions))
    for _ in range(_MOST_NEWTON_STEPS):
        slopes, curvatures = outcome.derivatives(shift + design @ point)
        precision = design.T * curvatures @ design + np.diag(precisions)
        scales = np.outer(*[precision.diagonal() ** -0.5] * 2)
        covariance = np.linalg.inv(precision * scales + 1e-12 * np.eye(len(point))) * scales
        step = covariance @ (slopes @ design - precisions * point)
        if (longest := np.abs(design @ step).max()) < 0.1:
            break
        point += step * min(1, _LONGEST_STEP / longest)
    return covariance
