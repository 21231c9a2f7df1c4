"""A family's parameters that enter each row in their own way, such as theta: their marginals."""

from dataclasses import replace

import numpy as np

from covey.backends.dispatch import Likelihood
from covey.fixed_effects.laplace import Laplace, Marginal
from covey.fixed_effects.model import Glm
from covey.sampling.grid import Grid
from covey.sampling.warp import NODES, Warp

# How the coefficients' precision follows a parameter is judged on this many rows.
_SAMPLED_ROWS = 128
_FAR = 2.0 ** np.arange(2.5, 7.6, 0.5)
_FIRST_NODES = np.concatenate([-_FAR[::-1], np.arange(-4, 4.1, 0.5), _FAR])


def with_marginal(model: Glm, likelihood: Likelihood, at: Laplace, number: int) -> Laplace:
    """Move one parameter to the middle of its marginal, and stretch the basis to match."""
    parameter, prior = model.outcome.family.parameters[number], model.scale_priors[number]
    rows = np.linspace(0, len(model.matrix) - 1, min(len(model.matrix), _SAMPLED_ROWS)).astype(int)
    outcome = model.outcome[rows]
    eta = model.matrix[rows].times(at.centre) + outcome.shift
    now = outcome.derivatives(eta, *np.exp(at.extras))[1] + 1e-300

    def extras_at(axis: np.ndarray) -> np.ndarray:
        extras = np.tile(at.extras, (len(axis), 1))
        extras[:, number] = parameter.power * np.log(prior.scale(axis))
        return extras

    def log_ratios(axis: np.ndarray) -> np.ndarray:
        curvatures = outcome.derivatives(eta, *np.exp(extras_at(axis).T[:, :, None]))[1]
        return np.log((curvatures + 1e-300) / now).mean(axis=1)

    def fits(axis: np.ndarray) -> np.ndarray:
        return likelihood.values(np.hstack([np.tile(at.centre, (len(axis), 1)), extras_at(axis)]))

    def log_density(axis: np.ndarray) -> np.ndarray:
        return fits(axis) + prior.log_density(axis) + at.log_volume(np.exp(log_ratios(axis)))

    warp = Warp.to(Grid.refined(log_density, prior.axis_centre + _FIRST_NODES, tolerance=0.03))
    middle, logs = warp.values[:, len(NODES) // 2], log_ratios(warp.values[0])
    marginals, shift = list(at.marginals), logs[len(logs) // 2]
    marginals[number : number + 1] = [Marginal(warp, logs - shift)]
    moved = replace(at, extras=extras_at(middle)[0], marginals=marginals, fit=fits(middle)[0])
    return moved.reweighted(np.exp(shift))
