"""`kmr_mixture` with rank="auto" against its dense fit, in Monte Carlo standard errors.

The table is as for mixture_samplers.py.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import machine, timed

import covey


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--ess", type=int, default=1000)
    arguments = parser.parse_args()
    data = pd.read_csv(arguments.path).iloc[:, 1:]
    formula, exposures, fits = f"{data.columns[0]} ~ .", list(data.columns[1:19]), []
    print(machine())
    for seed, rank in enumerate((None, "auto")):
        options = {"rank": rank, "ess": arguments.ess, "seed": seed, "progress": False}
        fit, seconds = timed(
            lambda options=options: covey.kmr_mixture(formula, data, exposures, **options),
            time.perf_counter,
        )
        print(f"Rank {fit.rank}: {seconds:.0f} s. {fit.verdict}", flush=True)
        fits.append(fit)

    dense, low = (fit.pips() for fit in fits)
    gaps = (low.pip - dense.pip).abs()
    errors = gaps / np.hypot(low.mcse, dense.mcse)
    print(f"PIPs differ by up to {gaps.max():.3f}, and {errors.max():.1f} standard errors.")
    dense, low = (fit.overall_risk().query("sd > 0") for fit in fits)
    errors = (low["mean"] - dense["mean"]).abs() / (dense["sd"] * (2 / arguments.ess) ** 0.5)
    ratios = low["sd"] / dense["sd"]
    print(f"Overall risks differ by up to {errors.max():.1f} standard errors at that ESS.")
    print(f"Their sds are {ratios.min():.2f} to {ratios.max():.2f} times the dense fit's.")


if __name__ == "__main__":
    main()
