"""The targets of a run, and a plain account of whether it met them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from covey.sampling.diagnostics import Diagnostics
from covey.sampling.settings import R_HAT_TARGET


@dataclass(frozen=True)
class Convergence:
    """A diagnostic of NaN is one that does not apply. `doubt` is what else is known to be wrong."""

    diagnostics: Diagnostics
    ess: int
    doubt: str = ""

    @property
    def share_of_ess(self) -> float:
        """How much of the bulk or tail target the slowest parameter has reached."""
        least = np.fmin.reduce(np.append(self.diagnostics.ess, 2 * self.diagnostics.tail_ess))
        return float(least) / self.ess

    @property
    def ess_reached(self) -> float:
        return self.share_of_ess * self.ess

    @property
    def is_drifting(self) -> bool:
        drift = self.diagnostics.drift
        return bool((drift > _drift_allowance(len(drift))).any())

    @property
    def groups_agree(self) -> bool:
        return not (self.diagnostics.r_hat >= R_HAT_TARGET).any()

    @property
    def is_reached(self) -> bool:
        return self.share_of_ess >= 1 and self.groups_agree and not (self.is_drifting or self.doubt)

    def verdict(self, names: Sequence[str]) -> str:
        found = self.diagnostics
        if np.isnan(found.ess).all():
            return "Not converged: there are too few iterations to judge."
        if self.is_reached:
            return (
                f"Converged: bulk ESS at least {int(np.nanmin(found.ess)):,}, tail ESS at least "
                f"{int(np.nanmin(found.tail_ess)):,}, R-hat under {R_HAT_TARGET}."
            )
        faults = [self.doubt] * bool(self.doubt)
        targets = ("bulk", found.ess, self.ess), ("tail", found.tail_ess, self.ess // 2)
        for kind, sizes, wanted in targets:
            if (least := np.nanmin(sizes)) < wanted:
                worst = names[int(np.nanargmin(sizes))]
                faults.append(f"{worst} has a {kind} ESS of {int(least):,}, short of {wanted:,}")
        if not self.groups_agree:
            worst, r_hat = names[int(np.nanargmax(found.r_hat))], np.nanmax(found.r_hat)
            faults.append(f"{worst} has an R-hat of {r_hat:.3f}, over {R_HAT_TARGET}")
        if self.is_drifting:
            faults.append(f"{names[int(np.nanargmax(found.drift))]} was still drifting")
        return f"Not converged: {'; '.join(faults)}."


def worst_of(found: Diagnostics, sets: np.ndarray) -> Diagnostics:
    """One entry for each set of parameters, numbered from 0, that gives the same verdict."""
    order = np.argsort(sets, kind="stable")
    starts = np.searchsorted(sets[order], np.arange(sets.max() + 1))
    drift = found.drift * _drift_allowance(len(starts)) / _drift_allowance(len(sets))
    sizes = (np.fmin.reduceat(own[order], starts) for own in (found.ess, found.tail_ess))
    others = (np.fmax.reduceat(own[order], starts) for own in (found.r_hat, drift))
    return Diagnostics(*sizes, *others)


def _drift_allowance(parameters: int) -> float:
    """Among many, the largest of their statistics is larger by chance."""
    return float(1 + 0.06 * np.log(parameters))
