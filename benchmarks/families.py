"""Covey's further families and heavy-tailed priors on real tables: one core, warm, whole calls.

point:    the default call against statsmodels' fastest method that converges
samplers: least bulk ESS per CPU second against NumPyro and nutpie, on the same posterior
priors:   the time under each heavy-tailed prior on the slopes, over that under a normal one
"""

import argparse
import dataclasses
import time
import warnings

import family_tables
import numpy as np
import pandas as pd
from family_estimates import estimates, fastest_method, statsmodels_fit
from family_peers import PEERS
from family_posteriors import POSTERIORS
from measuring import draws_of, least_ess, machine, timed, use_one_core
from real_tables import covey_fit, least_seconds

import covey
from covey import priors

LINKED = {
    "logit": ("binomial", "logit"),
    "cloglog": ("binomial", "cloglog"),
    "ordinal_logit": ("ordinal", "logit"),
    "ordinal_probit": ("ordinal", "probit"),
}
PRIORS = {
    "normal": priors.normal(0, 2.5, autoscale=True),
    "student_t": priors.student_t(4, 0, 2.5, autoscale=True),
    "cauchy": priors.cauchy(0, 2.5, autoscale=True),
    "laplace": priors.laplace(0, 2.5, autoscale=True),
}


def covey_run(model, prior=None):
    """The fit and its warm CPU seconds; or, once the error is printed, None and NaN."""

    def call():
        if prior is None:
            fit = covey_fit(dataclasses.replace(model, family=family))
        else:
            options = {"prior": prior, "seed": 1, "threads": 1, "progress": False}
            fit = covey.glm_cmcmc(model.formula, model.data, family, **options)
        return fit, fit.draws

    try:
        name, link = LINKED.get(model.family, (model.family, None))
        family = getattr(covey, name)(link) if link else name
        timed(call)  # It may compile.
        (fit, _), seconds = least_seconds(call)
    except (AttributeError, NotImplementedError, TypeError, ValueError) as error:
        print(f"Covey fails on {model.family}, {model.name}: {error!r}", flush=True)
        return None, np.nan
    return fit, seconds


def move_of(fit):
    if fit is None:
        return "ERROR"
    return fit.move if fit.converged else f"{fit.move}, NOT CONVERGED"


def distance(draws, reference):
    """The largest of a posterior mean from statsmodels' estimate, in standard errors."""
    gaps = draws[reference.index].mean() - reference["estimate"]
    return (gaps.abs() / reference["se"]).max()


def mean_and_error(draws, names):
    """From (chains, draws, parameters), the means and their Monte Carlo errors."""
    from arviz_stats.base import array_stats

    errors = array_stats.mcse(np.moveaxis(draws, -1, 0), method="mean")
    return pd.Series(draws.mean(axis=(0, 1)), names), pd.Series(errors, names)


def against_point(model, _):
    fit, ours = covey_run(model)
    row = {"move": move_of(fit), "Covey ms": 1000 * ours}
    if (method := fastest_method(model)) is None:
        yield row | {"method": "NONE CONVERGES"}
        return
    result, theirs = least_seconds(lambda: statsmodels_fit(model, method))
    reference = estimates(model, result)
    row |= {"method": method, "statsmodels ms": 1000 * theirs, "ratio": ours / theirs}
    yield row | {"distance (se)": np.nan if fit is None else distance(fit.draws, reference)}


def against_samplers(model, arguments):
    posterior = POSTERIORS[model.family](model)
    fit, seconds = covey_run(model, posterior.prior())
    ess = np.nan if fit is None else least_ess(draws_of(fit))
    rate = ess / seconds
    yield {"sampler": f"Covey ({move_of(fit)})", "ESS": ess, "seconds": seconds, "ESS/s": rate}
    if fit is not None:
        our_mean, our_error = mean_and_error(draws_of(fit), fit.draws.columns[2:])
    if method := arguments.check and fastest_method(model):
        reference = estimates(model, statsmodels_fit(model, method))
    draws = arguments.draws or (4000 if len(model.data) < 10_000 else 500)
    for peer in arguments.peers:
        for run in PEERS[peer](posterior, arguments.warmup, draws):
            ess = least_ess(run.draws.to_numpy()[None])
            lead = rate * run.seconds / ess
            row = {"sampler": run.sampler, "ESS": ess, "seconds": run.seconds}
            row |= {"ESS/s": ess / run.seconds, "Covey's lead": lead}
            row |= {"if warm-up were free": lead * run.kept, "divergences": run.divergences}
            if fit is not None:
                mean, error = mean_and_error(run.draws.to_numpy()[None], run.draws.columns)
                gaps = (mean - our_mean).abs() / (error**2 + our_error**2) ** 0.5
                row["gap (MC errors)"] = gaps.max(skipna=False)
            if method:
                row["distance (se)"] = distance(run.draws, reference)
            yield row


def against_normal(model, _):
    runs = {name: covey_run(model, prior) for name, prior in PRIORS.items()}
    for name, (fit, seconds) in runs.items():
        row = {"prior": name, "move": move_of(fit), "Covey ms": 1000 * seconds}
        yield row | {"ratio": seconds / runs["normal"][1]}


COMPARISONS = {
    "point": (against_point, family_tables.TABLES),
    "samplers": (against_samplers, family_tables.TABLES),
    "priors": (against_normal, family_tables.PRIOR_TABLES),
}


def parsed():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    sizes, families = family_tables.SIZES, [*family_tables.TABLES, *family_tables.PRIOR_TABLES]
    parser.add_argument("comparison", choices=COMPARISONS)
    parser.add_argument("--families", nargs="+", choices=families)
    parser.add_argument("--sizes", nargs="+", choices=sizes, default=sizes)
    parser.add_argument("--tables", type=int, help="the most tables of each family and size")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--warmup", type=int, default=300, help="each peer's iterations of warm-up")
    parser.add_argument("--draws", type=int, help="each peer's; 4,000, or 500 on a large table")
    parser.add_argument("--check", action="store_true", help="hold the samplers to statsmodels")
    arguments = parser.parse_args()
    tables = COMPARISONS[arguments.comparison][1]
    if not set(arguments.families or ()) <= set(tables):
        parser.error(f"the families of {arguments.comparison} are {', '.join(tables)}")
    return arguments


def main():
    arguments = parsed()
    use_one_core()
    warnings.simplefilter("ignore")
    print(machine(), time.strftime("%Y-%m-%d"))
    compare, tables = COMPARISONS[arguments.comparison]
    rows = []
    for model in family_tables.models(
        tables, arguments.families, arguments.sizes, arguments.tables
    ):
        label = {"family": model.family, "table": model.name, "rows": len(model.data)}
        label["distinct"] = len(model.data.drop_duplicates())
        found = [label | row for row in compare(model, arguments)]
        rows += found
        if arguments.comparison == "samplers":  # It runs for minutes, so it prints as it goes.
            show(found)
    if arguments.comparison != "samplers":
        show(rows)


def show(rows):
    print(f"\n{pd.DataFrame(rows).round(3).to_string(index=False, na_rep='')}", flush=True)


if __name__ == "__main__":
    main()
