"""How long to sample and with how many particles: the user's choices, checked, and the limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.errors import check_count
from covey.sampling.diagnostics import MOST_GROUPS

MOST_STORED_VALUES = 250_000_000
R_HAT_TARGET = 1.01
_USUAL_PARTICLES = 128
# A run that keeps few iterations is still judged on as many of its last ones as fit in this.
_JUDGED_VALUES = 10_000_000


@dataclass(frozen=True)
class Settings:
    ess: int
    k: int | None = None
    it: int | None = None
    covit: int = 10
    saved_iterations: int = 0
    # Of particles that start together, for nested R-hat.
    groups: int = MOST_GROUPS

    @classmethod
    def checked(cls, ess: Any, k: Any, it: Any, covit: Any, saved_iterations: Any) -> "Settings":
        if k is not None and check_count("k", k, 2) % 2:
            raise ValueError(f"k must be even, since the particles move in two halves, not {k}.")
        return cls(
            check_count("ess", ess),
            None if k is None else int(k),
            None if it is None else check_count("it", it),
            check_count("covit", covit),
            check_count("saved_iterations", saved_iterations, 0),
        )

    def particles(self, dimension: int, move: str) -> int:
        """A random walk estimates a covariance from each half, so it needs more than others."""
        wanted = 16 * -(-dimension // 4) if move == "random_walk" else 0
        return self.k or max(_USUAL_PARTICLES, wanted)

    def window(self, values_per_iteration: int) -> int | None:
        """How many of the last iterations to hold in memory, or None for all."""
        if not self.saved_iterations:
            return None
        return max(self.saved_iterations, _JUDGED_VALUES // values_per_iteration)

    def check_size(self, dimension: int, move: str, copies: int = 1) -> None:
        k = self.particles(dimension, move)
        iterations = self.it or max(-(-self.ess // k), 20)
        if self.it and self.saved_iterations:
            iterations = min(iterations, self.saved_iterations)
        # Warm-up holds some iterations too.
        if max(iterations, 8) * k * dimension * copies > MOST_STORED_VALUES:
            cause = f"it={self.it:,}" if self.it else f"ess={self.ess:,}"
            raise ValueError(
                f"{cause} with k={k:,} particles and {dimension:,} parameters would store more "
                f"than the limit of {MOST_STORED_VALUES:,} values. Ask for fewer, or give `it` "
                "and keep only the last iterations with saved_iterations."
            )


def checked_seed(seed: Any) -> int:
    """The user's seed, or a fresh one that the fit records."""
    if seed is None:
        return int(np.random.default_rng().integers(2**63))
    return check_count("seed", seed, 0)
