"""The school model with its priors settled: logit p = offset + X beta + h, h ~ GP."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.compiled.logistic import softplus_and_logistic
from covey.errors import check_number
from covey.families.outcome import Outcome
from covey.models.kmr.places import Places
from covey.priors.coefficients import NormalPrior
from covey.priors.scale import check_override

_KEYS = ("sigma2_h_shape", "sigma2_h_scale", "phi_lower", "phi_upper")
# With a lower bound of 0, phi starts at this share of the least distance between rows.
_NEAR_ZERO = 1e-3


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


def kernel_prior(fields: dict[str, float], places: Places) -> KernelPrior:
    """phi's default bounds: a quarter of the usual gap between rows, and twice the largest."""
    nearest, largest = places.gaps
    defaults = 2.0, 1.0, float(np.median(nearest)) / 4, 2 * largest
    prior = KernelPrior(**(dict(zip(_KEYS, defaults, strict=True)) | fields))
    if prior.phi_lower >= prior.phi_upper:
        raise ValueError(
            f"phi_lower ({prior.phi_lower:.4g}) must be below phi_upper ({prior.phi_upper:.4g}). "
            f"The rows of Z are up to {largest:.4g} apart."
        )
    return prior


@dataclass(frozen=True)
class Kmr:
    """The coefficients are `prior_mean + basis @ b` for standard normal b.

    The linear predictor is then `shift + design @ b + h`.
    """

    successes: np.ndarray
    trials: np.ndarray
    shift: np.ndarray
    design: np.ndarray
    prior_mean: np.ndarray
    basis: np.ndarray
    places: Places
    prior: KernelPrior

    @classmethod
    def of(
        cls,
        matrix: np.ndarray,
        outcome: Outcome,
        coefficients: NormalPrior,
        places: Places,
        prior: KernelPrior,
    ) -> "Kmr":
        basis = coefficients.orthogonal_basis(matrix)
        trials = np.ones(len(matrix)) if outcome.trials is None else outcome.trials
        shift = matrix @ coefficients.mean + outcome.shift
        return cls(
            outcome.y, trials, shift, matrix @ basis, coefficients.mean, basis, places, prior
        )

    @property
    def prior_least_phi(self) -> float:
        prior = self.prior
        return prior.phi_lower or _NEAR_ZERO * min(self.places.gaps[0].min(), prior.phi_upper)

    @property
    def least_phi(self) -> float:
        """The prior's bound, or what the knots can resolve if that is higher."""
        return max(self.prior_least_phi, min(self.places.resolution, self.prior.phi_upper / 2))

    @property
    def is_cut(self) -> bool:
        return self.least_phi > self.prior_least_phi

    def likelihood(
        self, latent: np.ndarray, rows: slice = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log likelihood and probability of success, at `shift + latent`."""
        eta = latent + self.shift[rows]
        softplus, rates = softplus_and_logistic(eta)
        return self.successes[rows] * eta - self.trials[rows] * softplus, rates
