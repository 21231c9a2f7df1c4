"""Tables for the families whose rows take extras, with explicit priors and their posteriors."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from kinds import left_side
from truth import CutTruth, Truth, simulate

from covey.fixed_effects.cuts import Cuts
from covey.priors import dirichlet
from covey.priors.scale import ScalePrior


class Case(NamedTuple):
    """`table` and `options` are the arguments of a fit."""

    table: tuple
    options: dict
    truth: Any
    start: np.ndarray

    def quadrature(self, size=2**14):
        return self.truth.on_sobol_points(self.start, size)


def case_of(family, data, predictors=(), variance=4.0, concentrations=(1, 1, 1)):
    """`data` has y, and may have an offset o and weights w. An ordinal y is a level's position."""
    (left, trials), y = left_side(family), data.y.to_numpy()
    terms = [*predictors, "offset(o)" if "o" in data else "1"]
    given = {"offset": np.asarray(data.get("o", 0)), "weights": np.asarray(data.get("w", 1))}
    options = {"prior_var": variance, "weights": "w" if "w" in data else None}
    x = data[list(predictors)].to_numpy(float)
    if family.has_cuts:
        data = data.assign(y=pd.Categorical(y, range(len(concentrations)), ordered=True))
        if not predictors:
            del options["prior_var"]
        if set(concentrations) != {1}:
            options["prior"] = {"cut": dirichlet(concentrations)}
        truth = CutTruth(family, x, y, variance, concentrations, **given)
        start = np.zeros(len(predictors) + len(concentrations) - 1)
    else:
        repeated = np.repeat(y, given["weights"])
        means = [repeated.std(ddof=1) if family.name == "student_t" else 1.0]
        x = np.column_stack([np.ones(len(y)), x])
        truth = Truth(family, x, y, variance, trials=trials, default_means=means, **given)
        start = np.zeros(len(x.T) + len(family.parameters))
    return Case((f"{left} ~ {' + '.join(terms)}", data, family), options, truth, start)


def small_table(family, rows, values=None):
    """Neither x nor the offset has a mean of 0, and the weights shift both."""
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.normal(1, 1, rows), "o": rng.normal(0.3, 0.2, rows)})
    eta = 0.5 * data.x + data.o - 0.5
    values = (-0.3, 0.9) if values is None and family.has_cuts else values
    y = simulate(family, eta, rng, 0.6, left_side(family)[1], values)
    return data.assign(y=y, w=1 + 3 * (data.x + 3 * data.o > 2.3))


def with_half_the_jacobian(monkeypatch):
    """A planted bug: the log of an extra, or of a gap between cuts, gets half its Jacobian."""

    def changed(owner, name, wrong):
        right = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: wrong(right(*given), given[1]))

    changed(ScalePrior, "log_density", lambda found, axis: found - axis / 2)
    changed(ScalePrior, "log_density_slope", lambda found, _: found - 0.5)
    changed(Cuts, "log_prior", lambda found, axes: found - axes.sum(axis=1) / 2)
    changed(Cuts, "prior_slopes", lambda found, _: (found[0] - 0.5, found[1]))
