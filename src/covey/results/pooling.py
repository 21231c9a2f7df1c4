"""Fits of multiply imputed tables, pooled with an equal share of draws from each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from covey.formula.design import Design
from covey.formula.evaluation import Transforms
from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics
from covey.storage.record import Record


def pooled_draws(parts: Sequence[Record]) -> list[np.ndarray]:
    """For each part, (iterations, chains) of its own draws' numbers, evenly spaced and as many."""
    shapes = [part.draws.shape[:2] for part in parts]
    chains = min(shape[1] for shape in shapes)
    numbers = [np.arange(np.prod(shape)).reshape(shape).T.reshape(chains, -1).T for shape in shapes]
    length = min(map(len, numbers))
    return [own[np.arange(length) * len(own) // length] for own in numbers]


def pooled(parts: Sequence[Record], design: Design) -> Record:
    """Convergence is that of the worst part, since imputations are not meant to agree."""
    first = replace(parts[0], columns=design.columns.only_used(), transforms=design.transforms)
    if len(parts) == 1:
        return first
    width = min(part.draws.shape[2] for part in parts)
    paths = [
        part.draws.reshape(-1, part.draws.shape[2])[numbers, :width]
        for part, numbers in zip(parts, pooled_draws(parts), strict=True)
    ]
    # Parts of low rank may judge different numbers of knots.
    each = [np.array(list(vars(part.convergence.diagnostics).values())) for part in parts]
    found = np.full((len(parts), len(each[0]), max(own.shape[1] for own in each)), np.nan)
    for row, own in zip(found, each, strict=True):
        row[:, : own.shape[1]] = own
    worst = Diagnostics(*np.fmin.reduce(found[:, :2]), *np.fmax.reduce(found[:, 2:]))
    options = first.options | {
        "acceptance_rate": float(np.mean([part.options["acceptance_rate"] for part in parts])),
        "notes": list(dict.fromkeys(note for part in parts for note in part.options["notes"]))[:3],
    }
    return replace(
        first,
        draws=np.concatenate(paths, axis=1),
        iterations=len(paths[0]),
        convergence=Convergence(worst, first.convergence.ess),
        options=options,
        parts=[replace(part, columns=None, transforms=Transforms()) for part in parts],
    )
