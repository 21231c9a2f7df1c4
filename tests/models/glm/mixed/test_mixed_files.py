"""A mixed fit is the same once saved or pickled, goes on when extended, and knows a bad file."""

import pickle

import numpy as np
import pandas as pd
import pytest
from mixed_fits import SMOOTH, VISITS, assert_alike, fitted, of_imputed, of_visits, thinned

import covey
from covey.storage.netcdf import read_file, write_file

NEW = pd.DataFrame({"month": [1, 14], "age": [33, 90], "patient": ["p004", "u"], "clinic": "B"})
FITS = {
    "smooth": lambda: of_visits(SMOOTH),
    "thinned": lambda: thinned(of_visits(SMOOTH)),
    "imputed": of_imputed,
    "imputed and thinned": lambda: thinned(of_imputed()),
}


@pytest.mark.parametrize("case", FITS)
def test_a_fit_is_the_same_once_saved_or_pickled(case, tmp_path):
    (fit := FITS[case]()).save(tmp_path / "fit.nc")
    for copy in (covey.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert type(copy) is covey.MixedFit
        assert_alike(copy, fit, NEW)


@pytest.mark.parametrize("case", ["smooth", "imputed"])
def test_a_loaded_fit_extends_with_its_old_effects_first(case, tmp_path):
    (fit := FITS[case]()).save(tmp_path / "fit.nc")
    ess = int(1.3 * fit.summary()["ess"].min())
    longer = covey.load(tmp_path / "fit.nc").extend(ess)
    assert type(longer) is covey.MixedFit
    assert len(longer.ranef_draws("patient")) == len(longer.draws) > len(fit.draws)
    for old, new in zip(fit._record.tables, longer._record.tables, strict=True):
        np.testing.assert_array_equal(new.state.effects[: len(old.draws)], old.state.effects)
    assert_alike(longer, fit.extend(ess), NEW)


@pytest.mark.parametrize("options", [{}, {"saved_iterations": 40}], ids=["all", "the last"])
def test_effects_past_the_cap_stay_with_their_draws(options, monkeypatch, tmp_path):
    def fitted_and_extended():
        (fit := fitted(SMOOTH, **options)).save(tmp_path / "fit.nc")
        return fit, covey.load(tmp_path / "fit.nc").extend(8000)

    whole = fitted_and_extended()
    monkeypatch.setattr("covey.models.glm.mixed.keeping.MOST_KEPT_EFFECTS", 120_000)
    for capped, twin in zip(fitted_and_extended(), whole, strict=True):
        some = capped.ranef_draws()
        assert capped.draws.equals(twin.draws)
        assert len(some) < len(twin.draws)
        np.testing.assert_array_equal(some, twin.ranef_draws().loc[some.index])


@pytest.mark.parametrize(
    "formula", ["score ~ (month.clip(2) | clinic)", "score ~ s(age.clip(30)) + (1 | clinic)"]
)
def test_an_untrusted_file_prints_but_runs_no_code_of_its_terms(formula, tmp_path):
    (fit := fitted(formula, ess=200)).save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    assert str(loaded) == str(fit)
    for method in (loaded.ranef, loaded.predict, loaded.extend):
        with pytest.raises(ValueError, match="trusted=True"):
            method()
    assert covey.load(tmp_path / "fit.nc", trusted=True).ranef().equals(fit.ranef())


@pytest.fixture
def contents(tmp_path):
    of_visits(SMOOTH).save(path := tmp_path / "fit.nc")
    return path, *read_file(path)[1:]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("effects", lambda effects: effects[:, :, 1:]),
        ("effects", lambda effects: effects[:, 1:]),
        ("effects", lambda effects: effects[1:]),
        ("effects", np.ravel),
        ("last", lambda last: last[:, 1:]),
        ("kept", lambda kept: kept + 1),
        ("kept", lambda kept: kept - 1),
        ("kept", lambda kept: kept[::-1]),
        ("kept", lambda kept: kept / 1),
        ("kept", lambda kept: kept[:, None]),
    ],
)
def test_effects_that_do_not_match_are_refused_on_loading(contents, name, change):
    path, header, arrays = contents
    key = header["state"][name]
    write_file(path, header, arrays | {key: np.ascontiguousarray(change(arrays[key]))})
    with pytest.raises(ValueError, match=r"fit\.nc .* is damaged.*its effects"):
        covey.load(path)


def test_a_formula_that_now_gives_other_levels_is_refused_each_time(contents):
    path, header, arrays = contents
    formula = header["specification"]["formula"]
    header["specification"]["formula"] = formula.replace("| patient", "| age")
    write_file(path, header, arrays)
    fit = covey.load(path)
    for method in (fit.predict, fit.ranef):
        with pytest.raises(ValueError, match="other group terms"):
            method()


@pytest.mark.parametrize(
    "labels",
    [
        pd.Categorical(VISITS.clinic, categories=list("JIHGFEDCBAX")),
        pd.to_datetime("2020-01-01") + pd.to_timedelta(VISITS.index % 10, "D"),
        (VISITS.index % 10) / 4,
    ],
    ids=["categories", "dates", "fractions"],
)
def test_labels_of_any_kind_keep_their_effects(labels, tmp_path):
    data = VISITS.assign(clinic=labels)
    (fit := fitted("score ~ (1 | clinic)", data, ess=200)).save(tmp_path / "fit.nc")
    loaded = covey.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.ranef(), fit.ranef())
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict())
