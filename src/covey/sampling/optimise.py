"""Newton's method from values alone, with differences taken at the target's own scale."""

from dataclasses import dataclass

import numpy as np

from covey.runtime.workers import slices
from covey.sampling.location_scale import LocationScale
from covey.sampling.target import Density

_MOST_STEPS = 25
_DIFFERENCE = 0.3
_STEP_LENGTHS = np.array([0, 1, 2, 4, 16, 0.6, *3.0 ** -np.arange(1, 9)])


@dataclass(frozen=True)
class Mode:
    """With no smooth mode, as in a funnel or at a bound, `shape` is only the axes' scales."""

    shape: LocationScale
    is_smooth: bool


def maximise(target: Density, start: np.ndarray) -> Mode:
    return maximise_from(target, _rescaled(target, LocationScale(start, np.eye(len(start)))))


def maximise_from(target: Density, first: LocationScale) -> Mode:
    shape = first
    for _ in range(_MOST_STEPS):
        slope, curvature = _differences(target, shape)
        if not (np.isfinite(slope).all() and np.isfinite(curvature).all()):
            break
        values, vectors = np.linalg.eigh(curvature)
        whitening = vectors / np.sqrt(np.maximum(np.abs(values), 1e-8))
        root, step = shape.root @ whitening, slope @ whitening
        tried = shape.centre + np.outer(_STEP_LENGTHS, root @ step)
        shape = LocationScale(tried[target.log_density(tried).argmax()], root)
        if step @ step < 0.05 and 0.1 < values[0] <= values[-1] < 10:
            return Mode(shape, True)
        shape = _rescaled(target, shape)
    return Mode(first, False)


def _rescaled(target: Density, shape: LocationScale) -> LocationScale:
    """Each axis doubled or halved until the curvature along it is about 1."""
    level = target.log_density(shape.centre[None])[0]
    wanted, axes = max(1.0, 1e-9 * abs(level)), shape.root.T.copy()
    directions, searching = np.zeros(len(axes)), np.arange(len(axes))
    for _ in range(100):
        ahead, behind = _both_sides(target, shape.centre, axes[searching]) - level
        # Next to a bound only one side can speak.
        one_sided = np.abs(np.maximum(ahead, behind))
        curvatures = np.where(np.isfinite(ahead + behind), np.abs(ahead + behind), one_sided)
        turns = np.where(curvatures > 2.5 * wanted, -1, curvatures < 0.4 * wanted)
        going = (turns != 0) & (turns * directions[searching] >= 0)
        searching, turns = searching[going], turns[going]
        if not len(searching):
            return LocationScale(shape.centre, axes.T)
        axes[searching] *= 2.0 ** turns[:, None]
        directions[searching] = turns
    if directions[searching].max() > 0 and np.array_equal(shape.root, np.eye(len(axes))):
        flat = int(searching[directions[searching].argmax()])
        raise ValueError(f"log_density never falls away along parameter {flat}, so it is improper.")
    return LocationScale(shape.centre, axes.T)


def _both_sides(target: Density, centre: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return target.log_density(centre + np.vstack([steps, -steps])).reshape(2, -1)


def _differences(target: Density, shape: LocationScale) -> tuple[np.ndarray, np.ndarray]:
    """The slope and downward curvature, in the units of `shape`."""
    axes = _DIFFERENCE * shape.root.T
    level = target.log_density(shape.centre[None])[0]
    ahead, behind = _both_sides(target, shape.centre, axes) - level
    curvature = np.diag(-(ahead + behind))
    rows, columns = np.triu_indices(len(axes), 1)
    for part in slices(len(rows), 1024):
        row, column = rows[part], columns[part]
        joint = -(_both_sides(target, shape.centre, axes[row] + axes[column]) - level).sum(axis=0)
        mixed = (joint - curvature[row, row] - curvature[column, column]) / 2
        curvature[row, column] = curvature[column, row] = mixed
    return (ahead - behind) / (2 * _DIFFERENCE), curvature / _DIFFERENCE**2
