"""Fits of multiply imputed tables, pooled with an equal share of draws from each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from covey.sampling.convergence import Convergence
from covey.sampling.diagnostics import Diagnostics
from covey.storage.record import Record, Specification
from covey.terms.term import ByBlock


def pooled(parts: Sequence[Record], specification: Specification) -> Record:
    """Convergence is that of the worst part, since imputations are not meant to agree."""
    first = replace(parts[0], specification=specification)
    if len(parts) == 1:
        return first
    width = min(part.draws.shape[2] for part in parts)
    shares = [part.flat[own, :width] for part, own in zip(parts, _shares(parts), strict=True)]
    # Parts of low rank may judge different numbers of knots.
    each = [np.array(list(vars(part.convergence.diagnostics).values())) for part in parts]
    found = np.full((len(parts), len(each[0]), max(own.shape[1] for own in each)), np.nan)
    for row, own in zip(found, each, strict=True):
        row[:, : own.shape[1]] = own
    worst = Diagnostics(*np.fmin.reduce(found[:, :2]), *np.fmax.reduce(found[:, 2:]))
    return replace(
        first,
        draws=np.concatenate(shares, axis=1),
        iterations=len(shares[0]),
        convergence=Convergence(worst, first.convergence.ess),
        acceptance_rate=float(np.mean([part.acceptance_rate for part in parts])),
        notes=list(dict.fromkeys(note for part in parts for note in part.notes))[:3],
        parts=list(parts),
    )


def tables_of(record: Record, chosen: np.ndarray | None = None) -> np.ndarray | None:
    """The imputed table that each of these draws came from, if there are several."""
    chains, count = record.draws.shape[1], len(record.parts)
    chosen = np.arange(len(record.flat)) if chosen is None else chosen
    return chosen % chains * count // chains if count else None


def by_table(record: Record, chosen: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Each table's number, which of the `chosen` draws are its, and its own numbers for those."""
    if (owners := tables_of(record, chosen)) is None:
        yield 0, np.arange(len(chosen)), chosen
        return
    numbers = np.concatenate(_shares(record.parts), axis=1).ravel()
    for owner in np.unique(owners):
        members = np.flatnonzero(owners == owner)
        yield owner, members, numbers[chosen[members]]


def across_tables(
    record: Record, chosen: np.ndarray, of_table: Callable[[int, np.ndarray], ByBlock]
) -> ByBlock:
    """Each of the `chosen` draws from its own table, given the table's number and its draws'."""
    if not record.parts:
        return of_table(0, chosen)
    tables = list(by_table(record, chosen))
    order = np.argsort(np.concatenate([members for _, members, _ in tables]))
    each = [of_table(number, own) for number, _, own in tables]
    return lambda block: np.concatenate([values(block) for values in each])[order]


def _shares(parts: Sequence[Record]) -> list[np.ndarray]:
    """For each part, (iterations, chains) of its own draws' numbers, evenly spaced and as many."""
    shapes = [part.draws.shape[:2] for part in parts]
    chains = min(shape[1] for shape in shapes)
    numbers = [np.arange(np.prod(shape)).reshape(shape).T.reshape(chains, -1).T for shape in shapes]
    length = min(map(len, numbers))
    return [own[np.arange(length) * len(own) // length] for own in numbers]
