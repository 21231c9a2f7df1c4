"""What `prior=` says: its keys matched to a model's parameters, and merged with the defaults."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from covey.errors import listed, suggestion
from covey.priors.coefficients import NormalPrior, Shaped, as_spelt, with_own_rows
from covey.priors.distributions import Distribution
from covey.priors.shapes import SHAPES
from covey.priors.vignette import explicit_prior

_INTERCEPT, _SLOPES = "Intercept", "slopes"
# The first stand-in for a shaped prior is this many times as wide as it or a plausible effect, so
# that a search starts from where the data alone would put it.
_VAGUE = 10.0
_MOST_SCALES_SHOWN = 12
_LEAST_SHAPE = 0.5
_IN_R = {"b": [_SLOPES], "phi": ["kappa"], "shape": ["theta", "alpha"]}


@dataclass(frozen=True)
class PriorArguments:
    """As the user gave them. `advice` ends the error for a key that matches nothing."""

    prior: Any = None
    mean: Any = None
    variance: Any = None
    is_alone: Any = False
    advice: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.is_alone, bool | np.bool_):
            raise TypeError(f"prior_only must be True or False, not {self.is_alone!r}.")
        for key, value in self.by_key.items():
            if not isinstance(value, Distribution):
                where = f"prior[{key!r}] must be" if value is not self.prior else "prior must be"
                also = ", or a dict of them" * (value is self.prior)
                raise TypeError(
                    f"{where} a distribution of covey.priors, such as normal(0, 1){also}, not "
                    f"{value!r}."
                )

    @property
    def by_key(self) -> dict[Any, Distribution]:
        if self.prior is None or isinstance(self.prior, Mapping):
            return dict(self.prior or {})
        return {None: self.prior}


@dataclass(frozen=True)
class Spreads:
    """The `means` and `sds` of the design's columns, and the `outcome`'s unit on the link scale."""

    means: np.ndarray
    sds: np.ndarray
    outcome: float


@dataclass(frozen=True)
class StatedPriors:
    """`raw` is that of `prior_var`. `named` has each key's columns, and `others` the other keys.

    `names` are the design's. If its intercept `is_hidden`, users do not know it as a coefficient.
    The prior `is_alone` if it is to be sampled without the data.
    """

    names: Sequence[str]
    has_intercept: bool
    raw: NormalPrior | None
    named: dict[str, tuple[Distribution, np.ndarray]]
    others: dict[str, Distribution]
    is_hidden: bool = False
    is_alone: bool = False

    @classmethod
    def of(
        cls,
        given: PriorArguments,
        names: Sequence[str],
        terms: Mapping[str, Sequence[int]],
        other_keys: Collection[str],
        is_hidden: bool = False,
    ) -> "StatedPriors":
        has_intercept = _INTERCEPT in terms
        targets = {**terms, **{name: [at] for at, name in enumerate(names)}}
        if is_hidden:
            del targets[_INTERCEPT]
        named, others = _matched(given, targets, other_keys, names, has_intercept)
        if is_hidden and len(names) == 1 and given.variance is not None:
            raise ValueError("prior_var is for the slopes, but this model has none.")
        raw = explicit_prior(given.mean, given.variance, names[is_hidden:])
        if raw is not None and named:
            raise ValueError(
                f"prior_var and prior both give {names[next(iter(named.values()))[1][0]]!r} a "
                "prior. Leave prior_var out, or name no coefficient in prior."
            )
        if raw is not None and is_hidden:
            root = np.pad(raw.root, (1, 0)) + np.diag(np.arange(len(names)) == 0)
            raw = replace(raw, mean=np.append(0, raw.mean), root=root)
        return cls(names, has_intercept, raw, named, others, is_hidden, bool(given.is_alone))

    @property
    def is_default(self) -> bool:
        """For every coefficient."""
        return self.raw is None and not self.named

    @property
    def needs_default(self) -> bool:
        count = sum(len(columns) for _, columns in self.named.values())
        return self.raw is None and count + self.is_hidden < len(self.names)

    def on_coefficients(
        self, default: NormalPrior | None, spreads: Callable[[], Spreads]
    ) -> NormalPrior:
        """`default` is None unless it `needs_default`."""
        width, prior = len(self.names), default or self.raw
        if prior is None and self.is_hidden:
            prior = NormalPrior(np.zeros(width), np.eye(width), "")
        if not self.named:
            assert prior is not None
            return prior
        found = spreads()
        natural = found.outcome / np.where(found.sds > 0, found.sds, 1)
        parts, lines = [], []
        for key, (distribution, columns) in self.named.items():
            units = natural[columns] if distribution.autoscale else np.ones(len(columns))
            parts.append(Shaped(distribution, columns, units))
            lines.append(self._line(key, parts[-1]))
        if default is not None:
            lines.append(f"other {default.description}")
        columns = np.concatenate([part.columns for part in parts])
        means, sds = np.hstack([_first_normals(part, natural[part.columns]) for part in parts])
        level_row = found.means if self.has_intercept else None
        mean, root = with_own_rows(prior, columns, means, sds, level_row)
        shaped = [part for part in parts if not part.distribution.is_normal]
        level_row = level_row if any(0 in part.columns for part in shaped) else None
        return NormalPrior(mean, root, "\n".join(lines), False, shaped, level_row)

    def _line(self, key: str, part: Shaped) -> str:
        distribution, names = part.distribution, [self.names[at] for at in part.columns]
        if names == [_INTERCEPT] and self.has_intercept:
            key = f"{_INTERCEPT}, at the predictors' means,"
        line, scales = f"{key} {distribution}", distribution.scale * part.units
        if not distribution.autoscale:
            return line
        if len(names) == 1:
            return f"{line}: a scale of {scales[0]:.3g}"
        if len(names) > _MOST_SCALES_SHOWN:
            return f"{line}: scales from {scales.min():.3g} to {scales.max():.3g}"
        each = (f"{scale:.3g} for {name}" for name, scale in zip(names, scales, strict=True))
        return f"{line}: scales of {', '.join(each)}"


def _first_normals(part: Shaped, natural: np.ndarray) -> np.ndarray:
    """The means and sds of the priors themselves, or of their first stand-ins."""
    distribution = part.distribution
    if distribution.is_normal:
        return np.array(
            [np.full(len(natural), distribution.location), distribution.scale * part.units]
        )
    low, middle, high = part.quantile(np.array([[0.16], [0.5], [0.84]]))
    return np.array([middle, _VAGUE * np.maximum(high - low, natural)])


def _matched(
    given: PriorArguments,
    targets: Mapping[str, Sequence[int]],
    other_keys: Collection[str],
    names: Sequence[str],
    has_intercept: bool,
) -> tuple[dict[str, tuple[Distribution, np.ndarray]], dict[str, Distribution]]:
    known = {_in_any_order(name): name for name in targets}
    if _INTERCEPT in targets:
        known["(Intercept)"] = _INTERCEPT
    named, others, owners, rest = {}, {}, dict[int, str](), None
    for key, distribution in given.by_key.items():
        target = key if key in targets or key is None else known.get(_in_any_order(str(key)))
        # A term may be called "cut", but it never takes a Dirichlet prior.
        if key in other_keys and (target is None or distribution.kind not in SHAPES):
            others[key] = distribution
            continue
        if key in other_keys and key != "cut":
            raise ValueError(f"prior's key {key!r} is also a term. Rename that column of the data.")
        if target is None and key not in (None, _SLOPES):
            valid = [*targets, _SLOPES, *other_keys]
            raise ValueError(f"{_unknown(str(key), valid, other_keys)} {given.advice}".strip())
        if distribution.kind not in SHAPES:
            raise ValueError(f"{distribution} is no prior for {target or 'a slope'!r}.")
        if distribution.kind == "positive" and distribution.shapes[0] < _LEAST_SHAPE:
            raise ValueError(
                f"On a coefficient, a gamma's shape must be at least {_LEAST_SHAPE}: "
                f"{distribution} has much of its mass too near 0 to tell from rounding."
            )
        if target is None:
            rest = distribution
            continue
        for column in targets[target]:
            if column in owners:
                raise ValueError(
                    f"prior gives {names[column]!r} two priors, by {owners[column]!r} and by "
                    f"{key!r}. Keep one."
                )
            owners[column] = key
        named[target] = distribution, np.array(targets[target])
    if rest is not None and len(names) == has_intercept:
        raise ValueError(f"prior has {rest} for the slopes, but this model has none.")
    slopes = [at for at in range(has_intercept, len(names)) if at not in owners]
    if rest is not None and slopes:
        key = f"other {_SLOPES}" if len(slopes) + has_intercept < len(names) else _SLOPES
        named[key] = rest, np.array(slopes)
    return named, others


def _in_any_order(name: str) -> str:
    return ":".join(sorted(as_spelt(name).split(":")))


def _unknown(key: str, valid: Sequence[str], other_keys: Collection[str]) -> str:
    first = [name for name in valid if name == _SLOPES or name in other_keys]
    keys = listed(dict.fromkeys([*first, *valid]), 30)
    meant = [name for name in _IN_R.get(key, [key.partition("[")[0]]) if name in first]
    hint = f" Did you mean {meant[0]!r}?" if meant else suggestion(key, valid)
    return f"prior names {key!r}, a key that this model does not have.{hint} Its keys are {keys}."
