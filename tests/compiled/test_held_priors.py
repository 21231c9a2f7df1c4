"""The compiled priors of held coefficients, and their steps, against SciPy and quadrature."""

import numpy as np
import pytest
from importance import TWINS
from scipy import special, stats

from covey.gp.held import standard_form
from covey.priors.coefficients import NormalPrior, Shaped

SHAPED = [name for name in TWINS if name != "normal"]


def held_form(*names):
    """Also the anchors and scales that take held values to coefficients."""
    parts = [Shaped(TWINS[name][0], np.array([at]), np.ones(1)) for at, name in enumerate(names)]
    unit = np.eye(len(names))
    prior, basis, held = standard_form(NormalPrior(0 * unit[0], unit, "", shaped=parts), unit)
    return held, prior.mean, basis.diagonal()


@pytest.mark.parametrize("name", SHAPED)
def test_densities_and_draws(name):
    (held, anchor, scale), twin = held_form(name), TWINS[name][1]
    values = np.append(twin.ppf([1e-5, 0.1, 0.5, 0.9, 1 - 1e-9]), [-40, 40])[:, None]
    found = held.log_densities((values - anchor) / scale) - held.log_totals - np.log(scale)
    np.testing.assert_allclose(found, twin.logpdf(values), atol=1e-8)
    draws = anchor + scale * held.draw(20_000, np.random.default_rng(1))[:, 0]
    assert stats.kstest(draws, twin.cdf).pvalue > 0.001


@pytest.mark.parametrize("names", [("spike", "gamma"), ("laplace", "uniform"), ("t", "cauchy")])
def test_a_walk_under_a_collinear_likelihood(names):
    (held, anchors, scales), rng = held_form(*names), np.random.default_rng(2)
    precision, peak = np.array([[4, 3.8], [3.8, 4]]), np.array([1.5, 0.3])
    drawn = np.column_stack([TWINS[name][1].rvs(400_000, random_state=rng) for name in names])
    shares = special.softmax(-0.5 * ((drawn - peak) @ precision * (drawn - peak)).sum(axis=1))
    likelihood = precision * np.outer(scales, scales), scales * (precision @ (peak - anchors))
    start = held.inside(np.zeros(2))
    found = anchors + scales * [held.walk(*likelihood, start, 400, rng) for _ in range(2000)]
    for own, truth in zip(found.T, drawn.T, strict=True):
        order = np.argsort(truth)
        places = np.interp(own, truth[order], np.cumsum(shares[order]))
        assert stats.kstest(places, "uniform").statistic < 0.045
