"""The binomial family: 0/1 rows, or successes out of trials. Each link has a class of its own."""

import math
from typing import Any, ClassVar

import numpy as np
from scipy import special

from covey.compiled import maths
from covey.compiled.building import inlined
from covey.compiled.logistic import softplus_and_logistic
from covey.compiled.logit_normal import logit_normal
from covey.compiled.rows import PackedRows, Row, RowLikelihood
from covey.compiled.simd import Vector, fill, if_less, negative_size
from covey.errors import check_choice, listed
from covey.families.augmentation import PolyaGamma, Utilities
from covey.families.base import Family, Outcome, Pair, log_choose
from covey.families.response import Response
from covey.linalg.repeats import Repeats

_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
# Just over the largest third derivative of a success's log probability.
_CLOGLOG_PEAK = 0.43


def binomial(link: str = "logit") -> Family:
    r"""Binary outcomes, or successes out of trials.

    The response is 0/1, logical, two levels, or ``cbind(successes, failures)``.

    Parameters
    ----------
    link
        "logit", "probit" or "cloglog". Under the last, :math:`p = 1 - \exp(-e^\eta)`, and exp of
        a coefficient is a hazard ratio.

    Returns
    -------
    Family
        For a model's `family`.

    Examples
    --------
    >>> doses = {"dose": [0, 1, 2, 4], "dead": [1, 3, 8, 15], "alive": [19, 17, 12, 5]}
    >>> family = covey.binomial("cloglog")
    >>> covey.glm_cmcmc("cbind(dead, alive) ~ dose", doses, family, seed=1).family
    binomial('cloglog')
    """
    return _BY_LINK[check_choice("The binomial family's link", link, Binomial.links)](link)


class Binomial(Family):
    name, links = "binomial", ("logit", "probit", "cloglog")
    is_discrete = counts_successes = True
    overdispersed = "beta_binomial"
    # A 0/1 row gets its sign, and a row of counts its successes and failures.
    binary_row: ClassVar[RowLikelihood]
    counts_row: ClassVar[RowLikelihood]

    def outcome(self, response: Response, offset: np.ndarray | None) -> Outcome:
        return successes_of(self, response, offset)

    def constant_predictor(self, outcome: Outcome) -> float:
        rate = (outcome.total(outcome.y) + 0.5) / (self.observations(outcome) + 1)
        return float(self.link_function.predictor(np.array(rate)) - outcome.average(outcome.shift))

    def rows(self, outcome: Outcome) -> PackedRows:
        if outcome.trials is None:
            return PackedRows.of(self.binary_row, outcome.shift, 2 * outcome.y - 1)
        return PackedRows.of(self.counts_row, outcome.shift, outcome.y, outcome.trials - outcome.y)

    def log_density(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        y, trials, (success, failure) = outcome.y, _trials(outcome), self.log_rates(eta)
        return log_choose(trials, y) + y * success + (trials - y) * failure

    def log_rates(self, eta: np.ndarray) -> Pair:
        """The log probabilities of a success and of a failure."""
        raise NotImplementedError

    def cdf(self, outcome: Outcome, eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        failures, rate = outcome.trials_or_ones - outcome.y, np.exp(self.log_rates(eta)[1])
        return np.where(failures > 0, special.betainc(failures, outcome.y + 1, rate), 1)

    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        if trials is None:  # Several times quicker.
            return (self.mean(eta) > rng.random(eta.shape[::-1]).T).astype(np.int8)
        return rng.binomial(trials.astype(np.int64), self.mean(eta))

    def merged(self, outcome: Outcome, repeats: Repeats, one_each: Outcome) -> Outcome:
        return Outcome(self, repeats.sums(outcome.y), repeats.sums(outcome.trials), one_each.offset)

    def moments(self, outcome: Outcome, eta: np.ndarray) -> tuple[np.ndarray, ...]:
        trials, rate = outcome.trials_or_ones, self.mean(eta)
        room = 1 - 1 / np.maximum(trials, 1)
        return trials * rate, trials * rate * (1 - rate), 1 - 2 * rate, room


def successes_of(family: Family, response: Response, offset: np.ndarray | None) -> Outcome:
    label, levels, y = response.label, response.levels, response.columns[0]
    if levels is not None and len(levels) != 2:
        raise ValueError(
            f"A binomial response needs two levels, but {label} has {len(levels)}: "
            f"{listed(levels)}. Code it as 0 and 1, or True and False."
        )
    if len(response.columns) == 1:
        advice = " For counts or proportions, write cbind(successes, failures)."
        response.require(family.name, y, (y == 0) | (y == 1), "a response of 0 or 1", advice)
        return Outcome(family, y, None, offset)
    successes, failures = response.whole(family.name, y, "successes"), response.columns[1]
    advice = " Are there more successes than trials?" if failures.min() < 0 else ""
    trials = successes + response.whole(family.name, failures, "failures", advice)
    if not trials.any():
        raise ValueError(f"The response {label} has no trials in any row.")
    return Outcome(family, successes, trials, offset)


def _trials(outcome: Outcome) -> np.ndarray | float:
    return 1.0 if outcome.trials is None else outcome.trials


@inlined
def logit_binary(eta: Vector, sign: Vector, unused: Vector) -> Row:
    margin = sign * eta
    odds = maths.exp_of_negative(negative_size(eta))
    slope = sign * if_less(margin, 0.0, 1.0, odds) / (1.0 + odds)
    return if_less(margin, 0.0, margin, 0.0), 1.0 + odds, slope


@inlined
def logit_counts(eta: Vector, successes: Vector, failures: Vector) -> Row:
    near = negative_size(eta)
    odds = maths.exp_of_negative(near)
    trials = successes + failures
    unlikely = if_less(eta, 0.0, successes, failures)
    rise = unlikely - trials * odds / (1.0 + odds)
    value = unlikely * near - trials * maths.log1p(odds)
    return value, fill(1.0), if_less(eta, 0.0, rise, 0.0 - rise)


class Logit(Binomial):
    binary_row, counts_row = RowLikelihood(logit_binary, -1.0), RowLikelihood(logit_counts)
    augmentation = PolyaGamma()

    def log_rates(self, eta: np.ndarray) -> Pair:
        return special.log_expit(eta), special.log_expit(-eta)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        odds, trials = np.exp(-np.abs(eta)), _trials(outcome)
        likelier = 1 / (1 + odds)
        rarer = odds * likelier
        rate = 0.5 + np.copysign(0.5 - rarer, eta)
        return outcome.y - trials * rate, trials * rarer * likelier

    def third_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, curvatures: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        skews = np.minimum((np.abs(eta) + reach) / 2, 1)
        return np.minimum(curvatures * np.exp(reach) * skews, _trials(outcome) / (6 * 3**0.5))

    def integrated_likelihood(
        self, outcome: Outcome, eta: np.ndarray, sds: np.ndarray | None, derivatives: int
    ) -> list[np.ndarray]:
        successes, trials = outcome.y, outcome.trials_or_ones
        if sds is not None:
            return list(logit_normal(eta, sds, successes, trials)[: derivatives + 1])
        softplus, rates = softplus_and_logistic(eta)
        found = [successes * eta - trials * softplus]
        if derivatives:
            found.append(successes - (means := trials * rates))
        if derivatives > 1:
            found.append(means * (1 - rates))
        return found

    def log_normaliser(self, outcome: Outcome) -> np.ndarray:
        return log_choose(outcome.trials_or_ones, outcome.y)

    def first_guess(self, outcome: Outcome) -> tuple[np.ndarray, ...]:
        """Each row's share of successes, drawn a little to that of all."""
        successes, trials, total = outcome.y, outcome.trials_or_ones, outcome.total
        rates = (successes + 2 * ((total(successes) + 0.5) / (total(trials) + 1))) / (trials + 2)
        return special.logit(rates), successes - trials * rates, trials * rates * (1 - rates)


@inlined
def probit_binary(eta: Vector, sign: Vector, unused: Vector) -> Row:
    margin = sign * eta
    log_bell = -0.5 * eta * eta
    bell = maths.exp_of_negative(log_bell)
    tail = maths.scaled_normal_tail(negative_size(eta))
    factor = if_less(margin, 0.0, tail, 1.0 - bell * tail)
    slope = sign * _NORMAL_PEAK * if_less(margin, 0.0, 1.0, bell) / factor
    return if_less(margin, 0.0, log_bell, 0.0), factor, slope


@inlined
def probit_counts(eta: Vector, successes: Vector, failures: Vector) -> Row:
    log_bell = -0.5 * eta * eta
    bell = maths.exp_of_negative(log_bell)
    tail = maths.scaled_normal_tail(negative_size(eta))
    unlikely = if_less(eta, 0.0, successes, failures)
    likely = if_less(eta, 0.0, failures, successes)
    value = unlikely * (log_bell + maths.log(tail)) + likely * maths.log1p(0.0 - bell * tail)
    rise = _NORMAL_PEAK * (unlikely / tail - likely * bell / (1.0 - bell * tail))
    return value, fill(1.0), if_less(eta, 0.0, rise, 0.0 - rise)


class Probit(Binomial):
    binary_row, counts_row = RowLikelihood(probit_binary, 1.0), RowLikelihood(probit_counts)
    augmentation = Utilities()

    def log_rates(self, eta: np.ndarray) -> Pair:
        return special.log_ndtr(eta), special.log_ndtr(-eta)

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        y = outcome.y
        if outcome.trials is None:
            slope, curvature = _probit_derivatives((sign := 2 * y - 1) * eta)
            return sign * slope, curvature
        up, down, failures = _probit_derivatives(eta), _probit_derivatives(-eta), outcome.trials - y
        return y * up[0] - failures * down[0], y * up[1] + failures * down[1]

    def third_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, curvatures: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        successes = outcome.y * probit_bound(eta - reach)
        return successes + (_trials(outcome) - outcome.y) * probit_bound(-eta - reach)


def _probit_derivatives(margin: np.ndarray) -> Pair:
    hazard = math.sqrt(2 / math.pi) / special.erfcx(-margin / math.sqrt(2))
    return hazard, np.clip(hazard * (hazard + margin), 0, 1)


def probit_bound(least_margin: np.ndarray) -> np.ndarray:
    bound = np.full(len(least_margin), 0.3)
    if (far := least_margin > 2).any():
        squares = np.square(least_margin[far])
        bound[far] = squares * np.exp(-squares / 2) / math.sqrt(2 * math.pi)
    return bound


@inlined
def _cloglog_success(eta: Vector) -> Row:
    """Also the hazard. A small rate is split into that and a factor near 1, to stay in range."""
    hazard = maths.exp(eta)
    rate = 0.0 - maths.expm1(0.0 - hazard)
    factor = if_less(0.0, eta, rate, rate / hazard)
    return if_less(0.0, eta, 0.0, eta), factor, hazard * (1.0 - rate) / rate, hazard


@inlined
def cloglog_binary(eta: Vector, sign: Vector, unused: Vector) -> Row:
    value, factor, slope, hazard = _cloglog_success(eta)
    value, slope = if_less(sign, 0.0, 0.0 - hazard, value), if_less(sign, 0.0, 0.0 - hazard, slope)
    return value, if_less(sign, 0.0, 1.0, factor), slope


@inlined
def cloglog_counts(eta: Vector, successes: Vector, failures: Vector) -> Row:
    value, factor, slope, hazard = _cloglog_success(eta)
    value = successes * (value + maths.log(factor)) - failures * hazard
    return value, fill(1.0), successes * slope - failures * hazard


class Cloglog(Binomial):
    binary_row, counts_row = RowLikelihood(cloglog_binary, 1.0), RowLikelihood(cloglog_counts)

    def log_rates(self, eta: np.ndarray) -> Pair:
        hazard = np.exp(np.clip(eta, -700, 700))
        return np.log(-np.expm1(-hazard)) + np.minimum(eta + 700, 0), -hazard

    def derivatives(self, outcome: Outcome, eta: np.ndarray, *extras: Any) -> Pair:
        hazard, y = np.exp(np.clip(eta, -700, 300)), outcome.y
        slope, of_failures = 1 / special.exprel(hazard), (_trials(outcome) - y) * hazard
        # In a series where the hazard is so small that the exact terms cancel.
        excess = np.where(hazard < 1e-4, hazard * (0.5 + hazard / 12), slope + hazard - 1)
        return y * slope - of_failures, y * slope * excess + of_failures

    def third_derivative_bound(
        self, outcome: Outcome, eta: np.ndarray, curvatures: np.ndarray, reach: np.ndarray
    ) -> np.ndarray:
        least, most = np.exp(np.minimum(eta - reach, 6)), np.exp(np.minimum(eta + reach, 300))
        of_success = np.where(least > 5, least**3 * np.exp(-least), most / 2)
        return (
            outcome.y * np.minimum(of_success, _CLOGLOG_PEAK)
            + (_trials(outcome) - outcome.y) * most
        )


_BY_LINK: dict[str, Any] = {"logit": Logit, "probit": Probit, "cloglog": Cloglog}
