"""One value of phi: a patch for each band of the nugget's sd that holds some of its mass."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from covey.models.kmr.bands import NO_NUGGET, Band, Bands
from covey.models.kmr.model import Kmr
from covey.models.kmr.patch import Fitted, Patch, floored

# In log density, how far below the best the range of the nugget's sd ends.
_DEPTH = 10.0
# In variance of the log weights: the most that borrowing a decomposition may add, and the most
# that a band's width may add at the peak. Where there is less mass, a band may add more.
_MOST_BORROWED, _MOST_WITHIN = 0.05, 0.6
_MOST_BANDS_AT_A_STEP = 6
_LEAST_GAIN = 0.8


class Node:
    def __init__(self, model: Kmr, log_phi: float, guess: Fitted, best: float = -math.inf) -> None:
        """`guess` is the fit of a node nearby, and `best` the highest `peak` of any so far."""
        self.log_phi, self._model = log_phi, model
        if (bands := model.bands) is None:
            spectrum = model.spectrum(log_phi, floored(guess.curvatures[guess.best]))
            patches = [Patch(model, spectrum, log_phi, NO_NUGGET, guess)]
        else:
            patches = self._search(bands, guess, best)
            best = max(best, *(patch.profile.max() for patch in patches))
            patches = [part for patch in patches for part in self._split(bands, patch, best)]
        top = max(patches, key=lambda patch: patch.profile.max())
        self.fitted, self.peak = top.fitted, float(top.profile.max())
        least = max(self.peak, best) - _DEPTH
        self.patches = [patch for patch in patches if patch is top or patch.hopes.max() > least]
        for patch in self.patches:
            patch.shed()
        masses = np.concatenate([patch.log_masses.ravel() for patch in self.patches])
        self.log_mass = float(masses.max() + np.log(np.exp(masses - masses.max()).sum()))

    def expectation(self, of: Callable[[Patch], np.ndarray]) -> float:
        """Of something that is given for each patch's cells, by log sigma2_h and nugget."""
        terms = (np.exp(patch.log_masses - self.log_mass) * of(patch) for patch in self.patches)
        return sum(float(term.sum()) for term in terms)

    def _search(self, bands: Bands, guess: Fitted, best: float) -> list[Patch]:
        """Climb from the guess's band to the best one, and spread while there is mass."""
        made: dict[int, Patch] = {}
        number: int | None = bands.number_of(guess.nugget_sds[guess.best])
        while number is not None:
            near = made[min(made, key=lambda n: abs(n - (number or 0)))] if made else None
            made[number] = self._patch(bands.band(number, number + 1), near, guess)
            untried = (n for n in _wanted(made, best) if 0 <= n < len(bands) and n not in made)
            number = next(untried, None)
        return [made[number] for number in sorted(made)]

    def _split(
        self, bands: Bands, patch: Patch, best: float, before: float = math.inf
    ) -> Iterator[Patch]:
        """A nugget evens out the weights of rows, so a wide band outgrows one decomposition.

        Rows at 0 or n leave a mismatch that no halving lowers from what it was `before`.
        """
        band, depths = patch.band, np.maximum(best - patch.hopes, 0)
        is_poor = (depths < _DEPTH) & (patch.mismatches > _MOST_WITHIN * (1 + depths))
        mismatch = float(patch.mismatches.max())
        if not is_poor.any() or mismatch > _LEAST_GAIN * before or band.end - band.start < 0.01:
            yield patch
            return
        middle = (band.start + band.end) / 2
        for ends in ((band.start, middle), (middle, band.end)):
            half = self._patch(bands.band(*ends), patch, patch.fitted, centred=True)
            yield from self._split(bands, half, best, mismatch)

    def _patch(self, band: Band, near: Patch | None, guess: Fitted, centred: bool = False) -> Patch:
        start = (guess if near is None else near.fitted).at_levels(self._model, band.levels)
        if centred:
            start.bounds[:] = -np.abs(band.levels - band.levels.mean())
        weights = floored(start.curvatures[start.best])
        if near is not None and near.mismatch(weights) < _MOST_BORROWED:
            return Patch(self._model, near.spectrum, self.log_phi, band, start)
        spectrum = self._model.spectrum(self.log_phi, weights)
        return Patch(self._model, spectrum, self.log_phi, band, start)


def _wanted(made: dict[int, Patch], best: float) -> Iterator[int]:
    """The bands that are worth a look, most promising first."""
    top = max(made, key=lambda number: made[number].profile.max())
    profile = made[top].profile
    if side := int(profile.argmax() == len(profile) - 1) - int(profile.argmax() == 0):
        # Still rising: try the top of the parabola, unless a band in that direction was worse.
        if not any((number - top) * side > 0 for number in made):
            offsets = np.linspace(-0.5, 0.5, len(profile)) * side
            quadratic, slope, _ = np.polyfit(offsets, profile, 2)
            steps = slope / max(-2 * quadratic, abs(slope) / _MOST_BANDS_AT_A_STEP, 1e-9)
            yield top + side * max(round(steps), 1)
        yield top + side
    least = max(profile.max(), best) - _DEPTH
    for number, patch in made.items():
        yield from (number + side for side in (-1, 1) if patch.hopes[-(side > 0)] > least)
