"""Cross-validation of a whole fit: by importance sampling and refits, or by folds."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from covey.compiled.simd import WIDTH
from covey.errors import ConvergenceWarning, check_count, warn
from covey.results.labels import grouped, read_by
from covey.results.loo import Loo, Observed
from covey.results.pareto import highest_k
from covey.results.posterior import Posterior
from covey.results.refitting import Refitter
from covey.runtime.seeds import FOLDS, generator
from covey.runtime.workers import Runtime, Workers

_LEAST_DRAWS = 100
# A row past both is refitted too: its k may be low only as its largest weights were never drawn.
_DOUBTFUL_K, _DOUBTFUL_P = 0.5, 0.5

Refitters = Callable[[Workers], list[Refitter]]


def check_draws(posterior: Posterior, method: str) -> None:
    if len(posterior.record.flat) < _LEAST_DRAWS:
        raise ValueError(f"{method}() needs at least {_LEAST_DRAWS} draws.")
    # The loops read whole vectors of draws.
    if min(len(table.usual_draws) for table in posterior.tables) < WIDTH:
        raise ValueError(f"{method}() needs at least {WIDTH} draws for each imputed table.")


def by_importance(posterior: Posterior, refitters: Refitters, runtime: Runtime) -> np.ndarray:
    """(tables, rows, 3): elpd, p_loo and Pareto k."""
    check_draws(posterior, "loo")
    with runtime.working() as workers:

        def found() -> np.ndarray:
            return np.array(
                [own.criticism.pointwise(own.table, workers) for own in refitters(workers)]
            )

        return workers.interruptibly(posterior.order, found)


def leave_one_out(
    posterior: Posterior, found: np.ndarray, most: int, refitters: Refitters, runtime: Runtime
) -> Loo:
    """`found` is `by_importance`. The `most` rows with the highest Pareto k are refitted."""
    bar, found = highest_k(min(len(table.usual_draws) for table in posterior.tables)), found.copy()
    shapes = np.nan_to_num(found[:, :, 2], nan=np.inf)
    is_doubtful = shapes > bar
    if posterior.is_of_design:
        is_doubtful |= (shapes > _DOUBTFUL_K) & (found[:, :, 1] > _DOUBTFUL_P)
    doubtful, worst = np.flatnonzero(is_doubtful.any(axis=0)), shapes.max(axis=0)
    rows = doubtful[np.argsort(-worst[doubtful], kind="stable")[:most]]
    is_mended = np.zeros(len(worst), dtype=bool)
    is_mended[rows] = True

    def refit(workers: Workers) -> None:
        for own, values, wanted in zip(refitters(workers), found, is_doubtful, strict=True):
            some = rows[wanted[rows]]
            for row, (elpd, is_reliable) in zip(some, own.without_rows(some), strict=True):
                values[row, :2] = elpd, values[row, :2].sum() - elpd
                is_mended[row] &= is_reliable

    if len(rows):
        with runtime.working() as workers:
            workers.interruptibly(posterior.order, lambda: refit(workers))
    found[:, is_mended, 2] = 0  # They have no importance weights now.
    return replace(
        _result(posterior, found),
        highest_k=bar,
        _refitted=is_mended,
        _has_untried=bool((worst > bar).sum() > len(rows)),
    )


def by_folds(
    posterior: Posterior, k: int, by: Any, seed: int, refitters: Refitters, runtime: Runtime
) -> Loo:
    check_draws(posterior, "kfold")
    k, seed, tables = check_count("k", k, 2), check_count("seed", seed, 0), posterior.tables
    labels = read_by(by, posterior.model.design.columns, len(tables))
    units = np.arange(rows := len(posterior.index))
    if len(labels.columns):
        units, groups = grouped(labels[:rows])
        if len(groups) < 2:
            raise ValueError("by has one value in every row, so no group can be left out.")
        k = min(k, len(groups))
    elif k > posterior.model.design.units:
        raise ValueError(f"k must be at most the {posterior.model.design.units:,} rows, not {k:,}.")
    splits_rows = not len(labels.columns) and posterior.model.design.units > rows
    fold_of = (generator(seed, FOLDS).permutation(units.max() + 1) % k)[units]

    def folds(weights: np.ndarray) -> Iterator[np.ndarray]:
        """The units of a frequency go their own ways, as the repeated rows would."""
        rng, left = generator(seed, FOLDS), np.rint(weights).astype(np.int64)
        for fold in range(k):
            if splits_rows:
                left = left - (held := rng.binomial(left, 1 / (k - fold)))
            yield held if splits_rows else weights * (fold_of == fold)

    with runtime.working() as workers:

        def each() -> list[tuple[np.ndarray, np.ndarray, int]]:
            return [own.by_folds(folds(own.weights), k, seed) for own in refitters(workers)]

        found, are_sound, failures = zip(*workers.interruptibly(posterior.order, each), strict=True)
    if sum(failures):
        warn(
            f"{sum(failures)} of the {k * len(tables)} fits of kfold() did not converge, so its "
            "estimate is in doubt. A tighter prior or a simpler model usually helps.",
            ConvergenceWarning,
        )
    result = _result(posterior, np.pad(found, ((0, 0), (0, 0), (0, 1)), constant_values=np.nan))
    if not splits_rows:
        result.pointwise["fold"] = fold_of + 1
    return replace(
        result,
        folds=k,
        by=tuple(labels),
        _refitted=np.all(are_sound, axis=0),
        _folding=fold_of if not splits_rows else generator(seed, FOLDS).random(rows),
    )


def observed(posterior: Posterior) -> Observed:
    return Observed(posterior.index, posterior.tables[0].model.outcome, posterior.model.is_survey)


def _result(posterior: Posterior, found: np.ndarray) -> Loo:
    values = np.column_stack([found[:, :, :2].mean(axis=0), found[:, :, 2].max(axis=0)])
    by_row = pd.DataFrame(values, posterior.index, ["elpd", "p_loo", "pareto_k"])
    if (weights := posterior.model.outcome.weights) is not None:
        # Imputed tables may weight a row differently.
        shares = weights.reshape(len(found), -1, 1)
        by_row.iloc[:, :2] = (shares * found[:, :, :2]).sum(axis=0) / shares.sum(axis=0)
        by_row["weight"] = shares.mean(axis=0)[:, 0]
    groups = (own.group for own in posterior.model.design.components if own.kind != "smooth")
    return Loo(
        by_row,
        is_survey=posterior.model.is_survey,
        groups=tuple(dict.fromkeys(groups)),
        _observed=observed(posterior),
    )
