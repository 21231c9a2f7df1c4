"""A mixture's risks, curves and surfaces: contrasts of h between profiles of exposures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from covey.errors import NotEstimableWarning, check_count, listed, warn
from covey.models.mixture.contrasts import (
    MOST_PROFILES,
    RESULTS,
    Contrasts,
    Options,
    moved,
    quantile_list,
)
from covey.models.mixture.inputs import variances_of
from covey.runtime.workers import slices

_OVERALL_QUANTILES = tuple(percent / 100 for percent in range(25, 80, 5))
QUARTILES, _CHANGE, _SPAN = (0.25, 0.5, 0.75), (0.25, 0.75), (0.01, 0.99)
# A surface is left blank further than this many sds from every observation.
_TOO_FAR = 0.5


class Summaries:
    """Part of `MixtureFit`."""

    def overall_risk(
        self,
        quantiles: Any = _OVERALL_QUANTILES,
        reference: float = 0.5,
        exposures: Sequence[str] | None = None,
        *,
        scale: str = "link",
        level: float = 0.95,
        difference: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """All exposures at each quantile, against all at a reference.

        Parameters
        ----------
        quantiles
            By default, from 0.25 to 0.75 in steps of 0.05.
        reference
            The quantile to compare with.
        exposures
            The names of those that move; the others stay at their medians. By default all move,
            except that one with only two values, such as sex, keeps its commoner one unless all are
            such.
        scale, level, difference, draws
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `quantile`, then the columns of `contrast`.

        Warns
        -----
        NotEstimableWarning
            If ties make the two quantiles equal. That contrast is NaN.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> list(fit.overall_risk([0.25, 0.75]))
        ['quantile', 'mean', 'sd', 'lower', 'upper', 'p_positive']
        """
        on = self._contrasts(Options(scale, level, difference, draws))
        places, quantiles = on.places("exposures", exposures), quantile_list(quantiles)
        if exposures is None:
            places = [place for place in places if not on.is_binary[place]] or places
        doses = [on.quantile("quantiles", q)[places] for q in quantiles]
        profiles = [moved(on.middle, places, dose) for dose in doses]
        base = moved(on.middle, places, on.quantile("reference", reference)[places])
        found = on.between(profiles, base)
        tied = np.equal(profiles, base).all(axis=1) & ~np.isclose(quantiles, reference)
        if tied.any():
            found[..., tied] = np.nan
            on.warn_of_ties(places, "quantiles")
        return on.table({"quantile": quantiles}, found)

    def single_risk(
        self,
        quantiles: Any = QUARTILES,
        *,
        change: Any = _CHANGE,
        exposures: Sequence[str] | None = None,
        scale: str = "link",
        level: float = 0.95,
        difference: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """Each exposure's effect as it moves between two quantiles, with the others held.

        Parameters
        ----------
        quantiles
            Where the others are held, in turn.
        change
            The quantiles that an exposure moves from and to. One that has only two values moves
            between those.
        exposures
            The names of those to report. By default, all.
        scale, level, difference, draws
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `exposure` and `quantile`, then the columns of `contrast`.

        Warns
        -----
        NotEstimableWarning
            If ties make the two quantiles equal. That contrast is NaN.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.single_risk(exposures=["z1"])["quantile"].tolist()
        [0.25, 0.5, 0.75]
        """
        on = self._contrasts(Options(scale, level, difference, draws))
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
        difference: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """How much each exposure's single risk depends on the other exposures.

        Parameters
        ----------
        quantiles
            A pair. The risk with the others at the second is set against that at the first.
        change, exposures
            As for `single_risk`.
        scale, level, difference, draws
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `exposure`, then the columns of `contrast`.

        Warns
        -----
        NotEstimableWarning
            If ties leave an exposure, or all the others, unmoved. That contrast is NaN.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.interaction_risk()["exposure"].tolist()
        ['z1', 'z2', 'z3']
        """
        on = self._contrasts(Options(scale, level, difference, draws))
        if np.shape(quantiles) != (2,):
            raise ValueError("quantiles must be a pair, such as (0.25, 0.75).")
        places = on.places("exposures", exposures)
        found = on.singly(places, change, quantiles)
        found = found[..., 1::2] - found[..., ::2]
        # With no other dose that moves, there is no interaction to show.
        moves = on.at("quantiles", quantiles[0]) != on.at("quantiles", quantiles[1])
        if still := [at for at, place in enumerate(places) if not np.delete(moves, place).any()]:
            found[..., still] = np.nan
            names = listed(on.names[places[at]] for at in still)
            warn(
                f"No exposure other than {names} differs between those quantiles, so its "
                "interaction is NaN.",
                NotEstimableWarning,
            )
        return on.table({"exposure": [on.names[place] for place in places]}, found)

    def response_curves(
        self,
        exposures: Sequence[str] | None = None,
        *,
        others: float = 0.5,
        points: int = 50,
        span: Any = _SPAN,
        scale: str = "link",
        level: float = 0.95,
        difference: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """Each exposure over most of its range, against its median.

        Parameters
        ----------
        exposures
            The names of those to report. By default, all.
        others
            The quantile at which the other exposures are held.
        points
            How many evenly spaced values. An exposure with only two gets those.
        span
            The quantiles that they run between. ``(0, 1)`` is the whole range.
        scale, level, difference, draws
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            `exposure` and its `value`, then the columns of `contrast`.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.response_curves(["z1"], points=5).shape
        (5, 7)
        """
        on = self._contrasts(Options(scale, level, difference, draws))
        places, base = on.places("exposures", exposures), on.at("others", others)
        most = MOST_PROFILES // (len(on.mixture.marks) * (check_count("points", points, 2) + 1))
        pairs, each = list[tuple[int, float]](), []
        for some in slices(len(places), max(1, most)):
            own = [
                (place, value) for place in places[some] for value in on.grid(place, points, span)
            ]
            references = [moved(base, place, on.middle[place]) for place, _ in own]
            each.append(on.between([moved(base, *pair) for pair in own], references))
            pairs += own
        # Each part may have had its own number of samples for each draw.
        samples = min(map(len, each)) // len(on.chosen)
        each = [own.reshape(len(on.chosen), -1, *own.shape[1:])[:, :samples] for own in each]
        labels = {"exposure": [on.names[p] for p, _ in pairs], "value": [v for _, v in pairs]}
        return on.table(labels, np.concatenate(np.concatenate(each, axis=3)))

    def response_surface(
        self,
        a: str,
        b: str,
        *,
        quantiles: Any = None,
        others: float = 0.5,
        points: int = 30,
        span: Any = _SPAN,
        scale: str = "link",
        level: float = 0.95,
        difference: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """Two exposures on a grid, against their medians.

        Parameters
        ----------
        a, b
            The exposures' names.
        quantiles
            For slices: take `b` only at these quantiles.
        others, points, span
            As for `response_curves`.
        scale, level, difference, draws
            As for `contrast`.

        Returns
        -------
        pandas.DataFrame
            The two exposures' values, any `quantile`, the columns of `contrast`, and `near_data`,
            which is false where no observation lies within half an sd.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> list(fit.response_surface("z1", "z3", points=3))
        ['z1', 'z3', 'mean', 'sd', 'lower', 'upper', 'p_positive', 'near_data']
        """
        on = self._contrasts(Options(scale, level, difference, draws))
        places = [*on.places("a", [a]), *on.places("b", [b])]
        if a == b or {a, b} & {*RESULTS, "quantile"}:
            raise ValueError(
                "a and b must be two exposures, not named like the table's other columns."
            )
        base = on.at("others", others)
        levels = None if quantiles is None else quantile_list(quantiles)
        if levels is not None and on.is_binary[places[1]]:
            levels = [0.0, 1.0]
        firsts = on.grid(places[0], points, span)
        if levels is None:
            seconds = on.grid(places[1], points, span)
        else:
            seconds = np.array([on.quantile("quantiles", q)[places[1]] for q in levels])
        pairs = np.array([(x, y) for y in seconds for x in firsts])
        reference = moved(base, places, on.middle[places])
        found = on.between([moved(base, places, pair) for pair in pairs], reference)
        observed = on.points[:, places]
        sds = np.sqrt(variances_of(observed, on.outcome.weights))
        labels = {a: pairs[:, 0], b: pairs[:, 1]}
        if levels is not None:
            labels["quantile"] = np.repeat(levels, len(firsts))
        gaps = scipy.spatial.KDTree(observed / sds).query(pairs / sds)[0]
        return on.table(labels, found, near_data=gaps <= _TOO_FAR)

    def contrast(
        self,
        profile: Any,
        reference: Any,
        *,
        scale: str = "link",
        level: float = 0.95,
        difference: bool = False,
        draws: bool = False,
    ) -> pd.DataFrame:
        """Any profiles of exposures against any others.

        Parameters
        ----------
        profile
            A dict, Series or frame of exposures' values, by name. Those left out stay at their
            medians.
        reference
            The same: one profile, or one for each row of `profile`.
        scale
            "link" gives differences in h. "difference" and "ratio" compare risks or expected
            counts, averaged over any random intercept and the rows' covariates and offsets: with
            a modifier, each level's own rows. "odds_ratio", for the logit link, is given those.
        level
            The share of the posterior between `lower` and `upper`.
        difference
            With a modifier: contrast each of its levels with the first.
        draws
            Return the draws, and not their summary.

        Returns
        -------
        pandas.DataFrame
            For each profile, in each level of any modifier: that level, `mean`, `sd`, `lower`,
            `upper`, a ratio's `median`, and `p_positive`, the probability of a rise. With `draws`,
            a column of draws for each of those rows.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(50, 3)
        >>> fit = covey.kmr_mixture("outcome ~ age", cohort.data, cohort.exposures, seed=1)
        >>> fit.contrast({"z1": [1, 2]}, {"z1": 0}).shape
        (2, 5)
        """
        on = self._contrasts(Options(scale, level, difference, draws))
        profiles, index = on.profiles("profile", profile)
        references, _ = on.profiles("reference", reference)
        if len(references) not in (1, len(profiles)):
            raise ValueError("reference must be one profile, or one for each row of profile.")
        return on.table({}, on.between(profiles, references), index)

    def _contrasts(self, options: Options) -> Contrasts:
        raise NotImplementedError
