"""`kmr`: from a formula, data and coordinates to a fit."""

import functools
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from covey.errors import check_choice, check_count
from covey.families.family import Family, as_family, binomial
from covey.formula.design import Design, build_design
from covey.gp.dense import check_dense_size
from covey.gp.rank import MOST_FEATURES, MOST_RANK, checked_rank
from covey.models.kmr import coordinates
from covey.models.kmr.fit import KmrFit
from covey.models.kmr.grid import build_grid
from covey.models.kmr.locations import Locations
from covey.models.kmr.model import KernelPrior, Kmr, kernel_fields, kernel_prior
from covey.models.kmr.moves import warm_start
from covey.models.kmr.posterior import KmrPosterior
from covey.models.kmr.rank import low_rank
from covey.results.describing import outcome_of, prior_without_h, regression_fields
from covey.results.extending import run_options
from covey.results.fit import warn_unless_converged
from covey.results.pooling import pooled
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Runtime, Workers
from covey.sampling.run import sample
from covey.sampling.settings import Settings, checked_seed
from covey.storage.record import Record

_NAMES = ["sigma2_h", "phi", "sigma2_nugget"]
_MOST_COEFFICIENTS = 200
_MOST_LOW_RANK_ROWS = 500_000
# The posterior leans on a bound if the nearest 5% of log phi's range holds this share of it.
_LEANING = 0.08


def kmr(
    formula: str,
    data: Any,
    Z: Any,
    family: str | Family = "binomial",
    *,
    nugget: bool | str = "auto",
    z_kind: str = "auto",
    rank: int | str | None = None,
    prior_mean: Any = None,
    prior_var: Any = None,
    prior_override: Mapping[str, Any] | None = None,
    ess: int = 1000,
    seed: int | None = None,
    threads: int | None = None,
    verbose: bool = False,
    progress: bool = True,
) -> KmrFit:
    """Kernel machine regression: logit p = X beta + h(Z) + nugget, with a Gaussian process for h.

    h has the covariance ``sigma2_h * exp(-d**2 / phi**2)`` at a distance d between rows of `Z`.

    Parameters
    ----------
    formula, data
        As for `glm_cmcmc`, with a 0/1 response or ``cbind(successes, failures)``.
    Z
        An array or frame with a row for each row of `data`, or a list of its column names.
    family
        Only "binomial", with the logit link.
    nugget
        Whether each row also has an independent normal effect, of variance `sigma2_nugget`, so that
        overdispersion is not taken for a rough h. "auto" gives one to counts, but not to 0/1 rows.
    z_kind
        "coclustering" gives an n x (n-1) matrix of probabilities its unit diagonal back;
        "coordinates" takes `Z` as it stands; "auto" tells them apart.
    rank
        For coordinates: approximate h through this many knots, or through enough with "auto".
    prior_override
        Any of `sigma2_h_shape` (2), `sigma2_h_scale` (1), `phi_lower`, `phi_upper` and
        `nugget_sd_mean` (0.5).
    prior_mean, prior_var, ess, seed, threads, verbose, progress
        As for `glm_cmcmc`. h must reach `ess` too, at each row or knot.
    """
    family, seed = as_family(family), checked_seed(seed)
    if family != binomial("logit"):
        raise ValueError(f"kmr fits only binomial('logit'), not {family}.")
    settings, fields = Settings(check_count("ess", ess), k=4), kernel_fields(prior_override)
    check_choice("z_kind", z_kind, coordinates.Z_KINDS)
    if not isinstance(nugget, bool | np.bool_) and nugget != "auto":
        raise ValueError(f"nugget must be True, False or 'auto', not {nugget!r}.")
    rank = checked_rank(rank)
    runtime = Runtime(threads, progress)
    with runtime.working(verbose) as workers:
        named = coordinates.column_names(Z)
        design = build_design(
            formula,
            data,
            workers,
            reserved=["iter", "chain", *_NAMES],
            extra_columns=named,
            counts_events=True,
        )
        _check_size(design, rank, settings)
        outcome = outcome_of(design, family)
        has_counts = outcome.has_counts
        if nugget != "auto" and nugget and not has_counts:
            raise ValueError("A nugget needs counts: in 0/1 rows it would only rescale the rest.")
        prior, qr = prior_without_h(design, outcome, prior_mean, prior_var, workers)
        options, shared = regression_fields(design, family, qr, prior)
        records, hyperprior = [], None
        for number, part in enumerate(design.parts()):
            points, z_names, kind = _points(Z, z_kind, part)
            if rank and kind == "coclustering":
                raise ValueError(
                    "rank is for coordinates. Co-clustering probabilities give a kernel of full "
                    "rank, so leave rank out."
                )
            locations = Locations(points, points[:0] if rank else None)
            hyperprior = hyperprior or kernel_prior(fields, locations, bool(nugget) and has_counts)
            model = Kmr.of(part.matrix, outcome_of(part, family), prior, locations, hyperprior)
            rng = part_generator(seed, number)
            task = functools.partial(_sampled, model, design.names, rank, settings, rng, workers)
            record = workers.interruptibly(len(points), task)
            own = {"seed": seed, "part": number, "z_kind": kind, "z_names": z_names}
            own, arrays = own | options | record.options, shared | record.arrays
            records.append(replace(record, options=own, arrays=arrays))
    fit = KmrFit(pooled(records, design), runtime, design=design)
    warn_unless_converged(fit)
    return fit


def _check_size(design: Design, rank: int | str | None, settings: Settings) -> None:
    rows, width = len(design.matrix) // design.imputations, len(design.names)
    if width > _MOST_COEFFICIENTS:
        raise ValueError(f"kmr takes up to {_MOST_COEFFICIENTS} coefficients, not {width:,}.")
    if rank is None:
        advice = (
            "For coordinates, pass rank='auto' for a low-rank approximation with a measured "
            "error. Or add up the counts of rows that share their Z and predictors."
        )
        check_dense_size(rows, advice)
    elif rows > _MOST_LOW_RANK_ROWS:
        raise ValueError(f"kmr takes up to {_MOST_LOW_RANK_ROWS:,} rows at low rank, not {rows:,}.")
    elif isinstance(rank, int) and rows * (rank + width) > MOST_FEATURES:
        raise ValueError(
            f"rows x (rank + coefficients) is limited to {MOST_FEATURES:,}. Give a lower rank."
        )
    effects = min(rows, MOST_RANK if isinstance(rank, str) else rank or rows)
    settings.check_size(effects + width + 3, "auto", design.imputations)


def _sampled(
    model: Kmr,
    names: list[str],
    rank: int | str | None,
    settings: Settings,
    rng: np.random.Generator,
    workers: Workers,
) -> Record:
    """With the options and arrays that come of sampling."""
    options: dict[str, Any] = {"kernel_prior": asdict(model.prior)}
    arrays, notes = {"Z": model.locations.points}, []
    if rank is None:
        grid = build_grid(model, settings.ess, workers)
    else:
        found = low_rank(model, rank, settings.ess, workers)
        model, grid, notes = found.model, found.grid, found.notes
        options |= {"rank_error": found.error, "least_phi": model.least_phi * model.is_cut}
        arrays["knots"] = np.array(model.locations.knots)
    posterior = KmrPosterior(model, grid)
    start = warm_start(posterior, rng, workers)
    workers.progress.say(f"Move: {start.move.name}, on {len(grid.nodes)} values of phi.")
    run = sample(posterior, start, settings, rng, workers)
    phis = run.draws[:, :, posterior.width + 1]
    options |= run_options(run) | {"notes": _leaning(phis, model.prior) + notes}
    arrays["node_phi"], kind = grid.node_phis(phis.ravel()), "kmr_low_rank" if rank else "kmr"
    names = names + _NAMES[: 2 + (model.bands is not None)]
    return Record(kind, run.draws, run.iterations, names, run.convergence, options, arrays)


def _points(z: Any, z_kind: str, design: Design) -> tuple[np.ndarray, list[str], str]:
    """The used rows' coordinates, their columns' names if they have any, and their kind."""
    columns, names, square = design.columns, list(design.extra_columns), None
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
