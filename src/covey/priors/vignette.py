"""`prior_mean` and `prior_var`: a normal prior on the raw coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from covey.errors import listed, suggestion
from covey.priors.coefficients import NormalPrior, as_spelt


def explicit_prior(mean: Any, variance: Any, names: Sequence[str]) -> NormalPrior | None:
    """The prior that `prior_mean` and `prior_var` describe, or None if neither is given."""
    if variance is None:
        if mean is not None:
            raise ValueError("prior_mean needs a prior_var to go with it.")
        return None
    means = _by_coefficient("prior_mean", 0.0 if mean is None else mean, names, absent=0.0)
    variances = _by_coefficient("prior_var", variance, names, absent=None)
    if means.ndim != 1:
        raise ValueError("prior_mean must be a number or a vector, not a matrix.")
    diagonal = variances if variances.ndim == 1 else np.diag(variances)
    if (diagonal <= 0).any():
        at = int(diagonal.argmin())
        raise ValueError(f"prior_var must be positive, but is {diagonal[at]:g} for {names[at]!r}.")
    root = np.diag(variances**-0.5) if variances.ndim == 1 else _inverse_root(variances)
    spread = f"variance {_brief(variances)}" if variances.ndim == 1 else "the given covariance"
    return NormalPrior(means, root, f"coefficients normal, mean {_brief(means)}, {spread}")


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    sd = np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sd, sd)
    if not np.allclose(correlation, correlation.T, rtol=0, atol=1e-8):
        raise ValueError("prior_var must be a symmetric matrix.")
    try:
        factor = np.linalg.cholesky(correlation)
    except np.linalg.LinAlgError:
        raise ValueError("prior_var must be a positive definite matrix.") from None
    return linalg.solve_triangular(factor, np.diag(1 / sd), lower=True)


def _by_coefficient(
    argument: str, given: Any, names: Sequence[str], absent: float | None
) -> np.ndarray:
    """A vector or a matrix in the order of `names`."""
    labelled = isinstance(given, pd.Series | pd.DataFrame) and given.index.dtype.kind not in "iu"
    if labelled and isinstance(given, pd.DataFrame):
        rows, columns = (_positions(argument, keys, names, False) for keys in given.axes)
        given = given.to_numpy()[np.ix_(rows, columns)]
    elif labelled or isinstance(given, Mapping):
        keys, entries = list(given.keys()), [entry for _, entry in given.items()]
        positions = _positions(argument, keys, names, absent is not None)
        given = [absent if at < 0 else entries[at] for at in positions]
    try:
        if np.asarray(given).dtype.kind not in "iufO":
            raise TypeError
        values = np.array(given, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{argument} must hold numbers.") from None
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite.")
    if values.ndim == 0:
        return np.full(len(names), values)
    if values.shape not in ((len(names),), (len(names), len(names))):
        raise ValueError(
            f"{argument} has shape {values.shape}, but the model has {len(names)} coefficients: "
            f"{listed(names)}."
        )
    return values


def _positions(argument: str, keys: Any, names: Sequence[str], partial: bool) -> list[int]:
    """Where each coefficient stands among `keys`, or -1 if it may be left out."""
    known = {as_spelt(name): name for name in names}
    positions = dict.fromkeys(names, -1)
    for position, key in enumerate(map(str, keys)):
        name = key if key in positions else known.get(as_spelt(key))
        if name is None:
            raise ValueError(
                f"{argument} names {key!r}, which is not a coefficient.{suggestion(key, names)} "
                f"The coefficients are {listed(names, 20)}."
            )
        if positions[name] >= 0:
            raise ValueError(f"{argument} names {name!r} twice.")
        positions[name] = position
    if not partial and (left_out := [name for name in names if positions[name] < 0]):
        raise ValueError(f"{argument} has no value for {listed(left_out)}.")
    return list(positions.values())


def _brief(values: np.ndarray) -> str:
    if (values == values[0]).all():
        return f"{values[0]:g}"
    if len(values) <= 6:
        return f"({', '.join(f'{value:g}' for value in values)})"
    return f"from {values.min():g} to {values.max():g}"
