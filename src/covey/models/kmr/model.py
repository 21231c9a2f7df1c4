"""The model with its priors settled: link(mean) = offset + X beta + h + nugget, h ~ GP.

Each row's nugget is integrated out of its likelihood, which is then raised to its weight. A
Gaussian outcome's noise takes the nugget's place.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.errors import check_number
from covey.families.base import Outcome
from covey.gp.covariance import KnotCovariance
from covey.gp.dense import correlations
from covey.gp.held import Held, standard_form
from covey.gp.spectrum import DenseSpectrum, KnotSpectrum, Spectrum
from covey.gp.stretching import Stretching
from covey.models.kmr.bands import Bands
from covey.models.kmr.locations import Locations
from covey.priors.scale import check_override
from covey.terms.regression import Regression

_KEYS = ("sigma2_h_shape", "sigma2_h_scale", "phi_lower", "phi_upper", "nugget_sd_mean")
# With a lower bound of 0, phi starts at this share of the least distance between rows.
_NEAR_ZERO = 1e-3
# As a share of the residual sd, the least sigma.
LEAST_SIGMA = 1e-4


@dataclass(frozen=True)
class KernelPrior:
    """sigma2_h is inverse gamma, phi is uniform, and the sd of any nugget is exponential."""

    sigma2_h_shape: float
    sigma2_h_scale: float
    phi_lower: float
    phi_upper: float
    nugget_sd_mean: float | None = None

    def log_density(self, log_variances: np.ndarray, nugget_sds: np.ndarray) -> np.ndarray:
        """Of log sigma2_h and the nugget's sd, up to a constant."""
        of_h = -self.sigma2_h_shape * log_variances - self.sigma2_h_scale * np.exp(-log_variances)
        return of_h - nugget_sds / (self.nugget_sd_mean or 1)

    def draw(self, least_phi: float, count: int, rng: np.random.Generator) -> list[np.ndarray]:
        """sigma2_h, phi and any sigma2_nugget."""
        variances = self.sigma2_h_scale / rng.standard_gamma(self.sigma2_h_shape, count)
        phis = rng.uniform(least_phi, self.phi_upper, count)
        nuggets = [rng.exponential(mean, count) ** 2 for mean in [self.nugget_sd_mean] if mean]
        return [variances, phis, *nuggets]


@dataclass(frozen=True)
class KmrState:
    """A record's draws end with h: at the `points` of Z, or at any `knots`.

    Each was drawn at one of `node_phis`. The knots may cut phi off at a `least_phi`.
    """

    points: np.ndarray
    z_names: list[str]
    z_kind: str
    knots: np.ndarray | None
    prior: KernelPrior
    node_phis: np.ndarray
    rank_error: float
    least_phi: float


def kernel_fields(override: Any, is_linear: bool = False) -> dict[str, float]:
    given = check_override(override, [*_KEYS[:-1], "sigma_mean"] if is_linear else _KEYS, "kmr")
    fields = {key: check_number(key, value) for key, value in given.items()}
    for key, value in fields.items():
        if value < 0 or (value == 0 and key != "phi_lower"):
            raise ValueError(f"{key} must be positive, not {value:g}.")
    return {key.replace("sigma_mean", _KEYS[-1]): value for key, value in fields.items()}


def residual_sd(table: Regression) -> float:
    """What least squares leaves to h and the noise, or the outcome's own sd if it leaves none."""
    outcome, matrix = table.outcome, table.design.matrix.toarray()
    y, roots = outcome.y - outcome.shift, np.sqrt(outcome.weighted(np.ones(len(matrix))))
    if not (whole := outcome.sd(y)) > 1e-13 * np.abs(y).max():
        raise ValueError(f"The response {table.design.response.label} is constant.")
    scaled = matrix * roots[:, None] / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    fitted, _, rank, _ = np.linalg.lstsq(scaled, y * roots)
    left = np.linalg.norm(y * roots - scaled @ fitted) / max(outcome.total() - rank, 1) ** 0.5
    return float(left) if left > 1e-8 * whole else whole


def kernel_prior(
    fields: dict[str, float], locations: Locations, has_nugget: bool, sd: float | None = None
) -> KernelPrior:
    """phi's default bounds: a quarter of the usual gap between rows, and twice the largest.

    A Gaussian outcome's defaults follow its residual `sd`.
    """
    largest, scale = locations.gaps[1], sd**2 / 4 if sd else 1.0
    defaults = 2.0, scale, locations.usual_gap / 4, 2 * largest, sd or 0.5
    prior = KernelPrior(**(dict(zip(_KEYS, defaults, strict=True)) | fields))
    if not has_nugget:
        if "nugget_sd_mean" in fields:
            raise ValueError("prior_override has 'nugget_sd_mean', but this model has no nugget.")
        prior = replace(prior, nugget_sd_mean=None)
    if prior.phi_lower >= prior.phi_upper:
        raise ValueError(
            f"phi_lower ({prior.phi_lower:.4g}) must be below phi_upper ({prior.phi_upper:.4g}). "
            f"The rows of Z are up to {largest:.4g} apart."
        )
    return prior


@dataclass(frozen=True)
class Kmr:
    """The coefficients are `prior_mean + basis @ b` for standard normal b.

    The linear predictor is then `shift + design @ b + h`. If some priors are `held`, normals only
    stand in for them in b's last entries, and the held values are `centres + spreads *` those.
    The outcome, the predictor, h and their `prior` are divided by the `unit`.
    """

    outcome: Outcome
    shift: np.ndarray
    design: np.ndarray
    prior_mean: np.ndarray
    basis: np.ndarray
    locations: Locations
    prior: KernelPrior
    held: Held
    centres: np.ndarray
    spreads: np.ndarray
    unit: float
    # Where the stand-ins were fitted: the bound on the evidence, and the true priors' gain on it.
    reference: tuple[float, float] | None = None

    @classmethod
    def of(cls, table: Regression, locations: Locations, prior: KernelPrior) -> "Kmr":
        matrix = table.design.matrix.toarray()
        restated, basis, held = standard_form(table.prior, matrix)
        mean, stand_ins = restated.mean, (np.zeros(len(held)), np.ones(len(held)))
        shift = matrix @ mean + table.outcome.shift
        outcome = replace(table.outcome, trials=table.outcome.trials_or_ones)
        unit = residual_sd(table) if outcome.family.is_linear and not table.prior_only else 1.0
        if unit != 1 and (sd := prior.nugget_sd_mean):
            prior = replace(
                prior, sigma2_h_scale=prior.sigma2_h_scale / unit**2, nugget_sd_mean=sd / unit
            )
        rows = replace(outcome, y=outcome.y / unit), shift / unit, matrix @ basis / unit
        return cls(*rows, mean, basis, locations, prior, held, *stand_ins, unit)

    @property
    def held_entries(self) -> slice:
        """Of b."""
        return slice(len(self.basis) - len(self.held), len(self.basis))

    def with_stand_ins(self, centres: np.ndarray, spreads: np.ndarray) -> "Kmr":
        moves, factors = np.zeros(len(self.basis)), np.ones(len(self.basis))
        moves[self.held_entries] = (centres - self.centres) / self.spreads
        factors[self.held_entries] = spreads / self.spreads
        shift, mean = self.shift + self.design @ moves, self.prior_mean + self.basis @ moves
        moved = replace(self, shift=shift, prior_mean=mean, centres=centres, spreads=spreads)
        return replace(
            moved, design=self.design * factors, basis=self.basis * factors, reference=None
        )

    def with_knots(self, knots: np.ndarray) -> "Kmr":
        return replace(self, locations=replace(self.locations, knots=knots))

    @functools.cached_property
    def stretching(self) -> Stretching:
        own = self.with_stand_ins(np.zeros(len(self.held)), np.ones(len(self.held)))
        zero = -np.linalg.solve(own.basis, own.prior_mean)
        return Stretching.of(self.held, self.outcome, own.design, own.shift, zero)

    @property
    def prior_least_phi(self) -> float:
        prior = self.prior
        return prior.phi_lower or _NEAR_ZERO * min(self.locations.gaps[0].min(), prior.phi_upper)

    @property
    def least_phi(self) -> float:
        """The prior's bound, or what the knots can resolve if that is higher."""
        return max(self.prior_least_phi, min(self.locations.resolution, self.prior.phi_upper / 2))

    @property
    def is_cut(self) -> bool:
        return self.least_phi > self.prior_least_phi

    @functools.cached_property
    def first_guess(self) -> tuple[np.ndarray, ...]:
        return self.outcome.family.first_guess(self.outcome)

    @functools.cached_property
    def bands(self) -> Bands | None:
        if (mean := self.prior.nugget_sd_mean) is None:
            return None
        if self.outcome.family.is_linear:
            return Bands.of_noise(self.outcome.total(), LEAST_SIGMA * min(mean, 1), mean)
        return Bands.of(self.first_guess[2], self.outcome.weights, mean)

    def spectrum(self, log_phi: float, weights: np.ndarray) -> Spectrum:
        locations, rate = self.locations, math.exp(-2 * log_phi)
        if locations.knots is None:
            correlation = correlations(locations.squares, rate)
            return DenseSpectrum(correlation, self.design, weights, locations.places)
        covariance = KnotCovariance(locations.knots, rate)
        return KnotSpectrum(covariance, locations.points, self.design, weights)

    def likelihood(
        self,
        latent: np.ndarray,
        nugget_sds: np.ndarray,
        rows: slice = slice(None),
        derivatives: int = 0,
    ) -> Sequence[np.ndarray]:
        """The log likelihood at `shift + latent`, which ends in (sds, rows).

        After it come as many as are asked for of its slope and its downward curvature.
        """
        outcome, sds = self.outcome[rows], None if self.bands is None else nugget_sds[:, None]
        eta = latent + self.shift[rows]
        found = outcome.family.integrated_likelihood(outcome, eta, sds, derivatives)
        return [outcome.weighted(values) for values in found]
