"""Looks for an exposure whose effect is too wavy for chains that start smooth to come upon."""

import contextlib
import itertools
from dataclasses import replace

import numpy as np

from covey.compiled.spike_slab import log_prior
from covey.models.mixture.chain import responses_at
from covey.models.mixture.metropolis import factorise, marginal_of
from covey.models.mixture.model import MixtureModel
from covey.models.mixture.state import State, Tuning
from covey.runtime.workers import Workers

# Each is r times the exposure's variance.
_ROUGHNESS = (2.0, 15.0)
_LEAST_GAIN = 2.0


def initialised(
    model: MixtureModel, tuning: Tuning, states: list[State], workers: Workers
) -> list[State]:
    """The same states; or, if a rough effect fits better than the first of them, all with it."""
    first, groups = states[0], model.prior.group_of
    responses, thetas = responses_at(model, tuning, first), [first.theta]
    for exposure, roughness in itertools.product(range(len(groups)), _ROUGHNESS):
        theta = first.theta.copy()
        theta[:-2] *= (groups != groups[exposure]) | (groups < 0)
        theta[exposure], theta[-2] = roughness / tuning.table.variances[exposure], min(theta[-2], 1)
        thetas.append(theta)

    def log_density(theta: np.ndarray) -> float:
        with contextlib.suppress(np.linalg.LinAlgError):
            marginal = marginal_of(model, tuning, factorise(model, tuning, theta, responses))
            return marginal.integrated + log_prior(model.prior, theta)
        return -np.inf

    values = np.array(list(workers.map(log_density, thetas)))
    if not values.max() > values[0] + _LEAST_GAIN:
        return states
    return [replace(state, theta=thetas[values.argmax()]) for state in states]
