"""The likelihood of theta and sigma2, with h, u and the coefficients not held integrated out."""

import math

import numpy as np
from scipy import linalg

from covey.compiled.spike_slab import widened
from covey.models.mixture.model import MixtureModel


class Marginal:
    """At one theta, and `held` values of 0 unless given. It also has a proposal for sigma2."""

    def __init__(
        self,
        model: MixtureModel,
        theta: np.ndarray,
        gram: np.ndarray,
        log_det: float,
        typical_sigma2: float,
        held: np.ndarray | None = None,
    ) -> None:
        self._model, self._noise, self._whole = model, model.noise, gram
        self._held = np.zeros(len(model.held)) if held is None else held
        self._gram = _given(gram, self._held) if len(self._held) else gram
        self.spreads, columns = np.ones(len(self._gram) - 1), model.widening.columns
        self.spreads[:columns] = spread = widened(model.widening, theta)
        self._log_det = log_det + columns * math.log(spread)
        # The conditional that sigma2 would have, if the coefficients' prior were scaled by it.
        conjugate = self._cholesky(typical_sigma2).diagonal()
        self._shape, self._scale = model.noise_given(typical_sigma2)
        self._scale += conjugate[-1] ** 2 / 2
        fit = -self._shape * math.log(self._scale) if self._noise[0] else -self._scale
        self.integrated = fit - 0.5 * self._log_det - np.log(conjugate[:-1]).sum()

    def _cholesky(self, sigma2: float) -> np.ndarray:
        matrix = self._gram.copy()
        np.einsum("ii->i", matrix)[:-1] += sigma2 / self.spreads
        return np.linalg.cholesky(matrix)

    def log_density(self, sigma2: float) -> float:
        """Of log sigma2, with its prior."""
        model, pivots = self._model, self._cholesky(sigma2).diagonal()
        shape, scale = (0, 0) if model.sigma_prior else self._noise
        power = (model.count - len(pivots) + 1) / 2 + shape
        fit = (scale + pivots[-1] ** 2 / 2) / sigma2
        value = -0.5 * self._log_det - np.log(pivots[:-1]).sum() - power * math.log(sigma2) - fit
        return value + model.log_sigma_prior(sigma2) if model.sigma_prior else value

    def draw_sigma2(self, rng: np.random.Generator) -> float:
        return self._scale / rng.standard_gamma(self._shape) if self._noise[0] else 1.0

    def log_proposal(self, sigma2: float) -> float:
        """Of log sigma2 under `draw_sigma2`, up to a constant."""
        ratio = self._scale / sigma2
        return self._shape * math.log(ratio) - ratio if self._noise[0] else 0.0

    def draw_coefficients(self, sigma2: float, rng: np.random.Generator) -> np.ndarray:
        """All of b, with the held values as they are."""
        return self.coefficients(sigma2, math.sqrt(sigma2) * rng.standard_normal(len(self.spreads)))

    def coefficients(self, sigma2: float, noise: np.ndarray | float = 0.0) -> np.ndarray:
        """With no noise, their mean."""
        lower = self._cholesky(sigma2)
        centre = lower[-1, :-1] + noise
        if len(root := lower[:-1, :-1]):
            centre = linalg.solve_triangular(root, centre, trans=1, lower=True, check_finite=False)
        return np.append(centre, self._held)

    def held_likelihood(self, sigma2: float) -> tuple[np.ndarray, np.ndarray]:
        """Of the held values: its precision, and its slope at 0."""
        first, gram = len(self.spreads), self._whole
        rest = gram[first:, first:]
        if first:
            root = self._cholesky(sigma2)[:-1, :-1]
            across = linalg.solve_triangular(root, gram[:first, first:], lower=True)
            rest = rest - across.T @ across
        return rest[:-1, :-1] / sigma2, rest[-1, :-1] / sigma2


def _given(gram: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The Gram matrix without the held columns, once their part is taken from the response."""
    first, signs = len(gram) - len(held) - 1, np.append(-held, 1)
    reduced, last = gram[: first + 1, : first + 1].copy(), gram[:, first:] @ signs
    reduced[-1] = reduced[:, -1] = np.append(last[:first], last[first:] @ signs)
    return reduced
