"""Random streams that a fit's seed determines."""

import numpy as np

# Purposes of what is asked of a fit. Those of samplers and simulations are small, or rows' numbers.
EXPECTED, REFIT, FOLDS, PLOT = range(2**31, 2**31 + 4)


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """Each `purpose`, such as a chain's number, gets a stream independent of the others."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=purpose)))


def part_generator(seed: int, part: int, *purpose: int) -> np.random.Generator:
    """For one of a fit's imputed tables, which are numbered from 0."""
    return generator(seed, 0, part, *purpose)
