"""The ordinal family: ordered levels, with P(y <= k) = F(cut_k - eta). A class for each link.

An outcome's `y` has the levels' positions. A row takes two extras of its level's own: its lower
cut, and the gap to the next. The lowest level is the mirror image of one above its only cut.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, any_less, fill, if_less, negative_size
from covey.compiled.stencil import row_derivatives
from covey.errors import check_choice, listed
from covey.families.base import Family, Outcome, Pair
from covey.families.binomial import logit_binary, probit_bound
from covey.families.response import Response

MOST_LEVELS = 500
# The gap of a level at either end. Its square is still finite.
_ENDLESS = 1e150
# A narrow gap's factor is under this, and a tile's product of such factors could underflow.
_LEAST_FACTOR = 1e-5
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


def ordinal(link: str = "logit") -> Family:
    r"""Ordered levels, with :math:`P(y \le k) = F(\mathrm{cut}_k - \eta)`.

    The response is numbers or an ordered categorical. The draws have no intercept, but a cut
    between each two levels, such as ``cut[low|high]``. At the mean of the predictors, the levels'
    probabilities have a flat Dirichlet prior.

    Parameters
    ----------
    link
        "logit", for proportional odds, or "probit".

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> data = {"pain": [3, 2, 3, 2, 1, 2, 1, 1], "dose": range(8)}
    >>> fit = covey.glm_cmcmc("pain ~ dose", data, covey.ordinal(), seed=1)
    >>> list(fit.summary().index)
    ['dose', 'cut[1|2]', 'cut[2|3]']
    """
    return _BY_LINK[check_choice("The ordinal family's link", link, Ordinal.links)](link)


@dataclass(frozen=True, repr=False)
class Ordinal(Family):
    # An outcome's family knows them.
    levels: tuple[Any, ...] = field(default=(), compare=False)
    name, links, is_discrete, has_cuts = "ordinal", ("logit", "probit"), True, True
    row: ClassVar[RowLikelihood]
    # Of the latent outcome about the linear predictor.
    noise_variance: ClassVar[float]

    @property
    def parameter_names(self) -> list[str]:
        return [f"cut[{low}|{high}]" for low, high in itertools.pairwise(self.levels)]

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        label, levels = response.label, response.levels
        if levels is None:
            y = response.numbers(self.name)
            values = np.array(self.levels, dtype=float) if self.levels else np.unique(y)
            is_whole = (values == np.rint(values)).all() and np.abs(values).max() < 2**53
            kind = bool if response.is_logical else int if is_whole else float
            levels, y = values.astype(kind).tolist(), 1.0 * np.searchsorted(values, y)
        elif response.is_ordered:
            y = response.columns[0]
        else:
            raise ValueError(
                f"The {self.name} family needs levels in a stated order, but {label} has "
                f"{listed(levels)} in none; {response.row_name(0)} has "
                f"{levels[int(response.columns[0][0])]!r}. Code them as numbers, or use "
                "pandas.Categorical(values, categories=[...], ordered=True)."
            )
        if not self.levels and (len(levels) > MOST_LEVELS or np.ptp(y) == 0):
            raise ValueError(
                f"The {self.name} family takes 2 to {MOST_LEVELS} levels, but {label} has "
                f"{len(np.unique(y)):,} in the rows used."
            )
        return Outcome(replace(self, levels=tuple(levels)), y, None, offset)

    def labelled(self, y: np.ndarray) -> np.ndarray:
        are_numbers = all(isinstance(level, int | float) for level in self.levels)
        labels = pd.Series(self.levels, dtype=float if are_numbers else object).to_numpy()
        return labels[y.astype(np.intp)]

    def constant_predictor(self, outcome: Outcome) -> float:
        """With the middle cut at 0."""
        cuts = self.empirical_cuts(outcome)
        return float(-cuts[np.abs(cuts).argmin()] - outcome.average(outcome.shift))

    def empirical_cuts(self, outcome: Outcome) -> np.ndarray:
        counts = 1 + np.bincount(outcome.y.astype(np.intp), outcome.weights, len(self.levels))
        return self.link_function.predictor(np.cumsum(counts)[:-1] / counts.sum())

    def arguments(self, values: np.ndarray) -> np.ndarray:
        pairs = np.full((len(values), len(self.levels), 2), _ENDLESS)
        pairs[:, 0, 0], pairs[:, 1:, 0], pairs[:, 1:-1, 1] = values[:, 0], values, np.diff(values)
        return pairs.reshape(len(values), -1)

    def rows(self, outcome: Outcome) -> PackedRows:
        count, signs = 2 * len(self.levels), np.where(outcome.y > 0, 1.0, -1.0)
        return replace(
            PackedRows.of(self.row, outcome.shift, 2 * outcome.y - count, signs), extras=count
        )

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        rows = Ordinal.rows(self, replace(outcome, offset=eta))
        arguments = self.arguments(np.array([extras]))[0]
        steps = np.full(len(eta), 1e-4), 1e-4 * np.minimum(np.abs(arguments) + 1e-9, 1)
        slopes, curvatures = row_derivatives(rows, arguments, *steps)
        return slopes[:, 0], np.maximum(curvatures[:, 0, 0], 0)

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        cuts, y = np.pad(np.hstack(extras), ((0, 0), (1, 1))), outcome.y.astype(np.intp)
        cuts[:, 0], cuts[:, -1] = -np.inf, np.inf
        lower, upper = cuts[:, y] - eta, cuts[:, y + 1] - eta
        # In the lower tail, by symmetry, where the two probabilities do not round to 1.
        near, far = self.log_cdf(np.minimum(upper, -lower)), self.log_cdf(np.minimum(lower, -upper))
        return near + np.log(-np.expm1(far - near))

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        cuts = np.pad(np.hstack(extras), ((0, 0), (0, 1)), constant_values=np.inf)
        return np.exp(self.log_cdf(cuts[:, outcome.y.astype(np.intp)] - eta))

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        latent = eta + self.link_function.predictor(rng.random(eta.shape))
        return sum((latent > cut for cut in extras), np.zeros(eta.shape, dtype=np.int16))

    def probabilities(self, eta: np.ndarray, *cuts: np.ndarray) -> Iterator[np.ndarray]:
        """Of each level in turn, in the shape of `eta`."""
        below: Any = 0.0
        for cut in cuts:
            yield (up_to := self.mean(cut - eta)) - below
            below = up_to
        yield self.mean(eta - cuts[-1])

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def log_pdf(self, x: np.ndarray) -> Pair:
        """Up to a constant; and its slope."""
        raise NotImplementedError


@inlined
def ordinal_logit(eta: Vector, place: Vector, sign: Vector, cut: Vector, gap: Vector) -> Row:
    """F(upper) - F(lower) is F(upper) F(-lower) times a function of the gap, in the normaliser."""
    lower = sign * (cut - eta)
    above, below = logit_binary(lower, fill(-1.0), sign), logit_binary(lower + gap, fill(1.0), sign)
    of_gap = if_less(gap, _ENDLESS, below[2], 0.0)
    slope = sign * (above[2] + of_gap)
    return above[0] + below[0], above[1] * below[1], 0.0 - slope, slope, of_gap


@inlined
def ordinal_logit_normaliser(
    eta: Vector, place: Vector, unused: Vector, cut: Vector, gap: Vector
) -> Row:
    share = 0.0 - maths.expm1(0.0 - gap)
    return maths.log(share), fill(1.0), fill(0.0), fill(0.0), (1.0 - share) / share


class OrdinalLogit(Ordinal):
    row = RowLikelihood(ordinal_logit, -1.0, extras=2, is_indexed=True, surcharge=20)
    noise_variance = math.pi**2 / 3

    def rows(self, outcome: Outcome) -> PackedRows:
        rows, of_gaps = super().rows(outcome), RowLikelihood(ordinal_logit_normaliser, 0.0, 2, True)
        return rows.normalised(of_gaps, rows.first, outcome.weights)

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        return special.log_expit(x)

    def log_pdf(self, x: np.ndarray) -> Pair:
        return -np.abs(x) - 2 * np.log1p(np.exp(-np.abs(x))), -np.tanh(x / 2)

    def joint_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, reach: np.ndarray, extras: Any, reaches: Any
    ) -> np.ndarray:
        def of_logit(x: np.ndarray, reach: np.ndarray) -> np.ndarray:
            return np.minimum(np.exp(reach - np.abs(x)), 1 / (6 * 3**0.5)) * reach**3

        lower, reach = extras[0] - eta, reach + reaches[0]
        return of_logit(lower, reach) + of_logit(lower + extras[1], reach + reaches[1])


@inlined
def ordinal_probit(eta: Vector, place: Vector, sign: Vector, cut: Vector, gap: Vector) -> Row:
    """Mirrored so that the interval's middle is below 0. Its `near` end then decides its size."""
    lower = sign * (cut - eta)
    total = 2.0 * lower + gap
    near = if_less(total, 0.0, lower + gap, 0.0 - lower)
    log_bell = -0.5 * near * near
    bell, fall = maths.exp_of_negative(log_bell), 0.5 * gap * negative_size(total)
    ratio = if_less(fall, -600.0, 0.0, maths.exp_of_negative(fall))
    of_near = maths.scaled_normal_tail(negative_size(near))
    of_far = ratio * maths.scaled_normal_tail(near - gap)
    factor = if_less(near, 0.0, of_near - of_far, 1.0 - bell * (of_near + of_far))
    factor = if_less(factor, 1e-100, 1e-100, factor)
    height = _NORMAL_PEAK * if_less(near, 0.0, 1.0, bell) / factor
    slope = sign * if_less(total, 0.0, height, 0.0 - height) * (1.0 - ratio)
    of_gap = height * if_less(total, 0.0, 1.0, ratio)
    value = if_less(near, 0.0, log_bell, 0.0)
    if any_less(factor, _LEAST_FACTOR):
        value = value + if_less(factor, _LEAST_FACTOR, maths.log(factor), 0.0)
        factor = if_less(factor, _LEAST_FACTOR, 1.0, factor)
    return value, factor, 0.0 - slope, slope, of_gap


class OrdinalProbit(Ordinal):
    row = RowLikelihood(ordinal_probit, 1.0, extras=2, is_indexed=True, surcharge=60)
    noise_variance = 1.0

    def log_cdf(self, x: np.ndarray) -> np.ndarray:
        return special.log_ndtr(x)

    def log_pdf(self, x: np.ndarray) -> Pair:
        return -0.5 * x**2, -x

    def joint_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, reach: np.ndarray, extras: Any, reaches: Any
    ) -> np.ndarray:
        (cut, gap), widening, reach = extras, reaches[1], reach + sum(reaches)
        at_end, gap = gap == _ENDLESS, np.where(gap == _ENDLESS, 1, gap)
        of_end = probit_bound(np.where(outcome.y > 0, eta - cut, cut - eta) - reach) * reach**3
        furthest = np.abs(cut + gap / 2 - eta) + gap / 2 + reach
        span = (gap + widening) * reach + furthest * widening
        of_gap = 2 * (widening / np.maximum(gap - widening, 1e-100)) ** 3
        return np.where(
            at_end, of_end, span**3 / (6 * 3**0.5) + 1.5 * span * reach * widening + of_gap
        )


_BY_LINK: dict[str, Any] = {"logit": OrdinalLogit, "probit": OrdinalProbit}
