"""Independent draws from a mixture's prior, and h with no outcome to inform it."""

from dataclasses import dataclass

import numpy as np

from covey.compiled.kernels import kernel
from covey.compiled.spike_slab import widened
from covey.gp.dense import check_dense_size, root_of
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.priors import MixturePrior, select_at_random, slab_quantiles
from covey.models.mixture.surface import Surface, distinct_rows

# With a lower shape, some draws of sigma2 would overflow.
_LEAST_SHAPE = 0.2
# At low rank, h at more points than this is a sum of so many waves.
_MOST_EXACT_POINTS, _WAVES = 1000, 64


def check_drawable(prior: MixturePrior) -> None:
    if prior.sigma2_shape and prior.sigma2_shape < _LEAST_SHAPE:
        raise ValueError(
            "prior_only needs a prior on the noise, since one as vague as sigma2's default has "
            "most of its mass beyond any number. Give one on the sd in the outcome's units, such "
            "as prior={'sigma': covey.priors.exponential(1)}, or a sigma2_shape of at least "
            f"{_LEAST_SHAPE} in prior_override."
        )


def prior_draw(model: MixtureModel, rng: np.random.Generator) -> np.ndarray:
    """The coefficients, sigma2 and theta, as a chain's draw begins."""
    prior, sigma2 = model.prior, 1.0
    rates, share = slab_quantiles(prior, rng.random(len(prior.slabs))), rng.beta(*prior.inclusion)
    select_at_random(prior, rates, share, rng)
    variances = np.maximum(rng.standard_gamma(prior.gammas[:, 0]) / prior.gammas[:, 1], 1e-100)
    theta = np.append(rates, variances * [1, model.has_clusters])
    if model.sigma_prior:
        sigma2 = model.sigma2_quantile(rng.random())
    elif model.dispersion_prior:
        sigma2 = model.dispersion_quantile(rng.random())
    elif model.is_linear:
        sigma2 = model.noise[1] / rng.standard_gamma(model.noise[0])
    b = rng.standard_normal(model.normal_width)
    b[: model.widening.columns] *= widened(model.widening, theta) ** 0.5
    b = np.append(b, model.held.draw(1, rng)) if len(model.held) else b
    return np.concatenate([model.coefficients(b), [sigma2], theta])


@dataclass(frozen=True)
class PriorSurface(Surface):
    """It has no knots, since a prior may put h on any scale of roughness."""

    is_low_rank: bool

    @property
    def is_dense(self) -> bool:
        return not self.is_low_rank

    def _joint(
        self, number: int, points: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        _, sigma2, theta, _ = self.parts(number)
        rates, sd = theta[:-2], (sigma2 * theta[-2]) ** 0.5
        if self.is_low_rank and len(points) > _MOST_EXACT_POINTS:
            return sd * np.array([_waves(points * np.sqrt(2 * rates), rng) for _ in range(count)])
        distinct, places = distinct_rows(points, rates > 0)
        check_dense_size(len(distinct), "Pass fewer rows at a time as newdata.")
        root = root_of(kernel(distinct, distinct, rates))
        return sd * (rng.standard_normal((count, root.shape[1])) @ root.T)[:, places]

    def _marginal(
        self, number: int, points: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        _, sigma2, theta, _ = self.parts(number)
        return np.tile((sigma2 * theta[-2]) ** 0.5 * rng.standard_normal((count, 1)), len(points))


def _waves(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Standard normal at each point, with the correlation exp(-distance^2 / 2) between two."""
    total = np.zeros(len(points))
    for _ in range(_WAVES):
        phases = points @ rng.standard_normal(points.shape[1]) + rng.uniform(0, 2 * np.pi)
        total += rng.rayleigh() * np.cos(phases)
    return total / _WAVES**0.5
