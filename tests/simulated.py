"""Small simulated tables that several files of tests fit."""

import numpy as np
import pandas as pd
from kinds import left_side
from truth import simulate

import covey

FAMILIES = [
    *(covey.binomial("logit"), covey.binomial("probit"), covey.poisson(), covey.gamma()),
    *(covey.gaussian(link) for link in ("identity", "log", "inverse")),
]


def example(family, rows):
    rng = np.random.default_rng(2)
    x, flag = rng.uniform(-1, 1, rows), rng.random(rows) < 0.3
    eta = 1 + 0.4 * x - 0.3 * flag
    y = simulate(family, eta, rng, 0.2, left_side(family)[1])
    return pd.DataFrame({"y": y, "x": x, "flag": flag * 1.0})


def patients():
    rng = np.random.default_rng(1)
    x, g = rng.normal(size=200), rng.choice(["a", "b"], 200)
    ill = np.where(rng.logistic(size=200) < x, "yes", "no")
    return pd.DataFrame({"y": 1 + x + rng.normal(size=200), "ill": ill, "x": x, "g": g})


def exposed_counts():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.uniform(1, 5, 80), "g": rng.choice(["a", "b", "7"], 80)})
    frame = frame.assign(t=rng.uniform(1, 3, 80), k=rng.integers(1, 4, 80), n=30)
    return frame.assign(y=rng.poisson(frame.t * np.exp(0.2 * frame.x))).set_axis(np.arange(80) * 2)
