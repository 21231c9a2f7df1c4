"""Ways to steer the thinning move, and bugs to plant in it."""

from dataclasses import replace

import numpy as np

from covey.models.glm import thinning
from covey.sampling import pilot, warmup


class Zeros:
    """A generator under which every visit is kept."""

    random = staticmethod(np.zeros)


def with_inner(name, monkeypatch):
    """Warm-up then turns down the moves that it would prefer."""
    if name != "independence":
        monkeypatch.setattr(pilot.Pilot, "is_promising", lambda *_: False)
    if name == "random_walk":
        monkeypatch.setattr(warmup, "_is_stalled", lambda _: True)


def with_radius(radius, monkeypatch, share=1.0):
    """The rates then hold within this radius, and this share of any extras' usual reaches."""
    right = thinning.Rates.of

    def narrower(expansion, region, *rest):
        return right(
            expansion, replace(region, radius=radius, reaches=share * region.reaches), *rest
        )

    monkeypatch.setattr(thinning.Rates, "of", narrower)


def no_rows(*_):
    return np.zeros(0, dtype=int)


def keeping_every_visit(monkeypatch):
    """A planted bug: the counts no longer depend on the particle's place."""
    right = thinning.Thinned._log_products

    def wrong(self, visited, uniforms, *rest):
        return right(self, visited, [0 * own for own in uniforms], *rest)

    monkeypatch.setattr(thinning.Thinned, "_log_products", wrong)
