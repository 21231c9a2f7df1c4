"""`predict`, `posterior_predict` and `loo` on distinct rows, beside NumPy's exp(X @ draws)."""

import argparse
import time
import tracemalloc

import cases
import numpy as np
from measuring import machine, timed, use_one_core

import covey

_SIMULATED_DRAWS = 300


def least_seconds(call, repeats):
    return min(timed(call, time.perf_counter)[1] for _ in range(repeats))


def measure(name, threads):
    case = cases.load(name)
    fit = covey.glm_cmcmc(
        case.formula, case.data, case.family, seed=1, threads=threads, progress=False
    )
    matrix, draws = case.matrix, fit.draws[fit.coef().index].to_numpy().T.copy()
    repeats = 3 if len(matrix) < 100_000 else 1

    def bare(size):
        for top in range(0, len(matrix), size):
            np.exp(matrix[top : top + size] @ draws)

    def loo():
        for cache in ("_by_importance", "_loos"):
            vars(fit).pop(cache, None)
        return fit.loo()

    unit, whole = (least_seconds(lambda size=size: bare(size), repeats) for size in (100, 30_000))
    print(
        f"{name}, {draws.shape[1]:,} draws: NumPy takes {whole:.2f} s on 30,000 rows at a time, "
        f"and {unit:.2f} s on 100"
    )
    for label, call in (("predict", fit.predict), ("loo", loo)):
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        seconds = least_seconds(call, repeats)
        print(f"  {label}: {seconds:.2f} s, {seconds / unit:.2f} times that, in {peak:.0f} MB")
    seconds = least_seconds(lambda: fit.posterior_predict(draws=_SIMULATED_DRAWS, seed=1), 2)
    print(f"  posterior_predict, {_SIMULATED_DRAWS} draws: {seconds:.2f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    default = [f"{family}30000x9" for family in cases.FAMILIES] + ["logit300000x9"]
    parser.add_argument("cases", nargs="*", default=default, help=cases.load.__doc__)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    if arguments.threads == 1:
        use_one_core()
    print(machine())
    for name in arguments.cases:
        measure(name, arguments.threads)


if __name__ == "__main__":
    main()
