"""What every fit of a formula offers: predictions, simulated outcomes, checks and LOO."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from covey.errors import LooWarning, check_choice, check_count, listed, suggestion, warn
from covey.families import predictive
from covey.families.family import Family
from covey.families.outcome import Outcome
from covey.formula.design import Design, design_from
from covey.formula.new_rows import new_rows
from covey.formula.parsing import parse
from covey.formula.safety import check_safe
from covey.formula.table import Columns
from covey.priors.coefficients import NormalPrior
from covey.results import outcome_plots
from covey.results.describing import outcome_of
from covey.results.fit import Fit, warn_unless_converged
from covey.results.loo import Loo, smoothed
from covey.results.pooling import pooled, pooled_draws
from covey.results.record import Record
from covey.results.tables import INTERVAL_COLUMNS, interval_values, tail_levels
from covey.runtime.workers import Workers, slices, working
from covey.sampling.settings import checked_seed

MOST_SIMULATED_VALUES = 100_000_000
_VALUES_PER_BLOCK = 2**20
_LEAST_LOO_DRAWS = 100

# For a block of rows, something's draws: (draws, rows).
ByBlock = Callable[[slice], np.ndarray]


@dataclass(frozen=True)
class Rows:
    """Rows to predict for: the fitted ones, or new ones with whatever `extras` the model needs."""

    columns: Columns
    matrix: ByBlock
    offset: np.ndarray | None
    trials: np.ndarray | None
    is_fitted: bool
    extras: dict[str, Any] = field(default_factory=dict)


class RegressionFit(Fit):
    """The posterior of a regression.

    Attributes
    ----------
    formula, family
        The model.
    n_rows, n_dropped
        The rows used, and those dropped for missing values.
    n_imputations
        The number of imputed tables that are pooled, or 1.
    """

    def __init__(self, record: Record, trusted: bool = True, design: Design | None = None) -> None:
        super().__init__(record)
        assert record.columns is not None
        self._columns, self._trusted = record.columns, trusted
        self.formula: str = self._options["formula"]
        self.family = Family(self._options["family"], self._options["link"])
        self.n_imputations = max(len(record.parts), 1)
        self.n_rows, self.n_dropped = (
            len(self._columns) // self.n_imputations,
            self._options["n_dropped"],
        )
        if design is not None:
            self._design = design

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record, self._trusted)

    def predict(
        self, newdata: Any = None, scale: str = "response", *, level: float = 0.95
    ) -> pd.DataFrame:
        """The expected outcome of each row: `mean`, `sd`, and an interval from `lower` to `upper`.

        For the binomial family that is the probability of a success. `scale="link"` gives the
        linear predictor. A new row with a missing value gets NaN. By default, the fitted rows.
        """
        return self._predict(self._rows(newdata), scale, level)

    def posterior_predict(
        self, newdata: Any = None, *, draws: int | None = None, seed: int | None = None
    ) -> np.ndarray:
        """Simulated outcomes, draws by rows. By default, one set for each posterior draw."""
        return self._simulate(self._rows(newdata, with_trials=True), draws, seed)

    def loo(self) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling."""
        if self._loo.n_unreliable:
            warn(self._loo.verdict, LooWarning)
        return Loo(self._loo.pointwise.copy())

    @functools.cached_property
    def _design(self) -> Design:
        """A loaded fit evaluates its formula here, when it is first needed."""
        also = self._options["also"]
        formula = parse(self.formula, self._options["known_columns"], also)
        if not self._trusted:
            check_safe(formula)
        with working() as workers:
            design = design_from(formula, self._columns, workers, also)
        if design.names != self._coefficient_names:
            raise ValueError(f"The formula now gives other coefficients: {listed(design.names)}.")
        return replace(design, imputations=self.n_imputations)

    @functools.cached_property
    def _parts(self) -> list[Self]:
        """The fit of each imputed table; or just this one."""
        if not self._record.parts:
            return [self]
        pairs = zip(self._record.parts, self._design.parts(), strict=True)
        return [
            type(self)(replace(part, columns=design.columns), design=design)
            for part, design in pairs
        ]

    def _by_part(self, chosen: np.ndarray) -> Iterator[tuple[Self, np.ndarray, np.ndarray]]:
        """Each part, which of the `chosen` draws are its, and its own numbers for those."""
        if not self._record.parts:
            yield self, np.arange(len(chosen)), chosen
            return
        numbers = np.concatenate(pooled_draws(self._record.parts), axis=1)
        owners = chosen % numbers.shape[1] * self.n_imputations // numbers.shape[1]
        for owner in np.unique(owners):
            members = np.flatnonzero(owners == owner)
            yield self._parts[owner], members, numbers.ravel()[chosen[members]]

    def _continued(self, records: list[Record]) -> Self:
        """The fit whose parts are now these."""
        fit = type(self)(pooled(records, self._columns), self._trusted, self._design)
        warn_unless_converged(fit, move=self._options.get("asked_move", "auto"))
        return fit

    @functools.cached_property
    def _outcome(self) -> Outcome:
        """Of the first imputed table, if there are several."""
        return outcome_of(self._design.parts()[0], self.family)

    @property
    def _index(self) -> pd.Index:
        return self._columns.used_index[: self.n_rows]

    @property
    def _predictors(self) -> list[str]:
        """The columns that new rows must have. A cluster's id is not one of them."""
        others = [name for name in self._design.also if name != self._options.get("id")]
        return [*self._design.formula.columns(response=False), *others]

    @property
    def _prior(self) -> NormalPrior:
        arrays = self._record.arrays
        return NormalPrior(arrays["prior_mean"], arrays["prior_root"], self._options["prior"])

    def _facts(self) -> list[tuple[str, str]]:
        rows = f"{self.n_rows:,} used"
        if self.n_dropped:
            rows += f", {self.n_dropped:,} dropped for missing values"
        if self.n_imputations > 1:
            rows += f", in each of {self.n_imputations} imputed tables"
        facts = [("Formula", " ".join(self.formula.split())), ("Rows", rows)]
        if self.family.name == "binomial":
            facts.append(("Success", self._options["success"]))
        return [*facts, ("Priors", f"coefficients {self._options['prior']}")]

    def _check_ratios(self) -> None:
        if self.family.link not in ("logit", "log"):
            raise ValueError(f"Coefficients of the {self.family.link} link are not log ratios.")

    def _latent(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> ByBlock | None:
        """What a model adds to the linear predictor. With `rng`, it is drawn jointly over rows."""
        return None

    def _usual_draws(self) -> np.ndarray:
        """Those that predictions are made from: all, unless each is costly."""
        return np.arange(len(self._flat))

    def _dispersion(self, chosen: np.ndarray) -> np.ndarray | float:
        name = {"gaussian": "sigma2", "gamma": "alpha"}.get(self.family.name)
        return 1.0 if name is None else self._flat[chosen, self._record.names.index(name), None]

    def _rows(self, newdata: Any, with_trials: bool = False, **extras: Any) -> Rows:
        design = self._design
        if newdata is None:
            design = design.parts()[0]
            columns = Columns(design.columns.values, self._index)
            return Rows(
                columns, design.matrix.__getitem__, design.offset, self._outcome.trials, True
            )
        with working():
            found = new_rows(design, newdata, self._predictors, with_trials)
        return Rows(found.columns, found.layout.matrix, found.offset, found.trials, False, extras)

    def _linear_predictor(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None = None
    ) -> ByBlock:
        if self._record.parts:
            return self._pooled_predictor(rows, chosen, rng)
        coefficients = self._flat[chosen, : self._options["coefficients"]]
        latent = self._latent(rows, chosen, rng) if len(rows.columns) else None

        def predictor(block: slice) -> np.ndarray:
            eta = (rows.matrix(block) @ coefficients.T).T
            if rows.offset is not None:
                eta += rows.offset[block]
            return eta if latent is None else eta + latent(block)

        return predictor

    def _pooled_predictor(
        self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None
    ) -> ByBlock:
        parts = list(self._by_part(chosen))
        order = np.argsort(np.concatenate([members for _, members, _ in parts]))
        predictors = [
            part._linear_predictor(part._rows(None) if rows.is_fitted else rows, own, rng)
            for part, _, own in parts
        ]
        return lambda block: np.concatenate([predictor(block) for predictor in predictors])[order]

    def _blocks(self, rows: int, draws: int) -> list[slice]:
        return slices(rows, max(1, _VALUES_PER_BLOCK // max(draws, self._options["coefficients"])))

    def _predict(self, rows: Rows, scale: str, level: float) -> pd.DataFrame:
        check_choice("scale", scale, ("response", "link"))
        tail_levels(level)
        columns, chosen = rows.columns, self._usual_draws()
        table = np.full((len(columns.index), len(INTERVAL_COLUMNS)), np.nan)
        with working(progress=True) as workers:
            predictor = self._linear_predictor(rows, chosen)

            def summarise(block: slice) -> np.ndarray:
                eta = predictor(block)
                return interval_values(eta if scale == "link" else self.family.mean(eta), level)

            blocks = self._blocks(len(columns), len(chosen))
            for block, values in zip(blocks, workers.map(summarise, blocks), strict=True):
                table[columns.positions(block)] = values
                workers.progress.update("Predicting", block.stop / len(columns))
        return pd.DataFrame(table, index=columns.index, columns=INTERVAL_COLUMNS)

    def _simulate(self, rows: Rows, draws: int | None, seed: int | None) -> np.ndarray:
        columns, usual = rows.columns, self._usual_draws()
        draws = len(usual) if draws is None else check_count("draws", draws)
        if draws * len(columns.index) > MOST_SIMULATED_VALUES:
            raise ValueError(
                f"{draws:,} draws of {len(columns.index):,} rows are past the limit of "
                f"{MOST_SIMULATED_VALUES:,} values. Pass draws="
                f"{MOST_SIMULATED_VALUES // len(columns.index)} or fewer."
            )
        rng = np.random.default_rng(checked_seed(seed))
        chosen = (
            usual if draws == len(usual) else np.resize(rng.permutation(len(self._flat)), draws)
        )
        outcomes = np.full((draws, len(columns.index)), np.nan)
        with working():
            predictor, dispersion = (
                self._linear_predictor(rows, chosen, rng),
                self._dispersion(chosen),
            )
            for block in self._blocks(len(columns), draws):
                trials = None if rows.trials is None else rows.trials[block]
                found = predictive.simulate(self.family, predictor(block), dispersion, trials, rng)
                outcomes[:, columns.positions(block)] = found
        return outcomes

    @functools.cached_property
    def _loo(self) -> Loo:
        if len(self._flat) < _LEAST_LOO_DRAWS:
            raise ValueError(f"loo() needs at least {_LEAST_LOO_DRAWS} draws.")
        with working(progress=True) as workers:
            found = np.array([part._pointwise(workers) for part in self._parts])
        values = np.column_stack([found[:, :, :2].mean(axis=0), found[:, :, 2].max(axis=0)])
        return Loo(pd.DataFrame(values, self._index, ["elpd", "p_loo", "pareto_k"]))

    @property
    def _efficiency(self) -> float:
        drawn = self._record.iterations * self._record.path.shape[1]
        share = np.median(self._record.convergence.diagnostics.ess) / drawn
        return float(np.clip(np.nan_to_num(share, nan=1), 0.05, 1))

    def _pointwise(self, workers: Workers) -> np.ndarray:
        chosen, parts = self._usual_draws(), []
        predictor = self._linear_predictor(self._rows(None), chosen)
        for block in self._blocks(self.n_rows, len(chosen)):
            logs = predictive.log_density(
                self._outcome[block], predictor(block), self._dispersion(chosen)
            )
            parts.append(smoothed(logs, self._efficiency))
            workers.progress.update("Leaving rows out", block.stop / self.n_rows)
        return np.concatenate(parts)

    def _plots(self) -> dict[str, Callable[..., Any]]:
        return super()._plots() | {"check": self._plot_check, "effect": self._plot_effect}

    def _plot_check(self, ax: Any) -> Any:
        rng, outcome = np.random.default_rng(self.seed), self._outcome
        draws = int(np.clip(1e7 // self.n_rows, 20, 300))
        chosen = np.resize(rng.permutation(len(self._flat)), draws)
        with working():
            eta = self._linear_predictor(self._rows(None), chosen, rng)(slice(0, self.n_rows))
            dispersion = self._dispersion(chosen)
            simulated = predictive.simulate(self.family, eta, dispersion, outcome.trials, rng)
            means = self.family.mean(eta).mean(axis=0)
        return outcome_plots.check(outcome, means, simulated, self._design.response.label, ax)

    def _plot_effect(self, ax: Any, predictor: str | None = None, level: float = 0.95) -> Any:
        """With the other columns at their medians or commonest levels."""
        names = self._predictors
        if predictor not in names:
            hint = suggestion(str(predictor), names) or f" The model uses {listed(names)}."
            raise ValueError(f"predictor must name a column of the model, not {predictor!r}.{hint}")
        values = self._columns.span(predictor, self._design.formula.is_level(predictor))
        grid = {name: self._columns.typical(name, len(values)) for name in names} | {
            predictor: values
        }
        table = self._predict(self._rows(grid, typical=True), "response", level)
        label = self._design.response.label
        if self.family.name == "binomial":
            label = (
                "Probability"
                if self._outcome.trials is not None
                else f"P({self._options['success']})"
            )
        return outcome_plots.effect(values, table, predictor, label, ax)
