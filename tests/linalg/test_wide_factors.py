"""Formulas with wide factors keep codes, and give what their dense designs give."""

import contextlib

import formulaic
import numpy as np
import pandas as pd
import pytest
from designs import design
from truth import simulate

import covey
from covey.formula import coding
from covey.linalg.design_matrix import DesignMatrix

LEVELS = 26
OWN = " + ".join(f"d{level}" for level in range(1, LEVELS))
# With the entries that each row takes. Sum coding fills a row, so it alone stays dense.
RIGHTS = {
    "g": 1,
    "x + g + z": 1,
    "0 + g": 1,
    "0 + x + g + h": 1,
    "g * x": 2,
    "x:g": 1,
    "g / year": 2,
    "g * h": 2,
    "0 + h:g": 1,
    "x:g:h": 1,
    "g + bs(x, df=4):g": 5,
    "0 + g:poly(x, 2)": 2,
    "C(g, Treatment('g07')) + x": 1,
    "C(h, contr.sum) * g": 3,
    "C(g, contr.sum) + x": 0,
    f"x + {OWN}": 1,
}
each_formula = pytest.mark.parametrize("right", RIGHTS, ids=lambda right: right[:26])


def table(family=None, rows=1560):
    rng, row = np.random.default_rng(1), np.arange(rows)
    level, x = row % LEVELS, rng.uniform(-1, 1, rows)
    eta = 1 + 0.3 * x + rng.normal(0, 0.15, LEVELS)[level]
    columns = {"g": [f"g{n:02d}" for n in level], "h": np.array([*"uvw"])[row // LEVELS % 3]}
    columns |= {"x": x, "z": rng.normal(size=rows), "year": rng.uniform(2000, 2020, rows)}
    columns |= {f"d{n}": 1.0 * (level == n) for n in range(1, LEVELS)}
    return pd.DataFrame(columns | {"y": simulate(family or covey.gaussian(), eta, rng, 0.2)})


@contextlib.contextmanager
def without_codes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(coding, "_LEAST_SAVING", np.inf)
        patch.setattr(DesignMatrix, "compressed", lambda self: self)
        yield


@each_formula
def test_the_matrix_is_formulaics_and_keeps_codes(right):
    ours, theirs = design(f"y ~ {right}", table()), formulaic.model_matrix(right, table())
    assert ours.names == list(theirs.columns)
    np.testing.assert_allclose(ours.matrix.toarray(), theirs.to_numpy(float), atol=1e-13)
    assert ours.matrix.codes.shape[1] == RIGHTS[right]
    assert not RIGHTS[right] or ours.matrix.dense.shape[1] <= 4
    with without_codes():
        assert design(f"y ~ {right}", table()).matrix.is_dense


@each_formula
def test_predictions_are_formulaics_rows_times_the_draws(right):
    data = table()
    fit = covey.glm_cmcmc(f"y ~ {right}", data, ess=200, seed=1)
    draws, matrix = fit.draws[fit.coef().index].to_numpy(), formulaic.model_matrix(right, data)
    eta, some = draws @ matrix.to_numpy(float).T, [900, 3, 3, 52]
    for new, rows in [(None, slice(None)), (data.iloc[some], some), (data[:1], [0])]:
        found = fit.predict(new)
        np.testing.assert_allclose(found["mean"], eta.mean(axis=0)[rows], atol=1e-9)
        np.testing.assert_allclose(found["sd"], eta.std(axis=0)[rows], rtol=5e-3)


def assert_same_posterior(right, data, family, **options):
    def fitted():
        return covey.glm_cmcmc(f"y ~ {right}", data, family, ess=1000, seed=1, **options)

    coded = fitted()
    with without_codes():
        dense = fitted()
    assert (coded._model.design.matrix.is_dense, dense._model.design.matrix.is_dense) == (0, 1)
    assert coded.move == dense.move == options.get("move", dense.move)
    ours, theirs = (fit._specification.prior for fit in (coded, dense))
    assert np.abs(theirs.root @ (ours.mean - theirs.mean)).max() < 1e-6
    np.testing.assert_allclose(np.linalg.svd(ours.root @ np.linalg.inv(theirs.root))[1], 1, 1e-6)
    ours, theirs = coded.summary(), dense.summary()
    assert ((ours["mean"] - theirs["mean"]).abs() < 4 * np.hypot(ours.mcse, theirs.mcse)).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=4 / 1000**0.5)
    return coded, dense


@pytest.mark.parametrize(
    ("family", "move"),
    [
        *((covey.poisson(), move) for move in ("thinning", "independence", "hmc", "random_walk")),
        *((covey.binomial(link), "thinning") for link in ("logit", "probit")),
        (covey.gamma(), "thinning"),
        (covey.gamma(), "hmc"),
        (covey.gaussian(), "direct"),
        (covey.gaussian("log"), "independence"),
    ],
    ids=str,
)
def test_each_move_gives_the_dense_designs_posterior(family, move):
    assert_same_posterior("x + g + year", table(family), family, move=move)


@pytest.mark.parametrize("move", ["thinning", "hmc"])
@pytest.mark.parametrize(
    "right", ["0 + g", "g / year", "0 + g:poly(x, 2) + h", f"x + {OWN}"], ids=lambda r: r[:20]
)
def test_each_kind_of_term_gives_the_dense_designs_posterior(right, move):
    assert_same_posterior(right, table(covey.poisson()), "poisson", move=move)


def test_an_empty_cell_and_an_aliased_column_are_treated_as_in_the_dense_design():
    whole = table()
    is_left_out = (whole.g == "g03") & (whole.h == "v")
    for fit in assert_same_posterior("g * h + d5", whole[~is_left_out], "gaussian"):
        assert "aliased" in str(fit)
        with pytest.warns(covey.NotEstimableWarning):
            np.testing.assert_array_equal(fit.predict(whole)["mean"].isna(), is_left_out)
