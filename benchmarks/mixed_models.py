"""Covey's mixed models and smooths on real tables: one core, warm, whole default calls.

point:    against the point estimate of lme4, or of mgcv for a smooth
samplers: least bulk ESS per CPU second, effects included, against NumPyro and nutpie
insteval: as `point`, for 73,421 rows in 4,100 crossed levels
large:    wall time and peak memory for 500,000 simulated binary rows in 100,000 groups

All but the last need Rscript on the PATH, with lme4 2.0 or later and mgcv.
"""

import argparse
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import mixed_tables
import numpy as np
import pandas as pd
from families import covey_run, mean_and_error, move_of, show
from family_peers import PEERS
from measuring import draws_of, least_ess, machine, timed, use_one_core
from mixed_posteriors import MixedPosterior

import covey


def estimates_in_r(model):
    with tempfile.TemporaryDirectory() as folder:
        data, out = Path(folder, "data.csv"), Path(folder, "out.csv")
        model.data.to_csv(data, index=False)
        script = Path(__file__).with_name("mixed_peers.R")
        subprocess.run(["Rscript", script, model.family, model.formula, data, out], check=True)
        return pd.read_csv(out, index_col="name")


def distance(fit, reference):
    """The largest of a posterior mean from the estimate, in standard errors.

    mgcv has another basis, so a smooth is judged by its linear predictor at each row.
    """
    if reference["peer"].iloc[0] == "gam":
        means = fit.predict(scale="link")["mean"].to_numpy()
    else:
        as_in_r = fit.coef().rename(lambda name: re.sub(r"\[T\.|[][]", "", name))
        means = as_in_r.rename({"Intercept": "(Intercept)"})[reference.index].to_numpy()
    return np.max(np.abs(means - reference["estimate"]) / reference["se"])


def against_point(model, _):
    (fit, ours), reference = covey_run(model), estimates_in_r(model)
    peer, theirs = reference[["peer", "seconds"]].iloc[0]
    row = {"move": move_of(fit), "Covey ms": 1000 * ours, "peer": peer, "peer ms": 1000 * theirs}
    row["ratio"] = ours / theirs
    yield row | {"distance (se)": np.nan if fit is None else distance(fit, reference)}


def against_samplers(model, arguments):
    fit = covey.glm_cmcmc(model.formula, model.data, model.family, seed=1, progress=False)
    posteriors = {"centred": MixedPosterior(fit, True), "non-centred": MixedPosterior(fit, False)}
    fit, seconds = covey_run(model, posteriors["centred"].prior())
    if fit is None:
        return
    ours, names = draws_of(fit), fit.draws.columns[2:]
    ess = min(least_ess(ours), least_ess(fit._record.state.effects.swapaxes(0, 1)))
    rate, (our_mean, our_error) = ess / seconds, mean_and_error(ours, names)
    yield {"sampler": f"Covey ({move_of(fit)})", "ESS": ess, "seconds": seconds, "ESS/s": rate}
    for form, posterior in posteriors.items():
        for peer in arguments.peers:
            for run in PEERS[peer](posterior, arguments.warmup, arguments.draws):
                ess = least_ess(run.draws.to_numpy()[None])
                mean, error = mean_and_error(run.draws[names].to_numpy()[None], names)
                lead = rate * run.seconds / ess
                row = {"sampler": f"{run.sampler}, {form}", "ESS": ess, "seconds": run.seconds}
                row |= {"ESS/s": ess / run.seconds, "Covey's lead": lead}
                row |= {"if warm-up were free": lead * run.kept, "divergences": run.divergences}
                gaps = (mean - our_mean).abs() / np.hypot(error, our_error)
                yield row | {"gap (MC errors)": gaps.max(skipna=False)}


def peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB"


def large(threads):
    def call(model):
        return covey.glm_cmcmc(model.formula, model.data, model.family, seed=1, threads=threads)

    call(mixed_tables.simulated(5000, 1000))  # It may compile.
    model = mixed_tables.simulated()
    fit, seconds = timed(lambda: call(model), time.perf_counter)
    print(f"{fit}\n\n{seconds:.0f} s on {threads} threads, {peak_memory()}")


def conclude(table, is_point):
    """A table's lead is that over its best peer."""
    if is_point:
        values, what = table["ratio"].dropna(), "time over the peer's"
    else:
        values, what = table.groupby("table")["Covey's lead"].min().dropna(), "lead in ESS/s"
    worst = values.max() if is_point else values.min()
    print(
        f"\nCovey's {what}, on {len(values)} of {table['table'].nunique()} tables: geometric mean "
        f"{np.exp(np.log(values).mean()):.2f}, worst {worst:.2f}"
    )


def parsed():
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=layout)
    modes, names = (
        ["point", "samplers", "insteval", "large"],
        mixed_tables.TUNED | mixed_tables.FRESH,
    )
    parser.add_argument("comparison", choices=modes, nargs="?", default="point")
    parser.add_argument("--fresh", action="store_true", help="the tables that nothing is tuned to")
    parser.add_argument("--tables", nargs="+", choices=names, help="only these, of either list")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--warmup", type=int, default=500, help="each peer's iterations of warm-up")
    parser.add_argument("--draws", type=int, default=4000, help="each peer's")
    parser.add_argument("--threads", type=int, default=2, help="for the large table")
    arguments = parser.parse_args()
    if arguments.comparison != "large" and not shutil.which("Rscript"):
        parser.error("this needs Rscript on the PATH, with lme4 and mgcv")
    return arguments


def chosen_models(arguments):
    if arguments.comparison == "insteval":
        return mixed_tables.models(mixed_tables.INSTEVAL)
    if arguments.tables:
        return mixed_tables.models(mixed_tables.TUNED | mixed_tables.FRESH, arguments.tables)
    return mixed_tables.models(mixed_tables.FRESH if arguments.fresh else mixed_tables.TUNED)


def main():
    arguments = parsed()
    warnings.simplefilter("ignore")
    print(machine(), time.strftime("%Y-%m-%d"))
    if arguments.comparison == "large":
        large(arguments.threads)
        return
    use_one_core()
    rows, is_point = [], arguments.comparison != "samplers"
    for model in chosen_models(arguments):
        label = {"table": model.name, "family": model.family, "rows": len(model.data)}
        compare = against_point if is_point else against_samplers
        rows += (found := [label | row for row in compare(model, arguments)])
        if not is_point:  # It runs for minutes, so it prints as it goes.
            show(found)
    if is_point:
        show(rows)
    conclude(pd.DataFrame(rows), is_point)
    if arguments.comparison == "insteval":
        print(f"Covey's {peak_memory()}")


if __name__ == "__main__":
    main()
