"""The harness for moves: small ensembles start at exact draws, and must stay exact."""

import numpy as np
from scipy import special

from covey.sampling.target import gather


class Skewed:
    """Correlated logs of Gamma variables: skewed, with known moments and exact draws."""

    dimension, cost = 3, 1.0
    shapes = np.array([2.0, 5.0, 3.0])
    mixing = np.array([[1, 0, 0], [0.8, 1, 0], [-0.5, 0.3, 1]])
    unmixing = np.linalg.inv(mixing)

    def exact(self, count, rng):
        return np.log(rng.gamma(self.shapes, size=(count, 3))) @ self.mixing.T

    def with_gradient(self, points):
        logs = points @ self.unmixing.T
        return (self.shapes * logs - np.exp(logs)).sum(axis=1), (
            self.shapes - np.exp(logs)
        ) @ self.unmixing

    def log_density(self, points):
        return self.with_gradient(points)[0]

    def parameters(self, points):
        return points

    def zero_mean_statistics(self, points):
        centred = points @ self.unmixing.T - special.digamma(self.shapes)
        return np.concatenate([centred, centred**2 - special.polygamma(1, self.shapes)], axis=-1)


def worst_departure(move, target, particles=8, ensembles=1000, iterations=4):
    """The largest error of a moment after a few iterations, in standard errors."""
    rng, means, moved = np.random.default_rng(1), [], []
    with np.errstate(all="ignore"):
        for _ in range(ensembles):
            start = target.exact(particles, rng)
            end = gather(move.advance(target, start, iterations, rng)).draws[-1]
            means.append(target.zero_mean_statistics(end).mean(axis=0))
            moved.append((end != start).any(axis=1).mean())
    assert np.mean(moved) > 0.3
    return np.abs(np.mean(means, axis=0) / np.std(means, axis=0)).max() * ensembles**0.5
