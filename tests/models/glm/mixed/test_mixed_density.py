"""A block's density against SciPy and a numerical Jacobian; its gradient against differences."""

import numpy as np
import pandas as pd
import pytest
from mixed_rigs import in_gibbs_blocks, inspected
from scipy import special, stats

import covey
from covey.models.glm.mixed.marginal import Marginal
from covey.models.glm.mixed.pattern import blocks_of
from covey.priors import cauchy, exponential, gamma, lkj, normal, student_t, uniform

pytestmark = pytest.mark.filterwarnings("ignore::covey.PriorWarning")

ALL_BOUNDED = {"Intercept": uniform(-1, 3), "x": gamma(2, 2)}


def table(rows=60):
    rng = np.random.default_rng(0)
    x, w, noise = rng.normal(size=(3, rows))
    g, h = rng.integers(5, size=(2, rows))
    eta = 0.5 * x + rng.normal(size=5)[g]
    share = special.expit(eta + noise)
    return pd.DataFrame(
        {"x": x + 1, "w": w, "g": g, "h": h, "f": rng.choice(["a", "b"], rows), "y": eta + noise}
        | {"share": share, "count": rng.binomial(12, share), "times": rng.integers(1, 4, rows)}
        | {"score": pd.Categorical(np.digitize(eta + noise, [-1, 0, 1]), ordered=True)}
    )


def scattered(block, population, count):
    """Points about the summit, all given the same other effects."""
    target = block.given(population[np.zeros(count, dtype=int)])
    points = target.points()[:1] + 0.2 * np.random.default_rng(1).normal(
        size=(count, block.dimension)
    )
    folded = block.sds.start + np.flatnonzero(block.sd_axes.folded)
    points[:, folded] = np.abs(points[:, folded])
    return target, points


def gradient_error(block, population):
    target, points = scattered(block, population, 19)
    changes = [
        target.log_density(points + step) - target.log_density(points - step)
        for step in 1e-5 * np.eye(block.dimension)
    ]
    found = target.with_gradient(points)[1]
    again = block.given(target.population(points)).points()
    return np.abs(found - np.transpose(changes) / 2e-5).max() / np.abs(found).max(), np.abs(
        again - points
    ).max()


@pytest.mark.parametrize("by_blocks", [False, True])
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x + (x + w + f | g) + (1 | h)", "gaussian", {}),
        ("y ~ f + s(x, by=f, k=5) + (x || g)", "gaussian", {"weights": "times"}),
        ("y ~ x + (1 | g / h)", "student_t", {"prior": cauchy(0, 1)}),
        ("y ~ x + w + (x | g) + (1 | h)", "gaussian", {"prior": {"x": exponential(1)}}),
        ("y > 0 ~ x + (1 | g) + (1 | h)", "binomial", {"prior": ALL_BOUNDED}),
        ("score ~ x + w + (1 | g) + (1 | h)", "ordinal", {"prior": {"w": uniform(1, 2)}}),
        ("exp(y) ~ x + (1 | g) + (0 + w | g)", "gamma", {"prior": {"sd": uniform(0.1, 3)}}),
        ("share ~ x + (1 | g) + (1 | h)", "beta", {"prior": {"sd": gamma(2, 2)}}),
        ("score ~ x + (w | g) + (1 | h)", "ordinal", {}),
        ("count ~ offset(w) + (1 | g) + s(x)", "negative_binomial", {}),
        ("cbind(count, 12 - count) ~ x + (1 | g) + (1 | h)", "beta_binomial", {}),
        ("y > 0 ~ x + (x | g) + (1 | h)", "binomial", {"prior": {"sd": student_t(3, 1, 1)}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_gradient_and_the_inverse_match_the_map(
    monkeypatch, formula, family, options, by_blocks
):
    if by_blocks:
        in_gibbs_blocks(monkeypatch)
    errors = inspected(monkeypatch, gradient_error, formula, table(), family, **options)
    assert (len(errors) > 1) == by_blocks
    assert np.max(errors) < 1e-6


@pytest.mark.parametrize("by_blocks", [False, True])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_density_is_the_posterior_with_its_jacobian(monkeypatch, family, by_blocks):
    data, is_linear = table(), family == "gaussian"
    prior = {"sd": cauchy(0, 2), "sd[w|g]": gamma(2, 3), "cor": lkj(1.5)}
    prior |= {"sigma": exponential(2)} if is_linear else {}

    def log_posterior(draw):
        beta, own, sds, cors, last, u, v = np.split(draw, np.cumsum([2, is_linear, 3, 3, 1, 15]))
        matrix = np.eye(3)
        matrix[np.triu_indices(3, 1)] = matrix[np.tril_indices(3, -1)] = cors
        u = u.reshape(5, 3)
        eta = (
            beta[0]
            + beta[1] * data.x
            + u[data.g, 0]
            + u[data.g, 1] * data.x
            + u[data.g, 2] * data.w
            + v[data.h]
        )
        if is_linear:
            total = (
                stats.norm.logpdf(data.y, eta, own**0.5).sum()
                - own[0] ** 0.5 / 2
                - np.log(own[0]) / 2
            )
        else:
            total = stats.poisson.logpmf(data["count"], np.exp(eta)).sum()
        total += stats.multivariate_normal.logpdf(u, cov=matrix * np.outer(sds, sds)).sum()
        total += stats.norm.logpdf(v, 0, last).sum() + stats.norm.logpdf(beta, 0, 2).sum()
        total += stats.cauchy.logpdf([*sds[:2], *last], 0, 2).sum() + stats.gamma.logpdf(
            sds[2], 2, scale=1 / 3
        )
        return total + 0.5 * np.linalg.slogdet(matrix)[1]

    def spread(block, population):
        target, points = scattered(block, population, block.dimension)
        own, gaps = slice(2 + is_linear, 9 + is_linear), []

        def reported(points):
            draws = target.parameters(points)
            draws[:, own] = block.model.variances.reported(draws[:, own])
            return draws

        steps = 1e-5 * np.eye(block.dimension)
        for point, draw, value in zip(
            points[:5], reported(points), target.log_density(points), strict=False
        ):
            slopes = (reported(point + steps) - reported(point - steps)) / 2e-5
            gaps.append(log_posterior(draw) + np.linalg.slogdet(slopes @ slopes.T)[1] / 2 - value)
        return np.ptp(gaps)

    if by_blocks:
        in_gibbs_blocks(monkeypatch)
    formula = f"{'y' if is_linear else 'count'} ~ x + (x + w | g) + (1 | h)"
    assert (
        max(inspected(monkeypatch, spread, formula, data, family, prior=prior, prior_var=4)) < 1e-5
    )


def test_a_linear_models_marginal_is_its_density_at_any_z(monkeypatch):
    def spread(block, population):
        target, points = scattered(block, population, 40)
        z, tails = np.split(points, [block.whitening.size], axis=1)
        gaps = target.log_density(points) + 0.5 * np.square(z).sum(axis=1)
        return np.ptp(gaps - Marginal(target).log_density(tails))

    formula, prior = "y ~ s(x) + offset(w) + (w | g) + (1 | h)", {"Intercept": normal(3, 1)}
    found = inspected(
        monkeypatch, spread, formula, table(), "gaussian", weights="times", prior=prior
    )
    assert found[0] < 1e-9


@pytest.mark.parametrize(
    ("terms", "blocks"),
    [
        ("(1 | a) + (1 | a:b) + (1 | few)", [[1, 0, 2]]),
        ("(1 | a) + (1 | c) + (1 | few)", [[0, 2], [1, 2]]),
    ],
)
def test_only_large_crossed_terms_take_turns(monkeypatch, terms, blocks):
    rng, found = np.random.default_rng(0), []
    sizes = {"a": 900, "b": 2, "c": 700, "few": 6}
    data = {name: rng.integers(size, size=6000) for name, size in sizes.items()}

    def watched(*given):
        found.extend(parts := blocks_of(*given))
        return parts

    monkeypatch.setattr("covey.models.glm.mixed.planning.blocks_of", watched)
    with pytest.warns(covey.ConvergenceWarning):
        covey.glm_cmcmc(f"y ~ {terms}", data | {"y": rng.normal(size=6000)}, it=8, seed=1)
    assert [numbers for numbers, _ in found] == blocks
