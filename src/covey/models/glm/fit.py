"""The result of `glm_cmcmc`."""

from dataclasses import replace

from covey.models.glm.model import Glm, triangle_for
from covey.models.glm.planning import likelihood_for, plan
from covey.models.glm.scale import Scale
from covey.priors.scale import ScalePrior
from covey.results.extending import extended, extension_settings
from covey.results.fit import warn_unless_converged
from covey.results.regression import RegressionFit
from covey.runtime.seeds import generator
from covey.runtime.workers import working
from covey.sampling.run import Start


class GlmFit(RegressionFit):
    """The posterior of a generalised linear model."""

    @property
    def backend(self) -> str:
        """Where the likelihood ran."""
        return self._options["backend"]

    def extend(
        self, ess: int | None = None, *, threads: int | None = None, progress: bool = True
    ) -> "GlmFit":
        """A new fit: this one's draws, continued to `ess`. By default, twice the last target."""
        options, design = self._options, self._design
        settings = extension_settings(self._record, ess)
        with working(threads, progress=progress) as workers:
            fields, outcome = options["scale_prior"], self._outcome
            scale = fields and Scale(self.family.name, self.n_rows, ScalePrior(**fields))
            triangle = triangle_for(design, outcome, workers)
            model = Glm(design.matrix, design.steps, outcome, triangle, self._prior, scale)
            likelihood = likelihood_for(model, "auto", options["asked_move"], workers)
            asked = options["asked_move"]
            planned = plan(model, likelihood, asked, settings, generator(self.seed), workers)
            start = planned.start
            while start.move.name != self.move and start.fallback:
                start = start.fallback()
            start = Start(start.move, planned.posterior.points_of(self._record.path[-1]))
            record = extended(self._record, planned.posterior, start, settings, workers)
        record = replace(record, options=record.options | {"backend": likelihood.name})
        fit = GlmFit(record, self._trusted, design)
        warn_unless_converged(fit, move=asked)
        return fit

    def _describe(self) -> tuple[str, list[tuple[str, str]]]:
        facts = self._facts()
        if scale_prior := self._options["scale_prior"]:
            facts.append(("", scale_prior["description"]))
        return f"Bayesian GLM: {self.family.name} family, {self.family.link} link", facts
