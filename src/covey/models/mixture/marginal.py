"""The likelihood of theta and sigma2, with h, u and the coefficients integrated out."""

import math

import numpy as np
from scipy import linalg

from covey.compiled.spike_slab import widened
from covey.models.mixture.model import MixtureModel


class Marginal:
    """At one theta. It also has a proposal for sigma2, near its conditional."""

    def __init__(
        self,
        model: MixtureModel,
        theta: np.ndarray,
        gram: np.ndarray,
        log_det: float,
        typical_sigma2: float,
    ) -> None:
        self._gram, self._noise, self._rows = gram, model.noise, len(model.shift)
        self._spread = widened(model.widening, theta)
        self._log_det = log_det + (len(gram) - 1) * math.log(self._spread)
        # The conditional that sigma2 would have, if the coefficients' prior were scaled by it.
        conjugate = self._cholesky(typical_sigma2).diagonal()
        self._shape, self._scale = model.noise_given(typical_sigma2)
        self._scale += conjugate[-1] ** 2 / 2
        fit = -self._shape * math.log(self._scale) if self._noise[0] else -self._scale
        self.integrated = fit - 0.5 * self._log_det - np.log(conjugate[:-1]).sum()

    def _cholesky(self, sigma2: float) -> np.ndarray:
        matrix = self._gram.copy()
        np.einsum("ii->i", matrix)[:-1] += sigma2 / self._spread
        return np.linalg.cholesky(matrix)

    def log_density(self, sigma2: float) -> float:
        """Of log sigma2, with its prior."""
        pivots = self._cholesky(sigma2).diagonal()
        power = (self._rows - len(pivots) + 1) / 2 + self._noise[0]
        fit = (self._noise[1] + pivots[-1] ** 2 / 2) / sigma2
        return -0.5 * self._log_det - np.log(pivots[:-1]).sum() - power * math.log(sigma2) - fit

    def draw_sigma2(self, rng: np.random.Generator) -> float:
        return self._scale / rng.standard_gamma(self._shape) if self._noise[0] else 1.0

    def log_weight(self, sigma2: float) -> float:
        if not self._noise[0]:
            return self.integrated
        ratio = self._scale / sigma2
        return self.log_density(sigma2) - self._shape * math.log(ratio) + ratio

    def draw_coefficients(self, sigma2: float, rng: np.random.Generator) -> np.ndarray:
        lower = self._cholesky(sigma2)
        centre = lower[-1, :-1] + math.sqrt(sigma2) * rng.standard_normal(len(lower) - 1)
        root = lower[:-1, :-1]
        return linalg.solve_triangular(root, centre, trans=1, lower=True, check_finite=False)
