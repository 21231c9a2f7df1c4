"""Finds about where the variances and the family's parameters lie, and fits the sites there.

Each round draws z afresh, and regresses the gradients of mirrored pairs of particles on their
places, for a step of Newton's method.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.compiled.simd import WIDTH
from covey.models.glm.mixed.block import Block
from covey.models.glm.mixed.component_priors import column_centres, column_scales
from covey.models.glm.mixed.model import MixedGlm, Population
from covey.models.glm.mixed.sites import Sites
from covey.models.glm.mixed.variances import SdAxes
from covey.sampling.location_scale import LocationScale

_MOST_ROUNDS = 60
# On the axes: the first and the widest sd of a guess, and the first limit on a step.
_FIRST_SD, _WIDEST_SD, _FIRST_REACH = 0.1, 0.6, 0.8
# Noise that falls to this share of the GLM's is on its way to none.
_NO_NOISE = 2e-6


@dataclass
class Guess:
    """A normal for one block's points, less their z: the `root` of its covariance."""

    block: Block
    root: np.ndarray
    reach: np.ndarray
    step: np.ndarray


@dataclass(frozen=True)
class Summit:
    """Every particle of the `population` is at the top, with its own effects.

    Each block has one of the `roots`, on the axes that it had there.
    """

    population: Population
    roots: list[np.ndarray]
    sd_axes: list[SdAxes]
    sites: Sites
    log_mass: float

    def restore(self, blocks: Sequence[Block]) -> None:
        for block, own in zip(blocks, self.sd_axes, strict=True):
            block.whitening.fit(self.sites)
            block.sd_axes = own

    def shapes(self, blocks: Sequence[Block]) -> list[LocationScale]:
        """Of the blocks' points less their z, on the axes that they have now."""
        shapes = []
        for block, root, own in zip(blocks, self.roots, self.sd_axes, strict=True):
            sds, root = self.population.values[0, block.places[: len(own.knees)]], root.copy()
            ratios = np.hypot(own.knees, sds) / np.hypot(block.sd_axes.knees, sds)
            root[: len(sds)] *= np.where(own.folded, ratios, 1)[:, None]
            shapes.append(LocationScale(block.given(self.population[:1]).tails()[0], root))
        return shapes


def first_place(
    model: MixedGlm, growth: float = 0.5, is_centred: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """The variances' values and the family's axes, as the data's own scale suggests.

    If it `is_centred`, slopes start independent of the intercept at the predictors' means.
    """
    variances, laplace = model.variances, model.laplace
    axes = laplace.axes
    if (scale := model.glm.scale) and model.extras:  # The GLM's may have absorbed a conflict.
        axes = model.extras.inside(
            np.array([min(laplace.scale, 2 * scale.typical)]) ** scale.parameter.power
        )
    roots = []
    for own in model.components:
        centres = column_centres(own, model.outcome) * is_centred
        roots.append(np.diag(growth * model.unit / column_scales(own, centres, model.outcome)))
        if centres.any():
            roots[-1][0] -= centres @ roots[-1]
    values = variances.values_of(roots)
    sds = values[: variances.sds]
    for at, prior in enumerate(variances.sd_priors):
        if not prior.lower < sds[at] < prior.distribution.bounds[1]:
            sds[at] = prior.quantile(np.array(0.9 if sds[at] > prior.lower else 0.1))
    return values, axes


def climb(
    blocks: Sequence[Block],
    values: np.ndarray,
    axes: np.ndarray,
    rng: np.random.Generator,
    bent: np.ndarray | float = 0.0,
) -> Summit:
    """From these variances, the family's `axes`, and this z for the `bent` coefficients."""
    model, widths = blocks[0].model, [own.dimension - own.whitening.size for own in blocks]
    pairs = WIDTH * -(-(max(widths) + 6) * 3 // (2 * WIDTH))
    sites = Sites.first(model, axes)
    tiled = (np.tile(own, (2 * pairs, 1)) for own in (np.zeros(model.size), values, axes))
    population, calm = Population(*tiled), 0
    population.effects[:, model.random + model.unbent :] = bent
    guesses = [
        Guess(block, _FIRST_SD * np.eye(width), np.full(width, _FIRST_REACH), np.zeros(width))
        for block, width in zip(blocks, widths, strict=True)
    ]
    for number in range(_MOST_ROUNDS):
        model.workers.progress.update("Warming up", 0.3 * (1 - 0.8**number))
        distances = []
        for guess in guesses:
            if not (number and guess.block.whitening.sites is sites):
                guess.block.whitening.fit(sites)
            # A gradient means little until the sites have reached the effects.
            is_held = number < _MOST_ROUNDS // 3 and (sites.lag or not number)
            population, distance = _round(guess, population, is_held, rng)
            distances.append(distance)
        sites = sites.refitted(model, population)
        _check_noise(model, population.axes[0], axes)
        calm = calm + 1 if max(distances) < 1 else 0
        if calm == 2:
            break
    for block in blocks:
        if block.whitening.sites is not sites:
            block.whitening.fit(sites)
    roots = [guess.root for guess in guesses]
    mass = _log_mass(blocks, population, roots)
    return Summit(population, roots, [block.sd_axes for block in blocks], sites, mass)


def _log_mass(blocks: Sequence[Block], population: Population, roots: list[np.ndarray]) -> float:
    """By importance sampling in z, with the weights taken as log-normal, and Laplace's method.

    Of several Gibbs blocks it has only the first, given the others, so it is then rough.
    """
    target = blocks[0].given(population)
    points = target.points()
    weights = target.log_density(points) + 0.5 * np.square(points[:, : target.sds.start]).sum(
        axis=1
    )
    volume = np.linalg.slogdet(roots[0])[1] + np.log(target.sd_axes.knees) @ target.sd_axes.folded
    return float(
        np.fmax(weights.mean() + min(weights.var(), 0.2 * target.dimension) / 2 + volume, -np.inf)
    )


def _round(
    guess: Guess, population: Population, is_held: bool, rng: np.random.Generator
) -> tuple[Population, float]:
    """Also the root mean square of the step, in the guess's sds."""
    guess.block.set_knees(population.axes[0])
    target, pairs = guess.block.given(population), len(population.values) // 2
    centre, size = target.tails()[0], target.whitening.size
    z, noise = rng.standard_normal((pairs, size)), rng.standard_normal((pairs, len(centre)))
    noise, distance = noise @ guess.root.T, np.inf
    points = np.block([[z, centre + noise], [z, centre - noise]])
    if not is_held or target.model.outcome.family.is_linear:
        gradients = target.with_gradient(points)[1][:, size:]
        ahead, behind = gradients[:pairs], gradients[pairs:]
        usable = np.isfinite((ahead + behind).sum(axis=1))
        if usable.sum() > len(centre):
            distance = _newton(guess, centre, noise[usable], ahead[usable], behind[usable])
            centre = centre + guess.step
        else:
            guess.root, points[:, :size] = guess.root / 3, points[:, :size] / 3
    points[:, size:] = centre
    return target.population(points), distance


def _newton(
    guess: Guess, centre: np.ndarray, noise: np.ndarray, ahead: np.ndarray, behind: np.ndarray
) -> float:
    """Towards the mode of the sds' logs, since 0 is level on a folded axis, and would hold one."""
    falls, slopes = (
        np.linalg.lstsq(noise, (behind - ahead) / 2)[0],
        (ahead + behind).mean(axis=0) / 2,
    )
    folded = np.flatnonzero(guess.block.sd_axes.folded)
    slopes[folded] += (pushes := 2 / np.sinh(2 * centre[folded]))
    falls[folded, folded] += 2 * pushes / np.tanh(2 * centre[folded])
    curvatures, directions = np.linalg.eigh((falls + falls.T) / 2)
    guess.root = directions * np.maximum(np.abs(curvatures), _WIDEST_SD**-2) ** -0.5
    step = guess.root @ (standard := slopes @ guess.root)
    # A limit grows while it holds a coordinate back, and shrinks when that turns round.
    is_onward = (step * guess.step > 0) & (np.abs(step) > guess.reach)
    change = np.where(is_onward, 1.4, np.where(step * guess.step < 0, 0.7, 1))
    guess.reach = (guess.reach * change).clip(0.05, 3)
    least = -guess.reach
    least[folded] = np.arcsinh(np.sinh(centre[folded]) * np.exp(least[folded])) - centre[folded]
    # Shortened as a whole it keeps to a ridge, but then one coordinate could stall the rest.
    excess = np.maximum(step / guess.reach, step / least).max()
    guess.step = (step / np.clip(excess, 1, 3)).clip(least, guess.reach)
    return float(np.sqrt(np.mean(standard**2)) + 0.3 * np.abs(standard).max())


def _check_noise(model: MixedGlm, axes: np.ndarray, first: np.ndarray) -> None:
    if model.outcome.family.is_discrete:
        return
    prior, key = model.glm.scale_priors[0], model.outcome.family.parameters[0].key
    if prior.scale(axes[0]) < _NO_NOISE * prior.scale(first[0]):
        raise ValueError(
            "The group terms fit the response to six digits, as when it never varies within a "
            "group. The posterior then piles up at no noise. Keep one row for each group, or "
            f"bound {key} with prior={{{key!r}: uniform(lower, upper)}}."
        )
