"""For mass that a shaped prior or outliers put where the usual moves would not find it."""

from dataclasses import dataclass

from covey.fixed_effects.model import Glm
from covey.models.glm.bent import Bent, WithUnbentJumps, worth_bending
from covey.models.glm.expansion import Expansion
from covey.models.glm.outlier_lines import outlier_lines
from covey.models.glm.posterior import Posterior, Warped
from covey.models.glm.prior_lines import Awkward, awkward_priors
from covey.models.glm.skew import unskewed
from covey.runtime.workers import Workers
from covey.sampling.location_scale import LocationScale
from covey.sampling.moves.line_jumps import Cone, Lines, WithLineJumps
from covey.sampling.run import Start
from covey.sampling.warmup import WarmUp

_BURN_IN = 12


@dataclass(frozen=True)
class Jumps:
    awkward: Awkward | None
    steps: list[Lines | Cone]

    @classmethod
    def of(cls, posterior: Posterior, model: Glm, workers: Workers) -> "Jumps | None":
        awkward = awkward_priors(posterior)
        steps = list(awkward.jumps) if awkward else []
        if model.outcome.family.resists_outliers:
            steps += filter(None, [outlier_lines(posterior, model, workers)])
        return cls(awkward, steps) if steps else None

    def coordinates(self, posterior: Posterior, model: Glm, workers: Workers) -> Posterior:
        """Those that suit the local steps, about one mode."""
        if self.awkward is None:
            return posterior
        if self.awkward.needs_bends:
            is_bent = worth_bending(posterior, self.awkward.columns)
            if is_bent.any():
                return Bent(posterior, is_bent)
        if not model.outcome.family.is_log_concave:
            return posterior
        return unskewed(posterior, Expansion.of(model, posterior.laplace, workers), workers)

    def start(self, warm_up: WarmUp, modes: list[LocationScale], move: str) -> Start:
        # A random walk, which "auto" takes where steps must be short, would only be slower.
        target, local = warm_up.target, move if move == "random_walk" else "hmc"
        if modes:
            start = warm_up.multimodal(modes, move if move == "auto" else local)
        else:
            start = warm_up.near_mode(LocationScale.standard(target.dimension), local)
        kind = WithUnbentJumps if isinstance(target, Bent | Warped) else WithLineJumps
        jumping = kind(start.move, self.steps).tuned(target, start.points, warm_up.rng)
        return Start(jumping, start.points).advanced(target, _BURN_IN, warm_up.rng)
