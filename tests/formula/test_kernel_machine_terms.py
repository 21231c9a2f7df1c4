"""`(1 | g)` is a mixture's `id`, and a kernel machine takes no other group term or smooth."""

import re

import numpy as np
import pandas as pd
import pytest

import covey
from covey.models.mixture.inputs import formula_and_id

COHORT = covey.datasets.mixture(48, 3)
DATA = COHORT.data.assign(home=np.arange(48) // 4)


def fitted(formula, **options):
    return covey.kmr_mixture(formula, DATA, COHORT.exposures, ess=50, seed=1, **options)


def test_a_random_intercept_is_the_id(tmp_path):
    by_id = fitted("outcome ~ age", id="home")
    by_term = fitted("outcome ~ age + (1 | home)", checkpoint=tmp_path / "run.nc")
    resumed = fitted("outcome ~ age + (1 | home)", id="home", checkpoint=tmp_path / "run.nc")
    by_term.save(tmp_path / "fit.nc")
    for fit in (by_term, resumed, covey.load(tmp_path / "fit.nc")):
        pd.testing.assert_frame_equal(fit.draws, by_id.draws)
        pd.testing.assert_frame_equal(fit.predict(DATA[:5]), by_id.predict(DATA[:5]))


@pytest.mark.parametrize(
    ("formula", "rest", "id"),
    [
        ("y ~ (1|g)", "y ~ 1", "g"),
        ("y ~ (1 | factor(g)) + x", "y ~ x", "g"),
        ("y ~ (1 || g) - 1 + x", "y ~ - 1 + x", "g"),
        ("y ~ . + (1 | `the home`) + I(a | b)", "y ~ . + I(a | b)", "the home"),
    ],
)
def test_the_rest_of_the_formula_stays_as_written(formula, rest, id):
    assert formula_and_id(formula, None) == (rest, id)


def test_the_term_and_the_id_must_agree():
    with pytest.raises(ValueError, match=r"has \(1 \| home\), but id is 'age'"):
        fitted("outcome ~ (1 | home)", id="age")


@pytest.mark.parametrize("term", ["(x | g)", "(0 + x | g)", "(1 | a/b)", "(1|a:b)", "s(x, k=5)"])
@pytest.mark.parametrize("before", ["x", "(1 | h)"])
def test_a_mixture_refuses_any_other_by_name_before_reading_the_data(term, before):
    with pytest.raises(ValueError, match=f"kmr_mixture takes one.*such as {re.escape(term)}"):
        covey.kmr_mixture(f"y ~ {before} + {term}", None, ["z"])


@pytest.mark.parametrize("term", ["(1 | g)", "s(x)"])
def test_kmr_refuses_them_all(term):
    with pytest.raises(ValueError, match=f"kmr takes no.*such as {re.escape(term)}"):
        covey.kmr(f"y ~ x + {term}", None, ["z"])
