"""Every mode that holds mass, whatever makes it, weighed under the true prior."""

from dataclasses import dataclass

import numpy as np

from covey.fixed_effects.joint_newton import JointSearch
from covey.fixed_effects.laplace import Laplace
from covey.fixed_effects.newton import ModeSearch
from covey.fixed_effects.stand_ins import log_correction, narrowed, with_matched_stand_ins
from covey.models.glm import modes, rivals
from covey.models.glm.joint import JointPosterior
from covey.models.glm.modes import NEGLIGIBLE
from covey.models.glm.posterior import Posterior, ScaledPosterior
from covey.sampling.location_scale import LocationScale

# In sds, how far apart two modes must be.
_DISTINCT = 1.5


@dataclass(frozen=True)
class Place:
    """A diagonalised mode. Its search has stand-ins of its own for any shaped priors."""

    search: ModeSearch
    mode: Laplace

    def posterior(self) -> Posterior:
        search, model = self.search, self.search.model
        if isinstance(search, JointSearch):
            return JointPosterior(search, self.mode)
        if model.scale:
            return ScaledPosterior(search.likelihood, self.mode, model)
        return Posterior(search.likelihood, self.mode, model.prior)

    def log_mass(self) -> float:
        """By Laplace's method, up to a constant."""
        search, mode, prior = self.search, self.mode, self.search.model.prior
        if isinstance(search, JointSearch):
            mass = rivals.log_mass(search, mode)
        else:
            mass = modes.log_mass(search.model, mode)
        return float(np.fmax(mass + (log_correction(prior, mode) if prior.shaped else 0), -np.inf))


def find_places(
    search: ModeSearch, first: Laplace
) -> tuple[ModeSearch, Posterior, list[LocationScale]]:
    """The search and posterior of the best; and, unless that is all, the shape of each."""
    best, *others = _ranked(
        _candidates(search, search.diagonalised(first) if first.sums else first)
    )
    posterior, model = best.posterior(), best.search.model
    shapes = [LocationScale.standard(model.dimension)]
    steps = np.eye(model.dimension + 1, model.dimension, -1)
    for place in others:
        centre, *ends = posterior.points_of(place.posterior().parameters(steps))
        if np.isfinite(ends).all() and all(
            np.linalg.norm(shape.standardise(centre)) > _DISTINCT for shape in shapes
        ):
            shapes.append(LocationScale(centre, (np.array(ends) - centre).T))
    if isinstance(posterior, ScaledPosterior):
        shapes += modes.other_shapes(best.search, posterior)
    return best.search, posterior, shapes if len(shapes) > 1 else []


def _candidates(search: ModeSearch, first: Laplace) -> list[Place]:
    """Rivals are sought while the stand-ins are still vague, or those would pull them back."""
    found = [first]
    if isinstance(search, JointSearch):
        found += rivals.other_modes(search, first)
    elif search.model.scale:
        found += modes.other_modes(search, first)
    if not search.model.prior.shaped:
        return [Place(search, mode) for mode in found]
    starts = [(search, mode) for mode in found]
    for prior in narrowed(search.model, first):
        starts.append((narrow := search.under(prior), narrow.first_mode()))
    matched = (with_matched_stand_ins(*start) for start in starts)
    return [Place(own, own.diagonalised(mode) if mode.sums else mode) for own, mode in matched]


def _ranked(places: list[Place]) -> list[Place]:
    masses = np.array([place.log_mass() for place in places]) if places[1:] else np.zeros(1)
    order = np.argsort(-masses, kind="stable")
    return [places[at] for at in order if masses[at] >= masses.max() - NEGLIGIBLE]
