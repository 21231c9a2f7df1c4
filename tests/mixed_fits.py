"""Mixed fits that several files of tests read, and their linear predictor worked out slowly."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd

import covey
from covey.results.pooling import pooled
from covey.runtime.workers import Runtime

VISITS = covey.datasets.visits(60)
SLOPES = "score ~ month + (month | patient) + (1 | clinic)"
SMOOTH = "score ~ month + s(age) + (month | patient)"
IMPUTED = [
    VISITS.assign(month=VISITS.month.mask(VISITS.index % 7 == 0, guess)) for guess in (2, 6, 10)
]


def fitted(formula, data=VISITS, family="gaussian", **options):
    return covey.glm_cmcmc(formula, data, family, seed=1, progress=False, **options)


@functools.cache
def of_visits(formula):
    return fitted(formula)


@functools.cache
def of_imputed():
    return fitted(SLOPES, IMPUTED)


def thinned(fit, step=3):
    """As the sampler leaves a fit whose effects are past the cap."""

    def of_table(record):
        kept = np.arange(len(record.draws))[::-step][::-1]
        effects = record.state.effects[kept].astype(np.float32)
        return replace(record, state=replace(record.state, effects=effects, kept=kept))

    record = pooled([*map(of_table, fit._record.tables)], fit._specification)
    return covey.MixedFit(record, Runtime(progress=False))


def predictor(fit, data, groups=("patient", "clinic")):
    """(draws, rows), one row at a time, for a model whose slopes are all of plain columns."""
    effects = {group: fit.ranef_draws(group).astype(float) for group in groups}
    draws = fit.draws.loc[effects[groups[0]].index] if groups else fit.draws
    rows = []
    for row in data.assign(Intercept=1).to_dict("records"):
        eta = sum(draws[name] * row[name] for name in fit.coef().index)
        for group, table in effects.items():
            eta += sum(own * row[term] for term, own in table[row[group]].items())
        rows.append(eta)
    return np.transpose(rows)


def assert_summarises(table, draws, level=0.95):
    limits = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    expected = np.column_stack([draws.mean(axis=0), draws.std(axis=0, ddof=1), *limits])
    assert list(table) == ["mean", "sd", "lower", "upper"]
    np.testing.assert_allclose(table, expected, rtol=1e-9, atol=1e-9)


def assert_alike(one, other, new):
    assert str(one) == str(other)
    pd.testing.assert_frame_equal(one.ranef("patient"), other.ranef("patient"))
    pd.testing.assert_frame_equal(one.ranef_draws("patient"), other.ranef_draws("patient"))
    for rows, choice in [(None, "fitted"), (new, "new"), (new, "zero")]:
        pd.testing.assert_frame_equal(
            *(f.predict(rows, group_effects=choice) for f in (one, other))
        )
