"""The exposures and clusters of a mixture model, checked, and the model built from them."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from covey.compiled.spike_slab import Widening
from covey.families.outcome import Outcome
from covey.formula.columns import as_numbers
from covey.formula.design import Design
from covey.formula.table import Columns
from covey.models.mixture.model import MixtureModel, Units
from covey.models.mixture.priors import prior_table
from covey.priors.coefficients import NormalPrior

_MOST_EXPOSURES = 500
# Each iteration draws a Polya-Gamma variable for every trial.
_MOST_TRIALS = 5_000_000
# The logit's is that of the probit curve nearest to it.
_NOISE_PRECISIONS = {"identity": 0.0, "probit": 1.0, "logit": 1 / 1.7**2}


def exposure_names(exposures: Any) -> list[str]:
    names = [exposures] if isinstance(exposures, str) else exposures
    is_list = isinstance(names, Sequence | pd.Index | np.ndarray)
    if not is_list or not all(isinstance(name, str) for name in names):
        raise TypeError("exposures must be a list of the data's column names.")
    if not 0 < len(names) <= _MOST_EXPOSURES:
        raise ValueError(
            f"There must be from 1 to {_MOST_EXPOSURES} exposures, not {len(names):,}."
        )
    names = [name.strip() for name in names]
    name, times = collections.Counter(names).most_common(1)[0]
    if times > 1:
        raise ValueError(f"The exposure {name!r} is listed twice.")
    return names


def exposure_matrix(columns: Columns, names: Sequence[str]) -> np.ndarray:
    values = [as_numbers("The exposure", name, columns.values[name]) for name in names]
    for name, column in zip(names, values, strict=True):
        if not (finite := np.abs(column) < 1e100).all():
            row = int(finite.argmin())
            raise ValueError(
                f"The exposure {name!r} must be finite, but is {column[row]} in "
                f"{columns.row_name(row)}."
            )
    return np.column_stack(values)


def check_inputs(
    design: Design, outcome: Outcome, exposures: Sequence[str], id: str | None
) -> None:
    points, in_formula = exposure_matrix(design.columns, exposures), design.formula.columns()
    for name, column in zip(exposures, points.T, strict=True):
        if name in in_formula or name == id:
            raise ValueError(
                f"{name!r} is an exposure, so it cannot be in the formula or the id too."
            )
        if np.ptp(column) <= 1e-13 * np.abs(column).max():
            raise ValueError(f"The exposure {name!r} is constant, so it can have no effect.")
    is_gaussian, trials = outcome.family.name == "gaussian", outcome.trials
    if id and is_gaussian and pd.Series(design.columns.values[id]).is_unique:
        raise ValueError(
            f"Every row has its own {id!r}, so a random intercept would be only noise."
        )
    if is_gaussian and np.ptp(outcome.y) == 0:
        raise ValueError(f"The response {design.response.label} is constant.")
    if trials is not None and outcome.family.link == "probit" and (trials != 1).any():
        raise ValueError("Counts of successes need the logit link: family='binomial'.")
    if trials is not None and trials.sum() > _MOST_TRIALS:
        raise ValueError(
            f"There are {trials.sum():,.0f} trials, past the limit of {_MOST_TRIALS:,}."
        )


def model_of(
    design: Design, outcome: Outcome, prior: NormalPrior, options: dict[str, Any], units: Units
) -> MixtureModel:
    exposures, fields, id = options["exposures"], options["mixture_prior"], options["id"]
    matrix, link, unit = design.matrix, outcome.family.link, units.outcome
    order, sizes = np.arange(len(matrix)), np.zeros(0, dtype=int)
    if id is not None:
        clusters = pd.factorize(design.columns.values[id])[0]
        order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    basis = prior.orthogonal_basis(matrix)
    # The exposures' variances, if the coefficients' prior is to widen.
    variances = np.array(options.get("widening", []), dtype=float)
    return MixtureModel(
        points=exposure_matrix(design.columns, exposures)[order] / units.exposures,
        design=(matrix @ basis)[order] / unit,
        starts=np.append(0, np.cumsum(sizes)).astype(np.int64),
        link=link,
        shift=(matrix @ prior.mean + outcome.shift)[order] / unit,
        y=outcome.y[order] / unit,
        trials=outcome.trials_or_ones[order],
        order=order,
        prior=prior_table(fields, exposures, options["groups"]),
        noise=np.array([fields.get("sigma2_shape", 0.0), fields.get("sigma2_scale", 0.0)]),
        prior_mean=prior.mean,
        prior_root=prior.root,
        basis=basis,
        units=units,
        widening=Widening(_NOISE_PRECISIONS[link], variances, len(matrix)),
    )
