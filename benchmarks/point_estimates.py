"""Covey's whole posterior against others' point estimates, on one core, with peak memory.

Each measurement has a process of its own, so that the peak is its own too.
"""

import argparse
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import cases
import pandas as pd
from measuring import machine, median_seconds, timed, use_one_core

import covey

CASES = [
    *("logit100x3", "logit1000x25", "fair", "randhie", "logit5000x300", "factor500"),
    *("logit100000x20", "logit100000x100", "logit1000000x5"),
    *(f"{family}1000000x20" for family in cases.FAMILIES),
]


def covey_fit(case):
    options = {"seed": 1, "threads": 1, "progress": False}
    return covey.glm_cmcmc(case.formula, case.data, case.family, **options).draws


def statsmodels_fit(case):
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    link = getattr(sm.families.links, case.family.link.title())()
    family = getattr(sm.families, case.family.name.title())(link)
    return smf.glm(case.formula, case.data, family=family).fit()


def glum_fit(case):
    from glum import GeneralizedLinearRegressor

    options = {"family": case.family.name, "link": case.family.link, "drop_first": True}
    return GeneralizedLinearRegressor(alpha=0, formula=case.formula, **options).fit(case.data)


FITS = {"Covey": covey_fit, "statsmodels": statsmodels_fit, "glum": glum_fit}


def measure(name, fitter):
    """Warm CPU seconds, then the process's peak memory and the frame's size, in MB."""
    use_one_core()
    case = cases.load(name)
    slow = timed(lambda: FITS[fitter](case))[1] > 3
    seconds = median_seconds(lambda: FITS[fitter](case), repeats=1 if slow else 7)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return seconds, peak / 1e6, case.data.memory_usage().sum() / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=cases.load.__doc__)
    parser.add_argument("--peers", nargs="*", choices=list(FITS)[1:], default=list(FITS)[1:])
    arguments = parser.parse_args()
    print(machine())
    rows, context = {}, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in arguments.cases:
            seconds, peak, frame = pool.submit(measure, name, "Covey").result()
            rows[name] = {"frame MB": frame, "Covey s": seconds, "Covey MB": peak}
            for peer in arguments.peers:
                if peer == "glum" and name.startswith("probit"):
                    continue  # glum has no probit link.
                theirs, peak, _ = pool.submit(measure, name, peer).result()
                rows[name] |= {
                    f"{peer} s": theirs,
                    f"{peer} MB": peak,
                    f"/ {peer}": seconds / theirs,
                }
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
