"""Full-pass logit fits on the GPU, on all CPU cores, and by NumPyro on the GPU, in wall seconds.

The smaller sizes show where the GPU starts to pay, which `backend="auto"` should follow.
"""

import os
import time

import cases
from glm_peers import numpyro_runs
from measuring import draws_of, least_ess, machine, timed

import covey
from covey.backends.dispatch import LEAST_GPU_COST

SIZES = [(10_000, 20), (100_000, 20), (300_000, 50), (1_000_000, 50)]


def rate(case, backend):
    options = {"move": "independence", "backend": backend, "seed": 1, "progress": False}
    for _ in range(2):
        fit, seconds = timed(
            lambda: covey.glm_cmcmc(case.formula, case.data, case.family, **options),
            time.perf_counter,
        )
    return least_ess(draws_of(fit)) / seconds


def main():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print(machine(), f"'auto' takes the GPU from a cost of {LEAST_GPU_COST:.0e}.", sep="\n")
    for rows, width in SIZES:
        case = cases.load(f"logit{rows}x{width}")
        on_gpu, on_cpu = rate(case, "cuda"), rate(case, "cpu")
        print(
            f"{rows:,} x {width} (cost {rows * (width + 12):.0e}): {on_gpu:,.0f} ESS/s on GPU, ",
            end="",
        )
        print(f"{on_gpu / on_cpu:.1f}x the CPU", flush=True)
    for label, draws, seconds in numpyro_runs(case, time.perf_counter):
        print(f"Covey on the GPU is {on_gpu * seconds / least_ess(draws):.1f}x {label}")


if __name__ == "__main__":
    main()
