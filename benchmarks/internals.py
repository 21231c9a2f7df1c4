"""The fused loop against a bare matrix product, the gain from a second thread, and start-up."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import cases
import numpy as np
from measuring import machine, median_seconds, timed

import covey
from covey.backends.cpu import CpuLikelihood
from covey.families.base import Outcome
from covey.linalg.design_matrix import DesignMatrix
from covey.runtime.workers import working

SMALL_DATA = (
    "import numpy as np, pandas as pd; rng = np.random.default_rng(0); x = rng.normal(size=100); "
    "data = pd.DataFrame({'x': x, 'y': 1 * (rng.logistic(size=100) < x)}); "
)
SMALL_FITS = {
    "Covey": "import covey; covey.glm_cmcmc('y ~ x', data, 'binomial')",
    "statsmodels": "import statsmodels.formula.api as smf; smf.logit('y ~ x', data).fit(disp=0)",
}


def fused_loop():
    case, particles = cases.load("logit24000x10"), np.random.default_rng(0).normal(size=(128, 10))
    matrix, outcome = case.matrix, Outcome(case.family, case.data["y"].to_numpy(float))
    columns, cells = np.ascontiguousarray(particles.T), len(matrix) * len(particles)

    def bare(tile):
        """In tiles whose result stays in cache, which is the product at its fastest."""
        out, tiles = np.empty((tile, len(particles))), matrix.reshape(-1, tile, 10)
        return median_seconds(lambda: [np.dot(rows, columns, out) for rows in tiles], 41)

    with working(1) as workers:
        likelihood = CpuLikelihood(DesignMatrix.of(matrix), outcome.packed(), workers)
        fused = median_seconds(lambda: likelihood.values(particles), 41)
        product = min(bare(tile) for tile in (100, 200, 400, 1000, 24000))
    print(
        f"Logit loop at p = 10: {fused / cells * 1e9:.2f} ns for a row and particle; the bare "
        f"product takes {product / cells * 1e9:.2f} ns. Ratio {fused / product:.2f}."
    )


def threads(name, move="auto"):
    case = cases.load(name)

    def seconds(count):
        options = {"move": move, "threads": count, "seed": 1, "progress": False}
        return median_seconds(
            lambda: covey.glm_cmcmc(case.formula, case.data, case.family, **options),
            repeats=3,
            clock=time.perf_counter,
        )

    one, two = seconds(1), seconds(2)
    print(
        f"{name}, move={move!r}: {one:.3f} s on one thread, {two:.3f} s on two: {one / two:.2f}x."
    )


def start_up():
    def seconds(name, **variables):
        """With bytecode cached, as it is for an installed package."""
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | variables
        command = [sys.executable, "-c", SMALL_DATA + SMALL_FITS[name]]
        return timed(
            lambda: subprocess.run(command, env=environment, check=True), time.perf_counter
        )[1]

    rounds = [[seconds(name) for name in SMALL_FITS] for _ in range(8)][1:]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    with tempfile.TemporaryDirectory() as empty:
        first = seconds("Covey", NUMBA_CACHE_DIR=empty)
    print(
        f"New process and a small fit: Covey {ours:.2f} s, statsmodels {theirs:.2f} s. "
        f"First ever: {first:.2f} s."
    )


if __name__ == "__main__":
    print(machine())
    fused_loop()
    threads("logit100000x20", "independence")
    for name in ("logit100000x20", "logit5000x300", "factor2000x1000000", "logit10000000x20"):
        threads(name)
    start_up()
