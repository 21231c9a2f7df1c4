"""A GLM's log density against its gradient, and against its direct draws."""

from dataclasses import replace

import numpy as np
import pytest

import covey
from covey.backends.cpu import CpuLikelihood
from covey.families.base import Outcome
from covey.fixed_effects.collapsing import collapsed
from covey.fixed_effects.model import Glm
from covey.fixed_effects.newton import ModeSearch
from covey.fixed_effects.scale import Scale
from covey.formula.design import build_design
from covey.models.glm.linear import LinearPosterior
from covey.models.glm.posterior import ScaledPosterior
from covey.priors.scale import scale_priors
from covey.priors.vignette import explicit_prior
from covey.runtime.workers import working


def model_of(family, override, workers):
    rng = np.random.default_rng(1)
    data = {"y": rng.gamma(9, 0.3, 7), "x": rng.normal(size=7)}
    design = build_design("y ~ x", data, workers, reserved=[])
    outcome = Outcome(family, data["y"])
    scales = scale_priors(family.name, family.parameters, override, family.typical_scales(outcome))
    prior = explicit_prior(0.5, 0.3, design.names)
    model = Glm.of(collapsed(design, outcome, workers), prior, scales)
    return model, CpuLikelihood(model.matrix, model.rows, workers)


@pytest.mark.parametrize("planted", [False, True])
def test_direct_draws_satisfy_steins_identity_for_the_full_density(planted, monkeypatch):
    if planted:
        right = Scale.grid
        monkeypatch.setattr(
            Scale,
            "grid",
            lambda self, *given, **options: right(replace(self, rows=6), *given, **options),
        )
    with working() as workers:
        model, likelihood = model_of(covey.gaussian(), None, workers)
        linear = LinearPosterior.of(model)
        posterior = ScaledPosterior(likelihood, linear.laplace(), model)
        points = linear.draw_points(50_000, np.random.default_rng(2))
        gradients = posterior.with_gradient(points)[1]
    zeros = np.hstack([gradients, gradients * points + 1, gradients[:, :2] * points[:, 2:]])
    worst = np.abs(zeros.mean(axis=0) / zeros.std(axis=0)).max() * len(zeros) ** 0.5
    assert (worst > 4) == planted


@pytest.mark.parametrize(
    ("family", "override"),
    [
        (covey.gamma(), {"cv_prior": "uniform_cv", "cv_lower": 0.01, "cv_upper": 0.05}),
        (covey.gamma(), {"cv_prior": "half_cauchy_cv", "cv_upper": 1}),
        (covey.gaussian("log"), {"sigma_prior": "uniform_sigma2", "sigma2_upper": 2}),
        (covey.gaussian("inverse"), None),
    ],
)
def test_gradients_match_differences(family, override):
    points = np.random.default_rng(3).normal(size=(5, 3))
    with working() as workers:
        model, likelihood = model_of(family, override, workers)
        search = ModeSearch(model, likelihood, workers)
        laplace = search.mode(search.starting_point(family.constant_predictor(model.outcome)))
        posterior = ScaledPosterior(likelihood, laplace, model)
        changes = [
            posterior.log_density(points + step) - posterior.log_density(points - step)
            for step in 1e-5 * np.eye(3)
        ]
        gradients = posterior.with_gradient(points)[1]
    np.testing.assert_allclose(gradients, np.transpose(changes) / 2e-5, rtol=1e-5, atol=1e-6)
