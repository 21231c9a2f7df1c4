"""`kmr_mixture` against kernelmix and R's bkmr: least bulk ESS per CPU second, on one core.

The table has an id, the outcome, 18 exposures and then covariates, as the NHANES pollutant study
does. The least ESS is over the coefficients, sigma2, lambda and each r. All have bkmr's priors, an
intercept and four chains, and warm-up is timed. The peers' runs are too short to converge.
"""

import argparse
import importlib.util
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import draws_of, least_ess, machine, median_seconds, timed, use_one_core

import covey


def covey_run(data, exposures, probit, seed, with_summaries):
    def fit(table, **options):
        family = covey.binomial("probit") if probit else "gaussian"
        options |= {"seed": seed, "threads": 1, "progress": False}
        return covey.kmr_mixture("y ~ .", table, exposures, family, **options)

    with warnings.catch_warnings(action="ignore"):  # Large enough to compile all that is used.
        fit(data[:300], ess=10).overall_risk()
    fitted, seconds = timed(lambda: fit(data))
    print(fitted.verdict, flush=True)
    if with_summaries:
        kinds = "overall_risk", "single_risk", "interaction_risk", "response_curves"
        spent = sum(timed(getattr(fitted, kind))[1] for kind in kinds)
        matrix = np.cov(np.random.default_rng(1).normal(size=(1003, 2000)))
        unit = median_seconds(lambda: np.linalg.cholesky(matrix), 30)
        for name, own in (("fit", seconds), ("summaries", spent)):
            print(f"The {name}: {own:.1f} s, or {own / unit:,.0f} Choleskys of 1,003 rows.")
    return draws_of(fitted), seconds


def kernelmix_run(data, exposures, probit, iterations):
    if not importlib.util.find_spec("kernelmix"):
        return None
    import kernelmix

    y, z, x = data["y"], data[exposures], data.drop(columns=["y", *exposures])
    start = {"r": np.full(len(exposures), 0.02), "lambda": 1.0}
    options = {
        "draws": iterations // 10,
        "warmup": iterations // 50,
        "selection": "component",
        "initial": start,
    }
    with warnings.catch_warnings(action="ignore"):
        fit, seconds = timed(
            lambda: kernelmix.fit(
                y, z, x, family="binomial" if probit else "gaussian", seed=1, **options
            )
        )
    parts = [fit.samples[name] for name in ("beta", "lambda", "r", *["sigma2"] * (not probit))]
    return np.concatenate([np.atleast_3d(part) for part in parts], axis=2), seconds


def bkmr_run(data, exposures, probit, iterations):
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        table, out = Path(folder, "data.csv"), Path(folder, "draws.bin")
        data.to_csv(table, index=False)
        script, family = (
            Path(__file__).with_name("mixture_peers.R"),
            "binomial" if probit else "gaussian",
        )
        subprocess.run(
            ["Rscript", script, family, str(iterations), table, out],
            check=True,
            capture_output=True,
        )
        if not out.exists():
            return None
        seconds, width = (numbers := np.fromfile(out))[:2]
    return numbers[2:].reshape(4, -1, int(width)), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--rows", type=int, default=450)
    parser.add_argument("--probit", action="store_true", help="split the outcome at its median")
    parser.add_argument(
        "--iterations", type=int, default=1000, help="of each bkmr chain; 0 for no peers"
    )
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    use_one_core()
    print(machine())
    data = pd.read_csv(arguments.path).iloc[: arguments.rows, 1:]
    data, exposures = data.rename(columns={data.columns[0]: "y"}), list(data.columns[1:19])
    if arguments.probit:
        data["y"] = 1 * (data.y > data.y.median())
    runs = {
        "Covey": covey_run(
            data, exposures, arguments.probit, arguments.seed, not arguments.iterations
        )
    }
    for name, run in (
        (("bkmr", bkmr_run), ("kernelmix", kernelmix_run)) if arguments.iterations else ()
    ):
        runs[name] = run(data, exposures, arguments.probit, arguments.iterations)
    found = {name: (least_ess(run[0]), run[1]) for name, run in runs.items() if run}
    table = pd.DataFrame(found, index=["ESS", "seconds"]).T.eval("rate = ESS / seconds")
    print(table.assign(lead=table.rate["Covey"] / table.rate).round(3).to_string())


if __name__ == "__main__":
    main()
