"""The standard normal as a user's log density, and a check of draws from it."""

import numpy as np


def assert_standard_normal(standard):
    assert np.abs(standard.mean(axis=0)).max() < 4.2 / 4000**0.5
    assert np.abs(np.cov(standard.T) - np.eye(standard.shape[1])).max() < 4.2 * (2 / 3000) ** 0.5


def values(fit):
    return fit.draws.iloc[:, 2:].to_numpy()


def normal(points):
    return -0.5 * (points**2).sum(axis=1)
