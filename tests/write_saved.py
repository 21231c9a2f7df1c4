"""Writes the files in storage/saved/ in the imported Covey's format, and never over one.

Run it once for each new format. It takes the names of the cases to write, or else writes them all.
"""

import contextlib
import json
import sys
import warnings
from concurrent.futures import Executor, Future
from pathlib import Path
from unittest import mock

import h5netcdf
import numpy as np
import pandas as pd

import covey
from covey import priors

SAVED = Path(__file__).parent / "storage" / "saved"
Z, SHORT = ["z1", "z2"], {"ess": 50, "seed": 1, "progress": False}
RTOLS = {"GlmFit": 1e-9, "MixedFit": 1e-9, "KmrFit": 1e-7}
NEW = {"w": [-1.0, 2.5], "age": [30, 60], "grade": ["high", "low"], "t": [1.0, 2.0]}
NEW |= {"site": ["s03", "s11"], "z1": [0.0, 1.0], "z2": [0.5, -1.0], "z3": [0.2, 0.1]}


def table(rows=16):
    rng, row = np.random.default_rng(5), np.arange(rows)
    data = pd.DataFrame(rng.normal(size=(rows, 4)).round(2), columns=["w", *Z, "z3"])
    eta = 0.6 * data.w + np.sin(data.z1)
    return data.assign(
        age=rng.integers(20, 70, rows),
        grade=np.array(["low", "mid", "high"])[row % 3],
        site=[f"s{number:02d}" for number in row % 16],
        id=row // 4,
        t=rng.uniform(1, 3, rows).round(1),
        y=(eta + rng.normal(0, 0.5, rows)).round(2),
        events=rng.poisson(np.exp(1.5 + eta / 2)),
        case=1 * (rng.logistic(size=rows) < eta),
        ill=rng.binomial(20, 1 / (1 + np.exp(-eta))),
    )


def imputed():
    data = table()
    return [data, data.assign(w=data.w.mask(data.index < 4, 0.3), z1=data.z1.shift(fill_value=0))]


def glm(formula, data, family, **options):
    return covey.glm_cmcmc(formula, data, family, k=16, it=10, **SHORT, **options)


def graded():
    data = table(32)
    return data.assign(y=pd.qcut(data.y, 4, labels=["none", "mild", "bad", "worst"]))


def kmr(left, data, **options):
    return covey.kmr(f"{left} ~ w", data, Z, **SHORT, **options)


def mixture(left, data, *family, **options):
    return covey.kmr_mixture(f"{left} ~ w", data, [*Z, "z3"], *family, chains=2, **SHORT, **options)


GROUPS = {"groups": {"metals": Z, "other": ["z3"]}, "id": "id", "rank": 6}
HEAVY = {"w": priors.student_t(4, 0, 2, autoscale=True), "Intercept": priors.cauchy(0, 10)}
CUTS = {"w": HEAVY["w"], "cut": priors.dirichlet([1, 2, 2, 1])}
CASES = {
    "custom": lambda: covey.cmcmc(
        lambda x: -0.5 * (x**2).sum(axis=-1), [0.0, 0.0], k=16, it=20, **SHORT
    ),
    "glm": lambda: glm("events ~ scale(age) + grade + offset(log(t))", table(), "poisson"),
    "coded_glm": lambda: glm("y ~ ns(w, 3) + cut(age, 3) + site", table(48), "gaussian"),
    "imputed": lambda: glm("I(events + 1) ~ scale(w) + grade", imputed(), "gamma"),
    "ordinal": lambda: glm("y ~ w + scale(age)", graded(), "ordinal", weights="id", prior=CUTS),
    "survey_t": lambda: glm("y ~ w", table(), "student_t", survey_weights="t", prior=HEAVY),
    "beta": lambda: glm(
        "I((ill + 1) / 22) ~ w", table(), "beta", prior={"kappa": priors.gamma(2, 0.1)}
    ),
    "prior_only": lambda: glm(
        "cbind(ill, 20 - ill) ~ w", table(), "beta_binomial", prior_only=True
    ),
    "mixed": lambda: glm("y ~ s(age, k=5) + (w | grade) + (1 | site)", table(48), "gaussian"),
    "weighted_kmr": lambda: kmr("case", table(14), weights="id", prior=HEAVY),
    "weighted_mixture": lambda: mixture(
        "y", table(), survey_weights="t", prior=HEAVY | {"sigma": priors.exponential(1)}
    ),
    "kmr": lambda: kmr("case", table(10)),
    "kmr_nugget": lambda: kmr("cbind(ill, 20 - ill)", table(10)),
    "kmr_low_rank": lambda: kmr("cbind(ill, 20 - ill)", table(), rank=5),
    "gaussian_kmr": lambda: kmr("y", table(10), family="gaussian"),
    "poisson_kmr": lambda: kmr("events", table(10), family="poisson"),
    "imputed_kmr": lambda: kmr("case", [one[:8] for one in imputed()]),
    "mixture": lambda: mixture("y", table()),
    "grouped_mixture": lambda: mixture("y", table(), **GROUPS),
    "modified_mixture": lambda: covey.kmr_mixture(
        "y ~ w", table(), ["z1", "scale(exp(z2))"], modifier="grade", chains=2, **SHORT
    ),
    "count_mixture": lambda: mixture("events", table(), "negative_binomial"),
    "low_rank_count_mixture": lambda: mixture("events", table(), "poisson", **GROUPS),
    "binary_mixture": lambda: mixture("case", table(), covey.binomial("probit"), id="id", rank=6),
}
CHECKPOINTS = {
    "gaussian": lambda **options: mixture("y", table(), **options),
    "probit": lambda **options: mixture(
        "case", table(), covey.binomial("probit"), **GROUPS, **options
    ),
}


class Stopping(Executor):
    """Acts as Ctrl-C would once a chain has made so many iterations. Notes where each began."""

    def __init__(self, iterations=np.inf):
        self.iterations, self.starts = iterations, []

    def submit(self, task, model, tuning, state, *rest):
        if state.count >= self.iterations:
            raise KeyboardInterrupt
        self.starts.append(state.count)
        (future := Future()).set_result(task(model, tuning, state, *rest))
        return future


def recorded(fit):
    summary = fit.summary()
    known = {"title": str(fit).splitlines()[0], "medians": summary["q50"].tolist()}
    columns = summary[["mean", "sd", "q2.5", "q97.5"]]
    known["summary"] = json.loads(columns.to_json(orient="split", double_precision=15))
    if hasattr(fit, "predict"):
        known |= {"predictions": fit.predict()["mean"].tolist(), "new": NEW}
        known["rtol"] = RTOLS.get(type(fit).__name__, 1e-6)
        known["new_predictions"] = fit.predict(NEW)["mean"].tolist()
    return known


def keep(draft, name, known):
    with h5netcdf.File(draft) as file:
        path = draft.with_name(f"{name}_format_{file.attrs['covey_format']}.nc")
    if path.exists():
        draft.unlink()
    else:
        draft.rename(path).with_suffix(".json").write_text(json.dumps(known) + "\n")


def write_fit(name):
    """The kernel machines have no `it`, so a lower cap on their effort keeps the files small."""
    with contextlib.ExitStack() as caps:
        if "kmr" in name:
            most = 16_000 if name == "weighted_kmr" else 4000  # Its move has more chains.
            caps.enter_context(mock.patch("covey.sampling.run.MOST_STORED_VALUES", most))
        if "mixture" in name:
            caps.enter_context(mock.patch("covey.models.mixture.chains.DRAWS_PER_ESS", 1))
        (fit := CASES[name]()).save(SAVED / "draft")
    keep(SAVED / "draft", name, recorded(fit))


def write_checkpoint(name):
    """Stopped well after warm-up, beside some of those of the unbroken run."""
    from covey.models.mixture import running

    running._WORK_PER_SEGMENT, draft = 1, SAVED / "checkpoints" / "draft"
    draws = CHECKPOINTS[name](executor=(whole := Stopping())).draws
    halfway = min(max(whole.starts) - len(draws) // 4, 350)
    try:
        CHECKPOINTS[name](executor=Stopping(halfway), checkpoint=draft)
    except KeyboardInterrupt:
        known = {"stopped": int(halfway), "draws": len(draws), "means": draws.mean().tolist()}
        keep(draft, name, known | {"last": draws[-2:].to_numpy().tolist()})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or [*CASES, *CHECKPOINTS]:
        if name in CHECKPOINTS:
            write_checkpoint(name)
        else:
            write_fit(name)
