"""The modes of the variances: a climb from the usual start, and more if there may be rivals."""

from collections.abc import Iterator, Sequence

import numpy as np

from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.climbing import Summit, climb, first_place
from covey.models.glm.mixed.model import MixedGlm
from covey.priors.scale import ScalePrior

# In log mass, how far below the best a summit is dropped; and in sds, how far apart two must be.
_NEGLIGIBLE, _DISTINCT = 10.0, 3.0
# A prior is strained where it has lost this much log density, or leaves this share beyond.
_STRAIN, _TAIL = 4.0, 0.01
# On a correlation's axis: a prior on raw columns whose origin puts it here may prefer no slopes.
_FAR_FROM_ORIGIN = 2.0
# The share of a column's variance that lies within levels.
_LITTLE_WITHIN = 0.25
# In logs, how far apart two climbs must leave a smooth's sd for it to count as moved.
_MOVED = 1.5

# The variances' values, and the family's axes.
_Place = tuple[np.ndarray, np.ndarray]


def find_summits(blocks: Sequence[Block], rng: np.random.Generator) -> list[Summit]:
    """The best first, with the blocks left at its sites."""
    model = blocks[0].model
    found = [climb(blocks, *first_place(model), rng)]
    for start in _other_starts(model, found[0]):
        found.append(climb(blocks, *start, rng))
    for bent in model.bent.rival_starts:
        found.append(climb(blocks, *first_place(model, 1.0), rng, bent))
    found += _of_smooths(blocks, found[0], rng)
    if len(found) == 1:
        return found
    masses, kept = np.array([own.log_mass for own in found]), list[Summit]()
    found[masses.argmax()].restore(blocks)
    for at in np.argsort(-masses):
        is_new = all(_distance(blocks, own, found[at]) > _DISTINCT for own in kept)
        if is_new and (not kept or masses[at] > masses.max() - _NEGLIGIBLE):
            kept.append(found[at])
    return kept


def _of_smooths(blocks: Sequence[Block], first: Summit, rng: np.random.Generator) -> list[Summit]:
    """Fast wiggles may be noise or signal, with a gulf between: climb from both extremes.

    Where that moves several smooths, each is then moved alone from the best summit so far.
    """
    model, found = blocks[0].model, [first]
    owners = [own for own in model.components for _ in own.sd_names]
    places = [at for at, own in enumerate(owners) if own.kind == "smooth"]
    if not places:
        return []
    priors = [model.variances.sd_priors[at] for at in places]
    # The penalty on the fastest of k wiggles grows as k^4, so the sd that frees it does as k^2.
    free = model.unit * np.array([owners[at].size for at in places]) ** 2 / 5
    for extreme in (free, np.full(len(places), 0.05 * model.unit)):
        values, axes = first.population.values[0].copy(), first.population.axes[0]
        is_allowed = [
            p.lower < sd < p.distribution.bounds[1] for p, sd in zip(priors, extreme, strict=True)
        ]
        values[places] = np.where(is_allowed, extreme, values[places])
        found.append(other := climb(blocks, values, axes, rng))
        ends = first.population.values[0], other.population.values[0]
        moved = [at for at in places if abs(np.log(ends[0][at] / ends[1][at])) > _MOVED]
        for at in moved if len(moved) > 1 else []:
            best = max(found, key=lambda own: own.log_mass).population
            values = best.values[0].copy()
            values[at] = max(ends, key=lambda end: abs(np.log(end[at] / values[at])))[at]
            found.append(climb(blocks, values, best.axes[0], rng))
    return found[1:]


def _distance(blocks: Sequence[Block], summit: Summit, other: Summit) -> float:
    """In the first one's sds."""
    return max(
        np.abs(shape.standardise(other.shapes(blocks)[at].centre)).max()
        for at, shape in enumerate(summit.shapes(blocks))
    )


def _other_starts(model: MixedGlm, summit: Summit) -> Iterator[_Place]:
    yield from _by_other_accounts(model, summit.population.axes[0])
    yield from _by_strained_priors(model, summit)


def _by_other_accounts(model: MixedGlm, axes: np.ndarray) -> Iterator[_Place]:
    """Where the data alone can be explained in two ways."""
    if _varies_mostly_between(model):
        # Its slope may be that between levels, with a small sd; or that within, with a large one.
        yield first_place(model, 30.0)[0], axes
        yield first_place(model, 0.05)
    if model.outcome.family.resists_outliers and model.extras:
        # A far level is either a large effect or a run of outliers.
        yield first_place(model, 1.0)[0], model.extras.inside(np.array([model.unit**2, 30.0]))
        narrow = 0.3 * model.glm.scale_priors[0].scale(axes[0])
        heavy = model.extras.inside(np.array([narrow**2, 1.5]))
        yield first_place(model, narrow / model.unit)[0], heavy


def _by_strained_priors(model: MixedGlm, summit: Summit) -> Iterator[_Place]:
    """An sd or the noise may absorb what a coefficient's prior forbids, or fall back to its own."""
    values, axes, prior = summit.population.values[0], summit.population.axes[0], model.glm.prior
    sds, priors = values[: model.variances.sds], model.variances.sd_priors
    own = [_fallen_back(*pair) for pair in zip(priors, sds, strict=True)]
    scales = model.glm.scale_priors
    noise = np.array(
        [s.axis(_fallen_back(s, s.scale(at))) for s, at in zip(scales, axes, strict=False)]
    )
    first_values, first_axes = first_place(model)
    if not np.array_equal(own, sds):
        yield np.append(own, values[len(sds) :]), first_axes
    if np.abs(first_values[len(sds) :]).max(initial=0) > _FAR_FROM_ORIGIN:
        yield first_place(model, is_centred=False)
    if len(scales) and not np.allclose(noise, axes):
        yield values, noise
    centre = model.laplace.coefficients(summit.population.effects[:, model.random :].mean(axis=0))
    if not prior.is_default and prior.log_density(centre) < -_STRAIN - len(centre) / 2:
        # The sds start at the size of what the prior would leave unexplained, and then the noise.
        growth = np.sqrt(np.mean(model.fixed.times(centre - prior.mean) ** 2)) / model.unit
        yield first_place(model, max(growth, 3))[0], axes
        if model.extras and model.extras.sets_precision:
            wider = model.extras.values(axes[None])[0]
            wider[0] *= max(growth, 3) ** model.outcome.family.parameters[0].power
            yield first_values, model.extras.inside(wider)


def _varies_mostly_between(model: MixedGlm) -> bool:
    """Whether some fixed column varies within a group's levels, but far less than between them."""
    for own in (own for own in model.components if own.names[0] == "Intercept"):
        sizes = np.bincount(own.codes).clip(1)
        for column in model.fixed.dense.T:
            gaps = column - column.mean()
            total, between = gaps @ gaps, (np.bincount(own.codes, gaps) ** 2 / sizes).sum()
            if 1e-9 * total < total - between < _LITTLE_WITHIN * total:
                return True
    return False


def _fallen_back(prior: ScalePrior, scale: np.ndarray) -> np.ndarray:
    """The prior's median, if the scale is far out in a stated prior's tail."""
    if prior.is_default:
        return scale
    low, middle, high = np.sort(prior.quantile(np.array([_TAIL, 0.5, 1 - _TAIL])))
    # Under a prior that is level at 0, a small scale is no strain.
    is_low = scale < low and prior.log_density_slope(prior.axis(scale)) > 2
    return middle if is_low or scale > high else scale
