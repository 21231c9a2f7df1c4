"""`cmcmc` and `inca` against emcee on a correlated normal: least bulk ESS per CPU second.

All get the same vectorised function and start scattered around the origin. emcee's time includes
its burn-in, the first fifth of its run.
"""

import emcee
import numpy as np
import pandas as pd
from measuring import draws_of, least_ess, machine, timed, use_one_core

import covey

EMCEE_MOVES = {"stretch": emcee.moves.StretchMove, "DE": emcee.moves.DEMove}


def correlated_normal(dimension):
    """Neighbours are correlated 0.9, and the sds run from 1 to 10."""
    places, sds = np.arange(dimension), np.geomspace(1, 10, dimension)
    precision = np.linalg.inv(0.9 ** np.abs(places[:, None] - places) * np.outer(sds, sds))
    return lambda points: -0.5 * (points @ precision * points).sum(axis=1)


def emcee_rate(density, dimension, walkers, move):
    sampler = emcee.EnsembleSampler(walkers, dimension, density, moves=move(), vectorize=True)
    start = np.random.default_rng(1).normal(size=(walkers, dimension))
    _, seconds = timed(lambda: sampler.run_mcmc(start, 100 * dimension, thin_by=2))
    return least_ess(sampler.get_chain(discard=20 * dimension).swapaxes(0, 1)) / seconds


def covey_rate(sampler, density, dimension, move):
    options = {"move": move, "seed": 1, "threads": 1, "progress": False}
    fit, seconds = timed(lambda: sampler(density, np.zeros(dimension), **options))
    return least_ess(draws_of(fit)[:, :: 1 + len(fit.draws) // 200_000]) / seconds


def main():
    use_one_core()
    print(machine())
    covey.cmcmc(correlated_normal(2), [0, 0])
    table = {}
    for dimension in (10, 50):
        density, rates = correlated_normal(dimension), {}
        for name, move in EMCEE_MOVES.items():
            tried = (emcee_rate(density, dimension, walkers, move) for walkers in (128, 512))
            rates[f"emcee ({name})"] = max(tried)
        best = max(rates.values())
        for sampler in (covey.cmcmc, covey.inca):
            for move in ("auto", "random_walk"):
                rates[f"{sampler.__name__} ({move})"] = covey_rate(
                    sampler, density, dimension, move
                )
        table[f"D = {dimension}"] = pd.Series(rates)
        table[f"lead at {dimension}"] = pd.Series(rates) / best
    print(pd.DataFrame(table).round(1).to_string())


if __name__ == "__main__":
    main()
