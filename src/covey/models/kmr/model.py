"""The school model with its priors settled: logit p = offset + X beta + h, h ~ GP."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.compiled.logistic import softplus_and_logistic
from covey.errors import check_number
from covey.families.outcome import Outcome
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import check_override

_KEYS = ("sigma2_h_shape", "sigma2_h_scale", "phi_lower", "phi_upper")
# As a share of the largest squared distance, what rounding can leave between identical rows.
_SAME_ROW = 1e-13


@dataclass(frozen=True)
class KernelPrior:
    """sigma2_h is inverse gamma, and phi is uniform."""

    sigma2_h_shape: float
    sigma2_h_scale: float
    phi_lower: float
    phi_upper: float

    def log_density(self, log_variances: np.ndarray) -> np.ndarray:
        """Of log sigma2_h, up to a constant."""
        return -self.sigma2_h_shape * log_variances - self.sigma2_h_scale * np.exp(-log_variances)


def kernel_fields(override: Any) -> dict[str, float]:
    fields = {
        key: check_number(key, value)
        for key, value in check_override(override, _KEYS, "kmr").items()
    }
    for key, value in fields.items():
        if value < 0 or (value == 0 and key != "phi_lower"):
            raise ValueError(f"{key} must be positive, not {value:g}.")
    return fields


def kernel_prior(fields: dict[str, float], squares: np.ndarray) -> KernelPrior:
    """phi's default bounds: a quarter of the usual gap between rows, and twice the largest."""
    largest = squares.max()
    nearest = squares.min(axis=1, where=squares > _SAME_ROW * largest, initial=largest)
    defaults = 2.0, 1.0, float(np.median(np.sqrt(nearest))) / 4, 2 * math.sqrt(largest)
    prior = KernelPrior(**(dict(zip(_KEYS, defaults, strict=True)) | fields))
    if prior.phi_lower >= prior.phi_upper:
        raise ValueError(
            f"phi_lower ({prior.phi_lower:.4g}) must be below phi_upper ({prior.phi_upper:.4g}). "
            f"The rows of Z are up to {math.sqrt(largest):.4g} apart."
        )
    return prior


@dataclass(frozen=True)
class Kmr:
    """The coefficients are `prior_mean + basis @ b` for standard normal b.

    The linear predictor is then `shift + design @ b + h`. `squares` holds squared distances.
    """

    successes: np.ndarray
    trials: np.ndarray
    shift: np.ndarray
    design: np.ndarray
    prior_mean: np.ndarray
    basis: np.ndarray
    squares: np.ndarray
    prior: KernelPrior

    @classmethod
    def of(
        cls,
        matrix: np.ndarray,
        outcome: Outcome,
        coefficients: NormalPrior,
        squares: np.ndarray,
        prior: KernelPrior,
    ) -> "Kmr":
        basis = coefficients.orthogonal_basis(matrix)
        trials = np.ones(len(matrix)) if outcome.trials is None else outcome.trials
        shift = matrix @ coefficients.mean + outcome.shift
        return cls(
            outcome.y, trials, shift, matrix @ basis, coefficients.mean, basis, squares, prior
        )

    def likelihood(self, latent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log likelihood and probability of success, at `shift + latent`."""
        eta = latent + self.shift
        softplus, rates = softplus_and_logistic(eta)
        return self.successes * eta - self.trials * softplus, rates
