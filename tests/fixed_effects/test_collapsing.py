"""Merging repeated rows changes nothing: against SciPy, and against the same rows left apart."""

import contextlib
import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from kinds import every_fitted_kind, plain_coordinates, values_of, with_extras
from scipy import special
from truth import MEANS, distribution, log_likelihood, parameters_of, simulate, values_at

import covey
from covey.backends.dispatch import cpu_likelihood
from covey.families.base import Outcome
from covey.fixed_effects.collapsing import collapsed
from covey.fixed_effects.cuts import CutPrior
from covey.fixed_effects.default_prior import under_default_prior
from covey.formula import limits
from covey.formula.design import build_design
from covey.linalg import repeats
from covey.linalg.design_matrix import DesignMatrix
from covey.priors.scale import scale_priors
from covey.runtime.workers import working
from covey.terms.term import Term

ROWS = 600
OFFSETS = {
    "no offset": "",
    "two offsets": " + offset(coarse)",
    "an offset each": " + offset(fine)",
}
every_offset = pytest.mark.parametrize("offset", OFFSETS)


def table(family, counts=False, noise=0.0):
    """Twelve kinds of row, of very unequal numbers, in no order."""
    rng = np.random.default_rng(1)
    x, g = rng.choice([-1, 0.3, 1], ROWS, p=[0.1, 0.2, 0.7]), rng.choice(list("aaaabbcd"), ROWS)
    data = pd.DataFrame({"x": x, "g": g, "coarse": rng.choice([0, 0.2], ROWS)})
    data = data.assign(fine=rng.uniform(0, 0.2, ROWS), n=rng.integers(0, 9, ROWS) if counts else 1)
    eta = 0.6 + 0.2 * x - 0.2 * (g == "b") + noise * rng.normal(size=ROWS)
    data["y"] = simulate(family, eta, rng, 0.3, data.n)
    return data.set_axis(rng.permutation(ROWS) * 2)


def formula(counts=False, offset="no offset"):
    return f"{'cbind(y, n - y)' if counts else 'y'} ~ x + g{OFFSETS[offset]}"


def columns(data):
    return np.column_stack([data.x**0, data.x, *(data.g == level for level in "bcd")])


def shift(data, offset):
    return {"two offsets": data.coarse, "an offset each": data.fine}.get(offset, 0 * data.x).values


@contextlib.contextmanager
def left_apart():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "LEAST_ROWS", np.inf)
        yield


def model_of(family, text, data):
    with working(1) as workers:
        design = build_design(text, data, workers, reserved=[])
        outcome = family.outcome(design.response, design.offset)
        scales = scale_priors(family.name, family.parameters, None, family.typical_scales(outcome))
        cuts = CutPrior.of(design, outcome, None) if family.has_cuts else None
        data = collapsed(design, outcome, workers)
        return under_default_prior(design, data, scales, workers, cuts)[0]


def assert_exact(family, counts, offset, is_rounded=False):
    """The log likelihood in the coefficients and the scale together, up to one constant."""
    data, rng = table(family, counts), np.random.default_rng(2)
    if is_rounded:
        data["y"] = (np.floor(5 * data.y) + 0.5) / 5
    model = model_of(family, formula(counts, offset), data)
    can_merge = offset != "an offset each" or family.adds_exposures
    # These have no sufficient statistics, so only rows with equal outcomes merge.
    can_merge &= is_rounded or family.name not in ("student_t", "beta")
    assert (len(model.matrix) < ROWS) == can_merge
    points, scales = rng.uniform(-0.2, 0.2, (9, 5)) + np.eye(1, 5), rng.uniform(0.2, 2, 9)
    eta = points @ columns(data).T + shift(data, offset)
    values = values_at(family, scales[:, None])
    if family.has_cuts or family.resists_outliers:
        values = [scales[:, None] * value for value in values]
    wanted = log_likelihood(family, eta, data.y.values, None, data.n.values, values).sum(axis=1)
    if model.rows.extras:
        points = np.hstack([points, model.outcome.family.arguments(np.hstack(values))])
    with working(1) as workers:
        found = cpu_likelihood(model.matrix, model.rows, workers).values(points)
    if model.scale:
        found = found / scales**2 + model.scale.normaliser(scales)
    np.testing.assert_allclose(found - found[0], wanted - wanted[0], rtol=1e-10, atol=1e-8)


@every_offset
@every_fitted_kind
def test_the_likelihood_is_scipys_over_all_the_rows(family, counts, offset):
    assert_exact(family, counts, offset)
    if family.name in ("student_t", "beta"):
        assert_exact(family, counts, offset, is_rounded=True)


@pytest.mark.parametrize(
    ("family", "bug"),
    [
        (covey.gaussian(), lambda merged: replace(merged, leftover=0.0)),
        (covey.gamma(), lambda merged: replace(merged, leftover=0.0)),
        (covey.gamma(), lambda merged: replace(merged, weights=None)),
        (covey.poisson(), lambda merged: replace(merged, offset=merged.offset.round(2))),
        (covey.binomial(), lambda merged: replace(merged, offset=None)),
    ],
)
def test_a_planted_bug_is_caught(family, bug, monkeypatch):
    right = type(family).merged
    monkeypatch.setattr(type(family), "merged", lambda *given: bug(right(*given)))
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_exact(family, False, "two offsets")


@every_offset
@every_fitted_kind
def test_the_prior_the_qr_and_the_derivatives_are_those_of_rows_left_apart(family, counts, offset):
    def summary():
        model = model_of(family, formula(counts, offset), table(family, counts))
        matrix, outcome, qr, prior = model.matrix, model.outcome, model.qr, model.prior
        coordinates = plain_coordinates(outcome) + 1
        point = with_extras(outcome, [[0.7, 0.1, -0.1, 0.2, 0]], coordinates)
        eta = matrix.times(point[0, :5]) + outcome.shift
        slopes, curvatures = outcome.derivatives(eta, *values_of(family, coordinates)[0])
        with working(1) as workers:
            gradient = cpu_likelihood(matrix, model.rows, workers).values_and_gradients(point)[1]
        exact = [qr.rows, qr.factor.T @ qr.factor, qr.solve(qr.response), qr.residual, gradient]
        exact += [matrix.transposed_times(slopes), matrix.gram(curvatures), prior.mean]
        return exact, prior.precision

    merged, precision = summary()
    with left_apart():
        apart, wanted = summary()
    for ours, theirs in zip(merged, apart, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)
    # The prior's scale comes from a mode, which is found only so closely.
    np.testing.assert_allclose(precision, wanted, rtol=1e-4, atol=1e-12)


@pytest.mark.parametrize("family", [covey.gaussian(), covey.poisson()], ids=str)
@pytest.mark.parametrize("text", ["y ~ 0 + x", "y ~ x + I(2 * x) + g", "y ~ 1"])
def test_so_is_the_prior_of_an_unusual_design(family, text):
    merged = model_of(family, text, table(family)).prior
    with left_apart():
        apart = model_of(family, text, table(family)).prior
    np.testing.assert_allclose(merged.mean, apart.mean, rtol=1e-9)
    np.testing.assert_allclose(merged.precision, apart.precision, rtol=1e-6, atol=1e-12)


def test_exposures_too_far_apart_to_add_stay_apart():
    data = table(covey.poisson()).assign(coarse=lambda own: -4000 * own.coarse)
    data["y"] *= data.coarse == 0
    merged = model_of(covey.poisson(), formula(offset="two offsets"), data).outcome
    assert len(merged.y) == 24
    assert np.isfinite(merged.offset).all()


def test_rows_that_cannot_be_merged_count_towards_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "MOST_CELLS", 5 * ROWS - 1)
    data = table(covey.binomial())
    assert len(model_of(covey.binomial(), formula(), data).matrix) == 12
    with pytest.raises(ValueError, match="600 rows and 5 cells in each"):
        model_of(covey.binomial(), formula(offset="an offset each"), data)


def test_weights_multiply_the_rows_of_a_wide_design():
    rng, family = np.random.default_rng(3), covey.negative_binomial()
    design = DesignMatrix.of(rng.normal(0, 0.1, (500, 70)))
    outcome, weights = Outcome(family, 1.0 * rng.poisson(2, 500)), rng.integers(1, 4, 500)
    points, rows = rng.normal(size=(9, 71)), np.arange(500).repeat(weights)
    with working(1) as workers:
        weighted = cpu_likelihood(design, replace(outcome, weights=1.0 * weights).packed(), workers)
        repeated = cpu_likelihood(design[rows], outcome[rows].packed(), workers)
        found, wanted = (own.values_and_gradients(points) for own in (weighted, repeated))
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.parametrize(
    ("family", "counts", "options", "note"),
    [
        (covey.poisson(), False, {}, "overdispersed"),
        (covey.binomial(), True, {}, "overdispersed"),
        (covey.binomial(), False, {}, None),
        (covey.binomial(), False, {"prior_mean": 2, "prior_var": 0.01}, "overrules"),
        (covey.gaussian(), False, {"prior_override": {"sigma_upper": 0.002}}, "holds sigma"),
        (covey.gamma(), False, {"prior_override": {"cv_upper": 0.002}}, "holds CV"),
    ],
)
def test_notes_of_misfit_are_those_of_rows_left_apart(family, counts, options, note):
    def notes():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            data = table(family, counts, noise=1.0)
            fit = covey.glm_cmcmc(formula(counts), data, family, seed=1, **options)
        printed = re.findall(r"overdispersed: they vary [\d.]+ times", repr(fit))
        return [str(own.message) for own in caught] + printed

    merged = notes()
    with left_apart():
        assert merged == notes()
    assert note in " ".join(merged) if note else not merged


def test_a_response_that_varies_only_within_kinds_is_no_exact_fit():
    data = pd.DataFrame({"x": np.arange(ROWS) % 2, "y": np.arange(ROWS) % 4})
    assert covey.glm_cmcmc("y ~ x", data, seed=1).draws.sigma2.mean() == pytest.approx(1, abs=0.02)
    with pytest.raises(ValueError, match="fit y exactly"):
        covey.glm_cmcmc("y ~ x", data.assign(y=data.x), seed=1)


@every_fitted_kind
def test_a_fit_speaks_of_the_rows_as_given(family, counts):
    data = table(family, counts)
    data.iloc[[0, 77], 0] = np.nan
    with pytest.warns(covey.MissingDataWarning):
        fit = covey.glm_cmcmc(formula(counts, "two offsets"), data, family, ess=1000, seed=1)
    used, (draws, values) = data.dropna(), parameters_of(fit)
    assert fit.n_rows == ROWS - 2
    assert f"{ROWS - 2} used, 2 dropped" in repr(fit)

    eta = draws @ columns(used).T + used.coarse.values
    means = shares = MEANS[family.link](eta)
    if family.has_cuts:
        shares = distribution(family, eta, values=values).shares()
        means, shares = shares @ np.arange(4), shares.reshape(len(eta), -1)
    wanted = [shares.mean(0), shares.std(0, ddof=1), *np.quantile(shares, [0.025, 0.975], 0)]
    backwards = fit.predict(data[::-1]).dropna()
    order = np.arange(len(backwards)).reshape(len(used), -1)[::-1].ravel()
    for found in (fit.predict(), backwards.iloc[order]):
        assert found.index.get_level_values(0).equals(used.index.repeat(len(found) // len(used)))
        np.testing.assert_allclose(found.T, wanted, rtol=1e-9)

    logs = log_likelihood(family, eta, used.y.values, None, used.n.values, values)
    loo = fit.loo(refit=0).pointwise
    assert loo.index.equals(used.index)
    np.testing.assert_allclose(loo.elpd + loo.p_loo, np.log(np.exp(logs).mean(axis=0)), atol=1e-9)
    np.testing.assert_allclose(loo.elpd, np.log(len(logs)) - special.logsumexp(-logs, 0), atol=0.02)

    simulated = fit.posterior_predict(data, seed=2)
    assert np.flatnonzero(np.isnan(simulated).any(axis=0)).tolist() == [0, 77]
    for own in (np.delete(simulated, [0, 77], axis=1), fit.posterior_predict(seed=3)):
        noise = own - means * used.n.values
        assert (np.abs(noise.mean(axis=0)) <= 5 * noise.std(axis=0) / len(noise) ** 0.5).all()


@pytest.mark.parametrize("family", [covey.gaussian(), covey.binomial(), covey.poisson()], ids=str)
def test_repeated_rows_get_noise_of_their_own(family):
    """The rows fill several blocks, each with its own stream."""
    fit = covey.glm_cmcmc("y ~ 1", table(family), family, seed=1)
    simulated = fit.posterior_predict(seed=1)
    assert simulated.size > 3 * Term.values_per_block
    correlations = np.corrcoef(simulated.T) - np.eye(ROWS)
    assert np.abs(correlations).max() < 6 / len(simulated) ** 0.5
    assert not np.array_equal(simulated, fit.posterior_predict(seed=2))


def test_imputed_tables_are_merged_one_by_one():
    family = covey.poisson()
    tables = [table(family), table(family).assign(x=lambda own: np.roll(own.x, 1))]

    def results():
        fit = covey.glm_cmcmc(formula(offset="two offsets"), tables, family, seed=1)
        return fit.predict(), fit.predict(tables[1]), fit.loo().pointwise.elpd

    merged = results()
    with left_apart():
        for ours, theirs in zip(merged, results(), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0.03, atol=0.01)
