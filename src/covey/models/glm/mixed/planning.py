"""From a mixed model to a tuned move and warm particles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from covey.backends.dispatch import cpu_likelihood
from covey.fixed_effects.joint_newton import search_for
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.model import Glm
from covey.formula.design import Design
from covey.models.glm.conflict import coefficient_conflicts
from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.marginal import has_marginal, marginal_start
from covey.models.glm.mixed.marginal_sweep import marginal_sweep_start
from covey.models.glm.mixed.model import MixedGlm
from covey.models.glm.mixed.pattern import blocks_of
from covey.models.glm.mixed.state import ComponentPrior
from covey.models.glm.mixed.summits import find_summits
from covey.models.glm.mixed.tuning import warm_up
from covey.models.glm.mixed.whitening import Whitening
from covey.models.glm.places import find_places
from covey.pipeline import coefficient_names
from covey.runtime.workers import Workers
from covey.sampling.run import Start

MOVES = ("auto", "hmc")


def usual_particles(design: Design, is_linear: bool) -> int:
    """Warm-up costs as much for each particle, so only a small model gains from many."""
    effects = sum(component.size for component in design.components)
    size = design.rows + 4 * effects
    return 128 if size < 600 and not is_linear else 64 if size < 1500 else 32


def plan(
    glm: Glm,
    mode: Laplace | None,
    design: Design,
    priors: Sequence[ComponentPrior],
    move: str,
    particles: int,
    rng: np.random.Generator,
    workers: Workers,
) -> tuple[Start, list[str]]:
    """And notes on any prior that overrules the data."""
    search = search_for(glm, cpu_likelihood(glm.matrix, glm.rows, workers), workers)
    search, posterior, _ = find_places(search, mode or search.first_mode())
    mode = posterior.laplace
    notes = coefficient_conflicts(search.model, mode, coefficient_names(design, glm.outcome.family))
    model = MixedGlm(search.model, mode, design.matrix, design.components, priors, workers)
    parts = blocks_of(model.components, model.unbent, model.likelihood.cost)
    blocks = [Block(Whitening(model, numbers, ordering), numbers) for numbers, ordering in parts]
    if len(blocks) > 1:
        workers.progress.say(f"The crossed terms take turns, in {len(blocks)} Gibbs blocks.")
    summits = find_summits(blocks, rng)

    def by_hmc() -> Start:
        return warm_up(blocks, summits, particles, rng)

    start = None
    if move == "auto" and has_marginal(model, summits[0]):
        if len(blocks) == 1:
            start = marginal_start(blocks[0], summits, particles, rng)
        elif len(summits) == 1:
            start = marginal_sweep_start(blocks, summits[0], particles, rng)
    return replace(start, fallback=by_hmc) if start else by_hmc(), notes
