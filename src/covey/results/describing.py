"""What every regression derives from its design: its outcome, its prior and its saved fields."""

from typing import Any

import numpy as np

from covey.families.checking import check_outcome
from covey.families.family import Family
from covey.families.outcome import Outcome
from covey.fixed_effects.default_prior import under_default_prior
from covey.fixed_effects.model import qr_for
from covey.formula.design import Design
from covey.linalg.qr import QR
from covey.priors.coefficients import NormalPrior, explicit_prior
from covey.priors.ridge import Ridge
from covey.runtime.workers import Workers


def outcome_of(design: Design, family: Family) -> Outcome:
    response, row_name = design.response, design.columns.row_name
    return check_outcome(
        family, response.label, response.columns, response.levels, design.offset, row_name
    )


def prior_without_h(
    design: Design, outcome: Outcome, mean: Any, variance: Any, workers: Workers
) -> tuple[NormalPrior, QR]:
    """A kernel machine's coefficients get the prior that they would have in a GLM."""
    prior, qr = (
        explicit_prior(mean, variance, design.names),
        qr_for(design, outcome, workers),
    )
    return prior or under_default_prior(design, outcome, qr, None, workers)[0].prior, qr


def regression_fields(
    design: Design, family: Family, qr: QR, prior: NormalPrior
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """What `RegressionFit` reads from a record's options and arrays."""
    width, pivots = len(design.names), set(qr.pivots.tolist())
    undetermined = np.zeros((0, width))
    if width <= len(design.matrix) // design.imputations:
        undetermined = qr.null_directions()
    elif prior.is_default:  # With more columns than rows, predicting from the prior is the point.
        undetermined = Ridge(qr, design.sources).free
    options = {
        "formula": design.formula.text,
        "known_columns": design.formula.mentioned,
        "also": list(design.extra_columns),
        "family": family.name,
        "link": family.link,
        "coefficients": width,
        "n_dropped": design.rows_dropped,
        "n_unexposed": design.rows_unexposed,
        "success": design.response.success if family.name == "binomial" else None,
        "response": design.response.label,
        "prior": prior.description,
        "prior_is_default": prior.is_default,
        "aliased": [name for at, name in enumerate(design.names) if at not in pivots],
    }
    return options, {
        "prior_mean": prior.mean,
        "prior_root": prior.root,
        "undetermined": undetermined,
    }
