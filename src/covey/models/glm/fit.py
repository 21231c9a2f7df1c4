"""The result of `glm_cmcmc`."""

from dataclasses import replace

from covey.models.glm.planning import likelihood_for, plan
from covey.models.glm.settling import glm_of
from covey.priors.scale import ScalePrior
from covey.results.extending import extended, extension_settings, run_on
from covey.results.regression import RegressionFit
from covey.runtime.seeds import part_generator
from covey.runtime.workers import Workers
from covey.sampling.run import Start
from covey.storage.record import Record


class GlmFit(RegressionFit):
    """The posterior of a generalised linear model."""

    @property
    def backend(self) -> str:
        """Where the likelihood ran."""
        return self._options["backend"]

    def extend(
        self, ess: int | None = None, *, threads: int | None = None, progress: bool | None = None
    ) -> "GlmFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target."""
        return self._continued(
            lambda workers: [part._extended(ess, workers) for part in self._parts],
            threads,
            progress,
        )

    def _extended(self, ess: int | None, workers: Workers) -> Record:
        """The move is made again from the seed, and the particles go on from their last draws."""
        options, settings = self._options, extension_settings(self._record, ess)
        scale_prior, asked = (
            options["scale_prior"] and ScalePrior(**options["scale_prior"]),
            options["asked_move"],
        )
        model = glm_of(self._design, self._outcome, self._prior, scale_prior, workers)
        likelihood = likelihood_for(model, "auto", asked, workers)
        planned = plan(
            model,
            likelihood,
            asked,
            settings,
            part_generator(self.seed, options["part"]),
            workers,
        )
        start = planned.start
        while start.move.name != self.move and start.fallback:
            start = start.fallback()
        start = Start(start.move, planned.posterior.points_of(self._record.draws[-1]))
        record = extended(
            self._record, run_on(self._record, planned.posterior, start, settings, workers)
        )
        return replace(record, options=record.options | {"backend": likelihood.name})

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if ratio := self._options["overdispersion"]:
            remarks.append(
                f"The counts are overdispersed: they vary {ratio:,.1f} times as much as the "
                f"{self.family.name} family allows, so intervals should be about {ratio**0.5:,.1f} "
                "times as wide as these. A term that the model lacks may explain it."
            )
        return remarks

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        facts = self._facts()
        if scale_prior := self._options["scale_prior"]:
            facts.append(("", scale_prior["description"]))
        return f"Bayesian GLM: {self.family.name} family, {self.family.link} link", facts
