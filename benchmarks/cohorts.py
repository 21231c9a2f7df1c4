"""`kmr_mixture` on a simulated cohort with 10 exposures: time, memory and truth."""

import argparse
import resource
import time

import numpy as np
from measuring import machine, rank_of, timed

import covey


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--probit", action="store_true", help="with 9 subjects for every 40 rows")
    parser.add_argument("--rank", type=rank_of, default="auto", help='a number, "auto" or "exact"')
    parser.add_argument("--threshold", type=float, default=0.5, help="higher for rarer cases")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    cohort, rng = covey.datasets.mixture(arguments.rows, 10, seed=1), np.random.default_rng(2)
    data, options = cohort.data, {"rank": arguments.rank, "threads": arguments.threads, "seed": 1}
    if arguments.probit:
        subjects = np.arange(arguments.rows) % (arguments.rows * 9 // 40)
        noise = rng.normal(0, 0.7, arguments.rows)[subjects] + rng.normal(size=arguments.rows)
        utility = cohort.h + 0.02 * (data.age - 50) + 0.3 * data.male + noise
        data = data.assign(outcome=utility > arguments.threshold, subject=subjects)
        print(f"{data.outcome.mean():.1%} are cases.")
        options |= {"family": covey.binomial("probit"), "id": "subject"}
    covey.kmr_mixture("outcome ~ 1", data[:20], ["z1"], rank=8, progress=False)

    fit, seconds = timed(
        lambda: covey.kmr_mixture(
            "outcome ~ age + male", data, cohort.exposures, progress=False, **options
        ),
        time.perf_counter,
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(machine(), fit, f"{seconds:.0f} s and {peak:.0f} MB, at rank {fit.rank}", sep="\n")
    people = data[cohort.exposures][:201]
    found, truth = fit.contrast(people[1:], people.iloc[0]), cohort.h[1:201] - cohort.h[0]
    covered, error = (
        ((found.lower < truth) & (truth < found.upper)).mean(),
        (found["mean"] - truth).std(),
    )
    print(
        f"200 contrasts of h: {covered:.0%} covered, error {error:.3f}, true sd {truth.std():.2f}"
    )


if __name__ == "__main__":
    main()
