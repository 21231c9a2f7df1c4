"""The result of `glm_cmcmc`."""

from covey import pipeline
from covey.models.glm.sampler import GlmState, extended
from covey.results.regression import RegressionFit


class GlmFit(RegressionFit[GlmState]):
    """The posterior of a generalised linear model."""

    _MODEL, _STATE = "glm", GlmState

    @property
    def backend(self) -> str:
        """Where the likelihood ran."""
        return self._record.state.backend

    def extend(
        self, ess: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> "GlmFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target."""
        runtime, move = self._runtime.unless(threads, progress), self._record.state.asked_move
        return pipeline.extend(self, pipeline.one_by_one(extended, ess), runtime, move)

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if ratio := self._record.state.overdispersion:
            remarks.append(
                f"The counts are overdispersed: they vary {ratio:,.1f} times as much as the "
                f"{self.family.name} family allows, so intervals should be about {ratio**0.5:,.1f} "
                "times as wide as these. A term that the model lacks may explain it."
            )
        return remarks

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        facts = self._facts() + [("", p.description) for p in self._record.state.scale_priors]
        if self.family.variance:
            facts.insert(1, ("Variance", self.family.variance))
        return f"Bayesian GLM: {self.family.name} family, {self.family.link} link", facts
