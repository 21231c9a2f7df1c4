"""`kmr` on simulated 0/1 outcomes over a square: time, memory and truth."""

import argparse
import resource
import time

import numpy as np
from measuring import machine, rank_of, timed
from scipy import special

import covey


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("--rank", type=rank_of, default="auto", help='a number, "auto" or "exact"')
    arguments, rng = parser.parse_args(), np.random.default_rng(1)
    z, x = rng.random((arguments.rows, 2)), rng.normal(size=arguments.rows)
    eta = -1 + 0.3 * x + np.sin(8 * z[:, 0]) * np.cos(6 * z[:, 1])
    data = {"y": rng.random(len(x)) < special.expit(eta), "x": x}
    options = {"rank": arguments.rank, "seed": 1, "progress": False}
    covey.kmr("y ~ x", {name: values[:50] for name, values in data.items()}, z[:50], **options)

    fit, seconds = timed(lambda: covey.kmr("y ~ x", data, z, **options), time.perf_counter)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(machine(), fit, f"{seconds:.1f} s and {peak:.0f} MB, at rank {fit.rank}", sep="\n")
    found = fit.predict(scale="link")
    print(f"{((found.lower < eta) & (eta < found.upper)).mean():.0%} of true log odds are covered.")


if __name__ == "__main__":
    main()
