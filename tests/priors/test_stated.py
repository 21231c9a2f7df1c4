"""What `prior=` names, seen in the prior's own draws and in the printout."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import covey
from covey.priors import (
    cauchy,
    dirichlet,
    exponential,
    gamma,
    laplace,
    lkj,
    normal,
    student_t,
    uniform,
)

RNG = np.random.default_rng(1)
DATA = pd.DataFrame({"x": RNG.normal(50, 10, 90), "g": np.resize(["a", "b", "c"], 90)})
DATA = DATA.assign(y=RNG.normal(DATA.x, 20), n=RNG.integers(1, 4, 90), score=RNG.integers(1, 5, 90))


def drawn(prior, formula="y ~ x * g", family="gaussian", data=DATA, **options):
    return covey.glm_cmcmc(formula, data, family, prior=prior, prior_only=True, seed=1, **options)


def assert_follows(draws, twin):
    assert stats.kstest(draws, twin.cdf).pvalue > 0.001


def printed(fit):
    return " ".join(str(fit).split())


def test_each_key_reaches_its_parameters():
    prior = {
        "Intercept": cauchy(3, 2),
        "x": gamma(2, 5),
        "g": laplace(1, 2),
        "sigma": uniform(1, 4),
    }
    fit = drawn(prior | {"g[T.b] : x": student_t(3, 0, 2), "slopes": exponential(0.5)})
    twins = {
        "x": stats.gamma(2, scale=0.2),
        "g[T.b]": stats.laplace(1, 2),
        "g[T.c]": stats.laplace(1, 2),
    }
    for name, twin in (
        twins | {"x:g[T.b]": stats.t(3, 0, 2), "x:g[T.c]": stats.expon(0, 0.5)}
    ).items():
        assert_follows(fit.draws[name], twin)
    assert_follows(fit.draws["sigma2"] ** 0.5, stats.uniform(1, 3))
    b, c = DATA.g == "b", DATA.g == "c"
    means = [1, DATA.x.mean(), b.mean(), c.mean(), (DATA.x * b).mean(), (DATA.x * c).mean()]
    assert_follows(fit.draws[fit.coef().index] @ means, stats.cauchy(3, 2))
    for line in [
        "Intercept, at the predictors' means, cauchy(3, 2)",
        "g laplace(1, 2)",
        "other slopes exponential(mean=0.5)",
        "sigma uniform(1, 4)",
        "from the prior alone",
    ]:
        assert line in printed(fit)


def test_what_is_not_named_keeps_its_default():
    default, fit = drawn(None), drawn({"g": normal(0, 1e-3)})
    for name in ("x", "x:g[T.b]", "sigma2"):
        assert stats.ks_2samp(fit.draws[name], default.draws[name][::-1]).pvalue > 0.001
    levels = [one.predict(scale="link").mean()["mean"] for one in (fit, default)]
    assert levels == pytest.approx([DATA.y.mean()] * 2, abs=4 * 10 * DATA.y.std() / 60)
    assert "other coefficients normal on the linear predictor" in printed(fit)
    assert "sigma exponential" in printed(fit)


@pytest.mark.parametrize(("family", "unit"), [("gaussian", None), ("gamma", 1)])
def test_autoscale_reads_the_scale_per_weighted_sd(family, unit):
    whole = DATA.loc[DATA.index.repeat(DATA.n)]
    unit, prior = unit or whole.y.abs().std(), student_t(5, 1, 2, autoscale=True)
    fit = drawn({"slopes": prior, "Intercept": prior}, "abs(y) ~ x", family, weights="n")
    assert_follows(fit.draws["x"], stats.t(5, 1, 2 * unit / whole.x.std()))
    assert_follows(fit.draws.Intercept + fit.draws.x * whole.x.mean(), stats.t(5, 1, 2 * unit))
    assert f"a scale of {2 * unit / whole.x.std():.3g}" in printed(fit)


def test_a_positive_parameters_prior_is_cut_off_at_its_bound():
    fit = drawn({"sigma": normal(0, 2, autoscale=True), "nu": normal(2, 3)}, family="student_t")
    assert_follows(fit.draws["sigma2"] ** 0.5, stats.halfnorm(0, 2 * DATA.y.std()))
    assert_follows(fit.draws["nu"], stats.truncnorm(-1 / 3, np.inf, 2, 3))
    assert "nu normal(2, 3), cut off below 1" in printed(fit)


@pytest.mark.parametrize("concentration", [None, [1, 5, 2, 0.5]])
def test_the_cuts_prior_is_on_the_probabilities_at_the_means(concentration):
    prior = {"x": normal(0, 1)} | ({"cut": dirichlet(concentration)} if concentration else {})
    draws = drawn(prior, "score ~ x", "ordinal").draws
    below = special.expit(draws.filter(like="cut").sub(draws.x * DATA.x.mean(), axis=0))
    counts = concentration or [1] * 4
    for shares, count in zip(np.diff(below, prepend=0, append=1).T, counts, strict=True):
        assert_follows(shares, stats.beta(count, sum(counts) - count))


def test_a_term_may_be_called_cut():
    data = DATA.rename(columns={"g": "cut"})
    assert_follows(
        drawn({"cut": normal(0, 3)}, "score ~ cut", "ordinal", data).draws["cut[T.b]"],
        stats.norm(0, 3),
    )
    assert "cuts dirichlet(2)" in printed(
        drawn({"cut": dirichlet(2)}, "score ~ cut", "ordinal", data)
    )


def test_prior_var_combines_with_a_prior_that_names_no_coefficient():
    draws = drawn({"sigma": exponential(3)}, prior_mean=1, prior_var=4).draws
    assert_follows(draws["Intercept"], stats.norm(1, 2))
    assert_follows(draws["sigma2"] ** 0.5, stats.expon(0, 3))


def test_a_prior_alone_predicts_plots_saves_and_extends(tmp_path):
    drawn({"Intercept": normal(0, 1), "x": normal(0, 0.1)}, "score > 2 ~ x", "binomial").save(
        tmp_path / "fit.nc"
    )
    fit = covey.load(tmp_path / "fit.nc").extend(ess=9000)
    assert fit.predict({"x": [DATA.x.mean() + 10]}, "link")["sd"][0] == pytest.approx(
        2**0.5, rel=0.04
    )
    assert fit.posterior_predict(seed=1).mean() == pytest.approx(0.5, abs=0.02)
    assert fit.plot("check").get_legend()
    with pytest.raises(ValueError, match="prior_only=True"):
        fit.loo()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"prior": {"X": normal(0, 1)}},
            "names 'X', a key that this model does not have. Did you mean 'x'? "
            "Its keys are 'slopes', 'sigma', 'Intercept', 'x', 'g'",
        ),
        ({"prior": {"sigma2": normal(0, 1)}}, "Did you mean 'sigma'?"),
        ({"prior": {"b": normal(0, 1)}}, "Did you mean 'slopes'?"),
        ({"family": "student"}, "Covey calls the family 'student' 'student_t'"),
        ({"prior": {"theta": normal(0, 1)}}, "names 'theta'"),
        ({"prior": {"sd": exponential(1)}}, "names 'sd'"),
        (
            {"prior": {"g": normal(0, 1), "g[T.c]": normal(0, 2)}},
            "'g[T.c]' two priors, by 'g' and by 'g[T.c]'",
        ),
        ({"prior": normal(0, 1), "prior_var": 1}, "prior_var and prior both give 'x' a prior"),
        (
            {"prior": {"sigma": exponential(1)}, "prior_override": {"sigma_upper": 2}},
            "both give sigma a prior",
        ),
        ({"prior": {"sigma": uniform(-2, -1)}}, "all but wholly below"),
        ({"prior": lkj(2)}, "lkj(2) is no prior for 'a slope'"),
        ({"prior": {"sigma": dirichlet(1)}}, "no prior for 'sigma'"),
        ({"prior": {"x": 1.0}}, "prior['x'] must be a distribution"),
        ({"prior": covey.gamma()}, "prior must be a distribution of covey.priors"),
        ({"prior": cauchy(0, 1), "move": "direct"}, "needs normal priors"),
        ({"prior_only": "yes"}, "prior_only must be True or False"),
    ],
)
def test_a_bad_prior_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=re.escape(message)):
        covey.glm_cmcmc("y ~ x + g", DATA, **options)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (normal, (0, -1), "normal's sd must be positive"),
        (normal, (np.nan, 1), "normal's mean must be finite"),
        (student_t, (0.5, 0, 1), "df must be at least 1"),
        (gamma, (1, 0), "rate must be positive"),
        (uniform, (2, 2), "lower must be below"),
        (dirichlet, ([1, 0],), "concentration must be positive"),
        (exponential, (1e200,), "must be from"),
    ],
)
def test_a_bad_distribution_is_named(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make(*arguments)
