"""Saving, loading, pickling and extending, for every model."""

import datetime
import pickle
import subprocess
import sys
import uuid
from dataclasses import replace
from decimal import Decimal

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
from saved_files import SMALL

import covey
from covey.storage.saving import save_record


def awkward_table():
    rng = np.random.default_rng(1)
    days = pd.date_range("2024-01-01", periods=60, tz="Europe/Paris", name="day")
    table = pd.DataFrame({"x/é": rng.normal(size=60), "g": rng.choice(["a", "b/ü"], 60)}, days)
    table = table.assign(f=rng.random(60) < 0.5, k=pd.array(rng.integers(3, size=60)), secret="Ann")
    table = table.assign(band=pd.cut(rng.random(60), 2), date=np.repeat(days.date[:2], 30))
    return table.assign(y=np.r_[np.nan, rng.gamma(5, size=59)])


def glm_case():
    table = awkward_table()
    with pytest.warns(covey.MissingDataWarning):
        formula = "y ~ . - secret - k - date + C(k) + C(date) + scale(`x/é`):as.numeric(f)"
        return covey.glm_cmcmc(formula, table, "gamma", seed=2**70), (table[:5],), {}


def kmr_case():
    schools = covey.datasets.schools(20)
    table = schools.data.set_index([np.arange(20) // 2, list("ab") * 10])
    fit = covey.kmr("cbind(obese, healthy) ~ poverty", table, schools.Z, seed=1)
    return fit, (table[:5],), {"Z": 0.9 * schools.Z[:5]}


def low_rank_kmr_case():
    table = covey.datasets.mixture(60, 3).data
    return covey.kmr("case ~ age", table, ["z1", "z2"], rank=12, seed=1), (table[:5],), {}


def mixture_case():
    table = covey.datasets.mixture(24, 3).data.assign(id=list("abcdef") * 4)
    fit = covey.kmr_mixture("outcome ~ age", table, ["z1", "z2"], id="id", seed=1)
    return fit, (table[:5],), {}


@pytest.fixture(scope="module", params=[glm_case, kmr_case, low_rank_kmr_case, mixture_case])
def case(request):
    return request.param()


@pytest.mark.parametrize("way", ["file", "pickle"])
@pytest.mark.filterwarnings("ignore::covey.LooWarning")
def test_a_restored_fit_behaves_exactly_as_the_original(case, way, tmp_path):
    fit, new, options = case
    fit.save(tmp_path / "fit.nc")
    other = covey.load(tmp_path / "fit.nc") if way == "file" else pickle.loads(pickle.dumps(fit))
    assert str(other) == str(fit)
    for look in (
        lambda one: one.draws,
        lambda one: one.predict(),
        lambda one: one.predict(*new, **options),
        lambda one: pd.DataFrame(one.posterior_predict(*new, **options, draws=9, seed=1)),
        lambda one: one.loo().pointwise,
        lambda one: one.extend(ess=one._record.convergence.ess + 1).draws,
    ):
        found = look(other)
        assert found.notna().any().all()
        pd.testing.assert_frame_equal(found, look(fit), check_exact=True, check_freq=False)


def test_extending_keeps_the_draws_and_reaches_the_new_target(case):
    fit = case[0]
    target = 2 * fit._record.convergence.ess
    longer = fit.extend()
    assert longer.draws[: len(fit.draws)].equals(fit.draws)
    assert longer.draws["iter"].is_monotonic_increasing
    summary = longer.summary()
    assert (summary["ess"] >= target).all()
    before, after = (one.draws[summary.index].to_numpy() for one in (fit, longer))
    medians = np.median(before, axis=0)
    assert (np.abs(np.median(after, axis=0) - medians) < 0.2 * before.std(axis=0)).all()
    # The same bound in probability, where a heavy tail such as r's cannot widen it.
    assert (np.abs((after <= medians).mean(axis=0) - (before <= medians).mean(axis=0)) < 0.08).all()


@pytest.mark.parametrize(
    ("family", "move"),
    [("gaussian", "direct"), ("gamma", "hmc"), ("gamma", "random_walk"), ("poisson", "thinning")],
)
def test_a_short_run_of_any_move_can_be_extended(family, move):
    table = {"y": [1, 4, 2, 6, 3, 9], "x": [0, 1, 2, 3, 4, 5]}
    with pytest.warns(covey.ConvergenceWarning):
        short = covey.glm_cmcmc(
            "y ~ x", table, family, move=move, it=12, saved_iterations=2, seed=1
        )
    longer = short.extend(ess=3000)
    assert (longer.move, longer.converged, longer.draws["iter"][0]) == (move, True, 11)
    if move == "random_walk":
        steps = (
            longer.draws.query("iter == 13").x.to_numpy()
            - short.draws.query("iter == 12").x.to_numpy()
        )
        assert (np.abs(steps) < 1e-9).mean() > 0.5


def test_the_file_is_netcdf_with_only_the_columns_used(tmp_path):
    fit = glm_case()[0]
    fit.save(path := tmp_path / "fit.nc")
    assert b"Ann" not in path.read_bytes()
    with xarray.open_dataset(path, engine="h5netcdf") as file:
        assert file["draws"].size == fit.draws.iloc[:, 2:].size
    code = f"import covey; print(covey.load({str(path)!r}).predict()['mean'].sum())"
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert float(printed.stdout) == fit.predict()["mean"].sum()


def save_changed(fit, path, **changes):
    specification = replace(fit._specification, **changes)
    save_record("glm", replace(fit._record, specification=specification), path)


def reopened(fit, folder, **options):
    fit.save(folder / "fit.nc")
    return covey.load(folder / "fit.nc", **options)


# The clocks change within these, in both hemispheres.
TIMES = pd.date_range("2023-02-15 09:30", periods=6, freq="21D")
INDEXES = {
    "quarters": pd.period_range("2019Q2", periods=6, freq="Q-MAR"),
    "durations": pd.to_timedelta(range(6), unit="h"),
    "intervals": pd.interval_range(0.5, periods=6, closed="left"),
    "times of day": pd.Index([datetime.time(8, minute) for minute in range(6)]),
    "decimals": pd.Index([Decimal(number) / 4 for number in range(6)]),
    "UUIDs": pd.Index([uuid.UUID(int=number) for number in range(6)]),
    "bytes": pd.Index([bytes([250 + number]) for number in range(6)]),
    "mixed": pd.Index([1, "1", 2.5, None, (1, "a"), 2**70]),
    "nullable": pd.Index(pd.array([None, 1, 2, 3, 4, 5], "Int32")),
    "infinite": pd.Index([-np.inf, 0, 1, 2, np.nan, np.inf]),
    "a missing time": TIMES.where(TIMES.month != 3),
    "Arrow dates": pd.Index(pd.array(TIMES.date, pd.ArrowDtype(pa.date32()))),
    "two levels": pd.MultiIndex.from_arrays(
        [TIMES.to_period("W"), [None, "a"] * 3], names=[0, "b"]
    ),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_every_kind_of_index_comes_back(kind, tmp_path):
    fit = covey.glm_cmcmc("y ~ x", SMALL.set_axis(INDEXES[kind]), seed=1)
    pd.testing.assert_index_equal(reopened(fit, tmp_path).predict().index, INDEXES[kind])


@pytest.mark.parametrize(
    "zone",
    [
        "America/Argentina/Salta",
        dateutil.tz.gettz("Australia/Adelaide"),
        dateutil.tz.tzoffset("ship", -12_600),
        dateutil.tz.tzutc(),
        datetime.timezone(datetime.timedelta(hours=-3), "local"),
    ],
    ids=["name", "dateutil", "dateutil offset", "dateutil UTC", "named offset"],
)
def test_times_keep_their_instants_and_clock_readings(zone, tmp_path):
    times = TIMES.tz_localize(zone)
    table = SMALL.set_axis(times).assign(wave=times[[0, 5] * 3])
    fit = covey.glm_cmcmc("y ~ C(wave)", table, seed=1)
    loaded = reopened(fit, tmp_path)
    index = loaded.predict().index
    assert index.tz_convert("UTC").equals(times.tz_convert("UTC"))
    assert index.tz_localize(None).equals(TIMES)
    np.testing.assert_array_equal(loaded.predict(table), fit.predict(table))


@pytest.mark.parametrize(
    "levels",
    [[1.5, "many", 3], list(TIMES.to_period("M")[[0, 2, 4]]), list(pd.interval_range(0, 3))],
    ids=["mixed", "periods", "intervals"],
)
def test_levels_keep_their_types(levels, tmp_path):
    table = SMALL.assign(g=pd.Categorical(levels * 2, levels))
    fit = covey.glm_cmcmc("y ~ C(g)", table, seed=1)
    assert reopened(fit, tmp_path).predict(table).equals(fit.predict(table))


@pytest.mark.parametrize(
    "term",
    [
        *("ns(x, 2)", "bs(x, df=4)", "cr(x, df=3)", "poly(x, 2)", "scale(x)", "cut(x, 2)"),
        *("I(x - median(x))", "I(x > quantile(x, 0.6))", "x + offset(x / 10^3)"),
    ],
)
def test_what_a_formula_learnt_is_read_from_the_file(term, tmp_path):
    """With other values in its stored rows, anything that was learnt again would differ."""
    fit, new = covey.glm_cmcmc(f"y ~ {term}", SMALL, seed=1), {"x": [0.5, 2.2, 2.9, 4.2, 8]}
    columns = fit._specification.columns
    others = replace(columns, values=columns.values | {"x": np.array([1.0, 1.2, 1.4, 1.6, 2, 6])})
    save_changed(fit, tmp_path / "fit.nc", columns=others)
    assert covey.load(tmp_path / "fit.nc").predict(new).equals(fit.predict(new))


@pytest.mark.parametrize("index", [pd.Index, pd.CategoricalIndex, pd.MultiIndex.from_product])
def test_neither_a_file_nor_a_pickle_tells_of_a_dropped_row(index, tmp_path):
    people = ["Ida", "Jon", "Kim", "Lea", "Max", "Withdrawn"]
    table = SMALL.assign(x=[0, 1, 2, 3, 5, None], town=[*"ababa", "Hamlet"])
    table.index = index([people, [1]] if index == pd.MultiIndex.from_product else people)
    with pytest.warns(covey.MissingDataWarning):
        fit = covey.glm_cmcmc("y ~ x + town", table, seed=1)
    fit.save(tmp_path / "fit.nc")
    for contents in (pickle.dumps(fit), (tmp_path / "fit.nc").read_bytes()):
        assert [word in contents for word in (b"Kim", b"Withdrawn", b"Hamlet")] == [1, 0, 0]


@pytest.fixture
def saved(tmp_path):
    fit = covey.glm_cmcmc("y ~ x", {"y": [1, 3, 2, 5], "x": [0, 1, 2, 3]}, seed=1)
    fit.save(tmp_path / "fit.nc")
    return fit, tmp_path / "fit.nc"


@pytest.mark.parametrize(
    "term",
    [
        "np.save('{target}', x)",
        "I(x.to_csv('{target}'))",
        "I(x + np.ctypeslib.os.mkdir('{target}'))",
        "scale(x, center='\"')",
        "I(x + 9**9**9)",
    ],
)
def test_a_loaded_formula_runs_only_if_it_is_safe_or_trusted(saved, term, tmp_path):
    fit, path = saved
    formula = "y ~ " + term.format(target=tmp_path / "made")
    save_changed(fit, path, formula=formula)
    loaded = pickle.loads(pickle.dumps(covey.load(path)))
    assert loaded.summary().equals(fit.summary())
    for use in (loaded.predict, loaded.loo, loaded.extend, lambda: loaded.plot("check")):
        with pytest.raises(ValueError, match="trusted=True"):
            use()
    assert list(tmp_path.iterdir()) == [path]


def test_a_trusted_formula_runs(tmp_path):
    fit = covey.glm_cmcmc("y ~ I(x - x.mean())", {"y": [1, 3, 2, 5], "x": [0, 1, 2, 3]}, seed=1)
    fit.save(tmp_path / "fit.nc")
    assert covey.load(tmp_path / "fit.nc", trusted=True).predict().equals(fit.predict())
