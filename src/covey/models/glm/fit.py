"""The result of `glm_cmcmc`."""

from collections.abc import Sequence

from covey.formula.design import Design
from covey.models.glm.model import Glm
from covey.results.fit import Fit
from covey.results.report import count
from covey.sampling.run import Run


class GlmFit(Fit):
    """The posterior of a generalised linear model.

    Attributes
    ----------
    formula, family
        The model.
    n_rows, n_dropped
        The rows used, and those dropped for missing values.
    backend, move
        Where the likelihood ran, and the move that made the draws.
    acceptance_rate
        The share of proposals accepted after warm-up.
    """

    def __init__(
        self, design: Design, model: Glm, run: Run, backend: str, seed: int, notes: Sequence[str]
    ) -> None:
        names = design.names + ([] if model.scale is None else [model.scale.name])
        super().__init__(run.path, run.iterations, names, len(design.names), run.convergence, seed)
        self.formula, self.family = design.formula.text, model.outcome.family
        self.n_rows, self.n_dropped = len(design.columns), design.rows_dropped
        self.backend, self.move, self.acceptance_rate = backend, run.move.name, run.acceptance
        self._notes = list(notes)
        self._title = f"Bayesian GLM: {self.family.name} family, {self.family.link} link"
        rows = f"{self.n_rows:,} used"
        if self.n_dropped:
            rows += f", {self.n_dropped:,} dropped for missing values"
        self._facts = [("Formula", self.formula), ("Rows", rows)]
        if self.family.name == "binomial":
            self._facts.append(("Success", design.response.success))
        self._facts.append(("Priors", f"coefficients {model.prior.description}"))
        if model.scale is not None:
            self._facts.append(("", model.scale.prior.description))
        size = f"{count(run.path.shape[1], 'particle')} x {count(run.iterations, 'iteration')}"
        how = f"{self.move} move on {backend.upper()}, acceptance {run.acceptance:.2f}"
        self._facts.append(("Sampler", f"{size}, {how}"))
