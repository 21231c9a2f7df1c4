"""statsmodels' estimates for the further families, by its fastest method that reaches the maximum.

A fit is the whole call from the formula, with the standard errors that it computes by default.
"""

import contextlib
import io
import itertools
import time

import numpy as np
import pandas as pd
import statsmodels.api as sm
from measuring import timed
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.miscmodels.tmodel import TLinearModel
from statsmodels.othermod.betareg import BetaModel

_MODELS = {
    "negative_binomial": (sm.NegativeBinomial, {}),
    "student_t": (TLinearModel, {}),
    "beta": (BetaModel, {}),
    "ordinal_logit": (OrderedModel, {"distr": "logit"}),
    "ordinal_probit": (OrderedModel, {"distr": "probit"}),
    "cloglog": (sm.GLM, {"family": sm.families.Binomial(sm.families.links.CLogLog())}),
}
# The default tolerances often stop short, so the quasi-Newton methods also get tight ones.
_METHODS = {
    "bfgs": {"method": "bfgs"},
    "newton": {"method": "newton"},
    "lbfgs": {"method": "lbfgs"},
    "ncg": {"method": "ncg"},
    "bfgs, tight": {"method": "bfgs", "gtol": 1e-8},
    "lbfgs, tight": {"method": "lbfgs", "factr": 1e3, "pgtol": 1e-8, "m": 30},
}
# These come first. NegativeBinomial's own start often overflows on counts with a long tail.
_OWN_METHODS = {
    "cloglog": {"IRLS": {"method": "IRLS"}},
    "negative_binomial": {
        f"{name}, OLS start": options | {"start_params": "OLS"}
        for name, options in _METHODS.items()
    },
}
# How far from the maximum a converged fit may be, in standard errors.
_NEAR = 0.1
_MOST_SECONDS = 120


def statsmodels_fit(model, method, seconds=np.inf):
    """Raises TimeoutError at the first iteration that ends after `seconds`."""
    deadline = time.process_time() + seconds

    def watch(*_):
        if time.process_time() > deadline:
            raise TimeoutError

    kind, options = _MODELS[model.family]
    with contextlib.redirect_stdout(io.StringIO()):  # TLinearModel prints as it starts.
        peer = kind.from_formula(model.formula, model.data, **options)
    settings = _methods(model)[method] | {"maxiter": 2000, "disp": False, "callback": watch}
    if "start_params" in settings:
        settings["start_params"] = np.r_[np.linalg.lstsq(peer.exog, np.log(peer.endog + 0.5))[0], 1]
    return peer.fit(**settings)


def _methods(model):
    return _OWN_METHODS.get(model.family, {}) | _METHODS


def fastest_method(model):
    """A method is given up once it has taken longer than one that converged."""
    seconds = {}
    for method in _methods(model):
        limit = min(seconds.values(), default=_MOST_SECONDS)
        with contextlib.suppress(TimeoutError, ValueError, np.linalg.LinAlgError):
            # The first call of a method pays for its imports, so a quick one is repeated.
            runs = [timed(lambda: statsmodels_fit(model, method, limit + 0.5))]  # noqa: B023
            if runs[0][1] < 1:
                runs.append(timed(lambda: statsmodels_fit(model, method)))  # noqa: B023
            if _is_at_maximum(runs[0][0]):
                seconds[method] = min(taken for _, taken in runs)
    return min(seconds, key=seconds.get, default=None)


def _is_at_maximum(result):
    """By the length of one more Newton step, since the optimisers' own flags err both ways."""
    score, covariance = result.model.score(np.asarray(result.params)), result.cov_params()
    covariance = np.asarray(covariance)
    return np.linalg.eigvalsh(covariance)[0] > 0 and score @ covariance @ score < _NEAR**2


def estimates(model, result):
    """The `estimate` and `se` of the slopes, and of the intercept or cuts, by Covey's names."""
    values, covariance = np.array(result.params), np.asarray(result.cov_params())
    width = result.model.exog.shape[1]
    names = list(result.model.exog_names[:width])
    if isinstance(result.model, OrderedModel):  # Its cuts are the first one and the logs of gaps.
        names += cut_names(model.data["y"])
        slopes = np.eye(len(values))
        slopes[width:, width:] = np.tril(np.r_[1, np.exp(values[width + 1 :])])
        covariance = slopes @ covariance @ slopes.T
        values[width:] = result.model.transform_threshold_params(values)[1:-1]
    columns = {"estimate": values, "se": np.sqrt(np.diag(covariance))}
    return pd.DataFrame(columns)[: len(names)].set_axis(names)


def cut_names(y):
    return [f"cut[{lower}|{upper}]" for lower, upper in itertools.pairwise(np.unique(y))]
