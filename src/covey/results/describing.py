"""What every regression derives from its design: its outcome, default prior and saved fields."""

from typing import Any

import numpy as np

from covey.families.checking import check_outcome
from covey.families.family import Family
from covey.families.outcome import Outcome
from covey.formula.design import Design
from covey.priors.coefficients import NormalPrior, default_prior
from covey.priors.triangle import Triangle, triangle_of
from covey.runtime.workers import Workers


def outcome_of(design: Design, family: Family) -> Outcome:
    response, row_name = design.response, design.columns.row_name
    return check_outcome(
        family, response.label, response.columns, response.levels, design.offset, row_name
    )


def regression_options(design: Design, family: Family, prior: NormalPrior) -> dict[str, Any]:
    """What `RegressionFit` reads from a record's options."""
    return {
        "formula": design.formula.text,
        "known_columns": design.formula.mentioned,
        "also": list(design.also),
        "family": family.name,
        "link": family.link,
        "coefficients": len(design.names),
        "n_dropped": design.rows_dropped,
        "success": design.response.success if family.name == "binomial" else None,
        "response": design.response.label,
        "prior": prior.description,
    }


def prior_arrays(prior: NormalPrior) -> dict[str, np.ndarray]:
    return {"prior_mean": prior.mean, "prior_root": prior.root}


def default_prior_of(
    design: Design, outcome: Outcome, workers: Workers, triangle: Triangle | None = None
) -> NormalPrior:
    has_intercept = not design.formula.terms[0]
    triangle = triangle or triangle_of(design.matrix, has_intercept, None, workers)
    centre = outcome.constant_predictor() * triangle.solve(triangle.ones)
    unit = _response_unit(design.matrix, outcome, centre, has_intercept)
    return default_prior(triangle, design.steps, centre, unit)


def _response_unit(
    matrix: np.ndarray, outcome: Outcome, centre: np.ndarray, has_intercept: bool
) -> float:
    """The units that the link gives to coefficients."""
    if outcome.family.link == "identity":
        fitted = centre[0] if has_intercept else matrix @ centre
        spread = np.sqrt(np.mean(np.square(outcome.y - outcome.shift - fitted)))
        return float(spread or outcome.y.std())
    if outcome.family.link == "inverse":
        return float(1 / np.quantile(np.abs(outcome.y[outcome.y != 0]), 0.1))
    return 1.0
