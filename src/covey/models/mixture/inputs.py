"""The inputs of a mixture model, checked, and the model built from them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from covey.compiled.spike_slab import Widening
from covey.families.base import Outcome
from covey.formula.design import Design
from covey.formula.splitting import intercept_column, summands, without
from covey.gp.held import standard_form
from covey.models.mixture.exposures import Mixture, kernel_matrix
from covey.models.mixture.model import MixtureModel, Units
from covey.models.mixture.priors import prior_table
from covey.terms.regression import Regression

# Each iteration draws a latent variable for every trial.
_MOST_TRIALS = 5_000_000


def formula_and_id(formula: str, id: str | None) -> tuple[str, str | None]:
    """`(1 | g)` leaves the formula for the id, so that both ways to ask give the very same fit."""
    if not (found := summands(formula)):
        return formula, id
    column = intercept_column(found[0])
    if column is None or len(found) > 1:
        refused = found[0] if column is None else found[1]
        raise ValueError(
            "kmr_mixture takes one random intercept, (1 | g), and no other group term or smooth, "
            f"such as {refused.text}. For a curve, write ns(x, df=4); or use glm_cmcmc."
        )
    if id is not None and id.strip() != column:
        raise ValueError(
            f"The formula has {found[0].text}, but id is {id!r}. kmr_mixture takes one random "
            "intercept, so keep one of them."
        )
    return without(formula, found[0]), column


def variances_of(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Along the first axis, as of the repeated rows."""
    if weights is None:
        return values.var(axis=0)
    return np.average(np.square(values - np.average(values, 0, weights)), 0, weights)


def check_inputs(design: Design, outcome: Outcome, mixture: Mixture) -> None:
    exposures, id, family, trials = mixture.exposures, mixture.id, outcome.family, outcome.trials
    points, formula = kernel_matrix(design, design.columns, mixture), design.formula
    taken = {*replace(formula, others={}).columns(), id, mixture.modifier}
    if mixture.modifier in (of_response := {*formula.response.columns}):
        raise ValueError(f"The modifier {mixture.modifier!r} is part of the response.")
    for name, column in zip(exposures, points.T[-len(exposures) :], strict=True):
        # One that is made of several columns, as by creatinine, may share some with the formula.
        own = {*(formula.others[name].columns if name in formula.others else [name])}
        if own <= taken or of_response <= own:
            raise ValueError(
                f"{name!r} is an exposure, so it cannot be in the formula, the id or the modifier "
                "too."
            )
        if np.ptp(column) <= 1e-13 * np.abs(column).max():
            raise ValueError(f"The exposure {name!r} is constant, so it can have no effect.")
    has_repeats = design.units > design.rows
    if (
        id
        and family.is_linear
        and not has_repeats
        and pd.Series(design.columns.values[id]).is_unique
    ):
        raise ValueError(
            f"Every row has its own {id!r}, so a random intercept would be only noise."
        )
    if family.is_linear and np.ptp(outcome.y) == 0:
        raise ValueError(f"The response {design.response.label} is constant.")
    if trials is not None and family.augmentation.fixed_weights and (trials != 1).any():
        raise ValueError("Counts of successes need the logit link: family='binomial'.")
    weights, latents = outcome.weights, family.augmentation
    if weights is not None and latents and latents.fixed_weights and (weights % 1).any():
        raise ValueError(
            f"survey_weights cannot go with the {family.link} link, which has latent values only "
            "for whole rows. Use the logit link: family='binomial'."
        )
    if (trials is not None or (latents and has_repeats)) and outcome.total(trials) > _MOST_TRIALS:
        raise ValueError(
            f"There are {outcome.total(trials):,.0f} trials, past the limit of {_MOST_TRIALS:,}."
        )


def model_of(table: Regression, mixture: Mixture, units: Units) -> MixtureModel:
    design, outcome, prior, own = table.design, table.outcome, table.prior, mixture.mixture_prior
    matrix, latents, id = design.matrix.toarray(), outcome.family.augmentation, mixture.id
    order, sizes, unit = np.arange(len(matrix)), np.zeros(0, dtype=int), units.outcome
    if id is not None:
        clusters = pd.factorize(design.columns.values[id])[0]
        order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    prior, basis, held = standard_form(prior, matrix, units.stated)
    weights = None if outcome.weights is None else outcome.weights[order]
    noise = [own.sigma2_shape or 0.0, own.sigma2_scale or 0.0]
    widening = len(basis) - len(np.union1d(units.stated, prior.shaped_columns))
    strength = latents.noise_precision if latents else 0.0
    trials = outcome.trials_or_ones[order] if latents and not latents.fixed_weights else None
    return MixtureModel(
        points=kernel_matrix(design, design.columns, mixture)[order] / units.exposures,
        design=(matrix @ basis)[order] / unit,
        starts=np.append(0, np.cumsum(sizes)).astype(np.int64),
        outcome=Outcome(outcome.family, outcome.y[order] / unit, trials, None, weights),
        shift=(matrix @ prior.mean + outcome.shift)[order] / unit,
        order=order,
        prior=prior_table(own, mixture.columns, mixture.groups),
        noise=np.array([1e-3, 1e-9 * outcome.y.var() / unit**2] if own.sigma else noise),
        prior_mean=prior.mean,
        basis=basis,
        units=units,
        widening=Widening(strength, units.widening, outcome.total(), widening),
        held=held,
        sigma_prior=own.sigma,
        dispersion_prior=own.dispersion,
        prior_only=table.prior_only,
    )
