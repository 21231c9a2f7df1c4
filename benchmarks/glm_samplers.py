"""Least bulk ESS per CPU second of Covey and its peers, on one core, and the README's chart."""

import argparse
import statistics
from pathlib import Path

import cases
import numpy as np
import pandas as pd
from glm_peers import PEERS
from measuring import draws_of, least_ess, machine, median_seconds, timed, use_one_core
from point_estimates import statsmodels_fit

import covey

CASES = ["logit100x3", "logit1000x25", "fair", "randhie"]


def covey_run(case):
    """The whole default call, table of draws included: the median of several seeds."""

    def fit(seed):
        fitted = covey.glm_cmcmc(
            case.formula, case.data, case.family, seed=seed, threads=1, progress=False
        )
        return fitted, fitted.draws

    slow = timed(lambda: fit(0))[1] > 5
    runs = []
    for seed in range(1, 4 if slow else 10):
        (fitted, _), seconds = timed(lambda: fit(seed))  # noqa: B023
        runs.append((least_ess(draws_of(fitted)), seconds))
    middle = statistics.median_low(ess / seconds for ess, seconds in runs)
    return draws_of(fitted), *next(run for run in runs if run[0] / run[1] == middle)


def compare(case, peers):
    ours, ess, seconds = covey_run(case)
    rows = [("Covey", ess, seconds, 0.0)]
    mean, sd = ours.mean(axis=(0, 1))[1:], ours.std(axis=(0, 1))[1:]
    for peer in peers:
        for label, draws, seconds in PEERS[peer](case):
            gap = np.abs(draws.mean(axis=(0, 1))[1:] - mean) / sd
            rows.append((label, least_ess(draws), seconds, gap.max()))
    table = pd.DataFrame(rows, columns=["sampler", "ESS", "seconds", "largest gap in means (sd)"])
    table["ESS/s"] = table["ESS"] / table["seconds"]
    table["Covey's lead"] = table["ESS/s"][0] / table["ESS/s"]
    return table


def draw_chart(tables, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(
        len(tables), sharex=True, figsize=(7, 1.45 * len(tables)), layout="constrained"
    )
    for ax, (title, table) in zip(np.atleast_1d(axes), tables.items(), strict=True):
        best = table.groupby(table["sampler"].str.replace(r" \(.*", "", regex=True))["ESS/s"].max()
        best = best.sort_values()
        colours = ["#1f5fa8" if name == "Covey" else "#a9a9a9" for name in best.index]
        ax.bar_label(ax.barh(best.index, best, color=colours), fmt="{:,.0f}", padding=3)
        ax.set_title(title, loc="left", fontsize=10, fontweight="bold")
        ax.spines[["top", "right"]].set_visible(False)
    ax.set(xscale="log", xlim=(10, 4e6), xlabel="Effective draws per CPU second (log scale)")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=cases.load.__doc__)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    arguments = parser.parse_args()
    use_one_core()
    print(machine())
    tables = {}
    for case in map(cases.load, arguments.cases):
        rows, width = case.matrix.shape
        source = case.name if case.name.isalpha() else "simulated"
        title = f"{case.family.name}, {rows:,} x {width} ({source})"
        tables[title] = compare(case, arguments.peers)
        print(f"\n{title}\n{tables[title].round(3).to_string(index=False)}")
        point = median_seconds(lambda: statsmodels_fit(case), repeats=3)  # noqa: B023
        print(f"statsmodels' point estimate: {point:.3f} s", flush=True)
    if arguments.chart:
        draw_chart(tables, arguments.chart)


if __name__ == "__main__":
    main()
