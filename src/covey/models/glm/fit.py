"""The result of `glm_cmcmc`."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

from covey import pipeline
from covey.models.glm.criticism import GlmCriticism
from covey.models.glm.sampler import GlmState, extended
from covey.results.regression import RegressionFit
from covey.results.report import Code
from covey.storage.record import Record


class GlmFit(RegressionFit[GlmState]):
    """The posterior of a generalised linear model, from `glm_cmcmc`.

    Print it for a report. See :doc:`/docs/after-the-fit`.

    Examples
    --------
    >>> cohort = covey.datasets.mixture(200).data
    >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
    >>> list(fit.draws)
    ['iter', 'particle', 'Intercept', 'age', 'z1']
    """

    _MODEL, _CRITICISM = "glm", GlmCriticism()
    _STATE: ClassVar[type] = GlmState
    _extended: Callable[..., Record] = staticmethod(extended)

    @property
    def backend(self) -> str:
        """Where the likelihood ran: "cpu" or "cuda"."""
        return self._record.state.backend

    def extend(
        self, ess: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> Self:
        """Continue the run, and leave this fit as it is.

        Parameters
        ----------
        ess
            The effective sample size to reach. By default, twice the last target.
        threads, progress
            As for `glm_cmcmc`. By default, this fit's.

        Returns
        -------
        GlmFit
            A new fit, with this one's draws first.

        Examples
        --------
        >>> cohort = covey.datasets.mixture(200).data
        >>> fit = covey.glm_cmcmc("case ~ age + z1", cohort, "binomial", seed=1)
        >>> len(fit.extend(ess=20_000).draws) > len(fit.draws)
        True
        """
        runtime, move = self._runtime.unless(threads, progress), self._record.state.asked_move
        return pipeline.extend(self, pipeline.one_by_one(self._extended, ess), runtime, move)

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if ratio := self._record.state.overdispersion:
            remarks.append(
                f"The counts are overdispersed: they vary {ratio:,.1f} times as much as the "
                f"{self.family.name} family allows, so intervals should be about {ratio**0.5:,.1f} "
                "times as wide as these. A term that the model lacks may explain it. If not, refit:"
            )
            remarks.append(Code(self._call_with(str(self.family.overdispersed))))
        return remarks

    def _variables(self) -> dict[str, tuple[slice, str | None, Sequence[Any]]]:
        variables, first = super()._variables(), len(self._coefficient_names)
        if not self.family.has_cuts:
            return variables
        cuts = [name for name in self._record.names[first:] if name.startswith("cut[")]
        between = [name[len("cut[") : -1] for name in cuts]
        others = {name: own for name, own in variables.items() if name not in cuts}
        return others | {"cut": (slice(first, first + len(cuts)), "between", between)}

    def _call_with(self, family: str) -> str:
        weighting = self._specification.weighting
        weights = f", {weighting.argument}={weighting.column!r}" if weighting else ""
        return f"covey.glm_cmcmc({' '.join(self.formula.split())!r}, data, {family!r}{weights})"

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        state = self._record.state
        priors = [*state.scale_priors, *filter(None, [state.cut_prior])]
        facts = self._facts([prior.description for prior in priors])  # type: ignore[attr-defined]
        if self.family.variance:
            facts.insert(1, ("Variance", self.family.variance))
        return f"Bayesian GLM: {self.family.name} family, {self.family.link} link", facts
