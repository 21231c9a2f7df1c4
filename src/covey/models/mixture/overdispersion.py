"""Remarks on an h that acts as noise: for overdispersed counts, or for repeated outcomes."""

import numpy as np

from covey.models.mixture.exposures import Mixture
from covey.models.mixture.inputs import variances_of
from covey.storage.record import Specification

_FEW_NEIGHBOURS = 5
_OVERDISPERSED = (
    "h differs from row to row as if by chance, as it would if the counts were overdispersed. "
    "Any exposure can then get a high PIP."
)
OF_POISSON = f"{_OVERDISPERSED} Try family='negative_binomial'."
OF_REPEATS = (
    "h differs from row to row as if by chance, and sigma2 may be far too small: the units of a "
    "row share one outcome exactly, which a rough h can pass through. If the weights do not count "
    "identical measurements, give them as survey_weights. Or keep h smooth, as with "
    "prior_override={'r_a': 10}."
)


def is_like_noise(
    points: np.ndarray, weights: np.ndarray | None, rates: np.ndarray, rows: int
) -> bool:
    # About how many rows share each one's h, were the exposures normal.
    shares = np.exp(-0.5 * np.log1p(4 * rates * variances_of(points, weights)).sum(axis=1))
    return bool(rows * np.median(shares) < min(_FEW_NEIGHBOURS, rows / 10))


def remark(given: Specification, mixture: Mixture, is_imputed: bool) -> str:
    name, table, weighting = "row", "table" if is_imputed else "data", given.weighting
    while name in given.columns.values or name in given.known_columns:
        name += "_"
    options, count = f"id={name!r}", f"len({table})"
    changed = table
    if weighting and weighting.is_survey:
        options += f", survey_weights={weighting.column!r}"
    elif weighting:  # Each unit needs an effect of its own.
        repeats = f"{table}[{weighting.column!r}].astype(int)"
        changed, count = f"{table}.iloc[np.repeat(range({count}), {repeats})]", f"{repeats}.sum()"
    changed += f".assign({name}=range({count}))"
    data = f"[{changed} for table in data]" if is_imputed else changed
    # The formula is not spelt out, since the printout would break its text across lines.
    return (
        f"{_OVERDISPERSED} Give each row an effect of its own: "
        f"covey.kmr_mixture(fit.formula, {data}, {mixture.exposures!r}, 'binomial', {options}), "
        f"with your other options{' but weights' * bool(weighting and not weighting.is_survey)}."
    )
