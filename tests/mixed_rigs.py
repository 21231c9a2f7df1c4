"""Ways into the mixed models' sampler: its blocks, a choice of those, and bugs to plant."""

import numpy as np

import covey
from covey.models.glm.mixed import planning
from covey.models.glm.mixed.pattern import Ordering
from covey.models.glm.mixed.variances import SdAxes
from covey.models.glm.mixed.whitening import Whitening


def in_gibbs_blocks(monkeypatch):
    """Each component has a block of its own, as if it were large and crossed."""

    def blocks_of(components, width, _):
        return [([at], Ordering.of([own], width, np.inf)) for at, own in enumerate(components)]

    monkeypatch.setattr(planning, "blocks_of", blocks_of)


def inspected(monkeypatch, inspect, formula, data, family, **options):
    """Calls `inspect` with each block, given the particles of the best summit."""
    right, found = planning.find_summits, []

    class DoneError(Exception):
        pass

    def find_summits(blocks, rng):
        population = right(blocks, rng)[0].population
        found.extend(inspect(block, population) for block in blocks)
        raise DoneError

    monkeypatch.setattr(planning, "find_summits", find_summits)
    try:
        covey.glm_cmcmc(formula, data, family, seed=1, **options)
    except DoneError:
        return found
    raise AssertionError("The fit never planned its blocks.")


def with_sds_too_large(monkeypatch):
    """As if the axis of each sd had its Jacobian twice."""
    right = SdAxes.log_prior
    monkeypatch.setattr(
        SdAxes, "log_prior", lambda self, axes, sds: right(self, axes, sds) + np.log(sds).sum(1)
    )


def without_other_blocks(monkeypatch):
    """As if the other blocks had half their effects while one moved."""
    right = Whitening.place

    def place(self, inputs, pulls, points, effects, **options):
        effects[:, self.others] *= 1 - (0.5 * options.get("for_gradient", False))
        return right(self, inputs, pulls, points, effects, **options)

    monkeypatch.setattr(Whitening, "place", place)
