"""The models that the benchmarks fit: simulated ones, and two data sets that statsmodels ships."""

import functools
import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
import statsmodels.api as sm

import covey

FAMILIES = {
    "logit": covey.binomial("logit"),
    "probit": covey.binomial("probit"),
    "poisson": covey.poisson(),
    "gamma": covey.gamma(),
    "gaussian": covey.gaussian(),
}


@dataclass(frozen=True)
class Case:
    """The response is `y`, and every other column is a predictor."""

    name: str
    family: covey.Family
    data: pd.DataFrame

    @functools.cached_property
    def formula(self):
        return "y ~ " + " + ".join(self.data.columns.drop("y"))

    @property
    def matrix(self):
        columns = pd.get_dummies(self.data.drop(columns="y"), drop_first=True)
        return np.column_stack([np.ones(len(columns)), columns.to_numpy(float)])


def load(name):
    """ "fair", "randhie", or a kind and a size: "logit1000x25", "factor500", "factor20x1000"."""
    if name == "fair":
        data = sm.datasets.fair.load().data
        return Case(name, covey.binomial(), data.assign(y=(data.pop("affairs") > 0).astype(int)))
    if name == "randhie":
        data = sm.datasets.randhie.load().data
        return Case(name, covey.poisson(), data.assign(y=data.pop("mdvis").astype(int)))
    if factor := re.fullmatch(r"factor(\d+)(?:x(\d+))?", name):
        levels = int(factor[1])
        return Case(name, covey.poisson(), _with_factor(levels, int(factor[2] or 20 * levels)))
    kind, rows, width = re.fullmatch(r"([a-z]+)(\d+)x(\d+)", name).groups()
    return Case(name, FAMILIES[kind], _simulated(FAMILIES[kind], int(rows), int(width)))


def _simulated(family, rows, width):
    """Normal predictors, correlated 0.3 with each other, whose effects add up to an sd near 1."""
    rng = np.random.default_rng(0)
    shared, eta, columns = rng.normal(size=rows), np.full(rows, -0.3), {}
    for j, effect in enumerate(rng.normal(0, (width - 1) ** -0.5, width - 1), start=1):
        columns[f"x{j}"] = 0.7**0.5 * rng.normal(size=rows) + 0.3**0.5 * shared
        eta += effect * columns[f"x{j}"]
    mean = family.mean(eta)
    simulate = {
        "binomial": lambda: rng.binomial(1, mean),
        "poisson": lambda: rng.poisson(mean),
        "gamma": lambda: rng.gamma(2, mean / 2),
        "gaussian": lambda: rng.normal(mean),
    }[family.name]
    return pd.DataFrame(columns | {"y": simulate()}, copy=False)


def _with_factor(levels, rows):
    """Counts with two covariates."""
    rng = np.random.default_rng(0)
    codes, x = rng.integers(levels, size=rows), rng.normal(size=(2, rows))
    eta = 0.5 + rng.normal(0, 0.5, levels)[codes] + [0.3, -0.2] @ x
    names = np.array([f"g{code:04d}" for code in range(levels)], dtype=object)[codes]
    return pd.DataFrame({"x1": x[0], "x2": x[1], "g": names, "y": rng.poisson(np.exp(eta))})
