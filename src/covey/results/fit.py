"""What every fit offers: its draws, their summary, a printout, plots, and saving."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, Self

import numpy as np
import pandas as pd

from covey.errors import ConvergenceWarning, check_choice, listed, suggestion, warn
from covey.results import parameter_plots
from covey.results.export import ByRow, to_arviz
from covey.results.pooling import tables_of
from covey.results.report import Report, count
from covey.results.tables import error_of_mean, interval_values, ratio_values, tail_levels
from covey.runtime.workers import Runtime, working
from covey.sampling.diagnostics import diagnose
from covey.storage.record import Record, State
from covey.storage.saving import save_record


class Fit(Generic[State]):
    """Posterior draws."""

    # The model's name in a file, and the class of its record's state.
    _MODEL: ClassVar[str]
    _STATE: ClassVar[type]
    _CHAIN: ClassVar[str] = "particle"

    def __init__(self, record: Record[State], runtime: Runtime, trusted: bool = True) -> None:
        self._record, self._runtime, self._trusted = record, runtime, trusted
        self._coefficient_names, self._may_lack_mean = record.names, list[str]()
        # The parameters after so many are positive, or have a spike at 0.
        self._signed = len(record.names)
        #: The seed that repeats the fit.
        self.seed = record.seed
        #: The name of the move that made the draws.
        self.move = record.move
        #: The share of the move's proposals that were accepted after warm-up.
        self.acceptance_rate = record.acceptance_rate

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._record, self._runtime, self._trusted)

    @property
    def converged(self) -> bool:
        """Whether the run met its targets. `verdict` has the details."""
        return self._record.convergence.is_reached

    @property
    def verdict(self) -> str:
        """Whether the run met its targets, in a sentence."""
        verdict = self._record.convergence.verdict(self._judged_names())
        return (
            verdict.replace(":", " within each imputation:", 1) if self._record.parts else verdict
        )

    @functools.cached_property
    def draws(self) -> pd.DataFrame:
        """One row for each draw: `iter` and `particle` or `chain`, from 1; then the parameters."""
        record = self._record
        kept, chains, _ = record.draws.shape
        numbers = np.arange(record.iterations - kept, record.iterations) + 1
        columns = {
            "iter": np.repeat(numbers, chains),
            self._CHAIN: np.tile(np.arange(1, chains + 1), kept),
        }
        return pd.DataFrame(columns | dict(zip(record.names, self._record.flat.T, strict=False)))

    def coef(self) -> pd.Series:
        """The posterior mean of each coefficient.

        Returns
        -------
        pandas.Series
            By name. It leaves out a regression's other parameters, such as `sigma2`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> list(fit.coef().index)
        ['Intercept', 'age', 'z1']
        """
        names = self._coefficient_names
        return pd.Series(self._record.flat[:, : len(names)].mean(axis=0), index=names, name="mean")

    def summary(self, *, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """Each parameter's posterior, and its diagnostics.

        A ratio, `theta`, `kappa` or `nu` has only its quantiles if a few huge draws would make its
        mean.

        Parameters
        ----------
        level
            The share of the posterior between the outer quantiles.
        exponentiate
            Summarise exp of each coefficient: odds ratios for the logit link, rate ratios for the
            log link, and hazard ratios for cloglog. A regression with another link refuses it.

        Returns
        -------
        pandas.DataFrame
            By parameter: `mean`, `sd`, three quantiles, the mean's Monte Carlo error `mcse`, the
            bulk `ess`, and `r_hat`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> list(fit.summary(level=0.9, exponentiate=True))
        ['mean', 'sd', 'q5', 'q50', 'q95', 'mcse', 'ess', 'r_hat']
        """
        record, (low, high), width = self._record, tail_levels(level), len(self._record.names)
        draws = record.draws[:, :, :width].copy()
        with working(self._runtime.threads) as workers:
            mean, sd, lower, upper = self._intervals(range(width), level, exponentiate).T
            if exponentiate:
                coefficients = draws[:, :, : len(self._coefficient_names)]
                np.exp(coefficients, out=coefficients)
            found = record.convergence.diagnostics
            if len(draws) < record.iterations:
                found = diagnose(draws, workers)
            errors = error_of_mean(draws, tables_of(record))
            columns = {
                "mean": mean,
                "sd": sd,
                f"q{100 * low:.10g}": lower,
                "q50": np.median(draws, axis=(0, 1)),
                f"q{100 * high:.10g}": upper,
                "mcse": np.where(np.isnan(mean), np.nan, errors),
                "ess": found.ess[:width],
                "r_hat": found.r_hat[:width],
            }
        return pd.DataFrame(columns, index=pd.Index(record.names, name="parameter"), copy=True)

    def plot(self, kind: str = "intervals", *, ax: Any = None, **options: Any) -> Any:
        """Draw a plot with Matplotlib.

        Parameters
        ----------
        kind
            "intervals", "densities", "traces" or "pairs". A regression also has "effect",
            "effects", "check", "residuals" and "prior"; a mixed model has "ranef"; `kmr` has "h"
            and "map"; and a mixture has "pips", "overall", "single", "interactions", "curves",
            "surface" and "slices".
        ax
            The axes to draw on; by default, those of a new figure. A plot of several panels takes
            as many axes, or divides the one given.
        **options
            The kind's own, such as `parameters` or `level`. See :doc:`/docs/after-the-fit`,
            :doc:`/docs/mixed` and :doc:`/docs/mixtures`.

        Returns
        -------
        matplotlib.axes.Axes
            Or several, for a plot of several panels.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> ax = fit.plot("effect", predictor="z1")
        >>> ax.get_xlabel()
        'z1'
        """
        plots = self._plots()
        return plots[check_choice("kind", kind, plots)](ax=ax, **options)

    def to_arviz(self, *, by_row: bool | None = None) -> Any:
        """The draws as ArviZ's own type.

        Whole particles or chains are laid end to end in four chains, or in two if four does not
        divide their number.

        Parameters
        ----------
        by_row
            Whether a regression adds `log_likelihood`, `posterior_predictive` and `observed_data`.
            By default it does if draws x rows is at most 25 million; True allows 100 million.

        Returns
        -------
        xarray.DataTree
            Or an `InferenceData` under ArviZ 0.23. Coefficients are in `beta`, and the parameters
            of your own density in `theta`. A mixed model's effects, unless they were thinned, are
            under names such as `Intercept|g`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.to_arviz().posterior["beta"].dims
        ('chain', 'draw', 'coefficient')
        """
        return self._exported(None if by_row is False else self._by_row(bool(by_row)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file for `covey.load`. It holds the columns that the model uses.

        Parameters
        ----------
        path
            The file. One that exists is replaced, unless the save fails.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.save("fit.nc")
        >>> covey.load("fit.nc").draws.equals(fit.draws)
        True
        """
        save_record(self._MODEL, self._record, path)

    def __repr__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()

    def _intervals(self, columns: Sequence[int], level: float, exponentiate: bool) -> np.ndarray:
        """Of these parameters. Only coefficients are exponentiated."""
        draws, first = self._record.flat[:, columns], len(self._coefficient_names)
        tables, is_coefficient = tables_of(self._record), np.asarray(columns) < first
        values = interval_values(draws, level, tables)
        if exponentiate:
            self._check_ratios()
        if exponentiate and is_coefficient.any():
            values[is_coefficient] = ratio_values(draws[:, is_coefficient], level, tables)
        for at, column in enumerate(columns):
            if self._record.names[column] in self._may_lack_mean:
                values[at] = ratio_values(np.log(draws[:, [at]]), level, tables)[0]
        if tables is not None and (are_others := np.asarray(columns) >= self._signed).any():
            others = draws[:, are_others]
            values[are_others, 2:] = np.where(
                np.all(others, axis=0, keepdims=True).T,
                interval_values(np.log(others), level, tables, np.exp),
                interval_values(others, level),
            )[:, 2:]
        return values

    def _remarks(self) -> list[str]:
        return [self.verdict, *self._record.notes]

    def _check_ratios(self) -> None:
        """Refuse to exponentiate where that has no meaning."""

    def _judged_names(self) -> Sequence[str]:
        return self._record.names

    def _by_row(self, is_demanded: bool) -> ByRow | None:
        if is_demanded:
            raise ValueError("by_row is for a regression: this fit has no rows.")
        return None

    def _exported(self, by_row: ByRow | None) -> Any:
        return to_arviz(self._record.draws, self._variables(), by_row)

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        """For ArviZ: each variable's values in a draw, and its dimension's name and labels."""
        names, first = self._record.names, len(self._coefficient_names)
        others = {names[at]: (slice(at, at + 1), None, ()) for at in range(first, len(names))}
        coefficients = {"beta": (slice(first), "coefficient", names[:first])}
        return {**coefficients, **others}

    def _plots(self) -> dict[str, Callable[..., Any]]:
        def drawn_by(draw: Callable[..., Any], usual: Sequence[str]) -> Callable[..., Any]:
            def plot(parameters: Sequence[str] | str = usual, **options: Any) -> Any:
                return draw(self._draws_of(parameters), **options)

            return plot

        names, coefficients = self._record.names, self._coefficient_names
        slopes = [name for name in coefficients if name != "Intercept"] or coefficients or names

        def intervals(
            ax: Any,
            parameters: Sequence[str] | str = slopes,
            level: float = 0.95,
            exponentiate: bool = False,
        ) -> Any:
            columns = [names.index(name) for name in self._draws_of(parameters)]
            with working(1):
                inner, outer = (
                    self._intervals(columns, share, exponentiate) for share in (0.5, level)
                )
                if exponentiate:
                    medians = np.median(self._record.flat[:, columns], axis=0)
                    outer[:, 0] = np.where(
                        np.less(columns, len(coefficients)), np.exp(medians), medians
                    )
            labels = [names[column] for column in columns]
            return parameter_plots.intervals(labels, inner, outer, level, exponentiate, ax)

        return {
            "intervals": intervals,
            "densities": drawn_by(parameter_plots.densities, names[:60]),
            "traces": drawn_by(parameter_plots.traces, names[:60]),
            "pairs": drawn_by(parameter_plots.pairs, names[:5]),
        }

    def _draws_of(self, parameters: Sequence[str] | str) -> dict[str, np.ndarray]:
        names = self._record.names
        chosen = [parameters] if isinstance(parameters, str) else list(parameters)
        for name in chosen or [""]:
            if name not in names:
                hint = suggestion(str(name), names) or f" They are {listed(names)}."
                raise ValueError(f"{name!r} is not a parameter.{hint}")
        return {name: self._record.draws[:, :, names.index(name)] for name in chosen}

    def _printed_table(self) -> pd.DataFrame:
        return self.summary()

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        """The printout's title, and its facts about the model."""
        raise NotImplementedError

    def _report(self) -> Report:
        record, (title, facts) = self._record, self._describe()
        kept, chains, _ = record.draws.shape
        size = f"{count(chains, self._CHAIN)} x {count(record.iterations, 'iteration')}"
        place = f" on {self.backend.upper()}" if hasattr(self, "backend") else ""
        how = f"{size}, {self.move} move{place}, acceptance {self.acceptance_rate:.2f}"
        remarks = self._remarks()
        if kept < record.iterations:
            remarks.insert(0, f"The table is of the last {count(kept, 'iteration')} only.")
        return Report(title, [*facts, ("Sampler", how)], self._printed_table(), remarks)

    def _with_warning(self, it: int | None = None, move: str = "auto") -> Self:
        """Unless it has converged."""
        if self.converged:
            return self
        advice = "The run reached its cap on effort. "
        if self._record.convergence.doubt:
            advice = (
                "A longer run would miss it too. Write the target in parameters that are nearer to "
                "normal, such as logs of scales or a non-centred form."
            )
        elif it:
            advice = "Raise `it`, or leave it out so that the run goes on until it converges."
        elif move != "auto":
            advice += "Try move='auto'."
        else:
            advice += (
                "A tighter prior or a simpler model usually helps; or call extend() to run for "
                "longer."
            )
        warn(f"{self.verdict} {advice}", ConvergenceWarning)
        return self
