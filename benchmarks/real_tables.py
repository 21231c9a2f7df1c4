"""Covey's whole posterior against glum's point estimate on real tables, on one core."""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
import rdatasets_models
from measuring import machine, timed, use_one_core

import covey
from covey.formula import operators, semantics
from covey.sampling import diagnostics


def least_seconds(call):
    """Also the result. The first call is counted only if it is too slow to repeat."""
    result, first = timed(call)
    return result, min([timed(call)[1] for _ in range(3 * (first < 1) + (first < 20))] or [first])


def covey_fit(model):
    # A user's first call would find no formula parsed, and no table of normal scores.
    for module in (operators, semantics, diagnostics):
        for function in vars(module).values():
            getattr(function, "cache_clear", lambda: None)()
    options = {"seed": 1, "threads": 1, "progress": False}
    return covey.glm_cmcmc(model.formula, model.data, model.family, **options)


def glum_fit(model):
    from glum import GeneralizedLinearRegressor

    # A slight ridge, without which glum fails on collinear columns.
    options = {"family": model.family, "alpha": 1e-9, "drop_first": True}
    peer = GeneralizedLinearRegressor(formula=model.formula, **options)
    return peer.fit(model.data, context={"np": np})


def after_the_fit(fit, model):
    """Milliseconds for each other public call."""
    calls = {
        "print": lambda: str(fit),
        "predict": fit.predict,
        "new rows": lambda: fit.predict(model.data[:100]),
        "simulate": lambda: fit.posterior_predict(draws=50),
        "loo": fit.loo,
        "extend": fit.extend,
    }
    return {name: 1000 * timed(call)[1] for name, call in calls.items()}


def measure(model, every_call):
    try:
        fit, ours = least_seconds(lambda: covey_fit(model))
    except ValueError as error:  # As when the rule draws a response that is a sum of predictors.
        print(f"Covey refuses {model.name}: {error}")
        return {"table": model.name, "family": model.family}
    try:
        theirs = least_seconds(lambda: glum_fit(model))[1]
    except (ValueError, np.linalg.LinAlgError):
        theirs = np.nan
    row = {"table": model.name, "family": model.family, "rows": fit.n_rows, "p": len(fit.coef())}
    row |= {"move": fit.move if fit.converged else "NOT CONVERGED"}
    row |= {"Covey ms": 1000 * ours, "glum ms": 1000 * theirs, "ratio": ours / theirs}
    return row | (after_the_fit(fit, model) if every_call else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, help="draw tables by the rule, not those written out")
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--every-call", action="store_true", help="also time the fit's methods")
    arguments = parser.parse_args()
    use_one_core()
    warnings.simplefilter("ignore")
    print(machine(), time.strftime("%Y-%m-%d"))
    if arguments.seed is None:
        models = rdatasets_models.written()
    else:
        models = rdatasets_models.drawn(arguments.seed, arguments.count)
    table = pd.DataFrame([measure(model, arguments.every_call) for model in models])
    print(table.round(1).to_string(index=False))
    ratios = table["ratio"].dropna()
    print(
        f"Geometric mean {np.exp(np.log(ratios).mean()):.2f}, median {ratios.median():.2f}, "
        f"worst {ratios.max():.1f}, {(ratios > 5).sum()} over 5; "
        f"one of the two failed on {len(table) - len(ratios)} of {len(table)}."
    )


if __name__ == "__main__":
    main()
