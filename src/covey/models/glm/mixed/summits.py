"""Where the variances may lie besides the data's own choice, if a stated prior is against that.

An sd or the noise may then absorb what a coefficient's prior forbids, or fall back to its own.
"""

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


def find_summits(blocks: Sequence[Block], rng: np.random.Generator) -> list[Summit]:
    """The best first, with the blocks left at its sites."""
    model = blocks[0].model
    found = [climb(blocks, *first_place(model), rng)]
    for start in _other_starts(model, found[0]):
        found.append(climb(blocks, *start, rng))
    if len(found) == 1:
        return found
    masses, kept = np.array([own.log_mass for own in found]), list[Summit]()
    found[masses.argmax()].restore(blocks)
    for at in np.argsort(-masses):
        is_new = all(_distance(blocks, own, found[at]) > _DISTINCT for own in kept)
        if is_new and (not kept or masses[at] > masses.max() - _NEGLIGIBLE):
            kept.append(found[at])
    return kept


def _distance(blocks: Sequence[Block], summit: Summit, other: Summit) -> float:
    """In the first one's sds."""
    return max(
        np.abs(shape.standardise(other.shapes(blocks)[at].centre)).max()
        for at, shape in enumerate(summit.shapes(blocks))
    )


def _other_starts(model: MixedGlm, summit: Summit) -> Iterator[tuple[np.ndarray, np.ndarray]]:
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


def _fallen_back(prior: ScalePrior, scale: np.ndarray) -> np.ndarray:
    """The prior's median, if the scale is far out in a stated prior's tail."""
    if prior.is_default:
        return scale
    low, middle, high = np.sort(prior.quantile(np.array([_TAIL, 0.5, 1 - _TAIL])))
    # Under a prior that is level at 0, a small scale is no strain.
    is_low = scale < low and prior.log_density_slope(prior.axis(scale)) > 2
    return middle if is_low or scale > high else scale
