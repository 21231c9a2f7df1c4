"""The result of `kmr_mixture`."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from covey.errors import NotEstimableWarning, check_count, listed, warn
from covey.gp.dense import check_dense_size
from covey.gp.rank import describe_rank
from covey.models.mixture import contrasts, loo, plots
from covey.models.mixture.chains import SAMPLING, Chains, record_of
from covey.models.mixture.contrasts import MOST_PROFILES, Contrasts, moved, quantile_list
from covey.models.mixture.inputs import exposure_matrix, model_of
from covey.models.mixture.model import Units
from covey.models.mixture.priors import describe
from covey.models.mixture.running import run_chains
from covey.models.mixture.surface import Surface
from covey.results.extending import extension_settings
from covey.results.prediction import MOST_SIMULATED_VALUES, ByBlock, Rows
from covey.results.regression import RegressionFit
from covey.results.tables import INTERVAL_COLUMNS, error_of_mean
from covey.runtime.workers import Workers, slices, working
from covey.storage.record import Record

# Summaries use evenly spaced draws, this many for each effective one asked for.
_DRAWS_PER_ESS = 2
_VALUES_PER_BLOCK = 2**23
_FEW_NEIGHBOURS = 5
_OVERALL_QUANTILES = tuple(percent / 100 for percent in range(25, 80, 5))
_QUARTILES, _CHANGE = (0.25, 0.5, 0.75), (0.25, 0.75)
# A surface is left blank further than this many sds from every observation.
_TOO_FAR = 0.5


class MixtureFit(RegressionFit):
    """The posterior of a mixture model. Predictions are for a random intercept of zero.

    Summaries have `mean`, `sd`, and an interval from `lower` to `upper` that holds `level`.
    With `scale="link"` they are differences in h. For binary outcomes, "difference" and "ratio"
    compare risks averaged over the observed covariates. A ratio's table also has its `median`.
    """

    _CHAIN = "chain"

    @property
    def rank(self) -> int | None:
        """The number of knots of a low-rank fit; with imputed tables, the most that any has."""
        records = self._record.parts or [self._record]
        return max(len(record.arrays["model_knots"]) for record in records) or None

    @functools.cached_property
    def h(self) -> np.ndarray:
        """h at each used row: draws by rows, in the order of `draws`. It is computed on demand."""
        if len(self._flat) * self.n_rows > MOST_SIMULATED_VALUES:
            raise ValueError(
                f"h would be past the limit of {MOST_SIMULATED_VALUES:,} values. Use predict."
            )
        values = np.empty((len(self._flat), self.n_rows))
        with self._runtime.working() as workers:
            for part, members, own in self._by_part(np.arange(len(values))):
                values[members] = part._surface.sample(part._exposures, own, workers, fitted=True)
        return values

    def summary(self, *, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """As for a GLM. Under the default slab r has no mean, so it has only its quantiles."""
        table = super().summary(level=level, exponentiate=exponentiate)
        fields = self._options["mixture_prior"]
        if fields["r_prior"] == "invunif":
            pairs = zip(self._options["exposures"], fields["r_a"], strict=True)
            without_mean = [f"r[{name}]" for name, least in pairs if not least]
            table.loc[without_mean, ["mean", "sd", "mcse"]] = np.nan
        return table

    def pips(self) -> pd.DataFrame:
        """By exposure: the posterior inclusion probability, its Monte Carlo error and its prior."""
        options, exposures = self._options, self._options["exposures"]
        first, fields = self._record.names.index(f"r[{exposures[0]}]"), options["mixture_prior"]
        included = self._record.draws[:, :, first : first + len(exposures)] > 0
        table = pd.DataFrame(index=pd.Index(exposures, name="exposure"))
        table["pip"] = included.mean(axis=(0, 1))
        with working(1):
            tables = self._tables_of(np.arange(len(self._flat)))
            table["mcse"] = error_of_mean(1.0 * included, tables)
        table["prior"] = 1.0
        for members in options["groups"]:
            rate = 1 / (1 + fields["inclusion_b"] / fields["inclusion_a"])
            table.loc[members, "prior"] = rate / len(members)
        if options["group_names"]:
            named = zip(options["group_names"], options["groups"], strict=True)
            table["group"] = pd.Series({one: name for name, members in named for one in members})
            table["group_pip"] = table.groupby("group")["pip"].transform("sum").clip(upper=1)
            table["conditional_pip"] = table["pip"] / table["group_pip"]
        return table

    def overall_risk(
        self,
        quantiles: Any = _OVERALL_QUANTILES,
        reference: float = 0.5,
        exposures: Sequence[str] | None = None,
        *,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """All exposures at each quantile against all at `reference`.

        Given `exposures`, only those move, and the others stay at their medians. By default, one
        that has only two values, such as sex, is no dose and stays at its commoner one.
        """
        on = self._contrasts(scale, level)
        places, quantiles = on.places("exposures", exposures), quantile_list(quantiles)
        if exposures is None:
            places = [place for place in places if not on.is_binary[place]] or places
        doses = [on.quantile("quantiles", q)[places] for q in quantiles]
        profiles = [moved(on.middle, places, dose) for dose in doses]
        base = moved(on.middle, places, on.quantile("reference", reference)[places])
        draws = on.between(profiles, base)
        tied = np.equal(profiles, base).all(axis=1) & ~np.isclose(quantiles, reference)
        if tied.any():
            draws[:, tied] = np.nan
            on.warn_of_ties(places, "quantiles")
        return on.table({"quantile": quantiles}, draws)

    def single_risk(
        self,
        quantiles: Any = _QUARTILES,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure's `change` between two quantiles, with the others at `quantiles`.

        One that has only two values changes from the lower to the higher.
        """
        on = self._contrasts(scale, level)
        places, others = on.places("exposures", exposures), quantile_list(quantiles)
        names = [on.names[place] for place in places for _ in others]
        labels = {"exposure": names, "quantile": others * len(places)}
        return on.table(labels, on.singly(places, change, others))

    def interaction_risk(
        self,
        quantiles: Any = _CHANGE,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure's single risk with the others at the second quantile, against the first."""
        on = self._contrasts(scale, level)
        if np.shape(quantiles) != (2,):
            raise ValueError("quantiles must be a pair, such as (0.25, 0.75).")
        places = on.places("exposures", exposures)
        draws = on.singly(places, change, quantiles)
        draws = draws[:, 1::2] - draws[:, ::2]
        # With no other dose that moves, there is no interaction to show.
        moves = on.at("quantiles", quantiles[0]) != on.at("quantiles", quantiles[1])
        if still := [at for at, place in enumerate(places) if not np.delete(moves, place).any()]:
            draws[:, still] = np.nan
            names = listed(on.names[places[at]] for at in still)
            warn(
                f"No exposure other than {names} differs between those quantiles, so its "
                "interaction is NaN.",
                NotEstimableWarning,
            )
        return on.table({"exposure": [on.names[place] for place in places]}, draws)

    def response_curves(
        self,
        exposures: Sequence[str] | None = None,
        *,
        others: float = 0.5,
        points: int = 50,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each exposure over its range, against its median, with the `others` at a quantile."""
        on = self._contrasts(scale, level)
        places, base = on.places("exposures", exposures), on.at("others", others)
        tables, at_once = [], max(1, MOST_PROFILES // (check_count("points", points, 2) + 1))
        for first in range(0, len(places), at_once):
            some = places[first : first + at_once]
            pairs = [(place, value) for place in some for value in on.grid(place, points)]
            references = [moved(base, place, on.middle[place]) for place, _ in pairs]
            draws = on.between([moved(base, *pair) for pair in pairs], references)
            labels = {"exposure": [on.names[p] for p, _ in pairs], "value": [v for _, v in pairs]}
            tables.append(on.table(labels, draws))
        return pd.concat(tables, ignore_index=True)

    def response_surface(
        self,
        a: str,
        b: str,
        *,
        quantiles: Any = None,
        others: float = 0.5,
        points: int = 30,
        scale: str = "link",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Two exposures on a grid, against their medians; or slices, with `b` at its `quantiles`.

        `near_data` is false where no observation lies within half an sd.
        """
        on = self._contrasts(scale, level)
        places = [*on.places("a", [a]), *on.places("b", [b])]
        if a == b or {a, b} & {*INTERVAL_COLUMNS, "median", "quantile", "near_data"}:
            raise ValueError(
                "a and b must be two exposures, not named like the table's other columns."
            )
        base = on.at("others", others)
        levels = None if quantiles is None else quantile_list(quantiles)
        if levels is not None and on.is_binary[places[1]]:
            levels = [0.0, 1.0]
        firsts = on.grid(places[0], points)
        if levels is None:
            seconds = on.grid(places[1], points)
        else:
            seconds = np.array([on.quantile("quantiles", q)[places[1]] for q in levels])
        pairs = np.array([(x, y) for y in seconds for x in firsts])
        reference = moved(base, places, on.middle[places])
        draws = on.between([moved(base, places, pair) for pair in pairs], reference)
        observed, sds = on.points[:, places], on.points[:, places].std(axis=0)
        labels = {a: pairs[:, 0], b: pairs[:, 1]}
        if levels is not None:
            labels["quantile"] = np.repeat(levels, len(firsts))
        gaps = scipy.spatial.KDTree(observed / sds).query(pairs / sds)[0]
        return on.table(labels, draws).assign(near_data=gaps <= _TOO_FAR)

    def contrast(
        self, profile: Any, reference: Any, *, scale: str = "link", level: float = 0.95
    ) -> pd.DataFrame:
        """Any profiles against any others, by name. Exposures left out stay at their medians."""
        on = self._contrasts(scale, level)
        profiles, index = on.profiles("profile", profile)
        references, _ = on.profiles("reference", reference)
        if len(references) not in (1, len(profiles)):
            raise ValueError("reference must be one profile, or one for each row of profile.")
        return on.table({}, on.between(profiles, references)).set_axis(index)

    def extend(
        self,
        ess: int | None = None,
        *,
        executor: Any = None,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> "MixtureFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target."""
        runs, wanted = [], extension_settings(self._record, ess).ess
        for part in self._parts:
            record, reached = part._record, part._record.convergence
            draws = record.draws[:, :, len(record.names) :]
            run = Chains.unpacked(part._surface.model, part._options["job"], record.arrays, draws)
            target = math.ceil(len(draws) * np.clip(wanted / reached.ess_reached, 1.02, 3))
            runs.append(replace(run, ess=wanted, stage=SAMPLING, target=target, may_discard=False))

        def records(workers: Workers) -> list[Record]:
            run_chains(runs, executor, None, workers)
            old = self._record
            return [record_of(run, old.names, old.options, old.arrays, workers) for run in runs]

        return self._continued(records, threads, progress)

    @functools.cached_property
    def _surface(self) -> Surface:
        record = self._record
        units = Units(record.arrays["exposure_units"], self._options["outcome_unit"])
        with working(1):
            model = model_of(self._design, self._outcome, self._prior, self._options, units)
        draws, number = self._flat[:, len(record.names) :], self._options["job"]["key"][-1]
        return Surface(model, draws, record.arrays["model_knots"], self.seed + number)

    @functools.cached_property
    def _exposures(self) -> np.ndarray:
        return exposure_matrix(self._columns, self._options["exposures"])

    def _contrasts(self, scale: str, level: float) -> Contrasts:
        def risk(number: int, h: np.ndarray) -> np.ndarray:
            design, draw = self._design, self._flat[number]
            offset = 0 if design.offset is None else design.offset
            eta = design.matrix @ draw[: len(design.names)] + offset
            variance = draw[self._record.names.index("lambda_id")] if self._options["id"] else 0.0
            return contrasts.average_risk(self.family.link, eta, variance, h)

        names, chosen = self._options["exposures"], self._usual_draws()
        tables, to_risk = self._tables_of(chosen), risk if self.family.name == "binomial" else None
        return Contrasts(
            names, self._exposures, chosen, tables, self._h_at, to_risk, self._runtime, scale, level
        )

    def _usual_draws(self) -> np.ndarray:
        iterations, chains, _ = self._record.draws.shape
        wanted = _DRAWS_PER_ESS * max(self._record.convergence.ess, 400) // chains
        count = np.clip(wanted, 10, max(iterations, 10))
        spaced = np.unique(np.linspace(0, iterations - 1, count).astype(int))
        return (spaced[:, None] * chains + np.arange(chains)).ravel()

    def _h_at(self, profiles: np.ndarray, chosen: np.ndarray, workers: Workers) -> np.ndarray:
        values = np.empty((len(chosen), len(profiles)))
        for part, members, own in self._by_part(chosen):
            values[members] = part._surface.sample(profiles, own, workers)
        return values

    def _blocks(self, rows: int, draws: int) -> list[slice]:
        """Long, since a dense fit factorises every draw again for each block."""
        return slices(rows, max(1, _VALUES_PER_BLOCK // (draws * (8 if self.rank else 1))))

    def _latent(self, rows: Rows, chosen: np.ndarray, rng: np.random.Generator | None) -> ByBlock:
        profiles, surface = exposure_matrix(rows.columns, self._options["exposures"]), self._surface
        sample = functools.partial(surface.sample, fitted=rows.is_fitted)
        threads = self._runtime.threads if len(profiles) * len(chosen) <= _VALUES_PER_BLOCK else 1

        def marginal(block: slice) -> np.ndarray:
            with working(threads) as workers:
                return sample(profiles[block], chosen, workers, joint=False)

        if rng is None:
            return marginal
        if not self.rank:
            check_dense_size(len(profiles), "Simulate the new rows in parts.")
        with self._runtime.working() as workers:
            values = sample(profiles, chosen, workers, stream=int(rng.integers(1, 2**32)))
        if id := self._options["id"]:
            labels = rows.columns.values.get(id, np.arange(len(profiles)))
            clusters = pd.factorize(labels)[0]
            clusters = np.where(clusters < 0, clusters.max() + np.cumsum(clusters < 0), clusters)
            ratios = self._flat[chosen, self._record.names.index("lambda_id"), None]
            sds = np.sqrt(ratios * self._dispersion(chosen))
            values += (sds * rng.standard_normal((len(chosen), clusters.max() + 1)))[:, clusters]
        return lambda block: values[:, block]

    def _pointwise(self, workers: Workers) -> np.ndarray:
        if self.rank and not self._options["id"]:
            return super()._pointwise(workers)
        chosen = self._usual_draws()
        efficiency = min(1.0, self._efficiency * len(self._flat) / len(chosen))
        return loo.pointwise(self._surface, self._outcome, chosen, efficiency, workers)

    def _plots(self) -> dict[str, Callable[..., Any]]:
        options, partial = self._options, functools.partial
        what = {"logit": "log odds", "probit": "probit"}.get(self.family.link, options["response"])
        figure = partial(plots.of_summary, h_label=f"Change in {what}")
        observed = dict(zip(options["exposures"], self._exposures.T, strict=True))
        surface = self.response_surface
        return super()._plots() | {
            "pips": lambda ax: plots.pips(self.pips(), ax),
            "overall": figure(self.overall_risk, plots.overall),
            "single": figure(self.single_risk, plots.single),
            "interactions": figure(self.interaction_risk, plots.interactions),
            "curves": figure(self.response_curves, partial(plots.curves, observed)),
            "surface": figure(surface, partial(plots.surface, observed)),
            "slices": figure(surface, partial(plots.slices, observed), quantiles=_QUARTILES),
        }

    def _judged_names(self) -> Sequence[str]:
        return [*self._record.names, *(f"the PIP of {name}" for name in self._options["exposures"])]

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        exposures, last = self._options["exposures"], len(self._record.names)
        others = {name: v for name, v in super()._variables().items() if not name.startswith("r[")}
        return others | {"r": (slice(last - len(exposures), last), "exposure", exposures)}

    def _printed_table(self) -> pd.DataFrame:
        return self.summary().assign(pip=self.pips()["pip"].rename(lambda name: f"r[{name}]"))

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if not self._outcome.has_counts or self._options["id"]:
            return remarks
        points, last = self._exposures, len(self._record.names)
        rates = self._flat[:, last - points.shape[1] : last]
        # About how many rows share each one's h, were the exposures normal.
        neighbours = self.n_rows * np.exp(-0.5 * np.log1p(4 * rates * points.var(axis=0)).sum(1))
        if np.median(neighbours) < min(_FEW_NEIGHBOURS, self.n_rows / 10):
            remarks.append(
                "h differs from row to row as if by chance, as it would if the counts were "
                "overdispersed. Any exposure can then get a high PIP. Refit with an id that "
                "differs in every row, so that each has an effect of its own."
            )
        return remarks

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        options, facts = self._options, self._facts()
        count = len(options["groups"])
        selection = f"{count} open to selection" if count else "no selection"
        if count and options["group_names"]:
            selection = f"selection among {count} groups"
        scaling = "standardised for the priors" if options["standardize"] else "as given"
        added = [("Exposures", f"{len(options['exposures'])}, {scaling}; {selection}")]
        if options["id"]:
            added.append(("Clusters", f"a random intercept for each {options['id']}"))
        if self.rank:
            worst = max(part.options["rank_error"] for part in self._record.parts or [self._record])
            added.append(("Low rank", describe_rank(self.rank, worst)))
        facts[1:1] = added
        if "widening" in options:
            facts.append(("", "wider where h is so rough that it acts as noise"))
        facts += [("", line) for line in describe(options["mixture_prior"])]
        family = f"{self.family.name} family, {self.family.link} link"
        return f"Kernel machine for a mixture: {family}", facts
