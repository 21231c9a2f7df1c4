"""A GLM with its priors settled: everything that defines the posterior."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from covey.backends.rows import Rows, rows_of
from covey.families.outcome import Outcome
from covey.formula.design import Design
from covey.models.glm.scale import Scale
from covey.priors.coefficients import NormalPrior, explicit_prior
from covey.priors.scale import ScalePrior, check_override, scale_prior
from covey.priors.triangle import Triangle, triangle_of
from covey.results.describing import default_prior_of
from covey.runtime.workers import Workers, row_blocks

# Outside these sizes the squares of a column, or of its coefficient, leave the range of float64.
_COLUMN_SIZES = (1e-100, 1e100)


@dataclass(frozen=True)
class Glm:
    """`triangle` projects the response on the scale of the link, where that is defined."""

    matrix: np.ndarray
    steps: np.ndarray
    outcome: Outcome
    triangle: Triangle
    prior: NormalPrior
    scale: Scale | None

    @property
    def dimension(self) -> int:
        return self.matrix.shape[1] + (self.scale is not None)

    @functools.cached_property
    def rows(self) -> Rows:
        return rows_of(self.outcome)

    @functools.cached_property
    def compact(self) -> np.ndarray | sparse.csr_array:
        """The design, without its zeros if factors with many levels have filled it with them."""
        rows, width = self.matrix.shape
        sample = self.matrix[:: 1 + rows // 500]
        if width < 24 or np.count_nonzero(sample) > 0.2 * sample.size:
            return self.matrix
        parts = [sparse.csr_array(self.matrix[block]) for block in row_blocks(rows, width)]
        return sparse.vstack(parts, format="csr")


def settle(
    design: Design,
    outcome: Outcome,
    prior_mean: Any,
    prior_var: Any,
    prior_override: Any,
    workers: Workers,
) -> Glm:
    label, family = design.response.label, outcome.family
    prior = explicit_prior(prior_mean, prior_var, design.names)
    scale = _scale(outcome, prior_override)
    if scale and (prior is None or scale.prior.is_default) and np.ptp(outcome.y) == 0:
        raise ValueError(f"The response {label} is constant, so it has no spread to estimate.")
    triangle = triangle_for(design, outcome, workers)
    _check_sizes(design, triangle)
    if (
        scale
        and scale.prior.lower == 0
        and _on_link_scale(outcome) is not None
        and triangle.fits_exactly
    ):
        stem = "sigma" if family.name == "gaussian" else "cv"
        raise ValueError(
            f"The predictors fit {label} exactly, so the posterior is improper: it piles up at no "
            "noise. Remove the predictor that repeats the response, or set a floor with "
            f"prior_override={{'{stem}_prior': 'uniform_{stem}', '{stem}_lower': ..., "
            f"'{stem}_upper': ...}}."
        )
    prior = prior or default_prior_of(design, outcome, workers, triangle)
    spare = len(outcome.y) - len(triangle.pivots)
    if (
        scale
        and family.link == "identity"
        and spare
        and triangle.residual > scale.prior.size * spare**0.5
        and scale.prior.is_default
    ):
        # Without an intercept, or with an offset, sigma can be far above the response's own sd.
        scale = replace(
            scale, prior=scale_prior("sigma", prior_override, triangle.residual / spare**0.5)
        )
    return Glm(design.matrix, design.steps, outcome, triangle, prior, scale)


def glm_of(
    design: Design,
    outcome: Outcome,
    prior: NormalPrior,
    scale_prior: ScalePrior | None,
    workers: Workers,
) -> Glm:
    """With priors that were settled earlier."""
    scale = Scale(outcome.family.name, len(outcome.y), scale_prior) if scale_prior else None
    return Glm(
        design.matrix, design.steps, outcome, triangle_for(design, outcome, workers), prior, scale
    )


def triangle_for(design: Design, outcome: Outcome, workers: Workers) -> Triangle:
    return triangle_of(design.matrix, not design.formula.terms[0], _on_link_scale(outcome), workers)


def _scale(outcome: Outcome, override: Any) -> Scale | None:
    name, rows = outcome.family.name, len(outcome.y)
    if name == "gamma":
        return Scale(name, rows, scale_prior("cv", override, 1.0))
    if name == "gaussian":
        spread = float(outcome.y.std(ddof=min(1, rows - 1)))
        return Scale(name, rows, scale_prior("sigma", override, spread))
    check_override(override, (), f"the {name} family")
    return None


def _on_link_scale(outcome: Outcome) -> np.ndarray | None:
    y, family = outcome.y, outcome.family
    if family.link == "identity":
        return y if outcome.offset is None else y - outcome.offset
    if family.name not in ("gaussian", "gamma"):
        return None
    linked = np.log(y) if family.link == "log" else 1 / y
    return linked - outcome.shift if np.isfinite(linked).all() else None


def _check_sizes(design: Design, triangle: Triangle) -> None:
    sizes = np.abs(triangle.factor).max(axis=0, initial=0)
    for at in np.flatnonzero(~((sizes > _COLUMN_SIZES[0]) & (sizes < _COLUMN_SIZES[1]))):
        size = np.abs(design.matrix[:, at]).max()
        if size and not _COLUMN_SIZES[0] < size < _COLUMN_SIZES[1]:
            raise ValueError(f"{design.names[at]} has values of size {size:.3g}. Rescale it.")
