"""The Student t family: errors with heavy tails, which a few outliers hardly move."""

from typing import Any

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.gamma_functions import stirling_remainder
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill
from covey.families.base import Family, Outcome, Pair
from covey.families.response import Response
from covey.priors import distributions
from covey.priors.scale import Parameter

_LOG_2 = float(np.log(2))


def student_t(link: str = "identity") -> Family:
    """Errors with Student's t distribution, for a regression that resists outliers.

    The draws have `sigma2`, the square of its scale, and `nu`, its degrees of freedom. The prior
    on `nu` is gamma with shape 2 and rate 0.1, cut off below 1.

    Parameters
    ----------
    link
        Only "identity".

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> data = {"y": [0.3, 1.4, 1.6, 3.5, 3.7, 5.2, 6.1, 19.0], "x": range(8)}
    >>> fit = covey.glm_cmcmc("y ~ x", data, covey.student_t(), seed=1)
    >>> list(fit.summary().index)
    ['Intercept', 'x', 'sigma2', 'nu']
    """
    return StudentT(link)


@inlined
def student_t_identity(
    gap: Vector, unused: Vector, also: Vector, log_sigma2: Vector, log_nu: Vector
) -> Row:
    """`gap` is eta - y."""
    nu, precision = maths.exp(log_nu), maths.exp(0.0 - log_sigma2 - log_nu)
    square = gap * gap * precision
    loss, weight = maths.wide_log1p(square), 0.5 * (nu + 1.0) / (1.0 + square)
    slopes = -2.0 * weight * precision * gap, weight * square, weight * square - 0.5 * nu * loss
    return -0.5 * (nu + 1.0) * loss, fill(1.0), slopes[0], slopes[1], slopes[2]


@inlined
def student_t_normaliser(
    eta: Vector, unused: Vector, also: Vector, log_sigma2: Vector, log_nu: Vector
) -> Row:
    nu = maths.exp(log_nu)
    half, growth = 0.5 * nu, maths.wide_log1p(1.0 / nu)
    low = stirling_remainder(half, log_nu - _LOG_2)
    high = stirling_remainder(half + 0.5, log_nu - _LOG_2 + growth)
    value = half * growth + high[0] - low[0] - 0.5 * log_sigma2
    slope = half * growth + (high[2] - 0.5) * nu / (nu + 1.0) - low[2]
    return value, low[1] / high[1], fill(0.0), fill(-0.5), slope


class StudentT(Family):
    name, links, is_log_concave, resists_outliers = "student_t", ("identity",), False, True
    parameters = (
        Parameter("sigma2", scale="sigma", power=2),
        Parameter(
            "nu", "nu", 1, may_lack_mean=True, default=distributions.gamma(2, 0.1), least=1.0
        ),
    )

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        return Outcome(self, response.numbers(self.name), None, offset)

    def typical_scales(self, outcome: Outcome) -> list[float]:
        return [outcome.sd(outcome.y), 10.0]

    def constant_predictor(self, outcome: Outcome) -> float:
        return outcome.average(outcome.y - outcome.shift)

    def rows(self, outcome: Outcome) -> PackedRows:
        each = RowLikelihood(student_t_identity, extras=2)
        rows = PackedRows.of(each, outcome.shift - outcome.y, outcome.y)
        return rows.normalised(RowLikelihood(student_t_normaliser, 1.0, 2), None, outcome.weights)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        (sigma2, nu), residuals = extras, outcome.y - eta
        weights = (nu + 1) / (nu * sigma2 + residuals**2)
        # This has the information for its mean, and is none for an outlier.
        return weights * residuals, weights * ((nu + 1) / (nu + 3))

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        sigma2, nu = extras
        peak = -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu * sigma2)
        return peak - (nu + 1) / 2 * np.log1p((outcome.y - eta) ** 2 / (nu * sigma2))

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        sigma2, nu = extras
        return special.stdtr(nu, (outcome.y - eta) / np.sqrt(sigma2))

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        sigma2, nu = extras
        return eta + np.sqrt(sigma2) * rng.standard_t(nu, eta.shape)

    def joint_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, reach: np.ndarray, extras: Any, reaches: Any
    ) -> np.ndarray:
        # The row is -(nu + 1) / 2 log(1 + x^2), where x is the residual over sigma sqrt(nu).
        unit, v, of_nu = np.exp(-sum(extras) / 2), sum(reaches) / 2, reaches[1]
        size, shift = np.abs(outcome.y - eta) * unit, reach * (unit * np.exp(v))
        most, least = size * np.exp(v) + shift, np.maximum(size * np.exp(-v) - shift, 0)
        s = 1 / np.sqrt(1 + least**2)
        near = np.minimum(most * s, 1)
        in_x = 2 * s * near, 2 * s * s, 4 * s * s * s * np.minimum(3 * near, 1)
        x1, x2, x3 = shift + v * most, v * (2 * shift + v * most), v * v * (3 * shift + v * most)
        first, second = in_x[0] * x1, in_x[1] * x1**2 + in_x[0] * x2
        third = (in_x[2] * x1**2 + 3 * in_x[1] * x2) * x1 + in_x[0] * x3
        of_factor = of_nu * (3 * second + of_nu * (3 * first + of_nu * np.log1p(most**2)))
        return (third + np.exp(extras[1] + of_nu) * (third + of_factor)) / 2
