"""What a family must define, what it may offer besides, and a response that it has accepted."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from covey.compiled.rows import PackedRows
from covey.errors import check_choice
from covey.families.links import LINKS, Link
from covey.families.response import Response
from covey.priors.scale import Parameter

Pair = tuple[np.ndarray, np.ndarray]


class Dispersion(NamedTuple):
    """A row's log likelihood is `normaliser(scale) + (that of its compiled row) / scale^2`.

    `slope` is the normaliser's, in the log of the scale.
    """

    normaliser: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, repr=False)
class Family(abc.ABC):
    """A distribution for the response, and the link from its mean to the linear predictor.

    Get one from a family's function, such as `binomial`. :doc:`/docs/glm` lists them.

    Examples
    --------
    >>> family = covey.binomial("probit")
    >>> family.name, family.link
    ('binomial', 'probit')
    """

    #: The link's name, such as "logit".
    link: str
    #: The family's name, which is also that of its function.
    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    # Those besides the coefficients. Methods get their values as `extras`, in this order.
    parameters: ClassVar[tuple[Parameter, ...]] = ()
    # For the printout, where the name leaves it in doubt.
    variance: ClassVar[str | None] = None
    is_discrete: ClassVar[bool] = False
    is_positive: ClassVar[bool] = False
    counts_successes: ClassVar[bool] = False
    # Whether it is of counts with no upper bound, under the log link.
    counts_events: ClassVar[bool] = False
    # A likelihood that is not log-concave in eta may level off as a mean goes to 0; or be of the
    # residual y - eta, with tails so heavy that it can leave any row unexplained.
    is_log_concave: ClassVar[bool] = True
    has_plateau: ClassVar[bool] = False
    resists_outliers: ClassVar[bool] = False
    # Whether it is an `Ordinal`, whose cuts take the intercept's place.
    has_cuts: ClassVar[bool] = False

    # What follows is None unless offered. Whatever needs one is then skipped, or refused by name.
    dispersion: ClassVar[Dispersion | None] = None
    # (outcome, repeats, one_each): rows with the same linear predictor, merged by sufficient
    # statistics. `one_each` has one of each kind, weighted by their number. With `adds_exposures`,
    # their offsets may differ.
    merged: ClassVar[Any] = None
    adds_exposures: ClassVar[bool] = False
    # (outcome, eta, curvatures, reach): a bound on each row's within `reach` of `eta`. It opens
    # the thinning move, and docs/thinning.md derives each.
    third_derivative_bound: ClassVar[Any] = None
    # (outcome, eta, reach, extras, reaches): the same for rows that take extras. It bounds the
    # third derivative along any step that is within the reach of eta and of each of a row's own.
    joint_derivative_bound: ClassVar[Any] = None
    # (outcome, eta): each count's mean, variance and third cumulant over that; and how much room
    # it has to vary more, from 0 to 1. It opens the check for overdispersion, which names
    # the `overdispersed` family.
    moments: ClassVar[Any] = None
    overdispersed: ClassVar[str | None] = None
    # An `Augmentation`, which opens `kmr_mixture` to an outcome that is neither normal nor a count.
    augmentation: ClassVar[Any] = None
    # (outcome, eta, sds, derivatives): the log likelihood with any normal effect of these sds
    # integrated out, then that many of its slope and downward curvature. It opens `kmr`.
    # For a linear family, that effect is the noise.
    integrated_likelihood: ClassVar[Any] = None
    # With it, (outcome): what each row's lacks of a log density; and a guess at each row's linear
    # predictor from its own outcome, with one unit's slope and curvature there.
    log_normaliser: ClassVar[Any] = None
    first_guess: ClassVar[Any] = None

    def __post_init__(self) -> None:
        check_choice(f"The {self.name} family's link", self.link, self.links)

    def __repr__(self) -> str:
        return f"{self.name}({self.link!r})"

    @property
    def link_function(self) -> Link:
        return LINKS[self.link]

    @property
    def is_linear(self) -> bool:
        """Whether the response is the linear predictor plus normal noise."""
        return False

    @property
    def may_thin(self) -> bool:
        return bool(self.third_derivative_bound or self.joint_derivative_bound)

    @property
    def parameter_names(self) -> list[str]:
        """Of the draws, after the coefficients."""
        return [parameter.name for parameter in self.parameters]

    def arguments(self, values: np.ndarray) -> np.ndarray:
        """The extras that compiled rows take, from (draws, parameters)."""
        return np.log(values)

    def labelled(self, y: np.ndarray) -> np.ndarray:
        """Outcomes as the user knows them."""
        return y

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """The inverse link.

        Parameters
        ----------
        eta
            Values of the linear predictor.

        Returns
        -------
        numpy.ndarray
            The mean at each; for the binomial, the probability of one success.

        Examples
        --------
        >>> import numpy as np
        >>> covey.binomial().mean(np.zeros(2)).tolist()
        [0.5, 0.5]
        """
        return self.link_function.mean(eta)

    def observations(self, outcome: "Outcome") -> float:
        """About how many coefficients the data could settle, for the default prior."""
        return outcome.total(outcome.trials)

    def typical_scales(self, outcome: "Outcome") -> list[float]:
        """For each parameter, a usual scale. It is the mean of an exponential default prior."""
        return [1.0] * len(self.parameters)

    @abc.abstractmethod
    def outcome(self, response: Response, offset: np.ndarray | None) -> "Outcome":
        """Or an error that names the first row that the family cannot take."""

    @abc.abstractmethod
    def constant_predictor(self, outcome: "Outcome") -> float:
        """About the intercept of a fit with no other term, and finite even with no events."""

    @abc.abstractmethod
    def rows(self, outcome: "Outcome") -> PackedRows:
        """The compiled likelihood of a row, and the numbers that it reads."""

    @abc.abstractmethod
    def derivatives(self, outcome: "Outcome", eta: np.ndarray, *extras: Any) -> Pair:
        """The compiled row's slope and downward curvature in `eta`, at the extras that it takes.

        Where the likelihood is not log-concave, the curvature is about its expectation.
        """

    @abc.abstractmethod
    def log_density(self, outcome: "Outcome", eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        """Normalised. `eta` is draws by rows, and each of `extras` has a row for each draw."""

    @abc.abstractmethod
    def cdf(self, outcome: "Outcome", eta: np.ndarray, *extras: np.ndarray) -> np.ndarray:
        """The probability of an outcome up to each `y`, with the shapes of `log_density`."""

    @abc.abstractmethod
    def simulate(
        self, rng: np.random.Generator, eta: np.ndarray, trials: Any, *extras: np.ndarray
    ) -> np.ndarray:
        """Outcomes in the shape of `eta`."""


@dataclass(frozen=True)
class Outcome:
    """A valid response. `trials` is None except for binomial counts, where `y` is successes.

    Rows may have `weights`, the user's or from merging, by which their log likelihoods are
    multiplied. `leftover` is what the compiled rows lack of those that were merged.
    """

    family: Family
    y: np.ndarray
    trials: np.ndarray | None = None
    offset: np.ndarray | None = None
    weights: np.ndarray | None = None
    leftover: float = 0.0

    def __getitem__(self, rows: slice | np.ndarray) -> "Outcome":
        others = self.trials, self.offset, self.weights
        trials, offset, weights = (None if own is None else own[rows] for own in others)
        return Outcome(self.family, self.y[rows], trials, offset, weights)

    @property
    def shift(self) -> np.ndarray | float:
        return 0.0 if self.offset is None else self.offset

    @property
    def has_counts(self) -> bool:
        """Whether some row has more than one trial."""
        return self.trials is not None and bool(self.trials.max() > 1)

    @property
    def trials_or_ones(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.trials is None else self.trials

    def derivatives(self, eta: np.ndarray, *extras: Any) -> Pair:
        slopes, curvatures = self.family.derivatives(self, eta, *extras)
        return self.weighted(slopes), self.weighted(curvatures)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weights is None else self.weights * values

    def total(self, values: np.ndarray | None = None) -> float:
        """Weighted; by default, of ones."""
        if values is None:
            return float(len(self.y) if self.weights is None else self.weights.sum())
        return float(self.weighted(values).sum())

    def average(self, values: np.ndarray | float) -> float:
        return self.total(values) / self.total() if isinstance(values, np.ndarray) else values

    def sd(self, values: np.ndarray) -> float:
        squares, count = self.total(np.square(values - self.average(values))), self.total()
        return (squares / (count - 1 if count > 1 else 1)) ** 0.5

    def quantile(self, values: np.ndarray, level: float) -> float:
        """As NumPy's of the repeated rows."""
        if self.weights is None:
            return float(np.quantile(values, level))
        order = np.argsort(values)
        ends = np.cumsum(self.weights[order])
        place = level * max(ends[-1] - 1, 0)
        # The middle of each unit of weight, since fractional weights put several rows in one.
        ranks = np.searchsorted(ends[:-1], np.array([np.floor(place), np.ceil(place)]) + 0.5)
        return float(np.interp(place % 1, [0, 1], values[order[ranks]]))

    def log_total(self, logs: np.ndarray) -> float:
        """Of their exps. SciPy's takes ten times as long on a small table."""
        return float(logs.max() + np.log(self.total(np.exp(logs - logs.max()))))

    def packed(self) -> PackedRows:
        return replace(self.family.rows(self), weights=self.weights, constant=self.leftover)

    def log_rate(self, total: float) -> float:
        """The constant that, under a log link, makes the means add up to `total`."""
        exposure = np.log(self.total()) if self.offset is None else self.log_total(self.offset)
        return float(np.log(total) - exposure)


def log_choose(trials: np.ndarray | float, successes: np.ndarray) -> np.ndarray:
    return -np.log1p(trials) - special.betaln(successes + 1, trials - successes + 1)
