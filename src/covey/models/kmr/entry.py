"""`kmr`: from a formula, data and coordinates to a fit."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from covey.errors import check_choice, check_count
from covey.families.family import Family, as_family, binomial
from covey.formula.design import Design, build_design
from covey.gp.dense import check_dense_size, squared_distances
from covey.models.kmr import coordinates
from covey.models.kmr.fit import KmrFit
from covey.models.kmr.grid import build_grid
from covey.models.kmr.model import KernelPrior, Kmr, kernel_fields, kernel_prior
from covey.models.kmr.moves import warm_start
from covey.models.kmr.posterior import KmrPosterior
from covey.priors.coefficients import explicit_prior
from covey.results.describing import default_prior_of, outcome_of, prior_arrays, regression_options
from covey.results.extending import run_options
from covey.results.fit import warn_unless_converged
from covey.results.pooling import pooled
from covey.results.record import Record
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers, working
from covey.sampling.run import Run, sample
from covey.sampling.settings import Settings, checked_seed

_NAMES = ["sigma2_h", "phi"]
_MOST_COEFFICIENTS = 200
# The posterior leans on a bound if the nearest 5% of log phi's range holds this share of it.
_LEANING = 0.08


def kmr(
    formula: str,
    data: Any,
    Z: Any,
    family: str | Family = "binomial",
    *,
    z_kind: str = "auto",
    prior_mean: Any = None,
    prior_var: Any = None,
    prior_override: Mapping[str, Any] | None = None,
    ess: int = 1000,
    seed: int | None = None,
    threads: int | None = None,
    verbose: bool = False,
    progress: bool = True,
) -> KmrFit:
    """Kernel machine regression: logit p = X beta + h(Z), with a Gaussian process for h.

    h has the covariance ``sigma2_h * exp(-d**2 / phi**2)`` at a distance d between rows of `Z`.

    Parameters
    ----------
    formula, data
        As for `glm_cmcmc`, with a 0/1 response or ``cbind(successes, failures)``.
    Z
        An array or frame with a row for each row of `data`, or a list of its column names.
    family
        Only "binomial", with the logit link.
    z_kind
        "coclustering" gives an n x (n-1) matrix of probabilities its unit diagonal back;
        "coordinates" takes `Z` as it stands; "auto" tells them apart.
    prior_override
        Any of `sigma2_h_shape` (2), `sigma2_h_scale` (1), `phi_lower` and `phi_upper`.
    prior_mean, prior_var, ess, seed, threads, verbose, progress
        As for `glm_cmcmc`. Each row's h must reach `ess` too.
    """
    family, seed = as_family(family), checked_seed(seed)
    if family != binomial("logit"):
        raise ValueError(f"kmr fits only binomial('logit'), not {family}.")
    settings, fields = Settings(check_count("ess", ess), k=4), kernel_fields(prior_override)
    check_choice("z_kind", z_kind, coordinates.Z_KINDS)
    with working(threads, progress=progress, verbose=verbose) as workers:
        named = coordinates.column_names(Z)
        design = build_design(
            formula, data, workers, reserved=["iter", "chain", *_NAMES], also=named
        )
        rows, width = len(design.matrix) // design.imputations, len(design.names)
        check_dense_size(rows, "Add up the counts of rows that share their Z and predictors.")
        if width > _MOST_COEFFICIENTS:
            raise ValueError(f"kmr takes up to {_MOST_COEFFICIENTS} coefficients, not {width:,}.")
        settings.check_size(rows + width + 2, "auto", design.imputations)
        outcome = outcome_of(design, family)
        prior = explicit_prior(prior_mean, prior_var, design.names)
        prior = prior or default_prior_of(design, outcome, workers)
        options, records, hyperprior = regression_options(design, family, prior), [], None
        for number, part in enumerate(design.parts()):
            points, z_names, kind = _points(Z, z_kind, part)
            squares = squared_distances(points, points)
            np.fill_diagonal(squares, 0)
            hyperprior = hyperprior or kernel_prior(fields, squares)
            model = Kmr.of(part.matrix, outcome_of(part, family), prior, squares, hyperprior)
            run, node_phi = _sampled(model, settings, part_generator(seed, number), workers)
            own = {
                "seed": seed,
                "part": number,
                "z_kind": kind,
                "z_names": z_names,
                "kernel_prior": asdict(hyperprior),
            }
            own |= (
                options
                | run_options(run)
                | {"notes": _leaning(run.path[:, :, width + 1], hyperprior)}
            )
            arrays = prior_arrays(prior) | {"Z": points, "node_phi": node_phi}
            records.append(
                Record(
                    "kmr",
                    run.path,
                    run.iterations,
                    design.names + _NAMES,
                    run.convergence,
                    own,
                    arrays,
                )
            )
    fit = KmrFit(pooled(records, design.columns), design=design)
    warn_unless_converged(fit)
    return fit


def _sampled(
    model: Kmr, settings: Settings, rng: np.random.Generator, workers: Workers
) -> tuple[Run, np.ndarray]:
    """The run, and the phi of the node at which each draw was made."""
    posterior = KmrPosterior(model, build_grid(model, settings.ess, workers))
    start = warm_start(posterior, rng, workers)
    workers.progress.say(f"Move: {start.move.name}, on {len(posterior.grid.nodes)} values of phi.")
    run = sample(posterior, start, settings, rng, workers)
    return run, posterior.grid.node_phis(run.path[:, :, posterior.width + 1].ravel())


def _points(z: Any, z_kind: str, design: Design) -> tuple[np.ndarray, list[str], str]:
    """The used rows' coordinates, their columns' names if they have any, and their kind."""
    columns, names, square = design.columns, list(design.also), None
    if names:
        points = coordinates.from_columns(columns, names)
    else:
        points, names = coordinates.as_matrix(z, columns.index)
    if len(points) == len(columns.index):
        if z_kind == "coclustering":
            coordinates.check_finite(points, columns.whole(), names)
        square = coordinates.restored(points, z_kind)
        points = (points if square is None else square)[columns.positions(slice(None))].copy()
    elif z_kind == "coclustering":
        raise ValueError("With rows dropped, pass a co-clustering Z as an array, not by names.")
    coordinates.check_finite(points, columns, names)
    if (points == points[0]).all():
        raise ValueError("Z is the same in every row used, so h could only be a constant.")
    if square is None:
        return points, names, "coordinates"
    return points, names if len(names) == len(square) else [], "coclustering"


def _leaning(phi: np.ndarray, prior: KernelPrior) -> list[str]:
    low, high = prior.phi_lower or phi.min(), prior.phi_upper
    places = np.log(phi / low) / np.log(high / low)
    ends = [("upper", high, places > 0.95), ("lower", prior.phi_lower, places < 0.05)]
    return [
        f"phi leans on its {side} bound of {bound:.3g}, which so acts as prior information. "
        f"Try another phi_{side} to see whether it matters."
        for side, bound, near in ends
        if bound and near.mean() > _LEANING
    ]
