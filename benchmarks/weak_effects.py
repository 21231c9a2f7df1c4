"""How often a mixture's priors find a weak effect, and how often one that is not there.

Each study has 250 people and 10 exposures with correlations of 0.4. The posterior is by importance
sampling of r from its prior, with lambda on a grid, so that one set of decompositions serves all
the studies. An effect is found if the 95% interval of the overall risk, from the 25th to the 75th
percentile, leaves out 0.
"""

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

ROWS, EXPOSURES, STUDIES, DRAWS = 250, 10, 200, 2500
LAMBDAS = np.exp(np.arange(-9, 5.1, 0.5))
TRUTHS = ["spread", "one exposure", "none"]


def studies(rng):
    """The exposures, their quartiles, each study's outcomes, and what least squares finds."""
    z = 0.4**0.5 * rng.normal(size=(ROWS, 1)) + 0.6**0.5 * rng.normal(size=(ROWS, EXPOSURES))
    z = (z - z.mean(axis=0)) / z.std(axis=0)
    (low, high), x = np.quantile(z, [0.25, 0.75], axis=0), np.column_stack([np.ones(ROWS), z])
    contrast = np.append(0, high - low)
    error = (contrast @ np.linalg.solve(x.T @ x, contrast)) ** 0.5
    means = [2.5 * error * z.sum(axis=1) / contrast.sum(), 4 * z[:, 0] / ROWS**0.5, 0 * z[:, 0]]
    y = np.repeat(np.transpose(means), STUDIES, axis=1) + rng.normal(size=(ROWS, 3 * STUDIES))
    slopes, squares, *_ = np.linalg.lstsq(x, y)
    freedom = ROWS - EXPOSURES - 1
    scores = contrast @ slopes / (error * np.sqrt(squares / freedom))
    return z, low, high, y, np.abs(scores) > stats.t.isf(0.025, freedom)


def given_rates(z, low, high, y, rates):
    """By draw, lambda and study: the likelihood, and the chance that the overall risk is over 0."""
    centred = linalg.null_space(np.ones((1, ROWS)))
    y, squares = centred.T @ y, np.square(z[:, None] - z)
    logs, chances = np.zeros((2, len(rates), len(LAMBDAS), y.shape[1]), dtype=np.float32)
    for at, own in enumerate(rates):
        values, vectors = np.linalg.eigh(centred.T @ np.exp(-squares @ own) @ centred)
        kept, turned = 1 / (1 + LAMBDAS[:, None] * np.maximum(values, 0)), vectors.T @ y
        left = kept @ turned**2
        logs[at] = (np.log(kept).sum(axis=1)[:, None] - (ROWS - 1) * np.log(left)) / 2
        if own.any():
            across = np.exp(-((z - high) ** 2) @ own) - np.exp(-((z - low) ** 2) @ own)
            across = across @ centred @ vectors
            variances = 2 - 2 * np.exp(-((high - low) ** 2) @ own) - LAMBDAS * (kept @ across**2)
            scales = np.sqrt((variances / LAMBDAS)[:, None] * left / (ROWS - 1))
            chances[at] = special.stdtr(ROWS - 1, kept * across @ turned / scales)
    return np.exp(logs - logs.max(axis=(0, 1))), chances


def shares(likelihoods, chances, is_in, lambda_mean, inclusion_b):
    edges = np.concatenate([[0], np.sqrt(LAMBDAS[1:] * LAMBDAS[:-1]), [np.inf]])
    counts = is_in.sum(axis=1)
    of_sets = special.betaln(1 + counts, inclusion_b + EXPOSURES - counts)
    of_sets -= special.betaln(1 + counts, 1 + EXPOSURES - counts)
    prior = np.outer(np.exp(of_sets), np.diff(stats.expon.cdf(edges, scale=lambda_mean)))
    weights = likelihoods * prior[:, :, None].astype(np.float32)
    weights /= weights.sum(axis=(0, 1))
    above, by_draw = (weights * chances).sum(axis=(0, 1)), weights.sum(axis=1)
    empty, pips = by_draw[counts == 0].sum(axis=0), is_in.T @ by_draw
    found = by_truth((above > 0.975) | (1 - above - empty > 0.975))
    others = {"none: a PIP over 0.5": by_truth(pips.max(axis=0) > 0.5)["none"]}
    return found | others | {"spread: P(no exposure)": by_truth(empty)["spread"]}


def by_truth(values):
    return dict(zip(TRUTHS, np.reshape(values, (3, STUDIES)).mean(axis=1), strict=True))


def main():
    *study, by_least_squares = studies(rng := np.random.default_rng(1))
    table = {"least squares": by_truth(by_least_squares)}
    for selects, r_b in [(True, 100), (True, 1000), (False, 1000)]:
        is_in = rng.random((DRAWS, EXPOSURES)) < (rng.random((DRAWS, 1)) if selects else 1)
        found = given_rates(*study, is_in / rng.uniform(0, r_b, is_in.shape))
        for mean, b in [(10, 1), (1, 1), (0.1, 1), (10, 2)][: 3 + selects]:
            name = f"varsel {selects}, r_b {r_b}, lambda's mean and sd {mean}, inclusion_b {b}"
            table[name] = shares(*found, is_in, mean, b)
    print(pd.DataFrame(table).T.round(2).to_string())


if __name__ == "__main__":
    main()
