"""Rows with the same predictors, merged into one with exactly the same likelihood."""

from dataclasses import dataclass, replace

import numpy as np

from covey.families.base import Outcome
from covey.formula.design import Design
from covey.formula.limits import check_cells
from covey.linalg.design_matrix import DesignMatrix
from covey.linalg.qr import QR, qr_of
from covey.linalg.repeats import Repeats, repeats_in
from covey.runtime.workers import Workers

# Outside these sizes the squares of a column, or of its coefficient, leave the range of float64.
_COLUMN_SIZES = (1e-100, 1e100)
# Exposures further apart than this, in logs, could not be added up.
_WIDEST_OFFSETS = 600.0


@dataclass(frozen=True)
class Collapsed:
    """`matrix` and `outcome` have the merged rows, and `original` those that the user gave.

    `qr` is of the latter, weighed by their trials and weights, and projects `on_link_scale` of
    the response. `sizes` are the merged rows' weights in it.
    """

    matrix: DesignMatrix
    outcome: Outcome
    original: Outcome
    sizes: np.ndarray | None
    qr: QR


def collapsed(design: Design, outcome: Outcome, workers: Workers) -> Collapsed:
    repeats, response, within = _repeats(design, outcome), on_link_scale(outcome), 0.0
    # The design was let through on its distinct rows, which responses and offsets may split.
    cells = design.distinct.dense.shape[1] + 2 * design.distinct.codes.shape[1]
    check_cells(len(outcome.y if repeats is None else repeats.chosen), cells)
    if repeats is None:
        sizes = outcome.weights if outcome.trials is None else outcome.weighted(outcome.trials)
        matrix, merged = design.matrix, outcome
    else:
        matrix = design.distinct if repeats is design.repeats else design.rows_at(repeats.chosen)
        repeats = repeats._replace(weights=outcome.weights)
        merged, sizes = _merged(outcome, repeats), repeats.sums(outcome.trials)
        if response is not None:
            whole, response = response, repeats.means(response)
            within = outcome.total(np.square(whole - response[repeats.places])) ** 0.5
    qr = qr_of(matrix, design.has_intercept, response, sizes, workers)
    _check_sizes(design, qr)
    qr = replace(qr, residual=float(np.hypot(qr.residual, within)))
    return Collapsed(matrix, merged, outcome, sizes, qr)


def _repeats(design: Design, outcome: Outcome) -> Repeats | None:
    """A family with no sufficient statistics merges only rows whose responses are the same too."""
    family, offset = outcome.family, outcome.offset
    if design.repeats is None:
        return None
    keys = [] if family.merged else [outcome.y, outcome.trials]
    if offset is not None and not (family.adds_exposures and np.ptp(offset) < _WIDEST_OFFSETS):
        keys.append(offset)
    if not keys:
        return design.repeats
    columns = [design.repeats.places, *(key for key in keys if key is not None)]
    return repeats_in(columns, len(outcome.y))


def _merged(outcome: Outcome, repeats: Repeats) -> Outcome:
    one_each = replace(outcome[repeats.chosen], weights=repeats.sums())
    return outcome.family.merged(outcome, repeats, one_each) if outcome.family.merged else one_each


def _check_sizes(design: Design, qr: QR) -> None:
    sizes = np.abs(qr.factor).max(axis=0, initial=0)
    for at in np.flatnonzero(~((sizes > _COLUMN_SIZES[0]) & (sizes < _COLUMN_SIZES[1]))):
        size = np.abs(design.distinct.column(int(at))).max()
        if size and not _COLUMN_SIZES[0] < size < _COLUMN_SIZES[1]:
            raise ValueError(f"{design.names[at]} has values of size {size:.3g}. Rescale it.")


def on_link_scale(outcome: Outcome) -> np.ndarray | None:
    """The response through the link, less the offset, where that is defined."""
    if outcome.family.is_discrete:
        return None
    linked = outcome.family.link_function.predictor(outcome.y)
    if not (outcome.family.is_linear or np.isfinite(linked).all()):
        return None
    return linked if outcome.offset is None else linked - outcome.offset
