"""What every fit of a formula says of rows: their outcomes, and the effects on those."""

from typing import Any

import numpy as np
import pandas as pd

from covey.errors import check_choice
from covey.results.effects import effects
from covey.results.formula_fit import FormulaFit
from covey.results.posterior import Posterior
from covey.results.prediction import predict
from covey.results.rows import rows_of
from covey.results.simulation import expected_draws, predict_outcomes, simulate
from covey.results.tables import tail_levels
from covey.storage.record import State
from covey.terms.term import Rows


class PredictingFit(FormulaFit[State]):
    """The posterior of a regression."""

    def predict(
        self,
        newdata: Any = None,
        scale: str = "response",
        *,
        level: float = 0.95,
        interval: str = "mean",
        **options: Any,
    ) -> pd.DataFrame:
        """The expected outcome of each row; for the binomial, the probability of a success.

        A new row with a missing value gets NaN. Under the default prior so does one that the data
        say nothing of, as in an empty cell.

        Parameters
        ----------
        newdata
            A frame or a dict of the predictors' columns. By default, the fitted rows.
        scale
            "response", or "link" for the linear predictor.
        level
            The share of the posterior between `lower` and `upper`.
        interval
            "prediction" describes a new outcome in place of its mean: for the binomial, a number of
            successes, and for an ordinal fit, a level.
        **options
            A mixed model takes `group_effects`: "fitted", "new" or "zero". `kmr` takes the new
            rows' `Z`. See `MixedFit` and `KmrFit`.

        Returns
        -------
        pandas.DataFrame
            `mean`, `sd`, `lower` and `upper`, on the rows' index. An ordinal fit gives the
            probability of each level, under a further level of the index that has their labels.

        Warns
        -----
        NotEstimableWarning
            If the data do not determine some new row.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> list(fit.predict({"age": [30, 70], "z1": [0, 1]}))
        ['mean', 'sd', 'lower', 'upper']
        """
        is_of_outcome = check_choice("interval", interval, ("mean", "prediction")) == "prediction"
        if is_of_outcome and scale != "response":
            raise ValueError("interval='prediction' is of an outcome, so scale must be 'response'.")
        posterior, rows = self._at(newdata, is_of_outcome, **options)
        if is_of_outcome:
            return predict_outcomes(posterior, rows, level, self._runtime)
        return predict(posterior, rows, scale, level, self._runtime)

    def posterior_epred(
        self,
        newdata: Any = None,
        scale: str = "response",
        *,
        draws: int | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> np.ndarray:
        """Draws of each row's expected outcome, which `predict` summarises.

        Parameters
        ----------
        newdata, scale, **options
            As for `predict`.
        draws
            How many to pick at random. By default those that `predict` uses: all of a GLM's, in the
            order of the fit's `draws`.
        seed
            For that pick, and for a kernel machine's h. By default it is the fit's, so that two
            calls use the same draws.

        Returns
        -------
        numpy.ndarray
            (draws, rows). An ordinal fit's probabilities are (draws, rows, levels).

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.posterior_epred({"age": [30, 70], "z1": [0, 1]}, draws=500).shape
        (500, 2)
        """
        posterior, rows = self._at(newdata, False, **options)
        return expected_draws(posterior, rows, scale, draws, seed, self._runtime)

    def posterior_predict(
        self,
        newdata: Any = None,
        *,
        draws: int | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> np.ndarray:
        """Simulate outcomes from the posterior.

        Parameters
        ----------
        newdata
            As for `predict`, with the trials of a ``cbind`` response: for ``cbind(y, n - y)``, the
            column `n`.
        draws
            How many sets of outcomes. By default, one for each draw that `predict` uses: all of a
            GLM's.
        seed
            Makes the simulation repeatable.
        **options
            As for `predict`.

        Returns
        -------
        numpy.ndarray
            (draws, rows). For the binomial, numbers of successes; for an ordinal fit, the labels.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> fit.posterior_predict(draws=100, seed=1).shape
        (100, 200)
        """
        posterior, rows = self._at(newdata, True, **options)
        return simulate(posterior, rows, draws, seed, self._runtime)

    def effects(
        self,
        variable: Any = None,
        *,
        by: Any = None,
        at: Any = None,
        scale: str = "difference",
        newdata: Any = None,
        draws: bool = False,
        level: float = 0.95,
        **options: Any,
    ) -> pd.DataFrame:
        """Average marginal effects: how the expected outcome changes with one column of the data.

        The column is changed in every row, all its terms are rebuilt, and the rows are averaged
        within each draw. A number gets a slope. A factor or a 0/1 column gets a contrast of each
        level with the first. See :doc:`/docs/effects`.

        Parameters
        ----------
        variable
            A column's name, or a list of them. By default, each predictor of the formula.
        by
            Average within each value of this column, or of a list of columns. One that is not in
            the model or in `newdata` is given as a Series.
        at
            Values of one variable, such as ``(40, 60)``. Each is contrasted with the first.
        scale
            "difference", or "ratio" for the ratio of the averages.
        newdata
            The rows to average over. By default, the fitted ones.
        draws
            Return the draws, and not their summary.
        level, **options
            As for `predict`.

        Returns
        -------
        pandas.DataFrame
            Any `by`; an ordinal outcome's level; then `variable`, `contrast`, `mean`, `sd`,
            `lower`, `upper`, and `p_positive`, the probability of a difference over 0 or a ratio
            over 1. With `draws`, a column of draws for each of those rows.

        Warns
        -----
        NotEstimableWarning
            If the data do not determine some effect.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + male * z1", cohort, "binomial", seed=1)
        >>> fit.effects()["contrast"].tolist()
        ['slope', '1 - 0', 'slope']
        >>> list(fit.effects("z1", by="male", at=(0, 1), scale="ratio"))
        ['male', 'variable', 'contrast', 'mean', 'sd', 'lower', 'upper', 'p_positive']
        """
        tail_levels(level)
        posterior, rows = self._at(newdata, False, **options)
        found = effects(posterior, rows, newdata, variable, by, at, scale, self._runtime)
        return found.by_draw() if draws else found.table(level)

    def _at(self, newdata: Any, with_trials: bool, /, **options: Any) -> tuple[Posterior, Rows]:
        """A model with options of its own takes them out."""
        self._refuse(options)
        return self._posterior, rows_of(self._posterior, newdata, with_trials)

    def _refuse(self, options: dict[str, Any]) -> None:
        if options:
            raise TypeError(
                f"A {type(self).__name__} takes no argument {next(iter(options))!r} here."
            )
