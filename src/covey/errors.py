"""Covey's warnings, and the checks that public functions apply to their arguments."""

import difflib
import math
import numbers
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from types import FrameType
from typing import Any


class ConvergenceWarning(UserWarning):
    """A run ended short of its targets, so its draws may not represent the posterior.

    Examples
    --------
    >>> import warnings
    >>> data = {"y": [0.3, 1.4, 1.6, 3.5, 3.7, 5.2], "x": [0, 1, 2, 3, 4, 5]}
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = covey.glm_cmcmc("y ~ x", data, it=8, seed=1)
    >>> covey.ConvergenceWarning in [warning.category for warning in caught]
    True
    """


class MissingDataWarning(UserWarning):
    """Rows with missing values were left out of a fit.

    Examples
    --------
    >>> import warnings
    >>> data = {"y": [0.3, 1.4, 1.6, 3.5, 3.7, 5.2], "x": [0, 1, 2, 3, 4, None]}
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = covey.glm_cmcmc("y ~ x", data, seed=1)
    >>> covey.MissingDataWarning in [warning.category for warning in caught]
    True
    """


class PriorWarning(UserWarning):
    """An explicit prior holds the posterior far from where the data alone would put it.

    Examples
    --------
    >>> import warnings
    >>> cohort = covey.datasets.mixture(200).data
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     fit = covey.glm_cmcmc("outcome ~ z1", cohort, prior_var=1e-4, seed=1)
    >>> covey.PriorWarning in [warning.category for warning in caught]
    True
    """


class NotEstimableWarning(UserWarning):
    """A prediction or a contrast was asked for that the data do not determine.

    Examples
    --------
    >>> import warnings
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("outcome ~ age + months", cohort.eval("months = 12 * age"), seed=1)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     table = fit.predict({"age": [30], "months": [0]})
    >>> covey.NotEstimableWarning in [warning.category for warning in caught]
    True
    """


class LooWarning(UserWarning):
    """Some rows' leave-one-out estimates are unreliable.

    Examples
    --------
    >>> import warnings
    >>> data = {"y": [3, 5, 4, 2, 6, 90]}
    >>> fit = covey.glm_cmcmc("y ~ 1", data, "poisson", seed=1)
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     loo = fit.loo(refit=0)
    >>> covey.LooWarning in [warning.category for warning in caught]
    True
    """


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line, however deep in Covey the cause was found."""
    package = Path(__file__).parent
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and Path(frame.f_code.co_filename).is_relative_to(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listed(values: Iterable[object], most: int = 8) -> str:
    """The first few values, quoted, for a message."""
    items = list(values)
    text = ", ".join(repr(item) for item in items[:most])
    return text if len(items) <= most else f"{text} and {len(items) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a mistyped one, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    close = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[close[0]]!r}?" if close else ""


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {listed(choices, 20)}, not {value!r}.")
    return value


def check_number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}.")
    return float(value)


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    """A whole number, which may be written as a float such as 1e4."""
    check_number(name, value)
    if value != int(value) or value < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, not {value}.")
    return int(value)
