"""What every fit of a formula offers to judge it: cross-validation, sensitivity and plots."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from covey.errors import LooWarning, check_count, warn
from covey.results import validation
from covey.results.check_plot import check
from covey.results.contrast_plot import contrasts
from covey.results.criticism import Criticism
from covey.results.effect_plot import effect
from covey.results.explained import r2
from covey.results.export import ByRow
from covey.results.loo import Loo, Observed
from covey.results.observations import observations
from covey.results.predicting import PredictingFit
from covey.results.prior_plot import prior_and_posterior
from covey.results.refitting import Refitter
from covey.results.residual_plot import residuals
from covey.results.sensitivity import sensitivity
from covey.runtime.workers import Workers
from covey.storage.record import State


class RegressionFit(PredictingFit[State]):
    """The posterior of a regression."""

    _CRITICISM: ClassVar[Criticism]

    def loo(self, refit: int | None = None) -> Loo:
        """Leave-one-out cross-validation, by Pareto-smoothed importance sampling.

        A row that this gets wrong, going by its Pareto k, is predicted by a fit without it.

        Parameters
        ----------
        refit
            The most rows to refit, worst first. By default 50; fewer past 20,000 rows, and none for
            a kernel machine that would take long. See :doc:`/docs/checking`.

        Returns
        -------
        Loo
            The estimate, and each row's part in it.

        Warns
        -----
        LooWarning
            If some row's estimate is unreliable.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.loo().n_unreliable
        0
        """
        self._check_posterior("loo")
        usual = self._CRITICISM.usual_refits(self.n_rows * self.n_imputations)
        most = usual if refit is None else check_count("refit", refit, 0)
        if most not in self._loos:
            found = self._posterior, self._by_importance, most, self._refitters, self._runtime
            self._loos[most] = validation.leave_one_out(*found)
        if (loo := self._loos[most]).n_unreliable:
            warn(loo.verdict, LooWarning)
        return replace(loo, pointwise=loo.pointwise.copy())

    def kfold(self, k: int = 10, *, by: Any = None, seed: int | None = None) -> Loo:
        """Cross-validation by folds, each of which is predicted by a fit without it.

        Those fits keep this one's priors, and its knots and centres.

        Parameters
        ----------
        k
            The number of folds.
        by
            Keeps together the rows that share a value of this column, to judge predictions for new
            groups. One that is not in the model is given as a Series. With under `k` groups, each
            is a fold.
        seed
            Picks the folds. By default they are the same for all fits of one table, as `compare`
            needs.

        Returns
        -------
        Loo
            The estimate, and each row's part in it.

        Warns
        -----
        ConvergenceWarning
            If the fit of some fold ends short of its targets.
        LooWarning
            If some row's estimate is unreliable.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> smaller = covey.glm_cmcmc("case ~ age", cohort, "binomial", seed=1)
        >>> list(covey.compare({"without": smaller.kfold(5), "with z1": fit.kfold(5)}).index)
        ['with z1', 'without']
        """
        self._check_posterior("kfold")
        seed = 0 if seed is None else seed
        found = validation.by_folds(self._posterior, k, by, seed, self._refitters, self._runtime)
        if found.n_unreliable:
            warn(found.verdict, LooWarning)
        return found

    def r2(self, *, level: float = 0.95, **options: Any) -> pd.Series:
        """Bayesian R²: the variance of the fitted means, over that and the residuals' together.

        Counts of successes are taken as shares, and an ordinal outcome on its latent scale.

        Parameters
        ----------
        level, **options
            As for `predict`. With ``group_effects="zero"``, the groups explain nothing.

        Returns
        -------
        pandas.Series
            `mean`, `sd`, `lower` and `upper`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("outcome ~ age + z1", cohort, seed=1)
        >>> list(fit.r2().index)
        ['mean', 'sd', 'lower', 'upper']
        """
        return r2(self._at(None, False, **options)[0], level, self._runtime)

    def sensitivity(self) -> pd.DataFrame:
        """How much each posterior moves if the prior or the likelihood is powered up and down.

        See :doc:`/docs/checking`.

        Returns
        -------
        pandas.DataFrame
            By parameter, for each doubling of the power. `prior` and `likelihood` are distances
            between distributions, and count from 0.05. `prior_shift` and `likelihood_shift` are the
            changes in the mean, in sds. `diagnosis` is empty unless the prior counts.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> prior = {"z1": covey.priors.normal(0, 0.3)}
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", prior=prior, seed=1)
        >>> fit.sensitivity()["diagnosis"]["z1"]
        'prior and data both pull'
        """
        self._check_posterior("sensitivity")
        validation.check_draws(self._posterior, "sensitivity")
        return sensitivity(self._posterior, self._CRITICISM, self._may_lack_mean, self._runtime)

    @property
    def _observed(self) -> Observed:
        return validation.observed(self._posterior)

    @functools.cached_property
    def _by_importance(self) -> np.ndarray:
        return validation.by_importance(self._posterior, self._refitters, self._runtime)

    @functools.cached_property
    def _loos(self) -> dict[int, Loo]:
        """By the most refits that each was allowed."""
        return {}

    def _refitters(self, workers: Workers) -> list[Refitter]:
        tables = self._posterior.tables
        return [Refitter(table, self._CRITICISM, self._table_of, workers) for table in tables]

    def _check_posterior(self, method: str) -> None:
        if self._specification.prior_only:
            raise ValueError(f"{method}() judges a posterior, but this fit has prior_only=True.")

    def _by_row(self, is_demanded: bool) -> ByRow | None:
        if is_demanded:
            self._check_posterior("to_arviz")
        elif self._specification.prior_only:
            return None
        return observations(self._posterior, self._CRITICISM, is_demanded, self._runtime)

    def _plots(self) -> dict[str, Callable[..., Any]]:
        def of(plot: Callable[..., Any]) -> Callable[..., Any]:
            return lambda **options: plot(self._posterior, self._runtime, **options)

        def of_effects(ax: Any, **options: Any) -> Any:
            table, outcome = self.effects(**options, draws=False), self._posterior.model
            return contrasts(
                table, outcome, options.get("scale") == "ratio", options.get("level", 0.95), ax
            )

        def of_prior(ax: Any, parameters: Any = self._record.names[:60]) -> Any:
            return prior_and_posterior(
                self._draws_of(parameters), self._posterior, self._CRITICISM, ax
            )

        own = {"check": of(check), "residuals": of(residuals), "effect": of(effect)}
        return super()._plots() | own | {"effects": of_effects, "prior": of_prior}
